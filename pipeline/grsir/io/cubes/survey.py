"""Band validity, from a sample of the pixels of a cube or a table."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from grsir.core.bands import take_bands
from grsir.core.column_resampling import ColumnResampler, build_column_resampler
from grsir.core.cube import Bands, Cube, Plane, Window
from grsir.core.detectors import drop_overlapping_bands
from grsir.core.errors import InputError
from grsir.core.spectra import Spectra
from grsir.io.cubes.opening import open_cube
from grsir.io.cubes.sampling import PixelSample, has_data, is_plausible, sample_pixels
from grsir.io.cubes.saturation import mark_clipped_bands, mark_stuck_bands
from grsir.io.formats.identify import SPECTRA_KINDS, identify_format
from grsir.io.storage.values import is_too_bright

SAMPLE_PIXEL_COUNT = 2000
SURVEY_PIXEL_COUNT = 256  # every map pays for these
_BRIGHTEST_PIXEL_COUNT = 128  # saturation starts with them


class PixelReader:
    """Reads the pixels of a cube as a map sees them: saturated and stuck values masked, and spectral smile corrected.

    The survey behind it always covers the whole cube, so no result depends on a window or a mask.

    Attributes
    ----------
    encoding
        The cube's, with each band's ceiling or stuck value as a further fill value.
    is_saturated, is_dead
        The bands that are clipped, and the good ones that have no measurement in any surveyed pixel.
    resampler
        The interpolation of each column, if the cube has column wavelengths.
    bands
        The cube's, with those marked bad that are dead, or that some columns do not cover.
    survey
        The representative pixels of the survey.
    """

    def __init__(self, cube: Cube) -> None:
        self.cube = cube
        sample = self.sample_pixels(SURVEY_PIXEL_COUNT, brightest_count=_BRIGHTEST_PIXEL_COUNT)
        self.survey = PixelSample(*(field[..., ~sample.is_brightest] for field in sample))
        decoded = cube.encoding.decode(sample.stored).T
        is_valid = is_plausible(decoded) & cube.bands.good
        stored = np.where(is_valid, sample.stored.T, np.nan).astype(np.float32)
        is_stuck, self.is_saturated = mark_stuck_bands(stored), mark_clipped_bands(stored)
        self._ceilings = np.where(self.is_saturated | is_stuck, np.fmax.reduce(stored, initial=np.nan), np.nan)
        self.encoding = cube.encoding
        if np.isfinite(self._ceilings).any():
            self.encoding = replace(cube.encoding, fill=np.vstack([cube.encoding.fill, self._ceilings]))
        self.is_dead = cube.bands.good & (is_stuck | ~is_valid.any(axis=0)) & is_valid.any()
        self.bands, self.resampler = self.select_bands(cube.bands.good & ~self.is_dead)

    def select_bands(self, is_valid: np.ndarray) -> tuple[Bands, ColumnResampler | None]:
        """Return the bands that can be computed from those marked `is_valid`, and the resampler that does so."""
        bands = replace(self.cube.bands, good=is_valid)
        if self.cube.column_wavelengths is None:
            return bands, None
        resampler = build_column_resampler(self.cube.column_wavelengths, bands)
        return replace(bands, good=is_valid & resampler.is_covered), resampler

    def sample_pixels(self, count: int, **options: Any) -> PixelSample:
        """Sample the cube's stored values. `options` are those of `sampling.sample_pixels`."""
        cube = self.cube
        return sample_pixels(
            cube.source, (len(cube.bands.good), cube.lines, cube.samples), cube.encoding, count, **options
        )

    def decode(self, stored: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Return float32 (pixel, band) from the `stored` values (band, pixel) of pixels in `columns`."""
        spectra = self.encoding.decode(stored).T
        return spectra if self.resampler is None else self.resampler.resample(spectra, columns)

    def read(self, window: Window, lines: np.ndarray, samples: np.ndarray) -> np.ndarray:
        """Return float32 (pixel, band) at the indices `lines` and `samples`, which are relative to `window`."""
        stored = self.cube.source.read(window, slice(0, len(self.bands.good)))
        return self.decode(stored[:, lines, samples], samples + window[1].start)

    def mark_saturated(self, stored: np.ndarray) -> np.ndarray:
        """Mark the saturated values among `stored` (band, pixel), as (pixel, band)."""
        return (stored.T.astype(np.float32) == self._ceilings) & self.is_saturated


def sample_spectra(
    cube: Cube, count: int = SAMPLE_PIXEL_COUNT, window: Window | None = None, mask: Plane | None = None
) -> np.ndarray:
    """Return up to `count` spectra (pixel, band) with data, as a `PixelReader` gives them, spread over the cube.

    They lie in `window`, and where `mask` is above 0. A band that a map would not use is NaN.
    """
    reader = PixelReader(cube)
    sample = reader.sample_pixels(count, window=window, mask=mask)
    spectra = reader.decode(sample.stored, sample.columns)
    return spectra if reader.resampler is None else np.where(reader.bands.good, spectra, np.float32("nan"))


def find_band_faults(spectra: np.ndarray) -> dict[str, np.ndarray]:
    """Mark the "dead" bands (missing, zero or stuck) and the "wild" ones (often outliers) of a sample (pixel, band)."""
    spectra = spectra[has_data(spectra)]
    if not len(spectra):
        return {fault: np.zeros(spectra.shape[1], bool) for fault in ("dead", "wild")}
    is_finite = np.isfinite(spectra)
    is_dead = (is_finite.mean(axis=0) <= 0.5) | ~(np.abs(spectra) > 0).any(axis=0)
    is_dead |= mark_stuck_bands(np.where(is_dead, np.nan, spectra))
    ordered = np.sort(np.where(is_finite, np.abs(spectra), 0), axis=1)
    upper_quartile = ordered[:, [int(0.75 * (spectra.shape[1] - 1))]]
    is_outlier = (spectra > np.maximum(1.5, 3 * upper_quartile)) | (spectra < -np.maximum(0.2, upper_quartile))
    return {"dead": is_dead, "wild": ~is_dead & (is_outlier.sum(axis=0) > 0.1 * is_finite.sum(axis=0))}


def mark_valid_bands(bands: Bands, sample: np.ndarray) -> np.ndarray:
    """Mark the good bands in which `find_band_faults` finds no fault."""
    faults = find_band_faults(np.where(bands.good, sample, np.nan))
    return bands.good & ~faults["dead"] & ~faults["wild"]


def find_usable_bands(source: Any) -> Bands:
    """Return the bands of a cube or table to train on: ascending, valid, and with no overlap or duplicate."""
    if isinstance(source, Bands):
        return take_bands(source, drop_overlapping_bands(source.wavelength, source.good))
    bands, sample = sample_input(source)
    indices = drop_overlapping_bands(bands.wavelength, mark_valid_bands(bands, sample))
    if not indices.size:
        name = source if isinstance(source, str | os.PathLike) else "The input"
        raise InputError(f"{name} has no usable band. Check it with `grsir.open_cube()`.")
    return take_bands(bands, indices)


def sample_input(source: Any) -> tuple[Bands, np.ndarray]:
    """Return the bands of a cube or table, and a sample of its spectra (spectrum, band)."""
    is_table_file = isinstance(source, str | os.PathLike) and identify_format(Path(source))[0] in SPECTRA_KINDS
    if isinstance(source, Spectra) or is_table_file or _is_database(source):
        from grsir.io.tables.spectra import load_spectra  # slow to import, and a map does not need it

        spectra = load_spectra(source)
        sample = spectra.values[:: 1 + len(spectra.values) // SAMPLE_PIXEL_COUNT]
        return spectra.bands, sample[[not is_too_bright(row) for row in sample]]  # a band list may have other columns
    cube = open_cube(source)
    return cube.bands, sample_spectra(cube)


def _is_database(source: Any) -> bool:
    return "spectra" in getattr(source, "data_vars", ()) and source["spectra"].ndim == 2
