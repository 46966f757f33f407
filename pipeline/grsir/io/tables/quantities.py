"""What the name or unit of a column or variable says about its values."""

import re
from contextlib import suppress

from grsir.core.cube import Quantity
from grsir.core.errors import InputError
from grsir.io.storage.values import parse_quantity

_REFLECTANCE = re.compile(r"reflect|\brefl\b|tgt\./ref", re.IGNORECASE)
_UNSUPPORTED_QUANTITY = re.compile(
    r"radiance(?!.factor)|\b(ir)?rad\.|\.(rad|irr)\b|\bDN\b|\bcounts?\b|absorbance|transmittance|log ?\(?1/R|W/c?m",
    re.IGNORECASE,
)
# The ratio of two spectra is neither I/F nor albedo, and "high_albedo" names a site.
_NOT_A_DECLARATION = re.compile(r"(?<![a-z])(ratio(ed)?|high|low|mid|medium)(?![a-z])", re.IGNORECASE)


def is_reflectance_name(text: str) -> bool:
    return bool(_REFLECTANCE.search(text))


def is_unsupported_quantity(text: str) -> bool:
    """Return whether `text` names radiance, counts, absorbance or transmittance."""
    return bool(_UNSUPPORTED_QUANTITY.search(text)) and not is_reflectance_name(text)


def identify_quantity(text: str) -> Quantity | None:
    """Return the quantity that a name or unit declares, if any.

    >>> [identify_quantity(text) for text in ("Reflect. %", "I/F", "albedo_3", "site 3", "low albedo", "ratioed I/F")]
    ['reflectance', 'iof', 'albedo', None, None, None]
    """
    if _NOT_A_DECLARATION.search(text):
        return None
    with suppress(InputError):  # a column of radiance that the user selects by name
        return parse_quantity(text, "") or ("reflectance" if is_reflectance_name(text) else None)
    return None
