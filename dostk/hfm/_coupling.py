"""The coupling g, with an error that covers the choice of the gauge.

Fitted in a gauge that was chosen on the same rows, g is too high. Fitted on rows that were held
out, it is that of an imperfect gauge, and too low. The truth lies between.
"""

import math

import numpy as np

from dostk._binary.dependence import blocks_of, dependence
from dostk._simd.arrays import Array
from dostk._validation.warning import warn
from dostk.exceptions import UndersampledWarning
from dostk.hfm._gauge import GAUGES, energies, greedy
from dostk.hfm._theory import LN2, energy_variance, solve_for_g

# Stretches of rows are dealt out to the folds. Neighbours in time then stay together, while rows
# that are sorted by class still give every fold some of each.
N_FOLDS, N_STRETCHES = 5, 50


def estimate_g(bits: Array, gauge: str | None, levels: Array) -> tuple[float, float, float]:
    """Return g, its error, and g in sample. ``levels`` are the rows' energies in the gauge."""
    n_units = bits.shape[1]
    in_sample = low = high = solve_for_g(n_units, float(levels.mean()))
    if gauge is not None:
        low = solve_for_g(n_units, _held_out_energy(bits, gauge))
    if gauge in ("greedy", "exact"):
        low = max(low, -in_sample)  # with a free choice of "on", no g is below 0
    elif gauge is not None:  # sorting may miss the best gauge however many rows there are
        high = solve_for_g(n_units, float(energies(bits, *greedy(bits)).mean()))
    if not math.isfinite(low + in_sample + high):
        return in_sample, math.inf, in_sample
    g = (low + in_sample) / 2
    reach = max(abs(g - low), abs(g - high))
    return (
        g,
        math.hypot(_noise(levels, float(energy_variance(n_units, in_sample))), reach),
        in_sample,
    )


def _held_out_energy(bits: Array, gauge: str) -> float:
    if len(bits) < 2:
        return math.inf
    folds = np.arange(len(bits)) * min(N_STRETCHES, len(bits)) // len(bits) % N_FOLDS
    parts = (
        energies(bits[folds == fold], *GAUGES[gauge](bits[folds != fold]))
        for fold in range(folds.max() + 1)
    )
    return float(sum(part.sum() for part in parts) / len(bits))


def _noise(levels: Array, information: float) -> float:
    """The rows' energies may vary more than the model's, and depend on those before them."""
    variance = max(float(levels.var()), information)
    if blocks := blocks_of(len(levels)):
        sums = np.array([[levels[block].sum()] for block in blocks], np.float64)
        factors, doubt = dependence(sums, np.array([blocks[0].stop * levels.var()]))
        variance *= factors[0]
        if doubt:
            warn(UndersampledWarning, doubt)
    return math.sqrt(variance / len(levels)) / information


def critical_distance(n_units: int, g: float) -> float:
    spread = math.sqrt(energy_variance(n_units, LN2))
    return (LN2 - g) * spread if spread else 0.0
