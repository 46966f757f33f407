"""Decoding stored values: fill values, valid ranges, masks, scale factors and the physical quantity."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from grsir.core.cube import Encoding, Quantity, Source, Window
from grsir.core.errors import InputError

_FLOAT32 = np.finfo(np.float32)
# CRISM, common practice, USGS libraries, GDAL and ArcGIS, and netCDF's defaults.
CUSTOMARY_FILL = (65535, -9999, -999, -32768, -1.23e34, float(_FLOAT32.min), -32767, 9.969209968386869e36)
MAX_REFLECTANCE = 2.0  # no surface has more than a quarter of its values above this
MIN_REFLECTANCE = 1e-3  # no surface has all of its values below this
# These albedos are not the fraction of the incident flux that a surface reflects.
_OTHER_ALBEDOS = r"\b(scattering|geometric|normal|apparent|equigonal)\b"


def make_encoding(count: int, dtype: np.dtype, scale: Any, offset: Any, fill: Iterable[Any]) -> Encoding:
    """Return the encoding of `count` bands. Each of `scale`, `offset` and the fills is a scalar or per band."""
    limits = np.iinfo(dtype) if dtype.kind in "iu" else np.finfo(np.float64)
    rows: dict[bytes, np.ndarray] = {}
    for value in fill:
        row = np.full(count, value, dtype=float)
        # A fill outside float32's range decodes to infinity, which is already masked.
        row[(row < max(limits.min, float(_FLOAT32.min) * 1.0000001)) | (row > limits.max)] = np.nan
        if not np.isnan(row).all():
            rows[row.tobytes()] = row
    return Encoding(
        np.full(count, 1.0 if scale is None else scale, dtype=float),
        np.full(count, 0.0 if offset is None else offset, dtype=float),
        np.array(list(rows.values())).reshape(-1, count),
    )


def apply_scale_factor(gain: Any, offset: Any, factor: float) -> tuple[Any, Any]:
    """Return `gain` and `offset` divided by ENVI's reflectance scale `factor`."""
    if gain is not None and factor > 1 and np.allclose(np.multiply(gain, factor), 1):
        return gain, offset  # the header declares one scale under both keys
    return np.divide(1 if gain is None else gain, factor), None if offset is None else np.divide(offset, factor)


def mask_fill(values: np.ndarray, declared: Iterable[float] = ()) -> np.ndarray:
    """Return float32 values with NaN in place of declared and customary fill."""
    with np.errstate(over="ignore"):
        values = np.array(values, np.float32, order="C")
        fill = np.array([*declared, *CUSTOMARY_FILL, -np.inf, np.inf], np.float32)
    # Each fill costs a pass over the values, so fills outside their range are skipped.
    low, high = (ufunc.reduce(values, axis=None, initial=np.nan) for ufunc in (np.fmin, np.fmax))
    values[np.isin(values, fill[(low <= fill) & (fill <= high)])] = np.nan
    return values


def is_too_bright(values: np.ndarray) -> bool:
    """Return whether decoded values are too large to be reflectances. Zeros, which often pad an image, are ignored."""
    return bool(np.sum(values > MAX_REFLECTANCE) * 4 > np.sum(np.isfinite(values) & (values != 0)))


def make_too_bright_error(values: np.ndarray, source_name: object, hint: str) -> InputError:
    """Return the error for `values` that are too large to be reflectances. `hint` says how to give a scale."""
    median = np.median(values[values > MAX_REFLECTANCE])
    return InputError(
        f"{source_name} does not hold reflectances: its values are typically {median:.4g}, "
        f"where reflectances lie between 0 and about 1. If they are scaled reflectances, {hint}. "
        "If they are radiances or counts, calibrate them to I/F first."
    )


def parse_quantity(statement: str, source_name: object) -> Quantity | None:
    """Return the quantity that a unit or title names, or None if it is ambiguous. Radiance and counts raise InputError.

    >>> [parse_quantity(text, "cube") for text in ("I_OVER_F", "Lambert albedo", "spectral_albedo", "reflectance")]
    ['iof', 'reflectance', 'albedo', None]
    """
    text = statement.lower().replace("_", " ")
    if re.search(r"reflectance uncertainty", text):
        raise InputError(
            f"{source_name} holds the uncertainty of reflectances. Give the file of the reflectances themselves."
        )
    if re.search(r"reflectance factor|lambert|(i/f|i over f|iof).{0,12}cos", text):
        return "reflectance"
    if re.search(r"\b(i/f|i over f|iof|radiance factor)\b", text):
        return None if "corrected" in text else "iof"  # a photometric correction divides by cos(incidence)
    if re.search(r"\balbedos?\b", text):
        return None if re.search(_OTHER_ALBEDOS, text) else "albedo"
    if "reflectance" not in text and re.search(r"\b(radiance|specific energy|counts?|[muµ]?w(atts?)?\b.*\bsr)\b", text):
        raise InputError(
            f"{source_name} holds radiance or counts ({statement.strip()}), not reflectance. Use the I/F product "
            "(for CRISM, the file with IF in its name), or calibrate it to I/F first."
        )
    return None


@dataclass(frozen=True)
class WrappedSource:
    """Base class for a source that transforms the values of another, and shares its block layout."""

    source: Source

    @property
    def block(self) -> tuple[int, int]:
        return self.source.block

    @property
    def strip(self) -> int | None:
        return getattr(self.source, "strip", None)

    def release(self) -> None:
        getattr(self.source, "release", lambda: None)()


@dataclass(frozen=True)
class MaskedSource(WrappedSource):
    """Returns NaN where band `band` of `mask` is 0 or, if there is no mask, outside `low` to `high` in stored units."""

    low: float = -np.inf
    high: float = np.inf
    mask: Source | None = None
    band: int = 0

    def read(self, window: Window, bands: slice) -> np.ndarray:
        # The mask is read first, because it may share a buffer with the values.
        is_masked = np.False_ if self.mask is None else self.mask.read(window, slice(self.band, self.band + 1))[0] == 0
        stored = self.source.read(window, bands)
        has_outliers = self.mask is None and (
            np.fmin.reduce(stored, None) < self.low or np.fmax.reduce(stored, None) > self.high
        )
        if not has_outliers and not is_masked.any():
            return stored
        values = stored.astype(np.result_type(stored.dtype, np.float32))
        np.copyto(values, np.nan, where=(stored < self.low) | (stored > self.high) if has_outliers else is_masked)
        return values


def apply_valid_range(source: Source, low: float, high: float) -> Source:
    """Return `source` with NaN for values outside [`low`, `high`]. Either bound may be infinite."""
    return MaskedSource(source, low, high) if np.isfinite([low, high]).any() else source
