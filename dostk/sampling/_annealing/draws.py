"""Drawing states uniformly from levels, by annealing again along the ladder of the fit.

The chains are looked at on a fixed grid of rungs. With its weight, each state seen is an importance
sample of its level, and the draws are picked from these. Where chains freeze, all that one of them
shows is the same state, so there should be many more chains than draws.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np

from dostk._density.floors import NO_FLOORS
from dostk._runtime.parallel import Workers
from dostk._runtime.progress import Progress
from dostk._runtime.running import run_job
from dostk._simd.arrays import Array
from dostk.sampling._annealing.lengthening import Ladder
from dostk.sampling._annealing.passes import Leg, Pass, PassState
from dostk.sampling._annealing.path import Path
from dostk.sampling._annealing.reservoir import Reservoir
from dostk.sampling._annealing.tally import Weighed
from dostk.sampling._drawing import Budget, Fit, OutOfBudgetError
from dostk.sampling._space import Space

# For each draw: the chains to run if that takes no more than this work, and the states to look at.
CHAINS_PER_DRAW, CHAIN_WORK, LOOKS_PER_DRAW = 10, 10**11, 8
STAGE_OVERHEAD = 10**5  # for each chain, in units of step_cost
MOST_GROUPS, MOST_BYTES = 64, 2**28
WAITING_BYTES, MOST_WAITING = 2**25, 256


class Redraw:
    """A job that makes passes until every level has been shown enough states."""

    def __init__(
        self,
        space: Space,
        path: Path,
        wanted: Array,
        fit: Fit,
        budget: Budget,
        workers: Workers,
        progress: Progress,
        rng: np.random.Generator,
    ) -> None:
        self.space, self.path, self.wanted, self.fit, self.budget = space, path, wanted, fit, budget
        self.workers, self.progress, self.rng = workers, progress, rng
        self.ladder: Ladder = fit.memory
        self.max_steps = (
            budget.max_steps or fit.allowance(path.step_cost) + 2 * CHAIN_WORK // path.step_cost
        )
        self.n_steps = self.n_chains = 0
        self.reservoirs: dict[int, Reservoir] = {}
        self.waiting: list[tuple[Array, ...]] = []

    def from_wanted(self, n: int) -> Array:
        """Return states that are uniform on all the wanted levels together."""
        log_chances = np.where(self.wanted, self.ladder.log_probability, -np.inf)
        chances = np.exp(log_chances - log_chances.max())
        counts = self.rng.multinomial(n, chances / chances.sum())
        _, states, origins, whole = self._draw(counts, lambda rows: rows)
        if not whole:
            raise OutOfBudgetError(
                f"Annealing showed too few states of E = {self._name_lacking()} in "
                f"{self.n_steps:,} steps to draw {n} of them. Raise max_steps or max_time, or "
                "choose levels that the fit measured well."
            )
        # Neighbours in the result are compared as pairs, so they should not be relatives.
        order = np.lexsort((self.rng.random(n), self.rng.permutation(origins.max() + 1)[origins]))
        pairs = np.column_stack([order[: n // 2], order[n - n // 2 :]])
        pairs = self.rng.permuted(self.rng.permutation(pairs), axis=1)
        return states[np.r_[pairs.ravel(), order[n // 2 : n - n // 2]]]

    def from_each(
        self, n: int, quotas: Array, pack: Callable[[Array], Array]
    ) -> tuple[Array, Array, Array, bool]:
        """Return about ``n * quotas`` states by level: levels, packed states, and their origins.

        The last value says whether the budget lasted.
        """
        counts = np.floor(n * quotas + self.rng.random(len(quotas))).astype(int) * self.wanted
        return self._draw(counts, pack)

    def _draw(
        self, counts: Array, pack: Callable[[Array], Array]
    ) -> tuple[Array, Array, Array, bool]:
        self.counts, self.pack, path = counts, pack, self.path
        n_segments = sum(map(len, self.ladder.planned)) or 1
        per_chain = n_segments * (
            self.ladder.length * path.rung_steps * path.step_cost + STAGE_OVERHEAD
        )
        self.enough_chains = min(CHAINS_PER_DRAW * int(counts.max()), CHAIN_WORK // per_chain)
        room = MOST_BYTES // (path.working_bytes + 2 * self.space.state_bytes)
        n_groups = min(min(self.enough_chains, room) // path.group_size + 1, MOST_GROUPS)
        fit_groups = self.fit.settings.n_populations * path.population_size // path.group_size
        self.n_groups = max(n_groups, fit_groups)
        fractions = self._with_images(self.ladder.visit_fractions)[counts > 0]
        records = np.max(LOOKS_PER_DRAW * counts[counts > 0] / np.maximum(fractions, 1e-9))
        chains = max(self.n_groups * path.group_size, self.enough_chains)
        self.n_looks = min(math.ceil(records / chains / n_segments), self.ladder.length)
        self._begin_pass()
        run_job(self, self.progress, max_time=self.budget.seconds_left)
        self._offer_waiting()
        if not self.reservoirs:
            raise OutOfBudgetError("None was drawn within the budget. Raise max_steps or max_time.")
        parts = []
        for level, each in sorted(self.reservoirs.items()):
            kept = min(len(each.states), math.ceil(each.effective_count))
            parts.append((np.full(kept, level), each.states[:kept], each.origins[:kept]))
        levels, states, origins = map(np.concatenate, zip(*parts, strict=True))
        return levels, states, origins, not self._lacking().any()

    @property
    def state(self) -> PassState:
        return self._pass.state

    def advance(self, most: int) -> int:
        n_stages, n_steps = self._pass.advance(min(most, MOST_WAITING))
        self.n_steps += n_steps
        if self.state.whole:
            self._offer_waiting()
            self.n_chains += self.n_groups * self.path.group_size
            if self.n_chains >= self.enough_chains:
                self.n_looks = min(2 * self.n_looks, self.ladder.length)
            self._begin_pass()
        return n_stages

    def is_finished(self) -> bool:
        between_passes = self.n_chains >= max(self.enough_chains, 1) and not self.state.seen
        return (between_passes and not self._lacking().any()) or self.n_steps >= self.max_steps

    def report(self) -> tuple[float, str]:
        return self.state.fraction_done if self.state.seen else 1.0, ""

    def _with_images(self, by_level: Array) -> Array:
        return by_level + by_level[::-1] if self.space.symmetric else by_level

    def _lacking(self) -> Array:
        shown = np.zeros(len(self.counts))
        for level, reservoir in self.reservoirs.items():
            shown[level] = reservoir.effective_count
        return shown < self.counts - 1e-6

    def _name_lacking(self) -> str:
        return self.space.levels.name(np.flatnonzero(self._lacking()))

    def _begin_pass(self) -> None:
        seed, ladder = int(self.rng.integers(2**62)), self.ladder
        state = PassState.start(seed, self.n_groups, ladder.length, self.n_looks, ladder.planned)
        self._pass = Pass(self.path, self._legs(), state, self.workers, self._collect)

    def _legs(self) -> list[Leg]:
        one_way = self.space.symmetric or self.path.solutions_only
        return Leg.toward(self._with_images(self.counts) > 0, NO_FLOORS, one_way)

    def _collect(self, stage: Weighed, counts: bool) -> None:
        if not counts or (states := stage.record.states) is None:
            return
        levels, weights = stage.levels[-1], stage.weights[-1]
        origins = (self.n_chains + np.arange(len(levels))) // self.path.population_size
        for mirrored in range(1 + self.space.symmetric):
            own = len(self.counts) - 1 - levels if mirrored else levels
            if len(rows := np.flatnonzero((self.counts[own] > 0) & (weights > 0))):
                shown = self.space.mirror(states[rows]) if mirrored else states[rows]
                self.waiting.append((own[rows], self.pack(shown), weights[rows], origins[rows]))
        n_bytes = sum(each[1].nbytes for each in self.waiting)
        if len(self.waiting) >= MOST_WAITING or n_bytes > WAITING_BYTES:
            self._offer_waiting()

    def _offer_waiting(self) -> None:
        """Offering many states at once saves a call for each."""
        if not self.waiting:
            return
        levels, states, weights, origins = map(np.concatenate, zip(*self.waiting, strict=True))
        order, self.waiting = np.argsort(levels, kind="stable"), []
        for rows in np.split(order, np.flatnonzero(np.diff(levels[order])) + 1):
            if (level := int(levels[rows[0]])) not in self.reservoirs:
                self.reservoirs[level] = Reservoir.filled_with(states[0], self.counts[level])
            self.reservoirs[level].offer(states[rows], weights[rows], origins[rows], self.rng)


@contextmanager
def redraw(
    space: Space,
    paths: list[Path],
    wanted: Array,
    fit: Fit,
    budget: Budget,
    rng: np.random.Generator,
    threaded: bool = True,
    kind: Callable[..., Redraw] = Redraw,
) -> Iterator[Redraw]:
    settings = fit.settings
    path = next(each for each in paths if each.name == fit.memory.path)
    with (
        Workers(settings.n_jobs, MOST_GROUPS, paths, threaded) as workers,
        Progress("Drawing", settings.verbose if budget.verbose is None else budget.verbose) as bar,
    ):
        yield kind(space, path, wanted, fit, budget, workers, bar, rng)
