"""From the visits of a walk under a frozen bias to probabilities, with standard errors."""

from dataclasses import dataclass, replace

import numpy as np

from dostk._density.jackknife import jackknife, leave_one_out, summarise
from dostk._io.schema import stored
from dostk._simd.arrays import Array
from dostk.sampling._flat import windows
from dostk.sampling._lanes.block import Block
from dostk.sampling._lanes.variables import CollectiveVariables

# With a larger error, one lane makes up a stretch's estimate, and could swamp all the others.
LARGEST_POOLED = 0.6


@stored(
    "Estimate",
    "log_probability se se_by_level trips n_partial_sweeps gaps",
    "deviations parts cell_deviations",
)
@dataclass(frozen=True, eq=False)
class Estimate:
    """What a stretch under one bias gives: the fields of a ``Measurement``, over flat cells."""

    log_probability: Array
    se: Array
    se_by_level: Array
    deviations: Array | None
    cell_deviations: Array | None
    trips: Array
    n_partial_sweeps: int
    gaps: tuple[int, ...] = ()  # windows that never met the next one
    parts: Array | None = None


@stored("Pool", "log_sums trips")
@dataclass(frozen=True, eq=False)
class Pool:
    """The probabilities that stretches under different biases gave, weighted by their round trips.

    It serves a run that ends early, in whose last stretch a hard level may hold all the walkers.
    """

    log_sums: Array  # (n_energy_cells, 1 + n_lanes): with all lanes, then without each
    trips: Array

    def estimate(self, variables: CollectiveVariables, n_partial_sweeps: int) -> Estimate:
        log_probabilities = self.log_sums - np.log(np.maximum(self.trips, 1))[:, None]
        summary = summarise(log_probabilities, variables.n_values, True, variables.n_parts > 0)
        return Estimate(*summary, self.trips, n_partial_sweeps)


def pooled(pool: Pool | None, log_probabilities: Array | None, trips: Array) -> Pool | None:
    """Add a stretch. Where it made few round trips, their number would go with its error."""
    if log_probabilities is None:
        return pool
    cells = np.flatnonzero(2 * trips >= log_probabilities.shape[1] - 1)
    with np.errstate(invalid="ignore"):
        cells = cells[jackknife(log_probabilities[cells])[1] < LARGEST_POOLED]
    pool = pool or Pool(np.full(log_probabilities.shape, -np.inf), np.zeros_like(trips))
    log_sums, all_trips = pool.log_sums.copy(), pool.trips.copy()
    weighted = log_probabilities[cells] + np.log(trips[cells])[:, None]
    log_sums[cells] = np.logaddexp(log_sums[cells], weighted)
    all_trips[cells] += trips[cells]
    return Pool(log_sums, all_trips)


def count_trips(blocks: list[Block], variables: CollectiveVariables) -> Array:
    return variables.fold(np.sum([block.trips for block in blocks], axis=0))


def reweight(
    blocks: list[Block], variables: CollectiveVariables, bias: Array, outside: Array
) -> tuple[Array | None, tuple[int, ...]]:
    """Return log probabilities from all lanes and then without each; or else the windows' gaps."""
    count = variables.n_energy_cells
    visits = np.concatenate([block.visits[:, :count] for block in blocks], axis=2)
    joined = visits[0]
    if len(outside) > 1:
        joined, gaps = windows.join(blocks, leave_one_out(visits), outside)
        if gaps:
            return None, gaps
    # Early in a deep run, few cells have been visited.
    cells = np.flatnonzero(variables.fold(joined.any(axis=1)))
    joined, level_bias = joined[cells], bias[cells, None].astype(np.float64)
    joined = joined if len(outside) > 1 else leave_one_out(joined)
    if variables.symmetric:
        joined, level_bias = joined + joined[::-1], np.logaddexp(level_bias, level_bias[::-1])
    result = np.full((count, joined.shape[1]), -np.inf)
    with np.errstate(divide="ignore", invalid="ignore"):
        log_weights = np.log(joined) - level_bias
        log_weights -= log_weights.max(axis=0, initial=-np.inf)
        result[cells] = log_weights - np.log(np.exp(log_weights).sum(axis=0))
    return result, ()


def estimate_from(
    blocks: list[Block],
    variables: CollectiveVariables,
    bias: Array,
    outside: Array,
    n_partial_sweeps: int,
    detailed: bool = False,
) -> Estimate:
    """Reweight, and take errors from the jackknife over lanes, which are independent."""
    trips = count_trips(blocks, variables)
    log_probabilities, gaps = reweight(blocks, variables, bias, outside)
    if log_probabilities is None:
        unknown = np.full(variables.n_energy_cells, np.inf)
        by_level = unknown[:: variables.n_values]
        estimate = Estimate(-unknown, unknown, by_level, None, None, trips, n_partial_sweeps, gaps)
    else:
        summary = summarise(log_probabilities, variables.n_values, detailed, variables.n_parts > 0)
        estimate = Estimate(*summary, trips, n_partial_sweeps)
    return replace(estimate, parts=_all_parts(blocks)) if detailed else estimate


def _all_parts(blocks: list[Block]) -> Array | None:
    if not (parts := [block.parts for block in blocks if block.parts]):
        return None
    moments = np.sum(np.array([each.moments for each in parts]), axis=0)
    return np.concatenate([moments, *(each.visits for each in parts)], axis=2)
