"""Named arrays from NumPy, MATLAB and HDF5 files, and from objects in memory."""

import math
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from grsir.core.errors import InputError
from grsir.io.formats.identify import is_array_archive, is_netcdf
from grsir.io.formats.variables import UNNAMED, Variable, Variables, strip_groups
from grsir.io.storage.damage import wrap_parser_errors
from grsir.io.storage.units import is_wavelength_name

MAX_VALUES = 2**30
_NUMPY_SUFFIXES = (".npy", ".npz")
_ENCODING_ATTRIBUTES = ("scale_factor", "add_offset", "_FillValue", "missing_value")
# Deflate compresses at most 1,032 times, so a larger array has a damaged shape, or was never written.
_MAX_COMPRESSION_RATIO = 1100


class Array(NamedTuple):
    """Numbers or text, with any attributes and the names of any labelled axes."""

    values: np.ndarray
    attrs: Mapping[str, Any] = {}
    axis_names: tuple[str, ...] = ()

    @property
    def is_numeric(self) -> bool:
        return self.values.dtype.kind in "biuf"


def is_array_file(path: Path) -> bool:
    return path.suffix.lower() in (*_NUMPY_SUFFIXES, ".mat") or is_netcdf(path)


def check_value_count(shape: tuple[int, ...], source_name: object) -> None:
    if math.prod(shape) > MAX_VALUES:
        raise InputError(f"{source_name} holds over {MAX_VALUES} values, the limit. Keep fewer spectra or bands.")


def read_arrays(path: Path, default_name: str) -> tuple[dict[str, Array], Mapping[str, Any]]:
    """Return a file's arrays by path, and its attributes. The one array of a .npy file is called `default_name`."""
    with wrap_parser_errors(path):
        if path.suffix.lower() in _NUMPY_SUFFIXES:
            return to_arrays(_load_numpy(path, default_name), path), {}
        contents = _describe_file(path)
        arrays = {name: _load_member(member, contents, path) for name, member in contents.members.items()}
    # HDF5 files often keep their wavelengths in an attribute.
    for attrs in (contents.attrs, *(member.attrs for member in contents.members.values())):
        for key in filter(is_wavelength_name, attrs):
            if np.size(attrs[key]) > 1:
                arrays.setdefault(key, Array(np.asarray(attrs[key]), {"units": attrs.get(f"{key}_units")}))
    return to_arrays(arrays, path), contents.attrs


def to_arrays(items: Mapping[Any, Any], source_name: object) -> dict[str, Array]:
    """Convert array-likes to numbers or text. Each field of a structured array becomes an array of its own."""
    arrays: dict[str, Array] = {}
    for name, item in items.items():
        values, attrs, axis_names = item if isinstance(item, Array) else (item, getattr(item, "attrs", {}), ())
        try:
            values = np.ma.filled(values.astype(float), np.nan) if np.ma.isMaskedArray(values) else np.asarray(values)
        except ValueError:
            raise InputError(f"{source_name}: {name} has rows of unequal length. Give a rectangular array.") from None
        if values.dtype.names:
            arrays |= to_arrays({field: values[field] for field in values.dtype.names}, source_name)
            continue
        if values.dtype.kind == "S":
            values = np.char.decode(values, errors="replace")
        elif values.dtype.kind == "O":
            is_text = any(isinstance(value, str) for value in values.flat)
            try:
                values = values.astype(str if is_text else float)
            except (TypeError, ValueError):
                raise InputError(f"{source_name}: {name} must hold numbers or text.") from None
        axis_names = tuple(name for name, size in zip(axis_names, values.shape, strict=False) if size != 1)
        arrays[str(name)] = Array(values.squeeze(), attrs, axis_names)
    return arrays


def _load_numpy(path: Path, default_name: str) -> dict[str, np.ndarray]:
    if path.suffix.lower() == ".npz" and zipfile.is_zipfile(path) and not is_array_archive(path):
        raise InputError(f"{path} is a model, not a table. Check the order of the arguments.")
    try:
        contents = np.load(path, mmap_mode="r", allow_pickle=False)  # mapping checks the shape against the file's size
        if isinstance(contents, np.ndarray):
            check_value_count(contents.shape, path)
            return {default_name: np.array(contents)}
        with contents:
            check_value_count((sum(member.file_size for member in contents.zip.infolist()) // 8,), path)
            return {name: contents[name] for name in contents.files}
    except MemoryError:  # only the header of an archive's member can claim more than the archive holds
        raise ValueError("an array's header gives an impossible shape") from None
    except ValueError as error:
        if "object" in str(error).lower():
            raise InputError(
                f"{path} holds pickled Python objects, which grsir never loads because they can run any code. Save "
                "plain arrays with numpy.savez, and names as numpy.array(names, dtype=str)."
            ) from None
        raise


def _describe_file(path: Path) -> Variables:
    from grsir.io.formats.matlab import read_matlab
    from grsir.io.formats.netcdf import read_netcdf

    return read_netcdf(path) if is_netcdf(path) else read_matlab(path)


def _load_member(member: Variable, contents: Variables, path: Path) -> Array:
    check_value_count(member.shape, path)
    values = member.array
    if not isinstance(values, np.ndarray):
        if math.prod(member.shape) > _MAX_COMPRESSION_RATIO * path.stat().st_size:
            raise ValueError(f"an array has the impossible shape {member.shape}")
        values = np.asarray(values[(slice(None),) * len(member.shape)])
        values = values.T if contents.format == "MATLAB" else values  # version 7.3 stores the axes in reverse
    if member.is_numeric and any(np.size(member.attrs.get(key, ())) for key in _ENCODING_ATTRIBUTES):
        values = member.decode(values)
    attrs = dict(member.attrs)
    axis_names = max(attrs.pop("DIMENSION_LIST", ()), attrs.pop("DIMENSION_LABELS", ()), key=np.size)
    axis_names = axis_names if set(member.dims) <= set(UNNAMED) else member.dims
    return Array(values, attrs, tuple(strip_groups(str(name)) for name in axis_names))
