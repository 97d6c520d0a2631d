"""Known states: the distinct states that have been met in cells that hold few.

They prove their cells occupied, and their number bounds each count from below. Walkers also jump
among them. Otherwise an isolated state is seldom found and then holds a walker for long, and a few
such stays make up both the estimate and its error.
"""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Self

import numpy as np

from dostk._io.schema import stored
from dostk._simd.arrays import LANES, Array
from dostk._simd.streams import GOLDEN_GAMMA, split_mix
from dostk.sampling._lanes.block import Jumps
from dostk.sampling._model import Model, spare_walkers

MOST_STATES = 2**16
MOST_BYTES = 2**22
MOST_OUTERMOST = 256
# A cell is listed if it has at most this fraction of all states, and if the set could hold the
# following fraction of them.
LARGEST_PROBABILITY = 1e-3
LEAST_COVERAGE = 0.1


@lru_cache(maxsize=1)
def hash_keys(n_sites: int) -> Array:
    """A state's hash is the sum of its values times these, one for each site."""
    return split_mix(np.arange(1, n_sites + 1, dtype=np.uint64) * GOLDEN_GAMMA)


def capacity(model: Model) -> int:
    return max(min(MOST_STATES, MOST_BYTES // model.state_bytes), LANES)


def listed_cells(log_density: Array, model: Model) -> Array:
    """Mark the energy's cells whose states are worth knowing, among them all unseen ones."""
    if not model.log_volume:  # a continuum
        return log_density == -np.inf
    few = math.log(capacity(model) / LEAST_COVERAGE) - model.log_volume
    return log_density < min(few, math.log(LARGEST_PROBABILITY))


@stored("KnownStates", "hashes states cells steering")
@dataclass(frozen=True, eq=False)
class KnownStates:
    """Distinct states, in the order of their hashes."""

    hashes: Array
    states: Array
    cells: Array  # of the energy
    steering: Array  # the cells under approximate costs

    @classmethod
    def none(cls, model: Model) -> Self:
        cells = np.zeros(0, np.int32)
        return cls(np.zeros(0, np.uint64), model.draw(np.random.default_rng(0), 0), cells, cells)

    @classmethod
    def of(cls, model: Model, states: Array, approximate: bool) -> Self:
        """Under a symmetry, the mirror images are known too."""
        if model.variables.symmetric:
            states = np.concatenate([states, model.mirror(states)])
        states, keys = np.ascontiguousarray(states), hash_keys(model.n_sites)
        hashes, cells, steering = spare_walkers(model, approximate).locate(states, keys)
        return cls(hashes, states, cells, steering).select(np.unique(hashes, return_index=True)[1])

    def select(self, which: Array) -> Self:
        arrays = self.hashes, self.states, self.cells, self.steering
        return type(self)(*(array[which] for array in arrays))

    def holds(self, hashes: Array) -> Array:
        places = np.searchsorted(self.hashes, hashes)
        return np.append(self.hashes, ~np.uint64(0))[places] == hashes

    def joined(self, other: Self, commonness: Array, most: int) -> Self:
        """Return the union. Past ``most`` states, those of the commonest cells are dropped."""
        other = other.select(~self.holds(other.hashes))
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        union = type(self)(*map(np.concatenate, pairs))
        kept = np.argsort(commonness[union.cells], kind="stable")[:most]
        return union.select(kept[np.argsort(union.hashes[kept])])

    def counts(self, n_cells: int) -> Array:
        return np.bincount(self.cells, minlength=n_cells)

    def outermost(self, n_values: int) -> Array:
        """Return some states of the lowest and of the highest level."""
        levels = self.cells // n_values
        ends = levels.min(initial=2**30), levels.max(initial=0)
        return np.concatenate([self.states[levels == end][:MOST_OUTERMOST] for end in ends])

    def lower_bounds(self, n_cells: int, model: Model) -> Array:
        """Return the least log probability that each cell can have. A continuum has none."""
        with np.errstate(divide="ignore"):
            return np.log(self.counts(n_cells) * bool(model.log_volume)) - model.log_volume

    def jumps(self, listed: Array, bias: Array, approximate: bool) -> Jumps | None:
        """``bias`` has a row per window."""
        cells = self.steering if approximate else self.cells
        which = np.flatnonzero(listed[cells])
        if len(which) < 2:
            return None
        cells, log_weights = cells[which], bias[:, cells[which]].astype(np.float64)
        weights = np.exp(log_weights - log_weights.max(axis=1, keepdims=True))
        keys, cumulative = hash_keys(self.states.shape[1]), weights.cumsum(axis=1)
        return Jumps(
            keys,
            self.hashes[which],
            self.states[which],
            cells,
            np.ascontiguousarray(cumulative),
            listed.astype(np.int32),
        )
