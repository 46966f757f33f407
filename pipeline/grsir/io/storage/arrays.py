"""Reading any array that can be sliced, in memory or in a file, as (band, line, sample)."""

from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from grsir.core.cube import Window
from grsir.core.errors import InputError
from grsir.io.storage.damage import wrap_parser_errors
from grsir.io.storage.raster import Raster


@dataclass(frozen=True, eq=False)
class ArraySource:
    """Reads `array`, which may be lazy, as values of `dtype`.

    `axes` are those of its bands, lines and samples, with None for any that it lacks. Its other axes have length 1.
    """

    array: Any
    shape: tuple[int, ...]
    dtype: np.dtype
    axes: tuple[Any, ...] = (0, 1, 2)
    chunks: tuple[int, ...] | None = None
    path: Path | None = None  # the file behind a lazy array, to name in errors

    @property
    def block(self) -> tuple[int, int]:
        _, line, sample = self.axes
        if self.chunks:
            return self.chunks[line], self.chunks[sample]
        # PSUP stores lines as the fastest axis, where a window of a few lines would touch every page of the file.
        return (1, self.shape[sample]) if line < sample else (min(self.shape[line], 4096), 1)

    def read(self, window: Window, bands: slice) -> np.ndarray:
        slices = dict(zip(self.axes, (bands, *window), strict=True))
        with wrap_parser_errors(self.path) if self.path else nullcontext():
            values = load_array(self.array[tuple(slices.get(axis, slice(0, 1)) for axis in range(len(self.shape)))])
        source_axes = [axis for axis in self.axes if axis is not None]
        shape = [1 if axis is None else values.shape[axis] for axis in self.axes]
        values = np.moveaxis(values, source_axes, range(len(source_axes))).reshape(shape)
        if values.dtype.kind in "biu" and self.dtype.kind in "iu":  # _Unsigned can override the stored sign
            return values.view(f"{values.dtype.byteorder}{self.dtype.kind}{values.itemsize}")
        return values


def load_array(array: Any) -> np.ndarray:
    """Compute a possibly lazy array in this thread: a worker that waits for other workers can deadlock."""
    return np.asarray(array.compute(scheduler="synchronous") if hasattr(array, "compute") else array)


def from_array(array: Any, name: str = "array") -> Raster:
    """Describe an array indexed (band, line, sample), or (line, sample) for one plane."""
    if np.ma.isMaskedArray(array):
        array = np.ma.filled(array.astype(np.result_type(array.dtype, np.float32)), np.nan)
    array = np.asarray(array)
    array = array.astype(np.uint8) if array.dtype == bool else array
    array = array[None] if array.ndim == 2 else array
    if array.ndim != 3:
        raise InputError(f"The {name} must have 2 or 3 axes, got the shape {array.shape}. Reshape it.")
    return Raster(name, "array", array.shape, array.dtype, ArraySource(array, array.shape, array.dtype))


def from_cube_array(array: np.ndarray, band_count: int) -> Raster:
    """Describe an array whose bands are its first or its last axis, whichever has the length `band_count`."""
    if array.ndim != 3 or (array.shape[0] == band_count) == (array.shape[-1] == band_count):
        raise InputError(
            f"An array of shape {array.shape} with {band_count} wavelengths does not show which axis holds the bands. "
            "Give `open_cube(wavelengths=)` for its first or last axis, or an xarray.DataArray with named dimensions."
        )
    is_band_first = array.shape[0] == band_count
    note = f"The array's axes were taken as {'band, line, sample' if is_band_first else 'line, sample, band'}."
    return replace(from_array(array if is_band_first else np.moveaxis(array, 2, 0)), notes=(note,))
