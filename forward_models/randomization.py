"""Domain randomisation: a recipe's spectra, with the physics sampled independently for each spectrum.

The magnitude of each perturbation is the recipe's allowance times the sample's strength. The constants below define
the distributions, and the defaults that depend on the material or the body.
"""

import os
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from forward_models.errors import RecipeError
from forward_models.materials.constants import WATER_ICE_TEMPERATURE_WEIGHTS, compute_water_ice_constants
from forward_models.mixture import Mixture
from forward_models.observation.ground import compute_thermal_emission
from forward_models.observation.haze import add_haze
from forward_models.observation.instruments import Channels
from forward_models.optics.hapke import Hapke, compute_grain_albedo
from forward_models.optics.scattering_layer import compute_layer_optics
from forward_models.optics.shkuratov import Shkuratov
from forward_models.optics.surface import Grains, Surface
from forward_models.perturbations import list_perturbations
from forward_models.quadrature import Quadrature
from forward_models.recipe.design import draw_parameters
from forward_models.recipe.schema import Recipe
from forward_models.recipe.sections import Layer, Material, PythonModel
from forward_models.sampling import GaussianProcess, RandomSampler
from forward_models.spectra import mix_recipe_ground
from forward_models.stack import get_geometry, stack_reflectance
from forward_models.values import Varying

# The error of ln k is a Gaussian process in ln(wavelength): the variance of each component, by its length scale.
K_ERROR_VARIANCES = dict.fromkeys((0.01, 0.03, 0.1, 0.3, np.inf), 0.2)
# Its standard deviation against log10 k. Weak absorption is the hardest to measure.
K_ERROR_STD = ((-8, -5), (0.7, 0.15))
K_ERROR_STD_OF_WATER_AND_DUST = ((-6, -3), (0.4, 0.2))

ASYMMETRY_LIMITS = (-0.6, 0.85)
# The probability of another asymmetry, if its range spans 0. The other samples keep the recipe's, so that estimates
# stay centred near it.
ASYMMETRY_PROBABILITY = 0.4
# Dust is not one compound, so its k is far less certain than that of an ice. Another dust is used in a minority of the
# samples, which widens the intervals without degrading the index. Its change in ln k has a level and a smooth shape,
# both in units of ln(allowance). The level is mostly higher: the built-in dust is the bright airborne fraction, and
# weaker absorption only mimics less dust, whereas stronger absorption makes the grains opaque and changes the spectrum.
OTHER_DUST_PROBABILITY = 0.2
OTHER_DUST_LEVEL, OTHER_DUST_SHAPE_STD = (-0.3, 1), 0.2
OTHER_DUST_VARIANCES = {0.1: 0.5, 0.4: 0.5}
POWDER_FINES = 0.3  # the default allowance for any material but an ice
SIEVE_ERROR = 0.2  # the part of the error in a derived material's effective size that differs between samples
FINES_UM = (2, 10)
MODERATE_ANGLE = (30, 55)  # the lit and visible facets of rough ground lie near such an angle, for any Sun
MAX_LOCAL_INCIDENCE = 87  # degrees
MARS_HAZE = 0.7  # the default allowance on Mars, unless the scene gives the haze
LN_WIDTH_STEP = 0.1  # the factor on the channel widths is quantised, so that samples can share a response matrix

FROST_UM = (20, 100)
MIN_RELATIVE_FROST = 0.1  # of the allowance
FROST_ASYMMETRY = 0.3  # about that of clear, irregular grains, without their diffraction peak
WARM_GROUND_PROBABILITY = 0.15
WARM_GROUND_SPAN_K = 60  # below the allowance
MAX_WARM_EMISSIVITY = 0.5  # the product of warm ground's areal fraction and its emissivity

_BLOCK_SIZE = 160_000  # values at a time: smaller blocks are bound by the interpreter, and larger ones by memory
_MAX_THREADS = 2  # the array operations are short, so more threads would contend for the GIL

Columns = dict[str, np.ndarray]


