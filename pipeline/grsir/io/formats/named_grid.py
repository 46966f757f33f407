"""The map grid of a named variable, from its coordinates and its CF grid mapping."""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
from affine import Affine

from grsir.core.cube import Grid
from grsir.io.formats.variables import Variable, Variables, strip_groups

_METRES_PER_UNIT = {"km|kilomet(er|re)s?": 1000.0, "m|met(er|re)s?": 1.0}
# Outside CF, a CRS is an attribute in any form that PROJ reads: WKT, "EPSG:32611", a number or a PROJ string.
_CRS_KEYS = (
    "proj:wkt2",
    "proj:code",
    "proj:epsg",
    "esri_pe_string",
    "epsg_code",
    "epsg",
    "proj4",
    "proj4_string",
    "crs",
)
_DATUM_KEYS = ("horizontal_datum_name", "reference_ellipsoid_name", "geographic_crs_name")


def find_grid(contents: Variables, variable: Variable, dims: tuple[str, str]) -> tuple[Grid | None, tuple[str, ...]]:
    """Return the grid of a `variable` on the (line, sample) `dims`, and notes on any georeferencing not used."""
    mapping = find_grid_mapping(contents, variable, dims)
    y, x = (_find_coordinate(contents, dim, axis) for dim, axis in zip(dims, "yx", strict=True))
    metres = _get_coordinate_unit(x)
    wkt = parse_grid_mapping(mapping, metres or 1)
    if wkt and metres and re.match("GEO[GD]CR?S", wkt):
        wkt = None  # the datum of the latitudes and longitudes, and not the CRS of these coordinates
    terms = " ".join(map(str, np.ravel(mapping.get("GeoTransform", ())))).split()  # text, or numbers
    declared = Affine.from_gdal(*map(float, terms)) if len(terms) == 6 else None
    if x is None or y is None or (declared and not declared.is_rectilinear):
        transform, problem = declared, "The file has a CRS but no coordinates" if mapping else ""
    else:  # coordinates follow a slice or a flip, whereas the declared transform does not
        factor = metres / _get_crs_unit(wkt) if metres and wkt else 1
        transform = _from_centres(np.asarray(x.values) * factor, np.asarray(y.values) * factor, declared)
        problem = "The coordinates are not evenly spaced" if mapping or min(*x.shape, *y.shape) > 1 else ""
    if transform is None:
        return None, (f"{problem}, so the map has no grid.",) if problem else ()
    if not wkt and (np.abs(transform[:6]) <= 1).all() and abs(transform.determinant) == 1:
        return None, ()  # pixel numbers
    note = "The file gives no CRS with the size of its body, so the grid is kept without one."
    if mapping and not wkt:
        note = "The grid mapping was not used: it is incomplete or lacks the body's radius, so the grid has no CRS."
    return Grid(transform, wkt), () if wkt else (note,)


def _find_coordinate(contents: Variables, dim: str, axis: str) -> Variable | None:
    """Return the variable that is named after `dim`, or else one along it that is declared or named as the `axis`."""
    names = (dim, f"projection_{axis}_coordinate", axis, {"x": "easting", "y": "northing"}[axis])
    lists = {key: member for key, member in contents.members.items() if member.dims == (dim,) and member.is_numeric}
    aliases = {str(member.attrs.get("standard_name")): member for member in lists.values()} | lists
    return next((aliases[name] for name in names if name in aliases), None)


def find_grid_mapping(contents: Variables, variable: Variable, dims: tuple[str, ...] = ()) -> Mapping[str, Any]:
    """Return the attributes of the CF grid mapping of `variable`, or the CRS that other conventions give."""
    text = str(variable.attrs.get("grid_mapping", ""))
    # The extended form (CF 5.6) lists each mapping's coordinates: "osgb: x y wgs84: lat lon".
    entries = re.findall(r"(\S+):((?:\s+[^\s:]+(?!\S))*)", text)
    entries.sort(key=lambda entry: not set(entry[1].split()) & set(dims))
    members = contents.members
    unreferenced = [name for name, member in members.items() if "grid_mapping_name" in member.attrs]
    names = (
        strip_groups(entries[0][0] if entries else text),
        "spatial_ref",
        "crs",
        *unreferenced * (len(unreferenced) == 1),
    )
    if mapping := next((members[name].attrs for name in names if name in members), None):
        return mapping
    if isinstance(gdal_crs := variable.attrs.get("_CRS"), Mapping):
        return {"crs_wkt": gdal_crs["wkt"]} if "wkt" in gdal_crs else {"crs": gdal_crs.get("url")}
    attrs = {key.lower(): value for key, value in {**contents.attrs, **variable.attrs}.items()}
    return {key: attrs[key] for key in ("crs_wkt", "spatial_ref", *_CRS_KEYS) if key in attrs}


