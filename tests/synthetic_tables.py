"""Small synthetic look-up tables, whose spectra are sums of Gaussian bands."""

import numpy as np
import xarray as xr

WAVELENGTH = np.linspace(1, 2, 60)


def make_band(centre, width=0.03):
    return np.exp(-0.5 * ((WAVELENGTH - centre) / width) ** 2)


def make_table(spectra, noise=0.004, attrs=None, **parameters):
    """Return a database of linear parameters, each with the further `attrs`."""
    variables = {name: ("sample", values, {"scale": "linear"} | (attrs or {})) for name, values in parameters.items()}
    variables |= {"spectra": (("sample", "wavelength"), spectra), "noise": ("wavelength", np.full(60, noise))}
    return xr.Dataset(variables, {"wavelength": WAVELENGTH})


def add_noise(database, seed=1):
    noise = np.random.default_rng(seed).normal(size=database.spectra.shape) * database.noise.values
    return database.assign(spectra=database.spectra + noise)
