"""The inputs of a mosaic: the footprint of each in the mosaic's CRS, and its nearest-neighbour resampling.

To verify that no input is lost, check points in its valid area are projected forward, and looked up in the finished
mosaic, whose pixels were projected backward.
"""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from grsir.core.cube import Window
from grsir.core.errors import InputError
from grsir.core.flags import NO_DATA, OUT_OF_DISTRIBUTION
from grsir.geo.pixels import GridPixels, Pixels, find_map_projection, get_pixels, make_lattice, pad_window
from grsir.geo.projections import Projection
from grsir.io.maps.files import Map, MapSource, open_map
from grsir.io.maps.layout import BOUNDS, MapLayout

logger = logging.getLogger(__name__)

_CHECK_POINT_COUNT = 256  # for each footprint
_MAX_LOST_FRACTION = 0.02  # of a map's valid area
# Just inside a pixel's corners, so that one that ends on the projection's seam stays on its side of it.
_CORNERS = 0.49999 * np.array([[-1, -1, 1, 1], [-1, 1, -1, 1]])[:, :, None, None]
_POLES = np.array([[np.linspace(-180, 180 - 1e-9, 361), np.full(361, lat)] for lat in (-90, 90)])
_NEIGHBOURHOOD = np.mgrid[-1:2, -1:2].reshape(2, 9, 1)


@dataclass
class Footprint:
    """A window of a map, and its extent in the mosaic's CRS."""

    window: Window
    bounds: np.ndarray  # left, bottom, right and top
    resolution: float  # the median of its pixels' least widths
    valid_area: float  # in square metres
    check_points: np.ndarray  # x and y of points spread evenly over that area
    is_covered: np.ndarray = field(default_factory=lambda: np.zeros(_CHECK_POINT_COUNT, bool))  # for each check point


class Patch(NamedTuple):
    """The pixels of one footprint that have data and contain the centres of pixels of one tile."""

    tile_indices: np.ndarray  # flat, and distinct
    reader: Map
    window: Window
    window_indices: np.ndarray  # flat
    flags: np.ndarray

    def read(self, name: str | None) -> np.ndarray:
        """Return the values of the layer with this `name`, or NaN for None."""
        if name is None:
            return np.full(self.flags.size, np.nan, np.float32)
        return self.reader.read(name, self.window).take(self.window_indices)

    def read_estimates(self, parameter: str) -> np.ndarray:
        """Return three rows: the values of a parameter, and the lower and upper bounds of its interval."""
        bounds = (self.reader.layout.find_layer_name(bound, parameter) for bound in BOUNDS)
        return np.array([self.read(name) for name in (parameter, *bounds)])


