"""Reading the tables that a recipe names: optical constants, spectra of the scene, and channels."""

import logging
import re
from pathlib import Path
from typing import Any

import numpy as np

from forward_models.materials.constants import DEFAULT_N, MAX_ROWS, Constants, interpolate_table
from forward_models.materials.derivation import derive_k
from forward_models.recipe.schema import Terrain
from grsir.core.bands import get_band_widths
from grsir.core.errors import InputError, format_list
from grsir.io.storage.units import MAX_BANDS, find_unit, is_wavelength_name, make_bands
from grsir.io.storage.values import mask_fill
from grsir.io.tables.spectra import read_spectra
from grsir.io.tables.spectrum_columns import read_table_bands
from grsir.io.tables.text import Table, read_table, split_stacked_tables

logger = logging.getLogger(__name__)

_N_PATTERN = r"n(?![a-z])|.*\breal|re(?![a-z])|refractive"
_K_PATTERN = r"k(?![a-z])|kappa|κ|.*\bimag|im\b|extinction"
# Every database and model embeds its tables as text, so a longer table loses the rows that interpolation reproduces.
_MAX_VERBATIM_ROWS = 20_000
_DECIMATION_TOLERANCE = 1e-3  # relative, in n and k: it changes a reflectance by 2e-4 at most
_INITIAL_STRIDE = 256

Curve = tuple[np.ndarray, np.ndarray]
"""Ascending wavelengths in micrometres, and a value at each."""


def read_constants(path: Path, source: Constants, terrain: Terrain) -> dict[str, Any]:
    """Return the keys of a `Constants` that holds n and k as arrays: tabulated, or derived from a reflectance."""
    if source.file:
        wavelength, columns = _read_tabulated_constants(path, source)
    else:
        spectra = read_spectra(path, column=source.column)
        if len(spectra.names) > 1:
            raise InputError(f"{path} holds several spectra. Set column to one of: {format_list(spectra.names)}.")
        wavelength, reflectance = _sort_by_wavelength(spectra.bands.wavelength, spectra.values, path)
        columns = {"k": derive_k(terrain.reflectance_model, source, wavelength, reflectance[0])}
    rows = _decimate(wavelength, np.array(list(columns.values())))
    keys = {"origin": path.name, "from_um": source.from_um, "n": source.n or DEFAULT_N, "derived": not source.file}
    return keys | {key: values[rows].tolist() for key, values in {"wavelength_um": wavelength, **columns}.items()}


def read_curves(path: Path) -> dict[str, Any]:
    """Return the keys of a `Curves` that holds a table's spectra."""
    spectra = read_spectra(path)
    wavelength, values = _sort_by_wavelength(spectra.bands.wavelength, spectra.values, path)
    return {"wavelength_um": wavelength.tolist(), "values": dict(zip(spectra.names, values.tolist(), strict=True))}


def read_channels(path: Path) -> dict[str, Any]:
    """Return the keys of an `Instrument`: the centres, the widths and any noise in a list of channels."""
    table = read_table(path)
    bands, other_columns, notes = read_table_bands(table)
    if bands.fwhm is None and other_columns and not table.has_header:
        raise InputError(f"{path} has no header. Name its columns wavelength_um and fwhm_um.")
    if bands.fwhm is None and (names := [name for name in table.names if "width" in name.lower()]):
        raise InputError(f"{path}: if {names[0]!r} is the full width at half maximum, rename it fwhm_um or fwhm_nm.")
    for note in notes + ([] if bands.fwhm is not None else ["It gives no widths, so the spacing is used instead."]):
        logger.info("%s: %s", path, note)
    keys = {"centres_um": bands.wavelength, "fwhm_um": get_band_widths(bands)}
    if "noise" in map(str.lower, table.names):
        keys["noise"] = table.column("noise")
    return {key: values[bands.good].tolist() for key, values in keys.items()}


