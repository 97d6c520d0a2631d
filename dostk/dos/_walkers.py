"""The walkers: all their state as plain arrays, and how a block of them advances."""

import copy
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from dostk._core.archive import archived
from dostk._core.parallel import Workers
from dostk._core.simd import LANES, Array, load_kernels
from dostk._core.streams import make_streams
from dostk.dos._compass import Compasses
from dostk.dos._problem import Problem

kernels = load_kernels("dos")

N_KEPT = 4  # also in the kernel
NO_RANK = 2**30


class Tables(NamedTuple):
    """What a walk holds frozen. The last three are indexed by the first compass's cells."""

    compasses: Array
    narrow: bool  # steer by 16-bit margins
    log_weights: Array  # (n_windows, n_cells)
    landmarks: Array  # bits: at or below, and at or above, the median of each axis
    ranks: Array  # walkers keep networks from the level of lowest rank that they see
    keep_weights: Array


@archived("Block")
@dataclass(eq=False)
class Block:
    """Sixteen walkers in each window. Arrays have the shape (n_windows, ..., 16) unless noted.

    The walkers of one lane exchange networks between windows. Different lanes are independent.
    """

    weights: Array  # (n_windows, n_weights, 16)
    streams: Array
    exchange_seed: int
    compass: Array
    cell: Array  # under the compass held
    level: Array  # the cell under the first compass
    share: Array  # the weight with which the present network counts for its level
    # A round trip is a crossing of the bulk followed by an arrival at a level.
    passed: Array  # landmarks seen since the last crossing
    excursion: Array  # crossings so far
    replica: Array  # the window in which this network started
    stamps: Array  # (replica, level, 16): the last excursion that arrived
    # Networks of the best level seen, for the vote.
    kept: Array  # (n_windows, 16, N_KEPT, n_weights)
    kept_rank: Array
    kept_mass: Array
    # Tallies since the weights last changed.
    visits: Array  # (n_windows, n_cells, 16)
    moves: Array  # (n_cells,): visits times the share of flips accepted
    trips: Array  # (n_levels,)
    blurred: Array  # (1,): visits at which 16-bit margins miscounted the errors

    @classmethod
    def start(
        cls, problem: Problem, compasses: Compasses, n_windows: int, rng: np.random.Generator
    ) -> "Block":
        def per_walker(value: int = 0, dtype: type = np.int32) -> Array:
            return np.full((n_windows, LANES), value, dtype)

        weights = problem.network.draw(rng, n_windows, LANES)
        return cls(
            weights=weights.swapaxes(1, 2).copy(),
            streams=make_streams(rng, n_windows),
            exchange_seed=int(rng.integers(2**62)),
            compass=per_walker(),
            cell=per_walker(),
            level=per_walker(),
            share=per_walker(dtype=np.float32),
            passed=per_walker(),
            excursion=per_walker(),
            replica=per_walker() + np.arange(n_windows, dtype=np.int32)[:, None],
            stamps=np.zeros((n_windows, compasses.n_levels, LANES), np.int32),
            kept=np.repeat(weights[:, :, None], N_KEPT, axis=2),
            kept_rank=per_walker(NO_RANK),
            kept_mass=per_walker(dtype=np.float64),
            visits=np.zeros((n_windows, compasses.n_cells, LANES)),
            moves=np.zeros(compasses.n_cells),
            trips=np.zeros(compasses.n_levels, np.int64),
            blurred=np.zeros(1, np.int64),
        )

    def clear_tallies(self) -> None:
        for tally in (self.visits, self.moves, self.trips, self.blurred):
            tally[...] = 0
        # Kept networks stay until the next visit to their level replaces them.
        self.kept_mass *= 1e-30


def exchange_interval(problem: Problem) -> int:
    """Return the bursts between exchanges: enough to make their cost small."""
    return max(128, 4 * len(problem.bursts))


def advance(
    problem: Problem, block: Block, tables: Tables, first: int, n_bursts: int, lanes: Any = None
) -> Block:
    """Make bursts ``first`` to ``first + n_bursts``: the unit of parallel work.

    A caller may keep the ``lanes`` of a block with one window, to save recomputing its sums.
    """
    if lanes is None:
        block = copy.deepcopy(block)  # a cluster may run a task twice, or lend read-only arrays
    n_windows, interval = len(block.weights), exchange_interval(problem)
    stop = first + n_bursts
    while first < stop:
        length = min(stop - first, interval - first % interval) if n_windows > 1 else n_bursts
        for window, weights in enumerate(block.weights):
            networks = lanes or kernels.Lanes(problem, weights, tables.narrow)
            kernels.walk(networks, block, tables, window, first, length)
        first += length
        if n_windows > 1 and first % interval == 0:
            _exchange(block, tables.log_weights, first // interval)
    return block


class Team:
    """Advances blocks side by side, on threads or on a cluster."""

    def __init__(self, problem: Problem, workers: Workers) -> None:
        self.problem, self.workers = problem, workers
        self._lanes: dict[bool, list[Any]] = {}

    def advance(self, blocks: list[Block], tables: Tables, first: int, count: int) -> list[Block]:
        if tables.narrow not in self._lanes:
            keep = len(blocks[0].weights) == 1 and not self.workers.remote
            lanes = self.workers.map(
                lambda b: (
                    kernels.Lanes(self.problem, b.weights[0], tables.narrow) if keep else None
                ),
                blocks,
            )
            self._lanes = {tables.narrow: lanes}
        pairs = zip(blocks, self._lanes[tables.narrow], strict=True)
        return self.workers.run(advance, [(b, tables, first, count, lanes) for b, lanes in pairs])


def count_errors(problem: Problem, networks: Array) -> Array:
    """Return the training errors of each network, as the kernels count them."""
    errors = []
    for start in range(0, len(networks), LANES):
        lanes = np.resize(networks[start : start + LANES], (LANES, networks.shape[1]))
        errors.append(kernels.Lanes(problem, lanes.T.copy()).count_errors())
    return np.concatenate(errors)[: len(networks)]


def _exchange(block: Block, log_weights: Array, turn: int) -> None:
    """Offer each lane's networks to the neighbouring window, by the Metropolis rule."""
    rng = np.random.default_rng([block.exchange_seed, turn])
    travelling = (block.compass, block.cell, block.passed, block.excursion, block.replica)
    for lower in [*range(0, len(log_weights) - 1, 2), *range(1, len(log_weights) - 1, 2)]:
        pair = slice(lower, lower + 2)
        preference = log_weights[lower][block.cell[pair]] - log_weights[lower + 1][block.cell[pair]]
        swap = rng.standard_exponential(LANES) > preference[0] - preference[1]
        for array in (block.weights, *travelling):
            array[pair] = np.where(swap, array[pair][::-1], array[pair])
