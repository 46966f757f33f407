"""Parametric spectra of materials that share a pixel with ice: hydrated salts and acid, and vegetation.

Each is the Kubelka-Munk reflectance of a thick layer whose absorption is a sum of Gaussian bands in wavenumber.
`scripts/preparation/fit_endmembers.py` fits the bands. The parameters are meant to vary, so that the spectra span a
family of compounds and not one sample.
"""

import json
from collections.abc import Mapping
from functools import cache
from importlib.resources import files

import numpy as np

from forward_models.values import PerSample

WAVELENGTH_RANGE_UM = (0.4, 2.6)  # the spectra are constant outside it
# The protons of an acid hydrate absorb in a continuum that rises steeply with wavelength.
_ACID_EXPONENT = 8
_PIVOT_UM = 1.5

BandTables = Mapping[str, np.ndarray]
"""Groups of bands, each band as (centre in um, standard deviation in cm-1, absorption at the centre)."""


@cache
def load_band_tables() -> BandTables:
    tables = json.loads((files("forward_models") / "data" / "materials" / "endmembers.json").read_bytes())
    return {name: np.array(bands) for name, bands in tables["bands"].items()}


def compute_hydrate_reflectance(
    wavelength_um: np.ndarray,
    tables: BandTables,
    *,
    brightness: PerSample,
    absorption: PerSample,
    bonding: PerSample,
    shift: PerSample,
    broadening: PerSample,
    acidity: PerSample,
    contrast: PerSample,
) -> np.ndarray:
    """Return the reflectance of a hydrated salt or acid.

    `absorption` scales every band, as the grain size and the water content do. `bonding` is the fraction of the water
    that has strong hydrogen bonds, and so absorbs at longer wavelengths. `shift` is a relative change in the
    wavelength of every band, and `broadening` a factor on their widths. `acidity` is the strength of the proton
    continuum at 1.5 um. The absorption is raised to the power `contrast`: below 1, the strong bands saturate as in a
    powder with a wide distribution of sizes.
    """
    wavelength_um = np.clip(wavelength_um, *WAVELENGTH_RANGE_UM)
    wavenumber = 1e4 / wavelength_um * (1 + shift)
    weak, strong, common = (
        _sum_bands(wavenumber, tables[name], broadening) for name in ("weak_bonds", "strong_bonds", "hydrate")
    )
    continuum = acidity * (wavelength_um / _PIVOT_UM) ** _ACID_EXPONENT
    total = weak + bonding * (strong - weak) + common + continuum
    return brightness * _compute_kubelka_munk(absorption * np.exp(contrast * np.log(total)))


def compute_vegetation_reflectance(
    wavelength_um: np.ndarray, tables: BandTables, *, brightness: PerSample, water: PerSample, dry_matter: PerSample
) -> np.ndarray:
    """Return the reflectance of green vegetation. `water` and `dry_matter` are 1 for a typical single leaf."""
    wavenumber = 1e4 / np.clip(wavelength_um, *WAVELENGTH_RANGE_UM)
    pigments, leaf_water, leaf_matter = (
        _sum_bands(wavenumber, tables[name]) for name in ("pigments", "leaf_water", "dry_matter")
    )
    return brightness * _compute_kubelka_munk(pigments + water * leaf_water + dry_matter * leaf_matter)


def _sum_bands(wavenumber: np.ndarray, bands: np.ndarray, broadening: PerSample = 1.0) -> np.ndarray:
    """Add up Gaussian bands. Broadening conserves the area of each."""
    total = np.zeros((), wavenumber.dtype)
    for centre_um, width, strength in bands.tolist():
        distance = (wavenumber - 1e4 / centre_um) / (2**0.5 * width * broadening)
        total = total + strength * np.exp(-np.minimum(distance * distance, 30))
    return total / broadening


def _compute_kubelka_munk(ratio: np.ndarray) -> np.ndarray:
    """Return the reflectance of a thick layer, from the ratio of its absorption to its scattering."""
    return 1 / (1 + ratio + np.sqrt(ratio * (ratio + 2)))
