"""Instance files of spin systems: which format, and from a table to couplings and fields.

The rules are fixed. A table reader's guesses, that a column which counts up is an index or that a
first row ``0 1 2`` is a header, would corrupt a graph.
"""

import csv
import logging
import re
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from dostk._io.files import PathLike
from dostk._simd.arrays import Array
from dostk._validation.checks import check_limit, check_option
from dostk._validation.warning import warn
from dostk.datasets import _formats
from dostk.datasets._cells import is_number
from dostk.datasets._columns import INDEX_NAMES, find_column
from dostk.datasets._instance_text import SITE_NAME, Grid, split_instance, to_floats, value_column
from dostk.datasets._table import check_options, read_named_table
from dostk.exceptions import FileWarning

FORMATS, SIGNS = ("matrix", "edges", "maxcut", "qubo"), {"minus": -1, "plus": 1}
MAX_SITES = 2**17
REFUSED = {
    r'\s*[{[]\s*["{[]': "JSON. Load it yourself, and use Ising.from_dimod or Ising.from_qubo",
    r"\s*(MARKOV|BAYES)\b": "a UAI model, which is not read. Write its factors as edges 'i j J'",
    r"(?s:.*\n)?p +(?!qubo)[a-z]+ +\d+ +\d+": "in DIMACS format, which is not read. Write 'i j J'",
    r"%%MatrixMarket(?!.*(real|integer|pattern) +(symm|gen))": (
        "a complex or skew Matrix Market one"
    ),
}
CHOOSE = "Give format= (--ising-format)."

logger = logging.getLogger("dostk")


class Instance(NamedTuple):
    """The energy is ``sign`` times sum J s s + sum h s or, ``of_bits``, times x @ J @ x."""

    couplings: Any
    fields: Array
    labels: list[Any]
    sign: int = -1
    of_bits: bool = False

    @property
    def formula(self) -> str:
        mark = "+" if self.sign > 0 else "-"
        if self.of_bits:
            return f"E = {mark}sum Q x x, with x = 0 or 1"
        return f"E = {mark}sum J s s {mark} sum h s, with s = -1 or 1"


def read_instance(path: PathLike, options: Any) -> Instance:
    """``options`` has the parameters of ``Ising.from_file`` as attributes."""
    check_option("format", options.format, (*FORMATS, None))
    check_option("sign", options.sign, (*SIGNS, None))
    check_options(options)
    try:
        instance = _read(Path(path), options)
        if options.fields is not None and (instance.of_bits or instance.fields.any()):
            raise ValueError("it has fields of its own, which do not go with --fields.")
    except (ValueError, LookupError, csv.Error) as error:
        raise ValueError(f"Cannot read {path}: {error}") from error
    instance = instance._replace(sign=SIGNS.get(options.sign, instance.sign))
    if options.fields is None:
        return instance
    plain = SimpleNamespace(**vars(options) | {"label": None, "missing": "error", "encode": False})
    column = read_named_table(options.fields, plain)[0]
    if sorted(column.shape) != [1, len(instance.labels)]:
        raise ValueError(
            f"{options.fields} must hold one row or column of {len(instance.labels)} numbers, but "
            f"has the shape {column.shape}."
        )
    return instance._replace(fields=column.ravel().astype(np.float64))


def _read(path: Path, options: Any) -> Instance:
    content, kind = _formats.open_file(path, options.encoding), options.format
    of_bits, plus = kind == "qubo", kind in ("qubo", "maxcut")
    if not isinstance(content, str):
        sheet = _formats.sheet_of_arrays(content, options.array, None, options.transpose)
        cells = sheet.cells.iloc[options.skip_rows :]
        grid, adds = Grid(cells.to_numpy(), sheet.names, [*cells.index], "row"), of_bits
    elif options.array is not None:
        raise ValueError("it is text, so there is no array to pick.")
    else:
        head = content[:10_000]
        for pattern, what in REFUSED.items():
            if re.match(pattern, head, re.IGNORECASE * pattern.startswith("%")):
                raise ValueError(f"it is {what}.")
        if re.match(r"%%MatrixMarket +matrix +array", head, re.IGNORECASE):
            raise ValueError("of Matrix Market files, only those in coordinate form are read.")
        vartype = re.search(r"(?im)^\W*#.*vartype *[:=] *(spin|binary)", head)
        qbsolv = re.search(r"(?m)^p +qubo +\S+ +\d+ +(\d+) +(\d+).*", content[:100_000])
        adds = bool(vartype or qbsolv or of_bits)
        of_bits |= bool(qbsolv or (vartype and vartype[1].lower() == "binary"))
        kind, plus = "edges" if vartype or qbsolv else kind, plus or adds
        if qbsolv:
            content = re.sub(r"(?m)^[cp](\s.*)?$", "", content)
        grid = split_instance(content, options, kind)
        if qbsolv and len(grid.cells) != (declared := int(qbsolv[1]) + int(qbsolv[2])):
            raise ValueError(f"it declares {declared} terms of a QUBO, but has {len(grid.cells)}.")
    grid = _without_columns(grid, options, kind)
    if _is_matrix(grid, kind, options.decimal):
        matrix = to_floats(grid, slice(None), options.decimal)
        result = Instance(matrix, np.zeros(len(matrix)), grid.names or [*range(len(matrix))])
    else:
        result = _from_edges(grid, options.decimal, adds, of_bits)
    return result._replace(sign=1 if plus else -1, of_bits=of_bits)


