"""Correcting a model with a few measured samples whose parameters are known."""

import logging
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import xarray as xr
from scipy.optimize import least_squares
from scipy.stats import t as student

from grsir.apply.table_input import invert_spectra, prepare_spectra
from grsir.core.errors import InputError, format_list
from grsir.core.flags import NO_DATA, WITHHOLDING_FLAGS
from grsir.io.storage.output import PathLike
from grsir.io.tables.database import DatabaseSource, read_database
from grsir.io.tables.spectra import read_spectra
from grsir.model.calibration import NORMAL_MULTIPLIER, Calibration, list_reweighted_compositions, reweight_fractions
from grsir.model.model import Model
from grsir.model.parameter import Parameter
from grsir.model.storage import load_model

logger = logging.getLogger(__name__)

MIN_SAMPLES, MAX_SAMPLES = 5, 10_000
_MAX_FOLDS = 20
# A correction must cut the error on samples left out by this share, and by more than chance would.
_MIN_IMPROVEMENT, _CONFIDENCE = 0.1, 0.8
_SUM_TOLERANCE = 0.02  # by which the fractions on a sheet may miss their whole
_MIN_FRACTION = 1e-3  # a fraction that is as good as absent
_MAX_RANGE_EXCESS = 0.5  # of the trained range: samples this far past its end are most likely in another unit
# What is believed before any sample is seen, as standard deviations. They keep five samples from being overfitted.
_LOG_WEIGHT_PRIOR, _LOG_POWER_PRIOR, _SLOPE_PRIOR = 1.5, 0.3, 0.25
# How far a sample lies from a good calibration: in a fraction, and on the unit scale.
_FRACTION_SCATTER, _UNIT_SCATTER = 0.04, 0.05
_SPREAD_SCORES = {"precision", "contrast"}  # they stretch with the trained range


def calibrate(model: Model | PathLike, samples: DatabaseSource) -> Model:
    """Return the model corrected by measured samples, with its intervals reset from their scatter.

    Fractions of one composition get a weight each and one power. Any other parameter gets a factor and a slope.
    A correction is kept only if it lowers the cross-validated error. ``provenance["calibration"]`` gives that error,
    before and after.

    Parameters
    ----------
    model
        A model that has not been calibrated, or its path.
    samples
        A database of five or more samples: their spectra, and the true values of some of the model's parameters.
        Rows that share a `sample` name are repeat scans, and count once.
    """
    model, dataset = load_model(model), read_samples(samples)
    source_name = dataset.encoding["source"]
    if model.calibration:
        raise InputError("This model is calibrated already. Calibrate the one that it came from, with all the samples.")
    dataset = _match_column_names(dataset, model.names)
    groups = _group_measured_parameters(model, dataset, source_name)
    layers = invert_spectra(model, prepare_spectra(model, read_spectra(dataset)), keep_flagged=True)
    quality = layers["quality"].astype(int)
    group = dataset["group"].to_numpy() if "group" in dataset.coords else np.arange(len(quality))

    candidates = []
    for rows in groups:
        parameters = [model.parameters[row] for row in rows]
        estimates, truth = (
            np.array([source[parameter.name] for parameter in parameters], float) for source in (layers, dataset)
        )
        usable = np.isfinite(estimates + truth).all(axis=0) & (quality & NO_DATA == 0)
        _check_count(len(np.unique(group[usable])), parameters[0].name, source_name)
        estimates, truth = estimates[:, usable], truth[:, usable]
        fit: _Fit = partial(_fit_affine_correction, parameters[0])
        if rows in list_reweighted_compositions(model.parameters):
            # Only training can say that there is never a rest: a few samples may just happen to have none.
            is_closed = bool(np.nanmin(model.held_out["truth"][rows].sum(axis=0)) > 1 - _SUM_TOLERANCE)
            truth, fit = (
                _normalize_fractions(truth, parameters, is_closed, source_name),
                partial(_fit_reweighting, is_closed=is_closed),
            )
            _check_every_material(truth, parameters, is_closed, source_name)
        for parameter, values in zip(parameters, truth, strict=True):
            _check_truth(parameter, values, source_name)
        candidates.append(_CrossValidatedCorrection(parameters, fit, estimates, truth, group[usable]))

    if flagged := np.count_nonzero(quality & (WITHHOLDING_FLAGS & ~NO_DATA)):
        logger.warning(
            "%d of the %d spectra are out of distribution, out of range or poorly fitted. They were used, but spectra "
            "like them will still be flagged. Check them with `grsir.predict()`.",
            flagged,
            len(quality),
        )
    if names := [
        parameter.name for candidate in candidates if not candidate.is_improvement for parameter in candidate.parameters
    ]:
        logger.warning("The samples do not improve %s, so no correction is made there.", format_list(names))
    record = {
        "samples": source_name,
        "scores": [score for candidate in candidates for score in candidate.compute_scores()],
    }
    model = replace(model, provenance={**model.provenance, "calibration": record})
    accepted = [candidate for candidate in candidates if candidate.is_improvement]
    return _apply_corrections(model, accepted) if accepted else model


