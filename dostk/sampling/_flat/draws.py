"""Drawing states uniformly from levels, with the walkers of the adaptive schedule.

Under a frozen bias, a walker that steers by the energy is uniform on its level, whatever the
guides' bias. So the walkers are brought to equilibrium and then looked at on a fixed grid of
times. Looking only when they arrive would favour the states that are easy to find.
"""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np

from dostk._density.floors import NO_FLOORS
from dostk._runtime.parallel import Workers
from dostk._runtime.progress import Progress
from dostk._runtime.running import run_job
from dostk._simd.arrays import LANES, Array
from dostk._validation.warning import warn
from dostk.exceptions import SlowRunWarning
from dostk.sampling._drawing import LEAST_WORK, Budget, Fit, OutOfBudgetError
from dostk.sampling._flat.reweighting import count_trips
from dostk.sampling._flat.state import AdaptiveState
from dostk.sampling._flat.tuning import Tuning
from dostk.sampling._flat.walk import TRIPS_TO_CONVERGE, AdaptiveWalk
from dostk.sampling._model import Model

# The fraction of the time to spend on a level that is sampled alone, or evenly on many.
TIME_ON_LEVELS = 0.3
TRIPS_BETWEEN_LOOKS = 2
LEAST_SWEEPS_BETWEEN_LOOKS = 6
LONG_SECONDS = 60


class _Stretch:
    """A job that walks on under a frozen bias, with a look every ``spacing`` partial sweeps."""

    def __init__(
        self, walk: AdaptiveWalk, spacing: int, look: Callable[[], float], max_steps: float
    ) -> None:
        self.walk, self.state, self.spacing, self.look = walk, walk.state, spacing, look
        self.tables, self.max_steps = self.state.tables(walk.model), max_steps
        self.left, self.fraction = spacing, 0.0

    def advance(self, most: int) -> int:
        state, count = self.state, min(most, self.left)
        first = state.n_partial_sweeps
        state.blocks = self.walk.team.advance(state.blocks, self.tables, first, count)
        state.n_partial_sweeps += count
        self.left -= count
        if not self.left:
            self.left, self.fraction = self.spacing, self.look()
        return count

    def is_finished(self) -> bool:
        return self.fraction >= 1 or self.walk.n_steps >= self.max_steps

    def report(self) -> tuple[float, str]:
        return self.fraction, ""


