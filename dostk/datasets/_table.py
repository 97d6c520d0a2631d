"""Users' data files: text tables, ``.npy`` and ``.npz``."""

import gzip
import logging
import re
import unicodedata
from collections.abc import Callable, Sequence
from numbers import Integral
from typing import Any

import numpy as np

from dostk._io.files import PathLike
from dostk._io.npz import read_npy, read_npz
from dostk._simd.arrays import Array
from dostk._validation.checks import check_limit, check_option
from dostk.datasets._cells import JOINT, choose_decimal, is_number, to_labels, to_matrix
from dostk.datasets._idx import GZIP_ERRORS, GZIP_MAGIC, MAX_BYTES, name_impostor
from dostk.datasets._layout import Layout, decode, find_layout, is_comment, read_records, used_width

MAX_TEXT_BYTES = 2**30
INDEX_NAMES = ("index", "level_0", "id", "row")

Column = str | int
# The features, the labels, and the names of the features if there are any.
Table = tuple[Array, Array | None, list[str]]

logger = logging.getLogger("dostk")


def read_table(
    path: PathLike,
    *,
    label: Column | None = None,
    ignore: Sequence[Column] = (),
    header: bool | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
) -> tuple[Array, Array | None]:
    """Read rows of numbers, and their labels, from a text table, ``.npy`` or ``.npz``.

    The encoding, the delimiter, the decimal mark and the header of a text table are recognised.
    Titles above the header, comments, empty lines and a pandas index column are left out, and the
    ``"dostk"`` logger says so. Anything ambiguous or incomplete is an error that names its line
    and column.

    Parameters
    ----------
    path : str or path
        The file; its content decides the format, not its name. Text may be gzipped and take up
        to 1 GiB, and arrays up to 4 GiB.
    label : str, int or None, default=None
        The column of labels: its name, or its position from 0 (from the end if negative), not
        counting an index column. In an ``.npz`` it may name an array.
    ignore : sequence of str or int, default=()
        Columns that are neither features nor the label.
    header : bool or None, default=None
        Whether the table has a header. Needed only for some headers of numbers.
    delimiter : str or None, default=None
        One character; a space means any white space.
    decimal : {".", ","} or None, default=None
        The decimal mark. Needed only if values such as ``1,234`` are all that there is to go by.

    Returns
    -------
    X : ndarray of shape (n_samples, n_features)
        The features.
    y : ndarray of shape (n_samples,) or None
        The labels, as numbers if all are plainly numbers and otherwise as text.
    """
    return read_named_table(path, label, ignore, header, delimiter, decimal)[:2]


def read_named_table(
    path: PathLike,
    label: Column | None,
    ignore: Sequence[Column],
    header: bool | None,
    delimiter: str | None,
    decimal: str | None,
    clean: Callable[[str], str] = str,
) -> Table:
    check_option("decimal", decimal, (".", ",", None))
    if delimiter is not None and (len(delimiter) != 1 or delimiter in '"\r\n'):
        raise ValueError(f"delimiter must be one character, got {delimiter!r}.")
    unused: list[Column] = [ignore] if isinstance(ignore, str | int) else list(ignore)
    with open(path, "rb") as file:
        head, size = file.read(512), file.seek(0, 2)
        file.seek(0)
        try:
            if head.startswith(b"\x93NUMPY"):
                check_limit("bytes", size, MAX_BYTES)
                return _split_array(read_npy(file, size), label, unused)
            if head.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
                if b".npy" not in head:
                    raise ValueError("it is a workbook or an archive. Save the table as CSV.")
                return _split_archive(read_npz(path, MAX_BYTES), label, unused)
            check_limit("bytes of text", size, MAX_TEXT_BYTES, "Save the table as .npy.")
            raw = _unzip(file) if head.startswith(GZIP_MAGIC) else file.read()
            if impostor := name_impostor(raw[:512]):
                raise ValueError(f"it {impostor}.")
            text = clean(decode(raw))
            del raw
            names = {_key(name) for name in (label, *unused) if isinstance(name, str)}
            layout = find_layout(text, names, delimiter, header)
            return _split_text(text, layout, label, unused, header, decimal)
        except ValueError as error:
            raise ValueError(f"Cannot read {path}: {error}") from error


