"""The recipe: the configuration of the forward model, which determines the spectra of a database."""

import math
import re
import tomllib
from collections.abc import Collection
from dataclasses import replace
from importlib.resources import files
from typing import Annotated, Any, Literal, Self

from pydantic import Discriminator, Field, PrivateAttr, Tag, field_validator, model_validator

from forward_models.errors import RecipeError
from forward_models.optics.hapke import Hapke
from forward_models.optics.shkuratov import Shkuratov
from forward_models.optics.snow import Snow
from forward_models.optics.surface import ANGLES, ReflectanceModel
from forward_models.recipe.allowances import Allowances
from forward_models.recipe.sections import (
    CustomParameter,
    Geometry,
    Ground,
    Instrument,
    Layer,
    Material,
    PythonModel,
    Sampling,
    Scene,
)
from forward_models.values import Physical, Range, Section, Varying, get_bounds

PIXEL_FRACTIONS = ("ground_share", "ice_share")
_SUM_TOLERANCE = 1e-3  # the tolerance on a sum of fractions, so that 3 x 0.333 counts as 1

_NAME_PATTERN = r"^[A-Za-z][A-Za-z0-9_]{0,39}$"
# Names that databases and maps use for something else.
_RESERVED_NAMES = {
    *ANGLES,
    *PIXEL_FRACTIONS,
    "spectra",
    "sample",
    "wavelength",
    "fwhm",
    "noise",
    "background",
    "kind",
    "atmosphere",
}
_RESERVED_NAMES |= {"quality", "latitude", "longitude", "terrain", "misfit", "reduced_chi2", "recipe_residual"}


def _get_model_tag(value: Any) -> str:
    if isinstance(value, dict):
        return f"<{value.get('name', 'python' if 'function' in value else 'hapke')}>"
    return f"<{getattr(value, 'name', '')}>"


ModelSection = Annotated[
    Annotated[Hapke, Tag("<hapke>")]
    | Annotated[Shkuratov, Tag("<shkuratov>")]
    | Annotated[Snow, Tag("<snow>")]
    | Annotated[PythonModel, Tag("<python>")],
    Discriminator(
        _get_model_tag,
        custom_error_type="model",
        custom_error_message='write a [model] section with name = "hapke", "shkuratov", "snow" or "python"',
    ),
]


def read_shipped_recipe_text(name: str) -> str:
    """Return the TOML of a recipe that comes with the package."""
    return (files("forward_models") / "data" / "recipes" / f"{name}.toml").read_text(encoding="utf-8")


class Terrain(Section):
    """One kind of surface: grains or bare ground, under any layers. Unless it is `measured`, it has no targets."""

    mixing: Literal["intimate", "areal"] = "intimate"
    measured: bool = True
    model: ModelSection = Field(default_factory=Hapke)
    layers: dict[str, Layer] = Field(default_factory=dict, max_length=8)
    materials: dict[str, Material] = Field(default_factory=dict, max_length=16)
    ground: Ground = Field(default_factory=Ground)
    allowances: Allowances = Field(default_factory=Allowances)

    @field_validator("materials", "layers", "parameters", "terrains", check_fields=False)
    @classmethod
    def _check_names(cls, named: dict[str, Any]) -> dict[str, Any]:
        for name in named:
            if not re.fullmatch(_NAME_PATTERN, name):
                raise ValueError(f"rename {name!r} with up to 40 letters, digits and underscores, a letter first")
        return named

    @field_validator("materials")
    @classmethod
    def _check_fractions(cls, materials: dict[str, Material]) -> dict[str, Material]:
        rest = [name for name, material in materials.items() if material.fraction == "rest"]
        if len(rest) > 1:
            raise ValueError(f"only one can be the rest, but {' and '.join(rest)} are. Give the others a fraction")
        fractions = [material.fraction for material in materials.values()]
        bounds = [(0, 1) if fraction == "rest" else get_bounds(fraction) for fraction in fractions]
        min_sum, max_sum = sum(low for low, _ in bounds), sum(high for _, high in bounds)
        if materials and (min_sum > 1 + _SUM_TOLERANCE or max_sum < 1 - _SUM_TOLERANCE):
            total = f"at least {min_sum:g}" if min_sum > 1 else f"at most {max_sum:g}"
            raise ValueError(f'the fractions add up to {total}, not 1. Change them, or set one fraction = "rest"')
        varying = [name for name, material in materials.items() if isinstance(material.fraction, Range)]
        if varying and (len(varying) + len(rest) < 2 or min_sum > 1 - 1e-9 or max_sum < 1 + 1e-9):
            raise ValueError(
                f"{varying[0]}.fraction cannot vary while the fractions add up to 1. "
                'Widen the ranges, or give another material fraction = "rest"'
            )
        return materials

    @property
    def substances(self) -> dict[str, Material | Layer]:
        return {**self.materials, **self.layers}

    @property
    def reflectance_model(self) -> ReflectanceModel:
        if isinstance(self.model, PythonModel):
            raise RecipeError(
                f"model.function: the spectra come from {self.model.function}, and code that a database or model "
                "names is never run. Pass the recipe's own file."
            )
        return self.model

    def to_keys(self) -> dict[str, Any]:
        """Return the nested dictionaries from which this can be rebuilt."""
        keys = self.model_dump(exclude_unset=True, exclude_none=True)
        return keys | {"model": self.model.model_dump(exclude_none=True)}


