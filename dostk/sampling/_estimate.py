"""From the visits of a walk under a frozen bias to shares of states, with standard errors."""

from dataclasses import dataclass, replace

import numpy as np

from dostk._io.schema import stored
from dostk._simd.arrays import Array
from dostk.sampling._histogram import log_sum
from dostk.sampling._variables import CollectiveVariables
from dostk.sampling._walkers import Block
from dostk.sampling._windows import join, overlap_visits

# An expansion in the standard error says nothing beyond this.
LARGEST_EXPANDED = 0.5
# With a larger error, one lane makes up a stretch's estimate, and could swamp all the others.
LARGEST_POOLED = 0.6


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


@stored("Pool", "log_sums trips")
@dataclass(frozen=True, eq=False)
class Pool:
    """The shares that stretches under different biases gave, weighted by their round trips.

    It serves a run that ends early, in whose last stretch a hard level may hold all the walkers.
    """

    log_sums: Array  # (n_levels, 1 + n_lanes): with all lanes, then without each
    trips: Array

    def estimate(self, variables: CollectiveVariables, n_partial_sweeps: int) -> Estimate:
        log_shares = self.log_sums - np.log(np.maximum(self.trips, 1))[:, None]
        return _summarise(log_shares, variables, self.trips, n_partial_sweeps, True)


def pooled(pool: Pool | None, log_shares: Array | None, trips: Array) -> Pool | None:
    """Add a stretch. Where it made few round trips, their number would go with its error."""
    if log_shares is None:
        return pool
    with np.errstate(invalid="ignore"):
        enough = (2 * trips >= log_shares.shape[1] - 1) & (
            _jackknife(log_shares)[1] < LARGEST_POOLED
        )
    trips = trips * enough
    terms = np.where(enough[:, None], log_shares + np.log(np.maximum(trips, 1))[:, None], -np.inf)
    if pool is None:
        return Pool(terms, trips)
    return Pool(np.logaddexp(pool.log_sums, terms), pool.trips + trips)


def count_trips(blocks: list[Block], variables: CollectiveVariables) -> Array:
    return variables.fold(np.sum([block.trips for block in blocks], axis=0))


def reweight(
    blocks: list[Block], variables: CollectiveVariables, bias: Array, outside: Array
) -> tuple[Array | None, tuple[int, ...]]:
    """Return log shares from all lanes and then without each; or else the windows' gaps."""
    n_levels = variables.n_levels
    visits = _leave_one_out(np.concatenate([b.visits[:, :n_levels] for b in blocks], axis=2))
    if len(outside) == 1:
        joined = visits.sum(axis=0)
    else:
        overlaps = np.concatenate([overlap_visits(b.visits, outside) for b in blocks], axis=2)
        overlaps = _leave_one_out(overlaps)
        # Less than one visit's worth is only the tail of a share.
        gaps = np.flatnonzero(overlaps.min(axis=(1, 2)) < 1)
        if len(gaps):
            return None, tuple(gaps.tolist())
        joined = join(visits, outside[:, :n_levels], overlaps)

    level_bias = bias[:n_levels, None].astype(np.float64)
    if variables.symmetric:
        level_bias = np.logaddexp(level_bias, level_bias[::-1])
    with np.errstate(divide="ignore", invalid="ignore"):
        log_shares = np.log(variables.fold(joined)) - level_bias
        log_shares -= log_shares.max(axis=0)
        return log_shares - np.log(np.exp(log_shares).sum(axis=0)), ()


def measure(
    blocks: list[Block],
    variables: CollectiveVariables,
    bias: Array,
    outside: Array,
    n_partial_sweeps: int,
    detailed: bool = False,
) -> Estimate:
    """Reweight, and take errors from the jackknife over lanes, which are independent."""
    trips = count_trips(blocks, variables)
    log_shares, gaps = reweight(blocks, variables, bias, outside)
    if log_shares is None:
        nothing = np.full(variables.n_levels, np.inf)
        by_energy = nothing[:: variables.n_values]
        estimate = Estimate(-nothing, nothing, by_energy, trips, n_partial_sweeps, gaps)
    else:
        estimate = _summarise(log_shares, variables, trips, n_partial_sweeps, detailed)
    return replace(estimate, parts=_all_parts(blocks)) if detailed else estimate


@np.errstate(divide="ignore", invalid="ignore")
def _summarise(
    log_shares: Array, variables: CollectiveVariables, trips: Array, length: int, detailed: bool
) -> Estimate:
    sums = log_shares
    log_share, se = _jackknife(log_shares)
    # The shifts must not change the total, which is 1 unless cells are missing.
    log_share += np.nan_to_num(log_sum(log_shares[:, 0]) - log_sum(log_share))
    by_energy = se
    if variables.n_values > 1:
        grid = log_shares.reshape(-1, variables.n_values, log_shares.shape[1])
        sums = np.logaddexp.reduce(grid, axis=1)
        by_energy = _jackknife(sums)[1]
    estimate = Estimate(log_share, se, by_energy, trips, length)
    if not detailed:
        return estimate
    by_cell = _deviations(log_shares, se) if variables.n_parts and sums is not log_shares else None
    return replace(estimate, deviations=_deviations(sums, by_energy), cell_deviations=by_cell)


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


def _jackknife(values: Array) -> tuple[Array, Array]:
    """Return estimates and standard errors whose z has a mean of 0 and a variance of 1.

    A lane's time at a hard level has a long tail, and runs that see little of it come out low and
    look precise. For n lanes of skewness g, Edgeworth's expansion gives Student's ratio the mean
    -g / (2 sqrt(n)) and the variance 1 + (2 + 7 g^2 / 4) / n. Both are taken out, as is the
    logarithm's own bias of -se^2 / 2.
    """
    n_lanes = values.shape[1] - 1
    se = np.sqrt(n_lanes - 1) * values[:, 1:].std(axis=1)
    # What each lane adds to the share, which is a plain sum where its logarithm is not.
    parts = -np.expm1(values[:, 1:] - values[:, :1])
    parts -= parts.mean(axis=1, keepdims=True)
    squares = parts * parts
    variance = squares.mean(axis=1)
    skewness = np.where(variance > 1e-24, (squares * parts).mean(axis=1) / variance**1.5, 0)
    small = np.minimum(se, LARGEST_EXPANDED)
    shift = np.nan_to_num(small * (skewness / np.sqrt(n_lanes) + small) / 2)
    se *= np.sqrt(1 + (2 + 7 * skewness**2 / 4) / n_lanes)
    return values[:, 0] + shift, np.where(np.isnan(se), np.inf, se)


def _leave_one_out(tallies: Array) -> Array:
    """Along the last axis, return the total followed by the total without each lane."""
    total = tallies.sum(axis=-1, keepdims=True)
    return np.concatenate([total, np.maximum(total - tallies, 0)], axis=-1)
