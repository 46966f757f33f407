"""Surveying the inputs of a run for their bands, angles and noise, and grouping those that can share a model."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from grsir.apply.matching import is_iof
from grsir.apply.planning import Selection
from grsir.apply.table_input import to_reflectance_factor
from grsir.apply.tiles import split_span
from grsir.comparison.pixels import scattered_spectra, take_spectra
from grsir.core.bands import match_bands, take_bands
from grsir.core.cube import ANGLES, Bands, Quantity
from grsir.core.errors import InputError
from grsir.core.spectra import Spectra
from grsir.io.cubes.survey import SAMPLE_PIXEL_COUNT, find_usable_bands, mark_valid_bands, sample_spectra
from grsir.learn.noise import MIN_RELATIVE_NOISE, estimate_noise

_MIN_SHARED_BAND_FRACTION = 0.9  # a shared model must keep this fraction of each input's usable bands
_MAX_NOISE_RATIO = 2.0  # inputs whose noise differs by more get separate models
_MAX_ANGLE_DEGREES = 85.0  # nearer the horizon, slopes and shadows dominate and a flat model does not hold
_MIN_RELATIVE_BRIGHTNESS = 0.05  # of the bright pixels': darker ones are sky or shadow, and hold only noise
_MAX_NOISE_BANDS = 512  # the cost of a noise estimate is cubic in the bands, so more are estimated in segments
_MAX_REFLECTANCE = 5.0  # a larger value is a spike or undeclared fill
_STRIP_PIXELS = 2**20

AngleRanges = dict[str, tuple[float, float]]


@dataclass(eq=False)
class InputSummary:
    """What a survey found in one cube or table.

    `sample` holds some of its spectra on its usable bands, as reflectance factors or albedos. `noise` is their
    standard deviation in each band, or None if the spectra are too few.
    """

    name: str
    quantity: Quantity | None
    angles: AngleRanges
    sample: Spectra
    noise: np.ndarray | None

    @property
    def bands(self) -> Bands:
        return self.sample.bands

    def is_observed_like(self, other: "InputSummary") -> bool:
        """Return whether the two have the same known angles, the same kind of quantity, and similar noise."""
        ratio = 1 if self.noise is None or other.noise is None else np.median(self.noise) / np.median(other.noise)
        return (
            self.angles.keys() == other.angles.keys()
            and (self.quantity == "albedo") == (other.quantity == "albedo")
            and bool(1 / _MAX_NOISE_RATIO <= ratio <= _MAX_NOISE_RATIO)
        )


def survey_cube(selection: Selection) -> InputSummary:
    """Survey the selected pixels of a cube."""
    cube, window, mask = selection
    is_iof(cube.quantity, cube.geometry, cube.name)  # raises if that is ambiguous
    ranges = {name: _read_angle_range(selection, name) for name in ANGLES if name in cube.geometry}
    angles = {name: span for name, span in ranges.items() if span is not None}
    values = sample_spectra(cube, SAMPLE_PIXEL_COUNT, window, mask)
    sample = replace(scattered_spectra(cube, SAMPLE_PIXEL_COUNT, window, mask), assumptions=tuple(cube.assumptions))
    return _summarize(cube.name, cube.quantity, angles, values, sample)


def survey_table(spectra: Spectra, name: str, quantity: Quantity | None) -> InputSummary:
    """Survey a table, whose `geometry` holds all of its known angles."""
    ranges = {angle: _get_angle_range(degrees) for angle, degrees in spectra.geometry.items()}
    angles = {angle: span for angle, span in ranges.items() if span}
    is_iof(quantity, spectra.geometry, name)
    sample = _thin_spectra(replace(spectra, quantity=quantity), SAMPLE_PIXEL_COUNT)
    return _summarize(name, quantity, angles, sample.values, to_reflectance_factor(sample))


def _summarize(
    name: str, quantity: Quantity | None, angles: AngleRanges, values: np.ndarray, sample: Spectra
) -> InputSummary:
    """`values` are spectra as the input holds them, and `sample` are reflectance factors. Both have all its bands."""
    is_valid = mark_valid_bands(sample.bands, values)
    if not is_valid.any():
        raise InputError(f"{name} has no usable band. See why with `grsir.open_cube()`.")
    bands = find_usable_bands(replace(sample.bands, good=is_valid))
    columns = match_bands(bands, replace(sample.bands, good=is_valid))
    # The noise is constant in I/F, so it is estimated before the division by the cosine of the incidence.
    if (noise := _estimate_band_noise(values[:, columns])) is not None and quantity == "iof":
        noise = noise / np.cos(np.radians(np.mean(angles.get("incidence", 0))))
    sample = replace(sample, values=_mask_impossible(sample.values[:, columns]), bands=bands)
    return InputSummary(name, quantity, angles, _drop_unlit_spectra(sample), noise)


def _mask_impossible(values: np.ndarray) -> np.ndarray:
    return np.where(np.abs(values) < _MAX_REFLECTANCE, values, np.float32("nan"))


def _estimate_band_noise(values: np.ndarray) -> np.ndarray | None:
    values = _mask_impossible(values)
    segments = np.array_split(values, -(-values.shape[1] // _MAX_NOISE_BANDS), axis=1)
    estimates = [noise for segment in segments if (noise := estimate_noise(segment)) is not None]
    if len(estimates) < len(segments):
        return None
    return np.maximum(np.concatenate(estimates), MIN_RELATIVE_NOISE * np.nanmean(np.abs(values)))


def _drop_unlit_spectra(sample: Spectra) -> Spectra:
    if not sample.names:
        return sample
    brightness = np.nan_to_num(sample.values).mean(axis=1)
    is_lit = brightness > _MIN_RELATIVE_BRIGHTNESS * np.quantile(brightness, 0.95)
    for degrees in sample.geometry.values():
        is_lit &= degrees <= _MAX_ANGLE_DEGREES
    return take_spectra(sample, np.flatnonzero(is_lit))


def _thin_spectra(spectra: Spectra, max_count: int) -> Spectra:
    return take_spectra(spectra, np.arange(0, len(spectra.names), -(-len(spectra.names) // max_count) or 1))


def _read_angle_range(selection: Selection, name: str) -> tuple[float, float] | None:
    cube, (lines, samples), mask = selection
    bounds: list[float] = []
    for strip in split_span(lines, max(1, _STRIP_PIXELS // cube.samples)):
        degrees = cube.geometry[name].read((strip, samples))
        bounds += _get_angle_range(degrees if mask is None else degrees[mask.read((strip, samples)) > 0]) or ()
    return _get_angle_range(np.array(bounds))


def _get_angle_range(degrees: np.ndarray) -> tuple[float, float] | None:
    """Return the range of the angles that are above the horizon, if any are."""
    degrees = np.minimum(degrees[(degrees >= 0) & (degrees < 90)], _MAX_ANGLE_DEGREES)
    return (float(degrees.min()), float(degrees.max())) if degrees.size else None


class InputGroup:
    """Inputs that share one model, which is trained on the `bands` that are usable in all of them."""

    def __init__(self, first: InputSummary) -> None:
        self.members, self.bands = [first], first.bands
        self._max_band_count = len(first.bands.wavelength)

    def try_add(self, member: InputSummary) -> bool:
        """Add an input that resembles the first, if the bands that all then share are nearly all of each one's."""
        is_shared = match_bands(self.bands, member.bands) >= 0
        max_band_count = max(self._max_band_count, len(member.bands.wavelength))
        if is_shared.sum() < _MIN_SHARED_BAND_FRACTION * max_band_count or not member.is_observed_like(self.members[0]):
            return False
        self.members.append(member)
        self.bands, self._max_band_count = take_bands(self.bands, is_shared), max_band_count
        # The members share one budget of spectra, so that memory does not grow with the archive.
        count = len(self.members)
        for other in self.members if count.bit_count() == 1 else [member]:
            other.sample = _thin_spectra(other.sample, -(-SAMPLE_PIXEL_COUNT // count))
        return True

    @property
    def angles(self) -> AngleRanges:
        spans = {name: np.array([member.angles[name] for member in self.members]) for name in self.members[0].angles}
        return {name: (float(span.min()), float(span.max())) for name, span in spans.items()}

    @cached_property
    def sample(self) -> Spectra:
        """Spectra of all the members, on the shared bands. Use it only once the group is complete."""
        samples = [member.sample for member in self.members]
        values = np.concatenate([sample.values[:, match_bands(self.bands, sample.bands)] for sample in samples])
        names = tuple(name for sample in samples for name in sample.names)
        geometry = {name: np.concatenate([sample.geometry[name] for sample in samples]) for name in self.angles}
        quantity: Quantity = "albedo" if self.members[0].quantity == "albedo" else "reflectance"
        return _thin_spectra(Spectra(names, values, self.bands, geometry, quantity=quantity), SAMPLE_PIXEL_COUNT)

    def estimate_noise(self, bands: Bands) -> np.ndarray | None:
        """Return the root mean square noise of the members in `bands`, or None if all their spectra are too few."""
        estimates = [(member.bands, member.noise) for member in self.members if member.noise is not None]
        if not estimates and (pooled := _estimate_band_noise(self.sample.values)) is not None:
            estimates = [(self.bands, pooled)]  # files of one spectrum each
        levels = [np.interp(bands.wavelength, source.wavelength, noise) for source, noise in estimates]
        return np.sqrt(np.mean(np.square(levels), axis=0)) if levels else None


def add_to_groups(groups: list[InputGroup], member: InputSummary) -> None:
    """Add `member` to the first of the `groups` that accepts it, or else append a new group."""
    if not any(group.try_add(member) for group in groups):
        groups.append(InputGroup(member))
