"""Choosing the levels and the floor for a network's energy, and running the sampler on them."""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from dostk._io.schema import stored
from dostk._simd.arrays import Array
from dostk._validation.checks import check_limit, check_real, is_auto
from dostk._validation.warning import warn
from dostk.dos._input import Data, mark_range, read_init
from dostk.dos._witnesses import witnesses
from dostk.exceptions import FloorWarning
from dostk.networks._general.data import GeneralData
from dostk.networks._general.model import LOG_ROUNDING, GeneralModel
from dostk.networks._sign.classic import ClassicSchedule, run_classic
from dostk.networks._sign.data import SignData
from dostk.networks._sign.model import SignModel
from dostk.sampling._binned import run_binned, typical_energies
from dostk.sampling._binning import Binning, Bins, Range, check_bins, check_range, plan_binning
from dostk.sampling._curves import make_curve
from dostk.sampling._levels import Levels, common_step
from dostk.sampling._model import Model
from dostk.sampling._outcome import Outcome
from dostk.sampling._result import DensityOfStates
from dostk.sampling._run import Settings, run_adaptive

LOSS_FLOOR = -50.0
# Losses far above those of random networks are followed only this deep, unless they are asked for.
UPPER_LOSS_FLOOR = -10.0
# Sums of weights on a grid with more steps than this are binned.
MOST_STEPS = 10_000
MAX_WANTED_CELLS = 20_000
MAX_CELLS = 500_000


@stored("CountedLevels", "binning log_share rarest")
@dataclass(frozen=True, eq=False)
class CountedLevels:
    """What a fit of a general network keeps of its levels, in order to draw from them."""

    binning: Binning
    log_share: Array | None = None  # -inf where a level was not measured
    rarest: float = 0.0


class Count(NamedTuple):
    model: Model
    wanted: Array  # marks cells
    outcome: Outcome
    binning: Binning | None = None  # None for sign networks
    extremes: Array | None = None  # the lowest and the highest energy seen, where annealing looked

    def curve(self, quantity: str) -> DensityOfStates:
        levels, rounding = self.wanted_levels(), 0.0
        if isinstance(self.model, GeneralModel) and not self.model.levels.on_grid:
            rounding = self.model.rounding
        return make_curve(
            self.outcome, self.model, levels, self.binning, quantity, self.extremes, rounding
        )

    def levels(self) -> CountedLevels | None:
        if self.binning is None:
            return None
        log_share = np.logaddexp.reduce(self.outcome.log_share, axis=1)
        return CountedLevels(
            self.binning, np.where(self.measured(), log_share, -np.inf), self.model.rarest
        )

    def wanted_levels(self) -> Array:
        return self.wanted.reshape(len(self.wanted), -1).max(axis=1)

    def measured(self) -> Array:
        return self.wanted_levels() & self.outcome.measured_levels()


def count_networks(
    data: Data,
    estimator: Any,
    settings: Settings,
    values: Array | None = None,
    classic: ClassicSchedule | None = None,
) -> Count:
    """Run the sampler. ``values`` marks what is wanted of a second axis."""
    bins, floor = check_bins(estimator.bins), _floor(data, estimator.min_log_probability)
    init = read_init(estimator.init, data)
    if init is not None and classic is not None:
        raise ValueError("init needs schedule='adaptive'.")
    plain, ends = data.quantity == "errors", estimator.energy_range
    if plain:
        check_no_bins(bins)
        wanted = _cells(mark_range("energy_range", ends, data.n_train), values)
    if isinstance(data, SignData):
        sign = SignModel(data)
        if classic is not None:
            return Count(sign, wanted, run_classic(sign, wanted, settings, classic))
        sign.floors = floor, floor
        return _run(sign, None, wanted, settings, init)
    if classic is not None:
        raise ValueError(
            "The classic schedule is for ±1 weights, sign units and plain errors, with no biases, "
            "convolutions or weights on rows. Use schedule='adaptive'."
        )

    model, ends = GeneralModel(data), check_range(ends)
    model.floors = floor, floor
    if data.loss != "errors":
        return _count_losses(model, bins, ends, settings, values, init)
    binning = binning_of_errors(data.shares, bins, ends)
    if not plain:
        wanted = _cells(binning.wanted(ends), values)
    if isinstance(bins, np.ndarray):
        binning.warn_of_ties(typical_energies(model, settings))
    count = _run(model, binning, wanted, settings, init)
    lowest = np.flatnonzero(np.isfinite(count.outcome.log_share).any(axis=1))[0]
    cut = wanted[lowest].any() and not count.measured()[lowest]
    if cut and is_auto(estimator.min_log_probability):
        warn(
            FloorWarning,
            f"The lowest levels are rarer than the floor of e^{floor:.0f}, and are left as NaN. "
            "Lower min_log_probability to measure them.",
        )
    return count


def check_no_bins(bins: Bins) -> None:
    if bins is not None:
        raise ValueError("bins is for a loss or for weighted errors; each error count is a level.")


