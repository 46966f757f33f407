"""From a database and the user's choices to the training set."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import replace
from os import PathLike
from typing import Any

import numpy as np
import xarray as xr

from forward_models.observation.instruments import is_within, to_spans
from grsir.core.bands import match_bands, resample, take_bands
from grsir.core.cube import ANGLES, Bands
from grsir.core.errors import InputError
from grsir.io.cubes.survey import find_usable_bands
from grsir.io.tables.database import get_database_bands, list_parameter_names
from grsir.io.tables.spectra import read_noise
from grsir.learn.augmentation import AugmentationConfig
from grsir.learn.dataset import TrainingSet
from grsir.learn.noise import MIN_RELATIVE_NOISE, estimate_noise
from grsir.model.model import choose_targets
from grsir.model.parameter import Parameter
from grsir.simulation.verification import RESIDUAL_VARIABLE

logger = logging.getLogger(__name__)

MIN_BANDS, MAX_BANDS = 3, 4096
_MIN_MATCHED_FRACTION = 0.5  # with fewer bands in common, the database is resampled
_MIN_SIMULATED_SAMPLES = 200  # nobody simulates fewer spectra, and few measure more
_MAX_CORRECTION_INPUTS = 8  # targets and auxiliary parameters together; each costs an index in every pixel

Noise = float | np.ndarray | str | PathLike[str] | None
Wavelengths = tuple[float, float] | Sequence[tuple[float, float]] | None


def describe_parameters(
    database: xr.Dataset, targets: str | Iterable[str] | None, terrains: list[str]
) -> tuple[Parameter, ...]:
    """Describe the targets. One that names no terrain belongs to the first."""
    names = list_parameter_names(database)
    return tuple(_describe_parameter(database[names[i]], terrains) for i in choose_targets(names, targets, "database"))


def _describe_parameter(variable: xr.DataArray, terrains: list[str]) -> Parameter:
    attrs, low, high = variable.attrs, float(variable.min()), float(variable.max())
    terrain = attrs.get("terrain", terrains[0]) if terrains else None
    parameter = Parameter(
        str(variable.name), str(attrs.get("units", "1")), attrs["scale"], low, high, attrs.get("fraction_of"), terrain
    )
    # Unless the database declares a bound, a parameter that never changes sign in it is taken not to.
    lower = attrs.get("lower_bound", 0.0 if low >= 0 else -np.inf)
    upper = attrs.get("upper_bound", 0.0 if high <= 0 else np.inf)
    bounds = float(max(lower, parameter.limits[0])), float(min(upper, parameter.limits[1]))
    return parameter if bounds == parameter.limits else replace(parameter, bounds=bounds)


def describe_auxiliaries(
    database: xr.Dataset, targets: tuple[Parameter, ...], terrains: list[str]
) -> tuple[Parameter, ...]:
    """Describe the other parameters of the targets' rows, whose indices the cross-talk correction needs."""
    masks = [database[target.name].isnull().to_numpy() for target in targets]
    auxiliaries = [
        _describe_parameter(database[name], terrains)
        for name in list_parameter_names(database)
        if all(name != target.name for target in targets)
        and any(np.array_equal(database[name].isnull(), mask) for mask in masks)
    ]
    return tuple(auxiliaries[: max(0, _MAX_CORRECTION_INPUTS - len(targets))])


def list_terrain_names(database: xr.Dataset) -> list[str]:
    """List the terrains that the rows name, in order of appearance, if there are several."""
    labels = np.ravel(database["terrain"]).astype(str).tolist() if "terrain" in database.coords else []
    names = list(dict.fromkeys(labels))
    return names if len(names) > 1 else []


def has_shared_targets(database: xr.Dataset, targets: str | Iterable[str] | None) -> bool:
    """Return whether the targets have values in several terrains, which are then only labels."""
    names = list_parameter_names(database)
    selected = [names[index] for index in choose_targets(names, targets, "database")]
    shared = [name for name in selected if "terrain" not in database[name].attrs and list_terrain_names(database)]
    if shared and len(shared) < len(selected):
        exclusive = next(name for name in selected if name not in shared)
        raise InputError(
            f"{shared[0]} has values in every terrain, and {exclusive} in only one. One model cannot estimate both "
            "kinds. Train one for each, with `targets=`."
        )
    return bool(shared)


def get_angle_ranges(database: xr.Dataset) -> dict[str, tuple[float, float]]:
    return {
        name: (float(database[name].min()), float(database[name].max())) for name in ANGLES if name in database.coords
    }


def select_bands(database: xr.Dataset, like: Any, wavelengths: Wavelengths) -> xr.Dataset:
    """Keep the bands in `wavelengths`, and bring the database to the usable bands of `like`."""
    if wavelengths is not None:
        database = database.isel(wavelength=is_within(database["wavelength"].to_numpy(), to_spans(wavelengths)))
    if (dead := ~database["spectra"].to_numpy().any(axis=0)).any():
        logger.info("Left out the %d bands that are zero in every spectrum.", dead.sum())
        database = database.isel(wavelength=~dead)
    if like is not None and database.sizes["wavelength"] >= MIN_BANDS:
        database = _resample_database(database, find_usable_bands(like))
    if not MIN_BANDS <= (count := database.sizes["wavelength"]) <= MAX_BANDS:
        raise InputError(
            f"Training takes {MIN_BANDS} to {MAX_BANDS} bands, and {count} are left. "
            "Check `wavelengths=` (in micrometres) and `like=`."
        )
    return database


