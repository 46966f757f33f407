"""Describing xarray's objects, and the Zarr stores that it opens, as `Variables`."""

import re
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

from grsir.core.errors import InputError
from grsir.io.formats.variables import Variable, Variables, strip_groups


def from_xarray(data: Any) -> Variables:
    """Describe a DataArray, Dataset or DataTree. Packing that xarray has applied is no longer among the attributes."""
    if hasattr(data, "subtree"):
        name, groups = "DataTree", ((node.relative_to(data), node.to_dataset(inherit=False)) for node in data.subtree)
        members = {
            f"{path}/{key}".removeprefix("./"): variable
            for path, group in groups
            for key, variable in group.variables.items()
        }
    elif hasattr(data, "data_vars"):
        name, members = "Dataset", data.variables
    else:
        name = strip_groups(str(data.name or "DataArray"))
        members = {name: data.variable, **data.coords.variables}
    origin = Path(data.encoding.get("source", ""))
    variables = {str(key): _describe_variable(variable) for key, variable in members.items()}
    return Variables(name, "xarray", variables, _to_string_keys(data.attrs), (origin,) if origin.is_file() else ())


def read_zarr(path: Path) -> Variables:
    """Describe a Zarr store, with its values as they are stored."""
    import xarray as xr

    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Object at .* is not recognized")  # such as GDAL's pam.aux.xml
            tree = xr.open_datatree(
                path, engine="zarr", chunks={}, consolidated=False, mask_and_scale=False, decode_times=False
            )
    except (OSError, ValueError, KeyError) as error:
        raise InputError(f"xarray cannot open {path} as Zarr ({error}). Save it again with xarray's to_zarr.") from None
    contents = replace(from_xarray(tree), name=str(path), format="Zarr", files=(path,))
    return _add_gdal_crs(_drop_default_fill(contents) if (path / ".zgroup").is_file() else contents, path)


def _drop_default_fill(contents: Variables) -> Variables:
    """Read 0 as data where it is Zarr 2's default `fill_value`, which xarray reports as a declared _FillValue.

    A cube of packed integers keeps it: there 0 is a customary fill, and would be unpacked to the offset.
    """
    members = dict(contents.members)
    for name, member in contents.members.items():
        is_packed_cube = len(member.dims) > 2 and member.dtype.kind in "iu"
        if member.fill[:1] == [0] and "_FillValue" in member.attrs and not is_packed_cube:
            members[name] = replace(member, attrs={**member.attrs, "_FillValue": ()})
    if all(members[name] is member for name, member in contents.members.items()):
        return contents
    return replace(contents, members=members, notes=("The fill_value 0 is Zarr 2's default, so zeros are data.",))


def _add_gdal_crs(contents: Variables, path: Path) -> Variables:
    """Add the CRS that GDAL records in pam.aux.xml, under the attribute that it uses otherwise."""
    if not (path / "pam.aux.xml").is_file():
        return contents
    members = dict(contents.members)
    for element in ElementTree.parse(path / "pam.aux.xml").iter("Array"):
        name = re.sub(r"^(Sliced view of )?/| \(.*", "", element.get("name", ""))
        if name in members and (wkt := element.findtext("SRS")):
            members[name] = replace(members[name], attrs={"_CRS": {"wkt": wkt}, **members[name].attrs})
    return replace(contents, members=members)


def _to_string_keys(attrs: dict[Any, Any]) -> dict[str, Any]:
    """Xarray lets anything hashable name an attribute or a dimension."""
    return {str(key): value for key, value in attrs.items()}


def _describe_variable(member: Any) -> Variable:
    attrs, packing = _to_string_keys(member.attrs), member.encoding
    on_disk = Variable((), (), np.zeros((), packing.get("dtype", float)), attrs | packing)
    if on_disk.dtype.kind in "iu" and member.dtype.kind == "f":
        attrs["valid_range"] = _compute_unpacked_range(on_disk)
    if "grid_mapping" in packing:  # decode_coords="all" moves it there
        attrs.setdefault("grid_mapping", packing["grid_mapping"])
    array = np.asarray(member.values) if member.ndim < 2 else member
    chunks = member.chunks and tuple(lengths[0] for lengths in member.chunks)
    return Variable(tuple(map(str, member.dims)), member.shape, array, attrs, chunks)


def _compute_unpacked_range(on_disk: Variable) -> np.ndarray:
    """Xarray unpacks values but not their valid range, and does not mask netCDF's default fill."""
    (low, high), attrs, dtype = on_disk.valid_range, on_disk.attrs, on_disk.dtype
    if attrs.get("_FillValue") is None and dtype.itemsize > 1:
        limits = np.iinfo(dtype)
        low, high = (low, min(high, limits.max - 1)) if dtype.kind == "u" else (max(low, limits.min + 2), high)
    return np.sort(np.array([low - 0.5, high + 0.5]) * attrs.get("scale_factor", 1) + attrs.get("add_offset", 0))
