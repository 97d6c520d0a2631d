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


def n_rows_for_hidden(n_spins: int) -> list[int]:
    """A small difference of two Fisher matrices takes a second try, where more rows are cheap."""
    if n_spins > MOST_JOINT_SPINS:
        return [2**12]
    first, most = n_rows_needed(n_spins, True), min(MOST_WORK // n_spins**4, 2**18)
    return [first, most] if most > 2 * first else [first]


def _terms(model: Terms, bits: Array) -> Array:
    """Return each row's terms: the upper triangle's, and then the synchrony's."""
    first, second = np.triu_indices(bits.shape[1])
    spins = np.pad(2 * bits.astype(np.float32) - 1, ((0, 0), (0, 1)), constant_values=1)
    pairs = spins[:, first] * spins[:, np.where(first == second, -1, second)]
    return np.hstack([pairs, bits.sum(axis=1, keepdims=True) == np.arange(len(model.synchrony))])


def sampled_fisher(model: Terms, bits: Array) -> Array:
    """Return the covariance of the terms."""
    size = _terms(model, bits[:1]).size
    products, sums, shift = np.zeros((size, size)), np.zeros(size), None
    for rows in row_batches(len(bits), size, 2**22):
        terms = _terms(model, bits[rows])
        # Whole numbers near the means keep the sums exact.
        shift = np.rint(terms.mean(axis=0)) if shift is None else shift
        terms -= shift
        products += terms.T @ terms
        sums += terms.sum(axis=0)
    # The inverse of a sample's covariance is too large by this factor's inverse.
    correction = len(bits) / (len(bits) - size - 2)
    return (products / len(bits) - np.outer(sums, sums) / len(bits) ** 2) * correction


def hidden_fisher(model: Terms, first: Array, second: Array) -> Array:
    """Sum the terms' covariance given what was seen, from two completions of each row."""
    size = _terms(model, first[:1]).size
    total = np.zeros((size, size))
    for rows in row_batches(len(first), size, 2**22):
        gaps = _terms(model, first[rows]) - _terms(model, second[rows])
        total += gaps.T @ gaps / 2
    return total


def seen_shares(
    fisher: Array, hidden: Array, n_spins: int, alpha: float, n_rows: int
) -> tuple[Array, float]:
    """Return each parameter's variance with all values over that with the seen ones (Louis, 1982).

    Return also the least information left in any direction, over the noise of ``n_rows``.
    """
    lost, axes = linalg.eigh(hidden, fisher + (alpha + 1e-10) * np.eye(len(fisher)))
    noise = np.sqrt(len(fisher) / n_rows)
    shares = np.sum(axes**2, axis=1) / (axes**2 @ (1 / np.maximum(1 - lost, noise)))
    return _as_matrix(shares, n_spins), float((1 - lost.max()) / noise)


def _as_matrix(values: Array, n_spins: int) -> Array:
    upper, matrix = np.triu_indices(n_spins), np.zeros((n_spins, n_spins))
    matrix[upper] = matrix.T[upper] = values[: len(upper[0])]
    return matrix


def joint_variances(fisher: Array, n_spins: int, alpha: float) -> Array:
    """Return the variances of the parameters from one row of data, as a matrix like theirs."""
    factor = linalg.cholesky(fisher + (alpha + 1e-10) * np.eye(len(fisher)), lower=True)
    inverse = linalg.solve_triangular(factor, np.eye(len(fisher)), lower=True)
    return _as_matrix(np.sum(inverse**2, axis=0), n_spins)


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
