"""Models whose levels are not known beforehand: find the range, lay the levels, and run.

Scouts give the range. If the run then meets an energy beyond the levels, or off their grid, it
starts again on levels that have a place for it.
"""

from pathlib import Path

import numpy as np

from dostk._density.binning import (
    MAX_LEVELS,
    Binning,
    Bins,
    Range,
    Spread,
    binning_of_spread,
    plan_binning,
)
from dostk._density.floors import NO_FLOORS, Floors
from dostk._density.levels import Levels
from dostk._density.resolution import warn_of_crowding
from dostk._runtime.running import Checkpoint
from dostk._simd.arrays import Array, row_batches
from dostk._simd.streams import make_generator
from dostk.sampling._model import BinnedModel
from dostk.sampling._run import Run
from dostk.sampling._schedule import Request, Schedule
from dostk.sampling._scouting import random_energies, scout
from dostk.sampling._settings import Settings

# With no bounds, scouts can follow the energy this many spreads away from that of random states.
SCOUTING_REACH = 2**12
MOST_ATTEMPTS = 30


def find_range_and_run(
    schedule: Schedule,
    model: BinnedModel,
    bins: Bins,
    ends: Range,
    settings: Settings,
    floors: Floors = NO_FLOORS,
    values: Array | None = None,
    init: Array | None = None,
) -> Run:
    """``values`` marks what is wanted of a second axis, and ``init`` are known states."""
    extremes, seen = _survey(model, bins, settings, init)
    given, refuted = extremes[:0] if init is None else init, None
    for _ in range(MOST_ATTEMPTS):
        span, step = (float(seen.min()), float(seen.max())), model.grid_step(seen)
        binning = lay_levels(model, seen, None if step == refuted else step, bins, ends)
        if settings.budget.checkpoint_dir is not None and not binning.levels.on_grid:
            binning = _stored(model, seen, bins, ends, settings) or binning
        placed, wanted = model.on(binning.levels, seen), binning.wanted(ends)
        if values is not None:
            wanted = np.outer(wanted, values)
        request = Request(placed, wanted, floors, np.concatenate([extremes, given]), init)
        measurement = schedule(request, settings)
        met, strays = np.asarray(measurement.extremes), measurement.strays
        extremes, more = _extremes(model, np.concatenate([extremes, met]))
        if strays is None:
            run = Run(request, measurement, binning, extremes)
            _warn_of_poor_bins(run, np.r_[seen, more])
            return run
        seen, refuted = np.r_[seen, more, strays], binning.levels.width if len(strays) else refuted
    raise ValueError(
        f"The range of the energy grew {MOST_ATTEMPTS} times, to {span[0]:g} to {span[1]:g}, and "
        "has not settled. Bound the energy, or take its logarithm."
    )


def _survey(
    model: BinnedModel, bins: Bins, settings: Settings, init: Array | None = None
) -> tuple[Array, Array]:
    """Return the two extreme states that scouts find, and the energies that they have seen."""
    rng, budget = make_generator(settings.random_state, "annealing"), settings.budget
    # The levels name a checkpoint, so where there is one they must not depend on the clock.
    patience = budget.seconds_left / 2 if budget.checkpoint_dir is None else None
    with budget.progress() as progress:
        states = scout(_for_scouting(model, rng), rng, progress, patience)
    given = states[:0] if init is None else init
    extremes, seen = _extremes(model, np.concatenate([states, given]))
    if isinstance(bins, np.ndarray):
        seen = np.union1d(seen, typical_energies(model, settings))  # they show ties on edges
    return extremes, seen


def lay_levels(
    model: BinnedModel, seen: Array, step: float | None, bins: Bins, ends: Range
) -> Binning:
    """``step`` is that of a grid through the energies seen."""
    spread = Spread(seen, model.bounds, step, model.most_steps, model.n_auto_bins)
    return binning_of_spread(spread, bins, ends, model.comb_sample)


def _stored(
    model: BinnedModel, seen: Array, bins: Bins, ends: Range, settings: Settings
) -> Binning | None:
    """Return the bins of a checkpoint of format version 2, if there is one.

    It had no limit on automatic bins, and no regard for clusters of energies.
    """
    if 2 * model.n_auto_bins > MAX_LEVELS:
        return None
    earlier = plan_binning(seen, model.bounds, None, model.n_auto_bins, bins, ends)
    request = Request(model.on(earlier.levels, seen), earlier.wanted(ends))
    key = request.checkpoint_key((settings.n_blocks, settings.n_windows), settings.random_state)
    folder = str(settings.budget.checkpoint_dir)
    return earlier if Checkpoint(folder, "dos", key).path.exists() else None


def has_checkpoint(model: BinnedModel, bins: Bins, ends: Range, settings: Settings) -> bool:
    """Say whether an adaptive run of this model, on real energies, has left a checkpoint."""
    if (folder := settings.budget.checkpoint_dir) is None or not any(Path(folder).glob("dos-*")):
        return False
    return _stored(model, _survey(model, bins, settings)[1], bins, ends, settings) is not None


def typical_energies(model: BinnedModel, settings: Settings) -> Array:
    """Return the energies of as many random states as a moment allows."""
    return random_energies(model, make_generator(settings.random_state, "typical losses"))


def _warn_of_poor_bins(run: Run, seen: Array) -> None:
    model, levels, low = run.request.model, run.binning.levels, seen.min()
    proven = low <= (model.bounds or [-np.inf])[0] + levels.noise_at(low)
    if not (levels.on_grid or proven) and run.wanted_levels[levels.index(low)]:
        warn_of_crowding(run.measurement, levels, seen, model.log_volume, model.rounding)
    run.binning.warn_of_ties(np.unique(seen))


def _for_scouting(model: BinnedModel, rng: np.random.Generator) -> BinnedModel:
    """Put the model on levels that are surely wide enough, for their fine unit."""
    energies = model.energy(model.draw(rng, 32))
    spread = float(energies.std()) or abs(float(energies[0])) or 1.0
    middle, reach = float(energies.mean()), SCOUTING_REACH * spread
    low, high = model.bounds or (middle - reach, middle + reach)
    width = (high - low) / (2 * SCOUTING_REACH) or spread
    width = max(width, abs(low) * 2.0**-50)
    return model.on(Levels.spanning(low - width, width, 2 * SCOUTING_REACH + 2, False), energies)


def _extremes(model: BinnedModel, states: Array) -> tuple[Array, Array]:
    """Return the lowest and highest of some states and their mirror images, and all energies."""
    if model.centre is not None:
        states = np.concatenate([states, model.mirror(states)])
    energies = np.concatenate([model.energy(states[rows]) for rows in row_batches(*states.shape)])
    return states[[energies.argmin(), energies.argmax()]], energies
