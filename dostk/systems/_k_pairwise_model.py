"""The K-pairwise model as the sampler's model."""

from dataclasses import astuple, dataclass
from typing import Any

import numpy as np
from scipy import sparse

from dostk._density.levels import LARGEST_COST, Levels
from dostk._io.schema import stored
from dostk._simd.arrays import Array
from dostk.ising._model import Terms, log_weights, split
from dostk.sampling._model import Fingerprint, Walkers
from dostk.systems._callback_model import CustomModel
from dostk.systems._custom import Custom
from dostk.systems._pairwise_model import kernels


@stored("KPairwiseEnergy", "terms")
@dataclass(frozen=True, eq=False)
class KPairwiseEnergy:
    terms: tuple[Array, Array]

    def __post_init__(self) -> None:
        vars(self)["terms"] = tuple(self.terms)

    def __call__(self, states: Array) -> Array:
        return -log_weights(Terms(*self.terms), states > 0)


class KPairwiseModel(CustomModel):
    """Files treat it as a custom energy, but the pairwise kernel walks in it."""

    n_colours = 0

    def __init__(self, system: Custom) -> None:
        super().__init__(system)
        self.terms = Terms(*system.energy.terms)
        self.holds_gil, self.step_cost = False, 80 + 3 * self.n_sites
        reach, synchrony = np.abs(np.triu(self.terms.matrix)).sum(), self.terms.synchrony
        self.bounds = float(-reach - synchrony.max()), float(reach - synchrony.min())

    @property
    def pacing_cost(self) -> int:
        return self.step_cost

    def on(self, levels: Levels, seen: Array) -> Any:
        """The levels of a fit of format version 2 may leave no room for all costs."""
        reach = np.abs(np.subtract(self.bounds or 0, levels.origin)).max()
        if reach < 1.5 * LARGEST_COST * levels.unit:
            return super().on(levels, seen)
        return CustomModel(self.system).on(levels, seen)

    def wells(self) -> Array | None:
        ends = np.repeat(np.array([[0], [1]], np.int8), self.n_sites, axis=1)
        typical = self.energy(self.draw(np.random.default_rng(0), 16)).mean()
        return ends[self.energy(ends) < typical]

    def fingerprint(self) -> Fingerprint:
        return tuple(self.terms), (astuple(self.levels),)

    def adopt(self, levels: Levels) -> None:
        # In bits x, the energy is a constant less x J x / 2 + h x + V(K), with other J and h.
        couplings, fields = split(self.terms.matrix / levels.unit)
        synchrony = (self.terms.synchrony - self.terms.synchrony[0]) / levels.unit
        all_off = self.energy(np.zeros((1, self.n_sites), np.int8))[0] - levels.origin
        pairs = sparse.csr_array(4 * couplings)
        self.starts, self.neighbours = pairs.indptr.astype(np.int32), pairs.indices.astype(np.int32)
        exact = pairs.data, 2 * (fields - couplings.sum(axis=1)), synchrony, all_off / levels.unit
        # Sums wrap around, and end up right because the bounds fit a cost.
        rounded = [np.rint(each).astype(np.int64).astype(np.int32) for each in exact]
        self.integer_couplings, self.integer_fields, self.integer_synchrony = rounded[:3]
        self.constant, self.rounding = int(rounded[3]), levels.unit * (2 + 2 * self.n_sites)

    def magnetization(self, states: Array) -> Array | None:
        return np.abs(2 * states.mean(axis=1) - 1)

    def walkers(self, states: Array, approximate: bool = False) -> Walkers:
        return kernels.Walkers(self, states)
