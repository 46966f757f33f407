"""The out-of-distribution test of model format 1: do the database's components explain the absorption features?"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from grsir.model.classifier import Classification, FetchSpectra, sum_squares

_LEADING_COMPONENTS = 3  # they must explain a spectrum's features
_OUTLIER_SKETCH_COUNT = 6
_MAX_SKETCH_OVERESTIMATE = 10.0  # the largest likely ratio of sketched to true residual energy
_BATCH_PIXELS = 4096


@dataclass(frozen=True, eq=False)
class ResidualEnergyTest:
    """A spectrum's features are `features @ spectrum`: its continuum and background removed, in units of the noise.

    `projection @ spectrum` measures them cheaply. Its first `component_count` rows are the database's leading
    components. The others are sketches, whose squares add up to about the energy of what they sum: first the residual
    features, and in the last six rows each band's deviation from its conditional mean. The methods are those of
    `SurfaceClassifier`.
    """

    features: np.ndarray
    projection: np.ndarray
    component_count: int
    min_explained_energy: float
    noise_energy: float  # the residual energy of noise alone
    outlier_threshold: float  # on the energy of the last sketches

    def mark_outlier_candidates(self, projections: np.ndarray) -> np.ndarray:
        return ~(sum_squares(projections[-_OUTLIER_SKETCH_COUNT:]) < self.outlier_threshold)

    def compute_detection_limit(self) -> np.ndarray:
        return 1.5 * np.sqrt(self.outlier_threshold) / np.linalg.norm(self.projection[-_OUTLIER_SKETCH_COUNT:], axis=0)

    def select(self, parameters: Sequence[int]) -> "ResidualEnergyTest":
        return self

    def __call__(self, projections: np.ndarray, fetch_spectra: FetchSpectra) -> Classification:
        # The sketches see most residual energy, so acceptance is safe. A marginal rejection is checked on the spectrum.
        groups = np.split(projections, [min(_LEADING_COMPONENTS, self.component_count), self.component_count])
        explained, trailing, sketched = map(sum_squares, groups)
        is_rejected = self._is_rejected(explained, trailing + sketched)
        is_certain = self._is_rejected(explained, trailing + sketched / _MAX_SKETCH_OVERESTIMATE)
        marginal = np.flatnonzero(is_rejected & ~is_certain)
        for start in range(0, len(marginal), _BATCH_PIXELS):
            pixels = marginal[start : start + _BATCH_PIXELS]
            total = sum_squares(self.features.astype(np.float32) @ fetch_spectra(pixels).T)
            is_rejected[pixels] = self._is_rejected(explained[pixels], total - explained[pixels])
        return Classification(is_rejected, terrain=None, misfit=None, inflation=np.ones((1, 1), np.float32))

    def _is_rejected(self, explained: np.ndarray, residual: np.ndarray) -> np.ndarray:
        return ~(explained > np.maximum(self.min_explained_energy, residual - self.noise_energy))
