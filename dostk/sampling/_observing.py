"""Tallying other functions of the state than its energy, during a run.

Now and then the kernel copies its walkers into a *frame*. NumPy measures a batch of frames, and
adds the values up by the walkers' energies. The walk itself is the same with or without this.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from dostk._density.levels import Levels
from dostk._density.observables import N_MOMENTS, parts_observed
from dostk._density.state_sample import StateSample
from dostk._simd.arrays import LANES, Array
from dostk.sampling._space import Space

OBSERVING_FRACTION = 0.15  # of the walkers' time
MOST_FILM_SITES, MOST_FRAMES = 2**21, 512


class Seen(NamedTuple):
    """Flat arrays over frames and lanes."""

    cells: Array
    offsets: Array  # of the energy from the middle of its cell, in ``Levels.unit``
    values: Array  # (1 + n_observables, ...); the first row is 1


class Sighting(NamedTuple):
    """The frames of a film, with a row of ``states`` for each lane of each."""

    views: list[Seen]  # of the states, and of any mirror images
    states: Array
    costs: Array


class Observer(NamedTuple):
    names: tuple[str, ...]
    measure: Callable[[Array], Array]  # from rows of states to (n_observables, n_rows)
    cost: int  # of one state, as a Model's step_cost
    key: tuple[Array, ...]  # what tells these functions from others, for a checkpoint
    n_kept: int  # the size of a sample of the observed states, or 0
    values: Array  # that a site can have

    def blank(self, levels: Levels, n_replicas: int) -> Array:
        """Return sums by value, cell and replica. Two more columns weigh them by the offsets."""
        n_cells = levels.count * parts_observed(levels)
        return np.zeros((1 + len(self.names), n_cells, n_replicas + N_MOMENTS))

    def blank_sample(self, n_sites: int) -> StateSample | None:
        if not self.n_kept:
            return None
        return StateSample(self.pack(np.zeros((0, n_sites), np.int8)), np.zeros((0, 3)))

    def pack(self, states: Array) -> Array:
        return np.packbits(states > 0, axis=1) if len(self.values) == 2 else states

    def unpack(self, rows: Array, n_sites: int) -> Array:
        return self.values[np.unpackbits(rows, 1, n_sites)] if len(self.values) == 2 else rows

    def interval(self, space: Space, work: float) -> int:
        """Return how many stretches of this much work go by between two frames."""
        return math.ceil(self.cost * (1 + space.symmetric) / (OBSERVING_FRACTION * work))

    def watch(self, space: Space, frames: Array, costs: Array) -> Sighting:
        """Measure the frames of a film. Mirror images count too, on their own levels."""
        states, costs = frames.reshape(len(frames), -1).T, costs.ravel().astype(np.int64)
        views = [(states, costs)]
        if space.symmetric:
            views.append((space.mirror(states), (space.levels.count << space.levels.shift) - costs))
        return Sighting([self._see(space, *each) for each in views], states, costs)

    def add(
        self,
        sums: Array,
        sample: StateSample | None,
        seen: Sighting,
        replicas: Array,
        weights: Array,
    ) -> None:
        _add_up(sums, seen.views, replicas, weights)
        if sample is not None:
            chosen, rows = sample.admit(len(replicas), self.n_kept)
            sample.states[rows] = self.pack(seen.states[chosen])
            sample.records[rows] = np.column_stack([seen.costs, weights, replicas])[chosen]

    def _see(self, space: Space, states: Array, costs: Array) -> Seen:
        levels = space.levels
        shift = levels.shift - parts_observed(levels).bit_length() + 1
        # On so few values, np.clip and np.vstack would take as long as the measuring.
        costs = np.minimum(np.maximum(costs, 0), (levels.count << levels.shift) - 1)
        values = np.ones((1 + len(self.names), len(states)))
        values[1:] = self.measure(states)
        return Seen(costs >> shift, costs % (1 << shift) - (1 << shift >> 1), values)


def blank_film(n_sites: int, n_frames: int) -> tuple[Array, Array]:
    """Return room for the states and the costs. Only systems, with their bytes, are observed."""
    return np.empty((n_sites, n_frames, LANES), np.int8), np.empty((n_frames, LANES), np.int32)


def most_frames(n_sites: int) -> int:
    return min(max(MOST_FILM_SITES // (LANES * n_sites), 1), MOST_FRAMES)


def rungs_to_film(
    space: Space, first: int, count: int, interval: int, least: int = 1
) -> tuple[Array, int]:
    """Return which of so many rungs to film, and how far apart. An ``interval`` of 0 films none.

    However long the interval, each doubling of a pass gets the ``least`` frames.
    """
    apart = max(min(interval, 2 ** (first + count).bit_length() // (2 * least)), 1)
    rungs = np.flatnonzero((first + 1 + np.arange(count)) % apart == 0)
    return rungs[: most_frames(space.n_sites) * bool(interval)], apart


def _add_up(sums: Array, views: list[Seen], replicas: Array, weights: Array) -> None:
    """Add record by record, so that the sums do not depend on how a run is cut into calls."""
    cells, offsets, values = (np.stack(each, axis=-1) for each in zip(*views, strict=True))
    width = sums.shape[2]
    values = values * weights[:, None]
    places = (cells * width + replicas[:, None]).ravel()
    for table, row in zip(sums, values, strict=True):
        np.add.at(table.reshape(-1), places, row.ravel())
    if offsets.any():
        places = (cells * width + width - N_MOMENTS).ravel()
        for table, row in zip(sums, values * offsets, strict=True):
            np.add.at(table.reshape(-1), places, row.ravel())
        np.add.at(sums[0].reshape(-1), places + 1, (values[0] * offsets * offsets).ravel())
