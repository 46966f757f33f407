"""EnMAP's products, whose bands, scale and angles are in an XML file beside the image."""

import math
import re
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

from grsir.core.body import EARTH
from grsir.core.errors import InputError, wrap_read_errors
from grsir.io.storage.raster import Raster
from grsir.io.storage.sidecars import find_sibling

_BAND_TAGS = ("wavelengthCenterOfBand", "FWHMOfBand", "GainOfBand", "OffsetOfBand")
_ANGLE_TAGS = ("sunElevationAngle", "viewingZenithAngle", "acrossOffNadirAngle", "alongOffNadirAngle")


def find_enmap_metadata(image: Path) -> Path | None:
    """Return the METADATA.XML of a SPECTRAL_IMAGE, if it has one."""
    product, separator, _ = image.name.upper().partition("SPECTRAL_IMAGE")
    return find_sibling(image, image.name[: len(product)] + "METADATA.XML") if separator else None


def find_enmap_image(metadata: Path) -> Path:
    """Return the image that a METADATA.XML describes."""
    stem = re.sub("METADATA$", "", metadata.stem, flags=re.IGNORECASE) + "SPECTRAL_IMAGE"
    for suffix in (".TIF", "_COG.TIF", "_COG.tiff", ".tif"):
        if image := find_sibling(metadata, stem + suffix):
            return image
    raise InputError(f"{metadata} is the metadata of an EnMAP product. Put its image, {stem}.TIF, beside it.")


def apply_enmap_metadata(raster: Raster, metadata: Path) -> Raster:
    """Add the bands, the scale and the angles at the centre of the scene."""
    with wrap_read_errors(metadata, ElementTree.ParseError, ValueError):
        root = ElementTree.parse(metadata).getroot()
        centres, fwhm, scale, offset = (
            [float(element.text or "") for element in root.findall(f"specific/bandCharacterisation/bandID/{tag}")]
            for tag in _BAND_TAGS
        )
        elevation, emergence, across, along = (
            float(text) if (text := root.findtext(f"specific/{tag}/center")) else None for tag in _ANGLE_TAGS
        )
    if re.search("L1[BC]", f"{metadata.name} {root.findtext('base/level')}"):
        raise InputError(f"{raster.name} is an EnMAP product of level 1, which holds radiance. Use the L2A product.")
    notes = raster.notes
    if emergence is None and (across, along) != (None, None):
        tangents = (math.tan(math.radians(angle or 0)) for angle in (across, along))
        emergence = math.degrees(math.atan(math.hypot(*tangents)))
        notes += ("The emergence is the off-nadir angle, which Earth's curvature makes about a tenth too small.",)
    keywords = {
        "time": root.findtext("base/temporalCoverage/startTime"),
        "incidence": None if elevation is None else 90 - elevation,
        "emergence": emergence,
    }
    return replace(
        raster,
        format="EnMAP",
        files=(*raster.files, metadata),
        wavelength=centres or None,
        wavelength_unit="nm",
        fwhm=fwhm or None,
        fwhm_unit="nm",
        scale=scale or raster.scale,
        offset=offset or None,
        statement="reflectance factor",
        keywords=keywords,
        notes=notes,
        default_body=EARTH,
    )
