"""Threads, joblib backends and stopping.

``n_jobs`` and ``joblib.parallel_config`` mean what they mean in scikit-learn. Threads come from
the standard library's pool, because joblib polls for results every 10 ms, which is longer than
a round of a short run.
"""

import threading
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import cycle
from numbers import Integral
from types import TracebackType
from typing import Any, Self, TypeVar

import joblib
from joblib.parallel import get_active_backend

T = TypeVar("T")


def count_jobs(n_jobs: Any) -> int:
    if n_jobs is not None and (not isinstance(n_jobs, Integral) or n_jobs == 0):
        raise ValueError(f"n_jobs must be None or a non-zero integer, got {n_jobs!r}.")
    return int(joblib.effective_n_jobs(n_jobs))


class Threads:
    """Run tasks side by side, the calling thread among them.

    Signals reach only the main thread. When any task raises, ``stop`` is set, and tasks that
    last long must look at it between kernel calls.
    """

    def __init__(self, n_jobs: int | None, n_tasks: int) -> None:
        self.count = max(min(count_jobs(n_jobs), n_tasks), 1)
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
        self, n_jobs: int | None, n_tasks: int, shared: Any, threaded: bool = True
    ) -> None:
        backend, _ = get_active_backend(prefer="threads")
        self.remote = count_jobs(n_jobs) > 1 and not getattr(backend, "supports_sharedmem", False)
        super().__init__(n_jobs if threaded and not self.remote else 1, n_tasks)
        self._n_jobs = n_jobs
        self._copies = [shared]
        if self.remote and hasattr(backend, "client"):
            # Each worker gets a copy, and the tasks that name it follow. They are results of
            # tasks, which unlike scattered data can be made again after a worker has died.
            submit = partial(backend.client.submit, _identity, pure=False)
            original = submit(shared)
            addresses = list(backend.client.nthreads())[:n_tasks]
            copies = [submit(original, workers=[a], allow_other_workers=True) for a in addresses]
            self._copies = copies or [original]

    def run(self, task: Callable[..., T], arguments: Sequence[tuple[Any, ...]]) -> list[T]:
        """Return ``task(shared, *each)`` for each tuple of arguments."""
        if not self.remote:
            return self.map(lambda each: task(self._copies[0], *each), arguments)
        calls = (
            joblib.delayed(_call)(task, copy, *each)
            for copy, each in zip(cycle(self._copies), arguments)
        )
        return list(joblib.Parallel(n_jobs=self._n_jobs, batch_size=1, max_nbytes=None)(calls))


def _call(task: Callable[..., T], shared: Any, *arguments: Any) -> T:
    # When a cluster is down to one worker, joblib runs tasks here, where futures stay futures.
    return task(shared.result() if hasattr(shared, "result") else shared, *arguments)


def _identity(value: T) -> T:
    return value
