"""Opening and reading files through GDAL."""

import math
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
from rasterio.enums import ColorInterp, MaskFlags
from rasterio.env import get_gdal_config, set_gdal_config
from rasterio.errors import NotGeoreferencedWarning, RasterioError

from grsir.core.cube import Grid, Source, Window
from grsir.core.errors import InputError, wrap_read_errors
from grsir.io.aliases import resolve_alias, to_utf8_path
from grsir.io.storage.raster import Raster, check_shape
from grsir.io.storage.values import MaskedSource

CACHE_BYTES = 16 * 2**20  # each block is read once, so GDAL's default (5 % of memory) only fills up
_MAX_OPEN_FILES = 3  # for each thread: a cube, its geometry and a mask
_open_lock = threading.Lock()  # the filter of warnings and the exception hooks are global


def open_dataset(path: Path | str, *, sidecar: bool = False, **options: str) -> Any:
    """Open a raster, ignoring any .aux.xml unless `sidecar` is set: GDAL lets a stale one override the file."""
    settings = {"GDAL_PAM_ENABLED": sidecar, "GTIFF_DIRECT_IO": True, "GDAL_ONE_BIG_READ": True}
    try:
        with _open_lock, warnings.catch_warnings(), _mute_log_decoding_errors(), rasterio.Env(**settings):
            warnings.simplefilter("ignore", NotGeoreferencedWarning)
            dataset = rasterio.open(to_utf8_path(path), **options)
            dataset.tags()  # GDAL looks for the sidecar on first need, which must be under these settings
    except RasterioError as error:
        raise InputError(
            f"{path} is incomplete or cannot be read ({error}). Copy it again, with all its files."
        ) from None
    return dataset


@contextmanager
def _mute_log_decoding_errors() -> Iterator[None]:
    """Stop rasterio from printing a traceback when GDAL's message quotes damaged bytes that are not UTF-8."""
    excepthook, unraisablehook = sys.excepthook, sys.unraisablehook
    sys.excepthook = lambda kind, *details: kind is UnicodeDecodeError or excepthook(kind, *details)
    sys.unraisablehook = lambda event: event.exc_type is UnicodeDecodeError or unraisablehook(event)
    try:
        yield
    finally:
        sys.excepthook, sys.unraisablehook = excepthook, unraisablehook


def get_block_extent(dataset: Any, band: int, row: int, column: int) -> list[int]:
    """Return the offset and size of a block of a GeoTIFF, or zeros if it was never written."""
    return [int(dataset.get_tag_item(f"BLOCK_{item}_{column}_{row}", "TIFF", band) or 0) for item in ("OFFSET", "SIZE")]


