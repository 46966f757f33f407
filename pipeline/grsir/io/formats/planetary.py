"""PDS3 and ISIS3 images. The label gives the layout of the values; GDAL gives the projection, and decompresses."""

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from grsir.core.errors import InputError
from grsir.io.formats.crism import DETECTOR_ROWS_KEY
from grsir.io.formats.envi import parse_header_bands, read_header
from grsir.io.formats.label_grid import correct_grid
from grsir.io.formats.vims import TABLE_NAMES_KEY
from grsir.io.storage.gdal import describe_gdal_raster, get_grid, open_dataset
from grsir.io.storage.label import (
    flatten_entries,
    get_keywords,
    get_numbers,
    get_unit,
    get_value,
    iter_blocks,
    read_label,
)
from grsir.io.storage.raster import Raster, check_shape, check_size, parse_integer
from grsir.io.storage.raw import INTERLEAVES, RawLayout, RawSource
from grsir.io.storage.sidecars import find_sibling, find_sidecar
from grsir.io.storage.values import apply_valid_range

Entries = Mapping[str, Any]

_PDS3_INTERLEAVES = {"BAND_SEQUENTIAL": "bsq", "LINE_INTERLEAVED": "bil", "SAMPLE_INTERLEAVED": "bip"}
# Null, then the four kinds of saturation.
_ISIS_SPECIAL_VALUES: dict[str, Any] = {
    "uint8": (0, 255),
    "int16": range(-32768, -32763),
    "uint16": (0, 1, 2, 65534, 65535),
    "float32": np.arange(0xFF7FFFFB, 0xFF800000, dtype=np.uint32).view(np.float32),
}


def open_labelled(path: Path) -> Raster:
    """Open the PDS3 or ISIS3 image whose label is in `path`."""
    parsed = read_label(path)
    label = flatten_entries(parsed)
    raster = _open_isis_image(path, parsed) if "isiscube" in label else _open_pds3_image(path, parsed)
    band_bin = flatten_entries(label.get("bandbin", {}))
    centres = band_bin.get("center", label.get("band_bin_center", label.get("center_filter_wavelength")))
    widths = band_bin.get("width", label.get("band_bin_width"))
    names = np.ravel(band_bin.get("name", label.get("band_name", ())))
    raster = replace(
        raster,
        wavelength=get_numbers(centres),
        wavelength_unit=get_unit(centres) or label.get("band_bin_unit") or band_bin.get("unit"),
        fwhm=get_numbers(widths),
        fwhm_unit=get_unit(widths),
        band_names=tuple(map(str, names)) if len(names) == raster.shape[0] else (),
        keywords={**get_keywords(parsed), **raster.keywords},
    )
    # M3's products and CRISM's map-projected ones list their wavelengths only in an ENVI header.
    headers = (find_sidecar(file, ".hdr") for file in reversed(raster.files))
    if raster.wavelength is None and (header := next(filter(None, headers), None)):
        raster = replace(raster, **parse_header_bands(read_header(header), header), files=(*raster.files, header))
    return correct_grid(raster, label)


