"""NetCDF and HDF5 files, including MATLAB's version 7.3.

They are described without xarray, whose import takes as long as mapping a large cube, and in a child process, because
damaged metadata can hang or crash both libraries. The libraries are imported only by the process that calls them.
"""

from collections.abc import Hashable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from grsir.core.errors import InputError, wrap_read_errors
from grsir.io.aliases import to_utf8_path
from grsir.io.formats.variables import UNNAMED, Variable, Variables, is_spectra_table, strip_groups
from grsir.io.storage.hdf5 import LibraryArray, open_hdf5
from grsir.io.storage.isolation import call_isolated
from grsir.io.storage.netcdf_lock import lock_netcdf
from grsir.io.storage.raster import MAX_SIDE, check_size


def read_netcdf(path: Path) -> Variables:
    """Describe the variables in every group of a netCDF or HDF5 file."""
    status = path.stat()
    contents = _describe_cached(path, (path.absolute(), status.st_ino, status.st_size, status.st_ctime_ns))
    if isinstance(contents, str):
        raise InputError(contents)
    return replace(contents, name=str(path), files=(path,))


def check_netcdf(path: Path) -> None:
    """Raise InputError if opening a netCDF or HDF5 file in this process would fail, hang or crash."""
    read_netcdf(path)


def open_netcdf(path: Path, *, unpack: bool = True) -> AbstractContextManager[Any]:
    """Check and open a file, and hold the lock. Unless `unpack` is set, its values are read as they are stored."""
    check_netcdf(path)
    return _open_unchecked(path, unpack=unpack)


def is_database(path: Path) -> bool:
    """Return whether a netCDF or HDF5 file holds a table of spectra."""
    return is_spectra_table({name: member.shape for name, member in read_netcdf(path).members.items()})


def is_plain_hdf5(path: Path) -> bool:
    """Return whether an HDF5 file is not netCDF-4."""
    return read_netcdf(path).format != "netCDF"


@lru_cache(maxsize=16)
def _describe_cached(path: Path, version: Hashable) -> Variables | str:
    """Return the contents or the error message. A file is opened several times, and a hang must be waited for once."""
    try:
        return call_isolated(_describe_file, path)
    except InputError as error:
        return str(error)


def _describe_file(path: Path) -> Variables:
    with path.open("rb") as file:
        head = file.read(6)
    if head.startswith(b"CDF"):
        return _describe_netcdf(path)
    with open_hdf5(path) as file:
        if not _has_netcdf_dimensions(file):
            return _describe_hdf5(file, path, is_matlab=head == b"MATLAB")
    return _describe_netcdf(path)


def _has_netcdf_dimensions(file: Any) -> bool:
    """Return whether the netCDF library wrote the file, or dimension scales name all the axes of its arrays."""
    if "_NCProperties" in file.attrs:
        return True
    scale_names: list[str] = []
    file.visititems(lambda _, item: scale_names.extend(_list_scale_names(item)))
    return bool(scale_names) and all(scale_names)


def _list_scale_names(item: Any) -> list[str]:
    """Return the name of each axis's dimension scale ("" if it has none), or nothing if no axis has one."""
    if "DIMENSION_LIST" not in item.attrs:
        return []
    return [strip_groups(scales[0].name) if len(scales) else "" for scales in item.dims]


@contextmanager
def _open_unchecked(path: Path, *, unpack: bool) -> Iterator[Any]:
    import netCDF4

    with wrap_read_errors(path, OSError, RuntimeError), lock_netcdf(), netCDF4.Dataset(to_utf8_path(path)) as file:
        if file.data_model.startswith("NETCDF3"):  # the library pads a truncated classic file with zeros
            check_size(path, path.stat().st_size, _compute_classic_size(file))
        file.set_auto_maskandscale(unpack)
        yield file


def _compute_classic_size(file: Any) -> int:
    """Return the minimum size of a classic file: its values, and the fixed part of each entry in its header."""
    entries = [*file.dimensions, *file.variables, *file.ncattrs()]
    entries += [name for variable in file.variables.values() for name in variable.ncattrs()]
    value_bytes = sum(int(variable.size) * variable.dtype.itemsize for variable in file.variables.values())
    return value_bytes + 32 + sum(8 + len(name) for name in entries)


