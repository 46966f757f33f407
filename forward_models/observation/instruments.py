"""The channels that a recipe is simulated for."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from forward_models.errors import RecipeError
from forward_models.materials.constants import interpolate_table
from forward_models.observation import crism, omega
from forward_models.recipe.schema import Recipe
from forward_models.recipe.sections import MAX_BANDS, Curves, EvenCentres, Instrument
from forward_models.values import Range, get_bounds

Span = tuple[float, float]
Spans = Span | Sequence[Span]
"""One (min, max) pair of wavelengths in micrometres, or several."""
_MATCH_TOLERANCE = 0.2  # in channel widths: a band this is_match to a channel may be that channel


@dataclass(frozen=True, eq=False)
class Channels:
    """Centres and full widths at half maximum of Gaussian channels, in micrometres, and their noise if it is known."""

    centre: np.ndarray
    fwhm: np.ndarray
    noise: np.ndarray | None = None

    def __getitem__(self, selection: np.ndarray | slice) -> "Channels":
        return Channels(
            self.centre[selection], self.fwhm[selection], None if self.noise is None else self.noise[selection]
        )


def recipe_channels(recipe: Recipe, wavelengths: Spans | None = None) -> Channels:
    """Return the channels of the recipe's instrument, within `wavelengths` or else within the recipe's ranges."""
    spans = to_spans(wavelengths, recipe.instrument.wavelengths_um)
    return select_channels(_build_instrument_channels(recipe.instrument), spans)


def describe_bands(recipe: Recipe, centre: np.ndarray, fwhm: np.ndarray | None, spacing: np.ndarray) -> Channels:
    """Give observed bands the recipe's noise and, if they state no widths, the recipe's, CRISM's or their `spacing`."""
    instrument = recipe.instrument
    if fwhm is None:
        fwhm = _match_instrument_widths(instrument, centre)
        for fallback in instrument.other_fwhm_um or crism.find_crism_widths(centre), spacing:
            fwhm = np.where(np.isnan(fwhm), fallback, fwhm)
    return Channels(np.asarray(centre, float), np.asarray(fwhm, float), _get_noise(instrument, centre))


def get_trusted_spans(recipe: Recipe, observed: Channels, wavelengths: Spans | None) -> list[Span]:
    """Return `wavelengths` as a list, or else the ranges that the recipe trusts on the `observed` channels."""
    instrument = recipe.instrument
    is_same_instrument = np.isfinite(_match_instrument_widths(instrument, observed.centre)).any()
    trusted = (
        instrument.wavelengths_um
        if is_same_instrument
        else instrument.other_wavelengths_um or instrument.wavelengths_um
    )
    return to_spans(wavelengths, trusted)


def to_spans(wavelengths: Spans | None, default: list[Range] | None = None) -> list[Span]:
    """Return one pair or several as a list of pairs. With none, return those of `default`, or all wavelengths."""
    if wavelengths is None or not len(wavelengths):
        return [get_bounds(span) for span in default] if default else [(0, np.inf)]
    return [(low, high) for low, high in np.reshape(wavelengths, (-1, 2)).tolist()]


