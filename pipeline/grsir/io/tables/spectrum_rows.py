"""Tables with one spectrum in each row: under columns named by wavelength, or in a file that the row names."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from glob import glob
from pathlib import Path

import numpy as np

from grsir.core.cube import Bands
from grsir.core.errors import InputError, format_list
from grsir.core.spectra import Spectra
from grsir.io.formats.backplanes import identify_angle, to_degrees
from grsir.io.storage.units import find_unit, is_wavelength_name, make_bands
from grsir.io.storage.values import is_too_bright, make_too_bright_error, mask_fill
from grsir.io.tables.angles import list_name_variants
from grsir.io.tables.joining import resample_to_coarsest_bands
from grsir.io.tables.numerals import (
    is_missing,
    is_monotonic,
    is_mostly_monotonic,
    is_number,
    replace_lookalikes,
    to_number,
)
from grsir.io.tables.quantities import identify_quantity
from grsir.io.tables.row_variables import assign_roles, read_columns
from grsir.io.tables.spectrum_columns import read_column_spectra
from grsir.io.tables.text import Table, read_table

_FILE_COLUMN = re.compile(r"((spectr\w+|scan)[ _]?)?(file[ _]?(name|path)?s?|path)", re.IGNORECASE)
# R prefixes an X to a name that starts with a digit, and users prefix other words.
_BAND_NAME = re.compile(
    r"(?P<prefix>((x|r|b|band|refl\w*?|albedo|iof|nm|wl|wvl|wavelength|lambda)[ _.]?)?)"
    r"(?P<number>[\d.,]+(\s\d{3}[\d.,]*)?(e[-+]?\d+)?)[\s_]*[\[(]?(?P<unit>[^\W\d]*|\ufffdm)[\])]?",
    re.IGNORECASE,
)


def read_spectrum_table(path: Path, bands: Bands | None) -> Table:
    """Read a table of spectra in either orientation. A first row of numbers is its header if they are wavelengths."""
    table = read_table(path)
    if table.has_header or len(table) < 2 or len(table.names) < 4 or len(table.numeric) < len(table.names):
        return table
    first_row = table.numbers()[0]
    if bands is None:
        is_header = is_monotonic(first_row) and not is_mostly_monotonic(table.column(0))
    else:
        candidates = (first_row, first_row / 1000) if len(first_row) == len(bands.good) else ()
        is_header = any(np.allclose(centres, bands.wavelength, rtol=0.01) for centres in candidates)
    return read_table(path, header=True) if is_header else table


def has_spectra_in_rows(table: Table) -> bool:
    """Return whether each row is a spectrum. If not, the wavelengths run down the rows."""
    centres = _find_band_columns(table)[0]
    other_names = [name for index, name in enumerate(table.names) if index not in centres]
    if any(is_wavelength_name(name) or name.lower() in ("nm", "um", "µm") for name in other_names):
        return False
    if not table.files:  # a DataFrame has its spectra in rows, unless only its index can hold the wavelengths
        return len(centres) > 1 or table.names[0] != "index" or 0 not in table.numeric
    return (len(centres) > 1 and not _is_numbering([*centres.values()][:2])) or _find_file_column(table) is not None


def read_row_spectra(table: Table, scale: float | None = None) -> tuple[Spectra, dict[str, np.ndarray]]:
    """Return the spectra, multiplied by `scale`, and each one's variables (see `assign_roles`) and ``line``."""
    centres, prefix, unit = _find_band_columns(table)
    if len(centres) < 2 and (file_column := _find_file_column(table)) is not None:
        spectra, variables = _read_listed_files(table, file_column, scale)
    elif centres:
        _check_band_names(table, centres)
        bands, notes = make_bands([*centres.values()], unit, table.path)
        values = mask_fill(table.numbers(centres)) * np.float32(scale or 1)
        quantity = identify_quantity(prefix.replace("_", " "))
        spectra = Spectra((), values, bands, files=table.files, assumptions=tuple(notes), quantity=quantity)
        variables = _read_row_variables(table, [*centres])
    else:
        raise InputError(
            f"{table.path} is not a database: no column is named by a wavelength, and none names files. Put one "
            "spectrum in each row, under a header such as grain_um,1.00,1.05,1.10"
            + (", or give the parameters in another file, with `parameters=`." if table.files else ".")
        )
    names = tuple(map(str, variables.get("label", range(len(table)))))
    geometry = {angle: to_degrees(variables[name], name) for name in variables if (angle := identify_angle(name))}
    from_database = any(values.dtype.kind == "f" for values in variables.values())
    return replace(spectra, names=names, geometry=geometry, from_database=from_database), variables


