"""The parameters of a look-up table, from separate arrays or a separate source, with one value for each spectrum."""

from __future__ import annotations

import logging
import math
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from grsir.core.errors import InputError, format_list
from grsir.io.formats.backplanes import identify_angle
from grsir.io.formats.variables import strip_groups
from grsir.io.tables.angles import match_names
from grsir.io.tables.array_files import Array, is_array_file, read_arrays, to_arrays
from grsir.io.tables.row_variables import NON_PARAMETER_NAMES, assign_roles, read_columns
from grsir.io.tables.text import Table, read_table, to_table

logger = logging.getLogger(__name__)

_MAX_UNNAMED_PARAMETERS = 64  # a wider matrix holds other spectra
_NAME_LIST = re.compile(r"(.*[ _])?(\w*names|columns|header|keys|params|parameters)", re.IGNORECASE)
_MATRIX_NAME = "parameter"  # that of a matrix with no name of its own, whose columns become parameter_1...


class Grid(NamedTuple):
    """The axes of the spectra other than the band axis. A plain list of spectra has one."""

    shape: tuple[int, ...]
    axis_names: tuple[str, ...] = ()
    labels: Sequence[str] = ()  # the names of the spectra, if they have any


class ParameterSource(NamedTuple):
    arrays: dict[str, Array]
    name: str
    files: tuple[Path, ...] = ()
    is_ordered: bool = False  # whether the order of the arrays is the user's, and so can be that of a grid's axes


def read_parameter_source(source: Any) -> ParameterSource:
    """Read the `parameters` argument of `read_database`."""
    name = "`parameters=`"
    if isinstance(source, str | os.PathLike):
        path = Path(source)
        if not path.is_file():
            raise InputError(f"{path} is not a file. Check the name and the directory.")
        if is_array_file(path):
            return ParameterSource(read_arrays(path, _MATRIX_NAME)[0], str(path), (path,))
        return _from_table(read_table(path))
    if isinstance(source, list) and source and isinstance(source[0], Mapping):  # one record for each spectrum
        source = {key: [record.get(key, np.nan) for record in source] for key in source[0]}
    if hasattr(source, "to_frame"):
        source = source.to_frame(_MATRIX_NAME if source.name is None else source.name)
    if hasattr(source, "columns"):
        is_unnamed = list(source.columns) == list(range(source.shape[1]))
        source = source.rename(columns=lambda index: f"{_MATRIX_NAME}_{index + 1}") if is_unnamed else source
        return _from_table(to_table(source, name))
    if hasattr(source, "data_vars"):  # the coordinates of a Dataset are not targets, unless they are all that it has
        metadata_names = [key for key in source.coords if identify_angle(str(key)) or key in NON_PARAMETER_NAMES]
        source = {
            key: source[key] for key in ([*source.data_vars, *metadata_names] if source.data_vars else source.coords)
        }
    if not isinstance(source, Mapping):
        source = {getattr(source, "name", None) or _MATRIX_NAME: source}
    return ParameterSource(to_arrays(source, name), name, is_ordered=True)


def _from_table(table: Table) -> ParameterSource:
    if not table.has_header and len(table.numeric) == len(table.names):
        arrays = to_arrays({_MATRIX_NAME: table.numbers()}, table.path)
    else:
        arrays = {name: Array(values) for name, values in read_columns(table).items()}
    return ParameterSource(arrays, str(table.path), table.files, is_ordered=True)


def broadcast_parameters(source: ParameterSource, grid: Grid, *, strict: bool) -> dict[str, Array]:
    """Return each variable (see `assign_roles`) as a flat array, in the C order of `grid`. A constant angle is 0-D.

    A numeric array that does not fit `grid` raises InputError if `strict` is set, and is otherwise ignored.
    """
    arrays = {strip_groups(path): array for path, array in source.arrays.items()}
    if len(arrays) < len(source.arrays):
        arrays = {path.replace("/", "_"): array for path, array in source.arrays.items()}
    name_lists = [arrays.pop(key).values for key in list(arrays) if _is_name_list(key, arrays[key])]
    arrays = _pair_by_label(arrays, grid.labels, source.name)
    axes = _match_axes(arrays, grid, source) if len(grid.shape) > 1 else {}
    columns: dict[str, Array] = {}
    unused = []
    for name, array in arrays.items():
        values = array.values
        if name in axes:
            others = [axis for axis in range(len(grid.shape)) if axis != axes[name]]
            values = np.broadcast_to(np.expand_dims(values[: grid.shape[axes[name]]], others), grid.shape)
        if values.shape == grid.shape or (values.size == 1 == math.prod(grid.shape)):
            columns[name] = Array(values.ravel(), array.attrs)
        elif values.ndim == 0 and identify_angle(name):
            columns[name] = array
        elif matrix_columns := _split_matrix(name, array, grid, name_lists, strict):
            columns |= matrix_columns
        elif array.is_numeric and values.ndim:
            unused.append(f"{name} {values.shape}")
    if unused and strict:
        layout = "one value for each spectrum" if len(grid.shape) == 1 else "one list of values for each axis"
        raise InputError(
            f"{source.name} has {format_list(unused)}, which does not fit spectra of shape {grid.shape}, bands "
            f"aside. Give {layout}."
        )
    if unused:
        logger.info("%s: these arrays do not fit the spectra, and were ignored: %s.", source.name, format_list(unused))
    variables = assign_roles({name: array.values for name, array in columns.items()}, source.name)
    return {name: Array(values, columns[name].attrs if name in columns else {}) for name, values in variables.items()}


