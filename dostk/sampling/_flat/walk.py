"""The adaptive schedule: learn a bias, freeze it, measure.

The walk goes in rounds. While *learning*, each round's visits correct the bias, and rounds
lengthen until walkers make round trips between the bulk and every level found. Then the bias
is frozen for *measuring*, and after each round the jackknife gives a standard error. If the
frozen bias proves poor, say because a new level traps the walkers, learning starts again.

The rounds do not depend on ``tol``, the budget or the clock, which only say where to stop. So a
stopped run can be taken further, and it ends as if it had never stopped.
"""

import math

import numpy as np

from dostk._runtime.parallel import Workers
from dostk._simd.arrays import Array, round_up
from dostk.sampling._budget import Budget
from dostk.sampling._flat.bias import design_bias, mismatch
from dostk.sampling._flat.known import KnownStates
from dostk.sampling._flat.reweighting import count_trips
from dostk.sampling._flat.search import pays, search
from dostk.sampling._flat.state import AdaptiveState
from dostk.sampling._flat.team import Team
from dostk.sampling._flat.tuning import Tuning
from dostk.sampling._flat.windows import exchange_interval, plan_windows
from dostk.sampling._model import Model
from dostk.sampling._tolerance import UNKNOWN, Errors

# Round trips per lane, to every wanted level, before freezing and before an error is believed.
TRIPS_TO_FREEZE = 0.5
TRIPS_TO_CONVERGE = 3
# The fraction of the walkers' time that a frozen bias may misplace.
MISMATCH_TO_FREEZE = 0.3
MISMATCH_TO_RELEARN = 0.4
# The nats by which a level's frozen bias may fall short.
STARVED = 2.5
# The fraction of visits at which approximate costs may miscount before exact ones take over.
MOST_MISCOUNTED = 0.15
# A round of measuring costs at least this much, in units of Model.pacing_cost: about 2 ms.
LEAST_WORK = 6 * 10**7
# A run is this many times as long at each search as at the last.
SEARCH_GROWTH = 2
# An estimate this many standard errors below the number of known states is not believed.
ERRORS_BELOW_BOUND = 5


