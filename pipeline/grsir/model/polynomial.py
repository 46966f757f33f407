"""Multivariate polynomials of the estimates, for the cross-talk correction and the goodness of fit."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import comb

import numpy as np

_CHUNK_PIXELS = 4096  # their monomials fit in a core's cache


@dataclass(frozen=True, eq=False)
class Polynomial:
    """A vector-valued polynomial of some rows of an array of normalised estimates (parameter, pixel)."""

    input_rows: tuple[int, ...]
    degree: int
    coefficients: np.ndarray  # (output, monomial), in the order of `expand_monomials`

    def __call__(self, estimates: np.ndarray) -> np.ndarray:
        """Return (output, pixel)."""
        return np.hstack([outputs for _, outputs in self.iter_chunks(estimates)])

    def iter_chunks(self, estimates: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
        """Yield some pixels at a time with their outputs, which are then still in the cache."""
        inputs = centre_estimates(estimates[list(self.input_rows)])
        for start in range(0, max(inputs.shape[1], 1), _CHUNK_PIXELS):
            pixels = slice(start, start + _CHUNK_PIXELS)
            yield pixels, self.coefficients @ expand_monomials(inputs[:, pixels], self.degree)


def centre_estimates(estimates: np.ndarray) -> np.ndarray:
    """Map normalised estimates to [-1, 1], clipping them because a polynomial extrapolates badly."""
    return np.clip(2 * estimates.astype(np.float32, copy=False) - 1, -1, 1)


def expand_monomials(inputs: np.ndarray, degree: int) -> np.ndarray:
    """Return every monomial of `inputs` (input, pixel) up to `degree`, in graded lexicographic order.

    >>> expand_monomials(np.array([[2.0], [3.0]]), 2).ravel().tolist()
    [1.0, 2.0, 3.0, 4.0, 6.0, 9.0]
    """
    monomials = np.empty((comb(len(inputs) + degree, degree), inputs.shape[1]), inputs.dtype)
    monomials[0] = 1
    starts, count = [0] * len(inputs), 1  # starts[j]: the first monomial of the last degree with no input before j
    for _ in range(degree):
        stop = count
        for row, values in enumerate(inputs):
            factors, starts[row] = monomials[starts[row] : stop], count
            np.multiply(factors, values, out=monomials[count : count + len(factors)])
            count += len(factors)
    return monomials