def _without_columns(grid: Grid, options: Any, kind: str | None) -> Grid:
    """A first column is an index if its heading says so, or if it is one too many."""
    (n_rows, width), first, index = grid.cells.shape, grid.cells[:, 0].astype(str), options.index
    ignore = [options.ignore] if isinstance(options.ignore, str | int) else [*options.ignore]
    if index is None:
        left, start = width - len(ignore), int(first[0] == "1")
        counts = first.tolist() == [str(start + row) for row in range(n_rows)]
        heading = grid.names[0].lower() if grid.names else None
        others = left > 3 or (counts and all(map(SITE_NAME.fullmatch, grid.names[1:])))
        heads = heading in ("", "unnamed: 0") or (
            heading in INDEX_NAMES and others and grid.names[-1] != "J" * (left == 3)
        )
        labels = counts or not any(map(is_number, first)) or first.tolist() == grid.names[1:]
        spare = left == 4 and counts and n_rows > 3 and kind != "matrix"
        index = (heads and left > 2) or spare or (left == n_rows + 1 > 3 and labels)
        index = index and not {0, "0", *grid.names[:1]} & {*ignore}
        if index and spare and not heads:
            warn(
                FileWarning,
                "Left out column 1, which counts up; index=False (--no-index) keeps it.",
            )
    columns = [*range(bool(index), width)]
    ignored = {find_column(each, grid.names, columns) for each in ignore}
    kept = [column for column in columns if column not in ignored]
    names = [grid.names[column] for column in kept] if grid.names else []
    return grid._replace(cells=grid.cells[:, kept], names=names)


def _is_matrix(grid: Grid, kind: str | None, decimal: str | None) -> bool:
    n_rows, width = grid.cells.shape
    if kind == "matrix" or (n_rows == width and width not in (2, 3) and kind in (None, "qubo")):
        return True
    if width not in (2, 3):
        raise ValueError(
            f"it has {n_rows} rows and {width} columns, so it is neither a square matrix nor a "
            "list of edges 'i j J'. Other columns can be left out with ignore= (--ignore)."
        )
    named = value_column(grid.names) is not None or grid.n_sites is not None
    if n_rows != width or named or kind in ("edges", "maxcut"):
        return False
    if not all(map(is_number, grid.cells.astype(str).ravel())):
        return False
    table = to_floats(grid, slice(None), decimal)
    if not np.all((table[:, :2] >= 0) & (table[:, :2] % 1 == 0)):
        return True
    if kind == "qubo" or (np.allclose(table, table.T) and not table.diagonal().any()):
        raise ValueError(f"it could be a matrix or a list of edges. {CHOOSE * (kind is None)}")
    logger.info("The table is not symmetric with a zero diagonal, so it was read as edges.")
    return False


def _from_edges(grid: Grid, decimal: str | None, adds: bool, of_bits: bool) -> Instance:
    """``i i h`` is a field. Repeated terms add up if the format says so."""
    width, column = grid.cells.shape[1], value_column(grid.names)
    column = 2 if column is None or width == 2 else column
    if width == 2:
        logger.info("The edges have no values, so every coupling is 1.")
    values = to_floats(grid, [column], decimal)[:, 0] if width == 3 else np.ones(len(grid.cells))
    labels, sites = _number_sites(grid, [c for c in range(width) if c != column], decimal)
    check_limit("sites", len(labels), MAX_SITES)
    pairs = np.sort(sites, axis=1)
    if not adds:
        keys, directed = (each[:, 0] * len(labels) + each[:, 1] for each in (pairs, sites))
        _, first, which = np.unique(keys, return_index=True, return_inverse=True)
        for row in np.flatnonzero(
            pd.Index(directed).duplicated() | (values != values[first][which])
        ):
            raise ValueError(
                f"the edge {labels[sites[row, 0]]} {labels[sites[row, 1]]} is listed again in "
                f"{grid.unit} {grid.lines[row]}. Give each edge once, or once in each direction "
                "with the same value."
            )
        pairs, values = pairs[first], values[first]
    half = sparse.csr_array((values, tuple(pairs.T)), (len(labels),) * 2)
    fields = half.diagonal()
    return Instance(
        half if of_bits else half + half.T - sparse.diags_array(2 * fields), fields, labels
    )


def _number_sites(grid: Grid, columns: list[int], decimal: str | None) -> tuple[list[Any], Array]:
    """Return the labels, and each edge's two places among them."""
    places, names = pd.factorize(grid.cells[:, columns].ravel())
    if 2 * sum(not is_number(str(name)) for name in names) >= len(names) and "" not in names:
        split = any(name.count("(") != name.count(")") for name in names)
        if split or all(map(is_number, grid.cells[:, columns[1]])) != all(
            map(is_number, grid.cells[:, columns[0]])
        ):
            raise ValueError(
                f"its sites {names[:4].tolist()} look like pairs, or like names beside values. "
                "Give each site of an edge a column of its own."
            )
        return names.tolist(), places.reshape(-1, 2)
    ends = to_floats(grid, columns, decimal)
    for row in np.flatnonzero(((ends < 0) | (ends % 1 != 0) | (ends > 2**53)).any(axis=1)):
        raise ValueError(
            f"an edge must have two whole numbers, its sites, but {grid.unit} {grid.lines[row]} "
            f"has {ends[row].tolist()}."
        )
    labels, sites = np.unique(ends.astype(np.int64), return_inverse=True)
    start = min(labels[0], 1)
    if grid.n_sites is not None:
        check_limit("sites", grid.n_sites, MAX_SITES)
        if labels[-1] - start >= grid.n_sites:
            raise ValueError(f"it declares {grid.n_sites} sites, but has {start} to {labels[-1]}.")
        return [*range(start, start + grid.n_sites)], ends.astype(np.int64) - start
    if unused := labels[-1] - start + 1 - len(labels):
        logger.info(
            f"{unused:,} site numbers below {labels[-1]} are in no edge, so they are not counted "
            "as spins. List a free spin as 'i i 0'."
        )
    return labels.tolist(), sites
