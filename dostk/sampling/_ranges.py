"""Models whose levels are not known beforehand: find the range, lay the levels, and run.

Scouts give the range. If the run then meets an energy beyond the levels, or off their grid, it
starts again on levels that have a place for it.
"""

import numpy as np

from dostk._density.binning import Bins, Range, plan_binning
from dostk._density.floors import NO_FLOORS, Floors
from dostk._density.levels import Levels
from dostk._runtime.progress import Progress
from dostk._simd.arrays import Array
from dostk._simd.streams import make_generator
from dostk._validation.warning import warn
from dostk.exceptions import BinningWarning
from dostk.sampling._model import BinnedModel
from dostk.sampling._run import Run
from dostk.sampling._schedule import Request, Schedule
from dostk.sampling._scouting import scout
from dostk.sampling._settings import Settings

# With no bounds, scouts can follow the energy this many spreads away from that of random states.
SCOUTING_REACH = 2**12
MOST_ATTEMPTS = 30
PROBING_WORK = 10**7  # in units of Model.step_cost
# A lowest level is unresolved if it holds more states than this, with energies close together.
MOST_UNRESOLVED_STATES = 50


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
    rng = make_generator(settings.random_state, "annealing")
    # The levels name a checkpoint, so where there is one they must not depend on the clock.
    patience = settings.seconds_left / 2 if settings.checkpoint_dir is None else None
    with Progress(settings.title, settings.verbose) as progress:
        states = scout(_for_scouting(model, rng), rng, progress, patience)
    given = states[:0] if init is None else init
    extremes, seen = _extremes(model, np.concatenate([states, given]))
    if isinstance(bins, np.ndarray):
        seen = np.union1d(seen, typical_energies(model, settings))  # they show ties on edges
    refuted = None
    for _ in range(MOST_ATTEMPTS):
        span, step = (float(seen.min()), float(seen.max())), model.grid_step(seen)
        if step == 0:
            step = abs(span[0]) or 1.0  # a single energy so far
        if step is not None and (step == refuted or np.ptp(seen) > step * model.most_steps):
            step = None
        binning = plan_binning(seen, model.bounds, step, model.n_auto_bins, bins, ends)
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
        seen, refuted = np.r_[seen, more, strays], step if len(strays) else refuted
    raise ValueError(
        f"The range of the energy grew {MOST_ATTEMPTS} times, to {span[0]:g} to {span[1]:g}, and "
        "has not settled. Bound the energy, or take its logarithm."
    )


def typical_energies(model: BinnedModel, settings: Settings) -> Array:
    """Return the energies of as many random states as a moment allows."""
    rng = make_generator(settings.random_state, "typical losses")
    batch = int(np.clip(PROBING_WORK // (model.n_sites * model.pacing_cost), 16, 10_000))
    return np.concatenate([model.energy(model.draw(rng, batch)) for _ in range(8)])


def _warn_of_poor_bins(run: Run, seen: Array) -> None:
    levels, edges = run.binning.levels, run.binning.edges
    if levels.on_grid or edges is None:
        return
    low, lowest = seen.min(), levels.index(seen.min())
    close = np.unique(seen[seen < low + levels.width / 100])
    entropy = run.measurement.log_probability_by_level[lowest] + run.request.model.log_volume
    crowded = entropy > np.log(MOST_UNRESOLVED_STATES) and run.wanted_levels[lowest]
    if (
        crowded
        and len(close) > 2
        and np.ptp(close) > min(1e-9, 1e-9 * levels.width) + 1e-12 * abs(low)
    ):
        warn(
            BinningWarning,
            f"Bins {levels.width:.3g} wide do not resolve the low energies: the lowest holds some "
            f"e^{entropy:.0f} states, and large terms such as penalties set the range. The lowest "
            "state and averages at low temperature are not reliable. Pass edges for the low part "
            "as bins, or lower those terms.",
        )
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
    energies = model.energy(states)
    return states[[energies.argmin(), energies.argmax()]], energies
