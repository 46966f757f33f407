"""The netCDF library is not thread-safe, even across different files, so every call to it takes this lock."""

import errno
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from threading import RLock

NETCDF_LOCK = RLock()


@contextmanager
def lock_netcdf() -> Iterator[None]:
    """Hold the lock, and xarray's own too: it may be reading or writing a lazy array in another thread."""
    with NETCDF_LOCK, getattr(sys.modules.get("xarray.backends.netCDF4_"), "NETCDF4_PYTHON_LOCK", nullcontext()):
        yield


@contextmanager
def lock_netcdf_for_writing() -> Iterator[None]:
    """Hold the lock for a write. The library reports a failed write, as on a full disk, as a RuntimeError."""
    try:
        with lock_netcdf():
            yield
    except RuntimeError as error:
        raise OSError(errno.EIO, str(error)) from error
