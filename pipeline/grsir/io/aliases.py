"""UTF-8 aliases (symbolic links) for paths in other encodings, which GDAL and netCDF cannot open."""

import glob
import os
from contextlib import suppress
from functools import cache
from hashlib import sha256
from pathlib import Path
from tempfile import TemporaryDirectory

_DIRECTORY_PREFIX = "grsir-names-"


def to_printable(text: object) -> str:
    r"""Return text with a question mark for each byte of a file's name that is not UTF-8.

    >>> to_printable("cr\udce8te.img")
    'cr?te.img'
    """
    return str(text).encode(errors="replace").decode()


def to_utf8_path(path: str | os.PathLike[str]) -> Path:
    """Return `path` if it is UTF-8, and otherwise a UTF-8 symbolic link to it."""
    if to_printable(path) == str(path) and (Path(path).is_absolute() or to_printable(Path.cwd()) == str(Path.cwd())):
        return Path(path)
    path = Path(path).absolute()
    alias = Path(_get_alias_directory().name, sha256(os.fsencode(path)).hexdigest()[:16])
    if to_printable(path.name) == path.name:
        _create_symlink(alias, path.parent)
        return alias / path.name
    alias.mkdir(exist_ok=True)
    # GDAL finds a file's sidecars by its name, so they get links too. The file itself may be yet to be written.
    for member in (path, *path.parent.glob(f"{glob.escape(path.stem)}.*")):
        _create_symlink(alias / _to_alias_name(member), member)
    return alias / _to_alias_name(path)


def resolve_alias(name: str) -> Path:
    """Return the file that an alias from `to_utf8_path`, or a sidecar of one, points to."""
    return Path(name).resolve() if _DIRECTORY_PREFIX in name else Path(name)


@cache
def _get_alias_directory() -> TemporaryDirectory[str]:
    """Return the directory of aliases, which is removed when the process exits."""
    return TemporaryDirectory(prefix=_DIRECTORY_PREFIX)


def _to_alias_name(path: Path) -> str:
    return to_printable(path.name).replace("?", "_")


def _create_symlink(alias: Path, target: Path) -> None:
    with suppress(FileExistsError):
        alias.symlink_to(target)
