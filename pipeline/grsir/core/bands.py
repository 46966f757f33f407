"""Matching one set of bands to another, and resampling between them."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from grsir.core.cube import Bands

TOLERANCE = 0.15  # of a band's width: 2 nm on OMEGA's short-wave detector
MAX_WIDTH_RATIO = 1.5  # bands whose declared widths differ by a larger factor do not match
MAX_STEP_RATIO = 2.5  # a step between centres that exceeds the local spacing by this factor is a gap
MAX_MISSING_WEIGHT = 0.1  # of a resampled band's response, on missing values
PLAUSIBLE_RANGE = (-0.5, 5.0)  # a reflectance outside it is not a measurement
_SIGMA_PER_FWHM = 1 / np.sqrt(8 * np.log(2))
_MAX_LISTED_RANGES = 8


def take_bands(bands: Bands, index: np.ndarray | slice) -> Bands:
    """Return the bands selected by `index`: integer indices, a boolean mask or a slice."""
    return Bands(bands.wavelength[index], None if bands.fwhm is None else bands.fwhm[index], bands.good[index])


def format_band_ranges(wavelength: np.ndarray, is_selected: np.ndarray) -> str:
    """Format the wavelengths of the selected bands, with each run of adjacent bands as a range.

    >>> format_band_ranges(np.array([1.1, 1.2, 1.3, 1.4, 1.5]), np.array([True, True, False, True, False]))
    '1.1-1.2, 1.4 um'
    """
    order = np.argsort(wavelength)
    starts, stops = np.flatnonzero(np.diff(is_selected[order], prepend=False, append=False)).reshape(-1, 2).T
    bounds = zip(wavelength[order[starts]], wavelength[order[stops - 1]], strict=True)
    ranges = [f"{low:.4g}" if low == high else f"{low:.4g}-{high:.4g}" for low, high in bounds]
    omitted_count = len(ranges) - _MAX_LISTED_RANGES
    return f"{', '.join(ranges[:_MAX_LISTED_RANGES])} um" + f" and {omitted_count} more ranges" * (omitted_count > 0)


def compute_band_spacing(wavelength: np.ndarray) -> np.ndarray:
    """Return the running median of the steps between centres, at each band. It ignores gaps and duplicates."""
    centres = np.unique(wavelength[np.isfinite(wavelength)])
    if len(centres) < 2:
        return wavelength * 0.01
    steps = np.pad(np.diff(centres), 3, mode="reflect")
    median_steps = np.sort(sliding_window_view(steps, 7), axis=1)[:, 3]
    return np.interp(wavelength, (centres[1:] + centres[:-1]) / 2, median_steps)


def get_band_widths(bands: Bands) -> np.ndarray:
    """Return the declared widths or, if there are none, the band spacing."""
    return compute_band_spacing(bands.wavelength) if bands.fwhm is None else bands.fwhm


def match_bands(requested: Bands, available: Bands) -> np.ndarray:
    """Return the index in `available` of each requested band, or -1. The matching is one-to-one.

    A band that is marked bad matches only if no good band duplicates it, so check ``available.good``.
    """
    indices = np.full(len(requested.wavelength), -1)
    if not indices.size or not available.wavelength.size:
        return indices
    used_indices = set()
    for requested_index, available_index in _list_candidate_pairs(requested, available):
        if indices[requested_index] < 0 and available_index not in used_indices:
            indices[requested_index] = available_index
            used_indices.add(available_index)
    return np.full_like(indices, -1) if _is_chance_match(requested, available, indices) else indices


def _list_candidate_pairs(requested: Bands, available: Bands) -> list[tuple[int, int]]:
    """Return the (requested, available) index pairs that agree in centre and width, closest first."""
    order = np.argsort(available.wavelength, kind="stable")
    nearest = np.searchsorted(available.wavelength[order], requested.wavelength)
    columns = order[np.clip(nearest[:, None] + np.arange(-4, 4), 0, len(order) - 1)]
    rows = np.broadcast_to(np.arange(len(nearest))[:, None], columns.shape)
    widths = get_band_widths(requested)[rows], get_band_widths(available)[columns]
    distance = np.abs(requested.wavelength[rows] - available.wavelength[columns]) / np.minimum(*widths)
    is_match = distance <= TOLERANCE
    if requested.fwhm is not None and available.fwhm is not None:
        is_match &= np.maximum(*widths) <= MAX_WIDTH_RATIO * np.minimum(*widths)
    ranking = np.argsort((distance + 0.02 * ~available.good[columns])[is_match], kind="stable")  # good bands win ties
    return list(zip(rows[is_match][ranking].tolist(), columns[is_match][ranking].tolist(), strict=True))


def _is_chance_match(requested: Bands, available: Bands, indices: np.ndarray) -> bool:
    """Return whether `indices` holds only the matches that two different instruments have by chance."""
    is_matched = indices >= 0
    if not is_matched.any():
        return False
    if is_matched.sum() * 2 <= min(_count_in_range(requested, available), _count_in_range(available, requested)):
        return True
    # A finely sampled spectrum has a value at every round wavelength, but not the value of a broad band there.
    widths = np.minimum(get_band_widths(requested), compute_band_spacing(requested.wavelength))[is_matched]
    return requested.fwhm is not None and bool(np.median(widths / get_band_widths(available)[indices[is_matched]]) > 3)


def _count_in_range(bands: Bands, other: Bands) -> int:
    centres = np.unique(bands.wavelength)
    return int(np.sum((centres >= np.nanmin(other.wavelength)) & (centres <= np.nanmax(other.wavelength))))


def can_resample(source: Bands, target: Bands) -> np.ndarray:
    """Return, for each target band, whether `source` has that band or covers it with bands that are no wider."""
    return _build_resampling_matrix(source, target)[1]


def resample(values: np.ndarray, source: Bands, target: Bands) -> np.ndarray:
    """Convolve `values`, indexed (..., source band), with the Gaussian responses of `target`. The result is float32.

    Matching bands are copied, and target bands narrower than the source's are interpolated. A band is NaN if `source`
    does not cover it, or if over `MAX_MISSING_WEIGHT` of its response falls on missing values.
    """
    weights, _ = _build_resampling_matrix(source, target)
    is_finite = np.isfinite(values)
    total_weight = weights.sum(axis=0) if is_finite.all() else is_finite.astype(np.float32) @ weights
    weighted_sum = np.where(is_finite, values, 0).astype(np.float32) @ weights
    return weighted_sum / np.where(total_weight >= 1 - MAX_MISSING_WEIGHT, total_weight, np.float32("nan"))


def _build_resampling_matrix(source: Bands, target: Bands) -> tuple[np.ndarray, np.ndarray]:
    """Return the (source, target) matrix, and for each target band whether it keeps its full resolution."""
    weights = np.zeros((len(source.wavelength), len(target.wavelength)), np.float32)
    rows = np.flatnonzero(source.good)
    centres, first_indices = np.unique(source.wavelength[rows], return_index=True)
    rows = rows[first_indices]
    source_widths, spacing = get_band_widths(source)[rows], compute_band_spacing(centres)
    matches = match_bands(target, source)
    is_resolved = (matches >= 0) & source.good[matches]
    weights[matches[is_resolved], is_resolved] = 1
    for band, (centre, width) in enumerate(zip(target.wavelength, get_band_widths(target), strict=True)):
        if not is_resolved[band] and centres.size and centres[0] <= centre <= centres[-1]:
            weights[rows, band] = _compute_response(centres, spacing, source_widths, centre, width)
            is_resolved[band] = weights[:, band].any() and np.interp(centre, centres, source_widths) <= 1.1 * width
    return weights, is_resolved


def _compute_response(
    centres: np.ndarray, spacing: np.ndarray, source_widths: np.ndarray, centre: float, width: float
) -> np.ndarray:
    """Return the weight of each source band in one target band, or zeros if `centre` lies in a gap."""
    right = int(np.clip(np.searchsorted(centres, centre), 1, len(centres) - 1))
    step = centres[right] - centres[right - 1]
    response = np.zeros(len(centres))
    if step > max(width, MAX_STEP_RATIO * spacing[right]):
        return response
    # Variances add under convolution, so the source's response has already done part of the smoothing.
    sigma = _SIGMA_PER_FWHM * np.sqrt(max(width**2 - source_widths[right] ** 2, 0))
    if sigma > step / 2:
        response = np.exp(-0.5 * ((centres - centre) / sigma) ** 2) * np.minimum(np.gradient(centres), 2 * spacing)
        response[np.abs(centres - centre) > 4 * sigma] = 0
    else:
        response[right - 1 : right + 1] = centres[right] - centre, centre - centres[right - 1]
    return response / (response.sum() or 1)
