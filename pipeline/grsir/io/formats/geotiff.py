"""GeoTIFF cubes and GDAL's virtual rasters."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from grsir.core.cube import Source
from grsir.core.errors import InputError
from grsir.io.formats.enmap import apply_enmap_metadata, find_enmap_image, find_enmap_metadata
from grsir.io.storage.gdal import (
    GdalSource,
    apply_mask,
    describe_gdal_raster,
    find_last_block_end,
    get_block_extent,
    open_dataset,
)
from grsir.io.storage.raster import Raster, check_size, parse_numbers
from grsir.io.storage.raw import INTERLEAVES, RawLayout, RawSource
from grsir.io.storage.sidecars import find_sidecar
from grsir.io.storage.text import read_text
from grsir.io.storage.tiff_tiles import TileSource
from grsir.io.storage.units import parse_centres_from_names
from grsir.io.storage.unpacked import ensure_windowed_source, unpack_by_band

_BAND_TAGS = ("wavelength", "fwhm", "central_wavelength_um", "fwhm_um", "bbl")
_MAX_TILE_BYTES = 64 * 2**20  # each worker holds a block about three times over
_MIN_STREAMED_BYTES = 8 * 2**20  # GDAL is as fast with smaller blocks, which are mapped several at a time
_MAX_STREAMED_PIXELS = 2**20  # a worker holds the map of a whole block
_MAX_STRIP_COUNT = 50_000  # beyond this, querying their offsets costs more than memory-mapping saves


def open_geotiff(path: Path) -> Raster:
    """Open a GeoTIFF. A .aux.xml beside it is used only if the file gives no wavelengths, and never overrides it."""
    with open_dataset(path) as dataset:
        raster = _describe_dataset(dataset)
        raster = replace(raster, source=apply_mask(_choose_source(dataset, raster.dtype), dataset))
    if metadata := find_enmap_metadata(path):
        # An image that gives its own wavelengths, as after a conversion, may have other bands than the product.
        if raster.wavelength is None:
            return apply_enmap_metadata(raster, metadata)
        raster = _add_note(raster, f"{metadata.name} was ignored: the image describes its own bands.")
    sidecar = find_sidecar(path, path.suffix + ".aux.xml")
    return _apply_sidecar(raster, path, sidecar) if sidecar else raster


def open_enmap(metadata: Path) -> Raster:
    """Open the image that EnMAP's METADATA.XML describes."""
    return open_geotiff(find_enmap_image(metadata))


def _add_note(raster: Raster, note: str) -> Raster:
    return replace(raster, notes=(*raster.notes, note))


def _apply_sidecar(raster: Raster, path: Path, sidecar: Path) -> Raster:
    if raster.wavelength is not None:
        return _add_note(raster, f"{sidecar.name} was ignored: the image describes its own bands.")
    if read_text(sidecar).count("<PAMRasterBand") > raster.shape[0]:
        return _add_note(raster, f"{sidecar.name} was ignored: it describes an image with more bands.")
    with open_dataset(path, sidecar=True) as dataset:
        sidecar_raster = _describe_dataset(dataset)
    if sidecar_raster.wavelength is None:
        return _add_note(raster, f"{sidecar.name} was ignored: it gives no wavelengths.")
    fields = {key: value for key, value in vars(sidecar_raster).items() if getattr(raster, key) is None}
    if raster.grid is None and not raster.geometry:
        fields |= {key: getattr(sidecar_raster, key) for key in ("geometry", "datum", "notes")}
    raster = replace(raster, **fields, fill=[*raster.fill, *sidecar_raster.fill], files=(path, sidecar))
    return _add_note(raster, f"The image gives no wavelengths, so they were taken from {sidecar.name}.")


def open_vrt(path: Path) -> Raster:
    """Open one of GDAL's virtual rasters."""
    with open_dataset(path) as dataset:
        raster = _describe_dataset(dataset)
        if len(set(dataset.dtypes)) > 1:
            raise InputError(f"{path} has bands of several data types. Give them one, as with gdal_translate -ot.")
        return replace(raster, format="VRT", source=apply_mask(raster.source, dataset))


