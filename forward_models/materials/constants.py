"""Optical constants: built in, tabulated, or joined from several sources."""

import json
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from forward_models.values import Positive, Section

BUILT_IN_DENSITY = {"co2_ice": 1.6, "h2o_ice": 0.93, "h2o_ice_mars": 0.925, "h2o_ice_warm": 0.917, "mars_dust": 2.5}
WATER_ICE_TEMPERATURE_WEIGHTS = {"h2o_ice": 0.0, "h2o_ice_mars": 0.55, "h2o_ice_warm": 1.0}
"""The interpolation weight of each between the table for 120 K and that for 266 K. The ice of Mars is near 200 K."""
DEFAULT_N, DEFAULT_GRAIN_UM = 1.6, 50.0  # of a silicate powder: for a measured sample that states neither
MAX_ROWS = 1_000_000

Column = Annotated[list[Annotated[float, Field(allow_inf_nan=True)]], Field(min_length=2, max_length=MAX_ROWS)]
"""The values of a table, with NaN for missing."""


class Constants(Section):
    """A source of a material's n and k, at wavelengths of `from_um` and above.

    It is one of: `built_in`; the arrays `wavelength_um`, `n` and `k`; a `file` that holds them; or a `reflectance`
    spectrum of grains of size `grain_um` and index `n`. The last two are turned into arrays when a recipe file is read,
    and `derived` then marks those that came from a spectrum.
    """

    built_in: str | None = None
    file: str | None = None
    axis: Literal["um", "nm", "cm-1"] | None = None
    reflectance: str | None = None
    column: str | int | None = None
    grain_um: Positive | None = None
    incidence: Annotated[float, Field(ge=0, le=89)] = 30.0
    emergence: Annotated[float, Field(ge=0, le=89)] = 0.0
    from_um: Annotated[float, Field(ge=0)] = 0.0
    origin: str | None = None
    derived: bool = False
    wavelength_um: Column | None = None
    n: Positive | Column | None = None
    k: Column | None = None

    @model_validator(mode="before")
    @classmethod
    def _parse_text(cls, value: Any) -> Any:
        if not isinstance(value, str):
            return value
        return {"built_in" if value in BUILT_IN_DENSITY else "file": value}

    @model_validator(mode="after")
    def _check(self) -> Self:
        forms = [key for key in _FORMS if getattr(self, key) is not None]
        if len(forms) != 1:
            raise ValueError(f"give exactly one of {', '.join(_FORMS)}")
        required, optional = _FORMS[forms[0]]
        if missing := [key for key in required if getattr(self, key) is None]:
            raise ValueError(f"{forms[0]} needs {' and '.join(missing)} as well")
        if unused := self.model_fields_set - {forms[0], "from_um", "origin", *required, *optional}:
            raise ValueError(f"{', '.join(sorted(unused))} has no meaning with {forms[0]}. Remove it")
        if self.built_in is not None and self.built_in not in BUILT_IN_DENSITY:
            raise ValueError(f"{self.built_in!r} is not built in. Choose from {', '.join(BUILT_IN_DENSITY)}")
        if self.wavelength_um is not None:
            self._check_arrays()
        elif isinstance(self.n, list):
            raise ValueError("n must be one number here")
        return self

    def _check_arrays(self) -> None:
        wavelength, n, k = (np.array(column, float) for column in (self.wavelength_um, self.n, self.k))
        check_table(wavelength, k, *([n] if n.ndim else []))
        if np.mean(n < k) > 0.5 and np.mean(n < 0.3) > 0.5:
            raise ValueError("n is far below 1 and below k, so the two seem swapped. Put n first, or name the columns")
        for name, values, invalid in ("n", n, (n <= 0) | (n > 100)), ("k", k, (k < 0) | (k > 1000)):
            if invalid.any():
                raise ValueError(
                    f"{name} is {values.flat[invalid.argmax()]:g} at {wavelength[invalid.argmax()]:g} um. The index is "
                    "n + ik, with n in (0, 100] and k in [0, 1000]: correct that row or remove it"
                )

    def evaluate(self, wavelength_um: np.ndarray) -> np.ndarray:
        """Return the rows n and k, with NaN where this source has no data."""
        if self.built_in is not None:
            if 0 < (weight := WATER_ICE_TEMPERATURE_WEIGHTS.get(self.built_in, 0)) < 1:
                return _interpolate_ice(wavelength_um, weight)
            return _evaluate_built_in(self.built_in, wavelength_um)
        axis = np.array(self.wavelength_um)
        return np.array([interpolate_table(wavelength_um, axis, np.array(row, float)) for row in (self.n, self.k)])


