"""ENVI images and spectral libraries: a text header beside raw values."""

import re
from pathlib import Path
from typing import Any

import numpy as np

from grsir.core.cube import Source
from grsir.core.errors import InputError
from grsir.io.storage.raster import Raster, check_shape, parse_integer, parse_numbers
from grsir.io.storage.raw import INTERLEAVES, RawLayout, RawSource
from grsir.io.storage.sidecars import find_sidecar
from grsir.io.storage.text import read_text
from grsir.io.storage.units import parse_centres_from_names
from grsir.io.storage.values import apply_scale_factor

_DTYPES = {1: "u1", 2: "i2", 3: "i4", 4: "f4", 5: "f8", 12: "u2", 13: "u4", 14: "i8", 15: "u8"}
_DATA_SUFFIXES = (".img", ".dat", ".sli", ".raw", ".bin", ".bsq", ".bil", ".bip", ".cub", ".envi", ".rfl")
_UNIT_KEYS = ("quantity", "data units", "z plot titles", "unit")
_ENTRY = re.compile(r"^([^=\n{}]+)=[ \t]*(?:\s*\{([^}]*)(\}?)|(.*))", re.MULTILINE)


def read_header(path: Path) -> dict[str, str]:
    """Return the entries of a header, under lower-case keys and without their braces."""
    text = re.sub(r"^[ \t]*[;#].*", "", read_text(path), flags=re.MULTILINE)
    if not re.search(r"^\s*ENVI\b", text, re.IGNORECASE | re.MULTILINE):
        raise InputError(f"{path} is not an ENVI header, which starts with the word ENVI. Check the file.")
    header: dict[str, str] = {}
    for entry in _ENTRY.finditer(text):
        key = " ".join(entry[1].lower().replace("_", " ").split())
        value = (entry[4] if entry[2] is None else entry[2]).strip()
        if entry[2] is not None and (not entry[3] or re.search(r"\n[^=\n]+=\s*\{", value)):
            raise InputError(f"{path}: the list of {key!r} has no closing brace. Complete the header.")
        if header.setdefault(key, value) != value and key != "description":
            raise InputError(f"{path} gives {key!r} twice, with different values. Remove the wrong one.")
    return header


def is_library(path: Path) -> bool:
    """Return whether the header at `path` is that of a spectral library."""
    return "spectral library" in read_header(path).get("file type", "").lower()


def open_envi(path: Path, data: Path | None = None) -> Raster:
    """Open the image that the header at `path` describes. `data` defaults to the file with the same stem."""
    header = read_header(path)
    data = data or _find_data_file(path)
    layout = _parse_layout(header, path)
    names = _split_list(header.get("spectra names") or header.get("band names", ""))
    scale, offset = _parse_scaling(header, path)
    source, notes = _open_source(data, layout, header)
    grid = None
    if "map info" in header:
        from grsir.io.formats.envi_grid import parse_envi_grid

        grid, grid_notes = parse_envi_grid(
            *map(header.get, ("map info", "projection info", "coordinate system string"))
        )
        notes += grid_notes
    fill = _get_numbers(header, "data ignore value", path)
    label = {}
    if label_path := find_sidecar(data, ".lbl"):  # CRISM's products also have a PDS3 label, with more metadata
        from grsir.io.storage.label import get_keywords, read_label

        try:
            label = get_keywords(read_label(label_path))
        except InputError:
            notes += ("The label beside it cannot be read, so only the ENVI header was used.",)
    if "rpc info" in header and grid is None:
        notes += ("The rpc info was not used. Orthorectify the image, or give `geometry=`.",)
    raster = Raster(
        str(data),
        "ENVI",
        layout.shape,
        layout.dtype,
        source,
        files=(data, path),
        **parse_header_bands(header, path),
        scale=scale,
        offset=offset,
        fill=[] if fill is None else [fill],
        band_names=names,
        grid=grid,
        statement=" ".join(str((label | header).get(key, "")) for key in _UNIT_KEYS),
        keywords=label | header,
        notes=notes,
    )
    return _apply_geo_points(raster, header, path) if header.get("geo points") else raster


def _apply_geo_points(raster: Raster, header: dict[str, str], path: Path) -> Raster:
    """Use the control points (sample, line, latitude, longitude), where (1, 1) is the first pixel's outer corner."""
    from grsir.io.storage.control_points import apply_control_points

    numbers = _get_numbers(header, "geo points", path)
    if numbers is None or numbers.size % 4:
        raise InputError(f"{path}: 'geo points' must have four numbers for each point. Correct or remove it.")
    points = numbers.reshape(-1, 4)[:, [0, 1, 3, 2]] - [1, 1, 0, 0]
    return apply_control_points(raster, points, header.get("coordinate system string") or None, is_lonlat=True)


