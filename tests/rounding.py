"""Tolerances for results that differ only by the order of float32 sums."""

import numpy as np

from grsir.model.predictor import BlockPredictor

SAFETY_FACTOR = 4


def estimate_rounding_tolerance(model, spectra):
    """Return the relative tolerance on the layers of `model` for `spectra` (pixel, band).

    A float32 sum of n terms is the exact sum of terms with relative errors of about sqrt(n) * eps (Higham and Mary
    2019), so errors of that size are passed through the model.
    """
    predictor, spectra = BlockPredictor(model), np.asarray(spectra, np.float32)
    errors = np.random.default_rng(0).normal(0, np.sqrt(spectra.shape[1]) * np.finfo(np.float32).eps, spectra.shape)
    exact, perturbed = (predictor.invert(values, {}) for values in (spectra, np.float32(spectra * (1 + errors))))
    with np.errstate(invalid="ignore", divide="ignore"):
        changes = np.abs(perturbed / exact - 1)
    tolerance = SAFETY_FACTOR * changes[np.isfinite(changes)].max()
    assert tolerance < 0.01, "The model amplifies rounding errors."
    return tolerance
