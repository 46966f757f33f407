"""Grouped cross-validation folds and the conformal quantile, shared by `GRSIR` and `train`. NumPy only."""

import numpy as np
from numpy.typing import ArrayLike

Folds = list[tuple[np.ndarray, np.ndarray]]
"""The indices of the training rows and of the validation rows of each fold."""


def split_groups(groups: ArrayLike, fold_count: int, rng: np.random.Generator | np.random.RandomState) -> Folds:
    """Return shuffled folds in which rows with the same label in `groups` stay together.

    Each row is in one validation set. There are `fold_count` folds, or one for each group if there are fewer groups.

    >>> folds = split_groups(["a", "b", "a", "c"], 5, np.random.default_rng(0))
    >>> sorted(validation.tolist() for _, validation in folds)
    [[0, 2], [1], [3]]
    """
    labels, group_indices = np.unique(groups, return_inverse=True)
    parts = np.array_split(rng.permutation(len(labels)), min(fold_count, len(labels)))
    masks = (np.isin(group_indices, part) for part in parts)
    return [(np.flatnonzero(~mask), np.flatnonzero(mask)) for mask in masks]


def compute_conformal_quantile(
    scores: ArrayLike, coverage: float, sample_count: int | None = None, *, axis: int = -1, clip: bool = False
) -> np.ndarray:
    """Return the value that a new score stays at or below with probability `coverage` (split conformal prediction).

    A new score is equally likely to take any rank among n + 1, so this is the ceil(coverage (n + 1))-th smallest of n
    scores. NaN scores are ignored.

    Parameters
    ----------
    sample_count
        The number of independent samples, if several scores come from each. By default, the number of scores.
    clip
        With too few samples there is no such bound. Return the largest score then, instead of infinity.

    >>> scores = np.arange(1.0, 20)
    >>> float(compute_conformal_quantile(scores, 0.9)), float(compute_conformal_quantile(scores[:5], 0.9))
    (18.0, inf)
    """
    ordered = np.sort(np.moveaxis(np.asarray(scores, float), axis, -1), axis=-1)  # NaN sorts last
    counts = np.count_nonzero(~np.isnan(ordered), axis=-1)
    level = coverage * (1 + 1 / np.maximum(counts if sample_count is None else sample_count, 1))
    ranks = np.ceil(level * counts - 1e-9).astype(int)  # the tolerance keeps an exact rank from rounding up
    quantiles = np.take_along_axis(ordered, np.maximum(np.minimum(ranks, counts) - 1, 0)[..., None], axis=-1)[..., 0]
    return quantiles if clip else np.where(ranks > counts, np.inf, quantiles)
