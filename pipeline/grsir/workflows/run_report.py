"""The figures and the report of a run. Those that are newer than what they show are not drawn again."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

from grsir.apply.archive_cubes import ArchiveEntry
from grsir.apply.verdict import Verdict
from grsir.core.progress import track_progress
from grsir.core.provenance import build_provenance
from grsir.core.spectra import Spectra
from grsir.model.model import Model
from grsir.model.storage import load_model
from grsir.workflows.run_tables import Table

_MAX_MODELS_WITH_EXAMPLES = 4


def get_figure_path(path: Path) -> Path:
    """Return the path of the figure of a model or a map."""
    return path.with_name(f"{path.stem}.png" if path.suffix == ".npz" else f"{path.stem}-map.png")


@dataclass
class RunReport:
    """Collects the models of a run, and then draws everything. `format_message` rewords the messages in the page."""

    path: Path
    command: str
    format_message: Callable[[str], str]
    overwrite: bool = False
    is_forced: bool = False  # draw even what is up to date
    executor: Executor | None = None  # draws the figures while this thread writes the page
    models: dict[Path, Model] = field(default_factory=dict)
    _samples: list[tuple[Model, Spectra]] = field(default_factory=list)
    _assumptions: list[str] = field(default_factory=list)

    def prepare(self) -> None:
        """Let any executor import the plotting libraries while a model is trained."""
        if self.executor:
            self.executor.submit(_import_figures)

    def add_model(self, path: Path, model: Model, sample: Spectra, assumptions: list[str]) -> None:
        """Include a model, with a `sample` of the spectra that it is applied to."""
        self.models[path] = model
        self._samples += [(model, sample)] if sample.names else []
        self._assumptions += assumptions

    def write(
        self,
        entries: Sequence[ArchiveEntry],
        tables: Sequence[Table],
        verdicts: Mapping[Path, Verdict],
        overall: Verdict,
        assumptions: list[str],
        database: Any,
    ) -> None:
        """Draw the models and the maps, and write the page. `verdicts` are by the path of each map or table."""
        maps = [Path(entry.record["map"]) for entry in entries if "map" in entry.record]
        stale_paths = [path for path in (*self.models, *maps) if self._is_stale(get_figure_path(path), [path])]
        with track_progress("Drawing", len(stale_paths)) as advance:
            # The results are lazy, so that the page waits only for the figures of the models.
            draw = partial(_draw_figure, overwrite=self.overwrite)
            results = (self.executor.map if self.executor else map)(draw, stale_paths)

            def iter_model_figures() -> Iterator[Path]:
                for path in self.models:
                    if path in stale_paths:
                        next(results)
                        advance()
                    yield get_figure_path(path)

            if self._is_stale(self.path, [*self.models, *verdicts]):
                self._write_page(entries, maps, tables, verdicts, overall, assumptions, database, iter_model_figures())
            for _ in results:
                advance()

    def _write_page(
        self,
        entries: Sequence[ArchiveEntry],
        maps: list[Path],
        tables: Sequence[Table],
        verdicts: Mapping[Path, Verdict],
        overall: Verdict,
        assumptions: list[str],
        database: Any,
        model_figures: Iterable[Path],
    ) -> None:
        from grsir.comparison import summarize_fit
        from grsir.figures.report import write_report

        failures = [
            f"{entry.name} was not mapped: {entry.record['error']}" for entry in entries if "error" in entry.record
        ]
        kinds = {entry.name_key for entry in entries}
        noun = "inputs" if len(kinds) > 1 else "cubes" if "cube" in kinds else "tables"
        subject = Path(entries[0].name).name if len(entries) == 1 else f"{len(entries)} {noun}"
        with track_progress("Writing the report"):
            write_report(
                self.path,
                title=f"{'Maps of' if noun == 'cubes' else 'Estimates for'} {subject}",
                maps=maps,
                tables=_to_dataframes(tables),
                models=list(self.models.values()),
                verdicts={path: verdict.translate(self.format_message) for path, verdict in verdicts.items()},
                overall=overall.translate(self.format_message),
                links=model_figures,
                fits=[summarize_fit(*pair, database) for pair in self._samples[:_MAX_MODELS_WITH_EXAMPLES]],
                failures=list(map(self.format_message, failures)),
                assumptions=list(map(self.format_message, assumptions + self._assumptions)),
                command=self.command,
                overwrite=self.overwrite,
            )

    def _is_stale(self, path: Path, sources: Iterable[Path]) -> bool:
        if self.is_forced or not path.exists():
            return True
        return any(source.stat().st_mtime_ns > path.stat().st_mtime_ns for source in sources)


def _import_figures() -> None:
    for name in ("diagnostics", "maps", "graticule"):
        import_module(f"grsir.figures.{name}")


def _draw_figure(path: Path, *, overwrite: bool) -> None:
    """Draw the model or the map at `path`."""
    from grsir.figures.diagnostics import model_figure
    from grsir.figures.maps import map_figure
    from grsir.figures.saving import save_figure

    model = load_model(path) if path.suffix == ".npz" else None
    figure = model_figure(model) if model else map_figure(path)
    provenance = build_provenance([path], {}, model.provenance["seed"] if model else None)
    save_figure(figure, get_figure_path(path), provenance, overwrite=overwrite)


def _to_dataframes(tables: Sequence[Table]) -> dict[Path, Any]:
    if not tables:
        return {}
    import pandas as pd

    return {table.path: pd.DataFrame(table.predictions.columns) for table in tables if table.predictions}
