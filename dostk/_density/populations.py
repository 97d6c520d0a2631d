"""What independent populations of annealed chains say together, and when that has no error bar.

Each population estimates a level's probability without bias, but its logarithm scatters. If that
scatter is wide, the mean rests on rare heavy values that the run has probably not seen. It then
comes out low, and the populations at hand understate its error.
"""

from typing import NamedTuple

import numpy as np
from scipy.ndimage import median_filter

from dostk._density.jackknife import jackknife, leave_one_out, scale_deviations
from dostk._density.log_arrays import log_sum
from dostk._simd.arrays import Array

# The widest standard deviation of the logarithms, in nats, that an error bar can describe.
MOST_SPREAD = 2.0
# A population this far below the median adds nothing, and how far does not matter.
NEGLIGIBLE = 2 * MOST_SPREAD
# The jackknife's corrections fall short on wide spreads. In simulations with normal logs, this
# times the variance of the estimate makes up for that.
UNSEEN_BIAS = 1 / 3
# Errors from so few populations have long tails, and a run stops when they happen to be small.
MARGIN = 1.12
# No error is less than this part of the median over so many levels around it.
N_AROUND, LEAST_OF_AROUND = 7, 0.9


class Consensus(NamedTuple):
    log_probability: Array  # by level, as are the next two
    se: Array  # inf where the spread is too wide
    spread: Array
    deviations: Array  # as in a Measurement


@np.errstate(invalid="ignore")
def spread_of(log_estimates: Array) -> Array:
    """Return each row's standard deviation; inf if half of the populations saw nothing."""
    floor = np.median(log_estimates, axis=1, keepdims=True) - NEGLIGIBLE
    spread = np.maximum(log_estimates, floor).std(axis=1, ddof=1)
    return np.where(floor[:, 0] > -np.inf, spread, np.inf)


def steadied(se: Array) -> Array:
    """Raise an error that is well below those of the levels around it."""
    se, known = se.copy(), np.isfinite(se)
    around = median_filter(se[known], N_AROUND, mode="nearest")
    se[known] = np.maximum(se[known], LEAST_OF_AROUND * around)
    return se


def variance_if_normal(spread: Array, n: int) -> Array:
    """Return that of the mean of ``n`` normal logarithms plus half their variance."""
    return (spread**2 / n + spread**4 / (2 * (n - 1))) * (n - 1) / (n - 3)


@np.errstate(divide="ignore", invalid="ignore", over="ignore")
def consensus(log_estimates: Array, normalise: bool, variances: Array | float = 0.0) -> Consensus:
    """``log_estimates`` is by level and population. To ``normalise``, they must cover the bulk.

    A few populations can agree by luck. So they are taken to scatter by at least the ``variances``
    that they gathered on the way, which rest on many more numbers.
    """
    n, tops = log_estimates.shape[1], log_estimates.max(axis=1, keepdims=True)
    found = tops[:, 0] > -np.inf
    sums = leave_one_out(np.exp(log_estimates - np.where(found[:, None], tops, 0)))
    log_means = np.log(sums / np.r_[n, np.full(n, n - 1)]) + tops
    if normalise:
        log_means -= log_sum(log_means, axis=0)
    log_probability, se = jackknife(log_means)

    spread = spread_of(log_estimates)
    # The jackknife is small just when the heavy values were missed. Work is nearly normal, so the
    # log of the mean is also the mean of the logs plus half their variance, whose error rests on
    # the lower tail too. The average of both variances is steadier than either.
    shape = spread_of(log_estimates - log_sum(log_estimates, axis=0)) if normalise else spread
    if_normal, reliable = variance_if_normal(shape, n), spread <= MOST_SPREAD
    least = variance_if_normal(np.minimum(np.sqrt(variances), MOST_SPREAD), n)
    se = MARGIN * np.sqrt(np.maximum((se**2 + if_normal) / 2, least))
    se = steadied(np.where(reliable, se, np.inf))
    log_probability = np.where(reliable, log_probability + UNSEEN_BIAS * if_normal, log_means[:, 0])
    if normalise:
        log_probability -= log_sum(log_probability)
    deviations = scale_deviations(log_means, np.where(reliable, se, 0))
    return Consensus(log_probability, se, spread, deviations)
