"""Gaussian regularised sliced inverse regression, as a scikit-learn estimator."""

import warnings
from copy import copy
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.stats import chi2
from sklearn.utils.validation import check_is_fitted, validate_data

from grsir.core.errors import InputError
from grsir.estimators.bases import compute_whitener, list_candidate_bases
from grsir.estimators.cook import fit_cook_model
from grsir.estimators.covariance import decompose
from grsir.estimators.directions import orient_directions, solve_directions
from grsir.estimators.folds import TrainingData
from grsir.estimators.links import KernelRidgeLink, extrapolate_curve
from grsir.estimators.novelty import TrainingSpan
from grsir.estimators.priors import compute_prior_root, list_penalties
from grsir.estimators.regressor import IndexRegressor, check_number, drop_auto, is_auto
from grsir.estimators.tuning import Setting, choose_setting
from grsir.estimators.uncertainty import (
    ConformalCalibration,
    build_direction_table,
    calibrate_intervals,
    propagate_noise,
)
from grsir.model.curve import fit_curve

_MAX_AUTO_DIMENSIONS = 5
_RANGE_TOLERANCE = 1e-9  # of an index's range, for rounding error
_MIN_VALIDATION_ROWS = 300  # a small sample is split up to three times, to reduce the variance of the choice
_MAX_NOISE_DEVIATIONS = 4  # an index further beyond its range than this is not explained by noise


class ExtrapolationWarning(UserWarning):
    """An index lies outside its training range."""