def parse_header_bands(header: dict[str, str], path: Path) -> dict[str, Any]:
    """Return the fields of a Raster that describe its bands."""
    wavelength, unit = _get_numbers(header, "wavelength", path), header.get("wavelength units")
    if wavelength is None:
        wavelength, unit = parse_centres_from_names(_split_list(header.get("band names", "")))
    elif unit and unit.lower() in ("index", "ghz", "mhz"):
        wavelength = None
    fwhm, flags = _get_numbers(header, "fwhm", path), _get_numbers(header, "bbl", path)
    return {"wavelength": wavelength, "wavelength_unit": unit, "fwhm": fwhm, "good": flags}


def _find_data_file(header: Path) -> Path:
    stem_path = header.with_suffix("")
    if stem_path.is_file():
        return stem_path
    suffixes = [*_DATA_SUFFIXES, ".gz", *(suffix + ".gz" for suffix in _DATA_SUFFIXES)]
    data_path = find_sidecar(header, *suffixes)
    if data_path is None:
        raise InputError(
            f"{header} has no data file beside it, such as {stem_path.name}.img. Give the data file's name."
        )
    alternative = find_sidecar(header, *(suffix for suffix in _DATA_SUFFIXES if suffix != data_path.suffix.lower()))
    if alternative and data_path.suffix.lower() != ".gz" and not find_sidecar(alternative, alternative.suffix + ".hdr"):
        raise InputError(f"{header} could describe {data_path.name} or {alternative.name}. Give the data file's name.")
    return data_path


def _split_list(text: str) -> tuple[str, ...]:
    return tuple(item.strip() for item in text.split(",")) if text else ()


def _get_numbers(header: dict[str, str], key: str, path: Path) -> np.ndarray | None:
    return parse_numbers(header.get(key, ""), key, path)


def _parse_layout(header: dict[str, str], path: Path) -> RawLayout:
    def get_integer(key: str, default: int | None = None) -> int:
        return parse_integer(header.get(key) or default, key, path)

    shape, code = (get_integer("bands"), get_integer("lines"), get_integer("samples")), get_integer("data type")
    check_shape(shape, path)
    if code not in _DTYPES:
        raise InputError(f"{path} has data type {code}. Only real numbers are read: types {list(_DTYPES)}.")
    byte_order = get_integer("byte order", 0 if code == 1 else None)
    interleave = header.get("interleave", "bsq" if shape[0] == 1 else "").lower()
    if interleave not in INTERLEAVES or byte_order > 1:
        raise InputError(f"{path} must give 'interleave' as bsq, bil or bip, and 'byte order' as 0 or 1. Correct it.")
    for key in ("major frame offsets", "minor frame offsets"):
        if np.any(_get_numbers(header, key, path)):
            raise InputError(f"{path} has {key}, which are not read. Save the image again from ENVI, without them.")
    dtype = np.dtype("<>"[byte_order] + _DTYPES[code])
    return RawLayout.from_packed_order(shape, dtype, get_integer("header offset", 0), INTERLEAVES[interleave])


def _open_source(data: Path, layout: RawLayout, header: dict[str, str]) -> tuple[Source, tuple[str, ...]]:
    with data.open("rb") as file:
        is_gzip = file.read(3) == b"\x1f\x8b\x08"
    if is_gzip and (header.get("file compression") == "1" or data.suffix.lower() == ".gz"):
        from grsir.io.storage.unpacked import open_gzip_source

        return open_gzip_source(data, layout), ()
    source, extra_bytes = RawSource(data, layout), data.stat().st_size - layout.end
    # A few bytes of padding are common, and CRISM appends a short table. Much more means a wrong header.
    if extra_bytes > max(2**16, layout.end // 20) or (extra_bytes >= layout.end - layout.start > 64):
        raise InputError(
            f"{data} holds {layout.end + extra_bytes} bytes but its header implies only {layout.end}. "
            "Correct the header's dimensions, data type or header offset."
        )
    return source, (f"The last {extra_bytes} bytes of the file are not part of the image.",) if extra_bytes else ()


def _parse_scaling(header: dict[str, str], path: Path) -> tuple[Any, Any]:
    """Return scale and offset. Gains and offsets come first; the reflectance scale factor divides their result."""
    prefix = "data reflectance" if "data reflectance gain values" in header else "data"
    gain, offset = (_get_numbers(header, f"{prefix} {name} values", path) for name in ("gain", "offset"))
    factor = _get_numbers(header, "reflectance scale factor", path)
    if factor is None:
        return gain, offset
    if factor.size != 1 or not factor[0] > 0:
        raise InputError(f"{path}: 'reflectance scale factor' must be one positive number, such as 10000. Correct it.")
    return apply_scale_factor(gain, offset, factor[0])
