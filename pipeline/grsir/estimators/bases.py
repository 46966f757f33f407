"""Bases of functions of the response, and the factor F of the covariance G = F'F that a basis explains."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from grsir.core.errors import InputError
from grsir.estimators.covariance import iter_centred_blocks

_MAX_POLYNOMIAL_SAMPLES = 500  # below this, slices are too coarse or too noisy, and polynomials may do better


def compute_slice_edges(y: np.ndarray, slices: int | Sequence[float] | np.ndarray) -> np.ndarray:
    """Return the largest y in each slice, given a count of slices or their inclusive upper edges.

    Equal values stay together, and no slice is empty, so there may be fewer slices than requested. Values above the
    last given edge make one more slice.

    >>> compute_slice_edges(np.array([1, 1, 1, 1, 1, 1, 2, 3, 4, 5]), 3).tolist()
    [1, 3, 5]
    """
    values, counts = np.unique(y, return_counts=True)
    if isinstance(slices, int | np.integer) and slices >= 2:
        return values if len(values) <= slices else values[_split_evenly(counts.cumsum(), int(slices))]
    edges = np.asarray(slices)
    if edges.ndim != 1 or edges.dtype.kind not in "iuf" or not edges.size or not (edges[1:] > edges[:-1]).all():
        raise InputError(f"slices must be a count of at least 2, or increasing upper edges, got {slices!r}.")
    ends = np.searchsorted(values, edges, side="right") - 1
    return values[np.union1d(ends[ends >= 0], len(values) - 1)]


def _split_evenly(cumulative: np.ndarray, count: int) -> list[int]:
    """Divide the remaining rows evenly among the remaining slices, so that one large tie does not use them up."""
    ends, first, assigned_count = [], 0, 0
    for remaining in range(count, 0, -1):
        target_count = assigned_count + (cumulative[-1] - assigned_count) / remaining
        end = first + int(np.abs(cumulative[first : len(cumulative) - remaining + 1] - target_count).argmin())
        ends.append(end)
        first, assigned_count = end + 1, cumulative[end]
    return ends


def compute_whitener(functions: np.ndarray) -> np.ndarray:
    """Return T with T' W T = I, omitting constant and redundant combinations of the functions."""
    scales = np.abs(functions).max(axis=0)
    scales[scales == 0] = 1
    _, singular, axes = np.linalg.svd((functions - functions.mean(axis=0)) / scales, full_matrices=False)
    deviations = singular / np.sqrt(len(functions))
    is_independent = deviations > 1e-11
    return axes[is_independent].T / deviations[is_independent] / scales[:, None]


class Basis:
    """Functions of the response: `fit` them to y, then call them for their values (n x h)."""

    def fit(self, y: np.ndarray) -> "Basis":
        return self

    def __call__(self, y: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def compute_factor(self, X: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Return F such that F'F = G = M' W^-1 M, the covariance of X that these functions explain."""
        functions = self(y)
        scores = (functions - functions.mean(axis=0)) @ compute_whitener(functions)
        return np.divide(sum(scores[rows].T @ block for rows, block in iter_centred_blocks(X)), len(X))


@dataclass
class Slices(Basis):
    """The indicator of every slice but the last, which the others imply."""

    slices: Any

    def fit(self, y: np.ndarray) -> "Slices":
        self.edges = compute_slice_edges(y, self.slices)
        return self

    def __call__(self, y: np.ndarray) -> np.ndarray:
        return (np.searchsorted(self.edges, y)[:, None] == np.arange(len(self.edges) - 1)).astype(float)

    def compute_factor(self, X: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Return F (slices x p) such that F'F is the covariance of X between the slices."""
        labels = np.searchsorted(self.edges, y)
        counts = np.bincount(labels)
        slice_indices = np.flatnonzero(counts)[:, None]
        sums = sum((labels[rows] == slice_indices).astype(float) @ block for rows, block in iter_centred_blocks(X))
        return sums / np.sqrt(counts[slice_indices] * len(X))


@dataclass
class Polynomial(Basis):
    """The powers, from 1 to `degree`, of the standardised response."""

    degree: int

    def fit(self, y: np.ndarray) -> "Polynomial":
        self.centre, self.scale = y.mean(), y.std() or 1.0
        return self

    def __call__(self, y: np.ndarray) -> np.ndarray:
        return np.vander((y - self.centre) / self.scale, self.degree + 1, increasing=True)[:, 1:]


@dataclass
class Spline(Basis):
    """B-splines, except the last, with knots at quantiles of the response."""

    degree: int
    knots: int

    def fit(self, y: np.ndarray) -> "Spline":
        from sklearn.preprocessing import SplineTransformer  # slow to import, and training a model has no need of it

        knots = np.unique(np.quantile(y, np.linspace(0, 1, self.knots)))  # ties repeat quantiles
        self.splines = SplineTransformer(degree=self.degree, knots=knots[:, None], include_bias=False)
        self.splines.set_output(transform="default").fit(y[:, None])
        return self

    def __call__(self, y: np.ndarray) -> np.ndarray:
        return self.splines.transform(y[:, None])


@dataclass
class Custom(Basis):
    """A user's function from n responses to an n x h array."""

    function: Callable[[np.ndarray], Any]

    def __call__(self, y: np.ndarray) -> np.ndarray:
        values = np.asarray(self.function(y), dtype=float)
        if values.ndim not in (1, 2) or len(values) != len(y) or not np.isfinite(values).all():
            raise InputError(
                f"basis must return finite values with one row for each of the {len(y)} responses, and returned shape "
                f"{values.shape}. For example: lambda y: np.column_stack([y, y**2])."
            )
        return values.reshape(len(y), -1)


def list_candidate_bases(basis: Any, slices: Any, degree: int, knots: int, n: int, dimension: int) -> list[Basis]:
    """List the bases to compare, for n samples and at least `dimension` directions. `slices` is None unless given."""
    if not callable(basis) and not (isinstance(basis, str) and basis in ("auto", "slices", "polynomial", "spline")):
        raise InputError(f"basis must be 'auto', 'slices', 'polynomial', 'spline' or a function of y, got {basis!r}.")
    if basis not in ("auto", "slices"):
        if slices is not None:
            raise InputError(f"slices has no meaning with basis={basis!r}. Give only one of the two.")
        if callable(basis):
            return [Custom(basis)]
        return [Polynomial(degree) if basis == "polynomial" else Spline(degree, knots)]
    if slices is not None:
        return [Slices(slices)]
    counts = [count for count in (5, 10, 20, 40) if dimension < count <= n / 10] or [max(dimension + 1, min(5, n // 3))]
    degrees = sorted({1, degree}) if basis == "auto" and n < _MAX_POLYNOMIAL_SAMPLES else []
    return [*(Polynomial(power) for power in degrees if power >= dimension), *map(Slices, counts)]
