"""Figures of a model against data. Each `plot_` function draws on `axes`, or on a new figure, and returns the Axes."""

import textwrap
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from grsir.comparison import SceneComparison, SpectrumComparison
from grsir.comparison.against_recipe import POOR_FIT_GROUP
from grsir.core.flags import FLAG_MEANINGS
from grsir.figures.axes import StandaloneAxes, add_fixed_axes, create_axes
from grsir.figures.saving import escape_mathtext
from grsir.figures.scales import insert_gaps, set_log_ticks
from grsir.model.goodness_of_fit import MAX_REDUCED_CHI2

_DATABASE_COLOUR, _SIMULATED_COLOUR, _ADJUSTED_COLOUR = "0.75", "#D55E00", "#0072B2"
_GROUP_COLOURS = ("#0072B2", "#D55E00", "#CC79A7", "#000000", "#c9a66b")  # in the order of GROUPS
_HISTOGRAM_LIMITS = (0.01, 1000)
_MAX_INDEX_PANELS = 4
_VIEW_MARGIN = 0.5  # how far beyond the database a panel extends, in widths of the database

Curve = tuple[str, np.ndarray, str]  # label, spectrum and colour


def draw_spectrum_figure(comparison: SpectrumComparison) -> Figure:
    """Draw the observed and the simulated spectrum, above their difference."""
    figure = Figure(figsize=(8, 5.2), layout="constrained")
    upper, lower = figure.subplots(2, sharex=True, height_ratios=(3, 1))
    plot_spectra(comparison, upper)
    plot_residual(comparison, lower)
    upper.set_xlabel("")
    figure.suptitle(escape_mathtext(textwrap.fill(comparison.name, 80)))
    upper.set_title(escape_mathtext(_format_caption(comparison)), fontsize="small")
    return figure


def draw_example_figure(comparison: SpectrumComparison, label: str, figure: Figure | None = None) -> Figure:
    """Draw the observed spectrum and the best reference, under its `label`, for a page that gives the caption.

    `figure` is an earlier result to redraw. Reusing its Axes and ticks halves the time.
    """
    if figure is None:
        figure = Figure(figsize=(4.2, 2.7))
        add_fixed_axes(figure, 0.65, 0.3, 3.48, 1.94).set_title("", y=1)
    axes = figure.axes[0]
    for line in list(axes.lines):
        line.remove()
    _draw_spectra(comparison, axes, [(label, comparison.adjusted, _ADJUSTED_COLOUR)])
    axes.relim()
    axes.autoscale()
    axes.set_ylim(bottom=min(axes.get_ylim()[0], 0))  # so that a small residual looks small
    axes.legend(frameon=False, ncols=2, loc="lower left", bbox_to_anchor=(0, 1), borderaxespad=0)
    return figure


def draw_scene_figure(comparison: SceneComparison) -> Figure:
    """Draw a scene over the database in index space, and then histograms of its residuals and reduced chi-square."""
    index_groups = _choose_index_panels(comparison)
    panel_count = len(index_groups) + 1 + (comparison.reduced_chi2 is not None)
    figure = Figure(figsize=(3.9 * panel_count, 4.6), layout="constrained")
    panels = figure.subplots(1, panel_count)
    for axes, indices in zip(panels, index_groups, strict=False):
        if len(indices) == 1:
            plot_index_histogram(comparison, axes, indices[0])
        else:
            plot_index_space(comparison, axes, (indices[0], indices[1]))
        axes.set_title(escape_mathtext(comparison.terrains[indices[0]] or ""))
    plot_misses(comparison, panels[len(index_groups)])
    if comparison.reduced_chi2 is not None:
        _draw_group_histograms(comparison, comparison.reduced_chi2, panels[-1], "reduced χ²", (0.3, 10))
        panels[-1].axvline(MAX_REDUCED_CHI2, color="0.4", linestyle="--", linewidth=0.8)
    title = f"{Path(comparison.name).name}: {comparison.quality.size} spectra over the database"
    figure.suptitle(escape_mathtext(title))
    handles, labels = panels[0].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside lower center", ncols=3, frameon=False, markerscale=2)
    return figure


