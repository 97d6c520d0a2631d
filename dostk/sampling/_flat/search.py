"""A best-first search for rare states, from those that the walkers have met.

It keeps no balance and never returns to a state, so it finds many times more rare states per
proposal than the walk, and other ones. What it finds is known from then on; it counts nothing.
"""

import math

import numpy as np

from dostk._density.floors import Floors
from dostk._density.log_arrays import nearest, quantile
from dostk._simd.arrays import LANES, Array, round_up
from dostk._simd.streams import make_streams
from dostk.sampling._flat.histogram import level_log_probabilities
from dostk.sampling._flat.known import KnownStates, capacity, hash_keys, listed_cells
from dostk.sampling._flat.state import AdaptiveState
from dostk.sampling._lanes.block import Block, Notes
from dostk.sampling._lanes.variables import leads_up
from dostk.sampling._model import Model, Walkers, spare_walkers

# A search tries this many moves per proposal that the walk has made since the last one.
MOVES_PER_STEP = 0.035
LEAST_STATES = 2048
# In units of Model.pacing_cost: what the smallest search may cost, and what any may.
LEAST_WORK, MOST_WORK = 2 * 10**8, 4 * 10**9
MOST_BYTES = 2**25
N_STAGES, LEAST_WIDTH = 48, 192
# The queue holds enough states for this many stages.
QUEUED_STAGES = 2
HASH_BITS = 40
# There is no search where as many plain guesses as the walk has made would hit every cell so often.
EASY_HITS = 4
MOST_NOTES, NOTED_BYTES = 256, 2**16


def pays(model: Model, state: AdaptiveState, n_steps: int) -> bool:
    """Say whether there are cells for jumps to help with, and a search would be a small cost."""
    density = state.histogram.log_density[: state.variables.n_energy_cells]
    few = listed_cells(density, model) & (
        state.found_before | (state.known.counts(len(density)) > 0)
    )
    return (
        bool(few.any() and state.found_before.any())
        and MOVES_PER_STEP * n_steps >= LEAST_STATES * model.n_sites
    )


