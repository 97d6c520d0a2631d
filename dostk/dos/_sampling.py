"""Drawing networks uniformly from levels, with the walkers of the adaptive schedule.

Under frozen weights, a walker that steers by the number of errors is uniform on its level,
whatever the ramp's weights. So the walkers are brought to equilibrium and then looked at on a
fixed grid of times. Looking only when they arrive would favour the networks that are easy to find.
"""

import math
from collections.abc import Callable

import numpy as np

from dostk._core.parallel import Workers
from dostk._core.progress import Progress
from dostk._core.running import run_job
from dostk._core.simd import LANES, Array
from dostk.dos._adaptive import TRIPS_TO_CONVERGE, AdaptiveWalk
from dostk.dos._estimate import count_trips
from dostk.dos._problem import Dataset, Problem
from dostk.dos._state import AdaptiveState

# The share of the time to spend on a level that is sampled alone.
TIME_ON_LEVEL = 0.3
TRIPS_BETWEEN_LOOKS = 2
LEAST_SWEEPS_BETWEEN_LOOKS = 6


class _Stretch:
    """A job that walks on under frozen weights, with a look after every ``spacing`` bursts."""

    def __init__(self, walk: AdaptiveWalk, spacing: int, look: Callable[[], float]) -> None:
        self.walk, self.state, self.spacing, self.look = walk, walk.state, spacing, look
        self.tables = self.state.tables()
        self.left, self.fraction = spacing, 0.0

    def advance(self, most: int) -> int:
        state, count = self.state, min(most, self.left)
        state.blocks = self.walk.team.advance(state.blocks, self.tables, state.n_bursts, count)
        state.n_bursts += count
        self.left -= count
        if not self.left:
            self.left, self.fraction = self.spacing, self.look()
        return count

    def is_finished(self) -> bool:
        return self.fraction >= 1

    def report(self) -> tuple[float, str]:
        return self.fraction, ""


class Sampler:
    """Walkers in equilibrium on the ``wanted`` levels, all of which are known to hold networks."""

    def __init__(
        self, data: Dataset, wanted: Array, n_blocks: int, rng: np.random.Generator
    ) -> None:
        train = slice(data.n_train)
        self.problem = Problem(
            Dataset(
                data.network, data.rows[train], data.factors[train], data.labels[train], train.stop
            )
        )
        self.rng, self.wanted = rng, wanted
        self.state = AdaptiveState.start(self.problem, wanted, n_blocks, 1, rng)
        self.state.narrow = False  # uniformity needs the walk to see the true number of errors

    def equilibrate(self, workers: Workers, max_steps: int, progress: Progress) -> None:
        self.progress = progress
        # Any finite error will do: what counts is the round trips behind it.
        self.walk = AdaptiveWalk(self.problem, self.state, workers, 1e9, max_steps)
        while True:
            run_job(self.walk, progress)
            if not self.walk.converged or self._trips() >= TRIPS_TO_CONVERGE * self.state.n_lanes:
                break
            self.state.error = math.inf  # a wanted level has not been met yet
        if not self.walk.converged:
            raise ValueError(
                f"The walkers made too few round trips to the level in {max_steps:,} steps, so "
                "networks cannot be drawn uniformly. Choose a level that the fit measured well."
            )

    def from_level(self, energy: int, n: int) -> Array:
        state = self.state
        odds = TIME_ON_LEVEL / (1 - TIME_ON_LEVEL) / self._time_shares()[energy]
        boosted = {energy, self.problem.n_rows - energy} if self.problem.symmetric else {energy}
        state.log_weights[list(boosted)] += max(math.log(odds / len(boosted)), 0)
        check_every = max((state.n_bursts - state.frozen_at) // 8, 1)
        state.frozen_at = state.n_bursts
        for block in state.blocks:
            block.clear_tallies()
        self._run(check_every, lambda: self._trips() / (TRIPS_TO_CONVERGE * state.n_lanes))

        drawn: list[Array] = []

        def look() -> float:
            for block in state.blocks:
                steered = block.compass[0] == 0
                for level in boosted:
                    networks = block.weights[0].T[steered & (block.level[0] == level)]
                    drawn.extend(
                        networks if level == energy else self.problem.network.mirror(networks)
                    )
            return len(drawn) / n

        least = LEAST_SWEEPS_BETWEEN_LOOKS * len(self.problem.bursts)
        self._run(max(math.ceil(TRIPS_BETWEEN_LOOKS * self._bursts_per_trip()), least), look)
        return np.array(drawn)[self.rng.permutation(len(drawn))[:n]]

    def from_all_levels(self, n: int) -> tuple[Array, Array, Array]:
        state, shares = self.state, self._time_shares()
        n_looks = math.ceil(n / state.n_lanes / shares[self.wanted].min())
        duration = self._bursts_per_trip() * n / state.n_lanes * (1 + self.problem.symmetric)
        chances = self.wanted * (shares[self.wanted].min() / np.maximum(shares, 1e-300))
        drawn, looks = [], iter(range(1, n_looks + 1))

        def look() -> float:
            for index, block in enumerate(state.blocks):
                levels = block.level[0]
                lanes = np.flatnonzero(self.rng.random(LANES) < block.share[0] * chances[levels])
                packed = np.packbits(block.weights[0].T[lanes] > 0, axis=1)
                drawn.append((levels[lanes], packed, index * LANES + lanes))
            return next(looks) / n_looks

        self._run(math.ceil(duration / n_looks), look)
        energies, networks, groups = map(np.concatenate, zip(*drawn, strict=True))
        return energies, networks, groups

    def _run(self, spacing: int, look: Callable[[], float]) -> None:
        run_job(_Stretch(self.walk, spacing, look), self.progress)

    def _trips(self) -> int:
        return int(count_trips(self.state.blocks, self.state.compasses)[self.wanted].min())

    def _bursts_per_trip(self) -> float:
        return (self.state.n_bursts - self.state.frozen_at) * self.state.n_lanes / self._trips()

    def _time_shares(self) -> Array:
        """Return the share of the time spent on each level while steering by errors."""
        compasses = self.state.compasses
        visits = compasses.fold(np.sum([b.visits.sum(axis=(0, 2)) for b in self.state.blocks], 0))
        return np.asarray(visits[: compasses.n_levels] / visits.sum())
