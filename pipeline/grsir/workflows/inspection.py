"""A report on how a file is read: its storage, bands, values, geometry and assumptions."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from grsir.apply.matching import describe_match
from grsir.apply.planning import find_valid_bands
from grsir.apply.table_input import describe_table_match
from grsir.core.cube import Bands, Cube, Grid, Plane
from grsir.core.detectors import drop_overlapping_bands
from grsir.core.errors import InputError
from grsir.io.cubes.opening import describe_raster, open_cube
from grsir.io.cubes.planes import Constant
from grsir.io.cubes.sampling import iter_sample_windows, sample_source
from grsir.io.cubes.survey import SAMPLE_PIXEL_COUNT, PixelReader, find_band_faults, mark_valid_bands
from grsir.io.formats.identify import SPECTRA_KINDS, identify_format
from grsir.io.maps.files import read_layout
from grsir.io.storage.raster import Raster
from grsir.io.storage.values import CUSTOMARY_FILL
from grsir.io.tables.database import list_parameter_names, read_database
from grsir.io.tables.spectra import Spectra, load_spectra, read_spectra
from grsir.model.model import Model
from grsir.model.storage import load_model

Report = dict[str, Any]
_BAND_SETTINGS = ("wavelengths", "fwhm", "scale", "fill", "variable")


def inspect_file(path: Path, reading: dict[str, Any], column: str | None = None, model: Path | None = None) -> Report:
    """Return the report on a file. If the file cannot be used, ``problem`` gives the error.

    Parameters
    ----------
    path
        A cube, a table of spectra, a database, a model or a map.
    reading
        Arguments of `open_cube`.
    column
        The one spectrum of a table to look at.
    model
        A model. The report then says, under ``model``, which bands match and what would be done with them.
    """
    kind, _ = identify_format(path)
    contents: Cube | Spectra | None = None
    if kind == "model":
        report = _describe_model(path)
    elif kind in SPECTRA_KINDS:
        report, contents = _describe_spectra(path, kind, column)
        if contents:
            contents = replace(contents, quantity=reading.get("quantity", contents.quantity))
            report = {"kind": report["kind"], "quantity": contents.quantity, **report}
    elif not (report := _describe_map(path)):
        report, contents = _describe_cube(path, reading)
    return report if model is None else {**report, "model": _describe_model_match(load_model(model), contents, path)}


def _describe_model_match(model: Model, contents: Cube | Spectra | None, path: Path) -> Report:
    if isinstance(contents, Cube):
        return describe_match(model, find_valid_bands(contents), contents.geometry, contents.quantity, str(path), "map")
    return describe_table_match(model, contents) if contents else {"map_would": "refuse this file"}


def _describe_cube(path: Path, reading: dict[str, Any]) -> tuple[Report, Cube | None]:
    raster = describe_raster(path, **{key: reading.get(key) for key in _BAND_SETTINGS})
    sample = sample_source(raster.source, raster.shape, raster.build_encoding(), SAMPLE_PIXEL_COUNT)
    report = {**_describe_storage(raster), "values": _summarize_values(sample)}
    notes = list(raster.notes)
    try:
        if raster.wavelength is not None:
            bands, band_notes = raster.build_bands()
            report |= {"values": _summarize_values(sample[:, bands.good]), **_describe_bands(bands, sample)}
            notes += band_notes
        cube = open_cube(path, **reading)
        geometry = {name: _measure_range(plane, cube) for name, plane in cube.geometry.items()}
    except InputError as error:
        return {**report, "assumptions": notes, "problem": str(error)}, None
    report["saturated_bands"] = np.flatnonzero(PixelReader(cube).is_saturated).tolist()
    if cube.column_wavelengths is not None:
        offsets = cube.column_wavelengths - cube.bands.wavelength[:, None]
        report["smile_um"] = _to_value_or_range(offsets[np.isfinite(offsets)])
    return {
        **report,
        "files": [str(file) for file in cube.files],
        **_describe_grid(cube.grid),
        "body": cube.body,
        "quantity": cube.quantity,
        "geometry": geometry,
        "observation": dict(cube.observation),
        "assumptions": list(cube.assumptions),
        "problem": None,
    }, cube


def _describe_storage(raster: Raster) -> Report:
    encoding, fill = raster.build_encoding(), raster.build_encoding(customary=()).to_provenance()["fill"]
    return {
        "kind": "cube",
        "format": raster.format,
        "files": [str(file) for file in raster.files],
        **dict(zip(("bands", "lines", "samples"), raster.shape, strict=True)),
        "data_type": raster.dtype.name,
        "wavelength_unit_in_file": raster.wavelength_unit,
        "scale": _to_value_or_range(encoding.scale),
        "offset": _to_value_or_range(encoding.offset),
        "fill": fill,
        "also_taken_as_fill": [value for value in CUSTOMARY_FILL if value in encoding.fill and value not in fill],
        **_describe_grid(raster.grid),
    }


def _to_value_or_range(values: np.ndarray) -> float | list[float]:
    return float(values[0]) if np.ptp(values) == 0 else [float(values.min()), float(values.max())]


def _describe_grid(grid: Grid | None) -> Report:
    crs = None
    if grid and grid.crs_wkt:
        from rasterio.crs import CRS

        crs = CRS.from_wkt(grid.crs_wkt).to_proj4().replace("=True", "") or grid.crs_wkt
    return {"crs": crs, "transform": list(grid.transform[:6]) if grid else None}


def _summarize_values(sample: np.ndarray) -> Report | None:
    finite = sample[np.isfinite(sample)]
    if not finite.size:
        return None
    levels = np.percentile(finite, [0, 1, 50, 99, 100]).tolist()
    summary = dict(zip(("min", "p1", "median", "p99", "max"), levels, strict=True))
    return {**summary, "missing_share": 1 - finite.size / sample.size, "spectra_sampled": len(sample)}


def _describe_bands(bands: Bands, sample: np.ndarray) -> Report:
    faults, is_valid = find_band_faults(np.where(bands.good, sample, np.nan)), mark_valid_bands(bands, sample)
    usable = drop_overlapping_bands(bands.wavelength, is_valid)
    return {
        "bands": len(bands.wavelength),
        "wavelength_um": [float(np.nanmin(bands.wavelength)), float(np.nanmax(bands.wavelength))],
        "fwhm_um": None if bands.fwhm is None else _to_value_or_range(bands.fwhm),
        "usable_bands": len(usable),
        "bad_bands": np.flatnonzero(~bands.good).tolist(),
        **{f"{fault}_bands": np.flatnonzero(has_fault & bands.good).tolist() for fault, has_fault in faults.items()},
        "overlapping_bands": np.setdiff1d(np.flatnonzero(is_valid), usable).tolist(),
    }


def _measure_range(plane: Plane, cube: Cube) -> float | list[float] | None:
    if isinstance(plane, Constant):
        return plane.value
    strips = iter_sample_windows((cube.lines, cube.samples), (max(1, 2**20 // cube.samples), cube.samples), 16)
    values = np.concatenate([plane.read(window).ravel() for window in strips])
    return _to_value_or_range(values[np.isfinite(values)]) if np.isfinite(values).any() else None


def _describe_spectra(path: Path, kind: str, column: str | None) -> tuple[Report, Spectra | None]:
    spectra = load_spectra(path, column=column)
    sample = spectra.values[:: 1 + len(spectra.values) // SAMPLE_PIXEL_COUNT]
    report = {
        "kind": "database" if spectra.from_database else "spectra",
        "format": {"library": "ENVI spectral library", "database": "netCDF", "table": "text table"}.get(kind, kind),
        "files": [str(file) for file in spectra.files],
        "spectra": len(spectra.names),
        **({} if spectra.from_database else {"names": list(spectra.names)}),
        "values": _summarize_values(sample),
        **_describe_bands(spectra.bands, sample),
        "geometry": {name: _to_value_or_range(angles) for name, angles in spectra.geometry.items()},
        "assumptions": list(spectra.assumptions),
    }
    try:
        if spectra.from_database:
            database = read_database(path)
            report["parameters"] = [_describe_parameter(database[name]) for name in list_parameter_names(database)]
        return {**report, "problem": None}, read_spectra(spectra)
    except InputError as error:
        return {**report, "problem": str(error)}, spectra if spectra.from_database else None


def _describe_parameter(values: Any) -> Report:
    attributes = {key: values.attrs.get(key) for key in ("units", "scale", "fraction_of")}
    return {"name": values.name, **attributes, "low": float(values.min()), "high": float(values.max())}


def _describe_model(path: Path) -> Report:
    model = load_model(path)
    calibration = model.provenance.get("calibration")
    keys = ("name", "units", "scale", "fraction_of", "low", "high")
    return {
        "kind": "model",
        "files": [str(path)],
        "bands": len(model.bands.wavelength),
        "wavelength_um": _to_value_or_range(model.bands.wavelength),
        "indices": model.index_count,
        "geometry": {name: _to_value_or_range(np.array(span)) for name, span in model.angles.items()},
        "provenance": {key: value for key, value in model.provenance.items() if key != "calibration"},
        "parameters": [{key: getattr(parameter, key) for key in keys} for parameter in model.parameters],
        "scores": model.scores,
        **({"calibrated_on": calibration["samples"], "calibration": calibration["scores"]} if calibration else {}),
    }


def _describe_map(path: Path) -> Report:
    try:
        layout = read_layout(path)
    except InputError:  # not a map, so it is described as a cube
        return {}
    return {
        "kind": "map",
        "files": [str(path)],
        "lines": layout.lines,
        "samples": layout.samples,
        **_describe_grid(layout.grid),
        "observation": dict(layout.observation),
        "provenance": dict(layout.provenance),
        "layers": [vars(layer) for layer in layout.layers],
    }
