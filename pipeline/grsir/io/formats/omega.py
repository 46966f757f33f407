"""Readers for OMEGA cubes: omegapy's OMEGAdata, and PSUP's IDL save files."""

import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from grsir.core.body import MARS
from grsir.core.errors import InputError, format_list, wrap_read_errors
from grsir.io.formats.backplanes import BandPlane, find_backplanes
from grsir.io.storage.arrays import from_array
from grsir.io.storage.raster import Raster

MAX_SAVE_BYTES = 16 * 2**30
_SWIR_C = 96  # index of that detector's first channel among the 352 channels of omegapy's `lam0`
# The variable names of a projected cube, mapped to those of a swath.
_SWATH_NAMES = {"wave": "wvl", "lati": "lat", "longi": "lon", "solarlongi": "solarlong"}


def from_omega(omega: Any) -> Raster:
    """Describe omegapy's OMEGAdata, whose `cube_rf` is I/F over the cosine of the incidence."""
    name = str(getattr(omega, "name", "OMEGAdata"))
    values, centres = _add_first_channels(omega)
    is_masked = _mark_masked_pixels(omega, name, values.shape[:2])
    values[is_masked] = np.nan
    raster = from_array(np.moveaxis(values, -1, 0), name)
    flags = {"atm_corr": "atmosphere", "therm_corr": "thermal"}
    corrections = [correction for flag, correction in flags.items() if getattr(omega, flag, False)]
    keywords = {key: getattr(omega, key, None) for key in ("orbit", "utc", "ls", "target")}
    note = f"{is_masked.sum()} pixels that omegapy's omega_mask rejects, such as calibration lines, are left out."
    raster = replace(raster, notes=(note,) if is_masked.any() else ())
    return replace(
        _add_backplanes(raster, {key: getattr(omega, key, None) for key in ("lat", "lon", "inci", "emer")}),
        format="OMEGAdata",
        wavelength=centres,
        wavelength_unit="um",
        statement="reflectance factor",
        keywords={**keywords, "corrections": ", ".join(corrections)},
        default_body=MARS,
    )


def _add_first_channels(omega: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return a copy of the cube, indexed (line, sample, band), and its wavelengths, with SWIR-C's channels 2-7 added.

    omegapy leaves those out of `cube_rf`, but keeps them in `cube_rf0`, which it does not correct. Gas absorption and
    thermal emission are negligible near 1 um, so they get the correction factor of their nearest neighbour.
    """
    values, centres = np.ma.filled(omega.cube_rf.astype(np.float32), np.nan), np.asarray(omega.lam)
    if np.shape(getattr(omega, "cube_rf0", ()))[:2] != values.shape[:2]:
        return values, centres
    channels = np.asarray(omega.ic0["C"])
    first, later = channels[(channels >= _SWIR_C + 2) & (channels < _SWIR_C + 8)], channels[channels >= _SWIR_C + 8]
    if not first.size or not later.size or omega.lam0[later[0]] not in centres:
        return values, centres
    index = int(np.argmax(centres == omega.lam0[later[0]]))
    with np.errstate(divide="ignore", invalid="ignore"):
        added = omega.cube_rf0[..., first] * (values[..., [index]] / omega.cube_rf0[..., later[:1]])
    joined = np.concatenate([values[..., :index], added, values[..., index:]], axis=2, dtype=np.float32)
    return joined, np.insert(centres, index, omega.lam0[first])


def _mark_masked_pixels(omega: Any, name: str, shape: tuple[int, ...]) -> np.ndarray:
    """Mark the pixels that omegapy's `omega_mask` rejects by default (as of its version 3.3)."""
    is_masked, width = np.zeros(shape, bool), shape[1]
    if shape != (
        getattr(omega, "nscan", None),
        getattr(omega, "npixel", None),
    ):  # a cropped cube, whose pixels the user selected
        return is_masked
    # Each cube starts with lines of calibration. An orbit's first cube has more, and summing lines makes fewer.
    calibration_pixels = 3072 if name.endswith("0") else 896
    is_masked[: calibration_pixels // width // (omega.summation if width == 128 else 1)] = True
    is_masked[-4:] = True
    if width == 128 and omega.orbit >= 511:  # some columns of the widest mode have been corrupt since then
        is_masked[:, slice(64, None) if 2124 <= omega.orbit <= 3283 else slice(80, 96)] = True
    return is_masked


def open_idl(path: Path, variable: str | None) -> Raster:
    """Load one of PSUP's IDL save files, whole: a swath, or a projected cube."""
    variables = {_SWATH_NAMES.get(name, name): value for name, value in _load_idl(path).items()}
    key = (variable or ("carte" if "carte" in variables else "ldat_j")).lower()
    if np.ndim(variables.get(key, 0)) != 3:
        cubes = format_list(name for name, value in variables.items() if np.ndim(value) == 3) or "none"
        raise InputError(f"{path} has no cube named {key!r}. Choose one with `variable=`; its cubes are: {cubes}.")
    axes = _find_idl_axes(variables[key].shape, variables, path)
    raster = from_array(variables[key].transpose(axes), str(path))
    if np.ndim(variables.get("carte_donnees", 0)) == 3:
        variables["incidence"] = variables["carte_donnees"].transpose(axes)[1]
    return replace(
        _add_backplanes(raster, variables),
        format="IDL save file",
        files=(path,),
        wavelength=variables.get("wvl"),
        statement="reflectance factor" if key in ("ldat_j", "carte") else "",
        keywords={name: value for name, value in variables.items() if np.size(value) == 1},
        default_body=MARS if key in ("ldat_j", "carte") else None,
    )


def _load_idl(path: Path) -> dict[str, Any]:
    from scipy.io import readsav

    if path.stat().st_size > MAX_SAVE_BYTES:
        raise InputError(
            f"{path} exceeds the limit of {MAX_SAVE_BYTES >> 30} GB for IDL files. Use its netCDF version."
        )
    # SciPy raises plain Exception, among others.
    with wrap_read_errors(path, Exception), warnings.catch_warnings(action="ignore"):
        return readsav(str(path), python_dict=True)


def _find_idl_axes(shape: tuple[int, ...], variables: dict[str, Any], path: Path) -> tuple[int, ...]:
    """Return the (band, line, sample) axes from the sizes of `wvl` and `lat`. OMEGA's native BIL order breaks a tie."""
    for axes in [(1, 0, 2), (0, 1, 2), (2, 0, 1)]:
        bands, *image = (shape[axis] for axis in axes)
        if ("wvl" not in variables or variables["wvl"].size == bands) and (
            "lat" not in variables or [*variables["lat"].shape] == image
        ):
            return axes
    raise InputError(f"{path}: the cube's shape {shape} does not fit the sizes of wvl and lat. Check the file.")


def _add_backplanes(raster: Raster, arrays: dict[str, Any]) -> Raster:
    """Add the coordinates and angles among `arrays`, and a note for any whose shape is not the image's."""
    names = find_backplanes(name for name, array in arrays.items() if np.shape(array) == raster.shape[1:])
    geometry = {key: BandPlane.from_raster(from_array(arrays[name])) for key, name in names.items()}
    notes = [
        f"The array {name} was not used: its shape {np.shape(arrays[name])} is not the image's."
        for key, name in find_backplanes(name for name, array in arrays.items() if np.size(array) > 1).items()
        if key not in geometry
    ]
    return replace(raster, geometry=geometry, notes=(*raster.notes, *notes))
