"""Supervised principal component regression of curves on many predictors, as a scikit-learn estimator."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import Tags
from sklearn.utils.validation import validate_data

from grsir.core.errors import InputError
from grsir.estimators.folds import TrainingData
from grsir.estimators.regressor import IndexRegressor, check_number, is_auto
from grsir.estimators.sparse import CurveProblem
from grsir.estimators.tuning import select_by_one_standard_error

_EARLY_STOPPING_ROUNDS = 3  # the search for K ends after this many consecutive values with no clear gain


class SPCR(IndexRegressor):
    """Regress curves Y(t) on the few sparse combinations of predictors that covary most with them (Zhang, 2018).

    With Sx the covariance of X, and U the leading eigenvectors of Sxy = integral of cov(X, Y(t)) cov(X, Y(t))', each
    times the root of its eigenvalue, the directions are ``V = argmin |U - Sx V|^2 / 2 + alpha sum|V|``.

    Parameters
    ----------
    n_components : int or "auto"
        K, the number of directions. "auto" takes the fewest whose cross-validated error is about as low as any.
    alpha : float or "auto"
        The lasso's penalty. "auto" chooses it for each K by extended BIC, selecting at most n / 2 predictors.
    solver : "lasso" or "exact"
        "exact" maximises tr(W' Sxy W) subject to W' Sx W = I. It needs p < n, and has no penalty.
    refit : bool
        Estimate V again without penalty on the selected predictors, which removes the lasso's bias.
    scale : bool
        Select among standardised predictors: use it if their units differ. Results are still in the units of X.
    cv : int or a scikit-learn splitter
        The folds that choose K. A count shuffles the rows, or their groups, with `random_state`.

    Attributes
    ----------
    coef_, intercept_ : (times, p) and (times,) arrays; (p,) and a number for a one-dimensional Y
    directions_, gamma_ : V' (K, p) and the curves (K, times) of its indices, so that coef_ = gamma_.T @ directions_
    support_ : (p,) mask of the selected predictors
    n_components_, alpha_, t_ : the settings and times used
    cv_errors_ : the cross-validated mean squared error for K = 1, 2..., empty if K was given

    Examples
    --------
    >>> rng, t = np.random.default_rng(0), np.linspace(0, 1, 20)
    >>> X = rng.normal(size=(60, 200))
    >>> Y = np.outer(X[:, 7], np.cos(3 * t)) + rng.normal(0, 0.1, (60, 20))
    >>> np.flatnonzero(SPCR().fit(X, Y, t).support_).tolist()
    [7]
    """

    def __init__(
        self,
        n_components: int | str = "auto",
        alpha: float | str = "auto",
        *,
        solver: str = "lasso",
        refit: bool = True,
        scale: bool = False,
        cv: Any = 5,
        random_state: Any = 0,
    ) -> None:
        self.n_components = n_components
        self.alpha = alpha
        self.solver = solver
        self.refit = refit
        self.scale = scale
        self.cv = cv
        self.random_state = random_state

    def fit(self, X: Any, y: Any, t: ArrayLike | None = None, groups: ArrayLike | None = None) -> "SPCR":
        """Fit the curves y (n x times), sampled at the times `t`: by default evenly over [0, 1].

        Rows that share a label in `groups`, such as repeat measurements of one sample, are held out together.
        """
        X, y = validate_data(self, X, y, dtype=np.float64, y_numeric=True, multi_output=True, ensure_min_samples=3)
        self._check_settings(*X.shape)
        data = TrainingData.from_arguments(X, np.asarray(y, dtype=float).reshape(len(X), -1), groups, self.cv)
        X, Y = data.X, data.y
        self.t_ = _validate_times(t, Y.shape[1])
        weights = compute_quadrature_weights(self.t_)
        problem, scales = self._build_problem(X, Y, weights)
        if not problem.rank:
            raise InputError("No predictor varies together with the curves. Check that neither is constant.")
        count, self.cv_errors_ = self._choose_component_count(data, weights, problem.rank)
        V, self.alpha_ = self._solve_directions(problem, count)
        V *= np.where(V[np.abs(V).argmax(axis=0), np.arange(V.shape[1])] < 0, -1, 1)  # the same sign on any machine
        self.directions_, self.gamma_ = V.T / scales, problem.fit_coefficients(V)
        self.support_ = np.count_nonzero(V, axis=1) > 0
        self.n_components_, self.x_mean_ = V.shape[1], X.mean(axis=0)
        coef = self.gamma_.T @ self.directions_
        self.coef_ = coef if y.ndim == 2 else coef[0]
        self.intercept_ = (problem.y_mean if y.ndim == 2 else problem.y_mean[0]) - self.coef_ @ self.x_mean_
        return self

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Return the curves (n x times) at the times of `fit`."""
        curves = self._project(self._validate_rows(X)) @ self.gamma_ + (self.intercept_ + self.coef_ @ self.x_mean_)
        return curves if self.coef_.ndim == 2 else curves[:, 0]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def _check_settings(self, n: int, p: int) -> None:
        check_number("n_components", self.n_components, 1)
        check_number("alpha", self.alpha, 0, integer=False)
        if self.solver not in ("lasso", "exact"):
            raise InputError(f"solver must be 'lasso' or 'exact', got {self.solver!r}.")
        if self.solver == "exact" and p >= n:
            raise InputError(f"The exact solver needs fewer predictors ({p}) than samples ({n}). Use solver='lasso'.")
        if self.solver == "exact" and self.alpha not in ("auto", 0):
            raise InputError(f"The exact solver has no penalty. Omit alpha={self.alpha}, or use solver='lasso'.")

    def _build_problem(self, X: np.ndarray, Y: np.ndarray, weights: np.ndarray) -> tuple[CurveProblem, np.ndarray]:
        scales = np.where(np.ptp(X, axis=0) > 0, X.std(axis=0), 1) if self.scale else np.ones(X.shape[1])
        return CurveProblem(X / scales, Y, weights), scales

    def _solve_directions(self, problem: CurveProblem, count: int) -> tuple[np.ndarray, float]:
        if self.solver == "exact":
            return problem.solve_exact(count), 0.0
        return problem.solve_lasso(count, None if is_auto(self.alpha) else float(self.alpha), self.refit)

    def _choose_component_count(self, data: TrainingData, weights: np.ndarray, rank: int) -> tuple[int, np.ndarray]:
        if not is_auto(self.n_components):
            if int(self.n_components) > rank:
                raise InputError(f"n_components={self.n_components}, but these data define only {rank}.")
            return int(self.n_components), np.empty(0)
        X, Y, folds = data.X, data.y, data.split(self.cv, self.random_state)
        fitted = [(*self._build_problem(X[train], Y[train], weights), test) for train, test in folds]
        errors: list[np.ndarray] = []
        for count in range(1, rank + 1):
            residuals = [
                self._predict_fold(problem, count, X[test] / scales) - Y[test] for problem, scales, test in fitted
            ]
            errors.append(np.average(np.concatenate(residuals) ** 2, axis=1, weights=weights))
            best = 1 + select_by_one_standard_error(np.array(errors), data.group_count)
            if count - best >= _EARLY_STOPPING_ROUNDS:
                break
        return best, np.mean(errors, axis=1)

    def _predict_fold(self, problem: CurveProblem, count: int, X: np.ndarray) -> np.ndarray:
        V = self._solve_directions(problem, count)[0] if problem.rank else np.zeros((X.shape[1], 1))
        return problem.y_mean + (X - problem.x_mean) @ V @ problem.fit_coefficients(V)


def compute_quadrature_weights(t: np.ndarray) -> np.ndarray:
    """Return the trapezoid rule's weights for distinct times in any order. A lone time has weight 1.

    >>> compute_quadrature_weights(np.array([0.0, 4.0, 1.0])).tolist()
    [0.5, 1.5, 2.0]
    """
    if len(t) == 1:
        return np.ones(1)
    return np.convolve(np.diff(np.sort(t)), [0.5, 0.5])[t.argsort().argsort()]


def _validate_times(t: ArrayLike | None, count: int) -> np.ndarray:
    times = np.linspace(0, 1, count) if t is None else np.array(t, dtype=float)
    if times.shape != (count,):
        raise InputError(f"t has shape {times.shape}, but the curves have {count} columns. Give one time for each.")
    if not np.isfinite(times).all() or len(np.unique(times)) < count:
        raise InputError("The times must be finite and distinct. Drop or average the repeated columns.")
    return times
