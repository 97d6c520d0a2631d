"""The rows as the row-wise kernel reads them: in 32 bits, so that outputs have one usual size."""

import math

import numpy as np

from dostk._simd.arrays import Array, aligned_zeros, round_up
from dostk._simd.dispatch import load_kernels
from dostk.networks._architecture import Stage
from dostk.networks._data import Data

kernels = load_kernels("networks._general._rowwise._kernels")

# Below these sizes the sixteen walkers are as fast. Narrow layers also fall silent, and then tie.
LEAST_ROWS, LEAST_UNITS, LEAST_FAN_IN = 24, 16, 32
ROOM = 2.0**29
# Rounding moves a margin by less than this many standard deviations of its effect.
DOUBT_IN_DEVIATIONS = 10


def fits(data: Data) -> bool:
    """Say whether the kernel can take these data, and is worth it."""
    *hidden, _ = stages = data.architecture.stages
    return (
        data.quantity == "errors"
        and data.architecture.values == (-1, 1)
        and [stage.is_conv for stage in stages] in ([False, False], [True, False, False])
        and all(stage.activation == "relu" for stage in hidden)
        and data.n_train >= LEAST_ROWS
        and hidden[-1].n_units >= LEAST_UNITS
        and hidden[-1].fan_in >= LEAST_FAN_IN
    )


class RowLayout:
    def __init__(self, data: Data) -> None:
        first, (hidden, output) = data.architecture.stages[0], data.architecture.stages[-2:]
        self.n_rows, stride = data.n_train, round_up(data.n_train, kernels.BLOCK)
        self.fan_in, self.n_units, self.n_outputs = hidden.fan_in, hidden.n_units, output.n_units
        self.has_bias = hidden.has_bias
        self.labels = np.zeros(stride, np.int32)
        self.labels[: self.n_rows] = data.labels[: self.n_rows]

        rows = data.rows[: self.n_rows, :-1]
        rows = rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1)
        # The usual norm of the hidden layer's inputs, and a bound on any one's sum over the rows.
        gain, column_sum = 1.0, np.abs(rows).sum(axis=0).max()
        if first.is_conv:
            gain = math.sqrt(first.fan_in * hidden.fan_in / rows.shape[1])
            column_sum = first.fan_in * np.abs(rows).max(axis=1).sum()
        widest = max(4 * hidden.n_units, math.sqrt(hidden.fan_in * first.fan_in**first.is_conv))
        scale = ROOM / max(gain * widest, column_sum)
        self.spread = scale * gain * math.sqrt(hidden.n_units / 2)  # of a random network's output
        self.usual_power = self.n_rows * (scale * gain) ** 2
        # Rounding errors add up at random; in a convolution, so do those of single precision.
        rounding = math.sqrt(hidden.fan_in / 6) + first.is_conv * 2.0**-23 * scale * gain
        self.doubt = DOUBT_IN_DEVIATIONS * 2 * rounding * math.sqrt(hidden.n_units)

        planes = np.zeros((rows.shape[1], stride))
        planes[:, : self.n_rows] = scale * rows.T
        n_pixels = math.prod(first.shape) * first.is_conv
        self.columns = aligned_zeros((len(planes) - n_pixels, stride), np.int32)
        self.columns[:] = 2 * np.rint(planes[n_pixels:])
        self.conv = {
            "n_filters": first.n_units * first.is_conv,
            "fan_in": first.fan_in,
            "has_bias": first.has_bias,
            "n_positions": math.prod(first.out_shape[1:]),
            "n_pooled": math.prod(first.pool),
        }
        if first.is_conv:
            self._lay_out_patches(first, planes[:n_pixels], planes[n_pixels:])

    def _lay_out_patches(self, stage: Stage, pixels: Array, bias: Array) -> None:
        images = pixels.reshape(*stage.shape, -1)
        images = np.pad(images, [(0, 0), *((pad, pad) for pad in stage.padding), (0, 0)])
        planes = np.vstack([images.reshape(-1, images.shape[-1]), bias])
        self.pixels = aligned_zeros(planes.shape, np.float32)
        self.pixels[:] = planes
        numbers = np.arange(images[..., 0].size, dtype=np.int32).reshape(images.shape[:-1])
        self.offsets = numbers[:, : stage.kernel[0], : stage.kernel[1]].flatten()
        (height, width), (down, across) = stage.out_shape[1:], stage.pool
        corners = numbers[0, : height * down, : width * across].reshape(height, down, width, across)
        self.corners = corners.swapaxes(1, 2).flatten()
