"""Overlapping energy windows: where they lie, and how their tallies are joined."""

import numpy as np

from dostk._simd.arrays import Array
from dostk.sampling._histogram import Histogram, level_shares, log_sum
from dostk.sampling._variables import CollectiveVariables, leads_up

# Outside its window a walker's bias falls by this much per level, which draws it back.
WALL_SLOPE = 2.0


def plan_windows(
    histogram: Histogram, variables: CollectiveVariables, bias: Array, count: int
) -> Array:
    """Return each cell's distance from each window, in levels: shape (count, n_cells).

    The windows take equal shares of the walkers' time, and each overlaps half of the next.
    """
    energies = _typical_energies(histogram, variables)
    time = np.bincount(energies, np.exp(histogram.log_density + bias))
    fractions = np.arange(count + 2) / (count + 1)
    edges = np.searchsorted(np.cumsum(time), fractions * time.sum())
    edges[0], edges[-1] = 0, len(time)
    outside = np.maximum(edges[:-2, None] - energies, energies - edges[2:, None])
    return np.asarray(np.maximum(outside, 0), np.int32)


def _typical_energies(histogram: Histogram, variables: CollectiveVariables) -> Array:
    """Give each bin of a guide the level that is as rare as it is."""
    shares = level_shares(histogram, variables)
    top = len(shares) - 1
    parts = [np.arange(top + 1)]
    for index, density in enumerate(variables.split(histogram.log_density)[1:], 1):
        depth = np.logaddexp.accumulate(log_sum(density, axis=1))
        from_the_end = np.logaddexp.accumulate(shares[::-1] if leads_up(index) else shares)
        steps = np.minimum(np.searchsorted(from_the_end, np.maximum(depth, _least(shares))), top)
        parts.append(top - steps if leads_up(index) else steps)
    energies = np.repeat(np.concatenate(parts), variables.n_values)
    return np.minimum(energies, top - energies) if variables.symmetric else energies


def _least(shares: Array) -> float:
    return float(shares[shares > -np.inf].min())


def overlap_visits(visits: Array, outside: Array) -> Array:
    """Return what each window and the next saw in their overlap: (n_windows - 1, 2, ...)."""
    shared = (outside[:-1] == 0) & (outside[1:] == 0)
    return np.array([visits[k : k + 2, cells].sum(axis=1) for k, cells in enumerate(shared)])


def join(visits: Array, outside: Array, overlaps: Array) -> Array:
    """Return the visits that one walk without windows would have made, up to a factor.

    ``visits`` has shape (n_windows, n_cells, n_replicates). Inside their windows all walkers
    follow the same bias, so an overlap gives the ratio of two windows' rates of visiting.
    """
    inside = outside == 0
    rates = np.cumprod(np.vstack([np.ones(visits.shape[2]), overlaps[:, 1] / overlaps[:, 0]]), 0)
    seen = np.einsum("kcr,kc->cr", visits, inside)
    return np.asarray(seen / np.einsum("kr,kc->cr", rates, inside))
