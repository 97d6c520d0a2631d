"""States to draw from, with the walkers of the adaptive schedule.

Under a frozen bias, a walker that steers by the energy is uniform on its level, whatever the
guides' bias. So the walkers are brought to equilibrium and then looked at on a fixed grid of
times. Looking only when they arrive would favour the states that are easy to find.
"""

import math
import time

import numpy as np

from dostk._density.floors import NO_FLOORS
from dostk._runtime.parallel import Workers
from dostk._simd.arrays import LANES, Array
from dostk._validation.warning import warn
from dostk.exceptions import SlowRunWarning
from dostk.sampling._drawing import LEAST_WORK, Fit, Order, OutOfBudgetError, Show, Source
from dostk.sampling._flat.learned import Learned
from dostk.sampling._flat.reweighting import count_trips
from dostk.sampling._flat.state import AdaptiveState
from dostk.sampling._flat.tuning import Tuning
from dostk.sampling._flat.walk import TRIPS_TO_CONVERGE, AdaptiveWalk
from dostk.sampling._model import Model
from dostk.sampling._tolerance import Tolerance

# The fraction of the time to spend on a level that is sampled alone, or evenly on many.
TIME_ON_LEVELS = 0.3
TRIPS_BETWEEN_LOOKS = 2
LEAST_SWEEPS_BETWEEN_LOOKS = 6
LONG_SECONDS = 60


