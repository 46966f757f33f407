"""Domain randomisation of a training set: spectra whose physics differs from the recipe's, as a real surface's does."""

from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from forward_models import Channels, Recipe, draw_parameters, varied_spectra
from forward_models.observation.errors import perturb_physics
from forward_models.observation.haze import add_haze
from forward_models.perturbations import list_perturbations
from forward_models.randomization import get_max_haze
from forward_models.recipe.allowances import Allowances
from forward_models.stack import get_geometry
from grsir.core.allowances import Errors
from grsir.io.tables.database import get_database_bands
from grsir.learn.augmentation import AugmentationConfig
from grsir.learn.config import TrainingConfig
from grsir.learn.dataset import TrainingSet
from grsir.simulation import build_channels
from grsir.simulation.verification import RESIDUAL_VARIABLE, get_recipe_parameters

Haze = tuple[float, float] | None


def resolve_augmentation(errors: Errors, physics: float, recipe: Recipe | None) -> AugmentationConfig:
    """Complete the user's magnitudes from the recipe's, and then from the defaults."""
    allowances = recipe.allowances if recipe else Allowances()
    keys = [perturbation.key for perturbation in list_perturbations("observation", "artefact")]
    magnitudes: dict[str, Any] = {key: getattr(allowances, key) for key in keys}
    magnitudes |= {key: value for key, value in vars(errors).items() if value is not None}
    magnitudes["atmosphere"] = tuple(magnitudes["atmosphere"])
    config = AugmentationConfig(**magnitudes, physics=physics)
    if recipe is None:
        return config
    terrains = recipe.terrain_recipes
    if recipe.terrain_names and errors.ground is None:
        config = replace(config, ground_by_terrain=tuple(terrain.allowances.ground for terrain in terrains))
    return replace(
        config,
        bare=tuple(code for code, terrain in enumerate(terrains) if not terrain.substances),
        derived=any(material.is_derived for material in recipe.materials.values()),
        roughness=allowances.roughness,
    )


def randomize_physics(
    dataset: TrainingSet, database: xr.Dataset, recipe: Recipe | None, haze: Haze, rng: np.random.Generator
) -> TrainingSet:
    """Resample the physics of each spectrum, and add spectra of the recipe's terrains that have no targets.

    With a recipe the spectra are simulated again, and each row's difference from the recipe, which `verify_recipe`
    puts in `database`, is added. Without one, generic errors of absorption and channel width are applied.
    """
    is_randomized, codes = bool(dataset.augmentation.physics or haze), np.unique(dataset.terrain)
    parts = []
    for code in codes:
        rows = np.flatnonzero(dataset.terrain == code)
        if is_randomized:
            parts.append(
                _randomize_rows(dataset, _choose_rows(rows, database, dataset.config, rng), database, recipe, haze, rng)
            )
        else:
            parts.append(dataset.take(rows))
    if recipe:
        channels = build_channels(recipe, get_database_bands(database))
        for code, terrain in enumerate(recipe.terrain_recipes):
            if code not in codes:
                parts.append(_simulate_confuser(parts[0], terrain, code, channels, haze, rng))
    return TrainingSet.concatenate(parts) if is_randomized or len(parts) > 1 else dataset


def sample_shared_physics_pairs(
    dataset: TrainingSet, database: xr.Dataset, recipe: Recipe | None, haze: Haze, count: int, rng: np.random.Generator
) -> tuple[TrainingSet, TrainingSet]:
    """Return `count` pairs for each measured terrain: two independent rows of the database under the same physics.

    Row i of the first set is paired with row i of the second, like two pixels of one scene.
    """
    first: list[TrainingSet] = []
    second: list[TrainingSet] = []
    for code in np.unique(dataset.terrain):
        rows, seed = np.flatnonzero(dataset.terrain == code), rng.integers(2**63)
        # No random draw depends on the parameters, so the same seed gives the same physics.
        for parts in first, second:
            selected = rng.choice(rows, count)
            parts.append(_randomize_rows(dataset, selected, database, recipe, haze, np.random.default_rng(seed)))
    return TrainingSet.concatenate(first), TrainingSet.concatenate(second)


def _choose_rows(
    rows: np.ndarray, database: xr.Dataset, config: TrainingConfig, rng: np.random.Generator
) -> np.ndarray:
    """Repeat the rows of a small database, and subsample those of a large one without losing a local edit."""
    min_count, max_count = config.randomized_samples
    count = int(np.clip(len(rows), min(config.max_repeats * len(rows), min_count), max_count))
    rows = rng.permutation(rows)
    if count < len(rows) and RESIDUAL_VARIABLE in database:
        residual = database[RESIDUAL_VARIABLE].to_numpy()
        ranking = np.argsort(-np.einsum("sb,sb->s", residual, residual)[rows], kind="stable")
        priority = ranking[: int(config.edit_priority_fraction * count)]
        rows = np.r_[rows[priority], np.delete(rows, priority)]
    return np.resize(rows, count)


def _randomize_rows(
    dataset: TrainingSet,
    rows: np.ndarray,
    database: xr.Dataset,
    recipe: Recipe | None,
    haze: Haze,
    rng: np.random.Generator,
) -> TrainingSet:
    """Return these rows, which are all of one terrain, with randomised physics."""
    part, strength = dataset.take(rows), np.full(len(rows), dataset.augmentation.physics)
    if recipe is None:
        strength = strength * rng.uniform(0, 2, len(rows))
        return replace(part, spectra=perturb_physics(part.spectra, part.wavelength, strength, rng))
    terrain = recipe.select_terrain((recipe.terrain_names or [recipe.terrain])[part.terrain[0]])
    parameters = get_recipe_parameters(database, terrain, rows)
    channels = build_channels(recipe, get_database_bands(database))
    spectra = varied_spectra(terrain, parameters, channels, strength=strength, rng=rng, haze=haze)
    if RESIDUAL_VARIABLE in database:
        spectra += database[RESIDUAL_VARIABLE].to_numpy()[rows]
    return replace(part, spectra=spectra)


def _simulate_confuser(
    template: TrainingSet, recipe: Recipe, code: int, channels: Channels, haze: Haze, rng: np.random.Generator
) -> TrainingSet:
    """Simulate a terrain of which the database has no rows, at the angles of the spectra in `template`."""
    config = template.config
    count = max(
        int(config.confuser_ratio * min(len(template), config.randomized_samples[1])), config.min_confuser_samples
    )
    part = template.take(rng.choice(template.rows, count))
    parameters = draw_parameters(recipe, int(rng.integers(2**31)), samples=count) | dict(part.geometry)
    strength = np.full(count, template.augmentation.physics)
    return replace(
        part,
        spectra=varied_spectra(recipe, parameters, channels, strength=strength, rng=rng, haze=haze),
        truth=np.full_like(part.truth, np.nan),
        terrain=np.full(count, code),
    )


def add_haze_pairs(dataset: TrainingSet, recipe: Recipe, rng: np.random.Generator) -> TrainingSet:
    """Pair each spectrum with the same surface under more haze, up to the whole allowance."""
    if not (max_depth := dataset.augmentation.physics * get_max_haze(recipe)):
        return dataset
    depth, fineness = rng.random((2, len(dataset.spectra), 1), np.float32)
    angles = {name: angle[:, None] for name, angle in dataset.geometry.items()}
    geometry = get_geometry(recipe, dataset.wavelength, angles)
    return replace(dataset, hazy_spectra=add_haze(dataset.spectra, max_depth * depth, geometry, fineness))
