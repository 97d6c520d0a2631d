"""The state of an adaptive run, which is also its checkpoint, and what can be read from it."""

import math
from dataclasses import dataclass

import numpy as np

from dostk._core.archive import archived
from dostk._core.simd import LANES, Array
from dostk.dos._compass import Compasses, make_compasses
from dostk.dos._estimate import Estimate, measure
from dostk.dos._problem import Problem
from dostk.dos._survey import Survey, log_sum, quantile, updated
from dostk.dos._walkers import Block, Tables
from dostk.dos._windows import WALL_SLOPE, join, overlap_visits


@archived("AdaptiveState")
@dataclass(eq=False)
class AdaptiveState:
    """The walkers, the weights that they follow, and the schedule's place."""

    compasses: Compasses
    wanted: Array  # (n_energies, n_values): a rectangle
    blocks: list[Block]
    survey: Survey
    log_weights: Array
    outside: Array  # (n_windows, n_cells): distances from the windows, all 0 while learning
    narrow: bool
    round_end: int  # this and the next four count bursts
    round_length: int  # of the last round of learning
    n_bursts: int = 0
    frozen_at: int = 0  # when the tallies were last cleared
    next_review: int = 0
    phase: str = "learning"  # or "settling" into windows, or "measuring"
    error: float = math.inf  # the largest standard error, at the end of a round of measuring
    least_earlier_error: float = math.inf
    fallback: Estimate | None = None  # from the longest stretch under earlier weights

    @classmethod
    def start(
        cls,
        problem: Problem,
        wanted: Array,
        n_blocks: int,
        n_windows: int,
        rng: np.random.Generator,
    ) -> "AdaptiveState":
        compasses = make_compasses(problem)
        first_round = max(32, 2 * len(problem.bursts))
        return cls(
            compasses=compasses,
            wanted=wanted.reshape(-1, problem.n_values),
            blocks=[Block.start(problem, compasses, n_windows, rng) for _ in range(n_blocks)],
            survey=Survey.blank(compasses.n_cells),
            log_weights=np.zeros(compasses.n_cells, np.float32),
            outside=np.zeros((n_windows, compasses.n_cells), np.int32),
            narrow=problem.can_be_narrow,
            round_end=first_round,
            round_length=first_round,
        )

    @property
    def n_lanes(self) -> int:
        return LANES * len(self.blocks)

    @property
    def n_walkers(self) -> int:
        return self.n_lanes * len(self.outside)

    @property
    def found(self) -> Array:
        """Mark the cells of the first compass that the survey knows of."""
        return self.survey.log_density[: self.compasses.n_levels] > -np.inf

    def ranks(self) -> Array:
        """Order the energies: the wanted ones from the lowest up, then the rest by nearness."""
        return _rank(self.wanted.max(axis=1))

    def judged(self, found: Array) -> Array:
        """Mark the cells that must converge: the wanted ones found, or else the nearest found."""
        if self.wanted.all():
            return found
        n_energies, values = len(self.wanted), self.wanted.max(axis=0)
        ranks = (self.ranks()[:, None] + 3 * n_energies * _rank(values) * ~values).ravel()
        worst = max(ranks[found].min(initial=ranks.max()), n_energies)
        return np.asarray(found & (ranks <= worst))

    def estimate(self) -> Estimate:
        windows = self.outside[:1] if self.phase == "learning" else self.outside
        length = self.n_bursts - self.frozen_at
        return measure(self.blocks, self.compasses, self.log_weights, windows, length)

    def surveyed(self) -> Survey:
        """Return the survey with the present tallies taken in."""
        visits = np.sum([block.visits.sum(axis=2, keepdims=True) for block in self.blocks], axis=0)
        moves = np.sum([block.moves for block in self.blocks], axis=0)
        joined = total = visits.sum(axis=(0, 2))
        if self.outside.any():
            joined = join(visits, self.outside, overlap_visits(visits, self.outside) + 1)[:, 0]
            joined *= total.sum() / max(joined.sum(), 1e-300)
            moves = moves / (total + 1e-300) * joined
        return updated(self.survey, self.compasses, self.log_weights, joined, moves)

    def tables(self) -> Tables:
        compasses = self.compasses
        density = compasses.split(self.survey.log_density)[0]
        energy, value = np.indices(density.shape)
        landmarks = np.zeros(density.shape, np.int32)
        if self.found.any():
            for shift, other_axis, position in ((0, 1, energy), (2, 0, value)):
                median = quantile(log_sum(density, axis=other_axis), 0.5)
                landmarks |= ((position <= median) + 2 * (position >= median)) << shift
        ranks = self.ranks()[energy]
        if compasses.symmetric:
            ranks = np.minimum(ranks, ranks[::-1])
        weights = compasses.split(self.log_weights)[0]
        return Tables(
            compasses=compasses.for_kernel(self.narrow),
            narrow=self.narrow,
            log_weights=(self.log_weights - WALL_SLOPE * self.outside).astype(np.float32),
            landmarks=landmarks.ravel(),
            ranks=ranks.astype(np.int32).ravel(),
            keep_weights=np.exp(weights.min(axis=1, keepdims=True) - weights).ravel(),
        )


def _rank(wanted: Array) -> Array:
    places = np.arange(len(wanted))
    low, high = places[wanted][[0, -1]]
    distance = np.maximum(low - places, places - high)
    return np.where(wanted, places, len(places) + 2 * distance + (places > high))