def _unzip(file: Any) -> bytes:
    pieces: list[bytes] = []
    try:
        with gzip.GzipFile(fileobj=file) as unzipped:
            while piece := unzipped.read(2**24):
                pieces.append(piece)
                check_limit("bytes of text", sum(map(len, pieces)), MAX_TEXT_BYTES)
    except GZIP_ERRORS as error:
        raise ValueError(f"it is cut off or damaged ({error}).") from error
    return b"".join(pieces)


def _key(name: str) -> str:
    return unicodedata.normalize("NFC", name).strip().lower()


def _find_column(wanted: Column, names: list[str], columns: list[int]) -> int:
    """Return the column with this name or, among ``columns``, at this position."""
    if isinstance(wanted, str):
        matches = [c for c, name in enumerate(names) if name == wanted] or [
            c for c, name in enumerate(names) if _key(name) == _key(wanted)
        ]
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


def _choose_columns(
    names: list[str], columns: list[int], label: Column | None, ignore: list[Column]
) -> tuple[list[int], int | None]:
    target = None if label is None else _find_column(label, names, columns)
    others = {target, *(_find_column(column, names, columns) for column in ignore)}
    features = [column for column in columns if column not in others]
    if not features:
        raise ValueError("no column is left for features.")
    return features, target


def _split_text(
    text: str,
    layout: Layout,
    label: Column | None,
    ignore: list[Column],
    header: bool | None,
    decimal: str | None,
) -> Table:
    names = _column_names(layout, label)
    width = max(layout.width, len(names))
    lines, rows, n_comments = [], [], 0
    filled: set[int] = set()
    for record in read_records(text, layout.delimiter):
        if record.line < layout.first_line:
            continue
        if is_comment(record, layout.width, layout.numeric):
            n_comments += 1
            continue
        cells = record.cells
        if len(cells) < width or used_width(cells) > width:
            count = len(cells) if len(cells) < width else used_width(cells)
            raise ValueError(
                f"line {record.line}, column {min(count, width) + 1}: the line has {count} "
                f"values, but the table has {width} columns."
            )
        if len(filled) < width:
            filled.update(column for column in range(width) if cells[column])
        lines.append(record.line)
        rows.append(JOINT.join(cells[:width]))
    if not rows:
        raise ValueError("it holds no rows of numbers.")

    columns = [c for c in range(width) if c in filled or (names and names[c])]
    if _is_index(names[:1], [row.partition(JOINT)[0] for row in rows]) and len(columns) > 1:
        columns = columns[1:]
        if any(str(column).isdigit() and str(column) not in names for column in ignore):
            raise ValueError(
                "its first column is a row index, which is left out already. Give the columns to "
                "ignore by name, or by position from the end."
            )
        logger.log(logging.INFO if names else logging.WARNING, "Left out column 1, a row index.")
    if skipped := layout.n_titles + n_comments + max(len(layout.headers) - 1, 0):
        logger.info("Left out %d line(s) of titles or comments.", skipped)
    features, target = _choose_columns(names, columns, label, ignore)

    def place(row: int, column: int) -> str:
        name = f" ({names[column]!r})" if names and names[column] else ""
        return f"line {lines[row]}, column {column + 1}{name}"

    def place_of_feature(row: int, feature: int) -> str:
        return place(row, features[feature])

    targets = []
    for index, row in enumerate(rows):
        cells = row.split(JOINT)
        targets.append(cells[target or 0])
        rows[index] = JOINT.join([cells[column] for column in features])
    decimal = decimal or choose_decimal(rows, place_of_feature)
    X = to_matrix(rows, decimal, place_of_feature)
    feature_names = [_key(names[column]) for column in features] if names else []
    if target is None:
        return X, None, feature_names
    if (
        not names
        and header is None
        and [*map(is_number, targets)] == [False] + [True] * max(len(X) - 1, 2)
    ):
        raise ValueError(
            f"{place(0, target)}: {targets[0]!r} is the only label that is no number, so this line "
            "may be a header. Say which with header=True or header=False (--header, --no-header)."
        )
    return X, to_labels(targets, decimal, lambda row: place(row, target)), feature_names


