"""Preparation of tabular spectra for a model: its bands, their angles, and conversion of I/F to reflectance factor."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from grsir.apply.matching import (
    can_impute_bands,
    describe_match,
    is_iof,
    match_valid_bands,
    require_angles,
    require_band_positions,
    require_quantity,
)
from grsir.core.bands import can_resample, format_band_ranges, get_band_widths, resample
from grsir.core.cube import Bands, Quantity, check_quantity
from grsir.core.detectors import drop_overlapping_bands
from grsir.core.errors import InputError
from grsir.core.spectra import Spectra
from grsir.model.model import Model
from grsir.model.predictor import BlockPredictor

Targets = str | Iterable[str] | None

# Source bands that are nearly as wide as the model's would have to be interpolated, which flattens narrow absorptions.
_MIN_WIDTH_RATIO = 1.5


def prepare_spectra(
    model: Model,
    spectra: Spectra,
    angles: Mapping[str, Any] | None = None,
    quantity: Quantity | None = None,
    targets: Targets = None,
) -> Spectra:
    """Return `spectra` on the model's bands and in the model's quantity, with their angles in ``geometry``.

    Bands are matched by wavelength, and finer ones are resampled. A band that the spectra lack is NaN, and is False
    in ``bands.good``. Preparing the result again does not change it.

    Parameters
    ----------
    angles
        "incidence" and "emergence" in degrees: None, one number, or one for each spectrum. They override the table's.
    quantity
        "iof", "reflectance" or "albedo". It overrides the table's.
    targets
        The parameters to be estimated, which decide whether an unknown quantity matters.
    """
    quantity, source_name = resolve_quantity(model, spectra, quantity), spectra.origin
    user_angles = broadcast_angles(angles or {}, len(spectra.names))
    geometry = spectra.geometry | user_angles
    values, is_present = _convert_to_model_bands(model, spectra)
    _reject_unused_angles(model, user_angles, quantity)
    require_angles(model, geometry, source_name)
    require_quantity(model, quantity, source_name, targets)
    bands = replace(model.bands, good=is_present)
    return to_reflectance_factor(replace(spectra, values=values, bands=bands, geometry=geometry, quantity=quantity))


def to_reflectance_factor(spectra: Spectra) -> Spectra:
    """Divide I/F by the cosine of the incidence. Spectra of any other quantity are returned unchanged."""
    if not is_iof(spectra.quantity, spectra.geometry, spectra.origin):
        return spectra
    cosine = np.cos(np.radians(spectra.geometry["incidence"], dtype=np.float32))
    return replace(spectra, values=spectra.values / cosine[:, None], quantity="reflectance")


def resolve_quantity(model: Model, spectra: Spectra, quantity: Quantity | None) -> Quantity | None:
    """Return the user's `quantity`, else the declared one. A database that declares none is in the model's quantity."""
    check_quantity(quantity)
    is_database = spectra.from_database or "incidence" in spectra.geometry
    model_quantity: Quantity = "albedo" if model.quantity == "albedo" else "reflectance"
    return quantity or spectra.quantity or (model_quantity if is_database else None)


def invert_spectra(
    model: Model, spectra: Spectra, *, targets: Targets = None, keep_flagged: bool = False
) -> dict[str, np.ndarray]:
    """Return each layer by name, with one value for each of `spectra`, which `prepare_spectra` returned."""
    predictor = BlockPredictor(model, get_present_positions(spectra), targets=targets, keep_flagged=keep_flagged)
    return dict(zip(predictor.layer_names, predictor.invert(spectra.values, spectra.geometry), strict=True))


def describe_table_match(model: Model, spectra: Spectra) -> dict[str, Any]:
    """Report which of the model's bands the spectra provide, and what `predict` would do with them."""
    is_covered = _find_resampled_bands(model, spectra.bands)[1]
    bands = replace(model.bands, good=is_covered) if is_covered.any() else spectra.bands
    quantity = resolve_quantity(model, spectra, None)
    report = describe_match(model, bands, spectra.geometry, quantity, spectra.origin, "predict")
    if is_covered.any():
        report.update(ignored_bands=0, predict_would=f"resample to the model's bands, then {report['predict_would']}")
    return report


def get_present_positions(spectra: Spectra) -> np.ndarray:
    """Return the `positions` that a `BlockPredictor` needs for the result of `prepare_spectra`."""
    return np.where(spectra.bands.good, np.arange(len(spectra.bands.good)), -1)


def broadcast_angles(angles: Mapping[str, Any], count: int) -> dict[str, np.ndarray]:
    """Return those of `angles` that are not None, in degrees, with one value for each of `count` spectra."""
    arrays = {}
    for name, degrees in angles.items():
        if degrees is None:
            continue
        try:
            arrays[name] = np.broadcast_to(np.asarray(degrees, dtype=np.float32), count)
        except (TypeError, ValueError):
            raise InputError(
                f"`{name}=` must be one number of degrees, or one for each of the {count} spectra."
            ) from None
        if (invalid := arrays[name][(arrays[name] < 0) | (arrays[name] > 180)]).size:
            raise InputError(f"`{name}=` must be between 0 and 180 degrees from the vertical, got {invalid[0]:g}.")
    return arrays


def _reject_unused_angles(model: Model, names: Iterable[str], quantity: Quantity | None) -> None:
    for name in names:
        if name not in model.angles and not (name == "incidence" and quantity == "iof"):
            iof_hint = ' If it is meant to convert I/F, add `quantity="iof"`.' if name == "incidence" else ""
            raise InputError(
                f"The model was trained without the {name} angle, so `{name}=` would change nothing. Omit it, or "
                f"train on a database that has the angle.{iof_hint}"
            )


def _convert_to_model_bands(model: Model, spectra: Spectra) -> tuple[np.ndarray, np.ndarray]:
    """Return the values, indexed (spectrum, band of the model), and which of those bands the spectra have."""
    source_bands, is_covered = _find_resampled_bands(model, spectra.bands)
    if is_covered.any():
        if not can_impute_bands(model, ~is_covered):
            raise InputError(
                f"{spectra.origin} covers {is_covered.sum()} of the model's {len(is_covered)} bands. Those at "
                f"{format_band_ranges(model.bands.wavelength, ~is_covered)} are missing, and cannot be imputed from "
                "the rest. Train a model for its range: `grsir.train()` with `like=`."
            )
        values = resample(spectra.values, source_bands, model.bands)
        return np.where(is_covered, values, np.float32("nan")), is_covered
    positions = require_band_positions(model, spectra.bands, spectra.origin)
    if np.array_equal(positions, np.arange(spectra.values.shape[1])):
        return spectra.values, positions >= 0  # the common case, in which a large table is not copied
    return np.where(positions >= 0, spectra.values[:, positions], np.float32("nan")), positions >= 0


def _find_resampled_bands(model: Model, available: Bands) -> tuple[Bands, np.ndarray]:
    """Return the source bands to average, and which of the model's bands they cover: none, if matching does as well."""
    is_matched = match_valid_bands(model, available) >= 0
    if is_matched.all() or not available.good.any():
        return available, np.zeros_like(is_matched)
    indices = drop_overlapping_bands(available.wavelength, available.good)
    source = replace(available, good=np.isin(np.arange(len(available.good)), indices))
    nearest = np.abs(np.where(source.good, source.wavelength, np.inf) - model.bands.wavelength[:, None]).argmin(axis=1)
    is_finer = get_band_widths(source)[nearest] * _MIN_WIDTH_RATIO <= get_band_widths(model.bands)
    is_covered = can_resample(source, model.bands) & is_finer
    return source, is_covered & (is_covered.sum() > is_matched.sum())
