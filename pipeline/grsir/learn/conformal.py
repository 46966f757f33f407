"""Prediction intervals by normalised split conformal prediction (Lei et al. 2018)."""

from dataclasses import replace

import numpy as np

from grsir.estimators.validation import compute_conformal_quantile
from grsir.learn.classifier import compute_standardized_errors
from grsir.learn.config import TrainingConfig
from grsir.learn.dataset import TrainingSet
from grsir.model.classifier import SurfaceClassifier
from grsir.model.links import CurveLink, Link
from grsir.model.parameter import Parameter

Folds = list[tuple[Link, TrainingSet]]
"""Links, each with validation spectra that it was not fitted on."""


def estimate_interval_multipliers(folds: Folds, classifier: SurfaceClassifier, rng: np.random.Generator) -> np.ndarray:
    """Return (parameter, 2): by how many inflated error scales the interval must extend down and up."""
    config, scores = folds[0][1].config, []
    for link, validation in folds:
        batch = validation.sample_batch(
            config.interval_draws // len(folds), rng, band_error_scale=config.covered_band_error
        )
        result = classifier(classifier.projection @ batch.spectra.T)
        is_withheld = result.is_out_of_distribution | (result.terrain is not None and result.terrain != batch.terrain)
        scores.append(compute_standardized_errors(link, batch) / result.inflation * ~is_withheld)
    errors, sample_count = np.hstack(scores), sum(validation.sample_count for _, validation in folds)
    tail = config.tail_probability if isinstance(folds[0][0], CurveLink) else config.network_tail_probability
    multipliers = compute_conformal_quantile([errors, -errors], 1 - tail, sample_count, clip=True).T
    return np.maximum(multipliers, config.min_multiplier)


def add_systematic_margin(parameter: Parameter, physics: float, config: TrainingConfig) -> Parameter:
    """Return `parameter` with a margin for the errors of an unknown forward model that mimic it."""
    typical_value = 1 if parameter.scale == "log" else abs(parameter.low + parameter.high) / 2
    margin = min(config.mimicking_error * typical_value / parameter.span, config.max_systematic_margin)
    return replace(parameter, systematic_margin=physics * margin)
