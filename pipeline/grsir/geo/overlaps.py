"""The offsets between overlapping maps, and their removal by least squares (relative normalisation).

An offset is a difference on the parameter's scale: of logarithms, if that scale is logarithmic.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from grsir.core.flags import WITHHOLDING_FLAGS
from grsir.geo.footprints import Patch
from grsir.io.maps.layout import Layer

MIN_OVERLAP_PIXELS = 8  # the median of fewer is too noisy to shift a whole map by
_MAX_TILE_VALUES = 2**16  # of one parameter, over all maps: memory does not grow with their number


class Overlap(NamedTuple):
    """Two maps, by index, and the median over `pixel_count` mosaic pixels of the second's value minus the first's."""

    first: int
    second: int
    pixel_count: int
    offset: float


class OverlapStatistics:
    """Accumulates, tile by tile, the offset between each pair of maps at the pixels where both are unflagged."""

    def __init__(self, parameters: Sequence[Layer]) -> None:
        self.parameters = parameters
        # By parameter and pair of maps: the pixel count, and the sum of each tile's median times its pixel count.
        self._sums: dict[tuple[str, int, int], np.ndarray] = defaultdict(lambda: np.zeros(2))
        self._ranges = {layer.name: (np.inf, -np.inf) for layer in parameters}  # of the values and finite bounds

    def start_tile(self, map_indices: Sequence[int], pixel_count: int) -> None:
        """Choose the random pixels at which the maps that overlap a tile are compared. One map needs none."""
        count = min(pixel_count, _MAX_TILE_VALUES // len(map_indices)) if len(map_indices) > 1 else 0
        self._columns = np.full(pixel_count, -1, np.int32)
        self._columns[np.random.default_rng(0).choice(pixel_count, count, replace=False)] = np.arange(count)
        self._map_indices = list(map_indices)
        self._values = np.full((len(self.parameters), len(map_indices), count), np.nan, np.float32)

    def add(self, map_index: int, patch: Patch, estimates: Mapping[str, np.ndarray]) -> None:
        """Record a `patch` of the current tile, with the values and bounds of each parameter."""
        columns = self._columns[patch.tile_indices]
        selected = np.flatnonzero((columns >= 0) & (patch.flags & WITHHOLDING_FLAGS == 0))
        for layer, values in zip(self.parameters, self._values[:, self._map_indices.index(map_index)], strict=True):
            estimate = estimates[layer.name]
            with np.errstate(all="ignore"):
                values[columns[selected]] = (np.log if layer.scale == "log" else np.asarray)(estimate[0, selected])
            (low, high), is_finite = self._ranges[layer.name], np.isfinite(estimate)
            self._ranges[layer.name] = (
                estimate.min(initial=low, where=is_finite),
                estimate.max(initial=high, where=is_finite),
            )

    def finish_tile(self) -> None:
        """Compare each pair of maps in the current tile."""
        for layer, values in zip(self.parameters, self._values, strict=True):
            is_finite = np.isfinite(values)
            counts = is_finite.astype(np.float32) @ is_finite.T
            for first, second in zip(*np.nonzero(np.triu(counts, 1)), strict=True):
                shared = is_finite[first] & is_finite[second]
                pixel_count = float(counts[first, second]) * self._columns.size / shared.size
                median = np.median(values[second, shared] - values[first, shared])
                key = layer.name, self._map_indices[first], self._map_indices[second]
                self._sums[key] += pixel_count, pixel_count * float(median)

    def list_overlaps(self, parameter: str) -> list[Overlap]:
        """Return the pairs of maps that both have values of the `parameter` somewhere."""
        return [
            Overlap(first, second, round(count), float(total / count))
            for (name, first, second), (count, total) in self._sums.items()
            if name == parameter
        ]

    def infer_limits(self, layer: Layer) -> tuple[float, float]:
        """Return a parameter's physical limits. Intervals respect them, so they show in the range of the intervals."""
        low, high = self._ranges[layer.name]
        if low < 0:
            return -np.inf, np.inf
        whole = {"1": 1.0, "%": 100.0}.get(layer.units, np.inf)  # a fraction or a percentage
        return 0.0, whole if high <= whole else np.inf


class Equalization(NamedTuple):
    """The correction of one parameter: an offset for each map, and the label of each map's connected group."""

    layer: Layer
    offsets: np.ndarray
    groups: np.ndarray
    limits: tuple[float, float]

    def apply(self, map_index: int, estimates: np.ndarray) -> np.ndarray:
        """Return the corrected values and bounds of a map.

        The overlaps do not show which map is right, so an interval is the union of the original and the shifted one.
        """
        offset = self.offsets[map_index]
        shifted = estimates * np.exp(offset) if self.layer.scale == "log" else estimates + offset
        value, low, high = np.clip(shifted, *self.limits)
        return np.array([value, np.minimum(low, estimates[1]), np.maximum(high, estimates[2])], np.float32)


def fit_equalization(statistics: OverlapStatistics, layer: Layer, is_trusted: np.ndarray) -> Equalization:
    """Find the offsets c that minimise the sum over overlaps of pixel_count (offset + c[second] - c[first])².

    That leaves one constant free in each connected group of maps. It is set so that the corrections of the group's
    trusted maps, or of all if it has none, average to zero. A map that overlaps no other is therefore unchanged.
    """
    from scipy.sparse.csgraph import connected_components  # slow to import

    weights, differences = np.zeros((2, len(is_trusted), len(is_trusted)))
    for first, second, pixel_count, offset in statistics.list_overlaps(layer.name):
        if pixel_count >= MIN_OVERLAP_PIXELS:
            weights[first, second] = weights[second, first] = pixel_count
            differences[first, second], differences[second, first] = offset, -offset
    laplacian = np.diag(weights.sum(axis=1)) - weights  # the matrix of the normal equations
    offsets = np.linalg.lstsq(laplacian, (weights * differences).sum(axis=1))[0]
    group_count, groups = connected_components(weights, directed=False)
    for group in range(group_count):
        members = groups == group
        offsets[members] -= offsets[members & is_trusted if is_trusted[members].any() else members].mean()
    return Equalization(layer, offsets, groups, statistics.infer_limits(layer))


def describe_overlaps(statistics: OverlapStatistics, names: Sequence[str], max_count: int) -> list[dict[str, Any]]:
    """Return a record for each parameter's overlaps, the largest offset first, up to `max_count` of them."""
    return [
        {"parameter": layer.name, "map": names[second], "reference": names[first], "pixels": pixel_count}
        | _describe_offset(layer, offset)
        for layer in statistics.parameters
        for first, second, pixel_count, offset in sorted(
            statistics.list_overlaps(layer.name), key=lambda overlap: -abs(overlap.offset)
        )[:max_count]
    ]


def describe_equalization(equalization: Equalization, names: Sequence[str]) -> list[dict[str, Any]]:
    """Return a record of the correction applied to each map."""
    layer, offsets, groups, _ = equalization
    return [
        {"parameter": layer.name, "map": name, "group": int(group) + 1} | _describe_offset(layer, offset)
        for name, offset, group in zip(names, offsets, groups, strict=True)
    ]


def _describe_offset(layer: Layer, offset: float) -> dict[str, float]:
    return {"ratio": float(np.exp(offset))} if layer.scale == "log" else {"difference": float(offset)}
