"""Enumerating general networks, by their errors or in bins of their loss."""

from typing import Any

import numpy as np

from dostk._density.binning import Binning
from dostk._density.levels import Levels
from dostk._simd.arrays import LANES, Array
from dostk.networks._data import LOG_LOSS_ROUNDING, Data
from dostk.networks._general.model import GeneralModel
from dostk.sampling._budget import Budget
from dostk.sampling._enumeration import EnergyEnumeration

ROW_UPDATES_PER_CHUNK = 2**19


class GeneralEnumeration(EnergyEnumeration):
    """A Gray code runs through the last weights. The others count up over lanes and chunks."""

    def __init__(self, data: Data, budget: Budget, binning: Binning | None = None) -> None:
        self.budget = budget
        self.model = GeneralModel(data).on(Levels.integers(data.n_train), np.zeros(0))
        self.values, self.n_weights = (
            np.array(data.architecture.values, np.int32),
            self.model.n_sites,
        )
        radix, most = len(self.values), ROW_UPDATES_PER_CHUNK // (data.n_train + LANES)
        n_digits = 0
        while radix ** (n_digits + 1) <= min(most, radix**self.n_weights // (4 * LANES)):
            n_digits += 1
        units = self.model.layout.units()
        plans = [(first + k, 1, *unit) for first, count, *unit in units for k in range(count)]
        self.digits = np.array(plans[::-1][:n_digits], np.int32).reshape(-1, 4)
        self.n_starts = radix ** (self.n_weights - n_digits)
        self.n_chunks = -(-self.n_starts // LANES)
        # This near an edge, NumPy decides. In a margin, a tie counts for one unit.
        layout = self.model.layout
        self.doubt = 1e-9 if data.loss == "errors" else 1e-9 + 2 * layout.scales.max()
        self.rounding = LOG_LOSS_ROUNDING * layout.log_loss
        self.doubt += 10 * self.rounding
        if binning is not None:
            self.use(binning)

    def energies(self, chunk: int) -> Array:
        """Return a chunk's energies, by step and then by lane."""
        start = self._weights(np.zeros(LANES, np.int64), chunk, np.arange(LANES))
        totals = np.empty((len(self.values) ** len(self.digits), LANES))
        walkers: Any = self.model.walkers(start.T.copy())
        walkers.enumerate(self.digits, totals)
        slope, intercept = self.model.energy_line()[2:]
        return np.maximum(intercept + slope * totals[:, : self._n_lanes(chunk)], 0).ravel()

    def states(self, chunk: int, places: Array) -> Array:
        steps, lanes = np.divmod(places, self._n_lanes(chunk))
        return self._weights(steps, chunk, lanes).astype(np.int8)

    def bins_of(self, chunk: int, energies: Array) -> Array:
        binning = self.binning
        if binning.edges is None:
            return binning.levels.index(energies)
        bins, above = (binning.bin_of(energies + side * self.doubt) for side in (-1, 1))
        if len(places := np.flatnonzero(bins != above)):
            bins[places] = binning.bin_of(self.model.energy(self.states(chunk, places)))
        return bins % self.n_bins

    def _n_lanes(self, chunk: int) -> int:
        return min(self.n_starts - LANES * chunk, LANES)

    def _weights(self, steps: Array, chunk: int, lanes: Array) -> Array:
        radix, n_digits = len(self.values), len(self.digits)
        slow = (LANES * chunk + lanes)[:, None] // radix ** np.arange(self.n_weights - n_digits)
        turns, places = np.divmod(steps[:, None] // radix ** np.arange(n_digits), radix)
        fast = np.where(turns % 2, radix - 1 - places, places)
        return self.values[np.hstack([slow % radix, fast[:, ::-1]])]
