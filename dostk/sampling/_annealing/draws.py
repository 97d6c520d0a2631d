"""States to draw from, by annealing again along the ladder of the fit.

The chains are looked at on a fixed grid of rungs. With its weight, each state seen is an importance
sample of its level. Where chains freeze, all that one of them shows is the same state, so there
should be many more chains than draws.
"""

import math

import numpy as np
from scipy.special import softmax

from dostk._density.floors import NO_FLOORS
from dostk._runtime.parallel import Workers
from dostk._simd.arrays import Array
from dostk.sampling._annealing.lengthening import Ladder
from dostk.sampling._annealing.passes import Leg, Pass, PassState
from dostk.sampling._annealing.path import Path
from dostk.sampling._annealing.tally import Weighed
from dostk.sampling._drawing import Fit, Order, Show, Source
from dostk.sampling._space import Space

# For each draw: the chains to run if that takes no more than this work, and the states to look at.
CHAINS_PER_DRAW, CHAIN_WORK, LOOKS_PER_DRAW = 10, 10**11, 8
STAGE_OVERHEAD = 10**5  # for each chain, in units of step_cost
MOST_GROUPS, MOST_BYTES, MOST_STAGES = 64, 2**28, 256


class Redraw(Source):
    """It makes whole passes. Its cells are the levels, among which a bin's draws are shared."""

    def __init__(
        self,
        space: Space,
        paths: list[Path],
        order: Order,
        fit: Fit,
        ladder: Ladder,
        workers: Workers,
        rng: np.random.Generator,
    ) -> None:
        self.path = path = next(each for each in paths if each.name == ladder.path)
        self.space, self.ladder, self.workers, self.rng = space, ladder, workers, rng
        allowed = fit.allowance(path.step_cost) + 2 * CHAIN_WORK // path.step_cost
        self.budget = fit.settings.budget._replace(auto_steps=allowed)
        if order.counts is not None:
            counts = order.counts
        elif order.quotas is None:
            chances = softmax(np.where(order.wanted, ladder.log_probability, -np.inf))
            counts = rng.multinomial(order.n, chances)
        else:
            counts = (order.n * order.quotas + rng.random(len(order.bins))).astype(int)
        self.counts, self.bins = counts * order.wanted, order.bins

        n_segments, asked = sum(map(len, ladder.planned)) or 1, self.counts > 0
        per_chain = n_segments * (ladder.length * path.rung_steps * path.step_cost + STAGE_OVERHEAD)
        # Related draws will do for a mean, whose error allows for that.
        work = CHAIN_WORK if order.quotas is None else min(CHAIN_WORK, fit.n_steps * path.step_cost)
        self.enough_chains = min(CHAINS_PER_DRAW * int(counts.max()), work // per_chain)
        room = MOST_BYTES // (path.working_bytes + 2 * space.state_bytes)
        n_groups = min(min(self.enough_chains, room) // path.group_size + 1, MOST_GROUPS)
        fit_groups = fit.settings.n_populations * path.population_size // path.group_size
        self.n_groups, self.n_chains = max(n_groups, fit_groups), 0
        fractions = self._with_images(ladder.visit_fractions)[asked]
        records = np.max(LOOKS_PER_DRAW * counts[asked] / np.maximum(fractions, 1e-9))
        chains = max(self.n_groups * path.group_size, self.enough_chains)
        self.n_looks = min(math.ceil(records / chains / n_segments), ladder.length)
        # If one level is wanted, the chains stay at the end of their way until they have shown it.
        n_held = LOOKS_PER_DRAW * counts.max() // (chains * self.n_looks) * (asked.sum() == 1)
        self.n_held, self.rough = int(min(n_held, n_segments)), ladder.rough
        self._begin_pass()

    def advance(self, most: int, show: Show) -> int:
        self.show = show
        n_stages, n_steps = self._pass.advance(min(most, MOST_STAGES))
        self.n_steps, self.may_stop = self.n_steps + n_steps, False
        if self._pass.state.whole:
            self.n_chains += self.n_groups * self.path.group_size
            if self.n_chains >= self.enough_chains:
                self.n_looks, self.may_stop = min(2 * self.n_looks, self.ladder.length), True
            self._begin_pass()
        return n_stages

    def _with_images(self, by_level: Array) -> Array:
        return by_level + by_level[::-1] if self.space.symmetric else by_level

    def _begin_pass(self) -> None:
        seed, ladder = int(self.rng.integers(2**62)), self.ladder
        state = PassState.start(
            seed, self.n_groups, ladder.length, self.n_looks, ladder.planned, False
        )
        self._pass = Pass(
            self.path, self._legs(), state, self.workers, self._collect, ladder.rough, self.n_held
        )

    def _legs(self) -> list[Leg]:
        one_way = self.space.symmetric or self.path.solutions_only
        return Leg.toward(self._with_images(self.counts) > 0, NO_FLOORS, one_way)

    def _collect(self, stage: Weighed, counts: bool) -> None:
        if not counts or stage.states is None:
            return
        chains = np.flatnonzero(self._with_images(self.counts)[stage.levels[-1]])
        levels, weights = stage.levels[-1, chains], stage.weights[-1, chains]
        states, origins = (
            stage.states(chains),
            (self.n_chains + chains) // self.path.population_size,
        )
        self.show(levels, states, weights, origins)
        if self.space.symmetric and (rows := self.counts[::-1][levels] > 0).any():
            images = len(self.counts) - 1 - levels[rows]
            self.show(images, self.space.mirror(states[rows]), weights[rows], origins[rows])
