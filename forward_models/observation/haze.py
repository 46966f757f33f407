"""The dust aerosol of Mars, after Wolff et al. (2009)."""

import numpy as np

from forward_models.optics.scattering_layer import LayerOptics, compute_layer_optics
from forward_models.optics.surface import Surface
from forward_models.values import PerSample

_ASYMMETRY = 0.7
_WAVELENGTH_UM = (1, 1.5, 2, 2.5, 2.75, 3, 3.25, 3.5, 4.2)
_ALBEDO = (0.97, 0.97, 0.97, 0.97, 0.89, 0.80, 0.88, 0.93, 0.94)
_ALBEDO_RANGE = (min(_ALBEDO), max(_ALBEDO))
# Extinction, relative to that at 1 um, for effective radii of 1.5 um and 1 um.
_COARSE_EXTINCTION = (1, 1.04, 1.01, 0.93, 0.86, 0.82, 0.80, 0.74, 0.57)
_FINE_EXTINCTION = (1, 0.95, 0.81, 0.64, 0.56, 0.53, 0.48, 0.41, 0.28)
_BLOCK_SIZE = 60_000  # values at a time, so that the temporaries stay in cache


def add_haze(spectra: np.ndarray, depth: PerSample, geometry: Surface, fineness: PerSample = 0.0) -> np.ndarray:
    """Return `spectra` (sample, channel) as observed through dust of optical `depth` at 1 um.

    `fineness` interpolates the effective radius, from 1.5 um at 0 to 1 um at 1.
    """
    layers = [
        compute_layer_optics(
            depth * (coarse + fineness * (fine - coarse)),
            np.array([albedo], np.float32),
            _ASYMMETRY,
            geometry,
            _ALBEDO_RANGE,
        )
        for albedo, coarse, fine in zip(_ALBEDO, _COARSE_EXTINCTION, _FINE_EXTINCTION, strict=True)
    ]
    terms = [
        np.hstack([np.broadcast_to(column, (len(spectra), 1)) for column in term], dtype=np.float32)
        for term in zip(*layers, strict=True)
    ]
    # Dust has no narrow bands, so its optics are interpolated between these wavelengths, and constant outside them.
    identity = np.eye(len(layers))
    weights = np.array([np.interp(geometry.wavelength_um, _WAVELENGTH_UM, row) for row in identity], np.float32)
    result, step = np.empty(spectra.shape, spectra.dtype), max(_BLOCK_SIZE // spectra.shape[1], 1)
    for start in range(0, len(spectra), step):
        rows = slice(start, start + step)
        result[rows] = LayerOptics(*(term[rows] @ weights for term in terms)).add_substrate(spectra[rows])
    return result
