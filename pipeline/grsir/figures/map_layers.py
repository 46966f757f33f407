"""Drawing one layer of a map: its colours, its colour bar, and the reason why a pixel has no value."""

from __future__ import annotations

import math
import textwrap
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colorbar import Colorbar
from matplotlib.colors import Colormap, ListedColormap, LogNorm, Normalize, to_rgba_array
from matplotlib.figure import Figure, SubFigure
from matplotlib.image import AxesImage
from matplotlib.patches import Patch

from grsir.core.errors import InputError
from grsir.core.flags import FLAG_MEANINGS, IMPUTED, NO_DATA, OUT_OF_DISTRIBUTION, OUT_OF_RANGE, POOR_FIT
from grsir.figures.axes import StandaloneAxes
from grsir.figures.map_preview import Preview
from grsir.figures.scales import assign_terrain_colours, format_axis_label, set_log_ticks, wrap_name
from grsir.model.goodness_of_fit import MAX_REDUCED_CHI2

_PANEL_INCHES, CHARACTERS_PER_INCH = 3.2, 11
_MAX_TERRAIN_LABEL_LENGTH = 16
_LEGEND_COLUMN_INCHES = 1.75

# A pixel's class is its most severe flag, or one of these.
_TRANSPARENT, _GOOD, _OPEN_INTERVAL, _UNCONSTRAINED, _OTHER_TERRAIN = -1, 0, -2, -3, -4
_FLAGS_BY_SEVERITY = (NO_DATA, OUT_OF_DISTRIBUTION, OUT_OF_RANGE, POOR_FIT, IMPUTED)
# The hues are from Okabe and Ito's colour-blind-safe set.
_CLASS_COLOURS = {
    _GOOD: "#009e73",
    IMPUTED: "#f0e442",
    POOR_FIT: "#d55e00",
    OUT_OF_RANGE: "#cc79a7",
    OUT_OF_DISTRIBUTION: "#d0d0d0",
    NO_DATA: "white",
    _OPEN_INTERVAL: "#56b4e9",
    _UNCONSTRAINED: "#7f7f7f",
    _OTHER_TERRAIN: "#ece2cf",
}
_CLASS_NAMES = {
    _GOOD: "good",
    **FLAG_MEANINGS,
    _OPEN_INTERVAL: "open-ended interval",
    _UNCONSTRAINED: "unconstrained",
    _OTHER_TERRAIN: "another terrain",
}
# The label, colour map and scale of the layers that are not estimates.
_ROLE_STYLES = {
    "misfit": ("misfit (RMS, in reflectance)", "cividis", "linear"),
    "reduced_chi2": ("reduced χ²", "cividis", "log"),
    "disagreement": ("fraction of maps that disagree", "YlOrRd", "linear"),
}

Limits = tuple[float, float]


class PanelAxes(Axes):
    """An Axes at a fixed position, with a margin on its right for a colour bar."""


def get_panel_size(aspect: float) -> tuple[float, float]:
    """Return the width and height, in inches, of a panel whose height over its width is `aspect`."""
    width = _PANEL_INCHES / max(1, math.sqrt(aspect))
    return width, width * aspect


def draw_values(axes: Sequence[Axes], previews: Sequence[Preview], limits: Limits | None = None) -> AxesImage:
    """Draw each preview on its Axes, with one colour bar whose ends are the `limits`. Return the first image."""
    layer, arrays = previews[0].layer, [preview.value for preview in previews]
    if layer.role == "terrain":
        if limits:
            raise InputError(
                f"Terrains have no colour scale, got limits {limits[0]:g} to {limits[1]:g}. Omit `limits=`."
            )
        return _draw_terrains(axes, previews)
    if layer.role == "reduced_chi2":  # on a terrain with no targets it is against another terrain's model
        arrays = [np.where(_classify_pixels(view) == _OTHER_TERRAIN, np.nan, view.value) for view in previews]
    default_style = format_axis_label(layer.name, layer.units), "viridis", layer.scale
    label, colormap, scale = _ROLE_STYLES.get(layer.role, default_style)
    norm = _build_norm(arrays, scale, limits or ((0, 1) if layer.role == "disagreement" else None))
    if layer.role == "reduced_chi2" and not limits:  # so that a good fit never has the colours of a bad one
        norm.vmax = max(norm.vmax or 0, 1.5 * MAX_REDUCED_CHI2)
    images = [_draw_array(*panel, norm, colormap) for panel in zip(axes, previews, arrays, strict=True)]
    bar = _add_value_bar(axes, images[0], label, arrays)
    if layer.role == "reduced_chi2" and 0 < norm(MAX_REDUCED_CHI2) < 1:
        bar.ax.axhline(MAX_REDUCED_CHI2, color=_CLASS_COLOURS[POOR_FIT], linewidth=2)
    return images[0]


