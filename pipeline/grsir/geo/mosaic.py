"""Resampling maps, swaths or projected, to one grid. Each pixel of the mosaic takes the maps' pixels at its centre."""

from __future__ import annotations

import logging
import math
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import rasterio

from grsir.core.body import MARS
from grsir.core.errors import InputError
from grsir.core.provenance import build_provenance
from grsir.geo.assessments import ensure_assessment, get_level, log_assessment, merge_assessments
from grsir.geo.blending import FIT_ROLES, Blend
from grsir.geo.footprints import MosaicInput, Patch
from grsir.geo.mosaic_grid import TILE_SHAPE, build_grid, choose_projection
from grsir.geo.overlaps import (
    Equalization,
    OverlapStatistics,
    describe_equalization,
    describe_overlaps,
    fit_equalization,
)
from grsir.geo.pixels import GridPixels, get_map_body
from grsir.geo.seasons import check_mars_season, is_in_season, merge_seasons
from grsir.io.maps.files import (
    MapSource,
    MapWriter,
    check_map_name,
    compute_lazy_sources,
    list_map_sources,
    open_map,
    open_map_writer,
)
from grsir.io.maps.layout import ESTIMATE, Layer, MapLayout, build_layers
from grsir.io.storage.output import PathLike, check_output

logger = logging.getLogger(__name__)

_MAX_RECORDED_OVERLAPS = 1000  # for each parameter; their number grows as the square of the number of maps


def mosaic(
    maps: MapSource | Iterable[MapSource],
    path: PathLike,
    *,
    crs: Any = None,
    resolution: float | None = None,
    ls: tuple[float, float] | None = None,
    targets: str | Sequence[str] = (),
    body: str | None = None,
    equalize: bool = False,
    overwrite: bool = False,
) -> MapLayout:
    """Combine maps into one file. Nothing is written if a map's valid area would be lost.

    Parameters
    ----------
    maps
        Map files, or Datasets such as `grsir.map_cube` returns, each with a CRS or with latitudes and longitudes.
    path
        The mosaic to write: .tif or .nc.
    crs
        A code, PROJ string, WKT or CRS object. By default the first projected map's, or one that suits the swaths.
    resolution
        The size of a pixel, in the units of the CRS. By default the finest map's.
    ls
        The first and last solar longitude of the maps to use, in degrees.
    targets
        The parameters to combine. By default those that every map has.
    body
        The body that swaths show, such as "Earth", instead of the one that they record.
    equalize
        Remove the offsets between overlapping maps by least squares, and widen their intervals by as much.
    overwrite
        Whether an existing file may be replaced.

    Returns
    -------
    The mosaic's layout. Its ``verdict`` is the worst of the inputs'. Its ``provenance["overlaps"]`` gives the ratio or
    difference between each overlapping pair before any correction, and ``provenance["equalization"]`` the corrections.
    """
    sources = list_map_sources(maps)
    targets = [targets] if isinstance(targets, str) else list(targets)
    check_map_name(path)
    check_output(
        path, overwrite=overwrite, inputs=[source for source, _ in sources if isinstance(source, str | os.PathLike)]
    )
    if resolution is not None and not 0 < resolution < math.inf:
        raise InputError(f"`resolution=` must be a pixel size above zero, got {resolution:g}.")
    with rasterio.Env():
        inputs = _select_inputs(sources, ls, body)
        names, layouts = [item.name for item in inputs], [item.layout for item in inputs]
        layers, terrains = _build_layers(inputs, targets)
        projection = choose_projection(inputs, crs)
        observations = [layout.observation for layout in layouts]
        if projection.body == MARS and ls is None:
            check_mars_season(observations)
        for item in inputs:
            log_assessment(item.name, item.layout)
        grid = build_grid(inputs, projection, resolution)
        settings = {
            "crs": projection.crs.to_string(),
            "resolution": GridPixels(grid, grid.full_window).grid.a,
            "ls": ls,
        }
        layout = replace(
            grid,
            layers=layers,
            observation=merge_seasons(observations),
            provenance=build_provenance(names, settings | {"targets": targets, "body": body, "equalize": equalize}),
            terrains=terrains,
            verdict=merge_assessments(names, layouts),
        )
        with open_map_writer(path, layout, overwrite=overwrite) as writer:
            _write_mosaic(inputs, writer, equalize=equalize)
    return writer.layout


def _write_mosaic(inputs: Sequence[MosaicInput], writer: MapWriter, *, equalize: bool) -> None:
    """Blend and write each tile, and record the overlaps. Equalising needs an earlier pass to measure them."""
    layout, names = writer.layout, [item.name for item in inputs]
    statistics = OverlapStatistics([layer for layer in layout.layers if layer.role == ESTIMATE])
    corrections = _fit_corrections(inputs, layout, statistics) if equalize else {}
    disputed_count = 0
    for window in layout.iter_windows(*TILE_SHAPE):
        tile = GridPixels(layout, window)
        blend = Blend(layout, math.prod(tile.shape))
        for index, patch, estimates in _iter_patches(inputs, tile, layout, None if equalize else statistics):
            blend.add(patch, estimates | {name: fit.apply(index, estimates[name]) for name, fit in corrections.items()})
        writer(window, block := blend.compute_layers().reshape(-1, *tile.shape))
        disputed_count += int(np.count_nonzero(block[-1] > 0))
    for item in inputs:
        item.check_coverage()
    records = {"overlaps": describe_overlaps(statistics, names, _MAX_RECORDED_OVERLAPS)}
    if equalize:
        records["equalization"] = [row for fit in corrections.values() for row in describe_equalization(fit, names)]
    writer.update_metadata(provenance={**layout.provenance, **records})
    if disputed_count:
        logger.info(
            "The maps disagree on the surface in %d pixels: see the layer %s.", disputed_count, layout.names[-1]
        )


