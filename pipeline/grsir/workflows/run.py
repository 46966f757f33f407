"""Chaining the stages: from cubes and tables of spectra to models, maps, figures and a report."""

from __future__ import annotations

import logging
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import dataclass, field, replace
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING, Any

from grsir.apply.archive import Archive, compute_options_digest, is_option_set
from grsir.apply.archive_cubes import ArchiveEntry, get_file_signatures, list_sources
from grsir.apply.archive_directory import compute_digest
from grsir.apply.mapping import Progress
from grsir.apply.matching import require_quantity
from grsir.apply.planning import check_map_options, select_pixels
from grsir.apply.runners import open_runner
from grsir.apply.summary import get_verdict
from grsir.apply.verdict import combine_verdicts
from grsir.core.errors import InputError, format_list
from grsir.core.progress import track_progress
from grsir.io.inputs import iter_input_files
from grsir.io.storage.output import FileSet, PathLike, check_output
from grsir.model.model import Model
from grsir.model.storage import load_model
from grsir.simulation.recipe_files import list_recipe_inputs
from grsir.version import __version__
from grsir.workflows.cube_groups import InputGroup, InputSummary, add_to_groups, survey_cube, survey_table
from grsir.workflows.run_assumptions import list_input_assumptions, list_training_assumptions
from grsir.workflows.run_report import RunReport, get_figure_path
from grsir.workflows.run_tables import TABLE_OPTIONS, drop_auxiliary_tables, read_tables, split_tables

if TYPE_CHECKING:
    import xarray as xr

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Run:
    """The results of `run`.

    There is a model for each group of inputs. `maps` has a record for each cube, as from `map_archive`. `tables` has
    one for each table, with the keys ``spectra`` and ``table`` for ``cube`` and ``map``. `verdict` is their worst.
    """

    models: dict[Path, Model]
    maps: list[dict[str, Any]]
    report: Path
    tables: list[dict[str, Any]] = field(default_factory=list)
    verdict: dict[str, Any] = field(default_factory=dict)


def run(
    cubes: Any,
    folder: PathLike,
    *,
    recipe: PathLike | None = None,
    database: PathLike | xr.Dataset | None = None,
    samples: int | None = None,
    training: Mapping[str, Any] | None = None,
    command: str | None = None,
    format_message: Callable[[str], str] = str,
    executor: Executor | None = None,
    suffix: str = ".tif",
    overwrite: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
    progress: Progress | None = None,
    **options: Any,
) -> Run:
    """Train for the inputs' own bands, angles and noise; then write the models, results, figures and report.html.

    A cube gives a map, and a table of spectra gives NAME.csv. Similar inputs share a model. An input that cannot be
    opened, trained for or mapped does not stop the others. Repeating a call on the same files resumes it.

    Parameters
    ----------
    cubes
        One input or a list of them: whatever `open_cube` or `read_spectra` takes.
    folder
        The output directory.
    recipe, samples
        The recipe to simulate (by default the polar cap), and the number of spectra.
    database
        A look-up table to train on, instead of a recipe.
    training
        Arguments for `train`, such as ``{"indices": "auto"}``.
    command, format_message
        The command that the report shows, and a function that rewords its messages for that interface.
    executor
        A process pool that draws the figures while the report is written. By default they are drawn in turn.
    suffix, overwrite, workers, scheduler, progress, options
        As for `map_archive`. Tables also take `column`, as for `read_spectra`.
    """
    check_map_options("run", options.keys() - {"column"})
    if database is not None and (recipe is not None or samples is not None):
        raise InputError("A database is used as it is. Give either `database=`, or `recipe=` and `samples=`.")
    options = {name: value for name, value in options.items() if is_option_set(value)}
    directory = Path(folder)
    trainer = _Trainer(recipe, database, samples, {"targets": options.get("targets"), **(training or {})})
    inputs = _Inputs(list_sources(cubes), directory, suffix, overwrite, options, trainer.list_inputs())
    arguments = {"recipe": recipe, "database": database, "samples": samples, "training": training, "suffix": suffix}
    command = command or _format_call(inputs.entries, directory, arguments | options)
    report = RunReport(directory / "report.html", command, format_message, is_forced=overwrite, executor=executor)
    check_output(report.path, overwrite=True, inputs=inputs.files)

    with open_runner(workers, scheduler) as runner:
        groups = _assign_model_paths(inputs.survey(), directory)
        digest = inputs.compute_digest(trainer.compute_digest(), suffix)
        reused_models = {} if overwrite else _load_models_of_run(groups, digest)
        # The outputs beside a model of this very run are its own, and are completed or redrawn.
        report.overwrite = overwrite or bool(reused_models)
        _check_outputs(inputs, groups.keys() - reused_models.keys(), overwrite, report)

        if groups.keys() - reused_models.keys():
            report.prepare()
        for path, group in groups.items():
            try:
                model = reused_models.get(path) or trainer.train(group, digest)
            except InputError as error:
                for member in group.members:
                    inputs.entry_by_summary[member].record_failure(error)
                continue
            if not (entries := inputs.select_matching_entries(group, model)):
                continue
            notes = list_training_assumptions(group, model, trainer.settings)
            if path in reused_models:
                logger.info("Reusing %s, which is for the same inputs and settings.", path)
            else:
                logger.info("%s", "\n".join(notes))
                model.save(path, overwrite=overwrite)
            report.add_model(
                path, model, group.sample, [f"{path.stem}: {n}" for n in notes] if len(groups) > 1 else notes
            )
            for table in (inputs.tables[entry] for entry in entries if entry in inputs.tables):
                with table.entry.catch_failure():
                    is_finished = path in reused_models and table.path.exists()
                    table.predict(model, options, overwrite=overwrite, is_finished=is_finished)
            if cube_entries := [entry for entry in entries if entry not in inputs.tables]:
                inputs.archive.map_entries(model, cube_entries, runner, progress)

    records = [entry.record for entry in inputs.entries]
    if not report.models:
        errors = dict.fromkeys(record["error"] for record in records)
        raise InputError("\n".join(errors) or "Give at least one cube or table of spectra.")
    verdicts = {Path(r.get("map") or r["table"]): get_verdict(r) for r in records if "error" not in r}
    overall = combine_verdicts({path.name: v for path, v in verdicts.items()}, len(records) - len(verdicts))
    assumptions = list_input_assumptions(list(inputs.entry_by_summary))
    report.write(inputs.entries, list(inputs.tables.values()), verdicts, overall, assumptions, database)
    maps, tables = ([record for record in records if key in record] for key in ("cube", "spectra"))
    return Run(report.models, maps, report.path, tables, overall.to_record())


