"""The approximate entropy of a perceptron, from its rows to its levels, and doubts about it."""

import hashlib
import math
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

from dostk._simd.arrays import Array, row_batches
from dostk.networks._quantize import snap
from dostk.theory._cooling import Cooling
from dostk.theory._inversion import discreteness, mend_bulk, saddle_point
from dostk.theory._propagation import Perceptron

# Larger problems, in multiplications per update, are worked in single precision.
DOUBLE_WORK = 3 * 10**7
SAMPLING_WORK = 10**10
LEAST_SAMPLE, MOST_SAMPLE = 2000, 50_000
# The Gaussian picture needs a sum of many comparable terms in every direction that the rows probe.
LEAST_EFFECTIVE_WEIGHTS = 6
MOST_LONE_TERMS = 3.5  # each row of a single term adds about 0.2 nats
LARGEST_COST_RATIO = 15
LEAST_ROWS_OF_A_COST = 8
LARGEST_TYPICAL_COSINE = 0.75
MOST_TWINS = {0.99: 0.05, 0.93: 0.8}  # the share of rows with another above such a cosine
LARGEST_GAP_IN_BULK, MOST_MISSED = 0.5, 1.5  # in nats


def make_perceptron(
    X: Array, signs: Array, costs: Array, values: tuple[int, ...], intercept: float
) -> Perceptron:
    """Normalise rows that are not all zeros, a batch at a time."""
    shape = len(X), X.shape[1] + bool(intercept)
    single = math.prod(shape) * min(shape) > DOUBLE_WORK
    rows, thresholds = np.empty(shape, np.float32 if single else np.float64), np.zeros(len(X))
    for batch in row_batches(*shape):
        real = np.full((batch.stop - batch.start, shape[1]), intercept)
        real[:, : X.shape[1]] = X[batch]
        if values:
            thresholds[batch] = signs[batch] * _thresholds(real, values)
        real /= np.abs(real).max(axis=1, keepdims=True)
        rows[batch] = real * (signs[batch] / np.linalg.norm(real, axis=1))[:, None]
    # The approximation would count a repeated row's constraint twice, so its costs are added.
    first: dict[bytes, int] = {}
    twins = [first.setdefault(hashlib.sha256(row + 0).digest(), k) for k, row in enumerate(rows)]
    if len(first) < len(rows):
        kept = list(first.values())
        rows, thresholds, costs = rows[kept], thresholds[kept], np.bincount(twins, costs)[kept]
    return Perceptron(rows, thresholds, costs, np.array(values, np.float64))


def _thresholds(real: Array, values: tuple[int, ...]) -> Array:
    """Rows of whole numbers can tie, so put the threshold midway between two possible sums."""
    integers, on_grid = snap(real, 2.0**29)
    spacing = np.maximum(np.gcd.reduce(integers, axis=1), 1) * np.gcd.reduce(np.diff(values))
    last_failing = -(-values[0] * integers.sum(axis=1, dtype=np.int64) % spacing)
    middles = (last_failing + spacing / 2) / np.maximum(np.linalg.norm(integers, axis=1), 1)
    return np.where(on_grid & (np.abs(middles) > 1e-4), middles, 0)


