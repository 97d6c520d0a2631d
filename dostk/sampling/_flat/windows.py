"""Overlapping energy windows with replica exchange: all that a run with ``n_windows > 1`` adds.

They have never been measured to save time, and are kept for the programs that ask for them.
"""

import numpy as np

from dostk._density.jackknife import leave_one_out
from dostk._density.log_arrays import log_sum
from dostk._simd.arrays import LANES, Array
from dostk.sampling._flat.histogram import Histogram, level_log_probabilities
from dostk.sampling._lanes.block import Block, Tables
from dostk.sampling._lanes.variables import CollectiveVariables, leads_up
from dostk.sampling._model import Model

# Outside its window a walker's bias falls by this much per level, which draws it back.
WALL_SLOPE = 2.0


def plan_windows(
    histogram: Histogram, variables: CollectiveVariables, bias: Array, count: int
) -> Array:
    """Return each cell's distance from each window, in levels: shape (count, n_cells).

    The windows take equal fractions of the walkers' time, and each overlaps half of the next.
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
    levels = level_log_probabilities(histogram, variables)
    top = len(levels) - 1
    parts = [np.arange(top + 1)]
    for index, density in enumerate(variables.split(histogram.log_density)[1:], 1):
        depth = np.logaddexp.accumulate(log_sum(density, axis=1))
        from_the_end = np.logaddexp.accumulate(levels[::-1] if leads_up(index) else levels)
        steps = np.minimum(np.searchsorted(from_the_end, np.maximum(depth, _least(levels))), top)
        parts.append(top - steps if leads_up(index) else steps)
    energies = np.repeat(np.concatenate(parts), variables.n_values)
    return np.minimum(energies, top - energies) if variables.symmetric else energies


def _least(levels: Array) -> float:
    return float(levels[levels > -np.inf].min())


def join(blocks: list[Block], visits: Array, outside: Array) -> tuple[Array, tuple[int, ...]]:
    """Join the windows' leave-one-out ``visits``, or name those that never met the next."""
    overlaps = np.concatenate([_overlap_visits(block.visits, outside) for block in blocks], axis=2)
    overlaps = leave_one_out(overlaps)
    # Less than one visit's worth is only the tail of a visit's weight.
    if gaps := tuple(np.flatnonzero(overlaps.min(axis=(1, 2)) < 1).tolist()):
        return visits, gaps
    return _as_one_walk(visits, outside[:, : visits.shape[1]], overlaps), ()


def join_roughly(visits: Array, moves: Array, outside: Array) -> tuple[Array, Array]:
    """Return visits and moves to learn a bias from, even if some windows have not met."""
    total = visits.sum(axis=(0, 2))
    joined = _as_one_walk(visits, outside, _overlap_visits(visits, outside) + 1)[:, 0]
    joined *= total.sum() / max(joined.sum(), 1e-300)
    return joined, moves / (total + 1e-300) * joined


def _overlap_visits(visits: Array, outside: Array) -> Array:
    """Return what each window and the next saw in their overlap: (n_windows - 1, 2, ...)."""
    common = (outside[:-1] == 0) & (outside[1:] == 0)
    return np.array([visits[k : k + 2, cells].sum(axis=1) for k, cells in enumerate(common)])


def _as_one_walk(visits: Array, outside: Array, overlaps: Array) -> Array:
    """Return the visits that one walk without windows would have made, up to a factor.

    ``visits`` has shape (n_windows, n_cells, n_replicates). Inside their windows all walkers
    follow the same bias, so an overlap gives the ratio of two windows' rates of visiting.
    """
    inside = outside == 0
    rates = np.cumprod(np.vstack([np.ones(visits.shape[2]), overlaps[:, 1] / overlaps[:, 0]]), 0)
    seen = np.einsum("kcr,kc->cr", visits, inside)
    return np.asarray(seen / np.einsum("kr,kc->cr", rates, inside))


def exchange_interval(model: Model) -> int:
    """Return the partial sweeps between exchanges: enough to make their cost small."""
    return max(128, 4 * len(model.sweep))


def walk_in_windows(model: Model, block: Block, tables: Tables, first: int, count: int) -> None:
    interval, stop = exchange_interval(model), first + count
    while first < stop:
        length = min(stop - first, interval - first % interval)
        for window, states in enumerate(block.states):
            walkers = model.walkers(states, tables.approximate)
            block.walk(model, walkers, tables, window, first, length)
        first += length
        if first % interval == 0:
            _exchange(block, tables.bias, first // interval)


def _exchange(block: Block, bias: Array, turn: int) -> None:
    """Offer each lane's states to the neighbouring window, by the Metropolis rule."""
    rng = np.random.default_rng([block.exchange_seed, turn])
    travelling = (block.variable, block.cell, block.passed, block.excursion, block.replica)
    for lower in [*range(0, len(bias) - 1, 2), *range(1, len(bias) - 1, 2)]:
        pair = slice(lower, lower + 2)
        preference = bias[lower][block.cell[pair]] - bias[lower + 1][block.cell[pair]]
        swap = rng.standard_exponential(LANES) > preference[0] - preference[1]
        for array in (block.states, *travelling):
            array[pair] = np.where(swap, array[pair][::-1], array[pair])
