"""A directory of maps: which map belongs to which cube, and whether it is up to date.

Each map's provenance holds its cube's absolute path (``origin``), the path relative to the directory (``route``), a
hash of a sample of its bytes (``content``), its ``files``, and a ``fingerprint`` of everything that went into the map.
"""

import json
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from hashlib import sha256
from itertools import chain, count
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from grsir.apply.archive_cubes import ArchiveEntry
from grsir.io.maps.files import open_map
from grsir.io.storage.output import FileState, get_file_state

_TAG = re.compile(r"-[0-9a-f]{8}$")
_RECORD_KEYS = ("origin", "route", "content", "files", "fingerprint")


class OutputPath(NamedTuple):
    """The path of a cube's map, with the state and the `read_map_record` of the file that is there now."""

    path: Path
    state: FileState | None
    record: dict[str, Any]


class MapDirectory:
    """Assigns each cube its own output path. The directory is listed once, and each map is opened at most once.

    Parameters
    ----------
    directory, suffix
        Where the maps go, and the suffix of their names.
    entries
        All the cubes, so that the new maps of those with duplicate names each get a tag.
    """

    def __init__(self, directory: Path, suffix: str, entries: Sequence[ArchiveEntry]) -> None:
        self._directory, self._suffix, self._real_path = directory, suffix, os.path.realpath(directory)
        self._stem_counts = Counter(entry.stem.casefold() for entry in entries)
        self._cache: dict[Path, OutputPath] = {}
        self._owners: dict[Path, ArchiveEntry] = {}
        self._index: dict[tuple[str, str, str], list[Path]] = defaultdict(list)  # by the cube's stem, a key, its value
        stems = {entry.stem for entry in entries}
        for path in sorted(directory.glob(f"*{suffix}")):
            for stem in {path.stem, _TAG.sub("", path.stem)} & stems:
                record = self._inspect(path).record
                for key in record.keys() & {"origin", "route", "content"}:
                    self._index[stem, key, record[key]].append(path)

    def reserve_path(self, entry: ArchiveEntry) -> OutputPath:
        """Return the path of the cube's earlier map, or else a free one. No other cube is then given it."""
        path = next(path for path in self._iter_candidates(entry) if self._owners.setdefault(path, entry) is entry)
        return self._inspect(path)

    def build_identity(self, entry: ArchiveEntry) -> dict[str, Any]:
        """Return what a map records in order to be matched with its cube again, even after a move."""
        if entry.data_path is None:
            return {"origin": entry.origin}
        relative_path = os.path.relpath(entry.origin, self._real_path)
        return {"origin": entry.origin, "route": relative_path, "content": entry.content_hash}

    def _iter_candidates(self, entry: ArchiveEntry) -> Iterator[Path]:
        """Yield the maps that may be of this cube, the most certain first, and then free names without end."""
        yield from self._index[entry.stem, "origin", entry.origin]
        if entry.data_path and entry.data_path.exists():
            # Version 0.1.0 recorded the file that it was given, which may be a header or a label.
            yield from self._index[entry.stem, "origin", os.path.realpath(entry.source)]
            # The directory was moved or copied along with its cubes.
            for path in self._index[entry.stem, "route", self.build_identity(entry)["route"]]:
                if self._inspect(path).record.get("content") == entry.content_hash or self._is_unmatched(path):
                    yield path
            # The cubes were moved. A copy whose original still exists is another cube.
            yield from filter(self._is_unmatched, self._index[entry.stem, "content", entry.content_hash])
        untagged = [entry.stem] if self._stem_counts[entry.stem.casefold()] == 1 else []
        # The first tag must never change: it is all that ties a damaged map, which has no record, to its cube.
        tagged = (f"{entry.stem}-{compute_digest(entry.origin + '+' * attempt)[:8]}" for attempt in count())
        for path in (self._directory / f"{stem}{self._suffix}" for stem in chain(untagged, tagged)):
            # A file that is no other cube's map counts as free: `overwrite` decides whether it is replaced.
            if self._inspect(path).record.get("origin", entry.origin) == entry.origin:
                yield path

    def _is_unmatched(self, path: Path) -> bool:
        return not Path(self._inspect(path).record.get("origin", "")).exists()

    def _inspect(self, path: Path) -> OutputPath:
        """Return what is at `path` now: another process may be writing to the same directory."""
        state = get_file_state(path)
        if path not in self._cache or self._cache[path].state != state:
            self._cache[path] = OutputPath(path, state, read_map_record(path) if state else {})
        return self._cache[path]


def read_map_record(path: Path) -> dict[str, Any]:
    """Return what a complete map of an archive records about its cube, and any ``verdict``. Otherwise return {}."""
    try:
        with open_map(path) as reader:
            layout = reader.layout
            reader.read(layout.names[-1], (slice(layout.lines - 1, layout.lines), slice(0, layout.samples)))
    except Exception:  # a damaged file raises whatever its library does
        return {}
    record = {key: layout.provenance[key] for key in _RECORD_KEYS if key in layout.provenance}
    return record and record | {"verdict": layout.verdict}


def compute_digest(*parts: object) -> str:
    """Return a short hash of some values, which may include arrays and Datasets."""

    def to_json(value: Any) -> object:
        if hasattr(value, "data_vars"):
            return dict(value.variables)
        return np.asarray(value).tolist() if hasattr(value, "__array__") else str(value)

    return sha256(json.dumps(parts, default=to_json).encode()).hexdigest()[:16]
