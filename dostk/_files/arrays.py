"""Files of arrays, from NumPy, SciPy and MATLAB, and which array holds the rows."""

import logging
import math
from collections.abc import Iterator
from contextlib import suppress
from typing import IO, Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.io import matlab

from dostk._files.cells import Sheet
from dostk._files.options import Options
from dostk._io.files import PathLike
from dostk._io.npz import foreign_parser, read_npz
from dostk._validation.checks import check_limit

MAX_BYTES = 4 * 2**30

logger = logging.getLogger("dostk")


def read_zipped(path: PathLike, head: bytes) -> dict[str, Any]:
    if b".npy" not in head:
        raise ValueError("it is a workbook or an archive. Save the table as CSV.")
    arrays = read_npz(path, MAX_BYTES)
    with foreign_parser("its sparse matrix is damaged"):
        return {"X": sparse.load_npz(path)} if {"format", "shape"} <= {*arrays} else arrays


def read_matlab(file: IO[bytes], head: bytes) -> dict[str, Any]:
    if not head.startswith(b"MATLAB 5"):
        raise ValueError(
            "it is an HDF5 file, as those of MATLAB 7.3 are. Save it in MATLAB with "
            "save(name, '-v7'), or read it with h5py."
        )
    with foreign_parser("its MATLAB data cannot be read"):
        parts, size = [], 0
        for name, part in matlab.varmats_from_mat(file):
            with suppress(TypeError):  # from strings, tables and dates, which have no shape
                if name:
                    size += math.prod(matlab.whosmat(part)[0][1])
                    parts.append(part)
    check_limit("values", size, MAX_BYTES // 8)
    with foreign_parser("its MATLAB data cannot be read"):
        variables = [
            item for part in parts for item in matlab.loadmat(part, spmatrix=False).items()
        ]
        return dict(pair for item in variables if item[0][:2] != "__" for pair in _unpack(*item))


def _unpack(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """Yield a variable, or each field of a struct. Only a single number loses its axes."""
    if isinstance(value, matlab.MatlabOpaque):
        return
    if sparse.issparse(value):
        yield name, value
    elif value.dtype.names:
        for field in value.dtype.names if value.size == 1 else ():
            yield from _unpack(f"{name}.{field}", value[field].item())
    elif value.dtype.kind == "U":  # MATLAB pads the rows of a matrix of characters
        yield name, np.char.rstrip(value)
    elif value.dtype.hasobject:
        cells = [cell.item() if np.size(cell) == 1 else "" for cell in value.ravel()]
        yield name, np.array(cells, object).reshape(value.shape).squeeze()
    else:
        yield name, value.squeeze() if value.size == 1 else value


def sheet_of_arrays(arrays: dict[str, Any], options: Options) -> Sheet:
    """Take the array that is named, or the one that must hold the rows; another may label it."""
    name, label, transpose = options.array, options.label, options.transpose
    held = "It holds: " + ", ".join(f"{k} {v.shape}" for k, v in [*arrays.items()][:20]) + "."
    y = arrays.pop(label) if isinstance(label, str) and label in arrays else None
    tables = [k for k, array in arrays.items() if array.ndim > 1 or array.dtype.names]
    for hint in (
        lambda k: k.lower() == str(label).lower().replace("y", "x"),
        lambda k: k in ("X", "x", "data"),
        lambda k: y is not None and arrays[k].shape[-transpose] == y.size,
        lambda k: min(arrays[k].shape[:2]) > 1,
    ):
        tables = [*filter(hint, tables)] or tables
    tables = [name] if name else tables if len(arrays) > 1 else [*arrays]
    if len(tables) != 1 or tables[0] not in arrays:
        raise ValueError(f"say which array holds the rows, with array= (--array). {held}")
    table = arrays[tables[0]]
    if len(arrays) > 1 and not name:
        logger.info("Read the array %r. %s", tables[0], held)
    if sparse.issparse(table):
        getattr(table, "check_format", lambda: None)()
        check_limit("bytes", math.prod(table.shape) * table.dtype.itemsize, MAX_BYTES)
        table = table.toarray()
    names = [*(table.dtype.names or ())]
    if (table.ndim != 1 or transpose if names else table.ndim < 2) or not table.size:
        raise ValueError(f"it holds an array of shape {table.shape}, not a table.")
    if not names:
        table = np.moveaxis(table, -transpose, 0).reshape(table.shape[-transpose], -1)
    if y is None and isinstance(label, str) and label.isidentifier() and not names:
        raise ValueError(f"it has no array {label!r}. {held}")
    if y is not None and y.shape not in ((len(table),), (len(table), 1), (1, len(table))):
        raise ValueError(f"{label!r} must hold one label for each of {len(table)} rows. {held}")
    cells = pd.DataFrame(table.astype(table.dtype.newbyteorder("="), copy=False), copy=False)
    cells.index, cells.columns = pd.RangeIndex(1, len(table) + 1), pd.RangeIndex(cells.shape[1])
    if (skip := options.skip_rows) and (transpose or skip >= len(cells)):
        raise ValueError("skip_rows must leave a row, and does not go with transposed arrays.")
    return Sheet(cells.iloc[skip:], names, labels=None if y is None else np.ravel(y)[skip:])
