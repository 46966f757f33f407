"""The check that comes before every command: its outputs are writable, and replace no input."""

import os
from collections.abc import Iterator
from functools import wraps
from pathlib import Path
from typing import Any

import click

from grsir.cli.options import OUTPUT
from grsir.core.errors import InputError

_DATABASE_PARAMETERS = ("database", "samples", "like")


def wrap_output_checks(command: click.Command) -> click.Command:
    """Make a command pass each of its `OUTPUT` arguments to `check_output`, with all the others as inputs."""
    callback = command.callback
    assert callback is not None

    @wraps(callback)
    def check_and_call(**values: Any) -> Any:
        outputs = [path for option in command.params if option.type is OUTPUT and (path := values[str(option.name)])]
        if len({os.path.realpath(path) for path in outputs}) < len(outputs):
            raise InputError(f"{outputs[0]} is named for two outputs. Give each its own name.")
        for path in outputs:
            from grsir.io.storage.output import check_output

            check_output(path, overwrite=values["overwrite"], inputs=_iter_inputs(command, values, path))
        return callback(**values)

    command.callback = check_and_call
    return command


def _iter_inputs(command: click.Command, values: dict[str, Any], output: Path) -> Iterator[Path]:
    """Yield the command's input files. As a generator, it does no work unless an output already exists."""
    from grsir.io.inputs import HEADER_SUFFIXES, iter_input_files, list_table_files

    def is_header(path: Path) -> bool:
        return path.suffix.lower() in HEADER_SUFFIXES

    # Looking for the sidecars of a thousand tables takes longer than inverting them, and all sidecars are headers.
    skips_sidecars = not is_header(output.resolve()) and output.exists() and output.stat().st_nlink == 1

    for parameter in command.params:
        value = values.get(str(parameter.name))
        if parameter.type is OUTPUT or not value:
            continue
        if parameter.name == "recipe" or (parameter.name == "source" and value.endswith(".toml")):
            from grsir.simulation.recipe_files import list_recipe_inputs

            yield from iter_input_files(list_recipe_inputs(value))
        elif skips_sidecars and parameter.name == "spectra" and isinstance(value, tuple):
            yield from (file for path in value for file in (iter_input_files(path) if is_header(path) else [path]))
        elif not isinstance(value, str) or isinstance(parameter.type, click.Path):  # other text is not a file's name
            yield from iter_input_files(value)
        # Finding the files that a sheet of samples names means reading them all, so do it only if it could matter.
        if parameter.name in _DATABASE_PARAMETERS and isinstance(value, Path) and output.suffix.lower() != ".npz":
            yield from list_table_files(value)
