"""OMEGA on Mars Express: its channels, and its spectra of Martian soils and of the atmosphere."""

import json
from functools import cache
from importlib.resources import files
from typing import Any

import numpy as np

# In ascending wavelength, without the detectors' overlaps or the atmosphere's opaque band near 2.7 um.
_USABLE_CHANNELS = np.r_[265:333, 2:123, 141:256]
_INFRARED_CHANNELS = np.r_[0:128, 137:256]

# Assumed, for the two infrared detectors and the visible one: no widths of single channels are published.
_WIDTH_UM = np.repeat([0.0135, 0.020, 0.0074], [128, 128, 96])


@cache
def _load_tables() -> dict[str, Any]:
    return json.loads((files("forward_models") / "data" / "omega.json").read_bytes())


def get_operational_channels(orbit: int | None) -> tuple[np.ndarray, np.ndarray]:
    """Return the centres and widths of the channels that work on an orbit (by default, the first)."""
    failures = _load_tables()["dead_after_orbit"].items()
    dead = [channel for last, channels in failures if (orbit or 1) > int(last) for channel in channels]
    operational = _USABLE_CHANNELS[~np.isin(_USABLE_CHANNELS, dead)]
    return np.array(_load_tables()["wavelength_um"])[operational], _WIDTH_UM[operational]


def get_all_channels() -> tuple[np.ndarray, np.ndarray]:
    return np.array(_load_tables()["wavelength_um"]), _WIDTH_UM


def get_mars_curves(kind: str) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Return the wavelengths and the named spectra of the "background" or the "atmosphere"."""
    names = ("bright", "dark") if kind == "background" else ("transmission",)
    return get_all_channels()[0][_INFRARED_CHANNELS], {
        name: np.array(_load_tables()[name])[_INFRARED_CHANNELS] for name in names
    }