def _open_isis_image(path: Path, parsed: Entries) -> Raster:
    label = flatten_entries(parsed)
    with open_dataset(path) as dataset:
        raster, core = describe_gdal_raster(dataset, "ISIS3"), flatten_entries(label["core"])
    data = path.with_name(Path(core["^core"]).name) if "^core" in core else path
    dtype = raster.dtype.newbyteorder(">" if str(core.get("byteorder")).lower() == "msb" else "<")
    start, storage = int(get_value(core.get("startbyte", 1))) - 1, str(core.get("format")).lower()
    if storage == "bandsequential":
        layout = RawLayout.from_packed_order(raster.shape, dtype, start, INTERLEAVES["bsq"])
        raster = replace(raster, source=RawSource(data, layout))
    elif storage == "tile":
        padded = -(-np.array(raster.shape[1:]) // raster.source.block) * raster.source.block
        check_size(data, data.stat().st_size, start + int(padded.prod()) * raster.shape[0] * dtype.itemsize)
    # Each mission's calibration program records its unit under a different group name.
    calibration = flatten_entries(
        {name: block for name, block in iter_blocks(label["isiscube"]) if name.startswith("radiometr")}
    )
    statement = " ".join(str(calibration.get(key, "")) for key in ("outputunits", "units", "radiometrictype"))
    statement += " corrected" if "photometry" in label else ""  # the group that ISIS's photomet adds
    table_names = [str(block.get("Name")) for name, block in iter_blocks(parsed) if name == "table"]
    fill = [*raster.fill, *_ISIS_SPECIAL_VALUES.get(raster.dtype.name, ())]
    return replace(raster, fill=fill, statement=statement, keywords={TABLE_NAMES_KEY: table_names})


def _open_pds3_image(path: Path, parsed: Entries) -> Raster:
    """Open the image with the most bands. Uncompressed ones are read here: GDAL misreads some, and rejects others."""
    label = flatten_entries(parsed)
    images = [(name, flatten_entries(block)) for name, block in iter_blocks(parsed) if name.endswith("image")]
    name, image = max(images, key=lambda item: _get_count(item[1], "bands", path, 1), default=("image", {}))
    is_compressed = image.get("encoding_type", "N/A") not in ("N/A", "DCT_DECOMPRESSED") or "compressed_file" in label
    if is_compressed or f"^{name}" not in label or re.search("VAX.*REAL|IBM", str(image.get("sample_type"))):
        with open_dataset(path) as dataset:
            raster = describe_gdal_raster(dataset, "PDS3")
    else:
        # Each file of a product may have a separate object, with its pointer and record length.
        objects = (flatten_entries(block) for _, block in iter_blocks(parsed))
        label |= next((entries for entries in objects if f"^{name}" in entries), {})
        data, start = _resolve_pointer(path, label[f"^{name}"], label)
        layout = _parse_pds3_layout(path, image, start)
        files = tuple(dict.fromkeys((path, data)))
        raster = Raster(str(path), "PDS3", layout.shape, layout.dtype, RawSource(data, layout), files)
        raster = replace(raster, keywords=_read_detector_rows(path, label, layout.shape[0]))
        if "image_map_projection" in label:
            with open_dataset(path) as dataset:
                raster = replace(raster, grid=get_grid(dataset))
    special = {
        key: value for key, entry in image.items() if (value := _parse_special_value(entry, raster.dtype)) is not None
    }
    fill = [value for key, value in special.items() if re.search("_constant$|null$|_saturation$|^missing$", key)]
    return replace(
        raster,
        source=apply_valid_range(
            raster.source, special.get("valid_minimum", -np.inf), special.get("valid_maximum", np.inf)
        ),
        scale=None if np.all((scale := get_numbers(image.get("scaling_factor"))) == 1) else scale,
        offset=get_numbers(image.get("offset")),
        fill=[*fill, *_ISIS_SPECIAL_VALUES.get(raster.dtype.name, ())[:1]],
        statement=str(image.get("unit", "")),
    )


def _read_detector_rows(path: Path, label: Entries, band_count: int) -> dict[str, np.ndarray]:
    """Return, as a keyword, the detector row of each band from the table that follows a CRISM image."""
    table = flatten_entries(label.get("rownum_table", {}))
    if "^rownum_table" not in label or (table.get("rows"), table.get("row_bytes")) != (band_count, 2):
        return {}
    try:
        data, start = _resolve_pointer(path, label["^rownum_table"], label)
    except InputError:  # the image can be read without the table
        return {}
    dtype = "<u2" if str(table.get("data_type")).startswith("LSB") else ">u2"
    rows = np.fromfile(data, dtype, band_count, offset=min(max(start, 0), data.stat().st_size))
    rows = rows & _get_count(table, "bit_mask", path, 0xFFFF) % 0x10000
    # Software that crops an image may drop the table or zero it.
    return {DETECTOR_ROWS_KEY: rows} if len(np.unique(rows)) == band_count else {}


def _parse_special_value(entry: Any, dtype: np.dtype) -> float | None:
    """Parse a special value. For a float image it may be written as a bit pattern, such as 16#FF7FFFFB#."""
    number = get_value(entry)
    if isinstance(number, int) and dtype.name == "float32" and 2**31 <= number < 2**32:
        return float(np.uint32(number).view(np.float32))
    return None if (numbers := get_numbers(entry)) is None or numbers.size != 1 else float(numbers[0])


def _get_count(block: Entries, key: str, path: Path, default: int | None = None) -> int:
    return parse_integer(get_value(block.get(key, default)), key.upper(), path)


def _parse_pds3_layout(path: Path, image: Entries, start: int) -> RawLayout:
    shape = (
        _get_count(image, "bands", path, 1),
        _get_count(image, "lines", path),
        _get_count(image, "line_samples", path),
    )
    check_shape(shape, path)
    sample_type, bits = str(image.get("sample_type")).upper(), _get_count(image, "sample_bits", path)
    is_real = bool(re.search("REAL|FLOAT", sample_type))
    if bits not in ((32, 64) if is_real else (8, 16, 32, 64)) or not (is_real or "INTEGER" in sample_type):
        raise InputError(f"{path} holds {sample_type} of {bits} bits, which is not read. Import it with ISIS first.")
    kind = "f" if is_real else "u" if "UNSIGNED" in sample_type or bits == 8 else "i"  # archives call bytes INTEGER
    dtype = np.dtype(f"{'<' if sample_type.startswith(('LSB', 'PC', 'VAX')) else '>'}{kind}{bits // 8}")
    storage = str(image.get("band_storage_type")).upper().replace(" ", "_").replace("PIXEL", "SAMPLE")
    interleave = _PDS3_INTERLEAVES.get(storage)
    before, after = (_get_count(image, f"line_{end}_bytes", path, 0) for end in ("prefix", "suffix"))
    if shape[0] > 1 and (interleave is None or (interleave == "bil" and before + after)):
        raise InputError(f"{path} has an unsupported BAND_STORAGE_TYPE or line prefix. Import it with ISIS first.")
    layout = RawLayout.from_packed_order(shape, dtype, start + before, INTERLEAVES[interleave or "bsq"])
    band, line, sample = layout.strides
    line += before + after
    return replace(layout, strides=(line * shape[1] if interleave == "bsq" else band, line, sample))


def _resolve_pointer(path: Path, pointer: Any, label: Entries) -> tuple[Path, int]:
    """Return an object's file and byte offset. A pointer is a name, a 1-based record or byte number, or both."""
    name, position = (
        pointer if isinstance(pointer, list) else (pointer, 1) if isinstance(pointer, str) else ("", pointer)
    )
    data = path if name.lower() in ("", path.name.lower()) else find_sibling(path, Path(name).name)
    if data is None:
        raise InputError(f"{path} describes the image {name}, which is not beside it. Copy both into one directory.")
    record_bytes = 1 if get_unit(position) or position == 1 else _get_count(label, "record_bytes", path)
    return data, (parse_integer(get_value(position), "^IMAGE", path) - 1) * record_bytes
