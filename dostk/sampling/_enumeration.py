"""Visiting every state, in chunks, and finding the n-th state of a bin again."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import numpy as np

from dostk._density.binning import Binning
from dostk._density.observables import Observables
from dostk._density.thermodynamics import Spectrum
from dostk._runtime.parallel import Threads
from dostk._simd.arrays import Array
from dostk.sampling._budget import Budget
from dostk.sampling._drawing import Order, Show, Source
from dostk.sampling._observing import Observer

MAX_PARTS, MAX_PARTS_WITH_LINES = 256, 16
MAX_TABLE_ENTRIES = 2**18
# Lines narrow toward both ends of the spectrum, to this fraction of their distance from the end,
# and down to this fraction of the span. That keeps thermal averages to about nine digits.
LINE_WIDTH, FINEST = 1 / 2000, 1e-13
N_LINES = 2 * math.ceil(-math.log(FINEST) / LINE_WIDTH) + 3
MOST_SAMPLED = 2**14

T = TypeVar("T")


class Enumeration(ABC):
    """Chunks are dealt out to parts, whose histograms are kept so that a state can be found."""

    n_chunks: int
    n_bins: int
    budget: Budget

    @abstractmethod
    def visit(self, chunk: int) -> Array:
        """Return how many states of a chunk lie in each bin."""

    @abstractmethod
    def pick(self, chunk: int, bins: Array, ranks: Array) -> Array:
        """Return the states of a chunk that have these ranks within these bins."""

    def totals(self, table: Array) -> Array:
        return table.sum(axis=0)

    def count(self) -> Array:
        """Return the histogram of each part, of shape (n_parts, n_bins)."""
        table = self._blank_table(MAX_PARTS)

        def add(part: int, chunk: int) -> None:
            table[part] += self.visit(chunk)

        self._go_through(add, range(len(table)), len(table), "counting")
        return table

    def draw(self, table: Array, bins: Array, rng: np.random.Generator) -> Array:
        """Return one uniformly drawn state for each entry of ``bins``."""
        return self.find(table, bins, rng.integers(self.totals(table)[bins]))

    def find(self, table: Array, bins: Array, ranks: Array) -> Array:
        ends, found = table.cumsum(axis=0), []
        parts = np.array(
            [np.searchsorted(ends[:, b], r, "right") for b, r in zip(bins, ranks, strict=True)]
        )
        ranks = ranks - (ends - table)[parts, bins]
        left = {part: np.flatnonzero(parts == part) for part in np.unique(parts).tolist()}

        def search(part: int, chunk: int) -> bool:
            own = left[part]
            counts = self.visit(chunk)[bins[own]]
            if len(here := own[ranks[own] < counts]):
                found.append((here, self.pick(chunk, bins[here], ranks[here])))
            ranks[own] -= counts
            left[part] = own[ranks[own] >= 0]
            return not len(left[part])

        self._go_through(search, list(left), len(table), "drawing")
        places, states = map(np.concatenate, zip(*found, strict=True))
        return states[np.argsort(places)]

    def by_chunk(self, function: Callable[[int], T], note: str) -> list[T]:
        results: dict[int, T] = {}
        n_parts = min(self.n_chunks, MAX_PARTS)
        self._go_through(
            lambda _, k: results.update({k: function(k)}), range(n_parts), n_parts, note
        )
        return [results[chunk] for chunk in range(self.n_chunks)]

    def _blank_table(self, most_parts: int) -> Array:
        n_parts = min(self.n_chunks, most_parts, max(MAX_TABLE_ENTRIES // self.n_bins, 2))
        return np.zeros((n_parts, self.n_bins), np.int64)

    def _go_through(
        self,
        step: Callable[[int, int], bool | None],
        parts: range | list[int],
        n_parts: int,
        note: str,
    ) -> None:
        """Call ``step(part, chunk)`` on each part's chunks in order, until it returns True."""
        budget, n_done = self.budget, 0

        def go_through_part(part: int) -> None:
            nonlocal n_done
            for chunk in range(part, self.n_chunks, n_parts):
                if chunk and not budget.seconds_left:
                    raise ValueError(
                        "max_time ended before all states were listed, and a part of them tells "
                        "nothing. Raise it, or sample."
                    )
                if threads.stop.is_set() or step(part, chunk):
                    return
                n_done += 1
                progress.update(n_done / self.n_chunks, note)

        with Threads(budget.n_jobs, len(parts)) as threads, budget.progress() as progress:
            threads.map(go_through_part, parts)


class Listed(NamedTuple):
    table: Array  # the counts by part and bin
    lines: Spectrum
    observables: Observables | None


