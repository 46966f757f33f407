"""Seasonal curves, from the table that `grsir.region_stats` returns.

The Axes of a `plot_` function may be omitted, to draw on a new figure. Each returns its Axes.
"""

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter

from grsir.core.errors import InputError, format_list
from grsir.figures.axes import StandaloneAxes, allow_missing_axes
from grsir.figures.saving import escape_mathtext
from grsir.figures.scales import GROUND, assign_terrain_colours, format_axis_label
from grsir.geo.projections import find_shortest_arc
from grsir.geo.statistics import TERRAIN_AREA, list_terrain_names

logger = logging.getLogger(__name__)

MAX_REGIONS = 20
_MARKERS = "osD^v"


@allow_missing_axes
def plot_seasons(ax: Axes, table: pd.DataFrame, parameter: str | None = None) -> Axes:
    """Draw each region's median of a `parameter` against Ls or, failing that, the date.

    Bars join the quartiles over the region's area. The band is a typical pixel's 90 % interval.
    """
    rows = _select_dated_rows(table, parameter)
    _format_time_axis(ax, rows["x"])
    for index, (region, series) in enumerate(rows.groupby("region", sort=False)):
        series = series.sort_values("x")
        bars = [series["median"] - series["q25"], series["q75"] - series["median"]]
        marker = _MARKERS[(index + index // 10) % len(_MARKERS)]  # the colours repeat after ten
        style: dict[str, Any] = {"marker": marker, "color": f"C{index}", "markersize": 4, "capsize": 2}
        ax.errorbar(series["x"], series["median"], bars, label=escape_mathtext(region), **style)
        if "typical_low" in series:
            ends = series[["typical_low", "typical_high"]].replace([-np.inf, np.inf], np.nan).T.to_numpy()
            ax.fill_between(series["x"], *ends, color=style["color"], alpha=0.15, linewidth=0)
    ax.set_ylabel(format_axis_label(rows["parameter"].iloc[0], rows["units"].iloc[0]))
    if isinstance(ax, StandaloneAxes):
        _add_legend(ax, ax.containers)
    return ax


@allow_missing_axes
def plot_retreat(ax: Axes, table: pd.DataFrame, region: str | None = None) -> Axes:
    """Draw the area of each terrain in a `region` (by default the first) against Ls or, failing that, the date.

    The sum of all but bare ground is the cap. Without terrains, it is the area where the first parameter has a
    value. The area observed is drawn too, since a map that covers less of the region finds less ice.
    """
    rows = _select_dated_rows(_select_rows(table, "region", region), None).sort_values("x")
    _format_time_axis(ax, rows["x"])
    names = list_terrain_names(table)
    colours = assign_terrain_colours(names)
    curves = {name: (rows[TERRAIN_AREA + name], colour) for name, colour in zip(names, colours, strict=True)}
    if curves.pop(GROUND, None) and len(curves) > 1:
        curves[f"all but {GROUND}"] = sum(area for area, _ in curves.values()), "black"
    for label, (area, colour) in (curves or {f"with {rows['parameter'].iloc[0]}": (rows["area_km2"], "C0")}).items():
        ax.plot(rows["x"], area, "o-", markersize=4, color=colour, label=escape_mathtext(label))
    ax.plot(rows["x"], rows["observed_km2"], "--", marker="_", color="0.5", linewidth=1, label="observed")
    ax.set(ylabel="area (km²)", ylim=(0, None))
    ax.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.10g}"))
    _add_legend(ax, ax.lines)
    return ax


def draw_seasons_figure(table: pd.DataFrame) -> Figure:
    """Return a panel of `plot_retreat` for each region that has an area, and of `plot_seasons` for each parameter."""
    if (count := table["region"].nunique()) > MAX_REGIONS:
        raise InputError(f"One figure holds up to {MAX_REGIONS} regions, got {count}. Give fewer, or draw no figure.")
    if undated := table.loc[_compute_times(table).isna(), "map"].unique().tolist():
        logger.warning("These maps have no date, and are omitted from the curves: %s.", format_list(undated))
    table = table[~table["map"].isin(undated)]
    regions, parameters = table.loc[table["observed_km2"] > 0, "region"].unique(), table["parameter"].unique()
    figure = Figure(figsize=(8, 0.4 + 2.8 * (len(regions) + len(parameters))), layout="constrained")
    axes = figure.subplots(len(regions) + len(parameters), squeeze=False)[:, 0]
    for ax, region in zip(axes, regions, strict=False):
        plot_retreat(ax, table, region)
        ax.set_title(escape_mathtext(f"Area: {region}"))
    for ax, parameter in zip(axes[len(regions) :], parameters, strict=True):
        plot_seasons(ax, table, parameter)
    axes[len(regions)].set_title("Median, quartiles (bars) and typical 90 % interval (band)")
    _add_legend(axes[len(regions)], axes[len(regions)].containers)
    return figure


def _add_legend(ax: Axes, curves: Sequence[Any]) -> None:
    labels = [curve.get_label() for curve in curves]  # matplotlib's own search skips those that start with "_"
    columns = 1 + (len(labels) - 1) // 10
    ax.legend(curves, labels, loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize=9, ncols=columns)


def _compute_times(rows: pd.DataFrame) -> pd.Series:
    """Return each row's Ls, or its date if more of the rows have one."""
    ls = rows["ls"].astype(float) % 360
    dates = pd.to_datetime(rows["time"], format="ISO8601", utc=True, errors="coerce").dt.tz_localize(None)
    if ls.isna().all() and dates.isna().all():
        raise InputError("No map records its solar longitude or time. Map the cubes again with `ls=` or `time=`.")
    if ls.count() < dates.count():
        return dates
    start, _ = find_shortest_arc(ls.dropna())
    return start + (ls - start) % 360  # a season that passes through 360 stays contiguous


def _select_rows(table: pd.DataFrame, column: str, value: str | None) -> pd.DataFrame:
    """Return the rows that have this `value`, or by default the first row's, in the `column`."""
    rows = table[table[column] == (value or table[column].iloc[0])]
    if rows.empty:
        raise InputError(f"The table has no {column} {value!r}. Choose among: {', '.join(table[column].unique())}.")
    return rows


def _select_dated_rows(table: pd.DataFrame, parameter: str | None) -> pd.DataFrame:
    """Return the rows of a `parameter` that have a time, which is added as the column ``x``."""
    rows = _select_rows(table, "parameter", parameter)
    return rows.assign(x=_compute_times(rows)).dropna(subset="x")


def _format_time_axis(ax: Axes, times: pd.Series) -> None:
    if times.dtype.kind == "M":
        ax.set_xlabel("date (UTC)")
        ax.tick_params(axis="x", labelrotation=30)
    else:
        ax.set_xlabel("solar longitude Ls (°)")
        ax.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value % 360:g}"))
    ax.grid(alpha=0.3)
