"""The network: ±1 weights in, classes out, in the integer arithmetic that the kernels use."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np

from dostk._io.schema import stored
from dostk._simd.arrays import Array
from dostk.networks._architecture import Architecture
from dostk.networks._layers import Dense, Network
from dostk.networks._quantize import quantize

# Entries of the largest array that one batch of forward passes may make.
BATCH_ENTRIES = 2**22


def row_norm(n_features: int) -> float:
    """Return the norm of an integer row: as large as keeps every sum within ±2^29."""
    return 0.98 * 2**30 / (math.sqrt(n_features) + 1)


def to_integers(X: Array) -> tuple[Array, Array]:
    """Return integer rows with the signs of ``X``'s sums, and a common factor of each."""
    return quantize(np.ascontiguousarray(X, dtype=np.float64), row_norm(X.shape[1]))


@stored("SignNetwork", "sizes")
@dataclass(frozen=True)
class SignNetwork:
    """An architecture. Its weights are one flat vector: layer by layer, unit by unit."""

    sizes: tuple[int, ...]  # inputs, hidden widths, outputs (one for two classes)

    @classmethod
    def like(cls, general: Architecture) -> Self | None:
        """Return the same network, if it is of this kind."""
        hidden = general.network.layers
        dense = all(isinstance(layer, Dense) and layer.activation == "sign" for layer in hidden)
        if not dense or general.values != (-1, 1) or general.intercept or general.n_outputs == 2:
            return None
        return cls((general.n_features, *(layer.n_units for layer in hidden), general.n_outputs))

    @property
    def general(self) -> Architecture:
        hidden = Network([Dense(size, "sign") for size in self.sizes[1:-1]])
        return Architecture(hidden, self.sizes[0], self.sizes[-1], (-1, 1), 0.0)

    @property
    def n_weights(self) -> int:
        return sum(below * above for below, above in pairwise(self.sizes))

    @property
    def is_perceptron(self) -> bool:
        return self.sizes[1:] == (1,)

    def draw(self, rng: np.random.Generator, *shape: int) -> Array:
        """Return uniformly random weights, of shape ``(*shape, n_weights)``."""
        return 2 * rng.integers(2, size=(*shape, self.n_weights), dtype=np.int8) - 1

    def layers(self, weights: Array) -> Iterator[Array]:
        """Yield views of shape ``(..., n_above, n_below)``."""
        start = 0
        for below, above in pairwise(self.sizes):
            stop = start + below * above
            yield weights[..., start:stop].reshape(*weights.shape[:-1], above, below)
            start = stop

    def mirror(self, weights: Array) -> Array:
        """Return two-class networks with their output weights negated."""
        mirrored = weights.copy()
        mirrored[..., -self.sizes[-2] :] *= -1
        return mirrored

    def _predictions(self, rows: Array, networks: Array) -> Iterator[tuple[slice, slice, Array]]:
        """Yield (networks, rows, class indices of shape (networks, rows)) in bounded batches."""
        n_rows = min(max(BATCH_ENTRIES // max(self.sizes), 1), len(rows))
        n_networks = max(BATCH_ENTRIES // max(n_rows * max(self.sizes[1:]), self.n_weights), 1)
        for row in range(0, len(rows), n_rows):
            # Sums stay below 2^31, so products in double precision are exact.
            inputs = rows[row : row + n_rows].T.astype(np.float64)
            for start in range(0, len(networks), n_networks):
                first, *upper = self.layers(networks[start : start + n_networks])
                sums = (first.reshape(-1, self.sizes[0]) @ inputs).reshape(*first.shape[:2], -1)
                for layer in upper:
                    sums = layer @ np.where(sums > 0, np.float32(1), np.float32(-1))
                classes = sums.argmax(axis=1) if self.sizes[-1] > 1 else sums[:, 0] > 0
                yield slice(start, start + n_networks), slice(row, row + n_rows), classes

    def evaluate(
        self, rows: Array, networks: Array, labels: Array | None = None
    ) -> tuple[Array, Array]:
        """Return each network's errors, if there are labels, and each row's votes per class."""
        errors = np.zeros(len(networks), np.int64)
        votes = np.zeros((len(rows), max(self.sizes[-1], 2)), np.int64)
        for which, where, classes in self._predictions(rows, networks):
            if labels is not None:
                errors[which] += np.count_nonzero(classes != labels[where], axis=1)
            for label in range(votes.shape[1]):
                votes[where, label] += np.count_nonzero(classes == label, axis=0)
        return errors, votes
