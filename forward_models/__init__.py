"""Parameters to spectra: the reflectance of granular surfaces, convolved with an instrument's channels.

Wavelengths and grain diameters are in micrometres, and angles in degrees.

>>> from forward_models import compute_spectra, recipe_channels, shipped_recipe
>>> recipe = shipped_recipe("snow")
>>> spectra = compute_spectra(recipe, {"ice_grain_um": [100, 1000]}, recipe_channels(recipe))
>>> bool((spectra[0] > spectra[1]).all())
True
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from forward_models.errors import RecipeError
    from forward_models.observation.instruments import Channels, curves_at, recipe_channels
    from forward_models.optics.hapke import Hapke
    from forward_models.optics.shkuratov import Shkuratov
    from forward_models.optics.snow import Snow
    from forward_models.optics.surface import ANGLES, Grains, ReflectanceModel, Surface
    from forward_models.randomization import varied_spectra
    from forward_models.recipe.design import draw_parameters
    from forward_models.recipe.schema import Recipe
    from forward_models.recipe.text import format_recipe, parse_recipe, revise, shipped_recipe
    from forward_models.spectra import compute_spectra

__all__ = [
    "ANGLES",
    "Channels",
    "Grains",
    "Hapke",
    "Recipe",
    "RecipeError",
    "ReflectanceModel",
    "Shkuratov",
    "Snow",
    "Surface",
    "compute_spectra",
    "curves_at",
    "draw_parameters",
    "format_recipe",
    "parse_recipe",
    "recipe_channels",
    "revise",
    "shipped_recipe",
    "varied_spectra",
]

# Imported on first use, so that the command line can read `perturbations` without loading NumPy or pydantic.
_MODULES = (
    "errors",
    "optics.surface",
    "recipe.schema",
    "recipe.text",
    "recipe.design",
    "observation.instruments",
    "spectra",
    "randomization",
)


def __getattr__(name: str) -> Any:
    if name in __all__:
        for module_name in _MODULES:
            if hasattr(module := import_module(f"{__name__}.{module_name}"), name):
                return getattr(module, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
