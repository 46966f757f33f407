"""Reader for the first image of a PDS4 label."""

import re
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from grsir.core.errors import wrap_read_errors
from grsir.io.formats.label_grid import UNUSED_PROJECTION_NOTE
from grsir.io.storage.gdal import describe_gdal_raster, open_dataset
from grsir.io.storage.raster import Raster
from grsir.io.storage.raw import RawLayout, RawSource
from grsir.io.storage.values import apply_valid_range

_AXES = ("band", "line", "sample")


def open_pds4(path: Path) -> Raster:
    """Open the image that the label at `path` describes, adding the metadata that GDAL omits."""
    with open_dataset(path) as dataset:
        raster = describe_gdal_raster(dataset, "PDS4")
    with wrap_read_errors(path, ElementTree.ParseError, ValueError):
        return _add_label_metadata(raster, ElementTree.parse(path).getroot())


def _add_label_metadata(raster: Raster, root: ElementTree.Element) -> Raster:
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2]
    leaves = [element for element in root.iter() if not len(element)]
    keywords = {leaf.tag: _get_text(leaf) for leaf in reversed(leaves) if leaf.text}  # the first duplicate wins
    array = next(element for element in root.iter() if re.match("Array(_[23]D|$)", element.tag))
    centres, unit = _list_values(root, "center_wavelength")
    fwhm, fwhm_unit = _list_values(root, "band_width", "bin_width_wavelength")
    special = {
        element.tag: _parse_constant(element.text.strip(), raster.dtype)
        for element in array.findall("Special_Constants/*")
        if element.text
    }
    low, high = special.pop("valid_minimum", -np.inf), special.pop("valid_maximum", np.inf)
    layout, data = _parse_layout(array, raster), raster.files[1]
    raw_source = RawSource(data, layout) if layout and data.suffix.lower() not in (".tif", ".tiff") else None
    # GDAL flips an image that is displayed upward or leftward, and its grid describes the flipped image.
    is_flipped = not {"Bottom to Top", "Right to Left"}.isdisjoint(keywords.values())
    has_unused_grid = raster.grid is None and root.find(".//Map_Projection") is not None
    return replace(
        raster,
        notes=(*raster.notes, UNUSED_PROJECTION_NOTE) if has_unused_grid else raster.notes,
        source=apply_valid_range(raw_source if raw_source and not is_flipped else raster.source, low, high),
        wavelength=centres,
        wavelength_unit=unit,
        fwhm=fwhm,
        fwhm_unit=fwhm_unit,
        fill=[*raster.fill, *special.values()],
        statement=array.findtext("Element_Array/unit", ""),
        keywords=keywords | {"target_name": root.findtext(".//Target_Identification/name", "")},
    )


def _list_values(root: ElementTree.Element, *tags: str) -> tuple[list[float] | None, str | None]:
    """Return the values of all elements with one of `tags`, and the unit of the first."""
    elements = [element for element in root.iter() if element.tag in tags and element.text]
    return ([float(str(element.text)) for element in elements], elements[0].get("unit")) if elements else (None, None)


def _get_text(element: ElementTree.Element) -> str:
    """Return an element's text. An angle in radians keeps its unit, as in a PDS3 label."""
    return str(element.text).strip() + (" <rad>" if element.get("unit") == "rad" else "")


def _parse_constant(text: str, dtype: np.dtype) -> float:
    """Return a special constant, which may be written as the bits of a value."""
    if bits := re.fullmatch(r"(?:0x|16#)([0-9a-f]+)#?", text, re.IGNORECASE):
        return float(np.array(int(bits[1], 16), f"u{dtype.itemsize}").view(dtype))
    return float(text)


def _parse_layout(array: ElementTree.Element, raster: Raster) -> RawLayout | None:
    axes = sorted(array.findall("Axis_Array"), key=lambda axis: int(axis.findtext("sequence_number", "0")))
    names = [axis.findtext("axis_name", "").strip().lower() for axis in axes]
    names = names if len(names) == 3 else ["band", *names]
    if sorted(names) != list(_AXES):
        return None
    dtype = raster.dtype.newbyteorder(">" if "MSB" in array.findtext("Element_Array/data_type", "") else "<")
    if "SignedByte" in array.findtext("Element_Array/data_type", "").split():
        dtype = np.dtype(np.int8)
    return RawLayout.from_packed_order(
        raster.shape, dtype, int(array.findtext("offset", "0")), tuple(map(_AXES.index, names))
    )
