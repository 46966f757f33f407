"""Smoothing swath positions that are quantised: rounded, or stored once for each block of pixels."""

import numpy as np

from grsir.geo.projections import Ellipsoid

_MIN_RUN_LENGTH = 1.25  # pixels for each stored position; chance repeats and a few duplicated scans give less
_FILL_REPEAT_RATIO = 8  # a position that is repeated this many times more than the median one is a fill value
_GAP_RATIO = 1.6  # one omitted step doubles the distance between lines


def compute_swath_centres(lonlat: np.ndarray, ellipsoid: Ellipsoid) -> np.ndarray:
    """Return the Cartesian centres of the pixels. Quantised positions are replaced by a local linear fit."""
    centres, is_valid = ellipsoid.to_cartesian(lonlat), np.isfinite(lonlat[0])
    if _measure_run_lengths(lonlat).max() < _MIN_RUN_LENGTH:
        return centres
    positions = np.where(is_valid, lonlat[0] + 1j * lonlat[1], np.nan)
    _, labels, counts = np.unique(positions, return_inverse=True, return_counts=True)
    is_valid &= counts[labels] <= _FILL_REPEAT_RATIO * np.median(counts)
    line_run, sample_run = _measure_run_lengths(np.where(is_valid, lonlat, np.nan))
    if max(line_run, sample_run) < _MIN_RUN_LENGTH:
        return centres
    stored = np.where(is_valid, centres, np.nan)
    # A position is that of the centroid of the pixels that share it, less certainly if the swath's edge cuts them.
    weights = np.where(is_valid, counts[labels], 0.0) ** 2
    lines, samples = ((np.bincount(labels.ravel(), axis.ravel()) / counts)[labels] for axis in np.indices(labels.shape))
    steps = [np.linalg.norm(np.diff(stored, axis=axis), axis=0) for axis in (1, 2)]
    quantum = max(np.percentile(step[step > 0], 90) if (step > 0).any() else 0 for step in steps)
    gaps = 1 + np.flatnonzero((steps[0] > _GAP_RATIO * quantum).mean(axis=1) > 0.5)  # where scans are omitted
    segments = np.split(np.arange(len(is_valid)), gaps)
    fitted = np.hstack(
        [_fit_local_lines(stored[:, rows], lines[rows] - rows[0], weights[rows], line_run) for rows in segments]
    )
    fitted = _fit_local_lines(fitted.mT, samples.T, weights.T, sample_run).mT
    # Quantisation moves no position by more than one quantum. A fit that does was distorted by an outlier.
    return np.where(np.linalg.norm(fitted - stored, axis=0) < quantum, fitted, stored)


def _measure_run_lengths(lonlat: np.ndarray) -> np.ndarray:
    """Return the mean number of consecutive lines, and of samples, that share a stored position."""

    def measure_run(steps: np.ndarray) -> float:
        return np.count_nonzero(steps >= 0) / (np.count_nonzero(steps > 0) or np.inf)

    down, across = (np.abs(np.diff(lonlat, axis=axis)) for axis in (1, 2))
    # Near a pole only latitudes are too coarse. A coordinate that is constant along one axis only is not quantised.
    rounded = max(min(measure_run(down[coordinate]), measure_run(across[coordinate])) for coordinate in range(2))
    return np.maximum([measure_run(down[0] + down[1]), measure_run(across[0] + across[1])], rounded)


def _fit_local_lines(points: np.ndarray, lines: np.ndarray, weights: np.ndarray, bandwidth: float) -> np.ndarray:
    """Regress each column's `points` on their `lines`, with a Gaussian kernel of `bandwidth` lines, at every line."""
    from scipy.ndimage import gaussian_filter1d  # slow to import, and seldom needed

    is_valid, line_indices = np.isfinite(points[0]), np.arange(len(lines))[:, None]

    def sum_locally(values: np.ndarray | float) -> np.ndarray:
        return gaussian_filter1d(np.where(is_valid, values * weights, 0), max(bandwidth, 1), axis=-2, mode="constant")

    with np.errstate(invalid="ignore", divide="ignore"):
        terms = lines, lines**2, points, lines * points
        mean_line, mean_square, mean_point, mean_product = (sum_locally(term) / sum_locally(1) for term in terms)
        slope = (mean_product - mean_line * mean_point) / (mean_square - mean_line**2)
        return np.where(is_valid, mean_point + slope * (line_indices - mean_line), np.nan)
