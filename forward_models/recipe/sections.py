"""The sections of a recipe, with the checks that each can make independently."""

from itertools import pairwise
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import BeforeValidator, Discriminator, Field, Tag, field_validator, model_validator

from forward_models.materials.constants import BUILT_IN_DENSITY, DEFAULT_GRAIN_UM, Column, Constants, check_table
from forward_models.optics.surface import ANGLES, Quantity
from forward_models.values import Physical, Positive, Positives, Range, Section, Value, Varying, get_bounds, to_list

MAX_BANDS = 5000
MAX_SAMPLES = 10_000_000

Pair = Annotated[list[float], Field(min_length=2, max_length=2)]
Angle = Annotated[Value, Physical(0, 89.9, "Give degrees from the vertical", "degree", role="angle")]
Thickness = Annotated[Value | None, Physical(0, 1e8, "Give the thickness in micrometres", "um", "log")]
AreaFraction = Annotated[Value, Physical(0, 1, "Write a fraction of 50 % as 0.5")]
Fraction = Annotated[
    Annotated[Literal["rest"], Tag("<text>")] | Annotated[Value, Tag("<value>")],
    Discriminator(lambda value: "<text>" if isinstance(value, str) else "<value>"),
]


class Substance(Section):
    """A material or a layer: anything that has optical constants."""

    constants: Annotated[list[Constants], BeforeValidator(to_list), Field(min_length=1, max_length=10)]

    @field_validator("constants")
    @classmethod
    def _check_joins(cls, sources: list[Constants]) -> list[Constants]:
        if any(first.from_um >= second.from_um for first, second in pairwise(sources)):
            raise ValueError("give each source after the first a from_um, in ascending order")
        return sources

    @property
    def built_in(self) -> str:
        return self.constants[0].built_in or ""


class Material(Substance):
    """One kind of grain in a semi-infinite mixture."""

    fraction: Annotated[Fraction, Physical(0, 1, "Write 5 % as 0.05", "fraction", role="target")] = "rest"
    grain_um: Annotated[Value, Physical(0.01, 1e7, "Give the diameter in micrometres", "um", "log", "target")]
    density: Annotated[Value | None, Physical(0.01, 25, "Give the density of the solid in g/cm3", "g/cm3")] = None

    @model_validator(mode="before")
    @classmethod
    def _copy_sample_size(cls, value: Any) -> Any:
        """If only one of a material and its measured sample has a size, use it for both."""
        sample = to_list(value.get("constants"))[:1] if isinstance(value, dict) else []
        if not (sample and isinstance(sample[0], dict) and "reflectance" in sample[0]):
            return value
        size = sample[0].get("grain_um", value.get("grain_um", DEFAULT_GRAIN_UM))
        if isinstance(size, list | dict) and "grain_um" not in sample[0]:
            raise ValueError("grain_um can vary only from a sample of known size. Give grain_um with reflectance")
        constants = [{"grain_um": size} | sample[0], *to_list(value["constants"])[1:]]
        return {"grain_um": size} | value | {"constants": constants}

    @property
    def built_in_density(self) -> float:
        """The density of a built-in material. Any other must state one in a mixture; alone, it has no effect."""
        return BUILT_IN_DENSITY.get(self.built_in, 1.0)

    @property
    def is_ice(self) -> bool:
        """Whether it is an ice, judged by its density: no common ice exceeds 1.7 g/cm3."""
        density = self.density or BUILT_IN_DENSITY.get(self.built_in)
        return density is not None and get_bounds(density)[1] <= 1.7

    @property
    def is_derived(self) -> bool:
        """Whether its k comes from a reflectance spectrum."""
        return any(source.derived or source.reflectance for source in self.constants)


class Layer(Substance):
    """A transparent slab, or a frost whose grains have the mass of a solid sheet `frost_um` thick."""

    slab_um: Thickness = None
    frost_um: Thickness = None
    grain_um: Annotated[Value | None, Physical(0.01, 1e7, "Give the diameter in micrometres", "um", "log")] = None
    asymmetry: Annotated[Value, Physical(0, 0.8)] = 0.0

    @model_validator(mode="after")
    def _check(self) -> Self:
        keys = self.model_fields_set - {"constants"}
        if keys != {"slab_um"} and keys - {"asymmetry"} != {"frost_um", "grain_um"}:
            raise ValueError("give slab_um alone for a clear slab, or frost_um and grain_um for a frost")
        return self