def random_errors(perceptron: Perceptron, costs: Array) -> Array:
    """Return the total of whole ``costs`` over the errors of random networks, from a fixed seed."""
    rows, values, rng = perceptron.rows, perceptron.values, np.random.default_rng(0)
    count, totals = int(np.clip(SAMPLING_WORK // rows.size, LEAST_SAMPLE, MOST_SAMPLE)), []
    for batch in row_batches(count, max(rows.shape), 2**21):
        shape = batch.stop - batch.start, rows.shape[1]
        if len(values):
            weights = values.astype(rows.dtype)[
                rng.integers(len(values), size=shape, dtype=np.uint8)
            ]
        else:
            weights = rng.standard_normal(shape, rows.dtype)
        totals.append((weights @ rows.T <= perceptron.thresholds) @ costs)
    sample = np.concatenate(totals)
    return np.r_[sample, costs.sum() - sample] if perceptron.is_symmetric else sample


class Approximation(NamedTuple):
    entropy: Array  # by the total of whole costs; NaN where cooling did not reach
    void: bool  # the entropy of finite weights turned negative
    gap: float  # the largest difference from ln Z by random networks, where they tell it


def invert(
    perceptron: Perceptron, sides: list[Cooling], costs: Array, sample: Array
) -> Approximation:
    """``costs`` are the perceptron's, in the whole units of the levels."""
    total, values = int(costs.sum()), perceptron.values
    unit = perceptron.costs.sum() / total
    log_volume = perceptron.rows.shape[1] * math.log(len(values)) if len(values) else 0.0
    low, high = (
        np.reshape(side.points, (-1, 3)) * [unit, 1, 1 / unit] for side in (sides[0], sides[-1])
    )
    ends = [
        points[-1, 1] if len(points) and points[-1, 0] == np.inf else np.nan
        for points in (low, high)
    ]
    low, high = low[np.isfinite(low[:, 0])], high[np.isfinite(high[:, 0])][:0:-1]
    mirrored = np.c_[-high[:, 0], high[:, 1] + high[:, 0] * total, total - high[:, 2]]
    points, entropy = np.r_[mirrored, low], np.full(total + 1, np.nan)
    if len(points) > 2:
        entropy = saddle_point(points, total, np.arange(total + 1.0))
    correction = discreteness(costs)
    entropy = np.where(correction > -np.inf, entropy + correction, -np.inf)
    entropy = mend_bulk(entropy - log_volume, sample) + log_volume
    entropy[[0, -1]] = ends

    peak, void = int(np.median(sample)), False
    for side, outward in ((sides[0], entropy[peak::-1]), (sides[-1], entropy[peak:])):
        negative = np.flatnonzero(np.isfinite(outward) & (outward < 0) & bool(len(values)))
        # Uneven costs leave nearly empty levels between full ones, so only the far end counts.
        full = np.flatnonzero(outward >= 0)
        if side.ending == "void" or (len(negative) and len(full) and negative[-1] > full[-1]):
            outward[full[-1] + 1 if len(full) else 0 :], void = -np.inf, True

    log_weights = -points[:, :1] * sample
    counted = logsumexp(log_weights, axis=1)
    reliable = 2 * counted - logsumexp(2 * log_weights, axis=1) > math.log(100)
    gaps = np.abs(counted - math.log(len(sample)) + log_volume - points[:, 1])
    return Approximation(entropy, void, float(gaps[reliable].max(initial=0)))


def doubt(perceptron: Perceptron, sides: list[Cooling], result: Approximation) -> str:
    """Name the reason, if there is one, not to trust the Gaussian picture on these rows."""
    rows, (kinds, counts) = perceptron.rows, np.unique(perceptron.costs, return_counts=True)
    # One over the number of comparable terms in each row's sum.
    fourths = np.concatenate(
        [np.sum(rows[batch] ** 4, axis=1) for batch in row_batches(*rows.shape)]
    )
    few = fourths[fourths > 1 / LEAST_EFFECTIVE_WEIGHTS]
    lumpy = 2 * len(few) > len(fourths) or few @ few > MOST_LONE_TERMS
    if len(perceptron.values) and lumpy:
        return (
            "the sums of many rows have only a few comparable terms, so there are few weights or a "
            "few dominant features (bring them to similar scales)"
        )
    some = perceptron.rows[:: len(perceptron.rows) // 200 + 1]
    cosines = np.abs(some @ some.T)[np.triu_indices(len(some), 1)]
    if len(cosines) and np.median(cosines) > LARGEST_TYPICAL_COSINE:
        return "the rows are nearly parallel (centre the features)"
    if abs(missed := max((side.missed for side in sides), key=abs)) > MOST_MISSED:
        return (
            "rows that nearly repeat or contradict another are each taken for news, which puts "
            f"some entropies about {abs(missed):.0f} nats too {'low' if missed > 0 else 'high'}"
        )
    closeness = np.abs(some @ rows.T)
    if any(np.mean(np.sum(closeness > c, axis=1) > 1) > most for c, most in MOST_TWINS.items()):
        return "many rows nearly repeat or contradict another, and each is taken for news"
    if result.gap > LARGEST_GAP_IN_BULK:
        return f"its ln Z is {result.gap:.1f} nats from that of random networks"
    uneven = counts[0] < LEAST_ROWS_OF_A_COST or kinds[-1] >= LARGEST_COST_RATIO * kinds[0]
    if len(kinds) > 1 and uneven:
        return (
            "with such uneven weights, the levels near the ends belong to a few particular rows, "
            "and can be off by several nats, as can ln Z at finite temperature"
        )
    return ""
