"""The input of a reflectance model: grains, and the geometry under which they are observed."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from forward_models.values import PerSample

ANGLES = ("incidence", "emergence")

Quantity = Literal["reflectance", "plane_albedo", "spherical_albedo"]
"""The reflectance factor; its mean over the emergent hemisphere; and the mean of that under a diffuse sky."""

Rays = Sequence[tuple[float, PerSample]]
"""Directions, each as its fraction of the flux and the cosine of its angle from the normal."""


def build_gauss_rule(count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the nodes and weights of Gauss-Legendre quadrature on [0, 1]."""
    nodes, weights = np.polynomial.legendre.leggauss(count)
    return (nodes + 1) / 2, weights / 2


_DIFFUSE_RAYS: Rays = [(2 * float(mu * weight), float(mu)) for mu, weight in zip(*build_gauss_rule(6), strict=True)]
_AZIMUTHS = np.arange(15, 180, 30)  # the midpoint rule


@dataclass(frozen=True, eq=False)
class Grains:
    """One material. `n` and `k` have a value for each wavelength, and `fraction` is by mass.

    `spread` is the size distribution: each size's fraction of the cross-section, and its ratio to `diameter_um`.
    """

    n: np.ndarray
    k: np.ndarray
    density: PerSample
    fraction: PerSample
    diameter_um: PerSample
    spread: Sequence[tuple[PerSample, PerSample]] = ((1.0, 1.0),)

    def list_sizes(self, weight: PerSample = 1.0) -> list[tuple[PerSample, PerSample]]:
        """Return each size's part of `weight`, and its diameter."""
        return [(weight * fraction, ratio * self.diameter_um) for fraction, ratio in self.spread]


@dataclass(frozen=True, eq=False)
class Surface:
    """A batch of intimate mixtures and their geometry. `parameters` holds every quantity that varies, by name.

    `quantity` is what the model must return. An albedo ignores the angles that it integrates over.
    """

    wavelength_um: np.ndarray
    grains: Mapping[str, Grains]
    incidence: PerSample
    emergence: PerSample
    azimuth: PerSample = 90.0
    parameters: Mapping[str, PerSample] = field(default_factory=dict)
    quantity: Quantity = "reflectance"

    def compute_cross_sections(self) -> list[tuple[Grains, PerSample]]:
        """Return each material with its fraction of the cross-section, proportional to mass / (density x diameter)."""
        areas = [grains.fraction / (grains.density * grains.diameter_um) for grains in self.grains.values()]
        total = sum(areas)
        return [(grains, area / total) for grains, area in zip(self.grains.values(), areas, strict=True)]

    @property
    def cosines(self) -> tuple[PerSample, PerSample]:
        """The cosines of the incidence and the emergence, mu0 and mu."""
        return np.cos(np.radians(self.incidence)), np.cos(np.radians(self.emergence))

    @property
    def phase(self) -> PerSample:
        """The angle between Sun and observer. An azimuth of 0 puts both on the same side."""
        i, e = np.radians(self.incidence), np.radians(self.emergence)
        cosine = np.cos(i) * np.cos(e) + np.sin(i) * np.sin(e) * np.cos(np.radians(self.azimuth))
        return np.degrees(np.arccos(np.clip(cosine, -1, 1)))

    @property
    def is_albedo(self) -> bool:
        return self.quantity != "reflectance"

    @property
    def incident_rays(self) -> Rays:
        return _DIFFUSE_RAYS if self.quantity == "spherical_albedo" else [(1.0, self.cosines[0])]

    @property
    def emergent_rays(self) -> Rays:
        return _DIFFUSE_RAYS if self.is_albedo else [(1.0, self.cosines[1])]

    def average(self, function: Callable[["Surface"], PerSample]) -> PerSample:
        """Return the mean of a function of the geometry over the directions that `quantity` integrates over.

        The function receives all the directions at once, on leading axes before (sample, wavelength).
        """
        if not self.is_albedo:
            return function(self)
        weights, cosines = np.array(_DIFFUSE_RAYS, np.float32).T
        angles = np.degrees(np.arccos(cosines))
        azimuth = _AZIMUTHS.astype(np.float32).reshape(-1, 1, 1)
        nodes = replace(self, emergence=angles.reshape(-1, 1, 1, 1), azimuth=azimuth, quantity="reflectance")
        flux = weights.reshape(-1, 1, 1, 1) / azimuth.size
        if self.quantity == "spherical_albedo":
            nodes = replace(nodes, incidence=angles.reshape(-1, 1, 1, 1, 1))
            flux = flux * weights.reshape(-1, 1, 1, 1, 1)
        terms = flux * function(nodes) * np.ones_like(azimuth)
        return terms.sum(axis=tuple(range(terms.ndim - 2)))


ReflectanceModel = Callable[[Surface], np.ndarray]
"""Returns reflectance factors that broadcast to (samples, wavelengths)."""
