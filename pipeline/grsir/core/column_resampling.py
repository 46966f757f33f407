"""Spectral smile correction: interpolating each column of a pushbroom cube to the cube's common wavelengths."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from grsir.core.bands import MAX_MISSING_WEIGHT, MAX_STEP_RATIO, compute_band_spacing
from grsir.core.cube import Bands
from grsir.core.detectors import drop_overlapping_bands

_TAP_COUNT = 4  # cubic Lagrange interpolation
_MAX_EXTRAPOLATION = 0.25  # of the band spacing, past a column's first or last band of a segment
_MAX_STEP_CHANGE = 0.5  # within a detector, the step between two bands varies by less than this across the track
_MIN_STEP_RATIO = 0.3  # of the band spacing; nodes that are closer would amplify the noise
_MIN_COVERAGE = 0.95  # of the columns. A band that fewer reach is dropped, so that all columns are treated equally


@dataclass(frozen=True, eq=False)
class ColumnResampler:
    """A sparse linear map for each column: output = sum over the taps of weights * spectrum[indices].

    Both arrays are indexed (tap, column, output band). The weights are NaN where a column does not cover a band.
    """

    indices: np.ndarray
    weights: np.ndarray

    @property
    def is_covered(self) -> np.ndarray:
        """Whether nearly every column covers each output band."""
        return np.isfinite(self.weights[0]).mean(axis=0) >= _MIN_COVERAGE

    def select_bands(self, bands: np.ndarray) -> tuple[ColumnResampler, np.ndarray]:
        """Return the resampler of these output bands, and the input bands that it takes, in ascending order."""
        indices = self.indices[..., bands]
        is_used = np.bincount(indices.ravel()) > 0
        new_indices = (np.cumsum(is_used, dtype=np.int32) - 1)[indices]
        return ColumnResampler(new_indices, np.ascontiguousarray(self.weights[..., bands])), np.flatnonzero(is_used)

    def resample(self, spectra: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Interpolate `spectra` (pixel, band), which lie in `columns`.

        A missing value with a weight over `MAX_MISSING_WEIGHT` makes the output NaN. A lighter one is left out.
        """
        row_starts = spectra.shape[1] * np.arange(len(spectra))[:, None]
        values, weights = spectra.ravel()[self.indices[:, columns] + row_starts], self.weights[:, columns]
        result = np.einsum("tpb,tpb->pb", values, weights)
        pixels, bands = np.nonzero(np.isnan(result))
        values, weights = values[:, pixels, bands], weights[:, pixels, bands]
        is_skipped = np.isnan(values) & (np.abs(weights) <= MAX_MISSING_WEIGHT)
        values[is_skipped] = weights[is_skipped] = 0
        result[pixels, bands] = (values * weights).sum(axis=0) / weights.sum(axis=0)
        return result

    def compose(self, matrix: np.ndarray, input_bands: np.ndarray) -> np.ndarray:
        """Return (column, band, row): the weights that give `matrix` @ the output. Input i is `input_bands[i]`."""
        columns = np.arange(self.indices.shape[1])
        composed = np.zeros((len(columns), input_bands.max() + 1, len(matrix)), np.float32)
        for band, coefficients in enumerate(matrix.T):
            for indices, weights in zip(self.indices[..., band], self.weights[..., band], strict=True):
                composed[columns, input_bands[indices]] += weights[:, None] * coefficients
        return composed


def build_column_resampler(column_wavelengths: np.ndarray, bands: Bands) -> ColumnResampler:
    """Return the interpolation from `column_wavelengths` (band, column) to `bands`, through the good bands only.

    It never crosses a gap or a join between detectors, and does not extrapolate.
    """
    indices = np.zeros((_TAP_COUNT, *column_wavelengths.T.shape), np.int32)
    weights = np.full(indices.shape, np.nan, np.float32)
    nodes = drop_overlapping_bands(bands.wavelength, bands.good & np.isfinite(column_wavelengths).all(axis=1))
    spacing = compute_band_spacing(bands.wavelength)
    for segment in _split_segments(nodes, column_wavelengths, bands.wavelength, spacing) if nodes.size else []:
        wavelengths, targets = column_wavelengths[segment].T, bands.wavelength[segment]
        taps, tap_weights = _compute_lagrange_weights(wavelengths, targets)
        margin = _MAX_EXTRAPOLATION * spacing[segment]
        is_inside = (targets >= wavelengths[:, :1] - margin) & (targets <= wavelengths[:, -1:] + margin)
        indices[..., segment], weights[..., segment] = segment[taps], np.where(is_inside, tap_weights, np.nan)
    return ColumnResampler(indices, weights)


def _split_segments(
    nodes: np.ndarray, column_wavelengths: np.ndarray, wavelength: np.ndarray, spacing: np.ndarray
) -> list[np.ndarray]:
    """Split the band indices `nodes`, by ascending wavelength, at the gaps and the joins between detectors."""
    steps = np.diff(wavelength[nodes])
    step_changes = np.abs(np.diff(column_wavelengths[nodes], axis=0) / steps[:, None] - 1).max(axis=1)
    ratios = steps / spacing[nodes[1:]]
    is_break = (ratios > MAX_STEP_RATIO) | (ratios < _MIN_STEP_RATIO) | (step_changes > _MAX_STEP_CHANGE)
    return np.split(nodes, np.flatnonzero(is_break) + 1)


def _compute_lagrange_weights(nodes: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the node indices and weights (tap, column, target) that interpolate ascending `nodes` (column, node)."""
    order = min(_TAP_COUNT, nodes.shape[1])
    first = np.clip([np.searchsorted(row, targets) - order // 2 for row in nodes], 0, nodes.shape[1] - order)
    taps = first + np.minimum(np.arange(_TAP_COUNT), order - 1)[:, None, None]
    positions = np.take_along_axis(nodes[None], taps, axis=2)
    weights = np.zeros(taps.shape)
    for tap in range(order):
        others = np.delete(positions[:order], tap, axis=0)
        weights[tap] = np.prod((targets - others) / (positions[tap] - others), axis=0)
    return taps, weights
