"""Ising: spins of ±1 with pair couplings and fields."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from dostk._files.instances import Instance, read_instance
from dostk._files.options import check_options
from dostk._io.files import PathLike
from dostk._io.schema import stored
from dostk._simd.arrays import Array
from dostk._validation.checks import check_real
from dostk.systems import _graphs


@stored("Ising", "couplings fields offset values labels")
@dataclass(frozen=True, eq=False, repr=False)
class Ising:
    """Spins s = ±1 with the energy ``offset - sum_{i<j} J_ij s_i s_j - h @ s``.

    Parameters
    ----------
    couplings : array-like or sparse matrix of shape (n_sites, n_sites)
        J, symmetric and with a zero diagonal. Time and memory go as its non-zero entries.
    fields : float, array-like of shape (n_sites,) or None, default=None
        h.
    offset : float, default=0.0
        A constant in the energy.
    values : pair of numbers, default=(-1, 1)
        How states write a spin that is down, and one that is up.
    labels : list or None, default=None
        The names of the sites, in their order.

    Examples
    --------
    >>> from dostk.systems import Ising
    >>> Ising([[0, 2], [2, 0]], [0.5, 0]).energy([[1, 1], [1, -1]])
    array([-2.5,  1.5])
    """

    couplings: Any
    fields: Any = None
    _: KW_ONLY
    offset: float = 0.0
    values: Any = (-1, 1)
    labels: Any = None

    def __post_init__(self) -> None:
        couplings = _graphs.check_couplings(self.couplings)
        n_sites = couplings.shape[0]
        fields = _graphs.check_numbers("fields", 0 if self.fields is None else self.fields)
        if fields.shape not in ((), (n_sites,)):
            raise ValueError(f"fields must be 1 or {n_sites} numbers, got shape {fields.shape}.")
        if np.shape(self.values) != (2,) or self.values[0] == self.values[1]:
            raise ValueError(f"values must be two different numbers, got {self.values!r}.")
        if self.labels is not None and len(self.labels) != n_sites:
            raise ValueError(f"labels must name {n_sites} sites, got {len(self.labels)}.")
        vars(self).update(
            couplings=couplings,
            fields=np.broadcast_to(fields, n_sites),
            offset=check_real("offset", self.offset),
        )

    def __repr__(self) -> str:
        return f"<Ising: {self.n_sites} sites, {(self.couplings != 0).sum() // 2} couplings>"

    @property
    def n_sites(self) -> int:
        """The number of spins."""
        return len(self.fields)

    @classmethod
    def lattice(
        cls,
        shape: int | Sequence[int],
        coupling: ArrayLike = 1,
        field: ArrayLike = 0,
        periodic: bool = True,
    ) -> Self:
        """Couple the nearest neighbours of a chain, a square or a cubic lattice.

        Parameters
        ----------
        shape : int or tuple of int
            The sides. Sites are numbered as in ``numpy.ravel``.
        coupling : float or array-like of shape (len(shape),) + shape, default=1
            Positive for a ferromagnet. An array has each site's bond to the next site along each
            axis; without ``periodic``, those that leave the lattice are ignored.
        field : float or array-like, default=0
            One for all sites, or one for each.
        periodic : bool, default=True
            Whether opposite faces are joined. A side of 2 then has double bonds.

        Returns
        -------
        Ising
            The system.
        """
        couplings = _graphs.lattice_couplings(shape, coupling, periodic)
        return cls(couplings, np.ravel(field) if np.ndim(field) else field)

    @classmethod
    def from_qubo(cls, Q: Any) -> Self:
        """Return the system whose states x are 0 or 1, with the energy ``x @ Q @ x``.

        Parameters
        ----------
        Q : array-like, sparse matrix or dict
            Any square matrix, or ``{(u, v): value}``. Integer keys are sorted, and others keep
            their order; see ``labels``.

        Returns
        -------
        Ising
            The system.
        """
        by_pairs = isinstance(Q, Mapping) and not sparse.issparse(Q)
        matrix, labels = _graphs.from_pairs(dict(Q)) if by_pairs else (Q, None)
        matrix = sparse.csr_array(_graphs.check_square("Q", matrix))
        linear = matrix.diagonal()
        pairs = matrix + matrix.T - sparse.diags_array(2 * linear)
        fields = -linear / 2 - pairs.sum(axis=1) / 4
        offset = float(linear.sum() / 2 + pairs.sum() / 8)
        return cls(-pairs / 4, fields, offset=offset, values=(0, 1), labels=labels)

    @classmethod
    def from_file(
        cls,
        path: PathLike,
        *,
        format: str | None = None,
        sign: str | None = None,
        fields: PathLike | None = None,
        ignore: Sequence[str | int] = (),
        header: bool | None = None,
        delimiter: str | None = None,
        decimal: str | None = None,
        index: bool | None = None,
        encoding: str | None = None,
        array: str | None = None,
        skip_rows: int = 0,
        transpose: bool = False,
    ) -> Self:
        """Read a matrix or a list of edges, from text, ``.npy``, ``.npz`` or ``.mat``.

        Max-Cut, Matrix Market and spin glass server files are lists of edges. dimod's COO and
        qbsolv's QUBO files are read with their own energies. An ambiguous file is refused.

        Parameters
        ----------
        path : str or path
            The file; its content decides the format, not its name.
        format : {"matrix", "edges", "maxcut", "qubo", "symmetric-qubo"} or None, default=None
            None recognises the first two. "maxcut" has the sign "plus", and no fields. "qubo" is a
            matrix or list Q of the energy ``x @ Q @ x``, and "symmetric-qubo" one triangle of it.
        sign : {"minus", "plus"} or None, default=None
            "plus" reads E = +sum J s s + sum h s, as most collections of instances mean, and
            "minus" is dostk's own. None takes what the format declares, and otherwise "minus".
        fields : str, path or None, default=None
            Another file, with one h for each site in turn, or lines ``site h``. It has the same
            sign, and shares only ``header``, ``decimal`` and ``encoding``.
        ignore, header, delimiter, decimal, index, encoding, array, skip_rows, transpose
            As in :func:`dostk.datasets.read_table`.

        Returns
        -------
        Ising
            The system, with ``labels``.
        """
        options = check_options(locals())
        return cls._from_instance(read_instance(path, format, sign, fields, options))

    @classmethod
    def _from_instance(cls, instance: Instance) -> Self:
        sign, labels = instance.sign, instance.labels
        if instance.of_bits:
            system = cls.from_qubo(sign * instance.couplings)
        else:
            system = cls(-sign * instance.couplings + 0, -sign * instance.fields + 0)
        return replace(system, labels=labels, offset=system.offset + sign * instance.offset)

    @classmethod
    def from_dimod(cls, bqm: Any) -> Self:
        """Return the system with the energies, the offset and the values of a dimod model.

        Parameters
        ----------
        bqm : dimod.BinaryQuadraticModel
            Of spins or of bits. The sites follow ``bqm.variables``, and ``labels`` names them.

        Returns
        -------
        Ising
            The system.
        """
        if not all(hasattr(bqm, name) for name in ("spin", "vartype", "to_numpy_vectors")):
            raise TypeError(f"Expected a dimod.BinaryQuadraticModel, got {type(bqm).__name__}.")
        labels = list(bqm.variables)
        spins = bqm.change_vartype("SPIN", inplace=False)
        linear, (rows, columns, pairs), offset = spins.to_numpy_vectors(labels)[:3]
        half = sparse.csr_array((-pairs.astype(float), (rows, columns)), (len(labels),) * 2)
        values = tuple(sorted(bqm.vartype.value))
        return cls(
            half + half.T, -linear.astype(float), offset=float(offset), values=values, labels=labels
        )

    def energy(self, states: ArrayLike) -> Array:
        """Return the energy of a state, or of each row of states, written in ``values``."""
        written = _graphs.check_states(states, self.n_sites, self.values)
        return self._energy_of_spins(np.where(written == self.values[1], 1.0, -1.0))

    def _energy_of_spins(self, spins: Array) -> Array:
        return self.offset - np.sum(spins * (spins @ self.couplings / 2 + self.fields), axis=-1)
