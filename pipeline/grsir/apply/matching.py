"""Checking that a cube or table suits a model: its bands, its angles and its quantity."""

from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from grsir.core.bands import format_band_ranges, match_bands
from grsir.core.cube import Bands, Quantity
from grsir.core.errors import InputError
from grsir.model.model import Model
from grsir.model.repair import mark_recoverable

_MIN_VALID_BANDS = 8  # with fewer, the file is at fault and retraining would not help

Targets = str | Iterable[str] | None


def match_source(
    model: Model, bands: Bands, angles: Collection[str], quantity: Quantity | None, name: str, targets: Targets = None
) -> tuple[np.ndarray, bool]:
    """Check that a cube or table can be inverted with `model`, and return what a `BlockPredictor` needs for it.

    Parameters
    ----------
    bands, angles, quantity
        The source's bands, the names of the angles that it has, and what its values are.
    name
        The source's name in error messages.
    targets
        The requested parameters. By default, all of them.

    Returns
    -------
    The source's band index for each band of the model (or -1), and whether its values are I/F.
    """
    positions = require_band_positions(model, bands, name)
    require_angles(model, angles, name)
    require_quantity(model, quantity, name, targets)
    return positions, is_iof(quantity, angles, name)


def describe_match(
    model: Model, bands: Bands, angles: Collection[str], quantity: Quantity | None, name: str, command: str
) -> dict[str, Any]:
    """Report which bands match, and what `command` ("map" or "predict") would do. See `match_source` for the rest."""
    positions = match_valid_bands(model, bands)
    match_count, missing_centres = int((positions >= 0).sum()), list_missing_centres(model, positions)
    try:
        _, iof = match_source(model, bands, angles, quantity, name)
        steps = ["divide I/F by the cosine of the incidence"] if iof else []
        steps += [f"impute {len(missing_centres)} bands"] if missing_centres else []
        action = ", then ".join([*steps, f"{'map' if command == 'map' else 'estimate'} {', '.join(model.names)}"])
    except InputError as error:
        action = f"refuse: {error}"
    return {
        "model_bands": len(positions),
        "matched_bands": match_count,
        "ignored_bands": len(bands.good) - match_count,
        "missing_um": missing_centres,
        f"{command}_would": action,
    }


def list_missing_centres(model: Model, positions: np.ndarray) -> list[float]:
    """Return the wavelengths of the model's bands that the source lacks."""
    return model.bands.wavelength[positions < 0].round(4).tolist()


def match_valid_bands(model: Model, available: Bands) -> np.ndarray:
    """Return the index of the good band of `available` for each band of the model, or -1."""
    positions = match_bands(model.bands, available)
    return np.where(available.good[positions], positions, -1)


def can_impute_bands(model: Model, is_missing: np.ndarray) -> bool:
    """Return whether a spectrum gets a value without the model's bands that `is_missing` marks."""
    return bool(mark_recoverable(model, is_missing[None])[0])


def require_band_positions(model: Model, available: Bands, name: str) -> np.ndarray:
    """Return the result of `match_valid_bands`, or raise if the missing bands cannot be imputed."""
    positions = match_valid_bands(model, available)
    if can_impute_bands(model, positions < 0):
        return positions
    match_count = int((positions >= 0).sum())
    raise InputError(
        f"{name} has {match_count} of the model's {len(positions)} bands. Those at "
        f"{format_band_ranges(model.bands.wavelength, positions < 0)} are missing or unusable, and cannot be imputed "
        f"from the rest. {_describe_band_mismatch(model, available, match_count)}"
    )


def _describe_band_mismatch(model: Model, available: Bands, match_count: int) -> str:
    """Return the cause and a hint. Retraining is suggested only if the source has enough valid bands for it."""
    cause = f"The model spans {_format_span(model.bands)} and the file {_format_span(available)}"
    low, high = model.bands.wavelength.min(), model.bands.wavelength.max()
    is_in_range = (available.wavelength >= low) & (available.wavelength <= high)
    if not is_in_range.any():
        return f"{cause}. Check the file's wavelengths and their unit, or use a recipe that covers them."
    if np.sum(is_in_range & available.good) < min(_MIN_VALID_BANDS, is_in_range.sum()):
        return (
            f"Of its {is_in_range.sum()} bands in the model's range, {np.sum(is_in_range & ~available.good)} are "
            "marked bad, empty, saturated or hold impossible values. Check them with `grsir.open_cube()`; a value "
            "that marks missing pixels needs `fill=`."
        )
    centre_match_count = np.sum(match_bands(model.bands, replace(available, fwhm=None)) >= 0)
    if match_count < centre_match_count / 2 and available.good.all() and available.fwhm is not None:
        cause = "Its bands have the model's centres, but other widths"
    needs_database = match_count < len(model.bands.wavelength) / 2
    functions = "`grsir.simulate()` and `grsir.train()`" if needs_database else "`grsir.train()`"
    return f"{cause}. Train a model for its bands: pass it as `like=` to {functions}."


def _format_span(bands: Bands) -> str:
    return f"{np.nanmin(bands.wavelength):.3g}-{np.nanmax(bands.wavelength):.3g} um"


def require_angles(model: Model, angles: Collection[str], name: str) -> None:
    """Raise if the model's link needs an angle that is not among `angles`."""
    for angle in model.link.angles:
        if angle not in angles:
            raise InputError(f"The model takes the {angle} angle as an input, and {name} has none. Give `{angle}=`.")


def require_quantity(model: Model, quantity: Quantity | None, name: str, targets: Targets = None) -> None:
    """Raise if the model was trained on another quantity, or if `quantity` is None and it affects one of `targets`."""
    if model.quantity == "albedo":
        if quantity != "albedo":
            contents = {None: "does not say what it holds", "iof": "holds I/F"}.get(
                quantity, "holds reflectance factor"
            )
            raise InputError(
                f'The model was trained on albedo, and {name} {contents}. If it is albedo, give `quantity="albedo"`. '
                "Otherwise train a model on a database that was simulated without that option."
            )
    elif quantity == "albedo":
        raise InputError(
            f"{name} holds albedo, and the model was trained on reflectance factor. Train one on a database from "
            '`grsir.simulate()` with `quantity="albedo"`, or use `grsir.run()`, which does both.'
        )
    elif quantity is None:
        requested = [model.names[index] for index in model.get_target_indices(targets)]
        if affected := [target for target in requested if target in model.brightness_targets]:
            raise InputError(
                f"{name} does not say whether it holds I/F or reflectance factor, and the estimate of "
                f'{", ".join(affected)} depends on the brightness. Give `quantity="reflectance"` if it is corrected '
                'for the illumination, or else `quantity="iof"` with `incidence=`.'
            )


def is_iof(quantity: Quantity | None, angles: Collection[str], name: str) -> bool:
    """Return whether the values must be divided by the cosine of the incidence. Raise if that is ambiguous."""
    if quantity is None and "incidence" in angles:
        raise InputError(
            f"{name} does not say whether it holds I/F or reflectance factor, and they differ by the cosine of the "
            'incidence. Give `quantity="iof"` or `quantity="reflectance"`.'
        )
    if quantity == "iof" and "incidence" not in angles:
        raise InputError(
            f"{name} holds I/F, which needs the incidence angle. Give `incidence=` or `geometry=`; or, if it is "
            'already corrected for the illumination, `quantity="reflectance"`.'
        )
    return quantity == "iof"
