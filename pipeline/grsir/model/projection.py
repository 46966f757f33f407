"""Linear functions of the spectra as one matrix product over the stored values, with no decoding pass."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from grsir.core.column_resampling import ColumnResampler
from grsir.core.cube import Encoding
from grsir.model.block_products import gather_pixels, project, project_columns
from grsir.model.model import Model


def get_imputation_limit(model: Model) -> int:
    """Return how many bands of a spectrum may be outliers, or be missing whichever they are."""
    return len(model.bands.wavelength) // 10


class Block(NamedTuple):
    """Stored values (band, line, sample), with what is needed to decode them."""

    stored: np.ndarray
    cos_incidence: np.ndarray | None  # of each pixel, if the values are I/F
    first_column: int  # of the block in the cube


class BlockDecoder:
    """Turns a source's stored values into reflectance factors in the bands at `positions`, in that order."""

    def __init__(self, positions: np.ndarray, encoding: Encoding | None, resampler: ColumnResampler | None) -> None:
        self.resampler = None
        if resampler is not None:
            self.resampler, positions = resampler.select_bands(positions)
        self.bands = slice(int(positions.min()), int(positions.max()) + 1)  # those that a block must hold
        self.rows = positions - positions.min()
        self.unused_rows = np.flatnonzero(np.bincount(self.rows) == 0)
        identity = Encoding(np.ones(len(positions)), np.zeros(len(positions)), np.empty((0, len(positions))))
        self.encoding = identity if encoding is None else encoding.select_bands(positions)

    def read_spectra(self, block: Block, pixels: np.ndarray) -> np.ndarray:
        """Return the spectra (pixel, band) of the ascending `pixels`, with NaN for missing values."""
        stored = gather_pixels(block.stored, pixels)
        if not np.array_equal(self.rows, np.arange(stored.shape[1])):
            stored = stored.take(self.rows, axis=1)
        spectra = self.encoding.decode(stored.T).T
        if self.resampler is not None:
            spectra = self.resampler.resample(spectra, block.first_column + pixels % block.stored.shape[2])
        if block.cos_incidence is not None:
            spectra /= block.cos_incidence[pixels, None]
        return spectra

    def mark_empty_pixels(self, stored: np.ndarray) -> np.ndarray:
        """Mark the pixels in which every band is NaN, or holds one and the same blank value: 0, infinity or fill."""
        is_empty = self._is_blank(stored[self.rows[0]], 0)
        for band in (len(self.rows) // 2, -1):  # in most blocks these settle it
            if is_empty.any():
                is_empty &= self._is_blank(stored[self.rows[band]], band)
        if is_empty.any():
            low, high = np.fmin.reduce(stored), np.fmax.reduce(stored)
            is_empty &= ~(low < high) & self._is_blank(high, 0)
        return is_empty.ravel()

    def _is_blank(self, stored: np.ndarray, band: int) -> np.ndarray:
        values = stored.astype(np.float32)
        is_blank = ~np.isfinite(values) | (values == 0)
        for fill in self.encoding.fill[:, band].astype(np.float32):
            is_blank |= values == fill
        return is_blank

    def select_fills(self, low: float, high: float) -> np.ndarray:
        """Return the fill values (value, band of a block) that decode to between `low` and `high`, padded with NaN."""
        decoded = self.encoding.fill * self.encoding.scale + self.encoding.offset
        fills = np.full((len(decoded), self.rows.max() + 1), np.nan, np.float32)
        fills[:, self.rows] = np.where((decoded > low) & (decoded < high), self.encoding.fill, np.nan)
        return fills[np.isfinite(fills).any(axis=1)]


def mark_filled_pixels(stored: np.ndarray, fills: np.ndarray) -> np.ndarray:
    """Mark the pixels of `stored` that hold any of `fills`, from `BlockDecoder.select_fills`."""
    is_filled = np.zeros(stored.shape[1:], bool)
    for fill in fills:
        indices = np.flatnonzero(np.isfinite(fill))
        bands = slice(indices[0], indices[-1] + 1)
        # A fill of 0 or -1 usually lies below every value, and a minimum is much faster than the comparison.
        if np.nanmax(fill) > 0 or not np.nanmax(fill) < stored[bands].min():
            # In float32, as `Encoding.decode` compares them.
            is_fill = np.equal(stored[bands], fill[bands, None, None], signature="ff->?", casting="unsafe")
            is_filled |= is_fill.any(axis=0)
    return is_filled.ravel()


@dataclass(frozen=True, eq=False)
class FusedProjection:
    """`weights` @ spectrum + `offsets`, with a decoder's band order, scale, offset and smile folded into the matrix."""

    decoder: BlockDecoder
    weights: np.ndarray  # float32 (row, band)
    offsets: np.ndarray  # float32 (row, 1)

    @cached_property
    def _stored_form(self) -> tuple[np.ndarray, np.ndarray]:
        """The weights (column, band, row) and the offsets (row, column) for stored values. One column may serve all."""
        decoder = self.decoder
        scale, offset = np.zeros((2, decoder.rows.max() + 1), np.float32)
        scale[decoder.rows], offset[decoder.rows] = decoder.encoding.scale, decoder.encoding.offset
        if decoder.resampler is None:
            weights = np.zeros((len(self.weights), len(scale)), np.float32).T[None]
            weights[0, decoder.rows] = self.weights.T
        else:
            weights = decoder.resampler.compose(self.weights, decoder.rows)
        offsets = (offset @ weights).T
        weights *= scale[:, None]
        return weights, offsets

    def project_block(self, block: Block) -> np.ndarray:
        """Return (row, pixel). Fill is not masked, and NaN in any band makes a pixel's result NaN."""
        weights, offsets = self._stored_form
        if self.decoder.resampler is None:
            projections = project(weights[0].T, block.stored, self.decoder.unused_rows)
        else:
            columns = slice(block.first_column, block.first_column + block.stored.shape[2])
            projections = project_columns(weights[columns], block.stored, self.decoder.unused_rows)
            offsets = offsets[:, columns]
        if self.decoder.encoding.offset.any():
            projections.reshape(-1, *block.stored.shape[1:])[...] += offsets[:, None]
        if block.cos_incidence is not None:
            projections /= block.cos_incidence
        if self.offsets.any():
            projections += self.offsets
        return projections

    def project_spectra(self, spectra: np.ndarray) -> np.ndarray:
        """Return (row, pixel) for decoded `spectra` (pixel, band)."""
        projections = self.weights @ spectra.T
        if self.offsets.any():
            projections += self.offsets
        return projections


def build_projection(decoder: BlockDecoder, weights: np.ndarray, offsets: np.ndarray) -> FusedProjection:
    """Return the projection with `weights` (row, band) and `offsets` (row,), in float32."""
    return FusedProjection(decoder, np.ascontiguousarray(weights, np.float32), offsets.astype(np.float32)[:, None])
