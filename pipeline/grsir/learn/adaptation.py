"""Fitting the augmentation of a look-up table to the user's unlabelled spectra.

The default perturbations are sized for orbital data. The residuals that a local linear fit in the table leaves of the
user's spectra show how large their errors really are, and what shape they have.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from grsir.core.bands import can_resample, match_bands, resample
from grsir.core.cube import Bands
from grsir.io.cubes.survey import sample_input
from grsir.learn.augmentation import AugmentationConfig
from grsir.learn.dataset import TrainingSet
from grsir.learn.neighbours import find_nearest_rows


class Adaptation(NamedTuple):
    scale: float  # the factor on the default perturbations
    residual_factor: np.ndarray  # see `TrainingSet`
    spectrum_count: int


def load_scene(source: Any, bands: Bands, max_count: int) -> np.ndarray:
    """Return up to `max_count` complete spectra of a cube or table, on `bands`."""
    if isinstance(source, Bands):
        return np.empty((0, len(bands.wavelength)), np.float32)
    source_bands, values = sample_input(source)
    if ((indices := match_bands(bands, source_bands)) >= 0).all():
        values = values[:, indices]
    else:
        values = np.where(can_resample(source_bands, bands), resample(values, source_bands, bands), np.nan)
    values = values[np.isfinite(values).all(axis=1)]
    return values[:: 1 + len(values) // max_count].astype(np.float32)


def fit_adaptation(
    table: TrainingSet, randomized: TrainingSet, scene: np.ndarray, rng: np.random.Generator
) -> Adaptation | None:
    """Compare the residuals of `scene` with those of `randomized`, which has the default augmentation.

    Return None if the scene has too few spectra, or is so unlike the table that it must not be learnt as normal.
    """
    config = table.config
    if len(scene) < config.min_scene_spectra or len(table) < config.min_holdout_samples:
        return None
    augmented = randomized.sample_batch(config.max_scene_spectra, rng).spectra
    residuals = _compute_local_residuals(table, np.vstack([scene, augmented]))
    scene_norms, default_norms = np.split(np.linalg.norm(residuals, axis=1), [len(scene)])
    ratio = float(np.median(scene_norms) / np.median(default_norms))
    if ratio > config.max_residual_ratio:
        return None
    # Other surfaces in the scene are outliers, and not errors of the model.
    residuals = residuals[: len(scene)][scene_norms <= config.max_residual_outlier * np.median(scene_norms)]
    _, singular_values, axes = np.linalg.svd(residuals / np.sqrt(len(residuals)), full_matrices=False)
    factor = config.residual_scale * singular_values[: config.residual_rank, None] * axes[: config.residual_rank]
    scale = float(np.clip(config.artefact_scale * ratio, config.min_augmentation_scale, 1))
    return Adaptation(scale, factor.astype(np.float32), len(scene))


def scale_augmentation(augmentation: AugmentationConfig, scale: float, fixed_keys: set[str]) -> AugmentationConfig:
    """Scale the perturbations that the residuals measure, apart from those that the user has set."""
    keys = {"tilt", "shift", "constants", "physics"} - fixed_keys  # a gain leaves almost no residual
    return replace(augmentation, **{key: scale * getattr(augmentation, key) for key in keys})


def describe_augmentation(augmentation: AugmentationConfig, noise: float, adaptation: Adaptation | None) -> str:
    """Return one line that says what was applied."""
    sizes = {"noise": noise} | {
        key: getattr(augmentation, key) for key in ("gain", "tilt", "shift", "constants", "physics")
    }
    line = "Augmentation: " + ", ".join(f"{key} {size:.2g}" for key, size in sizes.items() if size)
    if adaptation is None:
        return f"{line}."
    return f"{line}, and the residuals of {adaptation.spectrum_count} of your spectra, which set those sizes."


def _compute_local_residuals(table: TrainingSet, spectra: np.ndarray) -> np.ndarray:
    """Return what the leading principal components of each spectrum's nearest rows of `table` leave of it."""
    config, references = table.config, table.spectra[table.rows]
    residuals = np.empty_like(spectra)
    for row, nearest in enumerate(find_nearest_rows(references, spectra, config.local_neighbour_count)):
        neighbours = references[nearest] - (centre := references[nearest].mean(axis=0))
        _, vectors = np.linalg.eigh(neighbours @ neighbours.T)  # the Gram matrix is smaller than the covariance
        axes = vectors[:, -min(config.local_component_count, spectra.shape[1] // 3) :].T @ neighbours
        axes /= np.linalg.norm(axes, axis=1, keepdims=True) + 1e-20
        residuals[row] = (spectra[row] - centre) - axes @ (spectra[row] - centre) @ axes
    return residuals
