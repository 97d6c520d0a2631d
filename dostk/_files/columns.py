"""Which columns are the features, the label and the row index; and the rows that they make."""

import logging
import re
from numbers import Integral

import numpy as np
import pandas as pd

from dostk._files.cells import (
    ANSWERS,
    ASK,
    MISSING,
    Sheet,
    has_fraction,
    is_number,
    key,
    to_numbers,
)
from dostk._files.options import Column, Options
from dostk._simd.arrays import Array
from dostk._validation.checks import check_limit

# What pandas and R put above their row names, and what people put above row numbers.
ROW_NAMES = re.compile(r"|unnamed: 0(\.\d)?|\.\.\.1|row[._ ]?names?")
ROW_NUMBERS = re.compile(r"(row[._ ]?)?(index|idx|id|no\.?|nr\.?|number)|row|obs|#|level_0")
ASK_INDEX = "Say which with index=True or index=False (--index, --no-index)."
TOTAL = re.compile(r"((grand|sub) ?)?(totals?|sum):?")
SUMMARY = re.compile(r"\b((sub)?totals?|sums?|all|overall|means?|averages?)\b")
MOST_ENCODED = 100
LEAST_COUNTED = 6  # fewer numbers may count up by chance

logger = logging.getLogger("dostk")


def filled_columns(sheet: Sheet) -> list[int]:
    """Spreadsheets and Markdown put empty columns around a table."""
    unnamed = [c for c in _text_columns(sheet.cells) if not (sheet.names and sheet.names[c])]
    empty = {c for c in unnamed if not any(str(cell).strip() for cell in sheet.cells[c])}
    return [column for column in sheet.cells if column not in empty]


def choose_columns(sheet: Sheet, options: Options) -> tuple[list[int], int | None]:
    """Return the columns of the features, and that of the labels."""
    names, columns, label = sheet.names, filled_columns(sheet), options.label
    n_index = int(bool(options.index))
    if sheet.written and options.index is not False:
        # Each further saving with pandas or R adds a column of row numbers.
        while n_index < len(columns) - 1 and _is_index(
            sheet, columns[n_index], options, not n_index
        ):
            n_index += 1
    by_position = any(str(c).isdigit() and str(c) not in names for c in options.ignore)
    if n_index and options.index is None and by_position:
        raise ValueError(
            "its first column is a row index, which is left out already. Give the columns "
            "to ignore by name, or say index=True (--index) to count from the next."
        )
    columns = columns[n_index:]
    target = None if label is None else find_column(label, names, columns)
    others = {target, *(find_column(column, names, columns) for column in options.ignore)}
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


def counts_up(column: pd.Series) -> bool:
    return bool(column.dtype.kind == "i" and column.iloc[0] in (0, 1) and all(np.diff(column) == 1))


def _is_index(sheet: Sheet, column: int, options: Options, may_ask: bool) -> bool:
    """Judge a column by its heading and its values, and ask if they leave doubt."""
    cells, name = sheet.cells[column], sheet.names[column] if sheet.names else "0"
    whole, place = cells.dtype.kind == "i", f"column {column + 1}" + f" ({name!r})" * (name != "0")
    unnamed = ROW_NAMES.fullmatch(key(name)) and not any(has_fraction(str(c)) for c in cells[:100])
    numbering = ROW_NUMBERS.fullmatch(key(name)) or name == "X"
    if (unnamed and cells.is_unique) or (numbering and counts_up(cells)):
        logger.info("Left out %s, a row index.", place)
        return True
    taken = {key(str(each)) for each in (options.label, *options.ignore)} & {"0", key(name)}
    like = counts_up(cells) or (numbering and whole and cells.is_unique)
    # A label at position 0 may be meant to count from the column after an index.
    settled = taken and (sheet.names or str(options.label) != "0")
    if may_ask and (unnamed or (like and len(cells) >= LEAST_COUNTED and not settled)):
        raise ValueError(f"{place} may be a row index, or data. {ASK_INDEX}")
    return False


