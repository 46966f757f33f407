"""Atomic file output that never replaces an input, or an existing file without permission."""

import errno
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory

from grsir.core.errors import InputError
from grsir.io.aliases import to_printable, to_utf8_path

PathLike = str | os.PathLike[str]
FileState = tuple[int, int, int]
"""Inode, size and modification time."""
Overwrite = bool | FileState
"""Whether an existing file may be replaced. A `FileState` permits it only while the file is in that state."""

# Writing NAME also writes or removes these: a table's provenance, and GDAL's sidecars of a map.
_SIDECAR_SUFFIXES = (".json", ".aux.xml", ".ovr", ".msk")
_DISK_FULL_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class OutputAppearedError(InputError):
    """Another process wrote to the output path while the output was being computed."""


class WriteError(OSError):
    """An output could not be written, most likely because its disk is full."""

    @classmethod
    def from_cause(cls, path: PathLike, cause: OSError) -> "WriteError":
        return cls(f"Could not write {path} ({cause.strerror}). Check that its disk has room.")


def _get_file_identity(path: PathLike) -> tuple[int, int] | None:
    """Return the device and inode, which all links and case variants of a file share. None if it does not exist."""
    try:
        status = Path(path).stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino


class FileSet:
    """A set of files, compared by identity. `paths` is consumed lazily, at the first lookup of an existing file."""

    def __init__(self, paths: Iterable[PathLike]) -> None:
        self._paths = paths

    @cached_property
    def _identities(self) -> set[tuple[int, int] | None]:
        return set(map(_get_file_identity, self._paths))

    def __contains__(self, path: PathLike) -> bool:
        return (identity := _get_file_identity(path)) is not None and identity in self._identities


def check_output(path: PathLike, *, overwrite: bool, inputs: Iterable[PathLike] | FileSet = ()) -> None:
    """Raise an `InputError` if writing `path` would destroy a file or is not possible. Call it before long work.

    Parameters
    ----------
    overwrite
        Whether an existing file may be replaced. Pass it to `write_atomically` too, which checks again at the end.
    inputs
        Files that are never replaced. `grsir.io.inputs.iter_input_files` lists them with their headers and labels.
    """
    path, inputs = Path(path), inputs if isinstance(inputs, FileSet) else FileSet(inputs)
    if path in inputs:
        raise InputError(f"{path} is also an input. Choose another name for the output.")
    for sidecar in (f"{path}{suffix}" for suffix in _SIDECAR_SUFFIXES):
        if sidecar in inputs:
            raise InputError(f"Writing {path} would replace {sidecar}, which is also an input. Choose another name.")
    if path.exists() and not path.is_file():
        raise InputError(f"{path} is not a plain file. Give the name of the file to write.")
    if path.exists() and not overwrite:
        raise InputError(f"{path} already exists. Pass `overwrite=True` to replace it, or choose another name.")
    directory = next(parent for parent in path.absolute().parents if parent.exists())
    if not directory.is_dir() or not os.access(directory, os.W_OK):
        raise InputError(f"{path} cannot be written: {directory} is not a writable directory. Choose another.")


def get_file_state(path: Path) -> FileState | None:
    """Return a value that changes when the file is replaced or rewritten. None if it does not exist."""
    try:
        status = path.lstat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns


@contextmanager
def write_atomically(path: PathLike, sidecars: Iterable[str] = (), *, overwrite: Overwrite = True) -> Iterator[Path]:
    """Yield a temporary path, which is renamed to `path` only if the block ends without an error.

    Parameters
    ----------
    sidecars
        The suffixes of the file's sidecars. Those written beside the temporary path are renamed with it, and those
        of the replaced file are removed.
    overwrite
        Whether a file that is at `path` when the block ends may be replaced. If not, `OutputAppearedError` is raised.
    """
    path = Path(path)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(prefix=".grsir-partial-", dir=path.parent) as directory:
            temporary_path = to_utf8_path(Path(directory, to_printable(path.name)))
            yield temporary_path
            _publish_file(temporary_path, path, overwrite)
            for suffix in sidecars:
                new_sidecar, old_sidecar = Path(f"{temporary_path}{suffix}"), Path(f"{path}{suffix}")
                if new_sidecar.exists():
                    new_sidecar.replace(old_sidecar)
                else:
                    old_sidecar.unlink(missing_ok=True)
    except OSError as error:
        if error.errno not in _DISK_FULL_ERRNOS:
            raise
        raise WriteError.from_cause(path, error) from error


@contextmanager
def wrap_write_errors(path: PathLike) -> Iterator[None]:
    """Turn any `OSError` into a `WriteError`. For libraries that write `path` and report no errno."""
    try:
        yield
    except OSError as error:
        raise WriteError.from_cause(path, error) from error


def _publish_file(temporary_path: Path, path: Path, overwrite: Overwrite) -> None:
    if overwrite is not True:
        # Unlike a rename, a hard link fails atomically if the name exists. It also fails where links are unsupported.
        with suppress(OSError):
            path.hardlink_to(temporary_path)
            return
        if path.exists() and get_file_state(path) != overwrite:
            raise OutputAppearedError(
                f"Another process wrote {path} while grsir was working, so that file was kept. "
                "Pass `overwrite=True` to replace it, or choose another name."
            )
    temporary_path.replace(path)
