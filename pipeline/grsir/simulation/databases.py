"""Simulating a database (a look-up table of spectra) from a recipe."""

from __future__ import annotations

import json
import logging
import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, get_args

import numpy as np
from numpy.typing import ArrayLike

from forward_models import ANGLES, Channels, Recipe, RecipeError, compute_spectra, format_recipe, parse_recipe, revise
from forward_models.mixture import Mixture
from forward_models.observation import instruments
from forward_models.observation.instruments import Span, Spans, recipe_channels
from forward_models.values import get_bounds
from grsir.core.bands import compute_band_spacing
from grsir.core.cube import Bands, Cube, Quantity
from grsir.core.errors import InputError
from grsir.core.provenance import build_provenance
from grsir.io.storage.output import PathLike
from grsir.io.tables.database import get_database_bands
from grsir.io.tables.database_writing import DatabaseArrays
from grsir.simulation.checksum import CHECKSUM_ATTRIBUTE, compute_checksum
from grsir.simulation.contents import build_band_variables, simulate_sample_variables
from grsir.simulation.recipe_files import NO_RECIPE, load_recipe, prefix_errors

if TYPE_CHECKING:
    import xarray as xr

logger = logging.getLogger(__name__)

_MAX_IMPURITY = 0.05  # by mass: with more, CO2 ice can resemble pure water ice or bare ground


def simulate(
    recipe: PathLike | Recipe | None = None,
    *,
    like: PathLike | Cube | Bands | None = None,
    wavelengths: Spans | None = None,
    incidence: Span | float | None = None,
    emergence: Span | float | None = None,
    quantity: Quantity | None = None,
    samples: int | None = None,
    seed: int = 0,
) -> xr.Dataset:
    """Return a database of synthetic spectra, with the parameters of each.

    Parameters
    ----------
    recipe
        A TOML file, the name of a shipped recipe, or a `Recipe`. By default, the Martian polar cap. The arguments
        below override its settings.
    like
        A cube or a table of spectra whose bands to use.
    wavelengths
        One (min, max) pair in micrometres, or several.
    incidence, emergence
        An angle in degrees, or a (min, max) pair.
    quantity
        "albedo" gives the plane albedo at `incidence` or, if that is omitted, the albedo under a diffuse sky.
        "reflectance" and "iof" both give reflectance factors, to which I/F is converted when it is mapped.
    samples
        The number of spectra.
    seed
        The seed of the parameters' design.

    Examples
    --------
    >>> dict(simulate(samples=5).spectra.sizes)
    {'sample': 5, 'wavelength': 184}
    """
    settings = {"wavelengths": wavelengths, "incidence": incidence, "emergence": emergence, "samples": samples}
    return simulate_arrays(recipe, like, settings | {"quantity": quantity}, seed).to_dataset()


def simulate_arrays(
    source: PathLike | Recipe | None, like: PathLike | Cube | Bands | None, settings: Mapping[str, Any], seed: int
) -> DatabaseArrays:
    """Do the work of `simulate`, whose other arguments are in `settings`, without importing xarray."""
    if settings["quantity"] not in (None, *get_args(Quantity)):
        raise InputError(f"`quantity=` must be one of {', '.join(get_args(Quantity))}, got {settings['quantity']!r}.")
    source = source or "polar_cap"
    recipe = load_recipe(source)
    bands = _find_bands(recipe.instrument.like if like is None else like)
    with prefix_errors(source):
        recipe = _apply_settings(_apply_quantity(recipe, settings["quantity"], settings["incidence"]), settings)
        recipe, channels = _select_channels(recipe, bands, settings["wavelengths"])
        recipe = _drop_inapplicable_look_alikes(recipe, channels)
        variables = build_band_variables(recipe, channels)
        sample_variables, coordinates = simulate_sample_variables(recipe, channels, seed)
    variables |= sample_variables
    inputs = [item.name if isinstance(item, Cube) else item for item in (source, like)]
    provenance = build_provenance([item for item in inputs if isinstance(item, str | os.PathLike)], settings, seed)
    text = format_recipe(recipe)
    attributes = {
        "recipe": text,
        "provenance": json.dumps(provenance, default=float),
        CHECKSUM_ATTRIBUTE: compute_checksum(
            text, recipe, {name: values for name, (_, values, _) in variables.items()}
        ),
        "body": recipe.body,
        "quantity": "albedo" if recipe.geometry.is_albedo else None,
    }
    return DatabaseArrays(variables, {key: value for key, value in attributes.items() if value}, coordinates)


