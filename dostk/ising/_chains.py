"""Gibbs chains of an Ising model, as the kernel holds them."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.sparse.csgraph import connected_components

from dostk._runtime.parallel import Threads
from dostk._simd.arrays import LANES, Array, round_up
from dostk._simd.streams import make_streams
from dostk.ising._model import Terms, add_pair_counts, kernels, moments_from_counts, split

# Clusters of spins that are coupled this strongly also flip together.
RIGID_COUPLING = 1.5
# So do pairs that exclude each other, as in one-hot columns, up to this many per spin.
EXCLUDING_COUPLING, PAIRS_PER_SPIN = -0.7, 2
# A sweep of 16 chains costs about n (n + SPIN_COST), in units of a third of a nanosecond.
SPIN_COST = 50
COST_PER_CALL = 2 * 10**8
NO_SETS = np.zeros(1, np.int32), np.zeros(1, np.int32)


def sweep_cost(n_spins: int, n_chains: int) -> int:
    return n_spins * (n_spins + SPIN_COST) * math.ceil(n_chains / LANES)


def _grouped(rows: Array, dtype: type) -> Array:
    """Turn (chains, n) into the kernel's (groups, n, 16), repeating rows to fill the last group."""
    rows = rows[np.arange(round_up(len(rows))) % len(rows)] if len(rows) % LANES else rows
    return np.ascontiguousarray(rows.reshape(-1, LANES, rows.shape[1]).swapaxes(1, 2), dtype)


class Chains:
    """One chain per row of ``starts``, and more to fill groups of 16. Clamped spins never move."""

    def __init__(
        self,
        starts: Array,
        rng: np.random.Generator,
        threads: Threads,
        clamped: Array | None = None,
    ) -> None:
        self.n, self.rng, self.threads = starts.shape[1], rng, threads
        self.set_bits(starts)
        self.streams = make_streams(rng, len(self.spins))
        self.clamped = None if clamped is None else _grouped(clamped, np.int8)

    def __len__(self) -> int:
        return LANES * len(self.spins)

    def bits(self) -> Array:
        return np.asarray(self.spins.swapaxes(1, 2).reshape(-1, self.n) > 0)

    def set_bits(self, bits: Array) -> None:
        self.spins = 2 * _grouped(bits, np.int8) - 1

    def run(self, model: Terms, n_sweeps: int) -> None:
        for _ in self._sweeps(model, np.ones(n_sweeps), None):
            pass

    def moments(self, model: Terms, n_sweeps: int) -> Terms:
        """Return the means of the model's terms over all chains and sweeps."""
        pairs, counts = np.zeros((self.n, self.n), np.int64), np.zeros(len(model.synchrony))
        for history in self._sweeps(model, np.ones(n_sweeps), "history"):
            add_pair_counts(pairs, history)
            if len(counts):
                on = np.unpackbits(history.reshape(self.n, -1).view(np.uint8), axis=1)
                counts += np.bincount(on.sum(axis=0, dtype=np.int16), minlength=len(counts))
        n_samples = n_sweeps * len(self)
        return Terms(moments_from_counts(pairs, n_samples), counts / n_samples)

    def log_weights(self, model: Terms, n_sweeps: int) -> Array:
        """Return each chain's log weight after each sweep."""
        parts = self._sweeps(model, np.ones(n_sweeps), "gaps")
        return np.concatenate([gaps[..., 1:] for gaps in parts], axis=2).reshape(len(self), -1)

    def anneal(self, model: Terms, base: Array, n_sweeps: int, backward: bool) -> Array:
        """Go from independent spins in the fields ``base`` to the model, or back by the same way.

        Return the mean along the way of the model's log weight less ``base . s``. Its exponential
        estimates the ratio of the two partition functions.
        """
        betas = np.linspace(0, 1, n_sweeps + 2)[1:-1][:: -1 if backward else 1].copy()
        parts = self._sweeps(model, betas, "gaps", _grouped(base, np.float32), backward)
        total = sum(gaps[..., index > 0 :].sum(axis=2) for index, gaps in enumerate(parts))
        return np.ravel(total) / (n_sweeps + 1)

    def _sweeps(
        self,
        model: Terms,
        betas: Array,
        record: str | None,
        base: Array | None = None,
        backward: bool = False,
    ) -> Iterator[Array]:
        """Sweep in short calls, and yield what each has recorded."""
        couplings, fields = (part.astype(np.float32) for part in split(model.matrix))
        synchrony = model.synchrony.astype(np.float32) if len(model.synchrony) else None
        plain = base is None and self.clamped is None
        sets = _sets(couplings, self.rng) if plain else NO_SETS
        n_groups, affordable = len(self.spins), COST_PER_CALL // sweep_cost(self.n, 1) + 1
        stride = max(affordable // n_groups, 1)
        size = min(math.ceil(n_groups / self.threads.count), affordable)
        for first in range(0, max(len(betas), 1), stride):
            stretch = betas[first : first + stride]
            history = np.empty((self.n, n_groups, len(stretch) * (record == "history")), np.uint16)
            gaps = np.empty((n_groups, LANES, (len(stretch) + 1) * (record == "gaps")))
            calls: list[tuple[Any, ...]] = []
            for start in range(0, n_groups, size):
                groups = slice(start, start + size)
                arrays = self.spins, self.streams, base, self.clamped
                own = [None if array is None else array[groups] for array in arrays]
                own += [r if r.size else None for r in (history[:, groups], gaps[groups])]
                calls.append((couplings, fields, synchrony, *sets, stretch, backward, *own))
            self.threads.map(lambda arguments: kernels.run_chains(*arguments), calls)
            yield history if record == "history" else gaps


def _sets(couplings: Array, rng: np.random.Generator) -> tuple[Array, Array]:
    """Return the sets that flip together, all spins among them, as members and edges."""
    n, strong = len(couplings), np.abs(couplings) > RIGID_COUPLING
    sets = [np.arange(n)]
    if strong.any():
        labels = connected_components(strong)[1]
        sizes = np.bincount(labels)
        sets += [
            np.flatnonzero(labels == label) for label in np.flatnonzero((sizes > 1) & (sizes < n))
        ]
    if couplings.min() < EXCLUDING_COUPLING:
        pairs = np.argwhere(np.triu(couplings < EXCLUDING_COUPLING))
        sets += list(rng.permutation(pairs)[: PAIRS_PER_SPIN * n])
    edges = np.cumsum([0, *map(len, sets)])
    return np.concatenate(sets).astype(np.int32), edges.astype(np.int32)
