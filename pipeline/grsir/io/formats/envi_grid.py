"""The map projection of an ENVI header, parsed by GDAL but without its default of WGS 84."""

import math
import re
from functools import lru_cache

import rasterio
from affine import Affine
from rasterio.crs import CRS
from rasterio.io import MemoryFile

from grsir.core.cube import Grid
from grsir.core.errors import InputError
from grsir.io.storage.gdal import get_grid, open_dataset

_MINIMAL_HEADER = "ENVI\nsamples = 1\nlines = 1\nbands = 1\ndata type = 1\ninterleave = bsq\nbyte order = 0\n"
_EARTH = re.compile(r"wgs|north america|nad|europe|gb|britain|sad|australia|gda|tokyo|utm|state plane", re.IGNORECASE)


@lru_cache(maxsize=64)
def parse_envi_grid(map_info: str, projection: str | None, wkt: str | None) -> tuple[Grid | None, tuple[str, ...]]:
    """Return the grid and notes on any assumption."""
    try:
        column, row, x, y, width, height = (float(item) for item in map_info.split(",")[1:7])
        rotation = float((re.findall(r"rotation\s*=([^,]*)", map_info, re.IGNORECASE) or [0])[0])
    except ValueError:
        raise InputError(f"The header's map info ({map_info}) lacks its six numbers. Correct or remove it.") from None
    grid = _parse_with_gdal({"map info": map_info, "projection info": projection, "coordinate system string": wkt})
    # GDAL rotates the grid about its corner, not its reference pixel, and shears pixels that are not square.
    # A rotation of 180 degrees is left to it, since that is how it writes an image whose lines run from south to north.
    if grid and rotation % 180:
        cos, sin = math.cos(math.radians(rotation)), math.sin(math.radians(rotation))
        about_reference = Affine(cos * width, sin * height, x, sin * width, -cos * height, y)
        grid = Grid(about_reference, grid.crs_wkt).shift_origin(1 - row, 1 - column)
    if grid is None or grid.crs_wkt is None or wkt:
        return grid, ()
    crs = CRS.from_wkt(grid.crs_wkt)
    radii = re.findall(r"(?<=,)\s*(\d{4,}\.?\d*(?:e\+?\d+)?)\s*(?=,)", projection or "", re.IGNORECASE)[:2]
    if crs.is_projected and len(radii) == 2 and abs(float(radii[0]) / 6.378e6 - 1) > 0.01:
        # GDAL takes every datum that it does not know, such as D_Mars, for WGS 84.
        terms = {key: value for key, value in crs.to_dict().items() if key not in ("datum", "ellps", "R", "rf", "init")}
        return Grid(grid.transform, CRS.from_dict({**terms, "a": float(radii[0]), "b": float(radii[1])}).to_wkt()), ()
    if (crs.is_projected or crs.is_geographic) and (radii or _EARTH.search(map_info)):
        return grid, ()
    note = "The header has no 'coordinate system string' and names no known body, so the grid is kept without a CRS."
    return Grid(grid.transform, None), (note,)


def _parse_with_gdal(entries: dict[str, str | None]) -> Grid | None:
    """Pass GDAL only these entries, so that neither the rest of the header nor a stale sidecar affects the result."""
    lines = (f"{key} = {{{' '.join(value.split())}}}\n" for key, value in entries.items() if value)
    with rasterio.Env(), MemoryFile((_MINIMAL_HEADER + "".join(lines)).encode(), filename="grid.hdr") as header:
        directory = header.name.split("/")[2]
        with MemoryFile(b"\0\0", dirname=directory, filename="grid.img") as image, open_dataset(image.name) as dataset:
            return get_grid(dataset)
