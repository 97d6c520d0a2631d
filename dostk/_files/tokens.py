"""Text as numbered lines of cells. Tables, instances and fields are all split here."""

import csv
import io
import re
from collections import Counter
from itertools import islice, pairwise
from typing import NamedTuple

from dostk._files.cells import is_datum, is_number
from dostk._files.options import Options

SAMPLE_LINES, SAMPLE_COLUMNS = 200, 50
WIDE_GAP = "  "  # stands for a tab or several spaces, between cells that may hold single ones
# In order of preference: a table with decimal commas also splits at its commas.
DELIMITERS = ("\t", ";", "|", ",", " ", WIDE_GAP)

Lines = dict[int, str]  # by their numbers
Row = list[str]


class Text(NamedTuple):
    lines: Lines  # those that hold anything
    delimiter: str
    empty: list[int]  # those that hold only delimiters

    def cells(self, number: int) -> Row:
        return _split(self.lines[number], self.delimiter)

    def sample(self) -> dict[int, Row]:
        return {number: self.cells(number) for number in islice(self.lines, SAMPLE_LINES)}


def n_used(cells: Row) -> int:
    """Spreadsheets pad lines with empty cells."""
    return next((i + 1 for i in reversed(range(len(cells))) if cells[i]), 0)


def tokenize(text: str, options: Options) -> Text:
    lines, delimiter = text.split("\n"), options.delimiter
    if declared := re.match(r'\s*"?sep=(.)"?\n', text):
        lines[declared[0].count("\n") - 1], delimiter = "", declared[1]
    if delimiter and delimiter not in f" {text}" and not any(map(is_datum, map(str.strip, lines))):
        raise ValueError(f"it has no {delimiter!r}, which was given as the delimiter.")
    delimiter = delimiter or _choose_delimiter(lines, options.decimal)
    lines, delimiter = _tidied(lines, delimiter)
    records = _records(lines, delimiter)
    empty = [n for n, line in records.items() if not line.lstrip(f'{delimiter} \t"\u00a0')]
    result = Text(records, delimiter, [n for n in empty if records.pop(n).strip(" ")])
    return _transposed(result) if options.transpose else result


def _split(line: str, delimiter: str) -> Row:
    cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    return [cell.strip() for cell in cells]


def _tidied(lines: list[str], delimiter: str) -> tuple[list[str], str]:
    """Make white space a delimiter of one character."""
    if delimiter == WIDE_GAP:
        return [re.sub(r"\s\s+", "\t", line.strip()) for line in lines], "\t"
    if delimiter == " ":
        return [line.strip().replace("\t", " ") for line in lines], " "
    return lines, delimiter


def _choose_delimiter(lines: list[str], decimal: str | None) -> str:
    """Return the one that makes most cells numbers and, after that, most lines equally long."""
    lines = [line[:2000] for line in lines[: 4 * SAMPLE_LINES] if line.strip()][:SAMPLE_LINES]
    lines = [line for line in lines if not line.lstrip().startswith("#")] or lines
    if decimal == "," and {is_number(line.strip()) for line in lines if "," in line} == {True}:
        return "\t"

    def merit(delimiter: str) -> tuple[float, int]:
        tidy, mark = _tidied(lines, delimiter)
        rows = [_split(line, mark)[:SAMPLE_COLUMNS] for line in tidy if mark in line]
        if delimiter != " " and max(map(len, rows), default=0) < 2:
            return -1, 0
        rows += [[line.strip()] for line in tidy if mark not in line]
        filled = [[*filter(None, row)][:10] for row in rows if any(row)]
        shares = sorted(sum(map(is_datum, row)) / len(row) for row in filled) or [0]
        widths = Counter(len(row) for row in rows if any(map(is_datum, row)))
        return shares[len(shares) * 3 // 4], max(widths.values(), default=0) - widths.total()

    return max(DELIMITERS, key=merit)


def _records(lines: list[str], delimiter: str) -> Lines:
    """Join the lines that a quoted cell spans."""
    if not any('"' in line and line.count('"') % 2 for line in lines):
        return dict(enumerate(lines, 1))
    reader, ends = csv.reader([*lines, ""], delimiter=delimiter, skipinitialspace=True), [0]
    try:
        ends.extend(reader.line_num for _ in reader)
    except csv.Error:  # a cell beyond the library's limit
        ends.append(len(lines) + 1)
    for start, end in pairwise(ends):
        rows = [_split(line.replace('"', ""), delimiter) for line in lines[start:end][:2]]
        twice = len(rows) > 1 and len(rows[0]) == len(rows[1]) and any(map(is_number, rows[1]))
        if end > start + 1 and (twice or end > len(lines)):
            raise ValueError(f"line {start + 1} leaves a quote open, which takes in later rows.")
    return {start + 1: "\n".join(lines[start:end]) for start, end in pairwise(ends)}


def _transposed(text: Text) -> Text:
    """Short lines above and below the table are titles and footers, unless they start as rows."""
    rows = {n: text.cells(n) for n, line in text.lines.items() if line[0] != "#"}
    width = max(map(n_used, rows.values()), default=0)
    long = [n for n, row in rows.items() if 2 * n_used(row) > width or is_number(row[0])]
    table = {n: row[:width] for n, row in rows.items() if long[0] <= n <= long[-1]}
    if short := [n for n, row in table.items() if len(row) < width]:
        raise ValueError(f"line {short[0]} has fewer values than the {width} of other lines.")
    turned = io.StringIO()
    csv.writer(turned, "excel-tab", lineterminator="\0").writerows(
        zip(*table.values(), strict=True)
    )
    lines = dict(enumerate(turned.getvalue().split("\0")[:-1], 1))
    return Text(lines, "\t", [])
