"""Small tools for arrays of logarithms, in which -inf stands for nothing found."""

import numpy as np
from scipy.ndimage import distance_transform_edt

from dostk._simd.arrays import Array


def log_sum(values: Array, axis: int | None = None) -> Array:
    return np.asarray(np.logaddexp.reduce(values, axis=axis))


def nearest(known: Array) -> tuple[Array, tuple[Array, ...]]:
    """Return each cell's distance from the nearest known cell, and an index that leads there."""
    distance, index = distance_transform_edt(~known, return_indices=True)
    return distance, tuple(index)


def quantile(log_probabilities: Array, fraction: float) -> int:
    cumulative = np.cumsum(np.exp(log_probabilities))
    return int(np.searchsorted(cumulative, fraction * cumulative[-1]))
