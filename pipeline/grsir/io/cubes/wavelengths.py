"""Band centres and widths from outside a cube's file: the user's arguments, or the file that a CRISM label names."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from grsir.core.errors import InputError, wrap_read_errors
from grsir.io.formats import crism
from grsir.io.formats.identify import SPECTRA_KINDS, identify_format, open_raster
from grsir.io.storage.raster import Raster
from grsir.io.storage.units import find_unit, is_width_name, make_bands, to_float_array
from grsir.io.storage.values import mask_fill

MAX_COLUMN_WAVELENGTHS = 2**24  # values; 25 times those of the widest imaging spectrometers
_CENTRAL_FRACTION = 100 / 640  # of the columns: CRISM's tables list the means over columns 270-369
_MAX_RELATIVE_SMILE = 0.05  # CRISM's smile, one of the largest, is 0.012 of the wavelength
_MIN_WIDTH_IN_NM = 0.5  # no supported spectrometer has bands 0.5 um wide, or narrower than 0.5 nm


@dataclass(frozen=True, eq=False)
class BandList:
    """Band centres in `unit`, indexed (band,) or (band, sample), and whatever else their source lists."""

    centres: np.ndarray
    unit: str | None = None
    fwhm_um: np.ndarray | None = None
    good: np.ndarray | None = None
    files: tuple[Path, ...] = ()
    rows: np.ndarray | None = None  # CRISM's detector rows
    detectors: np.ndarray | None = None


def load_band_list(source: Any) -> BandList:
    """Return the band centres in a sequence, an array, a table, a .npy file or an image such as CRISM's WA."""
    if not isinstance(source, str | os.PathLike):
        return BandList(_to_centres(source))
    path = Path(source)
    if path.suffix.lower() == ".npy" and path.is_file():
        with wrap_read_errors(path, ValueError, EOFError):
            return BandList(_to_centres(np.load(path, mmap_mode="r")), files=(path,))
    if table := crism.read_wavelength_table(path):
        bands = table.bands
        return BandList(bands.wavelength, "um", bands.fwhm, bands.good, (path,), table.rows, table.detectors)
    if identify_format(path)[0] not in (*SPECTRA_KINDS, "model"):
        return _read_wavelength_image(path)
    from grsir.io.tables.spectra import read_band_list

    bands = read_band_list(path)
    return BandList(bands.wavelength, "um", bands.fwhm, files=(path,))


def _to_centres(values: Any) -> np.ndarray:
    """Return a float array, which is 2-D only if `values` has several rows and columns."""
    shape = getattr(values, "shape", ())
    _check_size(shape, "`open_cube(wavelengths=)`")
    centres = to_float_array(values, "The wavelengths")
    shape = [size for size in np.shape(values) if size > 1]
    if len(shape) > 2:
        raise InputError(f"`open_cube(wavelengths=)` must be indexed (band) or (band, sample), got the shape {shape}.")
    return centres.reshape(shape) if shape else centres


def _check_size(shape: tuple[int, ...], source_name: object) -> None:
    if np.prod(shape, dtype=float) > MAX_COLUMN_WAVELENGTHS:
        raise InputError(
            f"{source_name} has the shape {shape}, over the limit of {MAX_COLUMN_WAVELENGTHS} wavelengths."
        )


def _read_wavelength_image(path: Path) -> BandList:
    """Read an image of one line, or one of a single band that has a line for each of the cube's bands."""
    image = open_raster(path)
    bands, lines, samples = image.shape
    if bands > 1 and lines > 1:
        raise InputError(
            f"{path} has {bands} bands and {lines} lines, so it is not an image of wavelengths. Give "
            "`open_cube(wavelengths=)` a table, or an image of one line such as CRISM's WA file."
        )
    _check_size(image.shape, path)
    stored = image.source.read((slice(0, lines), slice(0, samples)), slice(0, bands))
    centres = _to_centres(image.build_encoding().decode(stored.reshape(bands, -1)).reshape(-1, samples))
    return BandList(
        centres, find_unit(image.statement), files=image.files, rows=image.keywords.get(crism.DETECTOR_ROWS_KEY)
    )


def add_wavelengths(raster: Raster, band_list: BandList | None) -> Raster:
    """Return `raster` with one centre for each band, and with `column_wavelengths` if any source gives them.

    The user's `band_list` takes precedence over the cube's file, and that over the file that its label names. If only
    an overridden source has wavelengths for each column, their offsets from the central columns' are kept.
    """
    if np.ndim(raster.wavelength) == 2:
        raster = _apply_band_list(raster, BandList(_to_centres(raster.wavelength), raster.wavelength_unit))
    if raster.column_wavelengths is None and (path := crism.find_wavelength_file(raster)):
        raster = _add_crism_wavelengths(raster, path)
    return raster if band_list is None else _apply_band_list(raster, band_list)


