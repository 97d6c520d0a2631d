"""What a run has found when it stops, converged or not."""

from typing import NamedTuple

import numpy as np

from dostk._simd.arrays import Array
from dostk.sampling._adaptive import AdaptiveWalk
from dostk.sampling._constants import N_KEPT
from dostk.sampling._histogram import too_rare
from dostk.sampling._learned import Learned
from dostk.sampling._unfinished import describe_doubt, earned, suggest_range
from dostk.sampling._walkers import NO_RANK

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
    n_seen: Array | None = None  # by energy: distinct states, or fewer
    advice: str = ""  # an energy_range that the same budget would do
    learned: Learned | None = None

    def measured(self) -> Array:
        found = self.log_share > -np.inf
        return found if self.too_rare is None else found & ~self.too_rare

    def measured_levels(self) -> Array:
        return self.measured().max(axis=1)


def conclude(walk: AdaptiveWalk, resumed_from: int, rng: np.random.Generator) -> Outcome:
    state, model, shape = walk.state, walk.model, walk.state.wanted.shape
    estimate = latest = state.estimate(detailed=True)
    if not walk.converged:
        estimate = earned(walk, latest)
    log_share, se, se_by_energy = estimate.log_share, estimate.se, estimate.se_by_energy
    rare = too_rare(log_share, shape[1], model.floors)
    judged, doubt, advice = walk.judged(log_share > -np.inf, log_share), "", ""
    if not walk.converged:
        if latest.gaps:
            pairs = ", ".join(f"{gap} and {gap + 1}" for gap in latest.gaps)
            doubt = f"Windows {pairs} do not overlap yet, so they were left out; try fewer. "
        doubt += describe_doubt(walk, estimate, judged)
        advice = suggest_range(walk, estimate, judged)
    typical = _choose_typical(walk, rng)
    extremes = [block.extremes for block in state.blocks if block.extremes is not None]
    return Outcome(
        log_share=log_share.reshape(shape),
        se=se.reshape(shape),
        se_by_energy=se_by_energy,
        typical=typical,
        status=Status(
            walk.converged, walk.n_steps, int(estimate.trips[judged].min()), resumed_from
        ),
        finished=walk.is_finished(),
        doubt=doubt,
        deviations=estimate.deviations,
        parts=estimate.parts,
        extremes=np.concatenate([*extremes, state.known.outermost(shape[1])]) if extremes else None,
        outgrown_parts=latest.parts if walk.has_outgrown() else None,
        cell_deviations=estimate.cell_deviations,
        too_rare=rare.reshape(shape),
        n_seen=_count_seen(walk, log_share, typical),
        advice=advice,
        learned=Learned.of(model, state),
    )


def _count_seen(walk: AdaptiveWalk, log_share: Array, typical: Array) -> Array:
    shape, state = walk.state.wanted.shape, walk.state
    counts = np.maximum(state.known.counts(len(log_share)), log_share > -np.inf)
    counts = counts.reshape(shape).sum(axis=1)
    best = np.where(counts > 0, state.ranks(), NO_RANK).argmin()
    if state.ranks()[best] == min(_best_ranks(walk)):
        counts[best] = max(counts[best], len({row.tobytes() for row in typical}))
    return counts


def _best_ranks(walk: AdaptiveWalk) -> tuple[int, int]:
    """Return the best rank of a level among the kept states, and among the known ones."""
    state = walk.state
    cells = state.known.cells[walk.proven[state.known.cells]]
    known = state.ranks()[cells // state.variables.n_values].min(initial=NO_RANK)
    return min(block.kept_rank.min() for block in state.blocks), known


def _choose_typical(walk: AdaptiveWalk, rng: np.random.Generator) -> Array:
    """Draw from the walkers' reservoirs, each in proportion to its time at the best level."""
    state, blocks, model = walk.state, walk.state.blocks, walk.model
    kept_rank, known_rank = _best_ranks(walk)
    if known_rank < kept_rank:
        best = state.ranks()[state.known.cells // state.variables.n_values] == known_rank
        return state.known.states[rng.choice(np.flatnonzero(best), N_TYPICAL)]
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
