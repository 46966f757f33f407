"""Opening a cube: its file's metadata, completed by the user's arguments and validated."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from grsir.core.body import EARTH, resolve_body
from grsir.core.cube import Cube, Quantity, check_quantity
from grsir.core.errors import InputError
from grsir.io.cubes.geographic import add_geographic_crs
from grsir.io.cubes.observation import (
    detect_body,
    detect_grid_body,
    normalize_observation_metadata,
    parse_observation_metadata,
    parse_scalar_angles,
)
from grsir.io.cubes.planes import Constant, gather_geometry
from grsir.io.cubes.plausibility import check_values
from grsir.io.cubes.smile import estimate_column_wavelengths
from grsir.io.cubes.wavelengths import add_wavelengths, add_widths, load_band_list
from grsir.io.formats import crism
from grsir.io.formats.ancillary import find_mission_geometry
from grsir.io.formats.identify import open_raster
from grsir.io.formats.vims import UnavailablePlane, compute_vims_geometry, has_vims_pointing
from grsir.io.storage.raster import Raster
from grsir.io.storage.units import to_float_array
from grsir.io.storage.values import parse_quantity


def open_cube(
    source: Any,
    *,
    wavelengths: Any = None,
    fwhm: Any = None,
    scale: Any = None,
    fill: Any = None,
    variable: str | None = None,
    quantity: Quantity | None = None,
    geometry: Any = None,
    incidence: Any = None,
    emergence: Any = None,
    orbit: int | None = None,
    time: Any = None,
    ls: float | None = None,
    corrections: Any = None,
    body: str | None = None,
) -> Cube:
    """Open a cube of reflectances, reading only enough values to check that they are.

    Parameters
    ----------
    source
        The path of a cube in any format that grsir reads, an xarray object, a NumPy array or omegapy's OMEGAdata.
        The other arguments complete or override its metadata.
    wavelengths, fwhm
        Band centres and widths, in micrometres or nanometres, or the path of a table of them. `wavelengths` may also
        give the centres of each column: an array indexed (band, sample), a .npy file or a CRISM WA file.
    scale, fill
        Reflectance is ``stored * scale``; `fill` is one or more stored values that mean "missing".
    variable
        The name or path of the cube to read, if `source` holds several.
    quantity
        "iof" for I/F, "reflectance" for I/F over the cosine of the incidence, or "albedo" for the plane albedo.
    geometry
        A file with bands or variables named latitude, longitude, incidence or emergence, or a mapping of those names.
        In a pattern such as ``"*_geometry.img"``, ``*`` stands for text that is also in the cube's name. By default a
        VIMS cube's geometry is computed, and that of CRISM, EMIT or M3 is read from the mission's file beside it.
    incidence, emergence
        Degrees: a number, an array, or the path of an image.
    orbit, time, ls, corrections
        Observation metadata to record in the map.
    body
        The planet or moon, as PROJ's IAU list names it.
    """
    check_quantity(quantity)
    observation = normalize_observation_metadata(orbit=orbit, time=time, ls=ls, corrections=corrections)
    body = resolve_body(body) if body else None
    if isinstance(source, Cube):
        if any(value is not None for value in (wavelengths, fwhm, scale, fill, variable)):
            raise InputError(f"{source.name} is already open. Give its bands, scale and fill when it is first opened.")
        cube = source
    else:
        raster = describe_raster(source, wavelengths, fwhm, scale, fill, variable)
        cube = build_cube(raster)
        if geometry is None:
            cube = _add_mission_geometry(cube, raster, needs_incidence=(quantity or cube.quantity) == "iof")
    cube = _add_geometry(cube, geometry, incidence=incidence, emergence=emergence)
    if body and (grid_body := detect_grid_body(cube.grid)) not in (None, body):
        raise InputError(f"{cube.name} has a CRS on {grid_body}, not {body}. Leave out `body=`, or correct the CRS.")
    if observation or quantity or body:
        observation = {**cube.observation, **observation}
        cube = replace(cube, body=body or cube.body, quantity=quantity or cube.quantity, observation=observation)
    return add_geographic_crs(cube)


def _add_geometry(cube: Cube, geometry: Any, **angles: Any) -> Cube:
    planes, images = gather_geometry(cube, geometry, **angles)
    if not planes:
        return cube
    return replace(
        cube,
        files=tuple(dict.fromkeys([*cube.files, *(file for image in images for file in image.files)])),
        body=cube.body or next(filter(None, map(detect_body, images)), None),
        geometry={**cube.geometry, **planes},
    )


def _add_mission_geometry(cube: Cube, raster: Raster, *, needs_incidence: bool) -> Cube:
    """Add the geometry that a VIMS cube's tables give, or that of the file that the mission's naming assigns."""
    try:
        if has_vims_pointing(raster):
            cube = replace(cube, geometry={**cube.geometry, **compute_vims_geometry(raster)})
            note = "The angles and positions were computed with pyvims, on a sphere."
        elif raster.files and (path := find_mission_geometry(Path(raster.name))):
            cube = _add_geometry(cube, path)
            note = "The geometry was read from the mission's geometry file beside the cube."
        else:
            return cube
    except InputError as error:
        note = f"The mission's geometry was not used: {error}"
        if needs_incidence:
            cube = replace(cube, geometry={"incidence": UnavailablePlane(str(error)), **cube.geometry})
    return replace(cube, assumptions=(*cube.assumptions, note))


def describe_raster(
    source: Any, wavelengths: Any = None, fwhm: Any = None, scale: Any = None, fill: Any = None, variable: Any = None
) -> Raster:
    """Return the metadata of `source` with the user's bands, scale and fill, before validation."""
    band_list = None if wavelengths is None else load_band_list(wavelengths)
    raster = open_raster(source, variable=variable, band_count=len(band_list.centres) if band_list else 0)
    raster = add_wavelengths(raster, band_list)
    if fwhm is not None:
        raster = add_widths(raster, fwhm)
    if scale is not None:
        notes = () if raster.scale is None else ("The given scale replaces the one in the file.",)
        raster = replace(raster, scale=to_float_array(scale, "The scale"), notes=(*raster.notes, *notes))
    if fill is not None:
        raster = replace(raster, fill=[*raster.fill, *to_float_array(fill, "The fill")])
    return raster


