"""Execution of independent work items on local threads or a Dask cluster, with checkpoints."""

import functools
import logging
import sys
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import ExitStack, closing, contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar

import joblib
from threadpoolctl import ThreadpoolController

from connectra._utils.arrays import is_large
from connectra._utils.checkpoints import Arrays, Checkpoints
from connectra._utils.terminal import track_progress
from connectra.exceptions import InputError

if TYPE_CHECKING:
    from connectra._utils.dask_cluster import Cluster

logger = logging.getLogger(__name__)

Result = TypeVar("Result")
WorkFunction = Callable[[Any, Any], Arrays]
FAILED = "failed"  # A result with this key is not checkpointed, so a restart retries the item.
# The number of threads that the code on this thread may start, if a caller has set it.
THREAD_BUDGET: ContextVar[int | None] = ContextVar("thread_budget", default=None)


class Runner:
    """Runs ``task(shared, item)`` for many items. Use it as a context manager with a scheduler.

    Parameters
    ----------
    jobs : int, optional
        Number of threads. By default, one per core available to this process.
    scheduler : str, optional
        Address of a Dask scheduler whose workers run the items instead of local threads.
    checkpoints : path, optional
        Directory of finished results. An item with the same task and shared data is not rerun.
    progress : bool
        Whether to show a progress bar.
    max_concurrency : int, optional
        A limit on concurrent local items. Each gets a share of the threads as `THREAD_BUDGET`.
    """

    def __init__(
        self,
        jobs: int | None = None,
        scheduler: str | None = None,
        checkpoints: Path | str | None = None,
        progress: bool = False,
        max_concurrency: int | None = None,
    ) -> None:
        if jobs is not None and jobs < 1 and jobs != -1:
            raise InputError(f"`jobs` must be at least 1, got {jobs}.", "jobs")
        self._thread_count = joblib.cpu_count() if jobs is None or jobs == -1 else jobs
        self._concurrency = min(max_concurrency or self._thread_count, self._thread_count)
        self._checkpoint_directory = None if checkpoints is None else Path(checkpoints)
        self._show_progress = progress
        self._cluster: Cluster | None = None
        if scheduler is not None:
            from connectra._utils import dask_cluster

            self._cluster = dask_cluster.Cluster(scheduler)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._cluster:
            self._cluster.close()

    @property
    def workers(self) -> int:
        """Number of items that run concurrently."""
        return self._cluster.thread_count if self._cluster else self._concurrency

    def map(
        self, task: WorkFunction, shared: Any, items: Iterable[Any], *, label: str
    ) -> list[Arrays]:
        """Return the results in the order of `items`. `task` must be a module-level function."""
        results = dict(self.stream(task, shared, items, label=label))
        return [results[index] for index in range(len(results))]

    def stream(
        self, task: WorkFunction, shared: Any, items: Iterable[Any], *, label: str
    ) -> Iterator[tuple[int, Arrays]]:
        """Yield (index, result) in order of completion, retaining no result in memory."""
        pending = dict(enumerate(items))
        checkpoints = None
        if self._checkpoint_directory:
            checkpoints = Checkpoints(self._checkpoint_directory, (task, shared))
            yield from _pop_checkpointed_items(checkpoints, pending, label)
        if not pending:
            return
        run_items = self._cluster.run_items if self._cluster else self._run_in_threads
        with (
            track_progress(label, len(pending), self.workers, self._show_progress) as record_item,
            closing(run_items(task, shared, pending)) as results,
        ):
            for index, arrays in results:
                if checkpoints and FAILED not in arrays:
                    checkpoints.save(pending[index], arrays)
                record_item()
                yield index, arrays

    def _run_in_threads(
        self, task: WorkFunction, shared: Any, items: dict[int, Any]
    ) -> Generator[tuple[int, Arrays], None, None]:
        with limit_native_threads():
            budget = self._thread_count // min(self._concurrency, len(items))
            pool = ThreadPoolExecutor(self._concurrency, "", THREAD_BUDGET.set, (budget,))
            try:
                indices = {pool.submit(task, shared, item): index for index, item in items.items()}
                for future in as_completed(indices):
                    yield indices.pop(future), future.result()
            finally:
                pool.shutdown(wait=False, cancel_futures=True)


def _pop_checkpointed_items(
    checkpoints: Checkpoints, pending: dict[int, Any], label: str
) -> Iterator[tuple[int, Arrays]]:
    """Yield the results that are on disk, and remove their items from `pending`."""
    item_count = len(pending)
    for index, arrays in checkpoints.iter_results(list(pending.values())):
        del pending[index]
        yield index, arrays
    if finished_count := item_count - len(pending):
        logger.info("%s: resuming, with %d of %d already done.", label, finished_count, item_count)


def map_in_threads(
    function: Callable[[Any], Result], items: Iterable[Any], jobs: int | None = None
) -> list[Result]:
    """Return the results in the order of `items`, or raise the first item's exception."""
    items = list(items)
    with limit_native_threads():
        if len(items) < 2 or (thread_count := Runner(jobs).workers) == 1:
            return list(map(function, items))
        with ThreadPoolExecutor(thread_count) as pool:
            return list(pool.map(function, items))


def map_blocks(
    function: Callable[[slice], Result], blocks: Iterable[slice], shape: tuple[int, ...]
) -> list[Result]:
    """Return `function` of each of `blocks`, on `THREAD_BUDGET` threads if `shape` is large."""
    if not is_large(shape):
        return list(map(function, blocks))
    return map_in_threads(function, blocks, THREAD_BUDGET.get() or 1)


@contextmanager
def allow_threads(jobs: int | None) -> Iterator[None]:
    """Set `THREAD_BUDGET` to `jobs`, or by default to the number of cores."""
    token = THREAD_BUDGET.set(Runner(jobs).workers)
    try:
        yield
    finally:
        THREAD_BUDGET.reset(token)


@contextmanager
def limit_native_threads() -> Iterator[None]:
    """Limit BLAS and PyTorch to one thread, because the thread count changes their rounding."""
    with ExitStack() as stack:
        if torch := sys.modules.get("torch"):
            stack.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(1)
        stack.enter_context(_find_thread_pools(len(sys.modules)).limit(limits=1, user_api="blas"))
        yield


@functools.lru_cache(maxsize=1)
def _find_thread_pools(module_count: int) -> ThreadpoolController:
    """Scan the loaded native libraries. Only an import, which changes `module_count`, adds one."""
    return ThreadpoolController()
