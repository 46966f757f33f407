"""Tables with one spectrum in each column: which columns are spectra, on which wavelengths, and in what unit.

A column is skipped or rescaled only because of the header, never because of its values.
"""

import re
from dataclasses import replace
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np

from grsir.core.cube import Bands
from grsir.core.errors import InputError, format_list
from grsir.core.spectra import Spectra
from grsir.io.storage.sidecars import find_sidecar
from grsir.io.storage.units import find_unit, is_wavelength_name, is_width_name, make_bands
from grsir.io.storage.values import is_too_bright, mask_fill
from grsir.io.tables.numerals import is_monotonic, is_mostly_monotonic
from grsir.io.tables.quantities import identify_quantity, is_reflectance_name, is_unsupported_quantity
from grsir.io.tables.text import Table

_compile = partial(re.compile, flags=re.IGNORECASE)
_UNCERTAINTY = r"noise|sigma|s\.?d\.?|st(an)?d(ard)?[. _]*(dev\w*|err\w*)?\.?|stdev|err(or)?|uncertainty"
_NOT_A_SPECTRUM = _compile(
    rf"(.*[ _(.])?({_UNCERTAINTY})(\)|\s*[(\[].*| ?%)?|(band|chan(nel)?|pixel|index)[ _.]*(no|number|#)?\.?"
)
_RAW_READING = _compile(r"((white|dark)[ _]?)?(ref(erence)?|current)?|target|sample|raw|intensity")
_PERCENT = _compile(r"%|percent|(?<![a-z])pct\b")
_COMPOSITION = _compile(r"(\d|wt|vol|mol)[. _]*(%|percent|pct)")  # as in "clay 10 %"
# Preamble lines such as ECOSTRESS's "Y Units: Reflectance (percent)" or ASD's "Spectrum file is radiance data".
_VALUE_DECLARATION = _compile(
    r"\W*((y[ _-]?(axis)? ?)?units?\s*[:=]|quantity\s*[:=]|y[ _-]?axis|spectrum file is"
    r"|(reflectance|albedo|values)\W+(in\W+)?(%|percent))"
)
_WAVELENGTH_DECLARATION = _compile(r"\W*(x[ _-]?(axis|units?)|wave(length|number)s?[ _]?(units?\b|in\b))")
_UNNAMED = _compile(r"column \d+")
# Formats that identify themselves in the preamble, and the fixed columns that follow their wavelengths.
_IMPLIED_NAMES = {
    "standard deviation of 0": ("reflectance", "standard deviation"),  # the USGS library
    "Spectra Vista SIG Data": ("reference", "target", "reflectance (%)"),
}
# In nanometres, imaging spectrometers of reflected sunlight end by 5,500, and scanning ones start by 3,400.
_MAX_ASCENDING_NM, _MAX_DESCENDING_NM = 5500, 3400


class ColumnPlan(NamedTuple):
    """Which columns of a table hold spectra, and how their values are decoded."""

    table: Table  # with the names that a label or the format gives
    columns_by_axis: dict[int, list[int]]  # the selected columns of each wavelength column (-1 if there is none)
    scales: dict[int, float]  # by selected column
    fill_values: list[float]
    declaration: str  # what the preamble says about the values
    notes: list[str]

    def decode(self, stored: np.ndarray, columns: list[int]) -> np.ndarray:
        """Mask and scale the values of `columns`, indexed (column, row)."""
        values = mask_fill(stored, self.fill_values)
        values *= np.array([self.scales[index] for index in columns])[:, None]
        return values


