"""Recognising HDF5 products by their layout, and reading NEON's."""

from dataclasses import replace

import numpy as np

from grsir.core.body import EARTH
from grsir.io.formats.named_axes import describe_cube_variable
from grsir.io.formats.prisma import CUBE_PATH, describe_prisma
from grsir.io.formats.variables import Variables, strip_groups
from grsir.io.storage.raster import Raster, reject_variable

_NEON_CUBE = "Reflectance/Reflectance_Data"
_MAX_NEON_ZENITH_RANGE = 5  # degrees; flight lines that differ by more cannot share one incidence


def describe_product(contents: Variables, variable: str | None, band_count: int) -> Raster:
    """Describe the cube of a known product, or else the generic cube that `describe_cube_variable` finds."""
    if contents.format == "HDF5":
        if prisma := [match for name in contents.members if (match := CUBE_PATH.fullmatch(name))]:
            reject_variable(contents.name, variable)
            return describe_prisma(contents, prisma)
        neon = [name for name in contents.members if name.endswith(_NEON_CUBE)]
        if len(neon) == 1 and "Scale_Factor" in contents.members[neon[0]].attrs:
            if not f"/{neon[0]}".endswith(f"/{variable}"):
                reject_variable(contents.name, variable)
            return _describe_neon(contents, neon[0])
    return describe_cube_variable(contents, variable, band_count)


def _describe_neon(contents: Variables, name: str) -> Raster:
    """NEON's reflectance tiles and flight lines: (line, sample, band), with all else in the group Metadata."""
    from grsir.io.formats.envi_grid import parse_envi_grid

    cube = contents.members[name]
    metadata = {path: member for path, member in contents.members.items() if len(member.dims) < 3}
    raster = describe_cube_variable(replace(contents, members={name: cube, **metadata}), name)
    scalars = [(strip_groups(path), member.value) for path, member in metadata.items() if member.value is not None]
    map_info, wkt = map(dict(scalars).get, ("Map_Info", "Coordinate_System_String"))
    grid, notes = parse_envi_grid(map_info, None, wkt) if map_info else (None, ())
    zeniths = [value for key, value in scalars if key == "Solar_Zenith_Angle"]
    keywords = dict(raster.keywords)
    if zeniths and np.ptp(zeniths) <= _MAX_NEON_ZENITH_RANGE:
        keywords["incidence"] = float(np.mean(zeniths))
    if len(zeniths) > 1:
        use = "their mean is the incidence" if "incidence" in keywords else "the incidence is left unknown"
        notes += (f"The flight lines had the Sun at {min(zeniths):.1f} to {max(zeniths):.1f} degrees, so {use}.",)
    prefix = name.replace("Reflectance_Data", "Band_Window")  # the ranges that water vapour makes opaque
    windows = [value for key, value in contents.attrs.items() if key.startswith(prefix)]
    centres = raster.wavelength
    opaque = [(centres >= low) & (centres <= high) for low, high in windows if centres is not None]
    return replace(
        raster,
        format="NEON HDF5",
        scale=1 / np.ravel(cube.attrs["Scale_Factor"]),
        fill=[*np.ravel(cube.attrs.get("Data_Ignore_Value", ()))],
        good=~np.any(opaque, axis=0) if opaque else None,
        grid=grid,
        statement="reflectance factor",
        keywords=keywords,
        notes=notes,
        default_body=EARTH,
    )
