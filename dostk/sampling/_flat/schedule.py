"""The adaptive schedule from end to end: run the walk, and hand over what it has measured."""

from functools import partial

import numpy as np

from dostk._density.diagnostics import Diagnostic, SeparateWindows
from dostk._density.measurement import N_BEST_STATES, Measurement
from dostk._density.state_sample import StateSample
from dostk._runtime.parallel import Workers
from dostk._simd.arrays import LANES, Array
from dostk._simd.streams import make_generator, resample
from dostk._validation.checks import check_limit
from dostk.sampling._flat import early_stop
from dostk.sampling._flat.learned import Learned
from dostk.sampling._flat.state import AdaptiveState
from dostk.sampling._flat.tuning import Tuning
from dostk.sampling._flat.walk import AdaptiveWalk
from dostk.sampling._lanes._constants import N_KEPT
from dostk.sampling._lanes.block import NO_RANK, Block
from dostk.sampling._model import Model
from dostk.sampling._schedule import MAX_WALKER_BYTES, Request
from dostk.sampling._settings import Settings


def run_adaptive(request: Request, settings: Settings) -> Measurement:
    """Sample until the wanted cells reach ``tol``, or the budget is spent."""
    model, shape = request.model, (settings.n_blocks, settings.n_windows)
    _check_memory(model, settings.n_blocks * settings.n_windows * LANES)
    settings.warn_of_idle_cores(settings.n_blocks, settings.n_blocks * LANES)
    tuning, budget = Tuning.of(model, request.floors), settings.budget_at(model.step_cost)
    rng = make_generator(settings.random_state, "walk")
    choosing = rng.spawn(1)[0]
    with Workers(budget.n_jobs, settings.n_blocks, model, not model.holds_gil) as workers:

        def make_walk(state: AdaptiveState) -> AdaptiveWalk:
            return AdaptiveWalk(model, tuning, state, workers, budget, request.known)

        def readings(state: AdaptiveState) -> Array:
            held = [each.T for block in state.blocks for each in block.states]
            held += [block.kept.reshape(-1, model.n_sites) for block in state.blocks]
            return request.readings([*held, state.known.states], [b.sample for b in state.blocks])

        fresh = AdaptiveState.start(model, request.wanted, *shape, rng)
        key = partial(request.checkpoint_key, shape + budget.tolerance.key, settings.random_state)
        walk, _ = budget.resume(
            make_walk,
            fresh,
            key,
            workers.remote,
            request.first_slice,
            readings if model.has_functions else None,
        )
        walk.spend_the_rest()
    stopped: list[Diagnostic] = (
        [] if walk.converged else [budget.spent(walk.n_steps, walk.is_finished(), request.wanted)]
    )
    return _measurement(walk, stopped, min(walk.resumed_from, walk.n_steps), choosing)


def _check_memory(model: Model, n_walkers: int) -> None:
    variables, state = model.variables, model.state_bytes
    tallies = 8 * (variables.n_cells + variables.n_levels * variables.n_parts)
    each = model.working_bytes + (1 + N_KEPT) * state + tallies
    advice = "Lower n_walkers or n_windows."
    check_limit("bytes for the walkers", n_walkers * each, MAX_WALKER_BYTES, advice)


def _measurement(
    walk: AdaptiveWalk, diagnostics: list[Diagnostic], resumed_from: int, rng: np.random.Generator
) -> Measurement:
    state, model, shape = walk.state, walk.model, walk.state.wanted.shape
    latest = state.estimate(detailed=True)
    estimate = latest if walk.converged else early_stop.best_estimate(walk, latest)
    log_probability = estimate.log_probability
    found = log_probability > -np.inf
    judged = walk.judged(found, log_probability)
    if not walk.converged:
        diagnostics += [SeparateWindows(latest.gaps)] * bool(latest.gaps)
        diagnostics += early_stop.diagnose(walk, estimate, judged)
    best = _choose_best(walk, rng)
    extremes = [block.parts.extremes for block in state.blocks if block.parts]
    samples = [block.sample for block in state.blocks if block.sample]
    return Measurement(
        log_probability=log_probability.reshape(shape),
        se=estimate.se.reshape(shape),
        measured=(found & ~walk.tuning.floors.too_rare(log_probability, shape[1])).reshape(shape),
        se_by_level=estimate.se_by_level,
        best_states=best,
        n_steps=walk.n_steps,
        n_round_trips=int(estimate.trips[judged].min()),
        resumed_from_step=resumed_from,
        diagnostics=tuple(diagnostics),
        floors=walk.tuning.floors,
        deviations=estimate.deviations,
        cell_deviations=estimate.cell_deviations,
        parts=estimate.parts,
        observed=_all_observed(state.blocks),
        sample=StateSample.joined(samples, LANES) if samples else None,
        n_seen=_count_seen(walk, log_probability, best),
        extremes=np.concatenate([*extremes, state.known.outermost(shape[1])]) if extremes else None,
        strays=model.levels.strays(np.asarray(latest.parts)) if walk.has_outgrown() else None,
        memory=Learned.of(model, state),
    )


def _all_observed(blocks: list[Block]) -> Array | None:
    sums = [block.observed for block in blocks if block.observed is not None]
    if not sums:
        return None
    moments = np.sum([each[..., LANES:] for each in sums], axis=0)
    return np.concatenate([*(each[..., :LANES] for each in sums), moments], axis=2)


def _count_seen(walk: AdaptiveWalk, log_probability: Array, best_states: Array) -> Array:
    shape, state = walk.state.wanted.shape, walk.state
    counts = np.maximum(state.known.counts(len(log_probability)), log_probability > -np.inf)
    counts = counts.reshape(shape).sum(axis=1)
    best = np.where(counts > 0, state.ranks(), NO_RANK).argmin()
    if state.ranks()[best] == min(_best_ranks(walk)):
        counts[best] = max(counts[best], len({row.tobytes() for row in best_states}))
    return counts


def _best_ranks(walk: AdaptiveWalk) -> tuple[int, int]:
    """Return the best rank of a level among the kept states, and among the known ones."""
    state = walk.state
    cells = state.known.cells[walk.proven[state.known.cells]]
    known = state.ranks()[cells // state.variables.n_values].min(initial=NO_RANK)
    return min(block.kept_rank.min() for block in state.blocks), known


def _choose_best(walk: AdaptiveWalk, rng: np.random.Generator) -> Array:
    """Draw from the walkers' reservoirs, each in proportion to its time at the best level."""
    state, blocks, model = walk.state, walk.state.blocks, walk.model
    kept_rank, known_rank = _best_ranks(walk)
    if known_rank < kept_rank:
        best = state.ranks()[state.known.cells // state.variables.n_values] == known_rank
        return state.known.states[rng.choice(np.flatnonzero(best), N_BEST_STATES)]
    ranks = np.concatenate([block.kept_rank.ravel() for block in blocks])
    mass = np.concatenate([block.kept_mass.ravel() for block in blocks])
    mass = np.repeat((mass + 1e-300) * (ranks == ranks.min()), N_KEPT)
    chosen = rng.permutation(resample(mass / mass.sum(), N_BEST_STATES, rng))
    kept = [row for block in blocks for row in block.kept.reshape(-1, model.n_sites)]
    states = np.array([kept[index] for index in chosen])
    if model.variables.symmetric:
        mirrored = walk.state.ranks()[model.levels_of(states)] != ranks.min()
        states[mirrored] = model.mirror(states[mirrored])
    return states
