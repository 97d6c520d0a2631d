"""The rough densities that the walk has learned so far."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.ndimage import distance_transform_edt

from dostk._core.archive import archived
from dostk._core.simd import Array
from dostk.dos._compass import Compasses

# What is left of older rounds' evidence after each new one.
MEMORY = 0.5
# The most by which one round lowers a density, in nats. Walkers that are merely late would
# otherwise dig a trap.
LARGEST_DROP = 2.0


@archived("Survey")
@dataclass(eq=False)
class Survey:
    """Arrays over cells. Each compass's densities sum to 1, and are -inf where nothing was seen."""

    log_density: Array
    visits: Array  # discounted, as are the accepted flips behind them:
    moves: Array

    @classmethod
    def blank(cls, n_cells: int) -> "Survey":
        return cls(np.full(n_cells, -np.inf), np.zeros(n_cells), np.zeros(n_cells))


def log_sum(values: Array, axis: int | None = None) -> Array:
    return np.asarray(np.logaddexp.reduce(values, axis=axis))


def nearest(known: Array) -> tuple[Array, tuple[Array, ...]]:
    """Return each cell's distance from the nearest known cell, and an index that leads there."""
    distance, index = distance_transform_edt(~known, return_indices=True)
    return distance, tuple(index)


def updated(
    survey: Survey, compasses: Compasses, log_weights: Array, visits: Array, moves: Array
) -> Survey:
    """Return the survey after a walk under ``log_weights``."""
    visits, earlier = compasses.fold(visits), MEMORY * survey.visits
    log_density = survey.log_density.copy()
    densities = compasses.split(log_density)
    tables = zip(*map(compasses.split, (log_weights, visits, earlier)), strict=True)
    for index, (weights, seen, past) in enumerate(tables):
        if compasses.symmetric and index == 2:
            densities[2][:] = densities[1]
        else:
            _update_density(densities[index], weights, seen, past, is_ramp=index > 0)
    if compasses.symmetric:
        densities[0][:] = np.logaddexp(densities[0], densities[0][::-1]) - math.log(2)
    return Survey(log_density, earlier + visits, MEMORY * survey.moves + compasses.fold(moves))


def _update_density(
    log_density: Array, log_weights: Array, visits: Array, earlier: Array, is_ramp: bool
) -> None:
    """Correct each cell by the ratio of its visits to those expected, tempered by its past."""
    found, visited = log_density > -np.inf, visits > 0
    judged = visited
    if is_ramp:
        # Fine bins are often missed by chance, and leaving those out would overrate the rest.
        judged = np.logical_or.accumulate(visited) & np.logical_or.accumulate(visited[::-1])[::-1]
    judged = judged & found
    log_scale = 0.0
    if judged.any():
        log_times = log_density + log_weights
        log_scale = math.log(visits.sum()) - float(log_sum(log_times.ravel()))
        log_expected = log_times[judged]
        past = earlier[judged] + 1e-300
        correction = np.zeros_like(log_density)
        correction[judged] = np.maximum(
            np.log(past + visits[judged]) - np.logaddexp(np.log(past), log_expected + log_scale),
            -LARGEST_DROP,
        )
        # Cells out of reach fall with their neighbours, so they grow no trap by being missed.
        # They do not rise with them: that is what frees walkers from a trap elsewhere.
        log_density += np.where(judged, correction, np.minimum(correction[nearest(judged)[1]], 0))
    new = visited & ~found
    log_density[new] = np.log(visits[new]) - log_weights[new] - log_scale
    log_density -= log_sum(log_density.ravel())


def level_shares(survey: Survey, compasses: Compasses) -> Array:
    """Return the log share of each number of errors."""
    return log_sum(compasses.split(survey.log_density)[0], axis=1)


def quantile(log_shares: Array, fraction: float) -> int:
    cumulative = np.cumsum(np.exp(log_shares))
    return int(np.searchsorted(cumulative, fraction * cumulative[-1]))
