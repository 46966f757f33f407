"""Finding the cubes of an archive among the files that a wildcard such as ``archive/*`` matches."""

import logging
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from hashlib import sha256
from pathlib import Path
from typing import Any

from grsir.apply.planning import select_pixels
from grsir.apply.runners import SchedulerLostError, WorkerMismatchError
from grsir.core.errors import InputError, format_list
from grsir.io.formats.ancillary import is_ancillary_file
from grsir.io.formats.identify import SPECTRA_KINDS, identify_format
from grsir.io.inputs import HEADER_SUFFIXES, list_described_files
from grsir.io.storage.output import FileSet, WriteError

logger = logging.getLogger(__name__)

# A file with one of these suffixes is meant as a cube. If it is not one, that is a failure to report.
_RAW_SUFFIXES = (".img", ".dat", ".raw", ".bin", ".bsq", ".bil", ".bip", ".envi", ".rfl", ".gz", ".cub", ".qub")
_SELF_DESCRIBING_SUFFIXES = (
    ".tif",
    ".tiff",
    ".nc",
    ".nc4",
    ".h5",
    ".hdf5",
    ".he5",
    ".sav",
    ".pkl",
    ".zarr",
    ".fits",
    ".fit",
)
# Previews and documents; and GDAL's overviews and masks, which are valid GeoTIFFs.
_NON_CUBE_SUFFIXES = (".png", ".jpg", ".jpeg", ".gif", ".pdf", ".docx", ".xlsx", ".ovr", ".msk")
_HASH_CHUNK_COUNT, _HASH_CHUNK_BYTES = 16, 4096


