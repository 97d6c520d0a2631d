"""Floors: how rare a level may be, and still be measured."""

import math
from typing import NamedTuple

import numpy as np

from dostk._density.log_arrays import log_sum, nearest, quantile
from dostk._simd.arrays import Array


class Floors(NamedTuple):
    """Log probabilities. Masks run over the flat cells, ``n_values`` to a level."""

    anywhere: float = -math.inf  # of any cell
    above_bulk: float = -math.inf  # of a level above the median; at least as high

    def rarest(self, log_volume: float) -> float:
        """Return the lowest log probability to aim at: one state's, or just past the floor."""
        one_state = -log_volume or -math.inf  # a volume of 1 is a continuum
        return max(one_state, self.anywhere - 1)

    def too_rare(self, log_probability: Array, n_values: int) -> Array:
        """Mark the cells that were found, but lie beyond a floor."""
        cells = log_probability.reshape(-1, n_values)
        if self.above_bulk == -np.inf or cells.max() == -np.inf:
            return np.zeros(cells.size, bool)
        levels = log_sum(cells, axis=1)
        upper = (np.arange(len(levels)) > quantile(levels, 0.5)) & (levels < self.above_bulk)
        return (((cells < self.anywhere) | upper[:, None]) & (cells > -np.inf)).ravel()

    def beyond(self, log_probability: Array, n_values: int) -> Array:
        """Mark the cells that are too rare, and the unfound ones whose nearest found cell is."""
        rare = self.too_rare(log_probability, n_values).reshape(-1, n_values)
        if not rare.any():
            return rare.ravel()
        return rare[nearest(log_probability.reshape(rare.shape) > -np.inf)[1]].ravel()


NO_FLOORS = Floors()
