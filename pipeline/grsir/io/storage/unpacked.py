"""Files that cannot be read a window at a time are unpacked once, to an anonymous temporary file."""

import gzip
import itertools
import os
import tempfile
import threading
import zlib
from collections.abc import Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import lru_cache, partial
from pathlib import Path
from typing import IO

import numpy as np

from grsir.core.cube import Source, Window
from grsir.core.errors import wrap_read_errors
from grsir.io.storage.raster import check_size
from grsir.io.storage.raw import INTERLEAVES, RawLayout

MAX_BLOCK_BYTES = 128 * 2**20  # of all bands of one storage block; above it, windows cannot follow the blocks
_lock = threading.Lock()


@dataclass(frozen=True)
class UnpackedSource:
    """Reads what `unpack` writes.

    `origin` is the cache key: it identifies the file and its version. A file is therefore unpacked once, however
    often it is opened or sent to a worker, and again when it is modified.
    """

    unpack: Callable[[IO[bytes]], None] = field(compare=False)
    layout: RawLayout
    origin: Hashable

    @property
    def block(self) -> tuple[int, int]:
        return 1, self.layout.shape[2]

    def read(self, window: Window, bands: slice) -> np.ndarray:
        with _lock:
            copy = _get_temporary_copy(self)
        return self.layout.view(copy.file, (bands, *window))


class _TemporaryCopy:
    def __init__(self, source: UnpackedSource) -> None:
        self.file = tempfile.TemporaryFile()  # noqa: SIM115
        source.unpack(self.file)
        self.file.flush()

    def __del__(self) -> None:
        self.file.close()


_get_temporary_copy = lru_cache(maxsize=4)(_TemporaryCopy)


def open_gzip_source(path: Path, layout: RawLayout) -> Source:
    """Return the reader of a gzip file, whose contents have this `layout`."""
    path = path.absolute()
    return UnpackedSource(partial(_decompress_gzip, path, layout.end), layout, (path, path.stat().st_mtime_ns))


def _decompress_gzip(path: Path, size: int, target: IO[bytes]) -> None:
    with wrap_read_errors(path, EOFError, gzip.BadGzipFile, zlib.error), gzip.open(path) as compressed:
        while target.tell() <= size and (chunk := compressed.read(2**22)):
            target.write(chunk)
    check_size(path, target.tell(), size)


def ensure_windowed_source(
    source: Source, shape: tuple[int, ...], dtype: np.dtype, depth: int, origin: Hashable
) -> Source:
    """Return `source`, whose blocks are `depth` bands deep, or a plain copy if they are too large to tile by."""
    if np.prod(source.block) * shape[0] * dtype.itemsize <= MAX_BLOCK_BYTES or depth >= shape[0]:
        return source
    layout, chunk_shape = (
        RawLayout.from_packed_order(shape, dtype, 0, INTERLEAVES["bsq"]),
        (depth, source.block[0], shape[2]),
    )
    return UnpackedSource(
        partial(_copy_source, source, layout, chunk_shape, min(4, os.cpu_count() or 1)), layout, origin
    )


def unpack_by_band(source: Source, shape: tuple[int, ...], dtype: np.dtype, origin: Hashable) -> Source:
    """Return a plain copy of huge blocks of whole pixels. GDAL keeps a thread's last block, so one thread is used."""
    layout = RawLayout.from_packed_order(shape, dtype, 0, INTERLEAVES["bsq"])
    return UnpackedSource(partial(_copy_source, source, layout, (1, *source.block), 1), layout, origin)


def _copy_source(
    source: Source, layout: RawLayout, chunk_shape: tuple[int, ...], thread_count: int, target: IO[bytes]
) -> None:
    """Write `source` to `target`, in chunks of `chunk_shape` (bands, lines, samples)."""
    write_lock, (band_step, line_step, sample_step) = threading.Lock(), layout.strides

    def copy(lines: slice, samples: slice, bands: slice) -> None:
        for band, image in enumerate(source.read((lines, samples), bands), bands.start):
            runs = image[None] if image.shape[1] == layout.shape[2] else image  # whole lines follow one another
            for line, run in enumerate(runs, lines.start):
                with write_lock:
                    target.seek(band * band_step + line * line_step + samples.start * sample_step)
                    target.write(np.ascontiguousarray(run, layout.dtype).data)

    bands, lines, samples = (
        [slice(start, min(start + step, size)) for start in range(0, size, step)]
        for size, step in zip(layout.shape, chunk_shape, strict=True)
    )
    with ThreadPoolExecutor(thread_count) as pool:
        list(pool.map(lambda slices: copy(*slices), itertools.product(lines, samples, bands)))
