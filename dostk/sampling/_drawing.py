"""What drawing states after a fit takes, under any schedule."""

import math
import time
from typing import Any, NamedTuple, Self

from dostk._validation.checks import check_verbose
from dostk.sampling._settings import Settings, check_budget

# By default, drawing gets this many times the steps of a fit that converged or did not, or else
# this much work.
BUDGET_IN_FITS = {True: 20, False: 2}
LEAST_WORK = 10**11


class OutOfBudgetError(ValueError):
    """The walkers did not get as far as drawing."""


class Fit(NamedTuple):
    """What drawing needs to know of the fit."""

    settings: Settings
    n_steps: int
    converged: bool
    memory: Any  # the measurement's
    rarest: float | None = None  # how deep the fit aimed, if it had a floor

    def allowance(self, step_cost: int) -> int:
        return max(BUDGET_IN_FITS[bool(self.converged)] * self.n_steps, LEAST_WORK // step_cost)


class Budget(NamedTuple):
    max_steps: int | None  # None is "auto"
    deadline: float
    verbose: bool | None  # None is the fit's

    @classmethod
    def starting_now(cls, max_steps: Any, max_time: Any, verbose: Any) -> Self:
        steps, seconds = check_budget(max_steps, max_time)
        shown = None if verbose is None else check_verbose(verbose)
        return cls(steps, time.monotonic() + (seconds or math.inf), shown)

    def first_try(self) -> Self:
        """Return the budget of an attempt that leaves time for another."""
        return self._replace(deadline=time.monotonic() + self.seconds_left / 2)

    @property
    def seconds_left(self) -> float:
        return max(self.deadline - time.monotonic(), 0.0)
