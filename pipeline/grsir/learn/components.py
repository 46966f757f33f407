"""The principal components of the training spectra, which the indices and the classifier share."""

import numpy as np

from grsir.learn.dataset import TrainingSet
from grsir.model.classifier import SKETCH_COUNT

_MIN_RESIDUAL_VARIANCE = 0.02  # limits the gain on a band that the components fit almost exactly


class Components:
    """The uncentred principal axes of the spectra, with each band divided by its error.

    The first axis is then the mean spectrum's, so the first score measures brightness. The spectra are augmented only
    with errors that many bands share.
    """

    def __init__(self, dataset: TrainingSet, rng: np.random.Generator) -> None:
        config, labelled = dataset.config, dataset.select_labelled()
        self.weights = 1 / dataset.compute_band_error()
        if dataset.atmosphere is not None and dataset.augmentation.physics and any(dataset.augmentation.atmosphere):
            self.weights[dataset.atmosphere < config.min_transmittance] = 0
        # Terrains with parameters count for more than confuser classes.
        batches = (
            subset.sample_batch(config.component_draws // 2, rng, band_error_scale=0, noise=False)
            for subset in (dataset, labelled)
        )
        weighted = np.vstack([batch.spectra for batch in batches]) * self.weights
        eigenvalues, axes = np.linalg.eigh(weighted.T @ weighted / len(weighted))
        rank = np.count_nonzero(self.weights)
        self.eigenvalues, self.axes = eigenvalues[::-1][:rank], axes.T[::-1][:rank]
        self.mean_brightness = float((weighted @ self.axes[0]).mean())
        count = config.component_count if len(dataset.group_parameters()) == 1 else config.multi_terrain_component_count
        self.count: int = min(count, int(rank), max(3, dataset.sample_count // config.min_samples_per_component))

    def get_basis(self, count: int | None = None) -> np.ndarray:
        """Return (component, band), which gives a spectrum's scores. The mean spectrum's first score is 1."""
        return (self.axes[: count or self.count] * self.weights / self.mean_brightness).astype(np.float32)

    def build_projection(self, rng: np.random.Generator) -> np.ndarray:
        """Return the projection of a `SurfaceClassifier`: the basis, and then sketches of its residual."""
        band_count = len(self.weights)
        count = min(self.count, max(2, 2 * len(self.axes) // 3))  # a short spectrum must keep some residual
        # Wiener filter: a component absorbs only as much as its variance, beside the bands' errors, makes likely.
        axes, eigenvalues = self.axes[:count], np.maximum(self.eigenvalues[:count], 0)
        residual = np.eye(band_count) - axes.T * (eigenvalues / (1 + eigenvalues)) @ axes
        # A band of high leverage leaves less residual, so each is scaled back to the size of its error.
        residual /= np.sqrt(np.maximum(residual.diagonal(), _MIN_RESIDUAL_VARIANCE))[:, None]
        # Each band falls in only one sketch, so a single outlying band cannot cancel.
        buckets = np.arange(band_count) % SKETCH_COUNT == np.arange(SKETCH_COUNT)[:, None]
        sketches = buckets * rng.choice([-1, 1], band_count) @ residual * self.weights / np.linalg.norm(self.weights)
        return np.vstack([self.get_basis(count), sketches]).astype(np.float32)
