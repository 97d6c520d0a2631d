"""Which format a file has, and the library that reads it."""

import gzip
import io
import logging
import math
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd
from charset_normalizer import from_bytes
from scipy import sparse
from scipy.io import matlab
from scipy.sparse import csr_array
from sklearn.datasets import load_svmlight_file

from dostk._io.npz import foreign_parser, read_npy, read_npz
from dostk._simd.arrays import Array
from dostk._validation.checks import check_limit
from dostk.datasets._cells import Sheet
from dostk.datasets._idx import GZIP_ERRORS, GZIP_MAGIC, MAX_BYTES, name_impostor

MAX_TEXT_BYTES = 2**30
# The library ranks readings by their language, which a table has none of. So it may choose among
# few encodings, and of those without NUL bytes it is shown too little to judge. UTF-8 wins if
# it is valid.
NARROW = {"cp_isolation": ["utf_8", "cp1252", "latin_1"], "steps": 1, "chunk_size": 1}
WIDE = {"cp_isolation": ["utf_16", "utf_32", "utf_16_le", "utf_16_be"]}
LIBSVM = re.compile(
    r"(\s*#.*\n)*(\s*[-+.,\d]+ *\n)*\s*[-+.,\de]+([ \t]+(\d+|qid):\S+)+[ \t]*(#.*)?(\n|$)"
)
TIME_OF_DAY = re.compile(r"([2-9]|[012]\d)(:[0-5]\d)+")
ARFF_DATA = re.compile(r"^[ \t]*@data\b.*", re.IGNORECASE | re.MULTILINE)
QUOTED = r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*" """.strip()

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
    choice: Any = WIDE if b"\0" in raw[:512] else NARROW
    text = (
        raw.decode(encoding)
        if encoding
        else str(from_bytes(raw, threshold=99, **choice).best() or "\0")
    )
    text = text.removeprefix("\ufeff").rstrip("\x1a")  # DOS ended files so
    text = text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text
    if found := [text.index(chr(code)) for code in range(9) if chr(code) in text]:
        line = text.count("\n", 0, min(found)) + 1
        raise ValueError(f"line {line} holds binary data, so this is not a text table.")
    return text


def _unzip(file: IO[bytes]) -> bytes:
    content = bytearray()
    try:
        with gzip.GzipFile(fileobj=file) as unzipped:
            while piece := unzipped.read(2**24):
                content += piece
                check_limit("bytes of text", len(content), MAX_TEXT_BYTES)
    except GZIP_ERRORS as error:
        raise ValueError(f"it is cut off or damaged ({error}).") from error
    return bytes(content)


def _read_sparse(path: Path) -> csr_array:
    with foreign_parser("its sparse matrix is damaged"):
        return sparse.load_npz(path)


def _read_matlab(file: IO[bytes], head: bytes) -> dict[str, Any]:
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


def arff_as_csv(text: str) -> str:
    """Return a table with commas and a header, whose rows keep their line numbers."""
    head, rows = ARFF_DATA.split(text, maxsplit=1)
    names = re.findall(rf"(?im)^[ \t]*@attribute\s+({QUOTED}|[^\s{{]+)", head)
    lines = [_csv_line(names)]
    for number, line in enumerate(rows.split("\n")[1:], head.count("\n") + 2):
        if "," not in line or re.search(r"""['"%{}]""", line):
            line = re.sub(rf"({QUOTED})|%.*", r"\1", line)
            bare = re.sub(QUOTED, "", line)
            if bare.lstrip().startswith("{"):
                raise ValueError("sparse ARFF is not read. Save it dense, or in libsvm's format.")
            if "{" in bare:
                raise ValueError(f"line {number} has a weight in braces. Make that an attribute.")
            mark = (
                ","
                if "," in bare
                else "\t"
                if bare.strip().count("\t") == len(names) - 1
                else r"\s"
            )
            line = _csv_line(re.findall(rf"{QUOTED}|[^\s{mark}][^{mark}]*", line))
        lines.append(line)
    return "\n" * head.count("\n") + "\n".join(lines)


def _csv_line(cells: list[str]) -> str:
    plain = (re.sub(r"\\(.)", r"\1", c[1:-1]) if re.fullmatch(QUOTED, c) else c for c in cells)
    return ",".join('"' + cell.strip().replace('"', '""') + '"' for cell in plain)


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
