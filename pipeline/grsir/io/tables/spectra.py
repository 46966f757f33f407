"""Spectra that are not an image: tables, spectrometer files, spectral libraries, databases and arrays."""

from __future__ import annotations

import os
import re
from dataclasses import replace
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from grsir.core.bands import format_band_ranges, match_bands
from grsir.core.cube import ANGLES, Bands, Quantity
from grsir.core.errors import InputError
from grsir.core.spectra import Spectra
from grsir.io.formats.backplanes import identify_angle
from grsir.io.formats.envi import open_envi
from grsir.io.formats.identify import identify_format, is_netcdf
from grsir.io.storage.output import PathLike
from grsir.io.storage.units import make_bands
from grsir.io.storage.values import is_too_bright, make_too_bright_error, mask_fill
from grsir.io.tables.array_files import MAX_VALUES
from grsir.io.tables.band_lists import Wavelengths, read_band_list, replace_bands, resolve_bands
from grsir.io.tables.database import DatabaseSource, get_database_bands, has_column_names, load_database
from grsir.io.tables.database_layout import ReadOptions, list_parameter_names
from grsir.io.tables.joining import align_to_all_bands
from grsir.io.tables.quantities import identify_quantity
from grsir.io.tables.spectrum_columns import read_column_spectra, read_table_bands
from grsir.io.tables.spectrum_rows import assign_band_names, has_spectra_in_rows, read_row_spectra, read_spectrum_table
from grsir.io.tables.text import Table, choose_column, read_table, to_table

if TYPE_CHECKING:
    import xarray as xr

__all__ = ["Spectra", "load_spectra", "read_band_list", "read_noise", "read_spectra", "read_spectra_by_bands"]

SpectraSource: TypeAlias = DatabaseSource

_ROW_NAME_COORDINATES = ("label", "sample", "group")
_UNSUPPORTED_SUFFIXES = {
    ".asd": "is in ASD's binary format. Export its reflectance as text, as with ViewSpec Pro's ASCII Export",
    ".xls": "is in Excel's old format. Save it as .xlsx or CSV",
    ".ods": "is an OpenDocument spreadsheet. Save it as .xlsx or CSV",
}


def read_spectra(
    source: SpectraSource,
    *,
    column: str | int | None = None,
    scale: float | None = None,
    wavelengths: Wavelengths | None = None,
    variable: str | None = None,
) -> Spectra:
    """Read spectra from a table, a spectrometer's file, a spectral library, a database or an array.

    If the spectra of a table have different wavelengths, the result has their union, with NaN where one lacks a band.

    Parameters
    ----------
    source
        A path, a Dataset, a DataArray, an array indexed (spectrum, band), or a DataFrame with one spectrum in each row
        and wavelengths as column names.
    column
        The only spectrum to read: its name, or the 0-based index of its column.
    scale
        A factor for the stored values, such as 0.01 for percent. It overrides a scale that the file declares.
    wavelengths
        The band centres in micrometres or nanometres, or a file that lists them. They override those of `source`.
    variable
        The name of the array of spectra, if a file has several.
    """
    return align_to_all_bands(
        read_spectra_by_bands(source, column, scale, ReadOptions(resolve_bands(wavelengths), variable))
    )


def read_spectra_by_bands(
    source: SpectraSource, column: str | int | None, scale: float | None, options: ReadOptions
) -> list[Spectra]:
    """Read as `read_spectra` does, but return one `Spectra` for each set of wavelengths and each quantity."""
    if scale is not None and not (isinstance(scale, Real) and 0 < scale < np.inf):
        raise InputError(f"`scale=` must be a positive number, such as 0.01 for percent, got {scale!r}.")
    parts = _load_parts(source, column, scale, options)
    for spectra in parts:
        if not spectra.names:
            raise InputError(
                f"{spectra.origin} holds no spectrum beside its wavelengths. Put one spectrum in each column after "
                "them. If its one column is the spectrum, give the wavelengths with `read_spectra(wavelengths=)`."
            )
        if all(map(is_too_bright, spectra.values)):
            hint = "give `scale=` (0.01 for percent), or end their names with (%)"
            raise make_too_bright_error(spectra.values, spectra.origin, hint)
        centres = np.sort(spectra.bands.wavelength[spectra.bands.good])
        if (1 + np.count_nonzero(np.diff(centres))) * 2 <= len(centres):
            raise InputError(
                f"{spectra.origin} repeats wavelengths, as if several spectra were stacked in one column. Give each "
                "spectrum a column or a file of its own."
            )
    return parts


