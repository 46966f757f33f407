"""From a recipe and its parameters to the spectra that an instrument records."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from forward_models.errors import RecipeError
from forward_models.mixture import Mixture
from forward_models.observation.errors import mix_background
from forward_models.observation.ground import check_ground, compute_ground_reflectance
from forward_models.observation.haze import add_haze
from forward_models.observation.instruments import Channels
from forward_models.observation.response import Response
from forward_models.optics.surface import ANGLES
from forward_models.recipe.schema import Recipe
from forward_models.shortcut import fit_interpolator
from forward_models.stack import get_geometry

MAX_VALUES = 1_000_000_000


def compute_spectra(
    recipe: Recipe, parameters: Mapping[str, ArrayLike], channels: Channels, *, exact: bool = False
) -> np.ndarray:
    """Return float32 reflectance factors (sample, channel) of the main terrain. An invalid sample is all NaN.

    `parameters` needs every target. A nuisance or an angle that it omits takes its range's default. It may
    also override any fixed number, and exceed the ranges. `exact` computes every sample on the whole fine grid.
    """
    columns, is_valid = _broadcast_parameters(recipe, parameters)
    check_size(is_valid.size, channels)
    if "ground_share" in columns:
        check_ground(recipe, channels)
    valid_columns = columns if is_valid.all() else {name: column[is_valid] for name, column in columns.items()}
    mixture = Mixture.from_recipe(recipe, channels, valid_columns)
    rows = np.flatnonzero(is_valid)
    response = Response(channels, mixture.wavelength)
    spectra = np.empty((is_valid.size, channels.centre.size), np.float32)
    spectra[~is_valid] = np.nan
    pending = np.ones(rows.size, bool)
    if not (exact or recipe.function) and (interpolator := fit_interpolator(mixture, response, rows.size)):
        for block in interpolator.sparse.iter_blocks(np.arange(rows.size)):
            spectra[rows[block]], pending[block] = interpolator(block)
    for block in mixture.iter_blocks(np.flatnonzero(pending)):
        spectra[rows[block]] = response(mixture.compute_reflectance(block))
    has_haze = recipe.scene.haze is not None
    if has_haze or recipe.scene.has_patches or "ground_share" in columns:
        for block in mixture.iter_blocks(rows):
            values = {name: column[block, None] for name, column in columns.items()}
            spectra[block] = mix_recipe_ground(recipe, spectra[block], channels.centre, values)
            if has_haze:
                geometry = get_geometry(recipe, channels.centre, values)
                spectra[block] = add_haze(spectra[block], recipe.scene.get_value("haze", values), geometry)
    return spectra


def mix_recipe_ground(
    recipe: Recipe, spectra: np.ndarray, centre: np.ndarray, values: Mapping[str, np.ndarray]
) -> np.ndarray:
    """Mix the spectra with the ground, if it has an areal fraction. `values` has the parameters as columns."""
    if "ground_share" in values or recipe.scene.ground_share:
        fraction = recipe.scene.get_value("ground_share", values)
    elif recipe.scene.ice_share:
        fraction = 1 - recipe.scene.get_value("ice_share", values)
    else:
        return spectra
    if not np.any(fraction):
        return spectra
    return mix_background(spectra, compute_ground_reflectance(recipe, centre, values), np.asarray(fraction))


def check_size(samples: int, channels: Channels) -> None:
    if samples * channels.centre.size > MAX_VALUES:
        raise RecipeError(
            f"sampling.samples: {samples:,} spectra of {channels.centre.size} channels are over the limit of "
            f"{MAX_VALUES:,} values. Take at most {MAX_VALUES // channels.centre.size:,}."
        )


def _broadcast_parameters(
    recipe: Recipe, parameters: Mapping[str, ArrayLike]
) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """Return the parameters as columns of one length, and which samples are valid."""
    valid_names = list(dict.fromkeys([*recipe.get_quantities(), *(f"{name}_fraction" for name in recipe.materials)]))
    valid_names += ["ground_share"] if recipe.scene.background and not recipe.scene.has_patches else []
    if unknown := [name for name in parameters if name not in valid_names]:
        raise RecipeError(f"{unknown[0]} is not in this recipe. Choose from {', '.join(valid_names)}.")
    recipe.require_targets(parameters)
    arrays = np.broadcast_arrays(*(np.asarray(column, float).ravel() for column in parameters.values()))
    is_valid = np.ones(arrays[0].size if arrays else 1, bool)
    for name, column in zip(parameters, arrays, strict=True):
        is_valid &= np.isfinite(column)
        if name in ANGLES:
            is_valid &= (column >= 0) & (column < 90)
        elif name not in recipe.parameters and name.endswith("_grain_um"):
            is_valid &= column > 0
        elif name not in recipe.parameters and name.endswith(("_slab_um", "_frost_um")):
            is_valid &= column >= 0
    return dict(zip(parameters, arrays, strict=True)), is_valid
