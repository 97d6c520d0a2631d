"""Expectation propagation for a perceptron, at one inverse temperature.

``Z(beta)`` sums, over all weights, a product over rows of 1 for a success and ``exp(-beta * cost)``
for an error. Each weight's values and each row's step are replaced by a Gaussian site. An update
takes a site out, puts the true factor in, and fits the site to the mean and variance that result.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import log_ndtr, logsumexp

from dostk._simd.arrays import Array
from dostk.theory._gaussian import Gaussian, Sites

# The P × P form divides by the weights' precisions, and the N × N form subtracts them. In units of
# the prior's variance, these bounds keep either within single precision.
LEAST_PRECISION = 0.02
LEAST_VARIANCE = 1e-3


@dataclass(frozen=True, eq=False)
class Perceptron:
    """A row is classified correctly where ``rows @ weights > thresholds``."""

    rows: Array  # of unit norm, times their labels
    thresholds: Array
    costs: Array  # of an error in each row
    values: Array  # that a weight can take; none for a standard normal one

    @cached_property
    def prior(self) -> tuple[float, float]:
        """The mean and the variance of a weight."""
        return (self.values.mean(), self.values.var()) if len(self.values) else (0.0, 1.0)

    @property
    def is_symmetric(self) -> bool:
        return np.array_equal(self.values, -self.values[::-1]) and not self.thresholds.any()

    def first_sites(self) -> Sites:
        (mean, variance), (n_rows, n_weights) = self.prior, self.rows.shape
        ones, zeros = np.ones(n_weights), np.zeros(n_rows)
        return Sites(ones / variance, ones * mean / variance, zeros, zeros)


class Step(NamedTuple):
    log_partition: float
    energy: float  # the mean cost of the unwanted outcomes: errors, or for beta < 0 successes
    residual: float  # the RMS mismatch of the moments, in standard deviations
    means: Array
    matched: Sites  # the sites that would remove the mismatch


def propagate(perceptron: Perceptron, sites: Sites, beta: float) -> Step:
    """Update all sites at once. For beta < 0, ``log_partition`` lacks ``-beta * all costs``."""
    gaussian, prior_variance = Gaussian(perceptron.rows, sites), perceptron.prior[1]

    precisions, shifts = gaussian.cavity_precisions, gaussian.cavity_shifts
    log_weights, means, variances = _tilt_weights(perceptron.values, precisions, shifts)
    variances = np.maximum(variances, LEAST_VARIANCE * prior_variance)
    d = 1 / variances - precisions
    d[np.abs(d) < LEAST_PRECISION / prior_variance] = LEAST_PRECISION / prior_variance
    r = means * (precisions + d) - shifts

    side, centres, spreads = np.copysign(1, beta), gaussian.cavity_means, gaussian.cavity_variances
    gaps, penalties = side * (centres - perceptron.thresholds), abs(beta) * perceptron.costs
    z = gaps / np.sqrt(spreads)
    failing = log_ndtr(-z) - penalties
    log_rows = np.logaddexp(log_ndtr(z), failing)
    slopes = -np.expm1(-penalties) * np.exp(-(z**2) / 2 - log_rows) / np.sqrt(2 * np.pi * spreads)
    shrinking = np.maximum(1 - slopes * (spreads * slopes + gaps), 1e-6)
    row_means, e = centres + side * spreads * slopes, (1 / shrinking - 1) / spreads
    s = side * slopes + e * row_means

    of_weights = log_weights - (np.log(gaussian.variances) + gaussian.means * shifts) / 2
    of_rows = log_rows + (np.log(spreads / gaussian.row_variances) - centres * gaussian.forces) / 2
    mismatches = [
        (means - gaussian.means) / np.sqrt(prior_variance),
        (1 / (precisions + d) - gaussian.variances) / prior_variance,
        (row_means - gaussian.row_means) / np.sqrt(spreads),
        shrinking - gaussian.row_variances / spreads,
    ]
    return Step(
        log_partition=float(of_weights.sum() + of_rows.sum() - gaussian.log_determinant / 2),
        energy=float(perceptron.costs @ np.exp(failing - log_rows)),
        residual=float(np.sqrt(np.mean(np.concatenate(mismatches) ** 2))),
        means=means,
        matched=Sites(d, r, e, s),
    )


def _tilt_weights(values: Array, precisions: Array, shifts: Array) -> tuple[Array, Array, Array]:
    """Return the log normaliser, mean and variance of each weight's prior times its cavity."""
    if not len(values):
        variances = 1 / (1 + precisions)
        return (np.log(variances) + shifts**2 * variances) / 2, shifts * variances, variances
    exponents = shifts[:, None] * values - precisions[:, None] * values**2 / 2
    log_totals = logsumexp(exponents, axis=1)
    shares = np.exp(exponents - log_totals[:, None])
    means = shares @ values
    return log_totals, means, np.sum(shares * (values - means[:, None]) ** 2, axis=1)


def blend(perceptron: Perceptron, old: Sites, new: Sites, share: float) -> Sites:
    """Go this share of the way from one set of sites to another; above 1, beyond it."""
    d, r, e, s = (a + share * (b - a) for a, b in zip(old, new, strict=True))
    least = LEAST_PRECISION / perceptron.prior[1]
    return Sites(np.where(np.abs(d) < least, least, d), r, e, s)
