"""Random float32 columns and random smooth functions, for domain randomisation and data augmentation."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from statistics import NormalDist

import numpy as np

from forward_models.values import PerSample

_PERTURBATION_OVERSHOOT = 1.2  # see `sample_perturbation`
_QUANTILE_COUNT = 2**16
_BAND_WIDTH = 96  # columns in each block of a banded basis


@cache
def _compute_normal_quantiles() -> np.ndarray:
    inverse_cdf = NormalDist().inv_cdf
    lower = np.array([inverse_cdf((index + 0.5) / _QUANTILE_COUNT) for index in range(_QUANTILE_COUNT // 2)])
    return np.r_[lower, -lower[::-1]].astype(np.float32)


def sample_standard_normal(shape: tuple[int, int], rng: np.random.Generator) -> np.ndarray:
    """Return float32 standard normal variates, by inverse transform sampling of 16 random bits each.

    That is several times faster than `rng.standard_normal`. The tails end at 4.3 standard deviations.
    """
    size = shape[0] * shape[1]
    bits = rng.bit_generator.random_raw(-(-size // 4)).view(np.uint16)[:size]
    return _compute_normal_quantiles().take(bits, mode="wrap").reshape(shape)


@dataclass(frozen=True)
class RandomSampler:
    """Draws float32 arrays that have one row for each of `count` samples. A single float64 would slow what follows."""

    count: int
    rng: np.random.Generator

    def sample_uniform(self, low: float = 0, high: float = 1) -> np.ndarray:
        return np.float32(low) + np.float32(high - low) * self.rng.random((self.count, 1), np.float32)

    def sample_log_uniform(self, low: float, high: float) -> np.ndarray:
        return np.exp(self.sample_uniform(np.log(low), np.log(high)))

    def sample_normal(self, std: PerSample = 1.0, width: int = 1) -> np.ndarray:
        """Return (count, width) independent normal variates. `std` must broadcast to that shape."""
        values = sample_standard_normal((self.count, width), self.rng)
        if np.ndim(std) or std != 1:
            values *= np.asarray(std, np.float32)
        return values

    def sample_bernoulli(self, probability: PerSample) -> np.ndarray:
        return self.sample_uniform() < probability

    def sample_sparse_uniform(self, probability: float, low: float, high: float) -> np.ndarray:
        """Return a uniform variate with the given probability, and otherwise the value in [low, high] nearest 0."""
        neutral = np.float32(min(max(0, low), high))
        return np.where(self.sample_bernoulli(probability), self.sample_uniform(low, high), neutral)

    def sample_perturbation(self, low: float, high: float) -> np.ndarray:
        """Return variates in [low, high] whose density peaks at 0, and which reach the limits occasionally.

        Each is the product of two uniform variates, clipped.
        """
        values = self.sample_uniform(0, _PERTURBATION_OVERSHOOT) * self.sample_uniform(low, high)
        return np.clip(values, np.float32(low), np.float32(high))


class GaussianProcess:
    """Zero-mean random smooth functions of `position`, as sums of Gaussian radial basis functions.

    Parameters
    ----------
    position
        The points at which the functions are evaluated.
    variances
        The variance of each component, by its length scale. An infinite scale is a constant offset.
    std
        A factor on the functions: one value, or one for each point.
    """

    def __init__(self, position: np.ndarray, variances: Mapping[float, float], std: PerSample = 1.0) -> None:
        basis = np.vstack([variance**0.5 * _build_basis(position, scale) for scale, variance in variances.items()])
        basis = (basis * std).astype(np.float32)
        self._shape = basis.shape
        # Most basis functions are zero at any one point, so the matrix is stored as dense blocks of a band.
        self._blocks = []
        for start in range(0, position.size, _BAND_WIDTH):
            columns = slice(start, start + _BAND_WIDTH)
            rows = np.flatnonzero(basis[:, columns].any(axis=1))
            self._blocks.append((rows, columns, basis[rows, columns]))

    def sample(self, sampler: RandomSampler, scale: PerSample = 1.0) -> np.ndarray:
        """Return functions (sample, point). `scale` multiplies them: one value, or a column."""
        weights = sample_standard_normal((self._shape[0], sampler.count), sampler.rng)
        weights *= np.asarray(scale, np.float32).T
        functions = np.empty((sampler.count, self._shape[1]), np.float32)
        for rows, columns, block in self._blocks:
            np.matmul(weights[rows].T, block, out=functions[:, columns])
        return functions


def _build_basis(position: np.ndarray, scale: float) -> np.ndarray:
    """Return Gaussian basis functions (function, point), `scale` apart, whose squares add up to 1 at each point."""
    if np.isinf(scale):
        return np.ones((1, position.size), np.float32)
    centres = np.arange(position.min() - scale, position.max() + 2 * scale, scale)
    squared_distance = np.square((position - centres[:, None]) / scale, dtype=np.float32)
    # Truncation at 3 scales, where the value is 1e-4, makes the matrix banded and avoids subnormal numbers.
    basis = np.exp(-np.minimum(squared_distance, 9)) * (squared_distance < 9)
    return basis / np.linalg.norm(basis, axis=0)
