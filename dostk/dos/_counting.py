"""Choosing the levels and the floors for a network's energy, and running a schedule on them."""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from dostk._density.binning import (
    Binning,
    Bins,
    OpenLosses,
    Range,
    binning_of_errors,
    check_bins,
    check_range,
)
from dostk._density.floors import Floors
from dostk._density.resolution import warn_of_light_rows
from dostk._io.schema import stored
from dostk._simd.arrays import LANES, Array
from dostk._validation.checks import check_limit, check_real, is_auto
from dostk._validation.warning import warn
from dostk.dos._input import mark_range, read_init
from dostk.dos._parameters import SampledNetworks
from dostk.exceptions import FloorWarning
from dostk.networks._cliffs import Hazards
from dostk.networks._data import LOG_LOSS_ROUNDING, Data
from dostk.networks._engines import model_of, model_without_levels, rare_networks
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


def count_networks(
    schedule: Schedule,
    hazards: Hazards,
    estimator: SampledNetworks,
    settings: Settings,
    values: Array | None = None,
) -> Run:
    """``values`` marks what is wanted of a second axis."""
    data = hazards.data
    bins, floor = check_bins(estimator.bins), _floor(data, estimator.min_log_probability)
    count = _Count(schedule, data, settings, values, read_init(estimator.init, data), hazards)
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
    hazards: Hazards

    def errors(self, bins: Bins, ends: Range | None, floor: float) -> Run:
        data = self.data
        if data.quantity == "errors":
            wanted = mark_range("energy_range", ends, data.n_train)
        binning = binning_of_errors(data.row_costs, bins, check_range(ends))
        if data.quantity != "errors":
            wanted = binning.wanted(check_range(ends))
        if isinstance(bins, np.ndarray):
            binning.warn_of_ties(typical_energies(model_without_levels(data), self.settings))
        return self._run(binning, wanted, Floors(floor, floor))

    def losses(self, bins: Bins, ends: Range, floor: float) -> Run:
        model = model_without_levels(self.data)
        if not 0 < model.log_volume <= -floor:
            typical = typical_energies(model, self.settings)
            return self._losses_to_floors(typical, OpenLosses(bins, ends), floor)
        # No network is rarer than the floor, so the whole spectrum is measured.
        rest = self.settings, Floors(floor, floor), self.values, self._known(None)
        run = find_range_and_run(self.schedule, model, bins, ends, *rest)
        run = run._replace(request=run.request._replace(hazards=self.hazards))
        if not run.binning.trimmed:
            return run
        return run._replace(binning=run.binning.around(run.measurement.measured_levels))

    def _losses_to_floors(self, typical: Array, losses: OpenLosses, floor: float) -> Run:
        binning = losses.before_run(typical, 3 * LOG_LOSS_ROUNDING * (self.data.loss == "log_loss"))
        binning.warn_of_ties(typical)
        floors = Floors(floor, floor if losses.highest_asked else max(floor, UPPER_LOSS_FLOOR))
        run = self._run(binning, binning.wanted(losses.ends), floors)
        by_level = run.measurement.log_probability_by_level
        if by_level[-1] > UPPER_LOSS_FLOOR and losses.ends[1] == math.inf:
            warn(
                FloorWarning,
                f"The loss has a heavy tail: a fraction {math.exp(by_level[-1]):.1g} of the "
                f"networks lies above {binning.levels.middles[-1]:.3g}, and counts as that in the "
                "mean and the spread.",
            )
        measured = run.measurement.measured_levels
        return run._replace(binning=losses.after_run(binning, by_level, measured))

    def _run(self, binning: Binning, wanted_levels: Array, floors: Floors) -> Run:
        wanted, model = _cells(wanted_levels, self.values), model_of(self.data, binning.levels)
        if self.schedule is SCHEDULES["adaptive"]:
            n_walkers = self.settings.n_blocks * LANES
            check_time(
                self.data.architecture,
                len(self.data.rows) * n_walkers,
                self.settings.budget.seconds_left,
            )
        request = Request(model, wanted, floors, self._known(binning), self.init, self.hazards)
        return Run(request, self.schedule(request, self.settings), binning)

    def _known(self, binning: Binning | None) -> Array | None:
        sources = self.data.reference, self.init, rare_networks(self.data, binning)
        known = [states for states in sources if states is not None]
        return np.vstack(known).astype(self.data.state_dtype) if known else None


def _floor(data: Data, given: object) -> float:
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
