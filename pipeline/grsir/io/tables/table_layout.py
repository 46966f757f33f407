"""Layout detection for text tables: the delimiter, the extent of the data rows, and the header.

A sample of the lines gives the format of a data row. The table runs from the first line in that format to the last,
and every line between them must parse, so that a malformed row is reported and never skipped.

pandas cannot replace this module: it must be told where a table starts and stops, and it silently pads short rows.
"""

import csv
import re
from collections import Counter
from contextlib import suppress
from itertools import compress, count, pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from grsir.core.errors import InputError
from grsir.io.storage.units import is_wavelength_name
from grsir.io.tables.numerals import (
    is_missing,
    is_mistyped_number,
    is_mostly_numeric,
    is_number,
    replace_lookalikes,
    sample_evenly,
)

_NO_ROWS_MESSAGE = "holds no rows of numbers. Give a text table with one row on each line."
_BLANK_CHARACTERS = ' \t,;"\x1a'
_SPREADSHEET_ERROR = re.compile(r"#(?:N/A|DIV/0!|VALUE!|REF!|NUM!|NAME\?)")
_COMMENT = re.compile(rf'[ \t]*+"?((?!{_SPREADSHEET_ERROR.pattern})#|%|//|!)+[ \t]*')
_SKIPPED_LINE = re.compile(rf"\n(?!\d)({_COMMENT.pattern}.*|[{_BLANK_CHARACTERS}]++(?!.))")
_SETTING = re.compile(r"[^,;\t]*\w ?[:=](\s|$)")  # as in "Channels: 184" or "data="
# ENVI lists the column names above the table, each with a colour index.
_LISTED_NAME = re.compile(r"\W*Column \d+ ?[:=] *(.*?)(~~\d+.*)?\s*", re.IGNORECASE)
_UNIT = re.compile(r"[\[(].*[\])]|.?m|microns?|\w+met(er|re)s?|deg\w*|%|-*|1?/?cm\^?(-1)?|none|\w+less", re.IGNORECASE)
_QUOTED_CELL = re.compile(r'(?<![^,;|\s])"(?:[^"]|"")*+"(?![^,;|\s])')
_SINGLE_NUMBER = re.compile(r"\s*-?\d+(,\d+)?([eE][-+]?\d+)?\s*")
_NUMBER_WITH_TRAILER = re.compile(r"\s*-?\d+(\.\d+)?[\s,;]")
_NUMBER_LIKE = re.compile(r"[\d.,]\d|^\W?(\d|inf$)|^#")  # matches "l.05" and "####", but not "B1"
_EMBEDDED_NUMBER = re.compile(r"(\d+[.,]\d+|\d{3,})")  # fewer digits may number a name, as in "X1"
_LETTER_AND_DECIMAL = re.compile(r"[A-Za-z]\d*[.,]\d+")  # a typo if alone; R prefixes every number, as "X0.95"
_SEQUENCE_ROWS = 4  # the number of adjacent rows that show how the first column advances


