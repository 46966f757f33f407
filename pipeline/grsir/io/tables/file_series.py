"""Reading a series of files from one spectrometer, whose layout and wavelengths need to be worked out only once.

Layout detection and the conversion of the wavelengths take three quarters of the time of a file. So once two files
agree, one of them becomes a template, and a file that fits it has only its values converted. Any other file is read
in full.
"""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from grsir.core.spectra import Spectra
from grsir.io.formats.identify import identify_format
from grsir.io.storage.sidecars import find_sidecar
from grsir.io.storage.text import read_text
from grsir.io.storage.values import MAX_REFLECTANCE, is_too_bright
from grsir.io.tables.database_layout import ReadOptions
from grsir.io.tables.spectra import read_spectra_by_bands
from grsir.io.tables.spectrum_columns import ColumnPlan, plan_columns
from grsir.io.tables.spectrum_rows import has_spectra_in_rows
from grsir.io.tables.table_layout import TableLayout, find_table
from grsir.io.tables.text import parse_layout

_DIGITS = re.compile(r"\d+")
_DIGITS_TO_ZERO = str.maketrans("123456789", "0" * 9)
_FIXED_POINT_NUMBER = re.compile(r"-?\d{1,6}\.(\d{0,9})")  # at most 15 digits, which float64 holds exactly


class _RowParser(NamedTuple):
    """Parses the values of a template's rows, and compares the wavelengths as text."""

    layout: TableLayout
    dtype: np.dtype
    wavelength_text: bytes

    def parse_values(self, rows: list[str]) -> np.ndarray:
        cells = self.layout._replace(rows=rows).load_cells(self.dtype)[:, 0]
        if cells["wavelength"].tobytes() != self.wavelength_text:
            raise ValueError("The wavelengths differ from the template's.")
        return cells["value"]


@dataclass(frozen=True)
class _Template:
    """A text file of one spectrum, whose rows are consecutive lines of plain numbers."""

    spectra: Spectra
    plan: ColumnPlan
    preamble: str  # with each run of digits masked
    footer: str  # likewise
    float_parser: _RowParser
    # NumPy parses integers four times as fast as floats. If a file has its decimal points where the template does,
    # they are deleted, and the values are divided by powers of 10 instead. That gives the same floats.
    integer_parser: _RowParser | None
    masked_body: str
    divisors: np.ndarray

    def try_read(self, path: Path) -> Spectra | None:
        """Read a file that differs only in its values and in the numbers in its metadata, or else return None."""
        layout = self.float_parser.layout
        if path.suffix != layout.path.suffix or (not any(layout.names) and find_sidecar(path, ".lbl")):
            return None
        with suppress(OSError, ValueError):  # the full reader reports the cause
            preamble, body = _split_preamble(read_text(path), layout)
            if preamble == self.preamble and (stored := self._try_parse_body(body)) is not None:
                values = self.plan.decode(stored[None], [*self.plan.scales])
                if not (values > MAX_REFLECTANCE).any() or not is_too_bright(values):
                    return replace(self.spectra, values=values, files=(path,))
        return None

    def _try_parse_body(self, body: str) -> np.ndarray | None:
        row_count = len(self.divisors)
        if self.integer_parser and body.translate(_DIGITS_TO_ZERO) == self.masked_body:
            return self.integer_parser.parse_values(body.replace(".", "").split("\n")[:row_count]) / self.divisors
        rows, footer = _split_footer(body, row_count)
        return self.float_parser.parse_values(rows) if footer == self.footer else None


def iter_series(
    sources: Iterable[Any], column: str | int | None, scale: float | None, options: ReadOptions
) -> Iterator[list[Spectra]]:
    """Yield `read_spectra_by_bands` of each source. A file's only spectrum may bear the name of another file's."""
    template, previous_centres, can_make_template = None, np.empty(0), options.bands is None
    for source in sources:
        is_path = isinstance(source, str | os.PathLike)
        if is_path and template and (spectra := template.try_read(Path(source))):
            yield [spectra]
            continue
        parts = read_spectra_by_bands(source, column, scale, options)
        centres = parts[0].bands.wavelength
        # A column that is selected by name may be named otherwise in the next file.
        is_single = len(parts) == 1 and len(parts[0].names) == 1 and (column is None or str(column).isdecimal())
        if can_make_template and is_path and is_single and np.array_equal(centres, previous_centres):
            # A series whose metadata never fits would otherwise have every file read three times.
            can_make_template = template is None or not np.array_equal(centres, template.spectra.bands.wavelength)
            template = _try_make_template(parts[0], Path(source), column, scale)
            can_make_template &= template is not None
        previous_centres = centres
        yield parts


def _try_make_template(spectra: Spectra, path: Path, column: str | int | None, scale: float | None) -> _Template | None:
    if spectra.files != (path,) or path.suffix.lower().startswith(".xls") or identify_format(path)[0] != "table":
        return None
    text = read_text(path)
    layout = find_table(text, path, header=False, delimiter=None)
    table, (preamble, body) = parse_layout(layout), _split_preamble(text, layout)
    rows, footer = _split_footer(body, len(layout.rows))
    is_plain = len(table.parsed_columns) == len(layout.names) and rows == layout.rows
    if (
        not is_plain
        or has_spectra_in_rows(table)
        or spectra.bands.fwhm is not None
        or len(spectra.bands.good) < len(rows)
    ):
        return None
    plan = plan_columns(table, column, scale, None)
    (axis, (value_column,)), *_ = plan.columns_by_axis.items()

    def make_parser(rows: list[str], value_type: str) -> _RowParser:
        # One more byte than the longest wavelength shows if another file's is longer.
        fields = {
            axis: ("wavelength", f"S{1 + max(map(len, table.get_cells(axis)))}"),
            value_column: ("value", value_type),
        }
        dtype = np.dtype([fields.get(index, (f"unused {index}", "S1")) for index in range(len(layout.names))])
        return _RowParser(layout, dtype, layout._replace(rows=rows).load_cells(dtype)["wavelength"].tobytes())

    matches = [_FIXED_POINT_NUMBER.fullmatch(cell) for cell in table.text(value_column)]
    divisors = np.array([10 ** len(match[1]) if match else 1 for match in matches], float)
    integer_parser = make_parser([row.replace(".", "") for row in rows], "i8") if all(matches) else None
    masked_body = body.translate(_DIGITS_TO_ZERO)
    return _Template(spectra, plan, preamble, footer, make_parser(rows, "f8"), integer_parser, masked_body, divisors)


def _split_preamble(text: str, layout: TableLayout) -> tuple[str, str]:
    """Return the masked lines above the first row of `layout`, and the rest of the text."""
    *lines, body = text.split("\n", layout.line_numbers[0] - 1)
    return _DIGITS.sub("0", "\n".join(lines)), body


def _split_footer(body: str, row_count: int) -> tuple[list[str], str]:
    """Return the first `row_count` lines, and the masked lines below them."""
    lines = body.split("\n")
    return lines[:row_count], _DIGITS.sub("0", "\n".join(lines[row_count:]))