def plot_spectra(comparison: SpectrumComparison, axes: Axes | None = None) -> Axes:
    """Draw the observed spectrum, the simulated one, and the simulated one with its adjustments."""
    axes = axes or create_axes()
    _draw_spectra(comparison, axes, _list_simulations(comparison))
    axes.legend(frameon=False, fontsize="small")
    return axes


def plot_residual(comparison: SpectrumComparison, axes: Axes | None = None) -> Axes:
    """Draw the observed spectrum less each simulation."""
    axes = axes or create_axes()
    axes.axhline(0, color=_DATABASE_COLOUR, lw=0.8)
    for _, spectrum, colour in _list_simulations(comparison):
        residual = insert_gaps(comparison.wavelength, comparison.observed - spectrum)
        axes.plot(*residual, color=colour, lw=1, label=f"RMS {comparison.rms(spectrum):.2g}")
    axes.set(xlabel="wavelength (µm)", ylabel="observed less\nsimulated")
    axes.legend(frameon=False, fontsize="small", ncols=2, loc="lower left", bbox_to_anchor=(0, 0.95))
    return axes


def plot_index_space(comparison: SceneComparison, axes: Axes | None = None, pair: tuple[int, int] = (0, 1)) -> Axes:
    """Draw two indices against each other. Spectra far outside the database are drawn as crosses on the edge."""
    axes = axes or create_axes()
    scene, database = _clip_to_view(comparison)
    x, y = scene[list(pair)]
    is_clipped = (x != comparison.scene[pair[0]]) | (y != comparison.scene[pair[1]])
    size = 5 if comparison.quality.size > 100 else 25
    database_x, database_y = database[list(pair)]
    axes.scatter(database_x, database_y, s=12, color=_DATABASE_COLOUR, lw=0, label="database", rasterized=True)
    for label, is_member, colour in _iter_groups(comparison):
        inside, outside = is_member & ~is_clipped, is_member & is_clipped
        axes.scatter(x[inside], y[inside], s=size, color=colour, lw=0, label=label, rasterized=True)
        axes.scatter(x[outside], y[outside], s=25, color=colour, marker="x", lw=0.8, rasterized=True)
    axes.set(xlabel=escape_mathtext(comparison.labels[pair[0]]), ylabel=escape_mathtext(comparison.labels[pair[1]]))
    return _add_standalone_legend(axes)


def plot_index_histogram(comparison: SceneComparison, axes: Axes | None = None, index: int = 0) -> Axes:
    """Draw the distribution of one index over the database, and over each group of the scene."""
    axes = axes or create_axes()
    scene, database = (indices[index] for indices in _clip_to_view(comparison))
    database, is_finite = database[np.isfinite(database)], np.isfinite(scene)
    edges = np.histogram_bin_edges(np.r_[scene[is_finite], database], 60)
    fractions = np.histogram(database, edges)[0] / database.size
    axes.stairs(fractions, edges, fill=True, color=_DATABASE_COLOUR, label="database")
    for label, is_member, colour in _iter_groups(comparison):
        counts = np.histogram(scene[is_member & is_finite], edges)[0]
        axes.stairs(counts / (is_finite.sum() or 1), edges, color=colour, label=label)
    axes.set(xlabel=escape_mathtext(comparison.labels[index]), ylabel="fraction of spectra")
    return _add_standalone_legend(axes)


def plot_misses(comparison: SceneComparison, axes: Axes | None = None) -> Axes:
    """Draw the distribution of the noise-normalised residual over each group."""
    axes = axes or create_axes()
    _draw_group_histograms(comparison, comparison.miss, axes, "noise-normalised residual", (1, 30))
    return _add_standalone_legend(axes)


def _add_standalone_legend(axes: Axes) -> Axes:
    if isinstance(axes, StandaloneAxes):
        axes.legend(frameon=False, fontsize="small")
    return axes


