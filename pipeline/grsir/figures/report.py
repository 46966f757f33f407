"""One self-contained HTML page about a run."""

from __future__ import annotations

import base64
import io
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from itertools import islice
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import jinja2
import numpy as np
from matplotlib.figure import Figure

from grsir.apply.band_importance import rank_bands
from grsir.apply.summary import assess_map
from grsir.apply.verdict import Verdict, combine_verdicts, format_percent
from grsir.comparison import FitSummary
from grsir.core.flags import NO_DATA
from grsir.figures.comparison import draw_example_figure
from grsir.figures.diagnostics import draw_band_importance_figure, model_figure
from grsir.figures.map_preview import Preview, read_preview
from grsir.figures.maps import draw_panel_figure, list_panel_plotters
from grsir.figures.report_perturbations import describe_perturbations
from grsir.figures.saving import DOTS_PER_INCH
from grsir.figures.scales import format_units
from grsir.io.maps.files import open_map
from grsir.io.maps.layout import VERDICT_LEVELS
from grsir.io.storage.output import Overwrite, PathLike, write_atomically
from grsir.model.goodness_of_fit import MAX_REDUCED_CHI2
from grsir.model.model import Model
from grsir.model.parameter import SUFFIXES
from grsir.version import __version__

if TYPE_CHECKING:
    import pandas as pd

MAX_MAPS_DRAWN = 6  # and tables shown
MAX_ROWS = 40  # of each table and list
_MAX_PARAMETERS = 8
_MAX_MODELS = 4
_MAX_EXAMPLE_KINDS = 8
_SCREEN_DOTS_PER_INCH = 130
_PNG_WIDTH_BYTES = slice(16, 20)  # in the IHDR chunk
_CODE = re.compile(r"`([^`]+)`|(?<!\S)(--[a-z][\w-]*)")  # a term in backticks, or a command-line option

Picture = Figure | PathLike


class _Image(NamedTuple):
    data: str  # a PNG in base64
    caption: str
    inches: float


@dataclass(frozen=True)
class _ResultSection:
    """What the page shows of one map or table."""

    name: str
    verdict: Verdict
    summaries: list[dict[str, Any]]
    panels: list[_Image] = field(default_factory=list)
    rows: list[dict[str, Any]] = field(default_factory=list)  # the first of a table
    row_count: int = 0


def write_report(
    path: PathLike,
    *,
    title: str,
    maps: Sequence[PathLike] = (),
    tables: Mapping[Any, pd.DataFrame] | None = None,
    models: Sequence[Model],
    verdicts: Mapping[Any, Verdict] | None = None,
    overall: Verdict | None = None,
    figures: Mapping[str, Picture] | None = None,
    links: Iterable[Picture] = (),
    fits: Sequence[FitSummary] = (),
    failures: Sequence[str] = (),
    assumptions: Iterable[str] = (),
    command: str,
    overwrite: Overwrite = True,
) -> None:
    """Write the verdicts, the maps and tables, example spectra, the errors, the assumptions and the command.

    The size of the page is bounded. If there are too many maps or tables, those with the worst verdicts are shown.

    Parameters
    ----------
    maps, tables
        The paths of the maps, and the results of `predict` by the paths that they were written to.
    verdicts, overall
        The verdict of each of those paths, and of the run. A map's is by default assessed from its flags, and the
        run's is the worst.
    figures
        Further Figures or PNG files to show after the verdict, by their captions.
    links
        The models' figures, if they have been drawn already.
    fits
        The results of `grsir.comparison.summarize_fit`, for some or all of the inputs.
    failures, assumptions
        A sentence for each input that was not mapped, and for each assumption.
    """
    tables = {Path(key): table for key, table in (tables or {}).items()}
    verdict_by_path = {Path(key): verdict for key, verdict in (verdicts or {}).items()}
    paths = [*map(Path, maps), *tables]
    verdict_by_path |= {key: assess_map(key) for key in dict.fromkeys(paths) if key not in verdict_by_path}
    paths.sort(key=lambda key: -VERDICT_LEVELS.index(verdict_by_path[key].level))
    results = [(os.path.relpath(key, Path(path).parent), verdict_by_path[key]) for key in paths]
    sections = [
        _build_table_section(name, verdict, tables[key], models)
        if key in tables
        else _build_map_section(name, verdict, key, models, _MAX_PARAMETERS if len(maps) <= 2 else 1)
        for key, (name, verdict) in zip(paths[:MAX_MAPS_DRAWN], results, strict=False)
    ]
    model_figures = zip(models[:_MAX_MODELS], links or map(model_figure, models), strict=False)
    page = _load_template().render(
        title=title,
        version=__version__,
        max_rows=MAX_ROWS,
        max_reduced_chi2=MAX_REDUCED_CHI2,
        overall=overall or combine_verdicts(dict(results), len(failures)),
        failures=failures,
        figures=[_embed_image(picture, caption) for caption, picture in (figures or {}).items()],
        results=results,
        flag_headings=list(
            dict.fromkeys(key for _, verdict in results for key, count in verdict.flags.items() if count)
        ),
        sections=sections,
        has_maps=bool(maps),
        examples=_build_example_sections(fits),
        lacks_recipe=any(not fit.simulated for fit in fits),
        is_fit_checked=all(model.fit_tests for model in models),
        models=[_build_model_section(model, picture) for model, picture in model_figures],
        model_count=len(models),
        assumptions=list(dict.fromkeys(assumptions)),
        command=command,
    )
    with write_atomically(path, overwrite=overwrite) as temporary_path:
        temporary_path.write_text(page, encoding="utf-8", errors="replace")


