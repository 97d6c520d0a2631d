"""The cells of a text table as numbers and as labels."""

import math
import re
import unicodedata
import warnings
from collections import Counter
from collections.abc import Callable

import numpy as np

from dostk._simd.arrays import Array

MISSING = frozenset(
    {"", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "?", "-", "--", ".", "–", "—"}
)
TRUTH = {"true": 1.0, "false": 0.0}
# Joins a row's cells into one string, which takes far less memory than a list of them.
JOINT = "\x1f"


def _number_pattern(decimal: str, thousands: str) -> re.Pattern[str]:
    whole = rf"(?:[1-9]\d{{0,2}}(?:[{thousands} '’]\d{{3}})+|\d+)"
    return re.compile(rf"[+-]?(?:{whole}(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[ed][+-]?\d+)?", re.I)


_NUMBER = {".": _number_pattern(".", ","), ",": _number_pattern(",", ".")}
_PLAIN = re.compile(rf"[0-9eE+\-.{JOINT}]*")


def to_number(cell: str, decimal: str) -> float | None:
    """Read a cell with this decimal mark, or return None.

    >>> to_number("1.234,5", ","), to_number("−2e3", "."), to_number("1,5", ".")
    (1234.5, -2000.0, None)
    """
    if not cell.isascii():
        # Only changes of width: other compatibility forms, such as 10², are not digits.
        cell = re.sub("[\uff01-\uff5e]", lambda c: unicodedata.normalize("NFKC", c[0]), cell)
        cell = re.sub("[\u00a0\u2009\u202f]", " ", re.sub("[−–]", "-", cell))
    if len(cell) > 400 or not _NUMBER[decimal].fullmatch(cell):
        return TRUTH.get(cell.lower())
    digits = re.sub(rf"[^\d{decimal}ed+-]", "", cell.lower())
    return float(digits.replace(",", ".").replace("d", "e"))


def is_number(cell: str) -> bool:
    return to_number(cell, ".") is not None or to_number(cell, ",") is not None


def is_value(cell: str) -> bool:
    """Say whether a cell belongs among data: a number, or the mark of a missing or infinite one."""
    return bool(cell) and (is_number(cell) or cell.lower().lstrip("+-") in {*MISSING, "inf"})


def choose_decimal(rows: list[str], place: Callable[[int, int], str]) -> str:
    """Return the decimal mark that the cells prove. ``1,234`` alone proves nothing."""
    if not any("," in row for row in rows):
        return "."
    proof: dict[str, tuple[int, int, str]] = {}
    unclear: dict[str, tuple[int, int, str]] = {}
    grouped = False
    for index, row in enumerate(rows):
        for column, cell in enumerate(row.split(JOINT)):
            marks = [mark for mark in ".," if mark in cell]
            if not marks or (len(marks) == 1 and marks[0] in proof):
                continue
            readable = [mark for mark in ".," if to_number(cell, mark) is not None]
            if len(readable) == 1:
                proof.setdefault(readable[0], (index, column, cell))
                grouped |= len(marks) == 2
            elif readable:
                unclear.setdefault(marks[0], (index, column, cell))
    advice = "Say which it is with decimal='.' or decimal=',' (--decimal)."
    if len(proof) == 2:
        first, second = sorted(proof.values())
        raise ValueError(
            f"{place(*second[:2])}: {second[2]!r} has another decimal mark than {first[2]!r} at "
            f"{place(*first[:2])}. Use one mark throughout."
        )
    decimal = next(iter(proof), ".")
    other = "," if decimal == "." else "."
    if other in unclear and not grouped:
        index, column, cell = unclear[other]
        raise ValueError(
            f"{place(index, column)}: in {cell!r}, {other!r} may mark decimals or thousands. "
            + advice
        )
    return decimal


def to_matrix(rows: list[str], decimal: str, place: Callable[[int, int], str]) -> Array:
    matrix = np.empty((len(rows), rows[0].count(JOINT) + 1))
    swap = str.maketrans(",.", ".,")
    for index, row in enumerate(rows):
        text = row.translate(swap) if decimal == "," else row
        try:
            if _PLAIN.fullmatch(text):
                matrix[index] = list(map(float, text.split(JOINT)))
                if np.isfinite(matrix[index]).all():
                    continue
        except ValueError:
            pass  # the loop below names the cell
        for column, cell in enumerate(row.split(JOINT)):
            value = to_number(cell, decimal)
            if value is None or not math.isfinite(value):
                raise ValueError(f"{place(index, column)}: {_describe_fault(cell)}")
            matrix[index, column] = value
    return matrix


def _describe_fault(cell: str) -> str:
    if cell.lower() in MISSING:
        shown = f" ({cell!r})" if cell else ""
        return f"the value is missing{shown}. Fill it in or remove the row."
    return (
        f"{cell[:40]!r} is not a finite number. Correct it; or, if the column is not a feature, "
        "name it as the label or ignore it (--label, --ignore)."
    )


def to_labels(cells: list[str], decimal: str, place: Callable[[int], str]) -> Array:
    """Return numbers if every label is plainly one, and otherwise the text as it stands."""
    cells = [unicodedata.normalize("NFC", cell) for cell in cells]
    counts = Counter(cells)
    for cell in counts:
        if cell.lower() in MISSING - {"none", "-", "."}:
            raise ValueError(f"{place(cells.index(cell))}: the label is missing ({cell!r}).")
    if counts[cells[-1]] == 1 and cells[-1].lower().rstrip(":") in ("total", "totals", "sum"):
        raise ValueError(f"{place(len(cells) - 1)}: this looks like a row of totals. Remove it.")
    if max(map(len, counts)) * len(cells) > 2**28:
        raise ValueError(f"{place(cells.index(max(counts, key=len)))}: the label is too long.")

    numbers = {cell: to_number(cell, decimal) for cell in counts}
    codes = any(re.match(r"0\d", cell) or cell.lower() in TRUTH for cell in counts)
    # 1.1 and 1.10 may be two codes; 1 and 1.0 are one number.
    fractions = [value for value in numbers.values() if value is not None and value % 1]
    codes |= len(set(fractions)) < len(fractions)
    if not codes and all(value is not None and abs(value) < 2**53 for value in numbers.values()):
        values = np.array([numbers[cell] for cell in cells], np.float64)
        return values.astype(np.int64) if (values == np.round(values)).all() else values
    spellings = Counter(cell.lower().rstrip(".") for cell in counts)
    twins = sorted(cell for cell in counts if spellings[cell.lower().rstrip(".")] > 1)
    if twins:
        message = (
            f"The labels {twins[:6]} are spelled almost alike, but are kept as separate classes."
        )
        warnings.warn(message, UserWarning, stacklevel=5)
    return np.array(cells)