class AdaptiveWalk:
    """The schedule as a job for ``run_job``, whose unit of work is a partial sweep of every walker.

    ``known`` are states that are known beforehand, and ``proven`` marks cells that are known to
    hold some. The run does not converge before it has made round trips to those cells.
    """

    def __init__(
        self,
        model: Model,
        tuning: Tuning,
        state: AdaptiveState,
        workers: Workers,
        budget: Budget,
        known: Array | None = None,
        proven: Array | None = None,
    ) -> None:
        model = model.steering_by(state.variables)
        self.model, self.tuning, self.state, self.tolerance = model, tuning, state, budget.tolerance
        # Windows share their tallies and take turns, so a cut between exchanges would reorder them.
        self._unit = exchange_interval(model) if len(state.outside) > 1 else 1
        self._affordable = max(
            model.sweep.partial_sweeps_in(budget.max_steps // state.n_walkers), 1
        )
        self.max_partial_sweeps = self._affordable - self._affordable % self._unit
        self.resumed_from = self._steps_in(max(state.n_partial_sweeps, state.paid_for))
        self._given = np.zeros_like(state.found_before) if proven is None else proven
        state.known = state.known or KnownStates.none(model)
        if known is not None and not len(state.known.cells):
            state.learn_of(model, known)
        steps = model.sweep.steps_in(len(model.sweep)) / len(model.sweep) * state.n_walkers
        self._shortest = max(int(LEAST_WORK / model.pacing_cost / steps), 16)
        self.team = Team(model, workers)
        self._tables = state.tables(self.model)
        if not (state.checks.passed or self._has_travelled(self._rough())):
            state.checks.withdraw_latest()
        self.outgrown = state.n_partial_sweeps == state.round_end and self.has_outgrown()

    @property
    def n_steps(self) -> int:
        return self._steps_in(self.state.n_partial_sweeps)

    def _steps_in(self, n_partial_sweeps: int) -> int:
        return self.model.sweep.steps_in(n_partial_sweeps) * self.state.n_walkers

    @property
    def converged(self) -> bool:
        return self.state.checks.are_met(self.tolerance)

    @property
    def proven(self) -> Array:
        """Mark the cells that are known to hold states, and do not lie beyond a floor."""
        state, variables = self.state, self.state.variables
        density = state.histogram.log_density[: variables.n_energy_cells]
        beyond = self.tuning.floors.beyond(density, variables.n_values)
        return self._given | (state.known.counts(variables.n_energy_cells) > 0) & ~beyond

    def is_finished(self) -> bool:
        done = self.state.n_partial_sweeps
        spent = (
            done >= self.max_partial_sweeps and max(done, self.state.paid_for) >= self._affordable
        )
        return self.converged or spent or self.outgrown

    def spend_the_rest(self) -> None:
        """End a spent budget between two exchanges, where no checkpoint may be."""
        if self.is_finished():
            self.max_partial_sweeps = self._affordable
            while not self.is_finished():
                self.advance(1)

    def has_outgrown(self) -> bool:
        """Say whether walkers have met energies for which the model's levels have no place."""
        levels, blocks = self.model.levels, self.state.blocks
        known = self.state.known.cells // self.state.variables.n_values
        return levels.lie_outside(known) or any(
            levels.are_outgrown(each.parts.visits, each.parts.moments)
            for each in blocks
            if each.parts
        )

    @property
    def steps_needed(self) -> int:
        return self.n_steps * (self.state.n_partial_sweeps > 1)

    def advance(self, most: int) -> int:
        state = self.state
        if state.n_partial_sweeps == state.round_end:
            self._plan_round()
        end = round_up(state.n_partial_sweeps + most, self._unit)
        count = max(min(end, state.round_end, self.max_partial_sweeps) - state.n_partial_sweeps, 0)
        state.blocks = self.team.advance(state.blocks, self._tables, state.n_partial_sweeps, count)
        state.n_partial_sweeps += count
        if state.n_partial_sweeps >= self.max_partial_sweeps:
            state.paid_for = self._affordable
        if state.n_partial_sweeps == state.round_end:
            self._search_if_due()
            self.outgrown = self.has_outgrown()
            if state.phase == "measuring":
                state.checks.add(self._errors(), self.tolerance)
        return min(count, most)

    def report(self) -> tuple[float, str]:
        state, errors, tolerance = self.state, self.state.checks.latest, self.tolerance
        if state.phase == "measuring" and (excess := tolerance.excess(errors)) < math.inf:
            return max(excess, 1) ** -2, f"error {errors.se.max():.3f}, {tolerance}"
        lowest = np.flatnonzero(state.found_before)[:1] // state.variables.n_values
        reach = f" down to E = {self.model.levels.name(lowest)}" if len(lowest) else ""
        return 0.0, f"{state.phase}{reach}; error unknown, {tolerance}"

    def judged(self, found: Array, log_probability: Array) -> Array:
        """Mark the cells that must converge, given those found and how rare they seem."""
        rare = self.tuning.floors.too_rare(log_probability, self.state.variables.n_values)
        return self.state.judged(found & ~rare)

    def _search_if_due(self) -> None:
        """Search as the run lengthens, and before it may claim a cell as its last."""
        state, now = self.state, self.state.n_partial_sweeps
        n_cells = np.count_nonzero(state.found)
        n_steps = self.n_steps - self._steps_in(state.searched_at)
        claiming = state.phase == "measuring" and n_cells > state.n_searched_cells
        if claiming or (
            now >= SEARCH_GROWTH * state.searched_at and pays(self.model, state, n_steps)
        ):
            state.known = search(self.model, self.tuning.floors, state, n_steps)
            state.searched_at, state.n_searched_cells = now, int(n_cells)
            self._tables = state.tables(self.model)

    def _rough(self) -> Array:
        """Return the log probabilities that decide which cells lie beyond a floor."""
        rough = self.state.histogram.log_density[: self.state.variables.n_energy_cells]
        if self.tuning.floors.above_bulk == -math.inf:
            return rough
        latest = self.state.estimate().log_probability
        return np.where(latest > -np.inf, latest, rough)

    def fewest_trips(self, trips: Array, found: Array, rough: Array) -> int:
        """Return the least round trips to a judged cell, or to a wanted energy at any value."""
        state = self.state
        rare = self.tuning.floors.too_rare(rough, state.variables.n_values)
        measured = (found | self.proven) & ~rare
        energies = measured.reshape(state.wanted.shape).any(axis=1) & state.wanted.any(axis=1)
        by_level = trips.reshape(state.wanted.shape).sum(axis=1)[energies]
        return int(np.r_[trips[state.judged(measured)], by_level].min())

    def _has_travelled(self, rough: Array) -> bool:
        state = self.state
        fewest = self.fewest_trips(count_trips(state.blocks, state.variables), state.found, rough)
        return fewest >= TRIPS_TO_CONVERGE * state.n_lanes

    def _errors(self) -> Errors:
        state, rough = self.state, self._rough()
        if not self._has_travelled(rough):
            return UNKNOWN
        estimate = state.estimate()
        judged = self.judged(state.found_before | (estimate.log_probability > -np.inf), rough)
        least = state.known.lower_bounds(len(rough), self.model)
        if np.any(
            (estimate.log_probability < least - ERRORS_BELOW_BOUND * estimate.se - 1e-9)[judged]
        ):
            return UNKNOWN
        return Errors(estimate.se[judged], estimate.log_probability[judged])

    def _plan_round(self) -> None:
        state = self.state
        state.checks.passed, now = True, state.n_partial_sweeps
        if state.phase == "settling":
            self._clear_tallies()
            state.phase = "measuring"
        elif state.phase == "learning" or now - state.frozen_at >= state.next_review:
            self._review()
        length = now - state.frozen_at
        # A check after every further tenth overshoots by a twentieth, on average.
        state.round_end = now + (
            max(length // 10, self._shortest) if length else state.round_length
        )

    def _review(self) -> None:
        """Compare the bias with the one that the tallies suggest, and keep or replace it."""
        state, variables = self.state, self.state.variables
        length = state.n_partial_sweeps - state.frozen_at
        histogram = state.updated_histogram()
        better = design_bias(histogram, self.model, self.tuning, state.wanted)
        misplaced = mismatch(histogram, state.bias, better)
        n_miscounted = sum(int(block.miscounted[0]) for block in state.blocks)
        miscounted = n_miscounted > MOST_MISCOUNTED * length * state.n_walkers
        rough = histogram.log_density[: variables.n_energy_cells]
        found = rough > -np.inf
        judged = self.judged(found, rough)
        fewest_trips = self.fewest_trips(count_trips(state.blocks, state.variables), found, rough)

        if state.phase == "measuring":
            state.next_review = 2 * length
            shortfall = (better - state.bias)[: variables.n_energy_cells][judged].max()
            if misplaced < MISMATCH_TO_RELEARN and shortfall < STARVED and not miscounted:
                return

        if state.fallback is None or length >= state.fallback.n_partial_sweeps:
            state.fallback = state.estimate(detailed=True)
        state.pool = state.updated_pool()
        is_exploring = np.any(judged & ~state.found_before)
        growth = self.model.steering.exploring_growth if is_exploring else 1.5
        state.round_length = int(state.round_length * growth)
        state.histogram, state.bias = histogram, better
        state.approximate = state.approximate and not miscounted
        state.outside = np.zeros_like(state.outside)
        state.phase = "learning"
        travelled = fewest_trips >= TRIPS_TO_FREEZE * state.n_lanes
        if travelled and misplaced < MISMATCH_TO_FREEZE and not miscounted:
            self._freeze()
        self._clear_tallies()
        self._tables = state.tables(self.model)

    def _freeze(self) -> None:
        state, n_windows = self.state, len(self.state.outside)
        state.phase = "measuring"
        if n_windows > 1:
            state.phase = "settling"
            state.outside = plan_windows(state.histogram, state.variables, state.bias, n_windows)
            state.round_length = max(state.round_length, 4 * exchange_interval(self.model))
        state.next_review = 2 * state.round_length

    def _clear_tallies(self) -> None:
        self.state.frozen_at = self.state.n_partial_sweeps
        for block in self.state.blocks:
            block.clear_tallies()