def spectra_at(
    source: xr.Dataset | Recipe | str,
    parameters: Mapping[str, ArrayLike],
    bands: Bands | None = None,
    terrain: str | None = None,
) -> np.ndarray:
    """Return float32 spectra (sample, band) at any parameters, from a database, its recorded recipe or a `Recipe`.

    `parameters` needs the targets of `terrain`, which is by default the main one; those of other terrains are ignored.
    A nuisance or an angle that it omits takes the middle of its range, or its minimum if the range has `at_min`.
    Values may lie outside the recipe's ranges, and a sample with a missing or impossible one is NaN. Without `bands`,
    the database's are used. A recorded recipe never runs any code.
    """
    if bands is None and not isinstance(source, Recipe | str | None):
        bands = get_database_bands(source)
    recipe = load_recorded_recipe(source)
    with prefix_errors("The recorded recipe"):
        selected = recipe.select_terrain(terrain or recipe.terrain)
        terrains = map(recipe.select_terrain, (recipe.terrain, *recipe.terrains))
        ignored = {parameter.name for other in terrains for parameter in other.varying}
        ignored -= selected.get_quantities().keys()
        parameters = {name: values for name, values in parameters.items() if name not in ignored}
        channels = recipe_channels(recipe) if bands is None else build_channels(recipe, bands)
        return compute_spectra(selected, parameters, channels)


def build_channels(recipe: Recipe, bands: Bands) -> Channels:
    """Return `bands` as channels, with the recipe's noise and, if they have no widths, the most likely ones."""
    return instruments.describe_bands(recipe, bands.wavelength, bands.fwhm, compute_band_spacing(bands.wavelength))


def load_recorded_recipe(source: xr.Dataset | Recipe | str | None) -> Recipe:
    """Return the recipe of a database, or of the text that a database or model records."""
    if isinstance(source, Recipe):
        return source
    if not (text := source if isinstance(source, str | None) else source.attrs.get("recipe")):
        raise InputError(f"No spectrum can be simulated from this database or model: {NO_RECIPE}")
    with prefix_errors("The recorded recipe"):
        return parse_recipe(text)


def _apply_quantity(recipe: Recipe, quantity: Quantity | None, incidence: Span | float | None) -> Recipe:
    """Set the recipe's quantity. An albedo is a plane albedo if there is an incidence, and else a spherical one."""
    if quantity in ("iof", "reflectance"):
        return revise(recipe, geometry={"quantity": None})
    if quantity is None and not recipe.geometry.is_albedo:
        return recipe
    if incidence is None and recipe.geometry.quantity != "plane_albedo":
        logger.info("No incidence was given, so the albedo is that under a diffuse sky.")
        changes = {"quantity": "spherical_albedo", "incidence": None}
    else:
        changes = {"quantity": "plane_albedo"}
    return revise(recipe, geometry=changes | {"emergence": None, "azimuth": None})


