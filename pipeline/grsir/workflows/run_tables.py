"""The tables of spectra among the inputs of a run: finding, reading and inverting them."""

import logging
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from grsir.apply.archive_cubes import ArchiveEntry
from grsir.apply.archive_directory import compute_digest
from grsir.apply.prediction import Predictions, compute_predictions, read_sources, resolve_angles, write_predictions
from grsir.core.bands import compute_band_spacing, resample
from grsir.core.cube import ANGLES, Quantity
from grsir.core.errors import format_list
from grsir.core.spectra import Spectra
from grsir.io.formats.identify import SPECTRA_KINDS, identify_format
from grsir.io.storage.output import FileSet
from grsir.io.tables.joining import stack_spectra
from grsir.model.model import Model

logger = logging.getLogger(__name__)

_READING_OPTIONS = ("column", "scale", "wavelengths", "variable")
_PREDICTION_OPTIONS = ("targets", "keep_flagged")
TABLE_OPTIONS = (*_READING_OPTIONS, *_PREDICTION_OPTIONS, *ANGLES, "quantity")


@dataclass(eq=False)
class Table:
    """A table that has been read. `spectra` holds every known angle, and `path` is its output."""

    entry: ArchiveEntry
    spectra: Spectra
    quantity: Quantity | None
    path: Path
    predictions: Predictions | None = field(default=None, init=False)

    def predict(self, model: Model, options: Mapping[str, Any], *, overwrite: bool, is_finished: bool) -> None:
        """Invert the spectra and set the entry's record. The output is written unless it `is_finished`."""
        used_angles = model.angles.keys() | ({"incidence"} if self.quantity == "iof" else set())
        settings = {
            name: float(degrees[0]) if np.ptp(degrees) == 0 else degrees.tolist()
            for name, degrees in self.spectra.geometry.items()
            if name in used_angles
        }
        settings |= {name: options[name] for name in _PREDICTION_OPTIONS if name in options}
        arguments: dict[str, Any] = settings | {"quantity": self.quantity}
        spectra = replace(self.spectra, geometry={})
        if is_finished:
            self.predictions = compute_predictions(model, spectra, **arguments)
        else:
            self.predictions = write_predictions(model, spectra, self.path, overwrite=overwrite, **arguments)
        record = {"spectra": self.entry.name, "table": str(self.path), **self.predictions.summary}
        self.entry.record = record | {"status": "skipped" if is_finished else "mapped"}


def split_tables(sources: Sequence[Any]) -> tuple[list[Any], list[ArchiveEntry]]:
    """Return the sources that are not tables, and an entry for each table. A label and its table count once."""
    others = []
    entries: dict[object, ArchiveEntry] = {}
    for source in sources:
        if isinstance(source, Spectra) or getattr(source, "ndim", None) == 2:
            stem = str(getattr(source, "name", None) or "spectra") if hasattr(source, "dims") else "spectra"
            entries[id(source)] = ArchiveEntry(source, stem, Path(stem).name, name_key="spectra")
        elif isinstance(source, str | os.PathLike) and (path := _find_table_file(Path(source))):
            entry = ArchiveEntry(Path(source), str(source), path.stem, path, name_key="spectra")
            entries.setdefault(os.path.realpath(path), entry)
        else:
            others.append(source)
    return others, list(entries.values())


def _find_table_file(path: Path) -> Path | None:
    with suppress(Exception):  # the file is then tried as a cube, which reports the error
        kind, table_path = identify_format(path)
        return table_path if kind in SPECTRA_KINDS else None
    return None


def drop_auxiliary_tables(
    entries: Sequence[ArchiveEntry], cubes: Sequence[ArchiveEntry], other_inputs: FileSet
) -> list[ArchiveEntry]:
    """Drop the tables that a wildcard matched but that serve as a database, an option or a cube's sidecar."""
    stems = {cube.data_path.parent / cube.stem for cube in cubes if cube.data_path}

    def is_auxiliary(path: Path) -> bool:
        return path in other_inputs or any(path.parent / name in stems for name in (path.stem, Path(path.stem).stem))

    tables = [entry for entry in entries if not (entry.data_path and is_auxiliary(entry.data_path))]
    return tables if tables or cubes else list(entries)


def read_tables(
    entries: list[ArchiveEntry], directory: Path, options: Mapping[str, Any], *, has_cubes: bool
) -> list[Table]:
    """Read the tables, with their angles. Beside cubes, text files that hold no spectra are removed from `entries`."""
    reading = {name: options[name] for name in _READING_OPTIONS if name in options}
    spectra_by_entry = {}
    for entry in entries:
        with entry.catch_failure():
            # The rows of a list of files are named by file, as a table of angles expects.
            parts = read_sources([entry.source] if len(entries) > 1 else entry.source, **reading)
            spectra_by_entry[entry] = _join_parts(parts)
    if has_cubes and (unread := [entry.name for entry in entries if entry.record]):
        logger.info("Left out, as they are neither cubes nor spectra: %s.", format_list(unread, 5))
        entries[:] = spectra_by_entry
    if not spectra_by_entry:
        return []

    names = [name for spectra in spectra_by_entry.values() for name in spectra.names]
    angles = resolve_angles(names, **{name: options.get(name) for name in ANGLES})
    stem_counts = Counter(entry.stem.casefold() for entry in entries)
    tables, start = [], 0
    for index, (entry, spectra) in enumerate(spectra_by_entry.items()):
        rows = slice(start, start := start + len(spectra.names))
        geometry = spectra.geometry | {name: degrees[rows] for name, degrees in angles.items()}
        # A table that holds its own incidence is a database, and those hold reflectance factors.
        quantity = options.get("quantity") or spectra.quantity
        quantity = quantity or ("reflectance" if "incidence" in spectra.geometry else None)
        tag = compute_digest(entry.origin if entry.data_path else index)[:8]
        stem = entry.stem if stem_counts[entry.stem.casefold()] == 1 else f"{entry.stem}-{tag}"
        tables.append(Table(entry, replace(spectra, geometry=geometry), quantity, directory / f"{stem}.csv"))
    return tables


def _join_parts(parts: Sequence[Spectra]) -> Spectra:
    """Return the spectra of one file as one table. If they differ in their bands, all take the coarsest."""
    if len(parts) == 1:
        return parts[0]
    bands = max((part.bands for part in parts), key=lambda bands: np.nanmedian(compute_band_spacing(bands.wavelength)))
    spectra = stack_spectra([replace(p, values=resample(p.values, p.bands, bands), bands=bands) for p in parts])
    note = "The spectra differ in their bands, and were resampled to the coarsest."
    return replace(spectra, assumptions=(*spectra.assumptions, note))
