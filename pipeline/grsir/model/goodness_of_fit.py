"""The reduced chi-square of a spectrum against the forward model at its estimates."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from grsir.model.polynomial import Polynomial

# The statistic's median is 1 under the augmentation of training, which is far broader than good data: those have
# 0.1 to 0.7. So the threshold cuts off the worst tenth or so of the augmented spectra, and not just the worst 1 %.
MAX_REDUCED_CHI2 = 3.0


@dataclass(frozen=True, eq=False)
class FitTest:
    """The chi-square test of one terrain.

    The features s of a spectrum are its log brightness, and its other scores over the brightness. A polynomial of the
    estimates emulates those of the forward model, so no spectrum is simulated. With r = axes @ s - emulator(estimates),

        reduced_chi2 = mean(r^2 / (model_variances + noise_variance / brightness^2)).
    """

    terrain: int
    axes: np.ndarray  # the principal axes of the emulator's residuals
    emulator: Polynomial
    model_variances: np.ndarray  # along each axis, from model and calibration errors
    noise_variance: float  # along any axis, at a brightness of 1
    birge_threshold: float = 0.0  # if set, a larger statistic widens the prediction intervals

    def compute_statistic(self, features: np.ndarray, estimates: np.ndarray) -> np.ndarray:
        """Return the reduced chi-square, given the classifier's `features` and the link's uncorrected `estimates`."""
        noise_variance = np.float32(self.noise_variance) * np.exp(-2 * features[0])
        statistic, weights = np.empty_like(noise_variance), np.full(len(self.axes), 1 / len(self.axes), np.float32)
        for pixels, residuals in self.emulator.iter_chunks(estimates):
            residuals -= self.axes @ features[: self.axes.shape[1], pixels]
            residuals *= residuals
            residuals /= self.model_variances[:, None] + noise_variance[pixels]
            np.matmul(weights, residuals, out=statistic[pixels])
        return statistic


def compute_reduced_chi2(
    tests: Sequence[FitTest], features: np.ndarray, estimates: np.ndarray, terrain: np.ndarray | None
) -> np.ndarray:
    """Return each pixel's reduced chi-square under the test of its `terrain`.

    A pixel of a terrain with no parameters gets the first test.
    """
    statistic = tests[0].compute_statistic(features, estimates)
    for test in tests[1:]:
        pixels = np.flatnonzero(terrain == test.terrain)
        statistic[pixels] = test.compute_statistic(features[:, pixels], estimates[:, pixels])
    return statistic


def compute_birge_ratio(tests: Sequence[FitTest], reduced_chi2: np.ndarray) -> np.ndarray | float:
    """Return the least factor on the error scale that the fit calls for: sqrt(reduced_chi2 / threshold)."""
    return np.sqrt(reduced_chi2 / np.float32(tests[0].birge_threshold)) if tests[0].birge_threshold else 0.0