def assign_band_names(table: Table, bands: Bands | None) -> Table:
    """Rename columns that are only numbered, such as B1, after `bands`, if there is one such column for each band."""
    # A square file is ambiguous, and is read by columns. A DataFrame always has its spectra in rows.
    if bands is None or (table.files and len(table) == len(bands.good)):
        return table
    columns_by_prefix = defaultdict(list)
    for index, name in enumerate(table.names):
        if match := re.fullmatch(r"(\D*)\d+", name):
            columns_by_prefix[match[1]].append(index)
    columns = next((columns for columns in columns_by_prefix.values() if len(columns) == len(bands.good)), None)
    if columns is None:
        return table
    band_names = {index: f"{centre} um" for index, centre in zip(columns, bands.wavelength, strict=True)}
    names = tuple(band_names.get(index, name) for index, name in enumerate(table.names))
    return replace(table, names=names, has_header=True)


def _read_row_variables(table: Table, excluded: list[int]) -> dict[str, np.ndarray]:
    variables = assign_roles(read_columns(table, set(excluded)), table.path)
    return ({"line": np.array(table.lines)} if table.files else {}) | variables


def _find_band_columns(table: Table) -> tuple[dict[int, float], str, str | None]:
    """Return the wavelength of each column named by one (1.25, 1250 nm or X1250), and the names' prefix and unit."""
    centres_by_prefix: dict[str, dict[int, float]] = defaultdict(dict)
    units: dict[str, str] = {}
    for index, name in enumerate(table.names if table.has_header else ()):
        match = _BAND_NAME.fullmatch(name)
        if match and is_number(match["number"]) and (not match["unit"] or find_unit(match["unit"])):
            # A single comma or point is taken as a decimal mark. Either way, the magnitude then gives the unit.
            decimal = "," if "," in match["number"] else "."
            centres_by_prefix[match["prefix"]][index] = to_number(match["number"], decimal)
            units.setdefault(match["prefix"], match["unit"])
    candidates = [
        prefix
        for prefix, centres in centres_by_prefix.items()
        if not prefix or (len(centres) > 1 and not _is_numbering(centres.values()))
    ]
    prefix = max(candidates, key=lambda prefix: len(centres_by_prefix[prefix]), default="")
    return centres_by_prefix[prefix], prefix, units.get(prefix)


def _is_numbering(numbers: Iterable[float]) -> bool:
    """Return whether the numbers in names only count the columns, as in X1, X2 and X3."""
    numbers = list(numbers)
    is_consecutive = numbers in (list(range(len(numbers))), list(range(1, len(numbers) + 1)))
    return is_consecutive or all(number.is_integer() and number < 100 for number in numbers)


def _check_band_names(table: Table, centres: dict[int, float]) -> None:
    """Reject a mistyped wavelength, which would otherwise be read as a parameter or as another band."""
    if [*centres.values()][:4] in ([0, 1, 2, 3], [1, 2, 3, 4]):
        raise InputError(
            f"The columns of {table.path} are numbered, not named by wavelength. Give the band centres with "
            "`read_spectra(wavelengths=)`."
        )
    with np.errstate(all="ignore"):
        steps = np.abs(np.diff(np.log([*centres.values()])))
    # A misplaced decimal point puts a band several times further from both neighbours than any real gap does.
    is_jump = np.pad(steps > np.log(3), 1, constant_values=True) & (len(centres) > 3)
    is_isolated = is_jump[:-1] & is_jump[1:]
    typos = [index for index, isolated in zip(centres, is_isolated, strict=True) if isolated and steps.min() < 0.2]
    typos += [index for index in table.numeric if index not in centres and _is_band_name_typo(table, index, centres)]
    if typos:
        raise InputError(
            f"{table.path}: column {typos[0]} is named neither by a likely wavelength nor by a parameter, "
            f"but {table.names[typos[0]]!r}. Correct the wavelength or, if it is a parameter, give it a name in words."
        )


