"""Arrays whose dimensions have names, with one interface for every format that holds several."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any
from uuid import uuid4

import numpy as np

from grsir.core.cube import Source
from grsir.io.formats.backplanes import identify_backplane
from grsir.io.storage.arrays import ArraySource
from grsir.io.storage.units import is_wavelength_name
from grsir.io.storage.unpacked import ensure_windowed_source
from grsir.io.storage.values import apply_scale_factor, apply_valid_range

Axes = tuple[str | None, str, str]
"""The names of the band (None for a single image), line and sample dimensions."""

UNNAMED = tuple(f"axis {index}" for index in range(32))  # HDF5 allows no more
"""The dimensions of an HDF5 array. Two arrays that share one of these may be unrelated."""

_DEFAULT_REAL_FILL = 9.969209968386869e36  # netCDF's


@dataclass(frozen=True, eq=False)
class Variable:
    """An array of stored values, and what its CF attributes say of them."""

    dims: tuple[str, ...]
    shape: tuple[int, ...]
    array: Any  # NumPy's if it has one dimension or none, and otherwise xarray's or a LibraryArray
    attrs: Mapping[str, Any]
    chunks: tuple[int, ...] | None = None

    @property
    def sizes(self) -> dict[str, int]:
        return dict(zip(self.dims, self.shape, strict=True))

    @property
    def dtype(self) -> np.dtype:
        """The effective data type: the attribute _Unsigned overrides the one on disk."""
        stored = np.dtype(np.uint8) if self.array.dtype.kind == "b" else self.array.dtype
        kind = {"true": "u", "false": "i"}.get(str(self.attrs.get("_Unsigned")).lower())
        return np.dtype(f"{stored.byteorder}{kind}{stored.itemsize}") if kind and stored.kind in "iu" else stored

    @property
    def is_numeric(self) -> bool:
        return self.dtype.kind in "iuf"

    @cached_property
    def values(self) -> np.ndarray | None:
        """A list or a single value, unpacked and with NaN for missing. None for an image."""
        if len(self.dims) > 1 or not isinstance(self.array, np.ndarray):
            return None
        return self.decode(self.array) if self.is_numeric else self.array

    def mask(self, stored: np.ndarray) -> np.ndarray:
        """Return stored values as floats, with NaN for fill and outside the valid range."""
        values, (low, high) = stored.astype(self.dtype).astype(float), self.valid_range
        is_missing = np.isin(values, [*self.fill, _DEFAULT_REAL_FILL]) | (values < low) | (values > high)
        return np.where(is_missing, np.nan, values)

    def decode(self, stored: np.ndarray) -> np.ndarray:
        """Return stored values masked and unpacked."""
        scale, offset = self.packing
        with np.errstate(invalid="ignore"):  # damaged values can be signalling NaNs
            return self.mask(stored) * (1 if scale is None else scale) + (0 if offset is None else offset)

    @property
    def value(self) -> Any:
        """The only value, or None if there are several."""
        is_single = isinstance(self.array, np.ndarray) and self.array.size == 1
        return np.asarray(self.values).ravel()[0] if is_single else None

    @property
    def packing(self) -> tuple[Any, Any]:
        """The scale and the offset, or None for either."""
        # The plurals are rioxarray's, for bands that differ.
        scale, offset = self._get_numbers("scales", "scale_factor"), self._get_numbers("offsets", "add_offset")
        scale = None if np.all(scale == 1) else scale
        factor = self._get_numbers("reflectance_scale_factor")  # rioxarray passes on ENVI's, and does not apply it
        return (scale, offset) if factor is None else apply_scale_factor(scale, offset, float(factor))

    def _get_numbers(self, *keys: str) -> Any:
        """Return the first of these attributes that holds numbers, even as text, or None."""
        for key in keys:
            with suppress(KeyError, ValueError):
                return np.array(self.attrs[key], dtype=float)
        return None

    @property
    def fill(self) -> list[float]:
        """The stored values that mean "missing"."""
        attrs, dtype = self.attrs, self.dtype
        fill = [value for key in ("_FillValue", "missing_value") for value in np.ravel(attrs.get(key, ())).tolist()]
        fill = [value for value in fill if isinstance(value, int | float)]
        if dtype.kind not in "iu":
            return fill
        limits = np.iinfo(dtype)
        if "_FillValue" not in attrs and dtype.itemsize > 1:  # netCDF's default; bytes have none
            fill.append(limits.max if dtype.kind == "u" else limits.min + 1)
        # Under the attribute _Unsigned, the fill is written in the type on disk.
        return [(value - limits.min) % 2**limits.bits + limits.min if "_Unsigned" in attrs else value for value in fill]

    @property
    def _declared_range(self) -> list[Any]:
        attrs = self.attrs
        return [*np.ravel(attrs.get("valid_range", ()))][:2] or [attrs.get("valid_min"), attrs.get("valid_max")]

    @property
    def has_packed_range(self) -> bool:
        """Whether the valid range is left over from packed integers, although the values are now unpacked.

        CF gives the range the packed type, and xarray keeps it when an operation such as `where` drops the scale.
        An integer range that can be that of reflectances or degrees is still applied.
        """
        if self.dtype.kind != "f" or self.packing[0] is not None:
            return False
        low, high = (*self._declared_range, None)[:2]
        low, high = (bound if isinstance(bound, np.integer) and bound.itemsize < 8 else 0 for bound in (low, high))
        return bool(low > 0 or high > 360)

    @property
    def valid_range(self) -> list[float]:
        """The minimum and maximum valid stored value."""
        attrs, dtype = self.attrs, self.dtype
        declared = [] if self.has_packed_range else self._declared_range
        bounds: list[Any] = [-np.inf, np.inf]
        for side, bound in enumerate(np.ravel(bound)[0] for bound in declared):
            if (
                isinstance(bound, np.floating) and dtype.kind in "iu"
            ):  # CF requires stored units, but many files give unpacked ones
                bounds[side] = np.round(
                    (bound - float(attrs.get("add_offset", 0))) / float(attrs.get("scale_factor", 1))
                )
            elif isinstance(bound, np.number):
                bounds[side] = bound.astype(dtype) if dtype.kind == "f" or bound.itemsize == dtype.itemsize else bound
        return [float(bound) for bound in bounds]

    def open_array(self) -> Any:
        """Return the array, read without the netCDF or HDF5 library if its layout allows."""
        return (self.array.bypass_library() if hasattr(self.array, "bypass_library") else None) or self.array

    def open_source(self, axes: Axes, path: Path | None) -> Source:
        """Return the fastest reader of the variable as (band, line, sample). It need not have all these `axes`."""
        origin = getattr(self.array, "origin", None) or uuid4()
        axis_indices = tuple(self.dims.index(dim) if dim in self.dims else None for dim in axes)
        source: Source = ArraySource(self.open_array(), self.shape, self.dtype, axis_indices, self.chunks, path)
        if self.chunks and axis_indices[0] is not None:
            source = ensure_windowed_source(
                source, self.get_shape(axes), self.dtype, self.chunks[axis_indices[0]], (origin, axis_indices)
            )
        return apply_valid_range(source, *self.valid_range)

    def get_shape(self, axes: Axes) -> tuple[int, ...]:
        return tuple(self.sizes.get(str(dim), 1) for dim in axes)


@dataclass(frozen=True, eq=False)
class Variables:
    """All that a file or an xarray object holds. Members of groups are under paths, such as "location/lat"."""

    name: str
    format: str
    members: Mapping[str, Variable]
    attrs: Mapping[str, Any]
    files: tuple[Path, ...] = ()
    notes: tuple[str, ...] = ()
    default_cube_names: tuple[str, ...] = ("reflectance", "surface_reflectance")  # in order, if there are several cubes

    def select_group(self, cube: str, other_cubes: Collection[str]) -> Variables:
        """Return what belongs to the cube at the path `cube`, under plain names.

        A variable does not belong if it is nearer to one of the `other_cubes`. Among duplicate names, the nearest
        that fits the cube's dimensions is kept, and none if two are equally near.
        """
        sizes = self.members[cube].sizes
        paths_by_name: dict[str, list[str]] = {}
        for path, member in self.members.items():
            is_compatible = all(sizes.get(dim, size) == size or dim in UNNAMED for dim, size in member.sizes.items())
            if is_compatible and all(
                _rank_proximity(path, other)[0] <= _rank_proximity(path, cube)[0] for other in other_cubes
            ):
                paths_by_name.setdefault(strip_groups(path), []).append(path)
        members: dict[str, Variable] = {}
        for name, paths in paths_by_name.items():
            best = max(_rank_proximity(path, cube) for path in paths)
            nearest = [self.members[path] for path in paths if _rank_proximity(path, cube) == best]
            members |= {name: nearest[0]} if len(nearest) == 1 else {}
        return replace(self, members=members)


def is_spectra_table(shapes: Mapping[str, tuple[int, ...]]) -> bool:
    """Return whether arrays of these shapes, by path, are a table of spectra and not a cube or its backplanes."""
    if len(shapes.get("spectra", ())) == 2:
        return True
    sizes = {strip_groups(path): [size for size in shape if size > 1] for path, shape in shapes.items()}
    band_counts = {size[0] for name, size in sizes.items() if is_wavelength_name(name) and len(size) == 1}
    tables = [name for name, size in sizes.items() if len(size) == 2 and band_counts.intersection(size)]
    has_cube = any(len(shape) > 2 for shape in shapes.values())
    return not has_cube and any(identify_backplane(name) is None for name in tables)


def strip_groups(path: str) -> str:
    """Return the name of a variable without its groups."""
    return path.rpartition("/")[2]


def _rank_proximity(path: str, cube: str) -> tuple[int, int]:
    """Rank a variable by the groups that it shares with a cube, and then by how few others it is in."""
    groups = PurePosixPath(path).parents
    return len(set(groups) & set(PurePosixPath(cube).parents)), -len(groups)
