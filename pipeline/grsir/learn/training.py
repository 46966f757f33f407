"""Training: from a database to a model."""

import logging
import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from forward_models import Recipe
from grsir.core.allowances import NOISE_ONLY, Errors
from grsir.core.errors import InputError
from grsir.core.progress import track_progress
from grsir.core.provenance import build_provenance
from grsir.core.spectra import Spectra
from grsir.estimators.priors import PRIORS
from grsir.io.tables.database import DatabaseSource, get_database_bands, read_database
from grsir.learn import preparation
from grsir.learn.assessment import add_scores, find_brightness_targets
from grsir.learn.classifier import fit_classifier
from grsir.learn.components import Components
from grsir.learn.conformal import add_systematic_margin, estimate_interval_multipliers
from grsir.learn.dataset import TrainingSet
from grsir.learn.goodness_of_fit import fit_chi2_tests
from grsir.learn.imputation import fit_imputer
from grsir.learn.link_selection import Method, fit_link
from grsir.learn.multi_index import MAX_INDICES
from grsir.learn.physics import (
    resolve_augmentation,
    sample_shared_physics_pairs,
)
from grsir.learn.preparation import Noise, Wavelengths
from grsir.learn.training_data import TrainingData, build_training_data
from grsir.model.model import Model
from grsir.simulation.verification import encode_terrains, verify_recipe

logger = logging.getLogger(__name__)

MAX_PHYSICS, MAX_HAZE = 3.0, 3.0
# Each stage has its own generator, so a change in one leaves the others' draws alone. Add new stages at the end.
_STAGES = ("data", "split", "components", "link", "classifier", "fit", "intervals", "imputer", "contrast", "scores")


def train(
    database: DatabaseSource,
    targets: str | Iterable[str] | None = None,
    *,
    prior: str = "pca-ridge",
    indices: int | str = 1,
    linear: bool = False,
    ideal: bool = False,
    errors: Errors | None = None,
    physics: float | None = None,
    haze: float | tuple[float, float] | None = None,
    noise: Noise = None,
    like: Any = None,
    wavelengths: Wavelengths = None,
    scene: Spectra | None = None,
    seed: int = 0,
) -> Model:
    """Fit a model that estimates parameters, with prediction intervals, from spectra like the database's.

    Parameters
    ----------
    database
        The look-up table: spectra with known parameters, as anything that `read_database` takes.
    targets
        The parameters to estimate. By default, all of them.
    prior
        The prior on the GRSIR direction. "none" gives plain SIR, with a linear index and no cross-talk correction.
    indices
        1 for one index with its link g. With a larger count, a multilayer perceptron reads that many. "auto" takes the
        network for the parameters where it is more accurate on physics that it was not fitted on.
    linear
        Use the published method: a linear index in place of the ratio index, and no cross-talk correction.
    ideal
        Augment the spectra with noise alone.
    errors
        The sizes of the instrument and scene perturbations, as `Errors`.
    physics
        The scale of the domain randomisation of the physics. By default it is 1 for simulated spectra, and 0 for
        measured ones or with `ideal`.
    haze
        The optical depth of the airborne dust, or its range, if it is known.
    noise
        A standard deviation, one for each band, or the path of a table of them. By default, the database's.
    like
        The cube or table to be inverted. Only its usable bands are kept, and its spectra serve as `scene`.
    wavelengths
        Keep the bands within a range, or several, in micrometres.
    scene
        Unlabelled reflectance factors like those to be inverted. For a database with no recipe, their residuals from
        the table set the augmentation.
    seed
        The seed of every random draw.
    """
    check_method(prior, indices, physics)
    if ideal and errors is not None:
        raise InputError("`ideal=True` means no perturbation but noise. Give either that or `errors=`.")
    haze_range, table = _check_haze(haze), read_database(database)
    files = table.encoding.get("files") or ["a database in memory"]
    targets = targets if targets is None or isinstance(targets, str) else list(targets)
    rngs = dict(zip(_STAGES, np.random.default_rng(seed).spawn(len(_STAGES)), strict=True))

    # With one BLAS thread the model does not depend on the number of cores.
    with threadpool_limits(1), track_progress("Training", total=3) as advance:
        if preparation.has_shared_targets(table, targets):
            table = table.drop_vars("terrain")
        table, recipe = verify_recipe(table)
        _check_haze_applies(haze_range, recipe)
        table = preparation.select_bands(table, like, wavelengths)
        terrains = recipe.terrain_names if recipe else preparation.list_terrain_names(table)
        parameters = preparation.describe_parameters(table, targets, terrains)
        method = Method(prior, indices, linear or prior == "none", len(parameters))
        auxiliaries = () if method.is_linear else preparation.describe_auxiliaries(table, parameters, terrains)

        table_noise, errors = preparation.estimate_database_noise(table), errors or (NOISE_ONLY if ideal else Errors())
        fixed_keys = {key for key, size in (vars(errors) | {"physics": physics}).items() if size is not None}
        if physics is None:
            physics = float(not ideal and (recipe is not None or preparation.is_simulated(table, table_noise)))
        augmentation = resolve_augmentation(errors, physics, recipe)
        if "ground_share" in table.variables:  # the spectra hold their ground already, and its truth must not change
            augmentation = replace(augmentation, ground=0)
        noise_levels = preparation.resolve_noise(table, table_noise, noise)
        original = preparation.build_training_set(
            table, parameters + auxiliaries, encode_terrains(table, terrains), noise_levels, augmentation
        )
        scene_source = like if scene is None else scene
        data = build_training_data(original, table, recipe, haze_range, scene_source, fixed_keys, rngs["data"])
        advance()

        if not recipe:
            parameters = tuple(add_systematic_margin(x, physics, data.original.config) for x in parameters)
        settings: dict[str, Any] = {
            "prior": prior,
            "indices": indices,
            "linear": linear,
            "physics": physics,
            "haze": haze_range,
        }
        settings |= {"wavelengths": wavelengths, **_describe_data(data)}
        make_model = partial(
            Model,
            bands=get_database_bands(table),
            parameters=parameters,
            angles=preparation.get_angle_ranges(table),
            recipe=table.attrs.get("recipe"),
            provenance=build_provenance(_list_inputs(files, like, noise), settings, seed),
            body=table.attrs.get("body") or (recipe.body if recipe else None),
            terrains=tuple(terrains),
            quantity=table.attrs.get("quantity"),
        )
        sample_pairs = partial(sample_shared_physics_pairs, database=table, recipe=recipe, haze=haze_range)
        model = _fit_model(make_model, method, data, sample_pairs, rngs, advance)
    if mostly_flagged := [score["parameter"] for score in model.scores if score["flagged"] > 0.5]:
        logger.warning(
            "Most held-out spectra get no value of %s. The samples may be too few, or the bands unable to separate the "
            "terrains. Use more of either.",
            ", ".join(mostly_flagged),
        )
    return model


