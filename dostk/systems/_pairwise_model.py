"""Ising and Potts systems as the sampler's models."""

from dataclasses import astuple

import numpy as np
from scipy import sparse
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from dostk._density.levels import Levels, common_step
from dostk._simd.arrays import Array
from dostk._simd.dispatch import load_kernels
from dostk.sampling._annealing.path import Path
from dostk.sampling._model import Fingerprint, Walkers
from dostk.systems._base_model import SystemModel
from dostk.systems._bit_path import BitPath, fits
from dostk.systems._ising import Ising
from dostk.systems._potts import Potts

kernels = load_kernels("systems._pairwise")


class PairwiseModel(SystemModel):
    integer_synchrony = None

    def __init__(self, couplings: csr_array, fields: Array, offset: float, n_colours: int) -> None:
        """``n_colours`` is 0 for Ising spins."""
        super().__init__(len(fields), n_colours or 2)
        self.matrix = sparse.csr_array(couplings, copy=True)
        self.matrix.sum_duplicates()
        self.matrix.eliminate_zeros()
        self.starts = self.matrix.indptr.astype(np.int32)
        self.neighbours = self.matrix.indices.astype(np.int32)
        self.fields, self.offset, self.n_colours = fields, offset, n_colours
        reach = float(np.abs(self.matrix.data).sum() / 2 + np.abs(fields).sum())
        self.bounds = offset - reach, offset + reach
        self.step_cost = 50 + 3 * self.matrix.nnz // self.n_sites

    def adopt(self, levels: Levels) -> None:
        couplings, fields = self.matrix.data / levels.unit, self.fields / levels.unit
        self.integer_couplings = np.rint(couplings).astype(np.int32)
        self.integer_fields = np.rint(fields).astype(np.int32)
        self.constant = round((self.offset - levels.origin) / levels.unit)
        lost = np.r_[couplings - self.integer_couplings, fields - self.integer_fields]
        bound = min(np.abs(lost).sum(), 6 * np.linalg.norm(lost))
        self.rounding = float(levels.unit * (bound + (not levels.on_grid)))

    def walkers(self, states: Array, approximate: bool = False) -> Walkers:
        return kernels.Walkers(self, states)

    def fingerprint(self) -> Fingerprint:
        arrays = self.starts, self.neighbours, self.matrix.data, self.fields
        return arrays, (self.offset, self.n_colours, astuple(self.levels))

    def _step_of(self, coefficients: Array) -> float | None:
        noise = 1e-13 * np.abs(coefficients).max(initial=0)
        return common_step(coefficients, self.most_steps, noise)


class IsingModel(PairwiseModel):
    def __init__(self, system: Ising) -> None:
        super().__init__(system.couplings, system.fields, system.offset, 0)
        self.system = system
        self.sublattice = None if system.fields.any() else _sublattice(self.matrix)
        self.is_even = not system.fields.any()
        self.centre = None if self.sublattice is None else system.offset

    def encode(self, digits: Array) -> Array:
        return 2 * digits - 1

    def magnetization(self, states: Array) -> Array | None:
        return np.abs(states.sum(axis=1, dtype=_counter(self.n_sites))) / self.n_sites

    def decode(self, states: Array) -> Array:
        return np.where(states > 0, *np.asarray(self.system.values)[::-1])

    def energy(self, states: Array) -> Array:
        return self.system._energy_of_spins(states.astype(np.float64))

    def grid_step(self, energies: Array) -> float | None:
        # Written in bits, the energy is a constant plus sums of these coefficients.
        linear = 2 * (self.matrix.sum(axis=1) - self.fields)
        return self._step_of(np.r_[4 * self.matrix.data, linear])

    def mirror(self, states: Array) -> Array:
        return states * self.sublattice

    def fast_paths(self, wanted: Array, ranks: Array) -> list[Path]:
        couplings = csr_array(
            (self.integer_couplings, self.neighbours, self.starts), self.matrix.shape
        )
        if not (self.levels.on_grid and fits(couplings, self.fields)):
            return []
        return [BitPath(self, couplings, self.constant, ranks)]


class PottsModel(PairwiseModel):
    def __init__(self, system: Potts) -> None:
        super().__init__(system.couplings, np.zeros(system.n_sites), 0.0, system.n_states)
        self.system = system
        bonds = self.matrix.data / 2
        self.bounds = -float(bonds[bonds > 0].sum()), -float(bonds[bonds < 0].sum())

    def magnetization(self, states: Array) -> Array | None:
        q, n = self.n_states, self.n_sites
        counts = [(states == colour).sum(axis=1, dtype=_counter(n)) for colour in range(1, q)]
        most = np.maximum(np.max(counts, axis=0), n - np.sum(counts, axis=0))
        return (q * most / n - 1) / (q - 1)

    def energy(self, states: Array) -> Array:
        return self.system.energy(states)

    def grid_step(self, energies: Array) -> float | None:
        return self._step_of(self.matrix.data)


def _counter(n_sites: int) -> type:
    """Narrow sums are several times faster."""
    return np.int16 if n_sites < 2**15 else np.int32


def _sublattice(matrix: csr_array) -> Array | None:
    """Return signs that differ across every bond, if there are any. They negate the energy."""
    doubled = sparse.block_array([[None, matrix], [matrix, None]])
    even, odd = np.split(connected_components(doubled, directed=False)[1], 2)
    return None if np.any(even == odd) else np.where(even < odd, 1, -1).astype(np.int8)
