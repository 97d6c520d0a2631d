"""Which format a file has, and the library that reads it."""

import gzip
import io
import logging
import math
import re
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from charset_normalizer import from_bytes
from scipy import sparse
from scipy.io import arff, matlab
from sklearn.datasets import load_svmlight_file

from dostk._io.npz import foreign_parser, read_npy, read_npz
from dostk._simd.arrays import Array
from dostk._validation.checks import check_limit
from dostk.datasets._cells import Sheet
from dostk.datasets._idx import GZIP_ERRORS, GZIP_MAGIC, MAX_BYTES, name_impostor

MAX_TEXT_BYTES = 2**30
ENCODINGS = ["utf_8", "utf_16", "utf_32", "utf_16_le", "utf_16_be", "cp1252", "latin_1"]
LIBSVM = re.compile(
    r"(\s*#.*\n)*(\s*[-+.,\d]+ *\n)*\s*[-+.,\de]+([ \t]+(\d+|qid):\S+)+[ \t]*(#.*)?(\n|$)"
)
TIME_OF_DAY = re.compile(r"([2-9]|[012]\d)(:[0-5]\d)+")
ARFF_DATA = re.compile(r"^[ \t]*@data\b.*", re.IGNORECASE | re.MULTILINE)

logger = logging.getLogger("dostk")


def open_file(path: Path, encoding: str | None) -> dict[str, Any] | str:
    """Return a file's arrays by name, or its text."""
    with open(path, "rb") as file:
        head, size = file.read(512), file.seek(0, 2)
        file.seek(0)
        check_limit("bytes", size, MAX_BYTES)
        if head.startswith(b"\x93NUMPY"):
            return {"X": read_npy(file, size)}
        if head.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
            if b".npy" not in head:
                raise ValueError("it is a workbook or an archive. Save the table as CSV.")
            arrays = read_npz(path, MAX_BYTES)
            return {"X": _read_sparse(path)} if {"format", "shape"} <= {*arrays} else arrays
        if re.match(rb"MATLAB \d\.\d MAT-file|\x89HDF", head):
            return _read_matlab(file, head)
        check_limit("bytes of text", size, MAX_TEXT_BYTES, "Save the table as .npy.")
        raw = _unzip(file) if head.startswith(GZIP_MAGIC) else file.read()
    if impostor := name_impostor(raw[:512]):
        raise ValueError(f"it {impostor}.")
    text = _decode(raw, encoding).removeprefix("\ufeff").rstrip("\x1a")  # DOS ended files so
    text = text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text
    if found := [text.index(chr(code)) for code in range(9) if chr(code) in text]:
        line = text.count("\n", 0, min(found)) + 1
        raise ValueError(f"line {line} holds binary data, so this is not a text table.")
    return text


def _decode(raw: bytes, encoding: str | None) -> str:
    if encoding is not None:
        return raw.decode(encoding)
    # The library ranks by language, which a table has none of. The right reading has a table's
    # own characters, and is the shortest such: a wrong one splits characters into their bytes.
    readings = from_bytes(raw, cp_isolation=ENCODINGS, threshold=99, preemptive_behaviour=False)
    texts = map(str, sorted(readings, key=lambda reading: reading.encoding))
    return min(texts, key=lambda text: (not re.search("[0-9,;\n]", text), len(text)), default="\0")


def _unzip(file: Any) -> bytes:
    content = bytearray()
    try:
        with gzip.GzipFile(fileobj=file) as unzipped:
            while piece := unzipped.read(2**24):
                content += piece
                check_limit("bytes of text", len(content), MAX_TEXT_BYTES)
    except GZIP_ERRORS as error:
        raise ValueError(f"it is cut off or damaged ({error}).") from error
    return bytes(content)


def _read_sparse(path: Path) -> Any:
    with foreign_parser("its sparse matrix is damaged"):
        return sparse.load_npz(path)


def _read_matlab(file: Any, head: bytes) -> dict[str, Any]:
    if not head.startswith(b"MATLAB 5"):
        raise ValueError(
            "it is an HDF5 file, as those of MATLAB 7.3 are. Save it in MATLAB with "
            "save(name, '-v7'), or read it with h5py."
        )
    with foreign_parser("its MATLAB data cannot be read"):
        shapes = {name: shape for name, shape, _ in matlab.whosmat(file)}
    check_limit("values", sum(map(math.prod, shapes.values())), MAX_BYTES // 8)
    with foreign_parser("its MATLAB data cannot be read"):
        variables = matlab.loadmat(file, simplify_cells=True, spmatrix=False)
    flat = pd.json_normalize({k: v for k, v in variables.items() if not k.startswith("__")})
    arrays = {k: v[0] if sparse.issparse(v[0]) else np.asarray(v[0]) for k, v in flat.items()}
    for name, array in arrays.items():
        if array.dtype.kind == "U":  # MATLAB pads the rows of a matrix of characters
            arrays[name] = np.char.rstrip(array)
        elif array.ndim == 1 and shapes.get(name) == (array.size, 1):
            arrays[name] = array[:, None]
    return arrays


def is_libsvm(text: str) -> bool:
    head = text[:10_000].lstrip()
    pairs = (word for word in head.split()[:100] if ":" in word)
    return bool(LIBSVM.match(head)) and not all(map(TIME_OF_DAY.fullmatch, pairs))


def read_libsvm(text: str) -> Sheet:
    try:
        X, y = load_svmlight_file(io.BytesIO(text.encode()))
    except (ValueError, OverflowError) as error:
        raise ValueError(f"its libsvm rows cannot be read ({error}).") from error
    return sheet_of_arrays({"X": X, "y": y if (y % 1).any() else y.astype(int)}, "X", "y", False)


def arff_as_csv(text: str) -> tuple[str, str]:
    """Return a table with the same line numbers, and its delimiter.

    SciPy reads the header alone, for it cuts long rows short.
    """
    head, rows = ARFF_DATA.split(re.sub(r"(?m)^[ \t]*%.*", "", text), maxsplit=1)
    if re.match(r"\s*{", rows):
        raise ValueError("sparse ARFF is not read. Save it as dense ARFF or in libsvm's format.")
    types = re.sub(r"(?im)\s(string|date(\s+['\"].*)?)\s*?$", " real", head)
    with foreign_parser("its ARFF header cannot be read"):
        names = arff.loadarff(io.StringIO(re.sub(r"(?m)^\s+", "", types) + "@data\n"))[1].names()
    rows = re.sub(r"(?m)(^|[,\t ]) *'((?:[^'\\\n]|\\.)*)'", r'\1"\2"', rows).replace("\\'", "'")
    first = re.sub(r'".*?"', "x", rows.lstrip().partition("\n")[0]).strip()
    mark = next((mark for mark in ",\t" if first.count(mark) == len(names) - 1), None)
    mark = mark or ("," if "," in first else " ")
    return "\n" * head.count("\n") + mark.join(f'"{name}"' for name in names) + rows, mark


def sheet_of_arrays(arrays: dict[str, Any], name: str | None, label: Any, transpose: bool) -> Sheet:
    """Take the array ``name``, or the one that must hold the rows; ``label`` may name another."""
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
    labels: Array | None = None if y is None else np.ravel(y)
    return Sheet(cells, names, labels=labels)
