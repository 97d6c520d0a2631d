"""A dense network of ±1 weights and sign units, in the 32-bit integers that its kernels use."""

import math
from collections.abc import Iterator

import numpy as np

from dostk._simd.arrays import Array
from dostk.networks._architecture import BATCH_ENTRIES, Architecture
from dostk.networks._quantize import quantize


def row_norm(n_features: int) -> float:
    """Return the norm of an integer row: as large as keeps every sum within ±2^29."""
    return 0.98 * 2**30 / (math.sqrt(n_features) + 1)


def to_integers(X: Array) -> tuple[Array, Array]:
    """Return integer rows with the signs of ``X``'s sums, and a common factor of each."""
    return quantize(np.ascontiguousarray(X, dtype=np.float64), row_norm(X.shape[1]))


def classes_of(
    architecture: Architecture, rows: Array, networks: Array
) -> Iterator[tuple[slice, slice, Array]]:
    """Yield (networks, rows, class indices of shape (networks, rows)) in bounded batches."""
    sizes = architecture.sizes
    n_rows = min(max(BATCH_ENTRIES // max(sizes), 1), len(rows))
    n_networks = max(BATCH_ENTRIES // max(n_rows * max(sizes[1:]), architecture.n_weights), 1)
    for row in range(0, len(rows), n_rows):
        # Sums stay below 2^31, so products in double precision are exact.
        inputs = rows[row : row + n_rows].T.astype(np.float64)
        for start in range(0, len(networks), n_networks):
            first, *upper = architecture.layers(networks[start : start + n_networks])
            sums = (first.reshape(-1, sizes[0]) @ inputs).reshape(*first.shape[:2], -1)
            for layer in upper:
                sums = layer @ np.where(sums > 0, np.float32(1), np.float32(-1))
            classes = sums.argmax(axis=1) if sizes[-1] > 1 else sums[:, 0] > 0
            yield slice(start, start + n_networks), slice(row, row + n_rows), classes
