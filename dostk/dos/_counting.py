"""Choosing the levels and the floors for a network's energy, and running a schedule on them."""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from dostk._density.binning import Binning, Bins, Range, check_bins, check_range, plan_binning
from dostk._density.floors import Floors
from dostk._density.log_arrays import quantile
from dostk._io.schema import stored
from dostk._simd.arrays import LANES, Array
from dostk._validation.checks import check_limit, check_real, is_auto
from dostk._validation.warning import warn
from dostk.dos._input import mark_range, read_init
from dostk.exceptions import FloorWarning
from dostk.networks._engines import Data, model_of, rare_networks
from dostk.networks._error_levels import binning_of_errors, check_no_bins, warn_of_light_rows
from dostk.networks._general.data import LOG_LOSS_ROUNDING
from dostk.networks._limits import check_time
from dostk.sampling._catalogue import SCHEDULES
from dostk.sampling._ranges import find_range_and_run, typical_energies
from dostk.sampling._run import Run
from dostk.sampling._schedule import Request, Schedule
from dostk.sampling._settings import Settings

LOSS_FLOOR = -50.0
# Losses far above those of random networks are followed only this deep, unless they are asked for.
UPPER_LOSS_FLOOR = -10.0
MAX_WANTED_CELLS = 20_000
MAX_CELLS = 500_000


