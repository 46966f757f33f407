"""Figures of maps. Each function takes the path of a map, or a Dataset such as `grsir.map_cube` returns.

The Axes of a `plot_` function may be omitted, to draw on a new figure.
"""

from __future__ import annotations

import math
import textwrap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from matplotlib.layout_engine import ConstrainedLayoutEngine

from grsir.core.errors import InputError
from grsir.figures.axes import allow_missing_axes, to_figure_fractions
from grsir.figures.map_layers import (
    CHARACTERS_PER_INCH,
    Limits,
    PanelAxes,
    add_legend,
    count_legend_columns,
    draw_quality,
    draw_uncertainty,
    draw_values,
    get_panel_size,
    list_legend_patches,
)
from grsir.figures.map_preview import Preview, read_preview
from grsir.figures.saving import escape_mathtext
from grsir.io.maps.files import MapSource

MAX_MAPS = 24
# In inches, around a panel: for its ticks, its colour bar, and each line of a title or a legend.
_LEFT_MARGIN, _RIGHT_MARGIN, _TOP_MARGIN, _BOTTOM_MARGIN, _LINE_HEIGHT = 0.85, 1.42, 0.1, 0.5, 0.22
_ROLE_TITLES = {"reduced_chi2": "Reduced χ²"}

PanelPlotter = Callable[[Axes], AxesImage]


@allow_missing_axes
def plot_value(
    ax: Axes, source: MapSource | Preview, parameter: str | None = None, *, limits: Limits | None = None
) -> AxesImage:
    """Draw a `parameter` (by default the first) with its colour bar, whose ends are the `limits`.

    A pixel with no value has the colour of its flag.
    """
    return draw_values([ax], [read_preview(source, parameter)], limits)


@allow_missing_axes
def plot_uncertainty(ax: Axes, source: MapSource | Preview, parameter: str | None = None) -> AxesImage:
    """Draw the half-width of the 90 % interval: in percent for a parameter on a log scale, else in its units."""
    return draw_uncertainty(ax, read_preview(source, parameter))


@allow_missing_axes
def plot_quality(ax: Axes, source: MapSource | Preview) -> AxesImage:
    """Draw each pixel's most severe flag."""
    return draw_quality(ax, read_preview(source))


@allow_missing_axes
def plot_terrain(ax: Axes, source: MapSource | Preview) -> AxesImage:
    """Draw each pixel's terrain, with a bar that names the colours."""
    return draw_values([ax], [read_preview(source).select_role("terrain")])


@allow_missing_axes
def plot_misfit(ax: Axes, source: MapSource | Preview) -> AxesImage:
    """Draw each pixel's misfit: the RMS error, in reflectance, of its reconstruction from the principal components."""
    return draw_values([ax], [read_preview(source).select_role("misfit")])


@allow_missing_axes
def plot_reduced_chi2(ax: Axes, source: MapSource | Preview) -> AxesImage:
    """Draw each pixel's reduced chi-square against the forward model at its estimates, on a log scale.

    An orange line on the colour bar marks the threshold of a poor fit. Terrains with no targets are left out.
    """
    return draw_values([ax], [read_preview(source).select_role("reduced_chi2")])


def map_figure(
    source: MapSource, parameter: str | None = None, *, limits: Limits | None = None, title: str | None = None
) -> Figure:
    """Return panels for one `parameter` of a map: its value between the `limits`, its uncertainty and the quality.

    The terrain, the reduced chi-square, the misfit and a mosaic's disagreement follow, if the map has them. `title`
    replaces the name of the map.
    """
    preview = read_preview(source, parameter)
    return draw_panel_figure(preview, list_panel_plotters(preview, limits), title or preview.name)


