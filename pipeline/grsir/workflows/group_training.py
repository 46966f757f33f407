"""Simulating and training for a group of inputs, and stating what was assumed."""

import logging
from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from forward_models.observation.instruments import is_within, to_spans
from grsir.core.errors import InputError, format_list
from grsir.io.storage.output import PathLike
from grsir.io.tables.database import get_database_bands
from grsir.learn.preparation import MAX_BANDS, select_bands
from grsir.learn.training import train
from grsir.model.model import Model
from grsir.simulation import simulate
from grsir.simulation.recipe_files import load_recipe
from grsir.workflows.cube_groups import InputGroup

logger = logging.getLogger(__name__)

# Over so small a range, the reflectance factor changes far less than the physics is uncertain.
_MIN_ANGLE_RANGE_DEGREES = 2.0


def simulate_group_database(
    group: InputGroup, recipe: PathLike | None, samples: int | None, training: Mapping[str, Any]
) -> xr.Dataset:
    """Simulate a recipe on the group's bands, over its range of angles."""
    spans = group.angles if load_recipe(recipe or "polar_cap").uses_angles else {}
    # A model that is trained over a range of angles requires them of every later cube, so a narrow one is not passed.
    angles: dict[str, Any] = {
        name: span if np.ptp(span) > _MIN_ANGLE_RANGE_DEGREES else float(np.mean(span)) for name, span in spans.items()
    }
    settings: dict[str, Any] = {
        "like": group.bands,
        "wavelengths": training.get("wavelengths"),
        "quantity": "albedo" if group.members[0].quantity == "albedo" else None,
        "seed": training.get("seed", 0),
    }
    _check_band_count(group, recipe, settings)
    logger.info("Simulating spectra for %s.", format_list((member.name for member in group.members), 3))
    return simulate(recipe, samples=samples, **angles, **settings)


def _check_band_count(group: InputGroup, recipe: PathLike | None, settings: Mapping[str, Any]) -> None:
    """Raise before the simulation if training would reject its number of bands."""
    wavelength, spans = group.bands.wavelength, settings["wavelengths"]
    count = len(wavelength) if spans is None else int(is_within(wavelength, to_spans(spans)).sum())
    if count > MAX_BANDS:  # the recipe may use only some of them
        count = simulate(recipe, samples=1, **settings).sizes["wavelength"]
    if count > MAX_BANDS:
        raise InputError(
            f"{group.members[0].name} has {count} usable bands, and training takes at most {MAX_BANDS}. "
            "Select fewer with `wavelengths=`, or average neighbouring bands."
        )


def train_group_model(group: InputGroup, database: xr.Dataset, training: Mapping[str, Any]) -> Model:
    """Train on the group's usable bands, with its noise and a sample of its spectra."""
    settings = {"like": group.bands, "scene": group.sample if group.sample.names else None, **training}
    if settings.get("noise") is None:
        bands = get_database_bands(select_bands(database, settings["like"], settings.get("wavelengths")))
        settings["noise"] = group.estimate_noise(bands)
    return train(database, **settings)
