"""Planning the map of one cube, before any tile is read. `options` are the keyword arguments of `map_cube`."""

import inspect
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from functools import lru_cache
from hashlib import sha256
from typing import Any, NamedTuple

import numpy as np

from grsir.apply.matching import can_impute_bands, list_missing_centres, match_source, match_valid_bands
from grsir.apply.tiles import Fallback, Plan, choose_tile_shape, split_span
from grsir.core.column_resampling import ColumnResampler
from grsir.core.cube import GEOMETRY, Bands, Cube, Encoding, Plane, Window
from grsir.core.errors import InputError
from grsir.core.provenance import build_provenance
from grsir.io.cubes.geographic import add_geographic_crs
from grsir.io.cubes.opening import open_cube
from grsir.io.cubes.planes import Constant, open_mask
from grsir.io.cubes.sampling import PixelSample, is_plausible
from grsir.io.cubes.survey import SURVEY_PIXEL_COUNT, PixelReader
from grsir.io.maps.layout import Layer, MapLayout, build_layers
from grsir.model.model import Model
from grsir.model.parameter import SUFFIXES
from grsir.model.predictor import BlockPredictor
from grsir.model.repair import mark_recoverable

_MAP_OPTIONS = ("targets", "keep_flagged", "window", "mask", "tile")  # the others go to `open_cube`
_TILE_BYTES = max(16, 192 // max(2, os.cpu_count() or 1)) * 2**20  # larger tiles are faster, but each core holds one
_MAX_TILE_BYTES = 96 * 2**20  # for files whose storage blocks are larger than a tile
_MAX_TILE_PIXELS = 2**17
_MIN_LIT_BRIGHTNESS = 0.05  # of the sample's 0.95 quantile; a darker pixel is sky or night


class Selection(NamedTuple):
    """The pixels to map: those of `cube` that lie in `window`, and where any `mask` is above 0."""

    cube: Cube
    window: Window
    mask: Plane | None


def check_map_options(function_name: str, names: Iterable[str]) -> None:
    """Raise the TypeError of `function_name` if one of `names` is a keyword of neither `map_cube` nor `open_cube`."""
    valid_names = [*_MAP_OPTIONS, *list(inspect.signature(open_cube).parameters)[1:]]
    for name in names:
        if name not in valid_names:
            hint = "".join(f". Did you mean {match!r}?" for match in get_close_matches(name, valid_names, n=1))
            raise TypeError(f"{function_name}() got an unexpected keyword argument {name!r}{hint}")


def select_pixels(source: Any, options: Mapping[str, Any]) -> Selection:
    """Open a cube, and check any window and mask against it."""
    cube = open_cube(source, **{name: value for name, value in options.items() if name not in _MAP_OPTIONS})
    lines, samples = options.get("window") or (slice(None), slice(None))
    window = _check_span(lines, cube.lines, "lines"), _check_span(samples, cube.samples, "samples")
    return Selection(cube, window, None if options.get("mask") is None else open_mask(options["mask"], cube))


def _check_span(span: slice, size: int, axis: str) -> slice:
    start, stop = span.start or 0, size if span.stop is None else span.stop
    if span.step not in (None, 1) or not 0 <= start < stop <= size:
        step = "" if span.step in (None, 1) else f":{span.step}"
        raise InputError(
            f"The {axis} of `window=` must be a contiguous range within 0:{size}, got {start}:{stop}{step}."
        )
    return slice(int(start), int(stop))  # NumPy integers cannot be written as JSON


def find_valid_bands(cube: Cube) -> Bands:
    """Return the cube's bands, with those marked bad that a map would impute in every pixel."""
    return PixelReader(cube).bands


def plan_map(model: Model, source: Any, options: Mapping[str, Any]) -> Plan:
    """Open a cube, check that it suits `model` and `options`, and choose the map's layout and tiles."""
    cube, window, mask = select_pixels(source, options)
    targets = tuple(model.names[index] for index in model.get_target_indices(options.get("targets")))
    reader = PixelReader(cube)
    sample, bands, resampler, is_dead = reader.survey, reader.bands, reader.resampler, reader.is_dead
    if options.get("window") or mask is not None:
        sample = reader.sample_pixels(SURVEY_PIXEL_COUNT, window=window, mask=mask)
        if not can_impute_bands(model, match_valid_bands(model, bands) < 0):  # the selection may still have them
            is_dead = is_dead & ~is_plausible(reader.encoding.decode(sample.stored)).any(axis=1)
            bands, resampler = reader.select_bands(cube.bands.good & ~is_dead)
    positions, iof = match_source(model, bands, cube.geometry, cube.quantity, cube.name, targets)
    predictor_options = targets, options.get("keep_flagged", False), iof
    predictor = _get_predictor(model, positions, reader.encoding, resampler, predictor_options)

    fallback = None
    if is_dead.any():
        all_bands, all_resampler = reader.select_bands(cube.bands.good)
        all_positions = match_valid_bands(model, all_bands)
        if (dead_bands := all_positions[(all_positions >= 0) & is_dead[all_positions]]).size:
            full_predictor = _get_predictor(model, all_positions, reader.encoding, all_resampler, predictor_options)
            fallback = Fallback(full_predictor, dead_bands, reader.encoding.select_bands(dead_bands))

    settings = {
        "targets": list(targets),
        "keep_flagged": predictor.keep_flagged,
        "quantity": cube.quantity,
        **{name: plane.value for name, plane in cube.geometry.items() if isinstance(plane, Constant)},
        "window": [[span.start, span.stop] for span in window],
        "bridged_um": list_missing_centres(model, positions),
        **_describe_incomplete_pixels(model, reader, sample, positions),
        "assumptions": cube.assumptions,
        **cube.encoding.to_provenance(),
        "mask": str(options["mask"]) if isinstance(options.get("mask"), str | os.PathLike) else mask is not None,
    }
    layout = _build_layout(model, cube, predictor, window, settings)
    tile_shape, tile_bytes = _plan_tiles(cube, predictor.bands, len(layout.layers), options.get("tile"))
    line_spans, sample_spans = (split_span(span, step) for span, step in zip(window, tile_shape, strict=True))
    rows = [[(lines, samples) for samples in sample_spans] for lines in line_spans]
    return Plan(cube, mask, predictor, fallback, layout, rows, tile_bytes)


def _plan_tiles(
    cube: Cube, bands: slice, layer_count: int, tile: tuple[int, int] | None
) -> tuple[tuple[int, int], int]:
    """Return the (lines, samples) of a tile, and the bytes that a worker holds for it."""
    pixel_bytes = 4 * (bands.stop - bands.start)
    if strip := getattr(cube.source, "strip", None):  # a tile is one storage block, of which only a strip is held
        height, width = tile or cube.source.block
        return (height, width), width * (strip * pixel_bytes + height * 4 * layer_count)
    pixel_counts = (min(size // pixel_bytes, _MAX_TILE_PIXELS) for size in (_TILE_BYTES, _MAX_TILE_BYTES))
    height, width = tile or choose_tile_shape(cube.samples, cube.source.block, *pixel_counts)
    return (height, width), height * width * pixel_bytes


def _describe_incomplete_pixels(
    model: Model, reader: PixelReader, sample: PixelSample, positions: np.ndarray
) -> dict[str, Any]:
    """Return the saturated wavelengths, and the fractions of lit pixels that are saturated or lack too many bands.

    An entry is left out if there are none. Saturation also counts in bands that the model was trained without.
    """
    cube = reader.cube
    values = cube.encoding.decode(sample.stored)[positions[positions >= 0]]
    brightness = np.where(is_plausible(values), values, 0).mean(axis=0)
    if not (brightness > 0).any():
        return {}
    is_lit = brightness > _MIN_LIT_BRIGHTNESS * np.quantile(brightness, 0.95)
    stored, wavelength = sample.stored[:, is_lit], cube.bands.wavelength
    is_saturated = reader.mark_saturated(stored)
    is_missing = np.isnan(reader.decode(stored, sample.columns[is_lit]))[:, positions] | (positions < 0)
    entries = {
        "saturated_um": np.sort(wavelength[is_saturated.any(axis=0)]).round(4).tolist(),
        "saturated_fraction": float(is_saturated.any(axis=1).mean()),
        "incomplete_fraction": float(1 - mark_recoverable(model, is_missing).mean()),
    }
    return {key: value for key, value in entries.items() if value}


@dataclass(frozen=True)
class _PredictorKey:
    """The arguments of a `BlockPredictor`, compared through a digest of their arrays."""

    model: Model
    options: tuple[tuple[str, ...], bool, bool]
    digest: bytes
    source: tuple[np.ndarray, Encoding, ColumnResampler | None] = field(compare=False)


def _get_predictor(
    model: Model,
    positions: np.ndarray,
    encoding: Encoding,
    resampler: ColumnResampler | None,
    options: tuple[tuple[str, ...], bool, bool],
) -> BlockPredictor:
    """Return a cached predictor, so that an archive of similar cubes builds it once."""
    arrays = [positions, *vars(encoding).values(), *(vars(resampler).values() if resampler else ())]
    digest = sha256(b"".join(str(array.shape).encode() + array.tobytes() for array in arrays)).digest()
    return _build_predictor(_PredictorKey(model, options, digest, (positions, encoding, resampler)))


@lru_cache(maxsize=4)
def _build_predictor(key: _PredictorKey) -> BlockPredictor:
    targets, keep_flagged, iof = key.options
    return BlockPredictor(key.model, *key.source, targets=targets, keep_flagged=keep_flagged, iof=iof)


def _build_layout(
    model: Model, cube: Cube, predictor: BlockPredictor, window: Window, settings: dict[str, Any]
) -> MapLayout:
    lines, samples = window
    if not cube.body and not (cube.grid and cube.grid.crs_wkt):  # a CRS identifies its own body
        cube = add_geographic_crs(replace(cube, body=model.body))
    estimates = [Layer(target.name, target.units, target.scale, terrain=target.terrain) for target in predictor.targets]
    quality, *diagnostics = predictor.layer_names[len(SUFFIXES) * len(estimates) :]
    geometry = [name for name in GEOMETRY if name in cube.geometry and not isinstance(cube.geometry[name], Constant)]
    layers = build_layers(estimates, [quality, *geometry, *diagnostics])
    provenance = build_provenance(cube.files or [cube.name], settings, model.provenance.get("seed"))
    provenance["model"] = {"fingerprint": model.fingerprint, **model.provenance}
    shape = lines.stop - lines.start, samples.stop - samples.start
    grid = cube.grid and cube.grid.shift_origin(lines.start, samples.start)
    return MapLayout(*shape, layers, grid, cube.observation, provenance, cube.body, model.terrains)