class EnergyEnumeration(Enumeration):
    """Of real energies. Its last bin takes what lies in none of the ``binning``'s."""

    rounding = 0.0  # how far its energies may be off

    @abstractmethod
    def energies(self, chunk: int) -> Array: ...

    @abstractmethod
    def states(self, chunk: int, places: Array) -> Array:
        """Return the states at these places among a chunk's energies."""

    def use(self, binning: Binning) -> None:
        self.binning, self.n_bins = binning, len(binning.energies) + 1

    def bins_of(self, chunk: int, energies: Array) -> Array:
        return self.binning.bin_of(energies) % self.n_bins

    def visit(self, chunk: int) -> Array:
        return np.bincount(self.bins_of(chunk, self.energies(chunk)), minlength=self.n_bins)

    def pick(self, chunk: int, bins: Array, ranks: Array) -> Array:
        return self.states(chunk, places_of(self.bins_of(chunk, self.energies(chunk)), bins, ranks))

    def survey(self) -> tuple[Array, Array]:
        """Return the lowest and the highest state, and a sample of energies that has theirs."""
        each = max(MOST_SAMPLED // self.n_chunks, 1)

        def read(chunk: int) -> tuple[Array, Array, Array]:
            energies = self.energies(chunk)
            places = np.array([energies.argmin(), energies.argmax()])
            return places, energies[places], energies[:: len(energies) // each | 1].copy()

        *columns, samples = zip(*self.by_chunk(read, "finding the range"), strict=True)
        places, ends = map(np.array, columns)
        chunks = enumerate([int(ends[:, 0].argmin()), int(ends[:, 1].argmax())])
        extremes = [self.states(chunk, places[chunk, [side]]) for side, chunk in chunks]
        return np.concatenate(extremes), np.concatenate([ends.ravel(), *samples])

    def count_with_lines(self, seen: Array, observer: Observer | None = None) -> Listed:
        """Count the bins, and also narrow lines with the moments of their energies."""
        low, span, table = seen.min(), np.ptp(seen) or 1.0, self._blank_table(MAX_PARTS_WITH_LINES)
        sums = np.zeros((len(table), 3 + 2 * len(observer.names if observer else ()), N_LINES))

        def tally(part: int, chunk: int) -> None:
            energies = self.energies(chunk)
            np.add.at(table[part], self.bins_of(chunk, energies), 1)
            heights = np.clip((energies - low) / span, 0, 1)
            middles = np.rint(np.log((heights + FINEST) / (1 - heights + FINEST)) / LINE_WIDTH)
            # Sums about a line's own middle lose no digits of its variance.
            offsets, lines = heights - _height(middles), middles.astype(np.intp) + N_LINES // 2
            rows = [np.ones(len(lines)), offsets, offsets * offsets]
            if observer is not None:
                values = observer.measure(self.states(chunk, np.arange(len(lines))))
                rows += [*values, *(values * offsets)]
            for total, row in zip(sums[part], rows, strict=True):
                np.add.at(total, lines, row)

        self._go_through(tally, range(len(table)), len(table), "counting")
        lines = np.flatnonzero(sums[:, 0].any(axis=0))
        counts, *totals = sums[..., lines].sum(axis=0)
        offsets, squares, *means = totals / counts
        variances = np.where(squares - offsets**2 > 1e-8 * squares + 1e-30, squares - offsets**2, 0)
        energies, none = low + span * (_height(lines - N_LINES // 2) + offsets), 0 * counts
        spectrum = Spectrum(
            energies,
            np.log(counts),
            none,
            none[:, None],
            span**2 * variances,
            rounding=self.rounding,
        )
        if observer is None or not observer.names:
            return Listed(table, spectrum, None)
        plain, tilted = np.split(np.array(means), 2)
        slopes = (tilted - plain * offsets) / np.where(variances, variances, np.inf) / span
        observables = Observables(observer.names, plain, slopes, 0 * plain[..., None], 0 * plain)
        return Listed(table, spectrum, observables)


def _height(lines: Array) -> Array:
    return (1 + 2 * FINEST) / (1 + np.exp(-LINE_WIDTH * lines)) - FINEST


def places_of(listing: Array, bins: Array, ranks: Array) -> Array:
    """Return the flat places at which a listing of bins has these ranks within these."""
    places = np.empty(len(ranks), np.int64)
    for each in np.unique(bins):
        places[bins == each] = np.flatnonzero(listing == each)[ranks[bins == each]]
    return places


class Ranks(Source):
    """States to draw, by their ranks. Without a ``table`` from the fit, it counts first."""

    def __init__(
        self, enumeration: Enumeration, table: Array | None, order: Order, rng: np.random.Generator
    ) -> None:
        self.enumeration, self.table, self.rng, self.n = enumeration, table, rng, order.n
        self.counts, self.budget = order.by_bin(), enumeration.budget._replace(verbose=False)

    def advance(self, most: int, show: Show) -> int:
        bins = np.repeat(np.flatnonzero(self.counts), self.n)
        table = self.enumeration.count() if self.table is None else self.table
        states = self.enumeration.draw(table, bins, self.rng)
        show(bins, states, np.ones(len(bins)), np.arange(len(bins)) % self.n)
        return 1
