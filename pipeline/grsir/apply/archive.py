"""Mapping many cubes into one directory, so that a second run does only the remaining work."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from grsir.apply.archive_cubes import ArchiveEntry, find_cubes, get_file_signatures, list_sources
from grsir.apply.archive_directory import MapDirectory, OutputPath, compute_digest, read_map_record
from grsir.apply.mapping import Fill, Progress, report_progress, write_tiles
from grsir.apply.planning import check_map_options, plan_map
from grsir.apply.runners import Cluster, Runner, open_runner
from grsir.apply.summary import assess_map
from grsir.core.errors import InputError
from grsir.io.formats.ancillary import is_pattern
from grsir.io.inputs import iter_input_files
from grsir.io.maps.files import check_map_name
from grsir.io.maps.layout import MapLayout
from grsir.io.storage.output import FileSet, OutputAppearedError, PathLike, check_output
from grsir.model.model import Model
from grsir.model.storage import load_model
from grsir.version import __version__

_MAX_WHOLE_MAP_VALUES = 2**23  # a worker sends a map of up to 32 MB in one message, and a larger one by tiles


def map_archive(
    model: Model | PathLike,
    cubes: Sequence[Any],
    folder: PathLike,
    *,
    suffix: str = ".tif",
    overwrite: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
    progress: Progress | None = None,
    **options: Any,
) -> list[dict[str, Any]]:
    """Map many cubes into one directory, continuing past any that fail and skipping those whose maps are up to date.

    Parameters
    ----------
    cubes
        Paths, or whatever else `open_cube` takes. Sidecars, geometry files and documents among them are ignored.
    folder, suffix
        The output directory, and the format of the maps: ".tif" or ".nc".
    overwrite
        Replace maps that are out of date. Another cube's map, or an input, is never replaced.
    model, workers, scheduler, progress, options
        As for `write_map`. A cluster takes small cubes whole, several at a time.

    Returns
    -------
    A record for each cube, as from `write_map`, with a ``status`` of "mapped", "skipped" or "failed" (see ``error``).
    A skipped cube's record has its map's ``verdict``, but no counts.
    """
    check_map_options("map_archive", options)
    archive = Archive(list_sources(cubes), Path(folder), suffix, overwrite, options, other_inputs=model)
    model = load_model(model)
    model.get_target_indices(options.get("targets"))  # an unknown target would fail every cube alike
    with open_runner(workers, scheduler) as runner:
        archive.map_entries(model, archive.entries, runner, progress)
    return [entry.record for entry in archive.entries]


class Archive:
    """Cubes, and the directory for their maps. The arguments are those of `map_archive`.

    `other_inputs` are further arguments for `iter_input_files`, whose files no map may replace. `requires_cubes` is as
    for `find_cubes`.
    """

    def __init__(
        self,
        sources: Sequence[Any],
        directory: Path,
        suffix: str,
        overwrite: bool,
        options: Mapping[str, Any],
        other_inputs: Any,
        *,
        requires_cubes: bool = True,
    ) -> None:
        check_map_name(f"map{suffix}")
        if directory.is_file():
            raise InputError(f"{directory} is a file. Give a directory for the maps.")
        self._overwrite = overwrite
        self._options = {name: value for name, value in sorted(options.items()) if is_option_set(value)}
        # A file that a pattern matches counts for its own cube only, so that adding a cube makes no other map stale.
        self._option_files = FileSet(iter_input_files(self._options, expand_patterns=False))
        self.options_digest = compute_options_digest({k: v for k, v in self._options.items() if k != "tile"})

        # A wildcard may also match the model, a mask, the geometry, or the maps of an earlier run.
        sources = [source for source in sources if not _is_earlier_map(source, directory, suffix)] or sources
        self.entries = find_cubes(sources, options, FileSet(iter_input_files(options, other_inputs)), requires_cubes)
        self.directory = MapDirectory(directory, suffix, self.entries)
        self.inputs = FileSet(iter_input_files([entry.source for entry in self.entries], options, other_inputs))

    def map_entries(
        self, model: Model, entries: Sequence[ArchiveEntry], runner: Runner, progress: Progress | None
    ) -> None:
        """Map some of the entries with one model, and set their records."""
        label = f"Mapping {len(entries)} cube{'s' * (len(entries) > 1)}"
        with report_progress(label, len(entries), progress) as advance:
            for entry in entries:
                with entry.catch_failure():
                    self._reserve_output(model, entry)
                if entry.record:
                    advance(1)

            # The workers of a cluster may have another working directory.
            paths = {entry: entry.source.absolute() for entry in entries if entry.data_path and not entry.record}
            if isinstance(runner, Cluster) and len(paths) > 1:
                options = _replace_files(Path.absolute, self._options, patterns=True)
                for entry, get_result in runner.iter_completed(partial(_map_whole_cube, model, options), paths):
                    with entry.catch_failure():
                        if result := get_result():
                            layout, fill = result
                            self._write_map(model, entry, layout, fill, advance)

            for entry in (entry for entry in entries if not entry.record):
                with entry.catch_failure():
                    plan = plan_map(model, entry.source, self._options)
                    self._write_map(model, entry, plan.layout, partial(runner, plan), advance)

    def _reserve_output(self, model: Model, entry: ArchiveEntry) -> OutputPath | None:
        """Return where to write the cube's map, or else record that it is up to date. The cube is not opened."""
        if entry.data_path and not entry.data_path.exists():
            raise InputError(f"{entry.name} is not a file. Check the name and the directory.")
        output = self.directory.reserve_path(entry)
        stored = output.record
        if entry.data_path and stored.get("fingerprint") == self._compute_fingerprint(
            model, entry, stored.get("files")
        ):
            verdict = stored["verdict"] or assess_map(output.path).to_record()  # older maps store none
            entry.record = {"cube": entry.name, "map": str(output.path), "verdict": verdict, "status": "skipped"}
            return None
        if stored and not self._overwrite and output.path not in self.inputs:
            raise InputError(
                f"{output.path} already exists, but the cube, the model or the settings have changed since. "
                "Pass `overwrite=True` to replace it."
            )
        check_output(output.path, overwrite=self._overwrite, inputs=self.inputs)
        return output

    def _compute_fingerprint(self, model: Model, entry: ArchiveEntry, files: list[str] | None) -> str:
        path = entry.data_path
        signatures = get_file_signatures(path.parent / name for name in files or ()) if path else None
        return compute_digest(__version__, model.fingerprint, self.options_digest, signatures)

    def _write_map(self, model: Model, entry: ArchiveEntry, layout: MapLayout, fill: Fill, progress: Progress) -> None:
        cube_files = [file for file in layout.provenance["inputs"] if file not in self._option_files]
        files = [os.path.relpath(file, entry.data_path.parent) for file in cube_files] if entry.data_path else []
        record = {"files": files, "fingerprint": self._compute_fingerprint(model, entry, files)}
        layout = replace(layout, provenance={**layout.provenance, **self.directory.build_identity(entry), **record})
        # Another process may take the path at any time, for this cube or for another of the same name.
        while not entry.record and (output := self._reserve_output(model, entry)):
            with suppress(OutputAppearedError):
                result = write_tiles(model, entry.name, layout, fill, output.path, progress, output.state or False)
                entry.record = result | {"status": "mapped"}


