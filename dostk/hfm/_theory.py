"""The model's exact properties.

The closed forms lose all accuracy near g = ln 2, so these sum over the n energies instead. Two
states have the energy 0, and 2^k have the energy k.
"""

import math

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import brentq
from scipy.special import log_softmax, logsumexp

from dostk._simd.arrays import Array
from dostk._validation.checks import check_int

MAX_UNITS = 10**6
LN2 = math.log(2)


def _log_weights(n: int, g: ArrayLike) -> tuple[Array, Array]:
    """Return each energy's log weight, counted from the dominant end, and that end's own."""
    energies = np.arange(check_int("n", n, 1, MAX_UNITS))
    slope = LN2 - np.asarray(g, np.float64)[..., None]
    if np.isnan(slope).any():
        raise ValueError(f"g must be a number or infinite, got {g!r}.")
    origin = np.where(slope > 0, n - 1, 0)
    with np.errstate(invalid="ignore", over="ignore"):
        relative = np.where(energies == origin, 0, (energies - origin) * slope)
        return relative + LN2 * (energies == 0), np.where(origin, origin * slope, 0)[..., 0]


def energy_log_probabilities(n: int, g: ArrayLike) -> Array:
    return np.asarray(log_softmax(_log_weights(n, g)[0], axis=-1))


def log_partition(n: int, g: ArrayLike) -> Array:
    """Return ln Z.

    Parameters
    ----------
    n : int
        The number of units.
    g : float or array-like
        The coupling; it may be infinite.

    Returns
    -------
    float or ndarray
        Shaped like ``g``.

    Examples
    --------
    >>> from dostk.hfm import log_partition
    >>> bool(np.isclose(log_partition(5, 0.0), np.log(2**5)))
    True
    """
    relative, offset = _log_weights(n, g)
    return logsumexp(relative, axis=-1) + offset


def mean_energy(n: int, g: ArrayLike) -> Array:
    """Return the mean of H; the parameters are those of :func:`log_partition`."""
    return np.sum(np.exp(energy_log_probabilities(n, g)) * np.arange(n), axis=-1)


def energy_variance(n: int, g: ArrayLike) -> Array:
    """Return the variance of H, which is the Fisher information of g; see :func:`log_partition`."""
    deviations = np.arange(check_int("n", n, 1, MAX_UNITS)) - np.expand_dims(mean_energy(n, g), -1)
    return np.sum(np.exp(energy_log_probabilities(n, g)) * deviations**2, axis=-1)


def magnetization(n: int, g: ArrayLike) -> Array:
    """Return the probability that each of the n units is on; see :func:`log_partition`."""
    last = np.exp(energy_log_probabilities(n, g))
    # A unit is on if it is the last one, and half of the time if a later one is.
    result = (np.cumsum(last[..., ::-1], axis=-1)[..., ::-1] + last) / 2
    result[..., 0] = 0.5
    return np.asarray(result)


def solve_for_g(n: int, energy: float) -> float:
    """Return the g at which the mean of H is ``energy``."""
    if not 0 < energy < n - 1:
        return math.inf if energy <= 0 else -math.inf
    return float(brentq(lambda g: mean_energy(n, g) - energy, -50, 50, xtol=1e-14))
