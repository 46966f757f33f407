"""The absorption index of a material, from one reflectance spectrum of grains of known size."""

import numpy as np

from forward_models.materials.constants import DEFAULT_GRAIN_UM, DEFAULT_N, Constants
from forward_models.optics.surface import Grains, ReflectanceModel, Surface


def derive_k(
    model: ReflectanceModel, sample: Constants, wavelength_um: np.ndarray, reflectance: np.ndarray
) -> np.ndarray:
    """Return the k at which `model` gives the sample's reflectance, or NaN where none does.

    Reflectance falls as k grows, until the grains are opaque; at far larger k it rises again. The root is sought on
    the falling branch, by bisection at all wavelengths at once.
    """
    diameter = sample.grain_um or DEFAULT_GRAIN_UM
    n = np.full(wavelength_um.shape, sample.n or DEFAULT_N)

    def compute_reflectance(k: np.ndarray) -> np.ndarray:
        grains = {"sample": Grains(n, k, 1.0, 1.0, diameter)}
        return np.ravel(model(Surface(wavelength_um, grains, sample.incidence, sample.emergence)))

    opaque = np.minimum(20 * wavelength_um / (4 * np.pi * diameter), 0.2)
    low, high = np.log(opaque) - 35, np.log(opaque)
    for _ in range(45):
        middle = (low + high) / 2
        too_bright = compute_reflectance(np.exp(middle)) > reflectance
        low, high = np.where(too_bright, middle, low), np.where(too_bright, high, middle)
    # Noise may put a transparent or an opaque sample slightly outside the range that any k gives.
    return np.where(np.abs(compute_reflectance(np.exp(high)) - reflectance) < 0.02, np.exp(high), np.nan)
