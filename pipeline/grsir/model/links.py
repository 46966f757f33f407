"""Link functions: from the indices of a spectrum to each min-max normalised parameter."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from grsir.model.curve import Curve
from grsir.model.mlp import LOG_SCALE_RANGE, build_shape_features, evaluate_network
from grsir.model.polynomial import Polynomial

MIN_DENOMINATOR = 1e-3  # of a ratio index, whose denominator is 1 for a typical spectrum
_RANGE_MARGIN = 0.04  # of the trained range: an estimate further outside it is out of range
_MAX_DISAGREEMENT = 5.0  # in error scales of the fallback, which is four standard deviations


class Prediction(NamedTuple):
    """The output of a link. Each array is (parameter, pixel)."""

    estimate: np.ndarray
    error_scale: np.ndarray  # the expected absolute error
    is_out_of_range: np.ndarray
    uncorrected: np.ndarray  # g(index) of every parameter, auxiliary ones included, before the cross-talk correction


@dataclass(frozen=True, eq=False)
class PhotometricCorrection:
    """A quadratic in the cosine of one angle, added to each estimate. Its mean over the training spectra is 0.

    At a high incidence the same grains give weaker bands, which the spectrum alone would attribute to finer grains.
    """

    angle: str
    coefficients: np.ndarray  # (parameter, 3), in ascending powers
    error_scale: np.ndarray  # (parameter,): its mean absolute value, which adds to the error if the angle is unknown

    def apply(self, estimate: np.ndarray, error_scale: np.ndarray, geometry: Mapping[str, np.ndarray]) -> None:
        """Correct `estimate` and `error_scale` in place."""
        cosine = np.cos(np.radians(geometry.get(self.angle, np.full(1, np.nan, np.float32))))
        constant, linear, quadratic = self.coefficients.T[..., None]
        estimate += np.nan_to_num(constant + cosine * (linear + cosine * quadratic), copy=False)
        if (is_unknown := np.isnan(cosine)).any():
            np.hypot(error_scale, self.error_scale[:, None] * is_unknown, out=error_scale)


@dataclass(frozen=True, eq=False)
class LinearProjection:
    """The first step of every link: projections = directions @ spectrum + offsets."""

    directions: np.ndarray
    offsets: np.ndarray

    def project(self, spectra: np.ndarray) -> np.ndarray:
        """Return (projection, pixel) for complete spectra (pixel, band)."""
        return self.directions @ spectra.T + self.offsets[:, None]


@dataclass(frozen=True, eq=False)
class CurveLink(LinearProjection):
    """The single-index model: for each parameter one index t, its link g, and an error scale.

    A linear index is one projection, t = b'X + b0. A ratio index is t = (b'X + b0) / (a'X + a0): `directions` then
    holds every b, followed by every a. Each polynomial of `cross_talk` corrects the estimates that it reads.
    """

    curves: tuple[Curve, ...]
    error_scales: tuple[Curve, ...]  # functions of t in formats 1 and 2, and constants since
    photometric_corrections: tuple[PhotometricCorrection, ...] = ()
    cross_talk: tuple[Polynomial, ...] = ()
    target_rows: tuple[int, ...] = ()  # the curves whose estimates are returned, if not all; the others are auxiliary
    angles = ()

    @property
    def scale_free(self) -> bool:
        return len(self.directions) > len(self.curves)

    @property
    def _output_rows(self) -> list[int] | slice:
        return list(self.target_rows) or slice(None)

    def indices(self, projections: np.ndarray) -> np.ndarray:
        """Return each target's index, (parameter, pixel)."""
        return self._compute_all_indices(projections)[self._output_rows]

    def _compute_all_indices(self, projections: np.ndarray) -> np.ndarray:
        count = len(self.curves)
        if not self.scale_free:
            return projections
        return projections[:count] / np.maximum(projections[count:], MIN_DENOMINATOR)

    def __call__(self, projections: np.ndarray, geometry: Mapping[str, np.ndarray]) -> Prediction:
        indices = self._compute_all_indices(projections)
        uncorrected, error_scale = np.empty_like(indices), np.zeros_like(indices)
        is_out_of_range = np.zeros(indices.shape, bool)
        for row, curve in enumerate(self.curves):
            uncorrected[row] = curve(indices[row])
        for row in self.target_rows or range(len(self.curves)):
            scale = self.error_scales[row]
            error_scale[row] = scale.values[0] if scale.start == scale.stop else scale(indices[row])
            is_out_of_range[row] = self.curves[row].outside(indices[row])
        for correction in self.photometric_corrections:
            correction.apply(uncorrected, error_scale, geometry)
        estimate = uncorrected.copy()
        for polynomial in self.cross_talk:
            for row, shift in zip(polynomial.input_rows, polynomial(uncorrected), strict=True):
                estimate[row] += shift
        rows = self._output_rows
        return Prediction(estimate[rows], error_scale[rows], is_out_of_range[rows], uncorrected)

    def select(self, parameters: Sequence[int]) -> CurveLink:
        """Return a link that gives only these of its targets."""
        rows = self.target_rows or range(len(self.curves))
        selected = tuple(rows[parameter] for parameter in parameters)
        return replace(self, target_rows=() if selected == tuple(range(len(self.curves))) else selected)

    def compose(self, basis: np.ndarray) -> CurveLink:
        """Turn a link that reads the scores `basis @ spectrum` into one that reads the spectrum."""
        return replace(self, directions=(self.directions.astype(float) @ basis).astype(np.float32))


@dataclass(frozen=True, eq=False)
class NetworkLink(LinearProjection):
    """The multi-index model: a multilayer perceptron gives the estimates, and then their log error scales.

    Far from its training data a network's output is arbitrary, and that of `fallback`, a single-index model on the same
    projections, is not. Where the two clearly disagree, the spectrum is out of range. The network also reads the angles
    of the fallback's photometric corrections, where they are known.
    """

    layers: tuple[np.ndarray, ...]
    angles: tuple[str, ...]  # required inputs, which only models of format 1 have
    fallback: CurveLink
    min_scale: np.ndarray
    scale_free: bool = False  # the network reads the indices through `build_shape_features`
    fallback_targets: tuple[int, ...] = ()  # the parameters for which the network did no better than the fallback

    def indices(self, projections: np.ndarray) -> np.ndarray:
        return projections

    def __call__(self, projections: np.ndarray, geometry: Mapping[str, np.ndarray]) -> Prediction:
        if self.scale_free:
            unknown = np.full(projections.shape[1], np.nan, np.float32)
            angles = (geometry.get(correction.angle, unknown) for correction in self.fallback.photometric_corrections)
            inputs = build_shape_features(projections, *encode_angles(angles))
        else:
            inputs = np.vstack([projections, *(_centre_cosine(geometry[name]) for name in self.angles)])
        estimate, log_scale = np.split(evaluate_network(self.layers, inputs), 2)
        error_scale = np.maximum(np.exp(np.minimum(log_scale, LOG_SCALE_RANGE[1])), self.min_scale[:, None])

        fallback = self.fallback(self.fallback.project(projections.T), geometry)
        is_plausible = np.abs(estimate - fallback.estimate) <= _MAX_DISAGREEMENT * fallback.error_scale + _RANGE_MARGIN
        is_plausible &= np.abs(estimate - 0.5) <= 0.5 + _RANGE_MARGIN + (error_scale if self.scale_free else 0)
        is_out_of_range = ~is_plausible
        for row in self.fallback_targets:
            estimate[row], error_scale[row] = fallback.estimate[row], fallback.error_scale[row]
            is_out_of_range[row] = fallback.is_out_of_range[row]
        return Prediction(estimate, error_scale, is_out_of_range, fallback.uncorrected)

    def select(self, parameters: Sequence[int]) -> NetworkLink:
        """Return a link that gives only these of its targets."""
        rows, (*hidden, last) = list(parameters), self.layers
        return replace(
            self,
            layers=(*hidden, last[rows + [len(last) // 2 + row for row in rows]]),
            fallback=self.fallback.select(rows),
            min_scale=self.min_scale[rows],
            fallback_targets=tuple(index for index, row in enumerate(rows) if row in self.fallback_targets),
        )


Link = CurveLink | NetworkLink


def get_single_index_link(link: Link) -> CurveLink:
    """Return `link`, or its fallback if it is a network."""
    return link if isinstance(link, CurveLink) else link.fallback


def encode_angles(angles: Iterable[np.ndarray]) -> list[np.ndarray]:
    """Return two network inputs for each angle: its centred cosine, and whether it is known (not NaN)."""
    return [row for angle in angles for row in (np.nan_to_num(_centre_cosine(angle)), np.isfinite(angle))]


def _centre_cosine(degrees: np.ndarray) -> np.ndarray:
    return 4 * np.cos(np.radians(degrees)) - 2
