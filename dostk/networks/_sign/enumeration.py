"""Enumerating sign networks."""

import numpy as np

from dostk._simd.arrays import LANES, Array
from dostk._simd.dispatch import load_kernels
from dostk.networks._sign.model import SignModel
from dostk.sampling._budget import Budget
from dostk.sampling._enumeration import Enumeration, places_of

kernels = load_kernels("networks._sign._kernels")

LANE_BITS = 4
ROW_UPDATES_PER_CHUNK = 2**22


class SignEnumeration(Enumeration):
    """Splits the weights, in order, into Gray-code bits, chunk bits and lane bits.

    Where negating the output weights mirrors the energy, the last weight stays +1.
    """

    def __init__(
        self, model: SignModel, budget: Budget, chunk_work: int = ROW_UPDATES_PER_CHUNK
    ) -> None:
        self.model, self.budget, self.n_bins = model, budget, model.n_rows + 1
        n_free = model.n_sites - model.symmetric
        self.lane_bits = min(LANE_BITS, n_free)
        most = (chunk_work // (model.n_rows + LANES)).bit_length()
        self.gray_bits = min(n_free - self.lane_bits, most)
        self.chunk_bits = n_free - self.lane_bits - self.gray_bits
        self.n_chunks = 2**self.chunk_bits

    def totals(self, table: Array) -> Array:
        counts: Array = table.sum(axis=0)
        return counts + counts[::-1] if self.model.symmetric else counts

    def find(self, table: Array, levels: Array, ranks: Array) -> Array:
        visited = table.sum(axis=0)[levels]
        mirrored = ranks >= visited
        levels = np.where(mirrored, self.model.n_rows - levels, levels)
        networks = super().find(table, levels, ranks - visited * mirrored)
        networks[mirrored] = self.model.mirror(networks[mirrored])
        return networks

    def visit(self, chunk: int, listing: Array | None = None) -> Array:
        weights = self._weights(np.zeros(LANES, np.int64), chunk, np.arange(LANES))
        counts = np.zeros(self.n_bins, np.int64)
        walkers = self.model.walkers(weights.T.copy())
        kernels.enumerate_networks(walkers, self.gray_bits, counts, listing)
        return counts >> (LANE_BITS - self.lane_bits)  # tiny networks repeat across the lanes

    def pick(self, chunk: int, levels: Array, ranks: Array) -> Array:
        listing = np.empty((2**self.gray_bits, LANES), np.int32)
        self.visit(chunk, listing)
        places = places_of(listing[:, : 2**self.lane_bits], levels, ranks)
        steps, lanes = np.divmod(places, 2**self.lane_bits)
        return self._weights(steps, chunk, lanes)

    def _weights(self, steps: Array, chunk: int, lanes: Array) -> Array:
        high = chunk | (lanes % 2**self.lane_bits | 2**self.lane_bits) << self.chunk_bits
        codes = steps ^ (steps >> 1) | high << self.gray_bits
        bits = codes[:, None] >> np.arange(self.model.n_sites) & 1
        return np.asarray(2 * bits - 1, np.int8)