def draw_uncertainty(ax: Axes, preview: Preview) -> AxesImage:
    """Draw the half-width of the 90 % interval: in percent for a parameter on a log scale, else in its units."""
    if preview.interval is None:
        raise InputError(f"{preview.name} has no interval for {preview.layer.name}. Plot its value instead.")
    low, high = preview.interval
    is_relative = preview.layer.scale == "log"
    with np.errstate(all="ignore"):
        half_width = 100 * (np.sqrt(high / low) - 1) if is_relative else (high - low) / 2
    image = _draw_array(ax, preview, half_width, _build_norm([half_width], "linear", None), "magma")
    label = format_axis_label("half the 90 % interval", "%" if is_relative else preview.layer.units)
    _add_value_bar([ax], image, label, [half_width])
    return image


def draw_quality(ax: Axes, preview: Preview) -> AxesImage:
    """Draw each pixel's most severe flag."""
    return _draw_classes(ax, preview, _classify_pixels(preview))


def add_legend(figure: Figure | SubFigure) -> None:
    """Add, below the panels, a legend of the flag colours that appear in them."""
    if patches := list_legend_patches(figure):
        columns = count_legend_columns(figure.bbox.width / figure.dpi)
        figure.legend(handles=patches, loc="outside lower center", ncols=columns, frameon=False, fontsize=9)


def list_legend_patches(figure: Figure | SubFigure) -> list[Patch]:
    """Return a labelled patch for each flag colour that appears in the `figure`."""
    names = {name for ax in figure.get_axes() for image in ax.images for name in str(image.get_label()).split("; ")}
    return [
        Patch(facecolor=colour, edgecolor="0.4", linewidth=0.5, label=_CLASS_NAMES[key])
        for key, colour in _CLASS_COLOURS.items()
        if _CLASS_NAMES[key] in names
    ]


def count_legend_columns(width_inches: float) -> int:
    """Return the number of columns of the legend of a figure of this width."""
    return max(1, int(width_inches / _LEGEND_COLUMN_INCHES))


def _draw_terrains(axes: Sequence[Axes], previews: Sequence[Preview]) -> AxesImage:
    """Maps may number their terrains differently, so the colours are assigned by name."""
    names = list(dict.fromkeys(name for preview in previews for name in preview.layout.terrains))
    colormap, norm = ListedColormap(assign_terrain_colours(names)), Normalize(-0.5, len(names) - 0.5)
    for ax, preview in zip(axes, previews, strict=True):
        indices = np.array([np.nan, *map(names.index, preview.layout.terrains)])
        image = _draw_array(ax, preview, indices[preview.terrain_codes], norm, colormap)
    bar = _add_bar(axes, image)
    labels = [wrap_name(name, _MAX_TERRAIN_LABEL_LENGTH) for name in names]
    bar.set_ticks(range(len(names)), labels=labels)
    bar.ax.tick_params(length=0)
    return image


def _draw_array(ax: Axes, preview: Preview, values: np.ndarray, norm: Normalize, colormap: str | Colormap) -> AxesImage:
    """Draw the `values` over the reason why each other pixel has none."""
    classes = _classify_pixels(preview)
    has_interval = np.False_ if preview.interval is None else ~np.isnan(preview.interval[0])
    reasons: list[tuple[Any, Any]] = [
        (np.isfinite(values), _TRANSPARENT),
        (np.isinf(values), _OPEN_INTERVAL),
        (has_interval, _UNCONSTRAINED),
        (np.isin(classes, (OUT_OF_DISTRIBUTION, OUT_OF_RANGE, POOR_FIT)), classes),
        (preview.terrain_codes > 0, _OTHER_TERRAIN),
    ]
    _draw_classes(ax, preview, np.select([mask for mask, _ in reasons], [key for _, key in reasons], NO_DATA))
    return preview.draw_image(ax, values, norm=norm, cmap=colormap, interpolation_stage="rgba")


