"""The options that select spectra from a cube or a table, which `compare` and `posterior` share."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import click

from grsir.cli.cube_options import reject_unused_options

_TABLE_OPTIONS = (
    "wavelengths",
    "scale",
    "variable",
    "quantity",
    "incidence",
    "emergence",
)  # among the options of a cube


def _parse_pixel(text: str) -> tuple[int, int]:
    if not (match := re.fullmatch(r"\s*(\d+)\s*,\s*(\d+)\s*", text)):
        raise click.BadParameter(f"{text!r} is not a pixel. Write LINE,SAMPLE, counted from 0, such as 120,45.")
    return int(match[1]), int(match[2])


pixel_option = click.option(
    "--pixel", metavar="LINE,SAMPLE", type=_parse_pixel, help="One pixel of a cube, counted from 0."
)
column_option = click.option(
    "--column", metavar="NAME", help="One spectrum of a table, by name or by the number of its column from 0."
)


def is_table_input(file: Path, column: str | None, reading: Iterable[str], **cube_selection: Any) -> bool:
    """Return whether `file` is a table of spectra, and reject the options that do not apply to its kind."""
    from grsir.io.formats.identify import SPECTRA_KINDS, identify_format

    if identify_format(file)[0] in SPECTRA_KINDS:
        unused = [name for name, value in cube_selection.items() if value is not None]
        unused = unused or [name for name in reading if name not in _TABLE_OPTIONS]
        reject_unused_options(unused, f"{file} is a table, whose spectra are chosen with --column")
        return True
    if column is not None:
        raise click.UsageError(f"{file} is a cube, so it has no columns. Choose a spectrum with --pixel LINE,SAMPLE.")
    return False


def format_settings(settings: Mapping[str, Any]) -> dict[str, str]:
    """Return the `settings` that were given, as text for a provenance record."""
    return {name: str(value) for name, value in settings.items() if value is not None}
