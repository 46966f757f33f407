"""Projecting a block with its missing and outlying bands imputed. Every decision uses one pixel's values alone.

Fill, NaN and spikes all show in the classifier's residual sketches, so only the pixels that those single out are
decoded, imputed and projected again.
"""

from typing import NamedTuple

import numpy as np

from grsir.core.column_resampling import ColumnResampler
from grsir.core.cube import Encoding
from grsir.model.imputer import OUTLIER_SCORE, FactorImputer
from grsir.model.model import Model
from grsir.model.projection import Block, BlockDecoder, build_projection, get_imputation_limit, mark_filled_pixels

MAX_ADDED_VARIANCE = 3.0  # bands determine an estimate if imputing the others at most doubles its interval
# Buckets are signed sums of the leave-one-out scores (a CountSketch). They tell a few spikes from noise in every band.
_MIN_BUCKET_COUNT, _MAX_BUCKET_WEIGHTS = 32, 9000  # with few bands, each can have its own at the same cost
_MIN_BUCKET_RATIO = 4.5  # of the largest sum to the mean; Gaussian noise exceeds it in 1-3 % of the pixels
_GROSS_SUM_MARGIN = 1.25  # so that strong noise in every band seldom passes for gross errors
_MIN_DENSE_FRACTION = 0.3  # of a block's pixels, from which one product over all is faster than gathering them
_BATCH_VALUES = 2**18  # repaired at a time, so that they stay in the cache


def get_max_missing_count(model: Model) -> int:
    """Return how many bands a spectrum may lack if the rest determine it.

    With over half imputed, another surface could pass for the model's. Formats 1 and 2 store no sensitivities.
    """
    return len(model.bands.wavelength) // 2 if isinstance(model.imputer, FactorImputer) else get_imputation_limit(model)


def mark_recoverable(model: Model, is_missing: np.ndarray) -> np.ndarray:
    """Return whether each spectrum gets a value without the bands that `is_missing` (spectrum, band) marks."""
    counts = is_missing.sum(axis=1)
    is_recoverable = counts <= get_imputation_limit(model)
    rows = np.flatnonzero(~is_recoverable & (counts <= get_max_missing_count(model)))
    if rows.size and isinstance(model.imputer, FactorImputer):
        spectra = np.zeros(is_missing[rows].shape, np.float32)  # the variance does not depend on the values
        is_recoverable[rows] = _is_determined(model.imputer.impute(spectra, is_missing[rows]))
    return is_recoverable


def _is_determined(added_variance: np.ndarray) -> np.ndarray:
    """Return whether any estimate is determined, from (parameter, pixel). The others get wide intervals."""
    return np.asarray((added_variance <= MAX_ADDED_VARIANCE).any(axis=0))


class Repairs(NamedTuple):
    """The outcome for the pixels of a block that have missing or outlying bands. Pixels are on the last axis."""

    pixels: np.ndarray
    added_variance: np.ndarray  # (parameter, pixel), relative to the variance of each estimate
    is_unrecoverable: np.ndarray  # the remaining bands do not determine the spectrum
    has_many_outliers: np.ndarray  # too many to impute


