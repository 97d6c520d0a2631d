"""What the walkers steer by.

The number of errors E is a poor guide to rare levels: it is flat almost everywhere, and solutions
are isolated. A ramp also measures how badly each row fails, up to a cap, so it slopes toward
solutions and is 0 exactly on them. But where no solution exists, the networks with the fewest
errors need not have a low ramp. So each walker switches between several compasses:

* the number of errors, which guarantees that every level is sampled fairly;
* a ramp toward E = 0, which makes the walk fast;
* its mirror image, toward E = P.

Each compass bins its cost and has one log weight per bin. All tables lie end to end in one flat
array of "cells". With a second axis, such as test errors, each bin has one cell per value.
"""

import math
from dataclasses import dataclass

import numpy as np

from dostk._core.archive import archived
from dostk._core.simd import Array
from dostk.dos._network import row_norm
from dostk.dos._problem import GROUP, NARROW_SHIFT, Problem

LOW, HIGH, MIRROR, SHIFT, BIAS, COARSEN, LAST, START = range(8)

# A row's cost stops growing at this many standard deviations of the output's sum. The ramp
# climbs in steps of about RAMP_STEP of them. Outputs of hidden units move in whole steps.
RAMP_CAP = 0.5
RAMP_CAP_BEHIND_HIDDEN_UNITS = 1.0
RAMP_STEP = 0.06
MAX_RAMP_BINS = 2**12
MAX_RAMP_CELLS = 2**15


@archived("Compasses")
@dataclass(frozen=True, eq=False)
class Compasses:
    """The rows of ``table`` describe the number of errors, the ramp and its mirror image."""

    table: Array
    n_values: int
    symmetric: bool

    @property
    def n_cells(self) -> int:
        return int(self.table[-1, START] + (self.table[-1, LAST] + 1) * self.n_values)

    @property
    def n_levels(self) -> int:
        """The number of cells of the first compass."""
        return int(self.table[0, LAST] + 1) * self.n_values

    def split(self, cells: Array) -> list[Array]:
        """Return a view per compass, of shape ``(n_bins, n_values, ...)``."""
        return [
            cells[start : start + (last + 1) * self.n_values].reshape(
                last + 1, self.n_values, *cells.shape[1:]
            )
            for last, start in self.table[:, [LAST, START]].tolist()
        ]

    def fold(self, tallies: Array) -> Array:
        """Where E and P - E are equally likely, add each cell's mirror image to it."""
        if not self.symmetric:
            return tallies
        errors = tallies[: self.n_levels]
        if len(tallies) == self.n_levels:
            return np.asarray(errors + errors[::-1])
        _, low, high = (part[:, 0] for part in self.split(tallies))
        return np.concatenate([errors + errors[::-1], low + high, low + high])

    def for_kernel(self, narrow: bool) -> Array:
        table = self.table.copy()
        if narrow:
            table[1:, [LOW, HIGH]] >>= NARROW_SHIFT
            table[1:, SHIFT] -= NARROW_SHIFT
        return table


def make_compasses(problem: Problem) -> Compasses:
    sizes, n_rows = problem.network.sizes, problem.n_rows
    if len(sizes) == 2:
        spread, cap = row_norm(sizes[0]) / 2, RAMP_CAP
    else:
        spread, cap = math.sqrt(sizes[-2]) / 2, RAMP_CAP_BEHIND_HIDDEN_UNITS
    shift = max(round(math.log2(RAMP_STEP * spread)), 0)
    # Below 2^27, a group of clipped margins cannot overflow in either width.
    height = min(max(round(cap * spread / 2**shift), 2), (2**27 >> shift) - 1)
    padding = height * (-n_rows % GROUP) if problem.network.is_perceptron else 0
    most_bins = max(min(MAX_RAMP_BINS, MAX_RAMP_CELLS // problem.n_values), 8)
    coarsen = (height * n_rows // most_bins).bit_length()
    last, bias = (height * n_rows >> coarsen) + 1, 2**coarsen - 1
    rows = [
        [-1, 0, 0, 0, 0, 0, n_rows],
        [-height << shift, 0, 0, shift, bias, coarsen, last],
        [-1, (height << shift) - 1, -1, shift, bias - padding, coarsen, last],
    ]
    n_cells = [(row[LAST] + 1) * problem.n_values for row in rows]
    table = np.column_stack([rows, np.cumsum(n_cells) - n_cells]).astype(np.int32)
    return Compasses(table, problem.n_values, problem.symmetric)
