"""The grsir command. Each command's module imports its work only when it runs, so help is instant."""

import atexit
import gc
import io
import logging
import os
import signal
import sys
from functools import cache
from importlib import import_module
from typing import Any

import click

from grsir.cli.printing import MessageHandler, translate_message
from grsir.cli.safeguard import wrap_output_checks
from grsir.core.errors import InputError
from grsir.core.progress import track_progress
from grsir.version import __version__

COMMANDS = [
    "demo",
    "run",
    "recipe",
    "simulate",
    "train",
    "calibrate",
    "map",
    "predict",
    "evaluate",
    "inspect",
    "plot",
    "compare",
    "posterior",
    "mosaic",
    "stats",
    "spcr",
]


_GC_THRESHOLD = 100_000
_OUT_OF_MEMORY_MESSAGE = (
    "There is not enough memory. Ask for less at a time, such as fewer --samples or --workers, or use a larger machine."
)


@cache
def _load_command(name: str) -> click.Command:
    return wrap_output_checks(import_module(f"grsir.cli.{name}").command)


class _LazyGroup(click.Group):
    """Loads a command only when it is asked for, and turns input and system errors into one message."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return COMMANDS

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return _load_command(cmd_name) if cmd_name in COMMANDS else None

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # click ends quietly on this one
        except MemoryError as error:
            raise click.ClickException(_OUT_OF_MEMORY_MESSAGE) from error
        except (InputError, OSError) as error:
            raise click.ClickException(translate_message(str(error))) from error


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__, prog_name="grsir")
@click.pass_context
def main(context: click.Context) -> None:
    """Turn hyperspectral cubes into maps of physical parameters. Start with: grsir demo out"""
    # Work is spread over tiles, so BLAS's own threads would only spin. This must precede NumPy's import.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Nearly every object that a command makes is part of a library, and never garbage. So collect rarely, and not
    # at all at exit.
    gc.set_threshold(_GC_THRESHOLD)
    atexit.register(gc.freeze)
    _install_signal_handlers()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # as standard error does, for names that are not UTF-8
    logger = logging.getLogger("grsir")
    logger.handlers = [MessageHandler()]
    logger.setLevel(logging.INFO)
    # dask logs a traceback as it loses its scheduler, and grsir reports that loss itself.
    for name in ("distributed.client", "distributed.batched"):
        logging.getLogger(name).disabled = True
    # Long work then shows progress even where it tracks none itself.
    context.with_resource(track_progress(f"Running grsir {context.invoked_subcommand}"))


def _install_signal_handlers() -> None:
    """Treat SIGTERM and SIGHUP as Ctrl-C, so that partial outputs are removed. An ignored signal stays ignored."""
    for name in ("SIGTERM", "SIGHUP"):
        if hasattr(signal, name) and signal.getsignal(getattr(signal, name)) != signal.SIG_IGN:
            signal.signal(getattr(signal, name), signal.default_int_handler)