def read_samples(samples: DatabaseSource) -> xr.Dataset:
    """Read `samples` as a database. Unlike one to train on, it may be small, and all its samples may have one size."""
    return read_database(samples, least_rows=1, constants=True)


def _match_column_names(dataset: xr.Dataset, names: list[str]) -> xr.Dataset:
    """Take a column such as "Clay fraction" for clay_fraction, if it is the only one that could be meant."""

    def normalize_name(name: object) -> str:
        return re.sub(r"[\W_]", "", str(name).lower().replace("µ", "u"))

    for name in names:
        matches = [column for column in dataset.data_vars if normalize_name(column) == normalize_name(name)]
        if len(matches) == 1 and matches[0] not in names:
            dataset = dataset.rename({matches[0]: name})
    return dataset


def _group_measured_parameters(model: Model, dataset: xr.Dataset, source_name: str) -> list[list[int]]:
    """Group the measured parameters: the fractions of each composition together, and the others alone."""
    measured = {index for index, name in enumerate(model.names) if name in dataset.data_vars}
    if not measured:
        raise InputError(
            f"{source_name} has none of the model's parameters. Name its columns {', '.join(model.names)}."
        )
    compositions = [
        composition for composition in list_reweighted_compositions(model.parameters) if measured & set(composition)
    ]
    if missing := [model.names[row] for rows in compositions for row in rows if row not in measured]:
        raise InputError(
            f"{source_name} has no {', '.join(missing)}. Fractions of one composition are corrected together: add it."
        )
    return compositions + [[row] for row in sorted(measured.difference(*compositions))]


def _normalize_fractions(
    truth: np.ndarray, parameters: list[Parameter], is_closed: bool, source_name: str
) -> np.ndarray:
    """Check that each sample's fractions fit in one whole, and fill it if it is `closed`. They may add up to 100."""
    totals = truth.sum(axis=0)
    if (np.abs(totals / 100 - 1) <= _SUM_TOLERANCE).all():
        logger.info("%s: the fractions of each sample add up to 100, so they were taken as percentages.", source_name)
        return truth / 100
    if (wrong := totals[(totals > 1 + _SUM_TOLERANCE) | (is_closed & (totals < 1 - _SUM_TOLERANCE))]).size:
        raise InputError(
            f"{source_name}: {' + '.join(parameter.name for parameter in parameters)} is {wrong[0]:g} in a row, "
            "and must be "
            f"{'1' if is_closed else 'at most 1'}. Give each material's share of the whole, writing 5 % as 0.05."
        )
    return truth


def _check_truth(parameter: Parameter, values: np.ndarray, source_name: str) -> None:
    minimum, maximum, (low, high) = np.nanmin(values), np.nanmax(values), parameter.limits
    description = f"{source_name}: {parameter.name} runs from {minimum:g} to {maximum:g}"
    if maximum > high + _SUM_TOLERANCE:
        raise InputError(f"{description}. Write 5 % as 0.05.")
    if minimum < low or (parameter.scale == "log" and minimum == 0):
        raise InputError(f"{description}, and the model cannot give {minimum:g}. Correct or remove those rows.")
    if abs(np.nanmedian(parameter.to_unit(values)) - 0.5) > 0.5 + _MAX_RANGE_EXCESS:
        raise InputError(
            f"{description}, far from the model's {parameter.low:.3g} to {parameter.high:.3g}. Check the unit, "
            "or widen the recipe's range and train again."
        )


def _check_every_material(truth: np.ndarray, parameters: list[Parameter], is_closed: bool, source_name: str) -> None:
    """A material's weight cannot be learnt without it, and a wrong one would spoil every fraction."""
    parts = {parameter.name: row for parameter, row in zip(parameters, truth, strict=True)}
    parts |= {} if is_closed else {"of the rest": 1 - truth.sum(axis=0)}
    if absent := [name for name, sample_weights in parts.items() if sample_weights.max() < _MIN_FRACTION]:
        raise InputError(
            f"{source_name}: no sample holds any {absent[0]}, so its weight in a mixture cannot be learnt. Add samples "
            "that hold some, or leave that material out of the recipe."
        )


