"""Fitting the chi-square test of each terrain: an emulator of the spectral shape, and its residuals' covariance."""

from dataclasses import replace

import numpy as np

from grsir.learn.cross_talk import fit_polynomial
from grsir.learn.dataset import TrainingSet
from grsir.model.classifier import SKETCH_COUNT
from grsir.model.goodness_of_fit import MAX_REDUCED_CHI2, FitTest
from grsir.model.links import Link
from grsir.model.mlp import build_shape_features


def fit_chi2_tests(
    dataset: TrainingSet, projection: np.ndarray, link: Link, rng: np.random.Generator
) -> tuple[FitTest, ...]:
    """Return a test for each terrain with parameters. `projection` is the classifier's."""
    config, basis, tests = dataset.config, projection[:-SKETCH_COUNT], []
    noise_variance = float(np.square(basis[1:] * dataset.compute_band_error()).sum(axis=1).mean())
    for terrain, parameters in dataset.group_parameters().items():
        subset = dataset.select_labelled(parameters[0])
        batch = subset.sample_batch(subset.limit_draws(config.polynomial_draws), rng, band_error_scale=0)
        features = build_shape_features(basis @ batch.spectra.T)
        estimates = link(link.project(batch.spectra), batch.geometry).uncorrected
        # The shape of a dark spectrum is mostly noise, so it must not dominate the fit.
        weights = np.minimum(np.exp(2 * features[0].astype(float)) / config.min_fit_brightness**2, 1)
        emulator = fit_polynomial(estimates, parameters, features, weights, subset.sample_count, config)
        # An estimate stops at the end of its range, so the emulator must tolerate a spectrum just past it.
        jitter = rng.normal(0, config.fit_jitter, estimates.shape)
        residuals = features - emulator(estimates + jitter)
        variances, axes = np.linalg.eigh((residuals * weights) @ residuals.T / weights.sum())
        emulator = replace(emulator, coefficients=(axes.T @ emulator.coefficients).astype(np.float32))
        test = FitTest(terrain, axes.T.astype(np.float32), emulator, variances.astype(np.float32), noise_variance)
        statistic = test.compute_statistic(features, estimates)
        scale = float(np.median(statistic))
        if config.max_poor_fit_rate:
            scale = max(scale, float(np.quantile(statistic, 1 - config.max_poor_fit_rate)) / MAX_REDUCED_CHI2)
        # A covariance from n samples in p dimensions understates the distance of a new one.
        scale *= (1 + len(axes) / subset.sample_count) ** 2
        tests.append(
            replace(
                test,
                model_variances=scale * test.model_variances,
                noise_variance=scale * noise_variance,
                birge_threshold=config.birge_threshold,
            )
        )
    return tuple(tests)