class _RowFormat(NamedTuple):
    """The format that the data rows share."""

    delimiter: str
    column_count: int
    filled_columns: list[int]
    numeric_columns: list[int]

    def get_numeric_cells(self, line: str) -> list[str]:
        """Return the cells of `line` in the numeric columns. A spreadsheet's error value counts as 0."""
        cells = split_line(_SPREADSHEET_ERROR.sub("0", line), self.delimiter)
        return [cells[index] for index in self.numeric_columns if index < len(cells)]

    def is_data_row(self, line: str) -> bool:
        """Return whether `line` has a cell for each column, and mostly numbers in the numeric columns."""
        cells, numbers = split_line(line, self.delimiter), self.get_numeric_cells(line)
        is_complete = len(cells) > self.filled_columns[-1] and not any(cells[self.column_count :])
        has_values = any(cell.strip("-") for cell in numbers)  # dashes are a horizontal rule, or units
        # A word in the first numeric column starts a setting ("Scans,25") or a header ("wavelength,101,102").
        starts_numeric = has_values and (is_missing(numbers[0]) or bool(_NUMBER_LIKE.search(numbers[0])))
        return is_complete and starts_numeric and is_mostly_numeric(numbers) and not cells[0].endswith((":", "="))

    def has_trailing_text(self, line: str) -> bool:
        """Return whether a line of a one-column table continues after its number."""
        return self.column_count == 1 and bool(_NUMBER_WITH_TRAILER.match(line))

    def is_last_line_malformed_row(self, lines: list[str]) -> bool:
        """Return whether the last of the `lines` above the data is a malformed row, and not a note or the header.

        It is one if it starts with a number below a header, if only its length is wrong, or if it has a word before
        its numbers below a header of the same form.
        """
        previous_line, line = ["", "", *lines][-2:]
        previous_cells, cells = self.get_numeric_cells(previous_line), self.get_numeric_cells(line)
        is_full_width = len(cells) == len(self.numeric_columns) > 1
        if self.has_trailing_text(line) or (is_full_width and is_number(cells[0]) and self.parse_header(previous_line)):
            return True
        if len(cells) <= max(1, len(self.numeric_columns) / 2) or not all(map(is_number, cells[1:])):
            return False
        is_same_form = len(previous_cells) == len(cells) > 2 and all(map(is_number, previous_cells[1:]))
        return is_number(cells[0]) or is_same_form

    def is_mistyped_row(self, line: str, adjacent_rows: list[str]) -> bool:
        """Return whether `line` is a data row despite its errors. `adjacent_rows` are ordered from the nearest."""
        cells = [cell for cell in self.get_numeric_cells(line) if not is_number(cell)]
        is_all_numeric = self.numeric_columns == self.filled_columns
        has_only_typos = is_all_numeric and bool(cells) and all(map(is_mistyped_number, cells))
        is_lone_typo = is_all_numeric and len(cells) == 1 and bool(_LETTER_AND_DECIMAL.fullmatch(cells[0]))
        return has_only_typos or is_lone_typo or self.is_next_in_sequence(line, adjacent_rows)

    def is_next_in_sequence(self, line: str, adjacent_rows: list[str]) -> bool:
        """Return whether `line` continues a steady progression in the first column, as a wavelength does."""
        is_lone_count = self.column_count > 1 and is_number(line)  # RELAB gives the number of rows above them
        if self.numeric_columns[:1] != [0] or is_lone_count:
            return False
        values = []
        for row in (line, *adjacent_rows[:_SEQUENCE_ROWS]):
            cell = "".join(self.get_numeric_cells(row)[:1])
            if not (match := _EMBEDDED_NUMBER.search(replace_lookalikes(cell)) or re.fullmatch(r"(\d+)", cell)):
                return False
            values.append(float(match[1].replace(",", ".")))
        steps = [after - before for before, after in pairwise(values)]
        return len(steps) > 1 and steps[0] != 0 and all(1 / 3 < step / steps[0] < 3 for step in steps)

    def parse_header(self, line: str) -> list[str]:
        """Return the cells of `line` if they can name the columns. R and pandas leave the first column unnamed."""
        cells, min_count = split_line(line, self.delimiter), self.filled_columns[-1] + 1
        if self.delimiter == " ":  # names may contain spaces
            splits = [cells, re.split(r"\s{2,}|\t", line.strip()), re.split(r"\s+(?![\[(])", line.strip())]
            headers = (names for names in splits if len(names) in (min_count, self.column_count))
            return [] if _SETTING.match(line) else next(headers, [])
        has_enough_names = sum(map(bool, cells)) >= max(len(self.filled_columns) - 1, min(min_count, 2))
        return cells if has_enough_names or (len(cells) == min_count and not cells[0]) else []


class TableLayout(NamedTuple):
    """The header and the unparsed data rows of a text table."""

    path: Path
    names: list[str]  # all empty if there is no header
    rows: list[str]
    line_numbers: list[int]  # 1-based
    delimiter: str
    preamble: list[str]  # the lines above the rows

    def load_cells(self, dtype: DTypeLike) -> np.ndarray:
        """Parse the rows with NumPy, which raises ValueError for ragged rows and for cells that are not of `dtype`."""
        delimiter = self.delimiter.strip(" ") or None
        return np.loadtxt(self.rows, dtype, comments=None, delimiter=delimiter, quotechar='"', ndmin=2)

    def split_rows(self) -> np.ndarray:
        """Return the text of each cell, indexed (row, column), and reject a row with too few or too many."""
        column_count = len(self.names)
        with suppress(ValueError):  # NumPy is faster than csv, but does not accept a space before a quote
            cells = self.load_cells(object)
            if ' "' not in "".join(self.rows) and not cells[:, column_count:].any():
                return cells[:, :column_count].reshape(len(self.rows), column_count)
        cells = np.empty((len(self.rows), column_count), object)
        for index, row in enumerate(split_line(row, self.delimiter) for row in self.rows):
            if len(row) < column_count or any(row[column_count:]):
                raise InputError(
                    f"{self.path}, line {self.line_numbers[index]}: {len(row)} values where the table has "
                    f"{column_count} columns. Give every row one value for each column, start notes with #, and do "
                    "not use the delimiter as a decimal mark."
                )
            cells[index] = row[:column_count]
        return cells


