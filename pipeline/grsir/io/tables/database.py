"""Databases (look-up tables): spectra with the parameters that produced them, from any supported source."""

from __future__ import annotations

import logging
import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from grsir.core.cube import ANGLES, Bands
from grsir.core.errors import InputError, format_list
from grsir.core.spectra import Spectra
from grsir.io.aliases import to_utf8_path
from grsir.io.formats.identify import is_netcdf
from grsir.io.storage.damage import wrap_parser_errors
from grsir.io.storage.units import to_float_array
from grsir.io.storage.values import is_too_bright, make_too_bright_error, mask_fill
from grsir.io.tables.array_files import Array, check_value_count, is_array_file, read_arrays, to_arrays
from grsir.io.tables.band_lists import Wavelengths, replace_bands, resolve_bands
from grsir.io.tables.database_layout import (
    ReadOptions,
    assign_variables,
    finish_layout,
    from_arrays,
    from_xarray,
    list_parameter_names,
)
from grsir.io.tables.database_writing import DatabaseArrays
from grsir.io.tables.joining import align_to_all_bands
from grsir.io.tables.parameter_arrays import Grid, read_parameter_source
from grsir.io.tables.parameter_attributes import (
    Names,
    describe_parameter,
    mark_fractions,
    mask_other_terrains,
    resolve_scales,
)
from grsir.io.tables.spectrum_columns import read_column_spectra
from grsir.io.tables.spectrum_rows import assign_band_names, has_spectra_in_rows, read_row_spectra, read_spectrum_table
from grsir.io.tables.text import Table, read_table, to_table

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr
    from numpy.typing import ArrayLike

logger = logging.getLogger(__name__)

DatabaseSource: TypeAlias = "str | os.PathLike[str] | xr.Dataset | xr.DataArray | pd.DataFrame | np.ndarray | Spectra"
ParameterTable: TypeAlias = "DatabaseSource | Mapping[str, ArrayLike]"

MIN_ROWS = 20
_SUMMARY_LABELS = ("total", "sum", "mean", "average")


def make_database(
    spectra: DatabaseSource | ArrayLike | Mapping[str, ArrayLike],
    parameters: ParameterTable | None = None,
    wavelengths: Wavelengths | None = None,
    *,
    log: Names = (),
    linear_scale: Names = (),
) -> xr.Dataset:
    """Build a database (look-up table) from arrays, for `train`, `evaluate` or `calibrate`.

    Parameters
    ----------
    spectra
        Reflectance factors, indexed (spectrum, band) or the reverse. A grid has one axis for each parameter, and one
        for the bands. A DataFrame has one spectrum in each row.
    parameters
        A DataFrame or dict with one value of each parameter for each spectrum. For a grid, a dict of each axis's
        values, in the order of the axes. ``incidence`` and ``emergence`` are angles in degrees, and not targets.
    wavelengths
        The band centres, in micrometres or nanometres. A DataFrame's columns or a DataArray's coordinate can give them.
    log, linear_scale
        The names of the parameters to learn on a logarithmic or a linear scale. The scale of any other is inferred.

    Examples
    --------
    >>> depth = np.linspace(0.1, 0.5, 30)
    >>> spectra = 0.8 - np.outer(depth, [0.2, 1.0, 0.3])
    >>> database = make_database(spectra, {"depth": depth}, [1400, 1500, 1600])
    >>> dict(database.sizes), database["depth"].attrs["scale"]
    ({'sample': 30, 'wavelength': 3}, 'linear')
    """
    return read_database(
        spectra,
        parameters=parameters,
        wavelengths=wavelengths,
        log=log,
        linear_scale=linear_scale,
        least_rows=1,
        constants=True,
    )


