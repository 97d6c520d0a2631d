"""From the visits of a walk under frozen weights to shares of networks, with standard errors."""

from dataclasses import dataclass

import numpy as np

from dostk._core.archive import archived
from dostk._core.simd import Array
from dostk.dos._compass import Compasses
from dostk.dos._walkers import Block
from dostk.dos._windows import join, overlap_visits


@archived("Estimate")
@dataclass(frozen=True, eq=False)
class Estimate:
    """Arrays over the cells of the first compass."""

    log_share: Array  # -inf where there was no visit
    se: Array
    se_by_energy: Array  # of the sums over the second axis
    trips: Array
    n_bursts: int
    gaps: tuple[int, ...] = ()  # windows that never met the next one


def count_trips(blocks: list[Block], compasses: Compasses) -> Array:
    return compasses.fold(np.sum([block.trips for block in blocks], axis=0))


def measure(
    blocks: list[Block], compasses: Compasses, log_weights: Array, outside: Array, n_bursts: int
) -> Estimate:
    """Reweight, and take errors from the jackknife over lanes, which are independent."""
    n_levels = compasses.n_levels
    trips = count_trips(blocks, compasses)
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
            by_energy = nothing[:: compasses.n_values]
            return Estimate(-nothing, nothing, by_energy, trips, n_bursts, tuple(gaps.tolist()))
        joined = join(visits, outside[:, :n_levels], overlaps)

    level_weights = log_weights[:n_levels, None].astype(np.float64)
    if compasses.symmetric:
        level_weights = np.logaddexp(level_weights, level_weights[::-1])
    with np.errstate(divide="ignore", invalid="ignore"):
        log_shares = np.log(compasses.fold(joined)) - level_weights
        log_shares -= log_shares.max(axis=0)
        log_shares -= np.log(np.exp(log_shares).sum(axis=0))
        se = by_energy = _jackknife(log_shares)
        if compasses.n_values > 1:
            grid = log_shares.reshape(-1, compasses.n_values, log_shares.shape[1])
            by_energy = _jackknife(np.logaddexp.reduce(grid, axis=1))
    return Estimate(log_shares[:, 0], se, by_energy, trips, n_bursts)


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
