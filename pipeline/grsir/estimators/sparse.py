"""The directions of supervised principal component regression, in their exact and their lasso form (Zhang, 2018)."""

import warnings
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import gammaln
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import lars_path

from grsir.estimators.covariance import decompose
from grsir.estimators.directions import solve_directions


class _LassoPath(NamedTuple):
    """A lasso solution as a function of its penalty: linear between the knots."""

    knots: np.ndarray  # descending penalties
    solutions: np.ndarray  # (knots, p)

    def interpolate(self, alpha: float) -> np.ndarray:
        position = np.interp(-alpha, -self.knots, np.arange(len(self.knots)))
        before = int(position)
        first, second = self.solutions[before], self.solutions[min(before + 1, len(self.knots) - 1)]
        return first + (position - before) * (second - first)


class CurveProblem:
    """One sample of predictors X (n x p) and curves Y (n x times), with quadrature weights for the times."""

    def __init__(self, X: np.ndarray, Y: np.ndarray, weights: np.ndarray) -> None:
        self.x_mean, self.y_mean = X.mean(axis=0), Y.mean(axis=0)
        self.X, self.Y = X - self.x_mean, Y - self.y_mean
        self.decomposition = decompose(X)
        # Sxy = cross @ cross.T is never formed.
        self.cross = self.X.T @ self.Y * np.sqrt(weights) / len(X)
        self.variance = self.Y.var(axis=0) @ weights
        left, singular, _ = np.linalg.svd(self.cross, full_matrices=False)
        self.rank = min(len(self.decomposition.variances), int((singular > 1e-10 * singular[0]).sum()))
        self.U = (left * singular)[:, : self.rank]
        self._paths: dict[tuple[int, float | None], _LassoPath] = {}

    def solve_exact(self, count: int) -> np.ndarray:
        """Return W (p x count), which maximises tr(W' Sxy W) subject to W' Sx W = I."""
        W = solve_directions(self.decomposition, self.cross.T, "none", count=count).vectors.T
        return W / (self.X @ W).std(axis=0)

    def solve_lasso(self, count: int, alpha: float | None, refit: bool) -> tuple[np.ndarray, float]:
        """Return V = argmin |U - Sx V|^2 / 2 + alpha sum|V|, and alpha: if None, it is chosen by extended BIC."""
        U = self.U[:, :count]
        if alpha == 0:
            variances, axes = self.decomposition
            return (axes / variances) @ (axes.T @ U), 0.0
        paths = [self._get_path(column, alpha) for column in range(U.shape[1])]
        if alpha is None:
            alpha = min(self._iter_supports(paths), key=lambda pair: self.compute_extended_bic(pair[1]))[0]
        V = np.column_stack([path.interpolate(alpha) for path in paths])
        support = np.count_nonzero(V, axis=1) > 0
        if refit and support.any():
            V[support] = self._solve(support, U)
        return V, alpha

    def fit_coefficients(self, V: np.ndarray) -> np.ndarray:
        """Return gamma (count x times), the least-squares curves of the indices X V."""
        indices = self.X @ V
        size = np.linalg.norm(indices, axis=0)
        size[size == 0] = 1
        return np.linalg.lstsq(indices / size, self.Y, rcond=1e-9)[0] / size[:, None]

    def compute_extended_bic(self, support: np.ndarray) -> float:
        """Score a least-squares fit on the selected predictors (Chen & Chen, 2008)."""
        (n, p), size = self.X.shape, int(support.sum())
        explained = (self.cross[support] * self._solve(support, self.cross)).sum() if size else 0.0
        residual = max(self.variance - explained, 1e-12 * self.variance)  # an exact fit leaves only rounding
        subsets = gammaln(p + 1) - gammaln(size + 1) - gammaln(p - size + 1)
        return n * np.log(n * residual) + size * np.log(n) + 2 * subsets

    def _solve(self, support: np.ndarray, target: np.ndarray) -> np.ndarray:
        """Solve Sx V = target within the selected predictors, some of which may be copies of each other."""
        variances, axes = self.decomposition
        covariance = (axes[support] * variances) @ axes[support].T
        return np.linalg.solve(covariance + np.diag(1e-13 * covariance.diagonal()), target[support])

    @property
    def _max_support_size(self) -> int:
        # As the selection nears n predictors the residual vanishes, and no information criterion holds.
        return max(1, len(self.X) // 2)

    def _iter_supports(self, paths: list[_LassoPath]) -> Iterator[tuple[float, np.ndarray]]:
        """Yield descending penalties, each with the predictors it selects. Large selections grow in steps of 5 %."""
        knots = np.unique(np.concatenate([path.knots for path in paths]))[::-1]
        previous = np.zeros(self.X.shape[1], dtype=bool)
        yield float(knots[0]), previous
        for alpha in (knots[1:] + knots[:-1]) / 2:
            support = np.any([path.interpolate(alpha) for path in paths], axis=0)
            if support.sum() > self._max_support_size:
                return
            if (support != previous).sum() > previous.sum() / 20 or (support.all() and not previous.all()):
                yield float(alpha), (previous := support)

    def _get_path(self, column: int, alpha: float | None) -> _LassoPath:
        """Follow one column's lasso down to alpha or, for None, over the range that extended BIC compares."""
        if (column, alpha) not in self._paths:
            variances, axes = self.decomposition
            # U lies in the span of Sx, so rotating both onto its axes leaves min(n, p) equations in place of p.
            design, target = (axes * variances).T, axes.T @ self.U[:, column]
            steps = 20 * len(variances) if alpha else min(self._max_support_size, 2 * len(variances)) + 10
            self._paths[column, alpha] = _compute_lasso_path(design, target, alpha or 0.0, steps)
        return self._paths[column, alpha]


def _compute_lasso_path(design: np.ndarray, target: np.ndarray, alpha: float, steps: int) -> _LassoPath:
    # lars_path has absolute tolerances, and divides its penalty by the number of rows. So the problem is rescaled.
    design_unit = np.linalg.norm(design, axis=0).max() / 1e3
    alpha_unit = np.abs(target @ design).max() / 1e9
    target_unit = alpha_unit / design_unit / len(target)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # it skips copies of a predictor
        knots, _, solutions = lars_path(
            design / design_unit, target / target_unit, method="lasso", alpha_min=alpha / alpha_unit, max_iter=steps
        )
    solutions = solutions.T * (target_unit / design_unit)
    solutions[np.abs(solutions) < 1e-12 * np.abs(solutions).max(axis=1, keepdims=True)] = (
        0  # just dropped from the path
    )
    return _LassoPath(knots * alpha_unit, solutions)
