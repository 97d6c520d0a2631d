"""Pass after pass, each longer than the last, until the populations agree to within ``tol``.

The lengths do not depend on ``tol``, the budget or the clock, which only say where to stop. So a
stopped run can be taken further, and it ends as if it had never stopped.
"""

import copy
import math
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from dostk._density.measurement import N_BEST_STATES
from dostk._density.populations import MOST_SPREAD, Consensus, consensus
from dostk._io.schema import stored
from dostk._runtime.parallel import Workers
from dostk._simd.arrays import Array
from dostk.sampling._annealing import ladder
from dostk.sampling._annealing.passes import Leg, Pass, PassState
from dostk.sampling._annealing.path import Path
from dostk.sampling._annealing.reservoir import Reservoir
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


@stored("AnnealedFindings", "tally best rank outliers scores")
@dataclass(eq=False)
class Findings:
    """What the passes that count have seen."""

    tally: Tally
    best: Any  # a Reservoir of the best-ranked level among the states shown, or None
    rank: int
    outliers: Any  # the lowest, the highest and the best-ranked state met, or None
    scores: Array


@stored(
    "AnnealingState",
    "seed path current running finished n_passes n_steps promised_steps pooled_length",
    "agreed_length least_length error least_earlier_error",
)
@dataclass(eq=False)
class AnnealingState:
    """The checkpoint."""

    seed: int
    path: str
    current: PassState
    running: Findings  # with the current pass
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
        first = PassState.start(seed, n_groups, length, 1, [np.zeros(0)] * 2)
        return cls(seed, path.name, first, _blank(request, n_populations))


def _blank(request: Request, n_populations: int) -> Findings:
    return Findings(
        Tally.blank(request.model.levels, n_populations), None, 2**31, None, np.full(3, 2**62)
    )


class Assessment(NamedTuple):
    consensus: Consensus
    proven: Array
    judged: Array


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
        known = request.known
        self.known_levels = np.zeros(0, int) if known is None else self.model.levels_of(known)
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

    def has_outgrown(self) -> bool:
        """Say whether chains have met energies for which the model's levels have no place."""
        parts = self.state.running.tally.parts
        return parts is not None and self.model.levels.are_outgrown(parts[..., 2:], parts[..., :2])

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

    def assess(self, findings: Findings) -> Assessment:
        wanted, floors = self.request.wanted, self.request.floors
        estimates = findings.tally.log_estimates(self.symmetric)
        result = consensus(estimates, normalise=not self.path.solutions_only)
        proven = np.isin(np.arange(len(wanted)), self.known_levels)
        proven = (proven | proven[::-1] * self.symmetric) & wanted
        proven &= ~floors.beyond(result.log_probability, 1)
        found = result.log_probability > -np.inf
        candidates = proven | found & ~floors.too_rare(result.log_probability, 1)
        # If no wanted level was found, the nearest must converge, as evidence that they are empty.
        nearest = self.ranks[candidates].min(initial=self.ranks.max())
        return Assessment(result, proven, candidates & (self.ranks <= max(nearest, len(wanted))))

    def _take_up_pass(self) -> None:
        state, request = self.state, self.request
        self.path = next(path for path in self.paths if path.name == state.path)
        wanted = request.wanted | request.wanted[::-1] * self.symmetric
        legs = Leg.toward(wanted, request.floors, self.symmetric or self.path.solutions_only)
        self._pass = Pass(self.path, legs, state.current, self.workers, self._collect)
        self._outgrown = not state.current.groups and self.has_outgrown()

    def _collect(self, stage: Weighed) -> None:
        findings, record, model = self.state.running, stage.record, self.model
        findings.tally.add(stage, model.levels)
        if record.trace.outliers is not None and record.trace.scores is not None:
            scores = record.trace.scores.reshape(-1, 3)
            states = record.trace.outliers[3 * scores.argmin(axis=0) + np.arange(3)]
            better = scores.min(axis=0) < findings.scores
            findings.outliers = (
                states if better.all() else np.where(better[:, None], states, findings.outliers)
            )
            findings.scores = np.minimum(findings.scores, scores.min(axis=0))
        ranks = np.where(stage.weights[-1] > 0, self.folded_ranks[stage.levels[-1]], 2**31)
        if record.states is None or ranks.min() > min(findings.rank, 2**31 - 1):
            return
        if ranks.min() < findings.rank:
            findings.best = Reservoir.filled_with(record.states[0], N_BEST_STATES)
            findings.rank = int(ranks.min())
        chosen = np.flatnonzero(ranks == findings.rank)
        rng = np.random.default_rng([self.state.current.seed, findings.tally.n_records])
        findings.best.offer(record.states[chosen], stage.weights[-1, chosen], chosen, rng)

    def _end_pass(self) -> None:
        state, last = self.state, self.state.current
        state.n_passes += 1
        state.pooled_length += last.length
        seed = int(np.random.default_rng([last.seed, 2]).integers(2**62))
        n_populations = state.running.tally.visits.shape[1]
        result, _, judged = self.assess(state.running)
        spread = float(result.spread[judged].max()) if judged.any() else math.inf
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
        state.error = float(result.se[judged].max()) if judged.any() else math.inf
        state.error = math.inf if state.n_passes == 1 else state.error
        length = self._next_length(spread)
        if length >= REPLACING_GROWTH * state.pooled_length:
            state.running, state.pooled_length = _blank(self.request, n_populations), 0
        else:
            state.running = copy.deepcopy(state.running)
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
            # Short passes weigh less than one long one, so none is shorter than the last.
            needed = max(LEAST_ADDED * state.pooled_length, last.length)
        return math.ceil(needed)
