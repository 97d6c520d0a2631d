"""Small models by enumeration: the Walsh-Hadamard transform gives every moment at once."""

import numpy as np
from scipy import linalg

from dostk._binary.walsh import walsh_hadamard
from dostk._runtime.progress import Progress
from dostk._simd.arrays import Array
from dostk.ising._model import Terms
from dostk.ising._penalty import Penalty

AUTO_SPINS = 20
MAX_SPINS = 24


def _masks(n: int) -> Array:
    """Return the set of spins of each parameter, as bits."""
    singles = 1 << np.arange(n)
    return singles | singles[:, None]


def _counts(n: int) -> Array:
    """Return the number of spins that are on in each state."""
    return n - np.bitwise_count(np.arange(2**n, dtype=np.uint32))


def all_log_weights(model: Terms) -> Array:
    """Return the log weights of all states, whose set bits are spins of -1."""
    n = len(model.matrix)
    interactions = np.zeros(2**n)
    interactions[_masks(n)] = model.matrix
    weights = walsh_hadamard(interactions)
    return weights + model.synchrony[_counts(n)] if len(model.synchrony) else weights


def distribution(model: Terms) -> tuple[Array, float]:
    """Return the probabilities of all states, and ln Z."""
    weights = all_log_weights(model)
    top = weights.max()
    np.exp(weights - top, out=weights)
    total = weights.sum()
    return weights / total, float(top + np.log(total))


def exact_moments(model: Terms) -> Terms:
    probabilities, n = distribution(model)[0], len(model.matrix)
    shares = np.bincount(_counts(n), probabilities) if len(model.synchrony) else np.zeros(0)
    return Terms(walsh_hadamard(probabilities)[_masks(n)], shares)


def means_and_fisher(probabilities: Array, synchrony: bool) -> tuple[Array, Array]:
    """Return the terms' means and covariance: the upper triangle's, and then the synchrony's."""
    n = len(probabilities).bit_length() - 1
    masks, every_moment = _masks(n)[np.triu_indices(n)], walsh_hadamard(probabilities)
    # Spins square to 1, so a product of two terms is the term of their symmetric difference.
    means, products = every_moment[masks], every_moment[masks ^ masks[:, None]]
    if synchrony:
        counts = _counts(n)
        cross = np.array(
            [walsh_hadamard(probabilities * (counts == k))[masks] for k in range(n + 1)]
        )
        shares = np.bincount(counts, probabilities)
        means, products = (
            np.r_[means, shares],
            np.block([[products, cross.T], [cross, np.diag(shares)]]),
        )
    return means, products - np.outer(means, means)


def fit_exact(
    moments: Terms,
    start: Terms | None,
    penalty: Penalty,
    tolerance: float,
    max_iter: int,
    progress: Progress,
) -> tuple[Terms, int, bool]:
    """Maximise the penalised likelihood by Newton's method, to a gradient of ``tolerance``."""
    upper, synchrony = np.triu_indices(len(moments.matrix)), len(moments.synchrony) > 0

    def flat(terms: Terms) -> Array:
        return np.r_[terms.matrix[upper], terms.synchrony]

    def evaluate(values: Array) -> tuple[Terms, Array, float]:
        model = Terms(np.zeros_like(moments.matrix), values[len(upper[0]) :])
        model.matrix[upper] = model.matrix.T[upper] = values[: len(upper[0])]
        probabilities, log_partition = distribution(model)
        return model, probabilities, log_partition - model.inner(moments) + penalty.value(model)

    values = flat(start or Terms(penalty.centre(), np.zeros_like(moments.synchrony)))
    stiffness = penalty.curvature(len(values)) + 1e-12 * np.eye(len(values))
    model, probabilities, loss = evaluate(values)
    for iteration in range(1, max_iter + 1):
        means, fisher = means_and_fisher(probabilities, synchrony)
        gradient = flat(moments.plus(penalty.gradient(model), -1)) - means
        if np.abs(gradient).max() <= tolerance:
            return model, iteration, True
        progress.update(np.log(np.abs(gradient).max() / 2) / np.log(tolerance / 2))
        factor = linalg.cho_factor(fisher + stiffness)
        step = linalg.cho_solve(factor, gradient)
        step /= max(np.abs(step).max(), 1)
        while (trial := evaluate(values + step))[2] > loss - 0.1 * gradient @ step + 1e-13:
            step /= 2
        values, (model, probabilities, loss) = values + step, trial
    return model, max_iter, False