class _Trainer:
    """Trains a model for each group. The arguments are those of `run`."""

    def __init__(self, recipe: Any, database: Any, samples: int | None, settings: dict[str, Any]) -> None:
        self._recipe, self._database, self._samples, self.settings = recipe, database, samples, settings
        self._dataset: xr.Dataset | None = None

    def list_inputs(self) -> list[Any]:
        database_files = getattr(self._database, "encoding", {}).get("files")  # its parameters may have their own
        return [list_recipe_inputs(self._recipe), self._database, database_files, self.settings]

    def compute_digest(self) -> str:
        """Hash everything but the observed data that goes into a model."""
        database = _hash_dataset(self._database) if hasattr(self._database, "data_vars") else self._database
        sources = {"recipe": self._recipe, "files": list_recipe_inputs(self._recipe), "database": database}
        return compute_options_digest({**sources, "samples": self._samples, **dict(sorted(self.settings.items()))})

    def train(self, group: InputGroup, run_digest: str | None) -> Model:
        # These imports take longer than resuming a finished run.
        from grsir.io.tables.database import read_database
        from grsir.learn.training import check_method
        from grsir.workflows.group_training import simulate_group_database, train_group_model

        settings = self.settings
        check_method(settings.get("prior", "pca-ridge"), settings.get("indices", 1), settings.get("physics"))
        if self._database is not None and self._dataset is None:
            self._dataset = read_database(self._database)
        dataset = self._dataset
        if dataset is None:
            dataset = simulate_group_database(group, self._recipe, self._samples, settings)
        logger.info("Training for %s.", format_list((member.name for member in group.members), 3))
        model = train_group_model(group, dataset, settings)
        return replace(model, provenance={**model.provenance, "run": run_digest})


