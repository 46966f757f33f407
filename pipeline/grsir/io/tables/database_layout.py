"""Conversion of a Dataset, a DataArray or a set of plain arrays to the standard layout, spectra(sample, wavelength)."""

from __future__ import annotations

import logging
import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from grsir.core.cube import ANGLES, QUANTITIES, Bands
from grsir.core.errors import InputError
from grsir.io.formats.backplanes import identify_angle, to_degrees
from grsir.io.formats.variables import strip_groups
from grsir.io.storage.units import find_unit, is_width_name, make_bands
from grsir.io.storage.values import mask_fill
from grsir.io.tables.array_files import Array, check_value_count
from grsir.io.tables.database_writing import DatabaseArrays, Variable
from grsir.io.tables.parameter_arrays import Grid, ParameterSource, broadcast_parameters
from grsir.io.tables.quantities import identify_quantity
from grsir.io.tables.row_variables import NON_PARAMETER_NAMES
from grsir.io.tables.spectrum_arrays import (
    choose_default_bands,
    find_band_axis,
    find_spectra_variable,
    find_wavelength_variable,
)

if TYPE_CHECKING:
    import xarray as xr

logger = logging.getLogger(__name__)

_BAND_VARIABLES = ("fwhm", "noise", "atmosphere")
_IMAGE_DIMENSION = re.compile(r"x|y|lines?|lat(itude)?|lon(gitude)?|(down|cross)track", re.IGNORECASE)
_ROW_DIMENSION = re.compile(r"(n_?)?(sample|row|index|spectr(um|a)|id|case|run|sim\w*|obs\w*|dim_\d)s?", re.IGNORECASE)


class ReadOptions(NamedTuple):
    """What the caller adds to a source."""

    bands: Bands | None = None  # override the source's wavelengths
    variable: str | None = None  # the name of the array of spectra
    default_bands: Bands | None = None  # apply if the source has no wavelengths
    parameters: ParameterSource | None = None  # replace the source's parameters


def list_parameter_names(database: xr.Dataset) -> list[str]:
    return [str(name) for name, variable in database.data_vars.items() if variable.dims == ("sample",)]


def from_arrays(
    arrays: Mapping[str, Array], attrs: Mapping[str, Any], options: ReadOptions, source_name: str, *, is_file: bool
) -> xr.Dataset:
    """Build a database from arrays whose axes are told apart by their lengths."""
    shapes = {name: array.values.shape for name, array in arrays.items() if array.is_numeric}
    wavelength_name, bands = find_wavelength_variable(shapes, source_name), options.bands
    width_name = next((name for name in shapes if is_width_name(strip_groups(name))), None)
    if bands is None and wavelength_name is not None:
        bands = _read_bands(wavelength_name, arrays[wavelength_name], arrays.get(width_name or ""), source_name)
    name = find_spectra_variable(shapes, len(bands.good) if bands else None, options.variable, source_name)
    values, spectra_attrs, axis_names = arrays[name]
    bands = bands or choose_default_bands(values.shape, options.default_bands, source_name, is_file=is_file)
    values = np.atleast_2d(values)
    if wavelength_name is not None and strip_groups(wavelength_name) in axis_names and options.bands is None:
        band_axis = axis_names.index(strip_groups(wavelength_name))
    else:
        band_axis = find_band_axis(values.shape, len(bands.good), source_name, is_file=is_file)
    values = np.moveaxis(values, band_axis, -1)
    grid = Grid(values.shape[:-1], axis_names[:band_axis] + axis_names[band_axis + 1 :])
    spectra_attrs = {key: spectra_attrs[key] for key in ("units", "long_name") if key in spectra_attrs}
    variables: dict[str, Variable] = {
        "spectra": (("sample", "wavelength"), values.reshape(-1, values.shape[-1]), spectra_attrs)
    }
    other_arrays = {}
    for key, array in arrays.items():
        if strip_groups(key) in _BAND_VARIABLES[1:] and array.values.shape == bands.good.shape:
            variables[strip_groups(key)] = ("wavelength",), array.values, {}
        # An array with the shape of the spectra holds another quantity, such as their transmittance.
        elif key not in (name, wavelength_name, width_name) and array.values.shape != arrays[name].values.shape:
            other_arrays[key] = array
    texts = {key: str(array.values) for key, array in arrays.items() if not array.is_numeric and not array.values.ndim}
    attrs = {key: value for key, value in {**attrs, **texts}.items() if key in ("quantity", "body")}
    database = DatabaseArrays(variables, attrs).to_dataset()
    if options.parameters:  # the file's own angles still apply
        other_arrays = {key: array for key, array in other_arrays.items() if len(grid.shape) == 1}
    if other_arrays or (len(grid.shape) > 1 and not options.parameters):
        file_source = ParameterSource(other_arrays, source_name)
        database = assign_variables(database, broadcast_parameters(file_source, grid, strict=False))
    return finish_layout(database, bands, grid, name, options.parameters, source_name)


