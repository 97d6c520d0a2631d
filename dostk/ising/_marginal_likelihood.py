"""Rows with missing spins: how many have each pair, and their likelihood."""

import math

import numpy as np
from scipy.special import logsumexp, softmax

from dostk._binary.rows import all_states
from dostk._runtime.parallel import Threads
from dostk._simd.arrays import LANES, Array, round_up, row_batches
from dostk._validation.warning import warn
from dostk.exceptions import NotConvergedWarning
from dostk.ising._chains import Chains, sweep_cost
from dostk.ising._data import moments_with
from dostk.ising._model import Terms, log_weights

MOST_ENUMERATED = 10
ANNEALING_SWEEPS = 200
# The error of an annealed score that is aimed at, within this much work; twice it draws a warning.
GOOD_ERROR, MOST_WORK = 0.05, 3 * 10**10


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
        warn(
            NotConvergedWarning,
            f"The scores of the {len(bits):,} rows with more than {MOST_ENUMERATED} missing values "
            f"are each uncertain by {error:.2f} nats or more. Score fewer rows at a time.",
        )
    return logsumexp(terms, axis=1) + missing.sum(axis=1) * math.log(2) - math.log(n_copies)
