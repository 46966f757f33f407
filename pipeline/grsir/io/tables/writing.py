"""CSV output."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from grsir.io.storage.output import Overwrite, PathLike, write_atomically
from grsir.io.tables.numerals import is_number

_CELLS_PER_BLOCK = 2**17
_NEEDS_ESCAPING = re.compile(r'^ *[=+\-@\t\r]|[,"\n\r]')


def write_table(
    table: Any, path: PathLike, record: Mapping[str, Any] | None = None, *, digits: int = 7, overwrite: Overwrite = True
) -> None:
    """Write a table as CSV, and its provenance `record` as PATH.json.

    `table` is a DataFrame, whose index is omitted, or a dict of columns. float32 values get `digits` significant
    digits: 7 is their precision, and 9 round-trips exactly.
    """
    names, columns = zip(*((name, _to_array(column)) for name, column in table.items()), strict=True)
    # One format string for a whole row is four times as fast as DataFrame.to_csv.
    row_format = ",".join(f"%.{digits}g" if column.dtype == np.float32 else "%s" for column in columns) + "\n"
    block_size = 1 + _CELLS_PER_BLOCK // len(columns)
    with write_atomically(path, () if record is None else (".json",), overwrite=overwrite) as temporary_path:
        # A row may be named after a file whose name is not valid UTF-8.
        with temporary_path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
            file.write(",".join(map(_escape_cell, names)) + "\n")
            for start in range(0, len(columns[0]), block_size):
                cells = (_escape_column(column[start : start + block_size]) for column in columns)
                file.write("".join(map(row_format.__mod__, zip(*cells, strict=True))))
        if record is not None:
            text = json.dumps(record, indent=2, default=str) + "\n"
            Path(f"{temporary_path}.json").write_text(text, encoding="utf-8")


def _to_array(column: Any) -> np.ndarray:
    """Convert a column to a numeric array, or to an object array with None for missing values."""
    if hasattr(column, "to_numpy") and not (isinstance(column.dtype, np.dtype) and column.dtype.kind in "biuf"):
        return column.astype(object).to_numpy(na_value=None)
    return np.asarray(column)


def _escape_column(column: np.ndarray) -> list[Any]:
    return column.tolist() if column.dtype.kind in "biuf" else list(map(_escape_cell, column.tolist()))


def _escape_cell(value: Any) -> str:
    """Quote text as CSV requires, and prefix an apostrophe to any that a spreadsheet would evaluate as a formula."""
    text = "nan" if value is None else str(value)
    if text.isalnum() or not _NEEDS_ESCAPING.search(text):
        return text
    if text.lstrip(" ").startswith(tuple("=+-@\t\r")) and not is_number(text):
        text = f"'{text}"
    return '"' + text.replace('"', '""') + '"' if re.search(r'[,"\n\r]', text) else text
