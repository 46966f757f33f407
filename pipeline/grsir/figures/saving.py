"""Saving figures, and escaping users' text in them."""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from grsir.core.errors import InputError
from grsir.core.provenance import build_provenance
from grsir.io.aliases import to_printable
from grsir.io.storage.output import Overwrite, PathLike, write_atomically

if TYPE_CHECKING:
    from matplotlib.figure import Figure

DOTS_PER_INCH = 200
_PROVENANCE_FIELDS = {".png": "provenance", ".pdf": "Subject", ".svg": "Description"}  # metadata keys, by format


def escape_mathtext(text: object) -> str:
    r"""Return text that matplotlib draws literally, and never as mathematics.

    >>> print(escape_mathtext("from $5 to $6"))
    from \$5 to \$6
    """
    return to_printable(text).replace("$", r"\$")


def check_figure_name(path: PathLike) -> None:
    """Raise if the suffix of `path` is not that of a figure format."""
    if Path(path).suffix.lower() not in _PROVENANCE_FIELDS:
        raise InputError(f"{path} is not the name of a figure. Its suffix must be .png, .pdf or .svg.")


def save_figure(
    figure: Figure, path: PathLike, record: Mapping[str, Any] | None = None, *, overwrite: Overwrite = True
) -> None:
    """Write a PNG, PDF or SVG atomically, with the provenance `record` in its metadata."""
    check_figure_name(path)
    metadata = {_PROVENANCE_FIELDS[Path(path).suffix.lower()]: json.dumps(record or build_provenance([], {}))}
    with write_atomically(path, overwrite=overwrite) as temporary_path:
        figure.savefig(temporary_path, dpi=DOTS_PER_INCH, metadata=metadata)
