"""Pass after pass, each longer than the last, until the populations agree to within ``tol``.

The lengths do not depend on ``tol``, the budget or the clock, which only say where to stop. So a
stopped run can be taken further, and it ends as if it had never stopped.
"""

import copy
import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from dostk._density.populations import MOST_SPREAD
from dostk._io.schema import stored
from dostk._runtime.parallel import Workers
from dostk._simd.arrays import Array
from dostk.sampling._annealing import ladder
from dostk.sampling._annealing.findings import Assessment, Findings, Outliers, assess
from dostk.sampling._annealing.passes import Leg, Pass, PassState
from dostk.sampling._annealing.path import Path
from dostk.sampling._annealing.tally import Tally, Weighed
from dostk.sampling._schedule import Request, rank_levels

# A segment of the first pass has this many rungs, or two sweeps.
FIRST_LENGTH, N_LOOKS = 4, 8
# A pass aims at this spread. While the spread is larger, it falls as the root of the length.
AIMED_SPREAD = 0.8 * MOST_SPREAD
# The most by which a pass is longer than the last, if that took up to so much work. An unfinished
# pass is lost, so long ones grow slowly.
MOST_GROWTH = {10**11: 8, 10**13: 4, math.inf: 2}
# A pass that is this much longer replaces the earlier ones. Otherwise it adds to them, and is at
# least this fraction of their length together.
REPLACING_GROWTH, LEAST_ADDED = 2.0, 0.5
# The next path takes over if a rounded energy miscounts this fraction of the records, or if
# segments of this many sweeps lead to no solution.
MOST_MISCOUNTED, SWEEPS_TO_GIVE_UP = 0.01, 20


@stored(
    "AnnealingState",
    "seed path current running outliers finished n_passes n_steps promised_steps pooled_length",
    "agreed_length least_length error least_earlier_error",
)
@dataclass(eq=False)
class AnnealingState:
    """The checkpoint."""

    seed: int
    path: str
    current: PassState
    running: Findings  # of the current pass
    outliers: Outliers
    finished: Findings | None = None  # as of the last whole pass
    n_passes: int = 0  # whole ones, on this path
    n_steps: int = 0
    promised_steps: int = 0  # the steps that the current pass was expected to end at
    pooled_length: int = 0  # of the segments of the passes in ``finished``, together
    agreed_length: int = 0  # the first at which the populations agreed, or 0
    least_length: int = 0  # that of the path before this one, which was not enough
    error: float = math.inf
    least_earlier_error: float = math.inf

    @classmethod
    def start(cls, request: Request, path: Path, n_populations: int, seed: int) -> Self:
        n_groups = n_populations * path.population_size // path.group_size
        length = max(FIRST_LENGTH, 2 * path.rungs_per_sweep)
        first = PassState.start(seed, n_groups, length, 1, [np.zeros((0, 2))] * 2)
        return cls(
            seed,
            path.name,
            first,
            Findings(Tally.blank(request.model.levels, n_populations)),
            Outliers.none(),
        )


