"""From weighted visits at all temperatures to the probability of each level.

A record at beta with the log weight w gives exp(w + U) as an unbiased estimate of its own level's
probability, and 0 for the others. Each level takes these from every stage in proportion to the
independent visits that it should get there, n * exp(-beta * level) / Z(beta). This is the
multiple-histogram method.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from dostk._density.levels import Levels
from dostk._density.state_sample import StateSample
from dostk._io.schema import stored
from dostk._simd.arrays import Array
from dostk.sampling._annealing.populations import Record
from dostk.sampling._observing import Observer


class Weighed(NamedTuple):
    """A stage's records, weighted so that about 1 is usual."""

    levels: Array  # (n_rungs, n_chains), as is the next
    weights: Array
    slope: float  # the middle beta, or 0 if U is not beta times the level
    log_partition: float  # at that beta
    worth: float  # by which the weights were multiplied
    record: Record
    betas: Array  # of the records
    variance: float  # that the log weights of the populations have gathered so far
    # If the states at its end were looked at: from the numbers of some chains to their rows.
    states: Callable[[Array], Array] | None = None

    @classmethod
    def of(
        cls, record: Record, betas: Array, solutions_only: bool, worth: float, variance: float = 0.0
    ) -> Self:
        levels, excess = record.trace.levels, record.trace.excess
        slope, log_weights = 0.0, record.log_weights
        if not solutions_only:
            slope = float(betas[0] + betas[-1]) / 2
            log_weights = log_weights + (betas - slope)[:, None] * levels
        top = log_weights.max()
        log_partition = float(top + np.log(np.exp(log_weights - top).mean()))
        log_weights = log_weights - log_partition + (0 if excess is None else excess)
        # Even the lightest visit shows that its level was found.
        weights = worth * np.exp(np.clip(log_weights, -300, 300))
        if solutions_only:
            levels, weights = np.maximum(levels, 0), weights * (levels >= 0)
        return cls(levels, weights, slope, log_partition, worth, record, betas, variance)


@stored(
    "AnnealedTally", "visits log_expected variances parts n_records n_miscounted observed sample"
)
@dataclass(eq=False)
class Tally:
    visits: Array  # (n_levels, n_populations), weighted
    log_expected: Array  # by level: a population's visits, if the level held the whole volume
    variances: Array  # by level: the mean of that of its stages
    parts: Array | None  # as in a Measurement
    n_records: int = 0
    n_miscounted: int = 0  # records at which a rounded U had another level in mind
    observed: Array | None = None  # the sums of an Observer
    sample: StateSample | None = None  # of the states observed, also in the passes that it absorbs

    @classmethod
    def blank(cls, levels: Levels, n_populations: int) -> Self:
        parts = np.zeros((levels.count, levels.n_parts, 2 + n_populations))
        visits = np.zeros((levels.count, n_populations))
        log_expected, variances = np.full(levels.count, -np.inf), np.zeros(levels.count)
        return cls(visits, log_expected, variances, parts if levels.n_parts else None)

    def add(self, stage: Weighed, levels: Levels) -> None:
        n_populations, (n_rungs, n_chains) = self.visits.shape[1], stage.levels.shape
        populations, trace = np.arange(n_chains) * n_populations // n_chains, stage.record.trace
        _add_at(self.visits, stage.levels * n_populations + populations, stage.weights)
        log_each = np.log(stage.worth * n_rungs * n_chains / n_populations) - stage.log_partition
        expected = log_each - stage.slope * np.arange(levels.count)
        # Most levels lie so far from this stage that it adds nothing to them.
        near = np.flatnonzero(expected > self.log_expected - 40)
        self.log_expected[near] = np.logaddexp(self.log_expected[near], expected[near])
        weights = np.exp(expected[near] - self.log_expected[near])
        self.variances[near] += weights * (stage.variance - self.variances[near])
        self.n_records += stage.levels.size
        if stage.slope and trace.excess is not None:
            self.n_miscounted += int(np.count_nonzero(trace.excess))
        if trace.costs is not None and self.parts is not None:
            shift, width = levels.shift - levels.n_parts.bit_length() + 1, self.parts.shape[2]
            costs = np.clip(trace.costs.astype(np.int64), 0, (levels.count << levels.shift) - 1)
            places, from_middle = (costs >> shift) * width, costs % (1 << shift) - (1 << shift >> 1)
            _add_at(self.parts, places, stage.weights * from_middle)
            _add_at(self.parts, places + 1, stage.weights * from_middle * from_middle)
            _add_at(self.parts, places + 2 + populations, stage.weights)

    def observe(self, stage: Weighed, observer: Observer) -> None:
        if self.observed is None:
            return
        n_chains, sightings = stage.levels.shape[1], stage.record.trace.seen
        for group, (rungs, own, seen) in enumerate(sightings):
            rungs, chains = np.broadcast_arrays(rungs, own + group * n_chains // len(sightings))
            replicas = chains.ravel() * self.visits.shape[1] // n_chains
            weights = stage.weights[rungs, chains].ravel()
            observer.add(self.observed, self.sample, seen, replicas, weights)

    def absorb(self, earlier: Self, fraction: float) -> None:
        """Make each estimate a weighted mean, of which the ``earlier`` tally's is this fraction.

        Adding the visits instead would favour the passes that came out low.
        """
        factors = fraction * np.exp(np.minimum(self.log_expected - earlier.log_expected, 300))
        self.visits = (1 - fraction) * self.visits + factors[:, None] * earlier.visits
        self.variances = (1 - fraction) ** 2 * self.variances + fraction**2 * earlier.variances
        if self.parts is not None and earlier.parts is not None:
            self.parts = (1 - fraction) * self.parts + factors[:, None, None] * earlier.parts
        if self.observed is not None and earlier.observed is not None:
            self.observed += earlier.observed  # they give ratios, which any weights leave right

    def log_estimates(self, symmetric: bool) -> Array:
        """Return each population's log probability of each level."""
        visits, log_expected = self.visits, self.log_expected
        if symmetric:
            visits, log_expected = (
                visits + visits[::-1],
                np.logaddexp(log_expected, log_expected[::-1]),
            )
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.where(visits > 0, np.log(visits) - log_expected[:, None], -np.inf)


def _add_at(table: Array, places: Array, weights: Array) -> None:
    first = places.min()
    sums = np.bincount((places - first).ravel(), weights.ravel())
    table.reshape(-1)[first : first + len(sums)] += sums
