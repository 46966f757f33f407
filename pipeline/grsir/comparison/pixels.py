"""Pixels of a cube as a table of spectra, each named by its line and sample."""

from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np

from grsir.apply.table_input import to_reflectance_factor
from grsir.core.cube import ANGLES, Cube, Plane, Window
from grsir.core.errors import InputError
from grsir.core.spectra import Spectra
from grsir.io.cubes.sampling import has_data, iter_sample_windows
from grsir.io.cubes.survey import PixelReader
from grsir.io.tables.joining import stack_spectra

DEFAULT_PIXEL_COUNT = 1000
_MAX_WINDOW_COUNT = 64
_MAX_VALUES_READ = 2**27


def pixel_spectrum(cube: Cube, line: int, sample: int) -> Spectra:
    """Return one pixel, counted from 0, as reflectance factor."""
    window = get_pixel_window(cube, line, sample)
    return _read_pixels(PixelReader(cube), window, np.zeros(1, int))


def scattered_spectra(
    cube: Cube, count: int = DEFAULT_PIXEL_COUNT, within: Window | None = None, mask: Plane | None = None
) -> Spectra:
    """Return up to about `count` pixels with data, sampled over a cube, as reflectance factor.

    They lie `within` a window whose slices have both bounds, and where the `mask` is above 0.
    """
    lines, samples = within or (slice(0, cube.lines), slice(0, cube.samples))
    shape = lines.stop - lines.start, samples.stop - samples.start
    values_per_block = int(np.minimum(cube.source.block, shape).prod()) * len(cube.bands.wavelength)
    max_block_count = max(_MAX_VALUES_READ // values_per_block, 2)
    blocks = list(islice(iter_sample_windows(shape, cube.source.block, _MAX_WINDOW_COUNT), max_block_count))
    reader, rng, parts = PixelReader(cube), np.random.default_rng(0), []
    for block_lines, block_samples in blocks:
        window = _shift_slice(block_lines, lines.start), _shift_slice(block_samples, samples.start)
        pixel_count = (block_lines.stop - block_lines.start) * (block_samples.stop - block_samples.start)
        candidates = np.arange(pixel_count) if mask is None else np.flatnonzero(mask.read(window) > 0)
        parts.append(_read_pixels(reader, window, rng.permutation(candidates)[: -(-count // len(blocks))]))
    spectra = stack_spectra(parts)
    return take_spectra(spectra, np.flatnonzero(has_data(spectra.values)))


def get_pixel_window(cube: Cube, line: int, sample: int) -> Window:
    """Return the window of one pixel, or raise if the cube has no such pixel."""
    if not (0 <= line < cube.lines and 0 <= sample < cube.samples):
        raise InputError(
            f"{cube.name} has no pixel {line},{sample}. Lines run from 0 to {cube.lines - 1}, "
            f"and samples from 0 to {cube.samples - 1}."
        )
    return slice(line, line + 1), slice(sample, sample + 1)


def format_pixel_name(cube: Cube, line: int, sample: int) -> str:
    """Return the name of a pixel in figures and tables."""
    return f"{Path(cube.name).name}, line {line}, sample {sample}"


def take_spectra(spectra: Spectra, rows: np.ndarray) -> Spectra:
    """Return the spectra at the indices `rows`."""
    names = tuple(spectra.names[row] for row in rows)
    geometry = {name: angle[rows] for name, angle in spectra.geometry.items()}
    return replace(spectra, names=names, values=spectra.values[rows], geometry=geometry)


def _shift_slice(span: slice, offset: int) -> slice:
    return slice(span.start + offset, span.stop + offset)


def _read_pixels(reader: PixelReader, window: Window, flat_indices: np.ndarray) -> Spectra:
    """Read the pixels of a `window` at the row-major `flat_indices`, as a map sees them."""
    cube = reader.cube
    lines, samples = np.divmod(flat_indices, window[1].stop - window[1].start)
    angles = {name: cube.geometry[name].read(window)[lines, samples] for name in ANGLES if name in cube.geometry}
    positions = zip(lines + window[0].start, samples + window[1].start, strict=True)
    names = tuple(format_pixel_name(cube, line, sample) for line, sample in positions)
    values = reader.read(window, lines, samples)
    return to_reflectance_factor(Spectra(names, values, reader.bands, angles, cube.files, quantity=cube.quantity))