class Annealing:
    """The schedule as a job for ``run_job``, whose unit of work is a stage."""

    def __init__(
        self,
        request: Request,
        paths: list[Path],
        state: AnnealingState,
        workers: Workers,
        tol: float,
        max_steps: int,
    ) -> None:
        """``paths`` are in order of preference, and the last one always works."""
        self.request, self.model, self.paths, self.state = request, request.model, paths, state
        self.workers, self.tol, self.max_steps = workers, tol, max_steps
        self.symmetric, self.ranks = self.model.variables.symmetric, rank_levels(request.wanted)
        self.folded_ranks = (
            np.minimum(self.ranks, self.ranks[::-1]) if self.symmetric else self.ranks
        )
        self._given = (
            self.model.draw(np.random.default_rng(0), 0) if request.known is None else request.known
        )
        self._given_levels = self.model.levels_of(self._given)
        self._take_up_pass()

    @property
    def n_steps(self) -> int:
        return self.state.n_steps

    @property
    def converged(self) -> bool:
        return self.state.error <= self.tol

    @property
    def findings(self) -> Findings:
        """Those of the last whole pass, if there is one."""
        return self.state.finished or self.state.running

    def known(self) -> tuple[Array, Array]:
        """Return the states that were given or have stood out, and their levels."""
        if (met := self.state.outliers.states) is None:
            return self._given, self._given_levels
        met = met.astype(self._given.dtype)
        return np.concatenate([self._given, met]), np.r_[
            self._given_levels, self.model.levels_of(met)
        ]

    def assess(self, findings: Findings) -> Assessment:
        return assess(findings.tally, self.request, self.known()[1], not self.path.solutions_only)

    def has_outgrown(self) -> bool:
        """Say whether chains have met energies for which the model's levels have no place."""
        parts = self.state.running.tally.parts
        levels = self.model.levels
        if parts is None or not self.state.n_steps:
            return False
        return levels.lie_outside(self._given_levels) or levels.are_outgrown(
            parts[..., 2:], parts[..., :2]
        )

    def is_finished(self) -> bool:
        state = self.state
        stage = self._pass.stage_length * self._pass.rung_steps
        spent = state.n_steps and max(state.n_steps + stage, state.promised_steps) > self.max_steps
        return bool(self.converged or spent or self._outgrown)

    def has_overshot(self) -> bool:
        state = self.state
        begun = state.current.seen and state.promised_steps > self.max_steps
        return bool(state.least_earlier_error <= self.tol or begun or self.n_steps > self.max_steps)

    def report(self) -> tuple[float, str]:
        state = self.state
        error = f"{state.error:.3f}" if state.error < math.inf else "unknown"
        note = f"pass {state.n_passes + 1}; error {error}, tol {self.tol:g}"
        return 1.0 if self.converged else state.current.fraction_done, note

    def advance(self, most: int) -> int:
        state, done = self.state, 0
        state.least_earlier_error = min(state.least_earlier_error, state.error)
        while done < most and not (done and self.is_finished()):
            stage = self._pass.stage_length * self._pass.rung_steps
            affordable = max((self.max_steps - state.n_steps) // stage, 1)
            n_stages, n_steps = self._pass.advance(min(most - done, affordable))
            done, state.n_steps = done + n_stages, state.n_steps + n_steps
            if state.current.whole or not state.current.groups:
                self._outgrown = self.has_outgrown()
            if state.current.whole and not self._outgrown:
                self._end_pass()
                break
        return done

    def _take_up_pass(self) -> None:
        state, request = self.state, self.request
        self.path = next(path for path in self.paths if path.name == state.path)
        wanted = request.wanted | request.wanted[::-1] * self.symmetric
        legs = Leg.toward(wanted, request.floors, self.symmetric or self.path.solutions_only)
        self._pass = Pass(self.path, legs, state.current, self.workers, self._collect)
        self._outgrown = not state.current.groups and self.has_outgrown()

    def _collect(self, stage: Weighed, counts: bool) -> None:
        state = self.state
        if counts:
            state.running.add(stage, self.model.levels, self.folded_ranks, state.current.seed)
        state.outliers.add(stage.record.trace)

    def _end_pass(self) -> None:
        state, last = self.state, self.state.current
        state.n_passes += 1
        if state.pooled_length and state.finished:
            fraction = state.pooled_length / (state.pooled_length + last.length)
            state.running.tally.absorb(state.finished.tally, fraction)
        state.pooled_length += last.length
        seed = int(np.random.default_rng([last.seed, 2]).integers(2**62))
        n_populations = state.running.tally.visits.shape[1]
        assessment = self.assess(state.running)
        spread = assessment.spread
        if self.path is not self.paths[-1] and (successor := self._successor(spread)):
            state.finished = state.running if successor.solutions_only else None
            fresh = AnnealingState.start(self.request, successor, n_populations, seed)
            state.path, state.current, state.running = fresh.path, fresh.current, fresh.running
            state.n_passes = state.pooled_length = state.agreed_length = 0
            state.least_length, state.error = last.length * successor.solutions_only, math.inf
            self._take_up_pass()
            return
        if state.n_passes > 1 or state.finished is None:  # another path's pass beats a first one
            state.finished = state.running
        if spread <= MOST_SPREAD and state.n_passes > 1:
            state.agreed_length = state.agreed_length or last.length
        state.error = math.inf if state.n_passes == 1 else assessment.error
        length = self._next_length(spread)
        blank = Tally.blank(self.model.levels, n_populations)
        if length >= REPLACING_GROWTH * state.pooled_length:
            state.running, state.pooled_length = Findings(blank), 0
        else:
            state.running = Findings(blank, copy.deepcopy(state.running.best), state.running.rank)
        planned = ladder.plan(last.seen, by_level=not self.path.solutions_only)
        state.current = PassState.start(seed, last.n_groups, length, N_LOOKS, planned)
        state.promised_steps = (
            state.n_steps + sum(map(len, planned)) * length * self._pass.rung_steps
        )
        self._take_up_pass()

    def _successor(self, spread: float) -> Path | None:
        """Return the path to go on with, if this one has proved unfit."""
        path, tally, last = self.path, self.state.running.tally, self.state.current
        later = self.paths[self.paths.index(path) + 1 :]
        sweeps = last.length / path.rungs_per_sweep  # of a segment
        if path.solutions_only and not tally.visits.any() and sweeps >= SWEEPS_TO_GIVE_UP:
            return next(each for each in later if not each.solutions_only)
        variance = spread**2 * (MOST_SPREAD < spread < math.inf)
        stuck = self.state.n_passes > 1 and variance * sweeps * len(last.seen[0]) > path.patience
        return later[0] if stuck or tally.n_miscounted > MOST_MISCOUNTED * tally.n_records else None

    def _next_length(self, spread: float) -> int:
        state, last = self.state, self.state.current
        work = sum(map(len, last.seen)) * last.length * self._pass.rung_steps * self.path.step_cost
        most = next(growth for limit, growth in MOST_GROWTH.items() if work <= limit)
        needed = state.pooled_length * min((spread / AIMED_SPREAD) ** 2, most)
        if state.n_passes == 1:
            needed = max(needed, 4 * last.length, 2 * state.least_length)
        if needed < REPLACING_GROWTH * state.pooled_length:
            # Short passes scatter more than a long one, which matters until the populations agree.
            shortest = last.length if spread > AIMED_SPREAD else 0
            needed = max(LEAST_ADDED * state.pooled_length, shortest)
        return math.ceil(needed)
