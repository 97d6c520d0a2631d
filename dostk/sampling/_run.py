"""A whole run: its settings, its checkpoint, its workers, and the warning if it falls short."""

import math
import time
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, Self, TypeVar

import numpy as np

from dostk._io.files import PathLike
from dostk._runtime.parallel import Workers, count_jobs
from dostk._runtime.progress import Progress
from dostk._runtime.running import (
    SLICE_SECONDS,
    Checkpoint,
    Job,
    check_checkpointing,
    fingerprint,
    run_job,
)
from dostk._simd.arrays import LANES, Array
from dostk._simd.streams import RandomState, make_generator
from dostk._validation.checks import check_int, check_limit, check_real, check_verbose, is_auto
from dostk._validation.warning import warn
from dostk.exceptions import NotConvergedWarning, SlowRunWarning
from dostk.sampling._adaptive import AdaptiveWalk
from dostk.sampling._constants import N_KEPT
from dostk.sampling._model import Model
from dostk.sampling._outcome import Outcome, conclude
from dostk.sampling._state import AdaptiveState

AUTO_WALKERS = 32
MAX_WALKERS = 2**16
MAX_WINDOWS = 64
MAX_WALKER_BYTES = 16 * 2**30
AUTO_WORK = 2 * 10**13  # in units of Model.step_cost: some ten minutes
CLUSTER_SLICE_SECONDS = 0.6


