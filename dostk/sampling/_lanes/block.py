"""A block of walkers: all its state as plain arrays, and the tables that it walks by."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dostk._density.state_sample import StateSample
from dostk._io.schema import stored
from dostk._simd.arrays import LANES, Array
from dostk._simd.streams import make_streams
from dostk.sampling._lanes._constants import N_KEPT
from dostk.sampling._lanes.variables import CollectiveVariables
from dostk.sampling._model import Model, Walkers
from dostk.sampling._observing import blank_film, most_frames

NO_RANK = 2**30
# While it learns, a walker's first work goes unobserved: the rounds are too short for a batch.
UNOBSERVED_WORK, EARLY_FRAMES, EARLY_HASTE = 10**7, 512, 48
# What was observed under earlier biases may not be in equilibrium. It counts for so little that it
# matters only on levels which have nothing else.
OBSERVED_MEMORY = 0.01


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
    frozen: bool = False  # whether the bias is meant to stay


@stored("Parts", "visits moments extremes extreme_costs")
@dataclass(eq=False)
class Parts:
    """What is recorded if the levels have parts. The first two are tallies."""

    visits: Array  # (n_levels, n_parts, 16)
    moments: Array  # (n_levels, n_parts, 2): of the cost, about the part's middle
    extremes: Array  # (2, n_sites): the lowest and the highest state seen
    extreme_costs: Array


@stored("Notes", "states places")
@dataclass(eq=False)
class Notes:
    """Unknown states of listed cells, for the search."""

    states: Array  # (n_notes, n_sites)
    places: Array  # (n_notes, 4): the cell or -1, and the lane, replica and excursion


@stored(
    "Block",
    "states streams exchange_seed variable cell energy_cell visit_weight passed",
    "excursion replica stamps",
    "kept kept_rank kept_mass visits moves trips miscounted",
    "parts notes observed sample",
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
    # What a model may do without.
    parts: Parts | None = None
    notes: Notes | None = None  # None until there has been a search
    observed: Array | None = None  # the sums of the model's observer, if it had one at the start
    sample: StateSample | None = None  # of the states observed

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
            shape, costs = (variables.n_levels, variables.n_parts), [2**31 - 1, -(2**31)]
            tallies = np.zeros((*shape, LANES)), np.zeros((*shape, 2))
            block.parts = Parts(*tallies, states[0, :2].copy(), np.array(costs, np.int32))
        if model.observer is not None:
            block.observed = model.observer.blank(model.levels, LANES)
            block.sample = model.observer.blank_sample(model.n_sites)
        return block

    def walk(
        self, model: Model, walkers: Walkers, tables: Tables, window: int, first: int, count: int
    ) -> None:
        """Advance a window by ``count`` partial sweeps, from number ``first`` on."""
        stop, steps = first + count, model.n_sites / len(model.sweep)
        if self.observed is None or model.observer is None:
            return walkers.walk(self, tables, window, first, count)
        start = 0 if tables.frozen else math.ceil(UNOBSERVED_WORK / (steps * model.pacing_cost))
        while first < stop:
            end, n_frames = min(start, stop), 0
            if first >= start:
                # A short run has few rounds to look at, so early frames follow each other closely.
                early, usual = (
                    2 ** (first // EARLY_FRAMES).bit_length(),
                    model.observer.interval(model, steps * model.pacing_cost),
                )
                dense = early * max(usual // EARLY_HASTE, 1)
                interval, until = (dense, early * EARLY_FRAMES) if dense < usual else (usual, stop)
                end = min((first // interval + most_frames(model.n_sites)) * interval, until, stop)
                n_frames = end // interval - first // interval
            if n_frames:
                walkers.film(*(film := blank_film(model.n_sites, n_frames)), interval)
            walkers.walk(self, tables, window, first, end - first)
            if n_frames:
                seen, lanes = (
                    model.observer.watch(model, *film),
                    np.arange(n_frames * LANES) % LANES,
                )
                model.observer.add(self.observed, self.sample, seen, lanes, np.ones(len(lanes)))
            first = end

    def clear_tallies(self) -> None:
        for tally in (self.visits, self.moves, self.trips, self.miscounted):
            tally[...] = 0
        if self.parts:
            self.parts.visits[...] = self.parts.moments[...] = 0
        if self.observed is not None:
            self.observed *= OBSERVED_MEMORY
        if self.sample is not None:
            self.sample.records[:, 1] *= OBSERVED_MEMORY
        # Kept states stay until the next visit to their level replaces them.
        self.kept_mass *= 1e-30
