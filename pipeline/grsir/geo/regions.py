"""Regions from GeoJSON, in degrees of east longitude and latitude."""

import json
import logging
from collections import Counter
from collections.abc import Iterator, Mapping
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from shapely.errors import ShapelyError
from shapely.geometry import shape

from grsir.core.errors import InputError
from grsir.io.storage.output import PathLike

logger = logging.getLogger(__name__)

Regions = Mapping[str, shapely.Geometry]
"""The geometry of each region, by name. Only the part between longitudes 0 and 360 is used."""


def iter_region_members(regions: Regions, lonlat: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    """Yield the name of each region that holds any of the points, indexed (coordinate, point), and their indices."""
    # Sorted by latitude, so that a region tests only its band of latitude. Offset, so that a point on an edge, on the
    # seam or on a pole belongs to exactly one side.
    order = lonlat[1].argsort()
    lon, lat = (lonlat[0, order] + 1e-9) % 360, np.minimum(lonlat[1, order] + 3e-10, 90 - 3e-10)
    for name, geometry in regions.items():
        west, south, east, north = geometry.bounds
        first, last = lat.searchsorted([south, north])
        candidates = first + np.flatnonzero((lon[first:last] > west) & (lon[first:last] < east))
        if candidates.size:
            yield name, order[candidates[shapely.contains_xy(geometry, lon[candidates], lat[candidates])]]


def read_regions(source: PathLike | Mapping[str, Any]) -> Regions:
    """Read a GeoJSON file, or its parsed content: a FeatureCollection, a Feature or a geometry."""
    source_name = "The GeoJSON" if isinstance(source, Mapping) else source
    try:
        content = source if isinstance(source, Mapping) else json.loads(Path(source).read_bytes())
        features = content["features"] if content["type"] == "FeatureCollection" else [content]
        entries = [
            (_get_region_name(item, number), item.get("geometry", item)) for number, item in enumerate(features, 1)
        ]
        geometries = [(name, shape(geometry)) for name, geometry in entries if geometry]
    except (ValueError, KeyError, TypeError, IndexError, AttributeError, ShapelyError) as error:
        raise InputError(
            f"{source_name} is not valid GeoJSON ({error}). Export the regions again as GeoJSON."
        ) from error
    if not geometries:
        raise InputError(f"{source_name} holds no regions. Add a Polygon or MultiPolygon feature.")
    if len(geometries) < len(features):
        logger.warning(
            "%s has %d features with no geometry, which are ignored.", source_name, len(features) - len(geometries)
        )
    regions: dict[str, shapely.Geometry] = {}
    name_counts = Counter(name for name, _ in geometries)
    for number, (name, geometry) in enumerate(geometries, 1):
        unique_name = name
        while name_counts[name] > 1 and (
            unique_name in name_counts or unique_name in regions
        ):  # a duplicate name gains the region's number
            unique_name += f" ({number})"
        regions[unique_name] = _build_region(geometry, name)
    shapely.prepare(list(regions.values()))
    return regions


def _get_region_name(feature: Mapping[str, Any], number: int) -> str:
    properties = {key.lower(): value for key, value in (feature.get("properties") or {}).items()}
    labels = (properties.get("name"), properties.get("id"), feature.get("id"), f"region {number}")
    return str(next(label for label in labels if label not in (None, "")))


def _build_region(geometry: shapely.Geometry, name: str) -> shapely.Geometry:
    if geometry.is_empty or hasattr(geometry, "geoms"):
        return shapely.union_all([_build_region(part, name) for part in getattr(geometry, "geoms", ())])
    if geometry.geom_type != "Polygon":
        raise InputError(f"Region {name!r} has no area: its geometry is {geometry.geom_type}. Draw it as a Polygon.")
    return reduce(
        shapely.difference, (_build_ring_area(ring, name) for ring in shapely.get_rings(geometry))
    )  # minus holes


def _build_ring_area(outline: shapely.LinearRing, name: str) -> shapely.Geometry:
    """Return the area within a ring: a copy for each shift of 360 degrees that brings part of it into 0-360."""
    ring = shapely.get_coordinates(outline)
    ring = ring[np.append(True, np.diff(ring, axis=0).any(axis=1))]  # drop consecutive duplicates
    if len(ring) < 4 or not (np.abs(ring) <= (720, 90)).all():
        raise InputError(
            f"Region {name!r} is not three or more different points of [longitude, latitude] in degrees. "
            "Export it in a geographic CRS, such as IAU_2015:49900."
        )
    turns = _find_seam_crossings(ring, name)
    ring[1:, 0] -= 360 * np.cumsum(turns)
    if turns.sum():
        pole = np.copysign(90, ring[:, 1].mean())
        logger.info("Region %r goes round the %s pole, and includes it.", name, "north" if pole > 0 else "south")
        ring = np.vstack([ring, (ring[-1, 0], pole), (ring[0, 0], pole)])
    shifts = 360 * np.arange(ring[:, 0].min() // 360, ring[:, 0].max() // 360 + 1)
    copies = [shapely.polygons(ring - (shift, 0)) for shift in shifts]
    if not copies[0].is_valid:  # it intersects itself; the buffer drops the lines that make_valid leaves
        copies = shapely.buffer(shapely.make_valid(copies), 0)
    return reduce(shapely.symmetric_difference, copies)


def _find_seam_crossings(ring: np.ndarray, name: str) -> np.ndarray:
    """Return, for each edge, 1 or -1 if it jumps across the seam in longitude, else 0."""
    steps = np.diff(ring[:, 0])
    # A box drawn from -180 to 180 is taken literally: its long edges join sides that run along the seam.
    is_box_side = (np.roll(steps, 1) == 0) & (np.roll(steps, -1) == 0)
    is_literal = np.isclose(np.abs(steps), 360) & is_box_side
    turns = np.where((np.abs(steps) > 180) & ~is_literal, np.round(steps / 360), 0)
    if turns.sum() and shapely.Polygon(ring).is_valid:
        # It is a polygon as written, and a cap if its long edge takes the short way. It is no cap if that edge is
        # the side of a box, or if the short way would still be wide, and longer than any other edge.
        short_steps = np.abs(steps - 360 * turns)
        is_wide = (short_steps >= 90) & (short_steps > short_steps[turns == 0].max())
        if (is_box_side | is_wide)[turns != 0].all():
            return np.zeros_like(turns)
    if turns.any() and turns.sum() == 0:
        if (ambiguous := np.flatnonzero((turns != 0) & (np.abs(steps) <= 270))).size:
            start, end = ring[ambiguous[0] : ambiguous[0] + 2, 0]
            raise InputError(
                f"Region {name!r} has an edge from longitude {start:g} to {end:g}, which could go either way round. "
                "Add a point in the middle of that edge."
            )
        logger.info("Region %r crosses the seam in longitude: its edges take the short way round.", name)
    return turns
