"""The numbers of active spins at which a K-pairwise model may hold weight, in narrow wells."""

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit, gammaln, softmax

from dostk._simd.arrays import Array
from dostk.ising._model import Terms, split

MOST_WELLS = 8


def _log_weights_by_count(model: Terms) -> Array:
    """The mean log weight of the states with K spins on bounds their total weight from below."""
    couplings, fields = split(model.matrix)
    n, counts = len(fields), np.arange(len(fields) + 1)
    total = 2 * counts - n
    bounds = couplings.sum() / 2 * (total**2 - n) / max(n * (n - 1), 1) + fields.mean() * total
    return np.asarray(bounds + model.synchrony - gammaln(counts + 1) - gammaln(n - counts + 1))


def _wells(bounds: Array) -> Array:
    padded = np.pad(bounds, 1, constant_values=-np.inf)
    peaks = np.flatnonzero((bounds >= padded[:-2]) & (bounds >= padded[2:]))
    return peaks[np.argsort(-bounds[peaks])][:MOST_WELLS]


def states_in_wells(model: Terms, count: int, rng: np.random.Generator) -> Array:
    bounds = _log_weights_by_count(model)
    chosen = rng.choice(len(bounds), count, p=(softmax(bounds) + softmax(bounds / 8)) / 2)
    return rng.permuted(np.arange(len(bounds) - 1) < chosen[:, None], axis=1)


def logits_of_wells(model: Terms) -> Array:
    """Return, for each well, independent spins in its mean field that have its number on."""
    couplings, fields = split(model.matrix)
    n = len(fields)

    def logits_at(count: float) -> Array:
        logits = 2 * (fields + couplings.sum(axis=1) * (2 * count / n - 1))
        reach = np.abs(logits).max() + 20
        shift = brentq(lambda shift: expit(logits + shift).sum() - count, -reach, reach)
        return np.asarray(np.clip(logits + shift, -12, 12))

    counts = np.clip(_wells(_log_weights_by_count(model)), 0.05, n - 0.05)
    return np.array([logits_at(count) for count in counts], np.float32)
