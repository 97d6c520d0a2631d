"""What a run has found when it stops, converged or not."""

import math
from typing import NamedTuple

import numpy as np

from dostk._core.checks import name_runs
from dostk._core.simd import Array
from dostk.dos._adaptive import TRIPS_TO_CONVERGE, AdaptiveWalk
from dostk.dos._survey import log_sum
from dostk.dos._walkers import N_KEPT, count_errors

N_VOTERS = 63


class Outcome(NamedTuple):
    log_share: Array  # (n_energies, n_values), as is the next
    se: Array
    se_by_energy: Array
    voters: Array  # (N_VOTERS, n_weights)
    n_round_trips: int
    finished: bool  # False if only the clock stopped it
    doubt: str  # empty if the run converged


def conclude(walk: AdaptiveWalk, rng: np.random.Generator) -> Outcome:
    state, shape = walk.state, (-1, walk.state.compasses.n_values)
    estimate = state.estimate()
    log_share, se, se_by_energy = estimate.log_share, estimate.se, estimate.se_by_energy
    doubt = ""
    if not walk.converged:
        if estimate.gaps:
            pairs = ", ".join(f"{gap} and {gap + 1}" for gap in estimate.gaps)
            doubt = f"Windows {pairs} do not overlap yet, so they were left out; try fewer. "
        if state.fallback and (estimate.gaps or state.fallback.n_bursts > estimate.n_bursts):
            estimate = state.fallback
        # A level gets an error bar only on the evidence that convergence asks for. With fewer
        # round trips, the walkers may agree with each other and all have missed its main basin.
        rough = state.surveyed().log_density[: len(log_share)]
        settled = (estimate.trips >= TRIPS_TO_CONVERGE * state.n_lanes) & np.isfinite(estimate.se)
        log_share = np.where(settled, estimate.log_share, rough)
        shift = log_sum(log_share)
        log_share = log_share - shift
        unsettled = np.exp(log_share[~settled]).sum() + abs(shift)
        se = np.where(settled, np.hypot(estimate.se, unsettled), np.inf)
        se_by_energy = np.where(log_share > -np.inf, se, 0).reshape(shape).max(axis=1)
        judged = state.judged(log_share > -np.inf)
        doubt += _describe_doubt((judged & (se > walk.tol)).reshape(shape), se[judged])
    trips = estimate.trips[state.judged(log_share > -np.inf)].min()
    voters = _choose_voters(walk, rng)
    log_share, se = log_share.reshape(shape), se.reshape(shape)
    return Outcome(log_share, se, se_by_energy, voters, int(trips), walk.is_finished(), doubt)


def _describe_doubt(doubtful: Array, se: Array) -> str:
    levels = np.flatnonzero(doubtful.any(axis=1))
    if not len(levels):
        return "All levels are near tol, but the final check was not reached."
    worst = "unknown" if se.max() == math.inf else f"{se.max():.2g}"
    return (
        f"Doubtful levels: {name_runs(levels)} (largest standard error: {worst}). "
        "Levels beyond those found may exist."
    )


def _choose_voters(walk: AdaptiveWalk, rng: np.random.Generator) -> Array:
    """Draw from the walkers' reservoirs, each in proportion to its time at the best level."""
    blocks, network = walk.state.blocks, walk.problem.network
    ranks = np.concatenate([block.kept_rank.ravel() for block in blocks])
    mass = np.concatenate([block.kept_mass.ravel() for block in blocks])
    mass = np.repeat((mass + 1e-300) * (ranks == ranks.min()), N_KEPT)
    points = (np.arange(N_VOTERS) + rng.random()) / N_VOTERS
    chosen = rng.permutation(np.searchsorted(np.cumsum(mass / mass.sum())[:-1], points, "right"))
    kept = [row for block in blocks for row in block.kept.reshape(-1, network.n_weights)]
    voters = np.array([kept[index] for index in chosen])
    if walk.problem.symmetric:
        mirrored = walk.state.ranks()[count_errors(walk.problem, voters)] != ranks.min()
        voters[mirrored] = network.mirror(voters[mirrored])
    return voters
