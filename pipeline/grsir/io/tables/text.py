"""`Table`: named columns from delimited text, a workbook or a DataFrame."""

from __future__ import annotations

import csv
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, partial
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from grsir.core.errors import InputError, format_list
from grsir.io.storage.output import PathLike
from grsir.io.storage.text import read_text
from grsir.io.tables.numerals import (
    detect_decimal_mark,
    is_missing,
    is_mostly_numeric,
    is_number,
    sample_evenly,
    to_number,
)
from grsir.io.tables.table_layout import TableLayout, find_table
from grsir.io.tables.workbook import read_workbook_text

if TYPE_CHECKING:
    import pandas as pd

_WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
_SWAP_DECIMAL_MARKS = str.maketrans(",.", ".,")
_JCAMP_LABEL = re.compile(r"## ?(JCAMP.?DX|XYDATA|XYPOINTS) ?=", re.IGNORECASE)


@dataclass(frozen=True, eq=False)
class Table:
    """Named columns. A column is selected by its name, in any letter case, or by its 0-based index."""

    path: Path  # for a DataFrame, only a name for messages
    names: tuple[str, ...]
    get_cells: Callable[[int], Sequence[str]]  # returns the text of the column with an index
    numeric: list[int]  # the indices of the columns that hold mostly numbers
    lines: Sequence[int]  # each row's 1-based line number, or its 0-based position in a DataFrame
    has_header: bool
    files: tuple[Path, ...] = ()
    parsed_columns: Mapping[int, np.ndarray] = field(default_factory=dict)  # those that need no parsing
    row_numbers: Sequence[str] = ()  # the unnamed index that pandas and R write, which is not among the columns
    decimal: str = "."
    preamble: Sequence[str] = ()  # the lines above the rows

    def __len__(self) -> int:
        return len(self.lines)

    def index(self, column: str | int) -> int:
        """Return the index of a column."""
        return choose_column(self.names, column, self.path)

    def text(self, column: str | int) -> list[str]:
        """Return one column as it is written."""
        cells = [cell.strip() for cell in self.get_cells(self.index(column))]
        _check_decoded(cells, self.path)
        return cells

    def column(self, column: str | int) -> np.ndarray:
        """Return one column as float64, with NaN for missing."""
        index = self.index(column)
        if index in self.parsed_columns:
            return self.parsed_columns[index].astype(float)
        cells = self.get_cells(index)
        with_points = cells if self.decimal == "." else "\n".join(cells).translate(_SWAP_DECIMAL_MARKS).split("\n")
        with suppress(ValueError):  # most columns are plain numbers
            return np.array(with_points, dtype=float)
        values = np.empty(len(cells))
        for row, cell in enumerate(cells):
            try:
                values[row] = to_number(cell, self.decimal)
            except ValueError as error:
                raise InputError(f"{self.format_row(row)}, column {self.names[index]!r}: {cell!r} {error}.") from None
        return values

    def numbers(self, columns: Iterable[str | int] | None = None) -> np.ndarray:
        """Return `columns` (by default all) as float64, indexed (row, column), with NaN for missing."""
        arrays = [self.column(column) for column in (range(len(self.names)) if columns is None else columns)]
        return np.array(arrays).T if arrays else np.empty((len(self), 0))

    def has_percent_signs(self, index: int) -> bool:
        return index not in self.parsed_columns and "%" in "".join(sample_evenly(self.get_cells(index)))

    def format_row(self, row: int) -> str:
        """Return the location of a row, for messages."""
        return f"{self.path}, {'line' if self.files else 'row'} {self.lines[row]}"


def choose_column(names: Sequence[str], column: str | int, source_name: object) -> int:
    """Return the index of `column`, a name or a 0-based index, among `names`."""
    if isinstance(column, str):
        for normalize in (str, lambda name: name.strip().casefold()):
            matches = [index for index, name in enumerate(names) if normalize(name) == normalize(column)]
            if len(matches) > 1:
                raise InputError(f"{source_name} has {len(matches)} columns named {column!r}. Give them unique names.")
            if matches:
                return matches[0]
    if str(column).isdecimal() and int(column) < len(names):
        return int(column)
    choices = format_list(f"{index} ({name})" for index, name in enumerate(names))
    raise InputError(f"{source_name} has no column {column!r}. Choose by number or name from: {choices}.")


