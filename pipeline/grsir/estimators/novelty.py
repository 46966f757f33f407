"""Estimating the noise of new samples that lie outside the subspace that the training data span.

A fit to noise-free data relies on principal axes of tiny variance, so a little noise ruins its predictions. The same
noise shows as a large PCA reconstruction error (the Q statistic), which is compared with that of held-out rows.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

# The fractions of the features that the nested residual subspaces span. The signal may fill the larger ones.
_RESIDUAL_FRACTIONS = 1 / 2, 1 / 4, 1 / 8
# A sample is novel this many times further above the mean than the 0.99 quantile of held-out rows. For normal data
# that happens by chance about once in a thousand.
_THRESHOLD_MARGIN = 1.5


class TrainingSpan(NamedTuple):
    """The mean and the principal axes (p x rank) of some training rows."""

    mean: np.ndarray
    axes: np.ndarray

    def measure_residuals(self, X: np.ndarray) -> np.ndarray:
        """Return (row, subspace): the mean square, for each dimension, in the trailing axes and in the null space."""
        (p, rank), centred = self.axes.shape, X - self.mean
        scores = centred @ self.axes
        null_energy = np.square(centred - scores @ self.axes.T).sum(axis=1) if rank < p else np.zeros(len(X))
        counts = [min(rank, p - int(p * fraction)) for fraction in _RESIDUAL_FRACTIONS] + [rank]
        energies = [(null_energy + np.square(scores[:, count:]).sum(axis=1)) / max(p - count, 1) for count in counts]
        return np.column_stack(energies)


class NoveltyDetector(NamedTuple):
    """The `span` of the training data, and the mean and the threshold of held-out rows' residuals in each subspace."""

    span: TrainingSpan
    means: np.ndarray
    thresholds: np.ndarray

    @classmethod
    def from_residuals(cls, span: TrainingSpan, held_out: Sequence[np.ndarray]) -> NoveltyDetector:
        """Take each fold's `measure_residuals` of its validation rows."""
        residuals = np.vstack(held_out)
        means = residuals.mean(axis=0)
        return cls(span, means, means + _THRESHOLD_MARGIN * np.abs(np.quantile(residuals, 0.99, axis=0) - means))

    def estimate_noise(self, X: np.ndarray) -> np.ndarray:
        """Return the standard deviation of the white noise that explains each row's excess residual, or 0."""
        residuals = self.span.measure_residuals(X)
        return np.sqrt(np.where(residuals > self.thresholds, residuals - self.means, 0).max(axis=1))
