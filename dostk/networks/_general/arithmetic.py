"""A network in integers of up to 53 bits, which doubles add and multiply exactly.

Each row is scaled to integers by a unit of its own, which ReLU and max-pooling pass through. So
sums never drift, and what ties in exact arithmetic ties here. Only where a sum could outgrow a
double are a layer's activations shrunk and rounded.
"""

import math
from collections.abc import Iterator
from fractions import Fraction
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from dostk._simd.arrays import Array
from dostk.networks._architecture import BATCH_ENTRIES, Architecture, Stage
from dostk.networks._quantize import snap

FAR = 2.0**100
LARGEST_SUM = 2.0**50
LEAST_NORM, LARGEST_NORM, GRID_NORM = 2.0**28, 2.0**46, 2.0**29
# Numbers closer than this, relative to their size, may be taken for one.
SAME_NUMBER = 1e-12
# Rows that fit are scaled by a whole number of at least this, so that their norms are alike.
LEAST_FACTOR = 2
# Gaussian weights have no bound, so each layer's inputs keep about this norm. Sums then have room
# for 250 times their usual size.
GAUSSIAN_NORM = 2.0**26


class Activation(NamedTuple):
    """``base + gain * rint(shrink * clip(sum, low, high))``."""

    low: float = -FAR
    high: float = FAR
    shrink: float = 1.0
    gain: float = 1.0
    base: float = 0.0

    def __call__(self, sums: Array) -> Array:
        if self.high == 1:
            return np.where(sums > 0, -self.base, self.base)
        clipped = np.maximum(sums, self.low)
        return clipped if self.shrink == 1 else np.rint(clipped * self.shrink)