@dataclass
class MosaicInput:
    """The metadata of one input map. Its values are read again for each tile that it overlaps."""

    source: MapSource
    name: str
    layout: MapLayout
    body: str | None
    is_native: bool = False  # whether its x and y are already the mosaic's
    footprints: list[Footprint] = field(default_factory=list)

    @property
    def resolution(self) -> float:
        """The median of its pixels' least widths in the mosaic's CRS, to three significant figures."""
        return float(f"{np.median([footprint.resolution for footprint in self.footprints]):.3g}")

    @property
    def valid_area(self) -> float:
        """The area, in square metres, of its pixels that have data and are not foreign."""
        return sum(footprint.valid_area for footprint in self.footprints)

    def has_crs(self, target: Projection) -> bool:
        """Whether the map's CRS is the `target`."""
        projection = find_map_projection(self.layout)
        return bool(projection and projection.crs.equals(target.crs, ignore_axis_order=True))

    def compute_footprints(self, target: Projection) -> None:
        """Split the map into windows, and record the extent and the check points of each in the `target` CRS."""
        size, margin = (512, 0) if find_map_projection(self.layout) else (256, 1)  # a swath's windows overlap: no seams
        unlocated_count = 0
        with open_map(self.source, self.name) as reader:
            for inner in self.layout.iter_windows(size, size):
                window = pad_window(inner, margin, self.layout)
                pixels = get_pixels(reader, window, target.ellipsoid)
                is_valid, areas = mark_valid_pixels(reader, window), pixels.compute_areas()
                is_valid &= _mark_window(inner, window)
                unlocated_count += int(np.count_nonzero(is_valid & np.isnan(areas)))
                if np.isfinite(areas).any():
                    valid_areas = np.where(is_valid & np.isfinite(areas), areas, 0)
                    check_points = self._project(pixels, *_sample_by_area(valid_areas), target)
                    extent = self._measure_extent(pixels, target)
                    self.footprints.append(Footprint(window, *extent, float(valid_areas.sum()), check_points))
        if not self.footprints:
            raise InputError(f"{self.name} has no usable latitudes and longitudes. Omit it.")
        if unlocated_count:
            logger.warning(
                "%s has %d pixels with a value but no position, which are omitted.", self.name, unlocated_count
            )
        is_projected = [np.isfinite(footprint.check_points[0]) for footprint in self.footprints]
        self._check_retained(is_projected, "lies outside the projection. Give a `crs=` that covers it")
        self.footprints = [footprint for footprint in self.footprints if footprint.resolution > 0]
        if not self.footprints:
            raise InputError(f"{self.name} lies outside the projection. Give a `crs=` that covers it.")

    def has_overlap(self, tile: GridPixels) -> bool:
        """Whether the bounds of any footprint overlap the `tile`."""
        return any(_intersect_tile(footprint.bounds, tile) for footprint in self.footprints)

    def iter_patches(self, tile: GridPixels, *, verify: bool = False) -> Iterator[Patch]:
        """Yield the map's pixels at the `tile`'s pixel centres. With `verify`, mark the check points that it covers."""
        overlapping = [(item, part) for item in self.footprints if (part := _intersect_tile(item.bounds, tile))]
        if not overlapping:
            return
        is_covered, has_data = np.zeros((2, tile.shape[0] * tile.shape[1]), bool)
        with open_map(self.source, self.name) as reader:
            for footprint, part in overlapping:
                lines, samples = np.ogrid[part]
                pixels = get_pixels(reader, footprint.window, tile.projection.ellipsoid)
                indices = self._locate(pixels, tile, lines, samples)
                tile_indices, indices = (lines * tile.shape[1] + samples)[indices >= 0], indices[indices >= 0]
                flags = reader.read_flags(footprint.window).take(indices)
                # A map that shows some ground twice counts once there, and its fill never hides its data.
                is_new = (flags & NO_DATA == 0) & ~has_data[tile_indices]
                is_covered[tile_indices] = has_data[tile_indices[is_new]] = True
                if is_new.any():
                    yield Patch(tile_indices[is_new], reader, footprint.window, indices[is_new], flags[is_new])
        offsets = _NEIGHBOURHOOD * np.reshape([tile.grid.a, tile.grid.e], (2, 1, 1))
        for footprint, _ in overlapping if verify else ():
            neighbours = tile.locate_xy(footprint.check_points[:, None] + offsets)
            footprint.is_covered |= (is_covered[neighbours] & (neighbours >= 0)).any(axis=0)

    def check_coverage(self) -> None:
        """Raise an InputError if the finished mosaic lacks part of this map."""
        is_covered = [footprint.is_covered for footprint in self.footprints]
        self._check_retained(is_covered, "falls between the mosaic's pixels. Give a finer `resolution=`")

    def _check_retained(self, masks: Sequence[np.ndarray], problem: str) -> None:
        """Raise an InputError unless the check points in each footprint's mask represent nearly all the valid area."""
        areas = np.array([footprint.valid_area for footprint in self.footprints])
        lost_area = areas @ [np.count_nonzero(~mask) / _CHECK_POINT_COUNT for mask in masks]
        if lost_area > _MAX_LOST_FRACTION * areas.sum():
            percentage = 100 * lost_area / areas.sum()
            raise InputError(f"{percentage:.0f} % of the valid area of {self.name} {problem}, or omit the map.")

    def _project(self, pixels: Pixels, lines: np.ndarray, samples: np.ndarray, target: Projection) -> np.ndarray:
        """Return the mosaic's x and y at positions in a window."""
        if self.is_native and isinstance(pixels, GridPixels):
            return pixels.to_xy(lines, samples)
        return target.from_lonlat(pixels.to_lonlat(lines, samples))

    def _locate(self, pixels: Pixels, tile: GridPixels, lines: np.ndarray, samples: np.ndarray) -> np.ndarray:
        """Return the flat index of a window's pixel, or -1, at positions in a tile."""
        if self.is_native and isinstance(pixels, GridPixels):
            return pixels.locate_xy(tile.to_xy(lines, samples))
        return pixels.locate_lonlat(tile.projection.to_unique_lonlat(tile.to_xy(lines, samples), tolerance=tile.grid.a))

    def _measure_extent(self, pixels: Pixels, target: Projection) -> tuple[np.ndarray, float]:
        """Return a window's left, bottom, right and top in the mosaic's CRS, and its pixels' median least width."""

        def project_corners(lines: np.ndarray, samples: np.ndarray) -> np.ndarray:
            lines, samples = np.broadcast_arrays(lines[:, None] + _CORNERS[0], samples + _CORNERS[1])
            return self._project(pixels, lines, samples, target)

        corners = project_corners(*make_lattice(pixels.shape))
        strides = np.hypot(*np.concatenate([np.diff(corners, axis=axis).reshape(2, -1) for axis in (2, 3)], axis=1))
        if not (strides.size and strides.max() < 8 * np.median(strides)):  # a seam, a pole or missing positions
            corners = project_corners(*map(np.arange, pixels.shape))
        complete = corners[:, :, np.isfinite(corners).all(axis=(0, 1))]
        if not complete.size:
            return np.full(4, np.nan), np.nan
        # Some projections map a pole to a line, and the pixel that contains the pole extends along all of it.
        poles = [] if self.is_native else [pole for pole in _POLES if pixels.locate_lonlat(pole[:, :1]) >= 0]
        points = np.hstack([corners.reshape(2, -1), *map(target.from_lonlat, poles)])
        (across_x, along_x), (across_y, along_y) = sides = complete[:, 1:3] - complete[:, :1]
        width = np.median(abs(across_x * along_y - across_y * along_x) / np.hypot(*sides).max(axis=0))
        return np.concatenate([np.nanmin(points, axis=1), np.nanmax(points, axis=1)]), float(width)


