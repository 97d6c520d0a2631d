"""Maximum pseudolikelihood: predict each spin from the others, with one symmetric matrix."""

import numpy as np
from scipy.optimize import OptimizeResult, minimize

from dostk._runtime.progress import Progress
from dostk._simd.arrays import Array, row_batches
from dostk.ising._data import Data
from dostk.ising._model import Terms, centred, covariance, join, split, uncentred
from dostk.ising._penalty import Penalty


def _loss(parameters: Array, data: Data) -> tuple[float, Array]:
    """Return minus the mean log pseudolikelihood, and its gradient."""
    couplings, fields = (part.astype(np.float32) for part in split(parameters))
    bits, weights = data.bits, data.weights
    loss, pairs, singles = 0.0, np.zeros(parameters.shape), np.zeros(len(parameters))
    for rows in row_batches(len(bits), bits.shape[1], max(2**16, 512 * bits.shape[1])):
        spins = bits[rows].astype(np.float32)
        spins *= 2
        spins -= 1
        local = spins @ couplings
        local += fields
        expected = np.tanh(local)
        # -ln p(s | f) = 2 max(-s f, 0) + ln 2 - ln(1 + |tanh f|), which cannot overflow.
        terms = np.abs(local) - spins * local - np.log((1 + np.abs(expected)) / 2)
        expected -= spins
        if weights is not None:
            terms, expected = (each * np.float32(weights[rows, None]) for each in (terms, expected))
        loss += terms.sum(axis=1).sum(dtype=np.float64)
        pairs += spins.T @ expected
        singles += expected.sum(axis=0)
    return loss / data.n_samples, join(pairs + pairs.T, singles) / data.n_samples


def fit_pseudolikelihood(
    data: Data, penalty: Penalty, tolerance: float, max_iter: int, progress: Progress
) -> tuple[Terms, int, bool]:
    """Run L-BFGS in coordinates that whiten the spins, where it needs few iterations."""
    moments, alpha = data.moments.matrix, penalty.alpha
    # Each coupling is in two of the conditionals, so its penalty counts twice too.
    penalty = penalty._replace(firmness=join(2 * penalty.firmness, penalty.firmness.diagonal()))
    n, means = len(moments), moments.diagonal()
    variances, axes = np.linalg.eigh(covariance(moments))
    variances = np.maximum(variances, 0) + n * alpha + 1e-4
    pair_scales = np.sqrt((variances + variances[:, None]) * variances.mean() / 2)
    field_scales = np.sqrt(1 - means**2 + alpha + 1e-4)
    start = penalty.centre()
    error = np.inf

    def parameters_at(point: Array) -> Array:
        pairs = axes @ (point[n:].reshape(n, n) / pair_scales) @ axes.T
        return start + uncentred(join((pairs + pairs.T) / 2, point[:n] / field_scales), means)

    def objective(point: Array) -> tuple[float, Array]:
        nonlocal error
        model = Terms(parameters_at(point), np.zeros(0))
        loss, gradient = _loss(model.matrix, data)
        pairs, singles = split(centred(gradient + penalty.gradient(model).matrix, means))
        slope = np.append(singles / field_scales, axes.T @ pairs @ axes / pair_scales / 2)
        error = float(np.sqrt(np.mean(slope**2)))
        return loss + penalty.value(model), slope

    def check(intermediate_result: OptimizeResult) -> None:
        progress.update(
            np.log(max(error, tolerance)) / np.log(min(tolerance, 0.5)), "pseudolikelihood"
        )
        if error <= tolerance:
            raise StopIteration

    options = {"maxiter": max_iter, "ftol": 0, "gtol": 0}
    result = minimize(
        objective, np.zeros(n + n * n), jac=True, method="L-BFGS-B", callback=check, options=options
    )
    # Single precision can end the line search just short of the tolerance.
    stalled_near = result.nit < max_iter and error <= 20 * tolerance
    model = Terms(parameters_at(result.x), np.zeros_like(data.moments.synchrony))
    return model, max(result.nit, 1), error <= tolerance or stalled_near
