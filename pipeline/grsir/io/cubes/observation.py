"""Observation metadata (body, orbit, time, Ls, corrections and angles) from labels, headers and attributes."""

import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any

import numpy as np

from grsir.core.body import EARTH, MARS, find_body, get_iau_codes
from grsir.core.cube import Grid
from grsir.core.errors import InputError
from grsir.io.formats.backplanes import identify_angle, to_degrees
from grsir.io.storage.raster import Raster

_FIELD_KEYS = {
    "orbit": ("orbit", "orbitnumber", "orbitnb"),
    "time": ("time", "utc", "starttime", "startdatetime", "acquisitiontime", "timecoveragestart"),
    "ls": ("ls", "solarlongitude", "solarlong"),
    "corrections": ("corrections",),
}
_CRISM_CORRECTIONS = {
    "mroatmocorrectionflag": "atmosphere",
    "mroatmosphericcorrflag": "atmosphere",
    "mrophotometriccorrflag": "photometry",
    "mrothermalcorrectionmode": "thermal",
    "mrophotoclincorrectionflag": "photometry",
}
_TARGET_KEYS = ("body", "targetname", "target", "planet")
_INSTRUMENT_KEYS = ("instrumentid", "instrument", "sensortype", "sensor")
_RADII_KM = {EARTH: (6350, 6390), MARS: (3370, 3400)}  # no other body has a similar radius
_FIELD_FORMATS = {"orbit": "an integer", "time": "ISO 8601, as in 2004-01-18T09:30:00", "ls": "degrees from 0 to 360"}


def detect_body(raster: Raster) -> str | None:
    """Return the body that an image shows, from its CRS, or else its label, datum or product type."""
    keywords = _normalize_keys(raster.keywords)
    targets = (find_body(str(keywords[key])) for key in _TARGET_KEYS if key in keywords)
    frame = " ".join([raster.datum, *raster.band_names])
    if body := detect_grid_body(raster.grid) or next(filter(None, targets), None) or _detect_wkt_body(frame):
        return body
    if re.search(r"WGS.?(19)?84|EPSG\W{0,3}4326", frame, re.IGNORECASE):
        return EARTH
    instrument = " ".join(str(keywords.get(key)) for key in _INSTRUMENT_KEYS)
    return MARS if re.search("areoid|CRISM|OMEGA", f"{frame} {instrument}", re.IGNORECASE) else raster.default_body


def detect_grid_body(grid: Grid | None) -> str | None:
    """Return the body that a grid's CRS lies on, if it can be identified."""
    return _detect_wkt_body(grid.crs_wkt) if grid and grid.crs_wkt else None


def _detect_wkt_body(wkt: str) -> str | None:
    match = re.search(r'(?:SPHEROID|ELLIPSOID)\["([^"]*)",\s*([\d.]+)', wkt)
    if not match:
        return None
    for body, (min_km, max_km) in _RADII_KM.items():
        if min_km <= float(match[2]) / 1000 <= max_km:
            return body
    named = (body for body in get_iau_codes() if re.search(rf"(?<![a-z]){body}(?![a-z])", match[1], re.IGNORECASE))
    return max(named, key=len, default=None)  # "52 Europa" is not Europa


def _normalize_keys(keywords: Mapping[str, Any]) -> dict[str, Any]:
    return {re.sub(r"[^a-z]", "", key.lower()): value for key, value in keywords.items()}


def parse_observation_metadata(keywords: Mapping[str, Any]) -> dict[str, Any]:
    """Return the orbit, time, Ls and corrections among a file's keywords. Values such as "N/A" are skipped."""
    keywords = _normalize_keys(keywords)
    applied = [
        name for key, name in _CRISM_CORRECTIONS.items() if keywords.get(key) not in (None, "OFF", "N/A", "NULL")
    ]
    keywords.setdefault("corrections", ", ".join(applied))
    metadata: dict[str, Any] = {}
    for field, keys in _FIELD_KEYS.items():
        for key in keys:
            if (value := _parse_field(field, keywords.get(key))) is not None:
                metadata.setdefault(field, value)
    return metadata


def parse_scalar_angles(keywords: Mapping[str, Any]) -> tuple[dict[str, float], dict[str, str]]:
    """Return the angles among a file's keywords in degrees, and a note for each angle that is present but unusable.

    A keyword named exactly "incidence" or "emergence" takes precedence over other names. A reader sets it to None if
    no single value applies.
    """
    angles: dict[str, float] = {}
    notes: dict[str, str] = {}
    for key, value in keywords.items():
        name = identify_angle(key)
        if name is None or name in angles or (name in keywords and key != name):
            continue
        if np.size(value) > 1:
            notes[name] = f"The file's {key} was not used: it has {np.size(value)} values."
            continue
        with suppress(ValueError, IndexError):
            number, _, unit = _to_text(value).partition("<")
            degrees = float(to_degrees(float(number), f"{key} {unit}"))
            if 0 <= degrees < 90:
                angles[name] = degrees
            else:
                notes[name] = f"The file's {key} was not used: an {name} of {degrees:g} degrees is outside [0, 90)."
    return angles, {name: note for name, note in notes.items() if name not in angles}


def normalize_observation_metadata(**arguments: Any) -> dict[str, Any]:
    """Return the user's orbit, time, Ls and corrections in standard form."""
    metadata = {field: _parse_field(field, value) for field, value in arguments.items() if value not in (None, "", ())}
    for field, value in metadata.items():
        if value is None:
            raise InputError(f"`{field}=` must be {_FIELD_FORMATS.get(field, 'text')}, got {arguments[field]!r}.")
    return metadata


def _to_text(value: Any) -> str:
    """Return a scalar, or an array of one element, as text."""
    value = np.ravel(value)[0]
    return (value.decode(errors="replace") if isinstance(value, bytes) else str(value)).strip(' "')


def _parse_field(field: str, value: Any) -> Any:
    """Return `value` in the standard form of `field`, or None if it is invalid."""
    if field == "corrections":
        return (", ".join(value) if isinstance(value, list | tuple) else str(value or "")) or None
    if np.size(value) != 1:
        return None
    text, _, unit = _to_text(value).partition("<")
    with suppress(ValueError):
        if field == "time":
            return _to_utc(text.strip(' "'))
        number = float(text)
        if field == "orbit":
            return int(number) if number.is_integer() else None
        degrees = float(to_degrees(number, unit))
        return degrees if 0 <= degrees <= 360 else None
    return None


def _to_utc(time: str) -> str:
    if day_of_year := re.fullmatch(r"(\d{4}-\d{3})(T.*)?", time):  # PDS allows it
        time = f"{datetime.strptime(day_of_year[1], '%Y-%j'):%Y-%m-%d}{day_of_year[2] or ''}"
    timestamp = datetime.fromisoformat(time)
    return (timestamp.replace(tzinfo=None) - (timestamp.utcoffset() or timedelta())).isoformat()