@stored("CountedLevels", "binning log_probability rarest")
@dataclass(frozen=True, eq=False)
class CountedLevels:
    """What a fit keeps of the sampler's levels, in order to draw from them."""

    binning: Binning
    log_probability: Array | None = None  # -inf where a level was not measured
    rarest: float = 0.0

    @classmethod
    def of(cls, run: Run) -> Self:
        measurement, log_volume = run.measurement, run.request.model.log_volume
        reported = np.where(run.reported_levels, measurement.log_probability_by_level, -np.inf)
        return cls(run.binning, reported, measurement.floors.rarest(log_volume))

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Pickles of the second release have another name for the second field."""
        vars(self).update({key.replace("share", "probability"): state[key] for key in state})


def count_networks(
    schedule: Schedule, data: Data, estimator: Any, settings: Settings, values: Array | None = None
) -> Run:
    """``values`` marks what is wanted of a second axis."""
    bins, floor = check_bins(estimator.bins), _floor(data, estimator.min_log_probability)
    count = _Count(schedule, data, settings, values, read_init(estimator.init, data))
    if data.loss != "errors":
        return count.losses(bins, check_range(estimator.energy_range), floor)
    run = count.errors(bins, estimator.energy_range, floor)
    lowest = np.flatnonzero(run.measurement.log_probability_by_level > -np.inf)[0]
    if run.wanted_levels[lowest]:
        warn_of_light_rows(data.row_costs, data.labels[: data.n_train], run.binning.levels)
    cut = run.wanted_levels[lowest] and not run.reported_levels[lowest]
    if cut and is_auto(estimator.min_log_probability):
        warn(
            FloorWarning,
            f"The lowest levels are rarer than the floor of e^{floor:.0f}, and are left as NaN. "
            "Lower min_log_probability to measure them.",
        )
    return run


class _Count(NamedTuple):
    schedule: Schedule
    data: Data
    settings: Settings
    values: Array | None
    init: Array | None

    def errors(self, bins: Bins, ends: Any, floor: float) -> Run:
        data = self.data
        if data.quantity == "errors":
            check_no_bins(bins)
            wanted = mark_range("energy_range", ends, data.n_train)
        binning = binning_of_errors(data.row_costs, bins, check_range(ends))
        if data.quantity != "errors":
            wanted = binning.wanted(check_range(ends))
        if isinstance(bins, np.ndarray):
            binning.warn_of_ties(typical_energies(model_of(data), self.settings))
        return self._run(binning, wanted, Floors(floor, floor))

    def losses(self, bins: Bins, ends: Range, floor: float) -> Run:
        model = model_of(self.data)
        if not 0 < model.log_volume <= -floor:
            return self._losses_to_floors(typical_energies(model, self.settings), bins, ends, floor)
        # No network is rarer than the floor, so the whole spectrum is measured.
        rest = self.settings, Floors(floor, floor), self.values, self._known(None)
        run = find_range_and_run(self.schedule, model, bins, ends, *rest)
        if not run.binning.trimmed:
            return run
        return run._replace(binning=run.binning.around(run.measurement.measured_levels))

    def _losses_to_floors(self, typical: Array, bins: Bins, ends: Range, floor: float) -> Run:
        """Lay levels from 0 to far above the ``typical`` losses; the last takes all beyond."""
        mean = max(float(typical.mean()), 1e-3)
        spread = float(typical.std()) + 1e-3 * mean
        highest_edge = bins[-1] if isinstance(bins, np.ndarray) else 0
        asked = max(ends[1] if ends[1] < math.inf else 0, highest_edge)
        top = max(mean + 30 * spread, 3 * typical.max(), min(asked, mean + 1000 * spread))
        width, edges = min(mean / 50, spread / 5), bins
        if bins is None:
            edges = width * np.arange(math.ceil(top / width) + 1)
        elif not isinstance(bins, np.ndarray):
            low = max(ends[0], 0)
            edges = np.linspace(low, asked or max(mean, low) + 5 * spread, bins + 1)
        seen, n_auto = np.r_[0, typical, top], math.ceil(top / width)
        rounding = 3 * LOG_LOSS_ROUNDING * (self.data.loss == "log_loss")
        binning = plan_binning(seen, (0, top), None, n_auto, edges, ends, rounding)
        binning = replace(binning, levels=replace(binning.levels, open_top=True))
        if bins is None:
            binning = binning.on_levels()
        binning.warn_of_ties(typical)
        floors = Floors(floor, floor if asked else max(floor, UPPER_LOSS_FLOOR))
        run = self._run(binning, binning.wanted(ends), floors)

        # The outermost bins take in the tails beyond the floors.
        beyond, reported = run.measurement.log_probability[-1].max(), run.reported_levels
        if not asked:  # the last bin starts at the first rare level, so that none is left as NaN
            by_level = run.measurement.log_probability_by_level
            rare = (by_level > -math.inf) & ~run.measurement.measured_levels
            rare[: quantile(by_level, 0.5)] = False
            reported = reported & ~np.logical_or.accumulate(rare)
        last = math.inf if beyond > -math.inf else float(binning.levels.middles[-1])
        outer = 0.0 if ends[0] <= 0 else None, None if asked else last
        if beyond > UPPER_LOSS_FLOOR and ends[1] == math.inf:
            warn(
                FloorWarning,
                f"The loss has a heavy tail: a fraction {math.exp(beyond):.1g} of the networks "
                f"lies above {top:.3g}, and counts as that in the mean and the spread.",
            )
        if bins is None and reported.any():
            binning = binning.around(reported | ~binning.wanted(ends) & binning.holds(), *outer)
        elif isinstance(bins, int) and not asked and (reported & binning.holds()).any():
            binning = binning.around(np.logical_or.accumulate(reported[::-1])[::-1], None, outer[1])
        return run._replace(binning=binning)

    def _run(self, binning: Binning, wanted_levels: Array, floors: Floors) -> Run:
        wanted, model = _cells(wanted_levels, self.values), model_of(self.data, binning.levels)
        if self.schedule is SCHEDULES["adaptive"]:
            n_walkers = self.settings.n_blocks * LANES
            check_time(
                self.data.architecture, len(self.data.rows) * n_walkers, self.settings.seconds_left
            )
        request = Request(model, wanted, floors, self._known(binning), self.init)
        return Run(request, self.schedule(request, self.settings), binning)

    def _known(self, binning: Binning | None) -> Array | None:
        sources = self.data.reference, self.init, rare_networks(self.data, binning)
        known = [states for states in sources if states is not None]
        return np.vstack(known).astype(self.data.state_dtype) if known else None


def _floor(data: Data, given: Any) -> float:
    if not is_auto(given):
        return check_real("min_log_probability", given, high=-5, also="'auto'")
    if data.loss != "errors":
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
