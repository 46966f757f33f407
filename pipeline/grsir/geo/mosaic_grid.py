"""Choosing the CRS and the pixel grid of a mosaic."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from affine import Affine

from grsir.core.cube import Grid
from grsir.core.errors import InputError
from grsir.geo.footprints import MosaicInput, mark_valid_pixels
from grsir.geo.pixels import GridPixels, find_map_projection, make_lattice, raise_missing_body, read_swath_lonlat
from grsir.geo.projections import Projection, choose_default_crs, resolve_output_projection
from grsir.io.maps.files import open_map
from grsir.io.maps.layout import MapLayout

MAX_PIXELS = 10**9
# Nearest-neighbour resampling aliases where a map's edges or gaps run along the mosaic's rows. The error in area
# averages to zero over the position of the grid's origin, so some of these origins, in pixels, give a small one.
_ORIGINS = (
    (0, 0),
    (0.5, 0.5),
    (0.25, 0.75),
    (0.75, 0.25),
    (0.125, 0.375),
    (0.375, 0.125),
    (0.625, 0.875),
    (0.875, 0.625),
)
_AREA_TOLERANCE = 0.01
# The error falls as the inverse of a map's width, so larger inputs are not worth the extra passes.
_MAX_ALIASED_INPUT_PIXELS, _MAX_ALIASED_MOSAIC_PIXELS = 2**16, 2**20
TILE_SHAPE = 128, 2048  # whole lines are the fastest to write, and a swath's geometry is computed again for each tile


def choose_projection(inputs: Sequence[MosaicInput], crs: Any) -> Projection:
    """Return the mosaic's projection: that of `crs`, of the first projected map, or one that suits the swaths."""
    target = resolve_output_projection(crs or _choose_crs(inputs))
    for item in inputs:  # a swath that records no body is taken to be of the mosaic's
        projection = find_map_projection(item.layout)
        has_other_radius = (
            projection and not item.body and not projection.ellipsoid.has_similar_radius(target.ellipsoid)
        )
        if has_other_radius or item.body not in (target.body, None):
            raise InputError(
                f"{item.name} is of {item.body or 'an unknown body'}, but the mosaic's CRS is on "
                f"{target.body or 'another'}. Combine maps of one body, in a CRS on its planet or moon."
                + ("" if projection else " If the swath's body is wrong, give `body=`.")
            )
    return target


def _choose_crs(inputs: Sequence[MosaicInput]) -> str:
    if projection := next(filter(None, (find_map_projection(item.layout) for item in inputs)), None):
        return projection.wkt
    body = next(filter(None, (item.body for item in inputs)), None) or raise_missing_body(inputs[0].name)
    lonlat = np.hstack([_sample_positions(item) for item in inputs])
    return choose_default_crs(body, lonlat if lonlat.size else np.zeros((2, 1)))


