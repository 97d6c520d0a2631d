"""Annealing at one bit to a spin, for graphs of low degree whose couplings have one size."""

import numpy as np
from scipy.sparse import csr_array

from dostk._simd.arrays import LANES, Array, aligned_zeros
from dostk._simd.dispatch import load_kernels
from dostk._simd.streams import split_mix
from dostk.sampling._annealing.path import Mover, Path, Sightings, Trace
from dostk.sampling._model import Model
from dostk.sampling._observing import blank_film, rungs_to_film

kernels = load_kernels("systems._bits")

# A rung has about this many proposals, to make its record cheap, but no more than so many sweeps.
RUNG_STEPS, MOST_SWEEPS = 4096, 8
# No flip is surer than this. Sure flips in a fixed order can go round in circles.
SUREST = 31 / 32
# Its passes have few rungs, whose frames must still cover the levels.
LEAST_FRAMES = 32


def fits(couplings: csr_array, fields: Array) -> bool:
    sizes, degree = np.unique(np.abs(couplings.data)), np.diff(couplings.indptr).max()
    return len(sizes) == 1 and degree <= kernels.MOST_DEGREE and not fields.any()


class BitPath(Path):
    name, group_size, population_size = "bits", int(kernels.N_REPLICAS), 64
    step_cost, takes_over_at = 2, 2 * 10**7
    # Measured on square lattices. Their passes gain as much from a better ladder as from length.
    most_growth, persistence = 3, 7.0

    def __init__(self, model: Model, couplings: csr_array, constant: int, ranks: Array) -> None:
        """``couplings`` and ``constant`` give the cost, on levels that are a grid."""
        self.model, self.starts = model, couplings.indptr.astype(np.int32)
        entries, size = couplings.tocoo(), int(abs(couplings.data[0]))
        links = np.column_stack([*entries.coords, -1 * (entries.data < 0)]).astype(np.int32)
        self.links, self.bonds = links[:, 1:].copy(), links[links[:, 0] > links[:, 1]]
        # These are by the number of broken bonds.
        self.costs = constant + size * (2 * np.arange(len(self.bonds) + 1) - len(self.bonds))
        self.levels = model.variables.level_of(self.costs)
        self.scores = np.column_stack([self.costs, -self.costs, ranks[self.levels]])
        broken, degrees = np.arange(kernels.N_CLASSES), np.arange(kernels.MOST_DEGREE + 1)[:, None]
        self.rises = np.maximum(degrees - 2 * broken, 0) * 2 * size / 2**model.levels.shift
        self.n_sweeps = int(np.clip(RUNG_STEPS // model.n_sites, 1, MOST_SWEEPS))
        self.rung_steps = self.n_sweeps * model.n_sites
        work = self.rung_steps * self.step_cost * self.group_size / LANES
        self.interval = model.observer.interval(model, work) if model.observer else 0

    def draw(self, rng: np.random.Generator) -> Array:
        words = aligned_zeros((self.model.n_sites, LANES), np.int32)
        words[...] = rng.integers(-(2**31), 2**31, words.shape)
        return words

    def decode(self, states: Array, chains: Array) -> Array:
        bytes_ = states.view(np.uint8).T[chains // 8]
        return 2 * (bytes_ >> (chains % 8).astype(np.uint8)[:, None] & 1).view(np.int8) - 1

    def inherit(self, states: Array, population: int, parents: Array) -> None:
        kernels.inherit(states.view(np.uint64)[:, population], parents)

    def mover(self, states: Array) -> Mover:
        return _BitMover(self, states)

    def chances(self, betas: Array) -> Array:
        """Metropolis's, by degree and class, times a factor that is a half at beta = 0."""
        plain = np.exp(-np.abs(betas)[:, None, None] * self.rises)
        return (2**32 * np.minimum(1 - plain[:, -1:, :1] / 2, SUREST) * plain).astype(np.uint32)


class _BitMover:
    def __init__(self, path: BitPath, states: Array) -> None:
        self.path, self.replicas = path, kernels.Replicas(path, states)

    def move(self, streams: Array, first_rung: int, betas: Array) -> Trace:
        path, model, n_rungs = self.path, self.path.model, len(betas) - 1
        rungs = rungs_to_film(model, first_rung, n_rungs, path.interval, LEAST_FRAMES)[0]
        # A frame shows one replica of each lane, and so two of each population.
        bits, frames = np.full(n_rungs, -1), blank_film(model.n_sites, len(rungs))[0]
        bits[rungs] = split_mix((first_rung + rungs).astype(np.uint64)) % 32
        broken, outliers, scores = self.replicas.cool(
            streams, path.chances(betas[1:]), -int(betas.sum() < 0), path.n_sweeps, bits, frames
        )
        levels, costs = path.levels[broken], path.costs[broken[1:]]
        rungs, chains = rungs[:, None], 32 * np.arange(LANES) + bits[rungs, None]
        seen: Sightings = ()
        if model.observer and len(rungs):
            seen = ((rungs, chains, model.observer.watch(model, frames, costs[rungs, chains])),)
        work = np.diff(betas)[:, None] * levels[:-1]
        return Trace(work, levels[1:], None, costs, outliers, scores, seen)

    def reload(self) -> None:
        """The kernel keeps nothing between calls."""