# The key that selects each form, with its required and its optional keys.
_FORMS = {
    "built_in": ((), ()),
    "file": ((), ("axis", "n")),
    "reflectance": ((), ("n", "grain_um", "column", "incidence", "emergence")),
    "wavelength_um": (("n", "k"), ("derived",)),
}


def check_table(wavelength_um: np.ndarray, *columns: np.ndarray) -> None:
    if any(len(column) != len(wavelength_um) for column in columns):
        raise ValueError("the columns differ in length. Give one value for each wavelength")
    if not (np.isfinite(wavelength_um).all() and wavelength_um[0] > 0 and (np.diff(wavelength_um) > 0).all()):
        raise ValueError("wavelength_um must be above 0 and ascending, with no repeats")


def interpolate_table(wavelength_um: np.ndarray, axis: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Interpolate a table, giving NaN next to its missing values and outside its range (to within rounding)."""
    covered = (wavelength_um >= axis[0] * (1 - 1e-6)) & (wavelength_um <= axis[-1] * (1 + 1e-6))
    return np.where(covered, np.interp(wavelength_um, axis, np.broadcast_to(values, axis.shape)), np.nan)


def join_constants(sources: list[Constants], wavelength_um: np.ndarray) -> np.ndarray:
    """Return the rows n and k, each source taking over at its `from_um`."""
    constants = np.full((2, wavelength_um.size), np.nan)
    for source in sources:
        used = wavelength_um >= source.from_um
        constants[:, used] = source.evaluate(wavelength_um[used])
    return constants


def compute_water_ice_constants(wavelength_um: np.ndarray, weight: float) -> np.ndarray:
    """Return the rows n and k of ice from cold (`weight` 0) to warm (1), constant outside the tables."""
    return _interpolate_ice(np.clip(wavelength_um, 0.33, 4.98), weight)


def _interpolate_ice(wavelength_um: np.ndarray, weight: float) -> np.ndarray:
    return (
        _evaluate_built_in("h2o_ice", wavelength_um) ** (1 - weight)
        * _evaluate_built_in("h2o_ice_warm", wavelength_um) ** weight
    )


def _evaluate_built_in(name: str, wavelength_um: np.ndarray) -> np.ndarray:
    n, log_k = _load_band_models(name)
    return np.array([n(1e4 / wavelength_um), np.exp(log_k(1e4 / wavelength_um))])


@dataclass(frozen=True, eq=False)
class BandModel:
    """Linear interpolation of `knots` (wavenumber, value) plus Lorentzian `bands` (centre, half width, strength).

    Wavenumbers are in cm-1. The curve is NaN beyond its first and last knots.

    >>> curve = BandModel(knots=np.array([[1000, 1.0], [3000, 1.0]]), bands=np.array([[2000, 10, 4.0]]))
    >>> curve(np.array([2000, 2010, 3001])).tolist()
    [5.0, 3.0, nan]
    """

    knots: np.ndarray
    bands: np.ndarray

    def __call__(self, wavenumber: np.ndarray) -> np.ndarray:
        values = np.interp(wavenumber, self.knots[:, 0], self.knots[:, 1], left=np.nan, right=np.nan)
        for centre, width, strength in self.bands:
            values += strength / (1 + ((wavenumber - centre) / width) ** 2)
        return values


@cache
def _load_band_models(name: str) -> tuple[BandModel, BandModel]:
    fitted = json.loads((files("forward_models") / "data" / "materials" / f"{name}.json").read_bytes())
    n, log_k = (BandModel(np.array(fitted[key]["knots"]), np.array(fitted[key]["bands"])) for key in ("n", "log_k"))
    return n, log_k
