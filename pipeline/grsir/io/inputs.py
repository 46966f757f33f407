"""Listing the files that an operation reads, so that no output overwrites one of them."""

import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from grsir.core.errors import InputError
from grsir.io.formats.ancillary import expand_pattern, find_mission_geometry, is_pattern
from grsir.io.formats.identify import SPECTRA_KINDS, identify_format, open_raster

HEADER_SUFFIXES = (".hdr", ".lbl", ".xml")


def iter_input_files(*arguments: Any, expand_patterns: bool = True) -> Iterator[Path]:
    """Yield the files that `arguments` refer to, with their headers, labels, data files and geometry files.

    Parameters
    ----------
    arguments
        Paths, open cubes or spectra, xarray objects that were opened from a file, and lists or dicts of these.
        Anything else is skipped. A yielded path need not exist.
    expand_patterns
        Whether to yield the files that match a pattern such as ``"*_geometry.img"``.
    """
    for argument in arguments:
        if is_pattern(argument):
            yield from iter_input_files(*(expand_pattern(argument) if expand_patterns else ()))
        elif isinstance(argument, str | os.PathLike):
            yield from _iter_with_sidecars(Path(argument))
        elif hasattr(argument, "dims"):
            yield from iter_input_files(getattr(argument, "encoding", {}).get("source"))
        elif isinstance(argument, Mapping | list | tuple):
            items = argument.values() if isinstance(argument, Mapping) else argument
            yield from iter_input_files(*items, expand_patterns=expand_patterns)
        else:
            yield from getattr(argument, "files", ())


def list_described_files(header: Path) -> tuple[Path, ...]:
    """Return a header or label and the data that it names. One that cannot be read is reported later, by its reader."""
    with suppress(InputError, OSError):
        kind, described = identify_format(header)
        return (described, *list_table_files(header)) if kind in SPECTRA_KINDS else open_raster(header).files
    return (header,)


def list_table_files(table: Path) -> tuple[Path, ...]:
    """Return the files that are read for a table of spectra. A sheet of samples names one for each row."""
    from grsir.io.tables.spectra import load_spectra

    with suppress(InputError, OSError):
        return load_spectra(table).files
    return ()


def _iter_with_sidecars(path: Path) -> Iterator[Path]:
    if not os.path.isfile(path):  # noqa: PTH113 (unlike Path.is_file, it accepts text too long to be a name)
        return
    yield path
    if path.suffix.lower() in HEADER_SUFFIXES:
        yield from list_described_files(path)
    for stem in (path.name, path.stem):
        for suffix in (*HEADER_SUFFIXES, ".aux.xml"):
            yield from (path.with_name(stem + suffix), path.with_name(stem + suffix.upper()))
    if geometry := find_mission_geometry(path):
        yield from _iter_with_sidecars(geometry)
