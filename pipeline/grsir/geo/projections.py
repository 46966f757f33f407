"""Ellipsoids and coordinate reference systems. Points are arrays whose first axis holds their coordinates.

Longitudes are east and angles are in degrees. On Earth they are those of WGS 84. On any other body a latitude is
the same number on each of its spheres and ellipsoids, as it is in PROJ.
"""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import pyproj
import rasterio
from numpy.typing import ArrayLike
from pyproj.enums import TransformDirection

from grsir.core.body import EARTH, MARS, find_body, get_iau_codes, resolve_body
from grsir.core.errors import InputError

_WGS84 = "EPSG:4326"
_RADIUS_TOLERANCE = 0.01  # the radii in use for one body differ by less: by 0.6 % for Mars
_MIN_POLAR_LATITUDE = 55
# The offset of each projection's IAU code from that of the body's sphere.
_CYLINDRICAL_ON_0, _CYLINDRICAL_ON_180, _NORTH_POLAR, _SOUTH_POLAR = 10, 15, 30, 35


@dataclass(frozen=True)
class Ellipsoid:
    """A body's equatorial and polar radii, in metres."""

    equatorial: float
    polar: float

    @classmethod
    def from_crs(cls, crs: pyproj.CRS) -> Ellipsoid:
        """Return the ellipsoid of a CRS."""
        assert crs.ellipsoid is not None
        return cls(crs.ellipsoid.semi_major_metre, crs.ellipsoid.semi_minor_metre)

    def to_cartesian(self, lonlat: np.ndarray) -> np.ndarray:
        """Return the Cartesian x, y and z, in metres from the body's centre."""
        lon, lat = np.radians(lonlat)
        cos, sin, axis_ratio_squared = np.cos(lat), np.sin(lat), (self.polar / self.equatorial) ** 2
        prime_vertical_radius = self.equatorial / np.sqrt(cos**2 + axis_ratio_squared * sin**2)
        return prime_vertical_radius * np.array([cos * np.cos(lon), cos * np.sin(lon), axis_ratio_squared * sin])

    def to_lonlat(self, points: np.ndarray) -> np.ndarray:
        """Return longitude and latitude: the inverse of `in_space`."""
        x, y, z = points
        return np.degrees([np.arctan2(y, x), np.arctan2(z, (self.polar / self.equatorial) ** 2 * np.hypot(x, y))])

    def has_similar_radius(self, other: Ellipsoid) -> bool:
        """Whether the `other` has a radius that could be the same body's."""
        return abs(self.equatorial / other.equatorial - 1) < _RADIUS_TOLERANCE


@lru_cache
def get_ellipsoid(body: str) -> Ellipsoid:
    """Return the ellipsoid that a swath's positions refer to: WGS 84 on Earth, and elsewhere the IAU's sphere."""
    body = resolve_body(body)
    return Ellipsoid.from_crs(pyproj.CRS(_WGS84 if body == EARTH else f"IAU_2015:{get_iau_codes()[body]}"))


class Projection:
    """A projected or geographic CRS, with x before y. A point outside its domain becomes NaN."""

    def __init__(self, wkt: str) -> None:
        self.wkt, self.crs = wkt, pyproj.CRS(wkt).to_2d()
        if self.crs.ellipsoid is None or not (self.crs.is_projected or self.crs.is_geographic):
            raise InputError(f"The CRS {self.crs.name!r} is not a map of a body. Give one such as IAU_2015:49935.")
        if self.crs.is_geographic and _has_westward_axis(self.crs):
            raise InputError(f"The CRS {self.crs.name!r} has longitudes that run west. Give the map an eastward one.")
        self.ellipsoid = Ellipsoid.from_crs(self.crs)
        is_on_earth = self.ellipsoid.has_similar_radius(get_ellipsoid(EARTH))
        lonlat = _WGS84 if is_on_earth else f"+proj=longlat +a={self.ellipsoid.equatorial} +b={self.ellipsoid.polar}"
        self._wrapped, self._unwrapped = (
            pyproj.Transformer.from_crs(lonlat, self.crs, always_xy=True, force_over=over) for over in (False, True)
        )

    @cached_property
    def body(self) -> str | None:
        """The body that the CRS names or, failing that, the one whose radius it has."""
        assert self.crs.ellipsoid is not None
        name = self.crs.ellipsoid.name  # such as "Tempel 1 (2015) - Sphere", or "Mars_2000_IAU_IAG"
        if named_body := find_body(name.partition(" (2015)")[0]) or find_body(re.split("[ _]", name)[0]):
            return named_body
        for common_body in (MARS, EARTH):  # looking up every body's radius is slow
            if self.ellipsoid.has_similar_radius(get_ellipsoid(common_body)):
                return common_body
        nearest = min(get_iau_codes(), key=lambda body: abs(get_ellipsoid(body).equatorial - self.ellipsoid.equatorial))
        return nearest if self.ellipsoid.has_similar_radius(get_ellipsoid(nearest)) else None

    def to_lonlat(self, points: np.ndarray) -> np.ndarray:
        """Return unwrapped longitudes and latitudes: x past the seam at 180 E gives a longitude over 180."""
        lonlat = _transform_points(self._unwrapped, points, TransformDirection.INVERSE)
        lonlat[:, np.abs(lonlat[1]) > 90 + 1e-9] = np.nan
        return lonlat

    def from_lonlat(self, lonlat: np.ndarray, turns: int | None = None) -> np.ndarray:
        """Return x and y within the projection's outline or, with `turns`, shifted by that many times 360 degrees."""
        lon = lonlat[0] + 360 * ((turns or 0) - np.floor(lonlat[0] / 360 + 0.5))
        transformer = self._wrapped if turns is None else self._unwrapped
        return _transform_points(transformer, np.array([lon, lonlat[1]]), TransformDirection.FORWARD)

    def to_unique_lonlat(self, points: np.ndarray, tolerance: float) -> np.ndarray:
        """As `to_lonlat` for a grid of points, but NaN outside the projection's outline, where ground would repeat."""
        lonlat = self.to_lonlat(points)

        def is_round_trip(index: Any) -> np.ndarray:
            return np.hypot(*(self.from_lonlat(lonlat[index]) - points[index])) < tolerance

        # Whatever lies outside the outline reaches the grid's border, so most grids need no further check.
        if is_round_trip(np.s_[:, [0, -1]]).all() and is_round_trip(np.s_[:, :, [0, -1]]).all():
            return lonlat
        return np.where(is_round_trip(np.s_[:]), lonlat, np.nan)


