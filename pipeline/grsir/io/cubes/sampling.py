"""Reading a small sample of pixels that is spread over a whole cube."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from grsir.core.bands import PLAUSIBLE_RANGE
from grsir.core.cube import Encoding, Plane, Source, Window, split_into_strips
from grsir.io.storage.values import MAX_REFLECTANCE

_GOLDEN_RATIO = (np.sqrt(5) - 1) / 2
_MAX_SINGLE_READ_VALUES = 2**23
_MAX_VALUES_PER_PIXEL = 2**14  # that may be read for each requested pixel
_MAX_BLOCK_COUNT = 32
_MAX_MASK_BLOCK_COUNT = 4096  # searched for pixels of a mask
_BRIGHTNESS_BAND_COUNT = 6


class PixelSample(NamedTuple):
    """Sampled pixels that hold data."""

    stored: np.ndarray  # (band, pixel)
    columns: np.ndarray
    is_brightest: np.ndarray  # selected for their brightness; the other pixels are representative


def iter_sample_windows(size: tuple[int, ...], block: tuple[int, int], count: int) -> Iterator[Window]:
    """Yield up to `count` storage blocks, spread over the image."""
    row_count, column_count = (-(-length // step) for length, step in zip(size, block, strict=True))
    indices = _generate_spread_indices(4 * count, row_count * column_count)
    for index in list(dict.fromkeys(indices.tolist()))[:count]:
        top, left = index // column_count * block[0], index % column_count * block[1]
        yield slice(top, min(top + block[0], size[0])), slice(left, min(left + block[1], size[1]))


def has_data(spectra: np.ndarray) -> np.ndarray:
    """Mark the spectra that hold a measurement. One with no positive value is padding, or scaled fill."""
    return np.asarray((spectra > 0).any(axis=1))


def is_plausible(values: np.ndarray) -> np.ndarray:
    """Mark the values that can be measured reflectances. An exact 0 is taken for a dead detector."""
    return (values > PLAUSIBLE_RANGE[0]) & (values < PLAUSIBLE_RANGE[1]) & (values != 0)


def is_bright_fill(spectra: np.ndarray) -> np.ndarray:
    """Mark the spectra that have one impossible value in every band, as undeclared fill has."""
    minimum, maximum = np.fmin.reduce(spectra, axis=1), np.fmax.reduce(spectra, axis=1)
    return (minimum == maximum) & (minimum > MAX_REFLECTANCE)


def sample_source(
    source: Source, shape: tuple[int, ...], encoding: Encoding, count: int, bands: slice | None = None
) -> np.ndarray:
    """Return up to `count` decoded spectra that hold data, indexed (pixel, band), from blocks spread over the image."""
    sample = sample_pixels(source, shape, encoding, count, bands=bands)
    return encoding.select_bands(bands or slice(None)).decode(sample.stored).T


def sample_pixels(
    source: Source,
    shape: tuple[int, ...],
    encoding: Encoding,
    count: int,
    *,
    bands: slice | None = None,
    window: Window | None = None,
    mask: Plane | None = None,
    brightest_count: int = 0,
) -> PixelSample:
    """Return up to `count` pixels, and about `brightest_count` of the brightest in the blocks that were read.

    They lie in `window`, and where `mask` is above 0. `shape` is the source's (bands, lines, samples).
    """
    bands = bands or slice(0, shape[0])
    encoding = encoding.select_bands(bands)
    windows, block_count = _plan_blocks(source, shape, count, window, mask is not None)
    counts = -(-count // block_count), -(-brightest_count // block_count)
    parts = [PixelSample(np.empty((len(encoding.scale), 0), np.float32), np.empty(0, int), np.empty(0, bool))]
    for block in windows:
        for strip in split_into_strips(source, block):  # the first strip with data represents its block
            pixels = None if mask is None else np.flatnonzero(mask.read(strip) > 0)
            if pixels is not None and not pixels.size:
                continue
            part = _sample_block(source.read(strip, bands), encoding, pixels, *counts)
            if part.columns.size:
                parts.append(part._replace(columns=part.columns + strip[1].start))
                break
        if len(parts) > block_count:
            break
    getattr(source, "release", lambda: None)()
    sample = PixelSample(*(np.concatenate(fields, axis=-1) for fields in zip(*parts[1:] or parts, strict=True)))
    is_fill = is_bright_fill(encoding.decode(sample.stored).T)
    is_selected = ~is_fill | is_fill.all()
    is_selected &= sample.is_brightest | (np.cumsum(is_selected & ~sample.is_brightest) <= count)
    return PixelSample(*(field[..., is_selected] for field in sample))


def _plan_blocks(
    source: Source, shape: tuple[int, ...], count: int, window: Window | None, has_mask: bool
) -> tuple[list[Window], int]:
    """Return the blocks to try, in order, and how many with data are needed. The rest replace empty ones."""
    lines, samples = window or (slice(0, shape[1]), slice(0, shape[2]))
    size = lines.stop - lines.start, samples.stop - samples.start
    # A small image that is stored line by line is fastest to read whole.
    block = size if source.block[0] == 1 and shape[0] * math.prod(size) <= _MAX_SINGLE_READ_VALUES else source.block
    block_values = min(getattr(source, "strip", None) or block[0], size[0]) * min(block[1], size[1]) * shape[0]
    block_count = int(np.clip(count * _MAX_VALUES_PER_PIXEL // block_values, 1, _MAX_BLOCK_COUNT))
    windows = [
        (_shift_span(rows, lines.start), _shift_span(columns, samples.start))
        for rows, columns in iter_sample_windows(
            size, block, _MAX_MASK_BLOCK_COUNT if has_mask else 4 * block_count + 8
        )
    ]
    return windows, min(block_count, len(windows))


def _shift_span(span: slice, offset: int) -> slice:
    return slice(span.start + offset, span.stop + offset)


def _sample_block(
    stored: np.ndarray, encoding: Encoding, pixels: np.ndarray | None, count: int, brightest_count: int
) -> PixelSample:
    """Return up to `count` of `pixels` that hold data, and the brightest. A mostly empty block is searched twice."""
    width = stored.shape[2]
    pixels = np.arange(stored.shape[1] * width) if pixels is None else pixels
    for trial_count in (count, 16 * count):
        is_exhaustive = len(pixels) <= trial_count
        selected = pixels if is_exhaustive else pixels[np.unique(_generate_spread_indices(trial_count, len(pixels)))]
        selected = selected[has_data(encoding.decode(stored[:, selected // width, selected % width]).T)]
        if len(selected) * 4 >= count or is_exhaustive:
            break
    selected = selected[:: -(-len(selected) // count) or 1]
    spread_count = len(selected)
    if brightest_count and spread_count:
        bands = slice(None, None, -(-len(stored) // _BRIGHTNESS_BAND_COUNT))
        values = encoding.select_bands(bands).decode(stored[bands].reshape(-1, stored.shape[1] * width))
        brightness = np.where(is_plausible(values), values, 0).sum(axis=0)[pixels]
        brightest = np.argpartition(-brightness, min(brightest_count, len(pixels) - 1))[:brightest_count]
        selected = np.append(selected, np.setdiff1d(pixels[brightest[brightness[brightest] > 0]], selected))
    lines, columns = np.divmod(selected, width)
    return PixelSample(stored[:, lines, columns], columns, np.arange(len(selected)) >= spread_count)


def _generate_spread_indices(count: int, total: int) -> np.ndarray:
    """Return a low-discrepancy sequence in range(`total`). It starts in the middle, and never aliases with a row."""
    return ((0.5 + _GOLDEN_RATIO * np.arange(count)) % 1 * total).astype(int)
