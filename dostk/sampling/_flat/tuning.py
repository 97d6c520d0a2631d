"""How deep the walkers are sent."""

from typing import NamedTuple, Self

from dostk._density.floors import Floors
from dostk.sampling._model import Model


class Tuning(NamedTuple):
    floors: Floors
    rarest: float  # the log probability below which the bias stops growing

    @classmethod
    def of(cls, model: Model, floors: Floors) -> Self:
        return cls(floors, floors.rarest(model.log_volume))
