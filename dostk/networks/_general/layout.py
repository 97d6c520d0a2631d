"""A network's rows and layers as the kernel reads them; ``_net.pxi`` defines the fields."""

import math
from typing import Any

import numpy as np

from dostk._simd.arrays import Array, round_up
from dostk._simd.dispatch import load_kernels
from dostk._validation.checks import check_limit
from dostk.networks._data import Data

kernels = load_kernels("networks._general._kernels")


class Layout:
    def __init__(self, data: Data) -> None:
        data.check()
        check_limit("layers", len(data.architecture.stages), kernels.MOST_LAYERS)
        network, (biases, scales) = data.architecture, data.arithmetic.constants(data.rows)
        self.n_train, self.n_rows = data.n_train, len(data.rows)
        # With an odd number of tiles to a plane, planes do not compete for a set of the cache.
        self.stride = round_up(self.n_rows, kernels.TILE) | kernels.TILE
        self.columns = self._padded(data.rows[:, :-1]).T.copy()
        self.labels = self._padded(data.labels).astype(np.int32)
        self.signs = np.column_stack([2.0 * self.labels - 1, -1.0 * self.labels])
        self.row_numbers = np.arange(self.stride, dtype=np.int32)
        self.scales = self._padded(np.ones(self.n_rows) if data.loss == "errors" else scales)
        self.row_weights = self._padded(data.row_costs)
        self.plain, self.log_loss = data.quantity == "errors", data.loss == "log_loss"
        self.values = np.array(network.values, np.int32)
        self.widest = max(2, *(math.prod(stage.out_shape) for stage in network.stages))

        self.layers: list[dict[str, Any]] = []
        self.bias_inputs: list[tuple[int, Array]] = []
        self.n_planes = first_weight = 0
        for stage, activation, bias in zip(
            network.stages, data.arithmetic.activations, biases, strict=True
        ):
            n_inputs, inputs = math.prod(stage.shape), self.n_planes
            if self.layers:
                self.n_planes += n_inputs + stage.has_bias
                self.bias_inputs += [(inputs + n_inputs, self._padded(bias))] * stage.has_bias
            layer = {
                "n_units": stage.n_units,
                "n_inputs": n_inputs,
                "fan_in": stage.fan_in,
                "first_weight": first_weight,
                "n_positions": math.prod(stage.out_shape[1:]),
                "inputs": inputs,
                "sums": self.n_planes,
                "has_bias": stage.has_bias,
                "is_conv": stage.is_conv,
                "is_sign": stage.activation == "sign",
                "channels": stage.shape[0],
            }
            sides = {"": stage.shape[1:], "kernel_": stage.kernel, "pad_": stage.padding}
            for prefix, pair in (
                sides | {"pool_": stage.pool, "out_": stage.out_shape[1:]}
            ).items():
                layer[f"{prefix}height"], layer[f"{prefix}width"] = pair or (1, 1)
            self.layers.append(layer | activation._asdict())
            self.n_planes += 0 if stage.is_conv else stage.n_units
            first_weight += stage.n_units * stage.fan_in

    def _padded(self, by_row: Array) -> Array:
        padded = np.zeros((self.stride, *by_row.shape[1:]))
        padded[: len(by_row)] = by_row
        return padded

    def units(self) -> list[tuple[int, int, int, int]]:
        """Return (first weight, number of weights, layer, unit) for every unit."""
        return [
            (layer["first_weight"] + unit * layer["fan_in"], layer["fan_in"], index, unit)
            for index, layer in enumerate(self.layers)
            for unit in range(layer["n_units"])
        ]
