"""Models whose levels are not known beforehand: find the range, lay the levels, and run.

Annealing gives the range. If the walk then meets an energy beyond the levels, or off their grid,
it starts again on levels that have a place for it.
"""

import copy
from abc import abstractmethod
from typing import NamedTuple, Self

import numpy as np

from dostk._runtime.progress import Progress
from dostk._simd.arrays import Array
from dostk._simd.streams import make_generator
from dostk._validation.warning import warn
from dostk.exceptions import BinningWarning
from dostk.sampling._annealing import anneal
from dostk.sampling._binning import Binning, Bins, Range, plan_binning
from dostk.sampling._levels import Levels
from dostk.sampling._model import Model
from dostk.sampling._outcome import Outcome
from dostk.sampling._run import Settings, run_adaptive

# With no bounds, annealing can follow the energy this many spreads away from that of random states.
SCOUTING_REACH = 2**12
MOST_ATTEMPTS = 30
PROBING_WORK = 10**7  # in units of Model.step_cost
# A lowest level is unresolved if it holds more states than this, with energies close together.
MOST_UNRESOLVED_STATES = 50


class BinnedModel(Model):
    """A model that can be put on any levels."""

    bounds: Range | None = None  # rigorous ones
    centre: float | None = None  # the energy about which ``mirror`` reflects, if it does
    n_auto_bins: int
    most_steps: int  # the most levels of a grid that are worth keeping apart
    rounding: float  # how far the kernel's energies may be off; ``adopt`` sets it
    seen: Array  # the energies that the levels were planned from

    @abstractmethod
    def grid_step(self, energies: Array) -> float | None:
        """Return the spacing of the grid that all energies lie on, given some; None if none."""

    @abstractmethod
    def adopt(self, levels: Levels) -> None:
        """Prepare the kernel's arrays, so that its costs are in ``levels.unit``."""

    def decode(self, states: Array) -> Array:
        """Return states as users write them, in a type whose products cannot overflow."""
        return states.astype(np.int64)

    def on(self, levels: Levels, seen: Array) -> Self:
        """Return a copy that is ready to be sampled on these levels."""
        model, middle = copy.copy(self), levels.origin + levels.width * levels.count / 2
        centred = self.centre is not None and abs(middle - self.centre) < 1e-6 * levels.width
        model.levels, model.seen = levels, seen
        model.variables = levels.variables(symmetric=centred and levels.on_grid)
        model.adopt(levels)
        return model


class BinnedRun(NamedTuple):
    model: BinnedModel
    binning: Binning
    wanted: Array
    outcome: Outcome
    extremes: Array  # the lowest and the highest state seen


def run_binned(
    model: BinnedModel,
    bins: Bins,
    ends: Range,
    settings: Settings,
    values: Array | None = None,
    init: Array | None = None,
) -> BinnedRun:
    """``values`` marks what is wanted of a second axis, and ``init`` are known states."""
    rng = make_generator(settings.random_state, "annealing")
    # The levels name a checkpoint, so where there is one they must not depend on the clock.
    patience = settings.seconds_left / 2 if settings.checkpoint_dir is None else None
    with Progress(settings.title, settings.verbose) as progress:
        states = anneal(_for_scouting(model, rng), rng, progress, patience)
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
        known = np.concatenate([extremes, given])
        outcome = run_adaptive(placed, wanted, settings, known, init)
        extremes, more = _extremes(model, np.concatenate([extremes, np.asarray(outcome.extremes)]))
        if outcome.outgrown_parts is None:
            run = BinnedRun(placed, binning, wanted, outcome, extremes)
            _warn_of_poor_bins(run, np.r_[seen, more])
            return run
        strays = binning.levels.strays(outcome.outgrown_parts)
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


def _warn_of_poor_bins(run: BinnedRun, seen: Array) -> None:
    levels, edges = run.binning.levels, run.binning.edges
    if levels.on_grid or edges is None:
        return
    low, lowest = seen.min(), levels.index(seen.min())
    close = np.unique(seen[seen < low + levels.width / 100])
    entropy = np.logaddexp.reduce(run.outcome.log_share[lowest]) + run.model.log_volume
    crowded = entropy > np.log(MOST_UNRESOLVED_STATES) and run.wanted[lowest].any()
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
