"""The experimental design: the parameters of a database's samples."""

import math
from collections.abc import Iterator
from itertools import count

import numpy as np

from forward_models.errors import RecipeError
from forward_models.recipe.schema import Recipe
from forward_models.recipe.sections import MAX_SAMPLES
from forward_models.values import Varying

_MAX_BATCH_SIZE = 100_000
_MIN_ACCEPTANCE_RATE = 0.002

Columns = dict[str, np.ndarray]


def draw_parameters(recipe: Recipe, seed: int = 0, samples: int | None = None) -> Columns:
    """Return a value for each sample of every quantity that varies in the main terrain. Fractions add up to 1.

    `samples` requests exactly that many space-filling draws, and overrides the recipe's sampling.
    """
    composition = _Composition(recipe)
    free = [parameter for parameter in recipe.varying if parameter != composition.dependent]
    if samples is None and recipe.sampling.design == "grid":
        values = _build_grid(recipe, free, composition)
    else:
        values = _sample_halton(recipe, free, composition, seed, samples or recipe.sampling.samples)
    return {parameter.name: values[parameter.name] for parameter in recipe.varying}


class _Composition:
    """The constraint that fractions add up to 1. The "rest", or else the widest range, is the dependent fraction."""

    def __init__(self, recipe: Recipe) -> None:
        fractions = [material.fraction for material in recipe.materials.values()]
        self.available = 1 - sum(fraction for fraction in fractions if isinstance(fraction, float))
        self.free = [parameter for parameter in recipe.varying if parameter.is_fraction]
        self.dependent = None
        if self.free and "rest" not in fractions:
            self.dependent = max(reversed(self.free), key=lambda fraction: fraction.high - fraction.low)
            self.free.remove(self.dependent)

    def sample_simplex(self, unit: Columns) -> Columns:
        """Sample the wide fractions uniformly on their simplex, because rejection sampling would accept too few."""
        slack = self.available - sum(fraction.low for fraction in [*self.free, self.dependent] if fraction)
        wide = [
            fraction
            for fraction in self.free
            if fraction.scale == "linear" and fraction.high - fraction.low > slack / 2
        ]
        if len(wide) < 3:
            return {}
        values, remainder = {}, np.full(len(unit[wide[0].name]), slack)
        for position, fraction in enumerate(wide):  # stick breaking
            part = remainder * (1 - (1 - unit[fraction.name]) ** (1 / (len(wide) - position)))
            values[fraction.name], remainder = fraction.low + part, remainder - part
        return values

    def filter_valid(self, values: Columns) -> Columns:
        if not self.free:
            return values
        remainder = self.available - np.sum([values[fraction.name] for fraction in self.free], axis=0)
        low, high = (self.dependent.low, self.dependent.high) if self.dependent else (0, 1)
        is_valid = (remainder >= low - 1e-9) & (remainder <= high + 1e-9)
        for fraction in self.free:
            is_valid &= values[fraction.name] <= fraction.high
        if self.dependent:
            values = values | {self.dependent.name: np.clip(remainder, low, high)}
        return {name: column[is_valid] for name, column in values.items()}


def _sample_halton(recipe: Recipe, free: list[Varying], composition: _Composition, seed: int, size: int) -> Columns:
    accepted_count, proposed_count = 0, 0
    batches = []
    while free and accepted_count < size:
        batch_size = min(max(size, 2000), _MAX_BATCH_SIZE)
        points = generate_halton_points(proposed_count + np.arange(batch_size), len(free), seed)
        unit = {
            parameter.name: _apply_point_mass(parameter, column) for parameter, column in zip(free, points, strict=True)
        }
        values = {parameter.name: _scale_to_range(parameter, unit[parameter.name]) for parameter in free}
        batches.append(composition.filter_valid(values | composition.sample_simplex(unit)))
        accepted_count += len(batches[-1][free[0].name])
        proposed_count += batch_size
        if accepted_count < _MIN_ACCEPTANCE_RATE * proposed_count:
            raise RecipeError("materials: hardly any fractions in these ranges add up to 1. Narrow the ranges.")
    names = [parameter.name for parameter in recipe.varying]
    return {name: np.concatenate([batch[name] for batch in batches])[:size] for name in names}


def _build_grid(recipe: Recipe, free: list[Varying], composition: _Composition) -> Columns:
    explicit = [parameter.steps for parameter in free if parameter.steps]
    default = (recipe.sampling.samples / math.prod(explicit)) ** (1 / max(len(free) - len(explicit), 1))
    steps = [parameter.steps or max(int(default + 1e-9), 2) for parameter in free]
    if math.prod(steps) > MAX_SAMPLES:
        raise RecipeError(f'sampling.design: the grid has over {MAX_SAMPLES:,} nodes. Lower steps, or use "halton".')
    levels = [_scale_to_range(parameter, np.linspace(0, 1, size)) for parameter, size in zip(free, steps, strict=True)]
    nodes = np.meshgrid(*levels, indexing="ij")
    values = composition.filter_valid(
        {parameter.name: node.ravel() for parameter, node in zip(free, nodes, strict=True)}
    )
    if any(column.size == 0 for column in values.values()):
        raise RecipeError("sampling.design: the fractions add up to 1 at no node of the grid. Raise their steps.")
    return values


def _apply_point_mass(parameter: Varying, unit: np.ndarray) -> np.ndarray:
    """Map the lowest `at_min` of the unit interval to 0, and the remainder to the whole interval."""
    return np.maximum(unit - parameter.at_min, 0) / (1 - parameter.at_min)


def _scale_to_range(parameter: Varying, unit: np.ndarray) -> np.ndarray:
    low, high = parameter.low, parameter.high
    return np.clip(low * (high / low) ** unit if parameter.scale == "log" else low + (high - low) * unit, low, high)


def generate_halton_points(index: np.ndarray, dimensions: int, seed: int) -> np.ndarray:
    """Return points (dimension, index) of a Halton sequence with randomly permuted digits.

    SciPy has one, but importing scipy.stats takes longer than simulating a database.
    """
    rng = np.random.default_rng(seed)
    points = np.zeros((dimensions, index.size))
    for row, base in zip(points, _iter_primes(), strict=False):
        quotient = index.astype(np.uint32)
        for power in range(1, math.ceil(34 / math.log2(base))):
            digits = rng.permutation(base) / base**power
            quotient, digit = np.divmod(quotient, base) if quotient.any() else (quotient[:1], 0)
            row += digits[digit]
    return points


def _iter_primes() -> Iterator[int]:
    return (number for number in count(2) if all(number % factor for factor in range(2, number)))
