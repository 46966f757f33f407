"""The joint posterior of a spectrum's parameters: a Gaussian copula over the model's own prediction intervals.

The correlations come from approximate Bayesian computation (ABC) with a local linear regression adjustment (Beaumont,
Zhang & Balding 2002) on the model's held-out pairs of truth and estimate. Each marginal is a two-piece normal through
the estimate and the ends of its 90 % interval, so whatever widens an interval also widens the posterior.
"""

from __future__ import annotations

import logging
from collections.abc import Mapping, Sequence
from numbers import Integral
from statistics import NormalDist
from typing import TYPE_CHECKING, Any

import numpy as np

from grsir.apply.prediction import predict
from grsir.core.errors import InputError, format_list
from grsir.io.storage.output import PathLike
from grsir.model.model import Model
from grsir.model.parameter import SUFFIXES, Parameter, list_constrained_compositions
from grsir.model.storage import load_model

if TYPE_CHECKING:
    import xarray as xr

logger = logging.getLogger(__name__)

DEFAULT_DRAW_COUNT = 1000
QUANTILE_LEVELS = (0.05, 0.5, 0.95)
_MIN_DRAW_COUNT = 20  # one draw in each 5 % tail
_MAX_VALUE_COUNT = 2**28  # 1 GB of float32
_NEIGHBOUR_COUNT = 300  # a correlation then has a standard error of at most 0.06
_WINSORIZING_LIMIT = 2.5  # standard deviations; the residuals are heavy-tailed
_RIDGE = 1e-6  # per neighbour, on the unit scale; estimates may be constant or collinear
_BATCH_VALUE_COUNT = 2**20
_ROUNDING_TOLERANCE = 1e-4


def sample_posterior(
    model: Model | PathLike,
    spectra: Any,
    *,
    draws: int = DEFAULT_DRAW_COUNT,
    seed: int = 0,
    targets: str | Sequence[str] | None = None,
    **options: Any,
) -> xr.DataArray:
    """Sample the joint posterior of the parameters of each spectrum.

    The median and the 5 % and 95 % quantiles of each parameter are the estimate and the interval that `predict` gives.
    Most of the error is systematic, so a draw has the same standardised error in every spectrum: an average over
    spectra keeps its width. For the difference between two spectra, use ``model.scores[i]["contrast"]`` instead.

    Parameters
    ----------
    model
        A `Model`, or the path of one.
    spectra, options
        As for `predict`.
    draws, seed
        The number of draws for each spectrum, and their random seed.
    targets
        The parameters to return. By default, all.

    Returns
    -------
    A DataArray (spectrum, draw, parameter) in physical units. It is NaN where `predict` withholds the value and the
    interval, and the coordinate ``flags`` gives the reason. ``is_low_open`` and ``is_high_open`` mark the open ends of
    intervals, where the draws pass the trained range but the truth may lie further out.
    """
    model = load_model(model)
    target_indices = model.get_target_indices(targets)
    table = predict(model, spectra, **options)
    quantiles = np.array([[table[name + suffix] for suffix in SUFFIXES] for name in model.names])
    posterior = sample_from_intervals(model, quantiles, table["spectrum"].tolist(), draws=draws, seed=seed)
    posterior = posterior.assign_coords(flags=("spectrum", table["flags"].to_numpy()))
    if (is_withheld := np.isnan(quantiles[target_indices, 1]).all(axis=0)).any():
        reasons = format_list(
            dict.fromkeys(flag for flags in table["flags"][is_withheld] for flag in flags.split("; "))
        )
        logger.warning("The draws of %d of %d spectra are NaN. Flags: %s.", is_withheld.sum(), len(table), reasons)
    return posterior.isel(parameter=target_indices) if targets else posterior


