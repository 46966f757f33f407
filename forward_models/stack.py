"""The reflectance of one terrain: its grains or its bare ground, and any layers on top."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from forward_models.errors import RecipeError
from forward_models.observation.ground import compute_ground_reflectance
from forward_models.optics.hapke import compute_grain_albedo
from forward_models.optics.scattering_layer import compute_layer_optics
from forward_models.optics.slab import compute_slab_reflectance
from forward_models.optics.surface import Grains, ReflectanceModel, Surface
from forward_models.recipe.schema import Recipe
from forward_models.values import PerSample

Indices = Mapping[str, tuple[np.ndarray, np.ndarray] | np.ndarray]
"""The n and the k of each material and layer."""


def stack_reflectance(
    recipe: Recipe,
    wavelength_um: np.ndarray,
    indices: Indices,
    values: Mapping[str, PerSample],
    model: ReflectanceModel | None = None,
) -> np.ndarray:
    """Return reflectance factors that broadcast to (sample, wavelength).

    `values` has the parameters that vary, as columns. `model` replaces the recipe's model of the grains.
    """
    surface = replace(get_geometry(recipe, wavelength_um, values), grains=_build_grains(recipe, indices, values))
    if recipe.has_grains:
        reflectance = _mix_materials(recipe, surface, model or _wrap_model(recipe))
    else:
        reflectance = compute_ground_reflectance(recipe, wavelength_um, values)
    for name, layer in reversed(recipe.layers.items()):
        n, k = indices[name]
        if layer.slab_um is not None:
            reflectance = compute_slab_reflectance(
                reflectance, n, k, layer.get_value("slab_um", values, f"{name}_"), surface
            )
            continue
        thickness, diameter, asymmetry = (
            layer.get_value(key, values, f"{name}_") for key in ("frost_um", "grain_um", "asymmetry")
        )
        albedo = compute_grain_albedo(Grains(n, k, 1.0, 1.0, diameter), wavelength_um)
        # A sphere's cross-section over its volume is 1.5 / D.
        reflectance = compute_layer_optics(1.5 * thickness / diameter, albedo, asymmetry, surface).add_substrate(
            reflectance
        )
    return reflectance


def get_geometry(recipe: Recipe, wavelength_um: np.ndarray, values: Mapping[str, PerSample]) -> Surface:
    """Return the wavelengths and the angles, as a surface with no grains."""
    incidence, emergence, azimuth = (
        recipe.geometry.get_value(key, values) for key in ("incidence", "emergence", "azimuth")
    )
    return Surface(wavelength_um, {}, incidence, emergence, azimuth, values, recipe.geometry.quantity)


def _build_grains(recipe: Recipe, indices: Indices, values: Mapping[str, PerSample]) -> dict[str, Grains]:
    fractions, grains = _normalize_fractions(recipe, values), {}
    for name, material in recipe.materials.items():
        density = material.get_value("density", values, f"{name}_") if material.density else material.built_in_density
        n, k = indices[name]
        grains[name] = Grains(n, k, density, fractions[name], material.get_value("grain_um", values, f"{name}_"))
    return grains


def _normalize_fractions(recipe: Recipe, values: Mapping[str, PerSample]) -> dict[str, PerSample]:
    """Return fractions that add up to 1, even from estimates that do not."""
    explicit = {
        name: np.maximum(material.get_value("fraction", values, f"{name}_"), 0)
        for name, material in recipe.materials.items()
        if material.fraction != "rest"
    }
    rest = np.maximum(1 - sum(explicit.values()), 0) if explicit else 1.0
    fractions = {name: explicit.get(name, rest) for name in recipe.materials}
    total = sum(fractions.values())
    return {name: fraction / total for name, fraction in fractions.items()}


def _mix_materials(recipe: Recipe, surface: Surface, model: ReflectanceModel) -> np.ndarray:
    if recipe.mixing == "intimate":
        return model(surface)
    patches = (
        grains.fraction * model(replace(surface, grains={name: replace(grains, fraction=1.0)}))
        for name, grains in surface.grains.items()
    )
    return sum(patches, start=next(patches))


def _wrap_model(recipe: Recipe) -> ReflectanceModel:
    """Return the recipe's model. A user's model is wrapped, so that its failures raise RecipeError."""
    model = recipe.reflectance_model

    def call_checked(surface: Surface) -> np.ndarray:
        shape = (max(map(np.size, surface.parameters.values()), default=1), surface.wavelength_um.size)
        try:
            result = np.broadcast_to(np.asarray(model(surface), float), shape)
        except Exception as error:
            raise RecipeError(
                f"model.function: it failed with {error!r}. It must take a Surface and return reflectances "
                f"of shape (samples, wavelengths), here {shape}."
            ) from error
        if not np.isfinite(result).all():
            raise RecipeError("model.function: it returned NaN or infinity. Correct it, or narrow the ranges.")
        return result

    return call_checked if recipe.function else model
