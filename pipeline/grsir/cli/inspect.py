"""grsir inspect"""

import itertools
from pathlib import Path
from typing import Any

import click

from grsir.cli import options
from grsir.cli.cube_options import add_cube_options, reject_unused_options
from grsir.cli.printing import print_json, print_table, translate_message

_TABLES = ("parameters", "scores", "calibration", "layers")
_CALIBRATED_HEADINGS = {
    "scores": "In training, before the calibration:",
    "calibration": "On measured samples left out of the calibration (mean absolute errors):",
}
_RANGES = ("wavelength_um", "fwhm_um", "smile_um", "scale", "offset", "latitude", "longitude", "incidence", "emergence")
_LABELS = {
    "crs": "CRS",
    "wavelength_um": "wavelengths, um",
    "fwhm_um": "widths, um",
    "smile_um": "smile, um",
    "assumptions": "assumed",
}
_OPTIONAL_METADATA = ("body", "quantity", "fwhm_um", "wavelength_unit_in_file")
_MAX_ITEMS = 24


@click.command("inspect")
@click.argument("file", type=click.Path(exists=True, path_type=Path))
@click.option("--model", type=options.INPUT_FILE, help="Also show which bands match this model, and what map would do.")
@click.option("--column", metavar="NAME|NUMBER", help="Look at one spectrum of a table. Columns count from 0.")
@add_cube_options
@options.as_json
def command(file: Path, model: Path | None, column: str | None, reading: dict[str, Any], as_json: bool) -> None:
    """Show how a cube, table, database, model or map is read.

    Bands are numbered from 0. Values come from a sample of pixels. If the file cannot be used as it is, the report
    ends with the problem and its remedy.

    \b
    Example:
      grsir inspect cube.img --model polar.npz
    """
    from grsir.workflows.inspection import inspect_file

    report = _translate_messages(inspect_file(file, reading, column, model))
    if report["kind"] != "cube":
        unused = [name for name in reading if name != "quantity" or "quantity" not in report]
        reject_unused_options(unused, f"{file} is not a cube, so inspect shows it as it is stored")
    if column is not None and "spectra" not in report:
        reject_unused_options(["column"], f"{file} is not a table")
    if as_json:
        print_json(report)
    else:
        _print_report(report)


def _translate_messages(value: Any) -> Any:
    """Rewrite the Python arguments that a report's messages name as command-line options."""
    if isinstance(value, dict):
        return {key: _translate_messages(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_translate_messages(item) for item in value]
    return translate_message(value) if isinstance(value, str) else value


def _print_report(report: dict[str, Any]) -> None:
    _print_entries({key: value for key, value in report.items() if key not in (*_TABLES, "model")})
    for key in _TABLES:
        if report.get(key):
            click.echo()
            if "calibration" in report and key in _CALIBRATED_HEADINGS:
                click.echo(_CALIBRATED_HEADINGS[key])
            print_table(report[key])
    if report.get("model"):
        click.echo("\nWith this model")
        _print_entries(report["model"])


def _print_entries(entries: dict[str, Any]) -> None:
    labels = {key: _LABELS.get(key, key.replace("_", " ")) for key in entries}
    width = max(map(len, labels.values()))
    for key, value in entries.items():
        if key == "problem" and value is None:
            continue
        texts = value if key in ("assumptions", "files") and value else [_format_value(key, value)]
        for label, text in itertools.zip_longest([labels[key]], texts, fillvalue=""):
            click.echo(f"{label:<{width}}  {text}")


def _format_value(key: str, value: Any) -> str:
    if value is None or value == [] or value == {}:
        return "not stated" if key in _OPTIONAL_METADATA else "none"
    if isinstance(value, dict):
        return "; ".join(f"{name.replace('_', ' ')} {_format_value(name, item)}" for name, item in value.items())
    if isinstance(value, list | tuple):
        items = _format_runs(value) if key.endswith("_bands") else [_format_value(key, item) for item in value]
        more = f" and {len(items) - _MAX_ITEMS} more" if len(items) > _MAX_ITEMS else ""
        return (" to " if key in _RANGES else ", ").join(items[:_MAX_ITEMS]) + more
    if isinstance(value, float):
        return f"{value:.10g}" if key == "transform" else f"{value:.5g}"
    return str(value)


def _format_runs(numbers: Any) -> list[str]:
    """Format consecutive integers as ranges.

    >>> _format_runs([3, 4, 5, 9])
    ['3-5', '9']
    """
    groups = itertools.groupby(enumerate(numbers), lambda pair: pair[1] - pair[0])
    runs = ([number for _, number in group] for _, group in groups)
    return [f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs]
