"""Turning whatever a parser raises on a damaged file into one InputError."""

from collections.abc import Iterator
from contextlib import contextmanager

from grsir.core.errors import InputError, wrap_read_errors


@contextmanager
def wrap_parser_errors(source_name: object) -> Iterator[None]:
    """Raise InputError for any exception, except those about the machine: corrupt metadata can cause any type."""
    try:
        yield
    except (InputError, MemoryError, PermissionError):
        raise
    except Exception:
        with wrap_read_errors(source_name, Exception):
            raise
