"""Matrices of couplings, dense or sparse: checking users', and making those of lattices."""

import math
from collections.abc import Hashable, Sequence
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.sparse import csr_array

from dostk._files.edges import MAX_SITES
from dostk._simd.arrays import Array
from dostk._validation.checks import check_flag, check_limit, check_real, check_sizes
from dostk._validation.warning import warn
from dostk.exceptions import DataWarning

MAX_COUPLINGS = 2 * 10**7
LARGEST_VALUE = 1e100


def check_numbers(name: str, values: object) -> Array:
    """Return a read-only copy in double precision."""
    array = np.asarray(values)
    if array.dtype.kind not in "biuf":
        raise ValueError(f"{name} must hold real numbers, got the type {array.dtype}.")
    if np.ma.is_masked(values):
        raise ValueError(f"{name} has masked entries. Fill them in.")
    array = array.astype(np.float64)
    flaws = array[~(np.abs(array) <= LARGEST_VALUE)]
    if len(flaws):
        raise ValueError(f"{name} must be finite and below {LARGEST_VALUE:g}, but has {flaws[0]}.")
    array.flags.writeable = False
    return array


def check_square(name: str, matrix: Any) -> Any:
    """Return a square matrix of finite numbers, as an array or a ``csr_array``."""
    matrix = matrix if sparse.issparse(matrix) else np.asanyarray(matrix)
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1] or not matrix.shape[0]:
        raise ValueError(f"{name} must be a square matrix, got the shape {matrix.shape}.")
    check_limit("sites", matrix.shape[0], MAX_SITES)
    check_limit("entries in the matrix", matrix.size, 2 * MAX_COUPLINGS, "Pass a sparse one.")
    if not sparse.issparse(matrix):
        return check_numbers(name, matrix)
    entries = sparse.coo_array(matrix)
    return sparse.csr_array((check_numbers(name, entries.data), entries.coords), matrix.shape)


def check_couplings(couplings: object) -> csr_array:
    """Return symmetric couplings with a zero diagonal."""
    matrix = check_square("couplings", couplings)
    gaps = sparse.coo_array(abs(matrix - matrix.T))
    if gaps.nnz and gaps.data.max() > 1e-7 * abs(matrix).max():
        i, j = (int(axis[gaps.data.argmax()]) for axis in gaps.coords)
        raise ValueError(
            f"couplings must be symmetric, but entry ({i}, {j}) is {matrix[i, j]:g} and "
            f"({j}, {i}) is {matrix[j, i]:g}. If each pair is given once, pass J + J.T."
        )
    diagonal = matrix.diagonal()
    if diagonal.any():
        warn(
            DataWarning,
            "The diagonal of couplings is not zero. The energy sums over pairs i < j, so it is "
            "left out; fields are an argument of their own.",
        )
    result = (matrix + matrix.T) / 2 - sparse.diags_array(diagonal)
    return sparse.csr_array(result) if sparse.issparse(matrix) else check_numbers("J", result)


def lattice_couplings(shape: int | Sequence[int], coupling: ArrayLike, periodic: bool) -> csr_array:
    """Couple nearest neighbours. Sites are numbered as in ``numpy.ravel``."""
    sides = check_sizes("shape", shape)
    if not sides:
        raise ValueError("shape must have at least one side.")
    n_sites, wraps = math.prod(sides), check_flag("periodic", periodic)
    check_limit("sites", n_sites, MAX_SITES)
    sites, bonds = np.arange(n_sites).reshape(sides), []
    for axis, side in enumerate(sides):
        starts = np.arange(side if wraps and side > 1 else side - 1)
        bonds.append([sites.take(at, axis).ravel() for at in (starts, (starts + 1) % side)])
    first, second = np.concatenate(bonds, axis=1)
    if np.ndim(coupling) == 0:
        values = np.full(len(first), check_real("coupling", np.asarray(coupling).item()))
    elif np.shape(coupling) == (len(sides), *sides):
        axes = np.repeat(np.arange(len(sides)), [len(starts) for starts, _ in bonds])
        values = check_numbers("coupling", coupling).reshape(len(sides), -1)[axes, first]
    else:
        raise ValueError(
            f"coupling must be one number or have the shape {(len(sides), *sides)}, with each "
            f"site's bond forward along each axis, got the shape {np.shape(coupling)}."
        )
    half = sparse.csr_array((values, (first, second)), (n_sites, n_sites))
    return half + half.T


def from_pairs(pairs: dict[Any, float]) -> tuple[csr_array, list[Hashable]]:
    """Return the matrix of ``{(u, v): value}``, and the labels of its rows."""
    if not pairs or not all(isinstance(key, tuple) and len(key) == 2 for key in pairs):
        raise ValueError("A dict of coefficients must have pairs (u, v) as its keys.")
    labels = list(dict.fromkeys(label for pair in pairs for label in pair))
    if all(isinstance(label, Integral) for label in labels):
        labels.sort()
    index = {label: number for number, label in enumerate(labels)}
    rows, columns = np.transpose([(index[u], index[v]) for u, v in pairs])
    values = check_numbers("The coefficients", list(pairs.values()))
    return sparse.csr_array((values, (rows, columns)), (len(labels),) * 2), labels


def check_states(states: ArrayLike, n_sites: int, allowed: ArrayLike) -> Array:
    states = np.asarray(states)
    if states.ndim not in (1, 2) or states.shape[-1] != n_sites:
        raise ValueError(f"states must be rows of {n_sites} sites, got the shape {states.shape}.")
    unknown = states[~np.isin(states, allowed)]
    if len(unknown):
        raise ValueError(f"states holds {unknown[0]}, which is not a value of this system's sites.")
    return states
