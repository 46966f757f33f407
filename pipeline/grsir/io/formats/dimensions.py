"""Which dimensions of a variable hold its bands, lines and samples."""

import re
from dataclasses import replace

import numpy as np

from grsir.core.errors import InputError, format_list
from grsir.io.formats.variables import UNNAMED, Axes, Variable, Variables
from grsir.io.storage.units import is_wavelength_name

_BAND = re.compile(r"bands?|channels?|spectral|spectels?", re.IGNORECASE)
_LINE = re.compile(r"(pixel_|n)?y|lines?|rows?|lat(itude)?|northing|(down|along)_?track|scan(line)?s?", re.IGNORECASE)
_SAMPLE = re.compile(r"(pixel_|n)?x|samples?|col(umn)?s?|lon(gitude)?|easting|a?cross_?track", re.IGNORECASE)


def _is_band_name(dim: str) -> bool:
    return bool(_BAND.fullmatch(dim) or is_wavelength_name(dim))


def _is_spatial_name(dim: str) -> bool:
    return bool(_LINE.fullmatch(dim) or _SAMPLE.fullmatch(dim))


def get_image_dims(variable: Variable, count: int = 2) -> list[str]:
    """Return the dimensions, without any of length 1 in excess of `count`, such as a single time."""
    dims = list(variable.sizes)
    for dim in sorted(dims, key=_is_band_name):
        if len(dims) > count and variable.sizes[dim] == 1 and not _is_spatial_name(dim):
            dims.remove(dim)
    return dims


def order_image_dims(dims: list[str]) -> tuple[str, str]:
    """Return two dimensions as (line, sample)."""
    if set(dims) <= set(UNNAMED):
        return min(dims), max(dims)
    is_swapped = _SAMPLE.fullmatch(dims[0]) or _LINE.fullmatch(dims[1])
    return (dims[1], dims[0]) if is_swapped else (dims[0], dims[1])


def identify_axes(contents: Variables, name: str) -> tuple[Axes, list[str]]:
    """Return the axes of the cube `name`, and notes on any assumption."""
    dims = get_image_dims(contents.members[name], 3)
    wavelength_dims = {
        dim for key, member in contents.members.items() if is_wavelength_name(key) for dim in member.dims
    }
    band_dims = [dim for dim in dims if dim in wavelength_dims or _is_band_name(dim)]
    if len(band_dims) != 1:
        band_dims = [dim for dim in dims if not _is_spatial_name(dim)]
    if len(band_dims) != 1:
        raise InputError(
            f"{contents.name}: it is not clear which of the dimensions {format_list(dims)} holds the bands. "
            "Name it 'wavelength' or 'band'."
        )
    # Beyond three dimensions, the image is those with spatial names, or else the last two.
    image_dims = [dim for dim in dims if dim != band_dims[0]]
    line, sample = order_image_dims(sorted(sorted(image_dims, key=_is_spatial_name)[-2:], key=dims.index))
    is_named = _LINE.fullmatch(line) or _SAMPLE.fullmatch(sample)
    return (band_dims[0], line, sample), [] if is_named else [f"Lines were taken along {line}, samples along {sample}."]


def assign_dim_names(contents: Variables, name: str, band_count: int) -> Variables:
    """Name the dimensions of plain HDF5 or MATLAB arrays by their lengths, and drop those that do not fit the cube."""
    cube = contents.members[name]
    if set(cube.dims) != set(UNNAMED[:3]):
        return contents
    band_axis = _find_band_axis(contents, name, band_count)
    image_axes = [axis for axis in range(3) if axis != band_axis]
    line_axis, sample_axis = sorted(image_axes, key=cube.dims.__getitem__)
    coordinates = {
        key: "y" if _LINE.fullmatch(key) else "x"
        for key, member in contents.members.items()
        if len(member.dims) == 1 and _is_spatial_name(key)
    }
    lengths = {dim: contents.members[key].shape[0] for key, dim in coordinates.items()}
    line_count, sample_count = cube.shape[line_axis], cube.shape[sample_axis]
    if line_count != sample_count and lengths == {"x": line_count, "y": sample_count}:
        line_axis, sample_axis = sample_axis, line_axis
    names = {band_axis: "band", line_axis: "y", sample_axis: "x"}
    dims_by_shape = {
        tuple(cube.shape[axis] for axis in axes): tuple(names[axis] for axis in axes)
        for axes in (range(3), image_axes, [band_axis], [])
    }
    sizes = {dim: cube.shape[axis] for axis, dim in names.items()}
    members = {}
    for key, member in contents.members.items():
        if key in coordinates and member.shape == (sizes[coordinates[key]],):
            members[key] = replace(member, dims=(coordinates[key],))
        elif is_wavelength_name(key) and member.shape == (sizes["band"], sizes["x"]):
            members[key] = replace(member, dims=("band", "x"))
        elif member.shape in dims_by_shape:
            members[key] = replace(member, dims=dims_by_shape[member.shape])
    return replace(contents, members=members)


def _find_band_axis(contents: Variables, name: str, band_count: int) -> int:
    """Return the axis that a dimension scale names, or else the one that is as long as the list of wavelengths."""
    cube = contents.members[name]
    lengths = {member.shape[0] for key, member in contents.members.items() if is_wavelength_name(key) and member.shape}
    lengths |= {np.size(value) for key, value in cube.attrs.items() if is_wavelength_name(key) and np.ndim(value)}
    axes = [axis for axis, scale in enumerate(cube.attrs.get("DIMENSION_LIST", ())) if _is_band_name(scale)]
    axes = axes or [axis for axis, size in enumerate(cube.shape) if size in ({band_count} if band_count else lengths)]
    if len(axes) == 1:
        return axes[0]
    hint = "Save it with xarray, with a dimension named 'wavelength'"
    raise InputError(
        f"{contents.name}: {name} has the shape {cube.shape}, and no list of wavelengths shows which axis holds the "
        f"bands. {hint if axes else 'Give one with `open_cube(wavelengths=)`'}."
    )