class Equilibrium:
    """Walkers on the ``wanted`` levels, all of which are known to hold states."""

    def __init__(
        self, walk: AdaptiveWalk, budget: Budget, progress: Progress, rng: np.random.Generator
    ) -> None:
        self.walk, self.budget, self.progress, self.rng = walk, budget, progress, rng
        self.model, self.state, self.wanted = walk.model, walk.state, walk.state.wanted.ravel()
        self.symmetric, self.started = self.model.variables.symmetric, time.monotonic()
        self.either = self.wanted | self.wanted[::-1] if self.symmetric else self.wanted
        run_job(walk, progress, max_time=budget.seconds_left)
        if walk.outgrown:
            raise ValueError("The walkers met energies that the fit had not. Fit with a lower tol.")
        if not walk.converged:
            raise self._too_few_trips()

    def from_wanted(self, n: int) -> Array:
        """Return states that are uniform on all the wanted levels together."""
        state, boosted = self.state, self.either
        odds = TIME_ON_LEVELS / (1 - TIME_ON_LEVELS) / self._time_fractions()[boosted].sum()
        bias = state.bias[: len(boosted)]
        bias[boosted] += max(math.log(odds), 0)
        check_every, enough = max(self._length() // 8, 1), TRIPS_TO_CONVERGE * state.n_lanes
        state.frozen_at = state.n_partial_sweeps
        for block in state.blocks:
            block.clear_tallies()
        most = self.budget.max_steps or 10 * self.walk.n_steps + LEAST_WORK // self.model.step_cost
        if not self._run(check_every, lambda: self._trips() / enough, most):
            raise self._too_few_trips()

        chances = np.exp(np.minimum(bias[boosted].min() - bias, 0))  # they undo the bias
        if self.symmetric:
            # A state with an unwanted mirror image is met both as itself and as that image.
            twins = self.wanted.astype(int) + self.wanted[::-1]
            chances *= twins / twins.max()
        drawn: list[Array] = []

        def look() -> float:
            for block in state.blocks:
                levels, states = block.energy_cell[0], block.states[0].T
                taken = (block.variable[0] == 0) & (self.rng.random(LANES) < chances[levels])
                drawn.extend(states[taken & self.wanted[levels]])
                if self.symmetric:
                    drawn.extend(
                        self.model.mirror(states[taken & ~self.wanted[levels] & boosted[levels]])
                    )
            return len(drawn) / n

        least = LEAST_SWEEPS_BETWEEN_LOOKS * len(self.model.sweep)
        spacing = max(math.ceil(TRIPS_BETWEEN_LOOKS * self._trip_length()), least)
        self._announce(spacing * n / state.n_lanes / self._time_fractions()[boosted].sum())
        if not self._run(spacing, look, self.budget.max_steps):
            raise OutOfBudgetError(
                f"Only {len(drawn)} of {n} were drawn within the budget. Raise max_steps or "
                "max_time, or ask for fewer."
            )
        return np.array(drawn)[self.rng.permutation(len(drawn))[:n]]

    def from_each(
        self, n: int, quotas: Array, pack: Callable[[Array], Array]
    ) -> tuple[Array, Array, Array, bool]:
        """Return about ``n * quotas`` states by level: levels, packed states, and their walkers.

        The last value says whether the budget lasted.
        """
        state, times, top = self.state, self._time_fractions(), len(quotas) - 1
        if self.symmetric:
            # A state serves its mirror image's level too, unless that is its own.
            quotas = np.maximum(quotas, quotas[::-1]) / (1 + (2 * np.arange(top + 1) != top))
        quotas = quotas * self.either
        # Levels that are crossed quickly get more time, so that fewer looks are needed.
        more = np.maximum(TIME_ON_LEVELS * quotas / quotas.sum() - times, 0) * (times > 0)
        state.bias[: top + 1] += np.log1p(more / np.maximum(times, 1e-300))
        times = (times + more) / (1 + more.sum())
        supply = (times[quotas > 0] / quotas[quotas > 0]).min()
        n_looks = math.ceil(n / state.n_lanes / supply)
        duration = self._trip_length() * n / state.n_lanes * (1 + more.sum())
        chances = quotas * n / (n_looks * state.n_lanes) / np.maximum(times, 1e-300)
        drawn, looks = [], iter(range(1, n_looks + 1))

        def look() -> float:
            for index, block in enumerate(state.blocks):
                levels = block.energy_cell[0]
                lanes = np.flatnonzero(
                    self.rng.random(LANES) < block.visit_weight[0] * chances[levels]
                )
                states, walkers = block.states[0].T[lanes], index * LANES + lanes
                drawn.append((levels[lanes], pack(states), walkers))
                if self.symmetric:
                    images = np.where(2 * levels[lanes] == top, -1, top - levels[lanes])
                    drawn.append((images, pack(self.model.mirror(states)), walkers))
            return next(looks) / n_looks

        self._announce(duration)
        whole = self._run(math.ceil(duration / n_looks), look, self.budget.max_steps)
        if not drawn:
            raise OutOfBudgetError("None was drawn within the budget. Raise max_steps or max_time.")
        levels, states, groups = map(np.concatenate, zip(*drawn, strict=True))
        kept = (levels >= 0) & self.wanted[levels]
        return levels[kept], states[kept], groups[kept], whole

    def _run(self, spacing: int, look: Callable[[], float], max_steps: int | None) -> bool:
        job = _Stretch(self.walk, spacing, look, max_steps or math.inf)
        run_job(job, self.progress, max_time=self.budget.seconds_left)
        return job.fraction >= 1

    def _announce(self, n_partial_sweeps: float) -> None:
        """Say so if a long wait is ahead, which no bar shows and the user has not limited."""
        seconds = (time.monotonic() - self.started) * n_partial_sweeps / self.state.n_partial_sweeps
        limited = self.budget.max_steps or self.budget.deadline < math.inf
        if seconds > LONG_SECONDS and not (limited or self.progress.enabled):
            warn(
                SlowRunWarning,
                f"Drawing will take some {seconds / 60:.0f} minutes. verbose=1 shows the progress, "
                "and max_time limits it.",
            )

    def _too_few_trips(self) -> OutOfBudgetError:
        trips = count_trips(self.state.blocks, self.state.variables)
        poor = self.wanted & (trips < TRIPS_TO_CONVERGE * self.state.n_lanes)
        levels = self.model.levels.name(np.flatnonzero(poor if poor.any() else self.wanted))
        return OutOfBudgetError(
            f"The walkers made too few round trips to E = {levels} in {self.walk.n_steps:,} steps "
            "to draw from it uniformly. Raise max_steps or max_time, or choose levels that the "
            "fit measured well."
        )

    def _trips(self) -> int:
        return int(count_trips(self.state.blocks, self.state.variables)[self.wanted].min())

    def _length(self) -> int:
        return self.state.n_partial_sweeps - self.state.frozen_at

    def _trip_length(self) -> float:
        return self._length() * self.state.n_lanes / self._trips()

    def _time_fractions(self) -> Array:
        """Return the fraction of the time spent on each level while steering by the energy."""
        variables = self.state.variables
        visits = variables.fold(np.sum([b.visits.sum(axis=(0, 2)) for b in self.state.blocks], 0))
        return np.asarray(visits[: variables.n_energy_cells] / visits.sum())


@contextmanager
def equilibrium(
    model: Model, wanted: Array, fit: Fit, budget: Budget, rng: np.random.Generator, exact: bool
) -> Iterator[Equilibrium]:
    """Yield walkers that have made round trips to all the ``wanted`` levels.

    ``from_wanted`` needs them to steer by ``exact`` costs; ``from_each`` weights what it sees.
    """
    settings, learned = fit.settings, fit.memory
    model = model.steering_by(learned.variables) if learned else model
    state = AdaptiveState.start(model, wanted, settings.n_blocks, 1, rng)
    state.approximate = state.approximate and not exact
    tuning = Tuning.of(model, NO_FLOORS)
    tuning = tuning._replace(rarest=fit.rarest or tuning.rarest)
    if learned:
        learned.hand_to(state, model, tuning)
    most = budget.max_steps or fit.allowance(model.step_cost)
    shown = settings.verbose if budget.verbose is None else budget.verbose
    with (
        Workers(settings.n_jobs, settings.n_blocks, model, not model.holds_gil) as workers,
        Progress("Drawing", shown) as progress,
    ):
        # Any finite error will do: what counts is the round trips behind it.
        walk = AdaptiveWalk(model, tuning, state, workers, 1e9, most, proven=wanted)
        yield Equilibrium(walk, budget, progress, rng)