def _check_count(count: int, name: str, source_name: str) -> None:
    if not MIN_SAMPLES <= count <= MAX_SAMPLES:
        raise InputError(
            f"{source_name} has {count} samples with a usable spectrum and {name}. Calibration takes {MIN_SAMPLES} to "
            f"{MAX_SAMPLES:,}, and repeat scans of one sample count once."
        )


@dataclass(frozen=True)
class _Reweighting:
    """A weight for each fraction of a composition, and one power."""

    weights: np.ndarray
    power: float
    is_closed: bool

    def __call__(self, estimates: np.ndarray) -> np.ndarray:
        return reweight_fractions(estimates, self.weights, self.power, is_closed=self.is_closed)


@dataclass(frozen=True)
class _AffineCorrection:
    """A straight line on a parameter's own scale, which moves the ends of its trained range."""

    original: Parameter
    corrected: Parameter

    def __call__(self, estimates: np.ndarray) -> np.ndarray:
        return self.corrected.from_unit(self.original.to_unit(estimates))


_Fit = Callable[[np.ndarray, np.ndarray, np.ndarray], _Reweighting | _AffineCorrection]
"""Takes estimates and truth, each (parameter, scan), and each scan's share of its sample."""


def _fit_reweighting(
    estimates: np.ndarray, truth: np.ndarray, sample_weights: np.ndarray, is_closed: bool
) -> _Reweighting:
    def from_logs(logs: np.ndarray) -> _Reweighting:
        return _Reweighting(np.exp(logs[:-1]), float(np.exp(logs[-1])), is_closed)

    def compute_residuals(logs: np.ndarray) -> np.ndarray:
        residuals = (from_logs(logs)(estimates) - truth) / _FRACTION_SCATTER
        # The squares of these grow only linearly far out, so that one badly weighed sample does not decide the fit.
        robust_residuals = residuals * np.sqrt(2 / (1 + np.hypot(1, residuals)))
        return np.concatenate(
            [
                (robust_residuals * np.sqrt(sample_weights)).ravel(),
                logs[:-1] / _LOG_WEIGHT_PRIOR,
                logs[-1:] / _LOG_POWER_PRIOR,
            ]
        )

    return from_logs(least_squares(compute_residuals, np.zeros(len(truth) + 1)).x)


def _fit_affine_correction(
    parameter: Parameter, estimates: np.ndarray, truth: np.ndarray, sample_weights: np.ndarray
) -> _AffineCorrection:
    """Regress the estimates on the truth. The other way round, the scatter of like samples would flatten the line."""
    estimated, true = parameter.to_unit(estimates[0]), parameter.to_unit(truth[0])
    estimated_mean, true_mean = np.average([estimated, true], axis=1, weights=sample_weights)
    prior = (_UNIT_SCATTER / _SLOPE_PRIOR) ** 2  # toward a slope of 1
    slope = (sample_weights @ ((estimated - estimated_mean) * (true - true_mean)) + prior) / (
        sample_weights @ (true - true_mean) ** 2 + prior
    )
    ends = parameter.from_unit(true_mean + (np.array([0.0, 1.0]) - estimated_mean) / np.clip(slope, 1 / 3, 3))
    low, high = np.clip(ends, *parameter.limits).tolist()
    return _AffineCorrection(parameter, replace(parameter, low=low, high=high))


