"""The lines of an instance file as a grid of cells, less comments, titles, sizes and a header."""

import contextlib
import csv
import logging
import re
from collections import Counter
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from dostk._simd.arrays import Array
from dostk.datasets._cells import Sheet, is_number, to_numbers

DELIMITERS = "\t;|, "
COMMENT = re.compile(r"""[\s"]*(#|%|//|!|```)|[-=_+|:,;\s"]*$""")
TRAILING_COMMENT = re.compile(r"\s(#|%|//|!).*")
NOTE = re.compile(r"\s*[A-Za-z][\w ]*[:=]\s|\s*[A-Za-z]\w*=")  # such as "size: 4"
NETWORKX = re.compile(r" \{\}| \{'weight': (?:np\.\w+\()?([^,(){}]+)\)?\}")
VALUE_NAMES = ("weight", "coupling", "value", "jij", "j_ij")
SITE_NAME = re.compile(
    r"(?i)source|target|from|to|head|tail|[ijuv]|row|col|(node|site|spin|vertex)[ _]?\w"
)
ASK = "Say which with header=True or header=False (--header, --no-header)."

Rows = dict[int, list[str]]  # by their lines

logger = logging.getLogger("dostk")


class Grid(NamedTuple):
    cells: Array  # of numbers, or of text
    names: list[str]
    lines: list[int]
    unit: str = "line"
    n_sites: int | None = None  # if the file declares them


def value_column(names: list[str]) -> int | None:
    """In ``I,J,V`` the J is a site, and in ``J,i,j`` the coupling."""
    named = [k for k, name in enumerate(names) if name.lower() in VALUE_NAMES]
    once = names.count("J") == 1
    if not named and once and ("j" in names or not names[0].lower().startswith("i")):
        named = [names.index("J")]
    return named[0] if len(named) == 1 and len(names) == 3 else None


def _names_edges(words: list[str]) -> bool:
    """Tell ``J i j`` in a comment from ``J = 1``."""
    column = value_column(words)
    return column is not None and all(
        map(SITE_NAME.fullmatch, words[:column] + words[column + 1 :])
    )


def to_floats(grid: Grid, columns: Any, decimal: str | None) -> Array:
    chosen, values = [*np.arange(grid.cells.shape[1])[columns]], None
    if decimal != "," or grid.cells.dtype != object:
        with contextlib.suppress(ValueError):  # any other spelling takes the slow way
            values = grid.cells[:, chosen].astype(np.float64)
    sheet = Sheet(
        pd.DataFrame(grid.cells, grid.lines, dtype=grid.cells.dtype), grid.names, grid.unit
    )
    if values is None:
        values = to_numbers(sheet, chosen, decimal, advice="Correct it.")[0]
    for row, column in np.argwhere(~np.isfinite(values)):
        raise ValueError(f"{sheet.place(row, chosen[column])}: the value is missing or infinite.")
    return values


