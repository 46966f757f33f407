"""Finding a cube's geometry file, by its mission's naming convention or by the user's pattern."""

import glob
import os
import re
from pathlib import Path
from typing import Any

from grsir.core.errors import InputError, format_list
from grsir.io.storage.sidecars import find_sibling

# The stem of each product, and the names that its geometry file can have, the newest version first.
_GEOMETRY_NAMES = {
    r"([a-z]{3}[0-9a-f]{8}_\w\w)_(?:if|al)(\d{3}[ls])_trr\d": (r"\1_de\2_ddr1.lbl",),  # CRISM targeted
    r"(t\d{4})_mrral_(\w+)": (r"\1_mrrdl_\2.lbl",),  # CRISM map tiles of Lambert albedo
    r"(t\d{4})_mrrif_(\w+)": (r"\1_mrrde_\2.lbl",),  # and of I/F
    r"EMIT_L2A_RFL_(\w+)": (r"EMIT_L1B_OBS_\1.nc",),
    # M3's reflectances are normalised to a standard geometry, so the positions apply but the angles of OBS do not.
    r"(M3[GT]\d{8}T\d{6})_V\d\d_(?:RFL|L2)": tuple(rf"\1_V0{version}_LOC.HDR" for version in (3, 2, 1)),
}
_ANCILLARY_STEM = re.compile(
    r"[a-z]{3}[0-9a-f]{8}_\w\w_de\d{3}[lsj]_(ddr|ter|mtr)\d | cdr4\w{11}_[a-z]{2}\w+ | t\d{4}_mrrd[el]_\w+"
    r" | EMIT_L(1B_OBS|2A_MASK|2A_RFLUNCERT)_\w+ | M3[GT]\d{8}T\d{6}_V\d\d_(LOC|OBS|SUP)",
    re.IGNORECASE | re.VERBOSE,
)


def is_ancillary_file(path: Path) -> bool:
    """Return whether a mission gives this name to geometry, calibration or mask files, which are not cubes.

    >>> is_ancillary_file(Path("frs00031442_01_de168l_ddr1.lbl")), is_ancillary_file(Path("cube.img"))
    (True, False)
    """
    return bool(_ANCILLARY_STEM.fullmatch(path.stem))


def find_mission_geometry(cube_path: Path) -> Path | None:
    """Return the geometry file in the directory of `cube_path` that its mission's naming assigns to it, if any."""
    for pattern, templates in _GEOMETRY_NAMES.items():
        if match := re.fullmatch(pattern, cube_path.stem, re.IGNORECASE):
            return next(filter(None, (find_sibling(cube_path, match.expand(name)) for name in templates)), None)
    return None


def is_pattern(value: Any) -> bool:
    """Return whether `value` is a path that contains ``*`` and does not name an existing file."""
    return isinstance(value, str | os.PathLike) and "*" in str(value) and not os.path.exists(value)  # noqa: PTH110


def expand_pattern(pattern: str | os.PathLike[str]) -> list[Path]:
    """Return the files that match `pattern`. Only ``*`` and ``?`` are wildcards."""
    return sorted(map(Path, glob.glob(str(pattern).replace("[", "[[]"))))  # noqa: PTH207 (it may be absolute)


def resolve_pattern(pattern: str | os.PathLike[str], cube_path: Path) -> Path:
    """Return the file that matches `pattern` and belongs to a cube.

    The pattern's one ``*`` stands for text that is also in the cube's file name or, failing that, in the name of its
    directory. If several files qualify, the one with the longest such text is returned.
    """
    text = str(Path(pattern))
    if text.count("*") != 1:
        raise InputError(f"A pattern in `geometry=` must have one *, for the text shared with the cube, got {text!r}.")
    regex = re.compile(re.escape(text).replace(r"\*", "(.+)").replace(r"\?", "."))
    keys = {path: match[1] for path in expand_pattern(pattern) if (match := regex.fullmatch(str(path)))}
    for name in (cube_path.name, cube_path.absolute().parent.name):
        lengths = {path: len(key) for path, key in keys.items() if _contains_token(name, key)}
        longest = max(lengths.values(), default=0)
        matches = [path for path, length in lengths.items() if length == longest]
        if len(matches) > 1:
            raise InputError(f"{text!r} matches several files for {cube_path}: {format_list(matches)}. Narrow it.")
        if matches:
            return matches[0]
    raise InputError(
        f"{text!r} matches {len(keys)} files, and none for {cube_path}. In `geometry=`, the * must stand for text "
        "that is also in the cube's name, as in '*_geometry.img' for orbit41_ir.cub and orbit41_geometry.img."
    )


def _contains_token(name: str, token: str) -> bool:
    """Return whether `name` contains `token` without splitting a number or a word.

    >>> _contains_token("orbit10_ir.cub", "10"), _contains_token("orbit10_ir.cub", "orbit1")
    (True, False)
    """
    name_parts, token_parts = ("\0".join(re.findall(r"\d+|[^\W\d_]+|.", text.lower())) for text in (name, token))
    return f"\0{token_parts}\0" in f"\0{name_parts}\0"
