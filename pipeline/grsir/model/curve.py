"""A smooth function of one index: fitted by local-linear regression, kept as a table on a uniform grid."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from grsir.core.errors import InputError

_TABLE_SIZE = 1025
_FINE_BINS = 4096
_GROUPS = 72
_BANDWIDTHS = np.geomspace(12, 0.09, 12)  # in standard deviations of the index; a tie goes to the smoothest


@dataclass(frozen=True, eq=False)
class Curve:
    """A function tabulated at evenly spaced points from `start` to `stop`.

    >>> Curve(0.0, 2.0, np.array([0.0, 10.0, 40.0]))([-1, 0.5, 1.5, 9, np.nan]).tolist()
    [0.0, 5.0, 25.0, 40.0, nan]
    """

    start: float
    stop: float
    values: np.ndarray

    def __call__(self, index: ArrayLike) -> np.ndarray:
        """Interpolate the table, holding its end values outside. float32 stays float32."""
        start, stop = float(self.start), float(self.stop)  # NumPy scalars would widen float32
        position = np.clip(index, start, stop) - start
        position *= (len(self.values) - 1) / (stop - start) if stop > start else 0.0
        cell_start = np.floor(position)
        with np.errstate(invalid="ignore"):  # NaN lands in some cell, and comes back through `position`
            cell = cell_start.astype(np.intp)
        values = self.values.astype(position.dtype)
        position -= cell_start
        position *= np.diff(values, append=values[-1]).take(cell, mode="clip")
        position += values.take(cell, mode="clip")
        return position

    def outside(self, index: ArrayLike) -> np.ndarray:
        """Tell where the index lies beyond the table. NaN does not."""
        index = np.asarray(index)
        return (index < float(self.start)) | (index > float(self.stop))


def fit_curve(index: ArrayLike, y: ArrayLike, bandwidth: float | str = "auto") -> Curve:
    """Regress `y` on `index` with local lines under a triweight kernel, in time linear in their length.

    `bandwidth` is the kernel's half-width, in the units of the index. "auto" minimises the corrected AIC of
    Hurvich, Simonoff & Tsai (1998), a form of generalised cross-validation that does not undersmooth small samples.
    The kernel widens where points are sparse, and the curve stays within the range of `y`.

    >>> index = np.linspace(0, 1, 200)
    >>> round(float(fit_curve(index, index**2)(0.5)), 3)
    0.25
    """
    index, y = np.asarray(index, dtype=float), np.asarray(y, dtype=float)
    start, stop, centre, y_range = float(index.min()), float(index.max()), y.mean(), np.ptp(y)
    if not np.isfinite([start, stop, centre]).all():
        raise InputError("A curve cannot be fitted to NaN or infinite values. Leave those samples out.")
    if bandwidth != "auto" and (isinstance(bandwidth, str) or not bandwidth > 0):
        raise InputError(f"bandwidth must be 'auto' or a positive number, not {bandwidth!r}.")
    if start == stop or y_range == 0:
        return Curve(start, stop, np.full(2, centre))
    x = (index - start) / (stop - start)
    sums = _sum_by_group(x, (y - centre) / y_range)
    min_bandwidths = _compute_min_bandwidths(sums)
    width = (
        _choose_bandwidth(sums, min_bandwidths, x.std()) if isinstance(bandwidth, str) else bandwidth / (stop - start)
    )
    return Curve(start, stop, np.clip(centre + y_range * _tabulate(x, sums, min_bandwidths, width), y.min(), y.max()))


class _Sums(NamedTuple):
    """Sums over groups of neighbouring points: all that a straight-line fit needs."""

    n: np.ndarray
    x: np.ndarray
    y: np.ndarray
    xx: np.ndarray
    xy: np.ndarray
    yy: np.ndarray


class _Lines(NamedTuple):
    intercept: np.ndarray
    slope: np.ndarray
    weight: np.ndarray
    mean_x: np.ndarray
    variance_x: np.ndarray


def _sum_by_group(x: np.ndarray, y: np.ndarray) -> _Sums:
    """Pool points of [0, 1] into groups that are narrow where points are many, and never wide where they are few."""
    fine = (x * (_FINE_BINS - 1)).astype(np.intp)
    cumulative_fraction = np.bincount(fine).cumsum() / len(x)
    group = ((cumulative_fraction + np.linspace(0, 1, len(cumulative_fraction))) * (_GROUPS / 2)).astype(np.intp)[fine]
    sums = np.array([np.bincount(group, weights) for weights in (None, x, y, x * x, x * y, y * y)])
    return _Sums(*sums[:, sums[0] > 0])


def _compute_min_bandwidths(sums: _Sums) -> np.ndarray:
    """The narrowest kernel at each group that still takes in enough points to hold a line steady."""
    centres, total = sums.x / sums.n, sums.n.sum()
    distance = np.abs(centres[:, None] - centres)
    order = distance.argsort(axis=1)
    has_enough_points = sums.n[order].cumsum(axis=1) >= min(total, max(7, np.sqrt(total) / 2))
    # The kernel ends on the first group that it does not need. A line needs two, however full the first.
    outer_rank = np.maximum(has_enough_points.argmax(axis=1), 1) + 1
    ranked = np.column_stack([np.sort(distance, axis=1), np.full(len(centres), 2.0)])
    return ranked[np.arange(len(centres)), outer_rank]


def _fit_local_lines(sums: _Sums, distance: np.ndarray, width: np.ndarray) -> _Lines:
    # The kernel ends at its width: a Gaussian's tail would let the crowded middle outvote a sparse end.
    kernel = 1 - np.square(distance, dtype=np.float32) / np.square(width[..., None], dtype=np.float32)
    np.maximum(kernel, 0, out=kernel)
    kernel *= kernel * kernel
    weight, x, y, xx, xy, _ = np.moveaxis(kernel.astype(float) @ np.transpose(sums), -1, 0)
    x, y = x / weight, y / weight
    variance = xx / weight - x * x + 1e-12  # tied indices have no slope
    slope = (xy / weight - x * y) / variance
    return _Lines(y - slope * x, slope, weight, x, variance)


def _choose_bandwidth(sums: _Sums, min_bandwidths: np.ndarray, deviation: float) -> float:
    n, x, y, xx, xy, yy = sums
    widths = deviation * _BANDWIDTHS
    a, b, weight, mean, variance = _fit_local_lines(
        sums, (x / n)[:, None] - x / n, np.maximum(widths[:, None], min_bandwidths)
    )
    squares = (yy - 2 * (a * y + b * xy) + a * a * n + 2 * a * b * x + b * b * xx).sum(axis=1)
    degrees_of_freedom = ((n + (xx - 2 * mean * x + n * mean**2) / variance) / weight).sum(axis=1)
    score = np.log(np.maximum(squares, 1e-14)) + 2 * (degrees_of_freedom + 1) / np.maximum(
        n.sum() - degrees_of_freedom - 2, 1e-9
    )
    return float(widths[score.argmin()])


def _tabulate(x: np.ndarray, sums: _Sums, min_bandwidths: np.ndarray, width: float) -> np.ndarray:
    grid = np.linspace(0, 1, _TABLE_SIZE)
    distance = np.abs(grid[:, None] - sums.x / sums.n)
    # In a wide gap a local line would be extrapolated from one side, so gaps are bridged straight instead.
    supported = distance.min(axis=1) < width / 2
    supported[np.rint(x * (_TABLE_SIZE - 1)).astype(np.intp)] = True
    nodes, distance = grid[supported], distance[supported]
    lines = _fit_local_lines(sums, distance, np.maximum(width, (distance + min_bandwidths).min(axis=1)))
    return np.interp(grid, nodes, lines.intercept + lines.slope * nodes)
