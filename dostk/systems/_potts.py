"""Potts: sites of several colours, coupled where they agree."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from dostk._io.schema import stored
from dostk._simd.arrays import Array, row_batches
from dostk._validation.checks import check_int
from dostk.systems import _graphs

MAX_STATES = 127


@stored("Potts", "couplings n_states")
@dataclass(frozen=True, eq=False, repr=False)
class Potts:
    """Sites with values from 0 to ``n_states - 1`` and the energy ``-sum_{i<j} J_ij [s_i == s_j]``.

    Parameters
    ----------
    couplings : array-like or sparse matrix of shape (n_sites, n_sites)
        J, symmetric and with a zero diagonal. With minus a graph's adjacency matrix, the states
        of energy 0 are its colourings.
    n_states : int
        The number of colours, from 2 to 127.

    Examples
    --------
    >>> from dostk.systems import Potts
    >>> Potts.lattice(4, n_states=3).energy([[0, 0, 0, 0], [0, 0, 1, 2]])
    array([-4., -1.])
    """

    couplings: Any
    n_states: int

    def __post_init__(self) -> None:
        vars(self).update(
            n_states=check_int("n_states", self.n_states, 2, MAX_STATES),
            couplings=_graphs.check_couplings(self.couplings),
        )

    def __repr__(self) -> str:
        return f"<Potts: {self.n_sites} sites of {self.n_states} states>"

    @property
    def n_sites(self) -> int:
        """The number of sites."""
        return self.couplings.shape[0]

    @classmethod
    def lattice(
        cls,
        shape: int | Sequence[int],
        n_states: int,
        coupling: ArrayLike = 1,
        periodic: bool = True,
    ) -> Self:
        """Couple nearest neighbours; the arguments are those of :meth:`Ising.lattice`."""
        return cls(_graphs.lattice_couplings(shape, coupling, periodic), n_states)

    def energy(self, states: ArrayLike) -> Array:
        """Return the energy of a state, or of each row of states."""
        given = _graphs.check_states(states, self.n_sites, range(self.n_states))
        rows, bonds = np.atleast_2d(given), sparse.triu(sparse.coo_array(self.couplings))
        energies = np.zeros(len(rows))
        for batch in row_batches(len(rows), bonds.nnz):
            energies[batch] -= (rows[batch, bonds.row] == rows[batch, bonds.col]) @ bonds.data
        return energies.reshape(given.shape[:-1])[()]
