"""Texts that declare their format: libsvm, Matrix Market and ARFF."""

import io
import re
from typing import Any

import numpy as np
from scipy.io import mminfo, mmread
from sklearn.datasets import load_svmlight_file

from dostk._files.arrays import sheet_of_arrays
from dostk._files.cells import Sheet
from dostk._files.options import Options
from dostk._io.npz import foreign_parser

LIBSVM = re.compile(
    r"(\s*#.*\n)*(\s*[-+.,\d]+ *\n)*\s*[-+.,\de]+([ \t]+(\d+|qid):\S+)+[ \t]*(#.*)?(\n|$)"
)
TIME_OF_DAY = re.compile(r"([2-9]|[012]\d)(:[0-5]\d)+")
ARFF_DATA = re.compile(r"^[ \t]*@data\b.*", re.IGNORECASE | re.MULTILINE)
QUOTED = r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*" """.strip()


def is_libsvm(text: str) -> bool:
    head = text[:10_000].lstrip()
    pairs = (word for word in head.split()[:100] if ":" in word)
    return bool(LIBSVM.match(head)) and not all(map(TIME_OF_DAY.fullmatch, pairs))


def read_libsvm(text: str) -> Sheet:
    try:
        X, y = load_svmlight_file(io.BytesIO(text.encode()))
    except (ValueError, OverflowError) as error:
        raise ValueError(f"its libsvm rows cannot be read ({error}).") from error
    labels = y if (y % 1).any() else y.astype(int)
    return sheet_of_arrays({"X": X, "y": labels}, Options(label="y", array="X"))


def read_matrix_market(text: str) -> Any:
    """Return the whole matrix, also where the file lists one triangle."""
    banner, _, rest = text.lstrip().lower().partition("\n")
    if not re.search(r"(real|integer|pattern)\s+(symmetric|general)", banner):
        raise ValueError("of Matrix Market files, only real ones that are not skew are read.")
    # SciPy reads as much of a line as it understands, and takes 0.5 for the integer 0.
    words = re.sub(r"(?m)^\s*%.*", "", rest)
    banner = "%%MatrixMarket" + banner[14:].replace("integer", "real")
    content = f"{banner}\n{words.strip()}\n".encode()
    with foreign_parser("its Matrix Market entries cannot be read"):
        n, _, count, form, field, symmetry = mminfo(io.BytesIO(content))
        listed = n * (n + 1) // 2 if symmetry == "symmetric" else count
        needed = 2 + listed if form == "array" else 3 + count * (3 - (field == "pattern"))
        if len(np.array(words.split(), float)) != needed:
            raise ValueError(f"its size calls for {needed} numbers")
        return mmread(io.BytesIO(content), spmatrix=False)


def arff_as_csv(text: str) -> str:
    """Return a table with commas and a header, whose rows keep their line numbers.

    SciPy's reader cuts long rows short, and takes neither strings nor accents.
    """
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
