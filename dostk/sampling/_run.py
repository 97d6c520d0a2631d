"""A finished run: what was asked, what was measured, and the bins in which to report it."""

from typing import Any, NamedTuple

from dostk._density.assembly import Census, density_of
from dostk._density.binning import Binning
from dostk._density.density_of_states import DensityOfStates
from dostk._density.measurement import Measurement
from dostk._density.observables import Observables
from dostk._density.verdict import has_converged
from dostk._simd.arrays import Array
from dostk.sampling._schedule import Request


class Outcome(NamedTuple):
    """What a fit hands to its estimator, by whatever method it counted."""

    dos: DensityOfStates
    converged: bool
    binning: Binning
    found: Array  # marks the levels that can be drawn from
    states: Array  # the extremes if the range was sought, or else those of the best level
    memory: Any  # what the method needs in order to draw states later
    n_steps: int
    n_round_trips: int = 0
    resumed_from_step: int = 0
    observables: Observables | None = None


class Run(NamedTuple):
    request: Request
    measurement: Measurement
    binning: Binning
    extremes: Array | None = None  # the lowest and the highest state seen, if the range was sought

    @property
    def wanted_levels(self) -> Array:
        return self.request.wanted_levels

    @property
    def reported_levels(self) -> Array:
        """Mark the levels that were both wanted and measured."""
        return self.wanted_levels & self.measurement.measured_levels

    def outcome(self, quantity: str, noun: str, **ranges: object) -> Outcome:
        """``noun`` is what was counted, and ``ranges`` are the user's parameters that chose it."""
        request, measurement, binning, extremes = self
        model, levels = request.model, binning.levels
        energies = None if extremes is None else model.energy(extremes)
        census = Census.of(
            measurement, levels, self.wanted_levels, model.log_volume, energies, model.rounding
        )
        observables = None
        names = model.observer.names if model.observer else ()
        if names and measurement.observed is not None and census.lines is not None:
            observables = Observables.of(names, measurement.observed, levels, census.lines)
            if measurement.lagging:
                observables = observables.without_errors()
        if request.hazards is not None and (hidden := request.hazards(request, measurement)):
            measurement = measurement.with_diagnostics(hidden)
        return Outcome(
            dos=density_of(census, binning, model.n_sites, model.log_volume, quantity),
            converged=has_converged(measurement, levels, request.wanted, noun, ranges),
            binning=binning,
            found=self.reported_levels,
            states=measurement.best_states if extremes is None else extremes,
            memory=measurement.memory,
            n_steps=measurement.n_steps,
            n_round_trips=measurement.n_round_trips,
            resumed_from_step=measurement.resumed_from_step,
            observables=observables,
        )