def _column_names(layout: Layout, label: Column | None) -> list[str]:
    """Of several header lines, such as names and units, take the one that has the label."""
    headers = [record.cells[: used_width(record.cells)] for record in layout.headers]
    if not headers:
        return []
    named = [cells for cells in headers if _key(str(label)) in map(_key, cells)]
    names = (named or [min(headers[::-1], key=lambda cells: abs(len(cells) - layout.width))])[-1]
    if len(names) == layout.width - 1:
        # R writes no heading for its row names; otherwise the last heading is blank.
        blank_at_end = any(r.cells[: len(names) + 1] == [*names, ""] for r in layout.headers)
        return [*names, ""] if blank_at_end else ["", *names]
    return names if named or len(names) == layout.width else []


def _is_index(heading: list[str], cells: list[str]) -> bool:
    if heading and re.fullmatch(r"|Unnamed: 0", heading[0]):
        fractions = any(is_number(cell) and re.search("[.,]", cell) for cell in cells)
        return all(cells) and not fractions
    if heading and heading[0].lower() not in INDEX_NAMES:
        return False
    starts = (0, 1) if heading else (0,)
    counting = any(cells == [str(start + n) for n in range(len(cells))] for start in starts)
    return counting and len(cells) >= (2 if heading else 6)


def _split_archive(arrays: dict[str, Array], label: Column | None, ignore: list[Column]) -> Table:
    held = ", ".join(f"{name} {array.shape}" for name, array in list(arrays.items())[:20])
    y = arrays.pop(label) if isinstance(label, str) and label in arrays else None
    tables = [name for name, array in arrays.items() if array.ndim > 1 or array.dtype.names]
    tables = [name for name in tables if name in ("X", "x", "data")] or tables
    if len(tables) != 1:
        raise ValueError(f"it is unclear which array holds the rows; name it X. It holds: {held}.")
    if y is None:
        if isinstance(label, str) and label.isidentifier() and not arrays[tables[0]].dtype.names:
            raise ValueError(f"it has no array {label!r}. It holds: {held}.")
        return _split_array(arrays[tables[0]], label, ignore)
    X, _, names = _split_array(arrays[tables[0]], None, ignore)
    if y.shape not in ((len(X),), (len(X), 1)):
        raise ValueError(
            f"{label!r} must hold one label for each of {len(X)} rows. It holds: {held}."
        )
    return X, _check_labels(y.ravel()), names


def _split_array(array: Array, label: Column | None, ignore: list[Column]) -> Table:
    names = list(array.dtype.names or ())
    if (array.ndim != 1 if names else array.ndim < 2) or not array.size:
        raise ValueError(f"it holds an array of shape {array.shape}, not a table.")
    table = array if names else array.reshape(len(array), -1)
    columns = list(range(len(names) or table.shape[1]))
    features, target = _choose_columns(names, columns, label, ignore)
    for dtype in [table.dtype[column] for column in features] if names else [table.dtype]:
        if dtype.kind not in "biuf":
            raise ValueError(f"its features have the type {dtype}, not real numbers.")
    if names:
        X = np.column_stack([table[names[column]] for column in features])
    else:
        X = table if features == columns else table[:, features]
    if X.dtype.kind == "f" and not np.isfinite(X).all():
        row, feature = np.argwhere(~np.isfinite(X))[0]
        raise ValueError(f"the value at [{row}, {features[feature]}] is {X[row, feature]}.")
    y = (
        None
        if target is None
        else _check_labels(table[names[target]] if names else table[:, target])
    )
    return X, y, [_key(names[column]) for column in features] if names else []


def _check_labels(y: Array) -> Array:
    if y.dtype.kind not in "biufSU" or y.ndim != 1:
        raise ValueError(f"its labels have the type {y.dtype}, neither numbers nor text.")
    if y.dtype.kind == "f" and not np.isfinite(y).all():
        raise ValueError(f"the label of row {np.flatnonzero(~np.isfinite(y))[0]} is not finite.")
    return y.astype(str) if y.dtype.kind == "S" else y
