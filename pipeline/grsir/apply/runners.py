"""Computing a map's tiles with dask, on local threads or on a cluster. The calling process always writes."""

import logging
import pickle
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager
from functools import lru_cache, partial
from itertools import islice
from threading import Lock
from typing import Any, TypeVar

import numpy as np

from grsir.apply.tiles import Plan
from grsir.core.cube import Window
from grsir.core.errors import InputError

logger = logging.getLogger(__name__)

Store = Callable[[Window, np.ndarray], None]
"""Takes a window of the map, and its tile."""
Runner = Callable[[Plan, Store], None]
Key = TypeVar("Key")

_MAX_TILE_MEMORY_BYTES = 200 * 2**20
_TASKS_PER_THREAD = 3  # enough that no worker waits for the next, and few enough that results do not accumulate
_CONNECT_TIMEOUT_SECONDS = 10


class SchedulerLostError(ConnectionError):
    """The cluster's scheduler stopped answering, so no more work can be done."""


class WorkerMismatchError(InputError):
    """A worker of the cluster has no grsir, or one that could give other values."""


@contextmanager
def open_runner(workers: int | None, address: str | None) -> Iterator[Runner]:
    """Yield the cluster whose scheduler is at `address`, or else a runner on `workers` threads."""
    if workers is not None and workers < 1:
        raise InputError(f"`workers=` must be at least 1, got {workers}.")
    if address is None:
        yield partial(run_on_threads, workers=workers)
        return
    try:
        from distributed import Client
    except ImportError as error:
        raise InputError("`scheduler=` needs dask.distributed. Install it with: pip install distributed") from error
    try:
        client = Client(address, timeout=_CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"No dask scheduler answers at {address}. Check the address, and that it is running."
        ) from error
    with client:
        cluster = Cluster(client, address)
        cluster.check_workers()
        yield cluster


