"""The map grid of an HDF-EOS5 file, from the text of its StructMetadata.

GDAL reads this text only if it also lists every field and dimension, which many writers leave out.
"""

import re

import numpy as np
from affine import Affine

from grsir.core.cube import Grid
from grsir.io.formats.variables import Variables

_WGS84_SPHERE_CODE = "12"  # in GCTP, the projection library of HDF-EOS


def find_hdfeos_grid(
    contents: Variables, path: str, shape: tuple[int, ...]
) -> tuple[Grid | None, tuple[str, ...]] | None:
    """Return the grid of the cube at `path` and notes on what was not used, or None if it is in no HDF-EOS grid."""
    grid_name = re.match(r"HDFEOS/GRIDS/([^/]+)/", path)
    text = "".join(str(member.value) for key, member in contents.members.items() if "/StructMetadata." in key)
    block = grid_name and re.search(rf'GridName="{re.escape(grid_name[1])}"(.*?)END_GROUP=GRID_', text, re.DOTALL)
    if not block:
        return None
    entries = dict(re.findall(r"(\w+)=(\S+)", block[1]))
    corners = np.array([_parse_tuple(entries.get(key, "")) for key in ("UpperLeftPointMtrs", "LowerRightMtrs")], object)
    origin, size = entries.get("GridOrigin", "HE5_HDFE_GD_UL"), (entries.get("YDim"), entries.get("XDim"))
    if corners.shape != (2, 2) or size != tuple(map(str, shape[1:])) or not origin.endswith("_UL"):
        return None, ("The HDF-EOS grid was not used: it must have two corners, the cube's size and origin UL.",)
    projection = entries.get("Projection", "").rpartition("GCTP_")[2]
    (left, top), (right, bottom) = _unpack_degrees(corners.astype(float)) if projection == "GEO" else corners
    transform = Affine((right - left) / shape[2], 0, left, 0, (bottom - top) / shape[1], top)
    definition = _build_crs_definition(projection, entries)
    if definition is None:
        note = f"The HDF-EOS projection {projection} on this ellipsoid is not read, so the grid has no CRS."
        return Grid(transform, None), (note,)
    from pyproj import CRS

    return Grid(transform, CRS(definition).to_wkt()), ()


def _build_crs_definition(projection: str, entries: dict[str, str]) -> str | None:
    zone, parameters = int(entries.get("ZoneCode", 0)), _parse_tuple(entries.get("ProjParams", ""))
    if projection == "GEO":
        return "EPSG:4326"
    if projection == "UTM" and entries.get("SphereCode") == _WGS84_SPHERE_CODE and 1 <= abs(zone) <= 60:
        return f"EPSG:{(32600 if zone > 0 else 32700) + abs(zone)}"  # southern zones are negative
    if projection == "SNSOID" and len(parameters) >= 8 and parameters[0] > 0:
        radius, _, _, _, meridian, _, easting, northing = parameters[:8]
        return f"+proj=sinu +R={radius} +lon_0={_unpack_degrees(np.array(meridian))} +x_0={easting} +y_0={northing}"
    return None


def _parse_tuple(text: str) -> list[float]:
    return [float(number) for number in re.findall(r"-?\d[\d.]*(?:[eE][-+]?\d+)?", text)]


def _unpack_degrees(packed: np.ndarray) -> np.ndarray:
    """Return degrees from GCTP's DDDMMMSSS.SS.

    >>> float(_unpack_degrees(np.array(-117030036.0)))
    -117.51
    """
    degrees, remainder = np.divmod(np.abs(packed), 1e6)
    minutes, seconds = np.divmod(remainder, 1e3)
    return np.sign(packed) * (degrees + minutes / 60 + seconds / 3600)
