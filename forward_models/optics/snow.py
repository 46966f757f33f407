"""The reflectance and albedo of deep snow, by asymptotic radiative transfer (Kokhanovsky & Breon 2012)."""

from typing import Annotated, Literal

import numpy as np

from forward_models.optics.hapke import compute_transmission
from forward_models.optics.surface import Surface
from forward_models.values import PerSample, Physical, Section, Value

_ABSORPTION_LENGTH = 13  # of natural snow, in optical diameters

# What 1 ppm of soot adds to the absorption of ice, per um, at 1 um. Soot absorbs 7.5 m2/g at 0.55 um, and in inverse
# proportion to wavelength (Bond & Bergstrom 2006). Refraction enhances the absorption of ice, but not of soot, by 1.6.
_SOOT_ABSORPTION = 0.917 * 7.5 * 0.55 / 1.6 * 1e-6


class Snow(Section):
    """Reflectance factor = R0 exp(-y K(mu0) K(mu) / R0), with y = sqrt(13 D a), for weakly absorbing grains.

    D is the optical diameter, a = 4 pi k / wavelength, and K(x) = 3 (1 + 2x) / 7. R0 is the reflectance of
    non-absorbing snow. The plane albedo is exp(-y K(mu0)), and the spherical albedo exp(-y). `soot_ppm`, by mass,
    stands for any dark impurity.
    """

    name: Literal["snow"] = "snow"
    soot_ppm: Annotated[Value, Physical(0, 1000, "Give parts per million by mass", "ppm")] = 0.0

    def __call__(self, surface: Surface) -> np.ndarray:
        wavelength = surface.wavelength_um
        soot = self.get_value("soot_ppm", surface.parameters) * _SOOT_ABSORPTION / wavelength
        terms = (
            np.sqrt(grains.k * (4 * np.pi / wavelength) + soot)
            * sum(weight * (_ABSORPTION_LENGTH * diameter) ** 0.5 for weight, diameter in grains.list_sizes(area))
            for grains, area in surface.compute_cross_sections()
        )
        y = sum(terms, start=next(terms))
        mu0, mu = surface.cosines
        if surface.is_albedo:
            return compute_transmission(y, _compute_escape(mu0) if surface.quantity == "plane_albedo" else 1.0)
        scattering_angle = 180 - surface.phase
        phase_function = 11.1 * np.exp(-0.087 * scattering_angle) + 1.1 * np.exp(-0.014 * scattering_angle)
        r0 = (1.247 + 1.186 * (mu0 + mu) + 5.157 * mu0 * mu + phase_function) / (4 * (mu0 + mu))
        return r0 * compute_transmission(y, _compute_escape(mu0) * _compute_escape(mu) / r0)


def _compute_escape(mu: PerSample) -> PerSample:
    return 3 / 7 * (1 + 2 * mu)
