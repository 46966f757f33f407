"""Finding the spectra, their wavelengths and their band axis among the arrays of a look-up table."""

import re
from collections.abc import Mapping

import numpy as np

from grsir.core.cube import Bands
from grsir.core.errors import InputError, format_list
from grsir.io.formats.variables import strip_groups
from grsir.io.storage.units import is_wavelength_name
from grsir.io.tables.quantities import identify_quantity, is_unsupported_quantity

Shapes = Mapping[str, tuple[int, ...]]
"""The shape of each numeric array, by name."""

_SPECTRA_NAME = re.compile(r"spectr(a|um)|specs?|lut|r|rho|brf|x", re.IGNORECASE)
# By whether the source is a file. Only a file can come from the command line, whose option needs the function's name.
_CENTRES_HINTS = {True: "Give the band centres with `read_spectra(wavelengths=)`.", False: "Give `wavelengths=`."}


def find_wavelength_variable(shapes: Shapes, source_name: object) -> str | None:
    """Return the name of the vector of wavelengths, if there is one."""
    names = [name for name, shape in shapes.items() if len(shape) == 1 and is_wavelength_name(strip_groups(name))]
    # Beside "wavelength", a variable called "lambda" or "centre" is a parameter.
    names = ["wavelength"] if "wavelength" in names else names
    names = [name for name in names if strip_groups(name).lower().startswith("w")] or names
    if len({shapes[name] for name in names}) > 1:
        raise InputError(f"{source_name} has several lists of wavelengths: {format_list(names)}. Keep one.")
    return names[0] if names else None


def find_spectra_variable(shapes: Shapes, band_count: int | None, variable: str | None, source_name: object) -> str:
    """Return the name of the array of spectra: `variable`, the only one with a band axis, or the one named as such."""
    contents = format_list(f"{name} {shape}" for name, shape in shapes.items()) or "no numeric array"
    if variable is not None:
        matches = [name for name in shapes if variable.strip("/") in (name, strip_groups(name))]
        if len(matches) != 1:
            raise InputError(f"`variable=` must name one array of {source_name}, got {variable!r}. It has {contents}.")
        return matches[0]
    if "spectra" in shapes:
        return "spectra"
    names = [name for name, shape in shapes.items() if len(shape) > 1 and band_count in (None, *shape)]
    names = [name for name in names if not is_unsupported_quantity(name) and strip_groups(name) != "background"]
    if not names:
        raise InputError(
            f"{source_name} is not a database: it needs an array of reflectance spectra"
            f"{f' with an axis of {band_count} bands' if band_count else ''}, and has {contents}. If one of those "
            "holds the spectra, name it with `variable=`."
        )
    named = [name for name in names if identify_quantity(name) or _SPECTRA_NAME.fullmatch(strip_groups(name))]
    if len(named or names) > 1:
        raise InputError(
            f"{source_name} may hold its spectra in {format_list(named or names)}. Choose with `variable=`."
        )
    return (named or names)[0]


def find_band_axis(shape: tuple[int, ...], band_count: int, source_name: object, *, is_file: bool) -> int:
    """Return the only axis of length `band_count`. In memory, where it is the convention, the last one wins a tie."""
    axes = [axis for axis, size in enumerate(shape) if size == band_count]
    if not axes:
        raise InputError(
            f"{source_name} has spectra of shape {shape}, and no axis has one value for each of the {band_count} "
            f"wavelengths. {_CENTRES_HINTS[is_file]}"
        )
    if len(axes) > 1 and (is_file or axes[-1] != len(shape) - 1):
        raise InputError(
            f"{source_name} has spectra of shape {shape}, so several axes could hold the {band_count} bands. Save "
            "them as netCDF, which names its axes, or as an array with another number of spectra."
        )
    return axes[-1]


def choose_default_bands(
    shape: tuple[int, ...], default_bands: Bands | None, source_name: object, *, is_file: bool
) -> Bands:
    """Return the bands of spectra that have no wavelengths: `default_bands` (a model's), if they are as many."""
    if default_bands is None:
        raise InputError(f"{source_name} has no wavelengths. {_CENTRES_HINTS[is_file]}")
    if len(default_bands.good) not in shape:
        raise InputError(
            f"{source_name} has the shape {shape} and no wavelengths, and the model has {len(default_bands.good)} "
            f"bands. {_CENTRES_HINTS[is_file]}"
        )
    return Bands(default_bands.wavelength, default_bands.fwhm, np.ones_like(default_bands.good))
