"""The overlap of two independent states at one temperature, from states that a fit has kept.

Two states that differ at d of their n sites have the overlap q = 1 - 2 d / n.
"""

from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple, Self

import numpy as np
from scipy.special import softmax

from dostk._binary.walsh import walsh_hadamard
from dostk._density.observables import N_MOMENTS, cells_of
from dostk._density.thermodynamics import STEEPEST, Spectrum
from dostk._io.schema import stored
from dostk._simd.arrays import LANES, Array, round_up
from dostk.sampling._run import Run

OVERLAP_NAMES = ("overlap_squared", "overlap_fourth")
MOST_LISTED_SITES, MOST_STATES = 24, 2**17
# At one temperature, about this many words are compared, with so many states of each replica.
COMPARED_WORDS, N_PICKS = 2**21, (32, 2048)


class Distances(NamedTuple):
    """The probability of each distance, from 0 to n."""

    table: Array  # a row from all replicas, and then one without each
    unseen: float = 0.0  # what one state weighs, as one of a kind that was never met might
    missed: float = 0.0  # the weight of the energies beyond all states kept
    shift: Array | None = None  # the effect of an error that no replica shows

    def average(self, values: Array | None = None) -> tuple[Array, Array]:
        """Return the mean of ``values`` by distance, or else the probabilities, with the error."""
        rows = self.table if values is None else self.table @ values
        noise = np.sqrt((len(rows) - 2) * rows[1:].var(axis=0)) if len(rows) > 1 else 0 * rows[0]
        if self.shift is not None:
            noise = np.hypot(noise, self.shift if values is None else self.shift @ values)
        unseen = self.unseen * (1 if values is None else rows[0])
        return rows[0], np.nan_to_num(
            np.hypot(noise, unseen + 2 * self.missed), nan=np.inf, posinf=np.inf
        )


def _exponents(energies: Array, beta: float) -> Array:
    origin = energies.max() if beta < 0 else energies.min()
    return -np.clip(beta, -STEEPEST, STEEPEST) * (energies - origin)


@stored("ListedOverlaps", "energies")
@dataclass(frozen=True, eq=False)
class ListedOverlaps:
    energies: Array  # of all states; bit i of a state's number is site i

    def at(self, beta: float, n_sites: int, lines: Spectrum) -> Distances:
        """The sites at which two states differ follow the weights' convolution with themselves."""
        transform = walsh_hadamard(softmax(_exponents(self.energies, beta)))
        distances = np.bitwise_count(np.arange(len(transform), dtype=np.uint32))
        sums = np.bincount(distances, walsh_hadamard(transform**2)) / len(transform)
        return Distances(np.maximum(sums, 0)[None])


