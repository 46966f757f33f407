"""Cubes among named variables: in netCDF, HDF5, Zarr, FITS and MATLAB files, and in xarray objects."""

import re
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from grsir.core.body import MARS
from grsir.core.cube import Plane
from grsir.core.errors import InputError, format_list
from grsir.io.formats.backplanes import BandPlane, find_backplanes, identify_backplane
from grsir.io.formats.band_stacks import stack_band_variables
from grsir.io.formats.dimensions import assign_dim_names, get_image_dims, identify_axes, order_image_dims
from grsir.io.formats.hdfeos_grid import find_hdfeos_grid
from grsir.io.formats.named_bands import flatten_band_list, read_band_fields
from grsir.io.formats.named_grid import find_grid, find_grid_mapping, parse_grid_mapping
from grsir.io.formats.variables import Axes, Variable, Variables, strip_groups
from grsir.io.storage.raster import Raster

_POSITION_UNITS = {"latitude": r"degrees?_?(north|N)", "longitude": r"degrees?_?(east|E|west|W)"}  # CF 4.1 and 4.2


def describe_cube_variable(contents: Variables, variable: str | None, band_count: int = 0) -> Raster:
    """Describe a cube among `contents`, with the coordinates and angles of its pixels.

    `variable` is its name or path, if there are several. `band_count` is the number of wavelengths that the user gave.
    """
    members = {path: flatten_band_list(path, member) for path, member in contents.members.items()}
    contents = replace(contents, members=members)
    if not _list_cubes(contents):
        contents = stack_band_variables(contents)
    cubes = _list_cubes(contents)
    path = _select_cube(contents, cubes, variable)
    name, group = strip_groups(path), contents.select_group(path, cubes)
    compatible = assign_dim_names(group, name, band_count)
    cube = compatible.members[name]
    axes, notes = identify_axes(compatible, name)
    raster = describe_image_variable(compatible, name, axes)
    geometry = _find_geometry(compatible, axes)
    grid, grid_notes = find_hdfeos_grid(contents, path, raster.shape) or find_grid(compatible, cube, axes[1:])
    if grid is None and {"latitude", "longitude"} <= set(geometry):
        grid_notes = ()  # a swath needs no grid
    # PSUP documents its Reflectance as I/F over the cosine of the incidence. Elsewhere the word can mean either.
    is_psup = name == "Reflectance" and set(axes[1:]) in ({"pixel_x", "pixel_y"}, {"latitude", "longitude"})
    if is_psup and not re.search(r"i/f|iof", raster.statement, re.IGNORECASE):
        raster = replace(raster, statement="reflectance factor")
        notes.append("The layout is PSUP's, so the values were taken as I/F over the cosine of the incidence.")
    if cube.has_packed_range:
        notes.append(f"The valid range of {name} was ignored: it is in packed integers, but the values are unpacked.")
    if unused := _list_unused_backplanes(group, geometry):
        notes.append(f"{format_list(unused)} was not used: it has neither one value nor the shape of the image.")
    return replace(
        raster,
        **read_band_fields(compatible, cube, axes),
        grid=grid,
        geometry=geometry,
        keywords=_collect_keywords(group, cube),
        notes=(*contents.notes, *grid_notes, *notes),
        datum=_collect_datum_text(compatible, cube),
        default_body=MARS if is_psup else None,
    )


def find_cube_axes(contents: Variables, variable: str | None = None) -> tuple[str, tuple[str, str, str], list[str]]:
    """Return the path of a variable of three or more dimensions, its (band, line, sample), and its other dimensions."""
    cubes = [path for path, member in contents.members.items() if len(member.dims) >= 3]
    if not cubes:
        contents = stack_band_variables(contents)
        cubes = _list_cubes(contents)
    path = _select_cube(contents, cubes, variable)
    (band, line, sample), _ = identify_axes(contents.select_group(path, cubes), strip_groups(path))
    other_dims = [dim for dim in contents.members[path].dims if dim not in (band, line, sample)]
    return path, (str(band), line, sample), other_dims


def list_layers(contents: Variables) -> list[Raster]:
    """Describe each single image among `contents` under its own name, and each stack whose layers have names."""
    texts = [member for member in contents.members.values() if member.dtype.kind in "OUST" and len(member.dims) == 1]
    labels = {member.dims[0]: member.values for member in texts if member.values is not None}
    layers = []
    for path, member in contents.members.items():
        dims = get_image_dims(member)
        band = next((dim for dim in dims if len(labels.get(dim, ())) == member.sizes[dim]), None)
        image_dims = [dim for dim in dims if dim != band]
        if len(image_dims) == 2 and member.is_numeric:
            axes = band, *order_image_dims(image_dims)
            names = tuple(map(str, labels[band])) if band else (_get_label(path, member),)
            grid, _ = find_grid(contents, member, axes[1:])
            layer = describe_image_variable(contents, path, axes)
            layers.append(replace(layer, band_names=names, grid=grid, datum=_collect_datum_text(contents, member)))
    if not layers:
        raise InputError(f"{contents.name} holds no variable of two dimensions. Give an image of the cube's size.")
    return layers