class Arithmetic:
    """Rows here are integers, followed by the biases' input if any, and last by their unit."""

    def __init__(self, architecture: Architecture) -> None:
        self.architecture, self.stages = architecture, architecture.stages
        self.largest = max(map(abs, architecture.values), default=0)
        self.norm = self._room_for_inputs(0)
        self.activations: list[Activation] = []
        bound = self.norm / math.sqrt(self.stages[0].fan_in)
        for index, stage in enumerate(self.stages[:-1], 1):
            bound *= self.largest * stage.fan_in
            fan_in = self.stages[index].fan_in
            if stage.activation == "sign":
                # The biases' input should be a whole number of these too.
                steps = Fraction(architecture.intercept).limit_denominator(10**4).denominator
                bound = self._room_for_inputs(index) / math.sqrt(fan_in)
                on = steps * max(bound // (steps * max(architecture.intercept, 1)), 1)
                self.activations.append(Activation(0, 1, 1, 2 * on, -on))
                continue
            excess = bound * self.largest * fan_in / LARGEST_SUM
            if not architecture.values:
                excess = architecture.weight_unit * math.sqrt(fan_in / 2)
            shrink = 2.0 ** -max(math.ceil(math.log2(excess) - 1e-9), 0)
            self.activations.append(Activation(0, FAR, shrink))
            bound *= shrink
        self.activations.append(Activation())

    def _room_for_inputs(self, first: int) -> float:
        """Return the norm of inputs at which the ReLU layers from here on need no shrinking."""
        if not self.architecture.values:
            return GAUSSIAN_NORM
        growth = 1 / math.sqrt(self.stages[first].fan_in)
        for stage in self.stages[first:]:
            growth *= self.largest * stage.fan_in
            if stage.activation != "relu":
                break
        return float(np.clip(LARGEST_SUM / growth, LEAST_NORM, LARGEST_NORM))

    def inputs(self, X: Array) -> Array:
        """Return real rows as the first layer sees them."""
        architecture = self.architecture
        rows = np.asarray(X, np.float64)
        if architecture.input_pool != (1, 1):
            images = rows.reshape(len(rows), *architecture.image_shape)
            rows = _pooled(images, architecture.input_pool).reshape(len(rows), -1)
        if architecture.intercept:
            rows = np.column_stack([rows, np.full(len(rows), architecture.intercept)])
        return rows

    def to_rows(self, X: Array) -> Array:
        real = self.inputs(X)
        tops = np.abs(real).max(axis=1, keepdims=True)
        scaled = real / np.where(tops > 0, tops, 1)
        norms = np.maximum(np.linalg.norm(scaled, axis=1, keepdims=True), 1)
        integers = np.rint(scaled * (self.norm / norms))
        if self.architecture.values:
            # Rows that fit as they are, and rows on a grid, keep the ties that rounding breaks.
            room = np.frexp(self.norm / LEAST_FACTOR / norms)[1] - 1 - np.frexp(tops)[1]
            fine = np.ldexp(real, room)
            fits = np.all(fine == np.rint(fine), axis=1) & (np.ldexp(fine, -room) == real).all(1)
            sizes = np.maximum(np.linalg.norm(fine[fits], axis=1, keepdims=True), 1)
            integers[fits] = fine[fits] * (self.norm // sizes)
            size = min(self.norm, GRID_NORM)
            snapped, on_grid = snap_faithfully(real, size)
            on_grid &= ~(fits & are_whole(real))
            integers[on_grid] = snapped[on_grid] * (self.norm // size)
        squares = np.sum(integers**2, axis=1)
        units = tops[:, 0] * np.sum(scaled * integers, axis=1) / np.maximum(squares, 1)
        return np.column_stack([integers, units])

    def constants(self, rows: Array) -> tuple[list[Array], Array]:
        """Return each layer's input to its biases, and the outputs' factor for a loss."""
        architecture = self.architecture
        bias, scale, inputs = rows[:, -2] * bool(architecture.intercept), rows[:, -1], []
        for stage, activation in zip(self.stages, self.activations, strict=True):
            inputs.append(bias)
            gain = architecture.weight_unit * activation.shrink
            bias, scale = np.rint(bias * gain), scale / gain / math.sqrt(stage.fan_in)
            if stage.activation == "sign":
                bias = np.full(len(rows), np.rint(-activation.base * architecture.intercept))
                scale = np.full(len(rows), -1 / activation.base)
        return inputs, scale

    def classify(self, rows: Array, weights: Array) -> Array:
        """Return one network's class for each row."""
        batches = self.outputs(rows, weights[None])
        return np.concatenate([values[0].argmax(axis=1) for *_, values in batches])

    def outputs(self, rows: Array, networks: Array) -> Iterator[tuple[slice, slice, Array]]:
        """Yield (networks, rows, each class's value as (networks, rows, classes)) in batches."""
        architecture = self.architecture
        widest = max(_width(stage) for stage in self.stages)
        n_rows = min(max(BATCH_ENTRIES // widest, 1), len(rows))
        n_networks = max(BATCH_ENTRIES // max(n_rows * widest, architecture.n_weights), 1)
        for row in range(0, len(rows), n_rows):
            batch = rows[row : row + n_rows]
            biases = self.constants(batch)[0]
            for start in range(0, len(networks), n_networks):
                weights = networks[start : start + n_networks].astype(np.float64)
                values = batch[None, :, : math.prod(self.stages[0].shape)]
                parts = self.stages, architecture.layers(weights), biases, self.activations
                for stage, layer, bias, activation in zip(*parts, strict=True):
                    values = activation(stage_sums(stage, values, layer, bias))
                if architecture.n_outputs == 1:
                    values = np.concatenate([np.zeros_like(values), values], axis=2)
                yield slice(start, start + n_networks), slice(row, row + n_rows), values


def are_whole(rows: Array) -> Array:
    """Mark the rows of whole numbers that are too small to have been rounded to be so."""
    return np.all((rows == np.rint(rows)) & (np.abs(rows) <= 2**53), axis=1)


def snap_faithfully(rows: Array, size: float) -> tuple[Array, Array]:
    """Return ``snap``'s result, but for rows in which it would merge different numbers."""
    integers, on_grid = snap(np.ascontiguousarray(rows), size)
    sizes = [np.sort(np.abs(each[on_grid]), axis=1) for each in (rows, integers)]
    gaps, steps = (np.diff(each, axis=1, prepend=0) for each in sizes)
    merged = (steps == 0) & (gaps > SAME_NUMBER * sizes[0][:, -1:])
    on_grid[on_grid] = ~merged.any(axis=1)
    return integers, on_grid


def stage_sums(stage: Stage, inputs: Array, layer: Array, bias: Array) -> Array:
    """Return pooled sums (networks, rows, outputs), from inputs (networks or 1, rows, inputs)."""
    own = layer[..., : stage.fan_in - stage.has_bias].swapaxes(1, 2)
    if stage.is_conv:
        images = inputs.reshape(*inputs.shape[:2], *stage.shape)
        padded = np.pad(images, [(0, 0)] * 3 + [(pad, pad) for pad in stage.padding])
        windows = np.moveaxis(sliding_window_view(padded, stage.kernel, axis=(3, 4)), 2, 4)
        sums = windows.reshape(len(inputs), -1, own.shape[1]) @ own
        sums = np.moveaxis(sums.reshape(len(layer), *windows.shape[1:4], -1), 4, 2)
        sums = _pooled(sums, stage.pool).reshape(*sums.shape[:3], -1)
    else:
        sums = (inputs @ own)[..., None]
    if stage.has_bias:
        sums = sums + bias[:, None, None] * layer[:, None, :, -1:]
    return sums.reshape(*sums.shape[:2], -1)


def _pooled(images: Array, pool: tuple[int, int]) -> Array:
    height, width = (
        side // size * size for side, size in zip(images.shape[-2:], pool, strict=True)
    )
    corners = np.ndindex(pool)
    return np.max([images[..., y : height : pool[0], x : width : pool[1]] for y, x in corners], 0)


def _width(stage: Stage) -> int:
    """Return the entries of the largest array that a stage makes for one row and network."""
    positions = math.prod(stage._replace(pool=(1, 1)).out_shape[1:])
    return positions * max(stage.n_units, stage.fan_in)
