"""What the systems have in common as the sampler's models."""

import math

import numpy as np

from dostk._simd.arrays import Array
from dostk.sampling._binned import BinnedModel
from dostk.sampling._model import Sweep

# A grid with more levels than this, and than so many per site, is binned like real energies.
MOST_GRID_LEVELS = 10_000
GRID_LEVELS_PER_SITE = 16
BINS_PER_NAT = 4


class SystemModel(BinnedModel):
    """Sites with values from 0 to ``n_states - 1``, which are moved one at a time, in order."""

    bulk_effort = 0.2  # low temperatures matter as much as the peak
    slowness_power = 0.5

    def __init__(self, n_sites: int, n_states: int) -> None:
        self.n_sites, self.n_states = n_sites, n_states
        self.log_volume = n_sites * math.log(n_states)
        self.sweep = Sweep([(0, n_sites)])
        self.n_auto_bins = round(BINS_PER_NAT * self.log_volume)
        self.most_steps = max(MOST_GRID_LEVELS, GRID_LEVELS_PER_SITE * n_sites)
        # A round gains a few nats of depth, so deep spectra take many rounds.
        self.exploring_growth = 1 + min(0.1, 60 / self.log_volume)

    def draw(self, rng: np.random.Generator, *shape: int) -> Array:
        return rng.integers(self.n_states, size=(*shape, self.n_sites), dtype=np.int8)