def _load_template() -> jinja2.Template:
    loader = jinja2.PackageLoader("grsir.figures", "")
    environment = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters |= {
        "number": _format_number,
        "percent": lambda fraction: format_percent(fraction).replace(" %", "\N{NO-BREAK SPACE}%"),
        "units": format_units,
        "split_code": _split_code,
    }
    return environment.get_template("report.html.jinja")


def _build_map_section(
    name: str, verdict: Verdict, path: Path, models: Sequence[Model], max_parameter_count: int
) -> _ResultSection:
    first = read_preview(path)
    with open_map(path) as reader:
        previews = (first.read_parameter(reader, parameter) for parameter in first.layout.parameters)
        selected = list(islice(filter(_has_values, previews), max_parameter_count))
    fingerprint = first.layout.provenance.get("model", {}).get("fingerprint")
    scores = [score for model in models if model.fingerprint == fingerprint for score in model.scores]
    contrasts = {score["parameter"]: score.get("contrast") for score in scores}
    summaries = [
        _summarize_parameter(preview.layer, preview.value, preview.interval, contrasts.get(preview.layer.name))
        for preview in selected
        if preview.interval is not None
    ]
    return _ResultSection(name, verdict, summaries, panels=list(_draw_map_panels(selected or [first])))


def _build_table_section(name: str, verdict: Verdict, table: pd.DataFrame, models: Sequence[Model]) -> _ResultSection:
    parameters = {parameter.name: parameter for model in models for parameter in model.parameters}
    columns = {
        key: table[[key + suffix for suffix in SUFFIXES]].to_numpy(float).T for key in parameters if key in table
    }
    columns = dict(islice(((key, array) for key, array in columns.items() if ~np.isnan(array).all()), _MAX_PARAMETERS))
    summaries = [
        _summarize_parameter(parameters[key], array[0], array[1:], None)
        for key, array in columns.items()
        if np.isfinite(array[0]).any()
    ]
    rows = [
        record | {"cells": [(parameters[key], *array[:, index]) for key, array in columns.items()]}
        for index, record in enumerate(table[["spectrum", "flags"]].head(MAX_ROWS).to_dict("records"))
    ]
    return _ResultSection(name, verdict, summaries if len(table) > 1 else [], rows=rows, row_count=len(table))


def _has_values(preview: Preview) -> bool:
    """Return whether there are ten values or, in a tiny map, values at a tenth of the pixels with data."""
    return bool(np.isfinite(preview.value).sum() > min(9, np.count_nonzero(preview.flags & NO_DATA == 0) / 10))


def _summarize_parameter(
    parameter: Any, values: np.ndarray, intervals: np.ndarray, contrast: float | None
) -> dict[str, Any]:
    """Return the deciles, the interval near the median, and whether the deciles differ by more than `contrast`."""
    low, lower, median, upper, high = np.nanpercentile(values, [10, 45, 50, 55, 90], method="nearest")
    difference = np.log(high / low) if parameter.scale == "log" else high - low
    return {
        "parameter": parameter,
        "deciles": (low, median, high),
        "interval": np.median(intervals[:, (lower <= values) & (values <= upper)], axis=1),
        "contrast": _to_displayed_contrast(contrast, parameter.scale),
        "is_significant": contrast is not None and difference > contrast,
    }


