"""The adaptive schedule: learn the weights, freeze them, measure.

The walk goes in rounds. While *learning*, each round's visits correct the weights, and rounds
lengthen until walkers make round trips between the bulk and every level found. Then the weights
are frozen for *measuring*, and after each round the jackknife gives a standard error. If the
frozen weights prove poor, say because a new level traps the walkers, learning starts again.

The rounds do not depend on ``tol``, the budget or the clock, which only say where to stop. So a
stopped run can be taken further, and it ends as if it had never stopped.
"""

import math

import numpy as np

from dostk._core.parallel import Workers
from dostk.dos._estimate import count_trips
from dostk.dos._problem import Problem
from dostk.dos._state import AdaptiveState
from dostk.dos._walkers import Team, exchange_interval
from dostk.dos._weights import design_weights, mismatch
from dostk.dos._windows import plan_windows

# Round trips per lane, to every wanted level, before freezing and before an error is believed.
TRIPS_TO_FREEZE = 0.5
TRIPS_TO_CONVERGE = 3
# The share of the walkers' time that frozen weights may misplace.
MISMATCH_TO_FREEZE = 0.3
MISMATCH_TO_RELEARN = 0.4
# The nats by which a level's frozen weight may fall short.
STARVED = 2.5
# The share of visits at which 16-bit margins may miscount before 32 bits take over.
MOST_BLURRED = 0.15


class AdaptiveWalk:
    """The schedule as a job for ``run_job``, whose unit of work is one burst of every walker."""

    def __init__(
        self, problem: Problem, state: AdaptiveState, workers: Workers, tol: float, max_steps: int
    ) -> None:
        self.problem, self.state, self.tol = problem, state, tol
        self.max_bursts = max(problem.bursts_in(max_steps // state.n_walkers), 1)
        self.team = Team(problem, workers)
        self._tables = state.tables()
        self._latest_error = state.error

    @property
    def n_steps(self) -> int:
        return self.problem.steps_in(self.state.n_bursts) * self.state.n_walkers

    @property
    def converged(self) -> bool:
        return self.state.error <= self.tol

    def is_finished(self) -> bool:
        return self.converged or self.state.n_bursts >= self.max_bursts

    def has_overshot(self) -> bool:
        """Say whether a fresh run with this ``tol`` and budget would have stopped earlier."""
        return self.state.least_earlier_error <= self.tol or self.state.n_bursts > self.max_bursts

    def advance(self, most: int) -> int:
        state = self.state
        if state.n_bursts == state.round_end:
            self._plan_round()
        count = min(most, min(state.round_end, self.max_bursts) - state.n_bursts)
        state.blocks = self.team.advance(state.blocks, self._tables, state.n_bursts, count)
        state.n_bursts += count
        if state.n_bursts == state.round_end and state.phase == "measuring":
            state.error = self._latest_error = self._largest_error()
        return count

    def report(self) -> tuple[float, str]:
        state, error = self.state, self._latest_error
        if state.phase == "measuring" and error < math.inf:
            return (self.tol / max(error, self.tol)) ** 2, f"error {error:.3f}, tol {self.tol:g}"
        lowest = np.flatnonzero(state.found)[:1] // state.compasses.n_values
        reach = f" down to E = {lowest[0]}" if len(lowest) else ""
        return 0.0, f"{state.phase}{reach}; error unknown, tol {self.tol:g}"

    def _largest_error(self) -> float:
        state = self.state
        trips = count_trips(state.blocks, state.compasses)
        if trips[state.judged(state.found | (trips > 0))].min() < TRIPS_TO_CONVERGE * state.n_lanes:
            return math.inf
        estimate = state.estimate()
        found = state.found | (estimate.log_share > -np.inf)
        return float(estimate.se[state.judged(found)].max())

    def _plan_round(self) -> None:
        state = self.state
        state.least_earlier_error = min(state.least_earlier_error, state.error)
        state.error = math.inf
        if state.phase == "settling":
            self._clear_tallies()
            state.phase = "measuring"
        elif state.phase == "learning" or state.n_bursts - state.frozen_at >= state.next_review:
            self._review()
        length = state.n_bursts - state.frozen_at
        # A check after every further tenth overshoots by a twentieth, on average.
        state.round_end = state.n_bursts + (max(length // 10, 16) if length else state.round_length)

    def _review(self) -> None:
        """Compare the weights with those that the tallies suggest, and keep or replace them."""
        state, compasses = self.state, self.state.compasses
        length = state.n_bursts - state.frozen_at
        survey = state.surveyed()
        better = design_weights(survey, compasses, state.wanted, self.problem.network.n_weights)
        misplaced = mismatch(survey, state.log_weights, better)
        n_blurred = sum(int(block.blurred[0]) for block in state.blocks)
        blurred = n_blurred > MOST_BLURRED * length * state.n_walkers
        found = survey.log_density[: compasses.n_levels] > -np.inf
        judged = state.judged(found)
        fewest_trips = count_trips(state.blocks, compasses)[judged].min()

        if state.phase == "measuring":
            state.next_review = 2 * length
            shortfall = (better - state.log_weights)[: compasses.n_levels][judged].max()
            if misplaced < MISMATCH_TO_RELEARN and shortfall < STARVED and not blurred:
                return

        if state.fallback is None or length >= state.fallback.n_bursts:
            state.fallback = state.estimate()
        exploring = np.any(judged & ~state.found)
        state.round_length = int(state.round_length * (1.1 if exploring else 1.5))
        state.survey, state.log_weights = survey, better
        state.narrow = state.narrow and not blurred
        state.outside = np.zeros_like(state.outside)
        state.phase = "learning"
        travelled = fewest_trips >= TRIPS_TO_FREEZE * state.n_lanes
        if travelled and misplaced < MISMATCH_TO_FREEZE and not blurred:
            self._freeze()
        self._clear_tallies()
        self._tables = state.tables()

    def _freeze(self) -> None:
        state, n_windows = self.state, len(self.state.outside)
        state.phase = "measuring"
        if n_windows > 1:
            state.phase = "settling"
            state.outside = plan_windows(
                state.survey, state.compasses, state.log_weights, n_windows
            )
            state.round_length = max(state.round_length, 4 * exchange_interval(self.problem))
        state.next_review = 2 * state.round_length

    def _clear_tallies(self) -> None:
        self.state.frozen_at = self.state.n_bursts
        for block in self.state.blocks:
            block.clear_tallies()
