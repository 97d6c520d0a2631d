"""Threads, joblib backends and stopping.

``n_jobs`` and ``joblib.parallel_config`` mean what they mean in scikit-learn. Threads come from
the standard library's pool, because joblib polls for results every 10 ms, which is longer than
a round of a short run.
"""

import threading
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from numbers import Integral
from types import TracebackType
from typing import Any, Self, TypeVar

import joblib
from joblib.parallel import get_active_backend

from dostk._runtime.cluster import Cluster

T = TypeVar("T")


def count_jobs(n_jobs: object) -> int:
    if n_jobs is not None and (not isinstance(n_jobs, Integral) or n_jobs == 0):
        raise ValueError(f"n_jobs must be None or a non-zero integer, got {n_jobs!r}.")
    if (dask := _dask_backend()) is not None:  # joblib would wait for workers that still queue
        return max(sum(dask.client.nthreads().values()), 1)
    return int(joblib.effective_n_jobs(n_jobs))


def _dask_backend() -> Any:
    backend, _ = get_active_backend(prefer="threads")
    return backend if hasattr(backend, "client") else None


def _count_threads(n_jobs: object) -> int:
    """Under dask, joblib counts the whole cluster's cores whatever ``n_jobs`` is."""
    if _dask_backend() is None:
        return count_jobs(n_jobs)
    with joblib.parallel_config(backend="threading", n_jobs=1):
        return min(count_jobs(n_jobs), int(joblib.cpu_count()))


class Threads:
    """Run tasks side by side, the calling thread among them.

    Signals reach only the main thread. When any task raises, ``stop`` is set, and tasks that
    last long must look at it between kernel calls.
    """

    def __init__(self, n_jobs: int | None, n_tasks: int) -> None:
        self.count = max(min(_count_threads(n_jobs), n_tasks), 1)
        self.stop = threading.Event()
        self._pool = ThreadPoolExecutor(self.count - 1) if self.count > 1 else None

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self.stop.set()
        if self._pool is not None:
            self._pool.shutdown()

    def map(self, task: Callable[[Any], T], items: Iterable[Any]) -> list[T]:
        queue = list(enumerate(items))[::-1]
        results: dict[int, T] = {}

        def work() -> None:
            try:
                while not self.stop.is_set():
                    try:
                        index, item = queue.pop()
                    except IndexError:
                        return
                    results[index] = task(item)
            except BaseException:
                self.stop.set()
                raise

        helpers = [self._pool.submit(work) for _ in range(self.count - 1)] if self._pool else []
        work()
        for helper in helpers:
            helper.result()
        return [results[index] for index in range(len(results))]


class Workers(Threads):
    """Threads, or the processes of the joblib backend that the user has chosen.

    ``shared`` is the large, constant first argument of every task. Under dask it is sent to
    the cluster once.
    """

    def __init__(
        self, n_jobs: int | None, n_tasks: int, shared: object, threaded: bool = True
    ) -> None:
        dask = None if n_jobs == 1 else _dask_backend()
        shares_memory = getattr(
            get_active_backend(prefer="threads")[0], "supports_sharedmem", False
        )
        self.remote = dask is not None or (not shares_memory and count_jobs(n_jobs) > 1)
        super().__init__(n_jobs if threaded and not self.remote else 1, n_tasks)
        self._n_jobs, self._shared = n_jobs, shared
        self._cluster = None if dask is None else Cluster(dask, shared, n_tasks)

    def run(self, task: Callable[..., T], arguments: Sequence[tuple[object, ...]]) -> list[T]:
        """Return ``task(shared, *each)`` for each tuple of arguments."""
        if self._cluster is not None:
            return self._cluster.run(task, arguments)
        if not self.remote:
            return self.map(lambda each: task(self._shared, *each), arguments)
        calls = (joblib.delayed(task)(self._shared, *each) for each in arguments)
        return list(joblib.Parallel(n_jobs=self._n_jobs, batch_size=1, max_nbytes=None)(calls))
