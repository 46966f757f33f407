"""The fine grid on which reflectance is computed, and its convolution with the channels."""

import numpy as np

from forward_models.errors import RecipeError
from forward_models.observation.instruments import Channels

MAX_GRID_SIZE = 100_000
_TRUNCATION = 1.7  # of the Gaussian response, in full widths: four standard deviations
_CHANNELS_PER_BLOCK = 12


def build_fine_grid(channels: Channels, step_per_cm: float) -> np.ndarray:
    """Return ascending wavelengths, evenly spaced in wavenumber, wherever a channel responds."""
    if (invalid := ~((channels.fwhm > 0) & (channels.fwhm < channels.centre / 2))).any():
        raise RecipeError(
            f"instrument.fwhm_um: the channel at {channels.centre[invalid][0]:g} um cannot be "
            f"{channels.fwhm[invalid][0]:g} um wide. Give widths in micrometres, above 0 and below half the centre."
        )
    step = min(step_per_cm, (1e4 * channels.fwhm / channels.centre**2).min() / 3)
    first, last = (1e4 / (channels.centre + sign * _TRUNCATION * channels.fwhm) / step for sign in (1, -1))
    # Each channel's run of grid points, without those that overlap an earlier run.
    order = np.argsort(first)
    stops = np.maximum.accumulate(np.floor(last[order]) + 1)
    starts = np.maximum(np.ceil(first[order]), np.r_[0, stops[:-1]])
    if (stops - starts).sum() > MAX_GRID_SIZE:
        raise RecipeError(
            f"instrument: these channels need over {MAX_GRID_SIZE:,} wavelengths at {step:.2g} cm-1. "
            "Narrow the range of wavelengths, widen the channels, or raise step_per_cm."
        )
    return 1e4 / (step * np.concatenate([np.arange(*run) for run in zip(starts, stops, strict=True)]))[::-1]


class Response:
    """Gaussian channels over a grid, as a banded matrix. Each is normalised over the part that the grid covers.

    With `clusters`, the cluster index of each grid point, the response is to those clusters and in float32.
    """

    def __init__(self, channels: Channels, grid: np.ndarray, clusters: np.ndarray | None = None) -> None:
        self.size = channels.centre.size
        self._dtype = np.float64 if clusters is None else np.float32
        self._blocks = []
        for members in np.array_split(np.argsort(channels.centre), -(-self.size // _CHANNELS_PER_BLOCK)):
            centre, fwhm = channels.centre[members, None], channels.fwhm[members, None]
            limits = [(centre - _TRUNCATION * fwhm).min(), (centre + _TRUNCATION * fwhm).max()]
            points = slice(*np.searchsorted(grid, limits))
            distance = np.abs((grid[points] - centre) / fwhm).astype(self._dtype, copy=False)
            weights = np.exp2(-4 * np.minimum(distance, _TRUNCATION) ** 2) * (distance <= _TRUNCATION)
            weights *= grid[points] ** 2  # equal steps in wavenumber are steps in wavelength that grow as its square
            weights /= weights.sum(axis=1, keepdims=True)
            if clusters is not None:
                points, weights = _sum_by_cluster(weights, clusters[points])
            self._blocks.append((members, points, weights.T))

    def __call__(self, fine_spectra: np.ndarray) -> np.ndarray:
        """Convolve spectra (sample, grid) to spectra (sample, channel)."""
        spectra = np.empty((len(fine_spectra), self.size), self._dtype)
        for members, points, weights in self._blocks:
            spectra[:, members] = fine_spectra[:, points] @ weights
        return spectra


def _sum_by_cluster(weights: np.ndarray, clusters: np.ndarray) -> tuple[slice, np.ndarray]:
    """Return the range of the cluster indices, and the weights (channel, cluster) over that range."""
    first, count = clusters.min(), np.ptp(clusters) + 1
    flat_indices = clusters - first + count * np.arange(len(weights))[:, None]
    sums = np.bincount(flat_indices.ravel(), weights.ravel()).reshape(-1, count)
    return slice(first, first + count), sums.astype(weights.dtype)
