"""Thin wedges: the few networks that tell nearly parallel rows apart.

If two rows lie at a small angle, that angle is about the fraction of networks that tell them apart.
Several such fractions multiply, and nothing slopes toward the networks that are left, though they
may be astronomically many.
"""

import math

import numpy as np
from scipy.optimize import nnls
from scipy.spatial.distance import cdist

from dostk._simd.arrays import Array
from dostk.networks._architecture import Architecture
from dostk.networks._general.arithmetic import Arithmetic

# A cliff is this many nats high. The search looks around all the networks of a lower one.
LEAST_CLIFF = 8.0
WIDEST_ANGLE = 0.2
# Below these angles, rows are the same but for rounding.
SAME_ROW, SAME_CONE = 1e-14, 1e-9
MOST_ROWS_TRIED = 64
PAIR_WORK = 10**8
CONE_WORK = 10**10
APART = ", and few networks tell such rows apart"


def _idle_entropy(architecture: Architecture, inputs: Array) -> float:
    """Return the log of the number of networks that compute the same by symmetry alone."""
    first, total = architecture.stages[0], 0.0
    for stage, negatable in zip(architecture.stages[:-1], architecture.negatable, strict=False):
        total += math.lgamma(stage.n_units + 1) + negatable * stage.n_units * math.log(2)
    n_idle = 0 if first.is_conv else first.n_units * np.count_nonzero(~inputs.any(axis=0))
    return total + n_idle * math.log(len(architecture.values))


class Wedges:
    """The rows' directions, and those among them that are hard to tell apart."""

    def __init__(self, architecture: Architecture, X: Array, labels: Array, counted: Array) -> None:
        first, values = architecture.stages[0], architecture.values
        inputs = Arithmetic(architecture).inputs(X)
        self.idle_entropy = _idle_entropy(architecture, inputs) if values else 0.0
        # Otherwise the walk has tried all that a unit can do.
        self.possible = (
            not values or first.is_conv or first.fan_in * math.log(len(values)) >= LEAST_CLIFF
        )
        tops = np.abs(inputs).max(axis=1, keepdims=True)
        self.rows = inputs / np.where(tops > 0, tops, 1)
        self.rows *= counted[:, None] / np.maximum(np.linalg.norm(self.rows, axis=1), 1)[:, None]
        self.linear = len(architecture.stages) == 1 and architecture.n_outputs <= 2
        self.odd = self.linear or first.activation == "sign"  # a row's negative tells nothing new
        self.labels = labels

    def pairs(self, wrong: Array | None) -> tuple[Array, Array, Array]:
        """Return rows, the nearest row to each, and the angles between them.

        With marks of the rows that a network gets ``wrong``, these are tried against the right ones
        that oppose them. Without, all are tried against all.
        """
        rows = self.rows
        tried = np.flatnonzero(rows.any(axis=1) & (wrong is None or wrong) & self.possible)
        tried = tried[: max(MOST_ROWS_TRIED, PAIR_WORK // rows.size)]
        angles, opposite = cdist(rows[tried], rows), cdist(-rows[tried], rows)
        if wrong is None:
            angles = np.minimum(angles, opposite) if self.odd else angles
            angles[np.arange(len(tried)), tried] = np.inf
        else:
            differ = self.labels[tried, None] != self.labels
            angles = np.where(differ, angles, opposite if self.linear else np.inf)
            angles[:, wrong] = np.inf
        return tried, angles.argmin(axis=1), angles.min(axis=1)

    def thin(self, wrong: Array | None = None, thorough: bool = False) -> str:
        """Name rows that leave a thin wedge, or return ""."""
        tried, nearest, angles = self.pairs(wrong)
        thin = (angles > SAME_ROW) & (angles < WIDEST_ANGLE)
        if thorough and wrong is not None and self.linear and not wrong.all():
            # In a perceptron, several rows together can close a wedge, or leave a thin one.
            for index, row in enumerate(tried[: self._most_cones]):
                gap = self._cone(row, ~wrong)[1]
                thin[index] &= gap > SAME_CONE or angles[index] < 1e3 * SAME_CONE
                if not thin[index] and SAME_CONE < gap < WIDEST_ANGLE / 10:
                    return f"Row {row} is within {gap:.1g} radians of a sum of other rows{APART}"
        return name_pair(tried[thin], nearest[thin], angles[thin])

    def are_forced(self, wrong: Array) -> bool:
        """Say whether no perceptron makes fewer errors, as far as that can be afforded.

        That is so if each wrong row contradicts a sum of right ones, and no two share any of those.
        """
        unused = ~wrong
        for row in np.flatnonzero(wrong & self.rows.any(axis=1))[: self._most_cones]:
            if not unused.any():
                return False
            factors, gap = self._cone(row, unused)
            if gap > SAME_CONE:
                return False
            unused[unused] = factors < SAME_CONE
        return True

    @property
    def _most_cones(self) -> int:
        return min(CONE_WORK // (self.rows.size * min(self.rows.shape)), MOST_ROWS_TRIED)

    def _cone(self, row: int, others: Array) -> tuple[Array, float]:
        """Return the sum of other rows that best contradicts this one, and how far it misses."""
        signed = self.rows * (2.0 * self.labels - 1)[:, None]
        factors, gap = nnls(signed[others].T, -signed[row], maxiter=100 * len(signed))
        return factors, gap


def name_pair(rows: Array, nearest: Array, angles: Array) -> str:
    """Name the closest of these pairs, or return ""."""
    if not len(rows):
        return ""
    first, second = sorted([rows[angles.argmin()], nearest[angles.argmin()]])
    return f"Rows {first} and {second} are nearly parallel, {angles.min():.1g} radians apart{APART}"