def _apply_settings(recipe: Recipe, settings: Mapping[str, Any]) -> Recipe:
    geometry = {name: _to_recipe_value(settings[name]) for name in ANGLES if settings[name] is not None}
    if recipe.geometry.is_albedo and geometry.pop("emergence", None) is not None:
        logger.info("An albedo is integrated over all emergence angles, so the given one is not used.")
    if geometry and not recipe.uses_angles:
        raise RecipeError(
            f"Shkuratov's model has no angles, so the {next(iter(geometry))} would change nothing. Omit it, "
            'or set name = "hapke" or "snow" in [model].'
        )
    if not recipe.uses_angles and recipe.geometry.model_fields_set - {"quantity"}:
        logger.warning("Shkuratov's model has no angles, so the recipe's [geometry] does not change its spectra.")
    samples = settings["samples"]
    return revise(recipe, geometry=geometry, sampling={} if samples is None else {"samples": int(samples)})


def _to_recipe_value(span: Span | float) -> float | list[float]:
    low, high = np.broadcast_to(np.asarray(span, float), 2).tolist()
    return low if low == high else [low, high]


def _find_bands(like: PathLike | Cube | Bands | None) -> Bands | None:
    if like is None:
        return None
    from grsir.io.cubes.survey import find_usable_bands  # slow to import, and not always needed

    return find_usable_bands(like)


def _select_channels(recipe: Recipe, like: Bands | None, wavelengths: Spans | None) -> tuple[Recipe, Channels]:
    """Return the channels to simulate, with a recipe that specifies exactly those."""
    changes: dict[str, Any] = {}
    if like is None:
        channels, spans = recipe_channels(recipe, wavelengths), instruments.to_spans(wavelengths)
    else:
        observed = build_channels(recipe, like)
        spans = instruments.get_trusted_spans(recipe, observed, wavelengths)
        channels = instruments.select_channels(observed, spans)
        if like.fwhm is None:
            width = 1000 * np.median(channels.fwhm)
            logger.info("The bands state no widths; about %.3g nm was assumed (see instrument.other_fwhm_um).", width)
        changes = dict.fromkeys(("name", "orbit", "like"))
        changes |= {"centres_um": channels.centre.tolist(), "fwhm_um": channels.fwhm.tolist()}
        if channels.noise is not None and np.ndim(recipe.instrument.noise or ()) == 1:
            changes["noise"] = channels.noise.tolist()
    if like is not None or wavelengths is not None:
        by_span = (channels.centre[instruments.is_within(channels.centre, [span])].tolist() for span in spans)
        changes["wavelengths_um"] = [[min(centres) * 0.9999, max(centres) * 1.0001] for centres in by_span if centres]
    return revise(recipe, instrument=changes), channels


def _drop_inapplicable_look_alikes(recipe: Recipe, channels: Channels) -> Recipe:
    """Drop the look-alikes that no longer suit an edited recipe, so that the polar cap is a template for anything."""
    applicable = [
        name for name in recipe.look_alikes if _is_granular_co2(recipe) and _can_simulate(recipe, name, channels)
    ]
    if dropped := [name for name in recipe.look_alikes if name not in applicable]:
        logger.info(
            "The look-alikes %s are left out: they are for a surface of granular CO2, where the spectra of Mars' soil "
            "and ices cover every channel.",
            ", ".join(dropped),
        )
    return recipe.model_copy(update={"look_alikes": applicable})


def _is_granular_co2(recipe: Recipe) -> bool:
    """Any other surface might itself be one of the look-alikes, and the classifier could not separate the two."""
    if recipe.scene.has_patches or any(layer.slab_um for layer in recipe.layers.values()):
        return False
    fractions = [
        material.fraction
        for name, material in recipe.materials.items()
        if "co2" not in (name + material.built_in).lower()
    ]
    max_impurity = sum(1 if fraction == "rest" else get_bounds(fraction)[1] for fraction in fractions)
    return len(fractions) < len(recipe.materials) and max_impurity <= _MAX_IMPURITY


def _can_simulate(recipe: Recipe, look_alike: str, channels: Channels) -> bool:
    try:
        terrain = recipe.select_terrain(look_alike)
        Mixture.from_recipe(terrain, channels, {})
    except ValueError:
        return False
    return terrain.has_grains or recipe.scene.background is not None
