"""A transparent slab of ice on a Lambertian substrate."""

import numpy as np

from forward_models.optics.hapke import compute_transmission
from forward_models.optics.surface import Rays, Surface, build_gauss_rule
from forward_models.values import PerSample

_GAUSS_RULE = np.column_stack(build_gauss_rule(4)).tolist()


def compute_slab_reflectance(
    substrate: np.ndarray, n: np.ndarray, k: np.ndarray, thickness_um: PerSample, geometry: Surface
) -> np.ndarray:
    """Return the reflectance factor of a slab of index n + ik on ground of reflectance `substrate`.

    R = (1 - F(i)) (1 - F(e)) exp(-d / m0 - d / m) A / (n^2 (1 - A r)), where d = 4 pi k thickness / wavelength, F is
    the Fresnel reflectance, m0 and m are the refracted cosines, and r is the fraction of the substrate's light that
    the top of the slab returns to it. An albedo includes the specular reflection, and a reflectance factor does not.
    """
    n = np.maximum(n, 1.001)  # it falls below 1 only in opaque bands
    depth = k * (4 * np.pi / geometry.wavelength_um) * thickness_um
    down, up = (_compute_crossing(depth, n, rays) for rays in (geometry.incident_rays, geometry.emergent_rays))
    reflectance = down * up * substrate / (n**2 * (1 - np.minimum(substrate, 1) * _compute_returned(depth, n)))
    if geometry.is_albedo:
        reflectance = reflectance + sum(weight * _refract(mu, n)[0] for weight, mu in geometry.incident_rays)
    return np.where(np.greater(thickness_um, 0), reflectance, substrate)


def _compute_crossing(depth: np.ndarray, n: np.ndarray, rays: Rays) -> np.ndarray:
    """Return the fraction of the flux in `rays` that crosses the top surface and the slab."""
    refracted = ((weight, *_refract(mu, n)) for weight, mu in rays)
    terms = (weight * (1 - fresnel) * compute_transmission(depth, 1 / cosine) for weight, fresnel, cosine in refracted)
    return sum(terms, start=next(terms))


def _refract(mu: PerSample, n: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the unpolarised Fresnel reflectance of a ray at cosine `mu`, and the cosine of the refracted ray."""
    refracted = np.sqrt(1 - (1 - mu**2) / n**2)
    s_amplitude, p_amplitude = (mu - n * refracted) / (mu + n * refracted), (n * mu - refracted) / (n * mu + refracted)
    return (s_amplitude**2 + p_amplitude**2) / 2, refracted


def _compute_returned(depth: np.ndarray, n: np.ndarray) -> np.ndarray:
    """Integrate 2 x F(x) exp(-2 depth / x) over the internal cosine x, split at the critical angle."""
    critical = np.sqrt(1 - 1 / n**2)
    total = np.zeros_like(depth)
    for node, weight in _GAUSS_RULE:
        total += 2 * weight * node * critical**2 * compute_transmission(depth, 2 / (node * critical))
        # Steeper rays are integrated over their external cosine, in which the Fresnel reflectance is smooth.
        fresnel, refracted = _refract(node, n)
        total += 2 * weight * node / n**2 * fresnel * compute_transmission(depth, 2 / refracted)
    return total
