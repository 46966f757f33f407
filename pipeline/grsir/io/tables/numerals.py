"""Parsing of numeric cells: decimal marks, thousands separators, percentages and missing-value markers."""

import re
from collections.abc import Iterable
from typing import Any

import numpy as np

MISSING_MARKERS = frozenset({"", "nan", "-nan", "na", "n/a", "#n/a", "null", "none", "-", "--", "?"})

_PLAIN_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?|[-+]?inf(inity)?")
_GROUPED_NUMBER = re.compile(r"[-+]?[1-9]\d{0,2}(?P<group>[., '])\d{3}((?P=group)\d{3})*(?!(?P=group))([.,]\d+)?")
_AMBIGUOUS_NUMBER = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")  # a decimal mark or a thousands separator
# Typographic minus signs and spaces, the full-width point, and Fortran's exponent letter.
_TO_ASCII = str.maketrans("\u2212\u2013\u00a0\u202f\u2019\uff0ed", "--  '.e")
_LOOKALIKES_TO_DIGITS = str.maketrans("OolI", "0011")


def _normalize_cell(cell: str) -> str:
    return cell.strip().lower().translate(_TO_ASCII).removesuffix("%").strip()


def is_missing(cell: str) -> bool:
    return cell.strip().lower() in MISSING_MARKERS


def is_number(cell: str) -> bool:
    if _PLAIN_NUMBER.fullmatch(cell):
        return True
    text = _normalize_cell(cell)
    return bool(_PLAIN_NUMBER.fullmatch(text) or _GROUPED_NUMBER.fullmatch(text))


def replace_lookalikes(cell: str) -> str:
    """Replace the letters that are mistyped for 0 and 1."""
    return cell.translate(_LOOKALIKES_TO_DIGITS)


def is_mistyped_number(cell: str) -> bool:
    """Return whether a cell is a number but for look-alike letters or one stray character.

    >>> [is_mistyped_number(cell) for cell in ("O.25", "0.2x5", "1..5", "0.25", "O2", "X1026", "d50")]
    [True, True, True, False, False, False, False]
    """
    if not 2 < len(cell) < 30 or is_number(cell) or not any(map(str.isdigit, cell)):
        return False
    deletions = (cell[:index] + cell[index + 1 :] for index in range(len(cell)))
    return is_number(replace_lookalikes(cell)) or (not cell[0].isalpha() and any(map(is_number, deletions)))


def is_monotonic(values: np.ndarray) -> bool:
    steps = np.diff(values)
    return bool((steps > 0).all() or (steps < 0).all())


def is_mostly_monotonic(values: np.ndarray) -> bool:
    """Return whether `values` are ordered, but for the few reversals where a spectrometer's detectors overlap."""
    return len(values) > 2 and abs(np.nansum(np.sign(np.diff(values)))) > 0.9 * (len(values) - 1)


def sample_evenly(items: Any, count: int = 12) -> Any:
    """Return about `count` evenly spaced items of a list or array, from the last backward, since titles come first."""
    return items[:: -max(1, len(items) // count)]


def is_mostly_numeric(cells: Iterable[str]) -> bool:
    """Return whether at least half of the non-missing cells are numbers."""
    filled_cells = [cell for cell in cells if not is_missing(cell)]
    return sum(map(is_number, filled_cells)) * 2 >= len(filled_cells)


def detect_decimal_mark(cells: list[str]) -> str:
    """Return "," if most of the unambiguous numbers among `cells` have a decimal comma, and otherwise "."."""
    if "," not in "".join(cells):
        return "."
    numbers = [cell for cell in cells if is_number(cell) and not _AMBIGUOUS_NUMBER.fullmatch(cell.strip())]
    comma_count = sum(cell.rfind(",") > cell.rfind(".") and cell.count(",") == 1 for cell in numbers)
    point_count = sum(cell.rfind(".") > cell.rfind(",") and cell.count(".") == 1 for cell in numbers)
    return "," if comma_count > point_count else "."


def to_number(cell: str, decimal: str = ".") -> float:
    """Parse a cell, giving NaN for a missing-value marker. The message of a ValueError continues the quoted cell.

    >>> to_number("0,25"), to_number("1.234,5"), to_number("1,234", decimal=","), to_number("50%")
    (0.25, 1234.5, 1.234, 0.5)
    """
    if is_missing(cell):
        return float("nan")
    text = _normalize_cell(cell)
    if _AMBIGUOUS_NUMBER.fullmatch(text) and decimal not in text:
        raise ValueError(
            "is ambiguous: its separator may be a decimal mark or a thousands separator (the table's decimal mark is "
            f"{decimal!r}). Use one decimal mark and no thousands separator"
        )
    if not _PLAIN_NUMBER.fullmatch(text):
        if not (match := _GROUPED_NUMBER.fullmatch(text)):
            raise ValueError("is not a number. Correct it, or leave it empty if it is missing")
        text = text.replace(match["group"], "")
    return float(text.replace(",", ".")) / (100 if "%" in cell else 1)
