"""Users' data files, as features and labels."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dostk._files import columns, formats
from dostk._files.cells import Sheet, key, to_labels
from dostk._files.layout import sheet_of_text
from dostk._files.opening import open_file
from dostk._files.options import Column, Options, check_options, naming
from dostk._files.tokens import tokenize
from dostk._io.files import PathLike
from dostk._simd.arrays import Array
from dostk._validation.checks import name_runs
from dostk._validation.warning import warn
from dostk.exceptions import FileWarning

# The features, the labels, and the names of the features if there are any.
Table = tuple[Array, Array | None, list[str]]


def read_table(
    path: PathLike,
    *,
    label: Column | None = None,
    ignore: Sequence[Column] = (),
    header: bool | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    index: bool | None = None,
    encoding: str | None = None,
    array: str | None = None,
    skip_rows: int = 0,
    transpose: bool = False,
    missing: str = "error",
    encode: bool = False,
) -> tuple[Array, Array | None]:
    """Read rows of numbers, and their labels: text, ARFF, libsvm, ``.npy``, ``.npz`` or ``.mat``.

    Titles, comments, footers and a row index are left out, and the ``"dostk"`` logger says
    so. A doubtful reading warns. Anything ambiguous or incomplete is an error that names its place.

    Parameters
    ----------
    path : str or path
        The file; its content decides the format, not its name. Text may be gzipped.
    label : str, int or None, default=None
        The column of labels: its name, or its position from 0 (from the end if negative), not
        counting a row index. Or the name of an array. A libsvm file's labels are always returned.
    ignore : sequence of str or int, default=()
        Columns that are neither features nor the label.
    header : bool or None, default=None
        Whether the table has a header. None recognises it.
    delimiter : str or None, default=None
        One character; a space means any white space. None recognises it.
    decimal : {".", ","} or None, default=None
        The decimal mark. Needed only if values such as ``1,234`` are all that there is to go by.
    index : bool or None, default=None
        Whether the first column is a row index. None recognises it.
    encoding : str or None, default=None
        Needed for others than Unicode's, Windows-1252 and Latin-1.
    array : str or None, default=None
        The array that holds the rows, if there are several; ``"name.field"`` in a MATLAB struct.
    skip_rows : int, default=0
        How many lines or rows to pass over at the start of the file.
    transpose : bool, default=False
        Whether the file has one sample per column. The other options then speak of the result.
    missing : {"error", "drop", "keep"}, default="error"
        "drop" leaves out rows with missing cells, and warns. "keep" makes missing features NaN.
    encode : bool, default=False
        Whether to turn columns of text, such as M/F, into columns of 0 and 1: one for each value in
        sorted order, or only the last of two. Letter case does not count.

    Returns
    -------
    X : ndarray of shape (n_samples, n_features)
        The features.
    y : ndarray of shape (n_samples,) or None
        The labels, as numbers if all are plainly numbers and otherwise as text.
    """
    return read_named_table(path, check_options(locals()))[:2]


def read_named_table(path: PathLike, options: Options) -> Table:
    with naming(path):
        content = open_file(path, options)
        return _table_of(
            _sheet_of(content, options) if isinstance(content, str) else content, options
        )


def _sheet_of(text: str, options: Options) -> Sheet:
    if options.delimiter is None and formats.is_libsvm(text):
        if str(options.label) not in ("None", "0", "-1", "label", "y") or options.transpose:
            raise ValueError("it is in libsvm's format, where each line starts with its label.")
        return formats.read_libsvm(text)
    if "@" in text and "@attribute" in text[:100_000].lower() and formats.ARFF_DATA.search(text):
        text, options = formats.arff_as_csv(text), replace(options, delimiter=",", header=True)
    return sheet_of_text(tokenize(text, options), options)


def _table_of(sheet: Sheet, options: Options) -> Table:
    sheet = columns.read_bits(sheet, [*sheet.cells])
    label = options.label if sheet.labels is None else None
    features, target = columns.choose_columns(sheet, replace(options, label=label))
    y, unlabelled = columns.read_labels(sheet, target)
    rows = columns.read_bits(sheet, features)
    features = features if rows is sheet else [*rows.cells]
    if options.encode:
        rows, features = columns.encode_words(rows, features)
    X, decimal = columns.read_features(rows, features, options.decimal)
    if rows.written and rows is sheet:
        columns.refuse_totals(sheet, X, features, target)
    if sheet.empty and options.missing == "keep":
        message = (
            f"Left out line {name_runs(sheet.empty)}, all empty; NA in its cells would keep it."
        )
        warn(FileWarning, message)

    gaps = np.zeros(len(X), bool) | unlabelled
    if X.dtype.kind == "f" and not np.isfinite(X).all():
        faults = ~np.isfinite(X) if options.missing == "error" else np.isinf(X)
        for row, column in np.argwhere(faults)[:1]:
            fault = "missing" if np.isnan(X[row, column]) else "not a finite number"
            raise ValueError(
                f"{rows.place(row, features[column])}: the value is {fault}. Correct it, or leave "
                "out rows with missing cells by missing='drop' (--missing drop)."
            )
        gaps |= np.isnan(X).any(axis=1) & (options.missing == "drop")
    if gaps.any():
        row = int(gaps.argmax())
        if options.missing != "drop":
            place = f"row {row + 1}" if target is None else sheet.place(row, target)
            raise ValueError(f"{place}: the label is missing.")
        if gaps.all():
            raise ValueError("every row has a missing cell.")
        places = f"{sheet.unit} {name_runs(sheet.cells.index[gaps])}"
        message = f"Left out {gaps.sum():,} of {len(X):,} rows, which have missing cells: {places}."
        warn(FileWarning, message)
        X, y = X[~gaps], None if y is None else y[~gaps]
    if sheet.written and not (sheet.names or gaps[0]) and options.header is None:
        columns.refuse_odd_first_row(sheet, X, y)
    if y is not None and sheet.written:
        y = to_labels(y.tolist(), decimal)
    names = [key(rows.names[column]) for column in features] if rows.names else []
    return np.require(X, requirements=["C", "W"]), y, names