def _classify_pixels(preview: Preview) -> np.ndarray:
    """Return each pixel's most severe flag. A terrain with no targets is a class of its own."""
    layout = preview.layout
    targetless_codes = [1 + layout.terrains.index(name) for name in layout.unmeasured_terrains]
    conditions = [np.isin(preview.terrain_codes, targetless_codes)]
    conditions += [preview.flags & bit != 0 for bit in _FLAGS_BY_SEVERITY]
    return np.select(conditions, [_OTHER_TERRAIN, *_FLAGS_BY_SEVERITY], _GOOD)


def _draw_classes(ax: Axes, preview: Preview, classes: np.ndarray) -> AxesImage:
    rgba = np.zeros((*classes.shape, 4), np.uint8)
    present = [key for key in _CLASS_COLOURS if (classes == key).any()]
    for key in present:
        rgba[classes == key] = to_rgba_array(_CLASS_COLOURS[key]) * 255
    image = preview.draw_image(ax, rgba, label="; ".join(_CLASS_NAMES[key] for key in present))
    image.set_visible(bool(present))
    preview.draw_frame(ax)
    if isinstance(ax, StandaloneAxes):
        add_legend(ax.figure)
    return image


def _build_norm(arrays: Iterable[np.ndarray], scale: str, limits: Limits | None) -> Normalize:
    """Without `limits`, span the middle 99 % of every array, so that outliers do not flatten the contrast."""
    lower_bound = 0 if scale == "log" else -math.inf
    if limits is None:
        samples = [array[np.isfinite(array) & (array > lower_bound)] for array in arrays]
        ranges = [np.percentile(sample, [0.5, 99.5]) for sample in samples if sample.size] or [np.array([1, 10])]
        low, high = float(np.min(ranges)), float(np.max(ranges))
        margin = (abs(high) / 10 or 1) if high - low <= 1e-4 * abs(high) else 0
        limits = low - margin, high + margin
    if not lower_bound < limits[0] < limits[1] < math.inf:
        requirement = "positive, finite" if scale == "log" else "finite"
        raise InputError(
            f"On a {scale} scale, `limits=` must be {requirement} and increasing, got {limits[0]:g} to {limits[1]:g}."
        )
    return (LogNorm if scale == "log" else Normalize)(*limits)


def _add_bar(axes: Sequence[Axes], image: AxesImage, **style: Any) -> Colorbar:
    ax = axes[0]
    if isinstance(ax, PanelAxes):
        width, _ = get_panel_size(ax.get_box_aspect() or 1)
        style["cax"] = ax.inset_axes((1 + 0.11 / width, 0, 0.15 / width, 1))
    else:
        style |= {"ax": axes if len(axes) > 1 else ax, "pad": 0.04 / len(axes), "aspect": 22}
    bar = ax.figure.colorbar(image, **style)
    bar.ax.tick_params(labelsize=9)
    return bar


def _add_value_bar(axes: Sequence[Axes], image: AxesImage, label: str, arrays: Sequence[np.ndarray]) -> Colorbar:
    values = np.concatenate([array[np.isfinite(array)] for array in arrays])
    low, high = image.get_clim()
    extend = [["neither", "max"], ["min", "both"]][int((values < low).any())][int((values > high).any())]
    max_length = int(CHARACTERS_PER_INCH * _PANEL_INCHES * max(axes[0].get_box_aspect() or 1, 0.5))  # the bar's height
    label = textwrap.fill(label if values.size else f"{label}: no values", max_length, break_long_words=False)
    bar = _add_bar(axes, image, label=label, extend=extend)
    if not values.size:
        bar.ax.set_yticks([], minor=True)
        bar.set_ticks([])
    elif isinstance(image.norm, LogNorm):
        set_log_ticks(bar.ax.yaxis, low, high)
    return bar
