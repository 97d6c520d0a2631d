"""Pass after pass, each longer than the last, until the populations agree to within ``tol``.

The lengths do not depend on ``tol``, the budget or the clock, which only say where to stop. So a
stopped run can be taken further, and it ends as if it had never stopped.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Generic, Protocol, Self, TypeVar

import numpy as np

from dostk._density.diagnostics import Diagnostic, NextPassTooLong
from dostk._density.populations import MOST_SPREAD
from dostk._io.schema import stored
from dostk._runtime.parallel import Workers
from dostk._simd.arrays import Array
from dostk.sampling._annealing import ladder
from dostk.sampling._annealing.findings import Outliers
from dostk.sampling._annealing.passes import Leg, Pass, PassState
from dostk.sampling._annealing.path import Path
from dostk.sampling._annealing.tally import Weighed
from dostk.sampling._settings import Settings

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


class Poolable(Protocol):
    def absorb(self, earlier: Self, fraction: float) -> None:
        """Make each estimate a weighted mean, of which the ``earlier`` one is this fraction."""


F = TypeVar("F", bound=Poolable)  # the findings of a pass


@stored(
    "AnnealingState",
    "seed path current running outliers finished n_passes n_steps promised_steps pooled_length",
    "agreed_length least_length error least_earlier_error",
)
@dataclass(eq=False)
class AnnealingState(Generic[F]):
    """The checkpoint."""

    seed: int
    path: str
    current: PassState
    running: F  # of the current pass
    outliers: Outliers
    finished: F | None = None  # as of the last whole pass
    n_passes: int = 0  # whole ones, on this path
    n_steps: int = 0
    promised_steps: int = 0  # the steps that the current pass was expected to end at
    pooled_length: int = 0  # of the segments of the passes in ``finished``, together
    agreed_length: int = 0  # the first at which the populations agreed, or 0
    least_length: int = 0  # that of the path before this one, which was not enough
    error: float = math.inf
    least_earlier_error: float = math.inf


@stored("Ladder", "path planned length log_probability visit_fractions")
@dataclass(frozen=True, eq=False)
class Ladder:
    """What a fit keeps of its passes, so that drawing states need not find it again."""

    path: str
    planned: list[Array]
    length: int
    log_probability: Array  # by level, as is the next
    visit_fractions: Array  # of the records of a pass


def first_pass(path: Path, n_populations: int, seed: int) -> PassState:
    n_groups = n_populations * path.population_size // path.group_size
    length = max(FIRST_LENGTH, 2 * path.rungs_per_sweep)
    return PassState.start(seed, n_groups, length, 1, [np.zeros((0, 2))] * 2)


class Annealing(ABC, Generic[F]):
    """A job for ``run_job``, whose unit of work is a stage. Subclasses say what it counts."""

    def __init__(
        self,
        paths: list[Path],
        state: AnnealingState[F] | int,
        workers: Workers,
        settings: Settings,
    ) -> None:
        """``paths`` are in order of preference. ``state`` is a checkpoint, or a new run's seed."""
        self.paths, self.workers, self.budget = paths, workers, settings.budget
        self.tol, self.max_steps = self.budget.tol, self.budget.max_steps
        self.n_populations = settings.n_populations
        if isinstance(state, int):
            self.path, first = paths[0], first_pass(paths[0], self.n_populations, state)
            state = AnnealingState(state, paths[0].name, first, self._blank(), Outliers.none())
        self.state = state
        self._take_up_pass()

    @abstractmethod
    def _legs(self) -> list[Leg]: ...

    @abstractmethod
    def _blank(self, pooled_with: F | None = None) -> F:
        """Return the findings of a pass that has not begun."""

    @abstractmethod
    def _collect(self, stage: Weighed, counts: bool) -> None: ...

    @abstractmethod
    def _judge(self, findings: F) -> tuple[float, float]:
        """Return the widest spread of the populations, and the largest error that must meet tol."""

    def _successor(self, spread: float) -> Path | None:
        """Return the path to go on with, if this one has proved unfit."""
        return None

    def has_outgrown(self) -> bool:
        """Say whether chains have met energies for which the findings have no place."""
        return False

    @property
    def n_steps(self) -> int:
        return self.state.n_steps

    @property
    def converged(self) -> bool:
        return self.state.error <= self.tol

    @property
    def findings(self) -> F:
        """Those of the last whole pass, if there is one."""
        return self.state.finished or self.state.running

    def ladder(self, log_probability: Array, visit_fractions: Array) -> Ladder:
        state = self.state
        length = state.agreed_length or state.pooled_length or state.current.length
        return Ladder(state.path, state.current.planned, length, log_probability, visit_fractions)

    def reasons_to_stop(self, wanted: Array | None = None) -> list[Diagnostic]:
        """Return none if it has converged."""
        spent: list[Diagnostic] = [self.budget.spent(self.n_steps, self.is_finished(), wanted)]
        if self.state.promised_steps > self.max_steps:
            spent.append(NextPassTooLong(self.state.promised_steps))
        return [] if self.converged else spent

    def is_finished(self) -> bool:
        state = self.state
        stage = self._pass.stage_length * self._pass.rung_steps
        spent = state.n_steps and max(state.n_steps + stage, state.promised_steps) > self.max_steps
        return bool(self.converged or spent or self._outgrown)

    @property
    def steps_needed(self) -> int:
        return max(self.n_steps, self.state.promised_steps if self.state.current.seen else 0)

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
        state = self.state
        self.path = next(path for path in self.paths if path.name == state.path)
        self._pass = Pass(self.path, self._legs(), state.current, self.workers, self._collect)
        self._outgrown = not state.current.groups and self.has_outgrown()

    def _end_pass(self) -> None:
        state, last = self.state, self.state.current
        state.n_passes += 1
        if state.pooled_length and state.finished:
            fraction = state.pooled_length / (state.pooled_length + last.length)
            state.running.absorb(state.finished, fraction)
        state.pooled_length += last.length
        seed = int(np.random.default_rng([last.seed, 2]).integers(2**62))
        spread, error = self._judge(state.running)
        if self.path is not self.paths[-1] and (successor := self._successor(spread)):
            state.finished = state.running if successor.solutions_only else None
            self.path, state.path = successor, successor.name
            state.current = first_pass(successor, self.n_populations, seed)
            state.n_passes = state.pooled_length = state.agreed_length = 0
            state.least_length, state.error = last.length * successor.solutions_only, math.inf
            state.running = self._blank()
            self._take_up_pass()
            return
        if state.n_passes > 1 or state.finished is None:  # another path's pass beats a first one
            state.finished = state.running
        if spread <= MOST_SPREAD and state.n_passes > 1:
            state.agreed_length = state.agreed_length or last.length
        state.error = math.inf if state.n_passes == 1 else error
        length = self._next_length(spread)
        if length >= REPLACING_GROWTH * state.pooled_length:
            state.pooled_length = 0
        state.running = self._blank(state.running if state.pooled_length else None)
        by_level = not (self.path.solutions_only or self.path.continuous)
        planned = ladder.plan(last.seen, by_level)
        state.current = PassState.start(seed, last.n_groups, length, N_LOOKS, planned)
        state.promised_steps = (
            state.n_steps + sum(map(len, planned)) * length * self._pass.rung_steps
        )
        self._take_up_pass()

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
