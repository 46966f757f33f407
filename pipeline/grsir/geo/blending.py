"""The rule that combines overlapping maps within one tile. Pixels are identified by their flat index.

The maps that observed a pixel first vote on its surface class. Only those in the winning group are then averaged.
"""

from collections.abc import Mapping
from itertools import product

import numpy as np

from grsir.core.flags import NO_DATA, OUT_OF_DISTRIBUTION, OUT_OF_RANGE, POOR_FIT
from grsir.geo.footprints import Patch
from grsir.io.maps.layout import MapLayout

FIT_ROLES = ("misfit", "reduced_chi2")  # a mosaic holds the largest of its inputs' values
_Z90 = 1.645  # standard deviations from the centre of a 90 % interval to a bound
_FOREIGN = 0  # the class of a foreign pixel; any other class is a terrain's code
_FILL_VALUES = {"quality": NO_DATA, "count": 0}  # where no map has data; the other layers are NaN
# The kinds of estimate, in rising precedence: an interval with no value, a value whose interval is open, and the rest.
_UNCONSTRAINED, _OPEN, _CLOSED = _KINDS = range(3)


class _Average:
    """Running sums of one parameter's estimates, in logarithms if it has a log scale.

    With weights w, the value is m = sum(w v) / sum(w). The maps share their model's errors, so the interval does not
    shrink with their number: each side is sqrt(mean(side²) + 1.645² variance(v)), within the outermost interval.
    """

    def __init__(self, pixel_count: int, *, is_log: bool, is_weighted: bool) -> None:
        self.is_log, self.is_weighted = is_log, is_weighted
        self.counts = np.zeros(pixel_count, np.int32)
        self.sums = np.zeros((5, pixel_count))  # weighted: 1, value, value², and the squares of both sides
        self.min_low, self.max_high = np.full((2, pixel_count), np.nan, np.float32)

    def add(self, indices: np.ndarray, estimates: np.ndarray) -> None:
        """Add `estimates`, whose rows are the values and the lower and upper bounds, at distinct pixels."""
        value, low, high = np.log(estimates, dtype=float) if self.is_log else estimates.astype(float)
        weight = 1 / np.maximum(high - low, 1e-7 * np.abs(value) + 1e-30) ** 2 if self.is_weighted else 1.0
        for total, term in zip(self.sums, (1, value, value**2, (value - low) ** 2, (high - value) ** 2), strict=True):
            np.add.at(total, indices, weight * term)
        self.counts[indices] += 1
        self.min_low[indices] = np.fmin(self.min_low[indices], estimates[1])
        self.max_high[indices] = np.fmax(self.max_high[indices], estimates[2])

    def compute_estimates(self, indices: np.ndarray) -> list[np.ndarray]:
        """Return the values and bounds at some pixels. With no value, the bounds are the outermost ones."""
        weight, *sums = self.sums.take(indices, axis=1)
        mean, mean_square, below, above = (total / weight for total in sums)
        scatter = _Z90**2 * np.maximum(mean_square - mean**2, 0)
        blended = [mean, mean - np.sqrt(below + scatter), mean + np.sqrt(above + scatter)]
        value, low, high = map(np.exp, blended) if self.is_log else blended
        return [value, np.fmax(low, self.min_low[indices]), np.fmin(high, self.max_high[indices])]


