"""The planet, moon or small body that a cube or a map shows. A body is its name in PROJ's IAU list, such as "Mars"."""

from difflib import get_close_matches
from functools import cache

from grsir.core.errors import InputError

MARS, EARTH = "Mars", "Earth"


@cache
def get_iau_codes() -> dict[str, int]:
    """Return, for each body, the IAU_2015 code of its sphere's longitudes and latitudes: 49900 for Mars."""
    from pyproj.database import query_crs_info  # slow to import, and most maps do not need it
    from pyproj.enums import PJType

    systems = query_crs_info("IAU_2015", PJType.GEOGRAPHIC_2D_CRS)
    return {crs.name.partition(" (2015)")[0]: int(crs.code) for crs in systems if crs.code.endswith("00")}


def find_body(name: str) -> str | None:
    """Return a body's name as the IAU list spells it, or None if the list lacks it.

    >>> find_body("ENCELADUS"), find_body("sky")
    ('Enceladus', None)
    """
    if name.strip().title() in (MARS, EARTH):  # avoids importing pyproj for the common bodies
        return name.strip().title()
    return next((body for body in get_iau_codes() if body.casefold() == name.strip().casefold()), None)


def resolve_body(name: str) -> str:
    """Return a body's name as the IAU list spells it. Raise InputError if the list lacks it."""
    if body := find_body(name):
        return body
    suggestions = get_close_matches(name.title(), get_iau_codes(), n=1) or ["Mars", "Earth", "Enceladus"]
    raise InputError(f"`body=` must be a name in PROJ's IAU list, such as {' or '.join(suggestions)}, got {name!r}.")