def _draw_spectra(comparison: SpectrumComparison, axes: Axes, references: list[Curve]) -> None:
    for label, spectrum, colour in [("observed", comparison.observed, "black"), *references]:
        axes.plot(*insert_gaps(comparison.wavelength, spectrum), color=colour, lw=1, label=label)
    axes.set(xlabel="wavelength (µm)", ylabel=comparison.quantity or "reflectance factor")


def _draw_group_histograms(
    comparison: SceneComparison, values: np.ndarray, axes: Axes, label: str, min_range: tuple[float, float]
) -> None:
    values = np.clip(values, *_HISTOGRAM_LIMITS)
    edges = np.geomspace(np.nanmin([*values, min_range[0]]), np.nanmax([*values, min_range[1]]), 45)
    for group_label, is_member, colour in _iter_groups(comparison):
        if np.isfinite(values[is_member]).any():
            fractions = np.histogram(values[is_member], edges)[0] / values.size
            axes.stairs(fractions, edges, color=colour, lw=1.4, label=group_label)
    axes.set(xscale="log", xlabel=label, ylabel="fraction of spectra")
    set_log_ticks(axes.xaxis, edges[0], edges[-1], is_sparse=True)


def _list_simulations(comparison: SpectrumComparison) -> list[Curve]:
    curves = [("simulated from the estimates", comparison.simulated, _SIMULATED_COLOUR)]
    if comparison.adjustments:
        fitted = ", ".join(f"{name}\N{NO-BREAK SPACE}{value:.2f}" for name, value in comparison.adjustments.items())
        curves.append((textwrap.fill(f"the same with fitted {fitted}", 42), comparison.adjusted, _ADJUSTED_COLOUR))
    return curves


def _iter_groups(comparison: SceneComparison) -> Iterator[tuple[str, np.ndarray, str]]:
    for (name, is_member), colour in zip(comparison.groups.items(), _GROUP_COLOURS, strict=False):
        is_unchecked = name == POOR_FIT_GROUP and comparison.reduced_chi2 is None
        yield f"{name}: {'not checked' if is_unchecked else format(is_member.mean(), '.0%')}", is_member, colour


def _choose_index_panels(comparison: SceneComparison) -> list[list[int]]:
    """Return the first two indices of each terrain or, if there is only one terrain, two pairs of its indices."""
    by_terrain: dict[str | None, list[int]] = {}
    for index, terrain in enumerate(comparison.terrains):
        by_terrain.setdefault(terrain, []).append(index)
    first, *others = by_terrain.values()
    second_pair = [first[:4][-2:]] if len(first) > 2 and not others else []
    return ([indices[:2] for indices in by_terrain.values()] + second_pair)[:_MAX_INDEX_PANELS]


def _clip_to_view(comparison: SceneComparison) -> tuple[np.ndarray, np.ndarray]:
    """Return the scene clipped, and the database masked, to near the bulk of the database."""
    low, high = np.nanquantile(comparison.database, [0.01, 0.99], axis=1, keepdims=True)
    low, high = low - _VIEW_MARGIN * (high - low), high + _VIEW_MARGIN * (high - low)
    database = comparison.database
    return np.clip(comparison.scene, low, high), np.where((low < database) & (database < high), database, np.nan)


def _format_values(values: Mapping[str, float]) -> str:
    return ",  ".join(f"{name}={float(f'{value:.3g}'):g}" for name, value in values.items())


def _format_caption(comparison: SpectrumComparison) -> str:
    chi2 = comparison.reduced_chi2
    goodness_of_fit = "the fit was not checked" if chi2 is None or np.isnan(chi2) else f"reduced χ² {chi2:.2g}"
    lines = [
        ": ".join(filter(None, [comparison.terrain, _format_values(comparison.estimates)])),
        f"Noise-normalised residual {comparison.miss:.1f}; {goodness_of_fit}",
    ]
    if comparison.matched:
        lines.append(f"Not estimated, so fitted to the spectrum: {_format_values(comparison.matched)}")
    if flags := [meaning for bit, meaning in FLAG_MEANINGS.items() if comparison.quality & bit]:
        lines.append(f"Flagged: {', '.join(flags)}")
    return "\n".join(textwrap.fill(line, 110) for line in lines)
