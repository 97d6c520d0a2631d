"""The visible units of an RBM as the sampler's model."""

from dataclasses import astuple, dataclass

import numpy as np

from dostk._density.levels import LARGEST_COST, Levels
from dostk._io.schema import stored
from dostk._simd.arrays import Array
from dostk._simd.dispatch import load_kernels
from dostk.rbm._layer import Layer, softplus
from dostk.sampling._model import Fingerprint, Walkers
from dostk.systems._base_model import SystemModel
from dostk.systems._graphs import check_numbers

kernels = load_kernels("systems._marginal")


@stored("FreeEnergy", "weights visible_biases hidden_biases values")
@dataclass(frozen=True, eq=False)
class FreeEnergy:
    """Minus the log of an RBM's weight, summed over its hidden units."""

    weights: Array
    visible_biases: Array
    hidden_biases: Array
    values: Array  # for off and on


class FreeEnergyModel(SystemModel):
    def __init__(self, system: FreeEnergy) -> None:
        arrays = system.weights, system.visible_biases, system.hidden_biases
        self.system = system
        self.layer = Layer.of(*(check_numbers("The RBM's parameters", each) for each in arrays))
        weights, visible, hidden = self.layer
        super().__init__(len(visible), 2)
        least = hidden + np.minimum(weights, 0).sum(axis=0)
        most = hidden + np.maximum(weights, 0).sum(axis=0)
        self.least_total = float(np.float32(softplus(least).sum()))
        self.most_total = float(softplus(most).sum())
        self.bounds = (
            -float(visible[visible > 0].sum()) - self.most_total,
            -float(visible[visible < 0].sum()) - float(softplus(least).sum()),
        )
        self.input_unit = float(np.float32((np.abs([least, most]).max() + 1) / LARGEST_COST * 2))
        self.integer_weights = np.rint(weights / self.input_unit).astype(np.int32, order="C")
        self.integer_hidden_biases = np.rint(hidden / self.input_unit).astype(np.int32)
        self.step_cost, self.working_bytes = 50 + 15 * len(hidden), 4 * len(hidden)

    def adopt(self, levels: Levels) -> None:
        visible = self.layer.visible_biases
        self.integer_visible_biases = np.rint(visible / levels.unit).astype(np.int32)
        self.constant = round((-self.least_total - levels.origin) / levels.unit)
        # The kernel adds up the hidden units in single precision.
        single = 2.0**-24 * np.sqrt(self.layer.weights.shape[1]) * (self.most_total + 16)
        self.rounding = float(single + levels.unit * (2 + 2 * np.sqrt(self.n_sites)))

    def decode(self, states: Array) -> Array:
        return self.system.values[states]

    def energy(self, states: Array) -> Array:
        return -self.layer.log_weight(states)

    def grid_step(self, energies: Array) -> float | None:
        return None

    def walkers(self, states: Array, approximate: bool = False) -> Walkers:
        return kernels.Walkers(self, states)

    def fingerprint(self) -> Fingerprint:
        return tuple(self.layer), (astuple(self.levels),)
