"""Training the classifier on terrains and synthetic outliers, with a log inflation of the link's error scale."""

from dataclasses import replace
from functools import partial

import numpy as np

from grsir.learn.dataset import AugmentedBatch, TrainingSet
from grsir.learn.mlp import InputWhitener, fit_network
from grsir.learn.outliers import sample_outliers
from grsir.model.classifier import (
    REJECT_CLASS_COUNT,
    SKETCH_COUNT,
    SurfaceClassifier,
    build_classifier_features,
    compute_misfit,
)
from grsir.model.links import Link
from grsir.model.mlp import evaluate_network

_OUTLIER_CLASS, _MIXED_PIXEL_CLASS = range(REJECT_CLASS_COUNT)
_MAX_LOG_SQUARED_ERROR = 3.0  # clips the gradient of a gross error


def fit_classifier(
    dataset: TrainingSet, projection: np.ndarray, link: Link, rng: np.random.Generator
) -> SurfaceClassifier:
    """Fit one network for the class of a spectrum and for the factor by which `link`'s error exceeds its scale."""
    config, terrain_count = dataset.config, int(dataset.terrain.max()) + 1
    class_count, (min_size, max_size) = REJECT_CLASS_COUNT + terrain_count, config.classifier_draws
    size = int(np.clip(min(2 * len(dataset), config.max_batch_values // len(dataset.wavelength)), min_size, max_size))
    ordinary, heavy = dataset.sample_batch(size, rng), dataset.sample_batch(size, rng, heavy=True)
    outliers = sample_outliers(dataset, projection[:-SKETCH_COUNT], int(config.outlier_fraction * size), rng)
    projections = np.hstack([projection @ spectra.T for spectra in (ordinary.spectra, heavy.spectra, outliers)])
    typical_misfit = float(np.quantile(compute_misfit(projections[:, :size]), config.typical_misfit_quantile))
    features, misfit = build_classifier_features(projections, typical_misfit)

    heavy_labels = np.where(heavy.is_mixed_pixel, _MIXED_PIXEL_CLASS, REJECT_CLASS_COUNT + heavy.terrain)
    labels = np.concatenate(
        [REJECT_CLASS_COUNT + ordinary.terrain, heavy_labels, np.full(len(outliers), _OUTLIER_CLASS)]
    )
    errors = np.hstack([compute_standardized_errors(link, batch) for batch in (ordinary, heavy)])
    log_errors = np.pad(np.log(np.abs(errors) + 1e-3), [(0, 0), (0, len(outliers))], constant_values=np.nan)
    has_error = np.isfinite(log_errors)
    whitener = InputWhitener(features[:, :size], unrelated_rows=[0, len(features) - 1])
    targets = [
        labels == np.arange(class_count)[:, None],
        np.nan_to_num(log_errors),
        config.inflation_loss_weight * has_error,
    ]
    table = np.ascontiguousarray(np.vstack([whitener(features), *targets]).T, np.float32)

    def sample_batch() -> tuple[np.ndarray, np.ndarray]:
        rows = table.take(rng.integers(len(table), size=config.classifier.batch_size), axis=0).T.copy()
        return rows[: len(features)], rows[len(features) :]

    network = replace(config.classifier, step_count=int(config.classifier.step_count * np.sqrt(size / max_size)))
    gradient, output_count = partial(compute_loss_gradient, class_count), class_count + len(errors)
    layers = fit_network(sample_batch, len(features), output_count, gradient, network, dataset.sample_count, rng)
    layers = whitener.fold_into(layers)

    outputs = evaluate_network(layers, features[:, :size])
    # A typical spectrum keeps the link's error scale.
    layers[-1][class_count:, -1] -= np.nanmedian(np.where(has_error[:, :size], outputs[class_count:], np.nan), axis=1)
    layers[-1][class_count:] *= config.inflation_power
    margins = outputs[:REJECT_CLASS_COUNT] - outputs[REJECT_CLASS_COUNT:class_count].max(axis=0)
    thresholds = [
        [np.quantile(margin[ordinary.terrain == code], 1 - rate) for code in range(terrain_count)]
        for margin, rate in zip(margins, config.false_rejection_rates, strict=True)
    ]
    largest_sketch = np.abs(projections[-SKETCH_COUNT:, :size]).max(axis=0)
    return SurfaceClassifier(
        projection,
        layers,
        terrain_count,
        logit_thresholds=np.maximum(thresholds, config.min_logit_threshold).astype(np.float32),
        min_inflation=config.min_inflation,
        typical_misfit=typical_misfit,
        max_misfit=float(np.quantile(misfit[size : 2 * size], config.max_misfit_quantile)),
        outlier_threshold=config.outlier_threshold_factor
        * float(np.quantile(largest_sketch, config.typical_misfit_quantile)),
    )


def compute_loss_gradient(class_count: int, outputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Return the gradient of the cross-entropy, plus a weighted Gaussian negative log-likelihood of the errors.

    `outputs` has the logits and the log inflations. `targets` has the one-hot labels, the log standardised errors, and
    the weights of those errors.
    """
    gradient = np.empty_like(outputs)
    logits, log_errors, weights = outputs[:class_count], targets[class_count : len(outputs)], targets[len(outputs) :]
    odds = np.exp(np.maximum(logits - logits.max(axis=0), -30))  # denormal numbers are slow
    np.subtract(odds / odds.sum(axis=0), targets[:class_count], out=gradient[:class_count])
    squared_errors = np.exp(np.minimum(2 * (log_errors - outputs[class_count:]), _MAX_LOG_SQUARED_ERROR))
    np.multiply(weights, 1 - squared_errors, out=gradient[class_count:])
    return gradient


def compute_standardized_errors(link: Link, batch: AugmentedBatch) -> np.ndarray:
    """Return each target's error over the link's error scale, (parameter, draw). It is NaN on another terrain."""
    prediction = link(link.project(batch.spectra), batch.geometry)
    return (np.clip(prediction.estimate, 0, 1) - batch.truth.T) / prediction.error_scale
