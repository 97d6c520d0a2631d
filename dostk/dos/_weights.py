"""From rough densities to the weights that the walkers follow.

Nothing here affects whether a result is right, only how fast it comes: results are reweighted
from walks under frozen weights, whatever those are.
"""

import math

import numpy as np

from dostk._core.simd import Array
from dostk.dos._compass import Compasses
from dostk.dos._survey import Survey, level_shares, log_sum, nearest, quantile

# Cells not yet seen are favoured by this many nats per level beyond the last one seen, for two
# levels. That is enough for a touch to be recorded, and too little to trap a walker for long.
LURE = 3.0
# Time goes to a cell as this power of the flips tried per flip accepted there.
SLOWNESS_POWER = 0.5
LEAST_MOBILITY = 0.002
# Times in units of that for one level: for one nat of a ramp, and unweighted, per level.
RAMP_EFFORT = 4.0
BULK_EFFORT = 2.0
LEAST_TIME_ON_ERRORS = 0.1


def design_weights(survey: Survey, compasses: Compasses, cells: Array, n_weights: int) -> Array:
    """Return log weights that spend the walkers' time where it lowers the error most.

    The wanted ``cells`` of the first compass, and the bridge from them to the bulk, are flattened.
    The weights are scaled so that density × weight is each cell's expected share of the time.
    """
    shares = level_shares(survey, compasses)
    wanted, values = cells.max(axis=1), cells.max(axis=0)
    low, high = np.flatnonzero(wanted | wanted[::-1] if compasses.symmetric else wanted)[[0, -1]]
    low, high = min(low, quantile(shares, 0.05)), max(high, quantile(shares, 0.95))
    one_network = -n_weights * math.log(2)
    visits = survey.visits + 1e-300
    mobility = np.minimum(survey.moves / visits, 1) + LEAST_MOBILITY
    effort = compasses.split(-SLOWNESS_POWER * np.log(mobility))
    density = compasses.split(survey.log_density)

    levels = _level_weights(density[0], effort[0], slice(low, high + 1), one_network)
    levels = _confined(levels, density[0], values)
    # Some unweighted time, which falls on the peak, keeps the probabilities and moments precise.
    levels = np.logaddexp(levels, math.log(BULK_EFFORT * (high - low + 1)))
    beyond = shares[: low + 1] if low > 0 else np.array([-np.inf])
    down = up = _ramp_weights(density[1], effort[1], log_sum(beyond), one_network)
    if not compasses.symmetric:
        beyond = shares[high:] if high < len(shares) - 1 else np.array([-np.inf])
        up = _ramp_weights(density[2], effort[2], log_sum(beyond), one_network)
    ramps = np.concatenate([_confined(down, density[1], values), _confined(up, density[2], values)])

    on_levels = log_sum((density[0] + levels).ravel())
    on_ramps = log_sum(survey.log_density[levels.size :] + ramps.ravel())
    share = max(1 / (1 + RAMP_EFFORT * math.exp(on_ramps - on_levels)), LEAST_TIME_ON_ERRORS)
    levels += math.log(share) - on_levels
    ramps += math.log(1 - share) - on_ramps
    # The kernels read single precision, and reweighting must use the very same numbers.
    return np.concatenate([levels, ramps]).astype(np.float32).ravel()


def _level_weights(density: Array, effort: Array, flat: slice, one_network: float) -> Array:
    """Flatten some levels. The others take the nearest weight, so the walk thins out there."""
    found, inside = density > -np.inf, np.zeros(density.shape, bool)
    inside[flat] = True
    depth = np.maximum(density, one_network)
    weights = effort - depth
    distance, near = nearest(found & inside)
    lure = np.minimum(LURE * np.minimum(distance, 2), depth[near] - one_network)
    guess = weights[near] + lure * inside
    return np.where(found, np.minimum(weights, guess), guess)


def _ramp_weights(density: Array, effort: Array, deepest: Array, one_network: float) -> Array:
    """Weight a bin by the share of all networks at or below it, which no rare bin can upset.

    The walk is not drawn to shares below ``deepest``.
    """
    below = np.logaddexp.accumulate(density)
    distance, near = nearest(density > -np.inf)
    depth = np.where(below > -np.inf, below, below[near] - LURE * np.minimum(distance / 2, 2))
    return np.asarray(
        effort[near] - np.maximum(depth, np.maximum(deepest + below[-1], one_network))
    )


def _confined(weights: Array, density: Array, wanted: Array) -> Array:
    """Stop favouring rare values beyond those wanted and the way to each row's usual one."""
    if wanted.all():
        return weights
    low, high = np.flatnonzero(wanted)[[0, -1]]
    usual = np.where(density.max(axis=1) > -np.inf, density.argmax(axis=1), low)[:, None]
    edge = np.clip(np.arange(len(wanted)), np.minimum(low, usual), np.maximum(high, usual))
    return np.asarray(np.minimum(weights, np.take_along_axis(weights, edge, axis=1)))


def mismatch(survey: Survey, used: Array, better: Array) -> float:
    """Return the share of the walkers' time that two sets of weights spend differently."""
    log_times = survey.log_density + np.array([used, better])
    times = np.exp(log_times - log_times.max(axis=1, keepdims=True))
    times /= times.sum(axis=1, keepdims=True)
    return float(np.abs(times[0] - times[1]).sum() / 2)
