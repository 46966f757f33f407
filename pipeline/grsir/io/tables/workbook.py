"""Conversion of Excel workbooks to delimited text, so that one parser reads every table."""

import csv
import io
import logging
import warnings
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile

from grsir.core.errors import InputError
from grsir.io.storage.damage import wrap_parser_errors
from grsir.io.storage.text import MAX_TEXT_BYTES

logger = logging.getLogger(__name__)


def read_workbook_text(path: Path) -> str:
    """Return the first visible sheet that holds a number, as tab-separated text."""
    with wrap_parser_errors(path):
        return _read_first_sheet(path)


def _read_first_sheet(path: Path) -> str:
    from openpyxl import load_workbook

    try:
        with ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_TEXT_BYTES:
                raise InputError(
                    f"{path} decompresses to over {MAX_TEXT_BYTES >> 20} MB, the limit. Split it, or use netCDF."
                )
        # openpyxl warns about styles, which are not read.
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
            workbook = load_workbook(file, read_only=True, data_only=True)
            sheets = [sheet for sheet in workbook.worksheets if sheet.sheet_state == "visible"]
            for sheet in sheets:
                sheet.reset_dimensions()  # some writers store wrong dimensions
                rows = [list(row) for row in sheet.iter_rows()]
                if len(sheets) == 1 or any(isinstance(cell.value, int | float) for row in rows for cell in row):
                    if len(sheets) > 1:
                        logger.info("%s has several sheets. Only %r was read.", path, sheet.title)
                    return _format_rows(rows)
    except (BadZipFile, KeyError, SyntaxError):  # malformed XML raises SyntaxError
        raise InputError(f"{path} is not a valid .xlsx workbook. Save it again, with no password.") from None
    return ""


def _format_rows(rows: list[list[Any]]) -> str:
    text, column_count = io.StringIO(), max(map(len, rows), default=0)
    cells = ([*map(_format_cell, row), *[""] * (column_count - len(row))] for row in rows)
    csv.writer(text, delimiter="\t", lineterminator="\n").writerows(cells)
    return text.getvalue()


def _format_cell(cell: Any) -> str:
    if isinstance(cell.value, int | float) and cell.number_format.endswith("%"):
        return f"{cell.value * 100:.15g}%"
    return "" if cell.value is None else str(cell.value)