def read_features(
    sheet: Sheet, features: list[int], decimal: str | None, advice: str = ""
) -> tuple[Array, str]:
    """Return the numbers, with NaN where they are missing, and their decimal mark."""
    cells = sheet.cells[features]
    worded = _text_columns(cells)
    if sheet.written is None:
        if worded:
            raise ValueError(f"column {worded[0] + 1} has the type {cells[worded[0]].dtype}.")
        return cells.to_numpy(np.result_type(*{*cells.dtypes})), "."
    decimal = decimal or (sheet.decimal if sheet.decimal == "," else None)
    commas = not decimal and any("," in str(word) for c in worded for word in cells[c].unique())
    dots = not decimal and sheet.dots_in_doubt and any(t.kind == "f" for t in cells.dtypes)
    if commas or dots or decimal not in (None, sheet.decimal):
        worded = features  # pandas has read the others by a mark that is in doubt
    X = cells.drop(columns=worded).reindex(columns=features).to_numpy(np.float64)
    if worded:
        advice = advice or _advice(sheet, worded)
        values, decimal = to_numbers(
            sheet._replace(cells=sheet.written(worded)), worded, decimal, advice
        )
        X = X.copy()
        X[:, np.isin(features, worded)] = values
    return X, decimal or "."


def _advice(sheet: Sheet, worded: list[int]) -> str:
    wordy = [sheet.names[c] if sheet.names else c + 1 for c in _words_by_column(sheet, worded)]
    if not wordy:
        return "Correct it; or name its column as the label or ignore it (--label, --ignore)."
    return (
        f"The columns {wordy[:30]} hold text. Turn them into numbers with encode=True "
        "(--encode), name one as the label, or ignore them (--label, --ignore)."
    )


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
    cells, parts = sheet.written(features) if sheet.written else sheet.cells, []
    for column in features:
        name = sheet.names[column] if sheet.names else f"column {column + 1}"
        part = cells[column].astype(str).rename(name)
        if known := words.get(column):
            check_limit(f"values to encode in {name}", len(known), MOST_ENCODED, "Ignore it.")
            keys = part.map(key)
            part = pd.get_dummies(keys)[known[len(known) == 2 :]].add_prefix(f"{name}=")
            part = part.astype(str).mask(keys.isin(MISSING), "", axis=0)
        parts.append(part)
    names = [*(table := pd.concat(parts, axis=1).astype(object))]
    table.columns = range(len(names))
    return sheet._replace(cells=table, names=names, written=table.__getitem__), [*table]


def read_bits(sheet: Sheet, columns: list[int]) -> Sheet:
    """Give each bit a column, if the only one of ``columns`` holds rows such as 0010."""
    if sheet.written is None or len(columns) != 1:
        return sheet
    words = sheet.written(columns)[columns[0]].str.strip()
    words = words[~words.str.lower().isin(MISSING)]
    if not words.str.fullmatch("0[01]+|[01]{16,}").any():
        return sheet
    usual = words.str.len().mode()[0]
    sound = words.str.fullmatch(f"[01]{{{usual}}}")
    if not sound.all():
        if usual < 4 or sound.mean() <= 0.5:  # numbers padded with zeros
            return sheet
        line = sound.idxmin()
        raise ValueError(f"line {line}: {words[line][:40]!r} is not a row of {usual} bits.")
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


def refuse_odd_first_row(sheet: Sheet, X: Array, words: Array | None) -> None:
    """A header of numbers, such as wavelengths, would pass for a row."""
    odd = False
    if words is not None and len(X) > 2 and words[0] not in (others := {*words[1:]}):
        few = 2 * len(others) < len(X) or all(map(is_number, others))
        odd = few and not is_number(words[0])
    if min(X.shape) > 2 and len(X) > 4 and abs(np.sign(np.diff(X[0])).sum()) == X.shape[1] - 1:
        odd |= np.mean((X[0] > X[1:].max(axis=0)) | (X[0] < X[1:].min(axis=0))) > 0.7
    if odd:
        raise ValueError(f"line {sheet.cells.index[0]} is odd, and may be a header. {ASK}")
