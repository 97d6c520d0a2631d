"""The rough densities that the walk has learned so far."""

import math
from dataclasses import dataclass

import numpy as np

from dostk._density.log_arrays import log_sum, nearest
from dostk._io.schema import stored
from dostk._simd.arrays import Array
from dostk.sampling._lanes.variables import CollectiveVariables, leads_up

# What is left of older rounds' evidence after each new one.
MEMORY = 0.5
# The most by which one round lowers a density, in nats. Walkers that are merely late would
# otherwise dig a trap.
LARGEST_DROP = 2.0


@stored("Histogram", "log_density visits moves")
@dataclass(eq=False)
class Histogram:
    """Arrays over cells. Each variable's densities sum to 1, and are -inf where unseen."""

    log_density: Array
    visits: Array  # discounted, as are the accepted moves behind them:
    moves: Array

    @classmethod
    def blank(cls, n_cells: int) -> "Histogram":
        return cls(np.full(n_cells, -np.inf), np.zeros(n_cells), np.zeros(n_cells))


def updated_histogram(
    histogram: Histogram, variables: CollectiveVariables, bias: Array, visits: Array, moves: Array
) -> Histogram:
    """Return the histogram after a walk under ``bias``."""
    visits, earlier = variables.fold(visits), MEMORY * histogram.visits
    log_density = histogram.log_density.copy()
    densities = variables.split(log_density)
    tables = zip(*map(variables.split, (bias, visits, earlier)), strict=True)
    for index, (used, seen, past) in enumerate(tables):
        if variables.symmetric and leads_up(index):
            densities[index][:] = densities[index - 1]
        else:
            _update_density(densities[index], used, seen, past, is_guide=index > 0)
    if variables.symmetric:
        densities[0][:] = np.logaddexp(densities[0], densities[0][::-1]) - math.log(2)
    return Histogram(
        log_density, earlier + visits, MEMORY * histogram.moves + variables.fold(moves)
    )


def _update_density(
    log_density: Array, bias: Array, visits: Array, earlier: Array, is_guide: bool
) -> None:
    """Correct each cell by the ratio of its visits to those expected, tempered by its past."""
    found, visited = log_density > -np.inf, visits > 0
    updated = visited
    if is_guide:
        # Fine bins are often missed by chance, and leaving those out would overrate the rest.
        updated = np.logical_or.accumulate(visited) & np.logical_or.accumulate(visited[::-1])[::-1]
    updated = updated & found
    log_scale = 0.0
    if updated.any():
        log_times = log_density + bias
        log_scale = math.log(visits.sum()) - float(log_sum(log_times.ravel()))
        log_expected = log_times[updated]
        past = earlier[updated] + 1e-300
        correction = np.zeros_like(log_density)
        correction[updated] = np.maximum(
            np.log(past + visits[updated]) - np.logaddexp(np.log(past), log_expected + log_scale),
            -LARGEST_DROP,
        )
        # Cells out of reach fall with their neighbours, so they grow no trap by being missed.
        # They do not rise with them: that is what frees walkers from a trap elsewhere.
        log_density += np.where(updated, correction, np.minimum(correction[nearest(updated)[1]], 0))
    new = visited & ~found
    log_density[new] = np.log(visits[new]) - bias[new] - log_scale
    log_density -= log_sum(log_density.ravel())


def level_log_probabilities(histogram: Histogram, variables: CollectiveVariables) -> Array:
    """Return the log probability of each level."""
    return log_sum(variables.split(histogram.log_density)[0], axis=1)
