"""From ln Z at some temperatures to the entropy of every level.

The saddle point, ``S(E) = ln Z + beta E - ln(2 pi Var E) / 2``, takes the energy at each
temperature to be normal. It is mended where that fails:

* The ends are ln Z at zero temperature.
* Near them, and for uneven costs, the energy is discrete. The saddle point's error is known exactly
  for independent rows, and is taken off.
* The bulk can have two peaks, but there random networks can simply be counted.
"""

import numpy as np
from scipy.integrate import cumulative_trapezoid
from scipy.interpolate import CubicSpline, PchipInterpolator
from scipy.ndimage import gaussian_filter1d
from scipy.special import expit, logit

from dostk._simd.arrays import Array

POINTS_BETWEEN_TEMPERATURES = 24
COUNTING_WORK = 10**8
# Random networks outweigh the saddle point where they fill a window with more than this many.
EVEN_COUNT = 8.0


def saddle_point(points: Array, total: float, energies: Array) -> Array:
    """Interpolate rows of (beta, ln Z, mean energy), in ascending order; NaN beyond their reach."""
    betas, log_partitions, means = points.T
    shares = np.linspace(0, len(betas) - 1, POINTS_BETWEEN_TEMPERATURES * (len(betas) - 1) + 1)
    fine = np.interp(shares, np.arange(len(betas)), betas)
    odds = CubicSpline(betas, logit(means / total))
    if odds(fine, 1).max() >= 0:
        odds = PchipInterpolator(betas, logit(means / total))
    mean = total * expit(odds(fine))
    variance = np.maximum(-odds(fine, 1), 1e-12) * mean * (1 - mean / total)
    integral = -cumulative_trapezoid(mean, fine, initial=0)
    rest = log_partitions - integral[::POINTS_BETWEEN_TEMPERATURES]
    legendre = integral + np.interp(fine, betas, rest) + fine * mean
    # The Legendre transform's slope is beta, so the nearest point's tangent needs only a parabola.
    nearest = np.rint(np.interp(energies, mean[::-1], np.arange(len(fine))[::-1])).astype(int)
    gaps, variance = energies - mean[nearest], np.interp(energies, mean[::-1], variance[::-1])
    entropy = legendre[nearest] + fine[nearest] * gaps - gaps**2 / variance / 2
    inside = (means[-1] <= energies) & (energies <= means[0])
    return np.where(inside, entropy - np.log(2 * np.pi * variance) / 2, np.nan)


def discreteness(costs: Array) -> Array:
    """Return, for each sum of whole costs, ln(subsets with that sum) less its saddle point."""
    total, step = int(costs.sum()), int(np.gcd.reduce(costs))
    exact, filled = np.full(min(total, COUNTING_WORK // len(costs)) + 1, -np.inf), 1
    exact[0] = 0
    for cost in np.sort(costs[costs < len(exact)]).tolist():
        filled = min(filled + cost, len(exact))
        exact[cost:filled] = np.logaddexp(exact[cost:filled], exact[: filled - cost])
    kinds, counts = np.unique(costs, return_counts=True)
    reach = np.log(4 * len(costs)) / kinds[0]
    betas = np.sinh(np.linspace(-1, 1, 201) * np.arcsinh(reach * kinds[-1])) / kinds[-1]
    exponents = -betas[:, None] * kinds
    points = np.c_[betas, np.logaddexp(0, exponents) @ counts, expit(exponents) @ (counts * kinds)]
    smooth = saddle_point(points, total, np.arange(len(exact), dtype=np.float64))
    # Far from both ends, the subsets of many rows spread evenly over the possible sums.
    correction = np.where(np.arange(total + 1) % step, -np.inf, np.log(step))
    correction[: len(exact)] = correction[::-1][: len(exact)] = exact - np.nan_to_num(smooth)
    return correction


def mend_bulk(log_share: Array, sample: Array) -> Array:
    """Correct the levels that random networks reach, if they refute the curve."""
    counts = np.bincount(sample, minlength=len(log_share)) * np.where(np.isnan(log_share), 0.0, 1.0)
    expected = len(sample) * np.nan_to_num(np.exp(np.minimum(log_share, 0)))
    width = max(sample.std() / 25, 0.3)
    seen, due = (gaussian_filter1d(each, width, mode="constant") for each in (counts, expected))
    window = max(np.sqrt(4 * np.pi) * width, 1)  # the levels that one smoothed value stands for
    if np.max(window * (seen - due) ** 2 / (seen + due + 1 / window)) < 9:
        return log_share
    return log_share + np.log((window * seen + EVEN_COUNT) / (window * due + EVEN_COUNT))
