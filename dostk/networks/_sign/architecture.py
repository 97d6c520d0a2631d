"""The network: ±1 weights in, classes out, in the integer arithmetic that the kernels use."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from dostk._io.schema import stored
from dostk._simd.arrays import Array
from dostk.networks._quantize import quantize

# Entries of the largest array that one batch of forward passes may make.
BATCH_ENTRIES = 2**22


def row_norm(n_features: int) -> float:
    """Return the norm of an integer row: as large as keeps every sum within ±2^29."""
    return 0.98 * 2**30 / (math.sqrt(n_features) + 1)


def to_integers(X: Array) -> tuple[Array, Array, Array]:
    """Return integer rows with the signs of ``X``'s sums, their factors, and which are exact."""
    return quantize(np.ascontiguousarray(X, dtype=np.float64), row_norm(X.shape[1]))


@stored("SignNetwork", "sizes")
@dataclass(frozen=True)
class SignNetwork:
    """An architecture. Its weights are one flat vector: layer by layer, unit by unit."""

    sizes: tuple[int, ...]  # inputs, hidden widths, outputs (one for two classes)

    @classmethod
    def of(cls, n_features: int, hidden: tuple[int, ...], n_classes: int) -> "SignNetwork":
        return cls((n_features, *hidden, 1 if n_classes == 2 else n_classes))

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

    def to_coefs(self, weights: Array) -> list[Array]:
        # Wide integers, so that a user's own products cannot overflow.
        return [layer.T.astype(np.int64) for layer in self.layers(weights)]

    def from_coefs(self, coefs: Any, name: str) -> Array:
        shapes = list(pairwise(self.sizes))
        if self.is_perceptron and isinstance(coefs, np.ndarray) and coefs.size == self.sizes[0]:
            coefs = [coefs.reshape(shapes[0])]
        given = [np.shape(layer) for layer in coefs] if np.iterable(coefs) else coefs
        if given != shapes:
            raise ValueError(f"{name} must be a list of matrices of shapes {shapes}, got {given}.")
        weights = np.concatenate([np.asarray(layer).T.ravel() for layer in coefs])
        if not np.isin(weights, (-1, 1)).all():
            raise ValueError(f"Every entry of {name} must be -1 or +1.")
        return weights.astype(np.int8)

    def pack(self, weights: Array) -> Array:
        return np.packbits(weights > 0, axis=1)

    def unpack(self, packed: Array) -> Array:
        return 2 * np.unpackbits(packed, axis=1, count=self.n_weights).view(np.int8) - 1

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
