"""A map as a lazy xarray Dataset."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any
from uuid import uuid4

import dask.array
import numpy as np
import xarray as xr

from grsir.apply.planning import check_map_options, plan_map
from grsir.apply.tiles import Plan
from grsir.core.cube import GEOMETRY, Window
from grsir.core.errors import InputError
from grsir.io.formats.datasets import from_xarray
from grsir.io.formats.named_axes import find_cube_axes
from grsir.io.maps.cf import to_dataset
from grsir.io.storage.output import PathLike
from grsir.model.model import Model
from grsir.model.storage import load_model


def map_cube(
    model: Model | PathLike,
    cube: Any,
    *,
    targets: str | Sequence[str] | None = None,
    keep_flagged: bool = False,
    window: Window | None = None,
    mask: Any = None,
    tile: tuple[int, int] | None = None,
    **reading: Any,
) -> xr.Dataset:
    """Map a cube lazily. Nothing but a small sample of it is read until the result is computed.

    Parameters
    ----------
    model
        A `Model`, or the path of one.
    cube, reading
        Whatever `open_cube` takes: a path, xarray object, array or OMEGAdata, and the metadata that it lacks. An xarray
        object may have further dimensions, such as time, and so may a DataArray given as `mask` or as an angle.
    targets
        The parameters to map. By default, all of them.
    keep_flagged
        Keep the values of out-of-distribution, out-of-range and poorly fitted pixels, which are otherwise NaN.
    window
        A pair of slices, of the lines and of the samples to map.
    mask
        A raster or an array of the cube's size, which is not zero at the pixels to map.
    tile
        The lines and samples of each dask chunk. It does not change the values.

    Returns
    -------
    A Dataset of dask arrays: NAME, NAME_low and NAME_high for each target, ``quality``, and the map's other layers.
    The map of an xarray object has its dimensions and coordinates, less the bands. Any other is on (y, x).
    """
    check_map_options("map_cube", reading)
    model = load_model(model)
    options = {
        "targets": targets,
        "keep_flagged": keep_flagged,
        "window": window,
        "mask": mask,
        "tile": tile,
        **reading,
    }
    if isinstance(cube, xr.DataArray | xr.Dataset):
        return _map_labelled_cube(model, cube, options)
    plan = plan_map(model, cube, options)
    return to_dataset(plan.layout, _build_array(plan))


def _map_labelled_cube(model: Model, cube: xr.DataArray | xr.Dataset, options: Mapping[str, Any]) -> xr.Dataset:
    """Map each three-dimensional slice of `cube`, and label the result as `cube` is labelled."""
    _, (_, *image_names), extra_names = find_cube_axes(from_xarray(cube), options.get("variable"))
    dims_by_name = {str(dim): dim for dim in cube.dims}  # xarray allows any hashable name
    image_dims, extra_dims = ([dims_by_name[name] for name in names] for names in (image_names, extra_names))
    extra_shape = tuple(cube.sizes[dim] for dim in extra_dims)
    if 0 in extra_shape:
        raise InputError(
            f"The cube's dimension {extra_dims[extra_shape.index(0)]!r} has length 0, so there is nothing to map."
        )
    plans = []
    for index in np.ndindex(extra_shape):
        indexers = dict(zip(extra_dims, index, strict=True))
        plans.append(plan_map(model, cube.isel(indexers), _select_slice(options, indexers)))
    array = dask.array.stack([_build_array(plan) for plan in plans], axis=1)
    array = array.reshape(len(array), *extra_shape, *array.shape[2:])

    layout, dims = plans[0].layout, [*extra_dims, *image_dims]
    if len(plans) > 1:  # metadata that differs between the slices, such as the time, does not describe the whole map
        common = {
            key: value
            for key, value in layout.observation.items()
            if all(plan.layout.observation.get(key) == value for plan in plans)
        }
        layout = replace(layout, observation=common)
    selection = cube.isel(dict(zip(image_dims, options["window"] or (), strict=False)))
    coords = {name: coord.variable for name, coord in selection.coords.items() if set(coord.dims) <= set(dims)}
    # A dimension that is named latitude or longitude replaces the layer of that name.
    indices = [
        index for index, layer in enumerate(layout.layers) if layer.name not in dims or layer.role not in GEOMETRY
    ]
    if len(indices) < len(layout.layers):
        layout, array = replace(layout, layers=[layout.layers[index] for index in indices]), array[indices]
    return to_dataset(layout, array, dims, coords)


def _select_slice(value: Any, indexers: Mapping[Any, int]) -> Any:
    """Index every xarray object in `value`, which may be a nested mapping, along those of its dimensions."""
    if isinstance(value, xr.DataArray | xr.Dataset):
        selected = value.isel(indexers, missing_dims="ignore")
        return selected.item() if isinstance(selected, xr.DataArray) and value.ndim and not selected.ndim else selected
    if isinstance(value, Mapping):
        return {key: _select_slice(item, indexers) for key, item in value.items()}
    return value


def _build_array(plan: Plan) -> dask.array.Array:
    """Return the map as (layer, line, sample), with one task for each tile."""
    name = f"map-{uuid4().hex}"
    graph: dict[Any, Any] = {f"plan-{name}": plan}  # under its own key, so that it is sent to a cluster once
    for row, windows in enumerate(plan.rows):
        graph |= {(name, 0, row, column): (Plan.tile, f"plan-{name}", window) for column, window in enumerate(windows)}
    heights = tuple(lines.stop - lines.start for (lines, _), *_ in plan.rows)
    widths = tuple(samples.stop - samples.start for _, samples in plan.rows[0])
    return dask.array.Array(graph, name, ((len(plan.layout.layers),), heights, widths), dtype="float32")
