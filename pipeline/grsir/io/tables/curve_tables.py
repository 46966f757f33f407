"""Input of the SPCR command: a table of predictors and a table of curves, paired row by row."""

import logging
import re
from collections import Counter
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

import numpy as np

from grsir.core.errors import InputError, format_list
from grsir.io.storage.output import PathLike
from grsir.io.tables.numerals import is_monotonic, is_number, to_number
from grsir.io.tables.text import Table, read_table

logger = logging.getLogger(__name__)

_UNNAMED_FIRST_COLUMN = "column 0"
_MIN_SAMPLES = 5
_NUMBERED_NAME = re.compile(r"(\D*?)((?:(?<![^\W_])-)?\d+(?:[.,]\d+)?(?:[eE][-+]?\d+)?)(\D*)")


class CurveSample(NamedTuple):
    labels: list[str]
    predictors: list[str]
    X: np.ndarray
    times: np.ndarray
    Y: np.ndarray


def read_curve_sample(predictors: PathLike, curves: PathLike, label: str | None = None) -> CurveSample:
    """Read both tables. Rows are paired by label if both tables have labels, and otherwise in order.

    `label` names the label column, which is otherwise detected.
    """
    left, right = _read_input_table(predictors, has_times=False), _read_input_table(curves, has_times=True)
    left_column, right_column = (left.index(label), right.index(label)) if label else _find_label_columns(left, right)
    left_labels, right_labels = _get_labels(left, left_column), _get_labels(right, right_column)
    # The row numbers of pandas and R are labels only if the other table holds a permutation of them.
    has_index = _UNNAMED_FIRST_COLUMN in (left.names[0], right.names[0])
    is_permuted = left_labels and set(left_labels) == set(right_labels) and has_index
    if is_permuted or None not in (left_column, right_column):
        order, labels = _match_rows(left, left_labels, right, right_labels), left_labels
    elif len(left) == len(right):
        logger.info("The files share no column of labels, so their rows are paired in order.")
        order, labels = list(range(len(left))), left_labels if left_column is not None else right_labels or left_labels
    else:
        raise InputError(
            f"{left.path} has {len(left)} samples and {right.path} has {len(right)}. Give each file a header row "
            "(for the curves, the times in order) and then one row for each sample."
        )
    if len(left) < _MIN_SAMPLES:
        raise InputError(f"{left.path} has {len(left)} rows. Cross-validation needs at least {_MIN_SAMPLES} samples.")
    (names, X), (time_names, Y) = _parse_values(left, left_column), _parse_values(right, right_column)
    return CurveSample(labels or [str(row + 1) for row in order], names, X, _parse_times(time_names, right), Y[order])


def _read_input_table(path: PathLike, *, has_times: bool) -> Table:
    """Read a table. A first row of numbers is its header only if they are monotonic."""
    table = read_table(path)
    if table.has_header or len(table.names) < 2 or len(table.numeric) < len(table.names):
        return table
    first_row = table.numbers()[0]
    # Fewer than five predictors can be monotonic by chance.
    is_header = has_times or len(first_row) >= 5 or first_row.tolist() == list(range(len(first_row)))
    return read_table(path, header=True) if is_header and is_monotonic(first_row) else table


def _find_label_columns(left: Table, right: Table) -> tuple[int | None, int | None]:
    """Find each table's labels: a text column, or a numeric one whose name is in both tables and is not a time."""
    if right.has_header and not _NUMBERED_NAME.fullmatch(first_name := right.names[0]):
        if matches := [index for index, name in enumerate(left.names) if name.casefold() == first_name.casefold()]:
            return matches[0], 0
        if all(map(is_number, right.names[1:])) and len(right.names) > 1:
            return 0 if sorted(left.text(0)) == sorted(right.text(0)) else _find_label_column(left), 0
    return _find_label_column(left), _find_label_column(right)


