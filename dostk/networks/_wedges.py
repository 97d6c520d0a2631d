"""Levels that no walk will find, because nearly parallel rows leave only a thin wedge for them.

If two rows with different labels lie at a small angle, that angle is about the share of networks
that tell them apart. Several such shares multiply, and nothing slopes toward the networks that are
left, though they may be astronomically many. The sign of this is a cliff: a level that still holds
very many networks, next to one with none.
"""

import math

import numpy as np
from scipy.optimize import nnls
from scipy.spatial.distance import cdist

from dostk._simd.arrays import Array
from dostk.networks._general.architecture import Architecture

# A cliff is this many nats high. The search looks around all the networks of a lower one.
LEAST_CLIFF = 8.0
WIDEST_ANGLE = 0.2
# Below these angles, rows are the same but for rounding.
SAME_ROW, SAME_CONE = 1e-14, 1e-9
MOST_ROWS_TRIED = 64
PAIR_WORK = 10**8
CONE_WORK = 10**10


def cliff_height(entropy: Array) -> float:
    """Return the lowest level's entropy, less the drop that leads to it from the next one found."""
    lowest, *above = entropy[entropy > -np.inf][:2]
    return float(2 * lowest - max([lowest, *above]))


def idle_entropy(architecture: Architecture, inputs: Array) -> float:
    """Return the log of the number of networks that compute the same by symmetry alone."""
    first, total = architecture.stages[0], 0.0
    for stage, negatable in zip(architecture.stages[:-1], architecture.negatable, strict=False):
        total += math.lgamma(stage.n_units + 1) + negatable * stage.n_units * math.log(2)
    n_idle = 0 if first.is_conv else first.n_units * np.count_nonzero(~inputs.any(axis=0))
    return total + n_idle * math.log(len(architecture.values))


def thin_wedge(
    architecture: Architecture, inputs: Array, labels: Array, wrong: Array | None, thorough: bool
) -> str:
    """Name rows that leave a thin wedge, or return "".

    That is for mending one of the rows that a network gets ``wrong``, or without these marks, for
    telling any two rows apart.
    """
    first, values = architecture.stages[0], architecture.values
    if values and not first.is_conv and first.fan_in * math.log(len(values)) < LEAST_CLIFF:
        return ""  # the walk has tried all that a unit can do
    tops = np.abs(inputs).max(axis=1, keepdims=True).astype(np.float64)
    rows = inputs / np.where(tops > 0, tops, 1)
    rows /= np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1)
    linear = len(architecture.stages) == 1 and architecture.n_outputs <= 2
    odd = linear or first.activation == "sign"  # a row's negative tells nothing new
    tried = np.flatnonzero(rows.any(axis=1) & (wrong is None or wrong))
    tried = tried[: max(MOST_ROWS_TRIED, PAIR_WORK // rows.size)]
    angles, opposite = cdist(rows[tried], rows), cdist(-rows[tried], rows)
    if wrong is None:
        angles = np.minimum(angles, opposite) if odd else angles
        angles[np.arange(len(tried)), tried] = np.inf
    else:
        differ = labels[tried, None] != labels
        angles = np.where(differ, angles, opposite if linear else np.inf)
        angles[:, wrong] = np.inf
    least = angles.min(axis=1, initial=np.inf)
    thin = (least > SAME_ROW) & (least < WIDEST_ANGLE)
    if thorough and wrong is not None and linear and not wrong.all():
        # In a perceptron, several rows together can close a wedge, or leave a thin one.
        signed = rows * (2.0 * labels - 1)[:, None]
        for index in range(
            min(CONE_WORK // (rows.size * min(rows.shape)), len(tried), MOST_ROWS_TRIED)
        ):
            gap = nnls(signed[~wrong].T, -signed[tried[index]], maxiter=100 * len(rows))[1]
            thin[index] &= gap > SAME_CONE or least[index] < 1e3 * SAME_CONE
            if not thin[index] and SAME_CONE < gap < WIDEST_ANGLE / 10:
                return f"Row {tried[index]} is within {gap:.1g} radians of a sum of other rows"
    if not thin.any():
        return ""
    index = int(np.where(thin, least, np.inf).argmin())
    pair = sorted([tried[index], angles[index].argmin()])
    return f"Rows {pair[0]} and {pair[1]} are nearly parallel, {least[index]:.1g} radians apart"
