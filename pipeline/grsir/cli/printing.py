"""Reports on standard output, and messages on standard error."""

import json
import logging
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

import click

_ARGUMENT = re.compile(r"`(?:(?P<function>\w+)\()?(?P<name>[a-z_]+)=(?P<value>[^`]*?)(?(function)\))`")
_FUNCTION = re.compile(r"`grsir\.(?:\w+\.)?(\w+)\(\)`")
# Options and commands whose names differ from Python's.
_OPTIONS = {
    "targets": "target",
    "folder": "output",
    "suffix": "format",
    "open_cube.wavelengths": "centres",
    "read_spectra.wavelengths": "centres",
    "read_database.wavelengths": "centres",
    "make_database.wavelengths": "centres",
    "predict.wavelengths": "centres",
}
_COMMANDS = {
    "compare_scene": "compare",
    "open_cube": "inspect",
    "write_map": "map",
    "map_archive": "map",
    "region_stats": "stats",
}


def translate_message(message: str) -> str:
    """Rewrite the Python arguments and functions in a message as options and commands.

    >>> translate_message('Give `quantity="iof"`, `keep_flagged=True` or `open_cube(wavelengths=)`.')
    'Give --quantity iof, --keep-flagged or --centres.'
    >>> translate_message("Rerun `grsir.train()` with `physics=0.5`.")
    'Rerun grsir train with --physics 0.5.'
    """

    def format_option(match: re.Match[str]) -> str:
        name, value = match["name"], match["value"].strip("\"'")
        option = _OPTIONS.get(f"{match['function']}.{name}") or _OPTIONS.get(name, name).replace("_", "-")
        return f"--{option}" if value in ("", "True") else f"--{option} {value}"

    message = _ARGUMENT.sub(format_option, message)
    return _FUNCTION.sub(lambda match: f"grsir {_COMMANDS.get(match[1], match[1])}", message)


class MessageHandler(logging.Handler):
    """Prints the log, progress included, on standard error."""

    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        click.echo(prefix + translate_message(record.getMessage()), err=True)


def print_json(report: Any) -> None:
    # JSON has no NaN or infinity, so they become null.
    click.echo(json.dumps(json.loads(json.dumps(report), parse_constant=lambda _: None), indent=2))


def print_table(rows: Sequence[Mapping[str, Any]]) -> None:
    """Print rows under their keys, with text to the left and numbers to the right."""
    cells = [list(rows[0]), *([_format_cell(value) for value in row.values()] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    aligns = ["<" if isinstance(value, str) else ">" for value in rows[0].values()]
    for line in cells:
        click.echo("  ".join(f"{c:{a}{w}}" for c, a, w in zip(line, aligns, widths, strict=True)).rstrip())


def _format_cell(value: Any) -> str:
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return "-"
    if isinstance(value, float):
        return f"{value:.0f}" if 1000 <= abs(value) < 1e9 else f"{value:.3g}"
    return str(value)