def read_database(
    source: DatabaseSource | ArrayLike | Mapping[str, ArrayLike],
    *,
    parameters: ParameterTable | None = None,
    wavelengths: Wavelengths | None = None,
    variable: str | None = None,
    log: Names = (),
    linear_scale: Names = (),
    least_rows: int = MIN_ROWS,
    constants: bool = False,
) -> xr.Dataset:
    """Return a validated database (look-up table), in memory, with wavelengths in ascending micrometres.

    Its targets are the data variables on ``sample``. The angles, nuisance variables, ``terrain``, ``label`` and
    ``group`` (the physical sample that a row is a scan of) are coordinates. ``encoding["files"]`` lists the files read.

    Parameters
    ----------
    source
        A netCDF, HDF5, MATLAB, .npy or .npz file, a table that holds spectra or names their files, a Dataset, a
        DataFrame, a DataArray, an array, a dict of arrays, or the result of `read_spectra`.
    parameters
        The parameters, if `source` lacks them: a file, a DataFrame or a dict. They replace those of `source`. Rows are
        paired by name if both have names, and otherwise in order.
    wavelengths
        The band centres in micrometres or nanometres, or a file that lists them. They replace those of `source`.
    variable
        The name of the array of spectra, if several could be.
    log, linear_scale
        The names of the parameters to learn on a logarithmic or a linear scale, whatever `source` declares.
    least_rows
        The minimum number of spectra.
    constants
        Whether to accept a constant parameter. A model can be scored against one, but cannot learn it.
    """
    parameter_source = None if parameters is None else read_parameter_source(parameters)
    database = load_database(source, ReadOptions(resolve_bands(wavelengths), variable, parameters=parameter_source))
    source_name, files = database.encoding["source"], database.encoding["files"]
    files += (Path(wavelengths),) if isinstance(wavelengths, str | os.PathLike) else ()
    centres = database["wavelength"].values
    database = database.isel(wavelength=np.argsort(centres, kind="stable")[: np.isfinite(centres).sum()])
    if not list_parameter_names(database):
        raise InputError(
            f"{source_name} has no parameter. Add a column or an array for each one, or give them separately, with "
            "`read_database(parameters=)`."
        )
    if (row_count := database.sizes["sample"]) < least_rows:
        raise InputError(f"{source_name} has {row_count} spectra, too few to learn from. The minimum is {least_rows}.")
    scales = resolve_scales(database, log, linear_scale, source_name)
    mask_other_terrains(database, source_name)
    _check_complete(database, source_name, parameter_source.name if parameter_source else source_name)
    _check_rows_and_noise(database, source_name)
    if is_too_bright(database["spectra"].values):
        raise make_too_bright_error(database["spectra"].values, source_name, "divide them by their scale")
    _convert_iof(database, source_name)
    mark_fractions(database, source_name)
    for name in list_parameter_names(database):
        if (low := np.nanmin(database[name].values)) == np.nanmax(database[name].values) and not constants:
            raise InputError(
                f"{source_name}: {name} is {low:g} in every row, so it cannot be learnt. Remove or vary it."
            )
        database[name] = describe_parameter(database[name], scales.get(name), source_name)
    database = database.drop_vars("line", errors="ignore")
    database.encoding |= {"source": source_name, "files": files}
    return database


def get_database_bands(database: xr.Dataset) -> Bands:
    wavelength = database["wavelength"].values
    return Bands(wavelength, database["fwhm"].values if "fwhm" in database else None, np.isfinite(wavelength))


def load_database(source: Any, options: ReadOptions | None = None) -> xr.Dataset:
    """Return the contents of `source` in the standard layout and units, without validating them for training."""
    options, files = options or ReadOptions(), list[Path]()
    if isinstance(source, str | os.PathLike):
        source_name = str(source)
        database, files = _load_file(Path(source), options, source_name)
    elif hasattr(source, "dims"):
        is_dataset = hasattr(source, "data_vars")
        source_name = source.encoding.get("source", "The database" if is_dataset else "The DataArray")
        files = list(source.encoding.get("files", [Path(source_name)] if "source" in source.encoding else []))
        database = from_xarray(source, options, source_name)
    elif isinstance(source, Spectra):
        source_name, variables = source.origin, {"label": np.array(source.names), **source.geometry}
        database, files = _from_spectra(source, variables, options, source_name)
    elif isinstance(source, Mapping):  # as from numpy.load or scipy.io.loadmat
        source_name = "The dict"
        database = from_arrays(to_arrays(source, source_name), {}, options, source_name, is_file=False)
    elif has_column_names(source):
        source_name = "The DataFrame"
        database, files = _load_table(to_table(source), options, source_name)
    else:
        source_name = "The array"
        database = _load_array(source, options, source_name)
    files += options.parameters.files if options.parameters else ()
    database.encoding |= {"source": source_name, "files": tuple(files)}
    return database


def has_column_names(source: Any) -> bool:
    """Return whether `source` is a DataFrame whose columns are not merely numbered from 0."""
    return hasattr(source, "columns") and list(source.columns) != list(range(len(source.columns)))


def _load_array(source: Any, options: ReadOptions, source_name: str) -> xr.Dataset:
    arrays = to_arrays({"spectra": source}, source_name)
    if not any(array.is_numeric and array.values.ndim and array.values.size for array in arrays.values()):
        raise InputError(
            f"This {type(source).__name__} holds no spectra. Give a path, an array of numbers, a DataFrame, a "
            "DataArray or a Dataset."
        )
    if hasattr(source, "to_frame") and source.index.tolist() != list(range(len(source))):  # a Series by wavelength
        arrays["wavelength"] = Array(to_float_array(source.index, "The wavelengths in the index"))
    if hasattr(source, "columns") and source.index.tolist() != list(range(len(source))):
        arrays["label"] = Array(source.index.to_numpy().astype(str))
    return from_arrays(arrays, {}, options, source_name, is_file=False)


def _load_file(path: Path, options: ReadOptions, source_name: str) -> tuple[xr.Dataset, list[Path]]:
    if not path.is_file():
        raise InputError(f"{path} is not a file. Check the name and the directory.")
    if not is_array_file(path):
        is_spectra_only = options.parameters is not None or options.bands is not None
        table = read_spectrum_table(path, options.bands) if is_spectra_only else read_table(path, header=True)
        return _load_table(table, options, source_name)
    if (dataset := _try_load_netcdf(path, options.variable)) is not None:
        with wrap_parser_errors(path):
            return from_xarray(dataset, options, source_name), [path]
    arrays, attrs = read_arrays(path, "spectra")
    return from_arrays(arrays, attrs, options, source_name, is_file=True), [path]


