"""What each line of a text is: a title, the header, a row, a comment or a footer."""

import io
import logging
import re
from itertools import dropwhile, takewhile
from typing import Any

import pandas as pd

from dostk._files.cells import Sheet, is_number, to_number
from dostk._files.header import find_header
from dostk._files.options import Options
from dostk._files.shape import Shape
from dostk._files.tokens import Lines, Text, n_used
from dostk._validation.checks import name_runs

RULE = re.compile(r"(?=[-=_+|:,;\s]*$).*(---|===|___).*|```\w*")

logger = logging.getLogger("dostk")


def sheet_of_text(text: Text, options: Options, of_sites: bool = False) -> Sheet:
    """``of_sites`` says that the first columns may name sites, as in a list of edges."""
    sample = text.sample()
    plain = {n: cells for n, cells in sample.items() if not RULE.fullmatch(text.lines[n])}
    shape = Shape([*plain.values()])
    if not (shape.numeric or (of_sites and shape.width > 1)):
        raise ValueError("it holds no rows of numbers.")
    first, heading, names = find_header(text, plain, shape, options, of_sites)
    width = max(shape.width, len(names))
    body = _body(text, first, shape, width)
    if left_out := sorted(text.lines.keys() - body.keys() - {heading}):
        logger.info("Left out line %s: titles, comments, rules or footers.", name_runs(left_out))
    least = width - any(name in options.ignore for name in names[-1:])  # notes may be left off
    for number, line in body.items():
        if line.count(text.delimiter) != width - 1 or '"' in line:
            cells = text.cells(number)
            count = len(cells) if len(cells) < least else max(n_used(cells), width)
            if count != width:
                raise ValueError(
                    f"line {number}, column {min(count, width) + 1}: the line has {count} "
                    f"values, but the table has {width} columns. If it is no row, start it with #, "
                    "or give skip_rows or header (--skip-rows, --header)."
                )
            body[number] = text.lines[number] = line + f'{text.delimiter}""' * (width - len(cells))
    columns = [*zip(*(text.cells(n)[:width] for n in sample if n in body), strict=True)]
    sheet = _parse(body, text.delimiter, columns, shape.numeric)
    unit = "after transposing, " * options.transpose + "line"
    return sheet._replace(names=names, unit=unit, empty=[n for n in text.empty if n > first])


def _body(text: Text, first: int, shape: Shape, width: int) -> Lines:
    """Return the lines from the first row to the last, less comments and rules."""
    body, last = {}, max(text.lines)
    for number, line in text.lines.items():
        is_rule = RULE.fullmatch(line) and (number == last or len(text.cells(number)) < width)
        is_comment = line.lstrip(' "')[:1] == "#" and shape.is_comment(text.cells(number))
        if number >= first and not (is_rule or is_comment):
            body[number] = line
    tail = takewhile(lambda n: n > first and not shape.may_be_row(text.cells(n)), reversed(body))
    # Words as wide as the table are a faulty row, unless an empty line or a colon sets them off.
    for number in dropwhile(
        lambda n: (
            n - 1 in text.lines and n_used(text.cells(n)) == width and ": " not in text.lines[n]
        ),
        sorted(tail),
    ):
        del body[number]
    return body


def _parse(body: Lines, delimiter: str, sample: list[Any], numeric: list[int]) -> Sheet:
    """pandas converts the rows. ``sample`` has the first cells of each column."""
    content = "\n".join([*body.values(), ""]).encode()
    numbers = [cell for c in numeric for cell in sample[c][:20] if is_number(cell)]
    commas = any(to_number(cell, ".") is None for cell in numbers)
    decimal = "," if commas and not re.search(rb"\.\d", content) else "."

    def parse(chosen: list[int], as_text: list[int]) -> pd.DataFrame:
        return pd.read_csv(
            io.BytesIO(content), sep=delimiter, decimal=decimal, skipinitialspace=True, header=None,
            usecols=chosen, dtype=dict.fromkeys(as_text, object), na_filter=False, low_memory=False,
        ).set_axis([*body])  # fmt: skip

    def written(chosen: list[int]) -> pd.DataFrame:
        return table[chosen] if {*chosen} <= {*as_text} else parse(chosen, chosen)

    # Labels and rows of bits must keep their spelling; taking the likely ones now saves a pass.
    as_text = [
        c
        for c, cells in enumerate(sample)
        if len(cells[0]) > 30 or (c in (0, len(sample) - 1) and 2 * len({*cells}) < len(cells))
    ]
    table = parse([*range(len(sample))], as_text)
    # Where spreadsheets write semicolons, or 950 beside 2.400, a dot may group thousands.
    dotted = [cell for cell in numbers if "." in cell]
    mixed = any(len({"." in cell for cell in sample[c]}) == 2 for c in numeric)
    foreign = delimiter == ";" or (delimiter == "\t" and mixed)
    in_doubt = foreign and all(to_number(cell, ",") is not None for cell in dotted)
    return Sheet(table, [], written=written, decimal=decimal, dots_in_doubt=in_doubt)