def get_tabulated_curves(curves: Curves, kind: str) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Return the wavelengths and the named spectra of the "background" or the "atmosphere"."""
    if curves.built_in:
        return omega.get_mars_curves(kind)
    return np.array(curves.wavelength_um), {name: np.array(values) for name, values in curves.values.items()}


def curves_at(curves: Curves, kind: str, centre: np.ndarray) -> dict[str, np.ndarray]:
    """Return the named spectra of the "background" or "atmosphere" at these centres, with NaN where there are none."""
    axis, spectra = get_tabulated_curves(curves, kind)
    return {name: interpolate_table(centre, axis, values) for name, values in spectra.items()}


def _build_instrument_channels(instrument: Instrument) -> Channels:
    if instrument.name:
        centre, fwhm = (
            omega.get_operational_channels(instrument.orbit) if instrument.name == "omega" else crism.get_all_channels()
        )
    elif instrument.centres_um:
        centre = _expand_centres(instrument.centres_um)
    else:
        raise RecipeError("instrument: it has no channels. Give name, centres_um, table or like, or pass `like=`.")
    if instrument.fwhm_um:
        fwhm = _broadcast_to_channels("fwhm_um", instrument.fwhm_um, centre)
    if np.unique(centre).size < centre.size:
        raise RecipeError("instrument.centres_um: a centre is repeated. List each channel once.")
    return Channels(centre, fwhm, _get_noise(instrument, centre))[np.argsort(centre)]


def _expand_centres(centres: list[float] | EvenCentres) -> np.ndarray:
    return centres.to_array() if isinstance(centres, EvenCentres) else np.array(centres)


def _match_instrument_widths(instrument: Instrument, centre: np.ndarray) -> np.ndarray:
    """Return the widths of these bands if they are channels of the recipe's instrument, and NaN if not."""
    unknown = np.full(centre.shape, np.nan)
    if not (instrument.name or instrument.centres_um):
        return unknown
    if instrument.name == "crism" and not instrument.fwhm_um:
        return crism.find_crism_widths(centre)
    is_omega = instrument.name and not instrument.fwhm_um
    nominal = Channels(*omega.get_all_channels()) if is_omega else _build_instrument_channels(instrument)
    in_range = (centre > (nominal.centre - nominal.fwhm / 2).min()) & (
        centre < (nominal.centre + nominal.fwhm / 2).max()
    )
    if not in_range.any():
        return unknown
    # Where detectors overlap, a shift of all the bands would pair some with the wrong detector.
    shift = np.median((centre - nominal.centre[_find_nearest(nominal, centre)])[in_range])
    nearest = _find_nearest(nominal, centre - shift)
    is_match = np.abs(nominal.centre[nearest] - centre) < _MATCH_TOLERANCE * nominal.fwhm[nearest]
    # Another instrument's bands match some channels by chance, and a finer instrument's match several to one.
    is_same_instrument = np.unique(nearest[is_match]).size >= 0.9 * np.unique(centre[in_range]).size
    return np.where(in_range, nominal.fwhm[nearest], np.nan) if is_same_instrument else unknown


def _find_nearest(channels: Channels, centre: np.ndarray) -> np.ndarray:
    return np.array([np.abs(channels.centre - value).argmin() for value in centre], int)


def _get_noise(instrument: Instrument, centre: np.ndarray) -> np.ndarray | None:
    if instrument.noise is None:
        return None
    noise = np.array(instrument.noise)
    if noise.ndim == 2:
        return noise[np.maximum(np.searchsorted(noise[:, 0], centre, side="right") - 1, 0), 1]
    if noise.size == 1 or not instrument.centres_um:
        return _broadcast_to_channels("noise", noise.tolist(), centre)
    nominal = _expand_centres(instrument.centres_um)
    order = np.argsort(nominal)
    return np.interp(centre, nominal[order], _broadcast_to_channels("noise", noise.tolist(), nominal)[order])


def _broadcast_to_channels(key: str, values: list[float], centre: np.ndarray) -> np.ndarray:
    if len(values) not in (1, centre.size):
        raise RecipeError(f"instrument.{key}: {len(values)} values for {centre.size} channels. Give one, or one each.")
    return np.full(centre.shape, values)


def is_within(centre: np.ndarray, spans: Sequence[Span]) -> np.ndarray:
    """Return which centres lie in any of the ranges, to within rounding."""
    return np.any([(centre >= low * (1 - 1e-6)) & (centre <= high * (1 + 1e-6)) for low, high in spans], axis=0)


def select_channels(channels: Channels, spans: Sequence[Span]) -> Channels:
    """Return the channels in any of the ranges, and raise an error if there are none or too many."""
    selected = channels[is_within(channels.centre, spans)]
    if not selected.centre.size:
        raise RecipeError(
            f"no channel lies within {' or '.join(f'{low:g}-{high:g}' for low, high in spans)} um: they span "
            f"{channels.centre.min():g}-{channels.centre.max():g} um. "
            "Change `wavelengths=` or instrument.wavelengths_um."
        )
    if selected.centre.size > MAX_BANDS:
        raise RecipeError(f"{selected.centre.size} channels are over the limit of {MAX_BANDS}. Narrow `wavelengths=`.")
    return selected
