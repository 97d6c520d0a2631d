"""A table's cells as numbers and as labels."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from dostk._simd.arrays import Array
from dostk._validation.warning import warn
from dostk.exceptions import DataWarning

MISSING = {"", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "?", *"-.–—", "--", "---"}
ASK = "Say which with header=True or header=False (--header, --no-header)."
TRUTH = {"true": 1.0, "false": 0.0}
ANSWERS = {"y": 1.0, "yes": 1.0, "n": 0.0, "no": 0.0}
_FORM = r"[+-]?(([1-9]\d{0,2}([T '’]\d{3})+|\d+)([M]\d*)?|[M]\d+)([ed][+-]?\d+)?"
NUMBER = {
    m: re.compile(_FORM.replace("M", m).replace("T", t)) for m, t in zip(".,", ",.", strict=True)
}
# Typographic signs and spaces, and full-width forms. Others, such as 10², are no digits.
PLAIN = str.maketrans("−–\u00a0\u2009\u202f", "--   ") | {c + 0xFEE0: c for c in range(33, 127)}


class Sheet(NamedTuple):
    """Cells in columns 0, 1, ..., indexed by their lines or rows in the file."""

    cells: pd.DataFrame
    names: list[str]
    unit: str = "row"
    written: Callable[[list[int]], pd.DataFrame] | None = None  # columns of a text, as spelled
    decimal: str = "."  # the mark by which pandas has read a text
    labels: Array | None = None  # where the format keeps them apart
    empty: Sequence[int] = ()  # lines among the rows that hold only delimiters
    dots_in_doubt: bool = False  # whether 2.400 may be 2400

    def place(self, row: int, column: int) -> str:
        name = f" ({self.names[column]!r})" if self.names and self.names[column] else ""
        return f"{self.unit} {self.cells.index[row]}, column {column + 1}{name}"


def key(name: str) -> str:
    return unicodedata.normalize("NFC", name).strip().lower()


def to_number(cell: str, decimal: str) -> float | None:
    """Read a cell with this decimal mark, or return None.

    >>> to_number("1.234,5", ","), to_number("−2e3", "."), to_number("1,5", ".")
    (1234.5, -2000.0, None)
    """
    cell = cell.translate(PLAIN).lower()
    if not NUMBER[decimal].fullmatch(cell):
        return TRUTH.get(cell)
    return float(re.sub(rf"[^\d{decimal}ed+-]", "", cell).replace(",", ".").replace("d", "e"))


def is_number(cell: str) -> bool:
    cell = cell.translate(PLAIN).lower()
    return bool(NUMBER["."].fullmatch(cell) or NUMBER[","].fullmatch(cell) or cell in TRUTH)


def is_datum(cell: str) -> bool:
    return is_number(cell) or cell.lower() in ANSWERS


def has_fraction(cell: str) -> bool:
    return is_number(cell) and bool(re.search(r"[.,]\d*[1-9]", cell))


def to_numbers(
    sheet: Sheet, columns: list[int], decimal: str | None, advice: str
) -> tuple[Array, str]:
    """Return columns of text as numbers, with NaN where they are missing, and their mark."""
    codes, distinct = pd.factorize(sheet.cells[columns].to_numpy(object).ravel())
    words, codes = [word.strip() for word in distinct], codes.reshape(-1, len(columns))

    def place(code: int) -> str:
        row, column = np.argwhere(codes == code)[0]
        return f"{sheet.place(row, columns[column])}: {words[code][:40]!r}"

    decimal = decimal or _choose_decimal(words, place, sheet.dots_in_doubt)
    values = np.array([to_number(word, decimal) for word in words], float)[codes]
    answers = np.array([ANSWERS.get(word.lower()) for word in words], float)[codes]
    values = np.where(np.isnan(values).all(axis=0), answers, values)
    faults = ~np.isfinite(values) & np.array([w.lower() not in MISSING for w in words])[codes]
    if faults.any():
        row, column = np.argwhere(faults)[0]
        raise ValueError(
            f"{sheet.place(row, columns[column])}: {words[codes[row, column]][:40]!r} is not a "
            f"finite number. {advice}"
        )
    return values, decimal


def _choose_decimal(words: list[str], place: Callable[[int], str], dots_in_doubt: bool) -> str:
    """Return the decimal mark that the cells prove. ``1,234`` alone proves nothing."""
    proof: dict[str, int] = {}
    unclear: dict[str, int] = {}
    for code, word in enumerate(words):
        marks = [mark for mark in ".," if mark in word]
        if marks and marks != [*proof]:
            readable = [mark for mark in ".," if to_number(word, mark) is not None]
            if len(readable) == 1:
                proof.setdefault(readable[0], code)
            elif readable:
                unclear.setdefault(marks[0], code)
    if len(proof) == 2:
        first, second = map(place, sorted(proof.values()))
        raise ValueError(f"{second} has another decimal mark than {first}. Use one throughout.")
    decimal = next(iter(proof), ".")
    other = "." if decimal == "," or (dots_in_doubt and not proof and "," not in unclear) else ","
    if other in unclear and not any("." in w and "," in w for w in words):
        raise ValueError(
            f"{place(unclear[other])} has a {other!r} that may mark decimals or thousands. Say "
            "which it is with decimal='.' or decimal=',' (--decimal)."
        )
    return decimal


def to_labels(cells: list[str], decimal: str) -> Array:
    """Return numbers if every label is plainly one, and otherwise the text as it stands."""
    codes, distinct = pd.factorize(np.array(cells, object))
    words = [unicodedata.normalize("NFC", word) for word in distinct]
    if max(map(len, words)) * len(cells) > 2**28:
        raise ValueError(f"the label {max(words, key=len)[:40]!r}... is too long.")
    numbers = np.array([to_number(word, decimal) for word in words], float)
    # 1.1 and 1.10 may be two codes; 1 and 1.0 are one number.
    fractions = numbers[numbers != np.round(numbers)]
    coded = any(re.match(r"0\d", word) or word.lower() in TRUTH for word in words)
    if not coded and (abs(numbers) < 2**53).all() and len(set(fractions)) == len(fractions):
        return (numbers if len(fractions) else numbers.astype(np.int64))[codes]
    warn_of_twins(words, "labels")
    return np.array(words)[codes]


def warn_of_twins(words: list[str], what: str) -> None:
    labels = pd.Series(sorted(set(words)))
    plain = labels.str.normalize("NFKC").str.lower().str.rstrip(".").str.lstrip("#%")
    twins = labels[plain.duplicated(keep=False)]
    if len(twins):
        warn(DataWarning, f"The {what} {[*twins[:6]]} are spelled almost alike, but kept apart.")
