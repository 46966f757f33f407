"""A few hundred wavelengths that represent the fine grid, for any grains and any reflectance model.

Reflectance depends on wavelength mainly through k. So neighbouring points of the fine grid at which every material
has nearly the same k are computed as one: the k-distribution method of atmospheric physics.
"""

from dataclasses import replace

import numpy as np

from forward_models.mixture import Mixture
from forward_models.observation.instruments import Channels
from forward_models.observation.response import Response

_BIN_WIDTH = 0.5  # in channel widths
_LN_K_STEP = 0.7


class Quadrature:
    """Clusters of a mixture's fine grid. Each has a `wavelength`, and each material's n and k in `indices`."""

    def __init__(self, mixture: Mixture, channels: Channels) -> None:
        self._grid, self._channels = mixture.wavelength, channels
        order = np.argsort(channels.centre)
        width = np.interp(self._grid, channels.centre[order], channels.fwhm[order])
        bins = np.cumsum(np.diff(self._grid, prepend=self._grid[0]) / (_BIN_WIDTH * width)).astype(int)
        _, starts, self._clusters = np.unique(bins, return_index=True, return_inverse=True)
        bins = self._clusters
        for _, k in mixture.constants.values():
            log_k = np.log(np.maximum(k, 1e-14))
            level = ((log_k - np.minimum.reduceat(log_k, starts)[bins]) / _LN_K_STEP).astype(int)
            self._clusters = np.unique(self._clusters * (level.max() + 1) + level, return_inverse=True)[1]
        self.wavelength = self._average(self._grid)
        # Weak absorption darkens a powder as the square root of k, so that is what is averaged.
        self.indices = {
            name: (self._average(n), self._average(np.sqrt(k)) ** 2) for name, (n, k) in mixture.constants.items()
        }

    def build_response(self, width_factor: float) -> Response:
        """Return the response to the clusters of channels that are `width_factor` times their nominal width."""
        return Response(replace(self._channels, fwhm=self._channels.fwhm * width_factor), self._grid, self._clusters)

    def _average(self, values: np.ndarray) -> np.ndarray:
        return (np.bincount(self._clusters, values) / np.bincount(self._clusters)).astype(np.float32)
