"""The single-index model: for each parameter one GRSIR index, tuned on held-out spectra, and its link g.

A linear index t = b'X confounds brightness with grain size. The ratio index t = (b'X + b0) / (a'X + a0) cancels gain
and bare ground, as a band ratio does. It starts from the GRSIR direction b, and b and a are then refined together on
the error of g. The offsets b0 and a0 are zero, which makes the index scale-invariant, unless brightness is needed.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from grsir.estimators.bases import Slices
from grsir.estimators.covariance import decompose
from grsir.estimators.directions import orient_directions, solve_directions
from grsir.estimators.priors import compute_prior_precisions, list_candidate_penalties
from grsir.estimators.tuning import compute_validation_errors
from grsir.learn.config import TrainingConfig
from grsir.learn.dataset import AugmentedBatch, TrainingSet
from grsir.learn.parallel import map_in_threads
from grsir.learn.ratio_index import IndexProblem, refine_index, standardize_index
from grsir.model.curve import Curve, fit_curve
from grsir.model.links import MIN_DENOMINATOR, CurveLink, PhotometricCorrection


class _IndexFit(NamedTuple):
    weights: np.ndarray  # the numerator and any denominator, as rows of weights on the columns of the design
    curve: Curve
    error_scale: Curve
    angle_coefficients: np.ndarray  # (angle, 3)
    angle_error_scales: np.ndarray


@dataclass(frozen=True, eq=False)
class SingleIndexFitter:
    """Fits indices in the span of `basis` (component, band)."""

    basis: np.ndarray
    prior: str
    is_ratio: bool
    needs_brightness: bool  # the shapes of the simulated spectra cannot be trusted alone
    angles: tuple[str, ...]  # those that get a photometric correction

    def tune(self, dataset: TrainingSet, rng: np.random.Generator) -> list[dict[str, Any]]:
        """Choose each parameter's slices, tau and cut-off by the error on augmented held-out spectra.

        The directions are fitted without independent band errors, because the prior stands for those.
        """
        config, tuning = dataset.config, dict[int, dict[str, Any]]()
        for parameters in dataset.group_parameters().values():
            batches, folds, start = [], [], 0
            for train, validation in dataset.select_labelled(parameters[0]).split(rng):
                batches.append(self._sample_scores(train, config.tuning_draws, rng, noise=False))
                batches.append(self._sample_scores(validation, config.tuning_draws // 2, rng))
                middle, stop = start + np.cumsum([len(batch.truth) for batch in batches[-2:]])
                folds.append((np.arange(start, middle), np.arange(middle, stop)))
                start = stop
            X = np.vstack([batch.spectra for batch in batches])
            truth = np.vstack([batch.truth for batch in batches])
            choices = map_in_threads(partial(self._tune_parameter, X, folds, config), truth.T[parameters])
            tuning |= dict(zip(parameters, choices, strict=True))
        return [tuning[parameter] for parameter in sorted(tuning)]

    def fit(self, dataset: TrainingSet, tuning: list[dict[str, Any]], rng: np.random.Generator) -> CurveLink:
        """Return a link that reads scores on the basis."""
        config, fits = dataset.config, dict[int, _IndexFit]()
        for parameters in dataset.group_parameters().values():
            subset = dataset.select_labelled(parameters[0])
            clean_count = config.tuning_draws if self.is_ratio else config.link_draws
            clean = self._sample_scores(subset, clean_count, rng, noise=False)
            noisy = self._sample_scores(subset, config.link_draws, rng, config.haze_pair_draws * self.is_ratio)
            problems = [IndexProblem.from_batch(noisy, parameter, self.angles, config) for parameter in parameters]
            fit_parameter = partial(self._fit_parameter, clean.spectra, subset.sample_count)
            results = map_in_threads(
                fit_parameter, clean.truth.T[parameters], problems, [tuning[i] for i in parameters]
            )
            fits |= dict(zip(parameters, results, strict=True))
        weights, curves, error_scales, *by_angle = zip(*(fits[parameter] for parameter in sorted(fits)), strict=True)
        rows = np.concatenate(np.stack(weights, axis=1)).astype(np.float32)  # every numerator, then every denominator
        coefficients, angle_scales = (np.stack(arrays, axis=1).astype(np.float32) for arrays in by_angle)
        corrections = tuple(map(PhotometricCorrection, self.angles, coefficients, angle_scales))
        return CurveLink(rows[:, :-1], rows[:, -1], curves, error_scales, corrections)

    def _sample_scores(
        self, dataset: TrainingSet, count: int, rng: np.random.Generator, pair_count: int = 0, *, noise: bool = True
    ) -> AugmentedBatch:
        """Return a batch whose spectra are replaced by their scores."""
        count = dataset.limit_draws(count)
        batch = dataset.sample_batch(count, rng, band_error_scale=noise, noise=noise, haze_pair_count=pair_count)
        scores, hazy_scores = (
            (spectra @ self.basis.T).astype(float) for spectra in (batch.spectra, batch.hazy_spectra)
        )
        return batch._replace(spectra=scores, hazy_spectra=hazy_scores, truth=batch.truth.astype(float))

    def _tune_parameter(self, X: np.ndarray, folds: list[Any], config: TrainingConfig, y: np.ndarray) -> dict[str, Any]:
        variances = decompose(X[folds[0][0]]).variances
        penalties = list_candidate_penalties(variances, self.prior, taus=config.tau_count, cutoffs=config.cutoff_count)
        squared_errors = compute_validation_errors(
            X, y, folds, self.prior, [*map(Slices, config.slice_counts)], penalties
        )
        errors = np.sqrt(squared_errors[0].mean(axis=-1))
        best_slices, best_penalty = np.unravel_index(errors.argmin(), errors.shape)
        best_tau, best_cutoff = penalties[best_penalty]
        error_by_tau = [
            (tau, float(error))
            for (tau, cutoff), error in zip(penalties, errors[best_slices], strict=True)
            if tau is not None and cutoff == best_cutoff
        ]
        choice = {"slices": config.slice_counts[best_slices], "tau": best_tau, "cutoff": best_cutoff}
        return choice | {"error": float(errors.min()), "error_by_tau": error_by_tau}

    def _fit_parameter(
        self, X: np.ndarray, sample_count: int, y: np.ndarray, problem: IndexProblem, choice: dict[str, Any]
    ) -> _IndexFit:
        covariance, penalty = decompose(X), (self.prior, choice["tau"], choice["cutoff"])
        factor = Slices(choice["slices"]).fit(y).compute_factor(X, y)
        numerator = np.append(orient_directions(solve_directions(covariance, factor, *penalty).vectors, X, y), 0)
        if not self.is_ratio:
            return _fit_curves(numerator[None], problem, sample_count)
        precision = np.median(compute_prior_precisions(covariance.variances, *penalty))
        precision *= problem.config.refinement_prior_weight + problem.config.prior_samples / sample_count
        brightness, one = np.eye(len(numerator))[[0, -1]]
        general = refine_index(np.array([numerator, one]), problem, precision)
        if not self.needs_brightness:
            invariant = refine_index(np.array([numerator, brightness])[:, :-1], problem.drop_intercept(), precision)
            if invariant.loss < problem.config.min_brightness_gain * general.loss:
                return _fit_curves(np.pad(invariant.weights, [(0, 0), (0, 1)]), problem, sample_count)
        return _fit_curves(general.weights, problem, sample_count)


def _fit_curves(weights: np.ndarray, problem: IndexProblem, sample_count: int) -> _IndexFit:
    config, weights = problem.config, standardize_index(weights, problem.design)
    index, *denominator = weights @ problem.design
    if denominator:
        index = index / np.maximum(denominator[0], MIN_DENOMINATOR)
        index = np.clip(index, *np.quantile(index, [config.index_tail_fraction, 1 - config.index_tail_fraction]))
    slopes, y = problem.remove_angle_effects(index)
    effects = (slopes[:, None] * problem.angle_terms).reshape(-1, 2, len(y)).sum(axis=1)
    mean_effects = effects.mean(axis=1, keepdims=True)

    # Augmented copies of one sample are not new evidence, so the samples set the bandwidth of a small database.
    bandwidth = "auto" if sample_count >= config.min_holdout_samples else 3 * sample_count**-0.2
    curve = fit_curve(index, y, bandwidth)
    for _ in range(config.median_iterations):  # refitting to winsorised residuals converges to the median
        residuals = y - curve(index)
        limit = np.median(np.abs(residuals))
        curve = fit_curve(index, curve(index) + 1.5 * np.clip(residuals, -limit, limit), bandwidth)
    return _IndexFit(
        weights,
        curve,
        estimate_error_scale(y - curve(index)),
        np.hstack([-mean_effects, slopes.reshape(-1, 2)]),
        np.abs(effects - mean_effects).mean(axis=1),
    )


def estimate_error_scale(residuals: np.ndarray) -> Curve:
    """Return the mean absolute residual as a constant curve. The classifier learns how it varies between spectra."""
    return Curve(0.0, 0.0, np.full(2, np.abs(residuals).mean() + 1e-6))