def read_table(path: PathLike, *, header: bool = False) -> Table:
    """Read an .xlsx workbook, or text that is delimited by commas, semicolons, tabs or spaces.

    Titles, comments and blank rows are skipped. A first row of numbers alone is data, unless `header` is True.
    """
    path = Path(path)
    is_workbook = path.suffix.lower() in _WORKBOOK_SUFFIXES
    text = read_workbook_text(path) if is_workbook else read_text(path)
    # Its rows look like a table's, but each holds several consecutive values of one spectrum, possibly scaled.
    if "##" in text and _JCAMP_LABEL.search(text):
        raise InputError(f"{path} is a JCAMP-DX file, which grsir does not read. Export the spectrum as CSV or text.")
    try:
        layout = find_table(text, path, header, "\t" if is_workbook else None)
        _check_decoded([name.replace("\ufffdm", "µm") for name in layout.names], path)  # the only unit that fits
        return parse_layout(layout)
    except csv.Error as error:
        raise InputError(f"{path} is not a table ({error}). Give a text file with one row on each line.") from None


def parse_layout(layout: TableLayout) -> Table:
    """Split the rows into columns. If all the cells are plain numbers, their text is extracted only on demand."""
    split_rows, names, values = cache(layout.split_rows), layout.names, None
    with suppress(ValueError):
        values = layout.load_cells(float).reshape(len(layout.rows), len(names))
    row_numbers = _get_row_numbers(split_rows()[:, 0].tolist()) if any(names) and not names[0] else []
    columns = list(range(1 if row_numbers else 0, len(names)))
    if values is None:
        columns = [index for index in columns if names[index] or any(map(str.strip, split_rows()[:, index]))]
    table = Table(
        layout.path,
        tuple(names[column] or f"column {index}" for index, column in enumerate(columns)),
        lambda index: split_rows()[:, columns[index]],  # type: ignore[arg-type,return-value]
        list(range(len(columns))),
        layout.line_numbers,
        has_header=any(names),
        files=(layout.path,),
        parsed_columns={} if values is None else {index: values[:, column] for index, column in enumerate(columns)},
        row_numbers=row_numbers,
        preamble=layout.preamble,
    )
    if values is not None:
        return table
    sample = sample_evenly(split_rows())[:, columns]
    numeric = [index for index, cells in enumerate(sample.T) if is_mostly_numeric(cells)]
    return replace(table, numeric=numeric, decimal=detect_decimal_mark(sample[:, :200].ravel().tolist()))


def to_table(frame: pd.DataFrame, source_name: str = "The DataFrame") -> Table:
    """Convert a DataFrame. Its index becomes the first column, unless it only counts the rows."""
    if frame.empty:
        raise InputError(f"{source_name} is empty: its shape is {frame.shape}.")
    if any(frame.index.names) or frame.index.tolist() != list(range(len(frame))):
        frame = frame.reset_index(allow_duplicates=True)

    def get_cells(index: int) -> list[str]:
        return [str(value) for value in frame.iloc[:, index].astype(object).to_numpy(na_value="")]

    parsed_columns = {
        index: column.to_numpy() if isinstance(column.dtype, np.dtype) else column.to_numpy(float, na_value=np.nan)
        for index, (_, column) in enumerate(frame.items())
        if column.dtype.kind in "iuf"
    }
    numeric = [
        index
        for index in range(frame.shape[1])
        if index in parsed_columns or is_mostly_numeric(sample_evenly(get_cells(index)))
    ]
    names = tuple(str(name).strip() for name in frame.columns)
    return Table(Path(source_name), names, get_cells, numeric, range(len(frame)), True, parsed_columns=parsed_columns)


def split_stacked_tables(table: Table) -> list[Table]:
    """Split a table at each further header row, as between the n and k blocks of refractiveindex.info's files."""
    if table.parsed_columns or not table.has_header or not table.numeric:
        return [table]
    rows = zip(*map(table.get_cells, table.numeric), strict=True)
    header_rows = [row for row, cells in enumerate(rows) if not any(is_number(c) or is_missing(c) for c in cells)]

    def get_cells(rows: slice, index: int) -> Sequence[str]:
        return table.get_cells(index)[rows]

    blocks = []
    for header_row, stop in pairwise([-1, *header_rows, len(table)]):
        block = slice(header_row + 1, stop)
        names = tuple(table.get_cells(index)[header_row].strip() for index in range(len(table.names)))
        names = table.names if header_row < 0 else names
        blocks.append(replace(table, names=names, get_cells=partial(get_cells, block), lines=table.lines[block]))
    return blocks


def _check_decoded(texts: Sequence[str], path: Path) -> None:
    """Reject text with undecodable characters: two names that differ by an accent would become equal."""
    if garbled := [text for text in texts if "\ufffd" in text]:
        raise InputError(
            f"{path} is not UTF-8 text, so the name {garbled[0]!r} cannot be read. Save it as UTF-8 (in a "
            "spreadsheet, as 'CSV UTF-8' or .xlsx)."
        )


def _get_row_numbers(cells: list[str]) -> list[str]:
    """Return `cells` if they count the rows from 0 or 1, and otherwise an empty list."""
    return cells if any(cells == [str(first + row) for row in range(len(cells))] for first in (0, 1)) else []
