"""A layer's distribution as the mixture of p(h|x) over the data, which needs no counts."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from dostk._simd.arrays import Array, row_batches
from dostk.rbm._layer import Layer, coin_entropy, softplus

N_DRAWS = 4000
# Within this many nats of its cap, the entropy reflects the number of rows, not the layer.
CAP_MARGIN = 2.0


class Mixture(NamedTuple):
    states: Array  # independent draws
    log_probabilities: Array
    cap: float  # ln(rows) + H(h|x)
    undersampled: bool


def draw_from_mixture(layer: Layer, inputs: Array, rng: np.random.Generator) -> Mixture:
    """``inputs`` are the states of the layer below, one row for each row of data."""
    sources = layer.inputs(inputs[rng.integers(len(inputs), size=N_DRAWS)])
    states = rng.random(sources.shape) < expit(sources)
    own = np.sum(states * sources - softplus(sources), axis=1)
    rows_of_states, total, conditional = states.astype(np.float32), np.zeros(N_DRAWS), 0.0
    for rows in row_batches(len(inputs), N_DRAWS):
        fields = layer.inputs(inputs[rows])
        conditional += coin_entropy(expit(fields)).sum() / len(inputs)
        # Relative to a draw's own source, no term is large enough to overflow.
        terms = rows_of_states @ fields.T.astype(np.float32)
        terms -= softplus(fields).sum(axis=1).astype(np.float32)
        terms -= own.astype(np.float32)[:, None]
        total += np.exp(np.clip(terms, -60, 60, out=terms), out=terms).sum(axis=1)
    log_rows = math.log(len(inputs))
    log_probabilities = own + np.log(total) - log_rows
    return Mixture(
        states, log_probabilities, log_rows + conditional, np.log(total).mean() < CAP_MARGIN
    )