def _try_load_netcdf(path: Path, variable: str | None) -> xr.Dataset | None:
    """Load a file with xarray if it is netCDF and has its spectra in the root group."""
    import xarray as xr

    from grsir.io.formats.netcdf import read_netcdf

    if not is_netcdf(path) or (contents := read_netcdf(path)).format != "netCDF":
        return None
    shapes = {name: member.shape for name, member in contents.members.items() if "/" not in name}
    if variable not in (None, *shapes) or not any(len(shape) > 1 for shape in shapes.values()):
        return None
    for shape in shapes.values():
        check_value_count(shape, path)
    with wrap_parser_errors(path):
        return xr.load_dataset(to_utf8_path(path), engine="netcdf4", decode_timedelta=False)


def _load_table(table: Table, options: ReadOptions, source_name: str) -> tuple[xr.Dataset, list[Path]]:
    if options.variable is not None:
        raise InputError(f"{source_name} is a table, which has no arrays for `variable=` to select. Omit it.")
    table = assign_band_names(table, options.bands)
    if options.parameters is None or has_spectra_in_rows(table):
        spectra, variables = read_row_spectra(table)
    else:
        spectra = align_to_all_bands(read_column_spectra(table, bands=options.bands))
        variables = {"label": np.array(spectra.names)} if table.has_header else {}
    return _from_spectra(spectra, variables, options, source_name)


def _from_spectra(
    spectra: Spectra, variables: Mapping[str, np.ndarray], options: ReadOptions, source_name: str
) -> tuple[xr.Dataset, list[Path]]:
    spectra = replace_bands(spectra, options.bands)
    for note in spectra.assumptions:
        logger.info("%s: %s", source_name, note)
    attrs = {"quantity": spectra.quantity} if spectra.quantity else {}
    database = DatabaseArrays({"spectra": (("sample", "wavelength"), spectra.values, {})}, attrs).to_dataset()
    database = assign_variables(database, {name: Array(values) for name, values in variables.items()})
    database, grid = database.set_coords(variables.keys() & {"line"}), Grid((len(spectra.names),))
    return finish_layout(database, spectra.bands, grid, "", options.parameters, source_name), list(spectra.files)


def _check_complete(database: xr.Dataset, source_name: str, parameter_source_name: str) -> None:
    missing_masks = {"spectra": ~np.isfinite(database["spectra"].values).all(axis=1)}
    for name in [*list_parameter_names(database), *(name for name in ANGLES if name in database.coords)]:
        values, terrain = database[name].values, database[name].attrs.get("terrain")
        # A parameter may truly be 65535, but is never -9999 by chance.
        missing_masks[name] = ~np.isfinite(np.where(values > 0, values, mask_fill(values)))
        if terrain and "terrain" in database.coords:
            missing_masks[name] &= database["terrain"].values == terrain
    for name, column_name in ("group", "sample"), ("terrain", "terrain"):
        if name in database.coords and database[name].dtype.kind in "UO":
            missing_masks[column_name] = database[name].values == ""
    for name, is_missing in missing_masks.items():
        if (rows := np.flatnonzero(is_missing)).size:
            location = f"rows {format_list(rows)} (from 0)"
            if "line" in database.coords:
                location = f"rows on lines {format_list(np.unique(database['line'].values[rows]))}"
            owner = source_name if name == "spectra" else parameter_source_name
            raise InputError(f"{owner} has missing values of {name} in the {location}. Complete or remove them.")


def _check_rows_and_noise(database: xr.Dataset, source_name: object) -> None:
    if "line" in database.coords and "label" in database.coords:
        label = str(database["label"].values[-1])
        if label.lower().rstrip("s:") in _SUMMARY_LABELS:
            raise InputError(
                f"{source_name} ends with a summary row, {label!r}. Remove it, or rename it if it is data."
            )
    if "noise" in database and "sample" not in database["noise"].dims and not (database["noise"].values > 0).all():
        raise InputError(f"{source_name}: noise must be a positive standard deviation in every band.")


def _convert_iof(database: xr.Dataset, source_name: object) -> None:
    """Convert I/F to reflectance factor, which is the default. Only albedo keeps the attribute ``quantity``."""
    quantity = database.attrs.get("quantity")
    if quantity == "iof":
        if "incidence" not in database.coords:
            raise InputError(f"{source_name} holds I/F. Add its 'incidence', or give reflectance factors.")
        cosine = np.cos(np.radians(database["incidence"].values, dtype=np.float32))
        database["spectra"] = ("sample", "wavelength"), database["spectra"].values / np.reshape(cosine, (-1, 1))
    if quantity != "albedo":
        database.attrs = {key: value for key, value in database.attrs.items() if key != "quantity"}