def _describe_netcdf(path: Path) -> Variables:
    open_file, members = partial(_open_unchecked, unpack=False), {}
    with open_file(path) as file:
        for name, item in _iter_variables(file, ""):
            lazy_array = LibraryArray(path, name, item.shape, np.dtype(item.dtype), open_file)
            array = np.asarray(item[...]) if _is_list(item) else lazy_array
            chunks = tuple(item.chunking()) if isinstance(item.chunking(), list) else None
            members[name] = Variable(item.dimensions, item.shape, array, item.__dict__, chunks)
        return Variables(str(path), "netCDF", members, file.__dict__)


def _iter_variables(group: Any, prefix: str) -> Iterator[tuple[str, Any]]:
    yield from ((prefix + name, variable) for name, variable in group.variables.items())
    for name, subgroup in group.groups.items():
        yield from _iter_variables(subgroup, f"{prefix}{name}/")


def _describe_hdf5(file: Any, path: Path, *, is_matlab: bool) -> Variables:
    """Describe the arrays of a plain HDF5 file. The attributes of a group are named "group/attribute"."""
    import h5py

    members: dict[str, Variable] = {}
    attrs = _read_attributes(file)

    def add_item(name: str, item: Any) -> None:
        if isinstance(item, h5py.Group):
            attrs.update({f"{name}/{key}": value for key, value in _read_attributes(item).items()})
        if not isinstance(item, h5py.Dataset) or item.shape is None:
            return
        if is_matlab and name.startswith("#"):  # "#refs#" holds the contents of cells
            return
        if is_matlab and (texts := _read_matlab_text(file, item)) is not None:
            members[name] = Variable(UNNAMED[: texts.ndim], texts.shape, texts, {})
            return
        is_text = h5py.check_string_dtype(item.dtype)
        if item.dtype.hasobject and not is_text:  # references, which cannot leave this process
            return
        # MATLAB has no arrays of fewer than two dimensions, and stores its axes in reverse order.
        is_padded = is_matlab and item.ndim == 2 and 1 in item.shape and item.size <= MAX_SIDE
        dims, item_attrs = UNNAMED[: item.ndim][:: -1 if is_matlab else 1], _read_attributes(item)
        if is_padded or _is_list(item):
            values = np.asarray((item.asstr(errors="replace") if is_text else item)[()])
            values = values.squeeze() if is_padded else values
            members[name] = Variable(UNNAMED[: values.ndim], values.shape, values, item_attrs)
        else:
            array = LibraryArray(path, name, item.shape, item.dtype, open_hdf5)
            item_attrs["DIMENSION_LIST"] = _list_scale_names(item)
            members[name] = Variable(dims, item.shape, array, item_attrs, item.chunks)

    file.visititems(add_item)
    return Variables(str(path), "MATLAB" if is_matlab else "HDF5", members, attrs)


def _read_matlab_text(file: Any, item: Any) -> np.ndarray | None:
    """Return the rows of a character matrix or the strings of a cell array, or None for any other array."""
    kind = _read_attributes(item).get("MATLAB_class")
    if kind == "char" and item.ndim == 2:
        return np.array(["".join(map(chr, row)).rstrip() for row in item[()].T]).squeeze()
    if kind == "cell" and item.dtype.hasobject:
        texts = [_read_matlab_text(file, file[reference]) for reference in item[()].ravel()]
        return np.array(texts) if all(text is not None and text.ndim == 0 for text in texts) else None
    return None


def _is_list(item: Any) -> bool:
    """Return whether an array is small enough to be read at once, as wavelengths, coordinates and scalars are."""
    return bool(item.ndim < 2 and item.size <= MAX_SIDE)


def _read_attributes(item: Any) -> dict[str, Any]:
    """Return HDF5 attributes as netCDF does: text is decoded, and an array of one value is that value."""
    attrs = {}
    for key, stored in item.attrs.items():
        value = np.ravel(stored)[0] if np.size(stored) == 1 else stored
        is_text_list = isinstance(value, np.ndarray) and all(isinstance(text, str) for text in value.flat)
        if is_text_list or not np.asarray(value).dtype.hasobject:  # references cannot leave this process
            attrs[str(key)] = value.decode(errors="replace") if isinstance(value, bytes) else value
    return attrs