class Hydrate(Section):
    """A hydrated salt or acid on part of the ground. `compute_hydrate_reflectance` defines the keys."""

    share: AreaFraction
    brightness: Annotated[Value, Physical(0, 2, "Give the reflectance where nothing absorbs")] = 0.9
    absorption: Annotated[Value, Physical(0, 1000, scale="log")] = 1.0
    bonding: Annotated[Value, Physical(0, 1)] = 0.4
    shift: Annotated[Value, Physical(-0.1, 0.1, "Give a relative change of wavelength")] = 0.0
    broadening: Annotated[Value, Physical(0.1, 5, scale="log")] = 1.0
    acidity: Annotated[Value, Physical(0, 10)] = 0.0
    contrast: Annotated[Value, Physical(0.1, 3)] = 1.0


class Vegetation(Section):
    """Green vegetation on part of the ground. `compute_vegetation_reflectance` defines the keys."""

    share: AreaFraction
    brightness: Annotated[Value, Physical(0, 2, "Give the reflectance where nothing absorbs")] = 0.45
    water: Annotated[Value, Physical(0, 1000, scale="log")] = 1.0
    dry_matter: Annotated[Value, Physical(0, 1000, scale="log")] = 1.0


class Ground(Section):
    """The background: the ground next to the grains, or under the layers if there are no grains."""

    brightness: Annotated[Value, Physical(0, 10, "Give a factor on the background, or with none a reflectance")] = 1.0
    slope: Annotated[Value, Physical(-5, 5, "Give the change of ln(reflectance) per micrometre", "1/um")] = 0.0
    mix: Annotated[Value, Physical(0, 1)] = 0.0
    temperature_k: Annotated[Value | None, Physical(20, 1000, "Give kelvin", "K")] = None
    band_depth: Annotated[Value, Physical(0, 1)] = 0.0
    band_um: Annotated[Value, Physical(0.2, 20, "Give the centre in micrometres", "um")] = 1.0
    hydrate: Hydrate | None = None
    vegetation: Vegetation | None = None

    @property
    def covers(self) -> dict[str, Hydrate | Vegetation]:
        """The materials that cover part of the ground, by key. Each covers those before it."""
        return {key: cover for key in ("hydrate", "vegetation") if (cover := getattr(self, key))}

    def get_quantities(self, prefix: str = "") -> dict[str, float | Varying]:
        quantities = super().get_quantities(prefix)
        for key, cover in self.covers.items():
            quantities |= cover.get_quantities(f"{prefix}{key}_")
        return quantities


class PythonModel(Section):
    """A user's model, named as FILE.py:FUNCTION. The name alone never runs anything."""

    name: Literal["python"] = "python"
    function: str

    @field_validator("function")
    @classmethod
    def _check_form(cls, function: str) -> str:
        file, _, name = function.rpartition(":")
        if not (file.endswith(".py") and name.isidentifier()):
            raise ValueError('name a file and a function in it, such as "my_model.py:reflectance"')
        return function


class CustomParameter(Range):
    """A parameter that only a user's model interprets."""

    units: str = "1"


class Geometry(Section):
    """The angles of the observation, and whether the spectra are integrated over some of them."""

    quantity: Quantity = "reflectance"
    azimuth: Annotated[Value, Physical(0, 360, "Give degrees", "degree")] = 90.0
    incidence: Angle = 30.0
    emergence: Angle = 0.0

    @property
    def is_albedo(self) -> bool:
        return self.quantity != "reflectance"

    @property
    def relevant_angles(self) -> tuple[str, ...]:
        """Those of the incidence and the emergence that the quantity is not integrated over."""
        return {"reflectance": ANGLES, "plane_albedo": ("incidence",), "spherical_albedo": ()}[self.quantity]

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.is_albedo and (unused := self.model_fields_set - {"quantity", *self.relevant_angles}):
            raise ValueError(f"{min(unused)} has no effect on the {self.quantity}. Remove it")
        return self


class EvenCentres(Range):
    step: Positive

    def to_array(self) -> np.ndarray:
        return np.round(np.arange(self.min, self.max + self.step * 1e-6, self.step), 10)

    @model_validator(mode="after")
    def _check_count(self) -> Self:
        if (self.max - self.min) / self.step >= MAX_BANDS:
            raise ValueError(f"that is more than {MAX_BANDS} channels. Take a larger step")
        return self