def split_instance(text: str, options: Any, kind: str | None) -> Grid:
    lines, delimiter = dict(enumerate(text.split("\n"), 1)), options.delimiter
    if declared := re.match(r'\s*"?sep=(.)', text):
        delimiter = declared[1]
    lines = {n: line for n, line in lines.items() if n > options.skip_rows}
    body = {
        n: TRAILING_COMMENT.sub("", line) for n, line in lines.items() if not COMMENT.match(line)
    }
    if "{" in text:
        body = {n: NETWORKX.sub(r" \1", line) for n, line in body.items()}
    lettered = [n for n, line in body.items() if line[:2] == "c " or line == "c"]
    if sum(line.lstrip()[0].isdecimal() for line in body.values()) * 2 > len(body) - len(lettered):
        body = {n: body[n] for n in sorted(body.keys() - lettered)}  # where c cannot be a site
    while body and NOTE.match(body[next(iter(body))]):
        del body[next(iter(body))]
    if not body:
        raise ValueError("it holds no couplings.")
    delimiter = delimiter or _choose_delimiter([*body.values()][len(body) // 2 :][:9])
    rows = _trimmed({n: _split(line, delimiter) for n, line in body.items()}, options.transpose)
    widths = Counter(map(len, [*rows.values()][len(rows) // 3 :][::-1]))
    width = widths.most_common(1)[0][0]

    # Titles and a header have no number where the rows have one, or are of another length.
    last = next(row for row in reversed(rows.values()) if len(row) == width)
    numeric = [column for column, cell in enumerate(last[:50]) if is_number(cell)]

    def is_row(row: list[str]) -> bool:
        if len(row) != width:
            return all(map(is_number, row)) and row != [str(k) for k in range(max(width - 1, 2))]
        found = [is_number(row[column]) for column in numeric]
        recurs = any(found) and any(
            {*row[:2]} & {*each[:2]} - {*filter(is_number, row)}
            for each in rows.values()
            if each is not row
        )
        return not numeric or found[0] or 2 * sum(found) > len(found) or recurs

    first = next(n for n, row in rows.items() if is_row(row))
    headings = [row for n, row in rows.items() if n < first and width - 1 <= len(row) <= width]
    if width == 2 and any(_names_edges(row) for n, row in rows.items() if n < first):
        raise ValueError(f"its header names the couplings, but line {first} has none.")
    rows = {n: row for n, row in rows.items() if n >= first}
    n_sites = _take_sizes(rows, width, kind, text.lstrip()[:14].lower() == "%%matrixmarket")
    if re.search(r"(?im)^type: *sk\b", text[:1000]):  # the spin glass server's, of any graph
        n_sites = next(map(int, re.findall(r"(?im)^size: *(\d+)", text[:1000])), None)
    if not headings and _starts_with_header(rows, width, bool(numeric), delimiter, options.header):
        headings = [rows.pop(next(iter(rows)))]
    remarks = (
        _split(lines[n].lstrip("#% "), delimiter) for n in lines if n < first and n not in body
    )
    headings += [row for row in remarks if width == 3 and _names_edges(row)]
    names = max(headings, key=lambda row: (value_column(row) is not None, len(row)), default=[])
    labels = [row[0] for row in rows.values()]
    sure = names in (labels, ["0", "1"]) or all(map(SITE_NAME.fullmatch, names))
    if len(names) == width - 1 and not (sure or (width > 3 and first - 1 in body)):
        names = []  # a title, and not a header that leaves out the heading of an index
    for n, row in rows.items():
        if len(row) != width:
            raise ValueError(f"line {n} has {len(row)} values, but the others have {width}.")
    if not rows:
        raise ValueError("it holds no couplings.")
    names = [""] * (width - len(names)) + names if names else []
    return Grid(np.array([*rows.values()], object), names, [*rows], "line", n_sites)


def _split(line: str, delimiter: str) -> list[str]:
    line = " ".join(line.split()) if delimiter == " " else line
    if '"' in line:
        return [
            *map(str.strip, next(csv.reader([line], delimiter=delimiter, skipinitialspace=True)))
        ]
    return [*map(str.strip, line.split(delimiter))]


def _choose_delimiter(lines: list[str]) -> str:
    """Return the one that gives the most numbers and then, short of cutting names, two or three."""

    def merit(delimiter: str) -> tuple[int, int]:
        rows = [[*filter(None, _split(line[:500], delimiter))] for line in lines]
        n_cells = sum(len(row) for row in rows if len(row) <= 3)
        return sum(is_number(cell) for row in rows for cell in row), n_cells

    return max(DELIMITERS, key=merit)


def _trimmed(rows: Rows, transpose: bool) -> Rows:
    """Spreadsheets pad lines with empty cells. A row such as 0110 is one cell for each bit."""
    for row in rows.values():
        while row and not row[-1]:
            row.pop()
    while len(rows) > 1 and not any(row[0] for row in [*rows.values()][len(rows) // 3 :] if row):
        if not any(rows.values()):
            raise ValueError("it holds no couplings.")
        rows = {n: row[1:] for n, row in rows.items()}
    rows = {n: row for n, row in rows.items() if row}
    if all(len(row) == 1 and re.fullmatch(f"[01]{{{len(rows)}}}", row[0]) for row in rows.values()):
        return {n: [*row[0]] for n, row in rows.items()}
    if not transpose:
        return rows
    longest = max(map(len, rows.values()))
    table = {n: row for n, row in rows.items() if 2 * len(row) > longest or is_number(row[0])}
    for n in (n for n, row in table.items() if len(row) < longest):
        raise ValueError(f"line {n} has fewer values than the {longest} of other lines.")
    return dict(enumerate(map(list, zip(*table.values(), strict=True)), 1))


def _take_sizes(rows: Rows, width: int, kind: str | None, banner: bool) -> int | None:
    """Remove a first line ``n``, ``n m`` or ``n n m``, and return the number of sites n."""
    line, row = next(iter(rows.items()))
    sizes, certain = [int(cell) for cell in row if cell.isdecimal()], banner or kind == "maxcut"
    shaped = 0 < len(sizes) == len(row) <= 3 and len({*sizes[:-1]}) < 2 and len(rows) > 1
    counts = shaped and (len(sizes) == 1 or len(rows) - 1 in (sizes[-1], 2 * sizes[-1]))
    if len(row) == width and not certain:
        sites = (int(c) for n, each in rows.items() if n > line for c in each[:2] if c.isdecimal())
        if (
            counts
            and kind is None
            and len(rows) - 1 == sizes[-1]
            and max(sites, default=0) <= sizes[0]
        ):
            raise ValueError(
                f"line {line} could give the numbers of sites and edges. If so, give "
                "--ising-format maxcut and the sign, or start it with #; if not, "
                "--ising-format edges."
            )
        return None
    if (
        shaped
        and sizes == [len(rows) - 1] * len(sizes)
        and width == sizes[0]
        and (width > 3 or len(sizes) == 1)
    ):
        del rows[line]  # the size of a matrix
        return None
    if not counts:
        if certain or (shaped and len(row) != width):
            raise ValueError(
                f"line {line} should give the numbers of sites and edges, but is "
                f"{' '.join(row)!r}, and {len(rows) - 1} lines follow."
            )
        return None
    logger.info(f"Line {line} gives the size: {sizes[0]} sites.")
    del rows[line]
    return sizes[0]


def _starts_with_header(
    rows: Rows, width: int, numeric: bool, delimiter: str, header: object
) -> bool:
    """Decide on a first line that looks like the others: column numbers, or two names."""
    (line, first), *rest = rows.items()
    if header is not None or not rest:
        return bool(header)
    if not numeric:
        alone = not {*first} & {cell for _, row in rest for cell in row}
        doubtful, certain = alone, alone and all(map(SITE_NAME.fullmatch, first))
    else:
        counting = [[str(start + k) for k in range(width)] for start in (0, 1)]
        certain = not first[0] or (first in counting and len(rest) == width > 3)
        # pandas numbers its columns, and writes a whole float with ".0".
        values = [row[-1] for _, row in rest] if first == counting[0] and delimiter != " " else [""]
        doubtful = all("." in value or "," in value for value in values)
        certain |= doubtful and any(value[-2:] in (".0", ",0") for value in values)
        if values != [""] and width == 3:
            # As an edge, it would be listed twice, or be the only trace of site 0 and of J = 2.
            twice = any({*row[:2]} == {"0", "1"} and row[2] != "2" for _, row in rest)
            lone = not any("0" in row[:2] or row[2] == "2" for _, row in rest)
            certain, doubtful = certain or twice or (doubtful and lone), doubtful or lone
        # A matrix may head its column of labels with any word.
        certain |= not is_number(first[0]) and first[1:] == [row[0] for _, row in rest]
    if doubtful and not certain:
        raise ValueError(f"line {line} may be a header or an edge. {ASK}")
    return certain
