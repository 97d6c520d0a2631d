"""Gibbs chains of an Ising model: states, moments, and ln Z by annealing."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.sparse.csgraph import connected_components
from scipy.special import expit

from dostk._binary.annealing import anneal_until_precise
from dostk._runtime.parallel import Threads
from dostk._simd.arrays import LANES, Array
from dostk._simd.streams import make_streams
from dostk.ising._model import add_pair_counts, kernels, moments_from_counts, split

# Spins that are coupled this strongly also flip together.
RIGID_COUPLING = 1.5
# A sweep of 16 chains costs about n (n + SPIN_COST).
SPIN_COST = 50
COST_PER_CALL = 2 * 10**8
COST_OF_ANNEALING = 10**10
MAX_TEMPERATURES = 130_000
ANNEALED_CHAINS = 128
SETTLING_SWEEPS = 200


class Chains:
    """Chains that start from rows of ``starts``, which are repeated to fill groups of 16."""

    def __init__(
        self, starts: Array, count: int, rng: np.random.Generator, threads: Threads
    ) -> None:
        n_groups, self.n = math.ceil(count / LANES), starts.shape[1]
        chosen = starts[np.resize(rng.permutation(len(starts)), n_groups * LANES)]
        spins = np.where(chosen, np.int8(1), np.int8(-1)).reshape(n_groups, LANES, self.n)
        self.spins = spins.swapaxes(1, 2).copy()
        self.streams, self.threads = make_streams(rng, n_groups), threads

    def __len__(self) -> int:
        return LANES * len(self.spins)

    def bits(self) -> Array:
        return np.asarray(self.spins.swapaxes(1, 2).reshape(-1, self.n) > 0)

    def run(self, parameters: Array, n_sweeps: int) -> None:
        for _ in self._sweeps(parameters, np.ones(n_sweeps), None):
            pass

    def moments(self, parameters: Array, n_sweeps: int) -> Array:
        """Return the moments over all chains and sweeps."""
        counts = np.zeros((self.n, self.n), np.int64)
        for history in self._sweeps(parameters, np.ones(n_sweeps), "history"):
            add_pair_counts(counts, history)
        return moments_from_counts(counts, n_sweeps * len(self))

    def weighted_energies(
        self, parameters: Array, betas: Array, factors: Array, base: Array | None = None
    ) -> Array:
        """Return each chain's sum of ``factors`` times its energy before the sweep at ``betas``."""
        total, done = np.zeros(len(self)), 0
        for energies in self._sweeps(parameters, betas, "energies", base):
            length = energies.shape[2]
            total += (energies * factors[done : done + length]).sum(axis=2).ravel()
            done += length
        return total

    def _sweeps(
        self, parameters: Array, betas: Array, record: str | None, base: Array | None = None
    ) -> Iterator[Array]:
        """Sweep in short calls, and yield what each has recorded."""
        couplings, fields = (part.astype(np.float32) for part in split(parameters))
        base = np.zeros(self.n, np.float32) if base is None else base
        model = couplings, fields, base, *_rigid_sets(couplings)
        n_groups, affordable = len(self.spins), COST_PER_CALL // (self.n * (self.n + SPIN_COST)) + 1
        stride = max(affordable // n_groups, 1)
        size = min(math.ceil(n_groups / self.threads.count), affordable)
        for first in range(0, len(betas), stride):
            stretch = betas[first : first + stride]
            history = np.empty((self.n, n_groups, len(stretch) * (record == "history")), np.uint16)
            energies = np.empty((n_groups, LANES, len(stretch) * (record == "energies")))
            calls: list[tuple[Any, ...]] = []
            for start in range(0, n_groups, size):
                groups = slice(start, start + size)
                records = [r if r.size else None for r in (history[:, groups], energies[groups])]
                calls.append((*model, stretch, self.spins[groups], self.streams[groups], *records))
            self.threads.map(lambda arguments: kernels.run_chains(*arguments), calls)
            yield history if record == "history" else energies


def _rigid_sets(couplings: Array) -> tuple[Array, Array]:
    """Return the strongly coupled clusters and the set of all spins, as members and edges."""
    n, strong = len(couplings), np.abs(couplings) > RIGID_COUPLING
    sets = [np.arange(n)]
    if strong.any():
        labels = connected_components(strong)[1]
        sizes = np.bincount(labels)
        sets += [
            np.flatnonzero(labels == label) for label in np.flatnonzero((sizes > 1) & (sizes < n))
        ]
    edges = np.cumsum([0, *map(len, sets)])
    return np.concatenate(sets).astype(np.int32), edges.astype(np.int32)


def annealed_log_partition(
    parameters: Array, anchors: Array, rng: np.random.Generator, threads: Threads
) -> tuple[float, float]:
    """Anneal between the model and independent spins with about its means."""
    n = len(parameters)
    base = np.arctanh(0.98 * (2 * anchors.mean(axis=0) - 1)).astype(np.float32)

    def anneal(betas: Array) -> Array:
        forward = betas[0] == 0
        starts = rng.random((ANNEALED_CHAINS, n)) < expit(2 * base) if forward else anchors
        chains = Chains(starts, ANNEALED_CHAINS, rng, threads)
        if not forward:
            chains.run(parameters, len(betas) // 4)
        return chains.weighted_energies(parameters, betas[1:], np.diff(betas), base)

    most = min(COST_OF_ANNEALING // (n * (n + SPIN_COST)), MAX_TEMPERATURES)
    ratio = anneal_until_precise(anneal, most, "the Ising model")
    return float(np.logaddexp(base, -base, dtype=np.float64).sum() + ratio.value), ratio.se


def mean_energy(
    parameters: Array, anchors: Array, rng: np.random.Generator, threads: Threads
) -> tuple[float, float]:
    """Return the mean log weight under the model, and its standard error."""
    chains = Chains(anchors, 4 * ANNEALED_CHAINS, rng, threads)
    chains.run(parameters, SETTLING_SWEEPS)
    ones = np.ones(2 * SETTLING_SWEEPS)
    means = chains.weighted_energies(parameters, ones, ones / len(ones))
    return float(means.mean()), float(means.std(ddof=1) / math.sqrt(len(means)))
