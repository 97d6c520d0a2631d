"""Long computations: cut into slices, timed, checkpointed and safe to interrupt."""

import hashlib
import json
import math
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from numbers import Integral
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from dostk._io.archive import load, save
from dostk._io.files import PathLike
from dostk._io.npz import ArchiveError
from dostk._runtime.progress import Progress
from dostk._simd.arrays import Array

SLICE_SECONDS = 0.1
CHECKPOINT_SECONDS = 8.0

# Tells a slice that waits for others why it should end: "signal", "deadline", or "" for no reason.
urgency: ContextVar[Callable[[], str]] = ContextVar("urgency", default=str)


class SliceAbandonedError(Exception):
    """A slice has given up for its ``urgency``, and left the job's state fit to go on from."""


class Job(Protocol):
    """Work whose outcome does not depend on how it is cut into calls of ``advance``."""

    @property
    def state(self) -> object:
        """What a checkpoint stores."""

    def advance(self, most: int) -> int:
        """Do up to ``most`` units of work and return how many were done."""

    def is_finished(self) -> bool: ...

    def report(self) -> tuple[float, str]:
        """Return the fraction done and a note for the progress bar."""


def fingerprint(*parts: object) -> str:
    """Hash arrays and JSON values."""
    digest = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray):
            digest.update(f"{part.dtype.str}{part.shape}".encode())
            digest.update(np.ascontiguousarray(part).reshape(-1).view(np.uint8).data)
        else:
            digest.update(json.dumps(part, default=_plain).encode())
    return digest.hexdigest()[:32]


def _plain(value: Any) -> Any:
    # Where a run keeps its files does not shape it, and folders get moved.
    return None if isinstance(value, Path) else value.tolist()


def check_checkpointing(folder: object, random_state: object) -> None:
    if folder is None:
        return
    if not isinstance(folder, str) and not hasattr(folder, "__fspath__"):
        raise ValueError(f"checkpoint_dir must be None or the path of a folder, got {folder!r}.")
    if not isinstance(random_state, Integral):
        raise ValueError(
            f"checkpoint_dir needs an integer random_state, got {random_state!r}. Without one, "
            "replicates would share a checkpoint; give each its own seed."
        )


class Checkpoint:
    """The file that holds one run's state, named by a hash of what shapes the run.

    No hash knows a user's function. So the file also holds ``readings``, which are that function's
    values on the states in it, and it is *foreign* if they have since changed.
    """

    def __init__(
        self, folder: PathLike, kind: str, key: str, readings: Callable[[Any], Array] | None = None
    ) -> None:
        Path(folder).mkdir(parents=True, exist_ok=True)
        self.path = Path(folder) / f"{kind}-{key}.npz"
        self.key, self.readings, self.is_foreign = key, readings, False

    def read(self) -> Any:
        """Return the stored state, or None if there is no file yet."""
        if not self.path.exists():
            return None
        try:
            content = load(self.path)
            if not isinstance(content, dict) or content.get("checkpoint") != self.key:
                raise ArchiveError(f"{self.path} is not the checkpoint of this run.")
        except ArchiveError as error:
            raise ArchiveError(
                f"{error} The checkpoint was left as it is; move it away to start this run afresh."
            ) from error
        if self.readings is not None and "readings" in content:
            now = self.readings(content["state"])
            self.is_foreign = not np.allclose(now, content["readings"], 1e-6, 0)
        return content["state"]

    def write(self, state: object) -> None:
        content = {"checkpoint": self.key, "state": state}
        if self.readings is not None:
            content["readings"] = self.readings(state)
        try:
            save(content, self.path)
        except OSError as error:
            raise OSError(
                f"Cannot write the checkpoint {self.path}: {error}. The previous one, if any, is "
                "intact, and the run resumes from it."
            ) from error


@contextmanager
def _deferred_signals(enabled: bool) -> Iterator[Callable[[], bool]]:
    """Hold back Ctrl-C and SIGTERM until the block ends; yield a test of whether one came."""
    caught: list[int] = []
    previous: dict[int, Any] = {}
    if enabled and threading.current_thread() is threading.main_thread():
        for number in (signal.SIGINT, signal.SIGTERM):
            if signal.getsignal(number) not in (None, signal.SIG_IGN):
                previous[number] = signal.signal(number, lambda got, _: caught.append(got))
    try:
        yield lambda: bool(caught)
    finally:
        for restored, handler in previous.items():
            signal.signal(restored, handler)
        if caught:
            signal.raise_signal(caught[0])


def run_job(
    job: Job,
    progress: Progress,
    *,
    first_slice: int = 1,
    slice_seconds: float = SLICE_SECONDS,
    max_time: float | None = None,
    checkpoint: Checkpoint | None = None,
) -> None:
    """Advance a job until it finishes or ``max_time`` has passed. One slice is always done."""
    deadline = time.monotonic() + (math.inf if max_time is None else max_time)
    size, out_of_time = max(first_slice, 1), False
    # The outer loop goes round again only if a user's own signal handler lets the program live.
    while not (job.is_finished() or out_of_time):
        with _deferred_signals(checkpoint is not None) as interrupted:
            due = _write(checkpoint, job)
            while not (job.is_finished() or out_of_time or interrupted()):
                if time.monotonic() >= due:
                    due = _write(checkpoint, job)
                start = time.monotonic()
                done = _advance(job, size, interrupted, deadline)
                now = time.monotonic()
                seconds = min(slice_seconds, max(deadline - now, 0.0))
                if done and (done == size or now - start > seconds):
                    size = max(int(done * min(seconds / max(now - start, 1e-9), 4)), 1)
                out_of_time = now >= deadline
                if progress.enabled:
                    progress.update(*job.report())
            _write(checkpoint, job)
    if progress.enabled:
        progress.update(*job.report())


def _advance(job: Job, size: int, interrupted: Callable[[], bool], deadline: float) -> int:
    token = urgency.set(
        lambda: "signal" if interrupted() else "deadline" * (time.monotonic() >= deadline)
    )
    try:
        return job.advance(size)
    except SliceAbandonedError:
        return 0
    finally:
        urgency.reset(token)


def _write(checkpoint: Checkpoint | None, job: Job) -> float:
    """Write the checkpoint; return when the next is due, keeping the cost under 5%."""
    if checkpoint is None:
        return math.inf
    start = time.monotonic()
    checkpoint.write(job.state)
    return start + max(CHECKPOINT_SECONDS, 20 * (time.monotonic() - start))
