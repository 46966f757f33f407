"""Wavelength names and units, and the one conversion to micrometres."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from grsir.core.cube import Bands
from grsir.core.errors import InputError

MAX_BANDS = 100_000
_NO_WAVELENGTH = 65535  # CRISM's mark for a detector row that has none

_MICROMETRES_PER_UNIT = {
    r"[uµμ\ufffd]m|mum|microns?|microm[eè]t(er|re)s?": 1.0,
    r"nm|nanom[eè]t(er|re)s?": 1e-3,
    r"mm|millimet(er|re)s?": 1e3,
    r"m|met(er|re)s?": 1e6,
    r"å|angstroms?": 1e-4,
}
_WAVENUMBER = r"wavenumbers?|1/cm|cm\^?-1|cm⁻¹"
_CENTRE_NAME = re.compile(
    r"(band|cent(er|re|ral))?[ _]?(wave[ _]?lengths?|wavenumbers?|wvl|sampl_wav|wavel?|wl|lambda|lam|λ)(?![a-z])"
    r"|(band[ _]?)?cent(er|re)s?(?![a-z])",
    re.IGNORECASE,
)


def is_wavelength_name(name: str) -> bool:
    """Return whether a column, variable or attribute of this name holds the centres of bands."""
    return bool(_CENTRE_NAME.match(name))


def is_width_name(name: str) -> bool:
    """Return whether a column, variable or attribute of this name holds the widths of bands."""
    return bool(re.match(r"fwhm|band[ _]?width", name, re.IGNORECASE))


def find_unit(text: str | None) -> str | None:
    """Return the unit of wavelength that a name or a label holds, if any.

    >>> find_unit("Wavelength (nm)"), find_unit("wavelength_um"), find_unit("Unknown")
    ('nm', 'um', None)
    """
    pattern = "|".join([_WAVENUMBER, *_MICROMETRES_PER_UNIT])
    match = re.search(rf"(?<![^\W\d_])({pattern})(?![^\W\d_])", str(text or "").lower())
    return match[1] if match else None


def to_float_array(values: Any, label: str) -> np.ndarray:
    """Return one or more `values` as a flat array of floats. `label` names them if they are not numbers."""
    try:
        return np.array(values, dtype=float).ravel()
    except (TypeError, ValueError) as error:
        raise InputError(f"{label} must be given as plain numbers, with no unit or other text ({error}).") from None


def make_bands(
    centres: Any,
    unit: str | None,
    source_name: object,
    *,
    fwhm: Any = None,
    fwhm_unit: str | None = None,
    good: Any = None,
) -> tuple[Bands, list[str]]:
    """Return bands in micrometres, and notes on any assumption. A band with no usable centre is marked bad."""
    centres = to_float_array(centres, f"{source_name}: the wavelengths")
    if len(centres) > MAX_BANDS:
        raise InputError(f"{source_name} has {len(centres)} bands, over the limit of {MAX_BANDS}. Bin them first.")
    is_valid = np.isfinite(centres) & (centres > 0) & (centres != _NO_WAVELENGTH)
    if not is_valid.any():
        raise InputError(
            f"{source_name} has no positive wavelength. Give the band centres in micrometres or nanometres."
        )
    centres[~is_valid] = np.nan
    unit, notes = find_unit(unit), []
    if unit is None:
        unit = "nm" if np.median(centres[is_valid]) >= 100 else "um"
        notes.append(f"The wavelengths have no unit; from their size they were taken as {unit}.")
    wavelength = 1e4 / centres if re.fullmatch(_WAVENUMBER, unit) else centres * _get_unit_factor(unit)
    if not 0.05 <= np.median(wavelength[is_valid]) <= 200:
        raise InputError(
            f"{source_name} gives wavelengths of {np.nanmin(centres):g} to {np.nanmax(centres):g} {unit}, which no "
            "reflectance spectrometer measures. Correct the unit, or the wavelengths."
        )
    if not is_valid.all():
        notes.append(f"{np.sum(~is_valid)} bands have no wavelength and are left out.")
    widths = None if fwhm is None else _convert_widths(fwhm, find_unit(fwhm_unit) or unit, wavelength, source_name)
    return Bands(wavelength, widths, is_valid if good is None else is_valid & (np.asarray(good) > 0)), notes


def _get_unit_factor(unit: str) -> float:
    return next(factor for pattern, factor in _MICROMETRES_PER_UNIT.items() if re.fullmatch(pattern, unit))


def _convert_widths(fwhm: Any, unit: str, wavelength: np.ndarray, source_name: object) -> np.ndarray | None:
    widths = np.broadcast_to(np.asarray(fwhm, dtype=float), wavelength.shape)
    widths = widths * (wavelength**2 / 1e4 if re.fullmatch(_WAVENUMBER, unit) else _get_unit_factor(unit))
    is_valid = np.isfinite(wavelength) & (widths > 0)
    if not is_valid.any():  # some writers put zeros for "unknown"
        return None
    if np.median(widths[is_valid] / wavelength[is_valid]) > 1:
        raise InputError(
            f"{source_name} has bands wider than their wavelength. Give widths and centres in the same unit."
        )
    return np.where(is_valid, widths, np.median(widths[is_valid]))


def parse_centres_from_names(names: Sequence[str]) -> tuple[np.ndarray | None, str | None]:
    """Return the centres and their unit if every band's name gives one, such as ``Band 3 (950.5 nm)``."""
    centres, unit = [], None
    for name in names:
        match = re.search(r"(?<![\w.])(\d+\.?\d*)\s*([^\W\d]+)\)?$|^(\d+\.\d+)$", name)
        if not match or not (match[3] or (unit := find_unit(match[2]))):
            return None, None
        centres.append(float(match[1] or match[3]))
    return np.array(centres) if centres else None, unit
