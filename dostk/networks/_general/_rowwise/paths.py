"""The two paths of the row-wise kernel. It steers by rounded rows; recorded levels are exact.

The *errors* path has U = beta * E, and gives every level. The *hinge* path has
U = sum(max(0, 1 - beta * margin)), with margins in units of a random network's output. It slopes
toward the solutions and so gets there sooner, but it favours rows that are barely wrong, and would
give any other level too low.

A flip of a filter's weight changes all units above, so filters freeze early, wherever they happen
to be. On the hinge path they therefore start *soft*, anywhere from -1 to 1, where they can move in
small steps. They are drawn out to ±1 as beta grows, and that work enters the weights too.
"""

import math

import numpy as np

from dostk._simd.arrays import Array
from dostk._simd.dispatch import load_kernels
from dostk.networks._general._rowwise.layout import RowLayout
from dostk.networks._general.data import GeneralData
from dostk.sampling._annealing.path import Mover, Path, Trace

kernels = load_kernels("networks._general._rowwise._kernels")

# Filters harden evenly in ln(beta) between these.
LAST_SOFT, FIRST_HARD = 2.0, 12.0
# Moves of a filter per sweep: for each soft filter, and in all once they are hard.
SOFT_MOVES, HARD_MOVES = 1, 1
COLDEST_PER_ROW = 1000
OVERHEAD_IN_ROWS = 200


class RowPath(Path):
    group_size = population_size = 1

    def __init__(self, data: GeneralData, layout: RowLayout, ranks: Array, hinge: bool) -> None:
        self.data, self.layout, self.ranks = data, layout, ranks
        self.name, self.solutions_only = "hinge" if hinge else "errors", hinge
        self.n_filter_weights = layout.conv["n_filters"] * layout.conv["fan_in"]
        self.rung_steps = data.network.n_weights
        self.step_cost = layout.n_rows + OVERHEAD_IN_ROWS
        own_inputs = layout.fan_in * bool(self.n_filter_weights)
        self.working_bytes = 4 * len(layout.labels) * (2 * layout.n_units + own_inputs)
        if hinge:
            self.start_cost, self.coldest = layout.n_rows, COLDEST_PER_ROW * layout.n_rows

    def draw(self, rng: np.random.Generator) -> Array:
        weights = self.data.network.draw(rng).astype(np.int8)
        sizes = 2 * rng.integers(kernels.LATENT // 2 + 1, size=self.n_filter_weights) + 1
        weights[: self.n_filter_weights] *= sizes.astype(np.int8)
        return weights[:, None]

    def decode(self, states: Array) -> Array:
        return np.sign(states.T)

    def mover(self, states: Array) -> Mover:
        return _RowMover(self, states)

    def softness(self, beta: float) -> float:
        if not (self.solutions_only and self.n_filter_weights) or beta >= FIRST_HARD:
            return 0.0
        return math.log(FIRST_HARD / max(beta, LAST_SOFT)) / math.log(FIRST_HARD / LAST_SOFT)


class _RowMover:
    def __init__(self, path: RowPath, states: Array) -> None:
        self.path, self.states = path, states
        self.chain = kernels.Chain(path.layout, states[:, 0], path.solutions_only)
        self.margins = np.zeros(path.layout.n_rows, np.int32)

    def reload(self) -> None:
        self.chain.reload()

    def move(self, streams: Array, first_rung: int, betas: Array) -> Trace:
        path, shape = self.path, (len(betas) - 1, 1)
        hinge, n_filters = path.solutions_only, path.layout.conv["n_filters"]
        gains, softnesses = (
            betas / (path.layout.spread if hinge else 1),
            [*map(path.softness, betas)],
        )
        work, excess, levels = np.empty(shape), np.zeros(shape), np.full(shape, -1)
        best, best_rank = self.states, 2**31
        for rung in range(len(work)):
            soft, ends = softnesses[rung + 1] > 0, slice(rung, rung + 2)
            n_moves = SOFT_MOVES * n_filters if soft else min(HARD_MOVES, n_filters)
            work[rung], cost = self.chain.climb(
                streams, gains[ends], softnesses[ends], n_moves, self.margins
            )
            if (
                hinge
                and not soft
                and self.margins.min() > -path.layout.doubt
                and not self._errors()
            ):
                levels[rung], excess[rung] = 0, cost
            elif not hinge:
                levels[rung] = errors = self._errors()
                excess[rung] = cost - gains[rung + 1] * errors
                excess[rung] *= abs(excess[rung, 0]) > abs(gains[rung + 1]) / 2  # else it is noise
                if path.ranks[errors] < best_rank:
                    best, best_rank = self.states.copy(), path.ranks[errors]
        if hinge:
            return Trace(work, levels, excess)
        outliers = np.repeat(path.decode(best), 3, axis=0)  # integer levels need no extremes
        return Trace(work, levels, excess, None, outliers, np.full(3, best_rank))

    def _errors(self) -> int:
        """Count exactly: rows whose rounded margin is near 0 are computed again."""
        data, doubt = self.path.data, self.path.layout.doubt
        errors = int(np.count_nonzero(self.margins <= -doubt))
        if len(near := np.flatnonzero(np.abs(self.margins) < doubt)):
            classes = data.arithmetic.classify(data.rows[near], np.sign(self.states[:, 0]))
            errors += int(np.count_nonzero(classes != data.labels[near]))
        return errors
