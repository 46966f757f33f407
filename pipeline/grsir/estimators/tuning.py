"""Choosing GRSIR's basis, tau, cut-off and dimension by the error of predicting held-out responses."""

from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from grsir.estimators.bases import Basis
from grsir.estimators.covariance import decompose
from grsir.estimators.directions import compute_axis_weights, solve_weighted_directions
from grsir.estimators.validation import Folds

Penalty = tuple[float | None, int | None]

_MAX_SCORED_ROWS = 1500  # of each side of a fold; every training row still shapes the directions
_MAX_SCORED_INDICES = 6


class Setting(NamedTuple):
    basis: Basis
    tau: float | None
    cutoff: int | None
    dimension: int


def choose_setting(
    X: np.ndarray,
    y: np.ndarray,
    folds: Folds,
    prior: str,
    bases: Sequence[Basis],
    penalties: Sequence[Penalty],
    dimensions: Sequence[int],
) -> Setting:
    """Select the best basis and penalty for each dimension, then the lowest dimension that is nearly the best."""
    errors = compute_validation_errors(X, y, folds, prior, bases, penalties, dimensions)
    errors = errors.reshape(len(dimensions), len(bases) * len(penalties), -1)
    best = errors.mean(axis=-1, dtype=float).argmin(axis=1)
    # Each dimension's best is the minimum of many noisy errors, so a higher one must win by a wide margin.
    selected = select_by_one_standard_error(
        errors[np.arange(len(dimensions)), best], min(len(y), errors.shape[-1]), margin=2
    )
    basis, penalty = divmod(int(best[selected]), len(penalties))
    return Setting(bases[basis], *penalties[penalty], dimensions[selected])


def select_by_one_standard_error(errors: np.ndarray, samples: int, margin: float = 1) -> int:
    """Return the first row of held-out errors (models x cases) within `margin` standard errors of the best row.

    The standard error is that of the paired differences, among `samples` independent cases.

    >>> select_by_one_standard_error(np.array([[9, 9, 9, 9], [1, 3, 1, 3.1], [2, 2, 2, 2]]), samples=4)
    1
    """
    means = errors.mean(axis=1)
    excess = errors - errors[means.argmin()]
    rounding = 1e-12 * means.max()
    return int(np.argmax(excess.mean(axis=1) <= margin * excess.std(axis=1) / np.sqrt(samples) + rounding))


def compute_validation_errors(
    X: np.ndarray,
    y: np.ndarray,
    folds: Folds,
    prior: str,
    bases: Sequence[Basis],
    penalties: Sequence[Penalty],
    dimensions: Sequence[int] = (1,),
) -> np.ndarray:
    """Return squared errors (dimension, basis, penalty, held-out row), in units of the variance of y.

    Both the `GRSIR` estimator and `train` tune by these errors.
    """
    return np.concatenate(
        [_compute_fold_errors(X, y, *fold, prior, bases, penalties, dimensions) for fold in folds], axis=-1
    )


def _compute_fold_errors(
    X: np.ndarray,
    y: np.ndarray,
    train: np.ndarray,
    test: np.ndarray,
    prior: str,
    bases: Sequence[Basis],
    penalties: Sequence[Penalty],
    dimensions: Sequence[int],
) -> np.ndarray:
    X_train, y_train = X[train], y[train]
    variances, axes = decompose(X_train)
    train, test = (rows[:: -(-len(rows) // _MAX_SCORED_ROWS)] for rows in (train, test))
    errors = np.zeros((len(dimensions), len(bases), len(penalties), len(test)), dtype=np.float32)
    if not len(variances) or np.ptp(y_train) == 0:
        return errors  # such a fold favours no setting
    rows = np.concatenate([train, test])
    scores, target = (X[rows] - X[train].mean(axis=0)) @ axes, (y[rows] - y.mean()) / y.std()
    weights = np.array([compute_axis_weights(variances, prior, *penalty) for penalty in penalties])
    for basis_index, basis in enumerate(bases):
        factor = basis.fit(y_train).compute_factor(X_train, y_train) @ axes
        vectors, _ = solve_weighted_directions(factor, weights, min(max(dimensions), _MAX_SCORED_INDICES))
        indices = (vectors.reshape(-1, len(variances)) @ scores.T).reshape(len(penalties), -1, len(rows))
        for dimension_index, dimension in enumerate(dimensions):
            predicted = _predict_by_polynomial(indices[:, :dimension], target[: len(train)])
            errors[dimension_index, basis_index] = (predicted - target[len(train) :]) ** 2
    return errors


def _predict_by_polynomial(indices: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Fit y on the first rows of indices (candidate, index, row), and predict the rest, for all candidates at once.

    A polynomial approximates the nonparametric link, which would be fitted thousands of times.
    """
    n = len(y)
    low, high = indices[..., :n].min(axis=-1, keepdims=True), indices[..., :n].max(axis=-1, keepdims=True)
    z = np.clip(2 * (indices - low) / np.where(high > low, high - low, 1) - 1, -1, 1).swapaxes(0, 1)
    terms = [np.ones_like(z[0]), *(first * second for first, second in combinations(z, 2))]
    power = z
    for _ in range(3 if n < 200 else 5):
        terms.extend(power)
        power = power * z
    design = np.stack(terms, axis=1)
    train_design = design[..., :n]
    gram = train_design @ train_design.swapaxes(1, 2) + 1e-8 * n * np.eye(len(terms))
    predicted = np.linalg.solve(gram, (train_design @ y)[..., None]).swapaxes(1, 2) @ design[..., n:]
    return np.clip(predicted[:, 0], y.min(), y.max())
