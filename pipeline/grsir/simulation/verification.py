"""Checking a database against the recipe that it records, so that training never discards an edit."""

from __future__ import annotations

import logging
from typing import TYPE_CHECKING

import numpy as np

from forward_models import ANGLES, Recipe, RecipeError, compute_spectra
from forward_models.recipe.sections import PythonModel
from grsir.core.errors import InputError
from grsir.io.tables.database import get_database_bands
from grsir.simulation.checksum import CHECKSUM_ATTRIBUTE, compute_checksum
from grsir.simulation.databases import build_channels, load_recorded_recipe

if TYPE_CHECKING:
    import xarray as xr

logger = logging.getLogger(__name__)

RESIDUAL_VARIABLE = "recipe_residual"
"""The database's spectra minus the recipe's, on (sample, wavelength). It exists only in memory."""

_MAX_RMS_RESIDUAL = 0.01  # reflectance; beyond it, the recipe no longer describes the database
_SIMULATION_ERROR = 3e-4  # the most by which two evaluations of one spectrum differ, through empirical interpolation


def verify_recipe(database: xr.Dataset) -> tuple[xr.Dataset, Recipe | None]:
    """Return the database and its recorded recipe, or None for the recipe if training cannot use it.

    If the checksum shows that the database is as simulated, nothing is computed. Otherwise every row is simulated
    again, and the returned database has the differences as `RESIDUAL_VARIABLE`, however small they are.
    """
    if not database.attrs.get("recipe"):
        return database, None
    try:
        recipe = load_recorded_recipe(database)
        if isinstance(recipe.model, PythonModel):  # code that a database names is never run
            return database, None
        arrays = {str(name): variable.to_numpy() for name, variable in database.variables.items()}
        if database.attrs.get(CHECKSUM_ATTRIBUTE) == compute_checksum(database.attrs["recipe"], recipe, arrays):
            return database, recipe
        residual = _compute_residual(database, recipe)
    except (RecipeError, InputError) as error:
        logger.info("Training uses the spectra as given, and not the recorded recipe, which fails on them: %s", error)
        return database, None

    rms = np.sqrt(np.einsum("sb,sb->s", residual, residual).mean(dtype=float) / residual.shape[1])
    if not rms <= _MAX_RMS_RESIDUAL:  # NaN if a parameter has an impossible value
        logger.info("The spectra are not those of the recorded recipe, so training does not use the recipe.")
        return database, None
    row_maxima = np.maximum(residual.max(axis=1), -residual.min(axis=1))
    if edited_count := np.count_nonzero(row_maxima > _SIMULATION_ERROR):
        logger.info(
            "%d of the %d spectra differ from the recorded recipe's, by up to %.2g. Training keeps these differences.",
            edited_count,
            len(residual),
            row_maxima.max(),
        )
    if row_maxima.any():
        database = database.assign({RESIDUAL_VARIABLE: (("sample", "wavelength"), residual)})
    return database, recipe


def _compute_residual(database: xr.Dataset, recipe: Recipe) -> np.ndarray:
    residual = database["spectra"].to_numpy().astype(np.float32)
    codes, terrains = encode_terrains(database, recipe.terrain_names), recipe.terrain_recipes
    channels = build_channels(recipe, get_database_bands(database))
    for code in np.unique(codes):
        rows = np.flatnonzero(codes == code)
        residual[rows] -= compute_spectra(
            terrains[code], get_recipe_parameters(database, terrains[code], rows), channels
        )
    return residual


def encode_terrains(database: xr.Dataset, names: list[str]) -> np.ndarray:
    """Return the index in `names` of each row's terrain. Rows with no terrain belong to the first."""
    if "terrain" not in database.coords or not names:
        return np.zeros(database.sizes["sample"], int)
    labels = np.broadcast_to(database["terrain"].to_numpy().astype(str), database.sizes["sample"]).tolist()
    if unknown := set(labels) - set(names):
        raise InputError(f"The terrain {min(unknown)!r} is none of {', '.join(names)}. Rename it.")
    return np.array([names.index(label) for label in labels])


def get_recipe_parameters(database: xr.Dataset, recipe: Recipe, rows: np.ndarray) -> dict[str, np.ndarray]:
    """Return the database's values, in these rows, of the quantities that vary in a recipe."""
    names = [parameter.name for parameter in recipe.varying if parameter.name in database.variables]
    values = {name: np.broadcast_to(database[name], database.sizes["sample"])[rows] for name in names}
    return {name: column for name, column in values.items() if name in ANGLES or np.isfinite(column).all()}
