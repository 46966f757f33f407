"""Running a C library's parser in a child process, because a damaged file can make it loop forever or crash.

Such a loop never returns to the interpreter, so no signal handler or thread can stop it. One child serves all the files
of a process, which pays for its start once. The kernel ends the child when a call exceeds its limit of CPU time; a slow
disk or a busy machine does not count towards that limit.
"""

import atexit
import faulthandler
import os
import pickle
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from grsir.core.errors import InputError
from grsir.io.storage.damage import wrap_parser_errors

Result = TypeVar("Result")

BASE_CPU_SECONDS = 5.0  # the metadata of an ordinary file takes milliseconds, and that of 10,000 variables seconds
_READY = b"grsir\n"


class _ChildProcess:
    """Starts on first use, and again after it has died."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        """Forget the child. A forked process must not share its parent's pipes."""
        self._process: Any = None
        self._lock, self._is_ready = threading.Lock(), False
        self._can_start = bool(sys.executable) and not getattr(sys, "frozen", False)

    def call(self, request: tuple[Any, ...]) -> tuple[Any, Exception | None] | None:
        """Return the result and the error of `_execute(*request)`, or None if it killed the child."""
        with self._lock:
            self._start()
            if self._can_start and not self._is_ready:
                # Start-up hooks may print before the child takes over its standard output.
                self._can_start = self._is_ready = any(line.endswith(_READY) for line in self._process.stdout)
            if not self._can_start:  # an embedded interpreter has no Python executable
                return _execute(*request[1:])
            response = None
            try:
                with suppress(EOFError, BrokenPipeError, pickle.UnpicklingError):
                    pickle.dump(request, self._process.stdin, pickle.HIGHEST_PROTOCOL)
                    self._process.stdin.flush()
                    response = pickle.load(self._process.stdout)
            finally:
                # An interrupt leaves an unread response in the pipe, and an error may leave the library corrupted.
                if response is None or response[1] is not None:
                    self.stop()
            return response

    def start_in_background(self, modules: str) -> None:
        """Let the child import the comma-separated `modules` while this process continues."""
        with self._lock:
            self._start(modules)

    def _start(self, modules: str = "sys") -> None:
        if not self._can_start or (self._process is not None and self._process.poll() is None):
            return
        self.stop()
        environment = {"PYTHONPATH": os.pathsep.join(map(str, sys.path)), "OPENBLAS_NUM_THREADS": "1"}
        with suppress(OSError):
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", f"import {modules}, {__name__} as child; child.handle_requests()"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                env={**os.environ, **environment, "HDF5_USE_FILE_LOCKING": "FALSE"},
            )
        self._can_start, self._is_ready = self._process is not None, False

    def stop(self) -> None:
        """End the child. It only reads, so nothing is lost."""
        process, self._process = self._process, None
        if process is not None:
            with suppress(OSError), process:
                process.kill()


_child = _ChildProcess()
atexit.register(_child.stop)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_child.reset)


def start_hdf5_reader(sources: Iterable[object]) -> None:
    """Start the child now if a source is named like a netCDF or HDF5 file, so that its imports overlap ours."""
    if any(str(source).lower().endswith((".nc", ".nc4", ".h5", ".hdf5", ".he5")) for source in sources):
        _child.start_in_background("h5py, netCDF4, grsir.io.formats.netcdf")


def call_isolated(
    function: Callable[..., Result], path: Path, *arguments: Any, min_bytes_per_second: float = 1e8
) -> Result:
    """Return ``function(path.absolute(), *arguments)``, computed in the child process.

    The call may take `BASE_CPU_SECONDS`, and one more for every `min_bytes_per_second` of the file's size.
    InputError is raised if it takes longer, crashes or raises.
    """
    cpu_seconds = BASE_CPU_SECONDS + path.stat().st_size / min_bytes_per_second
    response = _child.call((cpu_seconds, function, path.absolute(), *arguments))
    if response is None:
        raise InputError(
            f"{path} is incomplete or damaged (the library that reads it crashed, or did not finish in "
            f"{cpu_seconds:.0f} s of CPU time). Download or copy it again."
        )
    result, error = response
    if error is not None:
        raise error
    return result


def _execute(function: Callable[..., Any], path: Path, *arguments: Any) -> tuple[Any, Exception | None]:
    try:
        with wrap_parser_errors(path):
            return function(path, *arguments), None
    except Exception as error:
        return None, error


def handle_requests() -> None:
    """Answer the parent's requests until it closes the pipe. This is the child's main function."""
    requests, responses = os.fdopen(0, "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # so that nothing a library prints is taken for a response
    responses.write(_READY)
    responses.flush()
    if hasattr(signal, "SIGPROF"):
        signal.signal(signal.SIGPROF, signal.SIG_DFL)
    while requests.peek(1):
        cpu_seconds, *request = pickle.load(requests)
        _set_time_limit(cpu_seconds)
        response = _execute(*request)
        _set_time_limit(0)
        pickle.dump(response, responses, pickle.HIGHEST_PROTOCOL)
        responses.flush()
        del response


def _set_time_limit(seconds: float) -> None:
    """End this process after `seconds` of CPU time, or cancel the limit if it is 0."""
    if hasattr(signal, "setitimer"):
        signal.setitimer(signal.ITIMER_PROF, seconds)
    elif seconds:  # Windows has only a timer of wall time, which needs a wider margin
        faulthandler.dump_traceback_later(10 * seconds, exit=True)
    else:
        faulthandler.cancel_dump_traceback_later()
