"""Progress messages for long steps, through the logger ``grsir.progress``. A short step logs nothing."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, field
from threading import Event, Thread

logger = logging.getLogger("grsir.progress")

MIN_INTERVAL_SECONDS = 1.5  # the delay before the first message, and the minimum interval between two
_MAX_INTERVAL_SECONDS = 60.0


@dataclass
class _Step:
    label: str
    total: float | None
    completed: float = 0
    start: float = field(default_factory=time.monotonic)

    @property
    def elapsed_seconds(self) -> float:
        return time.monotonic() - self.start

    def advance(self, amount: float = 1) -> None:
        self.completed += amount

    def __str__(self) -> str:
        percentage = f"{min(1, self.completed / self.total):.0%} after " if self.total else ""
        return f"{self.label}: {percentage}{self.elapsed_seconds:.0f} s"


_open_steps: ContextVar[list[_Step] | None] = ContextVar("open_steps", default=None)


@contextmanager
def track_progress(label: str, total: float | None = None) -> Iterator[Callable[..., None]]:
    """Log the progress of the enclosed work. Steps can be nested, and the innermost long one is logged.

    Parameters
    ----------
    label
        The name of the step, such as "Training".
    total
        The amount of work, in any unit. Without it, only the elapsed time is reported.

    Yields
    ------
    A function ``advance(amount=1)``, to call as work is completed.

    >>> with track_progress("Counting", total=3) as advance:
    ...     for _ in range(3):
    ...         advance()
    """
    step, steps = _Step(label, total), _open_steps.get()
    with _start_reporter() if steps is None else nullcontext(steps) as steps:
        steps.append(step)
        try:
            yield step.advance
        finally:
            steps.pop()


@contextmanager
def _start_reporter() -> Iterator[list[_Step]]:
    """Yield an empty stack of steps. A thread logs it, so that even one blocking library call shows progress."""
    steps: list[_Step] = []
    finished = Event()

    def log_progress() -> None:
        interval = MIN_INTERVAL_SECONDS
        while not finished.wait(interval):
            if long_steps := [step for step in steps.copy() if step.elapsed_seconds > MIN_INTERVAL_SECONDS / 2]:
                logger.info("%s", str(long_steps[-1]))
                # The interval grows with the elapsed time, so that a run of hours keeps a short log.
                interval = min(max(MIN_INTERVAL_SECONDS, long_steps[-1].elapsed_seconds / 10), _MAX_INTERVAL_SECONDS)

    token, reporter = _open_steps.set(steps), Thread(target=log_progress, daemon=True)
    reporter.start()
    try:
        yield steps
    finally:
        finished.set()
        reporter.join()
        _open_steps.reset(token)
