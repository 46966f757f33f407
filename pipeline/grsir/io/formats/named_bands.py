"""The wavelengths, widths and bad-band flags of a cube among named variables."""

import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from grsir.io.formats.variables import Axes, Variable, Variables, strip_groups
from grsir.io.storage.units import find_unit, is_wavelength_name, is_width_name, parse_centres_from_names

_DEVIATION = re.compile(r"err|unc|std|sigma|shift|offset|delta", re.IGNORECASE)


def _is_flag_name(name: str) -> bool:
    return name.lower() in ("bbl", "good_wavelengths")


def flatten_band_list(path: str, variable: Variable) -> Variable:
    """Flatten a list of the bands that is saved as one row or column."""
    name, long_dims = strip_groups(path), tuple(dim for dim, size in variable.sizes.items() if size > 1)
    is_band_list = is_wavelength_name(name) or is_width_name(name) or _is_flag_name(name)
    if not (len(variable.dims) == 2 and len(long_dims) == 1 and is_band_list):
        return variable
    values = np.asarray(variable.array[:, :]).ravel()
    return Variable(long_dims, values.shape, values, variable.attrs)


def read_band_fields(contents: Variables, cube: Variable, axes: Axes) -> dict[str, Any]:
    """Return the fields of a Raster that describe the bands."""
    dim = str(axes[0])
    lists = {key: member for key, member in contents.members.items() if member.dims == (dim,) and member.is_numeric}
    # rioxarray records each band's number in its original file, from 1.
    numbers = lists["band"].array.astype(int) if "band" in lists and lists["band"].dtype.kind in "iu" else []

    def find_list(matches_name: Callable[[str], bool]) -> tuple[Any, Any]:
        """Return the values and the unit of a list that is held as a variable, or else as an attribute."""
        for key in filter(matches_name, lists):
            return lists[key].values, lists[key].attrs.get("units") or find_unit(key)
        for key in filter(matches_name, cube.attrs):
            if (values := _parse_attribute_list(cube.attrs, key, numbers)) is not None:
                return values, find_unit(cube.attrs.get(f"{key}_units")) or find_unit(key)
        return None, None

    centres, unit = _find_column_wavelengths(contents, axes) or find_list(is_wavelength_name)
    if centres is None and dim in lists and lists[dim].dtype.kind == "f" and "units" in lists[dim].attrs:
        centres, unit = lists[dim].values, lists[dim].attrs["units"]
    if centres is None:  # GDAL lists them under Band_1, Band_2 and so on
        centres, unit = parse_centres_from_names([str(cube.attrs.get(f"Band_{number}")) for number in numbers])
    if centres is None and np.shape(cube.attrs.get("long_name", "")) == (cube.sizes[dim],):  # rioxarray's band names
        centres, unit = parse_centres_from_names(list(map(str, cube.attrs["long_name"])))
    fwhm, fwhm_unit = find_list(is_width_name)
    flags, _ = find_list(_is_flag_name)
    unit = unit or cube.attrs.get("wavelength_units")
    return {"wavelength": centres, "wavelength_unit": unit, "fwhm": fwhm, "fwhm_unit": fwhm_unit, "good": flags}


def _find_column_wavelengths(contents: Variables, axes: Axes) -> tuple[Any, Any] | None:
    """Return wavelengths indexed (band, sample), as an instrument with spectral smile has, and their unit."""
    band, _, sample = axes
    for key, member in contents.members.items():
        is_centres = is_wavelength_name(key) and not _DEVIATION.search(key)
        if is_centres and member.is_numeric and member.dims in ((band, sample), (sample, band)):
            values = member.decode(np.asarray(member.array[:, :]))
            return values if member.dims[0] == band else values.T, member.attrs.get("units") or find_unit(key)
    return None


def _parse_attribute_list(attrs: Mapping[str, Any], key: str, band_numbers: Any) -> np.ndarray | None:
    """Return an attribute that is a list of numbers, also as rioxarray passes on those of an ENVI header."""
    tokens = attrs[key].strip("{} ").split(",") if isinstance(attrs[key], str) else np.ravel(attrs[key])
    if len(tokens) < 2 or not all(re.fullmatch(r"\s*[-+.\deE]+\s*", str(token)) for token in tokens):
        return None
    # A header's list stays whole when bands are selected or reordered.
    is_header = len(band_numbers) and str(len(tokens)) == attrs.get("bands")
    return np.array(tokens, dtype=float)[band_numbers - 1 if is_header else slice(None)]