def build_cube(raster: Raster) -> Cube:
    """Return the cube that `raster` describes. Raise InputError unless it holds reflectances at known bands."""
    observation, body = parse_observation_metadata(raster.keywords), detect_body(raster)
    quantity = _detect_quantity(raster, body, observation.get("corrections", ""))
    encoding = raster.build_encoding()
    bands, notes = raster.build_bands()
    check_values(raster, encoding, bands.good)
    angles, angle_notes = parse_scalar_angles(raster.keywords)
    notes += [note for name, note in angle_notes.items() if name not in raster.geometry]
    columns = raster.column_wavelengths
    if columns is None and crism.has_smile(raster):
        columns, note = estimate_column_wavelengths(raster, bands, encoding)
        notes.append(note)
    return Cube(
        raster.name,
        raster.shape[1],
        raster.shape[2],
        bands,
        encoding,
        raster.source,
        files=raster.files,
        grid=raster.grid,
        geometry={**{name: Constant(degrees) for name, degrees in angles.items()}, **raster.geometry},
        quantity=quantity,
        observation=observation,
        assumptions=(*raster.notes, *notes),
        body=body,
        column_wavelengths=columns if columns is not None and np.nanmax(np.ptp(columns, axis=1)) > 0 else None,
    )


def _detect_quantity(raster: Raster, body: str | None, corrections: str) -> Quantity | None:
    quantity = parse_quantity(raster.statement, raster.name)
    if crism.is_lambert_albedo(raster):
        return "reflectance"
    if quantity == "iof" and "photometry" in corrections:
        return None  # the label's unit stays I/F although the cosine may have been divided out
    if quantity is None and body == EARTH and "reflectance" in raster.statement.lower():
        return "reflectance"  # in Earth observation the word has no other meaning
    return quantity
