"""States that are uniform on their level, picked from weighted ones as they come."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from dostk._io.schema import stored
from dostk._simd.arrays import Array
from dostk._simd.streams import resample


@stored("Reservoir", "states origins mass")
@dataclass(eq=False)
class Reservoir:
    """Each slot holds one of all the states offered so far, with a chance that is its weight."""

    states: Array
    origins: Array  # the population that each came from
    mass: float = 0.0

    @classmethod
    def filled_with(cls, state: Array, n_slots: int) -> Self:
        return cls(np.repeat(state[None], n_slots, axis=0), np.zeros(n_slots, np.int64))

    def offer(
        self, states: Array, weights: Array, origins: Array, rng: np.random.Generator
    ) -> None:
        """The resampling is systematic, so only a state heavier than a slot's share is repeated."""
        total, n_slots = float(weights.sum()), len(self.states)
        self.mass += total
        if count := min(int(n_slots * total / self.mass + rng.random()), n_slots):
            order, slots = rng.permutation(len(weights)), rng.permutation(n_slots)[:count]
            chosen = order[resample(weights[order] / total, count, rng)]
            self.states[slots], self.origins[slots] = states[chosen], origins[chosen]
