"""What the systems have in common as the sampler's models."""

import math

import numpy as np

from dostk._simd.arrays import Array
from dostk.sampling._model import BinnedModel, Steering, Sweep
from dostk.sampling._scouting import random_energies

# A grid with more levels than this, and than so many per site, is binned like real energies.
MOST_GRID_LEVELS = 10_000
GRID_LEVELS_PER_SITE = 16
BINS_PER_NAT = 4


class SystemModel(BinnedModel):
    """Sites with values from 0 to ``n_states - 1``, which are moved one at a time, in order."""

    is_even = False  # whether it is known that flipping all sites leaves the energy alone
    listed_per_step = 0.01  # the states that can be listed in about the time of a proposal

    def __init__(self, n_sites: int, n_states: int) -> None:
        self.n_sites, self.n_states = n_sites, n_states
        self.log_volume = n_sites * math.log(n_states)
        self.sweep = Sweep([(0, n_sites)])
        self.n_auto_bins = round(BINS_PER_NAT * self.log_volume)
        self.most_steps = max(MOST_GRID_LEVELS, GRID_LEVELS_PER_SITE * n_sites)

    def draw(self, rng: np.random.Generator, *shape: int) -> Array:
        return self.encode(rng.integers(self.n_states, size=(*shape, self.n_sites), dtype=np.int8))

    def encode(self, digits: Array) -> Array:
        """Return the values that the kernel has for those from 0 to ``n_states - 1``."""
        return digits

    @property
    def steering(self) -> Steering:
        # Low temperatures matter as much as the peak. A round gains a few nats of depth, so deep
        # spectra take many rounds, which must lengthen slowly.
        growth = 1 + min(0.1, 60 / self.log_volume)
        return Steering(bulk_effort=0.2, slowness_power=0.5, exploring_growth=growth)

    def decode(self, states: Array) -> Array:
        """Return states as users write them, in a type whose products cannot overflow."""
        return states.astype(np.int64)

    def comb_sample(self) -> Array:
        return random_energies(self, np.random.default_rng(0))

    def magnetization(self, states: Array) -> Array | None:
        """Return |m| of each row, if the system has such an order parameter."""
        return None

    def wells(self) -> Array | None:
        """Return any low states that the system's form suggests, and that scouts may miss."""
        return None
