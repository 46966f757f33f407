"""The geometry of a window of a map: each pixel's position and area, and the pixel that contains a point."""

from __future__ import annotations

from typing import NoReturn

import numpy as np
from affine import Affine

from grsir.core.body import resolve_body
from grsir.core.cube import Window
from grsir.core.errors import InputError
from grsir.geo.coarse import compute_swath_centres
from grsir.geo.projections import Ellipsoid, Projection, get_projection
from grsir.io.maps.files import Map
from grsir.io.maps.layout import MapLayout

# Distances between a swath's pixels, as multiples of the median one.
_GAP_RATIO = 1.6  # one omitted scan makes it 2
_MAX_STEP_RATIO = 4  # toward a limb, a step is at most 3.7 times the third before it
_OUTLIER_RATIO = 50  # the limb of a disc 2,000 pixels across makes it 45
_MAX_INTERPOLATED_ARC = 0.02  # radians of arc over which a pixel's area is linear to about one part in 10,000
_MARGIN = 8  # pixels read around a window, to measure those on its edge
_QUADRANT_CENTRES = 0.25 * np.array([[-1, -1, 1, 1], [-1, 1, -1, 1]])[:, :, None]  # line and sample offsets


class GridPixels:
    """A window of a projected map. Lines and samples count from the centre of its first pixel."""

    def __init__(self, layout: MapLayout, window: Window) -> None:
        assert layout.grid and layout.grid.crs_wkt
        self.grid = layout.grid.shift_origin(window[0].start, window[1].start).transform
        self.projection, self.shape = get_projection(layout.grid.crs_wkt), get_window_shape(window)

    def to_xy(self, lines: np.ndarray, samples: np.ndarray) -> np.ndarray:
        """Return x and y at positions in the window."""
        return apply_grid_transform(self.grid, lines + 0.5, samples + 0.5)

    def to_lonlat(self, lines: np.ndarray, samples: np.ndarray) -> np.ndarray:
        """Return longitude and latitude at positions in the window."""
        return self.projection.to_lonlat(self.to_xy(lines, samples))

    def compute_areas(self) -> np.ndarray:
        """Return each pixel's area in square metres, or NaN where it is off the body."""
        # Area changes slowly over the ground, so where pixels are small it is interpolated between a few.
        lines, samples = make_lattice(self.shape, nodes=17)
        nodes = self.projection.ellipsoid.to_cartesian(self.to_lonlat(lines[:, None], samples))
        spacings = np.concatenate([_compute_norms(np.diff(nodes, axis=axis)).ravel() for axis in (1, 2)])
        areas = self._measure_squares(lines[:, None], samples)
        if (spacings < _MAX_INTERPOLATED_ARC * self.projection.ellipsoid.equatorial).all() and np.isfinite(areas).all():
            return _build_interpolation_matrix(lines) @ areas @ _build_interpolation_matrix(samples).T
        areas = self._measure_squares(np.arange(self.shape[0])[:, None], np.arange(self.shape[1]))
        # A pixel that a pole or a limb cuts short has the area of those of its quarters that are on the body.
        lines, samples = np.nonzero(np.isnan(areas))
        lines, samples = np.compress(np.isfinite(self.to_lonlat(lines, samples)[0]), [lines, samples], axis=1)
        areas[lines, samples] = np.nansum(
            self._measure_squares(lines + _QUADRANT_CENTRES[0], samples + _QUADRANT_CENTRES[1], side=0.5), axis=0
        )
        return areas

    def _measure_squares(self, lines: np.ndarray, samples: np.ndarray, side: float = 1) -> np.ndarray:
        """Return the areas of squares `side` pixels wide, measured at their middle: corners may be off the body."""
        top, bottom, left, right = (
            self.projection.ellipsoid.to_cartesian(self.to_lonlat(lines + down * side, samples + across * side))
            for down, across in [(-0.25, 0), (0.25, 0), (0, -0.25), (0, 0.25)]
        )
        return 4 * _compute_parallelogram_areas(bottom - top, right - left)

    def locate_xy(self, points: np.ndarray) -> np.ndarray:
        """Return the flat index of the pixel at each point of the map's own CRS, or -1."""
        samples, lines = np.floor(apply_grid_transform(~self.grid, points[1], points[0]))
        is_inside = (lines >= 0) & (lines < self.shape[0]) & (samples >= 0) & (samples < self.shape[1])
        return np.where(is_inside, lines * self.shape[1] + samples, -1).astype(int)

    def locate_lonlat(self, lonlat: np.ndarray) -> np.ndarray:
        """Return the flat index of the pixel at each position, or -1. The map may extend past the seam."""
        lines, samples = make_lattice(self.shape)
        lon = self.to_lonlat(*np.meshgrid([-0.499, *lines + 0.499], [-0.499, *samples + 0.499]))[0]
        indices = np.full(lonlat.shape[1:], -1)
        for turns in sorted(np.unique((lon[np.isfinite(lon)] + 180) // 360), key=abs):
            missing = indices < 0
            indices[missing] = self.locate_xy(self.projection.from_lonlat(lonlat[:, missing], int(turns)))
        return indices


class SwathPixels:
    """A window of a swath. A pixel is the parallelogram that the steps to its neighbours span, around its centre."""

    def __init__(self, reader: Map, ellipsoid: Ellipsoid, window: Window) -> None:
        self.ellipsoid, self.shape = ellipsoid, get_window_shape(window)
        padded = pad_window(window, _MARGIN, reader.layout)
        lines, samples = (slice(w.start - r.start, w.stop - r.start) for w, r in zip(window, padded, strict=True))
        inner = np.s_[..., lines, samples]
        centres = compute_swath_centres(read_swath_lonlat(reader, padded), ellipsoid)
        centres[:, _mark_outliers(centres) | _mark_outliers(centres.mT).T] = np.nan
        (along, joined_along), (across, joined_across) = _compute_extents(centres), _compute_extents(centres.mT)
        self.along, self.across = along[inner].copy(), across.mT[inner].copy()  # contiguous, for fast indexing
        self.centres = np.where(np.isfinite(self.along + self.across), centres[inner], np.nan)
        # Whether a neighbour adjoins each pixel: (along or across, before or after, line, sample).
        self.joined = np.array([joined_along, joined_across.mT])[inner]
        self.joined[0, 0, 0] = self.joined[0, 1, -1] = self.joined[1, 0, :, 0] = self.joined[1, 1, :, -1] = False

    def to_lonlat(self, lines: np.ndarray, samples: np.ndarray) -> np.ndarray:
        """Return longitude and latitude at positions in the window."""
        line, sample = np.rint(lines).astype(int), np.rint(samples).astype(int)
        centre, along, across = (
            _take_pixels(v, line * self.shape[1] + sample) for v in (self.centres, self.along, self.across)
        )
        return self.ellipsoid.to_lonlat(centre + (lines - line) * along + (samples - sample) * across)

    def compute_areas(self) -> np.ndarray:
        """Return each pixel's area in square metres, or NaN where it has no position."""
        return np.where(np.isfinite(self.centres[0]), _compute_parallelogram_areas(self.along, self.across), np.nan)

    def locate_lonlat(self, lonlat: np.ndarray) -> np.ndarray:
        """Return the flat index of the pixel at each longitude and latitude, or -1."""
        from scipy.spatial import KDTree  # slow to import, and only mosaics of swaths need it

        indices, valid = np.full(lonlat.shape[1:], -1), np.flatnonzero(np.isfinite(self.centres[0]))
        centres, points = _take_pixels(self.centres, valid), self.ellipsoid.to_cartesian(lonlat.reshape(2, -1))
        max_distance = np.nanmax(_compute_norms(self.along) + _compute_norms(self.across))
        low, high = centres.min(axis=1, keepdims=True) - max_distance, centres.max(axis=1, keepdims=True) + max_distance
        if not (candidates := np.flatnonzero(((low < points) & (points < high)).all(axis=0))).size:
            return indices
        tree = KDTree(centres.T, leafsize=32, balanced_tree=False, compact_nodes=False)
        distance, nearest = tree.query(points.T[candidates], distance_upper_bound=max_distance)
        is_near = np.isfinite(distance)
        pixels, offsets = self._refine_nearest(valid[nearest[is_near]], points.take(candidates[is_near], axis=1))
        # A pixel ends at half a step, except toward a neighbour, so that uneven scans leave no holes.
        before, after = _take_pixels(self.joined, pixels).swapaxes(0, 1)
        is_inside = (np.abs(offsets) <= np.where(np.where(offsets < 0, before, after), 1, 0.5)).all(axis=0)
        indices.flat[candidates[is_near][is_inside]] = pixels[is_inside]
        return indices

    def _refine_nearest(self, pixels: np.ndarray, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Where pixels are skewed, the nearest centre is not always that of the containing pixel. Move to that one."""
        offsets = self._compute_offsets(pixels, points)
        misplaced = np.flatnonzero(np.abs(offsets).max(axis=0) > 0.5)
        steps = np.rint(offsets[:, misplaced]).astype(int) + np.unravel_index(pixels[misplaced], self.shape)
        neighbours = np.ravel_multi_index(tuple(steps), self.shape, mode="clip")
        neighbour_offsets = self._compute_offsets(neighbours, points[:, misplaced])
        is_closer = np.abs(neighbour_offsets).max(axis=0) < np.abs(offsets[:, misplaced]).max(axis=0)
        pixels[misplaced[is_closer]], offsets[:, misplaced[is_closer]] = (
            neighbours[is_closer],
            neighbour_offsets[:, is_closer],
        )
        return pixels, offsets

    def _compute_offsets(self, pixels: np.ndarray, points: np.ndarray) -> np.ndarray:
        """Return how many lines and samples each point is from its pixel's centre."""
        along, across = _take_pixels(self.along, pixels), _take_pixels(self.across, pixels)
        displacement = points - _take_pixels(self.centres, pixels)
        # The least-squares solution of: lines * along + samples * across = displacement.
        aa, ab, bb = _compute_dots(along, along), _compute_dots(along, across), _compute_dots(across, across)
        ad, bd = _compute_dots(along, displacement), _compute_dots(across, displacement)
        with np.errstate(invalid="ignore", divide="ignore"):
            return np.array([bb * ad - ab * bd, aa * bd - ab * ad]) / (aa * bb - ab**2)


Pixels = GridPixels | SwathPixels


def read_swath_lonlat(reader: Map, window: Window) -> np.ndarray:
    """Return a swath's longitudes and latitudes, with NaN for the impossible ones and the zeros of dropped scans."""
    names = (str(reader.layout.find_layer_name(role)) for role in ("longitude", "latitude"))
    lonlat = np.array([reader.read(name, window) for name in names], float)
    is_zero = (lonlat == 0).all(axis=0)
    is_valid = (np.abs(lonlat[0]) <= 720) & (np.abs(lonlat[1]) <= 90)
    return np.where(is_valid & ~(is_zero & (is_zero.sum() > 1)), lonlat, np.nan)  # one pixel may really lie there


def _mark_outliers(centres: np.ndarray) -> np.ndarray:
    """Mark the pixels that have no plausible step to the line before or after: their positions are invalid."""
    lengths = np.pad(_compute_norms(np.diff(centres, axis=1)), [(1, 1), (0, 0)], constant_values=np.nan)
    is_plausible = (lengths > 0) & (lengths < _OUTLIER_RATIO * _compute_median_step(lengths))
    return ~(is_plausible[:-1] | is_plausible[1:]) & np.isfinite(np.fmax(lengths[:-1], lengths[1:]))


def _compute_extents(centres: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each pixel's extent from line to line, as a vector, and whether the lines before and after adjoin it.

    The extent is the mean of the nearest steps on either side that are not gaps, so no pixel stretches over a gap.
    """
    following, line_offsets = _fill_backward(centres[:, 1:])
    steps = (following - centres[:, :-1]) / (1 + line_offsets)
    steps[:, ~_mark_regular_steps(_compute_norms(steps))] = np.nan
    steps = np.pad(steps, [(0, 0), (1, 1), (0, 0)], mode="edge")
    before, after = _fill_backward(steps[:, -2::-1])[0][:, ::-1], _fill_backward(steps[:, 1:])[0]
    sides = (np.fmin(before, after) + np.fmax(before, after)) / 2  # their mean, or the one that is known
    joined = np.isfinite(steps[0]) & np.pad(line_offsets == 0, [(1, 1), (0, 0)])
    return sides, np.array([joined[:-1], joined[1:]])


def _mark_regular_steps(lengths: np.ndarray) -> np.ndarray:
    """Mark the steps that are not gaps: much longer than the median, and than the least of three on each side."""
    padded, count = np.pad(lengths, [(3, 3), (0, 0)], mode="edge"), len(lengths)
    padded[:3] *= 0  # at the swath's end, one side decides; sky stays NaN
    padded[-3:] *= 0
    before, after = (np.fmin.reduce([padded[n : n + count] for n in side]) for side in ((0, 1, 2), (4, 5, 6)))
    median_step = _compute_median_step(lengths)
    # Scans are omitted whole. The last step toward a limb has no step after it, so it is never taken for a gap.
    ratio = lengths / np.maximum(np.maximum(before, after), median_step)
    is_omitted = (ratio > _GAP_RATIO).sum(axis=1, keepdims=True) > np.isfinite(lengths).sum(axis=1, keepdims=True) / 2
    return (lengths < _MAX_STEP_RATIO * np.fmax(np.fmax(before, after), median_step)) & ~is_omitted


def _fill_backward(vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Replace each NaN vector by the next finite one in its column, if any, and return the offset in lines."""
    if np.isfinite(vectors[0]).all():  # the common case
        return vectors, np.zeros(vectors.shape[1:], int)
    line, sample = np.arange(vectors.shape[1])[:, None], np.arange(vectors.shape[2])
    next_lines = np.minimum.accumulate(np.where(np.isfinite(vectors[0]), line, len(line) - 1)[::-1])[::-1]
    return _take_pixels(vectors, next_lines * sample.size + sample), next_lines - line


def _take_pixels(images: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    """Return the values at some pixels, by flat index, of images indexed (..., line, sample)."""
    return images.reshape(*images.shape[:-2], -1).take(pixels, axis=-1)


def _build_interpolation_matrix(nodes: np.ndarray) -> np.ndarray:
    """Return the matrix that interpolates values at the `nodes` linearly to every integer up to the last."""
    return np.array([np.interp(np.arange(nodes[-1] + 1), nodes, unit) for unit in np.eye(len(nodes))]).T


def _compute_median_step(lengths: np.ndarray) -> float:
    nonzero = lengths[lengths > 0]
    return float(np.median(nonzero)) if nonzero.size else np.nan


def _compute_dots(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.einsum("i...,i...->...", first, second)


def _compute_norms(vectors: np.ndarray) -> np.ndarray:
    return np.sqrt(_compute_dots(vectors, vectors))


def _compute_parallelogram_areas(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return _compute_norms(np.cross(first, second, axis=0))


def find_map_projection(layout: MapLayout) -> Projection | None:
    """Return the Projection of a map's CRS. A local CRS, as of a laboratory bench, is on no body and gives None."""
    wkt = layout.grid.crs_wkt if layout.grid else None
    return get_projection(wkt) if wkt and not wkt.startswith("LOCAL_CS") else None


def is_georeferenced(layout: MapLayout) -> bool:
    """Whether the map has a CRS, or a latitude and longitude for each pixel."""
    is_swath = (
        layout.find_layer_name("latitude")
        and layout.find_layer_name("longitude")
        and min(layout.lines, layout.samples) > 1
    )
    return bool(find_map_projection(layout) or is_swath)


def get_map_body(reader: Map, requested: str | None) -> str | None:
    """Return the body of a map's CRS or, for a swath, the `requested` or stored one. It must be georeferenced."""
    if not is_georeferenced(reader.layout):
        raise InputError(
            f"{reader.name} has neither a CRS nor latitudes and longitudes over two lines and samples or more. "
            "Map its cube again with `geometry=`."
        )
    if projection := find_map_projection(reader.layout):
        if requested and projection.body not in (resolve_body(requested), None):
            raise InputError(
                f"The CRS of {reader.name} is on {projection.body}, not {requested}. Omit the map, or `body=`."
            )
        return projection.body
    return resolve_body(name) if (name := requested or reader.layout.body) else None


def raise_missing_body(name: object) -> NoReturn:
    """Raise the error for a swath, called `name`, that has no body."""
    raise InputError(f'{name} does not record its body. Give one, as in `body="Mars"` or `body="Earth"`.')


def get_pixels(reader: Map, window: Window, ellipsoid: Ellipsoid) -> Pixels:
    """Return the pixels of a `window`. `ellipsoid` is that of a swath's positions; a CRS has its own."""
    return (
        GridPixels(reader.layout, window)
        if find_map_projection(reader.layout)
        else SwathPixels(reader, ellipsoid, window)
    )


def apply_grid_transform(grid: Affine, lines: np.ndarray, samples: np.ndarray) -> np.ndarray:
    """Return x and y at positions in an image, where a pixel's corner has integer coordinates."""
    return np.array([grid.c + grid.a * samples + grid.b * lines, grid.f + grid.d * samples + grid.e * lines])


def make_lattice(shape: tuple[int, int], nodes: int = 33) -> list[np.ndarray]:
    """Return up to `nodes` evenly spaced lines and samples, from the first to the last."""
    return [np.linspace(0, size - 1, min(size, nodes)).round().astype(int) for size in shape]


def pad_window(window: Window, margin: int, layout: MapLayout) -> Window:
    """Return the `window` with a `margin` of pixels, clipped to the map."""
    sizes = layout.lines, layout.samples
    lines, samples = (
        slice(max(w.start - margin, 0), min(w.stop + margin, n)) for w, n in zip(window, sizes, strict=True)
    )
    return lines, samples


def get_window_shape(window: Window) -> tuple[int, int]:
    """Return how many lines and samples a `window` has."""
    return window[0].stop - window[0].start, window[1].stop - window[1].start
