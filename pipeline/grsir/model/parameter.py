"""Physical parameters: the scales on which they are learnt, and their estimates and prediction intervals."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

SUFFIXES = ("", "_low", "_high")
NEARLY_PURE = 0.7  # estimates shrink toward the middle of the range, so a pure material may be estimated under 0.8
_MIN_FREE_SPAN = 0.8  # random mixtures of several materials seldom come nearer to a pure one


@dataclass(frozen=True)
class Parameter:
    """Links work on min-max normalised values: 0 at `low` and 1 at `high`, the ends of the trained range.

    >>> Parameter("size", "um", "log", 1.0, 100.0).to_unit(np.array([1.0, 10.0, 100.0])).tolist()
    [0.0, 0.5, 1.0]
    """

    name: str
    units: str
    scale: str
    low: float
    high: float
    fraction_of: str | None = None  # the composition that it is a fraction of
    terrain: str | None = None
    bounds: tuple[float, ...] = ()  # the physical bounds, if they are tighter than the scale implies
    systematic_margin: float = 0.0  # normalised; added to each side of the prediction interval

    def transform(self, values: np.ndarray) -> np.ndarray:
        """Return `values` on the scale on which errors are measured."""
        return np.log(values) if self.scale == "log" else values

    @property
    def span(self) -> float:
        """The length of the trained range, on the scale on which errors are measured."""
        return float(np.diff(self.transform(np.array([self.low, self.high])))[0])

    def to_unit(self, values: np.ndarray) -> np.ndarray:
        start, stop = self.transform(np.array([self.low, self.high]))
        return (self.transform(values) - start) / (stop - start)

    def from_unit(self, normalized: np.ndarray) -> np.ndarray:
        start, stop = self.transform(np.array([self.low, self.high])).tolist()
        values = normalized * (stop - start)
        values += start
        return np.exp(values, out=values) if self.scale == "log" else values

    @property
    def limits(self) -> tuple[float, float]:
        """The physical bounds, which are the ends of an open interval."""
        if self.bounds:
            return self.bounds[0], self.bounds[1]
        if self.fraction_of is not None:
            return 0.0, 1.0
        return (0.0 if self.scale == "log" else -np.inf), np.inf


def compute_physical_values(
    parameters: Sequence[Parameter],
    estimates: np.ndarray,
    error_scales: np.ndarray,
    multipliers: np.ndarray,
    *,
    mask_unconstrained: bool = False,
) -> np.ndarray:
    """Return (parameter, 3, pixel): the estimate, and the low and high ends of its prediction interval.

    `estimates` and `error_scales` are normalised and indexed (parameter, pixel), and `multipliers` is (parameter, 2).
    Estimates stay within the trained range. The database cannot rule out values past its ends, so an interval that
    reaches one is left open there. With `mask_unconstrained`, an estimate whose interval is open at both ends is NaN.
    """
    values = np.empty((len(parameters), 3, estimates.shape[1]), np.float32)
    is_unconstrained = np.empty(estimates.shape, bool)
    for row, (parameter, (down, up)) in enumerate(zip(parameters, multipliers.tolist(), strict=True)):
        estimate, low, high = values[row]
        np.clip(estimates[row], 0, 1, out=estimate)
        np.subtract(estimate, down * error_scales[row], out=low)
        np.add(estimate, up * error_scales[row], out=high)
        if parameter.systematic_margin:
            low -= parameter.systematic_margin
            high += parameter.systematic_margin
        is_open_below, is_open_above = low <= 0, high >= 1
        values[row] = parameter.from_unit(values[row])
        np.putmask(low, is_open_below, parameter.limits[0])
        np.putmask(high, is_open_above, parameter.limits[1])
        np.logical_and(is_open_below, is_open_above, out=is_unconstrained[row])
    for composition in list_constrained_compositions(parameters):
        _limit_composition_sum(values, composition)
    if mask_unconstrained and is_unconstrained.any():
        values[:, 0][is_unconstrained] = np.nan
    return values


def list_constrained_compositions(parameters: Sequence[Parameter]) -> list[list[int]]:
    """List the compositions whose estimated fractions could add up to more than 1."""
    return [rows for rows in _list_compositions(parameters) if sum(parameters[row].high for row in rows) > 0.999]


def list_free_mixtures(parameters: Sequence[Parameter]) -> list[list[int]]:
    """List the compositions whose materials each range from absent to pure. Areal fractions of a pixel are left out."""

    def is_free(parameter: Parameter) -> bool:
        is_material = not str(parameter.fraction_of).startswith("pixel")
        return is_material and parameter.scale == "linear" and parameter.high - parameter.low > _MIN_FREE_SPAN

    return [rows for rows in _list_compositions(parameters) if all(is_free(parameters[row]) for row in rows)]


def _list_compositions(parameters: Sequence[Parameter]) -> list[list[int]]:
    compositions: dict[str, list[int]] = {}
    for row, parameter in enumerate(parameters):
        if parameter.fraction_of is not None:
            compositions.setdefault(parameter.fraction_of, []).append(row)
    return list(compositions.values())


def _limit_composition_sum(values: np.ndarray, rows: list[int]) -> None:
    # The margin keeps the sum within 1 after rounding to float32, and to a table's digits.
    fractions = values[rows, 0] / np.maximum(1, values[rows, 0].sum(axis=0) * (1 + 2e-6))
    values[rows, 0] = fractions
    values[rows, 1] = np.minimum(values[rows, 1], fractions)