class Settings(NamedTuple):
    """An estimator's run parameters, checked."""

    title: str
    tol: float
    n_blocks: int
    n_windows: int
    max_steps: int | None  # None is "auto"
    deadline: float  # on the monotonic clock
    checkpoint_dir: PathLike | None
    n_jobs: int | None
    random_state: RandomState
    verbose: bool
    stop: tuple[Any, Any]  # tol and max_steps as the user wrote them, which name a checkpoint

    @classmethod
    def of(cls, estimator: Any) -> Self:
        walkers = AUTO_WALKERS if is_auto(estimator.n_walkers) else estimator.n_walkers
        windows = 1 if is_auto(estimator.n_windows) else estimator.n_windows
        steps, seconds = check_budget(estimator.max_steps, estimator.max_time)
        count_jobs(estimator.n_jobs)
        check_checkpointing(estimator.checkpoint_dir, estimator.random_state)
        return cls(
            title=type(estimator).__name__,
            tol=check_real("tol", estimator.tol, 0, strict=True),
            n_blocks=-(-check_int("n_walkers", walkers, 1, MAX_WALKERS, "'auto'") // LANES),
            n_windows=check_int("n_windows", windows, 1, MAX_WINDOWS, "'auto'"),
            max_steps=steps,
            deadline=time.monotonic() + (seconds or math.inf),
            checkpoint_dir=estimator.checkpoint_dir,
            n_jobs=estimator.n_jobs,
            random_state=estimator.random_state,
            verbose=check_verbose(estimator.verbose),
            stop=(estimator.tol, estimator.max_steps),
        )

    @property
    def seconds_left(self) -> float:
        return max(self.deadline - time.monotonic(), 0.0)

    def budget(self, model: Model, n_lanes: int = LANES) -> int:
        """Return the most proposals, for a schedule that fills ``n_lanes`` of the vectors."""
        auto = AUTO_WORK // model.step_cost // (LANES // n_lanes)
        return min(self.max_steps or auto, 2**62)


def check_budget(steps: Any, seconds: Any) -> tuple[int | None, float | None]:
    """Return ``max_steps``, with None for "auto", and ``max_time``."""
    if seconds is not None:
        check_real("max_time", seconds, 0, strict=True, also="None")
    whole = int(steps) if isinstance(steps, float) and steps.is_integer() else steps
    return None if is_auto(steps) else check_int("max_steps", whole, also="'auto'"), seconds


class Schedule(Job, Protocol):
    @property
    def n_steps(self) -> int: ...

    def has_overshot(self) -> bool: ...


S = TypeVar("S", bound=Schedule)


def run_adaptive(
    model: Model,
    wanted: Array,
    settings: Settings,
    init: Array | None = None,
    key: Array | None = None,
) -> Outcome:
    """Sample until the ``wanted`` cells of the energy reach ``tol``, or the budget is spent.

    ``init`` are known states, and ``key`` those of them that the model does not imply.
    """
    n_blocks, n_windows, budget = settings.n_blocks, settings.n_windows, settings.budget(model)
    _check_memory(model, n_blocks * n_windows * LANES)
    rng = make_generator(settings.random_state, "walk")
    choosing = rng.spawn(1)[0]
    with Workers(settings.n_jobs, n_blocks, model, not model.holds_gil) as workers:
        walk, resumed_from = resume_and_run(
            lambda state: AdaptiveWalk(model, state, workers, settings.tol, budget, init),
            AdaptiveState.start(model, wanted, n_blocks, n_windows, rng),
            (model, wanted, (n_blocks, n_windows, *([] if key is None else [fingerprint(key)]))),
            settings,
            CLUSTER_SLICE_SECONDS if workers.remote else SLICE_SECONDS,
        )
    return conclude(walk, resumed_from, choosing)


def resume_and_run(
    make: Callable[[Any], S],
    fresh: Any,
    identity: tuple[Model, Array, tuple[Any, ...]],
    settings: Settings,
    slice_seconds: float = SLICE_SECONDS,
) -> tuple[S, int]:
    """Run the schedule that ``make`` builds from a state. Return it, and its steps before."""
    (model, wanted, shape), walk, checkpoint = identity, make(fresh), None
    if settings.checkpoint_dir is not None:
        arrays, values = model.fingerprint()
        floors = [floor for floor in model.floors if floor > -np.inf]
        key = fingerprint(*arrays, wanted, *values, *floors, shape, settings.random_state)
        # A checkpoint that has gone further than this run would is of no use to it. It is
        # left for the run that it belongs to, and this one gets a file of its own.
        for name in (key, fingerprint(key, *settings.stop)):
            checkpoint = Checkpoint(settings.checkpoint_dir, "dos", name)
            state = checkpoint.read()
            resumed = walk if state is None else make(state)
            if not resumed.has_overshot():
                walk = resumed
                break
    resumed_from = walk.n_steps
    with Progress(settings.title, settings.verbose) as progress:
        run_job(
            walk,
            progress,
            first_slice=2 * 10**4 // model.step_cost,
            slice_seconds=slice_seconds,
            max_time=settings.seconds_left,
            checkpoint=checkpoint,
        )
    return walk, resumed_from


def warn_of_idle_cores(estimator: Any) -> None:
    """More walkers cannot be chosen in silence: the result would depend on the machine."""
    n_cores, n_tasks = count_jobs(estimator.n_jobs), AUTO_WALKERS // LANES
    if is_auto(estimator.n_walkers) and n_cores > n_tasks and estimator.schedule == "adaptive":
        warn(
            SlowRunWarning,
            f"{n_cores - n_tasks} of {n_cores} cores will sit idle, because each takes {LANES} "
            f"walkers and the default is {AUTO_WALKERS}. To use all, set "
            f"n_walkers={LANES * n_cores}. That pays where tol, not the round trips, sets the "
            "time. The result depends on n_walkers, never on n_jobs.",
        )


def check_outcome(
    outcome: Outcome,
    model: Model,
    wanted: Array,
    title: str,
    ranges: dict[str, Any],
    noun: str,
    hidden: str = "",
) -> bool:
    """Say whether the run gave what was asked, and warn if not.

    ``ranges`` are the user's, and ``hidden`` is a reason to believe that levels were missed.
    """
    limit = "max_steps" if outcome.finished else "max_time"
    if not outcome.status.converged:
        message = (
            f"{title} reached {limit} after {outcome.status.n_steps:,} steps, before it converged. "
            f"{outcome.doubt} Raise {limit} or tol, or narrow {' or '.join(ranges)}."
        )
        if outcome.advice:
            message += f" This budget should do for {outcome.advice}."
        message = f"{message} {hidden}".strip()
    elif hidden:
        message = hidden
    elif not outcome.measured()[wanted].any():
        found = np.flatnonzero(outcome.measured().any(axis=1))
        asked = " and ".join(f"{name}={ends}" for name, ends in ranges.items() if ends is not None)
        message = (
            f"No {noun} was found in {asked}. The walk found levels from "
            f"{model.levels.name(found[:1])} to {model.levels.name(found[-1:])}."
        )
        if outcome.too_rare is not None and outcome.too_rare.any():
            message += " It went no further than min_log_probability."
    else:
        return True
    warn(NotConvergedWarning, message)
    return False


def _check_memory(model: Model, n_walkers: int) -> None:
    variables, state = model.variables, model.state_bytes
    tallies = 8 * (variables.n_cells + variables.n_energies * variables.n_parts)
    each = model.working_bytes + (1 + N_KEPT) * state + tallies
    advice = "Lower n_walkers or n_windows."
    check_limit("bytes for the walkers", n_walkers * each, MAX_WALKER_BYTES, advice)