def _describe_dataset(dataset: Any) -> Raster:
    raster, keywords = describe_gdal_raster(dataset, "GeoTIFF"), _to_lower_keys(dataset.tags())
    # Since version 3.10 GDAL has a convention of its own, in the domain IMAGERY.
    bands = dataset.indexes[: raster.shape[0]]
    tags = [_to_lower_keys(dataset.tags(band, ns="IMAGERY") | dataset.tags(band)) for band in bands]
    centres, fwhm, centres_um, fwhm_um, flags = (
        _parse_band_list(key, tags, keywords, dataset.name) for key in _BAND_TAGS
    )
    unit = tags[0].get("wavelength_units") or tags[0].get("wavelength_unit") or keywords.get("wavelength_units")
    fwhm, fwhm_unit = (fwhm_um, "um") if fwhm is None or (centres is None and fwhm_um is not None) else (fwhm, unit)
    if centres is None and centres_um is not None:
        centres, unit = centres_um, "um"
    if centres is None or len(centres) != len(tags):
        # rioxarray copies the first band's tags, or the lists of the file that it read, to the whole image.
        named_centres, named_unit = parse_centres_from_names(raster.band_names)
        if named_centres is not None:
            if centres is not None:
                fwhm, flags = (None if row is None or len(row) != len(tags) else row for row in (fwhm, flags))
            centres, unit = named_centres, named_unit
    bands = {"wavelength": centres, "wavelength_unit": unit, "fwhm": fwhm, "fwhm_unit": fwhm_unit, "good": flags}
    statement = f"{keywords.get('quantity', '')} {dataset.units[0] or keywords.get('units', '')}"
    return replace(raster, **bands, keywords=keywords, statement=statement)


def _to_lower_keys(tags: dict[str, str]) -> dict[str, str]:
    return {key.lower(): value for key, value in tags.items()}


def _parse_band_list(
    key: str, tags: list[dict[str, str]], keywords: dict[str, str], source_name: str
) -> np.ndarray | None:
    """Return the numbers that the bands give under `key`, or that the image lists for them all."""
    tokens = [band_tags[key].split()[0] for band_tags in tags if band_tags.get(key, "").strip()]
    return parse_numbers(" ".join(tokens) or keywords.get(key, ""), key, source_name)


def _choose_source(dataset: Any, dtype: np.dtype) -> Source:
    """Return the fastest reader of all the bands, an alpha band included."""
    source, shape = GdalSource.from_dataset(dataset), (dataset.count, *dataset.shape)
    check_size(source.path, source.path.stat().st_size, find_last_block_end(dataset))
    structure = dataset.tags(ns="IMAGE_STRUCTURE") | dataset.tags(1, ns="IMAGE_STRUCTURE")
    compression = "odd widths" if "NBITS" in structure else structure.get("COMPRESSION")
    with source.path.open("rb") as file:
        stored_dtype = dtype.newbyteorder("<" if file.read(2) == b"II" else ">")
    if compression is None and (layout := _find_contiguous_layout(dataset, source, stored_dtype)):
        return RawSource(source.path, layout)
    if not source.is_pixel_interleaved:
        return ensure_windowed_source(source, shape, dtype, depth=1, origin=source)
    pixels = math.prod(source.block)
    block_bytes = pixels * dataset.count * dtype.itemsize
    if compression in (None, "DEFLATE") and block_bytes >= _MIN_STREAMED_BYTES and pixels <= _MAX_STREAMED_PIXELS:
        rows, columns = (range(-(-size // step)) for size, step in zip(dataset.shape, source.block, strict=True))
        extents = np.array([[get_block_extent(dataset, 1, row, column) for column in columns] for row in rows])
        if extents.all():  # otherwise a tile was never written, and only GDAL can fill it
            check_size(source.path, source.path.stat().st_size, int(extents.sum(axis=2).max()))
            predictor = int(structure.get("PREDICTOR", 1))
            return TileSource(source.path, source.block, shape, stored_dtype, bool(compression), predictor, extents)
    return unpack_by_band(source, shape, dtype, origin=source) if block_bytes > _MAX_TILE_BYTES else source


def _find_contiguous_layout(dataset: Any, source: GdalSource, dtype: np.dtype) -> RawLayout | None:
    """Return the layout of an uncompressed image if it is in strips, every one of them in order and without gaps."""
    height, width = source.block
    planes, order = ([1], INTERLEAVES["bip"]) if source.is_pixel_interleaved else (dataset.indexes, INTERLEAVES["bsq"])
    tops = range(0, dataset.height, height)
    if width != dataset.width or len(planes) * len(tops) > _MAX_STRIP_COUNT:
        return None
    layout = RawLayout.from_packed_order(
        (dataset.count, *dataset.shape), dtype, get_block_extent(dataset, 1, 0, 0)[0], order
    )
    is_contiguous = all(
        dataset.get_tag_item(f"BLOCK_OFFSET_0_{strip}", "TIFF", band)
        == str(layout.start + (band - 1) * layout.strides[0] + top * layout.strides[1])
        for band in planes
        for strip, top in enumerate(tops)
    )
    return layout if is_contiguous else None