def split_line(line: str, delimiter: str) -> list[str]:
    """Return the cells of one line. A space as `delimiter` stands for any run of spaces and tabs."""
    if delimiter == " ":
        line = line.replace("\t", " ").strip()
    return [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))]


def find_table(text: str, path: Path, header: bool, delimiter: str | None) -> TableLayout:
    """Locate the table in `text`. With `header`, a first row of numbers is the header if no line above it is."""
    if '"' in text:
        text = _join_multiline_cells(text)
    all_lines = _SKIPPED_LINE.sub("\n", "\n" + text).split("\n")  # the added first line makes the indices 1-based
    rows, line_numbers = list(filter(None, all_lines)), list(compress(count(), all_lines))
    row_format = _detect_row_format(rows, delimiter or _detect_delimiter(rows))
    if row_format is None or (extent := _find_extent(rows, line_numbers, row_format)) is None:
        raise InputError(f"{path} {_NO_ROWS_MESSAGE}")
    start, stop = extent
    preamble = text.split("\n", line_numbers[start] - 1)[:-1]
    names = _find_header(preamble, rows[start : start + _SEQUENCE_ROWS], row_format)
    if not names and (header or _is_header(rows[start], rows[start + 1 : stop], row_format)):
        names, start = split_line(rows[start], row_format.delimiter), start + 1  # such as wavelengths or times
    if not names and start and row_format.delimiter == "," and "," in rows[start - 1] and "." not in rows[start]:
        names = split_line(rows[start - 1], ",")  # too few names, which shows that commas are also the decimal mark
    header_lines, rows, line_numbers = set(rows[:start]), rows[start:stop], line_numbers[start:stop]
    if not header_lines.isdisjoint(rows):  # concatenated files repeat their header
        line_numbers = [number for number in line_numbers if all_lines[number] not in header_lines]
        rows = [row for row in rows if row not in header_lines]
    if not rows:
        raise InputError(f"{path} {_NO_ROWS_MESSAGE}")
    if len(names) == row_format.column_count - 1 > 0 and row_format.filled_columns[-1] == len(names):
        names = ["", *names]  # R omits its column of row names from the header
    column_count = max((index + 1 for index, name in enumerate(names) if name), default=row_format.column_count)
    names = names[:column_count] or [""] * column_count
    return TableLayout(path, names, rows, line_numbers, row_format.delimiter, preamble)


def _join_multiline_cells(text: str) -> str:
    """Replace the line breaks in quoted cells with spaces. Blank lines after their row keep the line numbering."""
    marked = _QUOTED_CELL.sub(lambda cell: cell[0].replace("\n", "\0"), text)
    return re.sub(r"(?m)^.*\0.*", lambda line: line[0].replace("\0", " ") + "\n" * line[0].count("\0"), marked)