def _resample_database(database: xr.Dataset, target: Bands) -> xr.Dataset:
    source = get_database_bands(database)
    positions = match_bands(target, source)
    covered = (target.wavelength >= source.wavelength[0]) & (target.wavelength <= source.wavelength[-1])
    matched = int((positions >= 0).sum())
    if matched > _MIN_MATCHED_FRACTION * covered.sum():
        return database.isel(wavelength=np.sort(positions[positions >= 0]))
    target = take_bands(target, covered)
    weights = resample(np.eye(len(source.wavelength)), source, target)
    is_covered = np.isfinite(weights).all(axis=0)
    logger.info("Resampled the database from its %d bands to %d.", len(source.wavelength), is_covered.sum())
    result = database.drop_dims("wavelength").assign_coords(wavelength=target.wavelength[is_covered])
    for name in {"spectra", "noise", "background", "atmosphere", RESIDUAL_VARIABLE} & set(database):
        result[name] = database[name].dims, database[name].to_numpy() @ weights[:, is_covered].astype(np.float32)
    return result if target.fwhm is None else result.assign(fwhm=("wavelength", target.fwhm[is_covered]))


def estimate_database_noise(database: xr.Dataset) -> np.ndarray:
    """Return the noise that the database's spectra already have: zero if they are too few to tell."""
    table_noise = estimate_noise(database["spectra"].to_numpy())
    return np.zeros(database.sizes["wavelength"]) if table_noise is None else table_noise


def is_simulated(database: xr.Dataset, table_noise: np.ndarray) -> bool:
    """Tell simulated spectra from measured ones: they record a recipe, or are many and quieter than any instrument."""
    quiet = np.median(table_noise) < MIN_RELATIVE_NOISE / 4 * float(np.abs(database["spectra"]).mean())
    return bool(quiet and ("recipe" in database.attrs or database.sizes["sample"] >= _MIN_SIMULATED_SAMPLES))


def build_training_set(
    database: xr.Dataset,
    parameters: tuple[Parameter, ...],
    terrain: np.ndarray,
    noise: tuple[np.ndarray, np.ndarray],
    augmentation: AugmentationConfig,
) -> TrainingSet:
    """Return the database as plain arrays. `noise` is the result of `resolve_noise`."""
    rows = np.arange(database.sizes["sample"])
    varying = [name for name, (low, high) in get_angle_ranges(database).items() if high > low]
    dataset = TrainingSet(
        wavelength=get_database_bands(database).wavelength,
        spectra=np.ascontiguousarray(database["spectra"], np.float32),
        truth=np.column_stack(
            [parameter.to_unit(database[parameter.name].to_numpy()) for parameter in parameters]
        ).astype(np.float32),
        geometry={name: np.asarray(database[name], np.float32) for name in varying},
        terrain=terrain,
        group=np.unique(database["group"], return_inverse=True)[1] if "group" in database.coords else rows,
        rows=rows,
        noise=noise[0],
        added_noise=noise[1],
        background=np.asarray(database["background"], np.float32) if "background" in database else None,
        atmosphere=np.asarray(database["atmosphere"], np.float32) if "atmosphere" in database else None,
        augmentation=augmentation,
    )
    for index, parameter in enumerate(parameters):
        if dataset.select_labelled(index).sample_count < 2:
            raise InputError(
                f"Every value of {parameter.name} is of one sample, so none can be held out. "
                "Give each physical sample its own name in the column 'sample', or remove that column."
            )
    return dataset


def resolve_noise(database: xr.Dataset, table_noise: np.ndarray, noise: Noise) -> tuple[np.ndarray, np.ndarray]:
    """Return the noise to train for, and how much must be added to spectra that already have `table_noise`."""
    if isinstance(noise, str | PathLike):
        requested = read_noise(noise, get_database_bands(database))
    elif noise is not None:
        requested = np.asarray(noise, float)
    elif "noise" in database:
        requested = database["noise"].to_numpy()
    else:
        requested = np.maximum(table_noise, MIN_RELATIVE_NOISE * float(np.abs(database["spectra"]).mean()))
        logger.warning(
            "The database states no noise, so its own spectra set it, at about %.2g. "
            "If the spectra that you will invert are noisier, give `noise=`.",
            np.median(requested),
        )
    if requested.shape not in ((), table_noise.shape) or not np.all((requested > 0) & np.isfinite(requested)):
        raise InputError(
            f"`noise=` must be one positive standard deviation, or one for each of the {len(table_noise)} bands."
        )
    total = np.maximum(requested, table_noise)
    return total, np.sqrt(total**2 - table_noise**2)