def sample_from_intervals(
    model: Model, intervals: np.ndarray, names: Sequence[str], *, draws: int = DEFAULT_DRAW_COUNT, seed: int = 0
) -> xr.DataArray:
    """Return `sample_posterior`'s result from `intervals`, indexed (parameter, estimate | low | high, spectrum)."""
    import xarray as xr

    parameter_count, _, spectrum_count = intervals.shape
    _validate_draw_count(draws, parameter_count * spectrum_count)
    normal_draws = np.random.default_rng(seed).standard_normal((parameter_count, draws), np.float32)
    values = np.full((spectrum_count, parameter_count, draws), np.nan, np.float32)
    # A held-out spectrum has the parameters of one terrain only, so terrains are sampled independently.
    for terrain in dict.fromkeys(parameter.terrain for parameter in model.parameters):
        indices = [index for index, parameter in enumerate(model.parameters) if parameter.terrain == terrain]
        rows = np.flatnonzero(~np.isnan(intervals[indices, 1]).all(axis=0))
        if not rows.size:
            continue
        sampler = _TerrainSampler([model.parameters[index] for index in indices], model.held_out, indices)
        batch_size = max(1, _BATCH_VALUE_COUNT // max(len(indices) * draws, len(sampler.truth)))
        for start in range(0, len(rows), batch_size):
            batch = rows[start : start + batch_size]
            values[batch[:, None], indices] = sampler.sample(intervals[:, :, batch][indices], normal_draws[indices])
    # An end at a physical bound is not open if training reached that bound: the truth cannot lie further out.
    trained, physical = np.array([[(p.low, p.high), p.limits] for p in model.parameters]).transpose(1, 2, 0)
    is_low_open = (trained[0] >= intervals[:, 1].T) & (physical[0] < trained[0])
    is_high_open = (trained[1] <= intervals[:, 2].T) & (physical[1] > trained[1])
    coordinates = {
        "spectrum": list(names),
        "parameter": model.names,
        "units": ("parameter", [parameter.units for parameter in model.parameters]),
        "scale": ("parameter", [parameter.scale for parameter in model.parameters]),
        "is_low_open": (("spectrum", "parameter"), is_low_open),
        "is_high_open": (("spectrum", "parameter"), is_high_open),
    }
    return xr.DataArray(values.mT, coordinates, ("spectrum", "draw", "parameter"), name="posterior")


def compute_rank_correlations(draws: np.ndarray) -> np.ndarray:
    """Return Spearman's correlation matrix of one spectrum's `draws` (draw, parameter). It is the same on any scale."""
    # Draws on a physical bound are tied, and share their mean rank.
    ranks = np.zeros(draws.shape[::-1])
    for rank, values in zip(ranks, draws.T, strict=True):
        _, inverse, counts = np.unique(values, return_inverse=True, return_counts=True)
        rank[:] = (counts.cumsum() - counts / 2)[inverse] - len(values) / 2
    ranks /= np.linalg.norm(ranks, axis=1, keepdims=True) + 1e-12
    return ranks @ ranks.T


def _validate_draw_count(draws: int, values_per_draw: int) -> None:
    if not isinstance(draws, Integral) or draws < _MIN_DRAW_COUNT:
        raise InputError(f"The number of draws must be an integer of at least {_MIN_DRAW_COUNT}, got {draws!r}.")
    if draws * values_per_draw > _MAX_VALUE_COUNT:
        raise InputError(
            f"The posterior would hold {draws * values_per_draw:,} values, and the limit is {_MAX_VALUE_COUNT:,}. "
            f"Give fewer spectra, or fewer draws than {draws:,}."
        )


class _TerrainSampler:
    """The posterior of one terrain's parameters. `truth` and `estimate` are (spectrum, parameter), on unit scales."""

    def __init__(self, parameters: list[Parameter], held_out: Mapping[str, np.ndarray], indices: list[int]) -> None:
        self.parameters = parameters
        physical_truth = held_out["truth"][indices]
        truth, estimate = self._to_unit(physical_truth), self._to_unit(held_out["estimate"][indices])
        is_usable = np.isfinite(truth).all(axis=0) & np.isfinite(estimate).any(axis=0)
        if is_usable.sum() <= 2 * len(parameters) + 1:  # the regression must leave residuals
            raise InputError(
                f"The model has {is_usable.sum()} held-out spectra of {format_list(p.name for p in parameters)}, and "
                f"a posterior needs over {2 * len(parameters) + 1}. Train it on a larger database."
            )
        self.truth, self.estimate = truth.T[is_usable], _fill_unconstrained(estimate.T[is_usable])
        self.compositions = [
            (members, physical_truth[members][:, is_usable].sum(axis=0).min() > 1 - _ROUNDING_TOLERANCE)
            for members in list_constrained_compositions(parameters)
        ]

    def sample(self, intervals: np.ndarray, normal_draws: np.ndarray) -> np.ndarray:
        """Return (spectrum, parameter, draw) in physical units, from independent `normal_draws` (parameter, draw)."""
        estimate, low, high = self._to_unit(intervals).transpose(1, 2, 0)
        median = _fill_unconstrained(estimate)
        correlation, deviation = self._compute_residual_moments(median)
        # An open end has no value. It takes the ABC sample's own half-width, and reaches at least the trained limit.
        half_width = NormalDist().inv_cdf(QUANTILE_LEVELS[-1]) * deviation
        low = np.where(low <= 0, np.minimum(median - half_width, 0), low)
        high = np.where(high >= 1, np.maximum(median + half_width, 1), high)

        scores = _standardize_quantiles(_compute_square_root(correlation).astype(np.float32) @ normal_draws)
        lower, upper = (width[..., None].astype(np.float32) for width in (median - low, high - median))
        values = median[..., None].astype(np.float32) + scores * np.where(scores < 0, lower, upper)
        for index, parameter in enumerate(self.parameters):
            values[:, index] = np.clip(parameter.from_unit(values[:, index]), *parameter.limits)
        for members, is_closed in self.compositions:
            total = values[:, members].sum(axis=1, keepdims=True)
            is_rescaled = total > (0 if is_closed else 1)  # False if a member is withheld
            values[:, members] /= np.where(is_rescaled, total, 1)
        return values

    def _compute_residual_moments(self, estimate: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the correlation matrix and the standard deviations of each spectrum's regression-adjusted sample."""
        count = min(_NEIGHBOUR_COUNT, len(self.truth))
        distances = np.square(self.estimate).sum(axis=1) - 2 * estimate @ self.estimate.T  # squared, less a constant
        neighbours = np.argpartition(distances, count - 1, axis=1)[:, :count]
        predictors, responses = (array[neighbours] for array in (self.estimate, self.truth))
        predictors -= predictors.mean(axis=1, keepdims=True)
        responses -= responses.mean(axis=1, keepdims=True)
        identity = np.eye(len(self.parameters))
        slopes = np.linalg.solve(predictors.mT @ predictors + count * _RIDGE * identity, predictors.mT @ responses)
        residuals = responses - predictors @ slopes
        deviation = np.sqrt(np.einsum("snp,snp->sp", residuals, residuals) / count)
        standardized = np.clip(residuals / (deviation[:, None] + 1e-12), -_WINSORIZING_LIMIT, _WINSORIZING_LIMIT)
        covariance = standardized.mT @ standardized + _RIDGE * identity
        norms = np.sqrt(covariance.diagonal(axis1=1, axis2=2))
        return covariance / (norms[:, :, None] * norms[:, None]), deviation

    def _to_unit(self, values: np.ndarray) -> np.ndarray:
        with np.errstate(divide="ignore", invalid="ignore"):  # an open end of a log parameter is 0
            return np.array([p.to_unit(row.astype(float)) for p, row in zip(self.parameters, values, strict=True)])


def _fill_unconstrained(estimate: np.ndarray) -> np.ndarray:
    """An estimate whose interval spans the trained range is NaN. The middle of that range stands for it."""
    return np.where(np.isfinite(estimate), estimate, 0.5)


def _compute_square_root(matrices: np.ndarray) -> np.ndarray:
    """Return the symmetric root. It exists for a singular matrix, and treats every parameter alike."""
    eigenvalues, eigenvectors = np.linalg.eigh(matrices)
    return (eigenvectors * np.sqrt(np.maximum(eigenvalues, 0))[:, None]) @ eigenvectors.mT


def _standardize_quantiles(draws: np.ndarray) -> np.ndarray:
    """Map the sample's `QUANTILE_LEVELS` to -1, 0 and 1, which removes the Monte Carlo error from the intervals."""
    ordered = np.sort(draws)  # several times as fast as np.quantile
    indices, weights = np.divmod(np.multiply(QUANTILE_LEVELS, draws.shape[-1] - 1), 1)
    below, above = ordered[..., indices.astype(int)], ordered[..., indices.astype(int) + 1]
    low, median, high = np.split(below + np.float32(weights) * (above - below), 3, axis=-1)
    return (draws - median) / np.where(draws < median, median - low, high - median)
