"""Cubes that are stored as one variable for each band, such as rhos_955, rhos_969 or GDAL's Band1, Band2."""

import re
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from grsir.io.formats.dimensions import get_image_dims
from grsir.io.formats.variables import UNNAMED, Variable, Variables
from grsir.io.storage.arrays import load_array
from grsir.io.storage.hdf5 import LibraryArray
from grsir.io.storage.units import find_unit, is_wavelength_name, is_width_name

_BAND_NAME = re.compile(r"(?P<prefix>(.*/)?[^/]*?)[_ ]?(?P<number>\d+(\.\d+)?)_?(?P<suffix>[a-zA-Z]{0,2})")
_MIN_BAND_COUNT = 3
_MIN_NANOMETRES = 200  # integers that start below this are band numbers
_SHARED_ATTRIBUTES = ("grid_mapping", "_CRS", "units", "quantity", "long_name")


def stack_band_variables(contents: Variables) -> Variables:
    """Replace each family of images whose names differ only in a number with a cube, named by their prefix."""
    families = defaultdict(list)
    for path, member in contents.members.items():
        if member.is_numeric and len(get_image_dims(member)) == 2 and (match := _BAND_NAME.fullmatch(path)):
            families[match["prefix"], member.dims, member.shape].append(match)
    members = dict(contents.members)
    for (prefix, *_), matches in families.items():
        if len(matches) >= _MIN_BAND_COUNT:
            matches.sort(key=lambda match: float(match["number"]))
            name = prefix if prefix.rpartition("/")[2] else f"{prefix}bands"
            members[name + "_" * (name in members)] = _stack([members.pop(match[0]) for match in matches], matches)
    return replace(contents, members=members)


def _stack(bands: list[Variable], matches: list[re.Match[str]]) -> Variable:
    first = bands[0]
    attrs = {key: first.attrs[key] for key in _SHARED_ATTRIBUTES if key in first.attrs}
    scales, offsets = zip(*(band.packing for band in bands), strict=True)
    attrs["scales"] = [1 if scale is None else scale for scale in scales]
    attrs["offsets"] = [0 if offset is None else offset for offset in offsets]
    for key in first.attrs:
        if is_wavelength_name(key) or is_width_name(key) or key == "radiation_wavelength":
            name = "fwhm" if is_width_name(key) else "wavelength"
            with suppress(KeyError, TypeError, ValueError):
                attrs.setdefault(name, np.array([float(band.attrs[key]) for band in bands]))
                unit = first.attrs.get(f"{key}_units") or first.attrs.get(f"{key}_unit") or find_unit(key)
                attrs.setdefault(f"{name}_units", unit)
    numbers, unit = [float(match["number"]) for match in matches], find_unit(matches[0]["suffix"])
    if "wavelength" not in attrs and (unit or min(numbers) >= _MIN_NANOMETRES or "." in matches[0]["number"]):
        attrs |= {"wavelength": np.array(numbers), "wavelength_units": unit}
    band_dim = "band"
    if first.dims in (UNNAMED[:2], UNNAMED[1::-1]):  # `assign_dim_names` then names it together with its backplanes
        band_dim, attrs["DIMENSION_LIST"] = UNNAMED[2], ["band", "", ""]
    chunks = first.chunks and (len(bands), *first.chunks)
    return Variable((band_dim, *first.dims), (len(bands), *first.shape), _StackedArray(tuple(bands)), attrs, chunks)


@dataclass(frozen=True, eq=False)
class _StackedArray:
    """The stored values of the `bands`, with NaN for each one's own fill."""

    bands: tuple[Variable, ...]
    dtype: np.dtype = np.dtype(np.float32)  # noqa: RUF009

    @cached_property
    def _arrays(self) -> list[Any]:
        return [band.open_array() for band in self.bands]

    def __getitem__(self, index: tuple[slice, ...]) -> np.ndarray:
        arrays, window = self._arrays[index[0]], index[1:]
        if all(isinstance(array, LibraryArray) for array in arrays):  # opening the file costs more than a read
            with arrays[0].open_file(arrays[0].path) as file:
                images = [file[array.name][window] for array in arrays]
        else:
            images = [load_array(array[window]) for array in arrays]
        masked = [band.mask(image) for band, image in zip(self.bands[index[0]], images, strict=True)]
        return np.array(masked, self.dtype)
