"""The rows that a model is fitted to: their weights, their moments, and the errors of those."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from dostk._simd.arrays import Array, row_batches
from dostk.ising._model import Terms, centred, covariance, join, moments_of, sampling_errors

# One score is noisier than an RMS of many, so it may be this much larger.
COLLECTIVE_SLACK = 1.5


def moments_with(bits: Array, weights: Array | None, synchrony: bool) -> Terms:
    """Return the means of a model's terms over rows."""
    n_rows, n_spins = bits.shape
    total = n_rows if weights is None else weights.sum()
    counts = np.bincount(bits.sum(axis=1), weights, n_spins + 1) if synchrony else np.zeros(0)
    if weights is None:
        return Terms(moments_of(bits), counts / total)
    matrix = np.zeros((n_spins, n_spins))
    for rows in row_batches(n_rows, n_spins):
        spins = 2.0 * bits[rows] - 1
        weighted = spins * weights[rows, None]
        matrix += join(weighted.T @ spins, weighted.sum(axis=0))
    return Terms(matrix / total, counts / total)


@dataclass(frozen=True, eq=False)
class Data:
    bits: Array
    weights: Array | None  # how often each row counts
    moments: Terms

    @classmethod
    def of(cls, bits: Array, weights: Array | None, synchrony: bool) -> Self:
        return cls(bits, weights, moments_with(bits, weights, synchrony))

    @property
    def n_samples(self) -> float:
        return len(self.bits) if self.weights is None else float(self.weights.sum())

    def some_rows(self, count: int, rng: np.random.Generator) -> Array:
        if self.weights is None:
            return self.bits[rng.permutation(len(self.bits))[:count]]
        return self.bits[rng.choice(len(self.bits), count, p=self.weights / self.weights.sum())]

    @cached_property
    def _errors(self) -> Terms:
        shares, n = self.moments.synchrony, self.n_samples
        # Something that never happened is uncertain by one event.
        return Terms(
            sampling_errors(self.moments.matrix, n), np.sqrt(shares * (1 - shares) / n + n**-2.0)
        )

    @cached_property
    def _widest(self) -> tuple[Array, float]:
        """The direction in which the rows vary most, and the sampling error of that variance."""
        direction = np.linalg.eigh(covariance(self.moments.matrix))[1][:, -1]
        batches = row_batches(*self.bits.shape)
        along = np.concatenate([2.0 * (self.bits[rows] @ direction) for rows in batches])
        squares = (along - np.average(along, weights=self.weights)) ** 2
        spread = np.average(
            (squares - np.average(squares, weights=self.weights)) ** 2, weights=self.weights
        )
        return direction, math.sqrt((spread + 1) / self.n_samples)

    def scores(self, gap: Terms) -> Terms:
        """Return a gap in the moments in units of their sampling errors."""
        matrix = centred(gap.matrix, self.moments.matrix.diagonal())
        return Terms(matrix / self._errors.matrix, gap.synchrony / self._errors.synchrony)

    def rms_of(self, gap: Terms) -> float:
        """Return the largest RMS z-score of a gap in the moments: of means, of all, or of P(K)."""
        scores, of_counts = (part**2 for part in self.scores(gap))
        seen = int(np.count_nonzero(self.moments.synchrony)) or 1
        return math.sqrt(max(scores.mean(), scores.diagonal().mean(), of_counts.sum() / seen))

    def lasting_rms(self, first: Terms, second: Terms) -> float:
        """Return the RMS z-score that two measurements of a gap share beyond their own noise."""
        a, b = self.scores(first).matrix, self.scores(second).matrix
        noise = np.mean((a - b) ** 2) / math.sqrt(2 * a.size)
        return math.sqrt(max(np.mean(a * b) - 3 * noise, 0))

    def size_of(self, gap: Terms) -> float:
        """Gaps that are each small can all point one way, so this holds the widest variance too."""
        (direction, error), means = self._widest, self.moments.matrix.diagonal()
        pairs = join(centred(gap.matrix, means), -2 * means * gap.matrix.diagonal())
        return max(self.rms_of(gap), abs(direction @ pairs @ direction) / error / COLLECTIVE_SLACK)