def from_xarray(source: xr.Dataset | xr.DataArray, options: ReadOptions, source_name: str) -> xr.Dataset:
    """Build a database from named dimensions. The numeric coordinates of a DataArray, or of a grid, are parameters."""
    import xarray as xr

    database = source.copy() if isinstance(source, xr.Dataset) else _to_dataset(source, options.variable)
    for dimension in [key for key, index in database.indexes.items() if key in database.dims and index.nlevels > 1]:
        levels = list(database.indexes[dimension].names)  # the axes of a grid that was stacked
        database = database.reset_index(dimension).reset_coords(levels)
    shapes = {str(name): array.shape for name, array in database.variables.items() if array.dtype.kind in "iuf"}
    wavelength_name = find_wavelength_variable(shapes, source_name) or _find_band_coordinate(database)
    band_count = len(options.bands.good) if options.bands else None
    band_count = shapes[wavelength_name][0] if wavelength_name else band_count
    is_single = isinstance(source, xr.DataArray)
    variable = _get_spectra_name(source) if is_single else options.variable
    name = find_spectra_variable(shapes, band_count, variable, source_name)
    check_value_count(shapes[name], source_name)
    band_dimension, bands = _find_bands(database, name, wavelength_name, options, source_name)
    wavelength_attrs = database[wavelength_name].attrs if wavelength_name else {}
    database = database.drop_vars({wavelength_name, band_dimension, "fwhm"}, errors="ignore")
    database = database.drop_vars(["spectra"] * (name != "spectra"), errors="ignore").rename({name: "spectra"})
    if band_dimension != "wavelength":
        database = database.rename_dims({band_dimension: "wavelength"})
    if is_single and options.parameters is None:
        database = database.reset_coords([key for key in database.coords if _is_parameter_coordinate(database, key)])
    database, grid = _flatten_grid(database, source_name)
    database = _split_parameter_matrices(database, source_name)
    database = finish_layout(database, bands, grid, name, options.parameters, source_name)
    database["wavelength"].attrs = {**wavelength_attrs, "units": "um"}
    return database


def finish_layout(
    database: xr.Dataset,
    bands: Bands,
    grid: Grid,
    spectra_name: str,
    parameters: ParameterSource | None,
    source_name: str,
) -> xr.Dataset:
    """Add `bands` and any separate `parameters` to spectra(sample, wavelength), and standardise the other variables."""
    database = database.assign_coords(wavelength=("wavelength", bands.wavelength, {"units": "um"}))
    if bands.fwhm is not None:
        database["fwhm"] = "wavelength", bands.fwhm, {"units": "um"}
    database["spectra"] = database["spectra"].copy(data=mask_fill(database["spectra"].values))
    database = _standardize_coordinates(database, source_name)
    if parameters is not None:
        label_name = next((name for name in ("label", "sample", "group") if name in database.coords), None)
        labels = database[label_name].values.astype(str).tolist() if label_name and len(grid.shape) == 1 else ()
        variables = broadcast_parameters(parameters, grid._replace(labels=labels), strict=True)
        replaced = [*list_parameter_names(database), *filter(None, map(identify_angle, variables)), "line"]
        database = assign_variables(database.drop_vars(replaced, errors="ignore"), variables)
        database = _standardize_coordinates(database, parameters.name)
    quantity = database.attrs.get("quantity")
    if quantity is not None and quantity not in QUANTITIES:
        raise InputError(f"The attribute 'quantity' of {source_name} must be one of {QUANTITIES}, got {quantity!r}.")
    descriptions = (*(database["spectra"].attrs.get(key, "") for key in ("units", "long_name")), spectra_name)
    quantity = quantity or next(filter(None, (identify_quantity(str(text)) for text in descriptions)), None)
    return database.assign_attrs(quantity=quantity) if quantity else database