def find_last_block_end(dataset: Any) -> int:
    """Return the byte offset of the end of the last block of a GeoTIFF's last band."""
    lines, samples = dataset.block_shapes[0]
    return sum(get_block_extent(dataset, dataset.count, (dataset.height - 1) // lines, (dataset.width - 1) // samples))


def get_grid(dataset: Any) -> Grid | None:
    """Return the grid of an open image, or None if it has none."""
    if dataset.transform.is_identity and not dataset.crs:
        return None
    return Grid(dataset.transform, dataset.crs.to_wkt() if dataset.crs else None)


class _Handle:
    """An open file, and a buffer to read it into. The file is closed when the handle is dropped."""

    def __init__(self, source: "GdalSource") -> None:
        set_gdal_config("GDAL_CACHEMAX", min(get_gdal_config("GDAL_CACHEMAX"), CACHE_BYTES))
        # With threads of its own, the GeoTIFF driver unpacks straight into the buffer and skips its cache.
        self.dataset = open_dataset(source.path, num_threads="ALL_CPUS")
        self.buffer = np.empty(0)


class _ThreadState(threading.local):
    def __init__(self) -> None:
        self.get_handle = lru_cache(_MAX_OPEN_FILES)(_Handle)


_thread_state = _ThreadState()


@dataclass(frozen=True)
class GdalSource:
    """Reads through GDAL. Each thread has its own handle, and a buffer with the file's interleave."""

    path: Path
    block: tuple[int, int]
    is_pixel_interleaved: bool
    mtime_ns: int  # part of the cache key, so that a modified file is reopened

    @classmethod
    def from_dataset(cls, dataset: Any) -> "GdalSource":
        path, is_pixel_interleaved = Path(dataset.name), dataset.tags(ns="IMAGE_STRUCTURE").get("INTERLEAVE") == "PIXEL"
        return cls(path.absolute(), dataset.block_shapes[0], is_pixel_interleaved, path.stat().st_mtime_ns)

    def read(self, window: Window, bands: slice) -> np.ndarray:
        handle = _thread_state.get_handle(self)
        dataset = handle.dataset
        block_count = math.prod(
            (span.stop - 1) // step - span.start // step + 1 for span, step in zip(window, self.block, strict=True)
        )
        # Several blocks that hold whole pixels are copied fastest as they are. A single one is split into bands anyway.
        is_pixel_interleaved = self.is_pixel_interleaved and block_count > 1
        indexes = dataset.indexes if is_pixel_interleaved else dataset.indexes[bands]
        lines, samples = (span.stop - span.start for span in window)
        size = len(indexes) * lines * samples
        if handle.buffer.size < size:
            handle.buffer = np.empty(size, dataset.dtypes[0])
        flat = handle.buffer[:size]
        out = (
            flat.reshape(lines, samples, -1).transpose(2, 0, 1)
            if is_pixel_interleaved
            else flat.reshape(-1, lines, samples)
        )
        with wrap_read_errors(self.path, RasterioError):
            dataset.read(indexes, out=out, window=tuple((span.start, span.stop) for span in window))
        return out[bands] if is_pixel_interleaved else out

    def release(self) -> None:
        """Close this thread's handles, whose buffers can be as large as several blocks."""
        _thread_state.get_handle.cache_clear()


def describe_gdal_raster(dataset: Any, format: str) -> Raster:
    """Describe an open image from GDAL's format-independent metadata. An alpha band is not counted."""
    check_shape((dataset.count, dataset.height, dataset.width), dataset.name)
    count = dataset.count - _has_alpha(dataset)
    scale, offset = np.array(dataset.scales[:count]), np.array(dataset.offsets[:count])
    raster = Raster(
        dataset.name,
        format,
        (count, dataset.height, dataset.width),
        np.dtype(dataset.dtypes[0].replace("complex_int16", "complex64")),
        GdalSource.from_dataset(dataset),
        files=tuple(dict.fromkeys(map(resolve_alias, dataset.files))),
        scale=None if (scale == 1).all() else scale,
        offset=offset if offset.any() else None,
        fill=[np.array(dataset.nodatavals[:count], dtype=float)],
        band_names=tuple(name or "" for name in dataset.descriptions[:count]),
        grid=get_grid(dataset),
    )
    gcps, gcp_crs = dataset.gcps
    if gcps:
        from grsir.io.storage.control_points import apply_control_points  # pyproj is slow to import

        points = np.array([(point.col, point.row, point.x, point.y) for point in gcps])
        crs = gcp_crs or dataset.crs
        raster = replace(raster, grid=None) if dataset.transform.is_identity else raster
        raster = apply_control_points(raster, points, crs.to_wkt() if crs else None)
    for domain, description in [("RPC", "rational polynomial coefficients"), ("GEOLOCATION", "geolocation arrays")]:
        if raster.grid is None and dataset.tags(ns=domain):
            note = f"The {description} were not used. Warp the image with gdalwarp, or give `geometry=`."
            raster = replace(raster, notes=(*raster.notes, note))
    return raster


def _has_alpha(dataset: Any) -> bool:
    return dataset.count > 1 and dataset.colorinterp[-1] == ColorInterp.alpha


def apply_mask(source: Source, dataset: Any) -> Source:
    """Return `source`, which reads every band of `dataset`, with NaN where its alpha band or mask is 0."""
    if _has_alpha(dataset):
        return MaskedSource(source, mask=source, band=dataset.count - 1)
    if MaskFlags.per_dataset in dataset.mask_flag_enums[0]:
        return MaskedSource(source, mask=_GdalMask(**vars(GdalSource.from_dataset(dataset))))
    return source


class _GdalMask(GdalSource):
    def read(self, window: Window, bands: slice) -> np.ndarray:
        dataset = _thread_state.get_handle(self).dataset
        with wrap_read_errors(self.path, RasterioError):
            return dataset.read_masks([1], window=tuple((span.start, span.stop) for span in window))
