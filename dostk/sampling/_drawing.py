"""Drawing states after a fit. A method shows weighted states, and one loop picks among them."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from dostk._simd.arrays import Array
from dostk._validation.warning import warn
from dostk.exceptions import NotConvergedWarning
from dostk.sampling._annealing.reservoir import Reservoir
from dostk.sampling._budget import Budget
from dostk.sampling._settings import Settings

# By default, drawing gets this many times the steps of a fit that converged or did not, or else
# this much work.
BUDGET_IN_FITS = {True: 20, False: 2}
LEAST_WORK = 10**11
# States wait to be picked from until they fill this many bytes, and twice the room of the draws.
WAITING_BYTES = 2**25


class OutOfBudgetError(ValueError):
    """The walkers did not get as far as drawing."""


class Fit(NamedTuple):
    """What drawing needs to know of the fit."""

    settings: Settings
    n_steps: int
    converged: bool
    rarest: float = 0.0  # how deep the fit aimed, if it had a floor

    def allowance(self, step_cost: int) -> int:
        return max(BUDGET_IN_FITS[bool(self.converged)] * self.n_steps, LEAST_WORK // step_cost)


class Order(NamedTuple):
    """``n`` states of each of some bins."""

    bins: Array  # of each of the sampler's levels, or -1 if it is not wanted
    n: int
    # Each level's fraction of its bin. With them, about n related states of each bin will do.
    # Without, there is one bin, and its n states are independent.
    quotas: Array | None = None
    pack: Callable[[Array], Array] = np.asarray
    # If given, each level is a bin, and these are the independent states of each, n in all.
    counts: Array | None = None
    weigh: Callable[[Array, Array], Array] | None = None  # from bins and states, if not uniform

    @property
    def wanted(self) -> Array:
        return self.bins >= 0

    def by_bin(self) -> Array:
        if self.counts is not None:
            return self.counts
        return self.n * (np.bincount(self.bins[self.wanted]) > 0)


class Draws(NamedTuple):
    bins: Array
    states: Array
    origins: Array  # states of different origins are independent
    rough: bool = False  # whether the origins differ for good, so that more would not average out


# Takes cells, with -1 for any that is not wanted, and the states, weights and origins.
Show = Callable[[Array, Array, Array, Array], None]


class Source(ABC):
    """With their weights, the states that it shows are uniform within each *cell*."""

    counts: Array  # the draws wanted of each cell
    bins: Array | None = None  # of the cells, unless they are the bins
    n_steps = 0
    budget: Budget
    may_stop = True  # whether the states shown so far are a fair sample
    rough = False  # as for Draws
    is_done = False  # whether it has shown all that it means to, be those few

    @abstractmethod
    def advance(self, most: int, show: Show) -> int:
        """Do up to ``most`` units of work, and return how many were done."""


class _Picking:
    """A job that runs a source until every cell has been shown enough states."""

    def __init__(self, source: Source, order: Order, rng: np.random.Generator) -> None:
        self.state, self.counts, self.pack, self.rng = source, source.counts, order.pack, rng
        self.weigh = order.weigh
        self.mass, self.squares = np.zeros((2, len(self.counts)))
        self.reservoirs: dict[int, Reservoir] = {}
        self.waiting: list[tuple[Array, ...]] = []
        self.n_waiting = 0

    @property
    def n_shown(self) -> Array:
        """By cell, the equally heavy states that would be as good, up to the number wanted."""
        worth = self.mass**2 / np.maximum(self.squares, 1e-300)
        return np.minimum(worth + 1e-6 * (worth > 0), self.counts)

    @property
    def is_whole(self) -> bool:
        return self.state.is_done or bool(np.all(self.n_shown >= self.counts))

    def is_finished(self) -> bool:
        source = self.state
        return (source.may_stop and self.is_whole) or source.n_steps >= source.budget.max_steps

    def advance(self, most: int) -> int:
        return self.state.advance(most, self._take)

    def report(self) -> tuple[float, str]:
        return float(self.n_shown.sum() / max(self.counts.sum(), 1)), ""

    def _take(self, cells: Array, states: Array, weights: Array, origins: Array) -> None:
        rows = np.flatnonzero((cells >= 0) & (weights > 0) & (self.counts[cells] > 0))
        if not len(rows):
            return
        cells, packed, weights = cells[rows], self.pack(states[rows]), weights[rows]
        weights = weights * self.weigh(cells, states[rows]) if self.weigh else weights
        np.add.at(self.mass, cells, weights)
        np.add.at(self.squares, cells, weights**2)
        self.waiting.append((cells, packed, weights, origins[rows]))
        self.n_waiting += len(rows)
        if self.n_waiting > max(WAITING_BYTES // (packed[0].nbytes + 200), 2 * self.counts.sum()):
            self._pick(self.counts)

    def _pick(self, n_slots: Array) -> None:
        cells, states, weights, origins = map(np.concatenate, zip(*self.waiting, strict=True))
        order, self.waiting, self.n_waiting = np.argsort(cells, kind="stable"), [], 0
        for rows in np.split(order, np.flatnonzero(np.diff(cells[order])) + 1):
            if (cell := int(cells[rows[0]])) not in self.reservoirs:
                self.reservoirs[cell] = Reservoir.filled_with(states[0], n_slots[cell])
            self.reservoirs[cell].offer(states[rows], weights[rows], origins[rows], self.rng)

    def picked(self) -> list[tuple[Array, Array, Array]]:
        kept = np.maximum(self.n_shown.astype(int), 1)
        if self.waiting:
            self._pick(kept)
        return [
            (np.full(n := kept[cell], cell), each.states[:n], each.origins[:n])
            for cell, each in sorted(self.reservoirs.items())
        ]


def draw(source: Source, order: Order, rng: np.random.Generator) -> Draws:
    picking = _Picking(source, order, rng)
    source.budget.run(picking)
    parts, whole = picking.picked(), picking.is_whole
    n_drawn, n_bins = sum(len(part[0]) for part in parts), np.count_nonzero(order.by_bin())
    if not parts or not (whole or order.quotas is not None):
        raise OutOfBudgetError(
            f"Only {n_drawn} of {order.by_bin().sum()} were drawn within the budget, in "
            f"{source.n_steps:,} steps. Raise max_steps or max_time, ask for fewer, or choose "
            "levels that the fit measured well."
        )
    if not whole:
        warn(
            NotConvergedWarning,
            f"The budget ended after about {n_drawn / n_bins:.0f} of {order.n} networks per level. "
            "Raise max_steps or max_time.",
        )
    cells, states, origins = map(np.concatenate, zip(*parts, strict=True))
    rows = _in_unrelated_pairs(origins, rng) if order.quotas is None else slice(None)
    bins = cells if source.bins is None else source.bins[cells]
    return Draws(bins[rows], states[rows], origins[rows], source.rough)


def _in_unrelated_pairs(origins: Array, rng: np.random.Generator) -> Array:
    """Return a random order. Neighbours are compared as pairs, so they should not be relatives."""
    n, half = len(origins), math.ceil(len(origins) / 2)
    kin = np.unique(origins, return_inverse=True)[1]
    order = np.lexsort((rng.random(n), rng.permutation(n)[kin]))
    pairs = rng.permuted(rng.permutation(np.column_stack([order[: n // 2], order[half:]])), axis=1)
    return np.r_[pairs.ravel(), order[n // 2 : half]]
