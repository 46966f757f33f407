"""Corrections to the grid that GDAL derives from a PDS3 or ISIS3 label."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from grsir.core.body import EARTH
from grsir.core.cube import Grid, Window
from grsir.io.storage.label import get_numbers
from grsir.io.storage.raster import Raster

UNUSED_PROJECTION_NOTE = "The label's map projection is not supported and was not used, so the map has no CRS."
_MAX_AFFINE_ERROR = 0.25  # pixels; a larger error in a fitted grid could be seen in a mosaic
_MAX_CORNER_SHIFT = 2  # pixels; conventions for the projection offsets differ by less


def correct_grid(raster: Raster, label: Mapping[str, Any]) -> Raster:
    """Return `raster` with eastward longitudes and planetocentric latitudes. `label` holds the flattened entries."""
    if raster.grid is None or not raster.grid.crs_wkt:
        has_projection = "map_projection_type" in label or "projectionname" in label
        return replace(raster, notes=(*raster.notes, UNUSED_PROJECTION_NOTE)) if has_projection else raster
    grid, notes = raster.grid, raster.notes
    direction = label.get("longitudedirection") or label.get("positive_longitude_direction")
    centre = get_numbers(label.get("centerlongitude", label.get("center_longitude")))
    if "west" in str(direction).lower() and centre is not None:
        grid = _negate_central_longitude(grid, centre[0])
        notes += ("The label's longitudes are westward; the map's are eastward.",)
    data_set = str(label.get("data_set_id"))
    if re.search("CRISM.*MPTARGETED", data_set):
        # The projection offsets count from pixel 0, and GDAL's from 1, as the ENVI headers and corner coordinates show.
        grid = grid.shift_origin(1, 1)
    elif re.search("CRISM.*MULTISPECTRAL", data_set):
        grid = _align_to_declared_corner(grid, label)
    raster = replace(raster, grid=grid, notes=notes)
    axis_ratio = _get_planetographic_axis_ratio(label)
    return raster if axis_ratio == 1 else _convert_to_planetocentric(raster, grid, axis_ratio)


def _negate_central_longitude(grid: Grid, centre: float) -> Grid:
    """GDAL copies a westward central longitude into a CRS whose longitudes are eastward."""

    def negate(match: re.Match[str]) -> str:
        return f"{match[1]}{-centre % 360}" if np.isclose(float(match[2]), centre) else match[0]

    wkt = re.sub(r'("(?:central_meridian|longitude_of_center)",)([-+.\deE]+)', negate, str(grid.crs_wkt))
    return replace(grid, crs_wkt=wkt)


def _align_to_declared_corner(grid: Grid, label: Mapping[str, Any]) -> Grid:
    """Move the origin to the label's north-west corner: CRISM's map tiles declare the edges of their pixels."""
    longitude, latitude = (get_numbers(label.get(key)) for key in ("westernmost_longitude", "maximum_latitude"))
    if longitude is None or latitude is None:
        return grid
    from pyproj import Proj

    x, y = Proj(grid.crs_wkt)(longitude[0], latitude[0])
    line, sample = (y - grid.transform.f) / grid.transform.e, (x - grid.transform.c) / grid.transform.a
    # A polar tile's bounds, or those left in the label of a crop, are not its corner.
    return grid.shift_origin(line, sample) if max(abs(line), abs(sample)) <= _MAX_CORNER_SHIFT else grid


def _get_planetographic_axis_ratio(label: Mapping[str, Any]) -> float:
    """Return the polar over the equatorial radius if the latitudes are planetographic, and otherwise 1."""
    latitude_type = label.get("latitudetype") or label.get("coordinate_system_name")
    equatorial = get_numbers(label.get("equatorialradius", label.get("a_axis_radius")))
    polar = get_numbers(label.get("polarradius", label.get("c_axis_radius")))
    is_earth = str(label.get("targetname", label.get("target_name"))).title() == EARTH  # where maps are geodetic
    if "graphic" not in str(latitude_type).lower() or equatorial is None or polar is None or is_earth:
        return 1.0
    return float(polar[0] / equatorial[0]) if equatorial[0] > 0 and polar[0] > 0 else 1.0


def _convert_to_planetocentric(raster: Raster, grid: Grid, axis_ratio: float) -> Raster:
    """Replace a planetographic grid by a planetocentric one if that is affine, and otherwise by backplanes."""
    from affine import Affine

    lines, samples = np.meshgrid(*(np.linspace(0, size, 9) for size in raster.shape[1:]))
    corners = np.column_stack([samples.ravel(), lines.ravel(), np.ones(lines.size)])
    sphere_wkt = _to_spherical_crs(str(grid.crs_wkt))
    lonlat = _compute_planetocentric(grid, axis_ratio, lines.ravel(), samples.ravel())
    points = np.column_stack(_make_transformer(sphere_wkt).transform(*lonlat))
    note = "The label's latitudes are planetographic; the map's are planetocentric."
    if np.isfinite(points).all():
        coefficients = np.linalg.lstsq(corners, points, rcond=None)[0]
        pixel_size = abs(grid.transform.a)
        if np.abs(corners @ coefficients - points).max() <= _MAX_AFFINE_ERROR * pixel_size:
            coefficients[np.abs(coefficients) < 1e-9 * pixel_size] = 0  # rounding error would look like a rotation
            return replace(raster, grid=Grid(Affine(*coefficients.T.ravel()), sphere_wkt), notes=(*raster.notes, note))
    planes = {name: _CoordinatePlane(grid, axis_ratio, axis) for axis, name in enumerate(("longitude", "latitude"))}
    notes = (*raster.notes, note, "The pixels are then not evenly spaced, so the map is a swath.")
    return replace(raster, grid=None, geometry={**raster.geometry, **planes}, datum=sphere_wkt, notes=notes)


def _to_spherical_crs(wkt: str) -> str:
    """Return a projection on the sphere of its equatorial radius, where there is only one kind of latitude."""
    return re.sub(r'(SPHEROID\["[^"]*",[^,]+),[-+.\deE]+', r"\1,0", wkt)


def _make_transformer(wkt: str) -> Any:
    """Return the transformer from longitude and latitude to a projection, without wrapping at its seam."""
    from pyproj import CRS, Transformer

    crs = CRS(wkt)
    return Transformer.from_crs(crs.geodetic_crs, crs, always_xy=True, force_over=True)


def _compute_planetocentric(
    grid: Grid, axis_ratio: float, lines: np.ndarray, samples: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return longitudes and planetocentric latitudes: tan(centric) = (polar / equatorial)^2 tan(graphic)."""
    a, b, c, d, e, f = grid.transform[:6]
    x, y = a * samples + b * lines + c, d * samples + e * lines + f
    longitude, latitude = _make_transformer(str(grid.crs_wkt)).transform(x, y, direction="INVERSE")
    is_on_body = np.abs(latitude) <= 90
    latitude = np.radians(np.where(is_on_body, latitude, np.nan))
    return np.where(is_on_body, longitude, np.nan), np.degrees(np.arctan(axis_ratio**2 * np.tan(latitude)))


@dataclass(frozen=True)
class _CoordinatePlane:
    """The longitude (`axis` 0) or planetocentric latitude (`axis` 1) of the pixel centres of a planetographic grid."""

    grid: Grid
    axis_ratio: float
    axis: int

    def read(self, window: Window) -> np.ndarray:
        lines, samples = np.mgrid[window] + 0.5
        return _compute_planetocentric(self.grid, self.axis_ratio, lines, samples)[self.axis].astype(np.float32)