@stored("SampledOverlaps", "states energies log_weights replicas is_even lagging in_windows")
@dataclass(frozen=True, eq=False)
class SampledOverlaps:
    """With their weights, each replica's states stand for the whole volume."""

    states: Array  # rows of 64-bit words, in the order of their replicas
    energies: Array
    log_weights: Array
    replicas: Array
    is_even: bool  # whether q and -q are equally likely
    lagging: bool
    in_windows: bool  # if so, a walker's time at a level does not show the error of its entropy

    @classmethod
    def of(cls, run: Run, lines: Spectrum, is_even: bool, in_windows: bool) -> Self | None:
        """Return None if the run has observed nothing."""
        model, levels = run.request.model, run.binning.levels
        sample, observed, observer = (
            run.measurement.sample,
            run.measurement.observed,
            model.observer,
        )
        if sample is None or observed is None or observer is None or not sample.n_offered:
            return None
        kept = np.random.default_rng(0).permutation(sample.n_offered)[:MOST_STATES]
        states, (costs, weights, replicas) = sample.states[kept], sample.records[kept].T
        if model.symmetric:
            first = observer.unpack(states[:1], model.n_sites)
            states = np.r_[states, states ^ states[0] ^ observer.pack(model.mirror(first))]
            costs = np.r_[costs, (levels.count << levels.shift) - costs]
            weights, replicas = np.tile(weights, 2), np.tile(replicas, 2)
        energies, visits = levels.origin + levels.unit * costs, observed[0, :, :-N_MOMENTS].sum(1)
        entropy, cells = np.full(len(visits), -np.inf), cells_of(energies, levels)
        np.logaddexp.at(entropy, cells_of(lines.middles, levels), lines.entropy)
        # More replicas than these would make the jackknife slow, and no better.
        replicas = replicas.astype(np.int8) % (2 * LANES)
        usable = np.flatnonzero((entropy[cells] > -np.inf) & (weights * visits[cells] > 0))
        rows = usable[np.argsort(replicas[usable], kind="stable")]
        log_weights = entropy[cells[rows]] + np.log(weights[rows] / visits[cells[rows]])
        spare = round_up(states.shape[1], 8) - states.shape[1]
        words = np.pad(states[rows], ((0, 0), (0, spare))).view(np.uint64)
        parts = energies[rows], log_weights, replicas[rows], is_even, run.measurement.lagging
        return cls(words, *parts, in_windows) if len(rows) else None

    @np.errstate(invalid="ignore", divide="ignore")
    def at(self, beta: float, n_sites: int, lines: Spectrum) -> Distances:
        """Each replica gives states in proportion to their weights, and pairs with all others."""
        weights, rng = (
            softmax(self.log_weights + _exponents(self.energies, beta)),
            np.random.default_rng(0),
        )
        totals = np.bincount(self.replicas, weights)
        count, n_words = len(totals), self.states.shape[1]
        n_picks = int(np.clip(2 * COMPARED_WORDS // (count**2 * n_words), *N_PICKS))
        fractions = (np.arange(n_picks) + rng.random((count, 1))) / n_picks
        points = totals.cumsum()[:, None] - totals[:, None] * (1 - fractions)
        picks = rng.permuted(np.searchsorted(weights.cumsum()[:-1], points), axis=1)
        words, by_replica = self.states[picks].swapaxes(1, 2).copy(), np.zeros((count, n_sites + 1))
        heights, tilted = self.energies[picks] - weights @ self.energies, np.zeros(n_sites + 1)
        for one, other in combinations(range(count), 2):
            distances = np.bitwise_count(words[one] ^ words[other]).sum(axis=0, dtype=np.int32)
            weight = totals[one] * totals[other]
            by_replica[[one, other]] += weight * np.bincount(distances, minlength=n_sites + 1)
            if self.in_windows:
                tilted += weight * np.bincount(
                    distances, heights[one] + heights[other], n_sites + 1
                )
        table = np.maximum(by_replica.sum(axis=0) / 2 - np.r_[0 * by_replica[:1], by_replica], 0)
        table, tilted = (each + each[..., ::-1] * self.is_even for each in (table, tilted))
        # The error of the mean energy acts like one of beta.
        blur = lines.thermodynamics(np.array(beta)).energy_se / (
            totals @ heights.var(axis=1) or np.inf
        )
        shift = blur * tilted / table[0].sum() if self.in_windows else None
        table /= table.sum(axis=1, keepdims=True)
        missed = np.inf if self.lagging else self._missed(weights, beta, lines)
        return Distances(table, max(weights @ weights, 1 / picks.size), missed, shift)

    def _missed(self, weights: Array, beta: float, lines: Spectrum) -> float:
        low, high = (lines.energies,) * 2 if lines.ends is None else lines.ends
        slack = lines.rounding + 1e-9 * np.ptp(lines.energies)
        beyond = (high + slack < self.energies.min()) | (low - slack > self.energies.max())
        (gibbs,), (shifts,) = lines.gibbs(np.array([beta]))
        # The states must have the energies of this temperature, as they do not across a gap.
        mean = gibbs @ (lines.energies + shifts)
        spread = np.sqrt(gibbs @ (lines.energies - mean) ** 2) + gibbs @ (high - low) + slack
        off = self.energies - mean
        astray = abs(weights @ off) > spread / 2 or weights @ off**2 > 3 * spread**2
        return np.inf if astray else float(gibbs @ beyond)


Overlaps = ListedOverlaps | SampledOverlaps


def distances_at(
    overlaps: Overlaps | None, beta: float, n_sites: int, lines: Spectrum, doubtful: bool
) -> Distances:
    if overlaps is None:
        return Distances(np.full((1, n_sites + 1), np.nan))
    result = overlaps.at(beta, n_sites, lines)
    return result._replace(missed=np.inf) if doubtful else result
