"""Choosing the temperatures. It affects how fast a result comes, not whether it is right.

A pass has up to two *legs*, which both start from random states at beta = 0: one cools toward the
low levels, and one goes to negative beta, toward the high ones. A leg is cut into *segments* that
take equally long. The force dU/dbeta fluctuates, and a segment adds to the variance of the log
weights (its step in beta)^2 * (the force's variance * its correlation time) / (its duration). So
the total is least if beta moves slowly where that product, the *friction*, is large.
"""

import numpy as np
from scipy.ndimage import uniform_filter1d

from dostk._simd.arrays import Array

N_SEGMENTS = 48
# Where nothing is planned, a segment's step is this over the spread of the force, but beta grows
# by no more than a factor. The first is short, since the force is not known yet.
UNPLANNED_STEP, MOST_GROWTH, FIRST_STEP = 1.5, 1.5, 1e-4
# The fractions of the time that go by friction, evenly to all levels, and evenly in ln(beta).
TIME_BY_FRICTION, TIME_BY_LEVEL, TIME_BY_RATIO = 0.75, 0.15, 0.1
# Heating back measures the friction of slow processes too. If it opens a gap of well over these
# nats, that measure gets this fraction of the time.
TELLING_GAP, MOST_BY_GAP = 4.0, 0.6

# What a leg has seen is a row per segment with these columns; a plan has the first two. A record's
# worth is 1 if it is independent of the last, and least where chains are frozen apart.
END, WORTH, VARIANCE, FRICTION = range(4)


def describe(end: float, sums: Array, squares: float, n_rungs: int) -> list[float]:
    """Return a segment's row, from each chain's sum of forces about the mean, and all squares.

    Lasting differences between chains count only as far as the chains still move: more time does
    not help where they are frozen.
    """
    between = float(np.mean(sums**2)) / n_rungs**2
    variance = max(squares / len(sums) / n_rungs - between, 0.0) * n_rungs / (n_rungs - 1)
    n_independent = min(1 + variance / between, n_rungs) if between > 1e-12 else n_rungs
    # A segment that is one sample is probably the same sample as many of its neighbours.
    worth = n_independent / n_rungs / (1 + N_SEGMENTS / 2 / n_independent**2)
    return [end, worth, variance, min(between, variance) * n_rungs]


def next_beta(seen: Array) -> float:
    """Return the end of a segment beyond all that was planned."""
    if not len(seen):
        return FIRST_STEP
    beta, spread = seen[-1, END], np.sqrt(seen[-2:, VARIANCE].mean())
    fastest = max(beta * (MOST_GROWTH - 1), min(0.3 / (spread or np.inf), 1.0), min(3 * beta, 0.1))
    return float(beta + min(UNPLANNED_STEP / max(spread, 1e-300), fastest))


def plan(legs: list[Array], by_level: bool, gaps: list[Array]) -> list[Array]:
    """Return each leg's segments, from what the legs of the last pass have seen.

    ``gaps`` are those between heating and cooling at each leg's edges, or a guess at them.
    """
    lengths, total_gap = [], sum(gap.max() for gap in gaps)
    for seen, gap in zip(legs, gaps, strict=True):
        losses = uniform_filter1d(np.diff(np.maximum.accumulate(gap)), 3)
        edges = np.r_[0, seen[:, END]]
        steps, scale = np.diff(edges), 1 / max(np.sqrt(seen[0, VARIANCE]), 1)
        ratios = np.diff(np.log(edges + scale))
        by_friction = steps * np.sqrt(seen[:, FRICTION]), np.sqrt(np.maximum(losses, 0))
        lengths.append([*by_friction, steps * seen[:, VARIANCE], ratios])
    totals = np.maximum(np.sum([np.sum(each, axis=1) for each in lengths], axis=0), 1e-300)
    by_gap = MOST_BY_GAP * total_gap / (total_gap + TELLING_GAP)
    shares = TIME_BY_FRICTION - by_gap, by_gap, TIME_BY_LEVEL * by_level, TIME_BY_RATIO
    mixture = np.array(shares) / totals
    times = [np.r_[0, np.cumsum(mixture @ each)] for each in lengths]
    whole = sum(time[-1] for time in times)
    plans = []
    for seen, time in zip(legs, times, strict=True):
        marks = np.linspace(0, time[-1], max(round(N_SEGMENTS * time[-1] / whole), 1) + 1)[1:]
        ends = np.interp(marks, time, np.r_[0, seen[:, END]])
        worths = seen[np.minimum(np.searchsorted(seen[:, END], ends), len(seen) - 1), WORTH]
        plans.append(np.column_stack([ends, worths]))
    return plans
