"""Backplanes (the coordinates and angles of each pixel): their names, their units, and reading them."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from grsir.core.cube import ANGLES, Encoding, Source, Window
from grsir.io.storage.raster import Raster
from grsir.io.storage.values import CUSTOMARY_FILL

_DDR_FILL = 1e32  # CRISM's geometry files use it without declaring it
_SUN = r"(to )?(sun|solar)"
_SUN_ELEVATION = rf"{_SUN} ?elevation"
# The one table of names, for bands, variables, label keywords and table columns. It applies to `_split_words`.
_NAME_PATTERNS = {
    "latitude": r"(planeto ?(cent|graph)ic )?lat(itude)?",
    "longitude": r"(planeto ?(cent|graph)ic )?lon(g|gitude)?",
    "incidence": rf"(solar )?inc(i|idence)?|ina|sza|{_SUN} ?zen(ith)?|{_SUN_ELEVATION}",
    "emergence": r"emer(gence)?|emi(ssion)?|ema|vza|(to )?(view(ing)?|sensor|satellite|observer|m3) ?zen(ith)?",
}
_ANGLE_SUFFIXES = r"( ?(angle|in|deg(rees?)?|rad(ians?)?))*"
_DERIVED = re.compile(r"\b(err(or)?|unc(ertainty)?|std|sigma|flags?|mask|bounds|bnds|cos(ine)?|azimuth)\b")
# Angles to the local slope, as PSUP, omegapy and CRISM mark them, and planetographic coordinates.
_LAST_CHOICE = re.compile(r"_[ln]$|local|slope|at surface|(?<!geo)graphic", re.IGNORECASE)
_EASTWARD = re.compile(r"\b(deg(rees?)? ?e(ast)?|positive (to the )?east|east (is )?positive|west (is )?negative)\b")
_WESTWARD = re.compile(r"\b(west(ward)?|deg(rees?)? ?w(est)?)\b")


def _split_words(name: str) -> str:
    """Return the words of a name in lower case, with one space between them: "SolarZenith" gives "solar zenith"."""
    return " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()))


def identify_backplane(name: str) -> str | None:
    """Return the coordinate or angle that the name of a band or variable starts with, if any.

    >>> [identify_backplane(name) for name in ("INA at areoid, deg", "emergence_g", "Phase angle", "sza_error")]
    ['incidence', 'emergence', None, None]
    """
    words = _split_words(name)
    if _DERIVED.search(words):
        return None
    return next((key for key, pattern in _NAME_PATTERNS.items() if re.match(rf"({pattern})(angle)?\b", words)), None)


def identify_angle(name: str) -> str | None:
    """Return the angle that the whole name of a keyword or column stands for, if any.

    >>> [identify_angle(name) for name in ("Incidence (deg)", "SunZenith", "emission_angle", "emission spectrum")]
    ['incidence', 'incidence', 'emergence', None]
    """
    words = _split_words(name)
    return next((key for key in ANGLES if re.fullmatch(f"({_NAME_PATTERNS[key]}){_ANGLE_SUFFIXES}", words)), None)


def find_backplanes(names: Iterable[str]) -> dict[str, str]:
    """Return the first of `names` for each coordinate and angle. An angle to the local slope is the last choice.

    >>> find_backplanes(["incidence_l", "incidence_g", "lat", "phase"])
    {'incidence': 'incidence_g', 'latitude': 'lat'}
    """
    backplanes: dict[str, str] = {}
    for name in sorted(names, key=lambda name: bool(_LAST_CHOICE.search(name))):
        if key := identify_backplane(name):
            backplanes.setdefault(key, name)
    return backplanes


def to_degrees(values: ArrayLike, description: str) -> np.ndarray:
    """Convert angles to degrees from the vertical. `description` is their name, followed by any unit.

    >>> float(to_degrees(np.pi / 3, "incidence <rad>").round(6)), float(to_degrees(25, "sun elevation"))
    (60.0, 65.0)
    """
    scale, offset = _parse_conversion(description, "")
    return np.asarray(values, dtype=float) * scale + offset


def _parse_conversion(description: str, unit: str) -> tuple[float, float]:
    """Return the scale and offset that give degrees north, east or from the vertical.

    The declared `unit` takes precedence over the `description`, which holds names and remarks.
    """
    description, unit = _split_words(description), _split_words(unit)
    unit_names = re.findall(r"\b(deg|rad)(?:rees?|ians?)?\b", f"{description} {unit}")
    scale = float(np.degrees(1)) if unit_names[-1:] == ["rad"] else 1.0
    if re.match(_SUN_ELEVATION, description):
        return -scale, 90.0
    is_westward = _WESTWARD.search(unit) or (
        _WESTWARD.search(description) and not _EASTWARD.search(f"{description} {unit}")
    )
    is_longitude = identify_backplane(description) in (None, "longitude")
    return -scale if is_westward and is_longitude else scale, 0.0


@dataclass(frozen=True, eq=False)
class BandPlane:
    """One band of an image. An image of one line or one sample is broadcast."""

    source: Source
    band: int
    encoding: Encoding

    @classmethod
    def from_raster(cls, raster: Raster, band: int = 0) -> BandPlane:
        """Return a band of coordinates or angles, in degrees north, east or from the vertical."""
        encoding = raster.build_encoding(customary=(*CUSTOMARY_FILL, _DDR_FILL)).select_bands(slice(band, band + 1))
        scale, offset = _parse_conversion(
            " ".join([*raster.band_names[band : band + 1], raster.statement]), raster.unit
        )
        return cls(
            raster.source, band, Encoding(encoding.scale * scale, encoding.offset * scale + offset, encoding.fill)
        )

    def read(self, window: Window) -> np.ndarray:
        stored = self.source.read(window, slice(self.band, self.band + 1))
        values = self.encoding.decode(stored.reshape(1, -1)).reshape(stored.shape[1:])
        if self.encoding.scale[0] < 0:  # westward longitudes, which run to 360
            values[values < -180] += 360
        shape = tuple(span.stop - span.start for span in window)
        return values if values.shape == shape else np.broadcast_to(values, shape).copy()
