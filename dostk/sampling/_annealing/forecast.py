"""What a run can tell its user before it ends: the time that it needs, and what it can reach."""

import math
import time

from dostk._validation.warning import warn
from dostk.exceptions import SlowRunWarning
from dostk.sampling._budget import Budget
from dostk.sampling._tolerance import Errors, rounded_up

# A run that ends within so many seconds anyway says nothing early.
WORTH_A_WARNING = 10.0


class Forecast:
    """Errors are taken to fall as the root of the steps, as noise does. Bias falls faster."""

    def __init__(self, budget: Budget, n_steps: int) -> None:
        self.budget, self.start, self.has_warned = budget, (time.monotonic(), n_steps), False

    def _pace(self, n_steps: int) -> float:
        """Return the seconds per step."""
        return (time.monotonic() - self.start[0] + 1e-9) / max(n_steps - self.start[1], 1)

    def steps_to_finish(self, errors: Errors, n_checked: int, n_promised: int) -> float:
        """The errors are as of ``n_checked`` steps, and this pass ends at ``n_promised``."""
        excess = self.budget.tolerance.excess(errors)
        return max(n_checked * excess**2 if excess < math.inf else 0, n_promised)

    def time_left(self, n_steps: int, n_needed: float) -> str:
        steps = max(min(n_needed, self.budget.max_steps) - n_steps, 0)
        seconds = min(steps * self._pace(n_steps), self.budget.seconds_left)
        size, unit = (3600, "h") if seconds > 7200 else (60, "min") if seconds > 120 else (1, "s")
        return f"{seconds / size:.0f} {unit}"

    def warn_if_hopeless(self, errors: Errors, n_steps: int, n_promised: int) -> None:
        """Call this as a pass begins. It speaks once, if even bias would fall too slowly."""
        budget, pace = self.budget, self._pace(n_steps)
        most = min(budget.max_steps, n_steps + budget.seconds_left / pace)
        excess = budget.tolerance.excess(errors)
        hopeless = excess < math.inf and max(n_steps * excess, n_promised) > most
        if self.has_warned or not hopeless or (most - n_steps) * pace < WORTH_A_WARNING:
            return
        # The last pass that the budget begins is lost.
        whole = max(most / 2, n_promised) if n_promised <= most else n_steps
        expected = errors._replace(se=errors.se * math.sqrt(n_steps / whole))
        self.has_warned = True
        warn(
            SlowRunWarning,
            f"{budget.title} will probably not reach {budget.tolerance} within its budget. It "
            f"should reach rtol={rounded_up(budget.tolerance.least_rtol(expected))}.",
        )
