"""Selecting one detector wherever two cover the same wavelengths."""

import numpy as np

_MIN_DETECTOR_BANDS = 8


def drop_overlapping_bands(wavelength: np.ndarray, is_valid: np.ndarray) -> np.ndarray:
    """Return the indices of the valid bands by ascending wavelength, with no overlap or duplicate.

    In an overlap the detector with more bands is kept, or else the finer one. On OMEGA that is SWIR-C at both ends.
    """
    indices = np.flatnonzero(np.isfinite(wavelength))
    detectors = _split_monotonic_runs(wavelength, indices) or _find_uniform_series(wavelength, indices)
    # Band counts are rounded, so that a few removed channels do not change the ranking.
    detectors.sort(key=lambda bands: (-round(len(bands) / 32), np.ptp(wavelength[bands]) / len(bands)))
    is_selected = is_valid.copy()
    for rank, detector in enumerate(detectors):
        centres = wavelength[detector[is_selected[detector]]]
        if len(centres) < _MIN_DETECTOR_BANDS:
            continue
        margin = np.ptp(wavelength[detector]) / len(detector) / 2
        is_covered = (wavelength > centres.min() - margin) & (wavelength < centres.max() + margin)
        for other in detectors[rank + 1 :]:
            is_selected[np.setdiff1d(other[is_covered[other]], detector)] = False
    selected = np.flatnonzero(is_selected)
    return selected[np.unique(wavelength[selected].round(6), return_index=True)[1]]


def _split_monotonic_runs(wavelength: np.ndarray, indices: np.ndarray) -> list[np.ndarray]:
    """Return each detector's band indices if the file stores the detectors consecutively, or else an empty list."""
    steps = np.diff(wavelength[indices])
    direction = np.sign(np.sign(steps).sum())
    runs = np.split(indices, np.flatnonzero(steps * direction < 0) + 1)
    return runs if len(runs) > 1 and min(map(len, runs)) >= _MIN_DETECTOR_BANDS else []


def _find_uniform_series(wavelength: np.ndarray, indices: np.ndarray) -> list[np.ndarray]:
    """Return each detector's band indices among sorted or shuffled bands: a long series with a near-constant step."""
    centres, first_indices = np.unique(wavelength[indices], return_index=True)
    is_unassigned = np.ones(len(centres), bool)
    detectors = []
    for start in range(len(centres) - 1):
        if is_unassigned[start]:
            series = _trace_series(centres, is_unassigned, start)
            # A detector has consecutive bands outside its overlaps. A series of every second band has none.
            if np.sum(np.diff(series) == 1) >= 2 * _MIN_DETECTOR_BANDS:
                is_unassigned[series] = False
                detectors.append(indices[first_indices[series]])
    return detectors


def _trace_series(centres: np.ndarray, is_unassigned: np.ndarray, start: int) -> list[int]:
    """Extend a series from `start` for as long as a centre lies within a quarter step of its extrapolation."""
    candidates = start + 1 + np.flatnonzero(is_unassigned[start + 1 : start + 6])
    series = [start, *candidates[:1].tolist()]
    while len(series) > 1:
        recent = centres[series[-8:]]
        step = (recent[-1] - recent[0]) / (len(recent) - 1)
        errors = np.abs(centres[series[-1] + 1 : series[-1] + 6] - recent[-1] - step)
        if not errors.size or errors.min() > 0.25 * step:
            break
        series.append(series[-1] + 1 + int(errors.argmin()))
    return series