Centres = Annotated[
    Annotated[Annotated[Positives, Field(max_length=MAX_BANDS)], Tag("<list>")] | Annotated[EvenCentres, Tag("<even>")],
    Discriminator(lambda value: "<even>" if isinstance(value, dict | EvenCentres) else "<list>"),
]
Noise = Annotated[
    Annotated[Positives, Tag("<list>")] | Annotated[list[Pair], Tag("<steps>")],
    Discriminator(lambda value: "<steps>" if value and isinstance(to_list(value)[0], list) else "<list>"),
]


Ranges = Annotated[list[Range], BeforeValidator(lambda value: value if _is_nested(value) else [value])]
"""One range, or a list of them."""


def _is_nested(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], list | dict | Range)


class Instrument(Section):
    name: Literal["omega", "crism"] | None = None
    orbit: Annotated[int, Field(ge=0)] | None = None
    centres_um: Centres | None = None
    table: str | None = None
    like: str | None = None
    fwhm_um: Positives | None = None
    noise: Noise | None = None
    wavelengths_um: Ranges | None = None
    other_wavelengths_um: Ranges | None = None
    other_fwhm_um: Positive | None = None
    step_per_cm: Annotated[float, Field(ge=0.01, le=100)] = 1.0

    @field_validator("noise")
    @classmethod
    def _check_steps(cls, noise: list[Any]) -> list[Any]:
        steps = np.array(noise)
        if steps.ndim == 2 and ((np.diff(steps[:, 0]) <= 0).any() or (steps[:, 1] <= 0).any()):
            raise ValueError("give [from_um, noise] pairs in ascending order of wavelength, with noise above 0")
        return noise

    @model_validator(mode="after")
    def _check(self) -> Self:
        if len(keys := [key for key in ("name", "centres_um", "table", "like") if getattr(self, key)]) > 1:
            raise ValueError(f"{' and '.join(keys)} both choose the channels. Keep one")
        if self.centres_um and not self.fwhm_um:
            raise ValueError("centres_um needs fwhm_um as well. Give one width, or one for each channel")
        if self.fwhm_um and not (self.name or self.centres_um or self.table):
            raise ValueError("fwhm_um goes with centres_um. For a file's bands that state no widths, set other_fwhm_um")
        if self.orbit is not None and self.name != "omega":
            raise ValueError('orbit selects the operational channels of OMEGA, so it needs name = "omega"')
        return self


class Curves(Section):
    """Spectra that a database carries for training: "mars", the name of a table, or arrays."""

    built_in: Literal["mars"] | None = None
    file: str | None = None
    wavelength_um: Column | None = None
    values: dict[str, Column] = Field(default_factory=dict, max_length=50)

    @model_validator(mode="before")
    @classmethod
    def _parse_text(cls, value: Any) -> Any:
        return {"built_in" if value == "mars" else "file": value} if isinstance(value, str) else value

    @model_validator(mode="after")
    def _check(self) -> Self:
        if [bool(self.built_in), bool(self.file), bool(self.wavelength_um and self.values)].count(True) != 1:
            raise ValueError('give "mars" or the name of a table of spectra')
        if self.wavelength_um:
            check_table(np.array(self.wavelength_um), *map(np.array, self.values.values()))
        return self


class Scene(Section):
    background: Curves | None = None
    atmosphere: Curves | None = None
    ground_share: Annotated[Value | None, Physical(0, 1, "Write a share of 50 % as 0.5", role="target")] = None
    ice_share: Annotated[Range | None, Physical(0, 1, "Write a share of 50 % as 0.5", role="target")] = None
    haze: Annotated[Value | None, Physical(0, 10, "Give the optical depth at 1 um")] = None
    sun_au: Annotated[Value, Physical(0.1, 200, "Give the distance from the Sun in AU", "au")] = 1.52

    @model_validator(mode="after")
    def _check_shares(self) -> Self:
        if self.ground_share is not None and self.ice_share:
            raise ValueError("ice_share is 1 - ground_share. Keep one of them")
        return self

    @property
    def has_patches(self) -> bool:
        """Whether each pixel is an areal mixture with the ground."""
        return self.ground_share is not None or self.ice_share is not None


class Sampling(Section):
    samples: Annotated[int, Field(ge=1, le=MAX_SAMPLES)] = 12_000
    design: Literal["halton", "grid"] = "halton"