def is_option_set(value: Any) -> bool:
    """The command line passes an omitted option as False or (), and Python as None."""
    return value is not None and value is not False and not (isinstance(value, tuple) and not value)


def compute_options_digest(options: Mapping[str, Any]) -> str:
    """Hash some options. A file counts by its size and modification time, not its name, so that it can be moved."""
    signatures = get_file_signatures(iter_input_files(options, expand_patterns=False))
    return compute_digest(_replace_files(lambda _: "file", dict(options)), signatures)


def _map_whole_cube(model: Model, options: Mapping[str, Any], path: Path) -> tuple[MapLayout, Fill] | None:
    """On a worker, map a whole cube. Return None if it is so large that it must be mapped by tiles."""
    plan = plan_map(model, path, options)
    layout = plan.layout
    if layout.lines * layout.samples * len(layout.layers) > _MAX_WHOLE_MAP_VALUES:
        return None
    block = np.block([[plan.tile(window) for window in row] for row in plan.rows])
    return layout, lambda store: store(layout.full_window, block)


def _is_earlier_map(source: Any, directory: Path, suffix: str) -> bool:
    if not isinstance(source, str | os.PathLike) or (path := Path(source)).suffix != suffix:
        return False
    return path.parent.resolve() == directory.resolve() and "origin" in read_map_record(path)


def _replace_files(function: Callable[[Path], Any], value: Any, *, patterns: bool = False) -> Any:
    """Return `value` with `function` applied to each path of an existing file and, if asked, to each pattern."""
    if is_pattern(value):
        return function(Path(value)) if patterns else str(value)
    if isinstance(value, os.PathLike) or (isinstance(value, str) and os.path.isfile(value)):  # noqa: PTH113
        return function(Path(value))
    if isinstance(value, list | tuple):
        return type(value)(_replace_files(function, item, patterns=patterns) for item in value)
    if isinstance(value, dict):
        return {name: _replace_files(function, item, patterns=patterns) for name, item in value.items()}
    return value