def _is_name_list(name: str, array: Array) -> bool:
    return not array.is_numeric and bool(_NAME_LIST.fullmatch(name))


def _pair_by_label(arrays: dict[str, Array], labels: Sequence[str], source_name: str) -> dict[str, Array]:
    """Reorder the rows to follow the spectra's `labels`, if a text column names any of them."""
    texts = [array.values.tolist() for array in arrays.values() if not array.is_numeric and array.values.ndim == 1]
    if not labels or not texts or list(labels) in texts:
        return arrays
    matches = match_names(labels, texts)
    if not any(matches):
        if names := next((column for column in texts if len(set(column)) == len(column)), None):
            raise InputError(
                f"{source_name} names its rows ({format_list(names, 3)}), but not as the spectra are named "
                f"({format_list(labels, 3)}). Use the same names, or remove that column to pair the rows in order."
            )
        return arrays
    for label, rows in zip(labels, matches, strict=True):
        if len(rows) != 1:
            raise InputError(f"{source_name} has {len(rows)} rows for the spectrum {label!r}. Give each one row.")
    order, row_count = [rows[0] for rows in matches], len(texts[0])
    return {
        name: array._replace(values=array.values[order]) if array.values.shape[:1] == (row_count,) else array
        for name, array in arrays.items()
    }


def _match_axes(arrays: Mapping[str, Array], grid: Grid, source: ParameterSource) -> dict[str, int]:
    """Return the axis of `grid` that each vector lists: by name, else by the user's order, else by a unique length."""
    lengths = {name: _count_values(array) for name, array in arrays.items() if array.values.ndim == 1}
    is_in_order = source.is_ordered and tuple(lengths.values()) == grid.shape
    axes = {}
    for position, (name, length) in enumerate(lengths.items()):
        candidates = [axis for axis, size in enumerate(grid.shape) if size == length]
        named = [axis for axis in candidates if grid.axis_names[axis : axis + 1] == (name,)]
        if len(candidates) > 1 and not named and not is_in_order:
            raise InputError(
                f"{source.name}: {name} has {length} values, which fits several axes of the spectra {grid.shape}. "
                "Give `parameters=` as a table with one column for each axis, in the order of the axes."
            )
        if candidates:
            axes[name] = (named or ([position] if is_in_order else candidates))[0]
    has_full_arrays = any(array.values.ndim >= len(grid.shape) for array in arrays.values())
    if not has_full_arrays and (unlisted := sorted(set(range(len(grid.shape))) - set(axes.values()))):
        raise InputError(
            f"{source.name} has no parameter for the axis of length {grid.shape[unlisted[0]]} of the spectra "
            f"{grid.shape}. Give one list of values for each axis, or reshape the spectra to (spectrum, band)."
        )
    return axes


def _count_values(array: Array) -> int:
    """Return the length of a vector, less the empty cells that pad a table's shorter columns."""
    is_present = ~np.isnan(array.values) if array.is_numeric else array.values != ""
    return len(np.trim_zeros(is_present, "b"))


def _split_matrix(
    name: str, array: Array, grid: Grid, name_lists: list[np.ndarray], is_declared: bool
) -> dict[str, Array]:
    """Split a matrix whose last or first axis runs over the parameters. Return nothing if `array` is not one."""
    values = array.values
    if not array.is_numeric or grid.shape not in (values.shape[:-1], values.shape[1:]):
        return {}
    rows = np.moveaxis(values, -1, 0) if values.shape[:-1] == grid.shape else values
    name_lists = [*(np.asarray(value) for key, value in array.attrs.items() if _NAME_LIST.fullmatch(key)), *name_lists]
    candidates = (str(names).split(",") if names.ndim == 0 else names.astype(str).tolist() for names in name_lists)
    names = next((names for names in candidates if len(names) == len(rows)), None)
    if names is None and not is_declared and len(rows) > _MAX_UNNAMED_PARAMETERS:
        return {}
    names = names or [f"{name}_{index + 1}" for index in range(len(rows))]
    if len(set(names)) < len(names):
        raise InputError(f"The columns of {name} have repeated names: {format_list(names)}. Make them unique.")
    return {column.strip(): Array(row.ravel()) for column, row in zip(names, rows, strict=True)}