@lru_cache(maxsize=32)
def get_projection(wkt: str) -> Projection:
    """Return the cached Projection of a CRS, which is slow to construct."""
    return Projection(wkt)


def _transform_points(transformer: pyproj.Transformer, points: np.ndarray, direction: TransformDirection) -> np.ndarray:
    result = np.array(transformer.transform(points[0], points[1], direction=direction))
    result[:, ~np.isfinite(result).all(axis=0)] = np.nan
    return result


def _has_westward_axis(crs: pyproj.CRS) -> bool:
    return any(axis.direction == "west" for axis in crs.axis_info)


def resolve_output_projection(crs: Any) -> Projection:
    """Return the Projection of a code, PROJ string, WKT or CRS object, if a map's file can record it.

    A GeoTIFF has no key for an axis that runs west, or for planetocentric latitude on an ellipsoid.
    """
    try:
        with rasterio.Env():
            requested = rasterio.crs.CRS.from_user_input(crs)
            definition, wkt = pyproj.CRS(requested.to_wkt(version="WKT2_2019")), requested.to_wkt()
    except (rasterio.errors.CRSError, pyproj.exceptions.CRSError) as error:
        raise InputError(f"{crs!r} is not a CRS. Give a code such as IAU_2015:49935, a PROJ string or WKT.") from error
    is_planetocentric = (
        definition.geodetic_crs and not definition.geodetic_crs.is_geographic and not definition.is_geocentric
    )
    if _has_westward_axis(definition) or is_planetocentric:
        cause = (
            "its x runs west" if _has_westward_axis(definition) else "it has planetocentric latitudes on an ellipsoid"
        )
        code = re.search(r'AUTHORITY\["IAU[^"]*","(\d+)"\]\]$', wkt)
        # The IAU numbers each projection of the sphere with a multiple of 5, and its variants from there.
        alternative = f'`crs="IAU_2015:{int(code[1]) // 5 * 5}"`' if code else "an eastward `crs=` on a sphere"
        raise InputError(
            f"A mosaic cannot use the CRS {definition.name!r}: {cause}, which other programs would misread. "
            f"Give {alternative}."
        )
    return get_projection(wkt)


def choose_default_crs(body: str, lonlat: np.ndarray) -> str:
    """Return a CRS for swaths, from a sample of their positions.

    It is polar stereographic near a pole, else equirectangular with its seam on the far side, or UTM for local data.
    """
    ellipsoid = get_ellipsoid(body)
    lon, lat = ellipsoid.to_lonlat(ellipsoid.to_cartesian(lonlat).mean(axis=1))
    polar = abs(lat) >= _MIN_POLAR_LATITUDE and (lonlat[1] * np.sign(lat) > -30).all()  # it inflates the far hemisphere
    if body == EARTH and polar:
        return "EPSG:3413" if lat > 0 else "EPSG:3031"
    if body == EARTH and find_shortest_arc(lonlat[0])[1] < 12:
        return f"EPSG:{(32601 if lat > 0 else 32701) + int((lon + 180) % 360 // 6)}"
    if polar:
        return f"IAU_2015:{get_iau_codes()[body] + (_NORTH_POLAR if lat > 0 else _SOUTH_POLAR)}"
    return f"IAU_2015:{get_iau_codes()[body] + (_CYLINDRICAL_ON_0 if abs(lon) <= 90 else _CYLINDRICAL_ON_180)}"


def find_shortest_arc(degrees: ArrayLike) -> tuple[float, float]:
    """Return the start and the length of the shortest arc that holds all the angles.

    >>> find_shortest_arc([10, 350, 5])
    (350.0, 20.0)
    """
    angles = np.sort(np.asarray(degrees, float).ravel() % 360)
    widest_gap = np.diff(angles, prepend=angles[-1] - 360).argmax()
    return float(angles[widest_gap]), float((angles[widest_gap - 1] - angles[widest_gap]) % 360)