def _to_displayed_contrast(contrast: float | None, scale: str) -> float | None:
    """Convert a difference of logarithms to a factor. A linear difference is unchanged."""
    if contrast is None or not np.isfinite(contrast):
        return None
    return float(np.exp(contrast)) if scale == "log" else contrast


def _draw_map_panels(previews: Sequence[Preview]) -> Iterator[_Image]:
    """Each panel is its own image, so that the page can stack them on a narrow screen."""
    first, *others = previews
    plotters = list_panel_plotters(first)
    value, uncertainty = plotters.pop("Value"), plotters.pop("Uncertainty", None)
    panels = [(first.layer.name, value), (f"Uncertainty of {first.layer.name}", uncertainty)] * _has_values(first)
    panels += [*plotters.items(), *((other.layer.name, list_panel_plotters(other)["Value"]) for other in others)]
    for title, plotter in panels:
        if plotter:
            yield _embed_image(draw_panel_figure(first, {title: plotter}), title)


def _build_example_sections(fits: Sequence[FitSummary]) -> list[dict[str, Any]]:
    """Return a typical and a badly fitted spectrum of each kind, over all the inputs that were sampled."""
    examples = sorted((example for fit in fits for example in fit.examples), key=attrgetter("sort_key"))
    sections, figure = [], None
    for kind in list(dict.fromkeys(example.kind for fit in fits for example in fit.examples))[:_MAX_EXAMPLE_KINDS]:
        members = [example for example in examples if example.kind == kind]
        typical = [example for example in members if example.is_typical] or members
        selected = {"Typical": typical[len(typical) // 2]}
        if members[-1] is not selected["Typical"]:
            selected["Among the worst"] = members[-1]
        pictures = []
        for caption, example in selected.items():
            label = "simulated" if example.simulated else "nearest entry"
            figure = draw_example_figure(example.comparison, label, figure)
            pictures.append((example, _embed_image(figure, caption)))
        sections.append({"kind": kind, "pictures": pictures})
    return sections


def _build_model_section(model: Model, picture: Picture) -> dict[str, Any]:
    parameters = {parameter.name: parameter for parameter in model.parameters}
    return {
        "index_count": model.index_count,
        "wavelength": model.bands.wavelength,
        "parameters": parameters,
        "scores": [
            score | {"contrast": _to_displayed_contrast(score.get("contrast"), score["scale"])}
            for score in model.scores
        ],
        "augmentation": model.provenance["settings"].get("augmentation"),
        "perturbations": describe_perturbations(model),
        "is_calibrated": model.calibration is not None,
        "recipe": model.recipe,
        "link": _embed_image(picture, "The link from index to parameter, and held-out estimates"),
        "importance": _embed_image(draw_band_importance_figure(model), "Which bands carry each estimate"),
        "ranked_bands": rank_bands(model),
    }


def _format_number(value: float) -> str:
    """Format to three significant figures, with no exponent.

    >>> _format_number(123456.0), _format_number(0.000012345), _format_number(np.inf)
    ('123,000', '0.0000123', '∞')
    """
    return format(Decimal(f"{value:.3g}"), ",f").replace("Infinity", "∞")


def _split_code(text: str) -> list[tuple[str, bool]]:
    """Split a sentence into parts, each with whether it is code.

    >>> _split_code("Give `like=` or --seed 1")
    [('Give ', False), ('like=', True), (' or ', False), ('--seed', True), (' 1', False)]
    """
    return [(part, index % 3 > 0) for index, part in enumerate(_CODE.split(text)) if part]


def _embed_image(picture: Picture, caption: str) -> _Image:
    if isinstance(picture, Figure):
        buffer = io.BytesIO()
        picture.savefig(buffer, format="png", dpi=_SCREEN_DOTS_PER_INCH)
        png, inches = buffer.getvalue(), picture.get_figwidth()
    else:
        png = Path(picture).read_bytes()
        inches = int.from_bytes(png[_PNG_WIDTH_BYTES]) / DOTS_PER_INCH
    return _Image(base64.b64encode(png).decode(), caption, inches)
