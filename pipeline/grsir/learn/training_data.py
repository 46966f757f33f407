"""From a checked database and the user's choices to every set of spectra that training uses."""

import logging
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from forward_models import Recipe
from grsir.io.tables.database import get_database_bands
from grsir.learn.adaptation import describe_augmentation, fit_adaptation, load_scene, scale_augmentation
from grsir.learn.config import choose_config
from grsir.learn.dataset import TrainingSet
from grsir.learn.physics import Haze, add_haze_pairs, randomize_physics

logger = logging.getLogger(__name__)


class TrainingData(NamedTuple):
    original: TrainingSet  # the database as given
    randomized: TrainingSet  # with randomised physics, confuser classes and haze pairs
    nominal: TrainingSet  # the forward model's own physics, on which the estimates are centred
    summary: str  # of the augmentation


def build_training_data(
    original: TrainingSet,
    database: xr.Dataset,
    recipe: Recipe | None,
    haze: Haze,
    scene: Any,
    fixed_keys: set[str],
    rng: np.random.Generator,
) -> TrainingData:
    """Derive the sets from `original`, which holds `database`.

    With no recipe, the augmentation is fitted to the spectra of any `scene`, apart from the `fixed_keys`.
    """
    physics_rng, scene_rng, haze_rng, nominal_rng = rng.spawn(4)
    randomized, adaptation = randomize_physics(original, database, recipe, haze, physics_rng), None
    if original.augmentation.physics and not recipe and scene is not None:
        spectra = load_scene(scene, get_database_bands(database), original.config.max_scene_spectra)
        adaptation = fit_adaptation(original, randomized, spectra, scene_rng)
    if adaptation:
        augmentation = scale_augmentation(original.augmentation, adaptation.scale, fixed_keys)
        original = replace(original, augmentation=augmentation, residual_factor=adaptation.residual_factor)
        randomized = randomize_physics(original, database, recipe, haze, physics_rng)
    summary = describe_augmentation(original.augmentation, float(np.median(original.noise)), adaptation)
    logger.info("%s", summary)
    if recipe and not haze:
        randomized = add_haze_pairs(randomized, recipe, haze_rng)
    is_randomized, has_haze_pairs = original.augmentation.physics > 0, randomized.hazy_spectra is not None
    config = choose_config(is_randomized=is_randomized, has_haze_pairs=has_haze_pairs)
    original, randomized = replace(original, config=config), replace(randomized, config=config)

    if recipe and original.augmentation.derived and len(recipe.materials) > 1:
        nominal = randomized  # a derived material's weight in a mixture is unknown, so the recipe's is no likelier
    elif haze:
        nominal = randomize_physics(original.select_nominal_augmentation(), database, recipe, haze, nominal_rng)
    else:
        nominal = original
    return TrainingData(original, randomized, nominal.select_nominal_augmentation(), summary)
