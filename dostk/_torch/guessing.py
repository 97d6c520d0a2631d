"""Plain draws from the prior. They serve a shallow problem alone, and start off a deep one."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from torch import Tensor

from dostk._density.diagnostics import Diagnostic, ImpreciseLevels
from dostk._density.measurement import N_BEST_STATES, Measurement
from dostk._runtime.parallel import Threads
from dostk._simd.arrays import Array
from dostk._torch.problem import Problem
from dostk._torch.records import Draws
from dostk.sampling._schedule import rank_levels
from dostk.sampling._tolerance import Tolerance

# The shortest annealing takes about as long as this many draws.
MOST_DRAWS = 2**20
# The fewest draws on a level, and where some wanted level has none; and effective ones at a beta.
LEAST_HITS, LEAST_HITS_BESIDE_GAPS, LEAST_EFFECTIVE = 4, 50, 200
# A forecast is extrapolated from levels with this many draws.
SOUND_HITS = 8
# Where most networks give one class to all rows, the counts fall steeply at first and then gently.
# So this many draws are made before a forecast of errors is believed.
PATIENCE = MOST_DRAWS // 32


class Aim(NamedTuple):
    rank: Callable[[Array], Array]  # by energy; low for good
    # From the energies so far: how many draws it will take, which is no more if they suffice.
    forecast: Callable[[Array], float]
    patience: int = 0  # the draws to make whatever the forecast


class Guessing:
    """A job that draws until that is enough, or plainly slower than annealing."""

    def __init__(
        self, problem: Problem, aim: Aim, state: Draws, threads: Threads, first: int, most: int
    ) -> None:
        """It makes at least the ``first`` draws, unless the ``most`` are fewer."""
        self.problem, self.aim, self.state, self.threads = problem, aim, state, threads
        self.first, self.most = first, most
        self.n_steps = len(state.energies)

    def batch(self, number: int) -> Tensor:
        return self.problem.noise(
            self.state.seed + number, self.problem.batch, self.problem.n_sites
        )

    def advance(self, most: int) -> int:
        state, size = self.state, self.problem.batch
        stop = min(max(state.next_check, self.first), self.most)
        first = self.n_steps // size
        numbers = range(first, first + max(min(most, -(-(stop - self.n_steps) // size)), 1))

        def draw(number: int) -> tuple[Array, Array, float]:
            energies = self.problem.energies(states := self.batch(number))
            ranks = self.aim.rank(energies)
            chosen = np.flatnonzero(ranks == ranks.min())[:N_BEST_STATES]
            return energies, states[chosen].cpu().numpy(), ranks.min()

        results = self.threads.map(draw, numbers)
        for _, states, rank in results:
            if rank < state.best_rank:
                state.best, state.best_rank = states, float(rank)
            elif rank == state.best_rank and len(state.best) < N_BEST_STATES:
                state.best = np.concatenate([state.best, states])[:N_BEST_STATES]
        state.energies = np.concatenate([state.energies, *(each[0] for each in results)])
        self.n_steps = len(state.energies)
        if self.n_steps >= max(state.next_check, self.first):
            needed = self.aim.forecast(state.energies)
            state.enough = needed <= self.n_steps
            # An early forecast is rough, so it must exceed the limit by far.
            hopeless = needed > MOST_DRAWS**2 / self.n_steps and self.n_steps >= self.aim.patience
            state.next_check = -1 if hopeless else int(1.1 * self.n_steps)
        return len(numbers)

    @property
    def gave_up(self) -> bool:
        return self.state.next_check < 0 and not self.state.enough

    def is_finished(self) -> bool:
        return self.state.enough or self.gave_up or self.n_steps >= self.most

    @property
    def steps_needed(self) -> int:
        return self.n_steps - self.problem.batch + 1

    def report(self) -> tuple[float, str]:
        return max(self.n_steps / MOST_DRAWS, self.state.enough), f"{self.n_steps:,} plain draws"


def down_from_bulk(energies: Array, n_levels: int) -> Array:
    return np.arange(n_levels) <= np.median(energies)


def aim_at_levels(n_levels: int, wanted: Array | None, tolerance: Tolerance) -> Aim:
    """With none ``wanted``, they are those from the bulk down."""
    ranks = np.arange(n_levels) if wanted is None else rank_levels(wanted)

    def forecast(energies: Array) -> float:
        counts = np.bincount(energies.astype(np.int64), minlength=n_levels)
        marks = down_from_bulk(energies, n_levels) if wanted is None else wanted
        low, high = np.flatnonzero(marks)[[0, -1]]
        ends = min(_expected_hits(counts, low), _expected_hits(counts[::-1], n_levels - 1 - high))
        hits = counts[marks]
        fewest = min(ends, hits.min(where=hits > 0, initial=len(energies)))
        gaps, fewest = ends >= 1 and not hits.all(), max(fewest, 1e-100)
        least = float(tolerance.allowed(np.log(fewest / len(energies)))) ** -2
        return len(energies) * max(least, LEAST_HITS, LEAST_HITS_BESIDE_GAPS * gaps) / fewest

    return Aim(lambda energies: ranks[energies.astype(np.int64)], forecast, PATIENCE)


def _expected_hits(counts: Array, level: int) -> float:
    """Where a level has none, follow the gentlest slope of the low tail down to it."""
    below = counts.cumsum()
    if below[level]:
        return float(counts[level] or below[level])
    sound = int(np.searchsorted(below, min(SOUND_HITS, below[-1])))
    tail = np.log(below[max(sound - 1, np.flatnonzero(below)[0]) : sound + 3])
    slopes = np.diff(tail)[np.diff(tail) > 0]
    slope = slopes.min() if len(slopes) else np.inf
    return float(min(below[sound] * np.exp(-slope * (sound - level)), 0.5))


def aim_at_beta(beta: float, tolerance: Tolerance) -> Aim:
    def forecast(energies: Array) -> float:
        weights = np.exp(-beta * (np.minimum(energies, 1e100) - min(energies.min(), 1e100)))
        effective = weights.sum() ** 2 / (weights @ weights)
        # The smallest bin holds some 2% of the effective draws.
        needed = max(LEAST_EFFECTIVE, 150 / tolerance.tol**2)
        return len(energies) * needed / effective if effective > SOUND_HITS else math.inf

    return Aim(lambda energies: energies, forecast)


def count_levels(
    job: Guessing, wanted: Array, diagnostics: list[Diagnostic], resumed_from: int
) -> Measurement:
    """The counts are multinomial. Each level's own noise takes the place of a replica."""
    counts = np.bincount(job.state.energies.astype(np.int64), minlength=len(wanted))
    found, total = np.flatnonzero(counts), counts.sum()
    deviations = np.zeros((len(counts), len(found)))
    deviations[found] = np.diag(counts[found] ** -0.5) - np.sqrt(counts[found]) / total
    se = np.where(counts >= LEAST_HITS, np.linalg.norm(deviations, axis=1), np.inf)
    if diagnostics and (thin := wanted & (counts < LEAST_HITS)).any():
        names = job.problem.levels.name(np.flatnonzero(thin))
        diagnostics = [*diagnostics, ImpreciseLevels(names, math.inf)]
    with np.errstate(divide="ignore"):
        log_probability = np.log(counts / total)
    return Measurement(
        log_probability=log_probability[:, None],
        se=se[:, None],
        measured=counts[:, None] > 0,
        se_by_level=se,
        best_states=job.state.best,
        n_steps=job.n_steps,
        n_round_trips=0,
        resumed_from_step=resumed_from,
        diagnostics=tuple(diagnostics),
        deviations=deviations,
    )
