"""What a pairwise model was not fitted to: the number of spins on, and triplets."""

from itertools import combinations
from math import comb
from typing import NamedTuple

import numpy as np

from dostk._simd.arrays import Array, row_batches

MOST_TRIPLETS = 300
# Errors come from the scatter of this many blocks of rows. Neighbours in time share a block.
N_BLOCKS = 32


class Measured(NamedTuple):
    values: Array
    se: Array


def choose_triplets(n_spins: int, rng: np.random.Generator) -> Array:
    if comb(n_spins, 3) <= MOST_TRIPLETS:
        return np.array(list(combinations(range(n_spins), 3)), int).reshape(-1, 3)
    return np.array([rng.choice(n_spins, 3, replace=False) for _ in range(MOST_TRIPLETS)])


def predictions(bits: Array, groups: Array, triplets: Array) -> tuple[Measured, Measured]:
    """Return P(K), and the connected correlations of triplets. ``groups`` are independent."""
    n_spins, means = bits.shape[1], (2 * bits.mean(axis=0) - 1).astype(np.float32)
    blocks = groups * min(N_BLOCKS, groups.max() + 1) // (groups.max() + 1)
    sizes, sums = np.bincount(blocks), np.zeros((blocks.max() + 1, n_spins + 1 + len(triplets)))
    for rows in row_batches(len(bits), sums.shape[1]):
        centred = 2 * bits[rows].astype(np.float32) - 1 - means
        products = (
            centred[:, triplets[:, 0]] * centred[:, triplets[:, 1]] * centred[:, triplets[:, 2]]
        )
        terms = np.hstack(
            [bits[rows].sum(axis=1, keepdims=True) == np.arange(n_spins + 1), products]
        )
        sums += (blocks[rows] == np.arange(len(sizes))[:, None]).astype(np.float32) @ terms
    values = sums.sum(axis=0) / len(bits)
    scatter = np.sum((sums - sizes[:, None] * values) ** 2, axis=0)
    se = np.sqrt(scatter * len(sizes) / max(len(sizes) - 1, 1)) / len(bits)
    parts = slice(n_spins + 1), slice(n_spins + 1, None)
    return Measured(values[parts[0]], se[parts[0]]), Measured(values[parts[1]], se[parts[1]])
