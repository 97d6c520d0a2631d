"""What the systems have in common as the sampler's models."""

import math

import numpy as np

from dostk._simd.arrays import Array
from dostk.sampling._model import BinnedModel, Sweep

# A grid with more levels than this, and than so many per site, is binned like real energies.
MOST_GRID_LEVELS = 10_000
GRID_LEVELS_PER_SITE = 16
BINS_PER_NAT = 4


class SystemModel(BinnedModel):
    """Sites with values from 0 to ``n_states - 1``, which are moved one at a time, in order."""

    is_spin_system = True

    def __init__(self, n_sites: int, n_states: int) -> None:
        self.n_sites, self.n_states = n_sites, n_states
        self.log_volume = n_sites * math.log(n_states)
        self.sweep = Sweep([(0, n_sites)])
        self.n_auto_bins = round(BINS_PER_NAT * self.log_volume)
        self.most_steps = max(MOST_GRID_LEVELS, GRID_LEVELS_PER_SITE * n_sites)

    def draw(self, rng: np.random.Generator, *shape: int) -> Array:
        return rng.integers(self.n_states, size=(*shape, self.n_sites), dtype=np.int8)

    def magnetization(self, states: Array) -> Array | None:
        """Return |m| of each row, if the system has such an order parameter."""
        return None

    def wells(self) -> Array | None:
        """Return any low states that the system's form suggests, and that scouts may miss."""
        return None

    def numbered(self, numbers: Array) -> Array:
        """Return the states that have these places in the list of all."""
        digits = numbers[:, None] // self.n_states ** np.arange(self.n_sites) % self.n_states
        return digits.astype(np.int8)
