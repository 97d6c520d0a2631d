"""Text tables: which lines are rows, and which is the header. pandas splits and converts them."""

import csv
import io
import logging
import re
from collections import Counter
from itertools import pairwise

import pandas as pd

from dostk._validation.warning import warn
from dostk.datasets._cells import ANSWERS, MISSING, Sheet, is_number, to_number
from dostk.exceptions import FileWarning

SAMPLE_LINES, SAMPLE_COLUMNS = 200, 50
WIDE_GAP = "  "  # stands for a tab or several spaces, between cells that may hold single ones
# In order of preference: a table with decimal commas also splits at its commas.
DELIMITERS = ("\t", ";", "|", ",", " ", WIDE_GAP)
RULE = re.compile(r"(?=[-=_+|:,;\s]*$).*(---|===|___).*|```\w*")
ALMOST_NUMBER = re.compile(r"[<>≤≥~≈$€£]=? ?[-+.,\d]+|\(?[-+.,\d]+ ?[-%)]|[-+]?inf")
ASK = "Say which with header=True or header=False (--header, --no-header)."

Lines = dict[int, str]  # by their numbers
Row = list[str]

logger = logging.getLogger("dostk")


def read_text(
    text: str,
    wanted: set[str],
    header: bool | None,
    delimiter: str | None,
    decimal: str | None,
    transpose: bool,
) -> Sheet:
    """``wanted`` are lower-case names of columns that the caller expects, which mark a header."""
    if declared := re.match(r'\s*"?sep=(.)"?\n', text):
        text, delimiter = re.sub(".", "", declared[0]) + text[declared.end() :], declared[1]
    lines = text.split("\n")
    if delimiter and delimiter not in f" {text}" and not any(map(_is_datum, map(str.strip, lines))):
        raise ValueError(f"it has no {delimiter!r}, which was given as the delimiter.")
    delimiter = delimiter or _choose_delimiter(lines, decimal)
    if delimiter in (" ", WIDE_GAP):
        lines, delimiter = [_tidy(line, delimiter) for line in lines], _single(delimiter)
    records = _records(lines, delimiter)
    empty = [n for n, line in records.items() if not line.lstrip(f'{delimiter} \t"\u00a0')]
    empty = [n for n in empty if records.pop(n).strip(" ")]
    if transpose:
        records, delimiter, empty = _transposed(records, delimiter), "\t", []
    sample = {n: _split(records[n], delimiter) for n in [*records][:SAMPLE_LINES]}
    shape = _Shape(list(sample.values()))
    first, names = shape.find_header(sample, wanted, header)
    width = max(shape.width, len(names))

    body, last = {}, max(records)
    for number, line in records.items():
        is_rule = RULE.fullmatch(line) and (number == last or len(_split(line, delimiter)) < width)
        is_comment = line.lstrip(' "')[:1] == "#" and shape.is_comment(_split(line, delimiter))
        if number >= first and not (is_rule or is_comment):
            body[number] = line
    if n_left_out := len(records) - len(body) - bool(names):
        logger.info("Left out %d line(s) of titles, rules or comments.", n_left_out)
    for number, line in body.items():
        if line.count(delimiter) != width - 1 or '"' in line:
            cells = _split(line, delimiter)
            if not _used(cells) <= width <= len(cells):
                count = len(cells) if len(cells) < width else _used(cells)
                raise ValueError(
                    f"line {number}, column {min(count, width) + 1}: the line has {count} values, "
                    f"but the table has {width} columns."
                )
    content = "\n".join([*body.values(), ""]).encode()

    columns = [*zip(*(sample[n][:width] for n in sample if n in body), strict=True)]
    commas = any(
        to_number(cell, ".") is None and is_number(cell)
        for c in shape.numeric
        for cell in columns[c][:5]
    )
    decimal = "," if commas and not re.search(rb"\.\d", content) else "."

    def parse(chosen: list[int], as_text: list[int]) -> pd.DataFrame:
        return pd.read_csv(
            io.BytesIO(content), sep=delimiter, decimal=decimal, skipinitialspace=True, header=None,
            usecols=chosen, dtype=dict.fromkeys(as_text, object), na_filter=False, low_memory=False,
        ).set_axis([*body])  # fmt: skip

    def written(chosen: list[int]) -> pd.DataFrame:
        return table[chosen] if {*chosen} <= {*as_text} else parse(chosen, chosen)

    # Labels and rows of bits must keep their spelling; taking the likely ones now saves a pass.
    ends = {0, width - 1, *(c for c, name in enumerate(names) if name.lower() in wanted)}
    as_text = [c for c in ends if 2 * len({*columns[c]}) < len(columns[c])]
    as_text += [c for c, cells in enumerate(columns) if len(cells[0]) > 30]
    table = parse([*range(width)], as_text)
    unit = "after transposing, line" if transpose else "line"
    return Sheet(table, names, unit, written, decimal, empty=[n for n in empty if n > first])


