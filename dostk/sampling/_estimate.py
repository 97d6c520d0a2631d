"""From the visits of a walk under a frozen bias to shares of states, with standard errors."""

from dataclasses import dataclass, replace

import numpy as np

from dostk._io.schema import stored
from dostk._simd.arrays import Array
from dostk.sampling._variables import CollectiveVariables
from dostk.sampling._walkers import Block
from dostk.sampling._windows import join, overlap_visits


@stored(
    "Estimate",
    "log_share se se_by_energy trips n_partial_sweeps gaps",
    "deviations parts cell_deviations",
)
@dataclass(frozen=True, eq=False)
class Estimate:
    """Arrays over the energy's cells."""

    log_share: Array  # -inf where there was no visit
    se: Array
    se_by_energy: Array  # of the sums over the second axis
    trips: Array
    n_partial_sweeps: int
    gaps: tuple[int, ...] = ()  # windows that never met the next one
    # Only if detailed. Each lane's part in the error of each energy: squares sum to its variance.
    deviations: Array | None = None
    parts: Array | None = None  # for each part of each level, two moments and each lane's visits
    cell_deviations: Array | None = None  # if there are parts and a second axis


def count_trips(blocks: list[Block], variables: CollectiveVariables) -> Array:
    return variables.fold(np.sum([block.trips for block in blocks], axis=0))


def measure(
    blocks: list[Block],
    variables: CollectiveVariables,
    bias: Array,
    outside: Array,
    n_partial_sweeps: int,
    detailed: bool = False,
) -> Estimate:
    """Reweight, and take errors from the jackknife over lanes, which are independent."""
    n_levels = variables.n_levels
    trips = count_trips(blocks, variables)
    visits = _leave_one_out(np.concatenate([b.visits[:, :n_levels] for b in blocks], axis=2))
    if len(outside) == 1:
        joined = visits.sum(axis=0)
    else:
        overlaps = np.concatenate([overlap_visits(b.visits, outside) for b in blocks], axis=2)
        overlaps = _leave_one_out(overlaps)
        # Less than one visit's worth is only the tail of a share.
        gaps = np.flatnonzero(overlaps.min(axis=(1, 2)) < 1)
        if len(gaps):
            nothing = np.full(n_levels, np.inf)
            by_energy = nothing[:: variables.n_values]
            apart = tuple(gaps.tolist()), None, _all_parts(blocks)
            return Estimate(-nothing, nothing, by_energy, trips, n_partial_sweeps, *apart)
        joined = join(visits, outside[:, :n_levels], overlaps)

    level_bias = bias[:n_levels, None].astype(np.float64)
    if variables.symmetric:
        level_bias = np.logaddexp(level_bias, level_bias[::-1])
    with np.errstate(divide="ignore", invalid="ignore"):
        log_shares = np.log(variables.fold(joined)) - level_bias
        log_shares -= log_shares.max(axis=0)
        log_shares -= np.log(np.exp(log_shares).sum(axis=0))
        sums = log_shares
        se = by_energy = _jackknife(log_shares)
        if variables.n_values > 1:
            grid = log_shares.reshape(-1, variables.n_values, log_shares.shape[1])
            sums = np.logaddexp.reduce(grid, axis=1)
            by_energy = _jackknife(sums)
        estimate = Estimate(log_shares[:, 0], se, by_energy, trips, n_partial_sweeps)
        if not detailed:
            return estimate
        by_cell = (
            _deviations(log_shares, se) if variables.n_parts and sums is not log_shares else None
        )
        details = _deviations(sums, by_energy), _all_parts(blocks), by_cell
    return replace(estimate, deviations=details[0], parts=details[1], cell_deviations=details[2])


def _deviations(values: Array, se: Array) -> Array:
    pulls = values[:, 1:].mean(axis=1, keepdims=True) - values[:, 1:]
    scaled = pulls * (se / np.linalg.norm(pulls, axis=1))[:, None]
    scaled = np.where(np.isfinite(scaled), scaled, 0)
    # The shares sum to 1, which the widening, level by level, does not respect.
    return (scaled - np.exp(values[:, 0]) @ scaled).astype(np.float32)


def _all_parts(blocks: list[Block]) -> Array | None:
    if blocks[0].part_visits is None:
        return None
    moments = np.sum(np.array([block.part_moments for block in blocks]), axis=0)
    return np.concatenate([moments, *(block.part_visits for block in blocks)], axis=2)


def _jackknife(values: Array) -> Array:
    """Return the standard error, widened where a few lanes carry much of the estimate.

    A lane's time at a hard level has a long tail. Runs that see too little of it come out low and
    look precise, an error of the order of the lanes' skewness over the root of their number.
    A skewness above 1 means that the tail was seen, and has widened the spread by itself.
    """
    n_lanes = values.shape[1] - 1
    pulls = values[:, 1:].mean(axis=1, keepdims=True) - values[:, 1:]
    squares = pulls * pulls
    spread = np.sqrt(squares.mean(axis=1))
    skewness = np.where(spread > 1e-12, (squares * pulls).mean(axis=1) / spread**3, 0)
    se = np.sqrt(n_lanes - 1) * spread * (1 + np.clip(skewness, 0, 1) / np.sqrt(n_lanes))
    return np.where(np.isnan(se), np.inf, se)


def _leave_one_out(tallies: Array) -> Array:
    """Along the last axis, return the total followed by the total without each lane."""
    total = tallies.sum(axis=-1, keepdims=True)
    return np.concatenate([total, np.maximum(total - tallies, 0)], axis=-1)
