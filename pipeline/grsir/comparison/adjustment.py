"""Fitting the nuisance parameters of simulated spectra to observed ones, with the estimates held fixed.

The estimates describe only the recipe's surface. A pixel that is partly bare ground differs from their spectrum even
when they are right. A fair comparison therefore fits the parameters that the model does not estimate, and the
perturbations of the augmentation: roughness, gain, tilt, shift, bare ground and atmosphere.
"""

import math
from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from forward_models import ANGLES, Recipe, draw_parameters
from forward_models.observation.errors import InstrumentEffects, apply_instrument_effects
from forward_models.observation.instruments import curves_at
from forward_models.randomization import MODERATE_ANGLE
from grsir.comparison.least_squares import estimate_jacobian, solve_least_squares
from grsir.core.cube import Bands
from grsir.model.parameter import Parameter
from grsir.simulation import spectra_at

_LINEARIZATION_COUNT = 3
_MAX_STANDARD_DEVIATIONS = 3  # bounds the gain, the tilt and the shift
_ROUGHNESS = "ground roughness"  # the fraction of the way from the nominal angles to moderate ones

Columns = dict[str, np.ndarray]


class NuisanceFit(NamedTuple):
    """Spectra are (spectrum, band), and each named array has a value for each spectrum."""

    simulated: np.ndarray
    matched: Columns  # the recipe's parameters that were not fixed
    adjusted: np.ndarray
    adjustments: Columns  # the shift is in nanometres


def fit_nuisance_parameters(
    recipe: Recipe,
    fixed: Mapping[str, np.ndarray],
    observed: np.ndarray,
    bands: Bands,
    perturbations: Mapping[str, Any],
) -> NuisanceFit:
    """Fit everything but the `fixed` parameters to each of the `observed` spectra, ignoring their NaN bands.

    `recipe` has one terrain, and `perturbations` holds the magnitudes that a model records.
    """
    surface = _SurfaceModel(recipe, fixed, bands, perturbations)
    effects = _InstrumentModel(recipe, bands.wavelength, perturbations)
    surface_unknowns, effect_unknowns = (
        np.tile(np.array(part.initial_values, float), (len(observed), 1)) for part in (surface, effects)
    )
    count, is_missing = surface_unknowns.shape[1], np.isnan(observed)

    def compute_residuals(spectra: np.ndarray, unknowns: np.ndarray) -> np.ndarray:
        return np.where(is_missing, 0, effects.apply(spectra, unknowns) - observed)

    def compute_linearized_residuals(origin: np.ndarray, jacobian: np.ndarray, unknowns: np.ndarray) -> np.ndarray:
        change = np.einsum("...su,sub->...sb", unknowns[..., :count] - origin, jacobian)
        return compute_residuals(simulated + change, unknowns[..., count:])

    # A simulation costs far more than the instrument effects, so the solver works on successive linearisations of it.
    simulated = surface.simulate(surface_unknowns)
    for _ in range(_LINEARIZATION_COUNT if count else 0):
        jacobian = estimate_jacobian(surface.simulate, surface_unknowns, simulated)
        objective = partial(compute_linearized_residuals, surface_unknowns, jacobian)
        solution = solve_least_squares(objective, np.hstack([surface_unknowns, effect_unknowns]))
        candidates, effect_unknowns = np.hsplit(solution, [count])
        candidate_spectra = surface.simulate(candidates)
        is_feasible = np.isfinite(candidate_spectra).all(axis=1)
        surface_unknowns[is_feasible], simulated[is_feasible] = candidates[is_feasible], candidate_spectra[is_feasible]
    effect_unknowns = solve_least_squares(partial(compute_residuals, simulated), effect_unknowns)
    return NuisanceFit(
        simulated=simulated,
        matched=surface.to_physical(surface_unknowns),
        adjusted=effects.apply(simulated, effect_unknowns),
        adjustments=effects.to_physical(effect_unknowns),
    )


