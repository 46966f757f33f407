"""Area-weighted statistics of maps over regions."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import rasterio

from grsir.core.flags import NO_DATA, WITHHOLDING_FLAGS
from grsir.geo.assessments import ensure_assessment, get_level, log_assessment
from grsir.geo.pixels import (
    find_map_projection,
    get_map_body,
    get_pixels,
    get_window_shape,
    is_georeferenced,
    raise_missing_body,
)
from grsir.geo.projections import Ellipsoid, get_ellipsoid
from grsir.geo.regions import Regions, iter_region_members, read_regions
from grsir.io.maps.files import Map, MapSource, compute_lazy_sources, list_map_sources, open_map
from grsir.io.maps.layout import MapLayout, clear_terrain_flag
from grsir.io.storage.output import PathLike

TERRAIN_AREA = "area_km2_"  # the prefix of each terrain's column
_WHOLE_MAP = "whole map"
_WINDOW_PIXELS = 2**17
# The number of values that a quantile sketch holds before it is compressed, and that of all of a map's sketches.
_MIN_CAPACITY, _MAX_CAPACITY, _TOTAL_CAPACITY = 2**8, 2**17, 2**24


def region_stats(
    maps: MapSource | Iterable[MapSource],
    regions: PathLike | Mapping[str, Any] | None = None,
    *,
    targets: str | Sequence[str] = (),
    body: str | None = None,
) -> pd.DataFrame:
    """Return a row for each map, region and parameter.

    A pixel belongs to the region that contains its centre, and is weighted by its true area on the ground.

    Parameters
    ----------
    maps
        Map files, or Datasets such as `grsir.map_cube` returns. A Dataset with a further dimension, such as time,
        holds one map for each index along it.
    regions
        A GeoJSON file or its parsed content. With none, each map is one region.
    targets
        The parameters to report. By default, all.
    body
        The body that swaths show, such as "Earth", instead of the one that they record.

    Returns
    -------
    A table. ``area_km2`` is the area with an unflagged estimate; ``median``, ``q25`` and ``q75`` are quantiles over
    that area, and ``typical_low`` and ``typical_high`` the medians of its intervals' bounds. ``flagged`` is the
    fraction of ``observed_km2`` that is foreign, beyond the trained range or poorly fitted, and ``unconstrained`` the
    fraction that has an interval but no value. ``area_km2_NAME`` is the area of each terrain, and ``verdict`` the
    level of the map's verdict.
    """
    geometries = {} if regions is None else read_regions(regions)
    rows: list[dict[str, Any]] = []
    with rasterio.Env():
        for source, name in compute_lazy_sources(list_map_sources(maps)):
            with open_map(source, name) as stored:
                reader = ensure_assessment(stored)
                log_assessment(name, reader.layout)
                rows += _iter_rows(reader, geometries, [targets] if isinstance(targets, str) else targets, body)
    return pd.DataFrame(rows)


def list_terrain_names(table: pd.DataFrame) -> list[str]:
    """Return the terrains whose areas a table of `region_stats` holds."""
    return [column.removeprefix(TERRAIN_AREA) for column in table.columns if column.startswith(TERRAIN_AREA)]


class _QuantileSketch:
    """Values weighted by area. Past `capacity` they are compressed to evenly spaced quantiles."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.chunks: list[np.ndarray] = []  # each has a row of values and a row of areas

    def add(self, values: np.ndarray, areas: np.ndarray) -> None:
        self.chunks.append(np.array([values, areas], np.float32))
        if sum(chunk.shape[1] for chunk in self.chunks) > self.capacity:
            count = max(self.capacity // 8, _MIN_CAPACITY // 2)
            total_area = sum(chunk[1].sum(dtype=float) for chunk in self.chunks)
            quantiles = self.compute_quantiles((np.arange(count) + 0.5) / count)
            self.chunks = [np.array([quantiles, np.full(count, total_area / count)], np.float32)]

    def compute_quantiles(self, fractions: Sequence[float] | np.ndarray) -> np.ndarray:
        """Return the smallest value that has each of the `fractions` of the area at or below it."""
        if not self.chunks:
            return np.full(len(fractions), np.nan)
        values, areas = np.hstack(self.chunks)
        order = values.argsort()  # several times faster than np.quantile with weights
        cumulative = areas[order].cumsum(dtype=float)
        return values[order[cumulative.searchsorted(np.multiply(fractions, cumulative[-1]))]].astype(float)


class _RegionAccumulator:
    """The statistics of one map in one region. Areas are in km², or in pixels if the map is not georeferenced."""

    def __init__(self, layout: MapLayout, parameters: Sequence[str], capacity: int) -> None:
        self.layout = layout
        self.observed_area = self.flagged_area = 0.0
        self.terrain_areas = np.zeros(1 + len(layout.terrains))  # by code
        self.pixel_counts, self.areas = dict.fromkeys(parameters, 0), dict.fromkeys(parameters, 0.0)
        self.unconstrained_areas = dict.fromkeys(parameters, 0.0)
        names = (name for parameter in parameters for name in (parameter, *layout.get_interval_names(parameter)))
        self.sketches = {name: _QuantileSketch(capacity) for name in names}

    def add(self, areas: np.ndarray, flags: np.ndarray, terrains: np.ndarray, layers: Mapping[str, np.ndarray]) -> None:
        """Add pixels that have data and an area. `terrains` holds their codes, with 0 for unknown."""
        is_candidate = flags & WITHHOLDING_FLAGS == 0
        is_unflagged = clear_terrain_flag(flags, terrains) & WITHHOLDING_FLAGS == 0
        self.observed_area += areas.sum()
        self.flagged_area += areas[~is_unflagged].sum()
        self.terrain_areas += np.bincount(terrains[is_unflagged], areas[is_unflagged], len(self.terrain_areas))
        for parameter in self.pixel_counts:
            bounds, has_value = self.layout.get_interval_names(parameter), np.isfinite(layers[parameter])
            valid = np.flatnonzero(is_candidate & has_value)
            self.pixel_counts[parameter] += valid.size
            self.areas[parameter] += areas[valid].sum()
            for name in (parameter, *bounds) if valid.size else ():
                self.sketches[name].add(layers[name][valid], areas[valid])
            if bounds:
                is_unconstrained = is_candidate & ~has_value & ~np.isnan(layers[bounds[0]])
                self.unconstrained_areas[parameter] += areas[is_unconstrained].sum()

    def summarize(self, parameter: str) -> dict[str, Any]:
        """Return the columns of one parameter's row."""
        km2, observed_area = 1 if is_georeferenced(self.layout) else np.nan, self.observed_area or np.nan
        median, q25, q75 = self.sketches[parameter].compute_quantiles([0.5, 0.25, 0.75]).tolist()
        bounds = [
            self.sketches[name].compute_quantiles([0.5]).item() for name in self.layout.get_interval_names(parameter)
        ]
        low, high = bounds or (np.nan, np.nan)
        return {
            "pixels": self.pixel_counts[parameter],
            "area_km2": self.areas[parameter] * km2,
            "median": median,
            "q25": q25,
            "q75": q75,
            "flagged": self.flagged_area / observed_area,
            "typical_low": low,
            "typical_high": high,
            "observed_km2": self.observed_area * km2,
            **{
                TERRAIN_AREA + name: self.terrain_areas[code] * km2 for code, name in enumerate(self.layout.terrains, 1)
            },
            "unconstrained": self.unconstrained_areas[parameter] / observed_area,
            "verdict": get_level(self.layout),
        }


def _iter_rows(reader: Map, regions: Regions, targets: Sequence[str], body: str | None) -> Iterator[dict[str, Any]]:
    layout, ellipsoid = reader.layout, None
    if regions or is_georeferenced(layout):
        body, projection = get_map_body(reader, body), find_map_projection(layout)
        ellipsoid = projection.ellipsoid if projection else get_ellipsoid(body or raise_missing_body(reader.name))
    layers = [reader.get_parameter(name) for name in dict.fromkeys(targets or layout.parameters)] or [
        reader.get_parameter()
    ]
    capacity = int(np.clip(_TOTAL_CAPACITY // (3 * len(layers) * (len(regions) or 1)), _MIN_CAPACITY, _MAX_CAPACITY))
    parameters = [layer.name for layer in layers]
    accumulators = {name: _RegionAccumulator(layout, parameters, capacity) for name in regions or [_WHOLE_MAP]}
    _accumulate_pixels(accumulators, reader, regions, ellipsoid)
    observation = {key: layout.observation.get(key) for key in ("orbit", "time", "ls")}
    for region, accumulator in accumulators.items():
        for layer in layers:
            labels = {
                "map": reader.name,
                "region": region,
                **observation,
                "parameter": layer.name,
                "units": layer.units,
            }
            yield labels | accumulator.summarize(layer.name)


def _accumulate_pixels(
    accumulators: Mapping[str, _RegionAccumulator], reader: Map, regions: Regions, ellipsoid: Ellipsoid | None
) -> None:
    """Assign a map's pixels to the regions. With no `ellipsoid`, each pixel has an area of 1."""
    layer_names = list(next(iter(accumulators.values())).sketches)
    width = min(reader.layout.samples, 1024)
    for window in reader.layout.iter_windows(_WINDOW_PIXELS // width, width):
        pixels = get_pixels(reader, window, ellipsoid) if ellipsoid else None
        areas = (pixels.compute_areas() / 1e6 if pixels else np.ones(get_window_shape(window))).ravel()
        flags, terrains = reader.read_flags(window).ravel(), reader.read_terrains(window).ravel()
        observed = np.flatnonzero((flags & NO_DATA == 0) & np.isfinite(areas))
        layers = {name: reader.read(name, window).ravel() for name in layer_names}
        groups: Iterable[tuple[str, np.ndarray]] = [(_WHOLE_MAP, observed)]
        if regions and pixels:
            lonlat = pixels.to_lonlat(*np.unravel_index(observed, pixels.shape))
            groups = ((region, observed[members]) for region, members in iter_region_members(regions, lonlat))
        for region, indices in groups:
            selected = {name: values[indices] for name, values in layers.items()}
            accumulators[region].add(areas[indices], flags[indices], terrains[indices], selected)
