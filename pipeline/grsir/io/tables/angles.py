"""Tables that give an angle for each spectrum, and the look-up of rows by a spectrum's name."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from unicodedata import normalize

import numpy as np

from grsir.core.errors import InputError, format_list
from grsir.io.formats.backplanes import identify_angle, to_degrees
from grsir.io.storage.output import PathLike
from grsir.io.tables.text import read_table


def list_name_variants(file_name: str) -> tuple[str, ...]:
    """Return the names by which a table may refer to a file, the longest first. ASD's exports end in .asd.txt."""
    path = Path(file_name)
    return file_name, path.name, path.stem, Path(path.stem).stem


def read_angles(path: PathLike, angle: str, names: Sequence[str]) -> np.ndarray:
    """Return `angle` ("incidence" or "emergence") in degrees, for each of the spectra called `names`.

    If the table has another column, rows are matched by name, with or without a file's directory and suffix.
    Otherwise they are taken in order.
    """
    table = read_table(path)
    columns = [index for index, name in enumerate(table.names) if identify_angle(name) == angle]
    if len(columns) != 1 and (table.has_header or len(table.names) > 1):
        raise InputError(f"{path} must have one column named {angle}, in degrees. It has: {format_list(table.names)}.")
    degrees = to_degrees(table.column(columns[0]), table.names[columns[0]]) if columns else table.column(0)
    labels = [table.text(index) for index, name in enumerate(table.names) if columns and not identify_angle(name)]
    if not labels:
        if len(degrees) != len(names):
            raise InputError(f"{path} has {len(degrees)} angles for {len(names)} spectra. Give one for each.")
        return degrees
    matches = match_names(names, labels)
    for name, rows in zip(names, matches, strict=True):
        if len(set(degrees[rows])) != 1 or np.isnan(degrees[rows]).any():
            problem = "several angles" if len(rows) > 1 else f"no {angle}"
            raise InputError(f"{path} has {problem} for {name!r}. Give each spectrum one row, with its name and angle.")
    return degrees[[rows[0] for rows in matches]]


def match_names(names: Sequence[str], label_columns: Sequence[Sequence[str]]) -> list[list[int]]:
    """Return the rows that match each of `names`, in whichever of the `label_columns` matches most of them."""
    return max((_match_labels(names, labels) for labels in label_columns), key=lambda rows: sum(map(bool, rows)))


def _match_labels(names: Sequence[str], labels: Sequence[str]) -> list[list[int]]:
    """Match each name by its longest variant that is among `labels`.

    Names are compared in one Unicode normal form, because macOS decomposes the accents in file names.
    """
    rows = defaultdict(list)
    for row, label in enumerate(labels):
        for variant in set(list_name_variants(normalize("NFKC", label).replace("\\", "/"))[:2]):
            rows[variant].append(row)
    variants = (list_name_variants(normalize("NFKC", name)) for name in names)
    return [next((rows[variant] for variant in candidates if variant in rows), []) for candidates in variants]
