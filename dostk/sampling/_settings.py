"""The parameters of a run that every schedule has, checked."""

from typing import NamedTuple, Self

from sklearn.base import BaseEstimator

from dostk._runtime.parallel import count_jobs
from dostk._runtime.running import check_checkpointing
from dostk._simd.arrays import LANES, round_up
from dostk._simd.streams import RandomState
from dostk._validation.checks import check_int, is_auto
from dostk._validation.warning import warn
from dostk.exceptions import SlowRunWarning
from dostk.sampling._budget import Budget

AUTO_WALKERS, AUTO_POPULATIONS = 32, 16
MAX_WALKERS = 2**16
MAX_WINDOWS = 64
AUTO_WORK = 2 * 10**13  # in units of a model's step_cost: some ten minutes


class Settings(NamedTuple):
    budget: Budget
    n_blocks: int
    auto_walkers: bool
    n_windows: int
    random_state: RandomState
    n_cores: int = 0  # if there are to be walkers for so many
    tasks_per_block: int = 2  # of 16 populations
    auto_work: int = AUTO_WORK

    @classmethod
    def of(cls, estimator: BaseEstimator, budget: Budget | None = None) -> Self:
        """Without a ``budget``, it is that of a fit which starts now."""
        walkers, n_cores = estimator.n_walkers, count_jobs(estimator.n_jobs)
        n_cores *= isinstance(walkers, str) and walkers == "cores"
        if n_cores or is_auto(walkers):
            walkers = min(max(AUTO_WALKERS, LANES * n_cores), MAX_WALKERS)
        walkers = check_int("n_walkers", walkers, 1, MAX_WALKERS, "'auto', 'cores'")
        windows = getattr(estimator, "n_windows", "auto")
        windows = 1 if is_auto(windows) else windows
        check_checkpointing(estimator.checkpoint_dir, estimator.random_state)
        return cls(
            budget=budget or Budget.of(estimator),
            n_blocks=-(-walkers // LANES),
            auto_walkers=is_auto(estimator.n_walkers),
            n_windows=check_int("n_windows", windows, 1, MAX_WINDOWS, "'auto'"),
            random_state=estimator.random_state,
            n_cores=n_cores,
        )

    @property
    def n_populations(self) -> int:
        """What annealing makes of ``n_walkers``."""
        if self.n_cores:
            return LANES * -(-self.n_cores // self.tasks_per_block)
        return AUTO_POPULATIONS if self.auto_walkers else LANES * self.n_blocks

    def budget_at(self, step_cost: int) -> Budget:
        return self.budget._replace(auto_steps=self.auto_work // step_cost)

    def warn_of_idle_cores(self, n_tasks: int, n_walkers: int) -> None:
        """More walkers cannot be chosen in silence: the result would depend on the machine."""
        if self.auto_walkers and (n_cores := count_jobs(self.budget.n_jobs)) > n_tasks:
            warn(
                SlowRunWarning,
                f"{n_cores - n_tasks} of {n_cores} cores will sit idle, because the default of "
                f"{n_walkers} walkers makes {n_tasks} tasks. To use all, set "
                f"n_walkers={round_up(n_walkers * n_cores // n_tasks)}, or n_walkers='cores' on "
                "any machine. That pays where tol sets the time. The result depends on the number "
                "of walkers, and otherwise never on n_jobs.",
            )
