"""The replica-symmetric entropy of the ±1 perceptron."""

import warnings
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import log_ndtr, logit, ndtr

from dostk._simd.arrays import Array
from dostk._validation.checks import check_flag, check_option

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
        warnings.warn(
            f"Replica symmetry does not hold at alpha = {loads[~valid].flat[0]:g} and error_rate = "
            f"{rates[~valid].flat[0]:g}: negative values and NaN are not entropies.",
            UserWarning,
            stacklevel=2,
        )
    return entropy[()]


def _saddle_point(alpha: Array, rate: Array, teacher: bool, start: Array) -> Array:
    """Iterate the overlap of two networks, that with the teacher, and the inverse temperature."""
    overlap, alignment = np.maximum(start**2, 1e-9), start.copy()
    beta, entropy = -logit(np.maximum(rate, 1e-300)), np.full(len(rate), np.nan)
    left = np.arange(len(rate))
    for _ in range(MOST_ITERATIONS):
        if not len(left):
            break
        q, r, b, load = overlap[left], alignment[left], beta[left], alpha[left]
        rest = np.maximum(q - r**2, 1e-12)
        tilt = 2 * ndtr(_NODES * r / np.sqrt(rest)) if teacher else 1.0
        log_row, force, errs = _row(_NODES, q, b)
        noise, signal = load * _mean(tilt * force**2), 0 * q
        if teacher:
            signal = load * np.sqrt(2 / np.pi) * _mean(_row(_NODES * np.sqrt(rest / q), q, b)[1])
        fields = np.sqrt(noise) * _NODES + signal
        of_weights = _mean(np.logaddexp(fields, -fields)) - noise * (1 - q) / 2 - signal * r
        value = of_weights + load * (_mean(tilt * log_row) + b * rate[left])

        steps = _mean(np.tanh(fields) ** 2) - q, _mean(np.tanh(fields)) - r
        seen, goal = (logit(np.clip(x, 1e-300, 0.99)) for x in (_mean(tilt * errs), rate[left]))
        cooling = np.where(rate[left] > 0, np.clip(seen - goal, -1, 1), 0)
        overlap[left], alignment[left] = np.maximum(q + steps[0] / 2, 1e-9), r + steps[1] / 2
        beta[left] = np.maximum(b + cooling / 2, 0)
        done = np.max(np.abs([*steps, cooling]), axis=0)[:, 0] < 1e-6
        entropy[left[done]] = value[done, 0]
        left = left[~done & (overlap[left, 0] < LARGEST_OVERLAP)]
    return entropy


def _row(nodes: Array, overlap: Array, beta: Array) -> tuple[Array, Array, Array]:
    """Return a row's log weight, its slope, and its chance of an error, given the shared field."""
    gaps = nodes * np.sqrt(overlap / (1 - overlap))
    wrong = log_ndtr(-gaps) - beta
    log_row = np.logaddexp(log_ndtr(gaps), wrong)
    density = np.exp(-(gaps**2) / 2 - log_row) / np.sqrt(2 * np.pi * (1 - overlap))
    return log_row, -np.expm1(-beta) * density, np.exp(wrong - log_row)


def _mean(values: Array) -> Array:
    return np.sum(values * _WEIGHTS, axis=1, keepdims=True)