def _split(line: str, delimiter: str) -> Row:
    cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    return [cell.strip() for cell in cells]


def _used(cells: Row) -> int:
    return next((i + 1 for i in reversed(range(len(cells))) if cells[i]), 0)


def _single(delimiter: str) -> str:
    return "\t" if delimiter == WIDE_GAP else delimiter


def _tidy(line: str, delimiter: str) -> str:
    if delimiter == WIDE_GAP:
        return re.sub(r"\s\s+", "\t", line.strip())
    return line.strip().replace("\t", " ") if delimiter == " " else line


def _choose_delimiter(lines: list[str], decimal: str | None) -> str:
    """Return the one that makes most cells numbers and, after that, most lines equally long."""
    lines = [line[:2000] for line in lines[: 4 * SAMPLE_LINES] if line.strip()][:SAMPLE_LINES]
    lines = [line for line in lines if not line.lstrip().startswith("#")] or lines
    if decimal == "," and {is_number(line.strip()) for line in lines if "," in line} == {True}:
        return "\t"

    def merit(delimiter: str) -> tuple[float, int]:
        if delimiter.strip() and not any(delimiter in line for line in lines):
            return -1, 0
        rows = [_split(_tidy(line, delimiter), _single(delimiter)) for line in lines]
        if delimiter != " " and max(map(len, rows), default=0) < 2:
            return -1, 0
        filled = [[*filter(None, row[:SAMPLE_COLUMNS])][:10] for row in rows if any(row)]
        shares = sorted(sum(map(_is_datum, row)) / max(len(row), 1) for row in filled) or [0]
        widths = Counter(
            len(row[:SAMPLE_COLUMNS]) for row in rows if any(map(_is_datum, row[:SAMPLE_COLUMNS]))
        )
        return shares[len(shares) * 3 // 4], max(widths.values(), default=0) - widths.total()

    return max(DELIMITERS, key=merit)


def _records(lines: list[str], delimiter: str) -> Lines:
    """Join the lines that a quoted cell spans."""
    records = dict(enumerate(lines, 1))
    if any('"' in line and line.count('"') % 2 for line in lines):
        reader = csv.reader([*lines, ""], delimiter=delimiter, skipinitialspace=True)
        ends = [0]
        try:
            ends.extend(reader.line_num for _ in reader)
        except csv.Error:  # a cell beyond the library's limit
            ends.append(len(lines) + 1)
        for start, end in pairwise(ends):
            rows = [_split(line.replace('"', ""), delimiter) for line in lines[start:end][:2]]
            twice = len(rows) > 1 and len(rows[0]) == len(rows[1]) and any(map(is_number, rows[1]))
            if end > start + 1 and (twice or end > len(lines)):
                raise ValueError(
                    f"line {start + 1} leaves a quote open, which takes in later rows."
                )
        records = {start + 1: "\n".join(lines[start:end]) for start, end in pairwise(ends)}
    return records


def _transposed(records: Lines, delimiter: str) -> Lines:
    rows = {n: _split(line, delimiter) for n, line in records.items() if line[0] != "#"}
    width = max(map(_used, rows.values()), default=0)
    first = next((n for n, row in rows.items() if 2 * _used(row) > width), 0)
    table = [row[:width] for n, row in rows.items() if n >= first]
    if short := [n for n, row in rows.items() if n >= first and len(row) < width]:
        raise ValueError(f"line {short[0]} has fewer values than the {width} of other lines.")
    quoted = ([c if c.isalnum() else '"' + c.replace('"', '""') + '"' for c in r] for r in table)
    return dict(enumerate(map("\t".join, zip(*quoted, strict=True)), 1))


def _is_datum(cell: str) -> bool:
    return is_number(cell) or cell.lower() in ANSWERS


class _Shape:
    """What the rows look like: their width, their columns of values, and the words elsewhere."""

    def __init__(self, sample: list[Row]) -> None:
        body = [row for row in sample if any(map(is_number, row[:SAMPLE_COLUMNS]))]
        body = (
            body if 2 * len(body) > len(sample) else [r for r in sample if any(map(_is_datum, r))]
        )
        body = [row for row in body if not row[0].startswith("#")] or body
        if not body:
            raise ValueError("it holds no rows of numbers.")
        recent = body[len(body) // 4 :][-20:]
        widths = Counter(map(_used, recent))
        self.width = max(widths, key=lambda width: (widths[width], width))
        full, shown = (
            [row for row in recent if len(row) >= self.width],
            range(min(self.width, SAMPLE_COLUMNS)),
        )
        numeric, answered = (
            [c for c in shown if 2 * sum(test(row[c]) for row in full) >= len(full)]
            for test in (is_number, _is_datum)
        )
        self.numeric, self.answers = numeric or answered, () if numeric else ANSWERS
        others = {*shown, self.width - 1} - {*self.numeric}
        self.words = {(c, r[c]) for r in body[:50] if self.is_row(r) for c in others if r[c]}

    def is_value(self, cell: str) -> bool:
        """Say whether a cell belongs among data, sound or not."""
        word = cell.lower()
        return bool(
            cell
            and (
                is_number(cell)
                or word in MISSING
                or word in self.answers
                or ALMOST_NUMBER.fullmatch(word)
            )
        )

    def is_row(self, cells: Row) -> bool:
        return len(cells) >= self.width and all(self.is_value(cells[c]) for c in self.numeric)

    def is_comment(self, cells: Row) -> bool:
        """A line that starts with # is a comment, unless it is a row whose label starts so."""
        is_row = self.is_row(cells) and _used(cells) == self.width and 0 not in self.numeric
        return bool(re.match(r"#(?!N/A$|[A-Z/0]+[!?]$)", cells[0])) and (
            cells[0][1:2] == " " or not is_row
        )

    def is_heading(self, cells: Row, room: int) -> bool:
        """Names fill most of the width, and are neither values nor words that the rows have."""
        filled = [*filter(None, cells)]
        values = [self.is_value(cells[c]) for c in self.numeric if c < len(cells) and cells[c]]
        least = (
            1 if cells[:1] == [""] and 1 in self.numeric else min(self.width, 2)
        )  # after an index
        return (
            self.width - 1 <= _used(cells) <= room
            and 2 * sum(map(self.is_value, filled)) < len(filled) >= max(least, self.width / 2)
            and 2 * sum(values) < max(len(values), 1)
            and not self.words.intersection(enumerate(cells))
        )

    def looks_like_row(self, cells: Row, strict: bool) -> bool:
        """Such a line is never passed over, so that a faulty row is reported.

        Below a header, where no title is expected, the test is ``strict``.
        """
        used, n_values = _used(cells), sum(map(self.is_value, cells))
        if len(cells) >= self.width and not any(cells[c] for c in self.numeric):
            return strict or bool(not cells[0] and cells[self.width - 1])
        if used >= self.width and self.words.intersection(enumerate(cells)):
            return True
        enough = 2 * n_values >= used or used >= self.width - 1
        starts = used > 2 or (used > 1 and (not cells[0] or self.is_value(cells[0])))
        return n_values > 0 and (strict or (enough and starts))

    def find_header(
        self, sample: dict[int, Row], wanted: set[str], header: bool | None
    ) -> tuple[int, list[str]]:
        """Return the line of the first row, and the names."""
        sample = {n: cells for n, cells in sample.items() if not RULE.fullmatch(" ".join(cells))}
        rows = {n: cells for n, cells in sample.items() if not self.is_comment(cells)}
        # NumPy writes its header as a comment.
        lines = {n: [*filter(None, [c[0].lstrip("# ")]), *c[1:]] for n, c in sample.items()} | rows
        named = [
            n
            for n, cells in lines.items()
            if wanted & {*map(str.lower, cells)}
            and abs(_used(cells) - self.width) < 2
            and not self.is_row(cells)
        ][:1]
        # Notes such as "Subject,12" look like rows, but an empty line parts them from the names.
        top = next(
            (
                n
                for n in named
                if n - 1 not in sample and not any(is_number(rows[k][0]) for k in rows if k < n)
            ),
            0,
        )
        sound = next(
            (n for n in rows if n > top and self.is_row(rows[n])), max(sample, default=0) + 1
        )
        room = len(rows.get(sound, ())) or self.width
        headings = [
            n for n in lines if n < sound and (n in named or self.is_heading(lines[n], room))
        ]
        headings = headings if header is not False else []
        below = (
            n
            for n in rows
            if n > max(top, min(headings, default=n)) and _used(rows[n]) >= self.width > 2
        )
        end = next((n for n in below if any(is_number(rows[n][c]) for c in self.numeric)), sound)
        headings = [n for n in headings if n < end or (n == end and n in named)]

        def is_kept(n: int) -> bool:
            whole = header is False and _used(rows[n]) >= self.width
            return n >= sound or whole or self.looks_like_row(rows[n], bool(headings))

        body = [n for n in rows if n > max(headings, default=0) and is_kept(n)]
        if body and not headings and header is not False:
            first, *rest = (rows[n] for n in body)
            if header or _is_numeric_header(first, rest, wanted, self.numeric, body[0]):
                headings, body = body[:1], body[1:]
        if not body:
            raise ValueError("it has a header but no rows of numbers.")
        if not headings:
            return body[0], []
        chosen = max(headings, key=lambda n: (n in named, -abs(_used(lines[n]) - self.width), n))
        if sum(n in rows and sum(map(bool, lines[n])) == self.width > 2 for n in headings) > 1:
            warn(
                FileWarning,
                f"Lines {headings} hold no numbers, so they were all read as the header.",
            )
        names = lines[chosen][: max(_used(lines[chosen]), self.width)]
        # R writes no heading for its row names, but a title may have as many words.
        counts = all(rows[n][0] == str(count) for count, n in enumerate(body, 1))
        if len(names) < self.width and 0 in self.numeric and not (header or counts or named):
            message = f"Line {chosen} was read as a header, and column 1 as row names. {ASK}"
            warn(FileWarning, message)
        return body[0], [""] * (self.width - len(names)) + names


def _is_numeric_header(
    first: Row, rest: list[Row], wanted: set[str], numeric: list[int], line: int
) -> bool:
    """Recognise a header of numbers: by a name that is wanted, or as pandas's 0, 1, 2, ..."""
    for column, cell in enumerate(first):
        if cell.lower() in wanted and not is_number(cell):
            return all(row[column : column + 1] != [cell] for row in rest)
    numbers = [cell for cell in first if is_number(cell)]
    if first == ["", "0"]:
        return True
    if len(numbers) < 2 or numbers != [str(n) for n in range(len(numbers))] or not rest:
        return False
    if not first[0] or not all(is_number(first[c]) for c in numeric if c < len(first)):
        return True
    if len(numbers) > 7 or any(re.search(r"\d[.,]\d", cell) for row in rest for cell in row):
        return True
    raise ValueError(f"line {line} may be a header of column numbers or a row of data. {ASK}")
