"""Band importance: the fraction of each estimate's variation that enters through each band."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from grsir.io.storage.output import PathLike
from grsir.model.model import Model
from grsir.model.storage import load_model

if TYPE_CHECKING:
    import pandas as pd

_GAUSSIAN_SAMPLE_COUNT = 1000
_MIN_SAMPLE_COUNT = 20
_RELATIVE_STEP = 0.02  # of a projection's standard deviation: far above float32 rounding, and still linear


def compute_band_importance(model: Model | PathLike) -> pd.DataFrame:
    """Return the importance of each band (rows, by wavelength in um) for each parameter (columns, which sum to 1).

    For an estimate y of a spectrum x, var(y) = sum over bands j of (dy/dx_j) cov(x_j, y), to first order (Pratt 1987).
    A band's importance is the absolute value of its term, as a fraction of them all. It is large only if the model
    weights the band and the band responds to the parameter. ``table[name].nlargest(10)`` ranks the bands.
    """
    import pandas as pd

    model = load_model(model)
    index = pd.Index(model.bands.wavelength, name="wavelength")
    return pd.DataFrame(estimate_band_importance(model)[0].T, index, pd.Index(model.names, name="parameter"))


def rank_bands(model: Model, count: int = 6) -> dict[str, list[float]]:
    """Return, for each parameter, the wavelengths of its `count` most important bands, in descending importance."""
    order = np.argsort(-estimate_band_importance(model)[0], axis=1)[:, :count]
    return dict(zip(model.names, model.bands.wavelength[order].tolist(), strict=True))


def estimate_band_importance(model: Model) -> tuple[np.ndarray, np.ndarray]:
    """Return the importance, and the mean spectrum of each parameter's terrain. Both are (parameter, band)."""
    spectra, is_on_terrain = _sample_spectra(model)
    geometry = {name: np.full(len(spectra), np.mean(span), np.float32) for name, span in model.angles.items()}
    projections = model.link.project(spectra)
    estimates = model.link(projections, geometry).estimate
    # The link is linear in the spectrum up to its projections, so only those need finite differences.
    steps = _RELATIVE_STEP * projections.std(axis=1) + np.float32(1e-12)
    shifted = [model.link(projections + step[:, None], geometry).estimate for step in np.diag(steps)]
    slopes = (np.array(shifted) - estimates) / steps[:, None, None]  # (projection, parameter, spectrum)

    importance, mean_spectra = np.zeros((2, len(estimates), spectra.shape[1]))
    for index, rows in enumerate(is_on_terrain):
        mean_spectra[index] = spectra[rows].mean(axis=0)
        gradient = slopes[:, index, rows].mean(axis=1) @ model.link.directions
        terms = np.abs(gradient * (estimates[index, rows] @ (spectra[rows] - mean_spectra[index])))
        importance[index] = terms / (terms.sum() or 1)
    return importance, mean_spectra


def _sample_spectra(model: Model) -> tuple[np.ndarray, np.ndarray]:
    """Return spectra (spectrum, band) like the training set's, and a mask (parameter, spectrum) of each terrain."""
    if "spectra" in model.held_out:
        spectra = model.held_out["spectra"].T.astype(np.float32)
        is_on_terrain = np.isfinite(model.held_out["truth"][:, : len(spectra)])
        return spectra, is_on_terrain | (is_on_terrain.sum(axis=1, keepdims=True) < _MIN_SAMPLE_COUNT)
    # Formats 1 and 2 store only the mean and the precision matrix of the training spectra.
    normal_draws = np.random.default_rng(0).standard_normal((len(model.imputer.mean), _GAUSSIAN_SAMPLE_COUNT))
    spectra = model.imputer.mean + np.linalg.solve(np.linalg.cholesky(model.imputer.precision).T, normal_draws).T
    return spectra.astype(np.float32), np.ones((len(model.parameters), len(spectra)), bool)
