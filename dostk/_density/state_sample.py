"""A uniform sample of the states that a run has observed, by Vitter's reservoir method."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from dostk._io.schema import stored
from dostk._simd.arrays import Array
from dostk._simd.streams import GOLDEN_GAMMA, split_mix


@stored("StateSample", "states records n_offered")
@dataclass(eq=False)
class StateSample:
    """The arrays grow as they fill, so only their first ``n_offered`` rows count."""

    states: Array  # as an Observer packs them
    records: Array  # rows of a state's cost, weight and replica
    n_offered: int = 0

    @classmethod
    def joined(cls, samples: list[Self], n_replicas: int) -> Self:
        """Each sample has ``n_replicas`` of its own. The result has no spare rows."""
        states = np.concatenate([each.states[: each.n_offered] for each in samples])
        records = [
            each.records[: each.n_offered] + np.array([0, 0, number * n_replicas])
            for number, each in enumerate(samples)
        ]
        return cls(states, np.concatenate(records), len(states))

    def admit(self, count: int, capacity: int) -> tuple[Array, Array]:
        """Return which of the next states to keep, and the rows that they take."""
        numbers = np.arange(self.n_offered + 1, self.n_offered + count + 1, dtype=np.uint64)
        rows = np.where(
            numbers > capacity, split_mix(numbers * GOLDEN_GAMMA) % numbers, numbers - 1
        )
        self.n_offered += count
        if len(self.states) < min(self.n_offered, capacity):
            more = (0, min(2 * self.n_offered, capacity) - len(self.states)), (0, 0)
            self.states, self.records = np.pad(self.states, more), np.pad(self.records, more)
        chosen = np.flatnonzero(rows < capacity)[::-1]
        rows, latest = np.unique(rows[chosen], return_index=True)
        return chosen[latest], rows.astype(np.intp)
