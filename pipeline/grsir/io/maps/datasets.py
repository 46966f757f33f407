"""Reading maps from xarray Datasets."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from grsir.core.cube import Grid, Window
from grsir.core.errors import InputError
from grsir.io.maps import cf
from grsir.io.maps.layout import MapLayout, Read, parse_layout

if TYPE_CHECKING:
    import xarray as xr

_INDEX_TOLERANCE = 0.01  # pixels; coordinates that were stored as float32 are rounded


def iter_dataset_slices(dataset: xr.Dataset, name: str) -> Iterator[tuple[xr.Dataset, str]]:
    """Yield the two-dimensional maps of a Dataset, each with a name that gives its further coordinates."""
    layers = _find_layers(dataset, name)
    further_dims = _list_further_dims(dataset, layers)
    for indices in np.ndindex(*(dataset.sizes[dim] for dim in further_dims)):
        part = dataset.isel(dict(zip(further_dims, indices, strict=True)))
        labels = [f"{dim}={dataset[dim].to_index()[index]}" for dim, index in zip(further_dims, indices, strict=True)]
        yield part, f"{name} ({', '.join(labels)})" if labels else name


def make_dataset_reader(dataset: xr.Dataset, name: str) -> tuple[MapLayout, Read]:
    """Return the layout of a two-dimensional map and a function that reads it: the inverse of `cf.to_dataset`."""
    layers = _find_layers(dataset, name)
    if further_dims := _list_further_dims(dataset, layers):
        if any(dataset.sizes[dim] != 1 for dim in further_dims):
            raise InputError(
                f"{name} holds several maps, along {', '.join(map(str, further_dims))}. "
                f"Select one, as in dataset.isel({further_dims[0]}=0)."
            )
        dataset = dataset.squeeze(further_dims)
    dims = _get_image_dims(dataset)
    shape = dataset.sizes[dims[0]], dataset.sizes[dims[1]]
    layout = parse_layout(shape, layers, _parse_grid(dataset, name), dataset.attrs)

    is_lazy = any(variable.chunks for variable in dataset.variables.values())
    cached, cached_window = dataset, None

    def read(layer: str, window: Window) -> np.ndarray:
        nonlocal cached, cached_window
        if window != cached_window:
            cached, cached_window = dataset.isel(dict(zip(dims, window, strict=True))), window
            if is_lazy:  # all layers come from one pass over the cube, so compute them together
                cached = cached.compute()
        return cached.variables[layer].transpose(*dims).to_numpy().astype(np.float32)

    return layout, read


def _get_image_dims(dataset: xr.Dataset) -> tuple[str, str]:
    """Return the names of the line and sample dimensions."""
    line_dim, sample_dim = (dataset.attrs.get(key, axis) for key, axis in zip(cf.DIMENSION_KEYS, "yx", strict=True))
    if {line_dim, sample_dim} <= set(dataset.dims):
        return line_dim, sample_dim
    for variable in dataset.variables.values():  # the user has renamed them
        if "role" in variable.attrs and variable.ndim == 2:
            return str(variable.dims[0]), str(variable.dims[1])
    return cf.DIMENSIONS


def _find_layers(dataset: xr.Dataset, name: str) -> dict[str, Mapping[str, Any]]:
    """Return the attributes of each layer. The input's coordinates and a cube's spectra are not layers."""
    if not hasattr(dataset, "data_vars"):
        raise InputError(f"A map must be a path or an xarray Dataset, got {type(dataset).__name__}.")
    image_dims = set(_get_image_dims(dataset))
    images = {str(key): variable for key, variable in dataset.variables.items() if image_dims <= set(variable.dims)}
    layers: dict[str, Mapping[str, Any]] = {
        key: variable.attrs
        for key, variable in images.items()
        if "role" in variable.attrs
        or (variable.ndim == 2 and (key in dataset.data_vars or key in ("latitude", "longitude")))
    }
    if not layers:
        raise InputError(f"{name} has no layers on (y, x), so is not a map. Map a cube with `grsir.write_map()` first.")
    return layers


def _list_further_dims(dataset: xr.Dataset, layers: Mapping[str, Any]) -> list[Hashable]:
    dims = dict.fromkeys(dim for name in layers for dim in dataset.variables[name].dims)
    return [dim for dim in dims if dim not in _get_image_dims(dataset)]


def _parse_grid(dataset: xr.Dataset, name: str) -> Grid | None:
    """Return the stored grid, adjusted for any cropping or subsampling of the Dataset since it was made."""
    if cf.GRID_MAPPING not in dataset.variables:
        return None
    from affine import Affine

    mapping = dataset[cf.GRID_MAPPING].attrs
    transform = Affine.from_gdal(*map(float, mapping.get("GeoTransform", "0 1 0 0 0 1").split()))
    grid_spacings = (transform.f + transform.e / 2, transform.e), (transform.c + transform.a / 2, transform.a)
    selections = []  # for lines and for samples: the offset and the step, in the original pixels
    for dim, key, grid_spacing in zip(_get_image_dims(dataset), cf.SPACING_KEYS, grid_spacings, strict=True):
        if dim in dataset.coords and dataset[dim].dtype.kind in "iuf" and (key in mapping or transform.is_rectilinear):
            first, step = mapping.get(key, grid_spacing)
            selections.append(_find_selection((dataset[dim].to_numpy() - first) / step, dim, name))
        else:
            selections.append((0.0, 1.0))
    (line_offset, line_step), (sample_offset, sample_step) = selections
    a, b, c, d, e, f = Grid(transform, None).shift_origin(line_offset, sample_offset).transform[:6]
    return Grid(Affine(a * sample_step, b * line_step, c, d * sample_step, e * line_step, f), mapping.get("crs_wkt"))


def _find_selection(indices: np.ndarray, dim: str, name: str) -> tuple[float, float]:
    """Return the first pixel's edge and the step, from the `indices` that the remaining pixels had originally."""
    if np.abs(indices - indices.round()).max() < _INDEX_TOLERANCE:
        indices = indices.round()  # so the stored transform, which is exact, is kept
    first, step = cf.measure_spacing(indices)
    if np.abs(indices - (first + step * np.arange(indices.size))).max() > 0.5 * abs(step):
        raise InputError(f"The coordinate {dim!r} of {name} is not evenly spaced. Select pixels with slices only.")
    return first + (1 - step) / 2, step
