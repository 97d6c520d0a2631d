"""What a job may spend, and whether it may go on from a checkpoint."""

import math
import time
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, Self, TypeVar

import numpy as np
from sklearn.base import BaseEstimator

from dostk._density.diagnostics import BudgetSpent
from dostk._io.files import PathLike
from dostk._runtime.progress import Progress
from dostk._runtime.running import SLICE_SECONDS, Checkpoint, Job, fingerprint, run_job
from dostk._simd.arrays import Array
from dostk._validation.checks import check_int, check_real, check_verbose, is_auto
from dostk.sampling._tolerance import Checks, Tolerance

CLUSTER_SLICE_SECONDS = 0.6
UNLIMITED = 2**62


class Resumable(Job, Protocol):
    """If its state has ``checks``, they tell whether another tolerance would have stopped it."""

    @property
    def n_steps(self) -> int: ...

    @property
    def steps_needed(self) -> int:
        """The least ``max_steps`` with which a fresh run would have come this far."""


R = TypeVar("R", bound=Resumable)


def _open(
    folder: PathLike, name: str, readings: Callable[[Any], Array] | None
) -> tuple[Checkpoint, Any]:
    """Return a checkpoint and its state. Those of other functions are left to them."""
    state = (checkpoint := Checkpoint(folder, "dos", name, readings)).read()
    return (
        _open(folder, fingerprint(name), readings) if checkpoint.is_foreign else (checkpoint, state)
    )


class Budget(NamedTuple):
    title: str = ""  # of the progress bar, and in warnings
    given_steps: int | None = None  # None is "auto"
    deadline: float = math.inf  # on the monotonic clock
    n_jobs: int | None = None
    verbose: bool = False
    auto_steps: int = UNLIMITED
    tolerance: Tolerance = Tolerance()
    checkpoint_dir: PathLike | None = None
    as_written: tuple[object, ...] = ()  # the tolerance and max_steps, which name a checkpoint

    @classmethod
    def of(cls, estimator: BaseEstimator) -> Self:
        """Start the clock of a fit. The estimator may lack any of the limits."""
        given = vars(estimator)
        steps, seconds = given.get("max_steps", "auto"), given.get("max_time")
        tol = check_real("tol", given["tol"], 0, strict=True) if "tol" in given else 0.0
        rtol = check_real("rtol", given.get("rtol", 0.0), 0)
        return cls(
            title=type(estimator).__name__,
            n_jobs=given.get("n_jobs"),
            tolerance=Tolerance(tol, rtol),
            checkpoint_dir=given.get("checkpoint_dir"),
            as_written=(given.get("tol"), steps, *[rtol] * (rtol > 0)),
        )._limited(steps, seconds, estimator.verbose)

    @classmethod
    def for_drawing(
        cls, estimator: BaseEstimator, steps: int | str, seconds: float | None, verbose: int | None
    ) -> Self:
        shown = estimator.verbose if verbose is None else verbose
        return cls("Drawing", n_jobs=estimator.n_jobs)._limited(steps, seconds, shown)

    def _limited(self, steps: object, seconds: float | None, verbose: int) -> Self:
        if seconds is not None:
            check_real("max_time", seconds, 0, strict=True, also="None")
        whole = int(steps) if isinstance(steps, float) and steps.is_integer() else steps
        return self._replace(
            given_steps=None if is_auto(steps) else check_int("max_steps", whole, also="'auto'"),
            deadline=time.monotonic() + (seconds or math.inf),
            verbose=check_verbose(verbose),
        )

    @property
    def max_steps(self) -> int:
        return min(self.auto_steps if self.given_steps is None else self.given_steps, UNLIMITED)

    @property
    def seconds_left(self) -> float:
        return max(self.deadline - time.monotonic(), 0.0)

    def first_try(self) -> Self:
        """Return the budget of an attempt that leaves time for another."""
        return self._replace(deadline=time.monotonic() + self.seconds_left / 2)

    def progress(self) -> Progress:
        return Progress(self.title, self.verbose)

    def run(
        self,
        job: Job,
        checkpoint: Checkpoint | None = None,
        remote: bool = False,
        first_slice: int = 1,
    ) -> None:
        with self.progress() as progress:
            run_job(
                job,
                progress,
                first_slice=first_slice,
                slice_seconds=CLUSTER_SLICE_SECONDS if remote else SLICE_SECONDS,
                max_time=self.seconds_left,
                checkpoint=checkpoint,
            )

    def resume(
        self,
        make_job: Callable[[Any], R],
        fresh_state: object,
        name_checkpoint: Callable[[], str],
        remote: bool = False,
        first_slice: int = 1,
        readings: Callable[[Any], Array] | None = None,
    ) -> tuple[R, int]:
        """Run a job from its checkpoint, or afresh. Return it, and the steps that it had before."""
        job, checkpoint = make_job(fresh_state), None
        if self.checkpoint_dir is not None:
            key = name_checkpoint()
            # A checkpoint that has gone further than this run would is of no use to it. It is
            # left for the run that it belongs to, and this one gets a file of its own.
            for name in (key, fingerprint(key, *self.as_written)):
                checkpoint, state = _open(self.checkpoint_dir, name, readings)
                resumed = job if state is None else make_job(state)
                precise = getattr(state, "checks", Checks()).were_met(self.tolerance)
                if not precise and resumed.steps_needed <= self.max_steps:
                    job = resumed
                    break
        resumed_from = job.n_steps
        self.run(job, checkpoint, remote, first_slice)
        return job, resumed_from

    def spent(self, n_steps: int, out_of_steps: bool, wanted: Array | None = None) -> BudgetSpent:
        """``wanted`` is as in a Request, if asking for less would save time."""
        spans = [] if wanted is None else [np.ptp(places) for places in np.nonzero(wanted)]
        pairs = zip(("energy_range", "value_range"), spans, strict=False)
        ranges = " or ".join(name for name, span in pairs if span)
        return BudgetSpent(self.title, "max_steps" if out_of_steps else "max_time", n_steps, ranges)
