"""Conditional-Gaussian imputation: missing and outlying bands are predicted from the other bands of a spectrum."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from grsir.core.bands import PLAUSIBLE_RANGE

OUTLIER_SCORE = 8.0  # the smallest standardised leave-one-out residual of an outlier
_GROSS_ERROR = 0.5  # of the mean reflectance
_GROSS_OUTLIER_SCORE = 5.0  # suffices for a gross error, since many spikes inflate the spectrum's own scatter
_MIN_FACTOR_VARIANCE = 1.0  # in units of a band's error variance; weaker factors are added to the diagonal
_MAX_FACTOR_COUNT = 32  # a solve costs its cube, and the further factors hold little more than the noise
_MAX_SOLVE_ENTRIES = 2**18  # matrix entries in one batched solve, which then stays in the cache
_MIN_SHARED_PATTERN = 8  # pixels that lack the same bands, and the count of those bands, from which a solve is shared


class Marginal(NamedTuple):
    """The result of dropping bands from an imputer."""

    imputer: FactorImputer  # of the remaining bands
    coefficients: np.ndarray  # (dropped band, remaining band): dropped = coefficients @ remaining + intercepts
    intercepts: np.ndarray
    added_variance: np.ndarray  # (parameter,), relative to the variance of each estimate


@dataclass(frozen=True, eq=False)
class FactorImputer:
    """A Gaussian factor model of the training spectra, whose covariance is low-rank plus diagonal.

    The whitened spectrum u = (x - mean) / noise_deviation has the precision matrix P = I - W W', where W is `factors`.
    Missing bands m take their conditional mean, -P_mm^-1 P_mo u_o. Its error adds s_m' P_mm^-1 s_m to the variance of
    an estimate whose gradient is s. Both cost time linear in the number of bands.
    """

    mean: np.ndarray
    deviation: np.ndarray  # of each band over the training spectra
    noise_deviation: np.ndarray  # of each band, given the factors
    factors: np.ndarray  # (band, factor)
    # (parameter, axis, band): the principal axes of each estimate's gradient in u, over its standard deviation
    sensitivities: np.ndarray

    @cached_property
    def precision(self) -> np.ndarray:
        """The dense inverse of the covariance."""
        return self._whitened_precision / np.outer(self.noise_deviation, self.noise_deviation)

    @property
    def _whitened_precision(self) -> np.ndarray:
        return np.eye(len(self.mean)) - self.factors @ self.factors.T

    @cached_property
    def _diagonal(self) -> np.ndarray:
        return 1 - np.square(self.factors).sum(axis=1)

    @cached_property
    def residual_deviation(self) -> np.ndarray:
        """The standard deviation of each band, given all the others."""
        return (self.noise_deviation / np.sqrt(self._diagonal)).astype(np.float32)

    @cached_property
    def gross_scores(self) -> np.ndarray:
        """The standardised residual of a gross error in each band."""
        return np.float32(_GROSS_ERROR * np.abs(self.mean).mean()) / self.residual_deviation

    @cached_property
    def band_variances(self) -> np.ndarray:
        """(parameter, band): the relative variance that imputing one band alone adds to each estimate."""
        return (np.square(self.sensitivities).sum(axis=1) / self._diagonal).astype(np.float32)

    @cached_property
    def _mean32(self) -> np.ndarray:
        return self.mean.astype(np.float32)

    @cached_property
    def _encoder(self) -> np.ndarray:
        """(band, factor): gives W' u from a centred spectrum."""
        return (self.factors / self.noise_deviation[:, None]).astype(np.float32)

    @cached_property
    def _decoder(self) -> np.ndarray:
        """(factor, band): gives W W' u from W' u, in reflectance."""
        return np.ascontiguousarray(self.factors.T * self.noise_deviation, np.float32)

    @cached_property
    def _regressions(self) -> tuple[np.ndarray, np.ndarray]:
        """The coefficients (band, other band) and the intercepts of each band's regression on all the others."""
        coefficients = (self._decoder / self._diagonal.astype(np.float32)).T @ self._encoder.T
        np.fill_diagonal(coefficients, 0)
        return coefficients, (self.mean - np.einsum("ij,j->i", coefficients, self.mean)).astype(np.float32)

    def drop_bands(self, is_dropped: np.ndarray) -> Marginal:
        """Marginalise the bands that `is_dropped` marks, and return their regression on the remaining ones."""
        if not is_dropped.any():
            return Marginal(self, np.zeros((0, len(self.mean))), np.zeros(0), np.zeros(len(self.sensitivities)))
        is_present = ~is_dropped
        dropped, present = self.factors[is_dropped], self.factors[is_present]
        # By the Woodbury identity, the marginal precision is I - W_o (I - W_m' W_m)^-1 W_o'.
        inverse_root = np.linalg.inv(np.linalg.cholesky(np.eye(dropped.shape[1]) - dropped.T @ dropped)).T
        dropped, present = dropped @ inverse_root, present @ inverse_root
        gradients = self.sensitivities[..., is_dropped]
        factor_gradients = gradients @ dropped
        imputer = FactorImputer(
            self.mean[is_present],
            self.deviation[is_present],
            self.noise_deviation[is_present],
            present,
            self.sensitivities[..., is_present] + factor_gradients @ present.T,
        )
        coefficients = (dropped * self.noise_deviation[is_dropped, None]) @ (present.T / imputer.noise_deviation)
        variance = np.square(gradients).sum(axis=(1, 2)) + np.square(factor_gradients).sum(axis=(1, 2))
        return Marginal(imputer, coefficients, self.mean[is_dropped] - coefficients @ imputer.mean, variance)

    def mark_missing(self, spectra: np.ndarray) -> np.ndarray:
        """Mark the values of `spectra` (pixel, band) that are NaN, implausible, or the 0 of a dead detector."""
        low = np.minimum(PLAUSIBLE_RANGE[0], self.mean - 10 * self.deviation).astype(np.float32)
        high = np.maximum(PLAUSIBLE_RANGE[1], self.mean + 10 * self.deviation).astype(np.float32)
        minimum, maximum = (ufunc.reduce(spectra, axis=None, initial=np.nan) for ufunc in (np.fmin, np.fmax))
        if minimum > max(0, low.max()) and maximum < high.min():  # the usual case, and several times as fast
            return np.isnan(spectra)
        # Formats 1 and 2, which have no sensitivities, take a 0 for missing only if training never came near it.
        is_bright = self.mean > (
            OUTLIER_SCORE * self.residual_deviation if self.sensitivities.size else 2 * self.deviation
        )
        return ~((spectra > low) & (spectra < high)) | ((spectra == 0) & is_bright)

    def compute_scores(self, spectra: np.ndarray) -> np.ndarray:
        """Return the absolute standardised leave-one-out residuals of complete `spectra` (pixel, band)."""
        residuals = spectra - self._mean32
        residuals -= residuals @ self._encoder @ self._decoder
        residuals *= (1 / (self.noise_deviation * np.sqrt(self._diagonal))).astype(np.float32)
        return np.abs(residuals, out=residuals)

    def compose_scores(self, matrix: np.ndarray) -> np.ndarray:
        """Return the weights (row, band) that give `matrix` @ the signed scores from a centred spectrum."""
        scaled = matrix / np.sqrt(self._diagonal)
        return (scaled - scaled @ self.factors @ self.factors.T) / self.noise_deviation

    def impute(self, spectra: np.ndarray, is_missing: np.ndarray) -> np.ndarray:
        """Impute the values of `spectra` (pixel, band) that `is_missing` marks, in place.

        Returns the relative variance (parameter, pixel) that this adds to each estimate.
        """
        variance = np.zeros((len(self.sensitivities), len(spectra)), np.float32)
        indices = np.flatnonzero(is_missing)
        rows = indices // spectra.shape[1]
        bands, counts = indices - rows * spectra.shape[1], np.bincount(rows, minlength=len(spectra))
        spectra.put(indices, self._mean32.take(bands))

        is_single = counts[rows] == 1
        if is_single.any():  # the commonest case needs no solve
            single_rows, single_bands = rows[is_single], bands[is_single]
            coefficients, intercepts = self._regressions
            selected = spectra if len(single_rows) == len(spectra) else spectra[single_rows]
            predictions = np.einsum("ij,ij->i", selected, coefficients[single_bands]) + intercepts[single_bands]
            spectra[single_rows, single_bands] = predictions
            variance[:, single_rows] = self.band_variances[:, single_bands]

        starts = np.cumsum(counts) - counts
        for group in self._iter_groups(is_missing, counts):
            patterns = bands[starts[group[:, :1]] + np.arange(counts[group[0, 0]])]
            factor_sums = ((spectra[group.ravel()] - self._mean32) @ self._encoder).reshape(*group.shape, -1)
            whitened, group_variance = self._solve(patterns, factor_sums.transpose(0, 2, 1))
            values = self.mean[patterns, None] + whitened * self.noise_deviation[patterns, None]
            spectra.put(group[:, None] * spectra.shape[1] + patterns[..., None], values)
            variance[:, group] = group_variance.T[..., None]
        return variance

    def _iter_groups(self, is_missing: np.ndarray, counts: np.ndarray) -> Iterator[np.ndarray]:
        """Yield the pixels that lack several bands, as (pattern, pixel). In each group all lack equally many."""
        is_pending = counts > 1
        if len(rows := np.flatnonzero(counts >= _MIN_SHARED_PATTERN)) >= _MIN_SHARED_PATTERN:
            packed = np.ascontiguousarray(np.packbits(is_missing[rows], axis=1))
            labels = np.unique(packed.view(f"V{packed.shape[1]}").ravel(), return_inverse=True)[1]
            for label in np.flatnonzero(np.bincount(labels) >= _MIN_SHARED_PATTERN):
                is_pending[group := rows[labels == label]] = False
                yield group[None]
        for count in np.unique(counts[is_pending]):
            rows = np.flatnonzero(is_pending & (counts == count))
            step = max(1, _MAX_SOLVE_ENTRIES // (count * self.factors.shape[1]))
            yield from (rows[start : start + step, None] for start in range(0, len(rows), step))

    def _solve(self, patterns: np.ndarray, factor_sums: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return u_m (pattern, band, pixel) and the added variance (pattern, parameter).

        `patterns` is (pattern, missing band), and `factor_sums` is W_o' u_o, indexed (pattern, factor, pixel).
        """
        factors = self.factors[patterns]
        transposed, pixel_count = factors.transpose(0, 2, 1), factor_sums.shape[2]
        gradients = self.sensitivities.reshape(-1, len(self.mean)).T[patterns]
        if patterns.shape[1] <= self.factors.shape[1]:
            matrix = np.eye(patterns.shape[1]) - factors @ transposed
            solution = np.linalg.solve(matrix, np.concatenate([factors @ factor_sums, gradients], axis=2))
        else:  # the system is smaller in the space of the factors (Woodbury)
            matrix = np.eye(self.factors.shape[1]) - transposed @ factors
            solution = factors @ np.linalg.solve(matrix, np.concatenate([factor_sums, transposed @ gradients], axis=2))
            solution[..., pixel_count:] += gradients
        variance = np.einsum("pbk,pbk->pk", gradients, solution[..., pixel_count:])
        return solution[..., :pixel_count], variance.reshape(len(patterns), *self.sensitivities.shape[:2]).sum(axis=2)

    def repair(self, spectra: np.ndarray, limit: int, max_missing: int | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Return `spectra` (pixel, band) with missing and outlying bands imputed, and a mask of those bands.

        A spectrum that lacks over `max_missing` bands (by default, half of them) has every band masked. The search for
        outliers stops at twice `limit`.
        """
        max_missing = len(self.mean) // 2 if max_missing is None else max_missing
        is_missing = self.mark_missing(spectra)
        is_empty = is_missing.sum(axis=1) > max_missing
        is_missing[is_empty] = False
        measured = np.where(is_empty[:, None], self._mean32, spectra)
        missing_counts = is_missing.sum(axis=1)
        max_counts = np.minimum(missing_counts + 2 * limit, max_missing + limit)

        repaired, is_imputed = measured.copy(), is_missing.copy()
        rows = np.arange(len(spectra))
        while rows.size:
            imputed = repaired[rows]
            self.impute(imputed, is_imputed[rows])
            repaired[rows] = imputed
            candidates, is_outlier = self.find_outliers(self.compute_scores(imputed), missing_counts[rows])
            rows = rows[candidates]
            is_outlier &= ~is_imputed[rows]
            is_imputed[rows] |= is_outlier
            rows = rows[is_outlier.any(axis=1) & (is_imputed[rows].sum(axis=1) <= max_counts[rows])]

        # Among many spikes a valid band can look like an outlier, until the spikes have been imputed.
        rows = np.flatnonzero((is_imputed & ~is_missing).any(axis=1) & (is_imputed.sum(axis=1) <= max_counts))
        imputed = measured[rows]
        is_confirmed = is_missing[rows] | (np.abs(imputed - repaired[rows]) > OUTLIER_SCORE * self.residual_deviation)
        is_imputed[rows] &= is_confirmed
        self.impute(imputed, is_imputed[rows])
        repaired[rows] = imputed
        is_imputed[is_empty] = True
        return repaired, is_imputed

    def find_outliers(self, scores: np.ndarray, missing_counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows of `scores` (pixel, band) that may have outliers, and a mask of the largest in each."""
        max_scores = scores.max(axis=1)
        rows = np.flatnonzero(~(max_scores <= OUTLIER_SCORE))
        scores = scores[rows]
        # The median absolute score estimates the spectrum's own scatter. Imputed bands score 0, and do not count.
        middle = (scores.shape[1] + missing_counts[rows, None]) // 2
        scatter = 1.48 * np.take_along_axis(np.sort(scores, axis=1), middle, axis=1)
        threshold = np.clip(self.gross_scores, _GROSS_OUTLIER_SCORE * scatter, OUTLIER_SCORE * scatter)
        threshold = np.maximum(OUTLIER_SCORE, threshold)
        # A spike disturbs the predictions of its neighbours, so the largest are removed first.
        return rows, scores > np.maximum(threshold, 0.6 * max_scores[rows, None])


@dataclass(frozen=True, eq=False)
class GaussianImputer:
    """The imputer as formats 1 and 2 store it: with a dense precision matrix, and no sensitivities."""

    mean: np.ndarray
    precision: np.ndarray
    deviation: np.ndarray

    @cached_property
    def _factorization(self) -> FactorImputer:
        """The same distribution as a factor model of full rank."""
        scale = np.sqrt(self.precision.diagonal())
        # The largest absolute row sum bounds the eigenvalues (Gershgorin), so I - P is positive definite.
        scale = scale * np.sqrt(1.01 * np.abs(self.precision / np.outer(scale, scale)).sum(axis=1).max())
        factors = np.linalg.cholesky(np.eye(len(scale)) - self.precision / np.outer(scale, scale))
        return FactorImputer(self.mean, self.deviation, 1 / scale, factors, np.zeros((0, 0, len(scale))))

    def drop_bands(self, is_dropped: np.ndarray) -> Marginal:
        return self._factorization.drop_bands(is_dropped)

    def mark_missing(self, spectra: np.ndarray) -> np.ndarray:
        return self._factorization.mark_missing(spectra)

    def repair(self, spectra: np.ndarray, limit: int) -> tuple[np.ndarray, np.ndarray]:
        return self._factorization.repair(spectra, limit, max_missing=limit)


def fit_factor_imputer(spectra: np.ndarray, band_error: np.ndarray, gradients: np.ndarray) -> FactorImputer:
    """Fit the imputer to noise-free `spectra` (spectrum, band), whose bands have independent errors `band_error`.

    `gradients` (parameter, axis, band) are the `sensitivities` with respect to the reflectance.
    """
    covariance = np.cov((spectra / band_error).T)
    variances, axes = np.linalg.eigh(covariance)
    count = int(np.clip(np.sum(variances > _MIN_FACTOR_VARIANCE), 1, _MAX_FACTOR_COUNT))
    loadings = axes[:, -count:] * np.sqrt(np.maximum(variances[-count:], 0))
    noise_scale = np.sqrt(1 + np.maximum(covariance.diagonal() - np.square(loadings).sum(axis=1), 0))
    # If the whitened loadings are U S V', the inverse of I + U S^2 U' is I - U S^2 / (1 + S^2) U'.
    vectors, singular_values, _ = np.linalg.svd(loadings / noise_scale[:, None], full_matrices=False)
    noise_deviation = band_error * noise_scale
    return FactorImputer(
        mean=spectra.mean(axis=0, dtype=float),
        deviation=band_error * np.sqrt(1 + covariance.diagonal()),
        noise_deviation=noise_deviation,
        factors=vectors * singular_values / np.hypot(1, singular_values),
        sensitivities=gradients * noise_deviation,
    )