def load_spectra(
    source: SpectraSource,
    *,
    column: str | int | None = None,
    wavelengths: Wavelengths | None = None,
    variable: str | None = None,
) -> Spectra:
    """Read spectra without checking that there are any, or that they are reflectances."""
    return align_to_all_bands(_load_parts(source, column, None, ReadOptions(resolve_bands(wavelengths), variable)))


def read_noise(path: PathLike, bands: Bands) -> np.ndarray:
    """Return the standard deviation of the noise in each of `bands`, from a table by wavelength or a database."""
    if identify_format(Path(path))[0] == "database":
        database = load_database(path)
        if "noise" not in database:
            raise InputError(f"{path} has no variable 'noise'. Give a table of wavelength and noise, or one number.")
        file_bands, file_noise = get_database_bands(database), database["noise"].values
    else:
        table = read_table(path)
        file_bands, columns, _ = read_table_bands(table)
        named = [index for index in columns if re.match(r"noise|sigma|sd|std", table.names[index], re.IGNORECASE)]
        if len(named or columns) != 1:
            raise InputError(f"{path} must have a column of wavelengths and one named 'noise', a standard deviation.")
        file_noise = table.column((named or columns)[0])
    file_noise = mask_fill(file_noise).astype(float)
    is_valid = file_bands.good & np.isfinite(file_noise)
    if not is_valid.any() or (file_noise[is_valid] <= 0).any() or np.median(file_noise[is_valid]) >= 1:
        raise InputError(f"{path} must give the noise as positive standard deviations of reflectance, such as 0.003.")
    order = np.flatnonzero(is_valid)[np.argsort(file_bands.wavelength[is_valid])]
    noise = np.interp(bands.wavelength, file_bands.wavelength[order], file_noise[order], left=np.nan, right=np.nan)
    matches = match_bands(bands, file_bands)
    is_matched = (matches >= 0) & is_valid[matches]
    noise[is_matched] = file_noise[matches[is_matched]]
    if np.isnan(noise).any():
        raise InputError(
            f"{path} gives no noise at {format_band_ranges(bands.wavelength, np.isnan(noise))}. Extend it, or narrow "
            "the bands with `wavelengths=`."
        )
    return noise


def _load_parts(source: Any, column: str | int | None, scale: float | None, options: ReadOptions) -> list[Spectra]:
    if isinstance(source, str | os.PathLike):
        return _load_file(source, column, scale, options)
    if has_column_names(source):
        return _load_table(to_table(source), column, scale, options)
    if not isinstance(source, Spectra):
        if not hasattr(source, "data_vars") and sum(size > 1 for size in getattr(source, "shape", ())) > 2:
            raise InputError(
                f"An array of spectra is indexed (spectrum, band), got the shape {source.shape}. Reshape it, or map "
                "it with `grsir.map_cube()`."
            )
        # The coordinates of a DataArray may be those of pixels, so they do not make it a database.
        spectra = _from_database(load_database(source, options))
        source = replace(spectra, from_database=spectra.from_database and hasattr(source, "data_vars"))
    return [replace_bands(_select_spectrum(_apply_scale(source, scale), column), options.bands)]


def _load_file(source: PathLike, column: str | int | None, scale: float | None, options: ReadOptions) -> list[Spectra]:
    path = Path(source)
    if problem := _UNSUPPORTED_SUFFIXES.get(path.suffix.lower()):
        raise InputError(f"{source} {problem}.")
    kind, path = identify_format(path)
    if kind == "table":
        return _load_table(read_spectrum_table(path, options.bands), column, scale, options)
    if kind == "library":
        spectra = _read_envi_library(path, scale, options.bands)
    elif kind == "database" or (kind in ("hdf5", "matlab") and (options.bands or options.variable)):
        spectra = _apply_scale(_read_database_file(path, options), scale)
    elif kind == "model":
        raise InputError(f"{source} is a model, not a table of spectra. Check the order of the arguments.")
    else:
        raise InputError(f"{source} is an image cube, not a table of spectra. Map it with `grsir.write_map()`.")
    return [replace_bands(_select_spectrum(spectra, column), options.bands)]


def _load_table(table: Table, column: str | int | None, scale: float | None, options: ReadOptions) -> list[Spectra]:
    if options.variable is not None:
        raise InputError(f"{table.path} is a table, which has no arrays for `variable=` to select. Use `column=`.")
    table = assign_band_names(table, options.bands)
    if has_spectra_in_rows(table):
        parts = [_select_spectrum(read_row_spectra(table, scale)[0], column)]
    else:
        parts = read_column_spectra(table, column, scale, options.bands)
    return [replace_bands(part, options.bands) for part in parts]


