"""Which columns are the features, the label and the row index; and the rows that they make."""

import logging
import re
import unicodedata
from numbers import Integral

import numpy as np
import pandas as pd

from dostk._simd.arrays import Array
from dostk._validation.checks import check_limit
from dostk._validation.warning import warn
from dostk.datasets._cells import ANSWERS, MISSING, Sheet, is_number, to_numbers
from dostk.datasets._text import ASK
from dostk.exceptions import FileWarning

INDEX_NAMES = ("index", "level_0", "id", "row")
LABEL_NAMES = ("class", "label", "target", "kind", "category", "species")
TOTAL = re.compile(r"((grand|sub) ?)?(totals?|sum):?")
SUMMARY = re.compile(r"\b((sub)?totals?|sums?|all|overall|means?|averages?)\b")
MOST_ENCODED = 100
MOST_COUNTED_CLASSES = 26  # one row each, as in a table of prototypes

Column = str | int

logger = logging.getLogger("dostk")


def key(name: str) -> str:
    return unicodedata.normalize("NFC", name).strip().lower()


def choose_columns(
    sheet: Sheet, label: Column | None, ignore: list[Column], index: bool | None
) -> tuple[list[int], int | None]:
    """Return the columns of the features, and that of the labels."""
    names, cells, columns = sheet.names, sheet.cells, [*range(sheet.cells.shape[1])]
    if sheet.written:
        unnamed = [c for c in _text_columns(cells) if not (names and names[c])]
        columns = sorted(
            {*columns} - {c for c in unnamed if not any(str(x).strip() for x in cells[c])}
        )
        if index is None and len(columns) > 1 and not columns[0]:
            index = _has_index(sheet, str(label) == "0" and "0" not in names)
            if index and any(str(c).isdigit() and str(c) not in names for c in ignore):
                raise ValueError(
                    "its first column is a row index, which is left out already. Give the columns "
                    "to ignore by name, or say index=True (--index) to count from the next."
                )
    columns = columns[bool(index) :]
    target = None if label is None else find_column(label, names, columns)
    others = {target, *(find_column(column, names, columns) for column in ignore)}
    features = [column for column in columns if column not in others]
    if not features:
        raise ValueError("no column is left for features.")
    return features, target


def _text_columns(cells: pd.DataFrame) -> list[int]:
    return [column for column, dtype in cells.dtypes.items() if dtype.kind not in "biuf"]


def find_column(wanted: Column, names: list[str], columns: list[int]) -> int:
    """Return the column with this name or, among ``columns``, at this position."""
    if isinstance(wanted, str):
        matches = [c for c, name in enumerate(names) if name == wanted]
        matches = matches or [c for c, name in enumerate(names) if key(name) == key(wanted)]
        if len(matches) > 1:
            raise ValueError(f"{len(matches)} columns are named {wanted!r}; give a position.")
        if matches:
            return matches[0]
        if not re.fullmatch(r"-?[0-9]{1,9}", wanted):
            known = f"its columns are {names[:20]}" if names else "it has no header"
            raise ValueError(
                f"it has no column {wanted!r}; {known}. A position works too: 0 is the first "
                "column and -1 the last."
            )
    elif not isinstance(wanted, Integral):
        raise ValueError(f"a column is given by its name or its position, got {wanted!r}.")
    if not -len(columns) <= int(wanted) < len(columns):
        raise ValueError(f"it has {len(columns)} columns, so there is none at position {wanted}.")
    return columns[int(wanted)]


