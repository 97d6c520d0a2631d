"""Small models by enumeration: the Walsh-Hadamard transform gives every moment at once."""

import numpy as np
from scipy import linalg

from dostk._binary.walsh import walsh_hadamard
from dostk._runtime.progress import Progress
from dostk._simd.arrays import Array

AUTO_SPINS = 20
MAX_SPINS = 24


def _masks(n: int) -> Array:
    """Return the set of spins of each parameter, as bits."""
    singles = 1 << np.arange(n)
    return singles | singles[:, None]


def distribution(parameters: Array) -> tuple[Array, float]:
    """Return the probabilities of all states, whose set bits are spins of -1, and ln Z."""
    interactions = np.zeros(2 ** len(parameters))
    interactions[_masks(len(parameters))] = parameters
    weights = walsh_hadamard(interactions)
    top = weights.max()
    np.exp(weights - top, out=weights)
    total = weights.sum()
    return weights / total, float(top + np.log(total))


def exact_moments(probabilities: Array) -> Array:
    return np.asarray(walsh_hadamard(probabilities)[_masks(len(probabilities).bit_length() - 1)])


def fit_exact(
    moments: Array, alpha: float, tolerance: float, max_iter: int, progress: Progress
) -> tuple[Array, int, bool]:
    """Maximise the penalised likelihood by Newton's method, to a gradient of ``tolerance``."""
    upper = np.triu_indices(len(moments))
    masks, target = _masks(len(moments))[upper], moments[upper]

    def evaluate(values: Array) -> tuple[Array, Array, float]:
        parameters = np.zeros_like(moments)
        parameters[upper] = parameters.T[upper] = values
        probabilities, log_partition = distribution(parameters)
        loss = log_partition - values @ (target - alpha / 2 * values)
        return parameters, probabilities, float(loss)

    values = np.diag(np.arctanh(0.999 * moments.diagonal()))[upper]
    parameters, probabilities, loss = evaluate(values)
    for iteration in range(1, max_iter + 1):
        every_moment = walsh_hadamard(probabilities)
        model = every_moment[masks]
        gradient = target - model - alpha * values
        if np.abs(gradient).max() <= tolerance:
            return parameters, iteration, True
        progress.update(np.log(np.abs(gradient).max() / 2) / np.log(tolerance / 2))
        # Spins square to 1, so a product of two terms is the term of their symmetric difference.
        hessian = every_moment[masks ^ masks[:, None]] - np.outer(model, model)
        factor = linalg.cho_factor(hessian + (alpha + 1e-12) * np.eye(len(masks)))
        step = linalg.cho_solve(factor, gradient)
        step /= max(np.abs(step).max(), 1)
        while (trial := evaluate(values + step))[2] > loss - 0.1 * gradient @ step + 1e-13:
            step /= 2
        values, (parameters, probabilities, loss) = values + step, trial
    return parameters, max_iter, False