def binning_of_errors(shares: Array, bins: Bins, ends: Range) -> Binning:
    """Cover all sums of the rows' weights, which is a range known beforehand."""
    span = 0.0, float(shares.sum())
    step = common_step(shares, MOST_STEPS, 1e-13 * shares.max())
    if np.all(shares % 1 == 0) and span[1] <= max(MOST_STEPS, 4 * len(shares)):
        step = 1.0  # as if the rows were repeated
    elif step and span[1] > step * MOST_STEPS:
        step = None
    if step and bins is None:
        levels = Levels(-step / 2, step, round(span[1] / step) + 1, 0, True)
        return Binning(levels, trimmed=False)
    # If it can be had, the lowest level holds the solutions alone.
    n_auto = round(min(2 * span[1] / shares[shares > 0].min(), 8 * len(shares)))
    binning = plan_binning(span, span, step, n_auto, bins, ends, 0.0)
    inside = (binning.levels.middles >= -binning.levels.width / 2) & (
        binning.levels.middles <= span[1]
    )
    return binning.around(inside) if binning.trimmed else binning


def _count_losses(
    model: GeneralModel,
    bins: Bins,
    ends: Range,
    settings: Settings,
    values: Array | None,
    init: Array | None,
) -> Count:
    floor = model.floors[0]
    if 0 < model.log_volume <= -floor:
        # No network is rarer than the floor, so the whole spectrum is measured.
        placed, binning, wanted, outcome, extremes = run_binned(
            model, bins, ends, settings, values, _known(model, None, init)
        )
        found = outcome.measured_levels()
        binning = binning.around(found) if binning.trimmed else binning
        return Count(placed, wanted, outcome, binning, model.energy(extremes))

    typical = typical_energies(model, settings)
    mean = max(float(typical.mean()), 1e-3)
    spread = float(typical.std()) + 1e-3 * mean
    asked = max(
        ends[1] if ends[1] < math.inf else 0, bins[-1] if isinstance(bins, np.ndarray) else 0
    )
    if not asked:
        model.floors = floor, max(floor, UPPER_LOSS_FLOOR)
    top, width = mean + 30 * spread, min(mean / 50, spread / 5)
    top = max(top, 3 * typical.max(), min(asked, mean + 1000 * spread))
    edges = bins
    if bins is None:
        edges = width * np.arange(math.ceil(top / width) + 1)
    elif not isinstance(bins, np.ndarray):
        low = max(ends[0], 0)
        edges = np.linspace(low, asked or max(mean, low) + 5 * spread, bins + 1)
    seen = np.r_[0, typical, top]
    binning = plan_binning(
        seen,
        (0, top),
        None,
        math.ceil(top / width),
        edges,
        ends,
        3 * LOG_ROUNDING * model.layout.log_loss,
    )
    binning = replace(binning, levels=replace(binning.levels, open_top=True))
    if bins is None:
        binning = binning.on_levels()
    binning.warn_of_ties(typical)
    count = _run(model, binning, _cells(binning.wanted(ends), values), settings, init)

    # The outermost bins take in the tails beyond the floors.
    beyond = count.outcome.log_share[-1].max()
    last = math.inf if beyond > -math.inf else float(binning.levels.middles[-1])
    outer = 0.0 if ends[0] <= 0 else None, None if asked else last
    if beyond > UPPER_LOSS_FLOOR and ends[1] == math.inf:
        warn(
            FloorWarning,
            f"The loss has a heavy tail: a share of {math.exp(beyond):.1g} lies above {top:.3g}, "
            "and counts as that in the mean and the spread.",
        )
    if bins is None and count.measured().any():
        binning = binning.around(count.measured() | ~binning.wanted(ends) & binning.holds(), *outer)
    elif isinstance(bins, int) and not asked and (count.measured() & binning.holds()).any():
        below_last = np.logical_or.accumulate(count.measured()[::-1])[::-1]
        binning = binning.around(below_last, None, outer[1])
    return count._replace(binning=binning)


def _run(
    model: SignModel | GeneralModel,
    binning: Binning | None,
    wanted: Array,
    settings: Settings,
    init: Array | None,
) -> Count:
    if isinstance(model, GeneralModel) and binning is not None:
        model = model.on(binning.levels, np.zeros(0))
    outcome = run_adaptive(model, wanted, settings, _known(model, binning, init), init)
    return Count(model, wanted, outcome, binning)


def _known(
    model: SignModel | GeneralModel, binning: Binning | None, init: Array | None
) -> Array | None:
    given = model.data.reference, init, witnesses(model.data, binning)
    known = [states for states in given if states is not None]
    return (
        np.vstack(known).astype(np.int8 if isinstance(model, SignModel) else np.int32)
        if known
        else None
    )


def _floor(data: Data, given: Any) -> float:
    if not is_auto(given):
        return check_real("min_log_probability", given, high=-5, also="'auto'")
    if isinstance(data, GeneralData) and data.loss != "errors":
        return LOSS_FLOOR
    if data.architecture.values:
        return -math.inf
    # Twice as deep as fitting every row by chance.
    return -30 - 2 * data.n_train * math.log(max(data.architecture.n_outputs, 2))


def _cells(levels: Array, values: Array | None) -> Array:
    if values is None:
        return levels
    advice = "Use fewer rows, fewer test rows or, for distances, a smaller network."
    check_limit("cells", len(levels) * len(values), MAX_CELLS, advice)
    wanted = np.outer(levels, values)
    advice = "Each needs its own round trips: narrow energy_range or value_range."
    check_limit("cells to fill", int(wanted.sum()), MAX_WANTED_CELLS, advice)
    return wanted
