"""Lines of latitude and longitude, and a scale bar, for a map in any projection."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from contourpy import contour_generator
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.patheffects import withStroke
from matplotlib.ticker import MaxNLocator
from mpl_toolkits.axes_grid1.anchored_artists import AnchoredSizeBar  # type: ignore[import-untyped]

from grsir.geo.projections import Projection, find_shortest_arc

_LINE_COLOUR, _LINE_WIDTH = "0.55", 0.45  # visible on dark and on light
_FONT_SIZE = 8
_LATTICE_SIZE = 61
_SCALE_BAR_CORNER = (0.45, 0.18)  # the upper right of its area, in fractions of the Axes

Tick = tuple[float, str]


def draw_projected_graticule(ax: Axes, projection: Projection) -> None:
    """Draw the graticule and the scale bar on an Axes whose coordinates are those of `projection`."""
    x, y = (np.linspace(*limits, _LATTICE_SIZE) for limits in (ax.get_xlim(), ax.get_ylim()))
    points = np.array(np.meshgrid(x, y))
    lonlat = projection.to_lonlat(points)
    if np.isnan(lonlat).all():
        return
    # A cylindrical map's frame may lie past a pole. Its meridians are then labelled from the last row on the body.
    is_on_body = np.isfinite(lonlat[0])
    is_cut_by_rows = (is_on_body == is_on_body[:, :1]).all() and is_on_body[:, 0].sum() > 1
    rows = is_on_body[:, 0] if is_cut_by_rows else np.s_[:]
    draw_graticule(ax, points[:, rows], lonlat[:, rows], label_frame=True)
    middle = _LATTICE_SIZE // 2
    step_metres = np.linalg.norm(np.diff(projection.ellipsoid.to_cartesian(lonlat[:, middle, middle : middle + 2])))
    if step_metres > 0:
        _draw_scale_bar(ax, float(step_metres) * (_LATTICE_SIZE - 1))


def draw_graticule(ax: Axes, points: np.ndarray, lonlat: np.ndarray, *, label_frame: bool) -> None:
    """Contour the longitudes and latitudes of a lattice of `points`.

    With `label_frame`, lines are labelled where they cross the frame. Otherwise, and around a pole, the labels lie on
    the lines.
    """
    longitude, latitude = lonlat
    meridians, encloses_pole = _choose_meridians(longitude, 30 if label_frame else 90)
    bottom_ticks: list[Tick] = []
    left_ticks: list[Tick] = []
    fields = {}
    for meridian in meridians:
        offset = (longitude - meridian + 180) % 360 - 180
        field, label = np.where(np.abs(offset) < 90, offset, np.nan), f"{round(meridian % 360, 6):g}°E"
        fields[label] = field
        bottom_ticks += _find_crossings(points[0, 0], field[0], label)
        left_ticks += _find_crossings(points[1, :, 0], field[:, 0], label)
    has_meridian_ticks = label_frame and bool(bottom_ticks or left_ticks)
    contours = [(field, None if has_meridian_ticks else label) for label, field in fields.items()]

    parallel_ticks: list[Tick] = []
    for parallel in _choose_round_degrees(np.nanmin(latitude), np.nanmax(latitude), 3 if encloses_pole else 4):
        field, label = latitude - parallel, f"{abs(parallel):g}°{'S' if parallel < 0 else 'N' * bool(parallel)}"
        crossings = _find_crossings(points[1, :, 0], field[:, 0], label) if label_frame and not encloses_pole else []
        contours.append((field, None if crossings else label))
        parallel_ticks += crossings
    _draw_zero_contours(ax, points, contours)
    if label_frame:
        min_x_gap, min_y_gap = np.ptp(points[0]) * np.sqrt(ax.get_box_aspect() or 1) / 5, np.ptp(points[1]) / 8
        ax.set_xticks(*_select_spaced_ticks(bottom_ticks, min_x_gap), fontsize=_FONT_SIZE)
        ax.set_yticks(*_select_spaced_ticks(parallel_ticks or left_ticks, min_y_gap), fontsize=_FONT_SIZE)


def _choose_meridians(longitude: np.ndarray, max_step: int) -> tuple[np.ndarray, bool]:
    """Return the meridians to draw, and whether the view encloses a pole."""
    west, span = find_shortest_arc(longitude[np.isfinite(longitude)])
    meridians = np.arange(0, 360, max_step) if span > 3 * max_step else _choose_round_degrees(west, west + span, 4)
    return meridians, span > 270


def _choose_round_degrees(low: float, high: float, count: int) -> np.ndarray:
    if high - low > 15 * count:  # over much of a body, lines are 30 degrees apart by convention
        values = np.arange(-90, 720, 30)
    else:
        values = np.asarray(MaxNLocator(count + 1, steps=[1, 2, 5, 10]).tick_values(low, high))
    return values[(values > low) & (values < high)]


def _draw_zero_contours(ax: Axes, points: np.ndarray, contours: Sequence[tuple[np.ndarray, str | None]]) -> None:
    """Draw the line where each field is zero, with its label if it has one."""
    segments = []
    for field, label in contours if min(points.shape[1:]) > 1 else ():
        # Axes.contour would build a colour map and an artist for each line, at twenty times the cost.
        lines = [np.asarray(line) for line in contour_generator(points[0], points[1], field).lines(0)]
        segments += lines
        if label and lines:
            _label_line(ax, np.concatenate(lines), label)
    ax.add_collection(LineCollection(segments, colors=_LINE_COLOUR, linewidths=_LINE_WIDTH), autolim=False)


def _label_line(ax: Axes, vertices: np.ndarray, label: str) -> None:
    """Put the `label` on a line, near the frame and clear of the other labels, if there is space."""
    fractions = ax.transLimits.transform(vertices)
    label_size = np.array([0.16, 0.06]) * np.sqrt(ax.get_box_aspect() or 1) ** np.array([1, -1])
    frame_distance = (np.minimum(fractions, 1 - fractions) / label_size).min(axis=1)
    is_interior = np.abs(np.linspace(-1, 1, len(vertices))) < 0.8  # the ends of lines converge toward a limb
    is_free = is_interior & (frame_distance > 0.7) & ~(fractions < _SCALE_BAR_CORNER).all(axis=1)
    for text in ax.texts:
        is_free &= (np.abs(fractions - ax.transLimits.transform(text.get_position())) > 1.2 * label_size).any(axis=1)
    if is_free.any():
        x, y = vertices[is_free][frame_distance[is_free].argmin()]
        halo = [withStroke(linewidth=2, foreground="white")]
        ax.text(x, y, label, fontsize=_FONT_SIZE - 1, ha="center", va="center", path_effects=halo)


def _find_crossings(positions: np.ndarray, field: np.ndarray, label: str) -> list[Tick]:
    indices = np.flatnonzero((field[:-1] * field[1:] <= 0) & (field[:-1] != field[1:]))
    fractions = field[indices] / (field[indices] - field[indices + 1])
    return [(position, label) for position in positions[indices] + fractions * np.diff(positions)[indices]]


def _select_spaced_ticks(ticks: Sequence[Tick], min_gap: float) -> tuple[list[float], list[str]]:
    selected: list[Tick] = []
    for tick in sorted(ticks):
        if not selected or tick[0] - selected[-1][0] >= min_gap:
            selected.append(tick)
    return [position for position, _ in selected], [label for _, label in selected]


def _draw_scale_bar(ax: Axes, width_metres: float) -> None:
    """The bar is true at the middle of the map."""
    decade = 10 ** np.floor(np.log10(width_metres / 4))
    metres = max(step * decade for step in (1, 2, 5) if step * decade <= width_metres / 4)
    label = f"{metres / 1000:g} km" if metres >= 1000 else f"{metres:g} m"
    bar = AnchoredSizeBar(
        ax.transAxes, metres / width_metres, label, "lower left", pad=0.3, borderpad=0.4, sep=3, size_vertical=0.008
    )
    bar.txt_label.get_children()[0].set(fontsize=_FONT_SIZE)
    bar.patch.set(linewidth=0, alpha=0.8)
    ax.add_artist(bar)