def _find_label_column(table: Table) -> int | None:
    if table.has_header and table.names[0] == _UNNAMED_FIRST_COLUMN:
        return 0
    text_columns = (index for index in range(len(table.names)) if index not in table.numeric)
    # After the first column, text that repeats is a remark.
    return next((index for index in text_columns if index == 0 or len(set(table.text(index))) == len(table)), None)


def _get_labels(table: Table, column: int | None) -> list[str]:
    return list(table.row_numbers) if column is None else [" ".join(cell.split()) for cell in table.text(column)]


def _match_rows(left: Table, left_labels: list[str], right: Table, right_labels: list[str]) -> list[int]:
    """Return the row of `right` for each row of `left`."""
    if left_labels == right_labels:
        return list(range(len(left)))
    for table, labels, other_labels in (left, left_labels, right_labels), (right, right_labels, left_labels):
        if duplicates := _format_duplicates(labels):
            raise InputError(f"{table.path} repeats the labels {duplicates}. Make them distinct.")
        if missing_labels := format_list(map(repr, sorted(set(other_labels) - set(labels)))):
            raise InputError(f"{table.path} has no row for {missing_labels}. Give both files the same labels.")
    row_by_label = {label: row for row, label in enumerate(right_labels)}
    return [row_by_label[label] for label in left_labels]


def _format_duplicates(texts: list[str]) -> str:
    return format_list(repr(text) for text, count in Counter(texts).items() if count > 1)


def _parse_values(table: Table, label_column: int | None) -> tuple[list[str], np.ndarray]:
    """Return the names and values of the numeric columns."""
    candidates = set(range(len(table.names))) - {label_column}
    # Numbers in an unsupported notation, such as (0.13), have no letters. They are rejected below, not ignored.
    non_numeric = candidates - set(table.numeric)
    text_columns = {index for index in non_numeric if any(map(str.isalpha, "".join(table.text(index))))}
    if ignored := format_list(repr(table.names[index]) for index in sorted(text_columns)):
        logger.warning("%s has words in %s, which are passed over. To use them, give numbers.", table.path, ignored)
    columns = sorted(candidates - text_columns)
    names, values = [table.names[index] for index in columns], table.numbers(columns)
    if not columns:
        raise InputError(f"{table.path} has labels but no numeric column.")
    if duplicates := _format_duplicates(names):
        raise InputError(f"{table.path} has several columns named {duplicates}. Rename or drop them.")
    for row, column in np.argwhere(~np.isfinite(values))[:1]:
        raise InputError(
            f"{table.path}, line {table.lines[row]}, column {names[column]!r}: the value is missing or infinite. "
            "Fill it in, or drop the sample from both files."
        )
    return names, values


def _parse_times(names: list[str], table: Table) -> np.ndarray:
    """Parse names such as 0.5, day_12 or 2020-03-01 (as days from the first). Other names are evenly spaced."""
    with suppress(ValueError):
        if all(name.count("-") >= 2 for name in names):
            dates = [datetime.fromisoformat(name) for name in names]
            return np.array([(date - dates[0]).total_seconds() / 86_400 for date in dates])
    parts = [match.groups() for name in names if (match := _NUMBERED_NAME.fullmatch(name))]
    if table.has_header and len(parts) == len(names) and len({(prefix, suffix) for prefix, _, suffix in parts}) == 1:
        names = [number for _, number, _ in parts]
    if not any(map(is_number, names)):
        logger.warning("The header of %s gives no times, so they are taken as evenly spaced over [0, 1].", table.path)
        return np.linspace(0, 1, len(names))
    times = np.empty(len(names))
    for index, name in enumerate(names):
        try:
            times[index] = to_number(name, table.decimal)
        except ValueError:
            hint = "Name it by its time, or drop it."
            raise InputError(f"{table.path} has a column {name!r} among its times. {hint}") from None
    if not is_monotonic(times):
        raise InputError(
            f"The first row of {table.path} must give the times in order, and has {format_list(names, 6)}."
        )
    return times
