"""Uncompressed arrays, memory-mapped one window at a time."""

from __future__ import annotations

import errno
import itertools
import mmap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import numpy as np

from grsir.core.cube import Window
from grsir.io.storage.raster import check_size

INTERLEAVES = {"bsq": (0, 1, 2), "bil": (1, 0, 2), "bip": (1, 2, 0)}
"""The axes (band 0, line 1, sample 2) in the order that each layout stores them, slowest first."""

_FAULT_AROUND_BYTES = 2 * 2**20  # Linux maps up to this much of a cached file when one byte is touched
_MAX_SEGMENT_COUNT = 4096


def _map_array(file: IO[bytes], shape: list[int], dtype: np.dtype, first: int, strides: list[int]) -> np.ndarray:
    extents = [(size - 1) * stride for size, stride in zip(shape, strides, strict=True)]
    outer = int(np.argmax(extents))
    alignment, length = first % mmap.ALLOCATIONGRANULARITY, sum(extents) + dtype.itemsize
    count, step, span = shape[outer], strides[outer], length - extents[outer]
    is_scattered = step > max(2 * span, _FAULT_AROUND_BYTES // 16) and 1 < count <= _MAX_SEGMENT_COUNT
    try:
        mapped = mmap.mmap(file.fileno(), alignment + length, offset=first - alignment, access=mmap.ACCESS_READ)
    except ValueError as error:
        raise OSError(f"{file.name} was truncated while it was being read.") from error
    except OSError as error:
        if error.errno != errno.ENOMEM or not is_scattered:
            raise
        # An address-space limit, as batch systems set, cannot cover the gaps between segments: map each alone.
        segment_shape = [1 if axis == outer else size for axis, size in enumerate(shape)]
        return np.concatenate(
            [_map_array(file, segment_shape, dtype, first + index * step, strides) for index in range(count)], outer
        )
    # Fault-around would make the gaps between distant segments (a few lines of every band of a BSQ image)
    # resident. It stops at the boundary of a memory area, which a harmless madvise call puts around each segment.
    if is_scattered and hasattr(mmap, "MADV_DONTDUMP"):
        for offset in range(alignment, alignment + count * step, step):
            mapped.madvise(mmap.MADV_DONTDUMP, offset - offset % mmap.PAGESIZE, span + offset % mmap.PAGESIZE)
    return np.ndarray(shape, dtype, mapped, alignment, strides)


@dataclass(frozen=True)
class RawLayout:
    """The byte layout of an array in a file. `strides` are in bytes. A cube's axes are (band, line, sample)."""

    shape: tuple[int, ...]
    dtype: np.dtype
    start: int
    strides: tuple[int, ...]

    @classmethod
    def from_packed_order(cls, shape: tuple[int, ...], dtype: np.dtype, start: int, order: Sequence[int]) -> RawLayout:
        """Return the layout with no padding, whose axes are stored in `order`."""
        strides, step = [0] * len(shape), dtype.itemsize
        for axis in reversed(order):
            strides[axis], step = step, step * shape[axis]
        return cls(shape, dtype, start, tuple(strides))

    @property
    def end(self) -> int:
        last = sum((size - 1) * stride for size, stride in zip(self.shape, self.strides, strict=True))
        return self.start + last + self.dtype.itemsize

    def view(self, file: IO[bytes], index: tuple[slice, ...]) -> np.ndarray:
        """Return part of the array, as a view of a fresh map that is released with it."""
        ranges = [range(size)[span] for size, span in zip(self.shape, index, strict=True)]
        first = self.start + sum(indices.start * stride for indices, stride in zip(ranges, self.strides, strict=True))
        steps = [indices.step * stride for indices, stride in zip(ranges, self.strides, strict=True)]
        return _map_array(file, [len(indices) for indices in ranges], self.dtype, first, steps)


@dataclass(frozen=True)
class RawSource:
    """An uncompressed array in a file. It can also be indexed, with a slice for each axis."""

    path: Path
    layout: RawLayout

    def __post_init__(self) -> None:
        check_size(self.path, self.path.stat().st_size, self.layout.end)
        object.__setattr__(self, "path", self.path.absolute())

    @property
    def block(self) -> tuple[int, int]:
        return 1, self.layout.shape[2]

    def read(self, window: Window, bands: slice) -> np.ndarray:
        return self[bands, *window]

    def __getitem__(self, index: tuple[slice, ...]) -> np.ndarray:
        with self.path.open("rb") as file:
            return self.layout.view(file, index)


def iter_chunk_parts(
    index: Sequence[slice], shape: Sequence[int], chunks: Sequence[int]
) -> Iterator[tuple[tuple, ...]]:
    """Yield the index of each chunk that `index` touches, the slices within it, and the slices of the output."""
    parts_by_axis = (
        _split_by_chunk(range(size)[span], step) for span, size, step in zip(index, shape, chunks, strict=True)
    )
    return (tuple(zip(*parts, strict=True)) for parts in itertools.product(*parts_by_axis))


def _split_by_chunk(indices: range, step: int) -> list[tuple[int, slice, slice]]:
    parts, position = [], 0
    while position < len(indices):
        chunk, first = divmod(indices[position], step)
        count = min(len(indices) - position, len(range(first, step, indices.step)))
        parts.append(
            (chunk, slice(first, first + count * indices.step, indices.step), slice(position, position + count))
        )
        position += count
    return parts
