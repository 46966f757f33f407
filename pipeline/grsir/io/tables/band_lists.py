"""Band centres that are given apart from the spectra, as numbers or in a file."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from grsir.core.cube import Bands
from grsir.core.errors import InputError
from grsir.core.spectra import Spectra
from grsir.io.formats.crism import read_wavelength_table
from grsir.io.formats.envi import open_envi
from grsir.io.formats.identify import identify_format
from grsir.io.storage.output import PathLike
from grsir.io.storage.units import find_unit, is_wavelength_name, is_width_name, make_bands
from grsir.io.tables.array_files import is_array_file, read_arrays
from grsir.io.tables.numerals import is_mostly_monotonic
from grsir.io.tables.spectrum_arrays import find_wavelength_variable
from grsir.io.tables.spectrum_columns import apply_pds_label, read_table_bands
from grsir.io.tables.spectrum_rows import has_spectra_in_rows, read_row_spectra, read_spectrum_table
from grsir.io.tables.text import Table

Wavelengths = PathLike | Sequence[float] | np.ndarray | Bands

_MAX_FIRST_BAND_NUMBER = 300  # wavelengths in steps of 1 nm start higher than a detector's row numbers do


def resolve_bands(wavelengths: Wavelengths | None) -> Bands | None:
    """Return the bands whose centres are given as numbers, or listed in a file."""
    if wavelengths is None or isinstance(wavelengths, Bands):
        return wavelengths
    if isinstance(wavelengths, str | os.PathLike):
        return read_band_list(wavelengths)
    return make_bands(wavelengths, getattr(wavelengths, "attrs", {}).get("units"), "The list of centres")[0]


def replace_bands(spectra: Spectra, bands: Bands | None) -> Spectra:
    if bands is None:
        return spectra
    if spectra.values.shape[1] != len(bands.good):
        raise InputError(
            f"{spectra.origin} has {spectra.values.shape[1]} bands, but `read_spectra(wavelengths=)` gives "
            f"{len(bands.good)}. Give the list that belongs to its instrument."
        )
    return replace(spectra, bands=bands)


def read_band_list(path: PathLike) -> Bands:
    """Return the bands that a list of centres, a table of spectra, a database or an ENVI library gives."""
    path = Path(path)
    if path.is_file() and is_array_file(path):
        return _read_array_bands(path)
    if crism_table := read_wavelength_table(path):
        return crism_table.bands
    kind, path = identify_format(path)
    if kind == "library":
        raster = open_envi(path)
        return replace(raster, shape=raster.shape[::-1]).build_bands()[0]
    if kind != "table":
        raise InputError(f"{path} is not a list of band centres. Give a text file with one centre on each line.")
    table = apply_pds_label(read_spectrum_table(path, None))[0]
    if len(table) == 1 and not table.has_header:  # all on one line
        return make_bands(table.numbers(), None, path)[0]
    if has_spectra_in_rows(table):
        return read_row_spectra(table)[0].bands
    return read_table_bands(_drop_band_numbers(table))[0]


def _read_array_bands(path: Path) -> Bands:
    arrays = {name: array for name, array in read_arrays(path, "wavelength")[0].items() if array.is_numeric}
    shapes = {name: array.values.shape for name, array in arrays.items()}
    name = find_wavelength_variable(shapes, path) or (next(iter(arrays)) if len(arrays) == 1 else None)
    if name is None or len(shapes[name]) != 1:
        raise InputError(f"{path} must hold one vector of band centres, or one that is named 'wavelength'.")
    widths = next((array for key, array in arrays.items() if is_width_name(key) and shapes[key] == shapes[name]), None)
    fwhm, fwhm_unit = (None, None) if widths is None else (widths.values, widths.attrs.get("units"))
    unit = find_unit(arrays[name].attrs.get("units")) or name
    return make_bands(arrays[name].values, unit, path, fwhm=fwhm, fwhm_unit=fwhm_unit)[0]


def _drop_band_numbers(table: Table) -> Table:
    """Skip leading columns that only identify the detector or number the bands, if an ordered column follows them."""
    if any(map(is_wavelength_name, table.names)):
        return table
    for position, index in enumerate(table.numeric):
        values = table.column(index)
        is_counter = (np.abs(np.diff(values[1:])) == 1).all() and values.max() - len(values) < _MAX_FIRST_BAND_NUMBER
        if np.ptp(values) and not is_counter:
            return replace(table, numeric=table.numeric[position:]) if is_mostly_monotonic(values) else table
    return table
