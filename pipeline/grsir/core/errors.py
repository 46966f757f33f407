"""The error that users can put right."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class InputError(ValueError):
    """A file or argument cannot be used. The message gives the cause and the remedy.

    Messages name arguments as Python spells them, in backticks: `overwrite=True`, `incidence=` or
    `open_cube(wavelengths=)`. The command line translates them to its options (see `grsir.cli.printing`).
    """


@contextmanager
def wrap_read_errors(path: object, *errors: type[Exception]) -> Iterator[None]:
    """Turn the `errors` that a library raises on reading a damaged file into an `InputError` that names `path`."""
    try:
        yield
    except InputError:
        raise
    except errors as error:
        cause = error.__cause__ or error
        raise InputError(f"{path} is incomplete or damaged ({cause}). Download or copy it again.") from None


def format_list(items: Iterable[object], max_count: int = 12) -> str:
    """Join the first few items for a message."""
    texts = [str(item) for item in items]
    return ", ".join(texts[:max_count]) + (f" and {len(texts) - max_count} more" if len(texts) > max_count else "")
