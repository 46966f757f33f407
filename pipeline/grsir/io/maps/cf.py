"""A map's description in the CF conventions, shared by netCDF files and xarray Datasets."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np

from grsir.core.errors import InputError
from grsir.core.flags import FLAG_MEANINGS, POOR_FIT
from grsir.io.maps.layout import POSITION_UNITS, Layer, MapLayout

if TYPE_CHECKING:
    import xarray as xr

DIMENSIONS = ("y", "x")
GRID_MAPPING = "spatial_ref"
# Global attributes: the names of the line and sample dimensions, if they are not y and x.
DIMENSION_KEYS = "line_dimension", "sample_dimension"
# Attributes of the grid mapping: the first value and step of the coordinate along each of those dimensions, if it is
# the input cube's and not the grid's own. Its units may then differ from those of the CRS.
SPACING_KEYS = "line_coordinate_spacing", "sample_coordinate_spacing"
_ANGLE_STANDARD_NAMES = {"incidence": "solar_zenith_angle", "emergence": "sensor_zenith_angle"}

Variable = tuple[tuple[str, ...], Any, dict[str, Any]]


def get_stored_type(layer: Layer) -> type[np.generic]:
    """Return the data type of a layer's variable."""
    return np.uint8 if layer.role == "quality" else np.float32


def build_global_attributes(layout: MapLayout) -> dict[str, str]:
    """Return the map's attributes. It declares CF unless its grid is rotated or has a projection that CF lacks."""
    grid = build_grid_variables(layout)
    is_cf_grid = not grid or ("x" in grid and "grid_mapping_name" in grid[GRID_MAPPING][2])
    description = {"title": f"Map of {', '.join(layout.parameters)}", "history": "Made by grsir: see provenance"}
    return ({"Conventions": "CF-1.9"} if is_cf_grid else {}) | description | layout.tags


def build_layer_attributes(layout: MapLayout, layer: Layer) -> dict[str, Any]:
    """Return the attributes of one layer's variable."""
    name = layer.name
    if name in {*DIMENSIONS, GRID_MAPPING} or "/" in name:
        raise InputError(f"A netCDF map cannot have a layer named {name!r}. Rename the parameter, or write a .tif.")
    attributes: dict[str, Any] = {"long_name": name, "units": layer.units, "scale": layer.scale, **layer.tags}
    if layer.role in POSITION_UNITS:
        return attributes | {"standard_name": layer.role, "units": POSITION_UNITS[layer.role]}
    if layer.role in _ANGLE_STANDARD_NAMES:
        attributes["standard_name"] = _ANGLE_STANDARD_NAMES[layer.role]
    if layer.role == "quality":
        # Only a map that has a goodness of fit can have its flag.
        bits = [bit for bit in FLAG_MEANINGS if bit != POOR_FIT or layout.find_layer_name("reduced_chi2")]
        attributes["flag_masks"] = np.array(bits, np.uint8)
        attributes["flag_meanings"] = _format_flag_meanings(FLAG_MEANINGS[bit] for bit in bits)
    if layer.role == "reduced_chi2":
        attributes["comment"] = "Reduced chi-square of the spectrum against the forward model at the estimates"
    if layer.role == "terrain":
        attributes["flag_values"] = np.arange(1, len(layout.terrains) + 1, dtype=np.float32)
        attributes["flag_meanings"] = _format_flag_meanings(layout.terrains)
    if bounds := layout.get_interval_names(name):
        attributes["ancillary_variables"] = " ".join(filter(None, [*bounds, layout.find_layer_name("quality")]))
    return attributes | ({"grid_mapping": GRID_MAPPING} if layout.grid else {})


def _format_flag_meanings(meanings: Iterable[str]) -> str:
    return " ".join(meaning.replace(" ", "_") for meaning in meanings)


def list_position_layers(layout: MapLayout) -> list[str]:
    """Return the names of the layers that CF counts as coordinates."""
    return [layer.name for layer in layout.layers if layer.role in POSITION_UNITS]


