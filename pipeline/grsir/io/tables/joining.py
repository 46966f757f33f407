"""Grouping and concatenation of spectra from several files or columns."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from grsir.core.bands import compute_band_spacing, resample, take_bands
from grsir.core.cube import Bands, Quantity
from grsir.core.detectors import drop_overlapping_bands
from grsir.core.spectra import Spectra


def iter_batches(parts: Sequence[Spectra]) -> Iterator[tuple[np.ndarray, Spectra]]:
    """Yield each batch of spectra with the same bands, quantity and angle names, with its rows among all `parts`."""
    batches, offset = defaultdict(list), 0
    for part in parts:
        arrays = (part.bands.wavelength, part.bands.fwhm, part.bands.good)
        key = (*(array.tobytes() for array in arrays if array is not None), part.quantity, *part.geometry)
        batches[key].append((offset + np.arange(len(part.names)), part))
        offset += len(part.names)
    for batch in batches.values():
        rows, members = zip(*batch, strict=True)
        yield np.concatenate(rows), members[0] if len(members) == 1 else stack_spectra(members)


def stack_spectra(parts: Sequence[Spectra]) -> Spectra:
    """Concatenate spectra that have the same bands and angle names."""
    geometry = {name: np.concatenate([part.geometry[name] for part in parts]) for name in parts[0].geometry}
    names = tuple(name for part in parts for name in part.names)
    values = np.concatenate([part.values for part in parts])
    return replace(parts[0], names=names, values=values, geometry=geometry, quantity=_get_common_quantity(parts))


def _get_common_quantity(parts: Sequence[Spectra]) -> Quantity | None:
    """Return the quantity that all `parts` declare, or None if they differ."""
    quantities = {part.quantity for part in parts}
    return quantities.pop() if len(quantities) == 1 else None


def align_to_all_bands(parts: Sequence[Spectra]) -> Spectra:
    """Put the spectra on the union of their wavelengths, with NaN at those that a spectrum lacks."""
    if len(parts) == 1:
        return parts[0]
    if all(np.array_equal(part.bands.wavelength, parts[0].bands.wavelength, equal_nan=True) for part in parts):
        return stack_spectra(parts)
    centres = np.unique(np.concatenate([part.bands.wavelength[part.bands.good] for part in parts]))
    bands, aligned_parts = Bands(centres, None, centres > 0), []
    for part in parts:
        values = np.full((len(part.names), len(centres)), np.nan, np.float32)
        values[:, np.searchsorted(centres, part.bands.wavelength[part.bands.good])] = part.values[:, part.bands.good]
        aligned_parts.append(replace(part, values=values, bands=bands))
    return stack_spectra(aligned_parts)


def resample_to_coarsest_bands(parts: Sequence[Spectra]) -> Spectra:
    """Resample single spectra to the coarsest of their band sets, over the range that all of them cover."""
    batches = list(iter_batches(parts))
    band_sets = (batch.bands for _, batch in batches)
    coarsest = max(band_sets, key=lambda bands: np.nanmedian(compute_band_spacing(bands.wavelength)))
    bands = take_bands(coarsest, drop_overlapping_bands(coarsest.wavelength, coarsest.good))
    values, is_covered = np.empty((len(parts), len(bands.good)), np.float32), bands.good.copy()
    for rows, batch in batches:
        values[rows] = resample(batch.values, batch.bands, bands)
        is_covered &= np.isfinite(values[rows]).any(axis=0)
    notes = [note for part in parts for note in part.assumptions]
    if len({batch.bands.wavelength.tobytes() for _, batch in batches}) > 1:
        notes.append("The files differ in their bands, and were resampled to the coarsest.")
    names = tuple(part.names[0] for part in parts)
    spectra = Spectra(names, values[:, is_covered], take_bands(bands, is_covered))
    return replace(spectra, assumptions=tuple(dict.fromkeys(notes)), quantity=_get_common_quantity(parts))