class Equilibrium(Source):
    """Walkers on the wanted levels, all of which are known to hold states. Its cells are the bins.

    Every ``spacing`` partial sweeps, it shows each walker with the chance of its level.
    """

    def __init__(
        self,
        model: Model,
        order: Order,
        fit: Fit,
        learned: Learned | None,
        workers: Workers,
        rng: np.random.Generator,
    ) -> None:
        self.model, self.order, self.rng, self.started = model, order, rng, time.monotonic()
        self.budget, self.counts, wanted = fit.settings.budget, order.by_bin(), order.wanted
        self.state = state = AdaptiveState.start(model, wanted, fit.settings.n_blocks, 1, rng)
        state.approximate = state.approximate and order.quotas is not None
        tuning = Tuning.of(model, NO_FLOORS)
        tuning = tuning._replace(rarest=fit.rarest or tuning.rarest)
        if learned:
            learned.hand_to(state, model, tuning)
        # Any finite error will do: what counts is the round trips behind it.
        steps = fit.allowance(model.step_cost)
        settling = self.budget._replace(auto_steps=steps, tolerance=Tolerance(1e9))
        self.walk = AdaptiveWalk(model, tuning, state, workers, settling, proven=wanted)
        settling.run(self.walk)
        if self.walk.outgrown:
            raise ValueError("The walkers met energies that the fit had not. Fit with a lower tol.")
        if not self.walk.converged:
            raise self._too_few_trips()
        self.either = wanted | wanted[::-1] * model.symmetric
        self.chances: Array | None = None  # None until the walkers have settled in their new bias
        self.looks_left = math.inf
        if order.quotas is None:
            self._favour_one_bin()
        else:
            self._plan_looks(order.quotas)
        self.tables, self.until_look = state.tables(model), self.spacing
        self.n_steps = min(self.walk.n_steps, self.budget.max_steps - 1)

    def advance(self, most: int, show: Show) -> int:
        state, count = self.state, min(most, self.until_look)
        first = state.n_partial_sweeps
        state.blocks = self.walk.team.advance(state.blocks, self.tables, first, count)
        state.n_partial_sweeps, self.until_look = first + count, self.until_look - count
        self.n_steps = self.walk.n_steps
        if self.chances is None:
            self._check_settled()
        elif not self.until_look:
            self._look(self.chances, show)
        self.until_look = self.until_look or self.spacing
        return count

    def _look(self, chances: Array, show: Show) -> None:
        bins, top = self.order.bins, len(self.order.bins) - 1
        for index, block in enumerate(self.state.blocks):
            levels = block.energy_cell[0]
            lanes = np.flatnonzero(self.rng.random(LANES) < block.visit_weight[0] * chances[levels])
            states, levels, walkers = block.states[0].T[lanes], levels[lanes], index * LANES + lanes
            show(bins[levels], states, np.ones(len(lanes)), walkers)
            if self.model.symmetric:
                # A state serves its image's level too, unless the two must be independent.
                serves = bins[levels] < 0 if self.order.quotas is None else 2 * levels != top
                show(bins[top - levels], self.model.mirror(states), 1.0 * serves, walkers)
        self.looks_left -= 1
        self.is_done = self.looks_left <= 0

    def _favour_one_bin(self) -> None:
        state, either = self.state, self.either
        odds = TIME_ON_LEVELS / (1 - TIME_ON_LEVELS) / self._time_fractions()[either].sum()
        state.bias[: len(either)][either] += max(math.log(odds), 0)
        self.spacing = max(self._length() // 8, 1)
        most = 10 * self.walk.n_steps + LEAST_WORK // self.model.step_cost
        self.most_settling = self.budget._replace(auto_steps=most).max_steps
        state.frozen_at = state.n_partial_sweeps
        for block in state.blocks:
            block.clear_tallies()

    def _check_settled(self) -> None:
        state, either, wanted = self.state, self.either, self.order.wanted
        if self.until_look or self._trips().min() < TRIPS_TO_CONVERGE * state.n_lanes:
            if self.n_steps >= self.most_settling:
                raise self._too_few_trips()
            return
        bias = state.bias[: len(either)]
        # A state with an unwanted mirror image is met both as itself and as that image.
        twins = wanted.astype(int) + wanted[::-1] * self.model.symmetric
        self.chances = np.exp(np.minimum(bias[either].min() - bias, 0)) * twins / twins.max()
        if self.order.counts is not None:  # no level needs to be weighed against another
            self.chances = 1.0 * either
        least = LEAST_SWEEPS_BETWEEN_LOOKS * len(self.model.sweep)
        self.spacing = max(math.ceil(TRIPS_BETWEEN_LOOKS * self._trip_length()), least)
        n_looks = self.order.n / state.n_lanes / self._time_fractions()[either].sum()
        self._announce(self.spacing * n_looks)

    def _plan_looks(self, quotas: Array) -> None:
        state, times, top, n = self.state, self._time_fractions(), len(quotas) - 1, self.order.n
        if self.model.symmetric:
            quotas = np.maximum(quotas, quotas[::-1]) / (1 + (2 * np.arange(top + 1) != top))
        quotas = quotas * self.either
        # Levels that are crossed quickly get more time, so that fewer looks are needed.
        more = np.maximum(TIME_ON_LEVELS * quotas / quotas.sum() - times, 0) * (times > 0)
        state.bias[: top + 1] += np.log1p(more / np.maximum(times, 1e-300))
        times = (times + more) / (1 + more.sum())
        supply = (times[quotas > 0] / quotas[quotas > 0]).min()
        self.looks_left = n_looks = math.ceil(n / state.n_lanes / supply)
        duration = self._trip_length() * n / state.n_lanes * (1 + more.sum())
        self.chances = quotas * n / (n_looks * state.n_lanes) / np.maximum(times, 1e-300)
        self.spacing = math.ceil(duration / n_looks)
        self._announce(duration)

    def _announce(self, n_partial_sweeps: float) -> None:
        """Say so if a long wait is ahead, which no bar shows and the user has not limited."""
        seconds = (time.monotonic() - self.started) * n_partial_sweeps / self.state.n_partial_sweeps
        limited = self.budget.given_steps or self.budget.deadline < math.inf
        if seconds > LONG_SECONDS and not (limited or self.budget.verbose):
            warn(
                SlowRunWarning,
                f"Drawing will take some {seconds / 60:.0f} minutes. verbose=1 shows the progress, "
                "and max_time limits it.",
            )

    def _too_few_trips(self) -> OutOfBudgetError:
        levels = np.flatnonzero(self.order.wanted)
        poor = levels[self._trips() < TRIPS_TO_CONVERGE * self.state.n_lanes]
        return OutOfBudgetError(
            "The walkers made too few round trips to E = "
            f"{self.model.levels.name(poor if len(poor) else levels)} in {self.walk.n_steps:,} "
            "steps to draw from it uniformly. Raise max_steps or max_time, or choose levels that "
            "the fit measured well."
        )

    def _trips(self) -> Array:
        return count_trips(self.state.blocks, self.state.variables)[self.order.wanted]

    def _length(self) -> int:
        return self.state.n_partial_sweeps - self.state.frozen_at

    def _trip_length(self) -> float:
        return self._length() * self.state.n_lanes / int(self._trips().min())

    def _time_fractions(self) -> Array:
        """Return the fraction of the time spent on each level while steering by the energy."""
        variables = self.state.variables
        visits = variables.fold(np.sum([b.visits.sum(axis=(0, 2)) for b in self.state.blocks], 0))
        return np.asarray(visits[: variables.n_energy_cells] / visits.sum())
