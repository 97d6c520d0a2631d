"""When a run is precise enough to stop, and what it remembers of the times that it asked."""

import math
from dataclasses import dataclass, field
from decimal import ROUND_UP, Context
from typing import NamedTuple

import numpy as np

from dostk._io.schema import stored
from dostk._simd.arrays import Array


class Errors(NamedTuple):
    """Of the quantities that must be precise."""

    se: Array
    log_probability: Array


UNKNOWN = Errors(np.array([np.inf]), np.zeros(1))


def _depth(log_probability: Array) -> Array:
    """What was not found is allowed no more than ``tol``."""
    return np.abs(np.nan_to_num(log_probability, neginf=0))


class Tolerance(NamedTuple):
    tol: float = 0.0
    rtol: float = 0.0

    def allowed(self, log_probability: Array) -> Array:
        return self.tol + self.rtol * _depth(log_probability)

    def excess(self, errors: Errors) -> float:
        """Return the largest ratio of an error to what is allowed. Up to 1, the run is done."""
        return float(np.max(errors.se / self.allowed(errors.log_probability)))

    def least_rtol(self, errors: Errors) -> float:
        """Return the ``rtol`` that these errors would meet, with the same ``tol``."""
        depths = np.maximum(_depth(errors.log_probability), 1e-300)
        with np.errstate(over="ignore"):
            return float(np.max(np.maximum(errors.se - self.tol, 0) / depths))

    @property
    def key(self) -> tuple[str, ...]:
        """Runs with any ``rtol`` above 0 share a checkpoint."""
        return ("rtol",) * (self.rtol > 0)

    def __str__(self) -> str:
        return f"tol {self.tol:g}" + f", rtol {self.rtol:g}" * (self.rtol > 0)


def rounded_up(value: float) -> str:
    """Return two digits that are no less.

    >>> rounded_up(0.01234)
    '0.013'
    """
    return f"{Context(2, ROUND_UP).create_decimal_from_float(value):f}"


@stored("Checks", "table passed")
@dataclass(eq=False)
class Checks:
    """The errors each time that a run could have stopped. They serve any tolerance."""

    table: Array = field(default_factory=lambda: np.zeros((0, 3)))  # the check's number, and Errors
    passed: bool = True  # whether the run has gone on since the latest

    @property
    def latest(self) -> Errors:
        rows = self.table[self.table[:, 0] == self.table[-1:, 0]]
        return Errors(*rows.T[1:]) if len(rows) else UNKNOWN

    def add(self, errors: Errors, tolerance: Tolerance) -> None:
        """Keep only the errors that exceed those of all likelier levels. No other can decide."""
        depths = _depth(errors.log_probability) * (tolerance.rtol > 0)
        order = np.lexsort((-errors.se, depths))
        se = errors.se[order]
        kept = order[np.r_[True, se[1:] > np.maximum.accumulate(se)[:-1]]]
        rows = np.full(len(kept), len(self.table)), errors.se[kept], -depths[kept]
        self.table, self.passed = np.vstack([self.table, np.column_stack(rows)]), False

    def withdraw_latest(self) -> None:
        self.table[self.table[:, 0] == self.table[-1:, 0], 1] = math.inf

    def are_met(self, tolerance: Tolerance) -> bool:
        return not self.passed and tolerance.excess(self.latest) <= 1

    def were_met(self, tolerance: Tolerance) -> bool:
        """Say whether a run with this tolerance would have stopped where this one went on."""
        numbers, se, log_probability = self.table.T
        met = np.setdiff1d(numbers, numbers[~(se <= tolerance.allowed(log_probability))])
        return bool(np.any((met < numbers[-1:]) | self.passed))