class GRSIR(IndexRegressor):
    """Regress y on a few linear indices of X, found by inverse regression with a Gaussian prior on the directions.

    The directions are the leading eigenvectors of (O S + I)^-1 O G, where S is the covariance of X, G the part of it
    that functions of y explain, and O the prior's covariance (Bernard-Michel, Gardes & Girard, 2008).

    Parameters
    ----------
    n_components : int or "auto"
        The number of directions. "auto" takes the fewest, up to 5, that predict about as well as any.
    prior : str or (p, p) array
        "none" (plain SIR), "ridge", "pca-sir", "pca-ridge", "tikhonov", "pca-tikhonov", or the matrix O.
    tau : float or "auto"
        The strength of the prior. A matrix is divided by a number, and is used as it is with "auto".
    cutoff : int or "auto"
        The number of principal components that a "pca-" prior keeps.
    slices : int, increasing inclusive upper edges, or "auto"
    basis : "auto", "slices", "polynomial", "spline", or a function from y to an (n, h) array
        "auto" means slices; with ``slices="auto"`` and under 500 samples, polynomials compete with them.
    degree, knots : int
        The degree of the polynomial or spline, and the spline's number of knots, ends included.
    cv : int or a scikit-learn splitter
        The folds that tune every "auto". A count shuffles the rows, or their groups, with `random_state`.
    noise : float, (p,) array or None
        The standard deviation of the independent noise that the samples to be predicted have and the training
        samples lack, as when X is a simulated look-up table. The training data are augmented with it, so the tuning,
        the directions, the link and the prediction intervals are those for noisy samples.

    Attributes
    ----------
    directions_ : (n_components, p) array of unit rows, each signed so that its index rises with y
    eigenvalues_, explained_share_ : (n_components,) arrays
        The latter is the fraction of each index's variance that lies between slices, or that the basis explains.
    n_components_, tau_, cutoff_, basis_ : the settings used; None for one that the prior lacks
    link_ : the function from the indices to y
    index_range_, span_ : the range of each index, and the mean and principal axes, of the training rows
    mean_, covariance_, coordinate_coef_, signal_to_noise_ : mu, V, c and lambda / (1 - lambda)
        of Cook's model X = mu + c(y) V b + N(0, V), for the leading direction b. See also `coordinate`.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(1000, 3))
    >>> model = GRSIR().fit(X, np.tanh(0.6 * X[:, 0] + 0.8 * X[:, 1]))
    >>> abs(model.directions_).round(1).tolist()
    [[0.6, 0.8, 0.0]]
    """

    def __init__(
        self,
        n_components: int | str = 1,
        prior: str | ArrayLike = "pca-ridge",
        tau: float | str = "auto",
        cutoff: int | str = "auto",
        slices: int | str | ArrayLike = "auto",
        *,
        basis: Any = "auto",
        degree: int = 3,
        knots: int = 5,
        cv: Any = 5,
        noise: ArrayLike | None = None,
        random_state: Any = 0,
    ) -> None:
        self.n_components = n_components
        self.prior = prior
        self.tau = tau
        self.cutoff = cutoff
        self.slices = slices
        self.basis = basis
        self.degree = degree
        self.knots = knots
        self.cv = cv
        self.noise = noise
        self.random_state = random_state

    def fit(self, X: Any, y: Any, groups: ArrayLike | None = None) -> "GRSIR":
        """Tune the "auto" settings, then estimate the directions, Cook's model and the link.

        X is (n, p) and y is (n,). Rows that share a label in `groups`, such as repeat scans of one sample, are held
        out together and resampled together.
        """
        self._check_settings()
        X, y = validate_data(self, X, y, dtype=np.float64, y_numeric=True, ensure_min_samples=3)
        if np.ptp(y) == 0 or not np.ptp(X, axis=0).any():
            raise InputError("X or y is the same in every sample, so no direction can be found.")
        self._data = TrainingData.from_arguments(X, y.astype(float), groups, self.cv)
        self._noisy_data = self._data.add_noise(_validate_noise(self.noise, X.shape[1]), self.random_state)
        self._calibration: ConformalCalibration | None = None  # computed on first use: it takes several more fits
        X, y = self._noisy_data.X, self._noisy_data.y
        total = decompose(X)
        if not len(total.variances):
            raise InputError("X varies only by rounding error, so no direction can be found.")
        root = self._prior_root = None if isinstance(self.prior, str) else compute_prior_root(self.prior, X.shape[1])
        prior, Z = (str(self.prior), X) if root is None else ("ridge", X @ root)
        decomposition = total if root is None else decompose(Z)
        if not len(decomposition.variances):
            raise InputError("The prior matrix allows only directions along which X is constant. Widen the prior.")
        basis, self.tau_, self.cutoff_, dimension = self._choose_setting(Z, y, prior, decomposition.variances)
        self.basis_ = basis.fit(y)
        functions = basis(y)
        self._shape = len(X), len(total.variances), compute_whitener(functions).shape[1] if functions.size else 0
        if not self._shape[2]:
            raise InputError("Every y falls in one slice, or the basis is constant. Give slices that divide y.")
        factor = basis.compute_factor(Z, y)
        vectors, self._all_eigenvalues = solve_directions(
            decomposition, factor, prior, self.tau_, self.cutoff_, len(factor)
        )
        self._set_directions(vectors if root is None else vectors @ root.T, dimension, X, y)
        indices = self._project(X)
        self.explained_share_ = (basis.compute_factor(indices, y) ** 2).sum(axis=0) / indices.var(axis=0)
        self._cook = fit_cook_model(X, functions, total, self.directions_[0], self.eigenvalues_[0])
        self.mean_, self.coordinate_coef_, self.signal_to_noise_ = self._cook[:3]
        self.link_ = (
            extrapolate_curve(fit_curve(indices[:, 0], y)) if self.n_components_ == 1 else KernelRidgeLink(indices, y)
        )
        self.span_ = TrainingSpan(self.x_mean_, total.axes)
        self.index_range_ = np.array([indices.min(axis=0), indices.max(axis=0)])
        return self

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Apply the link, with an `ExtrapolationWarning` if any sample lies `outside` the training indices."""
        indices = self._project(self._validate_rows(X))
        self._warn_if_extrapolating(indices)
        return self._apply_link(indices)

    def predict_interval(self, X: ArrayLike, coverage: float = 0.9) -> np.ndarray:
        """Return (n, 2): the bounds of a prediction interval that covers a new y with probability `coverage`.

        The interval is predict(X) +- q s(predict(X)), where s is the typical size of held-out errors at that
        prediction, and q the conformal quantile of those errors over s. The first call fits the estimator again in
        each fold, tuning included.

        It is wider for a sample unlike the training data. A residual outside their span is taken for white noise,
        and propagated through the link. An index beyond its training range adds the distance times the mean slope.
        """
        _check_coverage(coverage)
        rows = self._validate_rows(X)
        indices = self._project(rows)
        self._warn_if_extrapolating(indices)
        predicted = self._apply_link(indices)
        self._calibration = self._calibration or calibrate_intervals(self, self._data, self._noisy_data)
        noise = self._calibration.detector.estimate_noise(rows)
        distances = self._measure_extrapolation(indices, _MAX_NOISE_DEVIATIONS * noise[:, None])
        half_widths = self._calibration.compute_half_widths(predicted, coverage) + distances * np.ptp(self._data.y)
        deviations = propagate_noise(self._apply_link, indices, self.index_range_, noise, coverage)
        return predicted[:, None] + np.hypot(half_widths[:, None], deviations) * [-1, 1]

    def summary(self, coverage: float = 0.9, resamples: int = 200) -> pd.DataFrame:
        """Return a row for each direction and predictor: its `coefficient`, `std_error`, `low` and `high`.

        `std_error` is the coefficient's scatter over `resamples` bootstrap samples, with the settings held fixed.
        `low` and `high` cover the true coefficient with probability `coverage`. A prior biases the estimate, so they
        come from the bootstrap without one. That needs three samples for each predictor: with fewer, they show the
        scatter alone, and a warning says so.
        """
        check_is_fitted(self, "directions_")
        _check_coverage(coverage)
        check_number("resamples", resamples, 20, auto=False)
        names = getattr(self, "feature_names_in_", [f"x{column}" for column in range(self.n_features_in_)])
        return build_direction_table(
            self._noisy_data,
            self.directions_,
            self._solve_resample,
            list(names),
            coverage,
            resamples,
            self.random_state,
        )

    def outside(self, X: ArrayLike) -> np.ndarray:
        """Mark the samples that have an index beyond its training range."""
        return self._measure_extrapolation(self._project(self._validate_rows(X))) > _RANGE_TOLERANCE

    def coordinate(self, y: ArrayLike) -> np.ndarray:
        """Evaluate the coordinate function c(y) = s(y)'c of Cook's model."""
        check_is_fitted(self, "directions_")
        return self.basis_(np.asarray(y, dtype=float).ravel()) @ self.coordinate_coef_

    @property
    def covariance_(self) -> np.ndarray:
        """V, the (p, p) covariance of X given y. It is formed on each use, so that fitting stays linear in p."""
        check_is_fitted(self, "directions_")
        return self._cook.compute_covariance()

    def dimension_test(self) -> pd.DataFrame:
        """Li's (1991) chi-square tests that 0, 1, 2... directions suffice. They assume normal X and n well above p."""
        check_is_fitted(self, "directions_")
        if not (isinstance(self.prior, str) and self.prior == "none"):
            raise InputError("The chi-square test holds only for plain SIR. Fit with prior='none'.")
        if self._noisy_data is not self._data:
            raise InputError("The chi-square test does not hold for augmented data. Fit with noise=None.")
        n, rank, functions = self._shape
        null = np.arange(min(rank, functions))
        statistic = np.array([n * self._all_eigenvalues[dimension:].sum() for dimension in null])
        df = (rank - null) * (functions - null)
        table = {"statistic": statistic, "df": df, "p_value": chi2.sf(statistic, df)}
        return pd.DataFrame(table, index=pd.Index(null, name="null_dimension"))

    def _check_settings(self) -> None:
        check_number("n_components", self.n_components, 1)
        check_number("tau", self.tau, 0, integer=False)
        check_number("cutoff", self.cutoff, 1)
        check_number("degree", self.degree, 1, auto=False)
        check_number("knots", self.knots, 2, auto=False)

    def _choose_setting(self, X: np.ndarray, y: np.ndarray, prior: str, variances: np.ndarray) -> Setting:
        max_dimension = min(_MAX_AUTO_DIMENSIONS, len(variances))
        dimensions = range(1, max_dimension + 1) if is_auto(self.n_components) else [int(self.n_components)]
        tau = 1.0 if is_auto(self.tau) and not isinstance(self.prior, str) else self.tau
        slices, row_count = drop_auto(self.slices), len(self._data.y)
        bases = list_candidate_bases(self.basis, slices, self.degree, self.knots, row_count, dimensions[0])
        penalties = list_penalties(variances, prior, drop_auto(tau), drop_auto(self.cutoff), dimensions[0])
        if prior == "none" and len(variances) >= len(y) - 1:
            warnings.warn("With so few samples, plain SIR separates any slices perfectly. Use a prior.", stacklevel=3)
        if len(bases) == len(penalties) == len(dimensions) == 1:
            return Setting(bases[0], *penalties[0], dimensions[0])
        repeats = min(3, -(-_MIN_VALIDATION_ROWS // self._data.group_count))
        folds = self._noisy_data.split(self.cv, self.random_state, repeats)
        return choose_setting(X, y, folds, prior, bases, penalties, dimensions)

    def _solve_resample(self, X: np.ndarray, y: np.ndarray, with_prior: bool) -> np.ndarray:
        """Return the directions of other rows, of any length and sign, under the settings of this fit."""
        root = self._prior_root if with_prior else None
        prior, Z = (str(self.prior) if with_prior else "none", X) if root is None else ("ridge", X @ root)
        factor = copy(self.basis_).fit(y).compute_factor(Z, y)
        vectors = solve_directions(decompose(Z), factor, prior, self.tau_, self.cutoff_, self.n_components_).vectors
        return vectors if root is None else vectors @ root.T

    def _set_directions(self, vectors: np.ndarray, dimension: int, X: np.ndarray, y: np.ndarray) -> None:
        if len(vectors) < dimension and not is_auto(self.n_components):
            raise InputError(
                f"n_components={dimension}, but the data, basis and cut-off define only {len(vectors)}. "
                "Lower n_components, or use more slices or a higher cut-off."
            )
        vectors = vectors[:dimension]
        self.directions_ = orient_directions(vectors / np.linalg.norm(vectors, axis=1, keepdims=True), X, y)
        self.eigenvalues_, self.n_components_, self.x_mean_ = (
            self._all_eigenvalues[:dimension],
            len(vectors),
            X.mean(axis=0),
        )

    def _apply_link(self, indices: np.ndarray) -> np.ndarray:
        return self.link_(indices[:, 0] if self.n_components_ == 1 else indices)

    def _measure_extrapolation(self, indices: np.ndarray, margin: Any = 0) -> np.ndarray:
        """Return the furthest that an index of each row lies beyond its range plus `margin`, in units of that range."""
        low, high = self.index_range_
        return (np.abs(indices - np.clip(indices, low - margin, high + margin)) / (high - low)).max(axis=1)

    def _warn_if_extrapolating(self, indices: np.ndarray) -> None:
        if (self._measure_extrapolation(indices) > _RANGE_TOLERANCE).any():
            warnings.warn(
                "Some samples lie beyond the training range of an index, where the link is extrapolated: see "
                "outside(X). If they are noisier than the training data, fit with noise=.",
                ExtrapolationWarning,
                stacklevel=3,
            )


def _validate_noise(noise: Any, feature_count: int) -> np.ndarray | None:
    """Return the standard deviations as an array, or None if there is no noise."""
    values = np.asarray(0 if noise is None else noise)
    if values.dtype.kind not in "iuf" or not (np.isfinite(values) & (values >= 0)).all():
        raise InputError(f"noise must be finite standard deviations of at least 0, got {noise!r}.")
    if values.shape not in ((), (feature_count,)):
        raise InputError(f"noise must be one value or {feature_count}, one for each column, got shape {values.shape}.")
    return values.astype(float) if values.any() else None


def _check_coverage(coverage: float) -> None:
    if not 0 < coverage < 1:
        raise InputError(f"coverage must lie between 0 and 1, such as 0.9 for 90 %, got {coverage!r}.")
