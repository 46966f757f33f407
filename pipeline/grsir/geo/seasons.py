"""Selecting and checking the maps of a mosaic by solar longitude (Ls), in degrees."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

from grsir.core.errors import InputError
from grsir.geo.projections import find_shortest_arc

logger = logging.getLogger(__name__)

MAX_LS_SPAN = 30.0  # the seasonal caps of Mars change within this


def is_in_season(name: str, observation: Mapping[str, Any], season: tuple[float, float] | None) -> bool:
    """Whether the map called `name` lies within the `season`, which may wrap through 360 as ``(350, 10)`` does."""
    if season is None or season[1] - season[0] >= 360:
        return True
    if observation.get("ls") is None:
        raise InputError(f"{name} records no solar longitude. Leave that map out, or map its cube again with `ls=`.")
    return all((ls - season[0]) % 360 <= (season[1] - season[0]) % 360 for ls in _list_longitudes(observation))


def merge_seasons(observations: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Return the mosaic's ``ls`` and ``ls_range``: the middle and the ends of the shortest arc that holds the maps'."""
    longitudes = [ls for observation in observations for ls in _list_longitudes(observation)]
    if not longitudes:
        return {}
    first, span = find_shortest_arc(longitudes)
    return {"ls": (first + span / 2) % 360, "ls_range": [first, (first + span) % 360]}


def check_mars_season(observations: Sequence[Mapping[str, Any]]) -> None:
    """Raise an InputError if maps of Mars are from different seasons, and warn if that cannot be checked."""
    if len(observations) < 2:
        return
    if undated_count := sum(observation.get("ls") is None for observation in observations):
        logger.warning("%d of the maps record no solar longitude, so seasons may be mixed.", undated_count)
    first, last = merge_seasons(observations).get("ls_range", (0, 0))
    if (last - first) % 360 > MAX_LS_SPAN:
        raise InputError(
            f"The maps run from Ls {first:g} to {last:g}, and the surface changes within {MAX_LS_SPAN:g} degrees. "
            f"Choose a season with `ls=`, such as {first:g} to {(first + MAX_LS_SPAN) % 360:g}, or 0 to 360 for all."
        )


def _list_longitudes(observation: Mapping[str, Any]) -> list[float]:
    return [float(ls) for ls in (observation.get("ls"), *observation.get("ls_range", ())) if ls is not None]
