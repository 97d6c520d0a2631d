"""The collective variables: what the walkers steer by.

The first is the energy, which guarantees that every level is sampled fairly. But an energy may be
a poor guide to its rare levels, so a model can add guides: costs that slope toward one end of the
spectrum and are 0 there. They alternate, toward the low end and toward the high end. Each walker
switches between all the variables.

Each variable bins its cost and has one bias per bin. All tables lie end to end in one flat array
of "cells". With a second axis, such as test errors, each bin has one cell per value.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from dostk._io.schema import stored
from dostk._simd.arrays import Array
from dostk.sampling._lanes._constants import LAST, N_PARAMETERS, OFFSET, SHIFT, START


class Variable(NamedTuple):
    """A cost falls into the bin ``(cost + offset) >> shift``, or else the nearest one."""

    n_bins: int
    shift: int = 0
    offset: int = 0
    parameters: tuple[int, ...] = ()  # they tell the model's kernel which cost is meant


@stored("CollectiveVariables", "table n_values symmetric n_parts")
@dataclass(frozen=True, eq=False)
class CollectiveVariables:
    table: Array  # a row per variable
    n_values: int
    symmetric: bool  # level k is as likely as the k-th from the top, and guides come in pairs
    n_parts: int  # if not 0, a power of two: the parts of a level in which energies are tallied

    @classmethod
    def of(
        cls,
        variables: Sequence[Variable],
        n_values: int = 1,
        symmetric: bool = False,
        n_parts: int = 0,
    ) -> Self:
        table, start = np.zeros((len(variables), START + 1), np.int32), 0
        for row, each in zip(table, variables, strict=True):
            row[:N_PARAMETERS][: len(each.parameters)] = each.parameters
            row[[OFFSET, SHIFT, LAST, START]] = each.offset, each.shift, each.n_bins - 1, start
            start += each.n_bins * n_values
        return cls(table, n_values, symmetric, n_parts)

    @property
    def n_cells(self) -> int:
        return int(self.table[-1, START] + (self.table[-1, LAST] + 1) * self.n_values)

    @property
    def n_levels(self) -> int:
        return int(self.table[0, LAST] + 1)

    @property
    def n_energy_cells(self) -> int:
        return self.n_levels * self.n_values

    def level_of(self, costs: Array) -> Array:
        energy = self.table[0]
        return np.clip((costs + energy[OFFSET]) >> energy[SHIFT], 0, energy[LAST])

    def split(self, cells: Array) -> list[Array]:
        """Return a view per variable, of shape ``(n_bins, n_values, ...)``."""
        return [
            cells[start : start + (last + 1) * self.n_values].reshape(
                last + 1, self.n_values, *cells.shape[1:]
            )
            for last, start in self.table[:, [LAST, START]].tolist()
        ]

    def fold(self, tallies: Array) -> Array:
        """Under a symmetry, add each cell's mirror image to it."""
        if not self.symmetric:
            return tallies
        levels = tallies[: self.n_energy_cells]
        parts = [levels + levels[::-1]]
        if len(tallies) > self.n_energy_cells:
            guides = [part[:, 0] for part in self.split(tallies)[1:]]
            for low, high in zip(guides[::2], guides[1::2], strict=True):
                parts += [low + high] * 2
        return np.concatenate(parts)


def leads_up(index: int) -> bool:
    """Say whether the guide with this number among the variables leads to the high end."""
    return index > 0 and index % 2 == 0
