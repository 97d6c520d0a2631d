"""One pass: all populations go from random states to the ends of the wanted levels, in step.

The ladder of a pass is fixed beforehand, by the last pass, so it cannot bias the weights. Only
the first pass, and any stretch beyond the plan, choose their steps as they go. In a *rough* pass,
each leg then turns round, and heats its populations back to beta = 0 by the same steps.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Self

import numpy as np
from scipy.special import softmax

from dostk._density.floors import Floors
from dostk._density.hysteresis import Loop
from dostk._io.schema import stored
from dostk._runtime.parallel import Workers
from dostk._simd.arrays import Array
from dostk.sampling._annealing import ladder
from dostk.sampling._annealing.path import Mover, Path, Trace
from dostk.sampling._annealing.populations import (
    Group,
    Stage,
    advance,
    by_population,
    capped,
    side_by_side,
)
from dostk.sampling._annealing.tally import Weighed

# A stage takes about this much work for each group, in units of step_cost: some 10 ms.
STAGE_WORK, MOST_STAGE_RUNGS = 3 * 10**8, 1024
# A leg ends when this fraction of the weight has arrived at its last wanted level.
ARRIVED = 0.9
# It also ends when a level is favoured over the next by so many nats, and chains climb back in no
# more than this fraction of the rungs.
COLD_BETA, MOST_CLIMBS = 12.0, 0.01
# A path for solutions counts them once they have this fraction of the weight.
COUNTABLE = 0.3
MOST_SEGMENTS, MOST_LOOP_BETAS = 10_000, 100


class Leg(NamedTuple):
    sign: int  # of beta
    last_level: float  # the wanted one that lies furthest this way
    floor: float = -np.inf

    @classmethod
    def toward(cls, wanted: Array, floors: Floors, one_way: bool) -> list[Self]:
        low, high = np.flatnonzero(wanted)[[0, -1]].tolist()
        return [cls(1, low, floors.anywhere), cls(-1, high, floors.above_bulk)][: 2 - one_way]


@stored(
    "AnnealingPass",
    "seed n_groups length look_every planned seen groups counting whole",
    "heats log_weights cooled variance rung sums squares last_levels n_climbs",
)
@dataclass(eq=False)
class PassState:
    seed: int
    n_groups: int
    length: int  # the rungs of a segment
    look_every: int  # so many rungs, the states are shown
    planned: list[Array]  # by leg: a row for each segment, as in ``ladder``
    seen: list[Array]  # by leg that has begun: likewise
    groups: list[Group]
    heats: bool
    # Like ``seen``: each chain's log weight at the start, and after each segment either way.
    log_weights: list[Array]
    counting: bool = False
    cooled: bool = False  # whether the present leg has reached its end
    whole: bool = False
    variance: float = (
        0.0  # of the populations' log weights, summed over the segments of the present leg
    )
    # Of the present segment:
    rung: int = 0
    sums: Array | float = 0.0  # of the forces about their mean, by chain
    squares: float = 0.0
    last_levels: Array | None = None
    n_climbs: int = 0

    @classmethod
    def start(
        cls, seed: int, n_groups: int, length: int, n_looks: int, planned: list[Array], heats: bool
    ) -> Self:
        return cls(seed, n_groups, length, -(-length // n_looks), planned, [], [], heats, [])

    @property
    def n_segments(self) -> int:
        """Those that the present leg has made, either way."""
        return len(self.log_weights[-1]) - 1

    @property
    def n_planned_rungs(self) -> int:
        n_segments = sum(map(len, self.planned)) or 2 * ladder.N_SEGMENTS
        return n_segments * self.length * (1 + self.heats)

    @property
    def n_rungs(self) -> int:
        return sum(len(rows) - 1 for rows in self.log_weights) * self.length + self.rung


def _variance_between(before: Array, now: Array) -> float:
    """Of the populations' log weights. One that has fallen far behind adds no more to the error."""
    return float(np.cov(now - before, aweights=softmax(np.minimum(before, now)), ddof=0))


