"""States that are uniform on their level, picked from weighted ones as they come."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from dostk._io.schema import stored
from dostk._simd.arrays import Array


@stored("Reservoir", "states origins mass squares")
@dataclass(eq=False)
class Reservoir:
    """Each slot holds one of all the states offered so far, with a chance that is its weight."""

    states: Array
    origins: Array  # the population that each came from
    mass: float = 0.0
    squares: float = 0.0

    @classmethod
    def filled_with(cls, state: Array, n_slots: int) -> Self:
        return cls(np.repeat(state[None], n_slots, axis=0), np.zeros(n_slots, np.int64))

    @property
    def effective_count(self) -> float:
        """The number of equally heavy states that would have been as good as those offered."""
        return self.mass**2 / self.squares if self.squares else 0.0

    def offer(
        self, states: Array, weights: Array, origins: Array, rng: np.random.Generator
    ) -> None:
        ends = self.mass + np.cumsum(weights)
        points = rng.random(len(self.states)) * ends[-1]
        slots = np.flatnonzero(points >= self.mass)
        chosen = np.searchsorted(ends[:-1], points[slots], "right")
        self.states[slots], self.origins[slots] = states[chosen], origins[chosen]
        self.mass, self.squares = float(ends[-1]), self.squares + float(weights @ weights)