def varied_spectra(
    recipe: Recipe,
    parameters: Mapping[str, ArrayLike],
    channels: Channels,
    *,
    strength: ArrayLike,
    rng: np.random.Generator,
    haze: tuple[float, float] | None = None,
) -> np.ndarray:
    """Return float32 spectra (sample, channel) of the recipe's main terrain, each with independently sampled physics.

    `parameters` needs every target. Nuisances and angles that it omits are sampled, and other names are ignored.
    `strength` has a value for each sample: 0 is the recipe's exact physics, and 1 its allowances.
    `haze` is a range of optical depths. It replaces the recipe's haze, whatever the strength.
    """
    if isinstance(recipe.model, PythonModel):
        raise RecipeError("model.function: the physics of a Python model cannot be randomised. Use compute_spectra.")
    strength = np.asarray(strength, np.float32).reshape(-1, 1)
    sampler = RandomSampler(len(strength), rng)
    values = _complete_parameters(recipe, parameters, sampler)
    local_values, illumination = _sample_local_angles(recipe, values, strength, sampler)
    spectra = _compute_surface_spectra(recipe, local_values, channels, strength, sampler)
    spectra *= illumination
    centre = channels.centre.astype(np.float32)
    spectra = mix_recipe_ground(recipe, spectra, centre, values)
    _add_warm_ground(spectra, recipe, centre, values, strength, sampler)
    if haze is not None:
        depth = sampler.sample_uniform(*haze)
    else:
        depth = values.get("haze", 0) + strength * sampler.sample_perturbation(0, get_max_haze(recipe))
    if depth.any():
        spectra = add_haze(spectra, depth, get_geometry(recipe, centre, values), fineness=sampler.sample_uniform())
    return spectra.astype(np.float32, copy=False)


def get_max_haze(recipe: Recipe) -> float:
    """Return the maximum optical depth of haze that randomisation adds to the recipe's spectra."""
    if recipe.allowances.haze is not None:
        return recipe.allowances.haze
    return MARS_HAZE if recipe.on_mars and recipe.scene.haze is None else 0


def _get_max_fines(recipe: Recipe, material: Material) -> float:
    if recipe.allowances.fines is not None:
        return recipe.allowances.fines
    return 0 if material.is_ice else POWDER_FINES


def resolve_physics_perturbations(recipe: Recipe) -> dict[str, Any]:
    """Return the magnitude of each physics perturbation of the main terrain: 0 for one that has no effect on it."""
    magnitudes = {entry.key: getattr(recipe.allowances, entry.key) for entry in list_perturbations("physics")}
    magnitudes["haze"] = get_max_haze(recipe)
    magnitudes["fines"] = max((_get_max_fines(recipe, material) for material in recipe.materials.values()), default=0)
    if magnitudes["ice_temperature"] is None:
        magnitudes["ice_temperature"] = float(recipe.on_mars)
    is_applicable = {
        "dust": any(substance.built_in == "mars_dust" for substance in recipe.substances.values()),
        "other_law": isinstance(recipe.model, Hapke),
        "effective_size": any(material.is_derived for material in recipe.materials.values()),
        "frost_share": magnitudes["frost"],
        "slope": recipe.geometry.quantity != "spherical_albedo",
        "roughness": recipe.geometry.quantity != "spherical_albedo",
    }
    return {key: magnitude if is_applicable.get(key, True) else 0 for key, magnitude in magnitudes.items()}


def _sample_event(probability: float, strength: np.ndarray, sampler: RandomSampler) -> np.ndarray:
    """Return a Bernoulli column whose probability falls in proportion to a strength below 1."""
    return sampler.sample_bernoulli(probability * np.minimum(strength, 1))


def _complete_parameters(recipe: Recipe, parameters: Mapping[str, ArrayLike], sampler: RandomSampler) -> Columns:
    """Return every quantity of the recipe as a float32 column."""
    recipe.require_targets(parameters)
    quantities = recipe.get_quantities()
    values: dict[str, ArrayLike] = {name: value for name, value in quantities.items() if not isinstance(value, Varying)}
    if any(parameter.name not in parameters for parameter in recipe.varying):
        sampled = draw_parameters(recipe, int(sampler.rng.integers(2**31)), sampler.count)
        order = sampler.rng.permutation(sampler.count)
        values |= {name: column[order] for name, column in sampled.items()}
    values |= {name: parameters[name] for name in quantities if name in parameters}
    return {name: np.full(sampler.count, np.ravel(value), np.float32)[:, None] for name, value in values.items()}


