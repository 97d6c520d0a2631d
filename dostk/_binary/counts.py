"""How often each binary row occurs, and when those counts are too few to trust."""

import numpy as np
from scipy.special import entr

from dostk._simd.arrays import Array
from dostk._validation.warning import warn
from dostk.exceptions import UndersampledWarning

# With more distinct rows than this share, entropies from counts are visibly too low.
MOST_DISTINCT = 0.05


def count_rows(bits: Array) -> Array:
    packed = np.ascontiguousarray(np.packbits(bits, axis=1))
    return np.unique(packed.view(f"V{packed.shape[1]}").ravel(), return_counts=True)[1]


def entropy_of(counts: Array) -> float:
    return float(entr(counts / counts.sum()).sum())


def unique_share(counts: Array) -> float:
    """Return the share of the rows that occur only once."""
    return float(np.count_nonzero(counts == 1) / counts.sum())


def is_undersampled(counts: Array) -> bool:
    return bool(len(counts) > MOST_DISTINCT * counts.sum())


def divergence_from_counts(bits: Array, mean_log_likelihood: float) -> float:
    counts = count_rows(bits)
    if is_undersampled(counts):
        warn(
            UndersampledWarning,
            f"The divergence is undersampled, and so too high: {len(bits):,} rows hold "
            f"{len(counts):,} distinct patterns ({unique_share(counts):.0%} of the rows are "
            "unique). Use fewer units or more rows, or compare models by held-out score.",
        )
    return -entropy_of(counts) - mean_log_likelihood
