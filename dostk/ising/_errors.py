"""Standard errors of couplings and fields, from the Fisher information under the fitted model."""

import numpy as np
from scipy import linalg

from dostk._simd.arrays import Array, row_batches
from dostk.ising._model import Terms, join, split

# Up to here the whole Fisher matrix is inverted. Beyond, each spin's regression on the others is.
MOST_JOINT_SPINS = 64
MOST_SPINS = 500
ROWS_PER_PARAMETER = 50
LEAST_ROWS = 50_000
MOST_WORK = 10**12


def n_rows_needed(n_spins: int, joint: bool) -> int:
    if joint:
        return max(ROWS_PER_PARAMETER * n_spins * (n_spins + 1) // 2, LEAST_ROWS)
    return max(min(LEAST_ROWS, MOST_WORK // n_spins**3), 10 * n_spins)


def sampled_fisher(model: Terms, bits: Array) -> Array:
    """Return the covariance of the terms: the upper triangle's, and then the synchrony's."""
    first, second = np.triu_indices(bits.shape[1])
    second, counts = np.where(first == second, -1, second), np.arange(len(model.synchrony))
    size = len(first) + len(counts)
    products, sums, shift = np.zeros((size, size)), np.zeros(size), None
    for rows in row_batches(len(bits), size, 2**22):
        spins = np.pad(2 * bits[rows].astype(np.float32) - 1, ((0, 0), (0, 1)), constant_values=1)
        terms = spins[:, first] * spins[:, second]
        terms = np.hstack([terms, bits[rows].sum(axis=1, keepdims=True) == counts])
        # Whole numbers near the means keep the sums exact.
        shift = np.rint(terms.mean(axis=0)) if shift is None else shift
        terms -= shift
        products += terms.T @ terms
        sums += terms.sum(axis=0)
    # The inverse of a sample's covariance is too large by this factor's inverse.
    correction = len(bits) / (len(bits) - size - 2)
    return (products / len(bits) - np.outer(sums, sums) / len(bits) ** 2) * correction


def joint_variances(fisher: Array, n_spins: int, alpha: float) -> Array:
    """Return the variances of the parameters from one row of data, as a matrix like theirs."""
    factor = linalg.cholesky(fisher + (alpha + 1e-10) * np.eye(len(fisher)), lower=True)
    inverse = linalg.solve_triangular(factor, np.eye(len(fisher)), lower=True)
    upper, matrix = np.triu_indices(n_spins), np.zeros((n_spins, n_spins))
    matrix[upper] = matrix.T[upper] = np.sum(inverse**2, axis=0)[: len(upper[0])]
    return matrix


def spinwise_variances(model: Terms, bits: Array, alpha: float) -> Array:
    """The same from each spin's regression. A coupling has two, whose errors nearly coincide."""
    spins, (couplings, fields) = 2 * bits.astype(np.float32) - 1, split(model.matrix)
    local, n = spins @ couplings + fields, len(fields)
    if len(model.synchrony):
        local += np.diff(model.synchrony)[bits.sum(axis=1, keepdims=True) - bits] / 2
    roots, variances = np.sqrt(1 - np.tanh(local) ** 2).astype(np.float32), np.empty((n, n))
    for spin in range(n):
        inputs = spins * roots[:, spin, None]
        inputs[:, spin] = roots[:, spin]
        information = (inputs.T @ inputs).astype(np.float64) / (len(bits) - n - 2)
        variances[spin] = np.linalg.inv(information + (alpha + 1e-6) * np.eye(n)).diagonal()
    return join((variances + variances.T) / 2, variances.diagonal())
