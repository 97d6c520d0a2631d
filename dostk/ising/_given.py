"""Checks of the rows and the parameters that a user gives."""

from typing import Any

import numpy as np
from scipy import sparse, stats

from dostk._simd.arrays import Array
from dostk._validation.checks import check_limit
from dostk._validation.warning import warn
from dostk.exceptions import DataWarning
from dostk.ising._data import Data
from dostk.ising._model import Terms

# The kernels work in single precision.
LARGEST_PARAMETER = 1e4


def check_parameters(
    couplings: Any, fields: Any, synchrony: Any, most_spins: int
) -> tuple[Array, Array, Array | None]:
    h = np.array(fields, np.float64)
    check_limit("spins", h.size, most_spins)
    J = np.array(couplings.toarray() if sparse.issparse(couplings) else couplings, np.float64)
    V = None if synchrony is None else np.array(synchrony, np.float64)
    if h.ndim != 1 or not h.size or J.shape != (h.size, h.size):
        raise ValueError(
            f"couplings must have the shape (n, n) and fields (n,), got {J.shape} and {h.shape}."
        )
    if V is not None and V.shape != (h.size + 1,):
        raise ValueError(f"synchrony must have the shape ({h.size + 1},), got {V.shape}.")
    for name, values in (("couplings", J), ("fields", h), ("synchrony", V)):
        if values is not None and not np.abs(values).max() <= LARGEST_PARAMETER:
            raise ValueError(f"{name} must be finite, and within ±{LARGEST_PARAMETER:g}.")
    if not np.allclose(J, J.T, rtol=1e-6, atol=1e-12):
        raise ValueError("couplings must be symmetric. For one triangle of it, pass J + J.T.")
    if J.diagonal().any():
        raise ValueError("couplings must have a zero diagonal; single spins' terms are the fields.")
    return (J + J.T) / 2, h, V


def hottest_energy(model: Terms) -> float:
    """Return the mean energy over all states, to which only the synchrony adds."""
    counts = np.arange(len(model.synchrony))
    return float(-model.synchrony @ stats.binom.pmf(counts, len(model.matrix), 0.5))


def warn_of_poor_data(
    data: Data, missing: Array | None, seen: Array | None, names: list[object], alpha: float
) -> None:
    """``seen`` is the share of the rows that have both spins of each pair."""
    faults, matrix = [], data.moments.matrix
    certain = np.abs(matrix) > 1 - 1e-12
    if missing is not None:
        # Missing values are off in the bits, so count the rows in which a spin was seen on or off.
        certain = np.diag(~data.bits.any(axis=0) | np.all(data.bits | missing, axis=0))
    constant = certain.diagonal()
    copies = np.argwhere(np.triu(certain, 1) & ~constant)
    if constant.any():
        faults.append(f"Columns {_named(np.flatnonzero(constant), names)} are constant.")
    if len(copies):
        faults.append(f"Columns {_named(copies, names)} are duplicates or opposites.")
    messages = [
        f"{' '.join(faults)} Their maximum-likelihood parameters are infinite; the finite "
        f"values given reflect {'alpha' if alpha else 'tol'}, not the data."
    ] * bool(faults)
    if seen is not None and len(unseen := np.argwhere(np.triu(seen < 1e-12, 1))):
        messages.append(
            f"Columns {_named(unseen, names)} are never seen together, so the data do not fix "
            "their couplings."
        )
    if data.weights is not None and data.n_samples < np.count_nonzero(data.weights) / 2:
        messages.append(
            f"sample_weight counts repeats, and sums to only {data.n_samples:.3g}. That sets "
            "alpha, tol and the standard errors. If these are shares, multiply them by the number "
            "of samples behind them."
        )
    for message in messages:
        warn(DataWarning, message)


def _named(indices: Array, names: list[object], most: int = 20) -> str:
    shown = indices[:most].tolist()
    items = [tuple(names[k] for k in each) if indices.ndim > 1 else names[each] for each in shown]
    return ", ".join(map(repr, items)) + f" and {len(indices) - most} more" * (len(indices) > most)