def maps_figure(
    paths: Sequence[MapSource],
    titles: Sequence[str] | None = None,
    parameter: str | None = None,
    *,
    limits: Limits | None = None,
) -> Figure:
    """Return several maps side by side, under their `titles`, on one colour scale whose ends are the `limits`.

    `parameter` is by default the first. It may also be "terrain", "reduced_chi2" or "misfit".
    """
    if not 0 < len(paths) <= MAX_MAPS:
        raise InputError(f"One figure holds 1 to {MAX_MAPS} maps, got {len(paths)}. Join more with `grsir.mosaic()`.")
    if titles and len(titles) != len(paths):
        raise InputError(f"There are {len(titles)} titles for {len(paths)} maps. Give one for each.")
    first = read_preview(paths[0], parameter)
    previews = [first, *(read_preview(path, first.layer.name) for path in paths[1:])]
    if len(units := {preview.layer.units for preview in previews}) > 1:
        raise InputError(f"The maps give {first.layer.name} in {' and '.join(sorted(units))}. Plot them separately.")
    aspect = float(np.median([preview.aspect for preview in previews]))
    rows, columns = _choose_grid_shape(len(paths), 4 if len(paths) <= 12 else 6)
    width, height = get_panel_size(aspect)
    size = columns * (width + 0.72) + 1.25, rows * (height + 0.6) + 0.75
    figure = Figure(figsize=size, layout=ConstrainedLayoutEngine(compress=True, w_pad=0.08))
    axes = [figure.add_subplot(rows, columns, index + 1) for index in range(len(paths))]
    for ax, title in zip(axes, titles or [preview.name for preview in previews], strict=True):
        ax.set_title(_wrap_title(title, width), fontsize=11, y=1)
    draw_values(axes, [replace(preview, fixed_aspect=aspect) for preview in previews], limits)
    add_legend(figure)
    return figure


def list_panel_plotters(preview: Preview, limits: Limits | None = None) -> dict[str, PanelPlotter]:
    """Return, by its title, a function that draws each panel for which a map has data."""
    plotters: dict[str, PanelPlotter] = {"Value": partial(plot_value, source=preview, limits=limits)}
    if preview.interval is not None:
        plotters["Uncertainty"] = partial(plot_uncertainty, source=preview)
    if preview.layout.find_layer_name("quality"):
        plotters["Quality"] = partial(plot_quality, source=preview)
    for role, values in preview.auxiliary.items():
        if role != preview.layer.role and (values > 0).any():
            plotters[_ROLE_TITLES.get(role, role.capitalize())] = partial(plot_value, source=preview.select_role(role))
    return plotters


def draw_panel_figure(preview: Preview, plotters: Mapping[str, PanelPlotter], title: str = "") -> Figure:
    """Return a figure with a panel of the shape of `preview` for each of the `plotters`, which are by title."""
    rows, columns = _choose_grid_shape(len(plotters), 2 if len(plotters) == 4 else 3)
    width, height = get_panel_size(preview.aspect)
    cell_width = _LEFT_MARGIN + width + _RIGHT_MARGIN
    panel_titles = [_wrap_title(panel_title, width + 2 * _LEFT_MARGIN - 0.4) for panel_title in plotters]
    panel_top = _TOP_MARGIN + _LINE_HEIGHT * max(len(text.splitlines()) for text in panel_titles)
    cell_height = panel_top + height + _BOTTOM_MARGIN
    title = _wrap_title(title, 0.9 * columns * cell_width)
    top = _TOP_MARGIN + _LINE_HEIGHT * len(title.splitlines()) if title else 0

    figure = Figure()
    axes = [figure.add_axes(PanelAxes(figure, (0, 0, 1, 1))) for _ in plotters]
    for ax, plot, panel_title in zip(axes, plotters.values(), panel_titles, strict=True):
        plot(ax)
        ax.set_title(panel_title, fontsize=11, y=1)
    # The legend's height is known only now, so the positions are set last.
    legend_rows = math.ceil(len(list_legend_patches(figure)) / count_legend_columns(columns * cell_width))
    legend_height = _TOP_MARGIN + _LINE_HEIGHT * legend_rows if legend_rows else 0
    figure.set_size_inches(columns * cell_width, top + rows * cell_height + legend_height)
    for index, ax in enumerate(axes):
        row, column = divmod(index, columns)
        box = column * cell_width + _LEFT_MARGIN, top + row * cell_height + panel_top, width, height
        ax.set_position(to_figure_fractions(figure, *box))
    if title:
        figure.suptitle(title, y=1 - _TOP_MARGIN / figure.get_figheight())
    add_legend(figure)
    return figure


def _choose_grid_shape(panel_count: int, max_columns: int) -> tuple[int, int]:
    rows = math.ceil(panel_count / max_columns)
    return rows, math.ceil(panel_count / rows)


def _wrap_title(title: str, width_inches: float) -> str:
    max_length = int(width_inches * CHARACTERS_PER_INCH)
    return escape_mathtext("\n".join(textwrap.fill(line, max_length) for line in str(title).splitlines()))
