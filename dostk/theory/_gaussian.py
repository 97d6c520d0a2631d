"""The Gaussian that expectation propagation puts in place of a perceptron's weights.

Its precision is ``diag(d) + A.T @ diag(e) @ A``, for the rows A. Any of the sites' precisions d and
e may be negative. The work is done in the smaller of the N × N and the P × P form, and in blocks,
between which Ctrl-C is heard.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import get_lapack_funcs

from dostk._simd.arrays import Array, row_batches

BLOCK_ENTRIES = 2**23


class Sites(NamedTuple):
    """Each factor's stand-in is ``exp(shift * x - precision * x**2 / 2)``."""

    weight_precisions: Array
    weight_shifts: Array
    row_precisions: Array
    row_shifts: Array


class Gaussian:
    """Raises LinAlgError unless the sites make a proper Gaussian."""

    def __init__(self, rows: Array, sites: Sites) -> None:
        self.rows, self.sites, self.by_rows = rows, sites, rows.shape[0] < rows.shape[1]
        d, r, e, s = sites
        if self.by_rows:
            # With K = A D^-1 A^T and C = (1 + K E)^-1, the rows' sums have the covariance C K.
            gram = _gram(rows.T, 1 / d)
            self.inverse, sign, log_determinant = _invert(gram * self._cast(e), 1.0)
            self.log_determinant = log_determinant + np.log(np.abs(d)).sum()
            sign *= np.prod(np.sign(d))
            row_variances = np.einsum("ij,ij->i", self.inverse, gram).astype(np.float64)
            kept = self.inverse.diagonal().astype(np.float64)
            self.forces = self._times(self.inverse.T, s - e * self._times(rows, r / d))
            pulls = self._times(rows.T, self.forces)
            self.means = (r + pulls) / d
            taken = _diagonal(rows.T, self.inverse * self._cast(e)[:, None])
            self.variances = (1 - taken / d) / d
            self.cavity_precisions = taken / (1 - taken / d)
        else:
            self.inverse, sign, self.log_determinant = _invert(_gram(rows, e), d)
            self.means = self._times(self.inverse, r + self._times(rows.T, s))
            self.variances = self.inverse.diagonal().astype(np.float64)
            self.cavity_precisions = 1 / self.variances - d
            row_variances = _diagonal(rows, self.inverse)
            kept = 1 - e * row_variances
            self.forces = s - e * self._times(rows, self.means)
            pulls = self._times(rows.T, self.forces)
        if not (sign > 0 and min(self.variances.min(), row_variances.min(), kept.min()) > 0):
            raise np.linalg.LinAlgError("The sites do not make a Gaussian.")
        # A cavity is a marginal with its own site taken out.
        self.cavity_shifts = self.cavity_precisions * self.means + pulls
        self.row_means, self.row_variances = self._times(rows, self.means), row_variances
        self.cavity_variances = row_variances / kept
        self.cavity_means = self.row_means - self.cavity_variances * self.forces

    def variances_along(self, new: Array) -> Array:
        """Return the variance of each new row's sum."""
        if not self.by_rows:
            return _diagonal(self._cast(new), self.inverse)
        scaled = new / self.sites.weight_precisions
        middle = self.inverse * self._cast(self.sites.row_precisions)[:, None]
        return np.sum(new * scaled, axis=1) - _diagonal(self._cast(scaled) @ self.rows.T, middle)

    def _cast(self, values: Array) -> Array:
        return values.astype(self.rows.dtype, copy=False)

    def _times(self, matrix: Array, vector: Array) -> Array:
        return (matrix @ self._cast(vector)).astype(np.float64)


def _gram(vectors: Array, factors: Array) -> Array:
    """Return ``vectors.T @ diag(factors) @ vectors``. Symmetric products cost half."""
    total = np.zeros((vectors.shape[1],) * 2, vectors.dtype)
    for combine, sign in ((np.add, 1), (np.subtract, -1)):
        chosen = np.flatnonzero(sign * factors > 0)
        for batch in row_batches(len(chosen), vectors.shape[1], BLOCK_ENTRIES):
            roots = np.sqrt(np.abs(factors[chosen[batch], None])).astype(vectors.dtype)
            block = vectors[chosen[batch]] * roots
            combine(total, block.T @ block, out=total)
    return total


def _diagonal(vectors: Array, matrix: Array) -> Array:
    """Return the diagonal of ``vectors @ matrix @ vectors.T``."""
    blocks = (vectors[batch] for batch in row_batches(len(vectors), len(matrix), BLOCK_ENTRIES))
    parts = [np.einsum("ij,ij->i", block @ matrix, block) for block in blocks]
    return np.concatenate(parts, dtype=np.float64)


def _invert(matrix: Array, diagonal: Array | float) -> tuple[Array, float, float]:
    """Add to the diagonal in place; return the inverse, and the determinant's sign and log."""
    matrix[np.diag_indices(len(matrix))] += diagonal
    factor, invert = get_lapack_funcs(("getrf", "getri"), (matrix,))
    lu, pivots, singular = factor(matrix.T, overwrite_a=True)
    pivot_values = lu.diagonal().astype(np.float64)
    if singular or not np.isfinite(pivot_values).all():
        raise np.linalg.LinAlgError("The sites do not make a Gaussian.")
    sign = np.prod(np.sign(pivot_values)) * (-1) ** np.count_nonzero(pivots != np.arange(len(lu)))
    inverse = invert(lu, pivots, lwork=256 * len(lu), overwrite_lu=True)[0].T
    return inverse, float(sign), float(np.log(np.abs(pivot_values)).sum())
