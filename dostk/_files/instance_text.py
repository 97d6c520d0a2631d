"""What a text of couplings has around its table: comments, and lines that declare what it is."""

import logging
import re
from dataclasses import replace
from typing import NamedTuple

from dostk._files.cells import Sheet, is_number
from dostk._files.edges import names_edges
from dostk._files.layout import sheet_of_text
from dostk._files.options import Options
from dostk._files.shape import Shape
from dostk._files.tokens import Text, n_used, tokenize

REFUSED = {
    r'\s*[{[]\s*["{[]': "JSON. Load it yourself, and use Ising.from_dimod or Ising.from_qubo",
    r"\s*(MARKOV|BAYES)\b": "a UAI model, which is not read. Write its factors as edges 'i j J'",
    r"(?s:.*\n)?p\s+(?!qubo)[a-z]+\s+\d+\s+\d": "a DIMACS graph, which is not read. Write 'i j J'",
}
COMMENT = re.compile(r'(?m)^[ \t"]*(?:#|%|//|!)(.*)')
TRAILING_COMMENT = re.compile(r"(?<=[^\s#])([ \t]+(#|%|//|!)|(?<=\d)#).*")
NOTE = r"[ \t]*(?!sep=)(?:[A-Za-z][\w ]*[:=][ \t]|[A-Za-z]\w*=).*"  # such as "size: 4"
NETWORKX = re.compile(r".\{\}|(.)\{(?:[^{\n]*, )?'weight': (?:np\.\w+\()?([^,(){}]+)[^{\n]*\}")
SIZES = re.compile(r'[\s"]*(\d+)(([\s,;"]+\1)?[\s,;"]+\d+)?[\s,;"]*')

logger = logging.getLogger("dostk")


class Declared(NamedTuple):
    kind: str | None  # a format, or "spins" for dimod's
    n_sites: int | None = None
    offset: float = 0.0


def read_instance_text(content: str, kind: str | None, options: Options) -> tuple[Sheet, Declared]:
    head = content[:100_000]
    for pattern, what in REFUSED.items():
        if re.match(pattern, head[:10_000]):
            raise ValueError(f"it is {what}.")
    vartype = re.search(r'(?im)^[ \t"]*#.*vartype *[:=] *(spin|binary)', head)
    qbsolv = re.search(r"(?m)^p\s+qubo\s+\S+\s+\d+\s+(\d+)\s+(\d+)", head)
    server = re.search(r"(?im)^type: *sk\b", head) and re.search(r"(?im)^size: *(\d+)", head)
    offset = re.search(r"(?im)^# *ObjectiveOffset +([-+.\de]+)", head)
    if vartype or qbsolv:
        kind = "spins" if vartype and vartype[1].lower() == "spin" else "qubo"
        options = replace(options, header=False)
    if qbsolv:
        content = re.sub(r"(?m)^[cp].*", "#", content)
    elif len(re.findall(r"(?m)^ *\d", head)) > len(re.findall(r"(?m)^[A-Zabd-z]", head)):
        content = re.sub(r"(?m)^c( .*)?$", "#", content)  # where c is not a site
    sheet, n_sites = _sized_sheet(tokenize(uncommented(content), options), kind, options)
    if qbsolv and len(sheet.cells) != (declared := int(qbsolv[1]) + int(qbsolv[2])):
        raise ValueError(f"it declares {declared} terms of a QUBO, but has {len(sheet.cells)}.")
    n_sites = int(server[1]) if server else n_sites
    return sheet, Declared(kind, n_sites, float(offset[1]) if offset else 0.0)


def uncommented(content: str) -> str:
    """Leave a bare # of each comment, unless it names the columns as "# J i j" does."""

    def mark(comment: re.Match[str]) -> str:
        return "#" + comment[1] * names_edges(re.split(r"[\s,;|]+", comment[1].strip()))

    if re.search("[#%/!]", content):
        content = TRAILING_COMMENT.sub("", COMMENT.sub(mark, content))
    if "{" in content:
        content = NETWORKX.sub(r"\1\2", content)
    top = rf"\A(?:(?:#.*|{NOTE}|[ \t]*)\n){{0,99}}"
    return re.sub(top, lambda notes: re.sub(f"(?m)^{NOTE}", "#", notes[0]), content)


def _sized_sheet(text: Text, kind: str | None, options: Options) -> tuple[Sheet, int | None]:
    """A first line ``n``, ``n m`` or ``n n m`` gives the number of sites n, and of edges m."""
    sample = text.sample()
    width = Shape([*sample.values()]).width
    line = next((n for n, row in sample.items() if is_number(row[0]) or names_edges(row)), 0)
    written = text.lines.get(line, "")
    sizes = [*map(int, re.findall(r"\d+", written))] if SIZES.fullmatch(written) else []
    sizes *= sizes != [*range(width - 1)]  # the header of a printed matrix
    certain = sizes and (n_used(sample[line]) < width or (kind == "maxcut" and width < 4))
    if certain:
        del text.lines[line]
    sheet = sheet_of_text(text, options, of_sites=True)
    count = len(sheet.cells)
    if not certain:
        if len(sizes) == width and count - 1 == sizes[-1] and sizes[0] > 1 and kind is None:
            raise ValueError(
                f"line {line} could give the numbers of sites and edges. If so, give "
                "--ising-format maxcut and the sign, or start it with #; if not, "
                "--ising-format edges."
            )
        return sheet, None
    if len(sizes) > 1 and count not in (sizes[-1], 2 * sizes[-1]):
        raise ValueError(
            f"line {line} should give the numbers of sites and edges, but is {written!r}, and "
            f"{count} lines follow."
        )
    logger.info("Line %d gives the size: %d sites.", line, sizes[0])
    return sheet, None if sizes == [count] == [width] else sizes[0]  # which a matrix may have too
