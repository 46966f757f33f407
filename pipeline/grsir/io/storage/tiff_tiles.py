"""Large TIFF tiles of whole pixels, read a strip of lines at a time.

GDAL inflates such a tile whole and then splits it into bands, which takes three times its size in memory. Here each
thread keeps its position in the tile's stream, and uses the pixels in the order that they are stored.
"""

from __future__ import annotations

import threading
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from isal import igzip_lib

from grsir.core.cube import Window
from grsir.core.errors import wrap_read_errors
from grsir.io.storage.raw import INTERLEAVES, RawLayout, RawSource, iter_chunk_parts

_STRIP_BYTES = 12 * 2**20
_READ_BYTES = 2**18  # read and inflated at a time, so that it stays in a core's cache
_thread_state = threading.local()


@dataclass(frozen=True, eq=False)
class TileSource:
    """Uncompressed or deflated tiles. `extents` gives the offset and size of each, by row and column."""

    path: Path
    block: tuple[int, int]
    shape: tuple[int, ...]
    dtype: np.dtype
    is_deflated: bool
    predictor: int  # TIFF's: 1 for none, 2 for integer differences, 3 for floating-point byte differences
    extents: np.ndarray = field(repr=False)

    @property
    def strip(self) -> int:
        return max(1, _STRIP_BYTES // (self.block[1] * self.shape[0] * self.dtype.itemsize))

    def read(self, window: Window, bands: slice) -> np.ndarray:
        parts = list(iter_chunk_parts(window, self.shape[1:], self.block))
        if len(parts) == 1:
            return self._read_tile(*parts[0][:2])[bands]
        values = np.empty([*(span.stop - span.start for span in window), len(range(self.shape[0])[bands])], self.dtype)
        for tile, source_slices, target in parts:
            values[target] = self._read_tile(tile, source_slices)[bands].transpose(1, 2, 0)
        return values.transpose(2, 0, 1)

    def release(self) -> None:
        """Discard this thread's stream and its buffered lines."""
        _thread_state.stream = None

    def _read_tile(self, tile: tuple[int, ...], window: tuple[slice, ...]) -> np.ndarray:
        lines, samples = window
        if not self.is_deflated:
            start = int(self.extents[tile][0])
            layout = RawLayout.from_packed_order((self.shape[0], *self.block), self.dtype, start, INTERLEAVES["bip"])
            return RawSource(self.path, layout)[:, lines, samples]
        stream = getattr(_thread_state, "stream", None)
        if not stream or stream.source is not self or stream.tile != tile or not stream.can_read(lines):
            stream = _Stream(self, tile)
        self.release()  # a failed stream must not be reused
        with wrap_read_errors(self.path, igzip_lib.IsalError, EOFError):  # type: ignore[arg-type]
            values = stream.read(lines)
        _thread_state.stream = stream
        return values[:, samples].transpose(2, 0, 1)


class _Stream:
    """One deflated tile, inflated from the top down."""

    def __init__(self, source: TileSource, tile: tuple[int, ...]) -> None:
        self.source, self.tile = source, tile
        self.offset, self.remaining_bytes = source.extents[tile].tolist()
        self.inflater = igzip_lib.IgzipDecompressor(flag=igzip_lib.DECOMP_ZLIB)
        self.line_bytes = source.block[1] * source.shape[0] * source.dtype.itemsize
        self.buffer = self.values = np.empty(0, np.uint8)
        self.lines = slice(0, 0, 1)  # those in `values`

    def can_read(self, lines: slice) -> bool:
        return lines == self.lines or lines.start >= self.lines.stop

    def read(self, lines: slice) -> np.ndarray:
        """Return `lines` of the tile, indexed (line, sample, band)."""
        if lines != self.lines:
            source, size = self.source, (lines.stop - lines.start) * self.line_bytes
            self.buffer = self.buffer if self.buffer.size >= size else np.empty(size, np.uint8)
            self._inflate((lines.start - self.lines.stop) * self.line_bytes, None)
            self._inflate(size, self.buffer)
            if lines.stop == min(source.block[0], source.shape[1] - self.tile[0] * source.block[0]):
                self._inflate((source.block[0] - lines.stop) * self.line_bytes + 1, None, to_end=True)
            self.lines, self.values = lines, _invert_predictor(self.buffer[:size], source)
        return self.values

    def _inflate(self, size: int, target: np.ndarray | None, *, to_end: bool = False) -> None:
        """Put the next `size` bytes in `target`, or skip them. Only at the stream's end is its checksum compared."""
        position = 0
        with self.source.path.open("rb") as file:
            file.seek(self.offset)
            while position < size and not (to_end and self.inflater.eof):
                needs_input = self.inflater.needs_input
                compressed = file.read(min(_READ_BYTES, self.remaining_bytes)) if needs_input else b""
                self.offset, self.remaining_bytes = (
                    self.offset + len(compressed),
                    self.remaining_bytes - len(compressed),
                )
                decompressed = self.inflater.decompress(compressed, min(2 * _READ_BYTES, size - position))
                if needs_input and not (compressed or decompressed or self.inflater.eof):
                    raise EOFError("a tile is truncated")
                if target is not None:
                    target[position : position + len(decompressed)] = np.frombuffer(decompressed, np.uint8)
                position += len(decompressed)


def _invert_predictor(stored: np.ndarray, source: TileSource) -> np.ndarray:
    """Return the bytes of whole lines as values (line, sample, band). TIFF's Technical Note 3 describes predictor 3."""
    samples, bands, dtype = source.block[1], source.shape[0], source.dtype
    if source.predictor == 2:
        differences = stored.view(f"{dtype.byteorder}u{dtype.itemsize}").reshape(-1, samples, bands)
        np.add.accumulate(differences, axis=1, dtype=f"u{dtype.itemsize}", out=differences)
    elif source.predictor == 3:
        # A line holds the first bytes of all its values, most significant first, then the second, and so on.
        differences = stored.reshape(-1, dtype.itemsize * samples, bands)
        planes = np.add.accumulate(differences, axis=1, dtype=np.uint8, out=differences).reshape(
            len(differences), dtype.itemsize, -1
        )
        value_bytes = np.empty((len(differences), samples * bands, dtype.itemsize), np.uint8)
        for byte in range(dtype.itemsize):
            value_bytes[..., -1 - byte] = planes[:, byte]
        return value_bytes.view(dtype.newbyteorder("<")).reshape(-1, samples, bands)
    return stored.view(dtype).reshape(-1, samples, bands)
