"""Synthetic out-of-distribution spectra, from which the classifier learns to reject (outlier exposure)."""

from dataclasses import replace

import numpy as np

from forward_models.observation.errors import sample_smooth_functions
from grsir.learn.dataset import TrainingSet

# The generative model of a surface that is not the database's: a smooth continuum with Gaussian absorption bands.
_LOG_BRIGHTNESS_RANGE = (-2.0, 1.0)  # relative to the database's mean
_MAX_CONTINUUM_DEVIATION = 0.7**2  # of its logarithm
_MAX_BAND_COUNT = 6
_LOG_RELATIVE_WIDTH_RANGE = (np.log(1 / 300), np.log(1 / 8))  # of the spectral range
_LOG_DEPTH_RANGE = (np.log(0.02), 0.5)
# Hydrated minerals are the surfaces most often taken for ice, so a third of the spectra have their bands: those of
# water and hydroxyl, with the commonest repeated.
_MINERAL_BANDS_UM = (1.43, 1.43, 1.93, 1.93, 1.93, 2.2, 2.3, 2.42)
_MINERAL_CENTRE_DEVIATION_UM, _MINERAL_WIDTH_RANGE_UM = 0.02, (0.015, 0.08)
_REFERENCE_COUNT, _QUERY_COUNT = 1500, 500  # spectra that measure how near the training set's shapes are to each other


def sample_outliers(dataset: TrainingSet, basis: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Return about `count` augmented spectra whose scores on `basis` are unlike any of `dataset`'s."""
    spectra = _sample_surfaces(dataset, count // 2, rng)
    spectra = spectra[_mark_dissimilar(dataset, spectra, basis, rng)]
    if not len(spectra):
        return spectra
    outliers = replace(dataset.take(np.full(len(spectra), dataset.rows[0])), spectra=spectra)
    return np.vstack([outliers.sample_batch(count // 2, rng, heavy=heavy).spectra for heavy in (False, True)])


def _sample_surfaces(dataset: TrainingSet, count: int, rng: np.random.Generator) -> np.ndarray:
    wavelength, span = dataset.wavelength.astype(np.float32), float(np.ptp(dataset.wavelength))
    deviation = _MAX_CONTINUUM_DEVIATION * rng.random((count, 1), np.float32) ** 2
    log_shape = deviation * sample_smooth_functions(wavelength, span / 2, count, rng)
    band_counts = rng.integers(-1, _MAX_BAND_COUNT + 1, count)  # a quarter have none
    for band in range(_MAX_BAND_COUNT):
        rows = np.flatnonzero(band < band_counts)
        centre = rng.uniform(wavelength[0], wavelength[-1], len(rows))
        width = span * np.exp(rng.uniform(*_LOG_RELATIVE_WIDTH_RANGE, len(rows)))
        is_mineral = rows % 3 == 0
        centre[is_mineral] = rng.normal(rng.choice(_MINERAL_BANDS_UM, is_mineral.sum()), _MINERAL_CENTRE_DEVIATION_UM)
        width[is_mineral] = rng.uniform(*_MINERAL_WIDTH_RANGE_UM, is_mineral.sum())
        log_depth = rng.uniform(*_LOG_DEPTH_RANGE, len(rows))
        centres, widths, log_depths = np.array([centre, width, log_depth], np.float32)[..., None]
        log_shape[rows] -= np.exp(log_depths - np.minimum(0.5 * np.square((wavelength - centres) / widths), 30))
    brightness = dataset.spectra[dataset.rows].mean() * np.exp(rng.uniform(*_LOG_BRIGHTNESS_RANGE, (count, 1)))
    continuum = np.repeat(brightness.astype(np.float32), len(wavelength), axis=1)
    if dataset.background is not None:
        continuum[::2] = rng.dirichlet(np.ones(len(dataset.background)), len(continuum[::2])) @ dataset.background
    return continuum * np.exp(log_shape)


def _mark_dissimilar(
    dataset: TrainingSet, spectra: np.ndarray, basis: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Mark the spectra whose shape is further from every training spectrum than those are from each other.

    A recipe may itself hold a featureless surface, and that must never be labelled as out of distribution.
    """

    def compute_shapes(values: np.ndarray) -> np.ndarray:
        scores = values @ basis.T
        return scores / (np.linalg.norm(scores, axis=1, keepdims=True) + 1e-20)

    batch = dataset.sample_batch(
        _QUERY_COUNT + _REFERENCE_COUNT, rng, band_error_scale=0, noise=False, ground_share=None
    )
    queries, references = np.split(compute_shapes(batch.spectra), [_QUERY_COUNT])
    typical_similarity = np.quantile((queries @ references.T).max(axis=1), 0.25)
    return (compute_shapes(spectra) @ references.T).max(axis=1) < typical_similarity
