"""The metadata of a map: its size, layers, georeferencing and provenance."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from grsir.core.body import MARS
from grsir.core.cube import GEOMETRY, Grid, Window
from grsir.core.errors import InputError
from grsir.core.flags import OUT_OF_DISTRIBUTION

POSITION_UNITS = {"latitude": "degrees_north", "longitude": "degrees_east"}
ESTIMATE, BOUNDS = "estimate", ("low", "high")
VERDICT_LEVELS = ("good", "care", "bad")  # from best to worst

Read = Callable[[str, Window], np.ndarray]
"""Returns one layer's window, whose slices may have a step, as float32 with NaN for missing."""


class FormatWriter(NamedTuple):
    """The operations that each file format implements on an open file."""

    write_block: Callable[[Window, np.ndarray], None]  # takes a block indexed (layer, line, sample)
    update_tags: Callable[[Mapping[str, str]], None]


@dataclass(frozen=True)
class Layer:
    """One band of a map. Its `role`, and never its name, identifies its content.

    The role is ``estimate``; ``low`` or ``high``, a bound of the interval of the estimate that `interval_of` names; or
    the default name of one of the other layers: ``quality``, ``latitude``, ``longitude``, ``incidence``,
    ``emergence``, ``count``, ``misfit``, ``terrain``, ``reduced_chi2`` or ``disagreement``. `scale` is ``log`` or
    ``linear``. An estimate's `terrain` is the one that it describes, if the map has several.
    """

    name: str
    units: str = "1"
    scale: str = "linear"
    role: str = ESTIMATE
    interval_of: str | None = None
    terrain: str | None = None

    @property
    def tags(self) -> dict[str, str]:
        """The stored metadata of the layer, other than its name, units and scale."""
        return {key: value for key in ("role", "interval_of", "terrain") if (value := getattr(self, key))}


def build_layers(estimates: Sequence[Layer], roles: Iterable[str], *, intervals: bool = True) -> list[Layer]:
    """Return each of the `estimates` with the bounds of its interval, and then a layer for each of the `roles`.

    A parameter always keeps its name. Another layer that would have the same name gains an underscore.

    >>> [layer.name for layer in build_layers([Layer("count")], ["quality", "count"])]
    ['count', 'count_low', 'count_high', 'quality', 'count_']
    """
    used_names = {estimate.name for estimate in estimates}

    def reserve_name(name: str) -> str:
        while name in used_names:
            name += "_"
        used_names.add(name)
        return name

    layers = []
    for estimate in estimates:
        layers.append(estimate)
        for bound in BOUNDS if intervals else ():
            name = reserve_name(f"{estimate.name}_{bound}")
            layers.append(replace(estimate, name=name, role=bound, interval_of=estimate.name))
    units = dict.fromkeys(GEOMETRY, "degree") | POSITION_UNITS
    return layers + [Layer(reserve_name(role), units.get(role, "1"), role=role) for role in roles]


def clear_terrain_flag(flags: np.ndarray, terrain: np.ndarray) -> np.ndarray:
    """Clear the out-of-distribution bit wherever the `terrain` code is known (1 or more, and not NaN or 0).

    A terrain with no targets, such as bare ground, is stored with that bit because it has no values. It was
    recognised, so it must not be counted as foreign.

    >>> clear_terrain_flag(np.array([2, 2, 10], np.uint8), np.array([np.nan, 1, 1])).tolist()
    [2, 0, 8]
    """
    return np.where(terrain > 0, flags & ~np.uint8(OUT_OF_DISTRIBUTION), flags)


