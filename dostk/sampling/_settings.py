"""The parameters of a run that every schedule has, checked."""

import math
import time
from typing import Any, NamedTuple, Self

from dostk._io.files import PathLike
from dostk._runtime.parallel import count_jobs
from dostk._runtime.running import check_checkpointing
from dostk._simd.arrays import LANES, round_up
from dostk._simd.streams import RandomState
from dostk._validation.checks import check_int, check_real, check_verbose, is_auto
from dostk._validation.warning import warn
from dostk.exceptions import SlowRunWarning

AUTO_WALKERS, AUTO_POPULATIONS = 32, 16
MAX_WALKERS = 2**16
MAX_WINDOWS = 64
AUTO_WORK = 2 * 10**13  # in units of a model's step_cost: some ten minutes


class Settings(NamedTuple):
    title: str
    tol: float
    n_blocks: int
    auto_walkers: bool
    n_windows: int
    max_steps: int | None  # None is "auto"
    deadline: float  # on the monotonic clock
    checkpoint_dir: PathLike | None
    n_jobs: int | None
    random_state: RandomState
    verbose: bool
    stop: tuple[Any, Any]  # tol and max_steps as the user wrote them, which name a checkpoint
    n_cores: int = 0  # if there are to be walkers for so many
    tasks_per_block: int = 2  # of 16 populations

    @classmethod
    def of(cls, estimator: Any) -> Self:
        walkers, n_cores = estimator.n_walkers, count_jobs(estimator.n_jobs)
        n_cores *= isinstance(walkers, str) and walkers == "cores"
        if n_cores or is_auto(walkers):
            walkers = min(max(AUTO_WALKERS, LANES * n_cores), MAX_WALKERS)
        walkers = check_int("n_walkers", walkers, 1, MAX_WALKERS, "'auto', 'cores'")
        windows = getattr(estimator, "n_windows", "auto")
        windows = 1 if is_auto(windows) else windows
        steps, seconds = check_budget(estimator.max_steps, estimator.max_time)
        check_checkpointing(estimator.checkpoint_dir, estimator.random_state)
        return cls(
            title=type(estimator).__name__,
            tol=check_real("tol", estimator.tol, 0, strict=True),
            n_blocks=-(-walkers // LANES),
            auto_walkers=is_auto(estimator.n_walkers),
            n_windows=check_int("n_windows", windows, 1, MAX_WINDOWS, "'auto'"),
            max_steps=steps,
            deadline=time.monotonic() + (seconds or math.inf),
            checkpoint_dir=estimator.checkpoint_dir,
            n_jobs=estimator.n_jobs,
            random_state=estimator.random_state,
            verbose=check_verbose(estimator.verbose),
            stop=(estimator.tol, estimator.max_steps),
            n_cores=n_cores,
        )

    @property
    def n_populations(self) -> int:
        """What annealing makes of ``n_walkers``."""
        if self.n_cores:
            return LANES * -(-self.n_cores // self.tasks_per_block)
        return AUTO_POPULATIONS if self.auto_walkers else LANES * self.n_blocks

    @property
    def seconds_left(self) -> float:
        return max(self.deadline - time.monotonic(), 0.0)

    def budget(self, step_cost: int) -> int:
        """Return the most proposals."""
        return min(self.max_steps or AUTO_WORK // step_cost, 2**62)

    def warn_of_idle_cores(self, n_tasks: int, n_walkers: int) -> None:
        """More walkers cannot be chosen in silence: the result would depend on the machine."""
        if self.auto_walkers and (n_cores := count_jobs(self.n_jobs)) > n_tasks:
            warn(
                SlowRunWarning,
                f"{n_cores - n_tasks} of {n_cores} cores will sit idle, because the default of "
                f"{n_walkers} walkers makes {n_tasks} tasks. To use all, set "
                f"n_walkers={round_up(n_walkers * n_cores // n_tasks)}, or n_walkers='cores' on "
                "any machine. That pays where tol sets the time. The result depends on the number "
                "of walkers, and otherwise never on n_jobs.",
            )


def check_budget(steps: Any, seconds: Any) -> tuple[int | None, float | None]:
    """Return ``max_steps``, with None for "auto", and ``max_time``."""
    if seconds is not None:
        check_real("max_time", seconds, 0, strict=True, also="None")
    whole = int(steps) if isinstance(steps, float) and steps.is_integer() else steps
    return None if is_auto(steps) else check_int("max_steps", whole, also="'auto'"), seconds
