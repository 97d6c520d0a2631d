"""States on levels: what a schedule must know of a problem, whatever moves it."""

import math
from abc import ABC, abstractmethod
from functools import cached_property

import numpy as np

from dostk._density.binning import Range
from dostk._density.levels import Levels
from dostk._simd.arrays import Array


class Space(ABC):
    n_sites: int
    log_volume: float  # the log of the number of states, or 0 for a continuum
    levels: Levels
    bounds: Range | None = None  # rigorous ones, of the energy

    @abstractmethod
    def draw(self, rng: np.random.Generator, *shape: int) -> Array:
        """Return independent states from the whole volume, of shape ``(*shape, n_sites)``."""

    @abstractmethod
    def levels_of(self, states: Array) -> Array:
        """Return the level of each row."""

    @property
    def symmetric(self) -> bool:
        """Whether ``mirror`` maps each level onto that which is as far from the other end."""
        return False

    def mirror(self, states: Array) -> Array:
        raise TypeError(f"{type(self).__name__} has no symmetry.")

    def possible_levels(self) -> Array:
        """Mark the levels that no bound rules out."""
        middles, (low, high) = self.levels.middles, self.bounds or (-math.inf, math.inf)
        return (middles > low - self.levels.width / 2) & (middles < high + self.levels.width / 2)

    @cached_property
    def state_bytes(self) -> int:
        return self.draw(np.random.default_rng(0)).nbytes
