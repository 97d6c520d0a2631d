"""Rows with missing spins: fitting around them, and their likelihood."""

import math
import warnings
from collections.abc import Callable
from typing import TypeVar

import numpy as np
from scipy.special import logsumexp, softmax
from sklearn.exceptions import ConvergenceWarning

from dostk._binary.rows import all_states
from dostk._runtime.parallel import Threads
from dostk._simd.arrays import LANES, Array, round_up, row_batches
from dostk.ising._chains import Chains, sweep_cost
from dostk.ising._data import Data, moments_with
from dostk.ising._model import Terms, log_weights

MOST_ROUNDS = 60
# Each round averages this many completions of every row.
N_COMPLETIONS = 24
# The moments have settled when what is left of their drift is this share of a sampling error.
LARGEST_DRIFT = 0.15
MOST_ENUMERATED = 10
ANNEALING_SWEEPS = 200
# The error of an annealed score that is aimed at, within this much work; twice it draws a warning.
GOOD_ERROR, MOST_WORK = 0.05, 3 * 10**10

T = TypeVar("T")


def fit_around(
    data: Data,
    missing: Array,
    fit: Callable[[Data, Terms | None], tuple[Terms, T]],
    rng: np.random.Generator,
    threads: Threads,
) -> tuple[Data, Terms, T, bool]:
    """Maximise the likelihood of what was seen, by expectation maximisation.

    ``fit`` takes completed data and the last model. Return its last arguments and results, and
    whether the completions have settled.
    """
    rows, seen = np.flatnonzero(missing.any(axis=1)), ~missing
    means = (np.sum(data.bits & seen, axis=0) + 0.5) / (seen.sum(axis=0) + 1)
    bits, synchrony = data.bits.copy(), len(data.moments.synchrony) > 0
    bits[rows] = np.where(seen[rows], bits[rows], rng.random((len(rows), len(means))) < means)
    chains = Chains(bits[rows], rng, threads, clamped=seen[rows])
    data, model = Data.of(bits, data.weights, synchrony), None
    # A round closes about the share of the gap that the least seen pair was seen in.
    speed, history = max(float(np.quantile(coverage(missing, data.weights), 0.05)), 0.05), []
    span = int(np.ceil(1 / speed))
    for _ in range(MOST_ROUNDS):
        model, result = fit(data, model)
        history.append((data.moments, model))
        if len(history) > span + 1:
            # Parameters and moments are conjugate, so this is an RMS over all directions.
            moved, turned = (
                a.plus(b, -1) for a, b in zip(history[-1], history[-1 - span], strict=True)
            )
            n_terms = (model.matrix.size + len(means)) / 2 + len(model.synchrony)
            drift = np.sqrt(abs(moved.inner(turned)) * data.n_samples / n_terms)
            if drift < LARGEST_DRIFT + np.sqrt(2 * (1 - speed) / speed / N_COMPLETIONS):
                return data, model, result, True
        chains.run(model, 4)
        total, bits = model.times(0), bits.copy()
        for _ in range(N_COMPLETIONS):
            chains.run(model, 1)
            bits[rows] = chains.bits()[: len(rows)]
            total = total.plus(moments_with(bits, data.weights, synchrony), 1 / N_COMPLETIONS)
        data = Data(bits, data.weights, total)
    return data, *fit(data, model), False


def coverage(missing: Array, weights: Array | None) -> Array:
    """Return the share of the rows in which both spins of each pair were seen."""
    products = moments_with(~missing, weights, False).matrix
    means = products.diagonal()
    both = (1 + means + means[:, None] + products) / 4
    np.fill_diagonal(both, (1 + means) / 2)
    return np.asarray(np.maximum(both, 0))


def marginal_log_weights(
    model: Terms, bits: Array, missing: Array, rng: np.random.Generator, threads: Threads
) -> Array:
    """Return the log of each row's weight, summed over its missing spins or estimated if many."""
    result, n_missing = log_weights(model, bits), missing.sum(axis=1)
    for count in range(1, MOST_ENUMERATED + 1):
        which = np.flatnonzero(n_missing == count)
        for batch in row_batches(len(which), 2**count * bits.shape[1]):
            rows = which[batch]
            copies, free = (np.repeat(each[rows], 2**count, axis=0) for each in (bits, missing))
            copies[free] = np.tile(all_states(count).ravel(), len(rows))
            result[rows] = logsumexp(log_weights(model, copies).reshape(len(rows), -1), axis=1)
    if (many := n_missing > MOST_ENUMERATED).any():
        result[many] = _annealed(model, bits[many], missing[many], rng, threads)
    return result


def _annealed(
    model: Terms, bits: Array, missing: Array, rng: np.random.Generator, threads: Threads
) -> Array:
    """Anneal the missing spins of copies of each row, with as many copies as their spread asks."""
    affordable = MOST_WORK // (sweep_cost(bits.shape[1], LANES) * ANNEALING_SWEEPS) * LANES
    n_copies, affordable = LANES, affordable // len(bits)
    while True:
        terms = np.empty((len(bits), n_copies))
        for rows in row_batches(len(bits), n_copies * bits.shape[1]):
            copies, free = (np.repeat(each[rows], n_copies, axis=0) for each in (bits, missing))
            copies[free] = rng.random(np.count_nonzero(free)) < 0.5
            chains = Chains(copies, rng, threads, clamped=~free)
            weights = chains.anneal(model, np.zeros(copies.shape), ANNEALING_SWEEPS, False)
            terms[rows] = weights.reshape(-1, n_copies)
        error = math.sqrt(n_copies * softmax(terms, axis=1).var(axis=1, ddof=1).mean())
        if error <= GOOD_ERROR or 2 * n_copies > affordable:
            break
        n_copies = round_up(min(math.ceil(1.5 * n_copies * (error / GOOD_ERROR) ** 2), affordable))
    if error > 2 * GOOD_ERROR:
        warnings.warn(
            f"The scores of the {len(bits):,} rows with more than {MOST_ENUMERATED} missing values "
            f"are each uncertain by {error:.2f} nats or more. Score fewer rows at a time.",
            ConvergenceWarning,
            stacklevel=4,
        )
    return logsumexp(terms, axis=1) + missing.sum(axis=1) * math.log(2) - math.log(n_copies)
