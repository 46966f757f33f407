"""What every output records about how it was made."""

from collections.abc import Iterable, Mapping
from typing import Any

from grsir.version import __version__


def build_provenance(inputs: Iterable[object], settings: Mapping[str, Any], seed: int | None = None) -> dict[str, Any]:
    """Return the record, ready for `json.dumps`. Files hold it under the name ``provenance``."""
    return {"version": __version__, "inputs": [str(each) for each in inputs], "settings": dict(settings), "seed": seed}