def run_on_threads(plan: Plan, store: Store, *, workers: int | None) -> None:
    """Each task reads, inverts and stores its own tile, so memory holds only the tiles in progress."""
    lock = Lock()

    def map_tile(window: Window) -> None:
        block = plan.tile(window)
        with lock:
            store(plan.to_map_window(window), block)

    if len(plan.windows) == 1:  # takes less time than importing dask
        return map_tile(plan.windows[0])
    import dask.system
    import dask.threaded

    graph = {("tile", index): (partial(map_tile, window),) for index, window in enumerate(plan.windows)}
    workers = workers or max(1, min(dask.system.CPU_COUNT, _MAX_TILE_MEMORY_BYTES // plan.tile_bytes))
    # Leaving the block waits for the running tiles, so that none is stored after an error has closed the map.
    with ThreadPoolExecutor(workers) as pool:
        dask.threaded.get(graph, list(graph), pool=pool)


def _define_worker_functions() -> tuple[Callable[[], str], Callable[[str, bytes, Any], tuple[str, Any]]]:
    """Return two functions that run on a worker with any grsir, or none: local functions are pickled by value."""

    def describe_installation() -> str:
        from hashlib import sha256
        from pathlib import Path

        try:
            import grsir
        except ImportError:
            return "no grsir"
        # Cached on the package, because a worker keeps the code that it imported even if the files are upgraded.
        if "_installation" not in vars(grsir):
            root, digest = Path(grsir.__file__).parent, sha256()
            for name in sorted(path.relative_to(root).as_posix() for path in root.rglob("*.py")):
                digest.update(name.encode() + (root / name).read_bytes().replace(b"\r\n", b"\n"))
            vars(grsir)["_installation"] = f"grsir {grsir.__version__} (source {digest.hexdigest()[:12]})"
        return vars(grsir)["_installation"]

    def call_if_same_installation(expected: str, pickled_function: bytes, argument: Any) -> tuple[str, Any]:
        if (installation := describe_installation()) != expected:
            return installation, None
        from grsir.apply.runners import load_function

        return installation, load_function(pickled_function)(argument)

    return describe_installation, call_if_same_installation


@lru_cache(maxsize=1)
def load_function(pickled_function: bytes) -> Callable[[Any], Any]:
    """Unpickle a `Cluster`'s function on a worker, once for all of its tasks."""
    return pickle.loads(pickled_function)


class Cluster:
    """A runner on dask.distributed. Workers read the cubes themselves, and send back what they have mapped."""

    def __init__(self, client: Any, address: str) -> None:
        self._client, self._address = client, address
        self._thread_count, self._count_time = 0, -np.inf
        self._describe_installation, self._call_on_worker = _define_worker_functions()
        self._installation = self._describe_installation()

    def __call__(self, plan: Plan, store: Store) -> None:
        windows = plan.windows
        for index, get_block in self.iter_completed(plan.tile, dict(enumerate(windows))):
            store(plan.to_map_window(windows[index]), get_block())

    def check_workers(self) -> None:
        """Raise an error unless every worker has this process's grsir. Each task checks again, for later workers."""
        with self._wrap_scheduler_errors():
            installations = self._client.run(self._describe_installation)
        for address, installation in installations.items():
            self._check_installation(installation, f"The dask worker at {address}")

    def _check_installation(self, installation: str, worker_name: str) -> None:
        if installation != self._installation:
            raise WorkerMismatchError(
                f"{worker_name} has {installation}, but this process has {self._installation}. "
                "Install the same grsir on every worker, and restart the workers."
            )

    def iter_completed(
        self, function: Callable[[Any], Any], arguments: Mapping[Key, Any]
    ) -> Iterator[tuple[Key, Callable[[], Any]]]:
        """Call `function` on the workers with each of the `arguments`, a few for each thread at a time.

        Yields
        ------
        As each call ends, its argument's key and a function that returns its result or raises its error.
        """
        import cloudpickle
        from distributed import as_completed

        # The function holds the model, so it is sent once, as the result of a task. Unlike scattered data, that is
        # recomputed if the workers that hold it die. As bytes, it also reaches a worker that cannot import grsir.
        pickled_function = self._submit(bytes, cloudpickle.dumps(function))
        pending, completed = iter(arguments.items()), as_completed(loop=self._client.loop)
        running: dict[Any, Key] = {}
        try:
            while True:
                for key, argument in islice(pending, max(0, self._get_capacity() - len(running))):
                    future = self._submit(self._call_on_worker, self._installation, pickled_function, argument)
                    running[future] = key
                    completed.add(future)
                if not running:
                    return
                future = next(completed)
                yield running.pop(future), partial(self._get_result, future)
        finally:
            for future in running:
                future.release()

    def _get_capacity(self) -> int:
        """Return the number of tasks to keep submitted. Workers may join or leave, so they are counted each second."""
        if time.monotonic() > self._count_time + 1:
            with self._wrap_scheduler_errors():
                self._thread_count, self._count_time = sum(self._client.nthreads().values()), time.monotonic()
            if not self._thread_count:
                logger.info("Waiting for a worker to join the scheduler at %s.", self._address)
        return _TASKS_PER_THREAD * max(1, self._thread_count)

    def _submit(self, *task: Any) -> Any:
        with self._wrap_scheduler_errors():
            return self._client.submit(*task, pure=False)

    def _get_result(self, future: Any) -> Any:
        from distributed import KilledWorker

        try:
            with self._wrap_scheduler_errors():
                installation, result = future.result()
        except KilledWorker as error:
            raise OSError(
                "The cluster's workers keep dying on one task. See their logs, and their memory limit."
            ) from error
        self._check_installation(installation, "A dask worker that joined during the work")
        return result

    @contextmanager
    def _wrap_scheduler_errors(self) -> Iterator[None]:
        """A lost scheduler raises any of several errors, depending on what the client was doing at that moment."""
        from distributed.comm import CommClosedError

        try:
            yield
        except Exception as error:
            if self._client.status == "running" and not isinstance(error, CancelledError | CommClosedError):
                raise
            raise SchedulerLostError(
                f"The dask scheduler at {self._address} was lost. Start it again and repeat the command: "
                "finished maps are kept."
            ) from error