def _read_envi_library(header: Path, scale: float | None, bands: Bands | None) -> Spectra:
    raster = open_envi(header)
    _, spectrum_count, band_count = raster.shape
    stored = raster.source.read((slice(0, spectrum_count), slice(0, band_count)), slice(0, 1))[0]
    # A library is an image of one band whose samples are wavelengths.
    as_cube = replace(raster, shape=(band_count, spectrum_count, 1), scale=scale or raster.scale)
    bands, notes = as_cube.build_bands() if bands is None else (bands, [])
    names = raster.band_names if len(raster.band_names) == spectrum_count else _make_row_names(spectrum_count)
    spectra = Spectra(names, as_cube.build_encoding().decode(stored.T).T, bands, files=raster.files)
    return replace(spectra, assumptions=tuple(notes), quantity=identify_quantity(raster.statement))


def _read_database_file(path: Path, options: ReadOptions) -> Spectra:
    if is_netcdf(path) and options.variable is None and (spectra := _try_read_standard_netcdf(path)):
        return spectra
    return _from_database(load_database(path, options))


def _try_read_standard_netcdf(path: Path) -> Spectra | None:
    """Read a database that has the layout of `simulate`'s output, or else return None.

    Importing xarray, which reads any other layout, takes longer than inverting 100,000 spectra.
    """
    from grsir.io.formats.netcdf import open_netcdf, read_netcdf

    contents = read_netcdf(path)
    dimensions = {"spectra": ("sample", "wavelength"), "wavelength": ("wavelength",), "fwhm": ("wavelength",)}
    members = {name: member for name, member in contents.members.items() if name in dimensions or identify_angle(name)}
    is_standard = (
        any(member.dims == ("sample",) for member in contents.members.values())
        and {"spectra", "wavelength"} <= members.keys() <= {*dimensions, *ANGLES}
        and not contents.members.keys() & set(_ROW_NAME_COORDINATES)
        and np.prod(members["spectra"].shape) <= MAX_VALUES
        and not identify_quantity(str(members["spectra"].attrs.get("units")))
        and all(member.dims == dimensions.get(name, member.dims) for name, member in members.items())
        and all(member.dtype in (np.float32, np.float64) for member in members.values())
        and all(members[name].attrs.get("units") == "um" for name in members.keys() & {"wavelength", "fwhm"})
        and all("deg" in members[name].attrs.get("units", "deg") for name in members.keys() & set(ANGLES))
    )
    if not is_standard:
        return None
    with open_netcdf(path) as file:
        arrays = {name: np.ma.filled(file[name][...], np.nan) for name in members}
    bands = make_bands(arrays["wavelength"], "um", path, fwhm=arrays.get("fwhm"))[0]
    values = mask_fill(arrays["spectra"])
    geometry = {name: np.full(len(values), arrays[name], dtype=float) for name in ANGLES if name in arrays}
    spectra = Spectra(_make_row_names(len(values)), values, bands, geometry, (path,))
    return replace(spectra, from_database=True, quantity=_get_database_quantity(contents.attrs))


def _from_database(database: xr.Dataset) -> Spectra:
    count = database.sizes["sample"]
    name_coordinate = next((name for name in _ROW_NAME_COORDINATES if name in database.coords), None)
    names = _make_row_names(count) if name_coordinate is None else tuple(map(str, database[name_coordinate].values))
    geometry = {name: np.full(count, database[name].values, dtype=float) for name in ANGLES if name in database}
    spectra = Spectra(names, database["spectra"].values, get_database_bands(database), geometry)
    from_database, quantity = bool(list_parameter_names(database)), _get_database_quantity(database.attrs)
    return replace(spectra, files=database.encoding["files"], from_database=from_database, quantity=quantity)


def _get_database_quantity(attrs: Any) -> Quantity | None:
    """A simulated database declares albedo, and otherwise holds reflectance factors."""
    return attrs.get("quantity") or ("reflectance" if "recipe" in attrs else None)


def _make_row_names(count: int) -> tuple[str, ...]:
    return tuple(map(str, range(count)))


def _apply_scale(spectra: Spectra, scale: float | None) -> Spectra:
    return replace(spectra, values=spectra.values * np.float32(scale)) if scale else spectra


def _select_spectrum(spectra: Spectra, column: str | int | None) -> Spectra:
    if column is None:
        return spectra
    row = choose_column(spectra.names, column, spectra.origin)
    geometry = {name: angles[[row]] for name, angles in spectra.geometry.items()}
    return replace(spectra, names=(spectra.names[row],), values=spectra.values[[row]], geometry=geometry)
