"""From rough densities to the bias that the walkers follow.

Nothing here affects whether a result is right, only how fast it comes: results are reweighted
from walks under a frozen bias, whatever that is.
"""

import math

import numpy as np

from dostk._density.log_arrays import log_sum, nearest, quantile
from dostk._simd.arrays import Array
from dostk.sampling._flat.histogram import Histogram, level_log_probabilities
from dostk.sampling._flat.tuning import Tuning
from dostk.sampling._lanes.variables import leads_up
from dostk.sampling._model import Model

# Cells not yet seen are favoured by this many nats per level beyond the last one seen, for two
# levels. That is enough for a touch to be recorded, and too little to trap a walker for long.
UNSEEN_BONUS = 3.0
LEAST_MOBILITY = 0.002
# Below this acceptance rate, time falls in proportion. Walkers are stuck there, and
# what counts is how often they arrive, not how long they stay.
FROZEN_MOBILITY = 0.04
# The time in units of that for one level: for one nat of a guide.
GUIDE_EFFORT = 4.0
TIME_ON_ENERGY = 0.1, 0.4  # the least and the most, where there are guides


def design_bias(histogram: Histogram, model: Model, tuning: Tuning, cells: Array) -> Array:
    """Return log weights that spend the walkers' time where it lowers the error most.

    The wanted ``cells`` of the energy, and the bridge from them to the bulk, are flattened.
    The bias is scaled so that density × exp(bias) is each cell's expected fraction of the time.
    """
    variables = model.variables
    by_level = level_log_probabilities(histogram, variables)
    wanted, values = cells.max(axis=1), cells.max(axis=0)
    low, high = np.flatnonzero(wanted | wanted[::-1] if variables.symmetric else wanted)[[0, -1]]
    common = np.flatnonzero(by_level >= tuning.floors.above_bulk)[-1]
    if np.any(by_level[common + 1 :] > -np.inf):
        high = min(high, common)
    low, high = min(low, quantile(by_level, 0.05)), max(high, quantile(by_level, 0.95))
    rarest = tuning.rarest
    visits = histogram.visits + 1e-300
    mobility = np.minimum(histogram.moves / visits, 1) + LEAST_MOBILITY
    frozen = np.minimum(np.log(mobility / FROZEN_MOBILITY), 0)
    effort = variables.split(frozen - model.steering.slowness_power * np.log(mobility))
    density = variables.split(histogram.log_density)

    # A level in the upper tail that looks common by chance would be a hole between steep biases,
    # where no walker goes to correct it. So that tail is favoured little beyond its floor.
    upper = np.arange(len(by_level))[:, None] > quantile(by_level, 0.5)
    deepest_level = np.where(upper, max(rarest, tuning.floors.above_bulk - 1), rarest)
    levels = _level_bias(density[0], effort[0], slice(low, high + 1), deepest_level)
    levels = _confined(levels, density[0], values)
    # On a grid that is mostly empty, the bulk would otherwise take nearly all the time.
    found = np.flatnonzero(by_level > -np.inf)
    n_levels = (high - low + 1) * min(2 * len(found) / (np.ptp(found) + 1), 1)
    levels = np.logaddexp(levels, math.log(model.steering.bulk_effort * n_levels))
    parts: list[Array] = []
    for index in range(1, len(density)):
        if leads_up(index) and variables.symmetric:
            parts.append(parts[-1])
            continue
        beyond = by_level[high:] if leads_up(index) else by_level[: low + 1]
        deepest = log_sum(beyond) if len(beyond) > 1 else np.array(-np.inf)
        guide = _guide_bias(
            density[index], effort[index], deepest, model.steering.guide_period, rarest
        )
        parts.append(_confined(guide, density[index], values))

    on_levels = log_sum((density[0] + levels).ravel())
    if not parts:
        return (levels - on_levels).astype(np.float32).ravel()
    guides = np.concatenate(parts)
    on_guides = log_sum(histogram.log_density[levels.size :] + guides.ravel())
    on_energy = np.clip(1 / (1 + GUIDE_EFFORT * math.exp(on_guides - on_levels)), *TIME_ON_ENERGY)
    levels += math.log(on_energy) - on_levels
    guides += math.log(1 - on_energy) - on_guides
    # The kernels read single precision, and reweighting must use the very same numbers.
    return np.concatenate([levels, guides]).astype(np.float32).ravel()


def _level_bias(density: Array, effort: Array, flat: slice, rarest: Array) -> Array:
    """Flatten some levels. The others take the nearest weight, so the walk thins out there."""
    found, inside = density > -np.inf, np.zeros(density.shape, bool)
    inside[flat] = True
    depth = np.maximum(density, rarest)
    weights = effort - depth
    distance, near = nearest(found & inside)
    bonus = np.minimum(UNSEEN_BONUS * np.minimum(distance, 2), (depth - rarest)[near])
    guess = weights[near] + bonus * inside
    return np.where(found, np.minimum(weights, guess), guess)


def _guide_bias(density: Array, effort: Array, deepest: Array, period: int, rarest: float) -> Array:
    """Weight a bin by the fraction of all states at or below it, which no rare bin can upset.

    The walk is not drawn to log probabilities below ``deepest``.
    """
    below = np.logaddexp.accumulate(density)
    least = np.maximum(deepest + below[-1], rarest)
    if period:
        # Each level is a slope of its own down to the next, though lower ones may be common.
        within = np.logaddexp.accumulate(density[1:].reshape(-1, period), axis=1)
        next_lower = np.r_[density[0], within[:-1, -1]]
        below[1:] = np.logaddexp(within, next_lower[:, None]).reshape(-1, 1)
    distance, near = nearest(density > -np.inf)
    depth = np.where(
        below > -np.inf, below, below[near] - UNSEEN_BONUS * np.minimum(distance / 2, 2)
    )
    return np.asarray(effort[near] - np.maximum(depth, least))


def _confined(weights: Array, density: Array, wanted: Array) -> Array:
    """Stop favouring rare values beyond those wanted and the way to each row's usual one."""
    if wanted.all():
        return weights
    low, high = np.flatnonzero(wanted)[[0, -1]]
    usual = np.where(density.max(axis=1) > -np.inf, density.argmax(axis=1), low)[:, None]
    edge = np.clip(np.arange(len(wanted)), np.minimum(low, usual), np.maximum(high, usual))
    return np.asarray(np.minimum(weights, np.take_along_axis(weights, edge, axis=1)))


def mismatch(histogram: Histogram, used: Array, better: Array) -> float:
    """Return the fraction of the walkers' time that two biases spend differently."""
    log_times = histogram.log_density + np.array([used, better])
    times = np.exp(log_times - log_times.max(axis=1, keepdims=True))
    times /= times.sum(axis=1, keepdims=True)
    return float(np.abs(times[0] - times[1]).sum() / 2)
