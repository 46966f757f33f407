"""Counting the flags and terrains of a map or a table, block by block."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from grsir.apply.verdict import PixelCounts, Verdict, assess_counts, format_percent
from grsir.core.flags import FLAG_MEANINGS, NO_DATA, OUT_OF_DISTRIBUTION, OUT_OF_RANGE, POOR_FIT, WITHHOLDING_FLAGS
from grsir.io.maps.files import Map, MapSource, open_map
from grsir.io.maps.layout import ESTIMATE, Layer, build_layers
from grsir.model.model import Model
from grsir.model.predictor import ANGLE_MARGIN

logger = logging.getLogger(__name__)

_CODES = np.arange(2 * max(FLAG_MEANINGS))  # every combination of flags
_MAX_EMPTY_FRACTION = 0.9  # a projected swath is often more than half fill, and that needs no warning
_READ_SHAPE = 512, 2048

Layers = Mapping[str, np.ndarray]


class FlagCounter:
    """Accumulates the counts of a result that has these `layers` and `terrains`.

    `settings` are those in a map's provenance. Without them the result is a table, in which every row was observed.
    """

    def __init__(self, layers: Sequence[Layer], terrains: Sequence[str], settings: Mapping[str, Any] | None) -> None:
        self._terrains, self._settings = list(terrains), settings
        self._names = {(layer.role, layer.interval_of): layer.name for layer in layers}
        self._estimates = [layer for layer in layers if layer.role == ESTIMATE]
        self._counts = np.zeros((1 + len(terrains), len(_CODES)), int)  # (terrain code or 0, flags)
        self._undetermined = np.zeros(1 + len(terrains), int)
        self._unconstrained_pixels = self._intervals = self._open_intervals = 0
        self._unconstrained: Counter[str] = Counter()
        self._has_goodness_of_fit = False
        target_terrains = {layer.terrain for layer in self._estimates}  # None stands for every terrain
        self._has_targets = np.array([True] + [bool({None, name} & target_terrains) for name in terrains])

    def add(self, layers: Layers) -> None:
        """Count one block of the result, given by layer name."""
        quality, terrain = self._get_quality(layers), self._get_terrain(layers)
        cells = quality if terrain is None else terrain * len(_CODES) + quality
        self._counts += np.bincount(cells.ravel(), minlength=self._counts.size).reshape(self._counts.shape)
        self._has_goodness_of_fit |= self._names.get(("reduced_chi2", None)) in layers
        if all(("low", layer.name) in self._names for layer in self._estimates) and self._estimates:
            self._count_intervals(layers, quality & WITHHOLDING_FLAGS == 0, terrain)

    def _get_quality(self, layers: Layers) -> np.ndarray:
        return layers[self._names.get(("quality", None), "quality")].astype(np.uint8)

    def _get_terrain(self, layers: Layers) -> np.ndarray | None:
        return np.fmax(layers[self._names["terrain", None]], 0).astype(np.intp) if self._terrains else None

    def _count_intervals(self, layers: Layers, is_unflagged: np.ndarray, terrain: np.ndarray | None) -> None:
        """Count the unconstrained estimates, which are NaN but have an interval, and the open-ended intervals."""
        has_value, has_unconstrained = np.zeros_like(is_unflagged), np.zeros_like(is_unflagged)
        for layer in self._estimates:
            is_missing = np.isnan(layers[layer.name])
            is_unconstrained = is_missing & is_unflagged & ~np.isnan(layers[self._names["low", layer.name]])
            self._unconstrained[layer.name] += int(np.count_nonzero(is_unconstrained))
            has_value |= ~is_missing
            has_unconstrained |= is_unconstrained
        if count := int(np.count_nonzero(has_unconstrained)):
            self._unconstrained_pixels += count
            is_undetermined = has_unconstrained & ~has_value
            codes = np.zeros(is_undetermined.sum(), np.intp) if terrain is None else terrain[is_undetermined]
            self._undetermined += np.bincount(codes, minlength=len(self._undetermined))

        first = self._estimates[0]
        low, high = (layers[self._names[end, first.name]] for end in ("low", "high"))
        is_open = np.isinf(high) | (low == (0 if first.scale == "log" else -np.inf))
        self._intervals += int(np.count_nonzero(is_unflagged & ~np.isnan(low)))
        self._open_intervals += int(np.count_nonzero(is_unflagged & is_open))

    def to_record(self) -> dict[str, Any]:
        """Return the counts: ``total``, ``valid``, each flag, ``unconstrained`` and any ``terrains``.

        A known terrain with no targets, such as bare ground, is neither valid nor foreign.
        """
        record: dict[str, Any] = {"total": int(self._counts.sum()), "valid": int(self._count_valid().sum())}
        for bit, meaning in FLAG_MEANINGS.items():
            rows = {OUT_OF_DISTRIBUTION: self._counts[:1], POOR_FIT: self._counts[self._has_targets]}
            record[meaning.replace(" ", "_")] = _count_flag(rows.get(bit, self._counts), bit)
        record["unconstrained"] = self._unconstrained_pixels
        terrains = dict(zip(self._terrains, self._counts[1:].sum(axis=1).tolist(), strict=True))
        return record | ({"terrains": terrains} if terrains else {})

    def _count_valid(self) -> np.ndarray:
        """Return the number of pixels with a value and no withholding flag, by terrain code."""
        unflagged = self._counts[:, _CODES & WITHHOLDING_FLAGS == 0].sum(axis=1)
        return (unflagged - self._undetermined) * self._has_targets

    def count_outcomes(self) -> PixelCounts:
        """Return the counts on which the verdict rests."""
        counts, valid = self._counts[self._has_targets], self._count_valid()
        no_data = _count_flag(self._counts, NO_DATA)
        with_data = self._counts[:, _CODES & NO_DATA == 0].sum(axis=1)
        incomplete = self._estimate_incomplete_count(no_data, int(with_data.sum()))
        terrains = list(enumerate(self._terrains, 1))
        return PixelCounts(
            valid=int(valid.sum()),
            undetermined=int(self._undetermined.sum()),
            poor_fit=_count_flag(counts, POOR_FIT, without=NO_DATA | OUT_OF_DISTRIBUTION),
            out_of_range=_count_flag(counts, OUT_OF_RANGE, without=NO_DATA | OUT_OF_DISTRIBUTION | POOR_FIT),
            out_of_distribution=_count_flag(counts, OUT_OF_DISTRIBUTION, without=NO_DATA),
            incomplete=incomplete,
            empty=no_data - incomplete,
            targetless_terrains=Counter({n: int(with_data[c]) for c, n in terrains if not self._has_targets[c]}),
            valid_terrains=Counter({name: int(valid[code]) for code, name in terrains}),
            unconstrained=self._unconstrained,
            first_parameter=self._estimates[0].name if self._estimates else "",
            open_interval_fraction=self._open_intervals / max(self._intervals, 1),
            saturated_fraction=(self._settings or {}).get("saturated_fraction", 0.0),
            has_goodness_of_fit=self._has_goodness_of_fit,
        )

    def _estimate_incomplete_count(self, no_data: int, with_data: int) -> int:
        """Return how many no-data pixels lack bands. They share a bit with fill, so this is from the survey."""
        fraction = 1.0 if self._settings is None else self._settings.get("incomplete_fraction", 0.0)
        return no_data if fraction >= 1 else min(no_data, round(with_data * fraction / (1 - fraction)))

    def assess(self) -> Verdict:
        """Return the verdict on everything that has been counted."""
        noun = "spectra" if self._settings is None else "pixels"
        return replace(assess_counts(self.count_outcomes(), noun), flags=_label_counts(self.to_record(), noun))


class Summary(FlagCounter):
    """Counts a result as it is computed, when the model can also tell which range was exceeded.

    Parameters
    ----------
    model, targets
        The model, and the indices of the parameters that the result holds.
    settings
        As for `FlagCounter`.
    """

    def __init__(self, model: Model, targets: Sequence[int], settings: Mapping[str, Any] | None = None) -> None:
        self._angles, self._targets = model.angles, [model.parameters[index] for index in targets]
        estimates = [Layer(target.name, scale=target.scale, terrain=target.terrain) for target in self._targets]
        super().__init__(build_layers(estimates, ["quality", "terrain", "reduced_chi2"]), model.terrains, settings)
        self._out_of_range: Counter[str] = Counter()  # by parameter or angle

    def add(self, layers: Layers, angles: Mapping[str, Any] | None = None) -> None:
        """Count one block, given by layer name. `angles` are scalars, or arrays with the shape of a layer."""
        super().add(layers)
        is_unexplained = self._get_quality(layers) & (NO_DATA | OUT_OF_RANGE) == OUT_OF_RANGE
        if not is_unexplained.any():
            return
        for name, (low, high) in self._angles.items():
            if angles and name in angles:
                is_outside = is_unexplained & (
                    (angles[name] < low - ANGLE_MARGIN) | (angles[name] > high + ANGLE_MARGIN)
                )
                self._out_of_range[f"the {name} ({_format_range(low, high)} degrees)"] += int(is_outside.sum())
                is_unexplained &= ~is_outside
        for target in self._targets:
            values = layers[target.name]
            is_outside = is_unexplained & ~((values > target.low) & (values < target.high))  # NaN if withheld
            if self._terrains and target.terrain is not None:
                is_outside &= layers[self._names["terrain", None]] == 1 + self._terrains.index(target.terrain)
            self._out_of_range[f"{target.name} ({_format_range(target.low, target.high)})"] += int(is_outside.sum())

    def count_outcomes(self) -> PixelCounts:
        total = _count_flag(self._counts, OUT_OF_RANGE, without=NO_DATA)
        causes = [cause for cause, count in self._out_of_range.most_common() if 4 * count >= total]
        return replace(super().count_outcomes(), out_of_range_causes=causes)

    def report(self, name: str) -> dict[str, Any]:
        """Log the problems of the source `name`, and return `to_record` with the ``verdict``."""
        counts, verdict = self.count_outcomes(), self.assess()
        targetless = counts.targetless_terrains
        if counts.observed and counts.empty > _MAX_EMPTY_FRACTION * (total := counts.empty + counts.observed):
            text = "%s of the pixels of %s have no data: they are fill, in the dark or masked."
            logger.warning(text, format_percent(counts.empty / total), name)
        if 2 * targetless.total() > counts.observed:  # a scene of bare ground is no fault
            terrains = [terrain for terrain, count in targetless.most_common() if 10 * count >= targetless.total()]
            text = "%s of the spectra of %s are %s, for which nothing is estimated."
            logger.info(text, format_percent(targetless.total() / counts.observed), name, " or ".join(terrains))
        elif counts.valid < counts.candidates / 2 or verdict.level == "bad":
            for advice in verdict.advice:
                logger.warning("%s: %s", name, advice)
        return self.to_record() | {"verdict": verdict.to_record()}


def count_map(reader: Map) -> FlagCounter:
    """Count the pixels of a stored map."""
    layout = reader.layout
    counter = FlagCounter(layout.layers, layout.terrains, layout.provenance.get("settings", {}))
    names = [
        layer.name for layer in layout.layers if layer.role in (ESTIMATE, "low", "high", "terrain", "reduced_chi2")
    ]
    for window in layout.iter_windows(*_READ_SHAPE):
        layers = {name: reader.read(name, window) for name in names}
        counter.add(layers | {layout.find_layer_name("quality") or "quality": reader.read_flags(window)})
    return counter


def assess_map(source: MapSource) -> Verdict:
    """Return the verdict on a stored map, from its pixels."""
    with open_map(source) as reader:
        return count_map(reader).assess()


def get_verdict(record: Mapping[str, Any]) -> Verdict:
    """Return the verdict in the record of a map or a table. A skipped map is read, since its record has no counts."""
    noun = "pixels" if "map" in record else "spectra"
    flags = _label_counts(record, noun) if "total" in record else assess_map(record["map"]).flags
    return Verdict(**record["verdict"], flags=flags)


def _label_counts(record: Mapping[str, Any], noun: str) -> dict[str, int]:
    counts = {key: value for key, value in record.items() if isinstance(value, int)}
    return {noun if key == "total" else key.replace("_", " "): count for key, count in counts.items()}


def _count_flag(counts: np.ndarray, bit: int, without: int = 0) -> int:
    """Sum the counts of the flag combinations that include `bit` and exclude every bit of `without`."""
    return int(counts[:, _CODES & (bit | without) == bit].sum())


def _format_range(low: float, high: float) -> str:
    """Format a range to three significant figures, with no exponent."""
    bounds = (np.format_float_positional(bound, 3, fractional=False, trim="-") for bound in (low, high))
    return " to ".join(dict.fromkeys(bounds))
