"""CRISM's conventions: its product types, its wavelength tables and its typical spectral smile."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from grsir.core.cube import Bands
from grsir.core.errors import InputError
from grsir.io.storage.raster import Raster
from grsir.io.storage.sidecars import find_sibling, find_sidecar
from grsir.io.storage.units import make_bands

DETECTOR_ROWS_KEY = "detector_rows"  # in `Raster.keywords`: the detector row of each band
_DETECTOR_ROWS, _DETECTOR_COLUMNS = 480, 640
_BINNINGS = (1, 2, 5, 10)
_DETECTOR_IDS = {"L": 0, "S": 1}  # the infrared and the visible detector, as the first column of a WV table has them
_MAX_TABLE_BYTES = 2**17  # the longest table has one short line for each row of two detectors
_SWEET_SPOT = np.arange(270, 370)  # the columns whose mean wavelengths the SW and WV tables list
# Along each infrared row, wavelength = minimum + curvature * (column - vertex)^2. These are fits to columns 260-379
# of the PDS record CDR490947778566_WA0000000L_3 (CRISM team, JHU/APL), which they match to 0.002 nm.
_SMILE_WAVELENGTH_UM = (1.001, 1.572, 1.902, 2.232, 2.496, 2.595, 2.813, 3.277, 3.610, 3.937)
_SMILE_CURVATURE_UM = 1e-8 * np.array([9.16, 9.54, 9.78, 9.99, 10.17, 10.32, 10.56, 10.78, 10.60, 10.14])
_SMILE_VERTEX = (371, 360, 356, 354, 353, 370, 398, 419, 407, 371)


@dataclass(frozen=True, eq=False)
class WavelengthTable:
    """An SW table (detector row, centre) or a WV table (detector, row, centre, and perhaps width and flag)."""

    bands: Bands
    rows: np.ndarray
    detectors: np.ndarray | None


def read_wavelength_table(path: Path) -> WavelengthTable | None:
    """Read an SW or WV table, which needs no label. Return None if `path` has another layout."""
    path = (find_sidecar(path, ".tab") if path.suffix.lower() == ".lbl" else path) or path
    try:
        if path.suffix.lower() != ".tab" or not 0 < path.stat().st_size <= _MAX_TABLE_BYTES:
            return None
        columns = list(np.loadtxt(path, delimiter=",", ndmin=2).T)
    except (OSError, ValueError):
        return None
    detectors = columns.pop(0) if len(columns) > 2 else None
    if len(columns) not in (2, 4) or not np.isin(columns[0], np.arange(_DETECTOR_ROWS)).all():
        return None
    if (detectors is not None and not np.isin(detectors, (0, 1)).all()) or np.median(columns[1]) < 300:  # nm
        return None
    fwhm, good = columns[2:] or (None, None)
    return WavelengthTable(make_bands(columns[1], "nm", path, fwhm=fwhm, good=good)[0], columns[0], detectors)


def match_detector_rows(raster: Raster, rows: np.ndarray, detectors: np.ndarray | None = None) -> np.ndarray | None:
    """Return the index in `rows` of each band of `raster`, or -1. Return None if the rows do not identify the bands."""
    cube_rows = raster.keywords.get(DETECTOR_ROWS_KEY)
    detector = _DETECTOR_IDS.get(_get_sensor(raster))
    candidates = (
        np.arange(len(rows)) if detectors is None or detector is None else np.flatnonzero(detectors == detector)
    )
    indices = {int(rows[index]): index for index in candidates}
    if cube_rows is None or len(indices) < len(candidates):
        return None
    if indices.keys().isdisjoint(cube_rows):
        raise InputError(f"`open_cube(wavelengths=)` lists none of the detector rows of {raster.name}. Give its table.")
    return np.array([indices.get(row, -1) for row in cube_rows])


def is_crism(raster: Raster) -> bool:
    """Return whether the label or header of `raster` names CRISM."""
    keys = ("instrument_id", "data_set_id", "instrumentid", "instrument", "sensor type")
    return any("CRISM" in str(raster.keywords.get(key)).upper() for key in keys)


def is_lambert_albedo(raster: Raster) -> bool:
    """Return whether `raster` is one of CRISM's Lambert albedo products, whose labels give the unit as I/F."""
    return bool(re.search(r"_mrral_|_al\d{3}[ls]_trr\d", _get_product_id(raster), re.IGNORECASE))


def has_smile(raster: Raster) -> bool:
    """Return whether `raster` is a CRISM cube whose columns are those of the detector, without spectral resampling."""
    is_resampled = raster.keywords.get("mro:spectral_resampling_flag") == "ON"
    is_corrected = re.search(r"_(ter|mtr)\d|_mrr[a-z]{2}_", _get_product_id(raster), re.IGNORECASE)
    return is_crism(raster) and raster.grid is None and not (is_resampled or is_corrected)


def find_wavelength_file(raster: Raster) -> Path | None:
    """Return the WA image or wavelength table that the label names, if it is in the cube's directory."""
    name = raster.keywords.get("mro:wavelength_file_name")
    if not raster.files or not isinstance(name, str) or not re.fullmatch(r"[\w.]{1,100}", name):
        return None
    return find_sibling(raster.files[0], name)


def compute_typical_smile(raster: Raster, wavelength: np.ndarray) -> np.ndarray | None:
    """Return the usual offset of each column's wavelengths from the sweet spot's, (band, sample) in micrometres.

    Return None unless `raster` spans the whole infrared detector, since a crop does not record its columns.
    """
    binning = _DETECTOR_COLUMNS / raster.shape[2]
    is_infrared = _get_sensor(raster) != "S" and np.nanmedian(wavelength) > _SMILE_WAVELENGTH_UM[0]
    if not is_infrared or binning not in _BINNINGS:
        return None
    if str(raster.keywords.get("pixel_averaging_width", int(binning))) != str(int(binning)):
        return None
    curvature, vertex = (
        np.interp(wavelength, _SMILE_WAVELENGTH_UM, values)[:, None] for values in (_SMILE_CURVATURE_UM, _SMILE_VERTEX)
    )
    columns = (np.arange(raster.shape[2]) + 0.5) * binning - 0.5
    return curvature * ((columns - vertex) ** 2 - np.mean((_SWEET_SPOT - vertex) ** 2, axis=1, keepdims=True))


def _get_sensor(raster: Raster) -> str:
    return str(raster.keywords.get("mro:sensor_id"))


def _get_product_id(raster: Raster) -> str:
    return str(raster.keywords.get("product_id") or Path(raster.name).stem)
