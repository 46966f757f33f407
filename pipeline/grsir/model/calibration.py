"""The correction of a model's predictions that is fitted on a few measured samples."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from grsir.model.links import Link, Prediction, get_single_index_link
from grsir.model.parameter import NEARLY_PURE, Parameter, list_constrained_compositions

NORMAL_MULTIPLIER = 2.06  # the half-width of a normal 90 % interval, over the mean absolute error
_MIN_FRACTION = 1e-4  # keeps a fraction's logarithm finite
_MIN_FILLING_FRACTION = 0.9  # a lone fraction whose range passes this can nearly fill its composition


@dataclass(frozen=True, eq=False)
class Calibration:
    """Each array has one value for each parameter. Scales, centres and fractions are min-max normalised.

    The fractions f of one composition become w f^p / sum(w f^p), with a weight w for each and one power p.
    In an intimate mixture a material counts by mass / (density x size), so a wrong size is just such a weight.
    Other parameters need nothing here: an affine map of their trained range corrects them.
    """

    weights: np.ndarray  # relative to the remainder of the composition, if there is one
    powers: np.ndarray  # NaN for a parameter that is not reweighted
    is_closed: np.ndarray  # the fractions of this parameter's composition add up to 1
    error_scales: np.ndarray  # replace those of the link; NaN keeps them
    centres: np.ndarray  # the mean of the samples, where the correction is best known
    leverage_slopes: np.ndarray  # the growth of the error scale with the distance from the centre
    max_fractions: np.ndarray  # the largest fraction in any sample; NaN if a sample is pure

    def select(self, parameters: Sequence[int]) -> "Calibration":
        """Return the calibration of these parameters only."""
        return Calibration(**{name: values[list(parameters)] for name, values in vars(self).items()})

    def __call__(
        self, parameters: Sequence[Parameter], prediction: Prediction, link: Link, geometry: Mapping[str, np.ndarray]
    ) -> Prediction:
        """Correct a `prediction` of `link` in place."""
        estimate, error_scale = prediction.estimate, prediction.error_scale
        compositions = [rows for rows in list_reweighted_compositions(parameters) if np.isfinite(self.powers[rows[0]])]
        link_error_scale, is_nearly_pure = error_scale.copy(), estimate > NEARLY_PURE
        for rows in compositions:
            fractions = np.array([parameters[row].from_unit(np.clip(estimate[row], 0, 1)) for row in rows])
            power, is_closed = float(self.powers[rows[0]]), bool(self.is_closed[rows[0]])
            fractions = reweight_fractions(fractions, self.weights[rows], power, is_closed=is_closed)
            estimate[rows] = [parameters[row].to_unit(values) for row, values in zip(rows, fractions, strict=True)]
        single_index = get_single_index_link(link)
        for row in np.flatnonzero(np.isfinite(self.error_scales)):
            distance = estimate[row] - float(self.centres[row])
            variance = float(self.error_scales[row]) ** 2 + np.square(float(self.leverage_slopes[row]) * distance)
            curve_row = single_index.target_rows[row] if single_index.target_rows else row
            for correction in single_index.photometric_corrections:  # no sample compensates for an unknown angle
                variance += correction.error_scale[curve_row] ** 2 * np.isnan(geometry.get(correction.angle, np.nan))
            error_scale[row] = np.sqrt(variance)
        # A link hardly separates a pure material from a rich mixture, and samples that are all mixtures cannot measure
        # that bias. So above the largest sampled fraction, the link's error scale remains.
        for rows in compositions:
            is_above = estimate[rows] + NORMAL_MULTIPLIER * error_scale[rows] > self.max_fractions[rows, None]
            is_extrapolated = (is_nearly_pure[rows] & is_above).any(axis=0)
            error_scale[rows] = np.maximum(error_scale[rows], link_error_scale[rows] * is_extrapolated)
        return prediction


def list_reweighted_compositions(parameters: Sequence[Parameter]) -> list[list[int]]:
    """List the compositions whose fractions can nearly add up to 1, so that an affine correction could exceed it."""
    compositions = list_constrained_compositions(parameters)
    names = [parameter.fraction_of for parameter in parameters]
    lone_rows = [row for row, name in enumerate(names) if name is not None and names.count(name) == 1]
    filling_rows = [row for row in lone_rows if parameters[row].high > _MIN_FILLING_FRACTION]
    return compositions + [[row] for row in filling_rows if [row] not in compositions]


def reweight_fractions(fractions: np.ndarray, weights: np.ndarray, power: float, *, is_closed: bool) -> np.ndarray:
    """Return w f^p / sum(w f^p) for `fractions` f (material, pixel). Unless `is_closed`, the remainder has weight 1.

    >>> reweight_fractions(np.array([[0.5]]), np.array([3.0]), 1.0, is_closed=False).tolist()
    [[0.75]]
    """
    weighted = weights[:, None].astype(fractions.dtype) * np.maximum(fractions, _MIN_FRACTION) ** power
    remainder = 0 if is_closed else np.maximum(1 - fractions.sum(axis=0), _MIN_FRACTION) ** power
    return weighted / (weighted.sum(axis=0) + remainder)
