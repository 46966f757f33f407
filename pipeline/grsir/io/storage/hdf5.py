"""Reading an array of an HDF5 or netCDF-4 file straight from the file, in many threads at once.

The libraries serve one thread at a time. So h5py is asked only for byte offsets: contiguous arrays are then
memory-mapped, and deflated chunks are decompressed by each worker.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np
from isal import isal_zlib

from grsir.core.errors import wrap_read_errors
from grsir.io.storage.isolation import call_isolated
from grsir.io.storage.raster import check_size
from grsir.io.storage.raw import RawLayout, RawSource, iter_chunk_parts

_DEFLATE, _SHUFFLE = 1, 2  # HDF5's filter identifiers
_MAX_CHUNK_COUNT = 2**20


@contextmanager
def open_hdf5(path: Path) -> Iterator[Any]:
    """Yield the open file."""
    import h5py

    with wrap_read_errors(path, OSError), h5py.File(path, "r", locking=False) as file:
        yield file


@dataclass(frozen=True)
class LibraryArray:
    """The array called `name`, read through the library that `open_file` opens its file with."""

    path: Path
    name: str
    shape: tuple[int, ...]
    dtype: np.dtype
    open_file: Callable[[Path], AbstractContextManager[Any]]

    def __getitem__(self, index: tuple[slice, ...]) -> np.ndarray:
        with self.open_file(self.path) as file:
            return file[self.name][index]

    @property
    def origin(self) -> tuple[Path, str, int]:
        """A cache key that identifies the array and the version of its file."""
        return self.path, self.name, self.path.stat().st_mtime_ns

    def bypass_library(self) -> "RawSource | _ChunkedArray | None":
        """Return the same array read without the library, or None if its storage layout requires the library."""
        return call_isolated(_locate_array, self.path, self.name, self.shape)


def _locate_array(path: Path, name: str, shape: tuple[int, ...]) -> "RawSource | _ChunkedArray | None":
    import h5py

    if not h5py.is_hdf5(path):
        return None
    with open_hdf5(path) as file:
        array = file.get(name)
        if array is None or array.shape != shape or array.is_virtual or array.external:
            return None
        if array.chunks:
            # Older versions of HDF5 leave the user block out of the offsets of chunks.
            return (
                None if file.userblock_size and h5py.version.hdf5_version_tuple < (2,) else _index_chunks(path, array)
            )
        if (start := array.id.get_offset()) is None or not array.id.get_storage_size():
            return None
        return RawSource(path, RawLayout.from_packed_order(shape, array.dtype, start, range(array.ndim)))


@dataclass(frozen=True, eq=False)
class _ChunkedArray:
    path: Path
    shape: tuple[int, ...]
    dtype: np.dtype
    chunks: tuple[int, ...]
    filters: tuple[int, ...]
    extents: np.ndarray  # for each chunk: its offset, its size (0 if never written) and the filters that it skipped
    fill: Any

    def __getitem__(self, index: tuple[slice, ...]) -> np.ndarray:
        values = np.empty([len(range(size)[span]) for span, size in zip(index, self.shape, strict=True)], self.dtype)
        with self.path.open("rb", buffering=0) as file, wrap_read_errors(self.path, isal_zlib.error, ValueError):  # type: ignore[arg-type]
            for chunk_index, source_slices, target in iter_chunk_parts(index, self.shape, self.chunks):
                self._read_chunk(file, chunk_index, source_slices, values[target])
        return values

    def _read_chunk(
        self, file: IO[bytes], chunk_index: tuple[int, ...], source_slices: tuple[slice, ...], target: np.ndarray
    ) -> None:
        offset, size, filter_mask = self.extents[chunk_index].tolist()
        if not size:
            target[...] = self.fill
            return
        applied = [code for bit, code in enumerate(self.filters) if not filter_mask >> bit & 1]
        file.seek(offset)
        content, width = file.read(size), self.dtype.itemsize
        if _DEFLATE in applied:
            content = isal_zlib.decompress(content, bufsize=math.prod(self.chunks) * width)
        if _SHUFFLE in applied:  # it stores the first byte of every value, then the second, and so on
            for byte, plane in enumerate(np.frombuffer(content, np.uint8).reshape(width, *self.chunks)):
                target[..., None].view(np.uint8)[..., byte] = plane[source_slices]
        else:
            target[...] = np.frombuffer(content, self.dtype).reshape(self.chunks)[source_slices]


def _index_chunks(path: Path, array: Any) -> _ChunkedArray | None:
    properties = array.id.get_create_plist()
    filters = tuple(properties.get_filter(index)[0] for index in range(properties.get_nfilters()))
    counts = -(-np.array(array.shape) // array.chunks)
    if counts.prod() > _MAX_CHUNK_COUNT:
        return None
    chunk_infos: list[Any] = []
    array.id.chunk_iter(chunk_infos.append)  # also where the library will read, so that a damaged index fails here
    check_size(path, path.stat().st_size, max((chunk.byte_offset + chunk.size for chunk in chunk_infos), default=0))
    if filters not in ((), (_SHUFFLE,), (_DEFLATE,), (_SHUFFLE, _DEFLATE)):
        return None
    extents = np.zeros((*counts, 3), np.int64)
    if chunk_infos:
        index = np.array([chunk.chunk_offset for chunk in chunk_infos]) // array.chunks
        extents[tuple(index.T)] = [(chunk.byte_offset, chunk.size, chunk.filter_mask) for chunk in chunk_infos]
    return _ChunkedArray(path, array.shape, array.dtype, array.chunks, filters, extents, array.fillvalue)
