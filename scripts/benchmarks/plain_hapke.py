"""The built-in polar cap in plain float64 NumPy, on a uniform 1 cm-1 grid: the baseline for simulate.

    python scripts/benchmarks/plain_hapke.py [SAMPLES]

It shares only the materials' n and k with the package, so it also checks the package's equations.
"""

import sys

import numpy as np

from forward_models import draw_parameters, recipe_channels, shipped_recipe
from forward_models.materials.constants import Constants
from forward_models.recipe.text import revise

MATERIALS = ("co2_ice", "h2o_ice", "mars_dust")
DENSITIES = (1.6, 0.93, 2.5)


def compute_grain_albedo(n, k, diameter, wavelength):
    r0 = ((n - 1) ** 2 + k**2) / ((n + 1) ** 2 + k**2)
    se = 0.0587 + 0.8543 * r0 + 0.0870 * r0**2
    si = 1 - (1 - se) / n**2
    n = np.maximum(n, 1)
    t = np.exp(-4 * np.pi * k * 2 / 3 * (n**2 - (n**2 - 1) ** 1.5 / n) / wavelength * diameter)
    return se + (1 - se) * (1 - si) * t / (1 - si * t)


def compute_reflectance(w, incidence, emergence):
    root = np.sqrt(1 - w)
    r0 = (1 - root) / (1 + root)
    mu0, mu = np.cos(np.radians(incidence)), np.cos(np.radians(emergence))
    h0, h = (1 / (1 - w * x * (r0 + (1 - 2 * r0 * x) / 2 * np.log((1 + x) / x))) for x in (mu0, mu))
    return w / (4 * (mu0 + mu)) * h0 * h


def compute_plain_spectra(parameters, centre, fwhm, block_size=100):
    """Return float64 spectra (sample, channel), `block_size` at a time, for a dict of the four parameters."""
    wavelength = 1e4 / np.arange(np.floor(1e4 / (centre + 2 * fwhm).max()), 1e4 / (centre - 2 * fwhm).min())
    response = np.exp(-4 * np.log(2) * ((wavelength[:, None] - centre) / fwhm) ** 2) * wavelength[:, None] ** 2
    response[response < 1e-12] = 0  # denormal numbers would slow the product unfairly
    response /= response.sum(axis=0)
    constants = [Constants(built_in=name).evaluate(wavelength) for name in MATERIALS]
    spectra = []
    for start in range(0, len(parameters["co2_grain_um"]), block_size):
        block = {name: np.asarray(parameters[name])[start : start + block_size, None] for name in parameters}
        fractions = (1 - block["h2o_fraction"] - block["dust_fraction"], block["h2o_fraction"], block["dust_fraction"])
        diameters = (block["co2_grain_um"], block["h2o_grain_um"], 13.0)
        weights = [f / (rho * d) for f, rho, d in zip(fractions, DENSITIES, diameters, strict=True)]
        albedos = [compute_grain_albedo(n, k, d, wavelength) for (n, k), d in zip(constants, diameters, strict=True)]
        w = sum(weight * grain_albedo for weight, grain_albedo in zip(weights, albedos, strict=True)) / sum(weights)
        spectra.append(compute_reflectance(w, block.get("incidence", 65.0), block.get("emergence", 0.0)) @ response)
    return np.concatenate(spectra)


def main(samples=12_000):
    """Compute the same spectra as grsir simulate does by default."""
    recipe = revise(shipped_recipe(), sampling={"samples": samples})
    channels = recipe_channels(recipe)
    return compute_plain_spectra(draw_parameters(recipe), channels.centre, channels.fwhm)


if __name__ == "__main__":
    print("{} spectra of {} channels".format(*main(*map(int, sys.argv[1:])).shape))
