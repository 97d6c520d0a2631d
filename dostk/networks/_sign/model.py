"""A sign network on its rows, as the sampler and the kernels see it."""

import math
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from dostk._density.levels import Levels
from dostk._simd.arrays import Array, round_up
from dostk._simd.dispatch import load_kernels
from dostk.networks._data import Data
from dostk.networks._sign import guides
from dostk.networks._steering import OVERHEAD_IN_ROWS, SHORT_PARTIAL_SWEEP
from dostk.sampling._model import Fingerprint, Model, Steering, Sweep, Walkers

kernels = load_kernels("networks._sign._kernels")

PADDING_MARGIN = 2**28
# Past this width, too many 16-bit margins are within their rounding error of zero.
MAX_INT16_FEATURES = 256


class Int16Rows(NamedTuple):
    columns: Array
    offsets: Array
    doubts: Array  # minus the bound on each row's rounding error


class SignModel(Model):
    """The rows as the kernels read them; ``_sums.pxi`` defines sums and margins."""

    def __init__(self, data: Data) -> None:
        self.data = data
        self.network = network = data.architecture
        self.reference = data.reference
        self.n_rows = data.n_train
        self.n_test_rows = len(data.rows) - data.n_train
        self.test_start = round_up(self.n_rows, kernels.GROUP)
        self.n_values, factors = data.n_values, np.asarray(data.factors)
        data.check()

        weights_per_layer = [below * above for below, above in pairwise(network.sizes)]
        self.layout = np.array(
            [network.sizes, np.cumsum([0, *network.sizes[1:]]), np.cumsum([0, *weights_per_layer])],
            np.int32,
        )

        totals = data.rows.sum(axis=1, dtype=np.int64)
        # Half a factor puts the threshold midway between two sums that the row can take.
        offsets = factors // 2 - factors * (totals // factors // 2 + 1)
        places = np.r_[: self.n_rows, self.test_start : self.test_start + self.n_test_rows]
        stride = round_up(self.test_start + self.n_test_rows)
        self.columns = np.zeros((network.sizes[0], stride), np.int32)
        self.columns[:, places] = data.rows.T
        self.labels = np.zeros(stride, np.int32)
        self.labels[places] = data.labels
        if network.is_perceptron:
            self.columns *= 2 * self.labels - 1
            offsets = np.where(data.labels == 1, offsets, -offsets - 1)
        self.offsets = np.full(stride, PADDING_MARGIN, np.int32)
        self.offsets[places] = offsets

        # Negating the output weights turns E errors into P - E, unless an output can be zero.
        parities = totals // factors if len(network.sizes) == 2 else network.sizes[-2]
        ties = np.any(parities % 2 == 0)
        symmetric = bool(network.sizes[-1] == 1 and not ties and self.n_values == 1)

        self.n_sites, self.log_volume = network.n_weights, network.n_weights * math.log(2)
        self.levels = Levels.integers(self.n_rows)
        self.variables = guides.make_variables(network, self.n_rows, self.n_values, symmetric)
        if network.is_perceptron and self.n_values == 1 and guides.share_an_offset(data.rows):
            shape = self.n_sites, self.n_rows, symmetric
            self.variables = guides.make_stepwise_variables(*shape)
        self.step_cost = len(data.rows) + OVERHEAD_IN_ROWS
        self.working_bytes = 4 * stride * (sum(network.sizes[1:]) + 5)
        units = [
            (int(self.layout[2, layer]) + unit * below, below, layer, unit)
            for layer, (below, above) in enumerate(pairwise(network.sizes))
            for unit in range(above)
        ]
        self.sweep = Sweep(units, SHORT_PARTIAL_SWEEP)

    @property
    def steering(self) -> Steering:
        if guides.are_stepwise(self.variables):
            return Steering(pair_moves=True, guide_period=kernels.STEPS_PER_ERROR)
        return Steering(self.network.is_perceptron and self.n_sites <= MAX_INT16_FEATURES)

    @property
    def int16_table(self) -> Array:
        return guides.for_int16(self.variables.table)

    def draw(self, rng: np.random.Generator, *shape: int) -> Array:
        return 2 * rng.integers(2, size=(*shape, self.n_sites), dtype=np.int8) - 1

    def energy(self, states: Array) -> Array:
        return self.data.energy(states)

    def walkers(self, states: Array, approximate: bool = False) -> Walkers:
        return kernels.Walkers(self, states, approximate)

    def fingerprint(self) -> Fingerprint:
        data = self.data
        arrays = data.rows, data.factors, data.labels, data.reference
        return arrays, (self.network.sizes, self.n_rows)

    def mirror(self, states: Array) -> Array:
        """Negate the output weights."""
        mirrored = states.copy()
        mirrored[..., -self.network.sizes[-2] :] *= -1
        return mirrored

    @cached_property
    def int16(self) -> Int16Rows:
        scale = 2.0**-kernels.INT16_SHIFT
        columns = np.rint(self.columns * scale)
        residuals = self.columns * scale - columns
        offsets = np.floor(self.offsets * scale + residuals.sum(axis=0) / 2)
        doubts = -np.ceil(np.abs(residuals).sum(axis=0) / 2) - 1
        # Single entries may wrap around; every sum that occurs is in range.
        return Int16Rows(*(a.astype(np.int64).astype(np.int16) for a in (columns, offsets, doubts)))
