"""Arguments and options that several commands share."""

from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any

import click

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]

INPUT_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
OUTPUT = click.Path(path_type=Path)  # checked before the command starts: see safeguard.py
FOLDER = click.Path(file_okay=False, path_type=Path)


class Span(click.ParamType):
    """A range typed as MIN:MAX. One number stands for both bounds."""

    name = "MIN:MAX"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> tuple[float, float]:
        low, colon, high = str(value).partition(":")
        try:
            return float(low), float(high if colon else low)
        except ValueError:
            self.fail(f"{value!r} is not a range. Write it as MIN:MAX, such as 1.05:2.6.", param, ctx)


overwrite = click.option("--overwrite", is_flag=True, help="Replace an existing output.")
as_json = click.option("--json", "as_json", is_flag=True, help="Report as JSON.")
seed = click.option(
    "--seed", type=click.IntRange(min=0), default=0, show_default=True, help="Seed of the random draws."
)
samples = click.option(
    "--samples", type=click.IntRange(min=1), metavar="N", help="Spectra to simulate.  [default: the recipe's]"
)
wavelengths = click.option(
    "--wavelengths",
    type=Span(),
    multiple=True,
    callback=lambda context, option, spans: spans[0] if len(spans) == 1 else spans or None,
    help="Use only the bands in this range, in micrometres; repeat for more ranges.",
)
like = click.option(
    "--like",
    type=click.Path(exists=True, path_type=Path),
    help="Use the usable bands of this cube or table of spectra.",
)
targets = click.option(
    "--target", "targets", multiple=True, metavar="NAME", help="A parameter; repeat for more.  [default: all]"
)
swath_body = click.option("--body", metavar="NAME", help="The planet or moon of the swaths.  [default: their own]")
keep_flagged = click.option(
    "--keep-flagged", is_flag=True, help="Keep the values of foreign, out-of-range or poorly fitted spectra."
)


def csv_name(context: click.Context, option: click.Parameter, path: Path | None) -> Path | None:
    """Reject a workbook's name for a table, since Excel would not open it."""
    if path and path.suffix.lower() in (".xlsx", ".xls"):
        raise click.BadParameter(f"the table is written as CSV, so call it {path.stem}.csv.")
    return path


def group(argument: str, **members: Decorator) -> Decorator:
    """Add the options `members` to a command, and pass it their values as one dict named `argument`."""

    def decorate(command: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(command)
        def call_with_group(**values: Any) -> Any:
            grouped = {name: values.pop(name) for name in members}
            return command(**values, **{argument: grouped})

        decorated: Callable[..., Any] = call_with_group
        for option in reversed(members.values()):
            decorated = option(decorated)
        return decorated

    return decorate
