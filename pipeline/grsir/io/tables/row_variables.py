"""The role of each column beside the spectra of a database: parameter, angle, label, group or terrain."""

import logging
from collections.abc import Container, Mapping

import numpy as np

from grsir.core.errors import InputError, format_list
from grsir.io.formats.backplanes import identify_angle
from grsir.io.tables.text import Table

logger = logging.getLogger(__name__)

_LABEL_NAMES = ("label", "name", "spectrum", "id", "sample")  # the first of these in a table names its rows
NON_PARAMETER_NAMES = (*_LABEL_NAMES, "index", "row", "group", "terrain")
_RESERVED_NAMES = ("line", "spectra", "wavelength", "fwhm")


def read_columns(table: Table, excluded: Container[int | None] = ()) -> dict[str, np.ndarray]:
    """Return the columns by name: float64 for parameters and angles, and text for the others."""
    columns = {}
    for index, name in enumerate(table.names):
        if index in excluded:
            continue
        table.index(name)  # rejects a duplicate name
        is_numeric = index in table.numeric and name.lower() not in NON_PARAMETER_NAMES
        if identify_angle(name) or (is_numeric and not np.isnan(table.column(index)).all()):
            columns[name] = table.column(index)
        else:
            columns[name] = np.array([" ".join(cell.split()) for cell in table.text(index)])
    return columns


def assign_roles(columns: Mapping[str, np.ndarray], source_name: object) -> dict[str, np.ndarray]:
    """Return the numeric columns under their own names, and any ``label``, ``group`` and ``terrain`` as text."""
    variables, texts = {}, {}
    for name, values in columns.items():
        if values.dtype.kind not in "biuf" or name.lower() in NON_PARAMETER_NAMES:
            texts[name.lower()] = values.astype(str)
        elif name in _RESERVED_NAMES:
            raise InputError(f"{source_name}: a parameter cannot be called {name!r}. Rename it.")
        else:
            variables[name] = values.astype(float)
    label = next((name for name in (*_LABEL_NAMES, *texts) if name in texts and name != "terrain"), None)
    roles = {"label": label, "group": "sample", "terrain": "terrain"}
    if ignored := [name for name in texts if name not in roles.values()]:
        logger.info("%s: these columns are not parameters, and were ignored: %s.", source_name, format_list(ignored))
    return variables | {role: texts[name] for role, name in roles.items() if name in texts}
