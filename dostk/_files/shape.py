"""What the rows of a text look like, and so whether a line could be one."""

import re
from collections import Counter
from statistics import mean, multimode

from dostk._files.cells import ANSWERS, MISSING, is_datum, is_number
from dostk._files.tokens import SAMPLE_COLUMNS, Row, n_used

ALMOST_NUMBER = re.compile(r"[<>≤≥~≈$€£]=? ?[-+.,\d]+|\(?[-+.,\d]+ ?[-%)]|[-+]?inf")
STARTS_AS_NUMBER = re.compile(r"[-+−]?[.,]?\d")


class Shape:
    """The rows' width, their columns of values, and the words in their other columns."""

    def __init__(self, sample: list[Row]) -> None:
        sample = [row for row in sample if not row[0].startswith("#")] or sample
        body = [row for row in sample if any(map(is_number, row[:SAMPLE_COLUMNS]))]
        if 2 * len(body) <= len(sample):
            body = [row for row in sample if any(map(is_datum, row))] or sample
        # Titles and footers are at the ends, and a table is wider than most of them.
        recent = body[len(body) // 4 :][-20:]
        self.width = max(multimode(map(n_used, recent)), default=0)
        full = [row for row in recent if len(row) >= self.width]
        shown = range(min(self.width, SAMPLE_COLUMNS))
        numeric, answered = (
            [c for c in shown if 2 * sum(test(row[c]) for row in full) >= len(full)]
            for test in (is_number, is_datum)
        )
        self.numeric, self.answers = numeric or answered, () if numeric else ANSWERS
        self.worded = {*shown, self.width - 1} - {*self.numeric}
        words = Counter(row[c] for row in body if self.is_row(row) for c in self.worded if row[c])
        self.words, self.recurring = {*words}, {word for word in words if words[word] > 1}

    def is_value(self, cell: str) -> bool:
        """Say whether a cell belongs among data, sound or not."""
        word = cell.lower()
        known = word in MISSING or word in self.answers
        return bool(cell and (known or is_number(cell) or ALMOST_NUMBER.fullmatch(word)))

    def is_row(self, cells: Row) -> bool:
        return len(cells) >= self.width and all(self.is_value(cells[c]) for c in self.numeric)

    def is_comment(self, cells: Row) -> bool:
        """A line that starts with # is a comment, unless it is a row whose label starts so."""
        if not re.match(r"#(?!N/A$|[A-Z/0]+[!?]$)", cells[0]):
            return False
        is_row = self.is_row(cells) and n_used(cells) == self.width and 0 not in self.numeric
        return cells[0][1:2] == " " or not is_row

    def may_be_row(self, cells: Row) -> bool:
        """Say whether some reading makes a row of the line, so that it is never passed over.

        That is so if it starts or ends as one, or if more of its cells fit their columns than not.
        """
        cells = cells[: n_used(cells)]
        if len(cells) < 2:
            return any(self.is_value(cell) or cell in self.words for cell in cells)
        if 0 <= len(cells) - self.width <= 1 and any(cells[c] in self.words for c in self.worded):
            return True
        fits = [
            c < self.width and bool(self.is_value(cell) or STARTS_AS_NUMBER.match(cell))
            for c, cell in enumerate(cells)
            if cell and c not in self.worded
        ]
        whole = self.numeric and (self.is_row(cells) or self.is_row(cells[-self.width :]))
        return bool(all(fits) or whole or (0 in self.numeric and fits[0]) or mean(fits) > 0.5)