def _sample_positions(swath: MosaicInput) -> np.ndarray:
    """Return a few hundred of a swath's valid longitudes and latitudes, however few of its pixels have one."""
    with open_map(swath.source, swath.name) as reader:
        blocks = (read_swath_lonlat(reader, window) for window in reader.layout.iter_windows(1024, 1024))
        valid = (lonlat[:, np.isfinite(lonlat[0])] for lonlat in blocks)
        # An odd stride does not stay in one column.
        return np.hstack([lonlat[:, :: 1 + 2 * (lonlat.shape[1] // 512)] for lonlat in valid])


def build_grid(inputs: Sequence[MosaicInput], target: Projection, resolution: float | None) -> MapLayout:
    """Compute the footprints of the `inputs`, and return a layout with no layers whose north-up grid covers them.

    By default it is aligned with the finest map if it can be, so that maps on one grid are not resampled.
    """
    _mark_native(inputs, target)
    for item in inputs:
        item.compute_footprints(target)
    if resolution is not None:
        return _build_covering_grid(inputs, target, (resolution, resolution), (0, 0))
    finest = min(inputs, key=lambda item: item.resolution)
    if finest.has_crs(target):
        grid = GridPixels(finest.layout, finest.layout.full_window).grid
        if grid.b == grid.d == 0:
            return _build_covering_grid(inputs, target, (abs(grid.a), abs(grid.e)), (grid.c, grid.f))
    return _build_least_aliased_grid(inputs, target, finest.resolution)


def _mark_native(inputs: Sequence[MosaicInput], target: Projection) -> None:
    """Mark the maps that keep their x and y: those in the `target` CRS, unless they extend past its seam.

    Maps that all lie within 180 degrees of longitude may extend past it, since no ground can then appear twice.
    """
    longitudes = []
    for item in inputs:
        if item.has_crs(target):
            pixels = GridPixels(item.layout, item.layout.full_window)
            points = pixels.to_xy(*np.meshgrid(*make_lattice(pixels.shape)))
            lon = target.to_lonlat(points)[0]
            unique_lon = target.to_unique_lonlat(points, abs(pixels.grid.determinant) ** 0.5)[0]
            item.is_native = bool((np.isnan(lon) == np.isnan(unique_lon)).all())
            longitudes.append(lon[np.isfinite(lon)])
    if len(longitudes) == len(inputs) and (lon := np.concatenate(longitudes)).size:
        for item in inputs:
            item.is_native |= len(inputs) == 1 or bool(np.ptp(lon) <= 180)


def _build_covering_grid(
    inputs: Sequence[MosaicInput], target: Projection, pixel_size: tuple[float, float], origin: tuple[float, float]
) -> MapLayout:
    """Return the smallest grid that covers the footprints, among those with a pixel's corner at the `origin`."""
    (width, height), (x, y) = pixel_size, origin
    bounds = np.array([footprint.bounds for item in inputs for footprint in item.footprints])
    cells = (bounds - [x, y, x, y]) / [width, height, width, height]
    (left, bottom), (right, top) = np.floor(cells[:, :2].min(axis=0) + 0.01), np.ceil(cells[:, 2:].max(axis=0) - 0.01)
    lines, samples = max(1, top - bottom), max(1, right - left)
    if lines * samples > MAX_PIXELS:
        raise InputError(
            f"At a resolution of {width:g} the mosaic would have {lines:.0f} x {samples:.0f} pixels, and the limit is "
            f"{MAX_PIXELS:,}. Give a coarser `resolution=`, in the CRS's unit ({target.crs.axis_info[0].unit_name})."
        )
    transform = Affine(width, 0, x + left * width, 0, -height, y + top * height)
    return MapLayout(int(lines), int(samples), [], Grid(transform, target.wkt), body=target.body)


def _build_least_aliased_grid(inputs: Sequence[MosaicInput], target: Projection, size: float) -> MapLayout:
    """Return the first grid, among those at the `_ORIGINS`, that conserves the valid area, or else the best."""
    input_pixel_count = sum(item.layout.lines * item.layout.samples for item in inputs)
    trials = []
    for x, y in _ORIGINS:
        layout = _build_covering_grid(inputs, target, (size, size), (x * size, y * size))
        if input_pixel_count > _MAX_ALIASED_INPUT_PIXELS or layout.lines * layout.samples > _MAX_ALIASED_MOSAIC_PIXELS:
            return layout
        if (error := _measure_area_error(inputs, layout)) <= _AREA_TOLERANCE:
            return layout
        trials.append((error, layout))
    return min(trials, key=lambda trial: trial[0])[1]


def _measure_area_error(inputs: Sequence[MosaicInput], layout: MapLayout) -> float:
    """Return the absolute changes that resampling makes to each map's valid area, as a fraction of their total."""
    expected, resampled = np.array([item.valid_area for item in inputs]), np.zeros(len(inputs))
    for window in layout.iter_windows(*TILE_SHAPE):
        tile = GridPixels(layout, window)
        indices = [index for index, item in enumerate(inputs) if item.has_overlap(tile)]
        areas = np.nan_to_num(tile.compute_areas()).ravel() if indices else np.empty(0)
        for index in indices:
            for patch in inputs[index].iter_patches(tile):
                is_valid = mark_valid_pixels(patch.reader, patch.window).take(patch.window_indices)
                resampled[index] += areas[patch.tile_indices[is_valid]].sum()
    return float(np.abs(resampled - expected).sum() / (expected.sum() or 1))
