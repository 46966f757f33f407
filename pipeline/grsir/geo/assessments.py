"""The verdicts of the maps that a mosaic or a table of statistics is made from."""

import logging
from collections.abc import Sequence
from dataclasses import replace

from grsir.io.maps.files import Map
from grsir.io.maps.layout import MapLayout

logger = logging.getLogger(__name__)

_SEVERITY = ("good", None, "care", "bad")  # a map that was never assessed cannot be endorsed


def get_level(layout: MapLayout) -> str | None:
    """Return the level of a map's verdict, or None if it has none."""
    return layout.verdict["level"] if layout.verdict else None


def ensure_assessment(reader: Map) -> Map:
    """Assess a map that has a goodness of fit but no verdict. A lazy Dataset has none, since no pixel had been read."""
    if reader.layout.verdict or not reader.layout.find_layer_name("reduced_chi2"):
        return reader
    from grsir.apply.summary import count_map  # imports the model, which maps from files do not need

    return replace(reader, layout=replace(reader.layout, verdict=count_map(reader).assess().to_record()))


def log_assessment(name: str, layout: MapLayout) -> None:
    """Name the map in a warning unless its verdict is good or absent."""
    if layout.verdict and (level := get_level(layout)) != "good":
        problem = "is not to be trusted" if level == "bad" else "needs care"
        logger.warning("%s %s. Its verdict is: %s", name, problem, layout.verdict["headline"])


def merge_assessments(names: Sequence[str], layouts: Sequence[MapLayout]) -> dict[str, str] | None:
    """Return the worst of the maps' verdicts. Unless it is good, its headline names the map that it comes from."""
    name, worst = max(zip(names, layouts, strict=True), key=lambda pair: _SEVERITY.index(get_level(pair[1])))
    if worst.verdict is None:
        return None
    level, headline = worst.verdict["level"], worst.verdict["headline"]
    return {"level": level, "headline": headline if level == "good" else f"{headline} (From the input {name}.)"}