def _sample_local_angles(
    recipe: Recipe, values: Columns, strength: np.ndarray, sampler: RandomSampler
) -> tuple[Columns, np.ndarray]:
    """Return `values` with the local angles of rough, sloping ground, and the slope's factor on the illumination."""
    magnitudes, nominal = resolve_physics_perturbations(recipe), values["incidence"]
    slope = strength * sampler.sample_perturbation(-magnitudes["slope"], magnitudes["slope"])
    incidence = np.minimum(np.abs(nominal + slope), np.maximum(nominal, MAX_LOCAL_INCIDENCE))
    weight = np.minimum(strength * sampler.sample_perturbation(0, magnitudes["roughness"]), 1)
    angles = {"incidence": incidence, "emergence": values["emergence"]}
    local = {name: angle + weight * (sampler.sample_uniform(*MODERATE_ANGLE) - angle) for name, angle in angles.items()}
    # Under a grazing Sun the ratio is unbounded, but a pixel is never a single plane.
    return values | local, np.clip(np.cos(np.radians(incidence)) / np.cos(np.radians(nominal)), 0.4, 1.6)


def _compute_surface_spectra(
    recipe: Recipe, values: Columns, channels: Channels, strength: np.ndarray, sampler: RandomSampler
) -> np.ndarray:
    """Compute the spectra in blocks of samples that share a reflectance model and the presence of frost."""
    terrain = _RandomizedTerrain(recipe, channels)
    magnitudes = terrain.magnitudes
    ln_width = strength * sampler.sample_perturbation(*np.log(magnitudes["widths"]))
    width_steps = np.round(ln_width[:, 0] / LN_WIDTH_STEP).astype(int)
    responses = {step: terrain.quadrature.build_response(np.exp(LN_WIDTH_STEP * step)) for step in set(width_steps)}
    uses_shkuratov, has_frost = (
        _sample_event(magnitudes[key], strength, sampler)[:, 0] for key in ("other_law", "frost_share")
    )
    spectra = np.empty((sampler.count, channels.centre.size), np.float32)

    def compute_block(rows: np.ndarray, rng: np.random.Generator) -> None:
        arguments = (
            {name: column[rows] for name, column in values.items()},
            strength[rows],
            RandomSampler(rows.size, rng),
        )
        fine_spectra = terrain.sample_reflectance(*arguments, uses_shkuratov[rows[0]])
        if has_frost[rows[0]]:
            fine_spectra = terrain.add_frost(fine_spectra, *arguments)
        for step in set(width_steps[rows]):
            selected = width_steps[rows] == step
            spectra[rows[selected]] = responses[step](fine_spectra[selected])

    blocks, groups, by_width = [], 2 * uses_shkuratov + has_frost, np.argsort(width_steps, kind="stable")
    for group in np.unique(groups):
        members = by_width[groups[by_width] == group]
        blocks += np.array_split(members, min(-(-members.size * terrain.wavelength.size // _BLOCK_SIZE), members.size))
    # Each block has its own generator, so the result does not depend on the number of threads.
    with ThreadPoolExecutor(min(os.cpu_count() or 1, _MAX_THREADS)) as executor:
        list(executor.map(compute_block, blocks, sampler.rng.spawn(len(blocks))))
    return spectra


class _RandomizedTerrain:
    """The recipe's terrain on a spectral quadrature, with random optical constants, sizes and scattering."""

    def __init__(self, recipe: Recipe, channels: Channels) -> None:
        self.recipe, self.magnitudes = recipe, resolve_physics_perturbations(recipe)
        self.quadrature = Quadrature(Mixture.from_recipe(recipe, channels, {}), channels)
        self.wavelength = self.quadrature.wavelength
        cold, warm = (compute_water_ice_constants(self.wavelength, weight).astype(np.float32) for weight in (0, 1))
        self.frost_index, self.ln_k_warm_over_cold = np.sqrt(cold * warm), np.log(warm[1] / cold[1])
        self.k_errors = {
            name: GaussianProcess(np.log(self.wavelength), K_ERROR_VARIANCES, self._get_k_std(name, substance))
            for name, substance in recipe.substances.items()
        }
        self.dust_error = GaussianProcess(np.log(self.wavelength), OTHER_DUST_VARIANCES)
        self.ln_max_dust_factor = np.float32(np.log(recipe.allowances.dust))

    def sample_reflectance(
        self, values: Columns, strength: np.ndarray, sampler: RandomSampler, uses_shkuratov: bool
    ) -> np.ndarray:
        indices = {
            name: self._sample_index(name, substance, strength, sampler)
            for name, substance in self.recipe.substances.items()
        }
        model = partial(self._sample_granular, strength=strength, sampler=sampler, uses_shkuratov=uses_shkuratov)
        reflectance = stack_reflectance(self.recipe, self.wavelength, indices, values, model)
        return np.broadcast_to(reflectance, (sampler.count, self.wavelength.size))

    def add_frost(
        self, substrate: np.ndarray, values: Columns, strength: np.ndarray, sampler: RandomSampler
    ) -> np.ndarray:
        n, k = self.frost_index
        k = k * np.exp(self.ln_k_warm_over_cold * sampler.sample_uniform(-0.5, 0.5))
        albedo = compute_grain_albedo(Grains(n, k, 1.0, 1.0, sampler.sample_log_uniform(*FROST_UM)), self.wavelength)
        depth = self.magnitudes["frost"] * strength * sampler.sample_log_uniform(MIN_RELATIVE_FROST, 1)
        geometry = get_geometry(self.recipe, self.wavelength, values)
        return compute_layer_optics(depth, albedo, FROST_ASYMMETRY, geometry).add_substrate(substrate)

    def _get_k_std(self, name: str, substance: Material | Layer) -> np.ndarray:
        is_water_or_dust = substance.built_in in (*WATER_ICE_TEMPERATURE_WEIGHTS, "mars_dust")
        log_k = np.log10(np.maximum(self.quadrature.indices[name][1], 1e-20))
        table = K_ERROR_STD_OF_WATER_AND_DUST if is_water_or_dust else K_ERROR_STD
        return self.magnitudes["absorption"] * np.interp(log_k, *table)

    def _sample_index(
        self, name: str, substance: Material | Layer, strength: np.ndarray, sampler: RandomSampler
    ) -> tuple[np.ndarray, np.ndarray]:
        n, k = self.quadrature.indices[name]
        # The error's amplitude is random too, from 0 to double, so that some spectra fit well and some do not.
        error = self.k_errors[name].sample(sampler, strength * sampler.sample_uniform(0, 2))
        if (span := self.magnitudes["ice_temperature"]) and substance.built_in in WATER_ICE_TEMPERATURE_WEIGHTS:
            nominal = WATER_ICE_TEMPERATURE_WEIGHTS[substance.built_in]
            change = span * strength * sampler.sample_perturbation(-nominal, 1 - nominal)
            error += self.ln_k_warm_over_cold * np.clip(change, -nominal, 1 - nominal)
        if substance.built_in == "mars_dust":
            amplitude = strength * sampler.sample_bernoulli(OTHER_DUST_PROBABILITY) * self.ln_max_dust_factor
            error += self.dust_error.sample(sampler, amplitude * OTHER_DUST_SHAPE_STD)
            error += amplitude * sampler.sample_uniform(*OTHER_DUST_LEVEL)
        return n, np.multiply(np.exp(error, out=error), k, out=error)

    def _sample_granular(
        self, surface: Surface, strength: np.ndarray, sampler: RandomSampler, uses_shkuratov: bool
    ) -> np.ndarray:
        low, high = self.magnitudes["asymmetry"]
        asymmetry = np.clip(strength * sampler.sample_perturbation(low, high), *ASYMMETRY_LIMITS)
        asymmetry *= _sample_event(ASYMMETRY_PROBABILITY, strength, sampler) | (not low < 0 < high)
        asymmetry *= not uses_shkuratov
        materials = {
            name: self._sample_sizes(self.recipe.materials[name], grains, asymmetry, strength, sampler)
            for name, grains in surface.grains.items()
        }
        model = self.recipe.reflectance_model
        if uses_shkuratov:
            # Shkuratov weights each material by its volume. It must be weighted by cross-section, as under Hapke.
            materials = {
                name: replace(grains, density=grains.density * grains.diameter_um) for name, grains in materials.items()
            }
            return Shkuratov()(replace(surface, grains=materials))
        if isinstance(model, Hapke):
            return model.compute_with_asymmetry(replace(surface, grains=materials), asymmetry)
        # For weak absorption, forward scattering lengthens every path by 1 / (1 - asymmetry).
        materials = {name: replace(grains, k=grains.k / (1 - asymmetry)) for name, grains in materials.items()}
        return model(replace(surface, grains=materials))

    def _sample_sizes(
        self, material: Material, grains: Grains, asymmetry: np.ndarray, strength: np.ndarray, sampler: RandomSampler
    ) -> Grains:
        """Give one material a size distribution and adhering fines and, if its k is derived, an uncertain weight."""
        spread = _discretize_log_normal(strength * sampler.sample_perturbation(0, self.magnitudes["size_spread"]))
        max_fines = _get_max_fines(self.recipe, material)
        fines = np.minimum(strength * sampler.sample_perturbation(0, max_fines), 0.9)
        if max_fines:
            fine_ratio = np.minimum(sampler.sample_log_uniform(*FINES_UM) / grains.diameter_um, 1)
            spread = [*((fraction * (1 - fines), ratio) for fraction, ratio in spread), (fines, fine_ratio)]
        grains = replace(grains, spread=spread)
        if not material.is_derived:
            return grains
        # Its k was fitted to a real powder, so it already includes that powder's asymmetry and fines.
        ln_size_std = strength * np.float32(np.log(self.magnitudes["effective_size"]))
        path = np.exp(sampler.sample_normal(SIEVE_ERROR * ln_size_std))
        grains = replace(grains, k=grains.k * (path * (1 - asymmetry) / (1 - fines)))
        # Grains of another size, with the k that gives the same spectrum, differ only in their weight in a mixture.
        return replace(grains, density=grains.density * np.exp(sampler.sample_normal(ln_size_std)))


def _discretize_log_normal(std: np.ndarray) -> list[tuple[float | np.ndarray, float | np.ndarray]]:
    """Return three Gauss-Hermite sizes whose mean by cross-section, which is the optical diameter, is 1."""
    ratio = np.exp(3**0.5 * std)
    mean = 2 / 3 + (ratio + 1 / ratio) / 6
    return [(1 / 6, 1 / (ratio * mean)), (2 / 3, 1 / mean), (1 / 6, ratio / mean)]


def _add_warm_ground(
    spectra: np.ndarray,
    recipe: Recipe,
    centre: np.ndarray,
    values: Columns,
    strength: np.ndarray,
    sampler: RandomSampler,
) -> None:
    """Add thermal emission to some of the spectra, in place."""
    if not (max_kelvin := recipe.allowances.warm_ground):
        return
    rows = np.flatnonzero(_sample_event(WARM_GROUND_PROBABILITY, strength, sampler))
    sampler = RandomSampler(rows.size, sampler.rng)
    emissivity = np.minimum(strength[rows], 1) * sampler.sample_uniform(0, MAX_WARM_EMISSIVITY)
    kelvin = sampler.sample_uniform(max(max_kelvin - WARM_GROUND_SPAN_K, 1), max_kelvin)
    values = {name: column[rows] for name, column in values.items()}
    spectra[rows] += emissivity * compute_thermal_emission(recipe, centre, kelvin, values)
