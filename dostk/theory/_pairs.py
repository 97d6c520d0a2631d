"""How far expectation propagation is off, from the correlations that it leaves out.

It puts each row's true factor back in alone. Putting back those of two rows at once gives the next
term of an expansion of the true ln Z (Opper, Paquet and Winther 2013). That term is small unless
the two rows are close, so each row is paired with its nearest.
"""

import numpy as np
from scipy.special import ndtr, owens_t

from dostk._simd.arrays import Array, row_batches
from dostk.theory._gaussian import Gaussian, Sites
from dostk.theory._propagation import Perceptron

# The multiplications and the cosines that the search may take. Beyond, a sample of rows stands in.
SEARCH_WORK, MOST_COSINES, LEAST_SAMPLE = 2 * 10**10, 5 * 10**7, 300
LEAST_COSINE = 0.3


def missed_log_partition(
    perceptron: Perceptron, pairs: tuple[Array, ...], sites: Sites, beta: float
) -> float:
    """Return the true ln Z less the approximate one at this fixed point, roughly."""
    first, second, weights = pairs
    if not len(first) or not beta:
        return 0.0
    gaussian, both = Gaussian(perceptron.rows, sites), np.array([first, second])
    variances = gaussian.row_variances[both]
    sums = perceptron.rows[first] + perceptron.rows[second]
    covariance = (gaussian.variances_along(sums.astype(np.float64)) - variances.sum(axis=0)) / 2
    limit = (1 - 1e-7) * np.sqrt(variances.prod(axis=0))
    covariance = np.clip(covariance, -limit, limit)

    factors = sites.row_precisions[both], sites.row_shifts[both]
    means, floors = gaussian.row_means[both], np.exp(-abs(beta) * perceptron.costs[both])
    rest = means, *factors, floors, perceptron.thresholds[both], np.copysign(1, beta)
    with np.errstate(all="ignore"):
        terms = _log_gain(variances, covariance, *rest) - _log_gain(
            variances, 0 * covariance, *rest
        )
    # Where two sites cannot both be taken out, the Gaussian leans on them wholly: a nat at least.
    return float(weights @ np.clip(np.nan_to_num(terms, nan=1.0), -30, 30))


def nearest_pairs(rows: Array) -> tuple[Array, Array, Array]:
    """Return rows, their nearest others, and how many pairs each stands for."""
    count = max(min(SEARCH_WORK // rows.size, MOST_COSINES // len(rows)), LEAST_SAMPLE)
    chosen = np.random.default_rng(0).permutation(len(rows))[:count]

    def nearest(some: Array) -> tuple[Array, Array]:
        others, cosines = np.zeros(len(some), np.intp), np.zeros(len(some))
        for batch in row_batches(len(some), len(rows), 2**23):
            table = np.abs(rows[some[batch]] @ rows.T)
            table[np.arange(len(table)), some[batch]] = 0
            others[batch], cosines[batch] = table.argmax(axis=1), table.max(axis=1)
        return others, cosines

    others, cosines = nearest(chosen)
    first, second = chosen[cosines > LEAST_COSINE], others[cosines > LEAST_COSINE]
    mutual = nearest(second)[0] == first
    return first, second, np.where(mutual, 0.5, 1.0) * len(rows) / len(chosen)


def _log_gain(
    variances: Array,
    covariance: Array,
    means: Array,
    precisions: Array,
    shifts: Array,
    floors: Array,
    thresholds: Array,
    side: float,
) -> Array:
    """Return ln of the Gaussian's mean of two true factors over their sites. Arrays are (2, n)."""
    determinant = variances.prod(axis=0) - covariance**2
    diagonal, off = variances[::-1] / determinant, -covariance / determinant
    pulls = diagonal * means + off * means[::-1]
    # The cavity is the pair's Gaussian without both sites.
    own, left = diagonal - precisions, pulls - shifts
    cavity = own.prod(axis=0) - off**2
    centres = (own[::-1] * left - off * left[::-1]) / cavity
    z = side * (centres - thresholds) / np.sqrt(own[::-1] / cavity)
    right, together = ndtr(z), _both_positive(z, -off / np.sqrt(own.prod(axis=0)))
    rises = 1 - floors
    mean = floors.prod(0) + np.sum(rises * right * floors[::-1], 0) + rises.prod(0) * together
    exponent = np.sum(left * centres - pulls * means, axis=0) / 2
    return np.log(np.maximum(mean, 1e-300)) + exponent - np.log(cavity * determinant) / 2


def _both_positive(z: Array, correlation: Array) -> Array:
    """Return the chance that two normal numbers with these means are positive (Owen 1956)."""
    z = np.where(np.abs(z) < 1e-9, 1e-9, z)
    slopes = (z[::-1] / z - correlation) / np.sqrt(1 - correlation**2)
    return np.sum(ndtr(z) / 2 - owens_t(z, slopes), axis=0) - (z.prod(axis=0) < 0) / 2
