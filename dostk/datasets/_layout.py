"""The layout of a text table: its encoding, its delimiter, its header, and which lines are data."""

import codecs
import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from dostk.datasets._cells import JOINT, is_number, is_value

SAMPLE_RECORDS = 200
SAMPLE_COLUMNS = 50
# In order of preference: a table with decimal commas also splits at its commas.
DELIMITERS = ("\t", ";", "|", ",", " ")
_RULE = re.compile(r"[-=_+|:\s]*(?:---|===|___)[-=_+|:\s]*|```\w*")
_WORD = re.compile(r'"([^"]*)"|(\S+)')


class Record(NamedTuple):
    line: int
    cells: list[str]


class Layout(NamedTuple):
    delimiter: str
    width: int
    numeric: list[int]  # columns that hold mostly numbers
    first_line: int  # of the data
    headers: list[Record]
    n_titles: int


def decode(raw: bytes) -> str:
    marks = [
        (codecs.BOM_UTF32_LE, "utf-32"),
        (codecs.BOM_UTF32_BE, "utf-32"),
        (codecs.BOM_UTF16_LE, "utf-16"),
        (codecs.BOM_UTF16_BE, "utf-16"),
    ]
    encodings = [name for mark, name in marks if raw.startswith(mark)][:1]
    head = raw[:2000]
    if not encodings and head.count(0) > len(head) // 4:
        encodings = ["utf-16-le" if head[1::2].count(0) > head[::2].count(0) else "utf-16-be"]
    for encoding in encodings or ["utf-8-sig", "cp1252", "latin-1"]:
        try:
            text = raw.decode(encoding)
            break
        except UnicodeDecodeError as error:
            if encodings:
                raise ValueError(f"its {encoding} text is cut off or damaged ({error}).") from error
    text = text.rstrip("\x1a")  # the end-of-file mark of DOS
    if control := re.search(f"[\0-\x08{JOINT}]", text):
        line = text.count("\n", 0, control.start()) + 1
        raise ValueError(f"line {line} holds binary data, so this is not a text table.")
    return text


def read_records(text: str, delimiter: str) -> Iterator[Record]:
    """Yield the lines that hold anything, split and stripped."""
    lines = io.StringIO(text, newline="")
    records: Iterator[Record]
    if delimiter == " ":
        split = ([a or b for a, b in _WORD.findall(s)] if '"' in s else s.split() for s in lines)
        records = (Record(number, cells) for number, cells in enumerate(split, 1))
    else:
        records = _read_delimited(lines, delimiter)
    for record in records:
        if any(record.cells) and not _RULE.fullmatch("".join(record.cells[:SAMPLE_COLUMNS])):
            yield record


def _read_delimited(lines: io.StringIO, delimiter: str) -> Iterator[Record]:
    reader, line = csv.reader(lines, delimiter=delimiter, skipinitialspace=True), 1
    try:
        for cells in reader:
            yield Record(line, [cell.strip() for cell in cells])
            line = reader.line_num + 1
    except csv.Error as error:
        raise ValueError(f"line {line} cannot be split ({error}); is a quote left open?") from error


def used_width(cells: list[str]) -> int:
    return next((i + 1 for i in reversed(range(len(cells))) if cells[i]), 0)


def is_comment(record: Record, layout_width: int, numeric: list[int]) -> bool:
    """A line that starts with # is a comment, unless it reads as data whose label starts so."""
    cells = record.cells
    if not cells[0].startswith("#") or re.fullmatch(r"#[A-Z/0]+[!?]|#N/A", cells[0]):
        return False
    fits = used_width(cells) == layout_width and 0 not in numeric
    return not (fits and all(is_value(cells[column]) for column in numeric[:SAMPLE_COLUMNS]))


