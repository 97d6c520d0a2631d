"""What a schedule hands over when it stops, converged or not.

A *cell* is a level together with a value of the second axis, such as the test errors. Without a
second axis, each level is one cell. Masks of cells have these names throughout dostk:

wanted
    The user asked for them.
found
    The sampler has visited them.
proven
    A state in them is known, whether or not the sampler got there.
measured
    They were found, and do not lie beyond a floor.
judged
    They must reach ``tol``: those wanted and measured or, if there are none, the nearest.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from dostk._density.diagnostics import Diagnostic
from dostk._density.floors import NO_FLOORS, Floors
from dostk._density.state_sample import StateSample
from dostk._simd.arrays import Array

N_BEST_STATES = 63


@dataclass(frozen=True, eq=False)
class Measurement:
    """A *replica* is one of the independent parts of a run, whose scatter gives the errors."""

    # These three have the shape (n_levels, n_values).
    log_probability: Array  # -inf where nothing was found
    se: Array
    measured: Array
    se_by_level: Array  # of the sums over the second axis
    best_states: Array  # (N_BEST_STATES, n_sites), from the lowest wanted level that was found
    n_steps: int
    n_round_trips: int
    resumed_from_step: int
    diagnostics: tuple[Diagnostic, ...] = ()
    floors: Floors = NO_FLOORS  # those that applied

    # Each replica's part in the error of each level and cell. Their squares sum to its variance.
    deviations: Array | None = None
    cell_deviations: Array | None = None
    parts: Array | None = None  # (n_levels, n_parts, 2 + n_replicas): two moments, and the visits
    observed: Array | None = None  # the sums of an Observer
    sample: StateSample | None = None  # of the states that it observed
    lagging: bool = False  # whether the states that it saw were not typical of their levels
    errs_low: bool = False  # whether a level without an error bar is probably too low
    n_seen: Array | None = None  # by level: the distinct states that were met, or fewer
    extremes: Array | None = None  # among these are the lowest and the highest state seen
    # Not None if the levels proved too few or off the grid: the energies seen off the grid.
    strays: Array | None = None
    memory: object = None  # what the schedule needs in order to draw states later

    @property
    def log_probability_by_level(self) -> Array:
        return np.logaddexp.reduce(self.log_probability, axis=1)

    @property
    def measured_levels(self) -> Array:
        return self.measured.max(axis=1)

    def with_diagnostics(self, *more: Diagnostic) -> Self:
        return replace(self, diagnostics=(*self.diagnostics, *more))
