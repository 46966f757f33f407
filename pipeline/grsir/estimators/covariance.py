"""The eigendecomposition of the covariance S, computed once and shared by every prior, tau and cut-off."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

_BLOCK_ROWS = 8192
_MAX_SVD_VALUES = 500_000


class Decomposition(NamedTuple):
    """S = axes @ diag(variances) @ axes.T, in descending order and without the null space of S."""

    variances: np.ndarray  # (rank,)
    axes: np.ndarray  # (p, rank)


def decompose(X: np.ndarray) -> Decomposition:
    """Decompose the covariance (divided by n) of the rows of X. For p > n the cost is linear in p."""
    n, p = X.shape
    if n > p and X.size > _MAX_SVD_VALUES:
        return decompose_covariance(np.divide(sum(block.T @ block for _, block in iter_centred_blocks(X)), n))
    # An SVD never forms S, and resolves variances far smaller than S itself can hold.
    axes, singular, _ = np.linalg.svd((X - X.mean(axis=0, dtype=float)).T, full_matrices=False)
    rounding = max(n, p) * np.finfo(float).eps * max(singular[0], float(np.abs(X).max()))
    rank = min(n - 1, int((singular > rounding).sum()))
    return Decomposition(singular[:rank] ** 2 / n, axes[:, :rank])


def decompose_covariance(covariance: np.ndarray) -> Decomposition:
    """Decompose a given symmetric, positive semi-definite matrix."""
    variances, axes = np.linalg.eigh(np.asarray(covariance, dtype=float))
    retained = np.flatnonzero(variances > variances[-1] * len(variances) * np.finfo(float).eps)[::-1]
    return Decomposition(variances[retained], axes[:, retained])


def iter_centred_blocks(X: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
    """Yield the centred rows in double precision, a block at a time, so that a large X is never copied whole."""
    mean = X.mean(axis=0, dtype=float)
    for first in range(0, len(X), _BLOCK_ROWS):
        rows = slice(first, first + _BLOCK_ROWS)
        yield rows, X[rows] - mean