def _has_index(sheet: Sheet, label_first: bool) -> bool:
    def likeness_to_labels(column: pd.Series) -> int:
        words = [str(word).strip() for word in column.unique()[:100]]
        fractions = any(is_number(w) and re.search(r"[.,]\d*[1-9]", w) for w in words)
        return 0 if fractions else 2 - all(map(is_number, words))

    first, heading = sheet.cells[0], sheet.names[0] if sheet.names else None
    counting = first.dtype.kind == "i" and (np.diff(first) == 1).all()
    if heading in ("", "Unnamed: 0"):
        may_be = likeness_to_labels(first) and not (first == "").any()
    elif heading:
        may_be = counting and heading.lower() in INDEX_NAMES and first.iloc[0] in (0, 1)
    else:
        may_be = counting and first.iloc[0] == 0 and len(first) >= 6
    if not may_be:
        return False
    if heading is not None and first.is_unique:
        logger.info("Left out column 1, a row index.")
        return True
    if label_first and not (counting and len(first) > MOST_COUNTED_CLASSES):
        lead = likeness_to_labels(first) - likeness_to_labels(sheet.cells[1])
        if lead == 0:
            raise ValueError(
                "column 1 may be a row index or the labels. Say which with index=True or "
                "index=False (--index, --no-index)."
            )
        if lead > 0:
            return False
    message = "Left out column 1, which looks like a row index; index=False (--no-index) keeps it."
    warn(FileWarning, message)
    return True


def read_features(sheet: Sheet, features: list[int], decimal: str | None) -> tuple[Array, str]:
    """Return the numbers, with NaN where they are missing, and their decimal mark."""
    cells = sheet.cells[features]
    worded = _text_columns(cells)
    if sheet.written is None:
        if worded:
            raise ValueError(f"column {worded[0] + 1} has the type {cells[worded[0]].dtype}.")
        return cells.to_numpy(np.result_type(*{*cells.dtypes})), "."
    decimal = decimal or (sheet.decimal if sheet.decimal == "," else None)
    commas = not decimal and any("," in str(word) for c in worded for word in cells[c].unique())
    if commas or decimal not in (None, sheet.decimal):
        worded = features  # pandas has read the others by a mark that is in doubt
    X = cells.drop(columns=worded).reindex(columns=features).to_numpy(np.float64)
    if worded:
        advice = "Correct it; or name its column as the label or ignore it (--label, --ignore)."
        if wordy := [
            sheet.names[c] if sheet.names else c + 1 for c in _words_by_column(sheet, worded)
        ]:
            advice = (
                f"The columns {wordy[:30]} hold text. Turn them into numbers with encode=True "
                "(--encode), name one as the label, or ignore them (--label, --ignore)."
            )
        values, decimal = to_numbers(
            sheet._replace(cells=sheet.written(worded)), worded, decimal, advice
        )
        X = X.copy()
        X[:, np.isin(features, worded)] = values
    return X, decimal or "."


def _words_by_column(sheet: Sheet, columns: list[int]) -> dict[int, list[str]]:
    """Return the sorted values of the columns that hold words alone, and not just yes and no."""
    result = {}
    for column in _text_columns(sheet.cells[columns]):
        cells = sheet.cells[column].unique()
        if not any(is_number(str(cell).strip()) for cell in cells):
            result[column] = sorted({key(str(cell)) for cell in cells} - MISSING)
    return {column: words for column, words in result.items() if {*words} - {*ANSWERS}}


def encode_words(sheet: Sheet, features: list[int]) -> tuple[Sheet, list[int]]:
    """Put columns of 0 and 1 in place of each column of words."""
    if not (words := _words_by_column(sheet, features)):
        return sheet, features
    cells, columns = sheet.cells if sheet.written is None else sheet.written(features), []
    for column in features:
        name = sheet.names[column] if sheet.names else f"column {column + 1}"
        if column not in words:
            columns.append((name, cells[column]))
            continue
        check_limit(f"values to encode in {name}", len(words[column]), MOST_ENCODED, "Ignore it.")
        keys = cells[column].astype(str).map(key)
        for word in words[column][len(words[column]) == 2 :]:
            marks = keys.eq(word).map({True: "1", False: "0"}).mask(keys.isin(MISSING), "")
            columns.append((f"{name}={word}", marks))
    table = pd.concat(
        [each.astype(str).astype(object) for _, each in columns], axis=1, ignore_index=True
    )
    names = [name for name, _ in columns]
    return sheet._replace(cells=table, names=names, written=table.__getitem__), [*table]


