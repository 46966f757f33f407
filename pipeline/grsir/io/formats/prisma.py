"""PRISMA's level 2 products: two detectors, each stored as (line, band, sample) and described by file attributes."""

import re
from dataclasses import dataclass

import numpy as np
from affine import Affine

from grsir.core.body import EARTH
from grsir.core.cube import Grid, Source, Window
from grsir.core.errors import InputError
from grsir.io.formats.backplanes import BandPlane
from grsir.io.formats.named_axes import describe_image_variable
from grsir.io.formats.variables import UNNAMED, Variables
from grsir.io.storage.raster import Raster

CUBE_PATH = re.compile(r"HDFEOS/SWATHS/PRS_(?P<level>L\w+)_HCO/Data Fields/(?P<detector>VNIR|SWIR)_Cube")
_AXES = (UNNAMED[1], UNNAMED[0], UNNAMED[2])
_BACKPLANES = {
    "latitude": "Geolocation Fields/Latitude",
    "longitude": "Geolocation Fields/Longitude",
    "incidence": "Geometric Fields/Solar_Zenith_Angle",
    "emergence": "Geometric Fields/Observing_Angle",
}
_CORNER_KEYS = [f"Product_{corner}corner_{axis}" for corner in ("UL", "LR") for axis in ("easting", "northing")]


def describe_prisma(contents: Variables, cubes: list[re.Match[str]]) -> Raster:
    """Join the detectors whose paths matched `CUBE_PATH`."""
    level, attrs = cubes[0]["level"], contents.attrs
    if level not in ("L2C", "L2D"):
        raise InputError(f"{contents.name} is PRISMA's {level} product, which holds radiance. Use L2C or L2D.")
    images = [describe_image_variable(contents, match[0], _AXES) for match in cubes]
    counts = [image.shape[0] for image in images]
    shape = (sum(counts), *images[0].shape[1:])

    def read_band_attribute(template: str) -> np.ndarray:
        keys = [template.format(match["detector"].title()) for match in cubes]
        if any(np.size(attrs.get(key, ())) not in (1, count) for key, count in zip(keys, counts, strict=True)):
            raise InputError(f"{contents.name} is a PRISMA product without a valid {keys[0]}. Download it again.")
        return np.concatenate([np.full(count, attrs[key], float) for key, count in zip(keys, counts, strict=True)])

    detectors = []
    for match, image in zip(cubes, images, strict=True):
        flags_path = match[0].replace("_Cube", "_PIXEL_L2_ERR_MATRIX")
        flags = describe_image_variable(contents, flags_path, _AXES).source if flags_path in contents.members else None
        detectors.append((image.source, flags, image.shape[0]))
    swath = cubes[0][0].partition("Data Fields")[0]
    backplanes = {name: swath + path for name, path in _BACKPLANES.items() if swath + path in contents.members}
    grid, notes = _build_grid(contents, shape) if level == "L2D" else (None, ())
    return Raster(
        contents.name,
        "PRISMA",
        shape,
        images[0].dtype,
        _DetectorSource(tuple(detectors)),
        contents.files,
        wavelength=read_band_attribute("List_Cw_{}"),
        wavelength_unit="nm",
        fwhm=read_band_attribute("List_Fwhm_{}") if "List_Fwhm_Swir" in attrs else None,
        scale=(read_band_attribute("L2Scale{}Max") - read_band_attribute("L2Scale{}Min")) / 65535,
        offset=read_band_attribute("L2Scale{}Min"),
        grid=grid,
        geometry={
            name: BandPlane.from_raster(describe_image_variable(contents, path, (None, UNNAMED[0], UNNAMED[1])))
            for name, path in backplanes.items()
        },
        statement="reflectance factor",
        keywords={"time": attrs.get("Product_StartTime"), "incidence": attrs.get("Sun_zenith_angle")},
        notes=notes,
        default_body=EARTH,
    )


def _build_grid(contents: Variables, shape: tuple[int, ...]) -> tuple[Grid | None, tuple[str, ...]]:
    """Return the UTM grid of an L2D product, whose corner attributes are the centres of the corner pixels."""
    keys = ["Epsg_Code", *_CORNER_KEYS]
    if missing := [key for key in keys if key not in contents.attrs]:
        return None, (f"The product lacks the attribute {missing[0]}, so the map has no grid.",)
    from pyproj import CRS

    code, left, top, right, bottom = (float(contents.attrs[key]) for key in keys)
    # The corners are float32, good to 0.25 m, so the pixel size is rounded to a centimetre.
    width = round((right - left) / (shape[2] - 1), 2) if shape[2] > 1 else 30
    height = round((top - bottom) / (shape[1] - 1), 2) if shape[1] > 1 else 30
    transform = Affine(width, 0, left - width / 2, 0, -height, top + height / 2)
    return Grid(transform, CRS.from_epsg(int(code)).to_wkt()), ()


@dataclass(frozen=True)
class _DetectorSource:
    """Detectors read as one cube. Each has its values, its error matrix if any, and its number of bands."""

    detectors: tuple[tuple[Source, Source | None, int], ...]

    @property
    def block(self) -> tuple[int, int]:
        return self.detectors[0][0].block

    def read(self, window: Window, bands: slice) -> np.ndarray:
        parts = []
        for source, flags, band_count in self.detectors:
            values = source.read(window, slice(0, band_count)).astype(np.float32)
            values[:, ~values.any(axis=0)] = np.nan  # outside the footprint; a single 0 is the darkest valid value
            if flags is not None:  # 1: invalid at level 1; 2 and 3: negative or saturated after the correction
                values[flags.read(window, slice(0, band_count)) != 0] = np.nan
            parts.append(values)
        return np.concatenate(parts)[bands]
