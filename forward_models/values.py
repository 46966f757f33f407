"""The value types from which the sections of a recipe are built."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import BaseModel, BeforeValidator, ConfigDict, Discriminator, Field, Tag, field_validator, model_validator

Positive = Annotated[float, Field(gt=0)]


PerSample = float | np.ndarray
"""A scalar if the quantity is fixed, or a column (samples, 1) if it varies. Either broadcasts against wavelength."""


@dataclass(frozen=True)
class Physical:
    """Marks a key as a physical quantity, which may be fixed or a range. Any such range is a parameter.

    It must lie in [`low`, `high`], and `hint` is appended to the error if not. `scale` and `role` are the defaults
    for a range.
    """

    low: float
    high: float
    hint: str = "Correct it"
    units: str = "1"
    scale: str = "linear"
    role: str = "nuisance"


@dataclass(frozen=True)
class Varying:
    """A quantity that varies between samples. Its `role` is "target" (to be estimated), "nuisance" or "angle"."""

    name: str
    low: float
    high: float
    scale: str
    units: str
    role: str
    steps: int | None = None
    is_fraction: bool = False
    at_min: float = 0.0  # the probability of exactly `low`

    @property
    def middle(self) -> float:
        return math.sqrt(self.low * self.high) if self.scale == "log" else (self.low + self.high) / 2

    @property
    def default(self) -> float:
        """The value used when none is supplied: the mode if there is one, and otherwise the middle."""
        return self.low if self.at_min else self.middle


class Section(BaseModel):
    """A table of a recipe. Unknown keys, quoted numbers, infinities and NaN are rejected."""

    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, allow_inf_nan=False, defer_build=True)

    @field_validator("*")
    @classmethod
    def _check_limits(cls, value: Any, info: Any) -> Any:
        if (limits := _get_physical_keys(cls).get(info.field_name)) and isinstance(value, float | Range):
            for bound in get_bounds(value):
                if not limits.low <= bound <= limits.high:
                    raise ValueError(f"{bound:g} is outside {limits.low:g} to {limits.high:g}. {limits.hint}")
        return value

    def get_quantities(self, prefix: str = "") -> dict[str, float | Varying]:
        """Return the physical quantities that are set, each under `prefix` + its key."""
        return {
            prefix + key: value.to_varying(prefix + key, physical) if isinstance(value, Range) else value
            for key, physical in _get_physical_keys(type(self)).items()
            if isinstance(value := getattr(self, key), float | Range)
        }

    def get_value(self, key: str, parameters: Mapping[str, PerSample], prefix: str = "") -> PerSample:
        """Return a physical quantity: from `parameters`, or else its fixed value, or else its range's default."""
        if prefix + key in parameters:
            return parameters[prefix + key]
        value = getattr(self, key)
        return value.to_varying(key, _get_physical_keys(type(self))[key]).default if isinstance(value, Range) else value


@cache
def _get_physical_keys(section: type[Section]) -> dict[str, Physical]:
    return {
        key: marker
        for key, field in section.model_fields.items()
        for marker in field.metadata
        if isinstance(marker, Physical)
    }


class Range(Section):
    """A quantity that varies.

    `steps` is its number of levels in a grid design. `at_min` is the fraction of the samples that take exactly `min`,
    for a component that is often absent.
    """

    min: float
    max: float
    scale: Literal["log", "linear"] | None = None
    steps: Annotated[int, Field(ge=2)] | None = None
    role: Literal["target", "nuisance"] | None = None
    at_min: Annotated[float, Field(ge=0, lt=1)] = 0.0

    @model_validator(mode="before")
    @classmethod
    def _parse_pair(cls, value: Any) -> Any:
        return {"min": value[0], "max": value[1]} if isinstance(value, list) and len(value) == 2 else value

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.min >= self.max:
            raise ValueError(f"min ({self.min:g}) must be below max ({self.max:g}). For a fixed value, give one number")
        if self.scale == "log" and self.min <= 0:
            raise ValueError('a log scale cannot reach 0. Raise min, or set scale = "linear"')
        return self

    def to_varying(self, name: str, physical: Physical) -> Varying:
        role = "angle" if physical.role == "angle" else self.role or physical.role
        scale = self.scale or (physical.scale if self.min > 0 else "linear")
        is_fraction = physical.units == "fraction"
        units = "1" if is_fraction else physical.units
        return Varying(name, self.min, self.max, scale, units, role, self.steps, is_fraction, self.at_min)


def _get_value_tag(value: Any) -> str:
    """Discriminate between the forms of a key, so that an error is reported for the intended form only."""
    return "<range>" if isinstance(value, dict | list | BaseModel) else "<scalar>"


def to_list(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


Value = Annotated[Annotated[float, Tag("<scalar>")] | Annotated[Range, Tag("<range>")], Discriminator(_get_value_tag)]
"""A fixed number or a range."""

Positives = Annotated[list[Positive], BeforeValidator(to_list), Field(min_length=1)]
"""One positive number, or a list of them."""


def get_bounds(value: float | Range) -> tuple[float, float]:
    return (value.min, value.max) if isinstance(value, Range) else (value, value)
