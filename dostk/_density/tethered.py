"""The mean of some chains, with an error that covers their noise, their starts and their steps."""

import math
from typing import NamedTuple

import numpy as np

from dostk._simd.arrays import Array

# There is no error bar before each chain has been measured for so many steps, and so much time.
LEAST_STEPS, LEAST_TIME = 32, 1.5
N_BATCHES = 4
# The bias that a difference points to, as a part of it: between the steps, the starts, and the
# halves of the time.
BIAS_PER_DIFFERENCE = np.array([0.8, 0.7, 1.0])
# Chains are stuck apart if their means vary by so many times what their own noise explains.
STUCK = 8.0
SIGNIFICANT = 3.5
# What drifts by more than so many errors may go on for this long, as chains do that leave a saddle.
DRIFTING, DRIFT_TIME = 2.0, 20.0


def starts_from_tether(n_chains: int) -> Array:
    return np.arange(n_chains) % 2 == 1


def takes_half_steps(n_chains: int) -> Array:
    return np.arange(n_chains) % 4 >= 2


class Estimate(NamedTuple):
    value: float
    se: float
    have_met: bool  # whether the chains' values overlap
    step_matters: bool  # whether the two sizes of step plainly differ


def estimate(values: Array, time: float) -> Estimate:
    """``values`` are by step and chain, and ``time`` is the least that any chain covers in them."""
    n, means = values.shape[1], values.mean(axis=0)
    if len(values) < LEAST_STEPS or time < LEAST_TIME or not np.isfinite(means).all():
        return Estimate(float(np.median(means)), math.inf, True, False)
    batches = np.array([each.mean(axis=0) for each in np.array_split(values, N_BATCHES)])
    signs = 2.0 * np.array([takes_half_steps(n), starts_from_tether(n)]) - 1
    of_step, of_start = 2 * signs @ means / n
    of_time = batches[N_BATCHES // 2 :].mean() - batches[: N_BATCHES // 2].mean()

    # The variance of one chain's mean, from within the chains and from between them.
    surplus = batches - means - batches.mean(axis=1, keepdims=True) + means.mean()
    within = np.sum(surplus**2) / (n - 1) / (N_BATCHES - 1) / N_BATCHES
    rest = means - means.mean() - signs[0] * of_step / 2
    between = np.sum(rest**2) / (n - 2)
    noise = max(within, np.sum((rest - signs[1] * of_start / 2) ** 2) / (n - 3)) / n
    # A difference has twice the noise of the mean, so as much bias again may hide in it.
    excess = np.maximum(np.array([of_step, of_start, of_time]) ** 2 - 4 * noise, 0)
    variance = 2 * noise + BIAS_PER_DIFFERENCE**2 @ excess
    drift = max(abs(of_time) - DRIFTING * math.sqrt(4 * within / n), 0)
    variance = max(variance, (drift * DRIFT_TIME / (time / 2)) ** 2)
    if between > STUCK * within:  # nothing says how the places where they are stuck weigh
        variance = max(variance, between)
    have_met = between <= max(STUCK * within, values.var(axis=0).mean())
    step_matters = of_step**2 > SIGNIFICANT**2 * 4 * max(noise, between / n)
    return Estimate(float(means.mean()), math.sqrt(variance), bool(have_met), bool(step_matters))
