"""The corner plot of a joint posterior."""

import textwrap
from itertools import combinations_with_replacement

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from grsir.apply.posterior import QUANTILE_LEVELS, compute_rank_correlations
from grsir.core.errors import InputError
from grsir.figures.axes import add_fixed_axes
from grsir.figures.saving import escape_mathtext
from grsir.figures.scales import format_axis_label, set_log_ticks

MAX_SPECTRA_DRAWN = 4
MAX_PARAMETERS_DRAWN = 8
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7")  # from Okabe and Ito's colour-blind-safe set
_MAX_POINTS = 1500
_BIN_COUNT = 30
# In inches.
_PANEL_SIZE, _PANEL_GAP, _LEFT_MARGIN, _BOTTOM_MARGIN, _RIGHT_MARGIN, _LINE_HEIGHT = 1.9, 0.14, 1.25, 1.15, 0.3, 0.23


def draw_corner_figure(posterior: xr.DataArray) -> Figure:
    """Return the corner plot of `sample_posterior`'s result, or of one spectrum selected from it.

    Each marginal has its median and 90 % interval, and each pair its draws. The first `MAX_SPECTRA_DRAWN` spectra that
    have draws are overlaid, in the first `MAX_PARAMETERS_DRAWN` parameters that they have.
    """
    if "spectrum" not in posterior.dims:
        posterior = posterior.expand_dims("spectrum")
    posterior = posterior.transpose("spectrum", "draw", "parameter")
    has_draws = np.isfinite(posterior.values[:, 0])
    if not has_draws.any():
        raise InputError("The posterior has no draws: every spectrum is withheld. See its coordinate 'flags'.")
    rows = np.flatnonzero(has_draws.any(axis=1))
    columns = np.flatnonzero(has_draws[rows[:MAX_SPECTRA_DRAWN]].any(axis=0))
    posterior = posterior.isel(spectrum=rows[:MAX_SPECTRA_DRAWN], parameter=columns[:MAX_PARAMETERS_DRAWN])
    spectrum_count, _, count = posterior.shape

    top = 0.3 + _LINE_HEIGHT * (spectrum_count + 1)
    grid_size = count * (_PANEL_SIZE + _PANEL_GAP) - _PANEL_GAP
    figure = Figure(figsize=(max(_LEFT_MARGIN + grid_size + _RIGHT_MARGIN, 6), top + grid_size + _BOTTOM_MARGIN))
    limits = [_choose_limits(posterior[:, :, index]) for index in range(count)]
    correlations = compute_rank_correlations(posterior.values[0]) if spectrum_count == 1 else None
    for column, row in combinations_with_replacement(range(count), 2):
        left, panel_top = np.array([column, row]) * (_PANEL_SIZE + _PANEL_GAP) + (_LEFT_MARGIN, top)
        ax = add_fixed_axes(figure, left, panel_top, _PANEL_SIZE, _PANEL_SIZE)
        _format_axis(ax.xaxis, posterior[:, :, column], limits[column], is_labelled=row == count - 1)
        if row == column:
            _draw_marginals(ax, posterior.values[:, :, column], limits[column])
            continue
        _format_axis(ax.yaxis, posterior[:, :, row], limits[row], is_labelled=column == 0)
        for draws, colour in zip(posterior.values[:, :_MAX_POINTS], _COLOURS, strict=False):
            ax.plot(draws[:, column], draws[:, row], "o", ms=2, mew=0, alpha=0.35, color=colour, rasterized=True)
        if correlations is not None:
            ax.text(0.04, 0.96, f"r = {correlations[row, column]:.2f}", transform=ax.transAxes, va="top", fontsize=9)
    figure.align_labels()
    _add_legend(figure, posterior["spectrum"].values.tolist(), len(rows))
    return figure


def _choose_limits(draws: xr.DataArray) -> tuple[float, float]:
    """Span the middle 99.6 % of the draws of one parameter. Linear ones get a margin, as they may lie on a bound."""
    low, high = np.nanquantile(draws.values, [0.002, 0.998])
    margin = 0.03 * (high - low or abs(high) or 1)
    return (low / 1.05, high * 1.05) if draws["scale"] == "log" else (low - margin, high + margin)


def _format_axis(axis: Axis, draws: xr.DataArray, limits: tuple[float, float], *, is_labelled: bool) -> None:
    name, scale = axis.axis_name, draws["scale"].item()  # type: ignore[attr-defined]
    axis.axes.set(**{f"{name}scale": scale})
    axis.axes.set(**{f"{name}lim": limits})
    if scale == "log":
        set_log_ticks(axis, *limits, is_sparse=True)
    else:
        axis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
    axis.set_tick_params(label1On=is_labelled, labelsize=9, labelrotation=45 if name == "x" else 0)
    axis.get_offset_text().set_visible(is_labelled)
    if is_labelled:
        label = format_axis_label(draws["parameter"].item(), draws["units"].item())
        axis.set_label_text(textwrap.fill(label, 22, max_lines=2))


def _draw_marginals(ax: Axes, draws_by_spectrum: np.ndarray, limits: tuple[float, float]) -> None:
    edges = (np.geomspace if ax.get_xscale() == "log" else np.linspace)(*limits, _BIN_COUNT + 1)
    for draws, colour in zip(draws_by_spectrum, _COLOURS, strict=False):
        if np.isfinite(draws).all():
            ax.stairs(np.histogram(draws, edges)[0], edges, fill=True, color=colour, alpha=0.35)
            for quantile, style in zip(np.quantile(draws, QUANTILE_LEVELS), ("--", "-", "--"), strict=True):
                ax.axvline(quantile, color=colour, linestyle=style, linewidth=0.9)
    ax.set_yticks([])


def _add_legend(figure: Figure, names: list[str], total_count: int) -> None:
    max_length = int(11 * (figure.get_figwidth() - 0.8))
    labels = [
        escape_mathtext(name if len(name) <= max_length else "…" + name[-max_length:]) for name in map(str, names)
    ]
    selection = f", for {len(names)} of {total_count}" if total_count > len(names) else ""
    title = f"Joint posterior{selection}, with medians and 90 % intervals"
    handles = [Patch(color=colour, alpha=0.6) for colour in _COLOURS[: len(names)]]
    figure.legend(handles, labels, loc="upper center", title=title, frameon=False)
