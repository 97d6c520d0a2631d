"""A network's layers with their shapes worked out, and its weights as one flat vector."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from dostk._io.schema import stored
from dostk._simd.arrays import Array
from dostk._validation.pipelines import last_step
from dostk.networks._layers import Conv2d, Dense, MaxPool2d, Network

# A Gaussian weight is an integer: its value times this.
GAUSSIAN_UNIT = 2**18
# Entries of the largest array that one batch of forward passes may make.
BATCH_ENTRIES = 2**22


class Stage(NamedTuple):
    """A layer of weights, with the pooling that follows it."""

    shape: tuple[int, ...]  # of its input: (channels, height, width), or (n,) if it is dense
    n_units: int
    activation: str | None  # None for the outputs
    has_bias: bool
    kernel: tuple[int, int] = (1, 1)
    padding: tuple[int, int] = (0, 0)
    pool: tuple[int, int] = (1, 1)

    @property
    def is_conv(self) -> bool:
        return len(self.shape) == 3

    @property
    def fan_in(self) -> int:
        return self.shape[0] * math.prod(self.kernel) + self.has_bias

    @property
    def out_shape(self) -> tuple[int, ...]:
        sides = zip(self.shape[1:], self.kernel, self.padding, self.pool, strict=False)
        return self.n_units, *((n + 2 * pad - k + 1) // pool for n, k, pad, pool in sides)

    @property
    def coef_shape(self) -> tuple[int, ...]:
        if self.is_conv:
            return self.n_units, self.shape[0], *self.kernel
        return self.shape[0], self.n_units


@stored("Architecture", "network n_features n_outputs values intercept")
@dataclass(frozen=True)
class Architecture:
    """The weights lie layer by layer and unit by unit; a unit's bias comes last."""

    network: Network
    n_features: int
    n_outputs: int
    values: tuple[int, ...]  # ascending; none for Gaussian weights
    intercept: float  # the constant input of the biases, or 0 if there are none

    @cached_property
    def image_shape(self) -> tuple[int, ...]:
        if all(isinstance(layer, Dense) for layer in self.network.layers):
            return (self.n_features,)
        shape = self.network.input_shape or (1,)
        side = math.isqrt(self.n_features // shape[0])
        shape = {1: (*shape, side, side), 2: (1, *shape), 3: shape}[len(shape)]
        if math.prod(shape) != self.n_features:
            raise ValueError(
                f"X has {self.n_features} features, which are not images of the shape {shape}. "
                "Give the Network input_shape=(channels, height, width)."
            )
        return shape

    @cached_property
    def _pooled_stages(self) -> tuple[tuple[int, int], list[Stage]]:
        # A stage with no weights stands for the images, and takes any pooling that comes first.
        shape, has_bias = self.image_shape, bool(self.intercept)
        stages = [Stage(shape, shape[0], None, False)]
        for layer in (*self.network.layers, None):
            last = stages[-1]
            if isinstance(layer, MaxPool2d):
                pool = last.pool[0] * layer.size[0], last.pool[1] * layer.size[1]
                stages[-1] = last._replace(pool=pool)
            elif isinstance(layer, Conv2d):
                parts = layer.n_channels, layer.activation, has_bias
                stages.append(Stage(last.out_shape, *parts, layer.kernel_size, layer.padding))
            else:
                n_units = self.n_outputs if layer is None else layer.n_units
                activation = None if layer is None else layer.activation
                stages.append(Stage((math.prod(last.out_shape),), n_units, activation, has_bias))
            if min(stages[-1].out_shape) < 1:
                raise ValueError(
                    f"{layer} is larger than its input, of the shape {last.out_shape}."
                )
        return stages[0].pool, stages[1:]

    @property
    def input_pool(self) -> tuple[int, int]:
        return self._pooled_stages[0]

    @property
    def stages(self) -> list[Stage]:
        return self._pooled_stages[1]

    @property
    def sizes(self) -> tuple[int, ...]:
        """The inputs, and the units of each layer."""
        return self.n_features, *(stage.n_units for stage in self.stages)

    @property
    def is_perceptron(self) -> bool:
        return self.sizes[1:] == (1,)

    @property
    def is_plain(self) -> bool:
        """Whether it is dense, with ±1 weights and sign units, no biases and no idle output."""
        layers = self.network.layers
        signs = all(isinstance(layer, Dense) and layer.activation == "sign" for layer in layers)
        return signs and self.values == (-1, 1) and not self.intercept and self.n_outputs != 2

    @property
    def n_weights(self) -> int:
        return sum(stage.n_units * stage.fan_in for stage in self.stages)

    @property
    def n_activations(self) -> int:
        return sum(math.prod(stage.out_shape) for stage in self.stages)

    @property
    def n_convolved(self) -> int:
        """The sums that the convolutions make of one row, before pooling."""
        unpooled = (stage._replace(pool=(1, 1)) for stage in self.stages if stage.is_conv)
        return sum(math.prod(stage.out_shape) for stage in unpooled)

    @property
    def weight_unit(self) -> int:
        return 1 if self.values else GAUSSIAN_UNIT

    @property
    def log_volume(self) -> float:
        return self.n_weights * math.log(len(self.values)) if self.values else 0.0

    @property
    def negatable(self) -> list[bool]:
        """Say, by layer, whether negating a unit's weights in and out changes nothing."""
        even = self.values == tuple(-value for value in reversed(self.values))
        return [even and s.activation == "sign" and s.pool == (1, 1) for s in self.stages]

    def draw(self, rng: np.random.Generator, *shape: int) -> Array:
        size = *shape, self.n_weights
        if not self.values:
            return np.rint(rng.normal(0, GAUSSIAN_UNIT, size)).astype(np.int32)
        return np.array(self.values, np.int32)[rng.integers(len(self.values), size=size)]

    def layers(self, weights: Array) -> Iterator[Array]:
        """Yield views of shape ``(..., n_units, fan_in)``."""
        start = 0
        for stage in self.stages:
            stop = start + stage.n_units * stage.fan_in
            yield weights[..., start:stop].reshape(*weights.shape[:-1], stage.n_units, stage.fan_in)
            start = stop

    def to_coefs(self, weights: Array) -> list[Array]:
        """Return the layers' weights, followed by their biases if they have any."""
        weights = weights.astype(np.int64) if self.values else weights / GAUSSIAN_UNIT
        coefs, intercepts = [], []
        for stage, layer in zip(self.stages, self.layers(weights), strict=True):
            own = layer[:, : stage.fan_in - stage.has_bias]
            coefs.append((own.reshape(stage.coef_shape) if stage.is_conv else own.T).copy())
            if stage.has_bias:
                intercepts.append(layer[:, -1] * (1 if self.intercept == 1 else self.intercept))
        return coefs + intercepts

    def split(self, weights: Array) -> tuple[list[Array], list[Array]]:
        """Return ``coefs_`` and ``intercepts_``, which are zeros if there are no biases."""
        arrays, n_layers = self.to_coefs(weights), len(self.stages)
        zeros = [np.zeros(stage.n_units, arrays[0].dtype) for stage in self.stages]
        return arrays[:n_layers], arrays[n_layers:] or zeros

    def from_coefs(self, given: Any, name: str) -> Array:
        """Return a user's network as a flat vector of floats. Gaussian weights are not rounded."""
        if hasattr(given := last_step(given), "coefs_"):
            given = [*given.coefs_, *getattr(given, "intercepts_", [])]
        stages, n_layers = self.stages, len(self.stages)
        shapes, bias_shapes = [s.coef_shape for s in stages], [(s.n_units,) for s in stages]
        if isinstance(given, np.ndarray) and [given.size, 1] == [*shapes[0]] and n_layers == 1:
            given = [given.reshape(shapes[0])]
        found = [np.shape(each) for each in given] if np.iterable(given) else given
        if not self.intercept and found == shapes + bias_shapes:
            if any(np.any(each) for each in given[n_layers:]):
                raise ValueError(f"{name} has biases, but fit_intercept is False.")
        elif found != shapes + bias_shapes * bool(self.intercept):
            wanted = (
                f"{shapes + bias_shapes}, like coefs_ + intercepts_" if self.intercept else shapes
            )
            raise ValueError(f"{name} must be a list of arrays of shapes {wanted}, got {found}.")
        arrays, parts = [np.asarray(each, np.float64) for each in given], []
        for index, stage in enumerate(stages):
            own = arrays[index].reshape(stage.n_units, -1) if stage.is_conv else arrays[index].T
            if stage.has_bias:
                own = np.column_stack([own, arrays[n_layers + index] / self.intercept])
            parts.append(own.ravel())
        weights = np.concatenate(parts)
        if not np.isfinite(weights).all():
            raise ValueError(f"Every entry of {name} must be finite.")
        if not self.values:
            return weights * GAUSSIAN_UNIT
        if (
            np.abs(weights - np.rint(weights)).max() > 1e-5
            or not np.isin(np.rint(weights), self.values).all()
        ):
            allowed = "-1 or +1" if self.values == (-1, 1) else f"one of {list(self.values)}"
            scaled = ", and a bias that times intercept_scaling" * (self.intercept not in (0, 1))
            raise ValueError(f"Every entry of {name} must be {allowed}{scaled}.")
        return np.rint(weights)

    def pack(self, weights: Array) -> Array:
        if len(self.values) == 2:
            return np.packbits(weights == self.values[1], axis=1)
        return weights.astype(np.int8) if self.values else weights

    def unpack(self, packed: Array) -> Array:
        if len(self.values) == 2:
            return np.array(self.values, np.int8)[np.unpackbits(packed, 1, count=self.n_weights)]
        return packed
