"""Where the rows of a text start, and which line above them names the columns."""

import re
from itertools import dropwhile, filterfalse

from dostk._files.cells import ASK, MISSING, has_fraction, is_number, key
from dostk._files.options import Options
from dostk._files.shape import Shape
from dostk._files.tokens import Row, Text, n_used
from dostk._validation.warning import warn
from dostk.exceptions import FileWarning

VALUE_NAMES = ("weight", "coupling", "value", "jij", "j_ij")
SITE_NAME = re.compile(
    r"(?i)source|target|from|to|head|tail|[ijuv]|row|col|(node|site|spin|vertex)[ _]?\w"
)


def find_header(
    text: Text, sample: dict[int, Row], shape: Shape, options: Options, of_sites: bool
) -> tuple[int, int, list[str]]:
    """Return the line of the first row, that of the header or 0, and the names."""
    header, width = options.header, shape.width
    wanted = {key(name) for name in (options.label, *options.ignore) if isinstance(name, str)}
    wanted = {*filterfalse(is_number, wanted), *VALUE_NAMES * of_sites} - {
        *map(key, shape.recurring)
    }
    rows = {n: cells for n, cells in sample.items() if not shape.is_comment(cells)}
    # NumPy writes its header as a comment.
    lines = {n: [*filter(None, [c[0].lstrip("# ")]), *c[1:]] for n, c in sample.items()} | rows
    wide = [n for n, cells in lines.items() if n_used(cells) >= width - (width > 2)]
    wide *= header is not False
    named = next((n for n in wide if wanted & {*map(key, lines[n])}), 0)
    # Notes such as "Subject,12" look like rows, but an empty line parts them from the names.
    if named - 1 in sample and any(shape.is_row(rows[n]) for n in rows if n < named):
        named = 0

    def has_words(n: int) -> bool:
        """It fills every column, those of text too, as a line of units does not."""
        return (
            bool(shape.worded) and n_used(lines[n]) == width and not {*lines[n][:width]} & MISSING
        )

    def is_row(n: int) -> bool:
        forced = n_used(rows[n]) == width if header is False else named and has_words(n)
        return n > named and bool(forced or shape.may_be_row(rows[n]))

    body = [*dropwhile(lambda n: not is_row(n), rows)]
    room = len(rows[body[0]]) if body else width
    headings = [n for n in wide if n < min(body, default=0) and n_used(lines[n]) <= room]
    headings = [named] if named else [n for n in headings if not shape.may_be_row(lines[n])]
    headed = named or any(n in rows and (header or n_used(rows[n]) >= width) for n in headings)
    if body and header is not False and not headed:
        heads = header or _heads(text, [rows[n] for n in body], shape, of_sites)
        if heads is None:
            raise ValueError(f"line {body[0]} may be a header or a row of data. {ASK}")
        if heads:
            headings = [body.pop(0)]
    if not body:
        raise ValueError("it has a header but no rows of numbers.")
    if sum(n in rows and has_words(n) for n in headings) > 1 < width - 1:
        warn(FileWarning, f"Lines {headings} hold no numbers, so they were all read as the header.")
    line = max(headings, key=lambda n: (min(n_used(lines[n]), width), n in rows, n), default=0)
    names = lines[line][: max(n_used(lines[line]), width)] if line else []
    # R writes no heading for its row names, but a title may have as many words.
    if 0 < len(names) < width and not (header or named):
        first = [rows[n][0] for n in body]
        if of_sites and width <= 3:
            names *= all(map(SITE_NAME.fullmatch, names))
        elif 0 in shape.numeric and not _are_row_names(first):
            names = []
        elif 0 in shape.numeric and first not in (names, _counting(1, len(first))):
            raise ValueError(f"line {line} may be a title, or a header above row names. {ASK}")
    return body[0], line * bool(names), names and [""] * (width - len(names)) + names


def _counting(start: int, count: int) -> Row:
    return [str(start + k) for k in range(count)]


def _are_row_names(cells: Row) -> bool:
    return len({*cells}) == len(cells) and not any(map(has_fraction, cells))


def _heads(text: Text, rows: list[Row], shape: Shape, of_sites: bool) -> bool | None:
    """Say whether a first line that could be a row is a header; None if nothing tells."""
    first, *rest = (row[: shape.width] for row in rows)
    first = [""] * (len(first) + 1 == shape.width > 3) + first  # as pandas prints it
    columns = [*map(list, zip(*(row for row in rest if len(row) == shape.width), strict=True))]
    numbers = [*filter(is_number, first)]
    if not columns or n_used(first) < shape.width:
        return False
    if not shape.numeric:
        recurs = shape.recurring & {*first}
        return False if recurs else all(map(SITE_NAME.fullmatch, first)) or None
    # pandas numbers the columns that have no names, and leaves the corner above its index empty.
    counts = numbers == _counting(0, len(numbers)) != []
    corner = not first[0] or (0 in shape.numeric and not shape.is_value(first[0]))
    if corner and _are_row_names(columns[0]) and (counts or columns[0] == numbers[: len(rest)]):
        return True
    square = of_sites and len(rest) == len(numbers) > 3
    if len(numbers) < 2 or not (counts or (square and numbers == _counting(1, len(numbers)))):
        return False
    # It writes every number of a column of reals with a decimal mark, even 2.0.
    marks = [{not cell.lstrip("-").isdigit() for cell in column if cell} for column in columns]
    whole = any(cell[-2:] in (".0", ",0") for cell in columns[-1])
    if square or len(numbers) > 7 or marks.count({True}) + whole > 1:
        return True
    typed = {True, False} in marks or (text.delimiter == " " and {True} not in marks)
    return False if of_sites and typed else None
