"""Visiting every network, in chunks, and finding the n-th network of a level again."""

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np

from dostk._runtime.parallel import Threads
from dostk._runtime.progress import Progress
from dostk._simd.arrays import Array

MAX_PARTS = 256
MAX_TABLE_ENTRIES = 2**18


class Enumeration(ABC):
    """Chunks are gathered in parts, whose histograms are kept so that a network can be found."""

    n_chunks: int
    n_levels: int
    n_weights: int

    @abstractmethod
    def visit(self, chunk: int) -> Array:
        """Return how many networks of a chunk lie on each level."""

    @abstractmethod
    def pick(self, chunk: int, levels: Array, ranks: Array) -> Array:
        """Return the networks of a chunk that have these ranks within these levels."""

    def totals(self, table: Array) -> Array:
        return table.sum(axis=0)

    def count(self, threads: Threads, progress: Progress) -> Array:
        """Return the histogram of each part, of shape (n_parts, n_levels)."""
        n_parts = min(self.n_chunks, MAX_PARTS, max(MAX_TABLE_ENTRIES // self.n_levels, 2))
        return np.array(self.gather(self.visit, np.add, n_parts, threads, progress))

    def gather(
        self,
        visit: Callable[[int], Array],
        join: Callable[[Array, Array], Array],
        n_parts: int,
        threads: Threads,
        progress: Progress,
    ) -> list[Array]:
        """Return what ``join`` makes of the visits to each part's chunks."""
        done = [1] * n_parts

        def gather_part(part: int) -> Array:
            result = visit(part)
            for chunk in range(part + n_parts, self.n_chunks, n_parts):
                if threads.stop.is_set():
                    break
                result = join(result, visit(chunk))
                done[part] += 1
                progress.update(sum(done) / self.n_chunks)
            return result

        return threads.map(gather_part, range(n_parts))

    def draw(
        self, table: Array, levels: Array, rng: np.random.Generator, threads: Threads
    ) -> Array:
        """Return one uniformly drawn network for each entry of ``levels``."""
        return self.find(table, levels, rng.integers(self.totals(table)[levels]), threads)

    def find(self, table: Array, levels: Array, ranks: Array, threads: Threads) -> Array:
        ends = table.cumsum(axis=0)
        parts = np.array(
            [np.searchsorted(ends[:, e], r, "right") for e, r in zip(levels, ranks, strict=True)]
        )
        ranks = ranks - (ends - table)[parts, levels]
        networks = np.empty((len(ranks), self.n_weights), np.int8)

        def search_part(part: int) -> None:
            left = np.flatnonzero(parts == part)
            for chunk in range(part, self.n_chunks, len(table)):
                if threads.stop.is_set() or not len(left):
                    return
                counts = self.visit(chunk)[levels[left]]
                here = ranks[left] < counts
                if here.any():
                    which = left[here]
                    networks[which] = self.pick(chunk, levels[which], ranks[which])
                ranks[left] -= counts
                left = left[~here]

        threads.map(search_part, np.unique(parts).tolist())
        return networks


def places_of(listing: Array, levels: Array, ranks: Array) -> tuple[Array, Array]:
    """Return the steps and lanes at which a listing of levels has these ranks within these."""
    places = np.empty(len(ranks), np.int64)
    for level in np.unique(levels):
        asked = levels == level
        places[asked] = np.flatnonzero(listing == level)[ranks[asked]]
    return np.divmod(places, listing.shape[1])
