"""What annealing has found so far, and how far that can be trusted."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy.special import softmax

from dostk._density.floors import NO_FLOORS, Floors
from dostk._density.hysteresis import Curve, Rough, bracket
from dostk._density.levels import Levels
from dostk._density.log_arrays import log_sum
from dostk._density.measurement import N_BEST_STATES
from dostk._density.populations import MOST_SPREAD, Consensus, consensus, spread_of
from dostk._io.schema import stored
from dostk._simd.arrays import Array
from dostk.sampling._annealing.path import Trace
from dostk.sampling._annealing.reservoir import Reservoir
from dostk.sampling._annealing.tally import Tally, Weighed
from dostk.sampling._observing import Observer
from dostk.sampling._schedule import rank_levels
from dostk.sampling._space import Space
from dostk.sampling._tolerance import UNKNOWN, Errors

NO_RANK = 2**31
# An empty level beyond the outermost one is believed only if chains reach that one often. They do
# if its ratio to the next few differs by no more than this between populations, in nats.
MOST_EDGE_SPREAD, N_NEIGHBOURS = 0.35, 3
# If a rough pass has a level that fewer populations met, it may well have missed another.
LEAST_VISITORS = 4
# A level with less than this part of the usual weight was met only by chains far behind.
LEAST_WEIGHT = 1e-3


class Goal(NamedTuple):
    """As a ``Request``, for a space that need have no walkers."""

    space: Space
    wanted: Array
    known: Array
    floors: Floors = NO_FLOORS
    observer: Observer | None = None


@stored("AnnealedFindings", "tally best rank rough")
@dataclass(eq=False)
class Findings:
    """What the passes that count have seen."""

    tally: Tally
    best: Reservoir | None = None  # of the best-ranked level among the states shown
    rank: int = NO_RANK
    rough: list[Rough] | None = None  # as in lengthening.py

    def add(self, stage: Weighed, levels: Levels, ranks: Array, seed: int) -> None:
        self.tally.add(stage, levels)
        states, weights = stage.states, stage.weights[-1]
        ranks = np.where(weights > 0, ranks[stage.levels[-1]], NO_RANK)
        if states is None or ranks.min() > min(self.rank, NO_RANK - 1):
            return
        rows = states(chosen := np.flatnonzero(ranks == ranks.min()))
        if self.best is None or ranks.min() < self.rank:
            self.best, self.rank = Reservoir.filled_with(rows[0], N_BEST_STATES), int(ranks.min())
        rng = np.random.default_rng([seed, self.tally.n_records])
        self.best.offer(rows, weights[chosen], chosen, rng)

    def absorb(self, earlier: Self, fraction: float) -> None:
        self.tally.absorb(earlier.tally, fraction)


@stored("AnnealedOutliers", "states scores")
@dataclass(eq=False)
class Outliers:
    """The lowest, the highest and the best-ranked state of all passes, even of replaced ones."""

    states: Array | None
    scores: Array

    @classmethod
    def none(cls) -> Self:
        return cls(None, np.full(3, 2**62))

    def add(self, trace: Trace) -> None:
        if trace.outliers is None or trace.scores is None:
            return
        scores = trace.scores.reshape(-1, 3)
        better = scores.min(axis=0) < self.scores
        if better.any():
            states = trace.outliers[3 * scores.argmin(axis=0) + np.arange(3)]
            earlier = states if self.states is None else self.states
            self.states = np.where(better[:, None], states, earlier)
            self.scores = np.minimum(self.scores, scores.min(axis=0))


class Assessment(NamedTuple):
    consensus: Consensus
    proven: Array
    judged: Array
    open_edges: Array  # marks levels that were reached too rarely to rule out more
    spread: float  # the worst, on a scale where MOST_SPREAD is just enough
    is_whole: bool  # whether no wanted level is likely to be missing

    @property
    def errors(self) -> Errors:
        result, judged = self.consensus, self.judged
        return (
            Errors(result.se[judged], result.log_probability[judged]) if self.is_whole else UNKNOWN
        )


def curve_of(estimates: Array) -> Curve:
    """Return the levels that were found, and the mean of the populations on each."""
    means = log_sum(estimates, axis=1) - np.log(estimates.shape[1])
    return np.flatnonzero(means > -np.inf), means[means > -np.inf]


def _bracket(estimates: Array, passes: list[Rough], normalise: bool) -> Consensus:
    (n_levels, n), curve = estimates.shape, curve_of(estimates)
    unknown = np.full((3, n_levels), np.inf)
    result = Consensus(-unknown[0], unknown[1], unknown[2], np.zeros((n_levels, n + 3), np.float32))
    if len(found := curve[0]):
        lines = bracket(curve, softmax(estimates[found], axis=1), passes, normalise)
        for whole, part in zip(result, lines, strict=True):
            whole[found] = part
    return result._replace(spread=np.maximum(result.spread, spread_of(estimates)))


def assess(findings: Findings, goal: Goal, known_levels: Array, normalise: bool) -> Assessment:
    space, wanted, _, floors, _ = goal
    symmetric, ranks = space.symmetric, rank_levels(wanted)
    estimates, rough = findings.tally.log_estimates(symmetric), findings.rough
    if rough is None:
        variances = findings.tally.variances
        if symmetric:  # only the lower half was annealed
            variances = np.maximum(variances, variances[::-1])
        result = consensus(estimates, normalise, variances)
    else:
        result, visits = _bracket(estimates, rough, normalise), findings.tally.visits.sum(axis=1)
        visits = visits + visits[::-1] * symmetric
        result.se[visits < LEAST_WEIGHT * np.median(np.r_[0, visits[visits > 0]])] = np.inf
    found, beyond = result.log_probability > -np.inf, floors.beyond(result.log_probability, 1)
    proven = np.isin(np.arange(len(wanted)), known_levels)
    proven = (proven | proven[::-1] * symmetric) & wanted & ~beyond
    candidates = proven | found & ~beyond
    # If no wanted level was found, the nearest must converge, as evidence that they are empty.
    nearest = ranks[candidates].min(initial=ranks.max())
    judged = candidates & (ranks <= max(nearest, len(wanted)))
    spread = float(result.spread[judged].max()) if judged.any() else np.inf

    open_edges, possible = np.zeros_like(found), wanted & ~beyond & space.possible_levels()
    for order in (np.arange(len(found)), np.arange(len(found))[::-1]):
        places = np.flatnonzero(found[order])[: 1 + N_NEIGHBOURS]
        if len(places) > 1 and possible[order[: places[0]]].any():
            edge, inner = order[places[0]], order[places[1:]]
            with np.errstate(invalid="ignore"):
                ratios = estimates[edge] - log_sum(estimates[inner], axis=0)
            ratios = np.clip(np.nan_to_num(ratios, nan=-np.inf, neginf=-np.inf), None, 100)
            scatter = float(spread_of(ratios[None])[0])
            open_edges[edge] = scatter > MOST_EDGE_SPREAD
            spread = max(spread, scatter * MOST_SPREAD / MOST_EDGE_SPREAD)
    is_whole = spread <= MOST_SPREAD
    if rough is not None and judged.any():
        open_edges |= judged & (np.count_nonzero(estimates > -np.inf, axis=1) < LEAST_VISITORS)
        is_whole = not open_edges.any()
    return Assessment(result, proven, judged, open_edges, spread, bool(is_whole))