def read_bits(sheet: Sheet, columns: list[int]) -> Sheet:
    """Give each bit a column, if the only one of ``columns`` holds rows such as 0010."""
    if sheet.written is None or len(columns) != 1:
        return sheet
    words = sheet.written(columns)[columns[0]].str.strip()
    words = words[~words.str.lower().isin(MISSING)]
    sound = words.str.fullmatch("[01]+")
    if not words[sound].str.match(r"0.|.{16}").any():
        return sheet
    lengths = words.str.len()
    usual = lengths.mode()[0]
    if not sound.all():
        if usual < 4 or sound.mean() <= 0.5:  # numbers padded with zeros
            return sheet
        line = sound.idxmin()
        raise ValueError(f"line {line}: {words[line][:40]!r} is not a row of bits, as others are.")
    for line in lengths.index[lengths != usual][:1]:
        raise ValueError(f"line {line} has {lengths[line]} bits, and most have {usual}.")
    bits = np.frombuffer("".join(words).encode(), np.uint8).reshape(len(words), -1) - ord("0")
    cells = pd.DataFrame(bits, words.index).reindex(sheet.cells.index)
    return Sheet(cells, [], sheet.unit, empty=sheet.empty)


def read_labels(sheet: Sheet, target: int | None) -> tuple[Array | None, Array | bool]:
    """Return the labels as the file has them, and which are missing."""
    if target is not None and sheet.written:
        words = sheet.written([target])[target].str.strip()
        return words.to_numpy(object), words.str.lower().isin(MISSING - {*"-.", "none"}).to_numpy()
    y = sheet.labels if target is None else sheet.cells[target].to_numpy()
    if y is None:
        return None, False
    y = np.array(y.tolist()) if y.dtype.kind == "O" else y
    if y.dtype.kind not in "biufSU" or y.ndim != 1:
        raise ValueError(f"its labels have the type {y.dtype}, neither numbers nor text.")
    return y.astype(str) if y.dtype.kind == "S" else y, y.dtype.kind == "f" and ~np.isfinite(y)


def refuse_totals(sheet: Sheet, X: Array, features: list[int], target: int | None) -> None:
    """The last row is one of totals if its label says so, or another cell and its numbers do."""
    for column in sorted({*_text_columns(sheet.cells)} - {*features}):
        last = sheet.cells[column].iloc[-1]
        word = key(str(last))
        if not SUMMARY.search(word) or (sheet.cells[column] == last).sum() > 1:
            continue
        sums = np.nansum(X[:-1], axis=0)
        is_telling = len(X) > 2 and np.count_nonzero(X[:-1]) > 3  # or else it may be chance
        adds_up = is_telling and any(np.allclose(X[-1] * n, sums, 0.02) for n in (1, len(X) - 1))
        if adds_up or (column == target and TOTAL.fullmatch(word)):
            raise ValueError(f"{sheet.place(-1, column)}: this looks like a row of totals.")


def doubt_first_row(sheet: Sheet, X: Array, words: Array | None, target: int) -> None:
    """A header of numbers, such as wavelengths, would pass for a row."""
    if len(X) < 3:
        return
    line, odd = sheet.cells.index[0], False
    if words is not None:
        first, others = words[0], {*words[1:]}
        if first not in others and (
            key(first) in LABEL_NAMES or (not is_number(first) and all(map(is_number, others)))
        ):
            raise ValueError(
                f"{sheet.place(0, target)}: {first!r} is unlike the other labels, so "
                f"this line may be a header. {ASK}"
            )
        odd = first not in others and 2 * len(others) < len(words)
    if min(X.shape) > 2 and len(X) > 4 and abs(np.sign(np.diff(X[0])).sum()) == X.shape[1] - 1:
        odd |= np.mean((X[0] > X[1:].max(axis=0)) | (X[0] < X[1:].min(axis=0))) > 0.7
    if odd:
        message = f"Line {line} was read as a row, but is unlike the others: a header? {ASK}"
        warn(FileWarning, message)
