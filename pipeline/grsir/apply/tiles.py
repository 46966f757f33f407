"""Splitting an image into tiles, and computing one tile of a map."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from threading import Lock
from typing import NamedTuple

import numpy as np
from threadpoolctl import ThreadpoolController

from grsir.core.cube import ANGLES, GEOMETRY, Cube, Encoding, Plane, Window, split_into_strips
from grsir.io.cubes.sampling import is_plausible
from grsir.io.maps.layout import MapLayout
from grsir.model.parameter import SUFFIXES
from grsir.model.predictor import BlockPredictor

_blas_lock, _blas_limit, _blas_user_count = Lock(), ExitStack(), 0
_get_thread_controller = cache(ThreadpoolController)


def choose_tile_shape(samples: int, block: tuple[int, int], pixel_count: int, max_pixel_count: int) -> tuple[int, int]:
    """Return the (lines, samples) of a tile of about `pixel_count` pixels, in whole storage blocks if those fit.

    >>> choose_tile_shape(1000, (1, 1000), 32_000, 64_000)
    (32, 1000)
    >>> choose_tile_shape(1000, (128, 128), 32_768, 64_000)
    (128, 256)
    """
    block_lines, block_samples = block[0], min(block[1], samples)
    if block_lines * block_samples > max_pixel_count:
        width = min(block_samples, max_pixel_count)
        return max_pixel_count // width, width
    width = min(samples, block_samples * max(1, pixel_count // (block_lines * block_samples)))
    return block_lines * max(1, pixel_count // (block_lines * width)), width


def split_span(span: slice, step: int) -> list[slice]:
    """Split `span` at the multiples of `step`, so that the tiles of a window stay aligned with the storage blocks.

    >>> [(span.start, span.stop) for span in split_span(slice(3, 10), 4)]
    [(3, 4), (4, 8), (8, 10)]
    """
    boundaries = range((span.start // step + 1) * step, span.stop, step)
    return [slice(*bounds) for bounds in pairwise([span.start, *boundaries, span.stop])]


class Fallback(NamedTuple):
    """The predictor for any pixel that has a value in a band that the survey found dead.

    The main predictor has the imputation of those bands folded in, which is only a shortcut for pixels that lack them.
    """

    predictor: BlockPredictor
    dead_bands: np.ndarray
    encoding: Encoding  # of those bands


@dataclass(frozen=True, eq=False)
class Plan:
    """A map that has been validated and split into tiles, but not computed. A worker needs nothing else."""

    cube: Cube
    mask: Plane | None
    predictor: BlockPredictor
    fallback: Fallback | None
    layout: MapLayout
    rows: list[list[Window]]  # of tiles, as windows of the cube
    tile_bytes: int

    @property
    def windows(self) -> list[Window]:
        return [window for row in self.rows for window in row]

    def to_map_window(self, window: Window) -> Window:
        """Convert a window from the cube's pixel coordinates to the map's."""
        top, left = (span.start for span in self.rows[0][0])
        return slice(window[0].start - top, window[0].stop - top), slice(window[1].start - left, window[1].stop - left)

    def tile(self, window: Window) -> np.ndarray:
        """Return every layer of the map in a window of the cube, indexed (layer, line, sample)."""
        _raise_mmap_threshold()
        planes = {name: plane.read(window) for name, plane in self.cube.geometry.items()}
        is_selected = None if self.mask is None else self.mask.read(window) > 0
        parts, top = [], window[0].start
        with _limit_blas_threads():
            for strip in split_into_strips(self.cube.source, window):
                lines = slice(strip[0].start - top, strip[0].stop - top)
                angles = {name: planes[name][lines].ravel() for name in ANGLES if name in planes}
                parts.append(
                    self._map_strip(strip, angles, None if is_selected is None else is_selected[lines].ravel())
                )
        layers = np.concatenate(parts, axis=1) if len(parts) > 1 else parts[0]
        if geometry_layers := [planes[layer.role] for layer in self.layout.layers if layer.role in GEOMETRY]:
            quality_index = len(SUFFIXES) * len(self.predictor.targets)
            return np.insert(layers, quality_index + 1, geometry_layers, axis=0)
        return layers

    def _map_strip(self, strip: Window, angles: dict[str, np.ndarray], is_selected: np.ndarray | None) -> np.ndarray:
        predictors = [self.predictor, *([self.fallback.predictor] if self.fallback else [])]
        first_band = min(predictor.bands.start for predictor in predictors)
        stored = self.cube.source.read(strip, slice(first_band, max(predictor.bands.stop for predictor in predictors)))

        def predict(predictor: BlockPredictor, is_selected: np.ndarray | None) -> np.ndarray:
            bands = slice(predictor.bands.start - first_band, predictor.bands.stop - first_band)
            return predictor(stored[bands], angles, is_selected, strip[1].start)

        layers = predict(self.predictor, is_selected)
        if self.fallback:
            dead_values = stored[self.fallback.dead_bands - first_band].reshape(len(self.fallback.dead_bands), -1)
            is_measured = np.asarray(is_plausible(self.fallback.encoding.decode(dead_values)).any(axis=0))
            is_measured &= True if is_selected is None else is_selected
            if is_measured.any():
                np.copyto(
                    layers, predict(self.fallback.predictor, is_measured), where=is_measured.reshape(stored.shape[1:])
                )
        return layers


@cache
def _raise_mmap_threshold() -> None:
    """Stop glibc from returning each tile's scratch arrays to the system, which the next tile would fault in again.

    Once a block of this size has been freed, it keeps twice as much (see M_MMAP_THRESHOLD in mallopt(3)).
    """
    np.empty(31 * 2**20, np.uint8)


@contextmanager
def _limit_blas_threads() -> Iterator[None]:
    """Limit BLAS to one thread, since the tiles already occupy every core.

    The limit applies to the whole process, so it is reference-counted between threads.
    """
    global _blas_user_count
    with _blas_lock:
        if not _blas_user_count:
            _blas_limit.enter_context(_get_thread_controller().limit(limits=1, user_api="blas"))
        _blas_user_count += 1
    try:
        yield
    finally:
        with _blas_lock:
            _blas_user_count -= 1
            if not _blas_user_count:
                _blas_limit.close()
