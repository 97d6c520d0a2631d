"""What a schedule is: a function from a request to a measurement."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from dostk._density.diagnostics import Diagnostic
from dostk._density.floors import NO_FLOORS, Floors
from dostk._density.measurement import Measurement
from dostk._density.state_sample import StateSample
from dostk._runtime.running import fingerprint
from dostk._simd.arrays import Array, row_batches
from dostk.sampling._model import Model
from dostk.sampling._settings import Settings

MAX_WALKER_BYTES = 16 * 2**30
MOST_READ_BYTES = 2**19


class Request(NamedTuple):
    model: Model
    wanted: Array  # by level or, with a second axis, by level and value
    floors: Floors = NO_FLOORS
    known: Array | None = None  # states whose levels the run must reach
    init: Array | None = None  # those of them that the user gave
    # What was found in the problem beforehand that can hide levels. It says if a result shows that.
    hazards: "Callable[[Request, Measurement], Diagnostic | None] | None" = None

    @property
    def wanted_levels(self) -> Array:
        return self.wanted.reshape(len(self.wanted), -1).max(axis=1)

    def checkpoint_key(self, shape: tuple[object, ...], random_state: object) -> str:
        """``shape`` is whatever else the schedule's state depends on."""
        arrays, values = self.model.fingerprint()
        arrays += () if self.model.observer is None else self.model.observer.key
        floors = [floor for floor in self.floors if floor > -np.inf]
        shape = shape if self.init is None else (*shape, fingerprint(self.init))
        return fingerprint(*arrays, self.wanted, *values, *floors, shape, random_state)

    def readings(self, states: list[Array], samples: list[StateSample | None]) -> Array:
        """Return what the user's functions give on the states that a checkpoint holds."""
        model, observer, parts = self.model, self.model.observer, [np.zeros(0)]
        rows = np.concatenate([model.draw(np.random.default_rng(0), 1), *states])
        if observer is not None and observer.key:
            for sample in filter(None, samples):
                held = sample.states[: sample.n_offered]
                some = held[:: held.nbytes // MOST_READ_BYTES | 1]
                rows = np.concatenate([rows, observer.unpack(some, model.n_sites)])
            parts += [observer.measure(rows[some]).ravel() for some in row_batches(*rows.shape)]
        if model.is_users:
            parts += [model.energy(rows[some]) for some in row_batches(*rows.shape)]
        return np.concatenate(parts)

    @property
    def first_slice(self) -> int:
        """Some partial sweeps that are surely over in a moment."""
        return 2 * 10**4 // self.model.step_cost


Schedule = Callable[[Request, Settings], Measurement]


def rank_levels(wanted: Array) -> Array:
    """Order the levels: the wanted ones from the lowest up, then the rest by nearness."""
    places = np.arange(len(wanted))
    low, high = places[wanted][[0, -1]]
    distance = np.maximum(low - places, places - high)
    return np.where(wanted, places, len(places) + 2 * distance + (places > high))
