"""Georeferencing from ground control points: a grid if they fit an affine transform, and otherwise a swath."""

from dataclasses import dataclass, replace

import numpy as np
import pyproj
from affine import Affine
from rasterio.control import GroundControlPoint
from rasterio.transform import GCPTransformer

from grsir.core.cube import Grid, Window
from grsir.io.storage.raster import Raster

_MAX_AFFINE_RESIDUAL = 0.05  # pixels; the tolerance within which two grids count as the same
_MAX_SPLINE_POINTS = 400  # a thin-plate spline costs their cube to fit, so GDAL's polynomial is used for more
_UNIT_SPHERE = "+proj=longlat +R=1"  # stands in for the unknown body of bare longitudes and latitudes
_EARTH_RADII = (6.35e6, 6.39e6)


def apply_control_points(raster: Raster, points: np.ndarray, wkt: str | None, *, is_lonlat: bool = False) -> Raster:
    """Return `raster` with the grid, or the latitudes and longitudes, that the points give.

    Parameters
    ----------
    points
        One row (sample, line, x, y) for each point. (0, 0) is the outer corner of the first pixel, as in GDAL.
    wkt
        The CRS of x and y, if the file gives one.
    is_lonlat
        Whether x and y are longitude and latitude in degrees, even if there is no CRS.
    """

    def add_note(outcome: str) -> tuple[str, ...]:
        return (*raster.notes, f"The {len(points)} ground control points {outcome}.")

    if raster.grid:
        return replace(raster, notes=add_note("were not used: the file also has a grid"))
    crs = pyproj.CRS(wkt or _UNIT_SPHERE) if wkt or is_lonlat else None
    crs = crs.geodetic_crs if crs and is_lonlat else crs
    is_geographic = bool(crs and crs.is_geographic)
    pixels, indices = np.unique(points[:, :2], axis=0, return_index=True)
    positions = points[indices, 2:].astype(float)
    if not np.isfinite(points).all() or (is_geographic and np.abs(positions[:, 1]).max() > 90):
        return replace(raster, notes=add_note("were not used: some are not valid coordinates"))
    if min(np.linalg.matrix_rank(values - values[0]) for values in (pixels, positions)) < 2:
        return replace(raster, notes=add_note("were not used: at least three must not be collinear"))

    transform = _fit_affine(pixels, positions)
    if is_geographic:  # an image either crosses the antimeridian or goes round the body: choose the squarer pixels
        longitudes = positions[0, 0] + (positions[:, 0] - positions[0, 0] + 180) % 360 - 180
        unwrapped = np.column_stack([longitudes, positions[:, 1]])
        if _compute_aspect_ratio(alternative := _fit_affine(pixels, unwrapped)) < _compute_aspect_ratio(transform):
            positions, transform = unwrapped, alternative
    if transform and (wkt or not is_lonlat):
        grid = Grid(transform, crs.to_wkt() if crs else None)
        return replace(raster, grid=grid, notes=add_note("give the grid" + ("" if wkt else ", which has no CRS")))
    if crs is None or crs.ellipsoid is None:
        return replace(raster, notes=add_note("were not used: they fit no affine transform, and have no CRS"))

    working_crs = crs
    if is_geographic and transform is None:  # longitude is not smooth near a pole
        working_crs = _centre_projection(crs, positions)
        positions = np.transpose(pyproj.Transformer.from_crs(crs, working_crs, always_xy=True).transform(*positions.T))
    table = np.column_stack([pixels, positions])
    geometry = {name: _PositionPlane(table, working_crs, name) for name in ("latitude", "longitude")}
    notes = add_note("were interpolated to give each pixel's latitude and longitude")
    return replace(raster, geometry={**geometry, **raster.geometry}, datum=wkt or raster.datum, notes=notes)


def _fit_affine(pixels: np.ndarray, positions: np.ndarray) -> Affine | None:
    """Return the least-squares transform, or None if it misses a point by more than `_MAX_AFFINE_RESIDUAL`."""
    design = np.column_stack([pixels, np.ones(len(pixels))])
    coefficients = np.linalg.lstsq(design, positions - positions[0])[0]
    pixel_size = np.linalg.svd(coefficients[:2], compute_uv=False).min()
    if np.abs(design @ coefficients + positions[0] - positions).max() >= _MAX_AFFINE_RESIDUAL * pixel_size:
        return None
    coefficients = coefficients.round(10 - int(np.log10(pixel_size)))  # so that exact points give exact terms
    coefficients[2] += positions[0]
    return Affine(*coefficients.T.ravel().tolist())


def _compute_aspect_ratio(transform: Affine | None) -> float:
    return float(np.linalg.cond([transform[0:2], transform[3:5]])) if transform else np.inf


def _format_ellipsoid(crs: pyproj.CRS) -> str:
    assert crs.ellipsoid
    return f"+a={crs.ellipsoid.semi_major_metre} +b={crs.ellipsoid.semi_minor_metre}"


def _centre_projection(crs: pyproj.CRS, lonlat: np.ndarray) -> pyproj.CRS:
    """Return the stereographic projection that is centred on the mean direction of the points."""
    longitude, latitude = np.radians(lonlat.T)
    horizontal, vertical = np.mean(np.cos(latitude) * np.exp(1j * longitude)), np.mean(np.sin(latitude))
    centre = f"+lon_0={np.angle(horizontal, deg=True)} +lat_0={np.degrees(np.arctan2(vertical, abs(horizontal)))}"
    return pyproj.CRS(f"+proj=stere {centre} {_format_ellipsoid(crs)}")


@dataclass(frozen=True, eq=False)
class _PositionPlane:
    """The latitude or longitude of each pixel's centre, interpolated by GDAL between `points` in `crs`."""

    points: np.ndarray
    crs: pyproj.CRS
    name: str

    def read(self, window: Window) -> np.ndarray:
        lines, samples = np.mgrid[window]
        gcps = [GroundControlPoint(line, sample, x, y) for sample, line, x, y in self.points.tolist()]
        with GCPTransformer(gcps, tps=len(gcps) <= _MAX_SPLINE_POINTS) as transformer:
            x, y = transformer.xy(lines.ravel(), samples.ravel())
        target = f"+proj=longlat {_format_ellipsoid(self.crs)}"
        longitude, latitude = pyproj.Transformer.from_crs(self.crs, target, always_xy=True).transform(x, y)
        assert self.crs.ellipsoid
        major, minor = self.crs.ellipsoid.semi_major_metre, self.crs.ellipsoid.semi_minor_metre
        if not _EARTH_RADII[0] < major < _EARTH_RADII[1]:  # swaths are geodetic on Earth, planetocentric elsewhere
            latitude = np.degrees(np.arctan((minor / major) ** 2 * np.tan(np.radians(latitude))))
        values = latitude if self.name == "latitude" else (np.asarray(longitude) + 180) % 360 - 180
        return np.reshape(values, lines.shape).astype(np.float32)
