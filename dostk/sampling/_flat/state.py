"""The state of an adaptive run, which is also its checkpoint, and what can be read from it."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from dostk._density.log_arrays import log_sum, quantile
from dostk._io.schema import stored
from dostk._simd.arrays import LANES, Array
from dostk.sampling._flat.histogram import Histogram, updated_histogram
from dostk.sampling._flat.known import KnownStates, listed_cells
from dostk.sampling._flat.reweighting import (
    Estimate,
    Pool,
    count_trips,
    estimate_from,
    pooled,
    reweight,
)
from dostk.sampling._flat.windows import WALL_SLOPE, join_roughly
from dostk.sampling._lanes.block import Block, Tables
from dostk.sampling._lanes.variables import CollectiveVariables
from dostk.sampling._model import Model
from dostk.sampling._schedule import rank_levels
from dostk.sampling._tolerance import Checks

# The first round has no bias. It is long enough to give the bulk error bars, whatever follows.
UNBIASED_SWEEPS, LONGEST_UNBIASED = 96, 1024


@stored(
    "AdaptiveState",
    "variables wanted blocks histogram bias outside approximate round_end round_length",
    "n_partial_sweeps frozen_at next_review phase checks fallback",
    "known searched_at n_searched_cells pool paid_for",
)
@dataclass(eq=False)
class AdaptiveState:
    """The walkers, the bias that they follow, and the schedule's place."""

    variables: CollectiveVariables
    wanted: Array  # (n_levels, n_values): a rectangle
    blocks: list[Block]
    histogram: Histogram
    bias: Array
    outside: Array  # (n_windows, n_cells): distances from the windows, all 0 while learning
    approximate: bool
    known: Any  # KnownStates; None in a checkpoint of format version 1
    round_end: int  # this and the next four count partial sweeps
    round_length: int  # of the last round of learning
    n_partial_sweeps: int = 0
    frozen_at: int = 0  # when the tallies were last cleared
    next_review: int = 0
    phase: str = "learning"  # or "settling" into windows, or "measuring"
    checks: Checks = field(default_factory=Checks)  # at the ends of rounds of measuring
    fallback: Estimate | None = None  # from the longest stretch under an earlier bias
    pool: Pool | None = None  # from all stretches under earlier biases
    searched_at: int = 0
    n_searched_cells: int = 0  # how many had been found by then
    paid_for: int = 0  # where the last budget ended; with windows, a little beyond this state

    @classmethod
    def start(
        cls,
        model: Model,
        wanted: Array,
        n_blocks: int,
        n_windows: int,
        rng: np.random.Generator,
    ) -> "AdaptiveState":
        variables = model.variables
        first_round = max(32, 2 * len(model.sweep))
        return cls(
            variables=variables,
            wanted=wanted.reshape(-1, variables.n_values),
            blocks=[Block.start(model, n_windows, rng) for _ in range(n_blocks)],
            histogram=Histogram.blank(variables.n_cells),
            bias=np.zeros(variables.n_cells, np.float32),
            outside=np.zeros((n_windows, variables.n_cells), np.int32),
            approximate=model.steering.can_approximate,
            known=KnownStates.none(model),
            round_end=max(first_round, min(UNBIASED_SWEEPS * len(model.sweep), LONGEST_UNBIASED)),
            round_length=first_round,
        )

    @property
    def n_lanes(self) -> int:
        return LANES * len(self.blocks)

    @property
    def n_walkers(self) -> int:
        return self.n_lanes * len(self.outside)

    @property
    def found_before(self) -> Array:
        """Mark the energy's cells that were found under earlier biases."""
        return self.histogram.log_density[: self.variables.n_energy_cells] > -np.inf

    @property
    def found(self) -> Array:
        """Mark those too that have been found under this one."""
        n_energy_cells = self.variables.n_energy_cells
        visits = np.sum(
            [block.visits[:, :n_energy_cells].sum(axis=(0, 2)) for block in self.blocks], 0
        )
        return self.found_before | (self.variables.fold(visits) > 0)

    def ranks(self) -> Array:
        return rank_levels(self.wanted.max(axis=1))

    def judged(self, found: Array) -> Array:
        """Mark the cells that must converge: the wanted ones found, or else the nearest found."""
        if self.wanted.all():
            return found
        n_levels, values = len(self.wanted), self.wanted.max(axis=0)
        ranks = (self.ranks()[:, None] + 3 * n_levels * rank_levels(values) * ~values).ravel()
        worst = max(ranks[found].min(initial=ranks.max()), n_levels)
        return np.asarray(found & (ranks <= worst))

    def estimate(self, detailed: bool = False) -> Estimate:
        length = self.n_partial_sweeps - self.frozen_at
        return estimate_from(
            self.blocks, self.variables, self.bias, self._windows(), length, detailed
        )

    def updated_pool(self) -> Pool | None:
        """Return the pool with the present tallies taken in."""
        if self.phase == "settling":
            return self.pool
        log_probabilities = reweight(self.blocks, self.variables, self.bias, self._windows())[0]
        return pooled(self.pool, log_probabilities, count_trips(self.blocks, self.variables))

    def _windows(self) -> Array:
        return self.outside[:1] if self.phase == "learning" else self.outside

    def learn_of(self, model: Model, states: Array) -> None:
        """Add to the known states, whatever their cells."""
        new = KnownStates.of(model, states, self.approximate)
        self.known = self.known.joined(new, np.zeros(self.variables.n_energy_cells), 2**62)

    def updated_histogram(self) -> Histogram:
        """Return the histogram with the present tallies taken in."""
        visits = np.sum([block.visits.sum(axis=2, keepdims=True) for block in self.blocks], axis=0)
        moves = np.sum([block.moves for block in self.blocks], axis=0)
        joined = visits.sum(axis=(0, 2))
        if self.outside.any():
            joined, moves = join_roughly(visits, moves, self.outside)
        return updated_histogram(self.histogram, self.variables, self.bias, joined, moves)

    def tables(self, model: Model) -> Tables:
        variables = self.variables
        density = variables.split(self.histogram.log_density)[0]
        energy, value = np.indices(density.shape)
        # Without a bias, walkers never leave the bulk, and every visit is a round trip.
        landmarks = np.full(density.shape, 0 if self.found_before.any() else 15, np.int32)
        if self.found_before.any():
            for shift, other_axis, position in ((0, 1, energy), (2, 0, value)):
                median = quantile(log_sum(density, axis=other_axis), 0.5)
                landmarks |= ((position <= median) + 2 * (position >= median)) << shift
        ranks = self.ranks()[energy]
        if variables.symmetric:
            ranks = np.minimum(ranks, ranks[::-1])
        bias = variables.split(self.bias)[0]
        walled = (self.bias - WALL_SLOPE * self.outside).astype(np.float32)
        return Tables(
            variables=variables,
            approximate=self.approximate,
            bias=walled,
            landmarks=landmarks.ravel(),
            ranks=ranks.astype(np.int32).ravel(),
            keep_weights=np.exp(bias.min(axis=1, keepdims=True) - bias).ravel(),
            jumps=self.known.jumps(listed_cells(density.ravel(), model), walled, self.approximate),
            frozen=self.phase != "learning",
        )
