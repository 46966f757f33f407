"""A subsampled read of a map, and its position on an Axes."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.image import AxesImage
from matplotlib.ticker import MaxNLocator
from matplotlib.transforms import Affine2D

from grsir.core.cube import Window
from grsir.core.errors import InputError
from grsir.core.flags import NO_DATA
from grsir.figures.graticule import draw_graticule, draw_projected_graticule
from grsir.geo.pixels import apply_grid_transform, find_map_projection, is_georeferenced, read_swath_lonlat
from grsir.geo.projections import Ellipsoid, Projection
from grsir.io.maps.files import Map, MapSource, open_map
from grsir.io.maps.layout import Layer, MapLayout

MAX_PIXELS_ACROSS = 1000
_AUXILIARY_ROLES = ("terrain", "reduced_chi2", "misfit", "disagreement")
_MAX_ELONGATION = 3  # a longer swath is stretched to keep it readable
_GRATICULE_NODES = 150


@dataclass(frozen=True, eq=False)
class Preview:
    """Every n-th pixel of one layer, with its interval, its flags, and the map's layers of `_AUXILIARY_ROLES`."""

    name: str
    layout: MapLayout
    layer: Layer
    value: np.ndarray
    interval: np.ndarray | None
    flags: np.ndarray  # as from `Map.read_classification`
    terrain_codes: np.ndarray
    lonlat: np.ndarray | None
    auxiliary: dict[str, np.ndarray]  # by role
    fixed_aspect: float | None = None  # if its panel must have the shape of others

    def select_role(self, role: str) -> Preview:
        """Return the preview of the map's layer that has this `role`."""
        if role not in self.auxiliary:
            raise InputError(f"{self.name} has no {role} layer. Map its cube again, with a model that gives one.")
        layer = self.layout.get_layer(str(self.layout.find_layer_name(role)))
        return replace(self, layer=layer, value=self.auxiliary[role], interval=None)

    def read_parameter(self, reader: Map, name: str) -> Preview:
        """Return the preview of another parameter of the same map, without reading its shared layers again."""
        layer = reader.get_parameter(name)
        value, interval = _read_layer(reader, layer)
        return replace(self, layer=layer, value=value, interval=interval)

    @property
    def aspect(self) -> float:
        """The height of its panel over the width."""
        width, height = np.ptp(self._corners, axis=1)
        natural_aspect = height / width * self._ground_aspect
        return self.fixed_aspect or float(np.clip(natural_aspect, 1 / _MAX_ELONGATION, _MAX_ELONGATION))

    @property
    def _projection(self) -> Projection | None:
        try:
            return find_map_projection(self.layout)
        except InputError:  # longitudes that run west get no graticule, but the map can still be drawn
            return None

    @cached_property
    def _corners(self) -> np.ndarray:
        """The x and y of the view's corners. A swath's view excludes the sky around a body."""
        shape = np.array([[self.layout.lines], [self.layout.samples]])
        bounds = np.array([[0, 1], [0, 1]]) * shape
        if self.lonlat is not None:
            visible = np.array(np.nonzero(np.isfinite(self.lonlat[0]) | np.isfinite(self.value)))
            cells = np.column_stack([visible.min(axis=1) - 1, visible.max(axis=1) + 2])
            bounds = np.clip(cells * shape / np.reshape(self.value.shape, (2, 1)), 0, shape)
        lines, samples = np.meshgrid(*bounds)
        grid = self.layout.grid
        return np.reshape(apply_grid_transform(grid.transform, lines, samples) if grid else [samples, lines], (2, 4))

    @cached_property
    def _ground_aspect(self) -> float:
        """The ground length of a unit of y over that of a unit of x."""
        if self.lonlat is not None:
            # The shortest steps are those seen from above, so a disc is round whatever the shape of its pixels.
            points = Ellipsoid(1, 1).to_cartesian(self.lonlat)
            steps = [np.linalg.norm(np.diff(points, axis=axis), axis=0) for axis in (1, 2)]
            if all((lengths > 0).any() for lengths in steps):
                along, across = (np.percentile(lengths[lengths > 0], 10) for lengths in steps)
                lines, samples = self.value.shape
                return float(along * lines / self.layout.lines / (across * samples / self.layout.samples))
        projection = self._projection
        return 1 / np.cos(np.radians(self._corners[1].mean())) if projection and projection.crs.is_geographic else 1.0

    def draw_image(self, ax: Axes, values: np.ndarray, **style: Any) -> AxesImage:
        """Draw an array of the preview's shape in the map's coordinates."""
        extent = (0, self.layout.samples, self.layout.lines, 0)
        image = ax.imshow(values, extent=extent, origin="upper", interpolation="nearest", aspect="auto", **style)
        if self.layout.grid:
            image.set_transform(Affine2D(np.reshape(tuple(self.layout.grid.transform), (3, 3))) + ax.transData)
        return image

    def draw_frame(self, ax: Axes) -> None:
        """Set the limits and the labels of the Axes, and draw the graticule."""
        (left, bottom), (right, top) = self._corners.min(axis=1), self._corners.max(axis=1)
        ax.tick_params(labelsize=8)
        ax.set_box_aspect(self.aspect)
        if self.layout.grid is None:
            ax.set(xlim=(left, right), ylim=(top, bottom), xlabel="sample", ylabel="line")
            for axis in (ax.xaxis, ax.yaxis):
                axis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
            self._draw_swath_graticule(ax)
            return
        half_width = max(right - left, (top - bottom) * self._ground_aspect / self.aspect) / 2
        half_height = half_width * self.aspect / self._ground_aspect
        x, y = (left + right) / 2, (bottom + top) / 2
        ax.set(xlim=(x - half_width, x + half_width), ylim=(y - half_height, y + half_height))
        if projection := self._projection:
            draw_projected_graticule(ax, projection)
        else:
            ax.set(xlabel="x", ylabel="y")

    def _draw_swath_graticule(self, ax: Axes) -> None:
        if self.lonlat is None:
            return
        lonlat = np.where(self.flags & NO_DATA, np.nan, self.lonlat)
        lines, samples = self.value.shape
        across = (np.arange(samples) + 0.5) * self.layout.samples / samples
        along = (np.arange(lines) + 0.5) * self.layout.lines / lines
        nodes = np.s_[:, :: max(1, lines // _GRATICULE_NODES), :: max(1, samples // _GRATICULE_NODES)]
        if np.isfinite(lonlat[nodes]).any():
            draw_graticule(ax, np.array(np.meshgrid(across, along))[nodes], lonlat[nodes], label_frame=False)


def read_preview(source: MapSource | Preview, parameter: str | None = None) -> Preview:
    """Read a `parameter` (by default the first), or a layer of `_AUXILIARY_ROLES`, from a map.

    At most `MAX_PIXELS_ACROSS` pixels are read along each axis. They are subsampled, never averaged.
    """
    if isinstance(source, Preview):
        return source
    with open_map(source) as reader:
        layout, window = reader.layout, _choose_window(reader.layout)
        names = {role: name for role in _AUXILIARY_ROLES if (name := layout.find_layer_name(role))}
        layer = (
            layout.get_layer(parameter)
            if parameter and parameter in names.values()
            else reader.get_parameter(parameter)
        )
        value, interval = _read_layer(reader, layer)
        flags, terrain_codes = reader.read_classification(window)
        lonlat = read_swath_lonlat(reader, window) if layout.grid is None and is_georeferenced(layout) else None
        return Preview(
            name=Path(reader.name).name,
            layout=layout,
            layer=layer,
            value=value,
            interval=interval,
            flags=flags,
            terrain_codes=terrain_codes,
            lonlat=lonlat if lonlat is not None and np.isfinite(lonlat).any() else None,
            auxiliary={role: reader.read(name, window) for role, name in names.items()},
        )


def _choose_window(layout: MapLayout) -> Window:
    steps = ((size, -(-size // MAX_PIXELS_ACROSS)) for size in (layout.lines, layout.samples))
    lines, samples = (slice(step // 2, size, step) for size, step in steps)
    return lines, samples


def _read_layer(reader: Map, layer: Layer) -> tuple[np.ndarray, np.ndarray | None]:
    """Return the subsampled values of a `layer`, and the ends of their intervals if it has them."""
    window = _choose_window(reader.layout)
    ends = [reader.read(name, window) for name in reader.layout.get_interval_names(layer.name)]
    return reader.read(layer.name, window), np.array(ends) if ends else None