def read_column_spectra(
    table: Table, column: str | int | None = None, scale: float | None = None, bands: Bands | None = None
) -> list[Spectra]:
    """Return the table's spectra in order, as one `Spectra` for each run of columns with the same axis and quantity.

    `column` selects one, `scale` overrides a declared percentage, and `bands` overrides the wavelengths.
    """
    plan = plan_columns(table, column, scale, bands)
    table, parts = plan.table, []
    for axis, columns in plan.columns_by_axis.items():
        values = plan.decode(table.numbers(columns).T, columns)
        axis_bands, axis_notes = bands, list[str]()
        if axis_bands is None:
            # Beside a longer spectrum, a shorter one ends in empty cells.
            is_required = np.isfinite(values).any(axis=0) | (not columns)
            axis_bands, axis_notes, rows = _read_bands(table, axis, is_required, has_spectra=bool(columns))
            values = values[:, rows]
        names = tuple(table.names[index] for index in columns)
        spectra = Spectra(names, values, axis_bands, files=table.files, assumptions=(*axis_notes, *plan.notes))
        parts += _split_by_quantity(spectra, plan.declaration)
    return parts


def plan_columns(table: Table, column: str | int | None, scale: float | None, bands: Bands | None) -> ColumnPlan:
    """Interpret the header. The arguments are those of `read_column_spectra`."""
    table, fill_values = apply_pds_label(table)
    columns_by_axis = _group_columns_by_axis(table, bands, scale)
    available = [index for columns in columns_by_axis.values() for index in columns]
    table = _apply_implied_names(table, available)
    declaration = " ".join(line.strip().lstrip("%#!/") for line in table.preamble if _VALUE_DECLARATION.match(line))
    selected, notes = _select_columns(table, available, declaration) if column is None else ([table.index(column)], [])
    if not set(selected) <= set(available):
        choices = format_list(f"{index} ({table.names[index]})" for index in available)
        raise InputError(f"Column {column!r} of {table.path} is not a spectrum. Choose from: {choices}.")
    scales = {index: scale or _get_declared_scale(table, index, declaration) for index in selected}
    columns_by_axis = {axis: [i for i in columns if i in scales] for axis, columns in columns_by_axis.items()}
    columns_by_axis = {axis: columns for axis, columns in columns_by_axis.items() if columns or not selected}
    return ColumnPlan(table, columns_by_axis, scales, fill_values, declaration, notes)


def read_table_bands(table: Table) -> tuple[Bands, list[int], list[str]]:
    """Return the bands that a table lists down its rows, its other numeric columns, and the assumptions made."""
    axis, other_columns = next(iter(_group_columns_by_axis(table).items()))
    bands, notes, _ = _read_bands(table, axis, np.ones(len(table), bool), has_spectra=False)
    return bands, other_columns, notes


def _split_by_quantity(spectra: Spectra, declaration: str) -> list[Spectra]:
    """Set the quantity that each name, or else the preamble's `declaration`, gives."""
    parts, start, default = [], 0, identify_quantity(declaration)
    for quantity, group in groupby(spectra.names, lambda name: identify_quantity(name) or default):
        names = tuple(group)
        values = spectra.values[start : start + len(names)]
        parts.append(replace(spectra, names=names, values=values, quantity=quantity))
        start += len(names)
    return parts or [spectra]


def _group_columns_by_axis(
    table: Table, bands: Bands | None = None, scale: float | None = None
) -> dict[int, list[int]]:
    """Map each wavelength column to its value columns. The key is -1 if there is no wavelength column."""
    numeric = [index for index in table.numeric if not is_width_name(table.names[index])]
    if not numeric:
        raise InputError(f"{table.path} has no column of numbers. Put the wavelengths in the first column.")
    axes = [index for index in numeric if is_wavelength_name(table.names[index])]
    # Beside a column "wavelength", one called "centre" is a sample.
    prefixes = ("wave", *(table.names[index][:2].lower() for index in axes[:1]))
    axes = [index for index in axes if table.names[index].lower().startswith(prefixes)]
    if not axes and bands and (len(numeric) == 1 or not _is_overridden_axis(table, numeric[0], bands, scale)):
        return {-1: numeric}
    if len(axes) < 2:
        first = (axes or numeric)[0]
        axes = [first, *(index for index in numeric[2::2] if index > first and _is_further_axis(table, index, first))]
    value_columns = [index for index in numeric if index not in axes]
    if not value_columns:
        return {axes[0]: []}
    if value_columns[0] < axes[0] and value_columns[-1] < axes[-1]:  # the wavelengths follow their values
        groups = groupby(value_columns, lambda index: min(axis for axis in axes if axis > index))
    else:  # of two adjacent axes, such as wavelength and wavenumber, the first is used
        axes = [axis for axis in axes if axis - 1 not in axes]
        groups = groupby(value_columns, lambda index: max((axis for axis in axes if axis < index), default=axes[0]))
    return {axis: list(columns) for axis, columns in groups}