def parse_grid_mapping(mapping: Mapping[str, Any], metres: float = 1) -> str | None:
    """Return a grid mapping as WKT. Its false easting and northing are in units of `metres`, like the coordinates."""
    wkt = str(mapping.get("crs_wkt") or mapping.get("spatial_ref") or "").strip()
    if re.match(r"\w+\[", wkt):
        return wkt
    definition = wkt or next((str(mapping[key]) for key in _CRS_KEYS if key in mapping), None)
    # Without a radius, or with a datum that it does not know, pyproj would take the body for Earth.
    datum = " ".join(str(mapping.get(key)) for key in _DATUM_KEYS)
    has_body = {"earth_radius", "semi_major_axis"} & set(mapping) or re.search(r"WGS.?(19)?84", datum, re.IGNORECASE)
    if not (has_body or definition):
        return None
    import pyproj

    if has_body:
        with suppress(pyproj.exceptions.CRSError, KeyError):
            return pyproj.CRS.from_cf(_complete_cf_parameters(mapping, metres)).to_wkt()
    with suppress(pyproj.exceptions.CRSError):
        return pyproj.CRS(f"EPSG:{definition}" if str(definition).isdigit() else definition).to_wkt()
    return None


def _complete_cf_parameters(mapping: Mapping[str, Any], metres: float) -> dict[str, Any]:
    """Spell out what CF implies and pyproj needs."""
    parameters = {key: value for key, value in mapping.items() if key not in ("crs_wkt", "spatial_ref")}
    parameters |= {key: mapping[key] * metres for key in ("false_easting", "false_northing") if key in mapping}
    if "semi_major_axis" in mapping and not (mapping.get("semi_minor_axis") or mapping.get("inverse_flattening")):
        parameters |= {"semi_minor_axis": mapping["semi_major_axis"], "inverse_flattening": None}  # a sphere
    if "longitude_of_projection_origin" in mapping:  # the name that replaces the older one of the polar projection
        parameters.setdefault("straight_vertical_longitude_from_pole", mapping["longitude_of_projection_origin"])
    return parameters


def _get_coordinate_unit(coordinate: Variable | None) -> float | None:
    unit = str(coordinate.attrs.get("units")).strip().lower() if coordinate else ""
    return next((metres for pattern, metres in _METRES_PER_UNIT.items() if re.fullmatch(pattern, unit)), None)


def _get_crs_unit(wkt: str) -> float:
    """Both versions of WKT give the unit of a projection's axes last."""
    units = re.findall(r'UNIT\["[^"]*",\s*([-+.\deE]+)', wkt)
    return float(units[-1]) if units and re.search("PROJCR?S", wkt) else 1.0


def _from_centres(x: np.ndarray, y: np.ndarray, declared: Affine | None) -> Affine | None:
    x_step, y_step = (
        _compute_step(x, declared.a if declared else None),
        _compute_step(y, declared.e if declared else None),
    )
    if not x_step or not y_step:
        return None
    transform = Affine(x_step, 0, float(x[0]) - x_step / 2, 0, y_step, float(y[0]) - y_step / 2)
    # The declared transform is exact, whereas coordinates may have been rounded.
    is_close = declared and np.allclose(
        transform[:6], declared[:6], rtol=0, atol=abs(x_step) * 0.01 * np.array([0.01, 1, 1] * 2)
    )
    return declared if is_close else transform


def _compute_step(centres: np.ndarray, default: float | None) -> float | None:
    if len(centres) == 1:
        return default
    even, step = np.linspace(float(centres[0]), float(centres[-1]), len(centres), retstep=True)
    return float(step) if np.abs(centres - even).max() <= 0.05 * abs(step) else None
