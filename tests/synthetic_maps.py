"""Small synthetic maps with known ground truth."""

import numpy as np
from affine import Affine
from rasterio.crs import CRS

from grsir.core.cube import Grid
from grsir.io.maps.files import open_map, open_map_writer
from grsir.io.maps.layout import Layer, MapLayout, build_layers

RADIUS = 3396190.0
TERRAINS = ("ground", "ice", "slab")
SOUTH = CRS.from_user_input("IAU_2015:49935").to_wkt()
LONLAT = CRS.from_user_input("IAU_2015:49900").to_wkt()


def make_polar_grid(size, pixel):
    """A square grid centred on the south pole."""
    return Grid(Affine(pixel, 0, -size * pixel / 2, 0, -pixel, size * pixel / 2), SOUTH)


def compute_centres(grid, shape):
    line, sample = np.indices(shape) + 0.5
    t = grid.transform
    return t.c + t.a * sample + t.b * line, t.f + t.d * sample + t.e * line


def compute_south_lonlat(x, y):
    """Invert the south polar stereographic projection by its formula, independently of PROJ."""
    return np.degrees(np.arctan2(x, y)) % 360, np.degrees(2 * np.arctan(np.hypot(x, y) / (2 * RADIUS))) - 90


def write_synthetic_map(
    path,
    value,
    *,
    grid=None,
    lonlat=None,
    factor=1.2,
    quality=None,
    name="grain_um",
    scale="log",
    body="Mars",
    misfit=None,
    terrain=None,
    terrains=(),
    reduced_chi2=None,
    assessment=None,
    **observation,
):
    """Write a map of one parameter with the interval [value / factor, value * factor]. `assessment` is its verdict."""
    value = np.asarray(value, float)
    others = {"quality": np.where(np.isnan(value), 2, 0) if quality is None else quality}
    if lonlat is not None:
        others |= {"latitude": lonlat[1], "longitude": lonlat[0]}
    optional = {"misfit": misfit, "terrain": terrain, "reduced_chi2": reduced_chi2}
    others |= {role: plane for role, plane in optional.items() if plane is not None}
    layers = build_layers([Layer(name, "um", scale, terrain="ice" if terrains else None)], others)
    layout = MapLayout(*value.shape, layers, grid, observation, {"version": "test"}, body, terrains, assessment)
    with open_map_writer(path, layout) as write:
        planes = np.broadcast_arrays(value, value / factor, value * factor, *others.values())
        write(layout.full_window, np.array(planes, np.float32))
    return path


def write_terrain_map(path, codes, value, *, flags=0, **others):
    """Write a map of the `TERRAINS`, of which only ice has a value. `flags` are added to the quality."""
    ice = np.equal(codes, 1 + TERRAINS.index("ice"))
    quality = np.where(ice, 0, 2) | flags
    return write_synthetic_map(
        path, np.where(ice, value, np.nan), quality=quality, terrain=codes, terrains=TERRAINS, **others
    )


def compute_swath_xy(lines, samples, pixel, heading, centre=(0, 0), bend=0.0):
    """Pixel centres of a swath on the south polar plane. `heading` is in degrees; `bend` curves its track."""
    along, across = (np.indices((lines, samples)) - np.array([lines - 1, samples - 1])[:, None, None] / 2) * pixel
    across = across + bend * along**2 / (lines * pixel)
    cos, sin = np.cos(np.radians(heading)), np.sin(np.radians(heading))
    return centre[0] + along * sin + across * cos, centre[1] + along * cos - across * sin


def read_layers(path, *names):
    """Return the named layers of a map, then the x and y of its pixels."""
    with open_map(path) as reader:
        layout = reader.layout
        layers = [reader.read(name, layout.full_window) for name in names]
    return *layers, *compute_centres(layout.grid, (layout.lines, layout.samples))