def _fit_model(
    make_model: Callable[..., Model],
    method: Method,
    data: TrainingData,
    sample_pairs: Callable[..., tuple[TrainingSet, TrainingSet]],
    rngs: dict[str, np.random.Generator],
    advance: Callable[[], None],
) -> Model:
    """Run the stages in order. `make_model` takes the fitted fields of the `Model`."""
    config, table = data.original.config, data.original.select_targets(method.target_count)
    splits = data.randomized.split(rngs["split"])
    dataset = splits[0][0] if len(splits) == 1 else data.randomized
    components = Components(dataset, rngs["components"])
    projection = components.build_projection(rngs["components"])
    link, folds, tuning = fit_link(method, dataset, data.nominal, splits, components, rngs["link"])
    advance()

    # The classifier's small steps leave a core free for these.
    with ThreadPoolExecutor(1) as executor:
        pairs = executor.submit(sample_pairs, table, count=config.contrast_pairs, rng=rngs["contrast"])
        fit_tests = executor.submit(fit_chi2_tests, dataset, projection, link, rngs["fit"])
        classifier = fit_classifier(dataset.select_targets(method.target_count), projection, link, rngs["classifier"])
    multipliers = estimate_interval_multipliers(folds, classifier, rngs["intervals"])
    imputer = fit_imputer(data.randomized.select_targets(method.target_count), link, multipliers, rngs["imputer"])
    model = make_model(
        link=link,
        interval_multipliers=multipliers,
        imputation_variance=imputer.band_variances,
        imputer=imputer,
        classifier=classifier,
        tuning=tuning,
        fit_tests=fit_tests.result(),
    )
    # A derived material shares the quantity of the spectrum that it came from.
    if "incidence" in model.angles and not (table.augmentation.derived or model.quantity):
        model = replace(model, brightness_targets=find_brightness_targets(model, table))
    return add_scores(model, folds, table, pairs.result(), rngs["scores"])


def _describe_data(data: TrainingData) -> dict[str, Any]:
    """Return the settings of the provenance that describe the augmentation. Their keys are stored."""
    augmentation = asdict(data.original.augmentation)
    return {
        "errors": {key: augmentation[key] for key in vars(NOISE_ONLY)},
        "allowed": augmentation,
        "augmentation": data.summary,
        "noise": float(np.median(data.original.noise)),
        "samples": len(data.original),
    }


def check_method(prior: str, indices: int | str, physics: float | None = None) -> None:
    """Raise an `InputError` for settings that `train` cannot use."""
    if prior not in PRIORS:
        raise InputError(f"`prior=` must be one of {', '.join(PRIORS)}, got {prior!r}.")
    if indices != "auto" and indices not in range(1, MAX_INDICES + 1):
        raise InputError(f"`indices=` must be 'auto' or an integer from 1 to {MAX_INDICES}, got {indices!r}.")
    if physics is not None and not 0 <= physics <= MAX_PHYSICS:
        raise InputError(f"`physics=` must be from 0 to {MAX_PHYSICS:g}, got {physics}.")


def _check_haze(haze: float | tuple[float, float] | None) -> tuple[float, float] | None:
    if haze is None:
        return None
    low, high = np.broadcast_to(np.asarray(haze, float), 2).tolist()
    if not 0 <= low <= high <= MAX_HAZE:
        raise InputError(
            f"`haze=` must be an optical depth from 0 to {MAX_HAZE:g}, or an ascending range, got {low:g} to {high:g}."
        )
    return low, high


def _check_haze_applies(haze_range: tuple[float, float] | None, recipe: Recipe | None) -> None:
    if haze_range and not recipe:
        raise InputError("`haze=` needs a database from `grsir.simulate()`, whose recipe can be run. Leave it out.")
    if haze_range and recipe and recipe.body and not recipe.on_mars:
        raise InputError(f"`haze=` is the airborne dust of Mars, and this recipe is of {recipe.body}. Leave it out.")


def _list_inputs(files: Iterable[object], *arguments: object) -> list[object]:
    return [*files, *(argument for argument in arguments if isinstance(argument, str | os.PathLike))]
