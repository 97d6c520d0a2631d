"""The replica-symmetric entropy of the ±1 perceptron."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit, log_ndtr, logit, ndtr

from dostk._simd.arrays import Array
from dostk._validation.checks import check_flag, check_option
from dostk._validation.warning import warn
from dostk.exceptions import ApproximationWarning

# A standard normal measure, with nodes that crowd around 0, where an overlap near 1 puts a step.
_ANGLES = np.linspace(-7, 7, 301)
_NODES = 0.016 * np.sinh(_ANGLES)
_WEIGHTS = np.cosh(_ANGLES) * np.exp(-(_NODES**2) / 2)
_WEIGHTS /= _WEIGHTS.sum()
LARGEST_OVERLAP = 1 - 1e-5
MOST_ITERATIONS = 3000


def replica_entropy(
    alpha: ArrayLike,
    labels: str = "random",
    error_rate: ArrayLike = 0.0,
    *,
    return_valid: bool = False,
) -> Any:
    """Return S(E)/N of a ±1 perceptron on Gaussian rows, for large N and P.

    Replica symmetry holds as long as this entropy is not negative. For solutions, that is up to
    the capacity of 0.833 with random labels, and up to 1.245 with a teacher, beyond which the
    teacher is the only one. Past those points the value is negative or, where the equations have
    no solution, NaN; it is then no entropy, and there is a warning.

    Parameters
    ----------
    alpha : float or array-like
        P/N, the rows per weight.
    labels : {"random", "teacher"}, default="random"
        Fair coins, or the outputs of a random ±1 perceptron.
    error_rate : float or array-like, default=0.0
        E/P, from 0 to 1. It broadcasts against ``alpha``.
    return_valid : bool, default=False
        Whether to return marks in place of the warning.

    Returns
    -------
    entropy : float or ndarray
        In nats per weight.
    valid : bool or ndarray
        Where replica symmetry holds. Only if ``return_valid``.

    Examples
    --------
    >>> from dostk.theory import replica_entropy
    >>> replica_entropy([0.2, 0.5], "teacher").round(4)
    array([0.5586, 0.3721])
    """
    check_option("labels", labels, ("random", "teacher"))
    loads, rates = np.broadcast_arrays(np.asarray(alpha, float), np.asarray(error_rate, float))
    if not np.all((loads >= 0) & np.isfinite(loads)):
        raise ValueError(f"alpha must be finite and at least 0, got {alpha!r}.")
    if not np.all((rates >= 0) & (rates <= 1)):
        raise ValueError(f"error_rate must be from 0 to 1, got {error_rate!r}.")
    # Negating the weights turns every error into a success.
    load, rate = loads.reshape(-1, 1), np.minimum(rates, 1 - rates).reshape(-1, 1)
    entropy = _saddle_point(load, rate, labels == "teacher", 0 * rate)
    if labels == "teacher":
        # The networks around the teacher are a second branch, and the larger one counts.
        near = np.flatnonzero((rate[:, 0] > 0) & (load[:, 0] > 1))
        start = np.minimum(np.cos(np.pi * rate[near]), 0.9999)
        entropy[near] = np.fmax(entropy[near], _saddle_point(load[near], rate[near], True, start))
    entropy = entropy.reshape(loads.shape)
    valid = entropy >= 0
    if check_flag("return_valid", return_valid):
        return entropy[()], valid[()]
    if not valid.all():
        place = f"alpha = {loads[~valid].flat[0]:g}, error_rate = {rates[~valid].flat[0]:g}"
        warn(
            ApproximationWarning,
            f"Replica symmetry does not hold, or has no solution, at {place}: negative values "
            "and NaN are not entropies.",
        )
    return entropy[()]


def _saddle_point(alpha: Array, rate: Array, teacher: bool, start: Array) -> Array:
    """Iterate the overlap of two networks and that with the teacher, at a fixed rate of errors."""
    overlap, alignment = start**2 + 1e-3 * (1 - start**2), start.copy()
    beta, entropy = -logit(np.maximum(rate, 1e-300)), np.full(len(rate), np.nan)
    left, damping, before = np.arange(len(rate)), 0.5 / (1 + alpha / 4), np.zeros_like(rate)
    for _ in range(MOST_ITERATIONS):
        if not len(left):
            break
        q, r, load = overlap[left], alignment[left], alpha[left]
        rest = np.maximum(q - r**2, 1e-12)
        tilt = 2 * ndtr(_NODES * r / np.sqrt(rest)) if teacher else np.ones_like(q)
        beta[left] = b = _temperature(q, tilt, rate[left], beta[left])
        log_row, force = _row(_NODES, q, b)
        noise, signal = load * _mean(tilt * force**2), 0 * q
        if teacher:
            signal = load * np.sqrt(2 / np.pi) * _mean(_row(_NODES * np.sqrt(rest / q), q, b)[1])
        fields = np.sqrt(noise) * _NODES + signal
        of_weights = _mean(np.logaddexp(fields, -fields)) - noise * (1 - q) / 2 - signal * r
        value = of_weights + load * (_mean(tilt * log_row) + b * rate[left])

        steps = _mean(np.tanh(fields) ** 2) - q, _mean(np.tanh(fields)) - r
        # Many rows make the equations stiff, so a step that reverses the last one is shortened.
        swinging = (steps[1] * before[left] < 0) & (np.abs(steps[1]) > 1e-7)
        factor = np.where(swinging, 0.6, 1.02)
        damping[left], before[left] = np.minimum(damping[left] * factor, 0.5), steps[1]
        alignment[left] = r = r + damping[left] * steps[1]
        overlap[left] = np.maximum(q + damping[left] * steps[0], r**2 + 1e-9)
        done = np.max(np.abs(steps), axis=0)[:, 0] < 1e-6
        entropy[left[done]] = value[done, 0]
        left = left[~done & (overlap[left, 0] < LARGEST_OVERLAP)]
    return entropy


def _temperature(overlap: Array, tilt: Array, rate: Array, beta: Array) -> Array:
    """Return the beta at which rows err at this rate, by Newton's method from the last one."""
    gaps = _NODES * np.sqrt(overlap / (1 - overlap))
    odds = log_ndtr(-gaps) - log_ndtr(gaps)
    for _ in range(3):
        errs = expit(odds - beta)
        seen, slope = _mean(tilt * errs) + 1e-300, _mean(tilt * errs * (1 - errs)) + 1e-300
        step = np.log(seen / np.maximum(rate, 1e-300)) * seen / slope
        beta = np.clip(beta + np.where(rate > 0, np.clip(step, -1, 1), 0), -50, 700)
    return beta


def _row(nodes: Array, overlap: Array, beta: Array) -> tuple[Array, Array]:
    """Return a row's log weight and its slope, given the shared field."""
    gaps = nodes * np.sqrt(overlap / (1 - overlap))
    log_row = np.logaddexp(log_ndtr(gaps), log_ndtr(-gaps) - beta)
    density = np.exp(-(gaps**2) / 2 - log_row) / np.sqrt(2 * np.pi * (1 - overlap))
    return log_row, -np.expm1(-beta) * density


def _mean(values: Array) -> Array:
    return np.sum(values * _WEIGHTS, axis=1, keepdims=True)