def _fit_corrections(
    inputs: Sequence[MosaicInput], layout: MapLayout, statistics: OverlapStatistics
) -> Mapping[str, Equalization]:
    """Fill the `statistics` in one pass over the mosaic, and return the correction of each parameter."""
    for window in layout.iter_windows(*TILE_SHAPE):
        for _ in _iter_patches(inputs, GridPixels(layout, window), layout, statistics):
            pass
    is_trusted = np.array([get_level(item.layout) != "bad" for item in inputs])
    corrections = {layer.name: fit_equalization(statistics, layer, is_trusted) for layer in statistics.parameters}
    for name, correction in corrections.items():
        if correction.groups.any():
            message = "For %s the maps form %d groups that do not overlap. Offsets between those groups remain."
            logger.warning(message, name, correction.groups.max() + 1)
    return corrections


def _iter_patches(
    inputs: Sequence[MosaicInput], tile: GridPixels, layout: MapLayout, statistics: OverlapStatistics | None
) -> Iterator[tuple[int, Patch, dict[str, np.ndarray]]]:
    """Yield each patch of a tile, with its map's index and its estimates, and add it to any `statistics`."""
    indices = [index for index, item in enumerate(inputs) if item.has_overlap(tile)]
    if statistics:
        statistics.start_tile(indices, math.prod(tile.shape))
    for index in indices:
        for patch in inputs[index].iter_patches(tile, verify=True):
            estimates = {name: patch.read_estimates(name) for name in layout.parameters}
            if statistics:
                statistics.add(index, patch, estimates)
            yield index, patch, estimates
    if statistics:
        statistics.finish_tile()


def _select_inputs(
    sources: Sequence[tuple[MapSource, str]], season: tuple[float, float] | None, body: str | None
) -> list[MosaicInput]:
    """Open each distinct map, and keep those in the `season`."""
    distinct = {
        Path(source).resolve() if isinstance(source, str | os.PathLike) else name: (source, name)
        for source, name in sources
    }
    inputs = []
    for source, name in compute_lazy_sources(distinct.values()):
        with open_map(source, name) as reader:
            if is_in_season(name, reader.layout.observation, season):
                map_body = get_map_body(reader, body)
                inputs.append(MosaicInput(source, name, ensure_assessment(reader).layout, map_body))
    if not inputs:
        raise InputError("No map is left to combine. Give some, or widen `ls=`; `grsir.region_stats()` lists their Ls.")
    if len(inputs) < len(distinct):
        logger.info("Using the %d of %d maps that lie in the season.", len(inputs), len(distinct))
    return inputs


def _build_layers(inputs: Sequence[MosaicInput], targets: Sequence[str]) -> tuple[list[Layer], list[str]]:
    """Return the mosaic's layers, and the names of its terrains."""
    terrains = list(dict.fromkeys(name for item in inputs for name in item.layout.terrains))
    if terrains and not all(item.layout.find_layer_name("terrain") for item in inputs):
        logger.warning("Omitting the terrains, which some maps lack.")
        terrains = []
    present = {role for role in FIT_ROLES for item in inputs if item.layout.find_layer_name(role)} | (
        {"terrain"} if terrains else set()
    )
    optional = [role for role in ("misfit", "terrain", "reduced_chi2") if role in present]
    return build_layers(_select_parameters(inputs, targets), ["quality", "count", *optional, "disagreement"]), terrains


def _select_parameters(inputs: Sequence[MosaicInput], targets: Sequence[str]) -> list[Layer]:
    """Return the layers of the `targets`, or of the parameters that all maps have, after checking their units."""
    available = list(dict.fromkeys(name for item in inputs for name in item.layout.parameters))
    shared = [name for name in available if all(name in item.layout.parameters for item in inputs)]
    if not shared or set(targets) - set(shared):
        raise InputError(
            f"Not every map has {' and '.join(targets) or 'the same parameter'}. "
            f"They share: {', '.join(shared) or 'none'}. Combine maps of one parameter."
        )
    if not targets and shared != available:
        logger.warning("Omitting %s, which some maps lack.", ", ".join(sorted(set(available) - set(shared))))
    layers = [inputs[0].layout.get_layer(name) for name in dict.fromkeys(targets or shared)]
    for layer in layers:
        for item in inputs:
            if (units := item.layout.get_layer(layer.name).units) != layer.units:
                raise InputError(
                    f"{layer.name} is in {layer.units} in {inputs[0].name} but in {units} in {item.name}. "
                    "Map the cubes with models that use the same units."
                )
    return layers
