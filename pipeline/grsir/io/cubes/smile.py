"""Wavelengths for each column of a CRISM cube whose WA file is not available.

The default is the instrument's typical smile if the detector columns are known, and no smile if they are not. The
scene can contradict that default: a cube may have been cropped, mirrored or corrected already. So the smile is also
measured, from the displacement of sharp absorption bands across the track.
"""

import warnings

import numpy as np

from grsir.core.cube import Bands, Encoding
from grsir.io.cubes.wavelengths import average_central_columns
from grsir.io.formats import crism
from grsir.io.storage.raster import Raster

_RANGE_UM = 1.05, 2.6  # has the sharp bands of CO2 gas and ice, and the best signal-to-noise ratio
_MAX_SPACING_UM = 0.008  # only contiguous channels, 6.6 nm apart, resolve those bands
_MIN_BANDS = 40
_SAMPLE_LINES, _COLUMN_GROUPS = 16, 32
_FILTER_SIGMAS_UM = 0.006, 0.012  # the filter removes aliasing, and broad bands, whose edges move with grain size
_EDGE_BANDS = 6  # the filter is not shift-invariant this near to a gap or an end
_SHIFTS_UM = np.linspace(-0.025, 0.025, 501)  # twice the smile at the detector's edge, in steps of 0.1 nm
_MIN_CONTRAST = 0.005  # RMS of the filtered spectrum over its mean; weaker features may be artefacts of detector rows
# RMS step between channels over the RMS of the filtered spectrum: 0.8 for CO2, and 0.6 for water ice, whose bands are
# so broad that a change in grain size looks like a shift.
_MIN_SHARPNESS = 0.7
_MIN_CORRELATION = 0.9  # below this, a group of columns shows another material than the central ones
_MIN_VALID_FRACTION = 0.75  # of the groups, so that the parabola is hardly extrapolated
_MAX_RESIDUAL_UM = 0.0005  # smile is a parabola; a larger RMS residual means that the surface caused the shifts
_MIN_DISAGREEMENT_UM = 0.002  # a gradient in CO2 grain size across the whole recipe mimics a shift of 1 nm


def estimate_column_wavelengths(raster: Raster, bands: Bands, encoding: Encoding) -> tuple[np.ndarray | None, str]:
    """Return the wavelengths of each column, or None if they are unknown, and a note that gives their source."""
    typical = crism.compute_typical_smile(raster, bands.wavelength)
    measured = measure_smile(raster, bands, encoding)
    if measured is not None:
        default = 0 if typical is None else typical[_select_bands(bands)].mean(axis=0)
        if np.abs(measured - default).max() > _MIN_DISAGREEMENT_UM:
            note = "There is no WA file, so the spectral smile was measured from the scene's absorption bands."
            return bands.wavelength[:, None] + measured, note
    if typical is not None:
        return bands.wavelength[
            :, None
        ] + typical, "There is no WA file, so CRISM's typical spectral smile was assumed."
    if measured is not None:
        return None, "There is no WA file, and the scene's spectral smile of under 2 nm was not corrected."
    return None, (
        "Spectral smile was not corrected: there is no WA file, and the cube's columns on the infrared detector are "
        "unknown. Values may drift across the track, by up to 40 % in CO2 grain size."
    )


