"""Draws of the missing spins of rows, given those that were seen."""

import math
from typing import NamedTuple, Self

import numpy as np
from scipy.special import logsumexp

from dostk._binary.modes import Mixture, have_forgotten
from dostk._runtime.parallel import Threads
from dostk._simd.arrays import Array, row_batches
from dostk._simd.streams import resample
from dostk.ising._chains import Chains
from dostk.ising._data import Data
from dostk.ising._model import Terms, log_weights

ROWS_FOR_MIXTURE = 1024
JUMPS_TO_FORGET, SWEEPS_TO_FORGET = 8, 10


class Imputations:
    """Two independent chains for each row. ``starts`` holds the first's rows and the second's."""

    def __init__(
        self, starts: list[Array], missing: Array, rng: np.random.Generator, threads: Threads
    ) -> None:
        self.missing, self.rng = missing, rng
        self.twins = [Chains(bits, rng, threads, clamped=~missing) for bits in starts]

    def bits(self) -> list[Array]:
        return [chains.bits()[: len(self.missing)] for chains in self.twins]

    def run(self, model: Terms, n_sweeps: int) -> None:
        for chains in self.twins:
            chains.run(model, n_sweeps)

    def forget(self, model: Terms) -> bool:
        """Run until the differences between twins are new, and say whether they came to be."""
        before = np.subtract(*self.bits(), dtype=np.float32)
        for _ in range(JUMPS_TO_FORGET):
            self.jump(model)
            self.run(model, SWEEPS_TO_FORGET)
            if have_forgotten(before, np.subtract(*self.bits(), dtype=np.float32)):
                return True
        return False

    def jump(self, model: Terms) -> None:
        """Offer each row new values from any mode, by a mixture that is fitted to the twins."""
        for own, chains in enumerate(self.twins):
            both = self.bits()
            shown = both[1 - own][self.rng.permutation(len(self.missing))[:ROWS_FOR_MIXTURE]]
            mixture, bits = Mixture.fit(shown, np.ones(len(shown)), self.rng), both[own]
            for rows in row_batches(len(bits), bits.shape[1] + len(mixture.logits)):
                old = bits[rows]
                new = mixture.redraw(old, self.missing[rows], self.rng)
                before, after = (
                    log_weights(model, each) - logsumexp(mixture.log_joint(each), axis=1)
                    for each in (old, new)
                )
                accepted = self.rng.standard_exponential(len(old)) > before - after
                old[accepted] = new[accepted]
            chains.set_bits(bits)


class Completions(NamedTuple):
    """Every completion of every distinct row, where those are few enough to weigh exactly."""

    bits: Array
    row: Array  # of each completion, in ascending order
    counts: Array  # of each distinct row

    @classmethod
    def of(cls, data: Data, missing: Array, most: int) -> Self | None:
        if missing.sum(axis=1).max() > math.log2(most):
            return None
        keys = np.ascontiguousarray(np.packbits(np.hstack([data.bits & ~missing, missing]), axis=1))
        _, first, which = np.unique(keys.view(f"V{keys.shape[1]}").ravel(), True, True)
        if (sizes := 2 ** missing[first].sum(axis=1)).sum() > most:
            return None
        row = np.repeat(np.arange(len(first)), sizes)
        free, numbers = missing[first][row], np.arange(len(row)) - (sizes.cumsum() - sizes)[row]
        filled = numbers[:, None] >> np.maximum(free.cumsum(axis=1) - 1, 0) & 1
        bits = np.where(free, filled > 0, data.bits[first][row])
        return cls(bits, row, np.bincount(which, data.weights))

    def weights(self, model: Terms) -> Array:
        """Return how often the model expects each completion."""
        logs, starts = log_weights(model, self.bits), np.flatnonzero(np.diff(self.row, prepend=-1))
        chances = np.exp(logs - np.maximum.reduceat(logs, starts)[self.row])
        return chances * (self.counts / np.bincount(self.row, chances))[self.row]

    def twins(self, model: Terms, n_rows: int, rng: np.random.Generator) -> list[Array]:
        """Return two independent completions of each of so many rows, drawn from the data."""
        rows, ends = resample(self.counts / self.counts.sum(), n_rows, rng), self.counts.cumsum()
        points = ends[rows] - self.counts[rows] * rng.random((2, n_rows))
        return list(self.bits[np.searchsorted(self.weights(model).cumsum()[:-1], points)])