class _SurfaceModel:
    """The recipe's free parameters and the roughness of the ground, as unknowns from 0 to 1."""

    def __init__(
        self, recipe: Recipe, fixed: Mapping[str, np.ndarray], bands: Bands, perturbations: Mapping[str, Any]
    ) -> None:
        self.recipe, self.fixed, self.bands = recipe, fixed, bands
        self.free = [
            Parameter(varying.name, varying.units, varying.scale, varying.low, varying.high)
            for varying in recipe.varying
            if varying.name not in fixed
        ]
        # The middle of every range need not be a feasible mixture, so a fit starts from the median of the samples.
        samples = draw_parameters(recipe, samples=64) if self.free else {}
        self.initial_values = [float(np.median(parameter.to_unit(samples[parameter.name]))) for parameter in self.free]
        self.angles = [name for name in ANGLES if name in fixed and recipe.uses_angles]
        max_roughness = min(perturbations.get("physics", 0) * perturbations.get("roughness", 0), 1)
        if self.angles and max_roughness:
            self.free.append(Parameter(_ROUGHNESS, "1", "linear", 0, max_roughness))
            self.initial_values.append(0)

    def to_physical(self, unknowns: np.ndarray) -> Columns:
        return {free.name: free.from_unit(column) for free, column in zip(self.free, unknowns.T, strict=True)}

    def simulate(self, unknowns: np.ndarray) -> np.ndarray:
        """Return spectra (..., spectrum, band) from unknowns (..., spectrum, unknown)."""
        shape, unknowns = unknowns.shape[:-1], _flatten_rows(unknowns)
        values = {name: np.broadcast_to(column, shape).ravel() for name, column in self.fixed.items()}
        values |= self.to_physical(unknowns)
        if (roughness := values.pop(_ROUGHNESS, None)) is not None:
            moderate = np.mean(MODERATE_ANGLE)
            values |= {name: values[name] + roughness * (moderate - values[name]) for name in self.angles}
        spectra = spectra_at(self.recipe, values, self.bands)  # a single spectrum if nothing varies
        return np.broadcast_to(spectra, (len(unknowns), spectra.shape[1])).astype(float).reshape(*shape, -1)


class _InstrumentModel:
    """The instrument effects as unknowns from 0 to 1: the named ones, and then a weight for each background."""

    def __init__(self, recipe: Recipe, wavelength: np.ndarray, perturbations: Mapping[str, Any]) -> None:
        self.wavelength = wavelength
        backgrounds = _get_scene_curves(recipe, "background", wavelength)
        self.transmittances = _get_scene_curves(recipe, "atmosphere", wavelength)
        bounds = {
            name: np.array([-1.0, 1]) * _MAX_STANDARD_DEVIATIONS * perturbations[name]
            for name in ("gain", "tilt", "shift")
        }
        max_shade = min(perturbations.get("physics", 0), 1) * perturbations.get("shade", 0)
        bounds["gain"][0] += np.log1p(-min(max_shade, 0.9))
        if len(backgrounds):
            bounds["ground"] = np.array([0, perturbations["ground"]])
        if len(self.transmittances):
            bounds["atmosphere"] = np.array(perturbations["atmosphere"])
        self.bounds = {name: ends for name, ends in bounds.items() if ends.any()}
        self.backgrounds = backgrounds if "ground" in self.bounds else backgrounds[:0]
        neutral_values = [np.interp(0, ends, (0, 1)) for ends in self.bounds.values()]
        self.initial_values = neutral_values + [0.5] * len(self.backgrounds)

    def to_physical(self, unknowns: np.ndarray) -> Columns:
        named_columns = zip(self.bounds.items(), unknowns.T, strict=False)
        return {name: low + (high - low) * column for (name, (low, high)), column in named_columns}

    def apply(self, spectra: np.ndarray, unknowns: np.ndarray) -> np.ndarray:
        """Return `spectra` with the effects of the unknowns (..., spectrum, unknown)."""
        shape, unknowns = (*unknowns.shape[:-1], len(self.wavelength)), _flatten_rows(unknowns)
        spectra = _flatten_rows(np.broadcast_to(spectra, shape))
        values = {name: column[:, None] for name, column in self.to_physical(unknowns).items()}
        weights = unknowns[:, len(self.bounds) :] + 1e-6
        effects = InstrumentEffects(
            ground=weights @ self.backgrounds / weights.sum(axis=1, keepdims=True) if len(self.backgrounds) else None,
            ground_share=values.get("ground"),
            transmission=self.transmittances[0] if len(self.transmittances) else None,
            power=values.get("atmosphere"),
            shift_um=values["shift"] / 1000 if "shift" in values else None,
            gain=values.get("gain", 0),
            tilt=values.get("tilt", 0),
        )
        return apply_instrument_effects(spectra, self.wavelength, effects).reshape(shape)


def _flatten_rows(array: np.ndarray) -> np.ndarray:
    return array.reshape(math.prod(array.shape[:-1]), array.shape[-1])  # -1 is ambiguous if there are no unknowns


def _get_scene_curves(recipe: Recipe, kind: str, wavelength: np.ndarray) -> np.ndarray:
    """Return the recipe's curves of this `kind`, (curve, band), or none if they do not cover `wavelength`."""
    curves = getattr(recipe.scene, kind)
    spectra = np.array(list(curves_at(curves, kind, wavelength).values()) if curves else [])
    return spectra if np.isfinite(spectra).all() else spectra[:0]