class _CrossValidatedCorrection:
    """A correction of some parameters, and its residuals on held-out samples, each on its parameter's own scale."""

    def __init__(
        self, parameters: list[Parameter], fit: _Fit, estimates: np.ndarray, truth: np.ndarray, group: np.ndarray
    ) -> None:
        _, sample, scans = np.unique(group, return_inverse=True, return_counts=True)
        self.parameters, self.samples, self.sample_weights = parameters, len(scans), 1 / scans[sample]
        self.correction = fit(estimates, truth, self.sample_weights)
        held_out_estimates = np.empty_like(estimates)
        for fold in range(min(self.samples, _MAX_FOLDS)):
            is_held_out = sample % _MAX_FOLDS == fold
            held_out_estimates[:, is_held_out] = fit(
                estimates[:, ~is_held_out], truth[:, ~is_held_out], self.sample_weights[~is_held_out]
            )(estimates[:, is_held_out])
        self.truth, self.largest = self._transform(truth), truth.max(axis=1)
        uncorrected_residuals, self.residuals = (
            self._transform(values) - self.truth for values in (estimates, held_out_estimates)
        )
        self.before, self.after = self._average(np.abs(uncorrected_residuals)), self._average(np.abs(self.residuals))
        gains = np.bincount(
            sample, self.sample_weights * (np.abs(uncorrected_residuals) - np.abs(self.residuals)).sum(axis=0)
        )
        chance_level = student.ppf(_CONFIDENCE, self.samples - 1) * gains.std(ddof=1) / np.sqrt(self.samples)
        self.is_improvement = bool(gains.mean() > max(chance_level, _MIN_IMPROVEMENT * self.before.sum()))

    def _transform(self, values: np.ndarray) -> np.ndarray:
        return np.array([parameter.transform(row) for parameter, row in zip(self.parameters, values, strict=True)])

    def _average(self, values: np.ndarray) -> np.ndarray:
        return np.average(values, axis=1, weights=self.sample_weights)

    def compute_intervals(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return half of each 90 % interval, the middle of the samples, and how fast the half grows away from there.

        It grows by the uncertainty of a line's slope, which is large if the samples are all alike.
        """
        squares = self._average(self.residuals**2) + 1e-12
        variance = (squares + squares.mean()) / 2  # few samples measure a scatter poorly, so fractions pool half
        middle = self._average(self.truth)
        extent = self.samples * self._average((self.truth - middle[:, None]) ** 2)
        multipliers = student.ppf(0.95, self.samples - 1)
        return multipliers * np.sqrt(variance), middle, multipliers / np.sqrt(extent / variance + 1 / _SLOPE_PRIOR**2)

    def compute_scores(self) -> list[dict[str, Any]]:
        """Give each mean absolute error: of the logarithm for a logarithmic parameter, and otherwise in its units."""
        return [
            {
                "parameter": parameter.name,
                "scale": parameter.scale,
                "samples": self.samples,
                "error_before": float(before),
                "error_after": float(after),
                "corrected": self.is_improvement,
            }
            for parameter, before, after in zip(self.parameters, self.before, self.after, strict=True)
        ]


def _apply_corrections(model: Model, candidates: list[_CrossValidatedCorrection]) -> Model:
    parameters, multipliers, count = list(model.parameters), model.interval_multipliers.copy(), len(model.parameters)
    held_out = {name: values.copy() for name, values in model.held_out.items()}
    scores = [dict(score) for score in model.scores]
    weights, is_closed = np.ones(count), np.zeros(count, bool)
    powers, error_scales, centres, leverage_slopes, max_fractions = np.full((5, count), np.nan)
    for candidate in candidates:
        rows, correction = (
            model.get_target_indices([parameter.name for parameter in candidate.parameters]),
            candidate.correction,
        )
        if isinstance(correction, _Reweighting):
            weights[rows], powers[rows], is_closed[rows] = correction.weights, correction.power, correction.is_closed
            for row, largest in zip(rows, candidate.largest, strict=True):
                if largest < 1 - _SUM_TOLERANCE:
                    max_fractions[row] = parameters[row].to_unit(largest)
        else:
            parameters[rows[0]] = correction.corrected
            stretch = correction.corrected.span / correction.original.span
            scores[rows[0]].update(
                {key: stretch * scores[rows[0]][key] for key in scores[rows[0]].keys() & _SPREAD_SCORES}
            )
            for name in ("truth", "estimate"):  # so that, in a figure, the link still passes through them
                held_out[name][rows] = correction(held_out[name][rows])
        for row, half, middle, slope in zip(rows, *candidate.compute_intervals(), strict=True):
            start, span = parameters[row].transform(np.array(parameters[row].low)), parameters[row].span
            error_scales[row], leverage_slopes[row] = half / span / NORMAL_MULTIPLIER, slope / NORMAL_MULTIPLIER
            parameters[row] = replace(parameters[row], systematic_margin=0.0)  # the samples measure it
            centres[row], multipliers[row] = (middle - start) / span, NORMAL_MULTIPLIER
    calibration = Calibration(weights, powers, is_closed, error_scales, centres, leverage_slopes, max_fractions)
    return replace(
        model,
        parameters=tuple(parameters),
        interval_multipliers=multipliers,
        calibration=calibration,
        held_out=held_out,
        scores=scores,
    )
