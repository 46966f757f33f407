"""The albedo of a powder modelled as a stack of plates (Shkuratov et al. 1999)."""

from typing import Annotated, Literal

import numpy as np

from forward_models.optics.hapke import compute_transmission
from forward_models.optics.surface import Grains, Surface
from forward_models.values import Physical, Section, Value


class Shkuratov(Section):
    """A one-dimensional model: it has no angles, and serves as both reflectance factor and albedo.

    `filling` is the volume fraction of the grains. A grain's diameter is taken as the path length between two internal
    reflections.
    """

    name: Literal["shkuratov"] = "shkuratov"
    filling: Annotated[Value, Physical(1e-4, 1)] = 0.3

    def __call__(self, surface: Surface) -> np.ndarray:
        volume = sum(grains.fraction / grains.density for grains in surface.grains.values())
        filling = self.get_value("filling", surface.parameters)
        back, forward = 0 * filling, 1 - filling
        for grains in surface.grains.values():
            weight = filling * grains.fraction / grains.density / volume
            grain_back, grain_forward = _compute_grain_scattering(grains, surface.wavelength_um)
            back, forward = back + weight * grain_back, forward + weight * grain_forward
        z = np.maximum((1 + back**2 - forward**2) / (2 * back), 1)
        return z - np.sqrt(z**2 - 1)


def _compute_grain_scattering(grains: Grains, wavelength_um: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the fractions of light that one grain scatters backward and forward."""
    # The model's fits to the Fresnel integrals turn negative below n = 1, which strong bands reach.
    n = np.maximum(grains.n, 1)
    external = ((n - 1) / (n + 1)) ** 2 + 0.05
    external_back = np.minimum(0.28 * n - 0.20, 1) * external
    internal = np.minimum(1.04 - 1 / n**2, 0.999)
    depth_per_um = grains.k * (4 * np.pi / wavelength_um)
    direct = escaping = np.zeros((), depth_per_um.dtype)
    for weight, diameter in grains.list_sizes():
        transmitted = compute_transmission(depth_per_um, diameter)
        weighted = weight * transmitted
        direct, escaping = direct + weighted, escaping + weighted / (1 - internal * transmitted)
    # Light that is reflected inside the grain leaves equally in both directions.
    half_entering = (1 - external) * (1 - internal) / 2
    back = external_back + half_entering * (escaping - direct)
    return back, external - external_back + half_entering * (escaping + direct)
