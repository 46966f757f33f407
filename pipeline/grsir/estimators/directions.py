"""The leading eigenvectors of (O S + I)^-1 O G, found from a problem no larger than the basis."""

from typing import NamedTuple

import numpy as np

from grsir.estimators.covariance import Decomposition
from grsir.estimators.priors import compute_prior_precisions


class Directions(NamedTuple):
    vectors: np.ndarray  # (count, p) unit rows, of arbitrary sign
    eigenvalues: np.ndarray  # (count,) in descending order


def solve_directions(
    decomposition: Decomposition,
    factor: np.ndarray,
    prior: str,
    tau: float | None = None,
    cutoff: int | None = None,
    count: int = 1,
) -> Directions:
    """Solve for S and G = factor' factor. The directions lie in the span of S.

    Fewer than `count` are returned if the basis or the cut-off is too small to define more.

    >>> S = Decomposition(np.array([4.0, 1.0]), np.eye(2))
    >>> abs(solve_directions(S, np.array([[1.2, 0.4]]), "none").vectors).round(6).tolist()
    [[0.6, 0.8]]
    """
    variances, axes = decomposition
    vectors, eigenvalues = solve_weighted_directions(
        factor @ axes, compute_axis_weights(variances, prior, tau, cutoff), count
    )
    vectors = vectors[: max(1, int(vectors.any(axis=1).sum()))]
    return Directions(vectors / np.linalg.norm(vectors, axis=1, keepdims=True) @ axes.T, eigenvalues[: len(vectors)])


def compute_axis_weights(variances: np.ndarray, prior: str, tau: float | None, cutoff: int | None) -> np.ndarray:
    """Return the square root of the diagonal matrix (O S + I)^-1 O."""
    precisions = compute_prior_precisions(variances, prior, tau, cutoff)
    weights = np.zeros(len(variances))
    weights[: len(precisions)] = 1 / np.sqrt(variances[: len(precisions)] + precisions)
    return weights


def solve_weighted_directions(
    rotated_factor: np.ndarray, weights: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Solve for a stack of `compute_axis_weights` at once. Vectors have any length, and are zero where undefined."""
    weights = weights[..., None, :]
    _, singular, right = np.linalg.svd(rotated_factor * weights, full_matrices=False)
    is_defined = singular[..., :count] >= 1e-10 * singular[..., :1]
    return right[..., :count, :] * weights * is_defined[..., None], singular[..., :count] ** 2


def orient_directions(vectors: np.ndarray, X: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Choose the sign of each direction (a row) so that its index increases with y."""
    indices = X @ vectors.T.astype(np.result_type(X, np.float32))
    slopes = (y - y.mean()) @ (indices - indices.mean(axis=0, dtype=float))
    return np.where(slopes[:, None] < 0, -vectors, vectors)
