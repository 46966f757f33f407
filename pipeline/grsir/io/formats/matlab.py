"""MATLAB files of versions 5 to 7, which SciPy loads whole. Version 7.3 is HDF5: see `netcdf`."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from grsir.io.formats.variables import UNNAMED, Variable, Variables, is_spectra_table
from grsir.io.storage.isolation import call_isolated

_MIN_BYTES_PER_SECOND = 1e6  # of compressed data; zlib is at least ten times faster


def read_matlab(path: Path) -> Variables:
    """Describe the arrays of a MAT-file. The fields of a structure are named "structure/field"."""
    contents = call_isolated(_load_variables, path, min_bytes_per_second=_MIN_BYTES_PER_SECOND)
    return replace(contents, name=str(path), files=(path,))


def is_database(path: Path) -> bool:
    """Return whether a MAT-file holds a table of spectra."""
    return is_spectra_table(call_isolated(_read_shapes, path, min_bytes_per_second=_MIN_BYTES_PER_SECOND))


def _read_shapes(path: Path) -> dict[str, tuple[int, ...]]:
    from scipy.io import whosmat

    with path.open("rb") as file:
        return {name: shape for name, shape, _ in whosmat(file)}


def _load_variables(path: Path) -> Variables:
    from scipy.io import loadmat  # its compiled reader can crash on a damaged file

    with path.open("rb") as file:
        members = dict(_iter_variables(loadmat(file, struct_as_record=False), ""))
    return Variables(str(path), "MATLAB", members, {})


def _iter_variables(fields: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, Variable]]:
    for name, array in fields.items():
        if not isinstance(array, np.ndarray) or array.ndim > len(UNNAMED):
            continue
        if array.size == 1 and hasattr(array.flat[0], "_fieldnames"):
            yield from _iter_variables(vars(array.flat[0]), f"{prefix}{name}/")
            continue
        if array.dtype.hasobject and all(np.shape(cell) == (1,) and cell.dtype.kind == "U" for cell in array.flat):
            array = np.array([cell[0] for cell in array.flat], str)  # a cell array of strings
        if not array.dtype.hasobject:
            array = np.char.rstrip(array) if array.dtype.kind == "U" else array
            values = array.squeeze() if array.ndim < 3 else array  # MATLAB pads lists and scalars to two dimensions
            yield prefix + name, Variable(UNNAMED[: values.ndim], values.shape, values, {"_FillValue": ()})
