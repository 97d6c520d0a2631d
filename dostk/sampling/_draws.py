"""Drawing states uniformly from levels, with the walkers of the adaptive schedule.

Under a frozen bias, a walker that steers by the energy is uniform on its level, whatever the
guides' bias. So the walkers are brought to equilibrium and then looked at on a fixed grid of
times. Looking only when they arrive would favour the states that are easy to find.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np

from dostk._runtime.parallel import Workers
from dostk._runtime.progress import Progress
from dostk._runtime.running import run_job
from dostk._simd.arrays import LANES, Array
from dostk.sampling._adaptive import TRIPS_TO_CONVERGE, AdaptiveWalk
from dostk.sampling._estimate import count_trips
from dostk.sampling._model import Model
from dostk.sampling._run import Settings
from dostk.sampling._state import AdaptiveState

# The share of the time to spend on a level that is sampled alone.
TIME_ON_LEVEL = 0.3
TRIPS_BETWEEN_LOOKS = 2
LEAST_SWEEPS_BETWEEN_LOOKS = 6
# To reach equilibrium, walkers get this many times the steps of the fit, or this much work.
BUDGET_IN_FITS = 20
LEAST_WORK = 10**11


class _Stretch:
    """A job that walks on under a frozen bias, with a look every ``spacing`` partial sweeps."""

    def __init__(self, walk: AdaptiveWalk, spacing: int, look: Callable[[], float]) -> None:
        self.walk, self.state, self.spacing, self.look = walk, walk.state, spacing, look
        self.tables = self.state.tables()
        self.left, self.fraction = spacing, 0.0

    def advance(self, most: int) -> int:
        state, count = self.state, min(most, self.left)
        first = state.n_partial_sweeps
        state.blocks = self.walk.team.advance(state.blocks, self.tables, first, count)
        state.n_partial_sweeps += count
        self.left -= count
        if not self.left:
            self.left, self.fraction = self.spacing, self.look()
        return count

    def is_finished(self) -> bool:
        return self.fraction >= 1

    def report(self) -> tuple[float, str]:
        return self.fraction, ""


class Equilibrium:
    """Walkers in equilibrium on the ``wanted`` levels, all of which are known to hold states."""

    def __init__(self, walk: AdaptiveWalk, progress: Progress, rng: np.random.Generator) -> None:
        self.walk, self.progress, self.rng = walk, progress, rng
        self.model, self.state, self.wanted = walk.model, walk.state, walk.known

    def from_wanted(self, n: int) -> Array:
        """Return states that are uniform on all the wanted levels together."""
        state, symmetric = self.state, self.model.variables.symmetric
        boosted = self.wanted | self.wanted[::-1] if symmetric else self.wanted
        odds = TIME_ON_LEVEL / (1 - TIME_ON_LEVEL) / self._time_shares()[boosted].sum()
        bias = state.bias[: len(boosted)]
        bias[boosted] += max(math.log(odds), 0)
        check_every = max(self._length() // 8, 1)
        state.frozen_at = state.n_partial_sweeps
        for block in state.blocks:
            block.clear_tallies()
        self._run(check_every, lambda: self._trips() / (TRIPS_TO_CONVERGE * state.n_lanes))

        chances = np.exp(np.minimum(bias[boosted].min() - bias, 0))  # they undo the bias
        if symmetric:
            # A state with an unwanted mirror image is met both as itself and as that image.
            twins = self.wanted.astype(int) + self.wanted[::-1]
            chances *= twins / twins.max()
        drawn: list[Array] = []

        def look() -> float:
            for block in state.blocks:
                levels, states = block.level[0], block.states[0].T
                taken = (block.variable[0] == 0) & (self.rng.random(LANES) < chances[levels])
                drawn.extend(states[taken & self.wanted[levels]])
                if symmetric:
                    mirrored = taken & ~self.wanted[levels]
                    drawn.extend(self.model.mirror(states[mirrored]))
            return len(drawn) / n

        least = LEAST_SWEEPS_BETWEEN_LOOKS * len(self.model.sweep)
        self._run(max(math.ceil(TRIPS_BETWEEN_LOOKS * self._trip_length()), least), look)
        return np.array(drawn)[self.rng.permutation(len(drawn))[:n]]

    def from_each(
        self, n: int, quotas: Array, pack: Callable[[Array], Array]
    ) -> tuple[Array, Array, Array]:
        """Return about ``n * quotas`` states by level: levels, packed states, and their walkers."""
        state, shares = self.state, self._time_shares()
        supply = (shares[self.wanted] / quotas[self.wanted]).min()
        n_looks = math.ceil(n / state.n_lanes / supply)
        duration = self._trip_length() * n / state.n_lanes * (1 + state.variables.symmetric)
        chances = quotas * supply / np.maximum(shares, 1e-300)
        drawn, looks = [], iter(range(1, n_looks + 1))

        def look() -> float:
            for index, block in enumerate(state.blocks):
                levels = block.level[0]
                lanes = np.flatnonzero(self.rng.random(LANES) < block.share[0] * chances[levels])
                drawn.append((levels[lanes], pack(block.states[0].T[lanes]), index * LANES + lanes))
            return next(looks) / n_looks

        self._run(math.ceil(duration / n_looks), look)
        levels, states, groups = map(np.concatenate, zip(*drawn, strict=True))
        return levels, states, groups

    def _run(self, spacing: int, look: Callable[[], float]) -> None:
        run_job(_Stretch(self.walk, spacing, look), self.progress)

    def _trips(self) -> int:
        return int(count_trips(self.state.blocks, self.state.variables)[self.wanted].min())

    def _length(self) -> int:
        return self.state.n_partial_sweeps - self.state.frozen_at

    def _trip_length(self) -> float:
        return self._length() * self.state.n_lanes / self._trips()

    def _time_shares(self) -> Array:
        """Return the share of the time spent on each level while steering by the energy."""
        variables = self.state.variables
        visits = variables.fold(np.sum([b.visits.sum(axis=(0, 2)) for b in self.state.blocks], 0))
        return np.asarray(visits[: variables.n_levels] / visits.sum())


@contextmanager
def equilibrium(
    model: Model, wanted: Array, settings: Settings, steps_of_fit: int, rng: np.random.Generator
) -> Iterator[Equilibrium]:
    """Yield walkers that have made round trips to all the ``wanted`` levels."""
    state = AdaptiveState.start(model, wanted, settings.n_blocks, 1, rng)
    state.approximate = False  # uniformity needs the walk to see the true energy
    budget = max(BUDGET_IN_FITS * steps_of_fit, LEAST_WORK // model.step_cost)
    with (
        Workers(settings.n_jobs, settings.n_blocks, model, not model.holds_gil) as workers,
        Progress("Drawing", settings.verbose) as progress,
    ):
        # Any finite error will do: what counts is the round trips behind it.
        walk = AdaptiveWalk(model, state, workers, 1e9, budget, wanted)
        run_job(walk, progress)
        if walk.outgrown:
            raise ValueError("The walkers met energies that the fit had not. Fit with a lower tol.")
        if not walk.converged:
            raise ValueError(
                f"The walkers made too few round trips to the level in {budget:,} steps, so it "
                "cannot be drawn from uniformly. Choose a level that the fit measured well."
            )
        yield Equilibrium(walk, progress, rng)
