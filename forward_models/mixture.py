"""A recipe's surfaces at chosen wavelengths, before convolution with the channels."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from forward_models.errors import RecipeError
from forward_models.materials.constants import join_constants
from forward_models.observation.ground import check_ground
from forward_models.observation.instruments import Channels
from forward_models.observation.response import Response, build_fine_grid
from forward_models.recipe.schema import Recipe
from forward_models.stack import stack_reflectance

_BLOCK_SIZE = 32_000  # values at a time, so that the temporaries stay in cache
_MIN_COVERAGE = 0.35  # of a channel's response: half, less a margin for the steps of the grid


@dataclass(frozen=True, eq=False)
class Mixture:
    """`constants` has each material's rows n and k on `wavelength`; `parameters` has one value for each sample."""

    recipe: Recipe
    wavelength: np.ndarray
    constants: Mapping[str, np.ndarray]
    parameters: Mapping[str, np.ndarray]

    @classmethod
    def from_recipe(cls, recipe: Recipe, channels: Channels, parameters: Mapping[str, np.ndarray]) -> "Mixture":
        """Evaluate the constants on the fine grid, without any far wings of channels that a table does not cover."""
        if recipe.scene.has_patches or not recipe.has_grains:
            check_ground(recipe, channels)
        grid = build_fine_grid(channels, recipe.instrument.step_per_cm)
        covered = np.ones(grid.size, bool)
        constants = {}
        for name, substance in recipe.substances.items():
            key = f"{'layers' if name in recipe.layers else 'materials'}.{name}"
            if any(source.file or source.reflectance for source in substance.constants):
                raise RecipeError(f"{key}.constants: its table has not been read. Pass the recipe's own file.")
            constants[name] = join_constants(substance.constants, grid)
            covered &= np.isfinite(constants[name]).all(axis=0)
            _check_coverage(key, channels, grid, covered)
        return cls(recipe, grid, constants, parameters).select_wavelengths(np.flatnonzero(covered))

    def select_wavelengths(self, points: np.ndarray) -> "Mixture":
        constants = {name: index[:, points] for name, index in self.constants.items()}
        return replace(self, wavelength=self.wavelength[points], constants=constants)

    def iter_blocks(self, samples: np.ndarray) -> Iterator[np.ndarray]:
        """Split sample indices into blocks whose spectra take a few megabytes."""
        rows = max(500_000 // self.wavelength.size, 1)
        return (samples[start : start + rows] for start in range(0, samples.size, rows))

    def compute_reflectance(self, samples: np.ndarray) -> np.ndarray:
        """Return reflectance factors (sample, wavelength) of the samples at these indices."""
        result = np.empty((samples.size, self.wavelength.size))
        # The built-in models treat wavelengths independently, so they can be split. A user's model may not.
        width = self.wavelength.size if self.recipe.function else min(self.wavelength.size, 256)
        height = max(_BLOCK_SIZE // width, 16)
        for left in range(0, self.wavelength.size, width):
            for top in range(0, samples.size, height):
                rows, points = slice(top, top + height), slice(left, left + width)
                values = {name: column[samples[rows], None] for name, column in self.parameters.items()}
                indices = {name: index[:, points] for name, index in self.constants.items()}
                result[rows, points] = stack_reflectance(self.recipe, self.wavelength[points], indices, values)
        return result


def _check_coverage(key: str, channels: Channels, grid: np.ndarray, covered: np.ndarray) -> None:
    """Raise RecipeError unless the data cover about half of each channel's response."""
    if covered.all():
        return
    uncovered = channels.centre[Response(channels, grid)(covered[None].astype(float))[0] < _MIN_COVERAGE]
    if uncovered.size:
        raise RecipeError(
            f"{key}.constants: they do not cover {uncovered.size} of the channels, from {uncovered.min():.4g} "
            f"to {uncovered.max():.4g} um, and are never extrapolated. Give a wider table, or leave those channels out "
            "with `wavelengths=`."
        )
