"""Maps as GeoTIFF."""

from __future__ import annotations

import errno
import html
import os
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
from rasterio._err import CPLE_BaseError
from rasterio.errors import NotGeoreferencedWarning, RasterioIOError

from grsir.core.cube import Grid, Window
from grsir.core.errors import InputError
from grsir.io.maps.layout import FormatWriter, MapLayout, Read, parse_layout
from grsir.io.storage.gdal import find_last_block_end

_ITEM_BYTES = 4
_STRIP_BYTES = 2**16
_MAX_PREFILLED_BYTES = 2**23


@contextmanager
def open_writer(path: Path, layout: MapLayout) -> Iterator[FormatWriter]:
    """Let GDAL create the file, then write the values directly at their offsets.

    GDAL's own writes would accumulate in its cache, and it does not report a full disk when it flushes on closing.
    """
    with _wrap_gdal_errors():
        _create_file(path, layout)
        layer_offsets = _find_layer_offsets(path, layout)
    pending_tags: dict[str, str] = {}

    with path.open("r+b") as file:
        # A preallocated file is quicker to fill. Not every system supports that, and a full disk is reported below.
        with suppress(AttributeError, OSError):
            os.posix_fallocate(file.fileno(), 0, path.stat().st_size)

        def write_block(window: Window, block: np.ndarray) -> None:
            lines, samples = window
            for offset, plane in zip(layer_offsets, block, strict=True):
                runs = [plane] if plane.shape[1] == layout.samples else plane
                for line, run in enumerate(runs, lines.start):
                    file.seek(offset + (line * layout.samples + samples.start) * _ITEM_BYTES)
                    file.write(np.ascontiguousarray(run, np.float32).data)

        yield FormatWriter(write_block, pending_tags.update)
    if pending_tags:
        with _wrap_gdal_errors():
            _update_tags(path, pending_tags)


@contextmanager
def _wrap_gdal_errors() -> Iterator[None]:
    try:
        yield
    except (RasterioIOError, CPLE_BaseError) as error:
        raise OSError(errno.EIO, str(error)) from error


def _open_raster(path: Path, mode: str = "r", **options: Any) -> Any:
    with warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning):  # swaths have no grid
        return rasterio.open(path, mode, driver="GTiff", **options)


def _create_file(path: Path, layout: MapLayout) -> None:
    # GDAL fills a new file with its no-data value, but if there is none it only sets the file's length.
    is_large = layout.lines * layout.samples * len(layout.layers) * _ITEM_BYTES > _MAX_PREFILLED_BYTES
    georeferencing = {"transform": layout.grid.transform, "crs": layout.grid.crs_wkt} if layout.grid else {}
    with _open_raster(
        path,
        "w",
        height=layout.lines,
        width=layout.samples,
        count=len(layout.layers),
        dtype="float32",
        nodata=None if is_large else np.nan,
        interleave="band",
        blockysize=min(layout.lines, max(1, _STRIP_BYTES // (layout.samples * _ITEM_BYTES))),
        bigtiff="if_safer",
        **georeferencing,
    ) as raster:
        raster.descriptions = layout.names
        raster.units = [layer.units for layer in layout.layers]
        for band, layer in enumerate(layout.layers, 1):
            raster.update_tags(band, parameter_scale=layer.scale, **layer.tags)
        raster.update_tags(**layout.tags)
    if is_large:
        with _open_raster(path, "r+") as raster:
            raster.nodata = np.nan
    if layout.grid and (wkt := layout.grid.crs_wkt) and ",WEST" in wkt.upper():
        # GeoTIFF has no key for an axis that runs west, and without one the map would be mirrored.
        Path(f"{path}.aux.xml").write_text(f"<PAMDataset><SRS>{html.escape(wkt)}</SRS></PAMDataset>", encoding="utf-8")


def _update_tags(path: Path, tags: Mapping[str, str]) -> None:
    """GDAL appends a new TIFF directory and leaves the pixels alone. It may fail silently, so read the tags back."""
    with _open_raster(path, "r+", georef_sources="NONE") as raster:
        raster.update_tags(**tags)
    with _open_raster(path, georef_sources="NONE") as raster:
        if not tags.items() <= raster.tags().items() or raster.nodata is None:
            raise OSError(errno.EIO, "the file was truncated")


def _find_layer_offsets(path: Path, layout: MapLayout) -> list[int]:
    """Return the byte offset of each layer, after checking that the layer is contiguous and inside the file."""
    line_bytes, file_bytes = layout.samples * _ITEM_BYTES, path.stat().st_size
    offsets = []
    with _open_raster(path, georef_sources="NONE") as raster:  # parsing the CRS is most of the cost of opening
        strip_lines = raster.block_shapes[0][0]
        last_strip = (layout.lines - 1) // strip_lines
        for band in raster.indexes:
            first, last = (int(raster.get_tag_item(f"BLOCK_OFFSET_0_{n}", "TIFF", band) or 0) for n in (0, last_strip))
            is_contiguous = first > 0 and last - first == last_strip * strip_lines * line_bytes
            if not is_contiguous or first + layout.lines * line_bytes > file_bytes or raster.nodata is None:
                raise OSError(errno.EIO, "the file was truncated")
            offsets.append(first)
    return offsets


@contextmanager
def open_reader(path: Path) -> Iterator[tuple[MapLayout, Read]]:
    """Open the GeoTIFF at `path`, and yield its layout and a function that reads it."""
    # Direct reads skip GDAL's cache, which would otherwise grow to 5 % of the machine's memory.
    with rasterio.Env(GTIFF_DIRECT_IO=True):
        raster = _open_raster(path)
    with raster:
        layout = _parse_raster_layout(path, raster)
        if find_last_block_end(raster) > path.stat().st_size:  # a direct read would not notice
            raise OSError("the file is truncated")

        def read(name: str, window: Window) -> np.ndarray:
            lines, samples = window
            band = layout.names.index(name) + 1

            def read_lines(start: int, stop: int) -> np.ndarray:
                values = raster.read(band, window=((start, stop), (samples.start, samples.stop)), out_dtype="float32")
                return np.ascontiguousarray(values[:, :: samples.step])

            if (lines.step or 1) == 1:
                values = read_lines(lines.start, lines.stop)
            else:
                values = np.vstack([read_lines(line, line + 1) for line in range(lines.start, lines.stop, lines.step)])
            if raster.nodata is not None:
                values[values == np.float32(raster.nodata)] = np.nan
            return values

        yield layout, read


def _parse_raster_layout(path: Path, raster: Any) -> MapLayout:
    tags = raster.tags()
    if "provenance" not in tags or not all(raster.descriptions):
        raise InputError(f"{path} is not a map made by grsir. Map a cube with `grsir.write_map()` first.")
    bands = {
        name: raster.tags(band) | {"units": units, "scale": raster.tags(band).get("parameter_scale")}
        for band, name, units in zip(raster.indexes, raster.descriptions, raster.units, strict=True)
    }
    is_georeferenced = raster.crs or not raster.transform.is_identity
    grid = Grid(raster.transform, raster.crs.to_wkt() if raster.crs else None) if is_georeferenced else None
    return parse_layout(raster.shape, bands, grid, tags)