def _is_axis_like(values: np.ndarray) -> bool:
    values = values[np.isfinite(values)]
    return len(values) > 3 and is_monotonic(values)


def _is_overridden_axis(table: Table, index: int, bands: Bands, scale: float | None) -> bool:
    """Return whether a first column holds the wavelengths or band numbers that `bands` replace, and not a spectrum.

    Being monotonic is not enough, because a spectrum can be too.
    """
    values = table.column(index)
    if find_unit(table.names[index]) or not is_mostly_monotonic(values):
        return bool(find_unit(table.names[index]))
    is_close = len(values) == len(bands.good) and any(
        np.nanmedian(np.abs(centres / bands.wavelength - 1)) < 0.05 for centres in (values, values / 1000)
    )
    factor = scale or _get_declared_scale(table, index, " ".join(filter(_VALUE_DECLARATION.match, table.preamble)))
    return is_close or bool((np.abs(np.diff(values)) == 1).all()) or is_too_bright(values * factor)


def _is_further_axis(table: Table, index: int, first_axis: int) -> bool:
    """Return whether a column also holds wavelengths: it repeats the first axis's name (X1, X2) or its values."""
    stem, axis_stem, value_stem = (re.sub(r"[\W\d_]+$", "", table.names[i]) for i in (index, first_axis, index - 1))
    if table.names[index] == table.names[first_axis] or stem == axis_stem != value_stem:
        return True
    if not _UNNAMED.fullmatch(table.names[index]):
        return False
    values, centres = table.column(index), table.column(first_axis)
    if np.array_equal(values, centres, equal_nan=True):
        return True
    if _is_axis_like(values) and _is_axis_like(centres):
        low, high = np.nanmin(centres), np.nanmax(centres)
        if np.allclose([np.nanmin(values), np.nanmax(values)], [low, high], rtol=0, atol=0.1 * (high - low)):
            raise InputError(
                f"Column {index} of {table.path} may hold wavelengths or a spectrum. Add a header that names each "
                "column of wavelengths 'wavelength'."
            )
    return False


def _read_bands(
    table: Table, axis: int, is_required: np.ndarray, has_spectra: bool
) -> tuple[Bands, list[str], np.ndarray]:
    """Return the bands in column `axis`, the assumptions made, and which rows have one. Each required row must."""
    centres, unit = table.column(axis), table.names[axis]
    rows = np.isfinite(centres)
    if (is_required & ~rows).any():
        lines = format_list(np.array(table.lines)[is_required & ~rows])
        raise InputError(f"{table.path} has no wavelength on lines {lines}. Complete or remove those rows.")
    if not find_unit(unit):
        unit = " ".join(filter(_WAVELENGTH_DECLARATION.match, table.preamble))
        if has_spectra and not unit and not is_wavelength_name(table.names[axis]):
            _check_unlabelled_axis(centres[rows], table.path)
    widths = [index for index in table.numeric if is_width_name(table.names[index])]
    width = min(widths, key=lambda index: (index < axis, abs(index - axis)), default=None)
    fwhm, fwhm_unit = (None, None) if width is None else (table.column(width)[rows], table.names[width])
    return *make_bands(centres[rows], unit, table.path, fwhm=fwhm, fwhm_unit=fwhm_unit), rows


