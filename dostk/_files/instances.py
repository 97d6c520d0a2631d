"""Instance files of spin systems: what each format means, and whether it is a matrix or edges."""

import logging
import re
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from dostk._files import columns
from dostk._files.cells import Sheet, is_number, key
from dostk._files.edges import MAX_SITES, Edges, read_edges, to_floats, value_column
from dostk._files.fields import read_fields
from dostk._files.formats import read_matrix_market
from dostk._files.instance_text import Declared, read_instance_text
from dostk._files.opening import open_file
from dostk._files.options import Options, naming
from dostk._io.files import PathLike
from dostk._simd.arrays import Array
from dostk._validation.checks import check_limit, check_option

QUBOS = ("qubo", "symmetric-qubo")
FORMATS, SIGNS = ("matrix", "edges", "maxcut", *QUBOS), {"minus": -1, "plus": 1}

logger = logging.getLogger("dostk")


class Instance(NamedTuple):
    """The energy is ``sign`` times offset + sum J s s + sum h s or, ``of_bits``, + x @ J @ x."""

    couplings: Any
    fields: Array
    labels: list[Any]
    sign: int = -1
    of_bits: bool = False
    offset: float = 0.0

    @property
    def formula(self) -> str:
        mark = "+" if self.sign > 0 else "-"
        if self.of_bits:
            return f"E = {mark}sum Q x x, with x = 0 or 1"
        return f"E = {mark}sum J s s {mark} sum h s, with s = -1 or 1"


def read_instance(
    path: PathLike, kind: str | None, sign: str | None, fields: PathLike | None, options: Options
) -> Instance:
    check_option("format", kind, (*FORMATS, None))
    check_option("sign", sign, (*SIGNS, None))
    with naming(path):
        content = open_file(path, options)
        if isinstance(content, Sheet):
            instance = _from_sheet(content, Declared(kind), options)
        elif re.match(r"(?i)\s*%%MatrixMarket", content):
            matrix = read_matrix_market(content)
            check_limit("sites", max(matrix.shape), MAX_SITES)
            instance = _from_matrix(matrix, [*range(1, matrix.shape[0] + 1)], Declared(kind))
        else:
            instance = _from_sheet(*read_instance_text(content, kind, options), options)
        if fields is not None and (instance.of_bits or instance.fields.any()):
            raise ValueError("it has fields of its own, which do not go with --fields.")
    if fields is not None:
        with naming(fields):
            instance = instance._replace(fields=read_fields(fields, instance.labels, options))
    return instance._replace(sign=SIGNS[sign]) if sign else instance


def _from_edges(edges: Edges, declared: Declared) -> Instance:
    """``i i h`` is a field. But no cut parts a site from itself, so there it adds a constant."""
    kind, labels = declared.kind, edges.labels
    half = edges.matrix(adds=kind in ("qubo", "spins"))
    own = half.diagonal()
    pairs = half + half.T - sparse.diags_array(2 * own)
    if kind in QUBOS:
        terms = half if kind == "qubo" else pairs + sparse.diags_array(own)
        return Instance(terms, own, labels, 1, True, declared.offset)
    if kind == "maxcut":
        return Instance(pairs, 0 * own, labels, 1, offset=own.sum())
    return Instance(pairs, own, labels, 1 if kind == "spins" else -1)


def _from_matrix(matrix: Any, labels: list[Any], declared: Declared) -> Instance:
    if matrix.shape != (declared.n_sites or len(labels),) * 2:
        raise ValueError(f"its matrix of {len(labels)} sites has the shape {matrix.shape}.")
    if declared.kind in (None, "matrix") and not sparse.issparse(matrix):
        return Instance(matrix, np.zeros(len(labels)), labels)
    entries = sparse.coo_array(matrix)
    return _from_edges(Edges(labels, np.transpose(entries.coords), entries.data), declared)


def _from_sheet(sheet: Sheet, declared: Declared, options: Options) -> Instance:
    if sheet.written and len(sheet.cells) > 3:
        sheet = columns.read_bits(sheet, [*sheet.cells])
    kept = columns.filled_columns(sheet)
    indexed = _has_index(sheet, kept, options) if options.index is None else options.index
    index = [str(cell).strip() for cell in sheet.cells[kept.pop(0)]] if indexed else []
    ignored = {columns.find_column(each, sheet.names, kept) for each in options.ignore}
    kept = [column for column in kept if column not in ignored]
    names = [sheet.names[column] for column in kept] if sheet.names else []
    if _is_matrix(sheet, kept, names, declared, options):
        matrix = to_floats(sheet, kept, options)
        if names and sorted(index) == sorted({*names}):
            matrix = matrix[pd.Index(index).get_indexer(names)]
        return _from_matrix(matrix, names or [*range(len(kept))], declared)
    edges = read_edges(sheet, kept, declared.n_sites, options)
    directions = {*np.sign(np.diff(edges.sites)).ravel()} - {0}
    if declared.kind == "qubo" and declared.n_sites and len(directions) == 1:
        raise ValueError(
            "it gives its size and one triangle of Q, so each pair may count twice, as in QOBLIB "
            "and MQLib. If so, give format='symmetric-qubo' (--ising-format); if not, start the "
            "line of sizes with #."
        )
    return _from_edges(edges, declared)


def _has_index(sheet: Sheet, kept: list[int], options: Options) -> bool:
    """A column of sites may count up too. So the heading must say so, or the others be a matrix."""
    first, left = sheet.cells[kept[0]], len(kept) - len(options.ignore)
    heading = key(sheet.names[kept[0]]) if sheet.names else "0"
    if left < 3 or {"0", heading} & {key(str(column)) for column in options.ignore}:
        return False
    if columns.ROW_NAMES.fullmatch(heading) or (
        left > 3 and columns.ROW_NUMBERS.fullmatch(heading)
    ):
        return True
    labels = columns.counts_up(first) or first.dtype.kind not in "iuf"
    return left == len(first) + 1 > 3 and labels


def _is_matrix(
    sheet: Sheet, kept: list[int], names: list[str], declared: Declared, options: Options
) -> bool:
    n_rows, width, kind = len(sheet.cells), len(kept), declared.kind
    square = n_rows == width and kind not in ("edges", "spins") and value_column(names[:3]) is None
    if kind == "matrix" or (square and width not in (2, 3)):
        return True
    if width not in (2, 3):
        raise ValueError(
            f"it has {n_rows} rows and {width} columns, so it is no list of edges 'i j J'"
            f"{' and no square matrix' * (n_rows != width)}. Other columns can be left out with "
            "index=True or ignore= (--index, --ignore)."
        )
    if not square or declared.n_sites is not None or kind == "maxcut":
        return False
    if not all(is_number(str(cell).strip()) for cell in sheet.cells[kept].to_numpy().ravel()):
        return False
    table = to_floats(sheet, kept, options)
    if not np.all((table[:, :2] >= 0) & (table[:, :2] % 1 == 0)):
        return True
    if kind in QUBOS or (np.allclose(table, table.T) and not table.diagonal().any()):
        advice = "Give format= (--ising-format)." * (kind is None)
        raise ValueError(f"it could be a matrix or a list of edges. {advice}")
    logger.info("The table is not symmetric with a zero diagonal, so it was read as edges.")
    return False
