"""Figures of a trained model: its link, held-out estimates, directions, tuning and band importance.

The Axes of a `plot_` function may be omitted, to draw on a new figure. Each returns its Axes.
"""

import textwrap
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

from grsir.apply.band_importance import estimate_band_importance
from grsir.core.bands import compute_band_spacing
from grsir.figures.axes import add_fixed_axes, allow_missing_axes
from grsir.figures.saving import escape_mathtext
from grsir.figures.scales import format_axis_label, insert_gaps, set_log_ticks, wrap_name
from grsir.model.links import NetworkLink, get_single_index_link
from grsir.model.model import Model
from grsir.model.parameter import Parameter

_MAX_PARAMETERS = 12
_MAX_POINTS = 2000
_MAX_LABEL_LENGTH = 32  # characters that fit along a panel at the normal size
_BLUE, _RED = "#3b6ea5", "#c0392b"
_POINT_STYLE: dict[str, Any] = {"ms": 1.8, "alpha": 0.35, "mew": 0, "color": _BLUE, "rasterized": True}
_LABELLED_PEAK_COUNT = 3
_MIN_PEAK_SEPARATION = 0.05  # of the spectral range: the width of a label
_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")
# In inches: a cell of the grid, and the margins in it for the ticks, the labels and the title.
_CELL_WIDTH, _CELL_HEIGHT = 3.3, 2.9
_LEFT_MARGIN, _RIGHT_MARGIN, _TOP_MARGIN, _BOTTOM_MARGIN = 1.0, 0.25, 0.35, 0.55
_IMPORTANCE_ROW_HEIGHT, _IMPORTANCE_LEFT_MARGIN, _TITLE_LINE_HEIGHT = 0.8, 1.5, 0.22
_CALIBRATION_NOTE = "These errors are from before the model was calibrated. grsir inspect gives those after."


def model_figure(model: Model, *, title: str | None = None) -> Figure:
    """Return four panels for each parameter, the directions of a multi-index model, and the band importance."""
    names, is_multi_index = model.names[:_MAX_PARAMETERS], isinstance(model.link, NetworkLink)
    title_lines = textwrap.wrap(title or "", 130) + [_CALIBRATION_NOTE] * bool(model.calibration)
    row_count, top = len(names) + is_multi_index, _TITLE_LINE_HEIGHT * (len(title_lines) + 0.5) if title_lines else 0
    figure_width = 4 * _CELL_WIDTH + _RIGHT_MARGIN
    figure = Figure(figsize=(figure_width, top + row_count * _CELL_HEIGHT + _get_importance_height(model)))

    def add_cell(row: int, column: int, column_span: int = 1) -> Axes:
        left, cell_top = column * _CELL_WIDTH + _LEFT_MARGIN, top + row * _CELL_HEIGHT + _TOP_MARGIN
        width, height = column_span * _CELL_WIDTH - _LEFT_MARGIN, _CELL_HEIGHT - _TOP_MARGIN - _BOTTOM_MARGIN
        return add_fixed_axes(figure, left, cell_top, width, height)

    for row, name in enumerate(names):
        for column, plot in enumerate((plot_link, plot_predictions, plot_direction, plot_tuning)):
            plot(add_cell(row, column), model, name)
    if is_multi_index:
        has_index_search = "error_by_indices" in model.tuning[0]
        plot_directions(add_cell(len(names), 0, 4 - has_index_search), model)
        if has_index_search:
            plot_index_counts(add_cell(len(names), 3), model)
    _add_band_importance(figure, model)
    if title_lines:
        figure.suptitle(escape_mathtext("\n".join(title_lines)), y=1 - 0.1 / figure.get_figheight())
    return figure


def draw_band_importance_figure(model: Model) -> Figure:
    """Return a figure of `plot_band_importance` alone."""
    figure = Figure(figsize=(9, _get_importance_height(model)))
    _add_band_importance(figure, model)
    return figure


@allow_missing_axes
def plot_link(ax: Axes, model: Model, name: str | None = None) -> Axes:
    """Draw held-out spectra by index and parameter, with g. A multi-index model is shown by its best single index."""
    row, parameter = _find_parameter(model, name)
    link, indices, truth = get_single_index_link(model.link), model.held_out["indices"], model.held_out["truth"][row]
    index = (indices if link is model.link else link.indices(link.project(indices.T)))[row]
    curve, rows = link.curves[row], _select_held_out(model, row)
    grid = np.linspace(curve.start, curve.stop, 300)
    _format_parameter_axis(ax.yaxis, parameter)
    ax.plot(index[rows], truth[rows], "o", label="held-out spectra", **_POINT_STYLE)
    ax.plot(grid, parameter.from_unit(curve(grid)), color=_RED, label="g")
    limits = np.quantile(index[rows], [0.002, 0.998]) + np.array([-0.2, 0.2]) * index[rows].std()
    ax.set_xlim(*np.clip(limits, curve.start, curve.stop))
    _label_axes(ax, "Link" if link is model.link else "Link of the best single index", xlabel="index")
    ax.legend(loc="upper left", fontsize=8, markerscale=3, framealpha=0.7)
    return ax


