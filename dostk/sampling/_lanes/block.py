"""A block of walkers: all its state as plain arrays, and the tables that it walks by."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from dostk._io.schema import stored
from dostk._simd.arrays import LANES, Array
from dostk._simd.streams import make_streams
from dostk.sampling._lanes._constants import N_KEPT
from dostk.sampling._lanes.variables import CollectiveVariables
from dostk.sampling._model import Model

NO_RANK = 2**30


class Jumps(NamedTuple):
    """The known states of the listed cells, as the kernel reads them."""

    keys: Array
    hashes: Array
    states: Array
    cells: Array
    cumulative: Array  # (n_windows, n_states)
    listed: Array


class Tables(NamedTuple):
    """What a walk holds frozen. Three arrays are indexed by the energy's cells."""

    variables: CollectiveVariables
    approximate: bool  # steer by approximate costs
    bias: Array  # (n_windows, n_cells)
    landmarks: Array  # bits: at or below, and at or above, the median of each axis
    ranks: Array  # walkers keep states from the level of lowest rank that they see
    keep_weights: Array
    jumps: Jumps | None


@stored(
    "Block",
    "states streams exchange_seed variable cell energy_cell visit_weight passed",
    "excursion replica stamps",
    "kept kept_rank kept_mass visits moves trips miscounted",
    "part_visits part_moments extremes extreme_costs noted notes",
)
@dataclass(eq=False)
class Block:
    """Sixteen walkers in each window. Arrays have the shape (n_windows, ..., 16) unless noted.

    The walkers of one lane exchange states between windows. Different lanes are independent.
    """

    states: Array  # (n_windows, n_sites, 16)
    streams: Array
    exchange_seed: int
    variable: Array
    cell: Array  # under the variable held
    energy_cell: Array
    visit_weight: Array  # the weight with which the present state counts for its level
    # A round trip is a crossing of the bulk followed by an arrival at a level.
    passed: Array  # landmarks seen since the last crossing
    excursion: Array  # crossings so far
    replica: Array  # the window in which this state started
    stamps: Array  # (replica, level, 16): the last excursion that arrived
    # States of the best level seen.
    kept: Array  # (n_windows, 16, N_KEPT, n_sites)
    kept_rank: Array
    kept_mass: Array
    # Tallies since the bias last changed.
    visits: Array  # (n_windows, n_cells, 16)
    moves: Array  # (n_cells,): visits times the fraction of moves accepted
    trips: Array  # (n_energy_cells,)
    miscounted: Array  # (1,): visits at which an approximate cost gave another level
    # These are None unless the levels have parts. The first two are tallies too.
    part_visits: Any = None  # (n_levels, n_parts, 16)
    part_moments: Any = None  # (n_levels, n_parts, 2): of the cost, about the part's middle
    extremes: Any = None  # (2, n_sites): the lowest and the highest state seen
    extreme_costs: Any = None
    # Unknown states of listed cells, for the search; None until there has been one.
    noted: Any = None  # (n_notes, n_sites)
    notes: Any = None  # (n_notes, 4): the cell or -1, and the lane, replica and excursion

    @classmethod
    def start(cls, model: Model, n_windows: int, rng: np.random.Generator) -> "Block":
        def per_walker(value: int = 0, dtype: type = np.int32) -> Array:
            return np.full((n_windows, LANES), value, dtype)

        variables, states = model.variables, model.draw(rng, n_windows, LANES)
        block = cls(
            states=states.swapaxes(1, 2).copy(),
            streams=make_streams(rng, n_windows),
            exchange_seed=int(rng.integers(2**62)),
            variable=per_walker(),
            cell=per_walker(),
            energy_cell=per_walker(),
            visit_weight=per_walker(dtype=np.float32),
            passed=per_walker(),
            excursion=per_walker(),
            replica=per_walker() + np.arange(n_windows, dtype=np.int32)[:, None],
            stamps=np.zeros((n_windows, variables.n_energy_cells, LANES), np.int32),
            kept=np.repeat(states[:, :, None], N_KEPT, axis=2),
            kept_rank=per_walker(NO_RANK),
            kept_mass=per_walker(dtype=np.float64),
            visits=np.zeros((n_windows, variables.n_cells, LANES)),
            moves=np.zeros(variables.n_cells),
            trips=np.zeros(variables.n_energy_cells, np.int64),
            miscounted=np.zeros(1, np.int64),
        )
        if variables.n_parts:
            block.part_visits = np.zeros((variables.n_levels, variables.n_parts, LANES))
            block.part_moments = np.zeros((variables.n_levels, variables.n_parts, 2))
            block.extremes = states[0, :2].copy()
            block.extreme_costs = np.array([2**31 - 1, -(2**31)], np.int32)
        return block

    def clear_tallies(self) -> None:
        for tally in (self.visits, self.moves, self.trips, self.miscounted):
            tally[...] = 0
        if self.part_visits is not None:
            self.part_visits[...] = self.part_moments[...] = 0
        # Kept states stay until the next visit to their level replaces them.
        self.kept_mass *= 1e-30
