"""A second process for a command's work that holds the interpreter lock: drawing, or part of the demo's training."""

import signal
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context


def open_worker() -> ProcessPoolExecutor:
    """Return an executor of one process, which starts with its first task. The main module must be safe to import."""
    return ProcessPoolExecutor(1, get_context("spawn"), _initialize_worker)


def _initialize_worker() -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Ctrl-C then ends it without a traceback