def _add_crism_wavelengths(raster: Raster, path: Path) -> Raster:
    try:
        band_list = load_band_list(path)
        if band_list.centres.ndim == 1 and raster.wavelength is not None:
            return raster
        if raster.wavelength is not None and _is_descending(raster.wavelength) != _is_descending(band_list.centres):
            band_list = replace(band_list, centres=band_list.centres[::-1], rows=None)  # CRISM's toolkit reverses bands
        return _apply_band_list(raster, band_list)
    except InputError as error:
        return replace(raster, notes=(*raster.notes, f"{path.name}, which the label names, was not used: {error}"))


def _is_descending(centres: Any) -> bool:
    return bool(np.nanmedian(np.diff(mask_fill(centres), axis=0)) < 0)


def _apply_band_list(raster: Raster, band_list: BandList) -> Raster:
    band_list = _select_detector_rows(band_list, raster)
    centres, columns = band_list.centres, None
    if centres.ndim == 2:
        centres, columns = _split_columns(band_list, raster)
    elif raster.column_wavelengths is not None and len(centres) == raster.shape[0]:
        offsets = raster.column_wavelengths - average_central_columns(raster.column_wavelengths)[:, None]
        columns = make_bands(centres, band_list.unit, raster.name)[0].wavelength[:, None] + np.nan_to_num(offsets)
    changes: dict[str, Any] = {}
    if band_list.fwhm_um is not None:
        changes = {"fwhm": band_list.fwhm_um, "fwhm_unit": "um"}
    elif raster.fwhm is not None:  # the file's widths stay in the file's unit, which the new centres may not share
        changes = {"fwhm_unit": raster.fwhm_unit or find_unit(raster.wavelength_unit) or _infer_width_unit(raster.fwhm)}
    if band_list.good is not None and raster.good is None:
        changes["good"] = band_list.good
    files = tuple(dict.fromkeys(raster.files + band_list.files))
    return replace(
        raster, wavelength=centres, wavelength_unit=band_list.unit, column_wavelengths=columns, files=files, **changes
    )


def _select_detector_rows(band_list: BandList, raster: Raster) -> BandList:
    """Return the entries for the detector rows that a CRISM image lists. A row that the list lacks gets NaN."""
    indices = None if band_list.rows is None else crism.match_detector_rows(raster, band_list.rows, band_list.detectors)
    if indices is None:
        return band_list
    centres = band_list.centres[indices]
    centres[indices < 0] = np.nan
    fwhm, good = (None if values is None else values[indices] for values in (band_list.fwhm_um, band_list.good))
    return replace(band_list, centres=centres, fwhm_um=fwhm, good=good)


def _split_columns(band_list: BandList, raster: Raster) -> tuple[np.ndarray, np.ndarray]:
    """Return the central columns' centres in the list's unit, and every column's in micrometres."""
    source_name = band_list.files[0] if band_list.files else "The array of wavelengths"
    centres, shape = band_list.centres, (raster.shape[0], raster.shape[2])
    if shape not in (centres.shape, centres.shape[::-1]):
        raise InputError(
            f"{source_name} has the shape {centres.shape}, but {raster.name} has {shape[0]} bands and {shape[1]} "
            "samples. Give the wavelengths for the cube's own binning and columns, or one for each band."
        )
    centres = centres if centres.shape == shape else centres.T
    centres = np.where(mask_fill(centres) > 0, centres, np.nan)
    for row in centres:  # a column outside the scene has no wavelength, and takes its neighbour's
        if (valid := np.flatnonzero(np.isfinite(row))).size:
            row[:] = np.interp(np.arange(len(row)), valid, row[valid])
    central = average_central_columns(centres)
    central_um = make_bands(central, band_list.unit, source_name)[0].wavelength
    ratio = centres / central[:, None]
    if np.nanmax(np.abs(ratio - 1)) > _MAX_RELATIVE_SMILE:
        raise InputError(
            f"{source_name} varies by more than {_MAX_RELATIVE_SMILE:.0%} across the columns, which is too much for "
            "spectral smile. Give band centres indexed (band, sample)."
        )
    is_wavenumber = np.nanargmax(central) != np.nanargmax(central_um)
    return central, central_um[:, None] * (1 / ratio if is_wavenumber else ratio)


def average_central_columns(values: np.ndarray) -> np.ndarray:
    """Return the mean over the middle of the last axis, where spectral smile is taken to be zero."""
    count = values.shape[-1]
    margin = min(round(count * (1 - _CENTRAL_FRACTION) / 2), (count - 1) // 2)
    return values[..., margin : count - margin].mean(axis=-1)


def add_widths(raster: Raster, fwhm: Any) -> Raster:
    """Return `raster` with the user's band widths: numbers, or the path of a table."""
    files = raster.files
    if isinstance(fwhm, str | os.PathLike):
        from grsir.io.tables.text import read_table

        table, files = read_table(fwhm), (*files, Path(fwhm))
        fwhm = table.column(next((name for name in table.names if is_width_name(name)), len(table.names) - 1))
    fwhm = to_float_array(fwhm, "The band widths")
    return replace(raster, fwhm=fwhm, fwhm_unit=_infer_width_unit(fwhm), files=files)


def _infer_width_unit(fwhm: Any) -> str:
    return "nm" if np.median(fwhm) >= _MIN_WIDTH_IN_NM else "um"
