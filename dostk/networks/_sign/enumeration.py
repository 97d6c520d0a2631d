"""Visiting every network, in chunks, and finding the n-th network of a level again."""

import numpy as np

from dostk._runtime.parallel import Threads
from dostk._runtime.progress import Progress
from dostk._simd.arrays import LANES, Array
from dostk._simd.dispatch import load_kernels
from dostk.networks._sign.model import SignModel

kernels = load_kernels("networks._sign._kernels")

LANE_BITS = 4
ROW_UPDATES_PER_CHUNK = 2**22
MAX_PARTS = 256
MAX_TABLE_ENTRIES = 2**18


class Enumeration:
    """Splits the weights, in order, into Gray-code bits, chunk bits and lane bits.

    Where negating the output weights mirrors the energy, the last weight stays +1. Chunks are
    gathered in parts, whose histograms are kept so that a network can be found again.
    """

    def __init__(self, model: SignModel) -> None:
        self.model = model
        n_free = model.network.n_weights - model.symmetric
        self.lane_bits = min(LANE_BITS, n_free)
        most = (ROW_UPDATES_PER_CHUNK // (model.n_rows + LANES)).bit_length()
        self.gray_bits = min(n_free - self.lane_bits, most)
        self.chunk_bits = n_free - self.lane_bits - self.gray_bits

    def count(self, threads: Threads, progress: Progress) -> Array:
        """Return the histogram of each part, of shape (n_parts, n_rows + 1)."""
        n_levels = self.model.n_rows + 1
        n_parts = min(2**self.chunk_bits, MAX_PARTS, max(MAX_TABLE_ENTRIES // n_levels, 2))
        table = np.zeros((n_parts, n_levels), np.int64)
        done = [0] * n_parts

        def count_part(part: int) -> None:
            for chunk in self._chunks(part, n_parts):
                if threads.stop.is_set():
                    return
                table[part] += self._visit(chunk)
                done[part] += 1
                progress.update(sum(done) / 2**self.chunk_bits)

        threads.map(count_part, range(n_parts))
        return table

    def totals(self, table: Array) -> Array:
        counts: Array = table.sum(axis=0)
        return counts + counts[::-1] if self.model.symmetric else counts

    def draw(
        self, table: Array, energies: Array, rng: np.random.Generator, threads: Threads
    ) -> Array:
        """Return one uniformly drawn network for each entry of ``energies``."""
        ranks = rng.integers(self.totals(table)[energies])
        visited = table.sum(axis=0)[energies]
        mirrored = ranks >= visited
        ranks -= visited * mirrored
        energies = np.where(mirrored, self.model.n_rows - energies, energies)
        ends = table.cumsum(axis=0)
        parts = np.array(
            [np.searchsorted(ends[:, e], r, "right") for e, r in zip(energies, ranks, strict=True)]
        )
        ranks -= (ends - table)[parts, energies]
        networks = np.empty((len(ranks), self.model.network.n_weights), np.int8)

        def search_part(part: int) -> None:
            left = np.flatnonzero(parts == part)
            for chunk in self._chunks(part, len(table)):
                if threads.stop.is_set() or not len(left):
                    return
                counts = self._visit(chunk)[energies[left]]
                here = ranks[left] < counts
                if here.any():
                    which = left[here]
                    networks[which] = self._pick(chunk, energies[which], ranks[which])
                ranks[left] -= counts
                left = left[~here]

        threads.map(search_part, np.unique(parts).tolist())
        networks[mirrored] = self.model.network.mirror(networks[mirrored])
        return networks

    def _chunks(self, part: int, n_parts: int) -> range:
        return range(part, 2**self.chunk_bits, n_parts)

    def _weights(self, steps: Array, chunk: int, lanes: Array) -> Array:
        high = chunk | (lanes % 2**self.lane_bits | 2**self.lane_bits) << self.chunk_bits
        codes = steps ^ (steps >> 1) | high << self.gray_bits
        bits = codes[:, None] >> np.arange(self.model.network.n_weights) & 1
        return np.asarray(2 * bits - 1, np.int8)

    def _visit(self, chunk: int, energies: Array | None = None) -> Array:
        weights = self._weights(np.zeros(LANES, np.int64), chunk, np.arange(LANES))
        counts = np.zeros(self.model.n_rows + 1, np.int64)
        walkers = self.model.walkers(weights.T.copy())
        kernels.enumerate_networks(walkers, self.gray_bits, counts, energies)
        return counts >> (LANE_BITS - self.lane_bits)  # tiny networks repeat across the lanes

    def _pick(self, chunk: int, energies: Array, ranks: Array) -> Array:
        listing = np.empty((2**self.gray_bits, LANES), np.int32)
        self._visit(chunk, listing)
        listing = listing[:, : 2**self.lane_bits]
        places = np.empty(len(ranks), np.int64)
        for energy in np.unique(energies):
            asked = energies == energy
            places[asked] = np.flatnonzero(listing == energy)[ranks[asked]]
        steps, lanes = np.divmod(places, listing.shape[1])
        return self._weights(steps, chunk, lanes)