def _is_band_name_typo(table: Table, index: int, centres: dict[int, float]) -> bool:
    name = table.names[index]
    if is_missing(name) or re.fullmatch(r"column \d+|#.*|inf|[\d\W]+", name):
        return True
    digit_count, has_word = sum(map(str.isdigit, name)), re.search(r"[^\W\d]{2}", name)
    if min(centres) < index < max(centres):
        return digit_count > 1 or not has_word
    # At either end of the bands, the number tells a parameter such as d50 from a typo such as l.05.
    neighbour = centres.get(index - 1) or centres.get(index + 1)
    if digit_count < 2 or not neighbour:
        return False
    numbers = re.findall(r"\d+\.?\d*", replace_lookalikes(name).replace(",", "."))
    return name[0].isdigit() or any(0.8 < float(number) / neighbour < 1.25 for number in numbers)


def _find_file_column(table: Table) -> int | None:
    """Return the column that names files: its name says so, or its first cell is a file beside the table."""
    for index, name in enumerate(table.names if table.has_header else ()):
        if _FILE_COLUMN.fullmatch(name):
            return index
    text_columns = set(range(len(table.names))) - set(table.numeric)
    paths = {index: table.path.parent / table.get_cells(index)[0].strip() for index in sorted(text_columns)}
    return next((index for index, path in paths.items() if _is_file(path)), None)


def _is_file(path: Path) -> bool:
    return os.path.isfile(path)  # noqa: PTH113 (Path.is_file raises for text that is too long to be a name)


def _read_listed_files(table: Table, file_column: int, scale: float | None) -> tuple[Spectra, dict[str, np.ndarray]]:
    scale_columns = [index for index, name in enumerate(table.names) if name.lower() == "scale"][:1]
    scales = [scale] * len(table) if scale or not scale_columns else np.nan_to_num(table.column(scale_columns[0]))
    rows, paths = zip(*_list_files(table, file_column), strict=True)
    parts = [_read_single_spectrum(path, scales[row]) for row, path in zip(rows, paths, strict=True)]
    if len(quantities := {part.quantity for part in parts} - {None}) > 1:
        raise InputError(
            f"The files that {table.path} names mix {format_list(sorted(map(str, quantities)))}. Keep one."
        )
    spectra = resample_to_coarsest_bands(parts)
    if not spectra.values.size:
        raise InputError(f"The files that {table.path} names share no wavelengths. Keep those of one range.")
    variables = _read_row_variables(table, [file_column, *scale_columns])
    if len(rows) > len(table):  # the files that one row names are scans of one sample
        variables.setdefault("group", np.array(table.text(file_column)))
    variables = {name: values[list(rows)] for name, values in variables.items()}
    variables["label"] = np.array([os.path.relpath(path, table.path.parent) for path in paths])
    return replace(spectra, files=(*table.files, *paths), bands=replace(spectra.bands, fwhm=None)), variables


def _list_files(table: Table, file_column: int) -> list[tuple[int, Path]]:
    """Return the row and path of each file. A name may omit its suffix or subdirectory, or contain a wildcard."""
    directory, files = table.path.parent, []
    paths_by_name: dict[str, set[Path]] = defaultdict(set)  # filled on first use
    for row, cell in enumerate(table.text(file_column)):
        name = cell.replace("\\", "/")
        if _is_file(directory / name):
            paths = [directory / name]
        elif "*" in name:
            paths = sorted(directory / match for match in glob(name, root_dir=directory))  # noqa: PTH207
        else:
            for path in () if paths_by_name else filter(Path.is_file, (*directory.glob("*"), *directory.glob("*/*"))):
                for variant in list_name_variants(path.name):
                    paths_by_name[variant].add(path)
            paths = sorted(path for path in paths_by_name[name] if path.suffix.lower() != ".asd")
        if not paths or (len(paths) > 1 and "*" not in name):
            problem = f"could be any of {format_list(paths)}" if paths else "is not a file"
            raise InputError(f"{table.format_row(row)}: {cell!r} {problem}. Give its path from the table's directory.")
        files += [(row, path) for path in paths]
    return files


def _read_single_spectrum(path: Path, scale: float | None) -> Spectra:
    spectra, *other_parts = read_column_spectra(read_table(path), scale=scale)
    if other_parts or len(spectra.names) != 1:
        raise InputError(
            f"{path} must hold one spectrum: a column of wavelengths, and one of reflectance. If another column holds "
            "standard deviations, add a header that names it 'sd'."
        )
    if is_too_bright(spectra.values):
        raise make_too_bright_error(spectra.values, path, "give the table a column 'scale', with 0.01 for percent")
    return spectra
