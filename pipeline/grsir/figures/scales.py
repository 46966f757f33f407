"""Labels and ticks for the axis of a physical parameter, and the colours of terrains."""

import re
from collections.abc import Sequence
from itertools import cycle

import numpy as np
from matplotlib.axis import Axis
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter, NullLocator

from grsir.core.bands import compute_band_spacing
from grsir.figures.saving import escape_mathtext

GROUND = "ground"
# From Paul Tol's colour-blind-safe sets: sand for bare ground, and for the other terrains hues that no flag has.
_GROUND_COLOUR = "#c9a66b"
_TERRAIN_COLOURS = ("#88ccee", "#332288", "#44aa99", "#882255", "#117733", "#ee7733", "#aa4499", "#999933", "#000000")
_ROW_CHARACTERS = 22  # of tick labels, along a small panel
_MIN_GAP_SPACINGS = 3.5  # a step between bands of this many band spacings is a gap


def assign_terrain_colours(names: Sequence[str]) -> list[str]:
    """Return a colour for each terrain."""
    colours = cycle(_TERRAIN_COLOURS)
    return [_GROUND_COLOUR if name == GROUND else next(colours) for name in names]


def format_units(units: str) -> str:
    """Return `units` as they are displayed, which is not at all for a dimensionless quantity."""
    return {"1": "", "um": "µm"}.get(units, units)


def format_axis_label(name: str, units: str) -> str:
    """Return the label of a parameter with this `name` and these `units`.

    >>> format_axis_label("co2_grain_um", "um"), format_axis_label("dust_fraction", "1")
    ('co2_grain_um (µm)', 'dust_fraction')
    """
    return escape_mathtext(f"{name} ({format_units(units)})" if format_units(units) else name)


def wrap_name(name: str, width: int) -> str:
    r"""Wrap a name into at most three lines of `width` characters, preferably at its underscores, and escape it.

    >>> wrap_name("chlorophyll_ug_cm2", 16)
    'chlorophyll_ug_\ncm2'
    """
    lines = re.findall(rf".{{1,{width}}}$|.{{1,{width - 1}}}[_ ]|.{{1,{width}}}", name)
    return escape_mathtext("\n".join(lines[:3]) + "…" * (len(lines) > 3))


def set_log_ticks(axis: Axis, low: float, high: float, *, is_sparse: bool = False) -> None:
    """Label a logarithmic axis from `low` to `high` with plain numbers. `is_sparse` is for labels that lie in a row."""
    decades = np.log10(high / low)
    if decades < 0.8:
        axis.set_major_locator(MaxNLocator(3 if is_sparse else 5, steps=[1, 2, 5, 10]))
    elif is_sparse:
        label_length = 1 + max(len(_format_tick(10 ** round(np.log10(end)))) for end in (low, high))
        fitting = (subs for subs in ((1, 2, 5), (1, 3)) if len(subs) * decades * label_length <= _ROW_CHARACTERS)
        axis.set_major_locator(LogLocator(subs=next(fitting, (1,))))
    else:
        axis.set_major_locator(LogLocator(subs=(1, 2, 5) if decades < 3 else (1,)))
    axis.set_major_formatter(FuncFormatter(lambda value, _: _format_tick(value)))
    axis.set_minor_formatter(NullFormatter())
    axis.set_minor_locator(NullLocator())  # minor ticks would take most of the time to draw the axis


def _format_tick(value: float) -> str:
    return f"{value:,.0f}" if 1e3 <= value < 1e7 else f"{value:g}"


def insert_gaps(wavelength: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Insert NaN where there are no bands, so that a line breaks there."""
    gaps = np.flatnonzero(np.diff(wavelength) > _MIN_GAP_SPACINGS * compute_band_spacing(wavelength)[1:]) + 1
    return np.insert(wavelength, gaps, np.nan), np.insert(values, gaps, np.nan)
