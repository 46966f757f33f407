"""The figure of a functional regression: its coefficient curves and its held-out error."""

import textwrap

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from grsir.figures.saving import escape_mathtext

_MAX_LEGEND_ENTRIES = 8


def draw_curves_figure(coefficients: pd.DataFrame, errors: pd.DataFrame) -> Figure:
    """Both tables are indexed by time. `coefficients` has a column for each predictor, the strongest first."""
    figure = Figure(figsize=(8, 6), layout="constrained")
    upper, lower = figure.subplots(2, sharex=True, height_ratios=[3, 2])
    count = coefficients.shape[1]
    if count > _MAX_LEGEND_ENTRIES:
        upper.plot(coefficients.iloc[:, _MAX_LEGEND_ENTRIES:], color="0.85", linewidth=0.8)
    upper.axhline(0, color="0.5", linewidth=0.6)
    legend_title = "predictor" if count <= _MAX_LEGEND_ENTRIES else "strongest"
    _draw_columns(upper, coefficients.iloc[:, :_MAX_LEGEND_ENTRIES], legend_title)
    upper.set(ylabel="coefficient", title=f"Coefficient curves of the selected predictors ({count or 'none'})")
    _draw_columns(lower, errors, "model")
    lower.set(xlabel="time", ylabel="mean squared error", title="Cross-validated error", ylim=(0, None))
    return figure


def _draw_columns(ax: Axes, table: pd.DataFrame, legend_title: str) -> None:
    """Draw each column against the index, with a legend to the right."""
    if table.empty:
        return
    lines = ax.plot(table, linewidth=1.2, marker="o" if len(table) < 10 else "")
    labels = [escape_mathtext(textwrap.fill(str(name), 24, max_lines=2)) for name in table.columns]
    ax.legend(
        lines, labels, title=legend_title, loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize="small"
    )
