"""An Ising model's parameters and moments.

Both are symmetric matrices with the single-spin terms on the diagonal: fields and couplings, or
means and pair products. The gradient of the log-likelihood is then a difference of two matrices.
The K-pairwise model adds a term V(K) for each number K of spins that are on, whose mean is P(K).
"""

from typing import NamedTuple

import numpy as np

from dostk._binary.products import steady_product
from dostk._simd.arrays import Array, round_up, row_batches
from dostk._simd.dispatch import load_kernels

kernels = load_kernels("ising._kernels")


class Terms(NamedTuple):
    """A number for each term of a model: its parameters, their means, or a step in either."""

    matrix: Array
    synchrony: Array  # by the number of spins that are on; empty for a plain pairwise model

    def plus(self, other: "Terms", factor: float = 1.0) -> "Terms":
        return Terms(self.matrix + factor * other.matrix, self.synchrony + factor * other.synchrony)

    def times(self, factor: float) -> "Terms":
        return Terms(factor * self.matrix, factor * self.synchrony)

    def inner(self, other: "Terms") -> float:
        return inner(self.matrix, other.matrix) + float(self.synchrony @ other.synchrony)


def split(matrix: Array) -> tuple[Array, Array]:
    """Return the pair terms, with a zero diagonal, and the single-spin terms."""
    singles = matrix.diagonal().copy()
    return matrix - np.diag(singles), singles


def join(pairs: Array, singles: Array) -> Array:
    matrix = pairs.copy()
    np.fill_diagonal(matrix, singles)
    return matrix


def inner(a: Array, b: Array) -> float:
    """Return the scalar product in which each pair counts once."""
    return float(np.sum(a * b) + np.sum(a.diagonal() * b.diagonal())) / 2


def log_weights(model: Terms, bits: Array) -> Array:
    """Return ``sum_{i<j} J_ij s_i s_j + h . s + V(K)`` for each row."""
    couplings, fields = split(model.matrix)
    result = np.empty(len(bits))
    for rows in row_batches(*bits.shape):
        spins = 2.0 * bits[rows] - 1
        result[rows] = np.sum(spins * (steady_product(spins, couplings) / 2 + fields), axis=1)
    return result + model.synchrony[bits.sum(axis=1)] if len(model.synchrony) else result


def add_pair_counts(counts: Array, packed: Array) -> None:
    """``packed`` has one row of bits per spin, of any integer type."""
    raw = np.ascontiguousarray(packed).reshape(len(packed), -1).view(np.uint8)
    if raw.shape[1] % 8:
        raw = np.pad(raw, ((0, 0), (0, round_up(raw.shape[1], 8) - raw.shape[1])))
    kernels.count_pairs(raw.view(np.uint64), counts)


def moments_from_counts(counts: Array, n_samples: int) -> Array:
    both, on = counts / n_samples, counts.diagonal() / n_samples
    return join(4 * both - 2 * (on + on[:, None]) + 1, 2 * on - 1)


def moments_of(bits: Array) -> Array:
    counts = np.zeros((bits.shape[1], bits.shape[1]), np.int64)
    for rows in row_batches(len(bits), bits.shape[1], 2**22):
        add_pair_counts(counts, np.packbits(bits[rows].T, axis=1))
    return moments_from_counts(counts, len(bits))


def covariance(moments: Array) -> Array:
    means = moments.diagonal()
    return join(moments, np.ones(len(means))) - np.outer(means, means)


def centred(gradient: Array, means: Array) -> Array:
    """Turn a difference of moments into one of products of ``s - means``."""
    cross = np.outer(means, gradient.diagonal())
    return join(gradient - cross - cross.T, gradient.diagonal())


def uncentred(step: Array, means: Array) -> Array:
    """Turn parameters for ``s - means`` into parameters for ``s``; the adjoint of ``centred``."""
    couplings, fields = split(step)
    return join(couplings, fields - couplings @ means)


def sampling_errors(moments: Array, n_samples: float) -> Array:
    """Return the standard errors of the data's means and centred pair products.

    Centred products have the smaller errors, which matters for units that are rarely on.
    """
    means, connected = moments.diagonal(), covariance(moments)
    variances = connected.diagonal()
    squares = np.outer(variances, variances) + 4 * np.outer(means, means) * connected
    spread = np.maximum(join(squares - connected**2, variances), 0)
    # Something that never happened is uncertain by one event.
    return np.asarray(np.sqrt(spread / n_samples + (4 / n_samples) ** 2))
