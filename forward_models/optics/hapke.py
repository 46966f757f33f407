"""Hapke's (1993, 2002) reflectance of an intimate mixture of grains much larger than the wavelength."""

from collections.abc import Mapping
from typing import Annotated, Literal

import numpy as np

from forward_models.optics.surface import Grains, Surface
from forward_models.values import PerSample, Physical, Section, Value

# No light is measurable beyond this optical depth, and exp is many times slower where it underflows.
_MAX_OPTICAL_DEPTH = 40
_NEGLIGIBLE_K = 0.01  # below it, k changes the reflection at a grain's surface by less than 2e-5


class Hapke(Section):
    """Reflectance factor = w (p (1 + B) + H(mu0) H(mu) - 1) / (4 (mu0 + mu)).

    The phase function p has a Henyey-Greenstein lobe of the given `asymmetry` (above 0: forward), and its mirror
    image with weight `mirrored`. B is the shadow-hiding opposition effect, of amplitude `opposition`.
    """

    name: Literal["hapke"] = "hapke"
    asymmetry: Annotated[Value, Physical(-0.999, 0.999)] = 0.0
    mirrored: Annotated[Value, Physical(0, 1)] = 0.0
    opposition: Annotated[Value, Physical(0, 10)] = 0.0
    opposition_width: Annotated[Value, Physical(1e-6, 100)] = 0.06

    def __call__(self, surface: Surface) -> np.ndarray:
        albedo = compute_mixture_albedo(surface)
        return self._compute_reflectance(albedo, _compute_gamma(albedo), surface)

    def compute_with_asymmetry(self, surface: Surface, asymmetry: PerSample) -> np.ndarray:
        """Return the reflectance factor with a further `asymmetry` g, applied at every order of scattering.

        The similarity relation treats forward-scattered light as unscattered, which scales the albedo to
        w' = w (1 - g) / (1 - g w). That fails in dark bands, where light is scattered once and keeps its true phase
        function (Nakajima & Tanaka 1988), so that function is blended in with weight sqrt(1 - w'). The result is
        within 10 % of exact radiative transfer for g from -0.2 to 0.6.
        """
        albedo = compute_mixture_albedo(surface)
        scaled_albedo = (1 - asymmetry) * albedo / (1 - asymmetry * albedo)
        gamma = _compute_gamma(scaled_albedo)

        def compute_lobe_excess(geometry: Surface) -> PerSample:
            lobe = compute_henyey_greenstein(asymmetry, -np.cos(np.radians(geometry.phase))) / (1 - asymmetry)
            return (lobe - 1) * self._compute_single_scattering(geometry) * _compute_geometric_factor(geometry)

        reflectance = self._compute_reflectance(scaled_albedo, gamma, surface)
        return reflectance + scaled_albedo * gamma * surface.average(compute_lobe_excess)

    def _compute_reflectance(self, albedo: np.ndarray, gamma: np.ndarray, surface: Surface) -> np.ndarray:
        r0 = 2 / (1 + gamma) - 1

        def compute_anisotropy(geometry: Surface) -> PerSample:
            return (self._compute_single_scattering(geometry) - 1) * _compute_geometric_factor(geometry)

        anisotropy = surface.average(compute_anisotropy)
        if surface.is_albedo:
            # The plane albedo of isotropic scatterers is 1 - gamma H(mu0) (Chandrasekhar 1960).
            mean_h = sum(weight / _compute_inverse_h(mu0, albedo, r0) for weight, mu0 in surface.incident_rays)
            return 1 - gamma * mean_h + albedo * anisotropy
        incident, emergent = (_compute_inverse_h(cosine, albedo, r0) for cosine in surface.cosines)
        return albedo * (_compute_geometric_factor(surface) / (incident * emergent) + anisotropy)

    def _compute_single_scattering(self, geometry: Surface) -> PerSample:
        """Return p (1 + B)."""
        amplitude, width = (self.get_value(key, geometry.parameters) for key in ("opposition", "opposition_width"))
        phase = geometry.phase
        surge = amplitude / (1 + np.tan(np.radians(phase) / 2) / width)
        return self.compute_phase_function(phase, geometry.parameters) * (1 + surge)

    def compute_phase_function(self, phase: PerSample, parameters: Mapping[str, PerSample] | None = None) -> PerSample:
        """Return p at a `phase` angle in degrees. `parameters` has the values of any keys that vary."""
        g, mirrored = (self.get_value(key, parameters or {}) for key in ("asymmetry", "mirrored"))
        cosine = np.cos(np.radians(phase))
        return (1 - mirrored) * compute_henyey_greenstein(g, -cosine) + mirrored * compute_henyey_greenstein(g, cosine)


