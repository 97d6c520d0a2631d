"""How much successive rows, such as the time bins of a recording, widen the errors of means.

The rows are cut into blocks. If they are independent, the variance of a block's sum is its length
times that of a row. The ratio of the two is the factor on the variance of the mean.
"""

import math
from typing import NamedTuple

import numpy as np

from dostk._simd.arrays import Array

LEAST_BLOCKS, MOST_BLOCKS, LEAST_LENGTH = 16, 128, 2
# Blocks double while neighbours correlate by the first figure. Beyond the second, none is too long.
SHORT_MEMORY, ENDLESS_MEMORY = 0.1, 0.4
SIGNIFICANT = 3.5  # standard errors

SORTED = (
    "The rows are sorted, or drift throughout. The standard errors are widened for that, and may "
    "still be too small. If the order of the rows means nothing, shuffle them."
)


class Dependence(NamedTuple):
    factors: Array  # on the variances; 1 where the rows could as well be independent
    doubt: str = ""


def blocks_of(n_rows: int) -> list[slice]:
    """Return consecutive blocks of equal length; none if there are too few rows."""
    count = min(2 ** max(n_rows // LEAST_LENGTH, 1).bit_length() // 2, MOST_BLOCKS)
    length = n_rows // count
    return [slice(k * length, (k + 1) * length) for k in range(count)] * (count >= LEAST_BLOCKS)


def dependence(sums: Array, variances: Array) -> Dependence:
    """``sums`` is (n_blocks, n_means), and ``variances`` theirs if the rows were independent."""
    factors, varies = np.ones(len(variances)), variances > 1e-9 * variances.max(initial=0)
    if not varies.any():
        return Dependence(factors)
    scores = (sums - sums.mean(axis=0))[:, varies] / np.sqrt(variances[varies], dtype=sums.dtype)
    while True:
        count = len(scores)
        ratios = np.einsum("bk,bk->k", scores, scores).astype(np.float64) / (count - 1) + 1e-9
        memory = np.einsum("bk,bk->", scores[1:], scores[:-1]) / (count - 1) / ratios.sum()
        memory += 1 / count
        if memory < SHORT_MEMORY or count == LEAST_BLOCKS:
            break
        scores = (scores[::2] + scores[1::2]) / math.sqrt(2)
    # Each ratio is a chi-squared, whose cube root is about normal.
    roots, noise = np.cbrt(ratios), math.sqrt(2 / 9 / (count - 1))
    excess = (roots - 1) / noise
    shared = excess.sum() / math.sqrt(len(roots)) > SIGNIFICANT
    outlying = excess > SIGNIFICANT + math.sqrt(math.log(len(roots)) / 2)
    is_endless = bool(memory > ENDLESS_MEMORY and (shared or outlying.any()))
    # They are drawn toward their mean by as much of their scatter as is noise.
    trust = max(1 - (noise * roots.mean()) ** 2 / max(roots.var(), 1e-12), 0)
    pooled = ratios.mean() + trust * (ratios - ratios.mean()) if shared else 1
    found = np.where(outlying & ~shared, ratios, pooled)
    factors[varies] = np.where(found > 1, found * (1 + 2 * max(memory, 0)), 1)
    return Dependence(factors, SORTED * is_endless)
