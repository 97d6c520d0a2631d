"""One RBM as plain arrays, and what can be computed from it in NumPy."""

from typing import NamedTuple

import numpy as np
from scipy.special import entr, expit

from dostk._binary.products import steady_product
from dostk._binary.rows import all_states
from dostk._simd.arrays import Array, row_batches


def softplus(x: Array) -> Array:
    return np.asarray(np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x))))


def coin_entropy(probabilities: Array) -> Array:
    return np.asarray(entr(probabilities) + entr(1 - probabilities))


class Layer(NamedTuple):
    """ln p(v, h) = v W h + b . v + c . h - ln Z, for units that are 0 or 1."""

    weights: Array
    visible_biases: Array
    hidden_biases: Array

    @classmethod
    def of(cls, *arrays: Array) -> "Layer":
        layer = cls(*(np.asarray(array, np.float64) for array in arrays))
        if layer.weights.shape != (*layer.visible_biases.shape, *layer.hidden_biases.shape):
            raise ValueError(
                f"A layer's weights and biases do not match: {[a.shape for a in layer]}."
            )
        return layer

    def reversed(self) -> "Layer":
        return Layer(self.weights.T, self.hidden_biases, self.visible_biases)

    def inputs(self, visible: Array) -> Array:
        return np.asarray(steady_product(visible, self.weights) + self.hidden_biases)

    def up(self, visible: Array) -> Array:
        return np.asarray(expit(self.inputs(visible)))

    def draw_up(self, visible: Array, rng: np.random.Generator) -> Array:
        hidden = np.empty((len(visible), len(self.hidden_biases)), bool)
        for rows in row_batches(len(visible), max(self.weights.shape)):
            chances = self.up(visible[rows])
            hidden[rows] = rng.random(chances.shape) < chances
        return hidden

    def log_weight(self, visible: Array) -> Array:
        """Return ln p(v) + ln Z."""
        linear = np.sum(visible * self.visible_biases, axis=1)
        return np.asarray(linear + softplus(self.inputs(visible)).sum(axis=1))

    def log_weights_of_all(self) -> Array:
        """Return ``log_weight`` of every visible state, by number."""
        n_visible, n_hidden = self.weights.shape
        batches = row_batches(2**n_visible, max(n_hidden, n_visible), 2**16)
        return np.concatenate(
            [self.log_weight(all_states(n_visible, rows.start, rows.stop)) for rows in batches]
        )