def mark_valid_pixels(reader: Map, window: Window) -> np.ndarray:
    """Mark the pixels that have data and are not foreign."""
    return reader.read_classification(window)[0] & (NO_DATA | OUT_OF_DISTRIBUTION) == 0


def _mark_window(inner: Window, outer: Window) -> np.ndarray:
    """Mark the pixels of the `outer` window that lie in the `inner` one."""
    lines, samples = np.ogrid[outer]
    return (inner[0].start <= lines) & (lines < inner[0].stop) & (inner[1].start <= samples) & (samples < inner[1].stop)


def _sample_by_area(areas: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the lines and samples of a stratified sample of pixels, drawn in proportion to their `areas`."""
    cumulative = areas.cumsum()
    fractions = (
        np.arange(_CHECK_POINT_COUNT) + np.random.default_rng(0).random(_CHECK_POINT_COUNT)
    ) / _CHECK_POINT_COUNT
    return np.divmod(cumulative.searchsorted(fractions * cumulative[-1]), areas.shape[1])


def _intersect_tile(bounds: np.ndarray, tile: GridPixels) -> Window | None:
    """Return the part of a tile within some `bounds`, with a margin for the curvature of their sides."""
    left, bottom, right, top = bounds.tolist()
    first_line, last_line = ((y - tile.grid.f) / tile.grid.e for y in (top, bottom))
    first_sample, last_sample = ((x - tile.grid.c) / tile.grid.a for x in (left, right))
    margin = 2 + 0.02 * max(last_line - first_line, last_sample - first_sample)
    lines = slice(max(0, int(first_line - margin)), min(tile.shape[0], int(last_line + margin)))
    samples = slice(max(0, int(first_sample - margin)), min(tile.shape[1], int(last_sample + margin)))
    return (lines, samples) if lines.start < lines.stop and samples.start < samples.stop else None
