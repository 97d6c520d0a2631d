"""Standard errors of couplings and fields, from the Fisher information under the fitted model."""

import numpy as np
from scipy import linalg

from dostk._binary.dependence import Dependence, blocks_of, dependence
from dostk._simd.arrays import Array, row_batches
from dostk.ising._data import Data
from dostk.ising._model import Terms, covariance, join, split
from dostk.ising._penalty import Penalty

# Up to here the whole Fisher matrix is inverted. Beyond, each spin's regression on the others is.
MOST_JOINT_SPINS = 64
MOST_SPINS = 500
ROWS_PER_PARAMETER = 50
LEAST_ROWS = 50_000
MOST_WORK, MOST_WORK_ON_ORDER = 10**12, 4 * 10**9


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


def seen_shares(fisher: Array, hidden: Array, penalty: Penalty, n_rows: int) -> tuple[Array, float]:
    """Return each parameter's variance with all values over that with the seen ones (Louis, 1982).

    Return also the least information left in any direction, over the noise of ``n_rows``.
    """
    lost, axes = linalg.eigh(hidden, _stiffened(fisher, penalty))
    noise = np.sqrt(len(fisher) / n_rows)
    shares = np.sum(axes**2, axis=1) / (axes**2 @ (1 / np.maximum(1 - lost, noise)))
    return _as_matrix(shares, len(penalty.means)), float((1 - lost.max()) / noise)


def _stiffened(fisher: Array, penalty: Penalty) -> Array:
    return fisher + penalty.curvature(len(fisher)) + 1e-10 * np.eye(len(fisher))


def _as_matrix(values: Array, n_spins: int) -> Array:
    upper, matrix = np.triu_indices(n_spins), np.zeros((n_spins, n_spins))
    matrix[upper] = matrix.T[upper] = values[: len(upper[0])]
    return matrix


def joint_variances(fisher: Array, penalty: Penalty) -> Array:
    """Return the variances of the parameters from one row of data, as a matrix like theirs."""
    factor = linalg.cholesky(_stiffened(fisher, penalty), lower=True)
    inverse = linalg.solve_triangular(factor, np.eye(len(fisher)), lower=True)
    return _as_matrix(np.sum(inverse**2, axis=0), len(penalty.means))


def spinwise_variances(model: Terms, bits: Array, penalty: Penalty) -> Array:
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
        others = np.arange(n) != spin
        field, pairs = np.where(others, penalty.means, 1), np.diag(others * penalty.firmness[spin])
        information += penalty.alpha * (np.outer(field, field) + pairs) + 1e-9 * np.eye(n)
        variances[spin] = np.linalg.inv(information).diagonal()
    return join((variances + variances.T) / 2, variances.diagonal())


def serial_dependence(data: Data, missing: Array | None) -> Dependence:
    """Return the factors on the parameters' variances that the order of the rows shows.

    A row's pull on the parameters is taken as in a Gaussian model. With z its whitened spins, that
    is z_i z_j on a coupling, and z_i (1 - sum over j ≠ i of z_j m_j) on a field.
    """
    n_rows, n = data.bits.shape
    blocks = blocks_of(min(n_rows, MOST_WORK_ON_ORDER // n**2))
    weights = np.ones(n_rows) if data.weights is None else data.weights
    is_tally = weights.max() > 1 and np.ptp(weights) > 0  # of patterns, in no order of time
    if is_tally or n > MOST_SPINS or not blocks:
        return Dependence(np.ones(()))
    means, upper = data.moments.matrix.diagonal().astype(np.float32), np.triu_indices(n, 1)
    precision = np.linalg.inv(covariance(data.moments.matrix) + 0.01 * np.eye(n)).astype(np.float32)
    sums, squares = [], np.zeros((n, n))
    for block in blocks:
        spins = 2 * data.bits[block].astype(np.float32) - 1 - means
        z = (spins if missing is None else spins * ~missing[block]) @ precision
        scale = np.sqrt(weights[block, None], dtype=np.float32)
        fields, z = scale**2 * z * (1 - (z @ means)[:, None] + z * means), scale * z
        z_squared = z * z
        sums.append(np.append((z.T @ z)[upper], fields.sum(axis=0)))
        squares += join(z_squared.T @ z_squared, np.sum(fields**2, axis=0))
    table, length = np.array(sums), blocks[0].stop
    variances = np.append(squares[upper], squares.diagonal()) / len(blocks)
    variances -= table.mean(axis=0, dtype=np.float64) ** 2 / length
    factors, singles = np.ones((n, n)), dependence(table[:, -n:], variances[-n:])
    pairs = dependence(table[:, :-n], variances[:-n])
    factors[upper] = factors.T[upper] = pairs.factors
    return Dependence(join(factors, singles.factors), singles.doubt or pairs.doubt)
