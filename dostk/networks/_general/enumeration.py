"""Enumerating general networks, by their errors or in bins of their loss."""

from functools import reduce
from typing import Any

import numpy as np

from dostk._density.binning import Binning, Range
from dostk._density.levels import Levels
from dostk._density.thermodynamics import Spectrum
from dostk._runtime.parallel import Threads
from dostk._runtime.progress import Progress
from dostk._simd.arrays import LANES, Array
from dostk.networks._enumeration import MAX_PARTS, Enumeration, places_of
from dostk.networks._general.data import LOG_LOSS_ROUNDING, GeneralData
from dostk.networks._general.model import GeneralModel

ROW_UPDATES_PER_CHUNK = 2**19
N_LINES = 2**13


class GeneralEnumeration(Enumeration):
    """A Gray code runs through the last weights. The others count up over lanes and chunks."""

    def __init__(self, data: GeneralData, binning: Binning | None = None) -> None:
        self.model = GeneralModel(data).on(Levels.integers(data.n_train), np.zeros(0))
        self.values, self.n_weights = np.array(data.network.values, np.int32), self.model.n_sites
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
        self.doubt += 10 * LOG_LOSS_ROUNDING * layout.log_loss
        if binning is not None:
            # One more level takes what lies outside a user's edges.
            self.binning, self.n_levels = binning, len(binning.energies) + 1

    def energies(self, chunk: int) -> Array:
        """Return a chunk's energies, by step and lane."""
        start = self._weights(np.zeros(LANES, np.int64), chunk, np.arange(LANES))
        totals = np.empty((len(self.values) ** len(self.digits), LANES))
        walkers: Any = self.model.walkers(start.T.copy())
        walkers.enumerate(self.digits, totals)
        slope, intercept = self.model.energy_line()[2:]
        return np.maximum(intercept + slope * totals[:, : self.n_starts - LANES * chunk], 0)

    def span(self, threads: Threads, progress: Progress) -> Range:
        def ends(chunk: int) -> Array:
            energies = self.energies(chunk)
            return np.array([-energies.min(), energies.max()])

        n_parts = min(self.n_chunks, MAX_PARTS)
        found = np.max(self.gather(ends, np.maximum, n_parts, threads, progress), axis=0)
        return -float(found[0]) - self.doubt, float(found[1]) + self.doubt

    def spectrum(self, span: Range, threads: Threads, progress: Progress) -> Spectrum:
        """Return narrow lines with the number, mean and variance of their energies."""
        width = (span[1] - span[0] or 1.0) / (N_LINES - 1)

        def moments(chunk: int) -> Array:
            lines, rests = np.divmod(self.energies(chunk).ravel() - span[0], width)
            return np.array(
                [np.bincount(lines.astype(np.intp), rests**k, N_LINES) for k in range(3)]
            )

        sums = reduce(
            np.add, self.gather(moments, np.add, min(self.n_chunks, 16), threads, progress)
        )
        lines = np.flatnonzero(sums[0])
        counts = sums[0, lines]
        mean, square = sums[1:, lines] / counts
        lower, zeros = span[0] + width * lines, np.zeros(len(lines))
        return Spectrum(
            energies=lower + mean,
            entropy=np.log(counts),
            se=zeros,
            variances=np.where(square - mean**2 > 1e-9 * width**2, square - mean**2, 0),
            ends=np.array([lower, lower + width]),
            thin=zeros,
            rounding=LOG_LOSS_ROUNDING * self.model.layout.log_loss,
        )

    def visit(self, chunk: int) -> Array:
        return np.bincount(self._levels(chunk).ravel(), minlength=self.n_levels)

    def pick(self, chunk: int, levels: Array, ranks: Array) -> Array:
        steps, lanes = places_of(self._levels(chunk), levels, ranks)
        return self._weights(steps, chunk, lanes)

    def _levels(self, chunk: int) -> Array:
        energies, binning = self.energies(chunk), self.binning
        if binning.edges is None:
            return binning.levels.index(energies)
        levels, above = (binning.bin_of(energies + side * self.doubt) for side in (-1, 1))
        steps, lanes = np.nonzero(levels != above)
        if len(steps):
            exact = self.model.energy(self._weights(steps, chunk, lanes))
            levels[steps, lanes] = binning.bin_of(exact)
        return levels % self.n_levels

    def _weights(self, steps: Array, chunk: int, lanes: Array) -> Array:
        radix, n_digits = len(self.values), len(self.digits)
        slow = (LANES * chunk + lanes)[:, None] // radix ** np.arange(self.n_weights - n_digits)
        turns, places = np.divmod(steps[:, None] // radix ** np.arange(n_digits), radix)
        fast = np.where(turns % 2, radix - 1 - places, places)
        return self.values[np.hstack([slow % radix, fast[:, ::-1]])]
