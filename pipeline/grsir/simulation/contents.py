"""The variables of a simulated database, as plain arrays."""

import logging

import numpy as np

from forward_models import Channels, Recipe, RecipeError, compute_spectra, draw_parameters, revise
from forward_models.observation.instruments import curves_at
from forward_models.recipe.schema import PIXEL_FRACTIONS
from forward_models.spectra import check_size
from grsir.io.tables.database_writing import Variable

logger = logging.getLogger(__name__)

_LONG_NAMES = {
    "reflectance": "reflectance factor",
    "plane_albedo": "plane albedo",
    "spherical_albedo": "albedo under a diffuse sky",
}


def build_band_variables(recipe: Recipe, channels: Channels) -> dict[str, Variable]:
    """Return the variables that describe a database's bands."""
    band = ("wavelength",)
    variables: dict[str, Variable] = {
        "wavelength": (band, channels.centre, {"units": "um"}),
        "fwhm": (band, channels.fwhm, {"units": "um"}),
    }
    if channels.noise is not None:
        variables["noise"] = (band, channels.noise, {})
    if background := _interpolate_scene_curves(recipe, "background", channels):
        variables["kind"] = (("kind",), np.array(list(background)), {})
        variables["background"] = (("kind", *band), np.array(list(background.values())), {})
    if atmosphere := _interpolate_scene_curves(recipe, "atmosphere", channels):
        if len(atmosphere) > 1:
            raise RecipeError("scene.atmosphere: its table has several spectra. Give one transmission.")
        variables["atmosphere"] = (band, next(iter(atmosphere.values())), {})
    return variables


def simulate_sample_variables(recipe: Recipe, channels: Channels, seed: int) -> tuple[dict[str, Variable], list[str]]:
    """Simulate each terrain that has targets. Return the variables, and the names of those that are coordinates."""
    terrains = [terrain for terrain in recipe.terrain_recipes if terrain.targets]
    if not terrains:
        raise RecipeError(
            "nothing varies that is to be estimated. Give a size or a fraction a range, such as "
            '{ min = 10, max = 100 }, or add role = "target" to another range.'
        )
    total = recipe.sampling.samples
    check_size(total, channels)
    designs, spectra = [], []
    for position, terrain in enumerate(terrains, 1):
        count = max((total + len(terrains) - position) // len(terrains), 1)  # the first terrains take the remainder
        designs.append(draw_parameters(revise(terrain, sampling={"samples": count}), seed))
        spectra.append(compute_spectra(terrain, designs[-1], channels))
    counts = [len(block) for block in spectra]
    stacked = np.concatenate(spectra) if len(spectra) > 1 else spectra[0]  # a large database is not copied
    variables: dict[str, Variable] = {}
    variables["spectra"] = (("sample", "wavelength"), stacked, {"long_name": _LONG_NAMES[recipe.geometry.quantity]})
    for terrain in terrains:
        for parameter in terrain.varying:
            name, attributes = parameter.name, {"units": parameter.units, "scale": parameter.scale}
            if parameter.is_fraction:
                basis = "mass" if terrain.mixing == "intimate" else "area"
                attributes["fraction_of"] = f"{basis} of {terrain.terrain}" if len(terrains) > 1 else basis
            elif name in PIXEL_FRACTIONS:
                attributes["fraction_of"] = "pixel"
            if recipe.terrain_names and parameter.role == "target" and name not in recipe.shared_names:
                attributes["terrain"] = terrain.terrain
            columns = [design.get(name, np.full(count, np.nan)) for design, count in zip(designs, counts, strict=True)]
            variables[name] = (("sample",), np.concatenate(columns), attributes)
    if len(terrains) > 1:
        variables["terrain"] = (("sample",), np.repeat([terrain.terrain for terrain in terrains], counts), {})
    for name, angle in recipe.fixed_angles.items():
        variables[name] = ((), np.array(angle), {"units": "degree"})
    data_names = {"spectra", *(name for terrain in terrains for name in terrain.targets)}
    return variables, [name for name in variables if name not in data_names]


def _interpolate_scene_curves(recipe: Recipe, kind: str, channels: Channels) -> dict[str, np.ndarray]:
    curves = getattr(recipe.scene, kind)
    spectra = curves_at(curves, kind, channels.centre) if curves else {}
    if all(np.isfinite(spectrum).all() for spectrum in spectra.values()):
        return spectra
    if not curves.built_in:
        raise RecipeError(f"scene.{kind}: its table does not cover every channel. Give a wider one, or remove the key.")
    logger.warning("The built-in %s is known from 0.93 to 5.09 um only, so this database has none.", kind)
    return {}
