"""Where the walkers spend their time. It affects the speed of a result, not its truth."""

from typing import NamedTuple, Self

from dostk._density.floors import Floors
from dostk.sampling._model import Model


class Tuning(NamedTuple):
    floors: Floors
    rarest: float  # the log probability below which the bias stops growing
    # Unbiased time per level, in units of the biased time of one. It falls on the peak, and keeps
    # the probabilities and moments precise.
    bulk_effort: float = 0.6
    # A cell whose acceptance rate is a gets time in proportion to a ** -slowness_power.
    slowness_power: float = 0.8
    # The factor by which a round of learning is longer than the last, if that found new levels.
    exploring_growth: float = 1.1

    @classmethod
    def of(cls, model: Model, floors: Floors) -> Self:
        rarest = floors.rarest(model.log_volume)
        if not model.is_spin_system:
            return cls(floors, rarest)
        # Low temperatures matter as much as the peak. A round gains a few nats of depth, so deep
        # spectra take many rounds, which must lengthen slowly.
        return cls(floors, rarest, 0.2, 0.5, 1 + min(0.1, 60 / model.log_volume))