@allow_missing_axes
def plot_predictions(ax: Axes, model: Model, name: str | None = None) -> Axes:
    """Draw the estimates for held-out spectra against their truth."""
    row, parameter = _find_parameter(model, name)
    rows = _select_held_out(model, row)
    _format_parameter_axis(ax.xaxis, parameter, "true ")
    _format_parameter_axis(ax.yaxis, parameter)
    ax.plot(model.held_out["truth"][row, rows], model.held_out["estimate"][row, rows], "o", **_POINT_STYLE)
    ax.plot(*[(parameter.low, parameter.high)] * 2, color=_RED, linewidth=1)
    _label_axes(ax, f"Held-out error {model.scores[row]['error']:.3f}", ylabel="estimate")
    return ax


@allow_missing_axes
def plot_direction(ax: Axes, model: Model, name: str | None = None) -> Axes:
    """Draw the weight of each band in the parameter's index: in its numerator and denominator, if it is a ratio."""
    row, link = _find_parameter(model, name)[0], get_single_index_link(model.link)
    if link is not model.link:
        link = link.compose(model.link.directions)
    directions = link.directions[row :: len(link.curves)]
    ax.axhline(0, color="0.7", linewidth=0.6)
    for weights, label, colour in zip(directions, ("numerator", "denominator"), (_BLUE, _RED), strict=False):
        ax.plot(*insert_gaps(model.bands.wavelength, weights), color=colour, linewidth=0.9, label=label)
    if len(directions) > 1:
        ax.margins(y=0.2)
        ax.legend(fontsize=8, ncols=2, loc="upper center", frameon=False, columnspacing=1, handlelength=1.2)
    _label_axes(ax, "Direction", xlabel="wavelength (µm)", ylabel="weight")
    return ax


@allow_missing_axes
def plot_tuning(ax: Axes, model: Model, name: str | None = None) -> Axes:
    """Draw the held-out error of one index against tau, at the selected slices and cut-off."""
    search = model.tuning[_find_parameter(model, name)[0]]
    title = f"{search['slices']} slices" + (f", cut-off {search['cutoff']}" if search["cutoff"] else "")
    if not search["error_by_tau"]:
        ax.text(0.5, 0.5, "This prior has no tau", ha="center", transform=ax.transAxes, color="0.4")
        _label_axes(ax, title, xticks=[], yticks=[])
        return ax
    ax.semilogx(*zip(*search["error_by_tau"], strict=True), ".-", color=_BLUE)
    ax.plot(search["tau"], search["error"], "o", color=_RED, label="selected")
    ax.xaxis.set_major_locator(LogLocator(numticks=5))
    ax.xaxis.set_major_formatter(FuncFormatter(_format_power_of_ten))
    ax.xaxis.set_minor_locator(NullLocator())
    _label_axes(ax, title, xlabel="tau", ylabel="error of one index")
    ax.legend(fontsize=8)
    return ax


@allow_missing_axes
def plot_directions(ax: Axes, model: Model) -> Axes:
    """Draw every direction, each scaled to its largest weight."""
    for number, weights in enumerate(model.link.directions, 1):
        ax.plot(*insert_gaps(model.bands.wavelength, number + 0.7 * weights / np.abs(weights).max()), linewidth=0.8)
    ax.yaxis.set_major_locator(MaxNLocator(integer=True))
    _label_axes(ax, "All the directions", xlabel="wavelength (µm)", ylabel="index, offset by its weights")
    return ax


@allow_missing_axes
def plot_index_counts(ax: Axes, model: Model) -> Axes:
    """Draw, for each parameter, the errors by which the number of indices was selected."""
    for name, search in zip(model.names, model.tuning, strict=True):
        ax.plot(*zip(*search["error_by_indices"], strict=True), ".-", label=escape_mathtext(name))
    _label_axes(ax, "Number of indices", xlabel="indices", ylabel="criterion (lower is better)", ylim=(0, None))
    ax.legend(fontsize=8)
    return ax


