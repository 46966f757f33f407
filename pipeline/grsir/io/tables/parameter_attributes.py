"""The attributes of each parameter (scale, units, bounds, terrain and composition), as declared or else inferred."""

from __future__ import annotations

import logging
import re
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from grsir.core.errors import InputError, format_list
from grsir.io.tables.database_layout import list_parameter_names

if TYPE_CHECKING:
    import xarray as xr

logger = logging.getLogger(__name__)

Names = str | Iterable[str]

_UNIT_SUFFIX = re.compile(r"[_ (\[](nm|um|µm|mm|cm|m|K|deg)[)\]]?$")
_FRACTION_NAME = re.compile(r"(?<![a-z])frac(tion)?(?![a-z])", re.IGNORECASE)
_MAX_FRACTION_SUM = 1.001  # allows for fractions that were rounded to three decimals
# CF attributes that describe the stored values, and no longer apply to the decoded ones.
_STORAGE_ATTRIBUTES = (
    "valid_min", "valid_max", "valid_range", "scale_factor", "add_offset", "_FillValue", "missing_value",
    "MATLAB_class", "CLASS", "NAME", "REFERENCE_LIST",
)  # fmt: skip


def resolve_scales(database: xr.Dataset, log: Names, linear_scale: Names, source_name: object) -> dict[str, str]:
    """Return the scale that the caller declares for each parameter."""
    scales: dict[str, str] = {}
    available = list_parameter_names(database)
    for keyword, scale, names in ("log", "log", log), ("linear_scale", "linear", linear_scale):
        for name in [names] if isinstance(names, str) else names:
            if name not in available:
                raise InputError(
                    f"`{keyword}=` must name a parameter of {source_name} ({format_list(available)}), got {name!r}."
                )
            if scales.setdefault(name, scale) != scale:
                raise InputError(f"{name!r} is named by both `log=` and `linear_scale=`. Choose one scale.")
    return scales


def describe_parameter(parameter: xr.DataArray, scale: str | None, source_name: object) -> xr.DataArray:
    """Return `parameter` as float64, with its ``scale``, its ``units`` and any declared bounds as attributes."""
    name, values = str(parameter.name), parameter.values.astype(float)
    attrs = {key: value for key, value in parameter.attrs.items() if key not in _STORAGE_ATTRIBUTES}
    low, high = np.nanmin(values), np.nanmax(values)
    if not (scale := scale or attrs.get("scale")):
        # Uniform samples also come close to zero. Log-uniform ones have their median near the geometric mean.
        is_skewed = low > 0 and np.nanmedian(values) < (np.sqrt(low * high) + (low + high) / 2) / 2
        scale = "log" if is_skewed and high >= 10 * low else "linear"
        logger.info("%s states no scale for %s (%.3g to %.3g): taken as %s.", source_name, name, low, high, scale)
    attrs["scale"] = scale = str(scale).lower()
    if scale not in ("log", "linear") or (scale == "log" and low <= 0):
        raise InputError(
            f"{source_name}: {name} has the scale {scale!r} and a minimum of {low:g}. "
            "Set its scale to 'linear', or to 'log' if every value is positive."
        )
    suffix = _UNIT_SUFFIX.search(name)
    attrs.setdefault("units", suffix[1] if suffix else "1")
    lower, upper = _read_bounds({**parameter.attrs, **parameter.encoding}, f"{source_name}: {name}")
    # Bounds are often stored as float32 beside float64 values.
    if np.float32(low) < np.float32(lower) or np.float32(high) > np.float32(upper):
        raise InputError(
            f"{source_name}: {name} runs from {low:g} to {high:g}, outside its declared bounds of {lower:g} to "
            f"{upper:g}. Correct the bounds, or remove those rows."
        )
    bounds = {"lower_bound": float(min(lower, low)), "upper_bound": float(max(upper, high))}
    attrs = {key: value for key, value in attrs.items() if key not in bounds}
    described = parameter.copy(data=values)
    described.attrs, described.encoding = attrs | {key: end for key, end in bounds.items() if np.isfinite(end)}, {}
    return described


def _read_bounds(attrs: dict[Any, Any], label: str) -> tuple[float, float]:
    """Return the declared lower and upper bounds, which are infinite if there are none."""
    try:
        valid_range = attrs.get("valid_range", (attrs.get("valid_min", -np.inf), attrs.get("valid_max", np.inf)))
        # CF gives the valid range of packed values in their stored, integer type.
        scale, offset = attrs.get("scale_factor", 1), attrs.get("add_offset", 0)
        lower, upper = (end * scale + offset if isinstance(end, np.integer) else end for end in valid_range)
        return float(attrs.get("lower_bound", lower)), float(attrs.get("upper_bound", upper))
    except (TypeError, ValueError):
        raise InputError(f"{label} has bounds that are not numbers. Correct its valid_min and valid_max.") from None


def mark_fractions(database: xr.Dataset, source_name: object) -> None:
    """Make the parameters that are named as fractions one composition, if none is declared and their values allow."""
    names = list_parameter_names(database)
    if "recipe" in database.attrs or any("fraction_of" in database[name].attrs for name in names):
        return
    names = list(filter(_FRACTION_NAME.search, names))
    fractions = np.nan_to_num([database[name].values for name in names])
    if names and fractions.min() >= 0 and fractions.sum(axis=0).max() <= _MAX_FRACTION_SUM:
        logger.info("%s: %s taken as fractions of one whole.", source_name, format_list(names))
        for name in names:
            database[name] = database[name].assign_attrs(fraction_of="mixture")


def mask_other_terrains(database: xr.Dataset, source_name: object) -> None:
    """Set each terrain's parameters to NaN in the rows of other terrains. Empty cells show a parameter's terrain."""
    if "terrain" not in database.coords:
        return
    terrains = np.broadcast_to(database["terrain"].values, database.sizes["sample"])
    for name in list_parameter_names(database):
        parameter = database[name]
        filled_terrains = set(terrains[parameter.notnull().values])
        if "terrain" not in parameter.attrs and len(filled_terrains) == 1 and parameter.isnull().any():
            parameter = parameter.assign_attrs(terrain=str(*filled_terrains))
        if "terrain" in parameter.attrs:
            is_in_terrain = terrains == parameter.attrs["terrain"]
            database[name] = parameter.copy(data=np.where(is_in_terrain, parameter.values, np.nan))
            if not is_in_terrain.any():
                logger.info("%s has no rows of %s, so %s is dropped.", source_name, parameter.attrs["terrain"], name)
                del database[name]
