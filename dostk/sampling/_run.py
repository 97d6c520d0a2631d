"""A finished run: what was asked, what was measured, and the bins in which to report it."""

from typing import Any, NamedTuple

from dostk._density.assembly import assemble
from dostk._density.binning import Binning
from dostk._density.density_of_states import DensityOfStates
from dostk._density.measurement import Measurement
from dostk._density.observables import Observables
from dostk._density.verdict import has_converged
from dostk._simd.arrays import Array
from dostk.sampling._schedule import Request


class Run(NamedTuple):
    request: Request
    measurement: Measurement
    binning: Binning
    extremes: Array | None = None  # the lowest and the highest state seen, if the range was sought

    @property
    def wanted_levels(self) -> Array:
        return self.request.wanted.reshape(len(self.request.wanted), -1).max(axis=1)

    @property
    def reported_levels(self) -> Array:
        """Mark the levels that were both wanted and measured."""
        return self.wanted_levels & self.measurement.measured_levels

    def density(self, quantity: str) -> DensityOfStates:
        model = self.request.model
        return assemble(
            self.measurement,
            self.binning,
            self.wanted_levels,
            n_sites=model.n_sites,
            log_volume=model.log_volume,
            quantity=quantity,
            extremes=None if self.extremes is None else model.energy(self.extremes),
            rounding=model.rounding,
        )

    def observables(self, dos: DensityOfStates) -> Observables | None:
        """Return what the model's observer saw, on the lines of this run's density."""
        observer, sums = self.request.model.observer, self.measurement.observed
        if observer is None or sums is None or dos._spectrum is None:
            return None
        return Observables.of(observer.names, sums, self.binning.levels, dos._spectrum)

    def has_converged(self, noun: str, **ranges: Any) -> bool:
        levels, wanted = self.binning.levels, self.request.wanted
        return has_converged(self.measurement, levels, wanted, noun, ranges)
