"""The variational lower bound on a stack's log-likelihood (Hinton, Osindero and Teh).

With q the upward conditionals, a layer's bound is

    B(v) = E_q(h|v) [ln p(v|h) + B_above(h)] + H[q(h|v)],

and the top RBM's is its own ln p(v). The expectation is a sum over all h where the layers are
narrow, and otherwise an average over draws that are seeded by the row itself.
"""

from functools import cache

import numpy as np
from scipy.special import expit

from dostk._binary.products import steady_product
from dostk._binary.rows import all_states
from dostk._simd.arrays import Array, row_batches
from dostk._simd.streams import split_mix
from dostk.rbm._layer import Layer, coin_entropy, softplus

MAX_SUMMED_UNITS = 10
N_DRAWS = 8


def _salts(count: int, purpose: int) -> Array:
    return np.random.default_rng(purpose).integers(2**64, size=count, dtype=np.uint64)


class Bound:
    """Call it on rows to get their bound plus the top RBM's ln Z."""

    def __init__(self, layers: list[Layer]) -> None:
        self.layers = layers
        self._table = cache(self._make_table)

    def __call__(self, rows: Array) -> Array:
        codes = np.rint(rows * 2.0**30).astype(np.uint64)
        keys = split_mix(codes + _salts(rows.shape[1], 0)).sum(axis=1, dtype=np.uint64)
        if self._is_summed(0):
            return self._bound(0, rows, keys)
        draws = [self._bound(0, rows, split_mix(keys + salt)) for salt in _salts(N_DRAWS, 1)]
        return np.asarray(sum(draws) / N_DRAWS)

    def _is_summed(self, depth: int) -> bool:
        return all(len(layer.hidden_biases) <= MAX_SUMMED_UNITS for layer in self.layers[depth:-1])

    def _make_table(self, depth: int) -> Array:
        """Return, for every h, the part of ln p(v|h) + B_above(h) that does not depend on v."""
        layer = self.layers[depth]
        states = all_states(len(layer.hidden_biases))
        above = self._bound(depth + 1, states, np.zeros(len(states), np.uint64))
        return np.asarray(above - softplus(layer.reversed().inputs(states)).sum(axis=1))

    def _bound(self, depth: int, visible: Array, keys: Array) -> Array:
        layer = self.layers[depth]
        if depth == len(self.layers) - 1:
            return layer.log_weight(visible)
        inputs = layer.inputs(visible)
        chances = expit(inputs)
        total = coin_entropy(chances).sum(axis=1) + np.sum(visible * layer.visible_biases, axis=1)
        if self._is_summed(depth):
            states = all_states(inputs.shape[1]).T.astype(np.float64)
            total += np.sum((inputs - layer.hidden_biases) * chances, axis=1)
            for rows in row_batches(len(visible), states.shape[1]):
                log_q = steady_product(inputs[rows], states)
                log_q -= softplus(inputs[rows]).sum(axis=1, keepdims=True)
                total[rows] += np.sum(np.exp(log_q) * self._table(depth), axis=1)
            return np.asarray(total)
        noise = split_mix(keys[:, None] + _salts(inputs.shape[1], 2 + depth))
        hidden = noise * 2.0**-64 < chances
        total += np.sum((inputs - layer.hidden_biases) * hidden, axis=1)
        total -= softplus(layer.reversed().inputs(hidden)).sum(axis=1)
        return np.asarray(total + self._bound(depth + 1, hidden, keys))