class Pass:
    """It hands every stage to ``collect``, and says whether it counts."""

    def __init__(
        self,
        path: Path,
        legs: list[Leg],
        state: PassState,
        workers: Workers,
        collect: Callable[[Weighed, bool], None],
        rough: bool,
        n_held: int = 0,
    ) -> None:
        """Unless a leg heats back, it ends with ``n_held`` segments at its last beta."""
        self.rough, self.n_held = rough, n_held
        self.path, self.legs, self.state, self.collect = path, legs, state, collect
        self.workers, self._movers = workers, list[Mover | None]()
        self.rung_steps = path.rung_steps * path.group_size * state.n_groups  # of all chains
        most = STAGE_WORK // (path.rung_steps * path.group_size * path.step_cost)
        self.stage_length = int(np.clip(most, 1, min(MOST_STAGE_RUNGS, state.look_every)))

    def advance(self, n_stages: int) -> tuple[int, int]:
        """Make up to so many stages of the present segment. Return those made, and their steps."""
        state = self.state
        if not state.groups:
            self._begin_leg()
        start, end, worth = self._segment()
        stages = self._stages(n_stages, start, end)
        if not self._movers:
            keep, make = not self.workers.remote, self.path.mover
            self._movers = self.workers.map(
                lambda g: make(g.states) if keep else None, state.groups
            )
        pairs = zip(state.groups, self._movers, strict=True)
        tasks = [(self.path.name, group, stages, mover) for group, mover in pairs]
        groups, records = zip(*self.workers.run(advance, tasks), strict=True)
        state.groups, before = list(groups), state.rung
        for stage, *of_groups in zip(stages, *records, strict=True):
            record = side_by_side(of_groups)
            record = capped(record, self.path.population_size) if self.rough else record
            if not state.cooled:
                self._note(record.trace, (end - start) / state.length)
            state.rung += len(stage.betas) - 1
            variance = state.variance * (1 + self.path.persistence * state.variance)
            weighed = Weighed.of(record, stage.betas[1:], self.path.solutions_only, worth, variance)
            if record.states is not None:
                weighed = weighed._replace(states=partial(self.path.decode, record.states))
            self.collect(weighed, state.counting)
        n_steps = (state.rung - before) * self.rung_steps
        if state.rung == state.length:
            self._end_segment(end, weighed)
        return len(stages), n_steps

    def _both_ways(self) -> list[tuple[Array, Array]]:
        """Return each population's ln Z by cooling and by heating, at each leg's edges."""
        legs = (by_population(rows, self.path.population_size) for rows in self.state.log_weights)
        return [
            (rows[: len(seen) + 1], (rows[::-1] - rows[-1] + rows[0])[: len(seen) + 1])
            for rows, seen in zip(legs, self.state.seen, strict=True)
        ]

    def loop(self) -> Loop:
        """Return what a whole pass has measured, if it heats."""
        parts = []
        for leg, seen, both in zip(self.legs, self.state.seen, self._both_ways(), strict=True):
            kept = np.unique(np.linspace(0, len(seen), MOST_LOOP_BETAS).astype(int))
            parts.append([each[kept] for each in (leg.sign * np.r_[0, seen[:, ladder.END]], *both)])
        betas, cooled, heated = map(np.concatenate, zip(*parts, strict=True))
        betas, order = np.unique(betas, return_index=True)
        return Loop(betas, cooled[order], heated[order])

    def plan(self) -> list[Array]:
        """Return the segments of the next pass."""
        state, path = self.state, self.path
        gaps = [
            np.median(heated - cooled, axis=1)
            if state.heats
            else path.persistence * np.cumsum([0, *map(_variance_between, cooled, cooled[1:])])
            for cooled, heated in self._both_ways()
        ]
        return ladder.plan(state.seen, not (path.solutions_only or path.continuous), gaps)

    def _note(self, trace: Trace, step: float) -> None:
        state, forces = self.state, trace.work / step
        forces -= forces.mean(axis=1, keepdims=True)
        state.sums = state.sums + forces.sum(axis=0)
        state.squares += float(np.sum(forces * forces))
        heights = self.legs[len(state.seen) - 1].sign * trace.levels
        state.n_climbs += int(np.count_nonzero(heights[1:] > heights[:-1]))
        if state.rung:
            state.n_climbs += int(np.count_nonzero(heights[0] > state.last_levels))
        state.last_levels = heights[-1]

    def _begin_leg(self) -> None:
        state = self.state
        rng = np.random.default_rng([state.seed, len(state.seen)])
        state.groups = [Group.start(self.path, rng) for _ in range(state.n_groups)]
        state.seen.append(np.zeros((0, 4)))
        state.log_weights.append(self._log_weights()[None])
        state.variance = 0.0
        state.counting, self._movers = not self.path.solutions_only, []

    def _log_weights(self) -> Array:
        return np.concatenate([group.log_weights for group in self.state.groups])

    def _segment(self) -> tuple[float, float, float]:
        """Return the present segment's first and last beta, and the worth of its records."""
        seen, planned = self.state.seen[-1], self.state.planned[len(self.state.seen) - 1]
        if self.state.cooled and not self.state.heats:
            return seen[-1, ladder.END], seen[-1, ladder.END], seen[-1, ladder.WORTH]
        if self.state.cooled:
            edges, place = np.r_[0, seen[:, ladder.END]], 2 * len(seen) - self.state.n_segments
            return edges[place], edges[place - 1], 1.0
        start = seen[-1, ladder.END] if len(seen) else 0.0
        if len(seen) < len(planned):
            return start, planned[len(seen), ladder.END], planned[len(seen), ladder.WORTH]
        end = ladder.next_beta(seen)
        # A last segment that is a sliver would tell the next plan nothing.
        end = self.path.coldest if end + (end - start) / 4 > self.path.coldest else end
        return start, end, planned[-1, ladder.WORTH] if len(planned) else 1.0

    def _stages(self, count: int, start: float, end: float) -> list[Stage]:
        state, stages = self.state, []
        sign, offset = self.legs[len(state.seen) - 1].sign, state.n_segments * state.length
        for first in range(state.rung, state.length, self.stage_length)[:count]:
            stop = min(first + self.stage_length, state.length)
            betas = sign * (start + (end - start) / state.length * np.arange(first, stop + 1))
            look = stop // state.look_every > first // state.look_every or stop == state.length
            stages.append(Stage(offset + first, betas, look and state.counting))
        return stages

    def _end_segment(self, beta: float, last: Weighed) -> None:
        state = self.state
        state.log_weights[-1] = np.vstack([state.log_weights[-1], self._log_weights()])
        before, now = by_population(state.log_weights[-1][-2:], self.path.population_size)
        state.variance += _variance_between(before, now)
        if not state.cooled and self._has_cooled(beta, last):
            state.cooled, state.counting = True, state.counting and not state.heats
        state.rung, state.sums, state.squares, state.n_climbs = 0, 0.0, 0.0, 0
        n_after = len(state.seen[-1]) if state.heats else self.n_held
        if state.cooled and state.n_segments == len(state.seen[-1]) + n_after:
            state.groups, state.cooled, state.whole = [], False, len(state.seen) == len(self.legs)

    def _has_cooled(self, beta: float, last: Weighed) -> bool:
        """Take note of what a segment has seen, and say whether it was its leg's last."""
        state, leg = self.state, self.legs[len(self.state.seen) - 1]
        row = ladder.describe(beta, np.asarray(state.sums), state.squares, state.length)
        state.seen[-1] = np.vstack([state.seen[-1], row])
        n_moves = state.length * np.size(state.sums)
        frozen = beta >= COLD_BETA and state.n_climbs < MOST_CLIMBS * n_moves

        weights = np.exp(last.record.log_weights - last.record.log_weights.max(1, keepdims=True))
        levels = last.record.trace.levels
        there = leg.sign * levels <= leg.sign * leg.last_level
        there &= (levels >= 0) | self.path.continuous
        arrived = np.sum(weights * there) / weights.sum()
        done = state.counting and arrived >= ARRIVED
        state.counting = bool(state.counting or arrived >= COUNTABLE)
        if not (self.path.solutions_only or self.path.continuous):
            # ln Z + beta * <level> is the log probability of all the levels that are typical here.
            depth = last.log_partition + last.slope * np.average(levels, weights=last.weights)
            done = done or frozen or depth < leg.floor - 1
        return bool(done or beta >= self.path.coldest or len(state.seen[-1]) == MOST_SEGMENTS)