def build_grid_variables(layout: MapLayout) -> dict[str, Variable]:
    """Return the grid mapping and, unless the grid is rotated, the coordinates of the pixels' centres."""
    if layout.grid is None:
        return {}
    transform, wkt = layout.grid.transform, layout.grid.crs_wkt
    mapping = {"long_name": "grid", "GeoTransform": " ".join(repr(float(term)) for term in transform.to_gdal())}
    projection, x, y = _build_crs_attributes(wkt) if wkt else ({}, {}, {})
    variables: dict[str, Variable] = {GRID_MAPPING: ((), np.int32(0), mapping | projection)}
    if transform.b == transform.d == 0:
        variables["x"] = (("x",), transform.c + transform.a * (np.arange(layout.samples) + 0.5), x | {"axis": "X"})
        variables["y"] = (("y",), transform.f + transform.e * (np.arange(layout.lines) + 0.5), y | {"axis": "Y"})
    return variables


@lru_cache(maxsize=8)
def _build_crs_attributes(wkt: str) -> list[dict[str, Any]]:
    """Return the attributes of the grid mapping (with its CF appendix F name and parameters, if any), x and y."""
    import pyproj  # slow to import, and a GeoTIFF is written without it

    # pyproj knows the spherical forms of some methods only under their general names.
    crs = pyproj.CRS(wkt)
    definition = crs.to_json_dict()
    if method := definition.get("conversion", {}).get("method"):
        definition["conversion"]["method"] = {"name": method["name"].removesuffix(" (Spherical)")}
    attributes = pyproj.CRS.from_json_dict(definition).to_cf() | {"crs_wkt": wkt, "spatial_ref": wkt}
    name = attributes.get("grid_mapping_name")
    if name == "polar_stereographic" and "standard_parallel" in attributes:  # pyproj leaves out which pole
        attributes["latitude_of_projection_origin"] = np.copysign(90, attributes["standard_parallel"])
    if name == "mercator" and "scale_factor_at_projection_origin" in attributes:  # CF takes only one of the two
        attributes.pop("standard_parallel", None)
    metres = crs.axis_info[0].unit_conversion_factor
    axes = {f"projection_{axis}_coordinate": "m" if metres == 1 else f"{metres} m" for axis in "xy"}
    if crs.is_geographic:
        axes = {name: POSITION_UNITS[name] for name in ("longitude", "latitude")}
    return [attributes, *({"standard_name": name, "units": units} for name, units in axes.items())]


def to_dataset(
    layout: MapLayout, array: Any, dims: Sequence[Hashable] = DIMENSIONS, coords: Mapping[Any, Any] | None = None
) -> xr.Dataset:
    """Label a NumPy or dask array indexed (layer, *dims). A dask array stays lazy.

    Parameters
    ----------
    dims
        The names of any further dimensions, such as time, and then those of the lines and the samples.
    coords
        The input's coordinates, which replace the grid's. One with the name of a layer or of the grid mapping is
        dropped.
    """
    import xarray as xr

    image_dims = dict(zip(DIMENSIONS, dims[-2:], strict=True))
    reserved = {*layout.names, *([GRID_MAPPING] if layout.grid else [])}
    coords = {name: values for name, values in (coords or {}).items() if name not in reserved}
    layers = {}
    for index, layer in enumerate(layout.layers):
        values = array[index].astype(get_stored_type(layer), copy=False)
        attributes = build_layer_attributes(layout, layer)
        if layer.name in dims:
            raise InputError(f"The map has both a layer and a dimension named {layer.name!r}. Rename the dimension.")
        layers[layer.name] = tuple(dims), values, attributes
    grid = {
        image_dims.get(name, name): (tuple(image_dims[axis] for axis in axes), values, attributes)
        for name, (axes, values, attributes) in build_grid_variables(layout).items()
    }
    dataset = xr.Dataset(layers, grid | coords, build_global_attributes(layout))
    if tuple(dims[-2:]) != DIMENSIONS:
        dataset.attrs |= dict(zip(DIMENSION_KEYS, map(str, dims[-2:]), strict=True))
    for key, dim in zip(SPACING_KEYS, dims[-2:], strict=True):
        if layout.grid and dim in coords and dataset[dim].dtype.kind in "iuf":
            dataset[GRID_MAPPING].attrs[key] = np.array(measure_spacing(dataset[dim].to_numpy()))
    return dataset.set_coords(list_position_layers(layout))


def measure_spacing(values: np.ndarray) -> tuple[float, float]:
    """Return the first of some evenly spaced `values`, and their step."""
    first, last = float(values[0]), float(values[-1])
    return first, (last - first) / (values.size - 1) if last != first else 1.0
