"""Fitting the imputer, and the sensitivity of each estimate to the bands that it imputes."""

import numpy as np

from grsir.learn.config import TrainingConfig
from grsir.learn.dataset import AugmentedBatch, TrainingSet
from grsir.model.imputer import FactorImputer, fit_factor_imputer
from grsir.model.links import Link

_NORMAL_QUANTILE = 1.645  # the half-width of a 90 % interval, in standard deviations


def fit_imputer(dataset: TrainingSet, link: Link, multipliers: np.ndarray, rng: np.random.Generator) -> FactorImputer:
    """Fit the imputer, with the sensitivities of `link`. `multipliers` are those of the prediction intervals."""
    config, band_error = dataset.config, dataset.compute_band_error()
    spectra = dataset.sample_batch(config.imputer_draws, rng, band_error_scale=0, noise=False).spectra
    batch = dataset.select_labelled().sample_batch(config.imputation_draws, rng)
    directions = link.directions * band_error
    jacobians = _estimate_jacobians(link, multipliers, batch, steps=np.linalg.norm(directions, axis=1))
    gradients = np.zeros((len(jacobians), config.sensitivity_axis_count, len(band_error)))
    for axes, jacobian, is_labelled in zip(gradients, jacobians, np.isfinite(batch.truth.T), strict=False):
        if len(rows := np.nan_to_num(jacobian[is_labelled]) @ directions):
            principal_axes = _compute_principal_axes(rows, config)
            axes[: len(principal_axes)] = principal_axes
    return fit_factor_imputer(spectra, band_error, gradients / band_error)


def _estimate_jacobians(link: Link, multipliers: np.ndarray, batch: AugmentedBatch, steps: np.ndarray) -> np.ndarray:
    """Return (parameter, spectrum, projection): central differences of each estimate, over its standard deviation."""
    projections = link.project(batch.spectra)
    deviation = (
        link(projections, batch.geometry).error_scale * multipliers.mean(axis=1, keepdims=True) / _NORMAL_QUANTILE
    )
    steps = np.where(steps > 0, steps, 1)
    slopes = []
    for shift, step in zip(np.diag(steps).astype(np.float32)[..., None], steps, strict=True):
        high, low = (link(projections + sign * shift, batch.geometry).estimate for sign in (1, -1))
        slopes.append((high - low) / (2 * step * deviation))
    return np.stack(slopes, axis=-1)


def _compute_principal_axes(gradients: np.ndarray, config: TrainingConfig) -> np.ndarray:
    """Return the leading axes of the second moment of `gradients` (spectrum, band), scaled to keep its trace."""
    norms = np.linalg.norm(gradients, axis=1, keepdims=True) + 1e-30
    gradients = gradients * np.minimum(1, np.quantile(norms, config.max_gradient_quantile) / norms)
    _, values, axes = np.linalg.svd(gradients / np.sqrt(len(gradients)), full_matrices=False)
    scale = np.linalg.norm(values) / (np.linalg.norm(values[: config.sensitivity_axis_count]) or 1)
    return scale * values[: config.sensitivity_axis_count, None] * axes[: config.sensitivity_axis_count]
