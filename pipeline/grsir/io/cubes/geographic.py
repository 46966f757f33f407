"""The CRS of a cube whose grid is one of latitudes and longitudes."""

from dataclasses import replace

import numpy as np

from grsir.core.body import EARTH, get_iau_codes
from grsir.core.cube import Cube, Grid

_MAX_MISALIGNMENT = 0.1  # pixels, between the grid and the coordinates that it was derived from


def add_geographic_crs(cube: Cube) -> Cube:
    """Return `cube` with its body's geographic CRS, if it has a grid with no CRS whose axes are its coordinates."""
    if cube.grid is None or cube.grid.crs_wkt or not cube.body or not {"latitude", "longitude"} <= set(cube.geometry):
        return cube
    a, b, c, d, e, f = cube.grid.transform[:6]
    x, y = a * (np.arange(cube.samples) + 0.5) + c, e * (np.arange(cube.lines) + 0.5) + f
    longitude = cube.geometry["longitude"].read((slice(0, 1), slice(0, cube.samples)))[0]
    latitude = cube.geometry["latitude"].read((slice(0, cube.lines), slice(0, 1)))[:, 0]
    # The x coordinate may be a westward longitude, which the backplane has converted.
    signs = [sign for sign in (1, -1) if _is_aligned((longitude - sign * x + 180) % 360 - 180, a)]
    if b or d or not signs or not _is_aligned(latitude - y, e):
        return cube
    from pyproj import CRS

    crs = CRS("EPSG:4326" if cube.body == EARTH else f"IAU_2015:{get_iau_codes()[cube.body]}")
    transform = type(cube.grid.transform)(signs[0] * a, 0, signs[0] * c, 0, e, f)
    assumptions = [note for note in cube.assumptions if "no CRS" not in note]
    assumptions.append(f"The file has no CRS, so its latitudes and longitudes were taken to be those of {crs.name}.")
    return replace(cube, grid=Grid(transform, crs.to_wkt()), assumptions=tuple(assumptions))


def _is_aligned(differences: np.ndarray, step: float) -> bool:
    return bool(np.all(np.abs(differences) <= _MAX_MISALIGNMENT * abs(step)))