class RepairingProjector:
    """Computes `weights` @ spectrum for the stored values of one source. Its first rows must be the classifier's.

    `positions` gives the source's band for each band of the model, or -1. The imputation of the bands that the whole
    source lacks is folded into the weights.
    """

    def __init__(
        self,
        model: Model,
        weights: np.ndarray,
        positions: np.ndarray,
        encoding: Encoding | None,
        resampler: ColumnResampler | None,
    ) -> None:
        self._is_absent = is_absent = positions < 0
        self._classifier = model.classifier
        self._marginal = marginal = model.imputer.drop_bands(is_absent)
        self._imputer = imputer = marginal.imputer
        self.decoder = BlockDecoder(positions[~is_absent], encoding, resampler)
        self.lacks_bands = bool(is_absent.any())
        self._projection = build_projection(
            self.decoder,
            weights[:, ~is_absent] + weights[:, is_absent] @ marginal.coefficients,
            weights[:, is_absent] @ marginal.intercepts,
        )

        absent_count = int(is_absent.sum())
        self._free_count = get_imputation_limit(model) - absent_count  # further bands that may always be imputed
        self._max_missing_count = max(0, get_max_missing_count(model) - absent_count)
        self._is_legacy = not isinstance(model.imputer, FactorImputer)
        self._max_outlier_count, self._band_variances = get_imputation_limit(model), None
        self.added_variance = marginal.added_variance.astype(np.float32)[:, None]
        if self._is_legacy:  # formats 1 and 2 store a variance for each band, and those add up
            self._max_outlier_count = self._max_missing_count
            self._band_variances = model.imputation_variance[:, ~is_absent]
            self.added_variance = model.imputation_variance[:, is_absent].sum(axis=1, keepdims=True)

        # A fill value that decodes to near a true reflectance may not show in the sketches.
        margin = 2 * imputer.deviation + model.classifier.compute_detection_limit()[~is_absent]
        self._subtle_fills = self.decoder.select_fills(np.min(imputer.mean - margin), np.max(imputer.mean + margin))
        self._zero_fills = np.where(np.bincount(self.decoder.rows) > 0, np.float32(0), np.float32("nan"))[None]

        band_count = len(imputer.mean)
        bucket_count = min(band_count, max(_MIN_BUCKET_COUNT, _MAX_BUCKET_WEIGHTS // band_count))
        is_member = np.arange(band_count) % bucket_count == np.arange(bucket_count)[:, None]
        bucket_weights = imputer.compose_scores(is_member * np.random.default_rng(0).choice([-1, 1], band_count))
        self._buckets = build_projection(self.decoder, bucket_weights, -bucket_weights @ imputer.mean)
        # Spikes may be too many to stand out, so a sum as large as gross errors would make it is also searched.
        # Formats 1 and 2 keep their values by searching every candidate.
        gross_sum = _GROSS_SUM_MARGIN * np.median(imputer.gross_scores) * np.sqrt(band_count / bucket_count)
        self._gross_sum = 0.0 if self._is_legacy else float(gross_sum)

    def project(self, block: Block, is_selected: np.ndarray) -> tuple[np.ndarray, Repairs]:
        """Return the projections (row, pixel) of a block, and the repairs to the pixels that `is_selected` marks."""
        projections = self._projection.project_block(block)
        is_incomplete = np.isnan(projections[0]) | mark_filled_pixels(block.stored, self._subtle_fills)
        # The components can absorb a run of zeros at either end of a spectrum, so that no sketch shows it.
        is_incomplete |= (block.stored[self.decoder.rows[[0, -1]]] == 0).any(axis=0).ravel()
        is_candidate = self._mark_candidates(projections) & is_selected & ~is_incomplete
        if self._gross_sum and is_candidate.mean() > _MIN_DENSE_FRACTION:  # `_repair` repeats these tests
            has_zero = mark_filled_pixels(block.stored, self._zero_fills)
            is_candidate &= has_zero | self._mark_concentrated(self._buckets.project_block(block))
        pixels = np.flatnonzero(is_candidate | (is_incomplete & is_selected))

        added_variance = np.zeros((len(self.added_variance), len(pixels)), np.float32)
        missing_counts, outlier_counts = np.zeros((2, len(pixels)), int)
        batch_size = max(256, _BATCH_VALUES // len(self._imputer.mean))
        for start in range(0, len(pixels), batch_size):
            batch = slice(start, start + batch_size)
            spectra = self.decoder.read_spectra(block, pixels[batch])
            repaired, added_variance[:, batch], missing_counts[batch], outlier_counts[batch] = self._repair(spectra)
            for row, values in zip(projections, repaired, strict=True):  # several times as fast as all rows at once
                row[pixels[batch]] = values

        counts = missing_counts + outlier_counts
        has_many_outliers = (outlier_counts > self._max_outlier_count) | (counts > self._max_missing_count)
        is_undetermined = (counts > self._free_count) & ~_is_determined(self.added_variance + added_variance)
        is_unrecoverable = (missing_counts > self._max_missing_count) | (is_undetermined & ~has_many_outliers)
        repairs = Repairs(pixels, added_variance, is_unrecoverable, has_many_outliers)
        return projections, Repairs(*(field[..., counts > 0] for field in repairs))

    def read_repaired_spectra(self, block: Block, pixels: np.ndarray, repairs: Repairs) -> np.ndarray:
        """Return the spectra (pixel, band) of the ascending `pixels`, imputed in every band of the model."""
        spectra, is_repaired = self.decoder.read_spectra(block, pixels), np.isin(pixels, repairs.pixels)
        limits = self._max_outlier_count, self._max_missing_count
        spectra[is_repaired] = self._imputer.repair(spectra[is_repaired], *limits)[0]
        complete = np.empty((len(spectra), len(self._is_absent)), np.float32)
        complete[:, ~self._is_absent] = spectra
        complete[:, self._is_absent] = spectra @ self._marginal.coefficients.T + self._marginal.intercepts
        return complete

    def _mark_candidates(self, projections: np.ndarray) -> np.ndarray:
        return self._classifier.mark_outlier_candidates(projections[: len(self._classifier.projection)])

    def _mark_concentrated(self, buckets: np.ndarray) -> np.ndarray:
        """Mark the pixels of (bucket, pixel) whose residual is gross, or lies in a few bands.

        Noise, or a surface that misfits everywhere, fills all the buckets about equally.
        """
        np.abs(buckets, out=buckets)
        return ~(buckets.max(axis=0) < np.minimum(_MIN_BUCKET_RATIO * buckets.mean(axis=0), self._gross_sum))

    def _repair(self, spectra: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Return the projections, the added variance, and the counts of missing and outlying bands of `spectra`."""
        is_imputed = self._imputer.mark_missing(spectra)
        missing_counts = _count_bands(is_imputed)
        rows = np.flatnonzero(missing_counts == 0)
        rows = rows[self._mark_concentrated(self._buckets.project_spectra(spectra[rows]))]

        # Most complete candidates have one plain spike. 1.25 times the mean absolute score is their standard deviation.
        scores = self._imputer.compute_scores(spectra[rows])
        bands = scores.argmax(axis=1)
        is_spike = scores[np.arange(len(rows)), bands] > OUTLIER_SCORE * np.maximum(1.25 * scores.mean(axis=1), 1)
        spikes = rows[is_spike], bands[is_spike]
        spike_values, is_imputed[spikes] = spectra[spikes], True
        outlier_counts = np.bincount(spikes[0], minlength=len(spectra))
        rows, scores = rows[~is_spike], scores[~is_spike]
        candidates, is_outlier = self._imputer.find_outliers(scores, missing_counts[rows])
        unresolved = rows[candidates[is_outlier.any(axis=1)]]

        is_empty = missing_counts > self._max_missing_count
        is_imputed[is_empty] = False
        added_variance = self._impute(spectra, is_imputed)
        projections = self._projection.project_spectra(spectra)

        # The iterative search is needed only for the pixels that remain candidates.
        is_candidate = self._mark_candidates(projections) | (self._is_legacy & (missing_counts > 1))
        rows = np.flatnonzero((missing_counts + outlier_counts > 0) & ~is_empty & is_candidate)
        rows = np.append(rows[self._mark_concentrated(self._buckets.project_spectra(spectra[rows]))], unresolved)
        if rows.size:
            spectra[is_imputed] = np.nan
            spectra[spikes] = spike_values
            repaired, is_imputed = self._imputer.repair(spectra[rows], self._max_outlier_count, self._max_missing_count)
            outlier_counts[rows] = _count_bands(is_imputed) - missing_counts[rows]
            projections[:, rows] = self._projection.project_spectra(repaired)
            added_variance[:, rows] = self._impute(repaired, is_imputed)
        return projections, added_variance, missing_counts, outlier_counts

    def _impute(self, spectra: np.ndarray, is_imputed: np.ndarray) -> np.ndarray:
        """Impute in place, and return the added variance (parameter, pixel)."""
        added_variance = self._imputer.impute(spectra, is_imputed)
        return added_variance if self._band_variances is None else self._band_variances @ is_imputed.T.astype("f4")


def _count_bands(is_marked: np.ndarray) -> np.ndarray:
    """Count along the rows, several times as fast as `sum`."""
    return np.einsum("ij->i", is_marked.view(np.uint8), dtype=np.uint16).astype(int)