class Recipe(Terrain):
    """A validated recipe: its terrains, and how they are observed. docs/recipes.md describes its keys."""

    body: str | None = None
    terrain: Annotated[str, Field(pattern=_NAME_PATTERN)] = "main"
    look_alikes: list[Literal["co2_slab", "water_ice", "ground"]] = Field(default_factory=list)
    terrains: dict[str, Terrain] = Field(default_factory=dict, max_length=15)
    parameters: dict[str, CustomParameter] = Field(default_factory=dict, max_length=16)
    geometry: Geometry = Field(default_factory=Geometry)
    instrument: Instrument = Field(default_factory=Instrument)
    scene: Scene = Field(default_factory=Scene)
    sampling: Sampling = Field(default_factory=Sampling)

    _function: ReflectanceModel | None = PrivateAttr(default=None)

    @model_validator(mode="after")
    def _assume_mars(self) -> Self:
        has_mars_curves = any(curves and curves.built_in for curves in (self.scene.background, self.scene.atmosphere))
        if self.body is None and (has_mars_curves or self.instrument.name):
            self.__dict__["body"] = "Mars"  # the recipe is frozen, but still being built
            self.model_fields_set.add("body")
        return self

    @model_validator(mode="after")
    def _check_surface(self) -> Self:
        if not isinstance(self.model, PythonModel) and self.parameters:
            raise ValueError('parameters: only a model with name = "python" reads them. Remove the section')
        if isinstance(self.model, PythonModel) and self.geometry.is_albedo:
            raise ValueError(
                "model: a Python model returns reflectance factors, and cannot give an albedo. Use a built-in model, "
                'or omit `quantity="albedo"`'
            )
        has_surface = self.has_grains or self.layers or "ground" in self.model_fields_set
        if not has_surface or (self.mixing == "areal" and not self.materials):
            raise ValueError("materials: there are none. Add a section such as [materials.ice]")
        shows_ground = self.scene.has_patches or not self.has_grains
        if self.ground.model_fields_set and not shows_ground:
            raise ValueError("ground: the materials hide it. Remove the section, or give scene.ground_share a range")
        if shows_ground and not (self.scene.background or "brightness" in self.ground.model_fields_set):
            raise ValueError('ground: it needs a spectrum. Give it a brightness, or add background = "mars" to [scene]')
        for name, material in self.materials.items():
            if self.mixing == "intimate" and len(self.materials) > 1 and not (material.density or material.built_in):
                raise ValueError(f"materials.{name}.density: an intimate mixture needs it. Give it in g/cm3")
        return self

    @model_validator(mode="after")
    def _check_unique(self) -> Self:
        for name in self.layers.keys() & self.materials.keys():
            raise ValueError(f"layers.{name}: a material has that name already. Choose another")
        if len(set(self.terrain_names)) < len(self.terrain_names):
            raise ValueError(f"terrains: a name is used twice among {', '.join(self.terrain_names)}. Keep each once")
        reserved = (
            _RESERVED_NAMES | {f"{name}_fraction" for name in self.materials} | set(self._get_section_quantities())
        )
        for name in self.parameters:
            if name in reserved or name.endswith(("_low", "_high")):
                raise ValueError(f"parameters.{name}: databases or maps use that name already. Choose another")
        return self

    def _get_section_quantities(self) -> dict[str, float | Varying]:
        quantities: dict[str, float | Varying] = {}
        for name, part in [*self.substances.items(), ("ground", self.ground)]:
            quantities |= part.get_quantities(f"{name}_")
        return quantities | self.model.get_quantities() | self.scene.get_quantities() | self.geometry.get_quantities()

    def get_quantities(self, prefix: str = "") -> dict[str, float | Varying]:
        """Return every physical quantity of the main terrain, under the name that it has as a parameter."""
        quantities = self._get_section_quantities()
        for name, custom in self.parameters.items():
            quantities[name] = custom.to_varying(name, Physical(-math.inf, math.inf, units=custom.units, role="target"))
        return quantities

    @property
    def varying(self) -> list[Varying]:
        """Every range of the main terrain, with any angles last."""
        ranges = [quantity for quantity in self.get_quantities().values() if isinstance(quantity, Varying)]
        if not self.measured:
            ranges = [
                replace(parameter, role="nuisance") if parameter.role == "target" else parameter for parameter in ranges
            ]
        return sorted(ranges, key=lambda parameter: (parameter.role == "angle", parameter.name in PIXEL_FRACTIONS))

    @property
    def targets(self) -> list[str]:
        """The names of the main terrain's parameters that are to be estimated."""
        return [parameter.name for parameter in self.varying if parameter.role == "target"]

    def require_targets(self, names: Collection[str]) -> None:
        if missing := [name for name in self.targets if name not in names]:
            raise RecipeError(f"this recipe also needs values of {', '.join(missing)}.")

    @property
    def terrain_names(self) -> list[str]:
        """The main terrain and then the others, or nothing if there is only one."""
        others = [*self.terrains, *self.look_alikes]
        return [self.terrain, *others] if others else []

    @property
    def terrain_recipes(self) -> list["Recipe"]:
        """A recipe of each terrain alone, the main one first."""
        return [self.select_terrain(name) for name in self.terrain_names or [self.terrain]]

    @property
    def shared_names(self) -> set[str]:
        """The quantities that all terrains share. A fraction of the pixel belongs to the main one only."""
        return {*self.scene.get_quantities(), *self.geometry.get_quantities()} - set(PIXEL_FRACTIONS)

    def select_terrain(self, name: str) -> "Recipe":
        """Return a recipe of that terrain alone, observed in the same way. It inherits the main one's allowances."""
        if name == self.terrain:
            return self.model_copy(update={"terrains": {}, "look_alikes": []})
        if name in self.terrains:
            terrain_keys = self.terrains[name].to_keys()
        elif name in self.look_alikes:
            shipped = tomllib.loads(read_shipped_recipe_text("mars_ices"))
            terrain_keys = shipped["terrains"][name] | {"measured": False}
        else:
            choices = ", ".join(self.terrain_names) or self.terrain
            raise RecipeError(f"it has no terrain {name!r}. Choose from {choices}.")
        keys = self.to_keys()
        shared = {key: keys[key] for key in ("body", "geometry", "instrument", "sampling") if key in keys}
        scene = {key: value for key, value in keys.get("scene", {}).items() if key not in PIXEL_FRACTIONS}
        allowances = keys.get("allowances", {}) | terrain_keys.get("allowances", {})
        return Recipe.model_validate(
            shared | terrain_keys | {"terrain": name, "scene": scene, "allowances": allowances}
        )

    @property
    def on_mars(self) -> bool:
        return (self.body or "").lower() == "mars"

    @property
    def has_grains(self) -> bool:
        """Whether a model of grains, and not the bare ground, lies under any layers."""
        return bool(self.materials) or isinstance(self.model, PythonModel)

    @property
    def uses_angles(self) -> bool:
        """Whether the spectra can depend on the incidence and the emergence. Shkuratov's model alone has none."""
        if not self.geometry.relevant_angles:
            return False
        return not isinstance(self.model, Shkuratov) or bool(self.layers or self.terrains or self.scene.haze)

    @property
    def fixed_angles(self) -> dict[str, float]:
        """The fixed angles that the spectra depend on. Spectra seen at any other angle differ from the recipe's."""
        used = set(self.geometry.relevant_angles if self.uses_angles else ())
        if isinstance(self.model, PythonModel):  # it is assumed to ignore any angle that its recipe leaves out
            used &= self.geometry.model_fields_set
        return {name: angle for name, angle in self.geometry if name in used and isinstance(angle, float)}

    @property
    def function(self) -> ReflectanceModel | None:
        """The user's model, if one has been attached."""
        return self._function

    def with_function(self, function: ReflectanceModel) -> Self:
        """Return a copy whose spectra come from `function`. This is the only way that code enters a recipe."""
        named = self.model if isinstance(self.model, PythonModel) else PythonModel(function="unknown.py:reflectance")
        copy = self.model_copy(update={"model": named})
        copy._function = function
        return copy

    @property
    def reflectance_model(self) -> ReflectanceModel:
        return self._function or super().reflectance_model
