"""Mapping one cube to a file."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from grsir.apply.planning import check_map_options, plan_map
from grsir.apply.runners import Store, open_runner
from grsir.apply.summary import Summary
from grsir.core.cube import ANGLES, Window
from grsir.core.errors import format_list
from grsir.core.progress import track_progress
from grsir.io.inputs import iter_input_files
from grsir.io.maps.files import check_map_name, open_map_writer
from grsir.io.maps.layout import MapLayout
from grsir.io.storage.output import Overwrite, PathLike, check_output
from grsir.model.model import Model
from grsir.model.storage import load_model

logger = logging.getLogger(__name__)

Progress = Callable[[float], None]
"""Takes the fraction of one cube that has just been mapped."""
Fill = Callable[[Store], None]
"""Passes every tile of a map to a `Store`."""


def write_map(
    model: Model | PathLike,
    cube: Any,
    path: PathLike,
    *,
    overwrite: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
    progress: Progress | None = None,
    **options: Any,
) -> dict[str, Any]:
    """Map a cube to a file, tile by tile, so that memory does not grow with the cube.

    Parameters
    ----------
    model
        A `Model`, or the path of one.
    cube
        Whatever `open_cube` takes.
    path
        The map to write: GeoTIFF (.tif) or netCDF (.nc).
    overwrite
        Replace an existing map. An input is never replaced.
    workers
        The number of threads. By default, one for each core.
    scheduler
        The address of a dask.distributed scheduler, to use instead of local threads.
    progress
        A callback that receives each finished tile's fraction of the cube.
    options
        Those of `map_cube`.

    Returns
    -------
    The names of the ``cube`` and the ``map``; the count of pixels in all, with each flag and of each terrain; and the
    ``verdict``, which the map also stores.
    """
    check_map_options("write_map", options)
    check_map_name(path)
    trained = load_model(model)
    plan = plan_map(trained, cube, options)
    name = plan.cube.name
    check_output(path, overwrite=overwrite, inputs=iter_input_files(model, cube, plan.cube, options))
    with open_runner(workers, scheduler) as runner, report_progress(f"Mapping {name}", 1, progress) as advance:
        return write_tiles(trained, name, plan.layout, partial(runner, plan), path, advance, overwrite)


@contextmanager
def report_progress(label: str, cube_count: int, progress: Progress | None) -> Iterator[Progress]:
    """Yield a function that passes each finished fraction of a cube to both the log and the caller's `progress`."""
    with track_progress(label, cube_count) as advance_log:

        def advance(fraction: float) -> None:
            advance_log(fraction)
            if progress is not None:
                progress(fraction)

        yield advance


def write_tiles(
    model: Model,
    cube_name: str,
    layout: MapLayout,
    fill: Fill,
    path: PathLike,
    progress: Progress,
    overwrite: Overwrite,
) -> dict[str, Any]:
    """Write the tiles that `fill` produces and then their verdict, and return the record that `write_map` does."""
    settings = layout.provenance["settings"]
    if missing_um := settings["bridged_um"]:
        logger.info(
            "%s lacks the bands at %s um. They are imputed from the others.", cube_name, format_list(missing_um)
        )
    if saturated_um := settings.get("saturated_um"):
        logger.info("%s has saturated values at %s um. They count as missing.", cube_name, format_list(saturated_um))
    summary = Summary(model, model.get_target_indices(settings["targets"]), settings)
    constant_angles = {name: settings[name] for name in ANGLES if name in settings}
    angle_indices = {layer.role: index for index, layer in enumerate(layout.layers) if layer.role in ANGLES}
    with open_map_writer(path, layout, overwrite=overwrite) as write:

        def store(window: Window, block: np.ndarray) -> None:
            write(window, block)
            angles = constant_angles | {name: block[index] for name, index in angle_indices.items()}
            summary.add(dict(zip(layout.names, block, strict=True)), angles)
            progress(block[0].size / (layout.lines * layout.samples))

        fill(store)
        write.set_verdict(summary.assess().to_record())
    return {"cube": cube_name, "map": str(path), **summary.report(cube_name)}
