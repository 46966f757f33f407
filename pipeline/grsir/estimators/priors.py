"""The Gaussian priors on a direction. The covariance O of each is diagonal on the principal axes of S."""

from typing import Any

import numpy as np

from grsir.core.errors import InputError
from grsir.estimators.covariance import decompose_covariance

PRIORS = ("none", "ridge", "pca-sir", "pca-ridge", "tikhonov", "pca-tikhonov")
WITH_TAU = ("ridge", "pca-ridge", "tikhonov", "pca-tikhonov")
WITH_CUTOFF = ("pca-sir", "pca-ridge", "pca-tikhonov")


def compute_prior_precisions(variances: np.ndarray, prior: str, tau: float | None, cutoff: int | None) -> np.ndarray:
    """Return the diagonal of O^-1 on the leading axes that the prior allows.

    A prior ignores a setting that it lacks. None means no penalty, or no cut-off.

    >>> compute_prior_precisions(np.array([4.0, 2.0, 1.0]), "pca-tikhonov", tau=8.0, cutoff=2).tolist()
    [2.0, 4.0]
    """
    if prior not in PRIORS:
        raise InputError(f"prior is {prior!r}. Choose one of {', '.join(PRIORS)}.")
    if prior in WITH_CUTOFF:
        variances = variances[:cutoff]
    if prior == "pca-sir":
        return variances
    if prior == "none" or tau is None:
        return np.zeros_like(variances)
    return tau / variances if prior.endswith("tikhonov") else np.full_like(variances, tau)


def list_candidate_penalties(
    variances: np.ndarray, prior: str, *, taus: int = 23, cutoffs: int = 16
) -> list[tuple[float | None, int | None]]:
    """List the (tau, cut-off) pairs to try, the most regularised first. None marks a setting the prior lacks.

    `taus` and `cutoffs` set how many of each to try. A tau far below the last variance kept changes nothing,
    so each cut-off stops at the first such tau.
    """
    rank = len(variances)
    ranks = np.unique(np.geomspace(1, rank, cutoffs).round().astype(int)) if rank > cutoffs else np.arange(1, rank + 1)
    candidates: list[int | None] = [*map(int, ranks)] if prior in WITH_CUTOFF else [None]
    if prior not in WITH_TAU:
        return [(None, cutoff) for cutoff in candidates]
    # Ridge compares tau with a variance, and Tikhonov with its square.
    power = 2 if prior.endswith("tikhonov") else 1
    levels = np.geomspace(10 * variances[0], max(1e-10 * variances[0], variances[-1] / 100), taus)
    if levels[-1] > variances[-1]:  # columns in very different units need one tau below them all
        levels = np.append(levels, variances[-1] / 100)
    tau_counts = {
        cutoff: 1 if cutoff == 1 else 1 + (levels > variances[:cutoff][-1] / 10).sum() for cutoff in candidates
    }
    return [
        (float(level**power), cutoff)
        for i, level in enumerate(levels)
        for cutoff in candidates
        if i < tau_counts[cutoff]
    ]


def list_penalties(
    variances: np.ndarray, prior: str, tau: float | None, cutoff: int | None, dimension: int
) -> list[tuple[float | None, int | None]]:
    """List the (tau, cut-off) pairs to compare, keeping whichever of the two is given."""
    rank = len(variances)
    pairs: list[tuple[float | None, int | None]]
    if prior in WITH_CUTOFF and cutoff is not None:
        pairs = [(value, min(cutoff, rank)) for value, _ in list_candidate_penalties(variances[:cutoff], prior)]
    else:
        min_cutoff = min(dimension, rank)
        pairs = [
            (value, count and max(count, min_cutoff)) for value, count in list_candidate_penalties(variances, prior)
        ]
    if prior in WITH_TAU and tau is not None:
        pairs = [(float(tau), count) for _, count in pairs]
    return list(dict.fromkeys(pairs))


def compute_prior_root(matrix: Any, p: int) -> np.ndarray:
    """Return L with L L' = O. The prior O on X is then the ridge prior on X L."""
    matrix = np.asarray(matrix)
    if matrix.shape != (p, p) or matrix.dtype.kind not in "biuf" or not np.isfinite(matrix).all():
        raise InputError(f"prior must be a name or a finite {p} x {p} matrix, and has shape {matrix.shape}.")
    variances, axes = decompose_covariance(matrix)
    root = axes * np.sqrt(variances)
    if not len(variances) or np.abs(root @ root.T - matrix).max() > 1e-6 * variances[0]:
        raise InputError("A prior matrix is a covariance: it must be symmetric, positive semi-definite and not zero.")
    return root