def _read_tabulated_constants(path: Path, source: Constants) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Return the wavelengths, k and, unless the recipe gives it, n. Each may be in a block with its own header."""
    table = read_table(path)
    blocks = split_stacked_tables(table)
    if (row_count := max(map(len, blocks))) > MAX_ROWS:
        raise InputError(f"{path} has {row_count:,} rows, over the limit of {MAX_ROWS:,}. Crop or subsample it.")
    keys = ["k"] if source.n else ["n", "k"]
    curves = {}
    for key in keys:
        matches = [(block, column) for block in blocks for column in _find_columns(block, key, keys)]
        if len(matches) != 1:
            raise InputError(
                f"{path} must have one column named {' and one named '.join(keys)}, besides its wavelengths, but has "
                f"{format_list(name for block in blocks for name in block.names)}. Rename them. For a table of k "
                "alone, give n in the recipe."
            )
        curves[key] = _read_curve(*matches[0], source.axis)
    wavelength = np.unique(np.concatenate([axis for axis, _ in curves.values()]))
    return wavelength, {key: interpolate_table(wavelength, *curve) for key, curve in curves.items()}


def _find_axis(table: Table) -> int:
    named = (index for index in table.numeric if is_wavelength_name(table.names[index]))
    return next(named, table.numeric[0] if table.numeric else 0)


def _find_columns(table: Table, key: str, keys: list[str]) -> list[int]:
    """Return the columns that could hold `key`. Without a header, the columns after the axis are `keys` in order."""
    columns = [index for index in table.numeric if index != _find_axis(table)]
    if not table.has_header and len(columns) == len(keys):
        return [columns[keys.index(key)]]

    def classify(index: int) -> str | None:
        name = table.names[index].lower().replace("_", " ")
        return "k" if re.match(_K_PATTERN, name) else "n" if re.match(_N_PATTERN, name) else None

    return [index for index in columns if classify(index) == key]


def _read_curve(table: Table, column: int, unit: str | None) -> Curve:
    name, axis = table.names[_find_axis(table)], table.column(_find_axis(table))
    if not (axis > 0).all():
        lines = format_list(np.array(table.lines)[~(axis > 0)])
        raise InputError(f"{table.path} has no wavelength above 0 on lines {lines}. Complete or remove those rows.")
    if not (unit or find_unit(name) or is_wavelength_name(name)) and np.median(axis) >= 100:
        raise InputError(
            f'{table.path} may be in nm or in cm-1. Put the unit in its header, or add axis = "nm" or "cm-1".'
        )
    values = table.column(column)
    values = np.where(np.isnan(mask_fill(values)), np.nan, values)  # `mask_fill` alone would round to float32
    # A table may have more rows than an instrument has bands. Interleaved chunks each span it, so their units agree.
    wavelength, stride = np.empty(axis.size), -(-axis.size // MAX_BANDS)
    for start in range(stride):
        wavelength[start::stride] = make_bands(axis[start::stride], unit or name, table.path)[0].wavelength
    wavelength, rows = _sort_by_wavelength(wavelength, values[None], table.path)
    return wavelength, rows[0]


def _sort_by_wavelength(wavelength: np.ndarray, values: np.ndarray, path: Path) -> tuple[np.ndarray, np.ndarray]:
    """Sort rows of values by wavelength. A few duplicates, as from rounding or a join, are averaged."""
    is_finite = np.isfinite(wavelength)
    wavelength, values = wavelength[is_finite], values[:, is_finite]
    distinct, inverse, counts = np.unique(wavelength, return_inverse=True, return_counts=True)
    if distinct.size < 2:
        raise InputError(f"{path} has only one wavelength. Give at least two, on either side of the channels.")
    means = np.array([np.bincount(inverse, row) / counts for row in values])
    is_conflicting = ~np.isclose(values, means[:, inverse], rtol=0.1, atol=0, equal_nan=True).all(axis=0)
    if is_conflicting.mean() > 0.05:
        raise InputError(
            f"{path} repeats wavelengths, such as {wavelength[is_conflicting][0]:g} um, with different values. "
            "Keep one measurement in each table."
        )
    return distinct, means


def _decimate(wavelength: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Return a mask of rows from which linear interpolation reproduces all the others. A short table keeps all."""
    is_retained = np.full(wavelength.size, wavelength.size <= _MAX_VERBATIM_ROWS)
    is_retained[::_INITIAL_STRIDE] = is_retained[-1] = True
    while True:  # bisect each interval that contains an error
        rows = np.flatnonzero(is_retained)
        interpolated = [np.interp(wavelength, wavelength[rows], column[rows]) for column in columns]
        is_close = np.isclose(interpolated, columns, rtol=_DECIMATION_TOLERANCE, atol=0, equal_nan=True).all(axis=0)
        intervals = np.unique(np.searchsorted(rows, np.flatnonzero(~is_close & ~is_retained)))
        if not intervals.size:
            return is_retained
        is_retained[(rows[intervals - 1] + rows[intervals]) // 2] = True
