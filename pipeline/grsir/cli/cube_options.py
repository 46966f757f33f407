"""Options that supply the metadata that a cube's file lacks."""

import functools
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import click


class NumbersOrFile(click.ParamType):
    """One number, several with commas between them, or the name of a file."""

    def __init__(self, *, several: bool) -> None:
        self.several, self.name = several, "LIST|FILE" if several else "NUMBER|FILE"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            numbers = [float(text) for text in str(value).split(",")]
        except ValueError:
            numbers = []
        if len(numbers) == 1:
            return numbers[0]
        if numbers and self.several:
            return numbers
        if not Path(value).is_file():
            self.fail(f"{value!r} is neither a number, such as 12.5, nor a file.", param, ctx)
        return Path(value)


class PathOrPattern(click.Path):
    """An existing file or Zarr directory, or a pattern with a *."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return Path(value) if "*" in str(value) else super().convert(value, param, ctx)


def _define_option(flag: str, help: str, **settings: Any) -> tuple[str, dict[str, Any]]:
    return flag, {"help": help, **settings}


_GEOMETRY = PathOrPattern(exists=True, path_type=Path)
_LIST, _ANGLE = NumbersOrFile(several=True), NumbersOrFile(several=False)
_QUANTITY = click.Choice(["iof", "reflectance", "albedo"])  # importing core.cube would load NumPy for --help
# Keyed by the corresponding parameter of open_cube.
_OPTIONS = {
    "wavelengths": _define_option(
        "--centres", "Band centres in um or nm, or a WA or .npy file for each column.", type=_LIST
    ),
    "fwhm": _define_option("--fwhm", "Band widths, or one for all, in um or nm.", type=_LIST),
    "scale": _define_option("--scale", "What to multiply stored values by, such as 0.0001.", type=float),
    "fill": _define_option("--fill", "A stored value that means missing. Can be repeated.", type=float, multiple=True),
    "variable": _define_option("--variable", "Which cube to read, if the file holds several.", metavar="NAME|PATH"),
    "quantity": _define_option(
        "--quantity", "The values are I/F, I/F over cos(incidence), or plane albedo.", type=_QUANTITY
    ),
    "geometry": _define_option(
        "--geometry",
        "Coordinates and angles: a file, or for many cubes a quoted pattern such as '*_geometry.img'.",
        type=_GEOMETRY,
        metavar="FILE|PATTERN",
        multiple=True,
    ),
    "incidence": _define_option("--incidence", "Incidence in degrees, or an image of it.", type=_ANGLE),
    "emergence": _define_option("--emergence", "Emergence in degrees, or an image of it.", type=_ANGLE),
    "body": _define_option("--body", "The planet or moon, such as Mars, if the file does not say.", metavar="NAME"),
    "orbit": _define_option("--orbit", "Orbit number, to record in the map.", type=int),
    "time": _define_option("--time", "Time of the observation, to record in the map.", metavar="ISO8601"),
    "ls": _define_option("--ls", "Solar longitude in degrees, to record in the map.", type=float),
    "corrections": _define_option("--corrections", "Corrections already applied, to record in the map."),
}


def reject_unused_options(names: Iterable[str], reason: str) -> None:
    """Raise a usage error for options that have no effect. `names` are keys of `reading`, or flags without dashes."""
    if flags := [_OPTIONS[name][0] if name in _OPTIONS else f"--{name}" for name in names]:
        raise click.UsageError(f"{reason}. Leave out {', '.join(flags)}.")


def add_cube_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add the options, and pass those that are set as one dict `reading`, ready for ``open_cube(**reading)``."""

    @functools.wraps(command)
    def wrapper(*arguments: Any, **settings: Any) -> Any:
        values = {name: settings.pop(f"cube_{name}") for name in _OPTIONS}
        reading = {name: value for name, value in values.items() if value not in (None, ())}
        return command(*arguments, reading=reading, **settings)

    for name, (flag, settings) in reversed(_OPTIONS.items()):
        wrapper = click.option(flag, f"cube_{name}", **settings)(wrapper)
    return wrapper
