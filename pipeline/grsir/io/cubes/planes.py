"""Backplanes and masks from outside a cube's file: other files, arrays or constants."""

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np

from grsir.core.cube import ANGLES, GEOMETRY, Cube, Grid, Plane, Window
from grsir.core.errors import InputError, format_list
from grsir.io.formats.ancillary import is_pattern, resolve_pattern
from grsir.io.formats.backplanes import BandPlane, find_backplanes, identify_backplane
from grsir.io.formats.identify import open_layers
from grsir.io.storage.raster import Raster

_MAX_MISALIGNMENT = 0.05  # pixels; allows for the rounding of coordinates in headers


@dataclass(frozen=True)
class Constant:
    """The same value at every pixel."""

    value: float

    def read(self, window: Window) -> np.ndarray:
        return np.full([part.stop - part.start for part in window], self.value, np.float32)


@dataclass(frozen=True)
class _Mask:
    plane: Plane

    def read(self, window: Window) -> np.ndarray:
        return (np.abs(self.plane.read(window)) > 0).astype(np.float32)


def open_mask(source: Any, cube: Cube) -> Plane:
    """Return a plane that is 1 where the image or array `source` is neither zero nor missing, and 0 elsewhere."""
    raster = _select_single_layer(open_layers(source), "a mask")
    _check_same_pixels(raster, cube)
    return _Mask(BandPlane(raster.source, 0, raster.build_encoding(customary=())))


def _select_single_layer(layers: list[Raster], role: str) -> Raster:
    # An image is often saved with the coordinates of its pixels.
    layers = [layer for layer in layers if identify_backplane("".join(layer.band_names)) not in GEOMETRY[:2]] or layers
    count = sum(layer.shape[0] for layer in layers)
    if count != 1:
        raise InputError(f"{layers[0].name} has {count} layers, but {role} has one. Save that layer by itself.")
    return layers[0]


def _check_same_pixels(raster: Raster, cube: Cube) -> None:
    """Raise InputError unless `raster` has the cube's size and, if both have one, its grid."""
    size = cube.lines, cube.samples
    if raster.shape[1:] != size:
        raise InputError(
            f"{raster.name} has {raster.shape[1]} lines and {raster.shape[2]} samples, but {cube.name} has "
            f"{size[0]} and {size[1]}. Give the file that belongs to this cube, or warp it to the cube's grid."
        )
    if raster.grid and cube.grid and not _is_same_grid(raster.grid, cube.grid, size):
        raise InputError(f"{raster.name} lies on another grid or CRS than {cube.name}. Warp it to the cube's grid.")


def _is_same_grid(first: Grid, second: Grid, size: tuple[int, ...]) -> bool:
    corners = np.array([[0, size[1], 0], [0, 0, size[0]], [1, 1, 1]])
    matrices = [np.reshape(tuple(grid.transform), (3, 3)) for grid in (first, second)]
    if np.abs(np.linalg.solve(matrices[0], matrices[1] @ corners) - corners).max() > _MAX_MISALIGNMENT:
        return False
    if not first.crs_wkt or not second.crs_wkt or first.crs_wkt == second.crs_wkt:
        return True
    from rasterio.warp import transform

    # Formats spell one CRS in different ways, so compare where the two put the corners.
    x, y, _ = matrices[0] @ corners
    try:
        moved = np.array(transform(first.crs_wkt, second.crs_wkt, x, y))
    except Exception:  # rasterio does not export the class of PROJ's errors, such as that for two different planets
        return False
    return bool(np.abs(moved - [x, y]).max() <= _MAX_MISALIGNMENT * abs(first.transform.determinant) ** 0.5)


def gather_geometry(cube: Cube, geometry: Any, **angles: Any) -> tuple[dict[str, Plane], list[Raster]]:
    """Return the backplanes in `geometry`, as `open_cube` takes it, and their images. `angles` take precedence."""
    planes: dict[str, Plane] = {}
    overrides = {name: value for name, value in angles.items() if value is not None}
    images: list[Raster] = []
    if isinstance(geometry, Mapping) and not hasattr(geometry, "dims"):
        overrides = {**geometry, **overrides}
    elif geometry is not None:
        for source in geometry if isinstance(geometry, list | tuple) else [geometry]:
            layers = _open_geometry_layers(source, cube)
            planes |= _find_named_planes(layers, cube)
            images += layers
    for name, value in overrides.items():
        if name not in GEOMETRY:
            raise InputError(f"The keys of `geometry=` must be among {format_list(GEOMETRY)}, got {name!r}.")
        layers = [] if isinstance(value, Real) else _open_geometry_layers(value, cube)
        planes[name] = _select_plane(name, layers, cube) if layers else _make_constant(name, value)
        images += layers
    return {name: planes[name] for name in GEOMETRY if name in planes}, images


def _open_geometry_layers(source: Any, cube: Cube) -> list[Raster]:
    return open_layers(resolve_pattern(source, Path(cube.name)) if is_pattern(source) else source)


def _make_constant(name: str, value: Any) -> Constant:
    if name in ANGLES and not 0 <= value < 90:
        raise InputError(f"`{name}=` must be degrees from the vertical, from 0 to below 90, got {value}.")
    return Constant(float(value))


def _select_plane(name: str, layers: list[Raster], cube: Cube) -> Plane:
    if sum(layer.shape[0] for layer in layers) > 1 and name in (planes := _find_named_planes(layers, cube)):
        return planes[name]
    layer = _select_single_layer(layers, f"an image of the {name}")
    _check_same_pixels(layer, cube)
    return BandPlane.from_raster(layer)


def _find_named_planes(layers: list[Raster], cube: Cube) -> dict[str, Plane]:
    bands: dict[str, tuple[Raster, int]] = {}
    for layer in layers:
        for band, label in enumerate(layer.band_names):
            bands.setdefault(label, (layer, band))
    planes: dict[str, Plane] = {}
    for name, label in find_backplanes(bands).items():
        _check_same_pixels(bands[label][0], cube)
        planes[name] = BandPlane.from_raster(*bands[label])
    if not planes:
        names = format_list(name for layer in layers for name in layer.band_names if name) or "not named"
        raise InputError(
            f"{layers[0].name} has no band named {format_list(GEOMETRY)}; its bands are {names}. "
            "Name them, or pass an image of one band as `incidence=` or `emergence=`."
        )
    return planes
