"""Scoring estimates against the truth."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from grsir.apply.table_input import get_present_positions, prepare_spectra
from grsir.core.errors import InputError
from grsir.io.storage.output import PathLike
from grsir.io.tables.database import DatabaseSource, read_database
from grsir.io.tables.spectra import read_spectra
from grsir.model.model import Model
from grsir.model.parameter import SUFFIXES, Parameter
from grsir.model.predictor import BlockPredictor
from grsir.model.storage import load_model

_METRICS = ("error", "median_error", "bias", "coverage", "rmse", "r2")


def evaluate(model: Model | PathLike, database: DatabaseSource) -> list[dict[str, Any]]:
    """Return the scores of each parameter that the database holds: error, RMSE, R2, bias, coverage and flagged.

    The spectra are used as they are, with no noise added. Flagged spectra count in every score, except those that have
    no data or are classified as another terrain with parameters. These have no value, so they count only as flagged.
    """
    model, dataset = load_model(model), read_database(database)
    if not set(model.names) & set(dataset):
        raise InputError(
            f"{dataset.encoding['source']} has none of the model's parameters ({', '.join(model.names)}). "
            "Give a database that has at least one."
        )
    spectra = prepare_spectra(model, read_spectra(dataset))
    values, is_flagged = invert_for_scoring(model, spectra.values, spectra.geometry, get_present_positions(spectra))
    return [
        compute_scores(parameter, dataset[parameter.name].to_numpy(), *results)
        for parameter, *results in zip(model.parameters, values, is_flagged, strict=True)
        if parameter.name in dataset
    ]


def invert_for_scoring(
    model: Model, spectra: np.ndarray, geometry: Mapping[str, np.ndarray], positions: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Return (parameter, 3, spectrum) with flagged values kept, and (parameter, spectrum) marking those."""
    all_values, default_values = (
        BlockPredictor(model, positions, keep_flagged=keep_flagged)
        .invert(spectra, geometry)[: len(SUFFIXES) * len(model.parameters)]
        .reshape(-1, len(SUFFIXES), len(spectra))
        for keep_flagged in (True, False)
    )
    return all_values, np.isnan(default_values[:, 1])  # an unconstrained estimate keeps its interval, and has no flag


def compute_scores(
    parameter: Parameter, truth: np.ndarray, values: np.ndarray, is_flagged: np.ndarray
) -> dict[str, Any]:
    """Score `values` (estimate, low, high), which include those of the flagged spectra.

    ``error`` is the normalised RMSE: the RMS error over the truth's standard deviation, both on the parameter's scale.
    On a log scale ``median_error`` and ``bias`` are relative; on a linear one they are in the parameter's units.
    ``rmse`` and ``r2`` are always those of the physical values.
    """
    header, is_log = {"parameter": parameter.name, "scale": parameter.scale}, parameter.scale == "log"
    is_scored = np.isfinite(values[0]) & (truth > (0 if is_log else -np.inf))  # other terrains have no truth
    if not is_scored.any():
        return header | dict.fromkeys(_METRICS, np.nan) | {"flagged": 1.0}
    flagged_fraction = float(is_flagged[np.isfinite(truth)].mean())
    truth, (estimate, low, high) = truth[is_scored], values[:, is_scored].astype(float)
    errors = parameter.transform(estimate) - parameter.transform(truth)
    squared_error = np.mean(np.square(estimate - truth))
    return header | {
        "error": compute_nrmse(parameter.transform(estimate), parameter.transform(truth)),
        "median_error": float(np.median(np.abs(np.expm1(errors) if is_log else errors))),
        "bias": float(np.expm1(errors.mean()) if is_log else errors.mean()),
        "coverage": float(np.mean((low <= truth) & (truth <= high))),
        "rmse": float(np.sqrt(squared_error)),
        "r2": float(1 - squared_error / (truth.var() or np.nan)),
        "flagged": flagged_fraction,
    }


def compute_nrmse(estimate: np.ndarray, truth: np.ndarray) -> float:
    """Return the RMS error over the truth's standard deviation, or NaN if that is zero."""
    return float(np.sqrt(np.mean(np.square(estimate - truth))) / (truth.std() or np.nan))
