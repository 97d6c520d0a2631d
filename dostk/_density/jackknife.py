"""Standard errors from independent replicas, by leaving out one at a time.

The arrays here have a column for the estimate from all replicas, and then one without each.
"""

from typing import NamedTuple

import numpy as np

from dostk._density.log_arrays import log_sum
from dostk._simd.arrays import Array

# An expansion in the standard error says nothing beyond this.
LARGEST_EXPANDED = 0.5


class Summary(NamedTuple):
    """Flat arrays over cells, or over levels; ``Measurement`` documents them."""

    log_probability: Array
    se: Array
    se_by_level: Array
    deviations: Array | None = None
    cell_deviations: Array | None = None


@np.errstate(divide="ignore", invalid="ignore")
def summarise(log_probabilities: Array, n_values: int, detailed: bool, binned: bool) -> Summary:
    """Deviations are given only if ``detailed``; those of cells only if levels are ``binned``."""
    log_probability, se = jackknife(log_probabilities)
    # The shifts must not change the total, which is 1 unless cells are missing.
    log_probability += np.nan_to_num(log_sum(log_probabilities[:, 0]) - log_sum(log_probability))
    by_level, se_by_level = log_probabilities, se
    if n_values > 1:
        grid = log_probabilities.reshape(-1, n_values, log_probabilities.shape[1])
        by_level = np.logaddexp.reduce(grid, axis=1)
        se_by_level = jackknife(by_level)[1]
    if not detailed:
        return Summary(log_probability, se, se_by_level)
    by_cell = scale_deviations(log_probabilities, se) if binned and n_values > 1 else None
    return Summary(
        log_probability, se, se_by_level, scale_deviations(by_level, se_by_level), by_cell
    )


def scale_deviations(values: Array, se: Array) -> Array:
    """Return each replica's part in each error, such that their squares sum to its square."""
    pulls = values[:, 1:].mean(axis=1, keepdims=True) - values[:, 1:]
    scaled = pulls * (se / np.linalg.norm(pulls, axis=1))[:, None]
    scaled = np.where(np.isfinite(scaled), scaled, 0)
    # The probabilities sum to 1, which the widening, level by level, does not respect.
    return (scaled - np.exp(values[:, 0]) @ scaled).astype(np.float32)


def jackknife(values: Array) -> tuple[Array, Array]:
    """Return estimates and standard errors whose z has a mean of 0 and a variance of 1.

    A replica's time at a hard level has a long tail, and runs that see little of it come out low
    and look precise. For n replicas of skewness g, Edgeworth's expansion gives Student's ratio the
    mean -g / (2 sqrt(n)) and the variance 1 + (2 + 7 g^2 / 4) / n. Both are taken out, as is
    the logarithm's own bias of -se^2 / 2.
    """
    n, found = values.shape[1] - 1, values[:, 0] > -np.inf
    estimates, errors = values[:, 0].copy(), np.full(len(values), np.inf)
    changes = values[found, 1:] - values[found, :1]
    # What each replica adds to the probability, which is a plain sum where its logarithm is not.
    parts = -np.expm1(changes)
    changes -= changes.sum(axis=1, keepdims=True) / n
    parts -= parts.sum(axis=1, keepdims=True) / n
    se, squares = np.sqrt((changes * changes).sum(axis=1) * ((n - 1) / n)), parts * parts
    variance = squares.sum(axis=1) / n
    skewness = np.where(variance > 1e-24, (squares * parts).sum(axis=1) / n / variance**1.5, 0)
    small = np.minimum(se, LARGEST_EXPANDED)
    shift = small * (skewness / n**0.5 + small) / 2
    se *= np.sqrt(1 + (2 + 7 * skewness**2 / 4) / n)
    estimates[found] += np.where(np.isnan(shift), 0, shift)
    errors[found] = np.where(np.isnan(se), np.inf, se)
    return estimates, errors


def leave_one_out(tallies: Array) -> Array:
    """Along the last axis, return the total followed by the total without each replica."""
    total = tallies.sum(axis=-1, keepdims=True)
    return np.concatenate([total, np.maximum(total - tallies, 0)], axis=-1)
