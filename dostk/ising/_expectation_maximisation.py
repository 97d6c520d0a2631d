"""A fit to rows with missing spins, by expectation maximisation, and what those spins hide."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from dostk._simd.arrays import Array
from dostk.ising import _errors, _exact
from dostk.ising._data import Data, moments_with
from dostk.ising._fitting import Report, Settings
from dostk.ising._imputation import Completions, Imputations
from dostk.ising._marginal_likelihood import coverage
from dostk.ising._model import Terms
from dostk.ising._penalty import Penalty
from dostk.ising._sampler import SWEEPS_PER_JUMP, Sampler

MOST_ROUNDS, SLOWEST_SPAN = 300, 40
# Each round averages this many completions of every row, half of them from each twin.
N_COMPLETIONS = 24
# A row that counts many times is completed as often, up to this many copies in all.
MOST_COPIES = 2**17
# The moments have settled when what is left of their drift is this share of a sampling error.
LARGEST_DRIFT = 0.15
# More rows are drawn unless the least information left is this many times its noise.
WELL_RESOLVED = 4

NOT_SETTLED = "So much of X is missing that the fit around it has not settled."
NOT_MIXED = (
    "The draws of the missing values did not cross between the model's modes, so the fit around "
    "them is unreliable. Raise alpha, or leave out the rows that lack most."
)
ONLY_COUNTED = (
    f"Beyond {_errors.MOST_JOINT_SPINS} spins, the standard errors only count the rows that have "
    "both spins. They are too small if what is missing depends on the data, or spins are tightly "
    "coupled."
)
MOSTLY_HIDDEN = (
    "The missing values hide nearly all that the rows say about some combinations of parameters, "
    "so the standard errors are rough, and may be too small."
)


class Seen(NamedTuple):
    shares: Array  # for each parameter, its variance from complete rows over that from these
    doubt: str  # about those shares


def fit_around(
    data: Data,
    missing: Array,
    fit: Callable[[Data, Terms | None], tuple[Terms, Report]],
    settings: Settings,
    sampler: Sampler,
) -> tuple[Data, Terms, Report, Seen]:
    """Maximise the likelihood of what was seen. ``fit`` takes completed data and the last model."""
    rounds, covered = _Rounds(data, missing, sampler), coverage(missing, data.weights)
    # A round closes about the share of the gap that was seen. Which share that is shows only later.
    speed = max(float(np.quantile(covered, 0.05)), 1 / SLOWEST_SPAN)
    # The variance that drawing adds to a round's fit, over the sampling variance that is hidden.
    noise = rounds.repeats / (1 if settings.method == "pseudolikelihood" else N_COMPLETIONS)
    noise *= rounds.listed is None
    data, model, history = rounds.first(), None, []
    while True:
        model, report = fit(data, model)
        history.append((data.moments, model))
        settled = _has_settled(history, data, speed, noise)
        if settled or len(history) == MOST_ROUNDS:
            seen, mixed = rounds.what_was_seen(model, covered, settings.penalty)
            speed = max(min(speed, seen.shares.min()), 1 / SLOWEST_SPAN)
            if len(history) > 1.5 / speed:
                doubt = report.doubt or NOT_MIXED * (not mixed) or NOT_SETTLED * (not settled)
                shares = seen.shares / (1 + noise * (1 - seen.shares))
                return data, model, report._replace(doubt=doubt), Seen(shares, seen.doubt)
        data = rounds.next(model)


def _has_settled(
    history: list[tuple[Terms, Terms]], data: Data, speed: float, noise: float
) -> bool:
    """Say whether the later half of the rounds has moved the moments by no more than noise."""
    if len(history) < 2 / speed + 1:
        return False
    now, then = history[-1], history[len(history) // 2]
    moved, turned = (a.plus(b, -1) for a, b in zip(now, then, strict=True))
    n_terms = (moved.matrix.size + len(moved.matrix)) / 2 + len(moved.synchrony)
    # Parameters and moments are conjugate, so this is an RMS over all directions.
    drift = math.sqrt(abs(moved.inner(turned)) * data.n_samples / n_terms)
    largest = np.abs(data.scores(moved).matrix).max() / math.sqrt(2 * math.log(n_terms) + 4)
    return bool(max(drift, largest) < LARGEST_DRIFT + math.sqrt(2 * noise * (1 - speed) / speed))


class _Rounds:
    """The data as each round completes it."""

    def __init__(self, data: Data, missing: Array, sampler: Sampler) -> None:
        self.sampler, self.n_samples, rng = sampler, data.n_samples, sampler.rng
        self.synchrony, lacking = len(data.moments.synchrony) > 0, missing.any(axis=1)
        whole, rows = np.flatnonzero(~lacking), np.flatnonzero(lacking)
        self.weights, self.repeats = data.weights, 1.0
        if data.weights is not None:
            counts = data.weights[rows]
            self.repeats = max(counts.sum() / MOST_COPIES, 1.0)
            copies = np.ceil(counts / self.repeats).astype(int)
            rows = np.repeat(rows, copies)
            self.weights = np.r_[
                data.weights[whole], np.repeat(counts, copies) / copies.repeat(copies)
            ]
        self.whole, free = data.bits[whole], missing[rows]
        means = (np.sum(data.bits & ~missing, axis=0) + 0.5) / (np.sum(~missing, axis=0) + 1)
        starts = [np.where(free, rng.random(free.shape) < means, data.bits[rows]) for _ in range(2)]
        self.completions = Imputations(starts, free, rng, sampler.threads)
        self.listed = Completions.of(data, missing, min(MOST_COPIES, N_COMPLETIONS * len(rows)))

    def _completed(self) -> list[Array]:
        return [np.vstack([self.whole, bits]) for bits in self.completions.bits()]

    def first(self) -> Data:
        return Data.of(self._completed()[0], self.weights, self.synchrony)

    def next(self, model: Terms) -> Data:
        if self.listed is not None:
            return Data.of(self.listed.bits, self.listed.weights(model), self.synchrony)
        total = model.times(0)
        for _ in range(2):
            self.completions.jump(model)
            self.completions.run(model, 2)
        for _ in range(N_COMPLETIONS // 2):
            self.completions.run(model, 1)
            for bits in self._completed():
                total = total.plus(moments_with(bits, self.weights, self.synchrony))
        return Data(bits, self.weights, total.times(1 / N_COMPLETIONS))

    def what_was_seen(self, model: Terms, covered: Array, penalty: Penalty) -> tuple[Seen, bool]:
        """Return it, and whether the completions forget where they were."""
        n_spins, seen = len(covered), Seen(covered, ONLY_COUNTED)
        for n_rows in _errors.n_rows_for_hidden(n_spins):
            if self.listed is None:
                drawn = self._in_proportion(n_rows)
                mixed, twins = drawn.forget(model), drawn.bits()
            else:
                mixed, twins = True, self.listed.twins(model, n_rows, self.sampler.rng)
            if n_spins > _errors.MOST_JOINT_SPINS:
                break
            hidden = _errors.hidden_fisher(model, *twins) / n_rows
            shares, least = _errors.seen_shares(
                self._fisher(model, n_rows), hidden, penalty, n_rows
            )
            seen = (
                Seen(shares, "") if least > 1 else Seen(np.minimum(shares, covered), MOSTLY_HIDDEN)
            )
            if least > WELL_RESOLVED:
                break
        return seen, mixed

    def _fisher(self, model: Terms, n_rows: int) -> Array:
        if len(model.matrix) <= _exact.AUTO_SPINS:
            return _exact.means_and_fisher(_exact.distribution(model)[0], self.synchrony)[1]
        self.sampler.settle(model)
        states = self.sampler.states(model, math.ceil(n_rows / len(self.sampler)), SWEEPS_PER_JUMP)
        return _errors.sampled_fisher(model, np.concatenate(list(states)))

    def _in_proportion(self, n_rows: int) -> Imputations:
        """Copy the incomplete rows as often as they would occur among this many rows."""
        old = self.completions
        weights = (
            np.ones(len(old.missing)) if self.weights is None else self.weights[len(self.whole) :]
        )
        ends = np.ceil(np.cumsum(weights) * n_rows / self.n_samples).astype(int)
        rows = np.repeat(np.arange(len(ends)), np.diff(ends, prepend=0))
        starts = [bits[rows] for bits in old.bits()]
        return Imputations(starts, old.missing[rows], old.rng, self.sampler.threads)