def describe_image_variable(contents: Variables, name: str, axes: Axes) -> Raster:
    """Describe the values of the variable `name` as an image with these `axes`, with no bands and no grid."""
    variable = contents.members[name]
    titles = (str(variable.attrs.get(key, "")) for key in ("quantity", "long_name", "units"))
    scale, offset = variable.packing
    return Raster(
        contents.name,
        contents.format,
        variable.get_shape(axes),
        variable.dtype,
        variable.open_source(axes, contents.files[0] if contents.files else None),
        files=contents.files,
        scale=scale,
        offset=offset,
        fill=variable.fill,
        statement=" ".join([strip_groups(name), *titles]),
        unit=str(variable.attrs.get("units", "")),
    )


def _list_cubes(contents: Variables) -> list[str]:
    return [path for path, member in contents.members.items() if len(get_image_dims(member, 3)) == 3]


def _select_cube(contents: Variables, cubes: list[str], variable: str | None) -> str:
    """Return the path of the only cube, or of the one that `variable` names by its path or the end of it."""
    if not cubes:
        raise InputError(
            f"{contents.name} holds no variable of three dimensions, so it is not a cube. Save the cube as one "
            "variable, or its bands as images that are named by wavelength, such as rho_950 and rho_960."
        )
    if variable is None and len(cubes) == 1:
        return cubes[0]
    if variable and variable.strip("/") in cubes:
        return variable.strip("/")
    for requested in [variable.strip("/")] if variable else contents.default_cube_names:
        if matches := [path for path in cubes if f"/{path}".lower().endswith(f"/{requested}".lower())]:
            break
    if len(matches) != 1:
        problem = f"no cube named {variable!r}" if variable and not matches else "several cubes"
        choices = format_list(matches or cubes)
        raise InputError(f"{contents.name} holds {problem}. Choose with `variable=` from: {choices}.")
    return matches[0]


def _get_label(path: str, variable: Variable) -> str:
    """Return the name that identifies a backplane. A CF standard name or unit overrides the variable's own name."""
    name, units = strip_groups(path), str(variable.attrs.get("units"))
    declared = [kind for kind, pattern in _POSITION_UNITS.items() if re.fullmatch(pattern, units)]
    for label in (str(variable.attrs.get("standard_name", "")), *declared):
        if kind := identify_backplane(label):
            return name if kind == identify_backplane(name) else label
    return name


def _find_geometry(contents: Variables, axes: Axes) -> dict[str, Plane]:
    """Return the coordinates and angles that are given for each pixel, each line or each sample."""
    _, line, sample = axes
    keys_by_label: dict[str, str] = {}
    # Shorter names go first ("lat" before "lat_corner"), and relabelled variables last ("subsolar_lat").
    for key in sorted(contents.members, key=lambda key: (_get_label(key, contents.members[key]) != key, len(key))):
        member = contents.members[key]
        if member.is_numeric and set(get_image_dims(member)) in ({line, sample}, {line}, {sample}):
            keys_by_label.setdefault(_get_label(key, member), key)
    geometry: dict[str, Plane] = {}
    for kind, label in find_backplanes(keys_by_label).items():
        image = describe_image_variable(contents, keys_by_label[label], (None, line, sample))
        geometry[kind] = BandPlane.from_raster(replace(image, band_names=(label,)))
    return geometry


def _list_unused_backplanes(contents: Variables, geometry: dict[str, Plane]) -> list[str]:
    """Return the arrays of a coordinate or angle that `geometry` lacks, such as those on a grid of tie points."""
    return [
        key
        for key, member in contents.members.items()
        if member.is_numeric and member.value is None
        if identify_backplane(_get_label(key, member)) not in (None, *geometry)
    ]


def _collect_keywords(contents: Variables, cube: Variable) -> dict[str, Any]:
    """Return the attributes and the scalar variables. A number with a unit is text, such as "1.05 <radian>"."""
    attrs = {**contents.attrs, **cube.attrs}
    keywords = {key: _attach_unit(value, attrs.get(f"{key}_units")) for key, value in attrs.items()}
    for key, member in contents.members.items():
        if member.value is not None:
            keywords[_get_label(key, member)] = _decode_scalar(member)
    return keywords


def _attach_unit(value: Any, unit: Any) -> Any:
    return f"{value} <{unit}>" if isinstance(unit, str) and isinstance(value, int | float | np.number) else value


def _decode_scalar(variable: Variable) -> Any:
    """Return a single value. A time such as "3 days since 2004-01-01" becomes its date, or None if it has none."""
    units = variable.attrs.get("units")
    if " since " not in str(units):
        return _attach_unit(variable.value, units)
    from netCDF4 import num2date

    # Months have a length only in the calendar of 360 days.
    for calendar in (variable.attrs.get("calendar", "standard"), "360_day"):
        with suppress(ValueError, OverflowError, TypeError, AttributeError):
            return np.asarray(num2date([variable.value], str(units), calendar))[0].isoformat()
    return None


def _collect_datum_text(contents: Variables, variable: Variable) -> str:
    """Join the attributes that may name the datum of a file's latitudes and longitudes."""
    mapping = find_grid_mapping(contents, variable)
    texts = [text for key, text in contents.attrs.items() if re.search("crs|spatial_ref|datum", key, re.IGNORECASE)]
    for path, member in contents.members.items():
        if identify_backplane(_get_label(path, member)) == "latitude":
            texts += member.attrs.values()
    return " ".join(map(str, [parse_grid_mapping(mapping), *mapping.values(), *texts]))
