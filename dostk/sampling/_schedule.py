"""What a schedule is: a function from a request to a measurement. It can be resumed."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np

from dostk._density.diagnostics import BudgetSpent
from dostk._density.floors import NO_FLOORS, Floors
from dostk._density.measurement import Measurement
from dostk._runtime.progress import Progress
from dostk._runtime.running import SLICE_SECONDS, Checkpoint, Job, fingerprint, run_job
from dostk._simd.arrays import Array
from dostk.sampling._model import Model
from dostk.sampling._settings import Settings

CLUSTER_SLICE_SECONDS = 0.6
MAX_WALKER_BYTES = 16 * 2**30


class Request(NamedTuple):
    model: Model
    wanted: Array  # by level or, with a second axis, by level and value
    floors: Floors = NO_FLOORS
    known: Array | None = None  # states whose levels the run must reach
    init: Array | None = None  # those of them that the user gave

    def checkpoint_key(self, shape: tuple[Any, ...], random_state: Any) -> str:
        """``shape`` is whatever else the schedule's state depends on."""
        arrays, values = self.model.fingerprint()
        arrays += () if self.model.observer is None else self.model.observer.key
        floors = [floor for floor in self.floors if floor > -np.inf]
        shape = shape if self.init is None else (*shape, fingerprint(self.init))
        return fingerprint(*arrays, self.wanted, *values, *floors, shape, random_state)

    @property
    def first_slice(self) -> int:
        """Some partial sweeps that are surely over in a moment."""
        return 2 * 10**4 // self.model.step_cost


Schedule = Callable[[Request, Settings], Measurement]


class Resumable(Job, Protocol):
    @property
    def n_steps(self) -> int: ...

    def has_overshot(self) -> bool:
        """Say whether a fresh run with this ``tol`` and budget would have stopped earlier."""


R = TypeVar("R", bound=Resumable)


def resume_and_run(
    make_job: Callable[[Any], R],
    fresh_state: Any,
    name_checkpoint: Callable[[], str],
    settings: Settings,
    remote: bool = False,
    first_slice: int = 1,
) -> tuple[R, int]:
    """Run a job from its checkpoint, or afresh. Return it, and the steps that it had before."""
    job, checkpoint = make_job(fresh_state), None
    if settings.checkpoint_dir is not None:
        key = name_checkpoint()
        # A checkpoint that has gone further than this run would is of no use to it. It is
        # left for the run that it belongs to, and this one gets a file of its own.
        for name in (key, fingerprint(key, *settings.stop)):
            checkpoint = Checkpoint(settings.checkpoint_dir, "dos", name)
            state = checkpoint.read()
            resumed = job if state is None else make_job(state)
            if not resumed.has_overshot():
                job = resumed
                break
    resumed_from = job.n_steps
    with Progress(settings.title, settings.verbose) as progress:
        run_job(
            job,
            progress,
            first_slice=first_slice,
            slice_seconds=CLUSTER_SLICE_SECONDS if remote else SLICE_SECONDS,
            max_time=settings.seconds_left,
            checkpoint=checkpoint,
        )
    return job, resumed_from


def budget_spent(job: Resumable, settings: Settings, wanted: Array | None = None) -> BudgetSpent:
    """``wanted`` is as in a Request, if asking for less would save time."""
    limit = "max_steps" if job.is_finished() else "max_time"
    spans = [] if wanted is None else [np.ptp(places) for places in np.nonzero(wanted)]
    names = [
        name for name, span in zip(("energy_range", "value_range"), spans, strict=False) if span
    ]
    return BudgetSpent(settings.title, limit, job.n_steps, " or ".join(names))


def rank_levels(wanted: Array) -> Array:
    """Order the levels: the wanted ones from the lowest up, then the rest by nearness."""
    places = np.arange(len(wanted))
    low, high = places[wanted][[0, -1]]
    distance = np.maximum(low - places, places - high)
    return np.where(wanted, places, len(places) + 2 * distance + (places > high))
