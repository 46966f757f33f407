"""Writing and reading maps in any supported format."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from grsir.core.cube import Window
from grsir.core.errors import InputError
from grsir.core.flags import NO_DATA
from grsir.io.aliases import to_utf8_path
from grsir.io.maps.datasets import iter_dataset_slices, make_dataset_reader
from grsir.io.maps.layout import FormatWriter, Layer, MapLayout, Read, clear_terrain_flag
from grsir.io.storage.output import Overwrite, PathLike, wrap_write_errors, write_atomically

if TYPE_CHECKING:
    import xarray as xr

MapSource: TypeAlias = "PathLike | xr.Dataset"

MAP_FORMATS = {".tif": "geotiff", ".tiff": "geotiff", ".nc": "netcdf"}
# GDAL gives these precedence over the file itself, so those of a replaced map must be removed.
_SIDECAR_SUFFIXES = (".aux.xml", ".ovr", ".msk")
_MAX_COMPUTED_BYTES = 2**28


def check_map_name(path: PathLike) -> None:
    """Raise an InputError if the suffix of `path` is not that of a map format."""
    if Path(path).suffix.lower() not in MAP_FORMATS:
        raise InputError(f"{path} is not the name of a map. A map's name ends in .tif (GeoTIFF) or .nc (netCDF).")


def _import_format(path: Path) -> ModuleType:
    check_map_name(path)
    return import_module(f"grsir.io.maps.{MAP_FORMATS[path.suffix.lower()]}")


class MapWriter:
    """A map that is being written. ``writer(window, block)`` stores a float32 block indexed (layer, line, sample)."""

    def __init__(self, path: Path, layout: MapLayout, backend: FormatWriter) -> None:
        self.path, self.layout, self._backend = path, layout, backend
        self.unwritten_count = layout.lines * layout.samples

    def __call__(self, window: Window, block: np.ndarray) -> None:
        with wrap_write_errors(self.path):
            self._backend.write_block(window, block)
        self.unwritten_count -= block[0].size

    def set_verdict(self, verdict: Mapping[str, str]) -> None:
        """Store `MapLayout.verdict`, which is known only after the last block."""
        self.update_metadata(verdict=verdict)

    def update_metadata(self, **changes: Any) -> None:
        """Replace the layout's `verdict`, `provenance` or `observation`. No pixel is rewritten."""
        self.layout = replace(self.layout, **changes)
        with wrap_write_errors(self.path):
            self._backend.update_tags({key: self.layout.tags[key] for key in changes})


@contextmanager
def open_map_writer(path: PathLike, layout: MapLayout, *, overwrite: Overwrite = True) -> Iterator[MapWriter]:
    """Yield a `MapWriter`. Write every pixel, in any order, from one thread at a time.

    The map appears under `path` only once it is complete. `overwrite` is that of `write_atomically`.
    """
    path = Path(path)
    open_writer = _import_format(path).open_writer
    with write_atomically(path, _SIDECAR_SUFFIXES, overwrite=overwrite) as temporary_path, ExitStack() as stack:
        with wrap_write_errors(path):
            writer = MapWriter(path, layout, stack.enter_context(open_writer(temporary_path, layout)))
        yield writer
        if writer.unwritten_count > 0:
            raise ValueError(f"{writer.unwritten_count} pixels of {path} were never written.")
        with wrap_write_errors(path):
            stack.close()


@dataclass(frozen=True)
class Map:
    """An open map. ``read(layer, window)`` returns float32 with NaN for missing; the slices may have a step."""

    name: str
    layout: MapLayout
    read: Read

    def read_flags(self, window: Window) -> np.ndarray:
        """Return the stored quality bits. A map without them has no data where its terrain, or first layer, is NaN."""
        if quality := self.layout.find_layer_name("quality"):
            return np.nan_to_num(self.read(quality, window), nan=NO_DATA).astype(np.uint8)
        return np.isnan(self.read(self.layout.find_layer_name("terrain") or self.layout.names[0], window)) * np.uint8(
            NO_DATA
        )

    def read_terrains(self, window: Window) -> np.ndarray:
        """Return the integer terrain codes, with 0 for unknown."""
        if terrain := self.layout.find_layer_name("terrain"):
            return np.nan_to_num(self.read(terrain, window)).astype(np.intp)
        return np.zeros([len(range(span.start, span.stop, span.step or 1)) for span in window], np.intp)

    def read_classification(self, window: Window) -> tuple[np.ndarray, np.ndarray]:
        """Return the quality bits after `clear_terrain_flag`, and the terrain codes."""
        codes = self.read_terrains(window)
        return clear_terrain_flag(self.read_flags(window), codes), codes

    def get_parameter(self, name: str | None = None) -> Layer:
        """Return the layer of the parameter with this `name`, or of the first parameter."""
        available = self.layout.parameters
        if not available or (name is not None and name not in available):
            raise InputError(f"{self.name} has no parameter {name!r}. Choose among: {', '.join(available)}.")
        return self.layout.get_layer(name or available[0])


@contextmanager
def open_map(source: MapSource, name: str | None = None) -> Iterator[Map]:
    """Open a map file, or a Dataset such as `grsir.map_cube` returns. `name` identifies a Dataset in messages."""
    if not isinstance(source, str | os.PathLike):
        yield Map(name or "map", *make_dataset_reader(source, name or "The Dataset"))
        return
    path = Path(source)
    with ExitStack() as stack:
        try:
            layout, read = stack.enter_context(_import_format(path).open_reader(to_utf8_path(path)))
        except OSError as error:
            raise InputError(f"Could not read {path} as a map ({error}). Check its name, or make it again.") from error
        yield Map(str(path), layout, read)


def read_layout(source: MapSource) -> MapLayout:
    """Return the layout of a map file or Dataset, without reading its values."""
    with open_map(source) as reader:
        return reader.layout


def list_map_sources(maps: MapSource | Iterable[MapSource]) -> list[tuple[MapSource, str]]:
    """Return the arguments of `open_map` for each of the `maps`.

    A Dataset with further dimensions, such as time, gives one map for each index along them.
    """
    sources: list[Any] = [maps] if isinstance(maps, str | os.PathLike | Mapping) or hasattr(maps, "dims") else [*maps]
    named_sources: list[tuple[MapSource, str]] = []
    for number, source in enumerate(sources, 1):
        if isinstance(source, str | os.PathLike):
            named_sources.append((source, str(Path(source))))
        else:
            named_sources += iter_dataset_slices(source, "map" if len(sources) == 1 else f"map {number}")
    return named_sources


def compute_lazy_sources(sources: Iterable[tuple[MapSource, str]]) -> Iterator[tuple[MapSource, str]]:
    """Yield the `sources` with lazy Datasets computed, up to 256 MB in all, so that no pass maps them again."""
    total_bytes = 0
    for source, name in sources:
        if (
            not isinstance(source, str | os.PathLike)
            and (total_bytes := total_bytes + source.nbytes) <= _MAX_COMPUTED_BYTES
        ):
            source = source.compute()
        yield source, name