def _check_unlabelled_axis(centres: np.ndarray, path: Path) -> None:
    """Reject a first column that is unordered, or is as likely to be the wavenumbers of an FTIR spectrometer."""
    steps = np.diff(centres)
    if len(steps) > 10 and abs(np.sign(steps).sum()) < len(steps) / 2:
        raise InputError(
            f"The first column of {path} is not in order, so it may not hold wavelengths. If it does, name it "
            "'wavelength'. If not, give the band centres with `read_spectra(wavelengths=)`."
        )
    if len(steps) < 2 or centres.max() <= (_MAX_ASCENDING_NM if steps[0] > 0 else _MAX_DESCENDING_NM):
        return
    # An FTIR grid is even, and a grating's only to a few percent. The means allow for rounded values.
    first_step, last_step = steps[: len(steps) // 2].mean(), steps[len(steps) // 2 :].mean()
    if np.isclose(first_step, last_step, rtol=1e-3):
        raise InputError(
            f"The first column of {path} runs from {centres[0]:g} to {centres[-1]:g} with no unit, so it may hold "
            "wavenumbers or nanometres. Add a header that names it 'wavenumber (cm-1)' or 'wavelength (nm)'."
        )


def _apply_implied_names(table: Table, columns: list[int]) -> Table:
    """Name the `columns` of a format that identifies itself in the preamble, but does not label them."""
    for signature, names in _IMPLIED_NAMES.items():
        if len(names) == len(columns) and any(signature in line for line in table.preamble):
            implied = dict(zip(columns, names, strict=True))
            return replace(table, names=tuple(implied.get(index, name) for index, name in enumerate(table.names)))
    return table


def _select_columns(table: Table, columns: list[int], declaration: str) -> tuple[list[int], list[str]]:
    """Return those of `columns` that hold spectra, and a note that lists the others."""
    names = [table.names[index] for index in columns]
    unsupported = set(filter(is_unsupported_quantity, names))
    skipped = unsupported | set(filter(_NOT_A_SPECTRUM.fullmatch, names))
    if any(map(is_reflectance_name, names)):
        skipped |= set(filter(_RAW_READING.fullmatch, names))
    elif (unsupported and skipped >= {*names}) or is_unsupported_quantity(declaration):
        raise InputError(
            f"{table.path} does not hold reflectance: it says {format_list(sorted(unsupported)) or declaration!r}. "
            "Export the reflectance instead. If a column is reflectance after all, select it with `column=`."
        )
    notes = [f"These columns were not taken as spectra: {format_list(sorted(skipped))}."] if skipped else []
    return [index for index in columns if table.names[index] not in skipped], notes


def _get_declared_scale(table: Table, index: int, declaration: str) -> float:
    name = table.names[index]
    if table.has_percent_signs(index) or "[1.0]" in name:
        return 1.0  # the cells were divided when parsed, or Spectral Evolution's name marks them as fractions
    is_percent_name = _PERCENT.search(_COMPOSITION.sub("", name))
    return 0.01 if is_percent_name or _PERCENT.search(declaration) else 1.0


def apply_pds_label(table: Table) -> tuple[Table, list[float]]:
    """Return the table with the column names of its PDS3 label, if it has one, and the fill values declared there."""
    label_path = None if table.has_header else find_sidecar(table.path, ".lbl")
    if label_path is None:
        return table, []
    from grsir.io.storage.label import get_keywords, get_numbers, iter_blocks, read_label  # pvl is slow to import

    label, table = read_label(label_path), replace(table, files=(table.path, label_path))
    if len(table) < (row_count := get_keywords(label).get("rows", 0)):
        raise InputError(f"{table.path} has {len(table)} rows but its label says {row_count}. Download it again.")
    columns = [get_keywords(block) for name, block in iter_blocks(label) if name == "column"]
    if len(columns) != len(table.names):
        return table, []
    names = [str(column.get("name", name)) for column, name in zip(columns, table.names, strict=True)]
    names[0] += f" ({columns[0].get('unit', '')})"
    keys = ("invalid_constant", "missing_constant", "null_constant")
    fill_values = [get_numbers(column.get(key)) for column in columns for key in keys]
    return replace(table, names=tuple(names)), [values[0] for values in fill_values if values is not None]