class Blend:
    """One tile, of `pixel_count` pixels, of the mosaic that `layout` describes.

    At each pixel the maps form groups, numbered 2 x their class, plus 1 if they are in range and fit well.
    """

    def __init__(self, layout: MapLayout, pixel_count: int) -> None:
        self.layout, self.pixel_count = layout, pixel_count
        shape = 2 * (1 + max(1, len(layout.terrains))), pixel_count
        self.votes, self.flags = np.zeros(shape, np.int32), np.zeros(shape, np.uint8)
        self.fits = {role: np.full(shape, np.nan, np.float32) for role in FIT_ROLES if layout.find_layer_name(role)}
        self.averages: dict[tuple[str, int, int], _Average] = {}  # by parameter, group and kind of estimate

    @np.errstate(all="ignore")
    def add(self, patch: Patch, estimates: Mapping[str, np.ndarray]) -> None:
        """Add a `patch` of a map, with the values and bounds of each parameter."""
        input_layout = patch.reader.layout
        classes = patch.flags & OUT_OF_DISTRIBUTION == 0
        if self.layout.terrains:  # terrain codes differ between maps
            codes = np.array([_FOREIGN, *(1 + self.layout.terrains.index(name) for name in input_layout.terrains)])
            classes = codes[np.nan_to_num(patch.read(input_layout.find_layer_name("terrain"))).astype(int)]
        groups = 2 * classes + (patch.flags & (OUT_OF_RANGE | POOR_FIT) == 0)
        cells = groups * self.pixel_count + patch.tile_indices
        np.add.at(self.votes.ravel(), cells, np.int32(1))
        self.flags.ravel()[cells] |= patch.flags
        for role, maxima in self.fits.items():
            np.fmax.at(maxima.ravel(), cells, patch.read(input_layout.find_layer_name(role)))
        for name, values in estimates.items():
            is_log = self.layout.get_layer(name).scale == "log"
            is_finite = np.isfinite(values) & (values > 0) if is_log else np.isfinite(values)
            is_unconstrained = np.isnan(values[0]) & ~np.isnan(values[1])
            kinds = np.select(
                [is_finite.all(axis=0), is_finite[0], is_unconstrained], [_CLOSED, _OPEN, _UNCONSTRAINED], -1
            )
            for group, kind in product(np.flatnonzero(np.bincount(groups)).tolist(), _KINDS):
                if (members := np.flatnonzero((groups == group) & (kinds == kind))).size:
                    if (key := (name, group, kind)) not in self.averages:
                        self.averages[key] = _Average(self.pixel_count, is_log=is_log, is_weighted=kind == _CLOSED)
                    self.averages[key].add(patch.tile_indices[members], values.take(members, axis=1))

    @np.errstate(all="ignore")
    def compute_layers(self) -> np.ndarray:
        """Return every layer, indexed (layer, pixel)."""
        block = np.full((len(self.layout.layers), self.pixel_count), np.nan, np.float32)
        layers = dict(zip(self.layout.names, block, strict=True))
        total_votes = self.votes.sum(axis=0, dtype=np.int32)
        observed = np.flatnonzero(total_votes)
        winners = self._select_groups(observed)
        counts = {name: np.zeros(observed.size, np.int32) for name in self.layout.parameters}
        for (name, group, _), average in sorted(self.averages.items()):  # a later kind overwrites an earlier one
            is_used = (winners == group) & (average.counts[observed] > 0)
            indices = observed[is_used]
            counts[name][is_used] = average.counts[indices]
            names = name, *self.layout.get_interval_names(name)
            for layer_name, values in zip(names, average.compute_estimates(indices), strict=True):
                layers[layer_name][indices] = values

        cells, count = winners * self.pixel_count + observed, np.max(list(counts.values()), axis=0)
        classes, votes = winners // 2, self.votes.take(cells)
        class_votes = votes + self.votes.take((winners ^ 1) * self.pixel_count + observed)  # both groups of the class
        if self.layout.terrains:  # a terrain with no targets has no estimates to count
            count = np.where((count == 0) & (classes != _FOREIGN), votes, count)
        by_role = {
            "quality": self.flags.take(cells),
            "count": count,
            "terrain": np.where(classes == _FOREIGN, np.nan, classes),
            "disagreement": 1 - class_votes / total_votes[observed],
            **{role: maxima.take(cells) for role, maxima in self.fits.items()},
        }
        for layer, values in zip(self.layout.layers, block, strict=True):
            if layer.role in by_role:
                values[:] = _FILL_VALUES.get(layer.role, np.nan)
                values[observed] = by_role[layer.role]
        return block

    def _select_groups(self, indices: np.ndarray) -> np.ndarray:
        """Prefer a known surface to a foreign one, then unflagged estimates, then more votes, then a lower misfit."""
        winners, best_scores = np.zeros(indices.size, int), np.zeros(indices.size)
        for group in np.flatnonzero(self.votes.any(axis=1)):
            votes, precedence = self.votes[group, indices], 2 * (group // 2 != _FOREIGN) + group % 2
            tie_break = np.fmin(self.fits["misfit"][group, indices], 0.5) if "misfit" in self.fits else 0
            scores = (votes > 0) * (1e6 * precedence + votes - tie_break)
            winners[scores > best_scores], best_scores = group, np.maximum(scores, best_scores)
        return winners
