"""The sampler's levels: evenly spaced, either one per energy on a grid or narrow bins."""

import math
from dataclasses import dataclass
from fractions import Fraction
from typing import Self

import numpy as np

from dostk._io.schema import stored
from dostk._simd.arrays import Array
from dostk._validation.checks import name_runs

# A binned level is tallied in this many parts, each with the mean and variance of its energies.
N_PARTS = 8
LARGEST_COST = 2**30
FINEST_SHIFT = 22


@stored("Levels", "origin width count shift on_grid open_top")
@dataclass(frozen=True)
class Levels:
    """Level k holds the energies from ``origin + k * width`` up to the next level's.

    A kernel's cost is ``(energy - origin) / unit``, rounded. Unless ``shift`` is 0, the first and
    the last level also catch all that lies beyond, and should stay empty.
    """

    origin: float
    width: float
    count: int
    shift: int
    on_grid: bool  # every energy lies in the middle of its level
    open_top: bool = False  # the last level is meant to catch all that lies above

    @classmethod
    def integers(cls, largest: int) -> Self:
        """Return the levels of a cost that is itself the energy, from 0 to ``largest``."""
        return cls(-0.5, 1.0, largest + 1, 0, True)

    @classmethod
    def spanning(
        cls, origin: float, width: float, count: int, on_grid: bool, reach: float = 0.0
    ) -> Self:
        """Choose the finest unit with which energies up to ``reach`` from the origin fit a cost."""
        room = LARGEST_COST / (max(count, reach / width) + 1)
        if room < 2 * N_PARTS:
            raise ValueError(
                f"Levels {width:g} wide are too narrow for energies that can span {reach:g}. Widen "
                "the bins, or lower the largest terms."
            )
        return cls(origin, width, count, min(int(math.log2(room)), FINEST_SHIFT), on_grid)

    @property
    def unit(self) -> float:
        return self.width / 2**self.shift

    @property
    def n_parts(self) -> int:
        return 0 if self.shift == 0 else 1 if self.on_grid else N_PARTS

    @property
    def middles(self) -> Array:
        middles = self.origin + self.width * (np.arange(self.count) + 0.5)
        # Drop the last digits' noise, so that a level of 0.3 or 0 is written so.
        rounded = np.round(middles, 8 - math.floor(math.log10(self.width))) + 0
        return rounded if np.abs(rounded - middles).max() < 1e-10 * self.width else middles

    def index(self, energies: Array) -> Array:
        places = np.floor((energies - self.origin) / self.width)
        return np.clip(places, 0, self.count - 1).astype(np.int64)

    def noise_at(self, energy: float) -> float:
        """Return by how much equal energies may differ through rounding."""
        return min(1e-9, 1e-9 * self.width) + 1e-12 * abs(energy)

    def name(self, numbers: Array) -> str:
        """Write sorted levels as runs of energies."""
        return name_runs(
            numbers, names=None if self == self.integers(self.count - 1) else self.middles
        )

    def moments(self, parts: Array) -> tuple[Array, Array, Array]:
        """Return each part's visits, and the mean and the variance of its energies."""
        visits = parts[..., 2:].sum(axis=2)
        mean, square = np.moveaxis(parts[..., :2], 2, 0) / np.maximum(visits, 1e-300)
        # What is left of a variance of 0 is the sums' rounding error.
        variance = np.where(square - mean**2 > 1e-9 * square, square - mean**2, 0)
        middles = (np.arange(visits.size).reshape(visits.shape) + 0.5) / self.n_parts
        energies = self.origin + self.width * middles + self.unit * mean
        return visits, energies, self.unit**2 * variance

    def strays(self, parts: Array) -> Array:
        """Return the mean energy of each level of a grid in which some energy was off the grid."""
        off_grid = parts[1:-1, :, 1] > 0
        return self.moments(parts)[1][1:-1][off_grid & self.on_grid]

    def lie_outside(self, numbers: Array) -> bool:
        """Say whether any of these levels is one that should stay empty."""
        ends = [0] if self.open_top else [0, self.count - 1]
        return bool(self.shift and np.isin(numbers, ends).any())

    def are_outgrown(self, visits: Array, moments: Array) -> bool:
        """Say whether the tallies of parts show an energy out of range, or off the grid."""
        beyond = visits[0].any() or (visits[-1].any() and not self.open_top)
        return bool(beyond or (self.on_grid and moments[:-1].any()))


def common_step(values: Array, most_steps: int, noise: float) -> float | None:
    """Return the largest number of which all values are multiples, give or take ``noise``.

    It is None if the largest value would be more than ``most_steps`` of it, and 0 if all are 0.

    >>> common_step(np.array([0.6, -1.5, 0]), 99, 1e-12), common_step(np.sqrt([2, 3]), 99, 1e-12)
    (0.3, None)
    """
    sizes = np.abs(values[np.abs(values) > noise])
    if not len(sizes):
        return 0.0
    top, steps = float(sizes.max()), 1
    while steps <= most_steps:
        misses = np.abs(sizes - np.rint(sizes / top * steps) * (top / steps))
        if misses.max() <= noise:
            return top / steps
        ratio = Fraction(float(sizes[misses.argmax()]) / top).limit_denominator(most_steps)
        if steps % ratio.denominator == 0:
            break
        steps = math.lcm(steps, ratio.denominator)
    return None
