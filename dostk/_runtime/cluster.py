"""Tasks on a dask cluster, which may lose its workers at any time."""

import concurrent.futures
from collections.abc import Callable, Sequence
from functools import partial
from itertools import cycle
from typing import Any, TypeVar

from dostk._runtime.running import SliceAbandonedError, urgency
from dostk._validation.warning import warn
from dostk.exceptions import SlowRunWarning

POLL_SECONDS = 0.5

T = TypeVar("T")


class Cluster:
    """Uses the client of joblib's backend, because ``Parallel`` cannot be told to stop waiting."""

    def __init__(self, backend: Any, shared: object, n_tasks: int) -> None:
        self.backend, self.shared, self.has_run, self.has_warned = backend, shared, False, False
        self.submit = partial(backend.client.submit, **backend.submit_kwargs | {"pure": False})
        # Each worker gets a copy, and the tasks that name it follow. They are results of
        # tasks, which unlike scattered data can be made again after a worker has died.
        original = self.submit(_identity, shared)
        self.copies = [
            self.submit(_identity, original, workers=[address], allow_other_workers=True)
            for address in list(backend.client.nthreads())[:n_tasks]
        ] or [original]

    def run(self, task: Callable[..., T], arguments: Sequence[tuple[object, ...]]) -> list[T]:
        # Bound to the function, the arguments reach the worker as they are: dask would rebuild
        # the tuples and dataclasses among them.
        futures = [
            self.submit(partial(_call, task, each), copy)
            for copy, each in zip(cycle(self.copies), arguments)
        ]
        client, patience = self.backend.client, POLL_SECONDS
        fetch = partial(client.gather, futures, asynchronous=True)
        with self.backend.retrieval_context():
            while True:
                try:
                    if all(future.exception(POLL_SECONDS) is None for future in futures):
                        # A result can still be lost with its worker, so fetching has a limit too.
                        patience *= 2
                        results: list[T] = client.sync(fetch, callback_timeout=patience)
                        self.has_run = True
                        return results
                except concurrent.futures.TimeoutError:
                    if self._should_give_up():
                        break
                else:  # out here, a task's own TimeoutError is not taken for the end of a wait
                    return list(client.gather(futures))
        client.cancel(futures)
        if self.has_run or urgency.get()() == "signal":
            raise SliceAbandonedError
        self.has_run = True  # a result needs one slice, and the first is short
        return [task(self.shared, *each) for each in arguments]

    def _should_give_up(self) -> bool:
        reason, deserted = urgency.get()(), not self.backend.client.nthreads()
        if deserted and not self.has_warned:
            self.has_warned = True
            message = "The dask cluster has no workers. The run waits for one, or for max_time."
            warn(SlowRunWarning, message)
        return reason == "signal" or (reason == "deadline" and deserted)


def _call(task: Callable[..., T], arguments: tuple[object, ...], shared: object) -> T:
    return task(shared, *arguments)


def _identity(value: T) -> T:
    return value
