"""A table of numbers as the couplings of spins: a matrix, or a list of edges."""

import logging
import re
from typing import Any

import numpy as np
from scipy import sparse

from dostk._simd.arrays import Array

LAYOUTS = ("matrix", "edges")
VALUE_NAMES = ("weight", "coupling", "value", "jij", "j_ij")

logger = logging.getLogger("dostk")


def without_preamble(text: str, layout: str | None) -> str:
    """Blank the ``%`` comments and the line of sizes that files of graphs start with."""
    banner = re.match(r"%%MatrixMarket.*", text, re.IGNORECASE)
    if banner and not re.search(
        r"coordinate +(real|integer|pattern) +(symm|gen)", banner[0].lower()
    ):
        raise ValueError("of Matrix Market files, only real ones in coordinate form are read.")
    lines = ["" if line.lstrip().startswith("%") else line for line in text.splitlines()]
    rows = [(n, re.split(r"[\s,;]+", line.strip())) for n, line in enumerate(lines)]
    rows = [(n, cells) for n, cells in rows if cells != [""] and not cells[0].startswith("#")]
    if len(rows) > 1 and all(cell.isdecimal() for cell in rows[0][1]):
        (number, first), (_, second) = rows[:2]
        *sides, n_edges = map(int, first)
        sites = [int(cell) for _, cells in rows[1:] for cell in cells[:2] if cell.isdecimal()]
        counts = len(set(sides)) == 1 and len(sides) < 3 and n_edges == len(rows) - 1
        if counts and max(sites, default=0) <= sides[0]:
            if banner or len(first) != len(second):
                logger.info(f"Line {number + 1} gives the numbers of sites and edges.")
                lines[number] = ""
            elif layout is None:
                raise ValueError(
                    f"line {number + 1} could give the numbers of sites and edges. If so, start it "
                    "with #; if not, give --ising-format."
                )
        elif banner:
            raise ValueError(f"line {number + 1} does not give the numbers of sites and edges.")
    return "\n".join(lines)


def read_couplings(
    table: Array, names: list[str], layout: str | None
) -> tuple[Any, Array, list[Any]]:
    """Return the couplings, the fields and the labels of the sites."""
    n_rows, n_columns = table.shape
    named = [k for k, name in enumerate(names) if name.lower() in VALUE_NAMES]
    named = named or [k for k, name in enumerate(names) if name == "J" and "j" in names]
    if n_columns == 3 and len(named) == 1 and layout != "matrix":
        return _from_edges(np.c_[np.delete(table, named, axis=1), table[:, named]])
    if layout is None:
        sites = table[:, :2]
        is_edges = n_columns in (2, 3) and bool(np.all((sites >= 0) & (sites % 1 == 0)))
        is_square = n_rows == n_columns
        is_matrix = is_square and np.allclose(table, table.T) and not table.diagonal().any()
        if is_edges and is_matrix:
            raise ValueError("it could be a matrix or a list of edges. Give --ising-format.")
        if is_edges and is_square:
            logger.info("The table is not symmetric with a zero diagonal, so it was read as edges.")
        layout = "matrix" if is_square and not is_edges else "edges"
    if layout == "matrix":
        return table, np.zeros(n_rows), names or list(range(n_rows))
    if n_columns not in (2, 3):
        raise ValueError(
            f"it has {n_rows} rows and {n_columns} columns, so it is neither a square matrix nor "
            "a list of edges 'i j J'."
        )
    return _from_edges(table)


def _from_edges(table: Array) -> tuple[Any, Array, list[int]]:
    """An edge may be listed once, or once in each direction. ``i i h`` is a field."""
    ends = table[:, :2]
    flawed = np.flatnonzero(((ends < 0) | (ends % 1 != 0) | (ends > 2**53)).any(axis=1))
    if len(flawed):
        raise ValueError(
            f"an edge must start with two whole numbers, its sites, but edge {flawed[0] + 1} is "
            f"{table[flawed[0]].tolist()}."
        )
    if table.shape[1] == 2:
        logger.info("The edges have no values, so every coupling is 1.")
    values = table[:, 2] if table.shape[1] == 3 else np.ones(len(table))
    labels, sites = np.unique(ends.astype(np.int64), return_inverse=True)
    if unused := labels[-1] - min(labels[0], 1) + 1 - len(labels):
        logger.info(
            f"{unused:,} site numbers below {labels[-1]} are in no edge, so they are not counted "
            "as spins. List a free spin as 'i i 0'."
        )
    pairs, first, which = np.unique(
        np.sort(sites, axis=1), axis=0, return_index=True, return_inverse=True
    )
    repeated = np.ones(len(table), bool)
    repeated[np.unique(sites, axis=0, return_index=True)[1]] = False
    clashes = np.flatnonzero(repeated | (values != values[first][which.ravel()]))
    if len(clashes):
        i, j = labels[sites[clashes[0]]]
        raise ValueError(
            f"the edge {i} {j} is listed again as edge {clashes[0] + 1}. Give each edge once, or "
            "once in each direction with the same value."
        )
    half = sparse.csr_array((values[first], tuple(pairs.T)), (len(labels),) * 2)
    fields = half.diagonal()
    return half + half.T - sparse.diags_array(2 * fields), fields, labels.tolist()
