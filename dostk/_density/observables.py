"""Thermal averages of other functions of the state than its energy.

The run gives each function's mean on each line of the spectrum, which no temperature changes. A
thermal average weighs those by the lines' Gibbs weights, so its error has a part from each.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from dostk._density.levels import Levels
from dostk._density.log_arrays import nearest
from dostk._density.thermodynamics import Spectrum
from dostk._io.schema import stored
from dostk._simd.arrays import Array

N_MOMENTS = 2
VISITS_PER_STATE = 4  # that are taken to be worth one independent visit
UNKNOWN_ERROR = 1e100  # unlike inf, it can be given no weight
# More levels than this are narrow enough to be observed whole, and not in parts.
MOST_LEVELS_IN_PARTS = 1024


def parts_observed(levels: Levels) -> int:
    return max(levels.n_parts, 1) if levels.count <= MOST_LEVELS_IN_PARTS else 1


def cells_of(energies: Array, levels: Levels) -> Array:
    """Return the level, or the part of one, in which each energy is observed."""
    n_parts = parts_observed(levels)
    cells = (energies - levels.origin) // (levels.width / n_parts)
    return np.clip(cells, 0, levels.count * n_parts - 1).astype(np.intp)


class Averages(NamedTuple):
    """Arrays by function and beta. ``deviations`` has each replica's part in the error."""

    values: Array
    deviations: Array
    unseen: Array  # the error from lines on which hardly any state was observed


@stored("Observables", "names means slopes deviations doubts")
@dataclass(frozen=True, eq=False)
class Observables:
    """Arrays by function, and by line of a Spectrum."""

    names: tuple[str, ...]
    means: Array
    slopes: Array  # against the energy within the line
    deviations: Array  # with a last axis over the replicas
    doubts: Array  # the error of a mean from one replica or none, or of a value that never varied

    @classmethod
    def of(cls, names: tuple[str, ...], sums: Array, levels: Levels, spectrum: Spectrum) -> Self:
        """``sums`` are by value, cell and replica, as an Observer lays them out."""
        by_replica, n_replicas = sums[..., :-N_MOMENTS], sums.shape[2] - N_MOMENTS
        totals, width = by_replica.sum(axis=2), levels.width / parts_observed(levels)
        own = cells_of(spectrum.middles, levels)
        if not totals[0].any():
            blank = np.zeros((len(names), len(own)))
            return cls(names, blank + np.nan, blank, np.zeros((*blank.shape, n_replicas)), blank)
        cells = nearest(totals[0] > 0)[1][0][own]
        visits, counts = by_replica[0, cells], totals[0, cells]
        means = totals[1:, cells] / counts
        offset, square = sums[0, cells, -N_MOMENTS:].T / counts
        variance = np.where(square - offset**2 > 4 + 1e-9 * square, square - offset**2, np.inf)
        slopes = (sums[1:, cells, -N_MOMENTS] / counts - means * offset) / variance / levels.unit

        # Each replica's part is the change that leaving it out would make.
        others = counts[:, None] - visits
        alone = (others.min(axis=1) <= 1e-9 * counts) | (cells != own)
        surplus = by_replica[1:, cells] - means[..., None] * visits
        deviations = (
            surplus / np.where(alone[:, None], np.inf, others) * np.sqrt(1 - 1 / n_replicas)
        )
        errors = np.linalg.norm(deviations, axis=2)
        _, first, source = np.unique(cells, return_index=True, return_inverse=True)
        lonely = others[first].min(axis=1) <= 1e-9 * counts[first]
        doubts = alone * _scatter_nearby(means[:, first], errors[:, first], lonely)[:, source]
        # A cell of few states hides none from many visits, and a cell of one state none from one.
        n_states = np.bincount(source, np.exp(np.minimum(spectrum.entropy, 50)))[source]
        each_state = (cells == own) / np.maximum(n_states, 1)
        doubts *= np.where(doubts < UNKNOWN_ERROR, np.sqrt(1 - each_state), 1)
        hidden = (1 - each_state) * np.exp(-counts * each_state / VISITS_PER_STATE)
        pairs = zip(means, errors + doubts, strict=True)
        doubts += [hidden * _never_seen(*each, counts) for each in pairs]
        # Lines that borrow one cell's mean share its error, though errors are added as if apart.
        doubts *= np.sqrt(np.bincount(source, cells != own, len(first)) + 1)[source]
        if sums.shape[1] == levels.count and not levels.on_grid:  # a line is a part of its cell
            centres = levels.origin + width * (cells + 0.5) + levels.unit * offset
            means = means + slopes * np.clip(spectrum.energies - centres, -width, width)
        return cls(names, means, slopes, deviations.astype(np.float32), doubts)

    def without_errors(self) -> Self:
        return replace(self, doubts=np.full(self.doubts.shape, UNKNOWN_ERROR))

    def at(self, spectrum: Spectrum, betas: Array) -> Averages:
        weights, shifts = spectrum.gibbs(betas)
        values = self.means @ weights.T + self.slopes @ (weights * shifts).T
        deviations = []
        for means, value, own in zip(self.means, values, self.deviations, strict=True):
            pulls = weights * (means - value[:, None])
            # A run that stopped early has further columns, for its bias.
            deviations.append(pulls @ np.asarray(spectrum.deviations))
            deviations[-1][:, : own.shape[1]] += weights @ own
        return Averages(values, np.array(deviations), np.sqrt(self.doubts**2 @ weights.T**2))


def _scatter_nearby(means: Array, errors: Array, alone: Array, reach: int = 8) -> Array:
    """Guess how far single states lie from a cell's mean, by how its neighbours differ."""
    if alone.all():
        return np.full(means.shape, UNKNOWN_ERROR)
    padded = np.pad([means - errors, means + errors], ((0, 0), (0, 0), (reach, reach)), "edge")
    lows, highs = np.lib.stride_tricks.sliding_window_view(padded, 2 * reach + 1, axis=2)
    return (highs.max(axis=2) - lows.min(axis=2)) / 2


def _never_seen(means: Array, errors: Array, counts: Array) -> Array:
    """Where a value never varied, return by how much one exception would have moved its mean.

    The nearest line on which it did vary tells the size of an exception: k of them among n states
    move the mean by k / n of that size, and give it an error of sqrt(k) / n.
    """
    rounding = 1e-12 * np.abs(means)
    varied = errors > rounding
    if not varied.any():  # unless it is a function of the energy, nothing is known of it
        return np.full(len(means), UNKNOWN_ERROR * (np.ptp(means) <= rounding.max()))
    (near,) = nearest(varied)[1]
    size = counts[near] * errors[near] ** 2 / np.hypot(means[near] - means, errors[near])
    return np.where(varied, 0, np.minimum(size / counts, np.ptp(means) + errors[near]))