def assign_variables(database: xr.Dataset, variables: Mapping[str, Array]) -> xr.Dataset:
    """Add flat arrays on ``sample``, and 0-D arrays as scalars."""
    arrays = {
        name: (("sample",)[: array.values.ndim], array.values, dict(array.attrs)) for name, array in variables.items()
    }
    new_variables = DatabaseArrays(arrays, {}).to_dataset().variables
    return database.drop_vars(variables, errors="ignore").assign(new_variables)


def _get_spectra_name(array: Any) -> str:
    return "spectra" if array.name in (None, *array.coords) else str(array.name)


def _to_dataset(array: xr.DataArray, variable: str | None) -> xr.Dataset:
    if variable is not None:
        raise InputError(f"`variable=` selects an array of a file or Dataset, got {variable!r} for a DataArray.")
    dataset = array.to_dataset(name=_get_spectra_name(array))
    return dataset.assign_attrs({key: array.attrs[key] for key in ("quantity", "body") if key in array.attrs})


def _find_band_coordinate(database: xr.Dataset) -> str | None:
    """Return the name of a coordinate such as "band", if it holds wavelengths and not band numbers."""
    for name, coordinate in database.coords.items():
        if coordinate.ndim == 1 and coordinate.dtype.kind in "iuf":
            is_band_name = re.fullmatch(r"bands?|channels?", str(name), re.IGNORECASE)
            has_unit = find_unit(coordinate.attrs.get("units"))
            if name in ("nm", "um") or (is_band_name and (has_unit or (np.diff(coordinate.values) != 1).any())):
                return str(name)
    return None


def _find_bands(
    database: xr.Dataset, spectra_name: str, wavelength_name: str | None, options: ReadOptions, source_name: str
) -> tuple[str, Bands]:
    """Return the band dimension of the spectra, and their bands."""
    spectra, is_file = database[spectra_name], "source" in database.encoding
    if wavelength_name is None:
        bands = options.bands or choose_default_bands(
            spectra.shape, options.default_bands, source_name, is_file=is_file
        )
        return str(spectra.dims[find_band_axis(spectra.shape, len(bands.good), source_name, is_file=False)]), bands
    centres, fwhm = database[wavelength_name], database.get("fwhm")
    if centres.dims[0] not in spectra.dims:
        raise InputError(f"{source_name} is not a database: {spectra_name} lacks the dimension of {wavelength_name}.")
    if options.bands is not None:
        find_band_axis(centres.shape, len(options.bands.good), source_name, is_file=is_file)  # checks their number
    widths = None if fwhm is None else Array(fwhm.values, fwhm.attrs)
    bands = options.bands or _read_bands(wavelength_name, Array(centres.values, centres.attrs), widths, source_name)
    return str(centres.dims[0]), bands


def _read_bands(name: str, centres: Array, fwhm: Array | None, source_name: str) -> Bands:
    if fwhm is not None and fwhm.values.shape not in ((), centres.values.shape):
        raise InputError(f"{source_name} has {fwhm.values.size} band widths for {centres.values.size} wavelengths.")
    widths: dict[str, Any] = {} if fwhm is None else {"fwhm": fwhm.values, "fwhm_unit": fwhm.attrs.get("units")}
    bands, notes = make_bands(centres.values, find_unit(centres.attrs.get("units")) or name, source_name, **widths)
    for note in notes:
        logger.info("%s: %s", source_name, note)
    return bands


def _is_parameter_coordinate(database: xr.Dataset, name: Any) -> bool:
    coordinate = database[name]
    is_per_spectrum = coordinate.ndim > 0 and "wavelength" not in coordinate.dims and name not in database.indexes
    return is_per_spectrum and coordinate.dtype.kind in "iuf" and name not in NON_PARAMETER_NAMES


