"""Pass after pass, each longer than the last, until the errors are within the tolerance.

With an ``rtol``, passes are *rough* for as long as the populations disagree: they heat back, and so
have an error bar all the same. Otherwise the passes do not depend on the tolerance, the budget or
the clock, which only say where to stop. So a stopped run can be taken further, and it ends as if it
had never stopped.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Generic, Protocol, Self, TypeVar

import numpy as np

from dostk._density.diagnostics import Diagnostic, NextPassTooLong, ReachedTolerance
from dostk._density.hysteresis import Loop, Rough
from dostk._density.populations import MOST_SPREAD
from dostk._io.schema import stored
from dostk._runtime.parallel import Workers
from dostk._simd.arrays import Array
from dostk.sampling._annealing import ladder
from dostk.sampling._annealing.findings import Outliers
from dostk.sampling._annealing.forecast import Forecast
from dostk.sampling._annealing.passes import Leg, Pass, PassState
from dostk.sampling._annealing.path import Path
from dostk.sampling._annealing.tally import Weighed
from dostk.sampling._settings import Settings
from dostk.sampling._tolerance import UNKNOWN, Checks, Errors, rounded_up

# A segment of the first pass has this many rungs, there and back, or two sweeps each way.
FIRST_LENGTH, N_LOOKS = 4, 8
# A pass aims at this spread. While the spread is larger, it falls as the root of the length.
AIMED_SPREAD = 0.8 * MOST_SPREAD
# The most by which a pass is longer than the last, if that took up to so much work. An unfinished
# pass is lost, so long ones grow slowly.
MOST_GROWTH = {10**11: 8, 10**13: 4, math.inf: 2}
# A pass that is this much longer replaces the earlier ones. Otherwise it adds to them, and is at
# least this fraction of their length together.
REPLACING_GROWTH, LEAST_ADDED = 2.0, 0.5
ROUGH_GROWTH = 3
# A path that takes over with more chains does as well with passes that are so much shorter.
MORE_CHAINS_GAIN = 4


class Poolable(Protocol):
    # None unless it is rough. Once it is whole: this pass, and any before it.
    rough: list[Rough] | None

    def absorb(self, earlier: Self, fraction: float) -> None:
        """Make each estimate a weighted mean, of which the ``earlier`` one is this fraction."""


F = TypeVar("F", bound=Poolable)  # the findings of a pass


@stored(
    "AnnealingState",
    "seed path current running outliers finished n_passes n_steps promised_steps pooled_length",
    "agreed_length least_length shorter checks",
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
    least_length: int = 0  # that of the path before this one, while ``finished`` is from there
    shorter: Rough | None = None  # the last rough pass on this path
    checks: Checks = field(default_factory=Checks)


@stored("Ladder", "path planned length log_probability visit_fractions rough")
@dataclass(frozen=True, eq=False)
class Ladder:
    """What a fit keeps of its passes, so that drawing states need not find it again."""

    path: str
    planned: list[Array]
    length: int
    log_probability: Array  # by level, as is the next
    visit_fractions: Array  # of the records of a pass
    rough: bool  # whether the populations were still far apart


def first_pass(path: Path, n_populations: int, seed: int, heats: bool) -> PassState:
    n_groups = n_populations * path.population_size // path.group_size
    length = max(FIRST_LENGTH // (1 + heats), 2 * path.rungs_per_sweep)
    return PassState.start(seed, n_groups, length, 1, [np.zeros((0, 2))] * 2, heats)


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
        self.tolerance, self.max_steps = self.budget.tolerance, self.budget.max_steps
        self.n_populations = settings.n_populations
        if isinstance(state, int):
            self.path = paths[0]
            first = first_pass(self.path, self.n_populations, state, self.tolerance.rtol > 0)
            running = self._blank_for(first)
            state = AnnealingState(state, self.path.name, first, running, Outliers.none())
        self.state, self._forecast = state, Forecast(self.budget, state.n_steps)
        self._headline: tuple[F | None, str] = None, ""
        self._take_up_pass()

    @abstractmethod
    def _legs(self) -> list[Leg]: ...

    @abstractmethod
    def _blank(self, pooled_with: F | None = None) -> F:
        """Return the findings of a pass that has not begun."""

    @abstractmethod
    def _collect(self, stage: Weighed, counts: bool) -> None: ...

    @abstractmethod
    def _judge(self, findings: F) -> tuple[float, Errors]:
        """Return the widest spread of the populations, and the errors that must be small."""

    @abstractmethod
    def _estimate(self, findings: F) -> tuple[str, float, float]:
        """Return the name, value and error of the deepest quantity."""

    @abstractmethod
    def _rough(self, loop: Loop) -> Rough | None:
        """Describe the rough pass that has just ended, unless it has found nothing."""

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
        return self.state.checks.are_met(self.tolerance)

    @property
    def findings(self) -> F:
        """Those of the last whole pass, if there is one."""
        return self.state.finished or self.state.running

    @property
    def is_rough(self) -> bool:
        """Say whether the findings are from populations that lagged far behind equilibrium."""
        return self.findings.rough is not None and not self.state.agreed_length

    def ladder(self, log_probability: Array, visit_fractions: Array) -> Ladder:
        state = self.state
        length = state.agreed_length or state.pooled_length or state.current.length
        return Ladder(
            state.path,
            state.current.planned,
            length,
            log_probability,
            visit_fractions,
            self.is_rough,
        )

    def reasons_to_stop(self, wanted: Array | None = None) -> list[Diagnostic]:
        """Return none if it has converged."""
        spent: list[Diagnostic] = [self.budget.spent(self.n_steps, self.is_finished(), wanted)]
        if self.state.promised_steps > self.max_steps:
            spent.append(NextPassTooLong(self.state.promised_steps))
        if (rtol := self.tolerance.least_rtol(self.state.checks.latest)) < 1:
            spent.append(ReachedTolerance(rounded_up(rtol)))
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
        state, n_steps = self.state, self.n_steps
        n_checked = n_steps - state.current.n_rungs * self._pass.rung_steps
        n_promised = n_checked + state.current.n_planned_rungs * self._pass.rung_steps
        needed = self._forecast.steps_to_finish(state.checks.latest, n_checked, n_promised)
        if state.finished and self._headline[0] is not state.finished:
            name, value, se = self._estimate(state.finished)
            error = f" ± {se:.2g}" if se < math.inf else ", error unknown"
            self._headline = state.finished, f"; {name} = {value:.1f}{error}"
        if self.converged:
            return 1.0, f"pass {state.n_passes}{self._headline[1]}"
        left = self._forecast.time_left(n_steps, needed)
        sure = "about" if state.checks.latest.se.max() < math.inf else "at least"
        return n_steps / needed, f"pass {state.n_passes + 1}{self._headline[1]}; {sure} {left} left"

    def advance(self, most: int) -> int:
        state, done = self.state, 0
        state.checks.passed = True
        while done < most and not (done and self.is_finished()):
            stage = self._pass.stage_length * self._pass.rung_steps
            affordable = max((self.max_steps - state.n_steps) // stage, 1)
            n_stages, n_steps = self._pass.advance(min(most - done, affordable))
            done, state.n_steps = done + n_stages, state.n_steps + n_steps
            if state.current.whole or not state.current.groups:
                self._outgrown = self.has_outgrown()
            if state.current.whole and not self._outgrown:
                self._end_pass()
                if not self.is_finished():
                    errors = state.checks.latest
                    self._forecast.warn_if_hopeless(errors, state.n_steps, state.promised_steps)
                break
        return done

    def _take_up_pass(self) -> None:
        state = self.state
        self.path = next(path for path in self.paths if path.name == state.path)
        legs, current = self._legs(), state.current
        self._pass = Pass(self.path, legs, current, self.workers, self._collect, current.heats)
        self._outgrown = not state.current.groups and self.has_outgrown()

    def _blank_for(self, new: PassState, pooled_with: F | None = None) -> F:
        findings = self._blank(pooled_with)
        findings.rough = [] if new.heats else None
        return findings

    def _end_pass(self) -> None:
        state, last = self.state, self.state.current
        state.n_passes += 1
        if last.heats and (own := self._rough(self._pass.loop())):
            state.running.rough, state.shorter = [own, *filter(None, [state.shorter])], own
        if state.pooled_length and state.finished:
            fraction = state.pooled_length / (state.pooled_length + last.length)
            state.running.absorb(state.finished, fraction)
        state.pooled_length += last.length
        spread, errors = self._judge(state.running)
        errors, length = UNKNOWN if state.n_passes == 1 else errors, self._next_length(spread)
        # What an earlier path has found stands until this one does better.
        better = errors.se.max() <= state.checks.latest.se.max() or not last.heats
        if (better and state.n_passes > 1) or not (state.least_length and state.finished):
            state.finished, state.least_length = state.running, 0
            state.checks.add(errors, self.tolerance)
        if spread <= MOST_SPREAD and state.n_passes > 1:
            state.agreed_length = state.agreed_length or last.length

        seed = int(np.random.default_rng([last.seed, 2]).integers(2**62))
        if self.path is not self.paths[-1] and (successor := self._successor(spread)):
            self._change_path(successor, seed)
        else:
            if last.heats or length >= REPLACING_GROWTH * state.pooled_length:
                state.pooled_length = 0
            if 0 < self.paths[-1].takes_over_at <= last.n_rungs * self._pass.rung_steps:
                length = self._widen(self.paths[-1], length)
            n_chains, planned = self.n_populations * self.path.population_size, self._pass.plan()
            heats = last.heats and (spread > AIMED_SPREAD or state.n_passes == 1)
            n_groups = n_chains // self.path.group_size
            state.current = PassState.start(seed, n_groups, length, N_LOOKS, planned, heats)
            n_steps = state.current.n_planned_rungs * self.path.rung_steps * n_chains
            state.promised_steps = state.n_steps + n_steps
        pooled_with = state.running if state.pooled_length else None
        state.running = self._blank_for(state.current, pooled_with)
        self._take_up_pass()

    def _change_path(self, path: Path, seed: int) -> None:
        state = self.state
        state.least_length = state.current.length
        if not path.solutions_only:  # the last path has miscounted, or found nothing
            state.finished, state.least_length = None, 0
            state.checks.withdraw_latest()
        self.path, state.path, state.shorter = path, path.name, None
        state.current = first_pass(path, self.n_populations, seed, self.tolerance.rtol > 0)
        state.n_passes = state.pooled_length = state.agreed_length = 0

    def _widen(self, path: Path, length: int) -> int:
        """Go on along the same ladder on ``path``, and return the length in its rungs."""
        state, last = self.state, self.state.current
        if path is self.path:
            return length
        length = length if last.heats else max(last.length, length // MORE_CHAINS_GAIN)
        steps, self.path, state.path = length * self.path.rung_steps, path, path.name
        state.pooled_length = state.agreed_length = 0
        return max(math.ceil(steps / path.rung_steps), FIRST_LENGTH)

    def _most_growth(self, n_rungs: float) -> int:
        work = n_rungs * self._pass.rung_steps * self.path.step_cost
        most = next(growth for limit, growth in MOST_GROWTH.items() if work <= limit)
        return min(most, self.path.most_growth)

    def _next_length(self, spread: float) -> int:
        state, last = self.state, self.state.current
        most = self._most_growth(last.n_rungs)
        if last.heats:
            # The first pass may have had any number of segments.
            length = min(ROUGH_GROWTH, most) * last.n_rungs / (2 * ladder.N_SEGMENTS)
            return math.ceil(max(length, last.length))
        needed = state.pooled_length * min((spread / AIMED_SPREAD) ** 2, most)
        if state.n_passes == 1:
            needed = max(needed, 4 * last.length, 2 * state.least_length)
        if needed < REPLACING_GROWTH * state.pooled_length:
            # Short passes scatter more than a long one, which matters until the populations agree.
            shortest = last.length if spread > AIMED_SPREAD else 0
            needed = max(LEAST_ADDED * state.pooled_length, shortest)
        return math.ceil(needed)
