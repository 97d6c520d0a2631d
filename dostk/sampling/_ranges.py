"""Models whose levels are not known beforehand: find the range, lay the levels, and run.

Scouts give the range. If the run then meets an energy beyond the levels, or off their grid, it
starts again on levels that have a place for it.
"""

from pathlib import Path

import numpy as np

from dostk._density.binning import MAX_BINS, MAX_LEVELS, Binning, Bins, Range, plan_binning
from dostk._density.combs import edges_between_teeth
from dostk._density.floors import NO_FLOORS, Floors
from dostk._density.levels import Levels
from dostk._runtime.progress import Progress
from dostk._runtime.running import Checkpoint
from dostk._simd.arrays import Array, row_batches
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
MOST_AUTO_BINS = 9 * MAX_BINS // 10  # the walk may go a little beyond the scouts
# A run sees each state of its lowest level many times only if there are no more than these.
MOST_RESOLVED_STATES = 400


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
        binning = lay_levels(model, seen, step, bins, ends, refuted)
        if settings.checkpoint_dir is not None and model.is_spin_system:
            earlier = None if binning.levels.on_grid else _stored(model, seen, bins, ends, settings)
            binning = earlier or binning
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
    rng = make_generator(settings.random_state, "annealing")
    # The levels name a checkpoint, so where there is one they must not depend on the clock.
    patience = settings.seconds_left / 2 if settings.checkpoint_dir is None else None
    with Progress(settings.title, settings.verbose) as progress:
        states = scout(_for_scouting(model, rng), rng, progress, patience)
    given = states[:0] if init is None else init
    extremes, seen = _extremes(model, np.concatenate([states, given]))
    if isinstance(bins, np.ndarray):
        seen = np.union1d(seen, typical_energies(model, settings))  # they show ties on edges
    return extremes, seen


def lay_levels(
    model: BinnedModel,
    seen: Array,
    step: float | None,
    bins: Bins,
    ends: Range,
    refuted: float | None = None,
) -> Binning:
    """``step`` is that of a grid through the energies seen, which is not used if ``refuted``."""
    if step == 0:
        step = abs(float(seen.min())) or 1.0  # a single energy so far
    if step is not None and (step == refuted or np.ptp(seen) > step * model.most_steps):
        step = None
    n_auto = min(model.n_auto_bins, MOST_AUTO_BINS)
    if bins is None and step is None and model.is_spin_system:
        energies = _random_energies(model, np.random.default_rng(0))
        if (edges := edges_between_teeth(energies, seen, n_auto)) is not None:
            return plan_binning(seen, model.bounds, None, len(edges), edges, ends).continued()
    return plan_binning(seen, model.bounds, step, n_auto, bins, ends)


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
    return earlier if Checkpoint(str(settings.checkpoint_dir), "dos", key).path.exists() else None


def has_checkpoint(model: BinnedModel, bins: Bins, ends: Range, settings: Settings) -> bool:
    """Say whether an adaptive run of this model, on real energies, has left a checkpoint."""
    if settings.checkpoint_dir is None or not any(Path(settings.checkpoint_dir).glob("dos-*")):
        return False
    return _stored(model, _survey(model, bins, settings)[1], bins, ends, settings) is not None


def typical_energies(model: BinnedModel, settings: Settings) -> Array:
    """Return the energies of as many random states as a moment allows."""
    return _random_energies(model, make_generator(settings.random_state, "typical losses"))


def _random_energies(model: BinnedModel, rng: np.random.Generator) -> Array:
    batch = int(np.clip(PROBING_WORK // (model.n_sites * model.pacing_cost), 16, 10_000))
    return np.concatenate([model.energy(model.draw(rng, batch)) for _ in range(8)])


def _warn_of_poor_bins(run: Run, seen: Array) -> None:
    levels, edges = run.binning.levels, run.binning.edges
    if levels.on_grid or edges is None:
        return
    low, lowest = seen.min(), levels.index(seen.min())
    entropy = run.measurement.log_probability_by_level[lowest] + run.request.model.log_volume
    noise = min(1e-9, 1e-9 * levels.width) + 1e-12 * abs(low)
    close = np.unique(seen[seen < low + levels.width / 100])
    crowded = np.count_nonzero(np.diff(close) > noise) > 1
    if entropy > np.log(MOST_RESOLVED_STATES) and run.measurement.parts is not None:
        # However many they are, states that share the lowest energy are seen often.
        visits, _, variances = (each[lowest] for each in levels.moments(run.measurement.parts))
        first, sharp = (visits > 0).argmax(), variances <= run.request.model.rounding**2
        crowded |= not (sharp[first] and visits[first] > 0.01 * visits.sum())
    proven = low <= (run.request.model.bounds or [-np.inf])[0] + noise
    if crowded and not proven and entropy > np.log(3) and run.wanted_levels[lowest]:
        warn(
            BinningWarning,
            f"Bins {edges[1] - edges[0]:.3g} wide do not resolve the low energies: the lowest "
            f"holds some e^{entropy:.0f} states. There may be lower ones than the lowest seen, and "
            "averages at low temperature are not reliable. Pass edges for the low part as bins, "
            "lower any penalties that set the range, or enumerate.",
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
    energies = np.concatenate([model.energy(states[rows]) for rows in row_batches(*states.shape)])
    return states[[energies.argmin(), energies.argmax()]], energies
