"""The options that describe a look-up table: the arguments of `read_database`."""

import functools
from collections.abc import Callable
from typing import Any

import click

from grsir.cli.cube_options import NumbersOrFile
from grsir.cli.options import INPUT_FILE

_NAMES: dict[str, Any] = {"metavar": "NAME", "multiple": True}
# The flag, help and click settings for each keyword of `read_database`.
_OPTIONS: dict[str, tuple[str, str, dict[str, Any]]] = {
    "parameters": ("parameters", "The database's parameters, if they are in another file.", {"type": INPUT_FILE}),
    "wavelengths": ("centres", "The database's band centres, in um or nm.", {"type": NumbersOrFile(several=True)}),
    "variable": ("variable", "The database's array of spectra, if several could be.", {"metavar": "NAME"}),
    "log": ("log", "A parameter to learn on a logarithmic scale; repeat for more.", _NAMES),
    "linear_scale": ("linear-scale", "A parameter to learn on a linear scale; repeat for more.", _NAMES),
}


def add_database_options(command: Callable[..., Any], prefixed: tuple[str, ...] = ()) -> Callable[..., Any]:
    """Add the options, and pass those that were given as the dict `database_reading`, for `read_database`.

    The flags in `prefixed` are spelled --database-FLAG.
    """

    @functools.wraps(command)
    def call_command(*arguments: Any, **settings: Any) -> Any:
        values = {keyword: settings.pop(f"database_{keyword}") for keyword in _OPTIONS}
        database_reading = {keyword: value for keyword, value in values.items() if value not in (None, ())}
        return command(*arguments, database_reading=database_reading, **settings)

    decorated: Callable[..., Any] = call_command
    for keyword, (flag, help_text, settings) in reversed(_OPTIONS.items()):
        flag = f"--database-{flag}" if flag in prefixed else f"--{flag}"
        decorated = click.option(flag, f"database_{keyword}", help=help_text, **settings)(decorated)
    return decorated


def add_run_database_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add the options to a command whose --centres and --variable already describe a cube."""
    return add_database_options(command, prefixed=("centres", "variable"))