@dataclass(eq=False)
class ArchiveEntry:
    """One input of a batch. `source` is what to open, and `data_path` the file of its values, if it has one."""

    source: Any
    name: str
    stem: str
    data_path: Path | None = None
    record: dict[str, Any] = field(default_factory=dict)  # the outcome, as `map_archive` returns it
    name_key: str = "cube"  # the key of `name` in the record

    @cached_property
    def origin(self) -> str:
        return os.path.realpath(self.data_path) if self.data_path else self.name

    @cached_property
    def content_hash(self) -> str:
        """A hash of the data's size and of chunks spread through it, which tells cubes apart cheaply."""
        digest, paths = sha256(), _list_files(Path(self.origin))
        for path in paths[:: 1 + len(paths) // _HASH_CHUNK_COUNT]:
            size = path.stat().st_size
            digest.update(str(size).encode())
            with path.open("rb") as file:
                for start in range(0, size, max(_HASH_CHUNK_BYTES, size // _HASH_CHUNK_COUNT)):
                    file.seek(start)
                    digest.update(file.read(_HASH_CHUNK_BYTES))
        return digest.hexdigest()[:16]

    def record_failure(self, error: Exception) -> None:
        """Record why this input could not be mapped."""
        if isinstance(error, MemoryError):
            message = "There is not enough memory for it."
        elif isinstance(error, InputError | OSError):
            message = str(error)
        else:
            logger.debug("Unexpected error on %s.", self.name, exc_info=error)
            message = f"{self.name} raised an unexpected {type(error).__name__} ({error}). The file may be damaged."
        self.record = {self.name_key: self.name, "status": "failed", "error": message}

    @contextmanager
    def catch_failure(self) -> Iterator[None]:
        """Enclose work on this input. Any error is recorded, so that the other inputs are still processed."""
        try:
            yield
        except (SchedulerLostError, WorkerMismatchError, WriteError):
            raise  # every other input would fail in the same way
        except Exception as error:
            self.record_failure(error)


def get_file_signatures(paths: Iterable[Path]) -> list[tuple[int, int]]:
    """Return the size and modification time of each file that exists. Renaming or moving preserves both."""
    return [(status.st_size, status.st_mtime_ns) for path in paths for status in map(os.stat, _list_files(path))]


def _list_files(path: Path) -> list[Path]:
    """A Zarr store is a directory."""
    return [file for file in (sorted(path.rglob("*")) if path.is_dir() else [path]) if file.is_file()]


def list_sources(sources: Any) -> list[Any]:
    """Return one source, or any iterable of them, as a list."""
    is_single_array = hasattr(sources, "__array__") and getattr(sources, "ndim", None) != 1  # not a column of paths
    is_single = is_single_array or isinstance(sources, str) or not isinstance(sources, Iterable)
    return [sources] if is_single else list(sources)


def find_cubes(
    sources: Sequence[Any],
    options: Mapping[str, Any],
    other_inputs: FileSet | tuple[()] = (),
    requires_cubes: bool = True,
) -> list[ArchiveEntry]:
    """Return each cube among `sources` once, in their order.

    Those in memory are opened with the `options`, to learn their names. `other_inputs` are files that have another
    use, and are returned only if they are cubes too. If no file is a cube and `requires_cubes`, all are
    returned, so that each fails with its reason.
    """
    paths = [Path(source) for source in sources if isinstance(source, str | os.PathLike)]
    candidates = [path for path in paths if path not in other_inputs or _read_cube_name(path, options)]
    data_paths = _drop_sidecars(candidates) or {path: path for path in paths if requires_cubes}
    entries: dict[object, ArchiveEntry] = {}
    for source in sources:
        if not isinstance(source, str | os.PathLike):
            name = _read_cube_name(source, options) or type(source).__name__
            entries[id(source)] = ArchiveEntry(source, name, Path(name).stem or "cube")
        elif (path := Path(source)) in data_paths:
            data_path = data_paths[path]
            stem = data_path.stem if data_path.name == path.stem else path.stem
            # Two labels can describe different images in one file.
            key = os.path.realpath(data_path), None if data_path == path else stem
            entries.setdefault(key, ArchiveEntry(path, str(path), stem, data_path))
    return list(entries.values())


def _read_cube_name(source: Any, options: Mapping[str, Any]) -> str | None:
    """Return None if the source does not open."""
    with suppress(Exception):  # the error is reported when the cube is mapped
        return select_pixels(source, options).cube.name
    return None


def _is_header(path: Path) -> bool:
    return path.suffix.lower() in HEADER_SUFFIXES


def _drop_sidecars(paths: list[Path]) -> dict[Path, Path]:
    """Return the file to open for each cube, with the file of its values.

    A mission's geometry and calibration files are dropped. A file with a cube's suffix is a cube. Of the others, a
    header stands for the data that it describes, a file that is named after a cube is its sidecar, and one that is
    known to be something else is dropped. The rest are tried.
    """
    non_cubes = [path for path in paths if is_ancillary_file(path)]
    paths = [path for path in paths if not is_ancillary_file(path)]
    cube_suffixes = (*_RAW_SUFFIXES, *_SELF_DESCRIBING_SUFFIXES)
    cubes = {path: path for path in paths if path.suffix.lower() in cube_suffixes or not path.exists()}
    stems = {stem for path in cubes for stem in _list_sidecar_stems(path)}
    raw_stems = {stem for path in cubes if path.suffix.lower() in _RAW_SUFFIXES for stem in _list_sidecar_stems(path)}
    # Data with an unusual suffix, or none, is classified before its header, and before a sidecar with a longer name.
    for path in sorted(set(paths) - cubes.keys(), key=lambda path: (_is_header(path), len(path.name), path)):
        if _is_header(path) and str(path.with_suffix("")).casefold() in raw_stems:
            continue
        if (data_path := _find_data_path(path)) != path:
            if data_path in cubes and data_path.suffix.lower() in _SELF_DESCRIBING_SUFFIXES:
                continue  # the data opens without its header, and names the map
            cubes.pop(data_path, None)  # a label may give its data any name
        elif _is_sidecar(path, stems) and not Path(f"{path}.hdr").exists():
            continue
        elif _is_non_cube(path):
            non_cubes.append(path)
            continue
        cubes[path] = data_path
        stems.update(_list_sidecar_stems(data_path))
        raw_stems.update(() if _is_header(path) else _list_sidecar_stems(path))
    if cubes and non_cubes:
        logger.info("Left out, as they are not cubes: %s.", format_list(sorted(non_cubes), 5))
    return cubes


def _find_data_path(path: Path) -> Path:
    """Return the data file that a header describes, or else `path` itself."""
    with suppress(Exception):  # the error is reported when the cube is mapped
        described = list_described_files(path) if _is_header(path) else ()
        return next((file for file in described if not _is_header(file)), path)
    return path


def _list_sidecar_stems(cube_path: Path) -> tuple[str, str]:
    """Return how a sidecar's path starts: its suffix follows the cube's, or replaces it."""
    return str(cube_path).casefold(), str(cube_path.parent / cube_path.stem).casefold()


def _is_sidecar(path: Path, stems: set[str]) -> bool:
    parts = path.name.split(".")
    return any(str(path.parent / ".".join(parts[:count])).casefold() in stems for count in range(1, len(parts)))


def _is_non_cube(path: Path) -> bool:
    try:
        return path.suffix.lower() in _NON_CUBE_SUFFIXES or identify_format(path)[0] in (*SPECTRA_KINDS, "model")
    except Exception:
        return path.is_dir() or (path.stat().st_size == 0 and not _is_header(path))