class _Inputs:
    """The cubes and tables of a run. The arguments are those of `Archive`."""

    def __init__(
        self, sources: list[Any], directory: Path, suffix: str, overwrite: bool, options: dict[str, Any], others: Any
    ) -> None:
        cube_sources, table_entries = split_tables(sources)
        self._options = options
        self._cube_options = {name: value for name, value in options.items() if name != "column"}
        other_files = FileSet(iter_input_files(options, others))
        self.archive = Archive(
            cube_sources, directory, suffix, overwrite, self._cube_options, others, requires_cubes=not table_entries
        )
        cubes = self.archive.entries
        table_entries = drop_auxiliary_tables(table_entries, cubes, other_files)
        tables = read_tables(table_entries, directory, options, has_cubes=bool(cubes))
        unused = set() if cubes or not table_entries else options.keys() - set(TABLE_OPTIONS)
        if unused := unused or (set() if table_entries else options.keys() & {"column"}):
            names = format_list(f"`{name}=`" for name in sorted(unused))
            raise InputError(f"No input is a {'table of spectra' if cubes else 'cube'}, so leave out {names}.")
        self.entries, self.tables = cubes + table_entries, {table.entry: table for table in tables}
        table_files = [file for table in tables for file in table.spectra.files]
        self.files = self.archive.inputs = FileSet(
            iter_input_files([entry.source for entry in self.entries], table_files, options, others)
        )
        self.entry_by_summary: dict[InputSummary, ArchiveEntry] = {}

    def survey(self) -> list[InputGroup]:
        """Survey every input, so that a mistake is met before any training, and group them."""
        groups: list[InputGroup] = []
        with track_progress("Surveying the inputs", len(self.entries)) as advance:
            for entry in (entry for entry in self.entries if not entry.record):
                with entry.catch_failure():
                    if table := self.tables.get(entry):
                        summary = survey_table(table.spectra, entry.name, table.quantity)
                    else:
                        summary = survey_cube(select_pixels(entry.source, self._cube_options))
                    add_to_groups(groups, summary)
                    self.entry_by_summary[summary] = entry
                advance()
        return groups

    def compute_digest(self, *settings: object) -> str | None:
        """Hash the surveyed files, the options and `settings`. Return None if an input is in memory, and may change."""
        if not all(entry.data_path for entry in self.entry_by_summary.values()):
            return None
        files = [(e.stem, get_file_signatures(s.sample.files)) for s, e in self.entry_by_summary.items()]
        options = {name: value for name, value in sorted(self._options.items()) if name != "tile"}
        return compute_digest(__version__, files, compute_options_digest(options), *settings)

    def select_matching_entries(self, group: InputGroup, model: Model) -> list[ArchiveEntry]:
        """Return the group's entries, after failing those whose quantity the model needs and does not get."""
        entries = [self.entry_by_summary[member] for member in group.members]
        for member, entry in zip(group.members, entries, strict=True):
            with entry.catch_failure():
                require_quantity(model, member.quantity, member.name, self._options.get("targets"))
        return [entry for entry in entries if not entry.record]


def _assign_model_paths(groups: list[InputGroup], directory: Path) -> dict[Path, InputGroup]:
    if len(groups) == 1:
        return {directory / "model.npz": groups[0]}
    return {directory / f"model-{number}.npz": group for number, group in enumerate(groups, 1)}


def _load_models_of_run(paths: Mapping[Path, object], run_digest: str | None) -> dict[Path, Model]:
    """Return the models among `paths` that an earlier run with this digest wrote."""
    models = {}
    for path in paths:
        with suppress(InputError, OSError):
            if run_digest and path.is_file() and (model := load_model(path)).provenance.get("run") == run_digest:
                models[path] = model
    return models


def _check_outputs(inputs: _Inputs, new_model_paths: set[Path], overwrite: bool, report: RunReport) -> None:
    for path in sorted(new_model_paths):
        if path.is_file() and not overwrite and path not in inputs.files:
            raise InputError(
                f"{path} already exists, and is not from a run with these inputs and settings. "
                "Pass `overwrite=True` to replace it, or choose another directory."
            )
        check_output(path, overwrite=overwrite, inputs=inputs.files)
    entries = inputs.entry_by_summary.values()
    maps = [inputs.archive.directory.reserve_path(entry).path for entry in entries if entry not in inputs.tables]
    tables = [table.path for table in inputs.tables.values()]
    for path in (report.path, *maps, *tables, *map(get_figure_path, [*new_model_paths, *maps])):
        check_output(path, overwrite=report.overwrite, inputs=inputs.files)


def _hash_dataset(dataset: xr.Dataset) -> str:
    digest = sha256(repr(dataset.attrs).encode())
    for name, variable in dataset.variables.items():
        values = variable.to_numpy()
        digest.update(repr((name, variable.attrs, values.shape)).encode())
        digest.update((values.astype(str) if values.dtype.kind in "OT" else values).tobytes())
    return digest.hexdigest()


def _format_call(entries: Sequence[ArchiveEntry], directory: Path, arguments: dict[str, Any]) -> str:
    """Return the call for the report. An array is shown by its type, and not its values."""
    keywords = "".join(
        f", {name}={f'<{type(value).__name__}>' if hasattr(value, '__array__') else repr(value)}"
        for name, value in arguments.items()
        if value is not None
    )
    return f"grsir.run({[entry.name for entry in entries]!r}, {str(directory)!r}{keywords})"