def measure_smile(raster: Raster, bands: Bands, encoding: Encoding) -> np.ndarray | None:
    """Return each column's wavelength offset from the central columns, in micrometres, or None if it is unclear.

    Groups of columns are cross-correlated with the central ones, and a parabola is fitted to their shifts.
    """
    indices, sample_count = _select_bands(bands), raster.shape[2]
    wavelength = bands.wavelength[indices]
    if len(indices) < _MIN_BANDS or sample_count < _COLUMN_GROUPS or np.median(np.diff(wavelength)) > _MAX_SPACING_UM:
        return None
    groups = np.array_split(np.arange(sample_count), _COLUMN_GROUPS)
    spectra = _read_group_spectra(raster, encoding, indices, groups)
    has_data = np.isfinite(spectra).mean(axis=0) > 0.5
    is_complete = np.isfinite(spectra[:, has_data]).all(axis=1)
    if is_complete.sum() < _MIN_BANDS or not has_data[_COLUMN_GROUPS // 2]:
        return None
    shifts = _cross_correlate(wavelength[is_complete], spectra[is_complete], spectra[is_complete, _COLUMN_GROUPS // 2])
    is_valid = np.isfinite(shifts)
    if is_valid.mean() < _MIN_VALID_FRACTION:
        return None
    positions = np.array([group.mean() for group in groups])[is_valid]
    parabola = np.polyfit(positions, shifts[is_valid], 2)
    if np.std(np.polyval(parabola, positions) - shifts[is_valid]) > _MAX_RESIDUAL_UM:
        return None
    offsets = np.polyval(parabola, np.arange(sample_count))
    return offsets - average_central_columns(offsets)


def _select_bands(bands: Bands) -> np.ndarray:
    """Return the indices of the good bands in `_RANGE_UM`, by increasing wavelength."""
    indices = np.flatnonzero(bands.good & (bands.wavelength > _RANGE_UM[0]) & (bands.wavelength < _RANGE_UM[1]))
    return indices[np.argsort(bands.wavelength[indices])]


def _read_group_spectra(
    raster: Raster, encoding: Encoding, indices: np.ndarray, groups: list[np.ndarray]
) -> np.ndarray:
    """Return the median normalised spectrum of each group of columns, indexed (band, group)."""
    band_count, line_count, sample_count = raster.shape
    lines = np.unique(((np.arange(_SAMPLE_LINES) + 0.5) * line_count / _SAMPLE_LINES).astype(int)).tolist()
    windows = [(slice(line, line + 1), slice(0, sample_count)) for line in lines]
    values = np.stack(
        [encoding.decode(raster.source.read(window, slice(0, band_count))[:, 0])[indices] for window in windows], axis=1
    )
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # columns outside the scene are all NaN
        values /= np.nanmean(values, axis=0)
        return np.column_stack([np.nanmedian(values[:, :, group], axis=(1, 2)) for group in groups])


def _cross_correlate(wavelength: np.ndarray, spectra: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """Return the shift of `reference` that best matches each column of `spectra`, or NaN if none matches well."""
    spans = wavelength[2 * _EDGE_BANDS :] - wavelength[: -2 * _EDGE_BANDS]
    interior = wavelength[_EDGE_BANDS:-_EDGE_BANDS][spans < 2 * _EDGE_BANDS * _MAX_SPACING_UM]
    fine_grid = np.arange(wavelength[0], wavelength[-1], 0.001)
    templates = np.interp(interior + _SHIFTS_UM[:, None], fine_grid, _build_filter(wavelength, fine_grid) @ reference)
    if not _has_sharp_bands(templates[len(_SHIFTS_UM) // 2]):
        return np.full(spectra.shape[1], np.nan)
    filtered = _build_filter(wavelength, interior) @ spectra
    with np.errstate(invalid="ignore"):
        correlation = (
            templates @ filtered / np.outer(np.linalg.norm(templates, axis=1), np.linalg.norm(filtered, axis=0))
        )
    return np.where(correlation.max(axis=0) > _MIN_CORRELATION, _SHIFTS_UM[correlation.argmax(axis=0)], np.nan)


def _has_sharp_bands(filtered: np.ndarray) -> bool:
    if len(filtered) < _MIN_BANDS // 2:
        return False
    return bool(filtered.std() > _MIN_CONTRAST and np.diff(filtered).std() > _MIN_SHARPNESS * filtered.std())


def _build_filter(wavelength: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Return the (position, band) matrix of a difference-of-Gaussians band-pass filter."""
    squared_distance = (positions[:, None] - wavelength) ** 2
    squared_distance -= squared_distance.min(axis=1, keepdims=True)  # avoids underflow in a wide gap
    narrow, wide = (np.exp(-0.5 * squared_distance / sigma**2) for sigma in _FILTER_SIGMAS_UM)
    return narrow / narrow.sum(axis=1, keepdims=True) - wide / wide.sum(axis=1, keepdims=True)
