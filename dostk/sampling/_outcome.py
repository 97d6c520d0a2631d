"""What a run has found when it stops, converged or not."""

import math
from typing import NamedTuple

import numpy as np

from dostk._simd.arrays import Array
from dostk.sampling._adaptive import TRIPS_TO_CONVERGE, AdaptiveWalk
from dostk.sampling._constants import N_KEPT
from dostk.sampling._histogram import log_sum, too_rare
from dostk.sampling._levels import Levels

N_TYPICAL = 63


class Status(NamedTuple):
    converged: bool
    n_steps: int
    n_round_trips: int
    resumed_from_step: int


class Outcome(NamedTuple):
    log_share: Array  # (n_energies, n_values), as is the next
    se: Array
    se_by_energy: Array
    typical: Array  # (N_TYPICAL, n_sites): states of the lowest level found
    status: Status
    finished: bool  # False if only the clock stopped it
    doubt: str  # empty if the run converged
    deviations: Array | None = None  # as in Estimate, as is the next
    parts: Array | None = None
    extremes: Array | None = None  # among these are the lowest and the highest state seen
    outgrown_parts: Array | None = None  # the parts, if they show that the levels do not fit
    cell_deviations: Array | None = None
    too_rare: Array | None = None  # marks cells that were met, but lie beyond the model's floors

    def measured(self) -> Array:
        found = self.log_share > -np.inf
        return found if self.too_rare is None else found & ~self.too_rare

    def measured_levels(self) -> Array:
        return self.measured().max(axis=1)


def conclude(walk: AdaptiveWalk, resumed_from: int, rng: np.random.Generator) -> Outcome:
    state, shape = walk.state, (-1, walk.state.variables.n_values)
    estimate = latest = state.estimate(detailed=True)
    log_share, se, se_by_energy = estimate.log_share, estimate.se, estimate.se_by_energy
    doubt, deviations = "", estimate.deviations
    if not walk.converged:
        if estimate.gaps:
            pairs = ", ".join(f"{gap} and {gap + 1}" for gap in estimate.gaps)
            doubt = f"Windows {pairs} do not overlap yet, so they were left out; try fewer. "
        earlier = state.fallback
        if earlier and (estimate.gaps or earlier.n_partial_sweeps > estimate.n_partial_sweeps):
            estimate = earlier
        # A level gets an error bar only on the evidence that convergence asks for. With fewer
        # round trips, the walkers may agree with each other and all have missed its main basin.
        rough = state.updated_histogram().log_density[: len(log_share)]
        rough = np.where(walk.known & (rough == -np.inf), walk.model.rarest, rough)
        settled = (estimate.trips >= TRIPS_TO_CONVERGE * state.n_lanes) & np.isfinite(estimate.se)
        log_share = np.where(settled, estimate.log_share, rough)
        shift = log_sum(log_share)
        log_share = log_share - shift
        unsettled = np.exp(log_share[~settled]).sum() + abs(shift)
        se = np.where(settled, np.hypot(estimate.se, unsettled), np.inf)
        deviations = estimate.deviations
        if deviations is not None:
            deviations = np.pad(deviations, ((0, 0), (0, 1)), constant_values=unsettled)
    rare = too_rare(log_share, shape[1], walk.model.floors)
    judged = walk.judged(log_share > -np.inf, log_share)
    if not walk.converged:
        se_by_energy = np.where((log_share > -np.inf) & ~rare, se, 0).reshape(shape).max(axis=1)
        doubtful = (judged & (se > walk.tol)).reshape(shape)
        doubt += _describe_doubt(walk.model.levels, doubtful, se[judged])
    trips = int(estimate.trips[judged].min())
    extremes = [block.extremes for block in state.blocks if block.extremes is not None]
    return Outcome(
        log_share=log_share.reshape(shape),
        se=se.reshape(shape),
        se_by_energy=se_by_energy,
        typical=_choose_typical(walk, rng),
        status=Status(walk.converged, walk.n_steps, trips, resumed_from),
        finished=walk.is_finished(),
        doubt=doubt,
        deviations=deviations,
        parts=estimate.parts,
        extremes=np.concatenate(extremes) if extremes else None,
        outgrown_parts=latest.parts if walk.has_outgrown() else None,
        cell_deviations=estimate.cell_deviations if walk.converged else None,
        too_rare=rare.reshape(shape),
    )


def _describe_doubt(levels: Levels, doubtful: Array, se: Array) -> str:
    numbers = np.flatnonzero(doubtful.any(axis=1))
    if not len(numbers):
        return "All levels are near tol, but the final check was not reached."
    worst = "unknown" if se.max() == math.inf else f"{se.max():.2g}"
    return (
        f"Doubtful levels: {levels.name(numbers)} (largest standard error: {worst}). "
        "Levels beyond those found may exist."
    )


def _choose_typical(walk: AdaptiveWalk, rng: np.random.Generator) -> Array:
    """Draw from the walkers' reservoirs, each in proportion to its time at the best level."""
    blocks, model = walk.state.blocks, walk.model
    ranks = np.concatenate([block.kept_rank.ravel() for block in blocks])
    mass = np.concatenate([block.kept_mass.ravel() for block in blocks])
    mass = np.repeat((mass + 1e-300) * (ranks == ranks.min()), N_KEPT)
    points = (np.arange(N_TYPICAL) + rng.random()) / N_TYPICAL
    chosen = rng.permutation(np.searchsorted(np.cumsum(mass / mass.sum())[:-1], points, "right"))
    kept = [row for block in blocks for row in block.kept.reshape(-1, model.n_sites)]
    states = np.array([kept[index] for index in chosen])
    if model.variables.symmetric:
        mirrored = walk.state.ranks()[model.levels_of(states)] != ranks.min()
        states[mirrored] = model.mirror(states[mirrored])
    return states
