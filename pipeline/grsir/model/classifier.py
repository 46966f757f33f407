"""MLP classifier: the terrain, an out-of-distribution flag and a factor on the error scale, for each spectrum."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from grsir.model.mlp import build_shape_features, evaluate_network

SKETCH_COUNT = 8
REJECT_CLASS_COUNT = 2  # out-of-distribution spectra, and mixed pixels of two terrains
_MAX_LOG_INFLATION = np.float32(np.log(30))
_FORMAT_2_MIN_INFLATION = np.float32(0.75)
_MIN_CLASS_PROBABILITY = 0.67  # below it, the terrain is ambiguous

FetchSpectra = Callable[[np.ndarray], np.ndarray]
"""Returns the imputed spectra (pixel, band) at the given pixel indices."""


class Classification(NamedTuple):
    """The output of a classifier. Pixels are on the last axis."""

    is_out_of_distribution: np.ndarray  # none of the model's terrains, or ambiguous between two
    terrain: np.ndarray | None  # the likeliest terrain, from 0
    misfit: np.ndarray | None  # the PCA reconstruction error, in reflectance
    inflation: np.ndarray  # (parameter, pixel): the factor on the link's error scale
    features: np.ndarray | None = None  # from `build_classifier_features`


@dataclass(frozen=True, eq=False)
class SurfaceClassifier:
    """An MLP with a reject option, which reads a spectrum's shape, brightness and misfit.

    `projection @ spectrum` gives the principal component scores, and then `SKETCH_COUNT` random sums of the residual
    (a CountSketch), whose squares add up to about the squared misfit. The network gives a logit for each reject class
    and each terrain, and then the log of each parameter's inflation.
    """

    projection: np.ndarray
    layers: tuple[np.ndarray, ...]
    terrain_count: int
    logit_thresholds: np.ndarray  # (reject class, terrain): the margin over the likeliest terrain that rejects
    typical_misfit: float  # the 0.9 quantile under ordinary augmentation
    max_misfit: float  # the 0.995 quantile under heavy augmentation
    outlier_threshold: float  # a larger sketch may hold a missing or outlying band
    min_inflation: float | None = None  # None in format 2, where the floor follows the misfit

    def mark_outlier_candidates(self, projections: np.ndarray) -> np.ndarray:
        """Mark the pixels of (projection, pixel) that may have a missing or outlying band."""
        return ~(np.abs(projections[-SKETCH_COUNT:]).max(axis=0) < self.outlier_threshold)

    def compute_detection_limit(self) -> np.ndarray:
        """Return, for each band, an error that is sure to make a pixel an outlier candidate."""
        sensitivity = np.abs(self.projection[-SKETCH_COUNT:]).max(axis=0)
        limits = np.full_like(sensitivity, -np.inf)  # an error in a band of zero weight is harmless
        return np.divide(2 * self.outlier_threshold, sensitivity, out=limits, where=sensitivity > 0)

    def select(self, parameters: Sequence[int]) -> "SurfaceClassifier":
        """Return a classifier that gives the inflation of these parameters only."""
        *hidden, last = self.layers
        class_count = REJECT_CLASS_COUNT + self.terrain_count
        return replace(self, layers=(*hidden, last[[*range(class_count), *(class_count + row for row in parameters)]]))

    def __call__(self, projections: np.ndarray, fetch_spectra: FetchSpectra | None = None) -> Classification:
        features, misfit = build_classifier_features(projections, self.typical_misfit)
        reject_logits, logits, log_inflation = np.split(
            evaluate_network(self.layers, features), [REJECT_CLASS_COUNT, REJECT_CLASS_COUNT + self.terrain_count]
        )
        max_logit = logits.max(axis=0)
        is_accepted, terrain, thresholds = misfit < self.max_misfit, None, self.logit_thresholds
        if self.terrain_count > 1:
            is_accepted &= np.exp(np.maximum(logits - max_logit, -20)).sum(axis=0) < 1 / _MIN_CLASS_PROBABILITY
            terrain = np.zeros(len(max_logit), np.uint8)
            for code in range(1, self.terrain_count):  # many times as fast as argmax along the first axis
                terrain += (logits[code] == max_logit).view(np.uint8) * np.uint8(code)
            thresholds = thresholds.take(terrain, axis=1, mode="clip")
        is_accepted &= (reject_logits - max_logit < thresholds).all(axis=0)
        inflation = np.fmax(
            np.exp(np.minimum(log_inflation, _MAX_LOG_INFLATION)), self._compute_inflation_floor(misfit)
        )
        return Classification(~is_accepted, terrain, misfit, inflation, features)

    def _compute_inflation_floor(self, misfit: np.ndarray) -> np.ndarray | float:
        if self.min_inflation is not None:
            return self.min_inflation
        floor = np.sqrt(np.sqrt(misfit * np.float32(1 / self.typical_misfit)))
        return np.where(floor > 1, floor, _FORMAT_2_MIN_INFLATION)


def build_classifier_features(projections: np.ndarray, typical_misfit: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the network's inputs (the log brightness, the shape and the log misfit), and the misfit.

    The input is floored at half of `typical_misfit`, since a spectrum may be less noisy than any in training.
    """
    misfit = compute_misfit(projections)
    log_misfit = np.log(np.maximum(misfit, np.float32(typical_misfit / 2)))
    return build_shape_features(projections[:-SKETCH_COUNT], log_misfit), misfit


def compute_misfit(projections: np.ndarray) -> np.ndarray:
    """Return each spectrum's RMS residual from the principal components, in reflectance."""
    return np.sqrt(sum_squares(projections[-SKETCH_COUNT:]))


def sum_squares(rows: np.ndarray) -> np.ndarray:
    """Return the sum of squares of each column."""
    return np.einsum("ij,ij->j", rows, rows)