@allow_missing_axes
def plot_band_importance(ax: Axes, model: Model, name: str | None = None) -> Axes:
    """Draw `compute_band_importance` over the mean spectrum, in a row for the parameter `name` or for each one.

    Each row is scaled to its most important band. Its highest peaks are labelled with their wavelengths.
    """
    rows = model.get_target_indices(name)[:_MAX_PARAMETERS]
    importance, mean_spectra = estimate_band_importance(model)
    wavelength = model.bands.wavelength
    for baseline, row in enumerate(reversed(rows)):
        heights = 0.75 * importance[row] / (importance[row].max() or 1)
        spectrum = mean_spectra[row] - min(mean_spectra[row].min(), 0)
        ax.axhline(baseline, color="0.6", linewidth=0.5)
        x, y = _build_bar_outline(wavelength, heights)
        bars = ax.fill_between(x, baseline + y, baseline, color=_BLUE, linewidth=0)
        (line,) = ax.plot(*insert_gaps(wavelength, baseline + 0.9 * spectrum / (spectrum.max() or 1)), "0.6", lw=0.9)
        for band in _find_peaks(wavelength, heights):
            position = wavelength[band], baseline + heights[band] + 0.02
            ax.text(*position, f"{wavelength[band]:.3g}", ha="center", va="bottom", fontsize=8, color=_BLUE)
    labels = [wrap_name(model.names[row], 18) for row in reversed(rows)]
    ax.set_yticks(np.arange(len(rows)) + 0.45, labels, fontsize=9)
    ax.tick_params(axis="y", length=0)
    ax.set(xlabel="wavelength (µm)", ylim=(0, len(rows)), xmargin=0.02)
    ax.set_title("Band importance", loc="left", y=1)
    legend_style: dict[str, Any] = {"ncols": 2, "frameon": False, "fontsize": 9, "borderaxespad": 0}
    ax.legend([bars, line], ["importance", "mean spectrum"], loc="lower right", bbox_to_anchor=(1, 1), **legend_style)
    return ax


def _get_importance_height(model: Model) -> float:
    row_count = np.clip(len(model.names), 2, _MAX_PARAMETERS)
    return float(_TOP_MARGIN + _IMPORTANCE_ROW_HEIGHT * row_count + _BOTTOM_MARGIN)


def _add_band_importance(figure: Figure, model: Model) -> None:
    """Add `plot_band_importance` across the bottom of the `figure`."""
    (figure_width, figure_height), height = figure.get_size_inches(), _get_importance_height(model)
    left, top = _IMPORTANCE_LEFT_MARGIN, figure_height - height + _TOP_MARGIN
    size = figure_width - left - _RIGHT_MARGIN, height - _TOP_MARGIN - _BOTTOM_MARGIN
    plot_band_importance(add_fixed_axes(figure, left, top, *size), model)


def _build_bar_outline(wavelength: np.ndarray, heights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return x and y of one polygon with a bar for each band. One artist for each bar would be slow."""
    half_widths = compute_band_spacing(wavelength) / 2
    x = np.column_stack([wavelength - half_widths, wavelength + half_widths]).repeat(2, axis=1)
    y = np.where([False, True, True, False], heights[:, None], 0)
    return x.ravel(), y.ravel()


def _find_peaks(wavelength: np.ndarray, heights: np.ndarray) -> list[int]:
    """Return the highest bands that are far enough apart for their labels not to overlap."""
    remaining, peaks = heights.copy(), list[int]()
    while len(peaks) < _LABELLED_PEAK_COUNT and remaining.max() > heights.max() / 5:
        peaks.append(int(remaining.argmax()))
        remaining[np.abs(wavelength - wavelength[peaks[-1]]) <= _MIN_PEAK_SEPARATION * np.ptp(wavelength)] = 0
    return peaks


def _find_parameter(model: Model, name: str | None) -> tuple[int, Parameter]:
    row = model.get_target_indices(name)[0]
    return row, model.parameters[row]


def _select_held_out(model: Model, row: int) -> np.ndarray:
    """Return the indices of the held-out spectra to draw for a parameter: some of those of its terrain."""
    return np.flatnonzero(np.isfinite(model.held_out["truth"][row]))[:_MAX_POINTS]


def _label_axes(ax: Axes, title: str, **properties: Any) -> None:
    ax.set(**properties)
    ax.set_title(title, y=1)  # with no `y`, every draw measures the ticks to position the title


def _format_power_of_ten(value: float, position: int) -> str:
    """Mathtext would do the same, but its parser takes as long to start as a figure takes to draw."""
    return "10" + f"{round(np.log10(value))}".translate(_SUPERSCRIPTS)


def _format_parameter_axis(axis: Axis, parameter: Parameter, prefix: str = "") -> None:
    label = prefix + format_axis_label(parameter.name, parameter.units)
    axis.set_label_text(label)
    if len(label) > _MAX_LABEL_LENGTH:
        axis.label.set_fontsize(max(6, 10 * _MAX_LABEL_LENGTH / len(label)))
    if parameter.scale == "log":
        axis.axes.set(**{f"{axis.axis_name}scale": "log"})  # type: ignore[attr-defined]
        set_log_ticks(axis, parameter.low, parameter.high, is_sparse=axis is axis.axes.xaxis)