def _detect_delimiter(rows: list[str]) -> str:
    """Return the delimiter that leaves the most digits in cells that parse as numbers."""
    sample = [row[:500] for row in sample_evenly(rows[len(rows) // 3 :], 6)]  # the first third may hold titles
    if all(map(_SINGLE_NUMBER.fullmatch, sample[:-1] or sample)):  # the topmost row may be the header
        # "0,25" is one number, unless the header names two columns.
        text_rows = [row for row in rows if not _SINGLE_NUMBER.fullmatch(row)]
        return "," if text_rows and re.search(r"\D,|,\D", text_rows[-1]) else ";"

    def count_digits(delimiter: str) -> int:
        cells = [cell for row in sample for cell in split_line(row, delimiter) if is_number(cell) and cell[-1] != ","]
        return sum(map(str.isdigit, "".join(cells)))

    candidates = [mark for mark in "\t;|," if sum(mark in row.strip(" ") for row in sample) * 2 >= len(sample)]
    # Between tabs, the space in a label such as "site 1" is not a delimiter.
    has_labels = "\t" in candidates and not all(is_number(word) for row in sample for word in row.split())
    return max(candidates if has_labels else [*candidates, " "], key=count_digits)


def _detect_row_format(rows: list[str], delimiter: str) -> _RowFormat | None:
    sample = [cells for row in sample_evenly(rows) if any(map(is_number, cells := split_line(row, delimiter)))]
    if not sample:
        return None
    column_count = Counter(map(len, sample)).most_common(1)[0][0]
    columns = list(zip(*(cells for cells in sample if len(cells) == column_count), strict=True))
    filled_columns = [index for index, cells in enumerate(columns) if not all(map(is_missing, cells))]
    numeric_columns = [index for index in filled_columns if is_mostly_numeric(columns[index])]
    return _RowFormat(delimiter, column_count, filled_columns, numeric_columns)


def _find_extent(rows: list[str], line_numbers: list[int], row_format: _RowFormat) -> tuple[int, int] | None:
    """Return the start and stop of the data rows, including a malformed row at either end that resembles a note."""

    def is_valid_row(row: str) -> bool:
        return row_format.is_data_row(row) and is_number(row_format.get_numeric_cells(row)[0])

    # A line that only resembles a row, such as ",1,2" above the header, counts if it is adjacent to a valid row.
    start = next((index for index, row in enumerate(rows) if is_valid_row(row)), None)
    if start is None:
        return None
    while start and row_format.is_data_row(rows[start - 1]):
        start -= 1
    stop = next(index + 1 for index in reversed(range(len(rows))) if row_format.is_data_row(rows[index]))
    if stop < len(rows) and line_numbers[stop] == line_numbers[stop - 1] + 1:
        line = rows[stop]
        has_number = row_format.has_trailing_text(line) or any(map(is_number, row_format.get_numeric_cells(line)))
        stop += has_number or row_format.is_mistyped_row(line, rows[start:stop][::-1])
    is_mistyped = start > 0 and row_format.is_mistyped_row(rows[start - 1], rows[start:stop])
    return start - (is_mistyped or row_format.is_last_line_malformed_row(rows[:start])), stop


def _is_header(row: str, next_rows: list[str], row_format: _RowFormat) -> bool:
    """Return whether a first row that holds numbers is the header, as it is if the table holds any text."""
    has_word = not all(is_number(cell) or is_missing(cell) for cell in row_format.get_numeric_cells(row))
    has_text_column = row_format.numeric_columns != row_format.filled_columns
    first_cell, *cells = split_line(row, row_format.delimiter)
    # A single decimal beside an empty cell is a value that lacks its wavelength, not the name of a column.
    has_unnamed_index = not first_cell and not (len(cells) == 1 and not cells[0].isdecimal())
    has_text = (has_word and not row_format.has_trailing_text(row)) or has_text_column or has_unnamed_index
    return has_text and not row_format.is_mistyped_row(row, next_rows)


def _find_header(preamble: list[str], first_rows: list[str], row_format: _RowFormat) -> list[str]:
    """Return the column names in the lines above the data. The units of a units row are appended in brackets."""
    filled_lines = [line for line in preamble if line.strip(_BLANK_CHARACTERS)]
    listed_names = [match[1] for line in filled_lines if (match := _LISTED_NAME.fullmatch(line))]
    if len(listed_names) == row_format.column_count:
        return listed_names
    lines = [line for line in filled_lines if not _COMMENT.match(line)]
    headers = [row_format.parse_header(line) for line in lines]
    if len(headers) > 1:
        names, units = headers[-2], split_line(lines[-1], row_format.delimiter)
        if len(units) == len(names) and all(map(_UNIT.fullmatch, units)):
            units = [unit.strip("[]()-") for unit in units]
            return [f"{name} ({unit})" if unit else name for name, unit in zip(names, units, strict=True)]
    # numpy.savetxt writes the header as the last comment, but a comment may also be a disabled data row.
    comments = [_COMMENT.sub("", line, count=1) for line in filled_lines if _COMMENT.match(line)]
    comments = [line for line in comments[-1:] if not row_format.is_next_in_sequence(line, first_rows)]
    commented = [names for names in map(row_format.parse_header, comments) if len(names) == row_format.column_count]
    # A line that starts with "wavelength" is the header wherever it stands. Any other must be close to the data.
    explicit = [names for names in headers if names and is_wavelength_name(names[0]) and not any(map(is_number, names))]
    return next(filter(None, reversed([*commented, *headers[-3:], *explicit])), [])
