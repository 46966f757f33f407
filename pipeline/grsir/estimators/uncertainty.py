"""The uncertainty of a fitted GRSIR: prediction intervals, and confidence intervals of its directions."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.stats import qmc, truncnorm
from scipy.stats import t as student
from sklearn.base import clone
from sklearn.utils import check_random_state

from grsir.core.errors import InputError
from grsir.estimators.folds import TrainingData
from grsir.estimators.novelty import NoveltyDetector
from grsir.estimators.validation import compute_conformal_quantile
from grsir.model.curve import Curve, fit_curve

_MIN_INTERVAL_SAMPLES = 5
_MIN_TREND_SAMPLES = 100  # with fewer independent samples, a trend in the size of the errors is mostly chance
_MIN_SAMPLES_PER_FEATURE = 3  # a resample holds 63 % of them, and plain SIR needs about two for each predictor
_NOISE_DRAWS, _BLOCK_ROWS = 128, 256


class ConformalCalibration(NamedTuple):
    """Cross-validation errors: their mean absolute size at each prediction, and each one as a multiple of that."""

    error_scale: Curve
    scores: np.ndarray
    sample_count: int
    detector: NoveltyDetector

    def compute_half_widths(self, predicted: np.ndarray, coverage: float) -> np.ndarray:
        """Return the half-widths of the intervals of samples like the training data: infinite if those are too few."""
        return self.error_scale(predicted) * compute_conformal_quantile(self.scores, coverage, self.sample_count)


def calibrate_intervals(estimator: Any, data: TrainingData, noisy: TrainingData) -> ConformalCalibration:
    """Refit `estimator` to each fold of `data`, and measure its errors on the `noisy` replicates of the other rows.

    Tuning is repeated in each fold: the errors of settings that were chosen on all rows would be too small.
    """
    count = data.group_count
    if count < _MIN_INTERVAL_SAMPLES:
        raise InputError(f"Intervals need at least {_MIN_INTERVAL_SAMPLES} independent samples, got {count}.")
    refitted = clone(estimator).set_params(cv=5) if data.user_folds else clone(estimator)
    replicates = np.arange(len(noisy.y)).reshape(-1, len(data.y))
    predictions, truths, residuals = [], [], []
    for train, test in data.split(10 if count < _MIN_TREND_SAMPLES else 5, estimator.random_state):
        rows = replicates[:, test].ravel()
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # some held-out rows always extrapolate
            predictions.append(refitted.fit(data.X[train], data.y[train], data.groups[train]).predict(noisy.X[rows]))
        truths.append(noisy.y[rows])
        residuals.append(refitted.span_.measure_residuals(noisy.X[rows]))
    predicted = np.concatenate(predictions)
    errors = np.abs(predicted - np.concatenate(truths))
    mean_error = max(errors.mean(), np.finfo(float).tiny)
    scale = Curve(0.0, 1.0, np.full(2, mean_error))
    if count >= _MIN_TREND_SAMPLES:
        trend = fit_curve(predicted, errors, bandwidth=1.5 * predicted.std() or "auto")
        scale = Curve(trend.start, trend.stop, np.maximum(trend.values, mean_error / 5))  # a local line can reach 0
    detector = NoveltyDetector.from_residuals(estimator.span_, residuals)
    return ConformalCalibration(scale, errors / scale(predicted), count, detector)


def propagate_noise(
    link: Callable[[np.ndarray], np.ndarray],
    indices: np.ndarray,
    index_range: np.ndarray,
    noise: np.ndarray,
    coverage: float,
) -> np.ndarray:
    """Return (n, 2): how far below and above the prediction that of the noise-free row lies, at this `coverage`.

    Directions have unit length, so white `noise` in X has the same standard deviation in each index. With a uniform
    prior over its training range, a noise-free index has a truncated normal posterior. So noise that is larger than
    that range gives the whole range of y, however roughly it was estimated.
    """
    dimension = indices.shape[1]
    uniform = qmc.Halton(dimension, scramble=False).random(_NOISE_DRAWS)[1:]  # the first point is 0
    deviations, noisy_rows = np.zeros((len(indices), 2)), np.flatnonzero(noise)
    for start in range(0, len(noisy_rows), _BLOCK_ROWS):
        rows = noisy_rows[start : start + _BLOCK_ROWS]
        centre, scale = indices[rows, None], noise[rows, None, None]
        low, high = ((bound - centre) / scale for bound in index_range)
        draws = np.clip(centre + scale * truncnorm.ppf(uniform, low, high), *index_range)
        shifts = (
            link(np.where(np.isnan(draws), centre, draws).reshape(-1, dimension)).reshape(len(rows), -1)
            - link(indices[rows])[:, None]
        )
        lower = np.quantile(shifts, (1 - coverage) / 2, axis=1, method="lower")
        upper = np.quantile(shifts, (1 + coverage) / 2, axis=1, method="higher")
        deviations[rows] = np.column_stack([-lower, upper]).clip(0)
    return deviations


def build_direction_table(
    data: TrainingData,
    directions: np.ndarray,
    solve: Callable[[np.ndarray, np.ndarray, bool], np.ndarray],
    names: list[str],
    coverage: float,
    resamples: int,
    random_state: Any,
) -> pd.DataFrame:
    """Return the table of `GRSIR.summary`. `solve` gives the directions of some rows, with or without the prior."""
    rng, count = check_random_state(random_state), data.group_count
    draws = [np.bincount(rng.randint(count, size=count), minlength=count) for _ in range(resamples)]
    indices = (data.X - data.X.mean(axis=0)) @ directions.T
    covariances = indices.T @ data.X  # of each index with each predictor

    def estimate(group_counts: np.ndarray, with_prior: bool) -> np.ndarray:
        rows = np.repeat(np.arange(len(data.groups)), group_counts[data.groups])
        result = np.full_like(directions, np.nan)
        if np.ptp(data.y[rows]) > 0 and np.ptp(data.X[rows], axis=0).any():
            vectors = solve(data.X[rows], data.y[rows], with_prior)
            result[: len(vectors)] = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
        return result * np.where((result * covariances).sum(axis=1, keepdims=True) < 0, -1, 1)

    std_error = np.nanstd([estimate(counts, True) for counts in draws], axis=0, ddof=1)
    centre, deviation = directions, std_error
    if count >= _MIN_SAMPLES_PER_FEATURE * len(names):
        unregularised, resampled = estimate(np.ones(count, int), False), [estimate(counts, False) for counts in draws]
        # Noise lengthens a direction, so at unit length its true coefficients shrink. The bootstrap shows how much.
        shrinkage = (np.nanmean(resampled, axis=0) * unregularised).sum(axis=1, keepdims=True)
        centre = unregularised / shrinkage.clip(0.5)
        # A resample repeats rows, and so has fewer degrees of freedom: its scatter is too wide by about this factor.
        deviation = np.nanstd(resampled, axis=0, ddof=1) * np.sqrt(1 - len(names) / count)
    else:
        warnings.warn(
            f"With {count} samples of {len(names)} predictors, the direction rests on the prior. low and high "
            "show its scatter, not the prior's bias, and will cover the true coefficients less often than stated.",
            stacklevel=3,
        )
    half_width = student.ppf((1 + coverage) / 2, count - 1) * deviation
    low = np.minimum(centre - half_width, directions).clip(-1)
    high = np.maximum(centre + half_width, directions).clip(max=1)
    columns = {"coefficient": directions, "std_error": std_error, "low": low, "high": high}
    index = pd.MultiIndex.from_product([range(1, len(directions) + 1), names], names=["direction", "predictor"])
    return pd.DataFrame({name: values.ravel() for name, values in columns.items()}, index=index)