def _choose_delimiter(text: str) -> str:
    """Return the delimiter that makes the largest share of the cells numbers."""

    def share_of_numbers(delimiter: str) -> float:
        try:
            body = list(islice(read_records(text, delimiter), SAMPLE_RECORDS))
        except ValueError:
            return -1
        rows = [[c for c in r.cells[:SAMPLE_COLUMNS] if c] for r in body]
        rows = [row for row in rows if not row[0].startswith("#")] or rows if all(rows) else rows
        shares = sorted(sum(map(is_number, row)) / max(len(row), 1) for row in rows)
        if not shares or (delimiter != " " and max(len(r.cells) for r in body) < 2):
            return -1
        return shares[len(shares) * 3 // 4]

    return max(DELIMITERS, key=share_of_numbers)


def find_layout(text: str, names: set[str], delimiter: str | None, header: bool | None) -> Layout:
    """``names`` are lower-case column names that the caller expects, which mark a header."""
    if declared := re.match(r'"?sep=([^\r\n"])"?[\r\n]', text):
        delimiter = delimiter or declared[1]
    delimiter = delimiter or _choose_delimiter(text)
    sample = list(islice(read_records(text, delimiter), bool(declared), SAMPLE_RECORDS))
    body = [r.cells for r in sample if any(map(is_number, r.cells[:SAMPLE_COLUMNS]))]
    if not body:
        raise ValueError("it holds no rows of numbers.")
    body = [cells for cells in body if not cells[0].startswith("#")] or body
    recent = body[len(body) // 4 :][-20:]
    widths = Counter(map(used_width, recent))
    width = max(widths, key=lambda candidate: (widths[candidate], candidate))
    full = [cells for cells in recent if len(cells) >= width]
    numeric = [c for c in range(width) if 2 * sum(is_number(r[c]) for r in full) >= len(full)]

    others = sorted(set(range(width)).difference(numeric))
    rows = [
        cells
        for cells in body
        if len(cells) >= width and all(is_value(cells[c]) for c in numeric[:SAMPLE_COLUMNS])
    ]
    labels = {c: {cells[c] for cells in rows} - {""} for c in others}

    def n_values(record: Record) -> int:
        return sum(is_value(record.cells[c]) for c in numeric if c < len(record.cells))

    def is_data(record: Record) -> bool:
        if is_comment(record, width, numeric):
            return False
        cells = record.cells
        n_words = sum(bool(cells[c]) for c in numeric if c < len(cells)) - n_values(record)
        known_label = any(labels[c].intersection(cells[c : c + 1]) for c in labels)
        return used_width(cells) >= width - 1 and (
            known_label or n_values(record) >= max(n_words, 1)
        )

    start = next((i for i, record in enumerate(sample) if is_data(record)), None)
    if start is None:
        raise ValueError("it holds no rows of numbers.")
    # "Year, 2024" above a header is no data, although it may be as wide as a narrow table.
    for index, record in enumerate(sample[start : start + 10], start):
        above = sample[start:index]
        if _is_text_header(record, width) and all(used_width(r.cells) <= 2 for r in above):
            if (
                above
                and all(r.cells[0] and not is_value(r.cells[0]) for r in above)
                and 0 in numeric
            ):
                start = index + 1
            break

    preamble = sample[:start]
    headers = [_uncomment(r) for r in preamble]
    headers = [r for r in headers if _is_text_header(r, width)] if header is not False else []
    if (not headers and header is not False and start < len(sample)) and (
        header or _is_numeric_header(sample[start:], names, numeric)
    ):
        headers, start = [sample[start]], start + 1
    elif not headers:
        # With no header below it, a line with values is a faulty row and must be reported.
        faulty = (
            i
            for i, r in enumerate(preamble)
            if not r.cells[0].startswith("#") and len(r.cells) > 1 and _may_be_row(r, width, header)
        )
        start = next(faulty, start)
    else:
        below = (i for i, r in enumerate(preamble) if r.line > headers[-1].line)
        start = next((i for i in below if any(map(is_value, preamble[i].cells))), start)
    if start >= len(sample):
        raise ValueError("it has a header but no rows of numbers.")
    return Layout(delimiter, width, numeric, sample[start].line, headers, start - len(headers))


def _may_be_row(record: Record, width: int, header: bool | None) -> bool:
    cells = record.cells[: used_width(record.cells)]
    if len(cells) >= width and header is False:
        return True
    return 2 * sum(map(is_value, cells)) >= len(cells) and (is_value(cells[0]) or len(cells) > 2)


def _uncomment(record: Record) -> Record:
    """NumPy writes its header as a comment."""
    first = record.cells[0]
    if not first.startswith("#"):
        return record
    return Record(record.line, [*filter(None, [first.lstrip("# ")]), *record.cells[1:]])


def _is_text_header(record: Record, width: int) -> bool:
    filled = [cell for cell in record.cells if cell]
    wide = width - 1 <= used_width(record.cells) <= width + 1 and 2 * len(filled) >= width
    return wide and len(filled) >= min(width, 2) and 2 * sum(map(is_value, filled)) < len(filled)


def _is_numeric_header(records: list[Record], names: set[str], numeric: list[int]) -> bool:
    """Recognise a header of numbers, such as the 0, 1, 2, ... that pandas writes."""
    first, rest = records[0].cells, records[1:]
    for column, cell in enumerate(first):
        repeated = any(record.cells[column : column + 1] == [cell] for record in rest)
        if cell.lower() in names and not is_number(cell) and not repeated:
            return True
    numbers = [cell for cell in first if is_number(cell)]
    if len(numbers) < 2 or numbers != [str(n) for n in range(len(numbers))] or not rest:
        return False
    if not first[0] or any(not is_number(first[c]) for c in numeric if c < len(first)):
        return True
    if len(numbers) > 7 or any(re.search(r"\d[.,]\d", c) for r in rest for c in r.cells):
        return True
    raise ValueError(
        f"line {records[0].line} may be a header of column numbers or a row of data. Say which "
        "with header=True or header=False (--header, --no-header)."
    )
