"""The background endmember (bare ground): its reflectance, and its thermal emission."""

from collections.abc import Callable, Mapping

import numpy as np

from forward_models.errors import RecipeError
from forward_models.materials import endmembers
from forward_models.observation.instruments import Channels, curves_at, get_tabulated_curves
from forward_models.recipe.schema import Recipe
from forward_models.values import PerSample

_PIVOT_UM = 1.5  # the wavelength at which the ground's slope leaves its brightness unchanged
_BAND_RELATIVE_WIDTH = 0.13  # the standard deviation of a band of ferrous iron, over its centre
_SUN_K, _SUN_RADIUS_AU = 5772.0, 0.00465
_SECOND_RADIATION_CONSTANT = 14388.0  # um K
_COVER_MODELS: dict[str, Callable[..., np.ndarray]] = {
    "hydrate": endmembers.compute_hydrate_reflectance,
    "vegetation": endmembers.compute_vegetation_reflectance,
}


def compute_ground_reflectance(
    recipe: Recipe, wavelength_um: np.ndarray, values: Mapping[str, PerSample]
) -> np.ndarray:
    """Return the areal mixture of the rock and its covers, plus any thermal emission.

    `values` has the parameters that vary, as columns.
    """
    reflectance = _compute_rock_reflectance(recipe, wavelength_um, values)
    for key, cover in recipe.ground.covers.items():
        arguments = {name: cover.get_value(name, values, f"ground_{key}_") for name in type(cover).model_fields}
        if np.any(fraction := arguments.pop("share")):
            spectra = _COVER_MODELS[key](wavelength_um, endmembers.load_band_tables(), **arguments)
            reflectance = reflectance + fraction * (spectra - reflectance)
    if recipe.ground.temperature_k is None:
        return reflectance
    kelvin = recipe.ground.get_value("temperature_k", values, "ground_")
    return reflectance + np.maximum(1 - reflectance, 0) * compute_thermal_emission(
        recipe, wavelength_um, kelvin, values
    )


def _compute_rock_reflectance(recipe: Recipe, wavelength_um: np.ndarray, values: Mapping[str, PerSample]) -> np.ndarray:
    """Return brightness x exp(slope (wavelength - 1.5 um)) x background x (1 - a Gaussian band).

    `mix` interpolates the background from the first of the scene's spectra to the last. With none, it is 1.
    """
    brightness, slope, mix, band_depth, band_um = (
        recipe.ground.get_value(key, values, "ground_")
        for key in ("brightness", "slope", "mix", "band_depth", "band_um")
    )
    reflectance = brightness * np.exp(slope * (wavelength_um - _PIVOT_UM))
    if np.any(band_depth):
        distance = (wavelength_um / band_um - 1) / _BAND_RELATIVE_WIDTH
        reflectance = reflectance * (1 - band_depth * np.exp(-0.5 * np.minimum(distance**2, 60)))
    if not recipe.scene.background:
        return reflectance
    axis, spectra = get_tabulated_curves(recipe.scene.background, "background")
    curves = [np.interp(wavelength_um, axis[np.isfinite(row)], row[np.isfinite(row)]) for row in spectra.values()]
    first, last = curves[0].astype(wavelength_um.dtype), curves[-1].astype(wavelength_um.dtype)
    return reflectance * (first + mix * (last - first))


def compute_thermal_emission(
    recipe: Recipe, wavelength_um: np.ndarray, kelvin: PerSample, values: Mapping[str, PerSample]
) -> np.ndarray:
    """Return a black body's radiance as a reflectance factor: B(T) / (irradiance x cos i / pi), for a black Sun."""
    ground, sun = (
        np.exp(-np.minimum(_SECOND_RADIATION_CONSTANT / (wavelength_um * temperature), 60))
        for temperature in (kelvin, _SUN_K)
    )
    dilution = (_SUN_RADIUS_AU / recipe.scene.get_value("sun_au", values)) ** 2
    mu0 = np.cos(np.radians(recipe.geometry.get_value("incidence", values)))
    return ground / (1 - ground) * ((1 - sun) / sun) / (dilution * mu0)


def check_ground(recipe: Recipe, channels: Channels) -> None:
    """Raise RecipeError if the background spectra do not cover every channel."""
    spectra = curves_at(recipe.scene.background, "background", channels.centre) if recipe.scene.background else {}
    if not all(np.isfinite(spectrum).all() for spectrum in spectra.values()):
        raise RecipeError("scene.background: the ground needs one that covers every channel. Give a wider table.")
