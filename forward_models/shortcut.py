"""Discrete empirical interpolation (DEIM): computing a few hundred wavelengths instead of many thousands.

A recipe's snapshots spectra lie close to a low-dimensional subspace. So their values at a few well-chosen wavelengths
determine all the others, and with them every channel (Chaturantabut & Sorensen 2010). The wavelengths and weights are
fitted to snapshots, which are samples computed in full, and validated on further ones. Every sample is also computed
at a few check points, and in full if the interpolation fails there.
"""

from dataclasses import dataclass

import numpy as np

from forward_models.mixture import Mixture
from forward_models.observation.response import Response

TOLERANCE = 5e-5  # in reflectance, at the check points and in the channels of the validation samples
_SNAPSHOT_COUNT, _VALIDATION_COUNT, _CHECK_POINT_COUNT = 320, 64, 16


@dataclass(frozen=True, eq=False)
class EmpiricalInterpolator:
    """`sparse` is the mixture at the interpolation points. Its spectra times `weights` are the channels."""

    sparse: Mixture
    weights: np.ndarray
    check_weights: np.ndarray  # gives the error in predicting the check points from the others

    def __call__(self, samples: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the spectra of the samples at these indices, and which of them fail the check."""
        values = self.sparse.compute_reflectance(samples)
        # Rounding can take an opaque band just below 0.
        return np.maximum(values @ self.weights, 0), np.abs(values @ self.check_weights).max(axis=1) > TOLERANCE


def fit_interpolator(mixture: Mixture, response: Response, size: int) -> EmpiricalInterpolator | None:
    """Return an interpolator for `size` samples, or None if it would be inaccurate or save no time."""
    if min(size / 2, mixture.wavelength.size) < _SNAPSHOT_COUNT + _VALIDATION_COUNT:
        return None
    # Errors are largest among the outermost samples, so those are divided between fitting and validation.
    order = _select_farthest_samples(mixture, size, _SNAPSHOT_COUNT + _VALIDATION_COUNT)
    validation = np.s_[1 :: 1 + _SNAPSHOT_COUNT // _VALIDATION_COUNT]
    snapshots = mixture.compute_reflectance(np.delete(order, validation))
    points = _select_interpolation_points(snapshots)
    sparse = snapshots[:, points]
    check_weights = np.vstack(
        [_fit(sparse[:, :-_CHECK_POINT_COUNT], sparse[:, -_CHECK_POINT_COUNT:]), -np.eye(_CHECK_POINT_COUNT)]
    )
    interpolator = EmpiricalInterpolator(
        mixture.select_wavelengths(points), _fit(sparse, response(snapshots)), check_weights
    )
    spectra, failed = interpolator(order[validation])
    errors = np.abs(spectra - response(mixture.compute_reflectance(order[validation])))[~failed]
    return interpolator if errors.size and errors.max() <= TOLERANCE else None


def _fit(inputs: np.ndarray, outputs: np.ndarray) -> np.ndarray:
    return np.linalg.lstsq(inputs, outputs, rcond=1e-9)[0]


def _select_farthest_samples(mixture: Mixture, size: int, count: int) -> np.ndarray:
    """Choose samples by farthest-point sampling, starting with the extremes of each parameter."""
    columns = list(mixture.parameters.values())
    extremes = np.unique([find(column) for column in columns for find in (np.argmin, np.argmax)])
    pool = np.union1d(extremes, np.random.default_rng(0).choice(size, min(size, 6000), replace=False))
    # Ranks serve linear and logarithmic scales alike.
    ranks = np.array([column[pool].argsort().argsort() for column in columns], np.float32)
    distance = np.full(pool.size, np.inf, np.float32)
    order = np.searchsorted(pool, extremes).tolist()
    for position in range(count):
        if position == len(order):
            order.append(int(distance.argmax()))
        distance = np.minimum(distance, np.square(ranks - ranks[:, order[position], None]).sum(axis=0))
    return pool[order]


def _select_interpolation_points(snapshots: np.ndarray) -> np.ndarray:
    """Pick one wavelength for each principal component, where those before it explain that component worst."""
    power, combinations = np.linalg.eigh(snapshots @ snapshots.T)
    rank = min(int(np.count_nonzero(power > 1e-15 * power[-1])), len(snapshots) * 5 // 8) + _CHECK_POINT_COUNT
    basis = combinations[:, ::-1][:, :rank].T @ snapshots
    points: list[int] = []
    for row, component in enumerate(basis):
        # The rows before are 1 at their own point and 0 at earlier ones, so this is Gaussian elimination.
        component -= np.linalg.solve(basis[:row, points].T, component[points]) @ basis[:row]
        component[points] = 0
        points.append(int(np.abs(component).argmax()))
        if not component[points[-1]]:  # nothing is left to explain, so any other wavelength will do
            points[-1] = int(np.setdiff1d(np.arange(row + 1), points[:-1])[0])
            component[points[-1]] = 1
        component /= component[points[-1]]
    return np.array(points)