@dataclass(frozen=True)
class MapLayout:
    """The metadata of a map. A pixel's terrain code is 1 + the index of its terrain in `terrains`.

    `verdict` is the assessment of the whole map, if it has one: a ``level`` of `VERDICT_LEVELS` and a ``headline``.
    """

    lines: int
    samples: int
    layers: Sequence[Layer]
    grid: Grid | None = None
    observation: Mapping[str, Any] = field(default_factory=dict)
    provenance: Mapping[str, Any] = field(default_factory=dict)
    body: str | None = None
    terrains: Sequence[str] = ()
    verdict: Mapping[str, str] | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "layers", tuple(self.layers))
        object.__setattr__(self, "terrains", tuple(self.terrains))
        for name in self.names:
            if self.names.count(name) > 1:
                raise InputError(f"The map would have two layers named {name!r}. Rename that parameter.")
        if self.verdict is not None and not _is_valid_assessment(self.verdict):
            raise InputError(f"verdict must have a headline and a level in {VERDICT_LEVELS}, got {self.verdict!r}.")

    @property
    def names(self) -> list[str]:
        """The names of all the layers, in order."""
        return [layer.name for layer in self.layers]

    @property
    def parameters(self) -> list[str]:
        """The names of the layers that are estimates, and not intervals, flags or geometry."""
        return [layer.name for layer in self.layers if layer.role == ESTIMATE]

    @property
    def unmeasured_terrains(self) -> list[str]:
        """The terrains that none of the map's parameters describes, such as bare ground."""
        measured = {layer.terrain for layer in self.layers if layer.role == ESTIMATE}
        return [] if None in measured else [name for name in self.terrains if name not in measured]

    @property
    def full_window(self) -> Window:
        """The window that covers the map."""
        return slice(0, self.lines), slice(0, self.samples)

    @property
    def tags(self) -> dict[str, str]:
        """The stored metadata of the whole map. `parse_layout` reads it back."""
        tags = {"observation": json.dumps(self.observation), "provenance": json.dumps(self.provenance)}
        if self.body:
            tags["body"] = self.body
        if self.terrains:
            tags["terrains"] = json.dumps(dict(enumerate(self.terrains, 1)))
        if self.verdict:
            tags["verdict"] = json.dumps(dict(self.verdict))
        return tags

    def iter_windows(self, height: int, width: int) -> Iterator[Window]:
        """Cover the map with windows of up to `height` lines and `width` samples."""
        for top in range(0, self.lines, height):
            for left in range(0, self.samples, width):
                yield slice(top, min(top + height, self.lines)), slice(left, min(left + width, self.samples))

    def get_layer(self, name: str) -> Layer:
        """Return the layer with this `name`."""
        return self.layers[self.names.index(name)]

    def find_layer_name(self, role: str, interval_of: str | None = None) -> str | None:
        """Return the name of the layer that has this `role`, or None."""
        names = (layer.name for layer in self.layers if (layer.role, layer.interval_of) == (role, interval_of))
        return next(names, None)

    def get_interval_names(self, parameter: str) -> list[str]:
        """Return the names of the lower and upper bounds of a parameter's interval, or [] unless the map has both."""
        names = [name for bound in BOUNDS if (name := self.find_layer_name(bound, parameter))]
        return names if len(names) == len(BOUNDS) else []


def _is_valid_assessment(value: Any) -> bool:
    return isinstance(value, Mapping) and value.get("level") in VERDICT_LEVELS and "headline" in value


def parse_layout(
    shape: tuple[int, int], bands: Mapping[str, Mapping[str, Any]], grid: Grid | None, tags: Mapping[str, Any]
) -> MapLayout:
    """Return the layout of a file from its global `tags` and the units, scale and tags of each of its `bands`.

    Version 0.1 stored neither roles nor a body: its layers are identified by name, and its swaths are of Mars.
    """
    layers = []
    for name, metadata in bands.items():
        if "role" in metadata:
            role, interval_of = metadata["role"], metadata.get("interval_of")
        else:
            role, interval_of = _infer_role(name, list(bands))
        units, scale = metadata.get("units") or "1", metadata.get("scale") or "linear"
        layers.append(Layer(name, units, scale, role, interval_of, metadata.get("terrain")))
    observation, provenance, terrains, assessment = (
        _parse_json_tag(tags, key) for key in ("observation", "provenance", "terrains", "verdict")
    )
    is_version_0_1 = "provenance" in tags and not any("role" in metadata for metadata in bands.values())
    body = MARS if is_version_0_1 and not (grid and grid.crs_wkt) else tags.get("body")
    return MapLayout(*shape, layers, grid, observation, provenance, body, list(terrains.values()), assessment or None)


def _parse_json_tag(tags: Mapping[str, Any], key: str) -> dict[str, Any]:
    try:
        return dict(json.loads(tags.get(key, "{}")))
    except (ValueError, TypeError) as error:
        raise InputError(f"The map's {key!r} metadata is not a JSON object ({error}). Make the map again.") from error


def _infer_role(name: str, names: Sequence[str]) -> tuple[str, str | None]:
    """Infer a layer's role from the `names` of all layers. A layer that has an interval is always a parameter."""
    stem, _, suffix = name.rpartition("_")
    if all(f"{name}_{bound}" in names for bound in BOUNDS):
        return ESTIMATE, None
    if suffix in BOUNDS and stem in names:
        return suffix, stem
    return (name if name in ("quality", "count", *GEOMETRY) else ESTIMATE), None