def search(model: Model, floors: Floors, state: AdaptiveState, n_steps: int) -> KnownStates:
    """Return the known states after a search that befits a walk of ``n_steps`` proposals."""
    variables, known = state.variables, state.known
    density = state.histogram.log_density[: variables.n_energy_cells]
    wanted = (state.wanted | state.wanted[::-1] if variables.symmetric else state.wanted).ravel()
    above_floors = ~floors.beyond(density, variables.n_values)
    # An unseen cell may hold a single state.
    rarest = max(density[above_floors].min(), -model.log_volume or -math.inf)
    if n_steps * math.exp(rarest) > EASY_HITS:
        return known
    listed = listed_cells(density, model) & above_floors
    commonness = _commonness(state, wanted & above_floors)

    per_state = model.n_sites * model.pacing_cost
    most = min(MOST_WORK // per_state, MOST_BYTES // model.state_bytes)
    least = min(LEAST_STATES, max(LEAST_WORK // per_state, 8 * LANES))
    budget = min(max(int(MOVES_PER_STEP * n_steps / model.n_sites), least), most)
    indices = _variables_toward(state, listed & wanted)
    if not indices or budget < LANES:
        return known

    rng = np.random.default_rng([state.blocks[0].exchange_seed, state.n_partial_sweeps, 1])
    left = [_left_behind(model, block, state.approximate) for block in state.blocks]
    seeds = KnownStates.of(model, np.concatenate([*left, model.draw(rng, 1)]), state.approximate)
    known = known.joined(seeds.select(listed[seeds.cells]), commonness, capacity(model))
    walkers, allowance = spare_walkers(model, state.approximate), budget // len(indices)
    for index in indices:
        # Half of the budget at most goes to states that the search sets out from.
        order = np.lexsort((rng.random(len(known.cells)), commonness[known.cells]))
        start = known.select(np.sort(order[: allowance // 4])).joined(
            seeds, commonness, allowance // 2
        )
        scores = _bins(state, index) if index else commonness
        states, hashes, cells = _best_first(walkers, start, index, scores, allowance, rng)
        new = KnownStates.of(model, states[listed[cells] & ~known.holds(hashes)], state.approximate)
        known = known.joined(new, commonness, capacity(model))
    return known


def _left_behind(model: Model, block: Block, approximate: bool) -> Array:
    """Take the kept and the noted states from which their walkers have since gone back to the bulk.

    A long stay stands for all the states like it that no walker has found. If its state became
    known, a jump would cut the stay short, and the estimate would come out low.
    """
    kept, lanes = block.kept.reshape(-1, model.n_sites), np.arange(LANES)
    cells = spare_walkers(model, approximate).locate(kept, hash_keys(model.n_sites))[1]
    cells, away = cells.reshape(block.kept.shape[:3]), np.True_
    for replica, excursion in zip(block.replica, block.excursion, strict=True):
        arrivals = block.stamps[replica[:, None], cells, lanes[:, None]]
        away = away & (arrivals != excursion[:, None])
    if block.notes is None:
        n_notes = max(min(MOST_NOTES, NOTED_BYTES // model.state_bytes), 1)
        block.notes = Notes(kept[[0] * n_notes], np.full((n_notes, 4), -1, np.int32))
    cell, lane, replica, excursion = block.notes.places.T
    excursions = np.take_along_axis(block.excursion, np.argsort(block.replica, axis=0), axis=0)
    left = (cell >= 0) & (excursions[replica, lane] != excursion)
    block.notes.places[left] = -1
    return np.concatenate([kept[away.ravel()], block.notes.states[left]])


def _commonness(state: AdaptiveState, wanted: Array) -> Array:
    """Rank the energy's cells from the most favoured on, with wanted ones never seen in front."""
    distance = nearest(state.found_before.reshape(state.wanted.shape))[0].ravel()
    keys = state.bias[: len(wanted)] + distance * wanted
    return np.unique(-keys, return_inverse=True)[1]


def _variables_toward(state: AdaptiveState, targets: Array) -> list[int]:
    """Return the guides that lead toward some of these cells, or the energy."""
    variables = state.variables
    levels = np.flatnonzero(targets) // variables.n_values
    if not len(levels):
        return []
    middle = quantile(level_log_probabilities(state.histogram, variables), 0.5)
    low, high = levels[0] < middle, levels[-1] > middle and not variables.symmetric
    last_pair = range(1, len(variables.table))[-2:]
    guides = [k for k in last_pair if (high if leads_up(k) else low)]
    # No guide leads along a second axis, or to a gap between levels.
    return guides if guides and variables.n_values == 1 else [*guides, 0]


def _bins(state: AdaptiveState, index: int) -> Array:
    """Return scores by cell that are the bins of one guide."""
    scores = np.zeros(state.variables.n_cells, np.int64)
    own = state.variables.split(scores)[index]
    own[:] = np.arange(len(own))[:, None]
    return scores


def _best_first(
    walkers: Walkers,
    start: KnownStates,
    index: int,
    scores: Array,
    budget: int,
    rng: np.random.Generator,
) -> tuple[Array, Array, Array]:
    """Look around the states of lowest score, in stages. Return them, their hashes and cells."""
    n_sites, width = (
        start.states.shape[1],
        round_up(max(budget // N_STAGES, min(LEAST_WIDTH, budget // 8))),
    )
    states, count = np.empty((budget + width, n_sites), start.states.dtype), len(start.states)
    states[:count] = start.states
    keys, streams, scores = hash_keys(n_sites), make_streams(rng), scores.astype(np.int32)
    # States with the same slot are taken for one, which at worst hides one of them.
    slot_shift = np.uint64(64 - (256 * budget).bit_length())
    seen = np.zeros(2 ** (64 - int(slot_shift)), bool)
    seen[start.hashes >> slot_shift] = True
    queue = np.empty((5, 0), np.int64)  # rank, hash, and the parent, site and value that make it
    hashes, cells, done, lid = [start.hashes], [], 0, scores.max()
    while done < count:
        own, after, values = walkers.neighbours(states[done:count], index, streams)
        cells.append(own)
        if count >= budget:
            break
        after = scores[after]
        lid = min(lid, _lid(after, 2 * QUEUED_STAGES * width))
        batch, site, lane = np.unravel_index(np.flatnonzero(after <= lid), after.shape)
        parent = np.minimum(batch * LANES + lane, count - done - 1)
        value = values[batch, site, lane].astype(np.int64)
        step = (value - states[done + parent, site]).view(np.uint64)
        new = hashes[-1][parent] + keys[site] * step
        fresh = np.flatnonzero(~seen[new >> slot_shift])
        fresh = fresh[np.unique(new[fresh], return_index=True)[1]]
        seen[new[fresh] >> slot_shift] = True
        rank = after[batch, site, lane].astype(np.int64) << HASH_BITS
        rank |= (new >> np.uint64(8)).view(np.int64) & 2**HASH_BITS - 1
        entries = np.array([rank, new.view(np.int64), done + parent, site, value])[:, fresh]
        queue = np.concatenate([queue, entries], axis=1)
        queue = queue[:, np.argsort(queue[0])[: QUEUED_STAGES * width]]
        full = queue.shape[1] == QUEUED_STAGES * width
        lid = queue[0, -1] >> HASH_BITS if full else scores.max()
        (_, new, parent, site, value), queue = queue[:, :width], queue[:, width:]
        done, count = count, count + len(new)
        states[done:count] = states[parent]
        states[np.arange(done, count), site] = value
        hashes.append(new.view(np.uint64))
    return states[:count], np.concatenate(hashes), np.concatenate(cells)


def _lid(scores: Array, count: int) -> int:
    """Return the least score that ``count`` of these do not exceed."""
    return int(np.searchsorted(np.cumsum(np.bincount(scores.ravel())), count))