def _flatten_grid(database: xr.Dataset, source_name: str) -> tuple[xr.Dataset, Grid]:
    """Merge the dimensions of the spectra, bands aside, into ``sample``. Each axis's coordinate becomes a parameter."""
    dimensions = [str(name) for name in database["spectra"].dims if name != "wavelength"]
    if len(dimensions) > 1:
        if any(map(_IMAGE_DIMENSION.fullmatch, dimensions)):
            raise InputError(f"{source_name} is an image cube, not a table of spectra. Map it with `grsir.map_cube()`.")
        dimensions = [name for name in dimensions if database.sizes[name] > 1]
        database = database.squeeze(set(database["spectra"].dims) - {*dimensions, "wavelength"})
    if not dimensions:
        database["spectra"], dimensions = database["spectra"].expand_dims("sample"), ["sample"]
    grid = Grid(tuple(database.sizes[name] for name in dimensions), tuple(dimensions))
    axes = [name for name in dimensions if name in database.coords and not _ROW_DIMENSION.fullmatch(name)]
    if len(dimensions) == 1:
        # The index of a plain list names its rows, unless it is an angle, a terrain or the only parameter.
        has_parameters = any(array.dims == grid.axis_names for array in database.data_vars.values())
        is_label = axes and (has_parameters or database[axes[0]].dtype.kind not in "iuf")
        if not axes or (is_label and not identify_angle(axes[0]) and axes[0] != "terrain"):
            database = database if dimensions == ["sample"] else _rename_to_sample(database, dimensions[0])
            return database.transpose("sample", ..., "wavelength"), grid
    database = database.drop_vars(set(dimensions) - set(axes), errors="ignore")
    database = database.stack(stacked=dimensions, create_index=False).rename_dims(stacked="sample").reset_coords(axes)
    order = [*axes, *(name for name in database.data_vars if name not in axes)]
    return database[order].assign_coords(database.coords).transpose("sample", ..., "wavelength"), grid


def _rename_to_sample(database: xr.Dataset, dimension: str) -> xr.Dataset:
    """Rename the row dimension. A variable that is already called ``sample`` marks repeat scans."""
    return (database.rename(sample="group") if "sample" in database.variables else database).rename(
        {dimension: "sample"}
    )


def _split_parameter_matrices(database: xr.Dataset, source_name: str) -> xr.Dataset:
    """If there is no other parameter, replace each matrix (sample, parameter) with its columns."""
    if not all(map(identify_angle, list_parameter_names(database))):
        return database
    for name, matrix in list(database.data_vars.items()):
        if matrix.ndim == 2 and matrix.dims[0] == "sample" and matrix.dims[1] != "wavelength":
            texts = (array for array in database.variables.values() if array.dtype.kind in "OSU")
            names = next((array.values.astype(str) for array in texts if array.dims == matrix.dims[1:]), None)
            array = Array(matrix.values, matrix.attrs if names is None else {"names": names})
            source = ParameterSource({str(name): array}, source_name)
            columns = broadcast_parameters(source, Grid(matrix.shape[:1]), strict=False)
            database = assign_variables(database.drop_dims(matrix.dims[1:], errors="ignore"), columns)
    return database


def _standardize_coordinates(database: xr.Dataset, source_name: str) -> xr.Dataset:
    """Give angles their standard names and unit, and make coordinates of them, of text, and of repeated row names."""
    for name, variable in list(database.variables.items()):
        angle = identify_angle(str(name))
        if angle is None or variable.dims not in ((), ("sample",)) or variable.dtype.kind not in "iuf":
            continue
        if angle != name and angle in database.variables:
            raise InputError(f"{source_name} gives the {angle} twice, once as {name!r}. Remove or rename one.")
        degrees = to_degrees(variable.values, f"{name} {variable.attrs.get('units', '')}")
        if angle != name or not np.array_equal(degrees, variable.values, equal_nan=True):
            database = assign_variables(database.drop_vars([name]), {angle: Array(degrees, {"units": "degrees"})})
    texts = [name for name in list_parameter_names(database) if database[name].dtype.kind not in "iuf"]
    database = database.set_coords([*texts, *(name for name in ANGLES if name in database)])
    if "sample" in database.coords and not database.indexes["sample"].is_unique:
        database = database.assign_coords(group=("sample", database["sample"].values)).drop_vars("sample")
    return database