def _compute_geometric_factor(geometry: Surface) -> PerSample:
    mu0, mu = geometry.cosines
    return 1 / (4 * (mu0 + mu))


def compute_henyey_greenstein(asymmetry: PerSample, cosine: PerSample) -> PerSample:
    """Return (1 - g^2) / (1 - 2 g cosine + g^2)^1.5, where `cosine` is that of the scattering angle."""
    return (1 - asymmetry**2) / (1 - 2 * asymmetry * cosine + asymmetry**2) ** 1.5


def compute_h_function(mu: PerSample, albedo: np.ndarray) -> np.ndarray:
    """Approximate Chandrasekhar's H function to within 1 % (Hapke 2002).

    >>> round(float(compute_h_function(1.0, np.array(0.5))), 2)
    1.25
    """
    return 1 / _compute_inverse_h(mu, albedo, 2 / (1 + _compute_gamma(albedo)) - 1)


def _compute_gamma(albedo: np.ndarray) -> np.ndarray:
    return np.sqrt(np.abs(1 - albedo))  # rounding can take the albedo just above 1


def _compute_inverse_h(mu: PerSample, albedo: np.ndarray, r0: np.ndarray) -> np.ndarray:
    log = np.log((1 + mu) / mu)
    slope, intercept = (np.asarray(term, albedo.dtype) for term in (mu * (1 - mu * log), mu * log / 2))
    return 1 - albedo * (r0 * slope + intercept)


def compute_surface_reflection(n: np.ndarray, k: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the fractions of diffuse light that a grain's surface reflects from outside (Se) and inside (Si)."""
    normal = 1 - 4 * n / ((n + 1) ** 2 + k * k)
    external = 0.0587 + normal * (0.8543 + 0.0870 * normal)
    return external, 1 - (1 - external) / n**2


def compute_grain_albedo(grains: Grains, wavelength_um: np.ndarray) -> np.ndarray:
    """Return the single-scattering albedo of one material: w = Se + (1 - Se)(1 - Si) T / (1 - Si T).

    T = exp(-4 pi k P / wavelength) is the transmission along the mean path P through a grain.
    """
    k = grains.k
    if k.ndim == 2 and k.max() < _NEGLIGIBLE_K:
        k = k.mean(axis=0)  # one row then serves every sample
    external, internal = compute_surface_reflection(grains.n, k)
    n = np.maximum(grains.n, 1)
    depth_per_um = grains.k * (4 * np.pi / wavelength_um * (2 / 3) * (n**2 - (n**2 - 1) ** 1.5 / n))
    escaping = None
    for weight, diameter in grains.list_sizes():
        # T / (1 - Si T) = 1 / (exp(depth) - Si). This loop dominates a simulation, so it works in place.
        term = depth_per_um * diameter
        np.exp(np.minimum(term, _MAX_OPTICAL_DEPTH, out=term), out=term)
        term -= internal
        np.divide(weight, term, out=term)
        escaping = term if escaping is None else np.add(escaping, term, out=term)
    assert escaping is not None  # there is at least one size
    escaping *= (1 - external) * (1 - internal)
    escaping += external
    return escaping


def compute_transmission(depth_per_um: np.ndarray, path_um: PerSample) -> np.ndarray:
    exponent = depth_per_um * -path_um
    return np.exp(np.maximum(exponent, -_MAX_OPTICAL_DEPTH, out=exponent), out=exponent)


def compute_mixture_albedo(surface: Surface) -> np.ndarray:
    """Average the materials' single-scattering albedos, weighted by the cross-sections of their grains."""
    terms = (
        area * compute_grain_albedo(grains, surface.wavelength_um) for grains, area in surface.compute_cross_sections()
    )
    return sum(terms, start=next(terms))
