"""Running independent parts of training on several cores."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

_MAX_THREADS = 4  # beyond this, the interpreter lock is the limit
_Result = TypeVar("_Result")


def map_in_threads(function: Callable[..., _Result], *arguments: Iterable[Any]) -> list[_Result]:
    """Return `list(map(function, *arguments))`. Each call needs its own generator, so that order does not matter."""
    with ThreadPoolExecutor(min(os.cpu_count() or 1, _MAX_THREADS)) as executor:
        return list(executor.map(function, *arguments))
