"""The Walsh-Hadamard transform, between a function of n spins and its 2^n interactions."""

import numpy as np
from scipy.linalg import hadamard

from dostk._simd.arrays import Array

BITS_PER_PASS = 5


def walsh_hadamard(values: Array) -> Array:
    """Return ``out[a] = sum over b of values[b] * (-1)**popcount(a & b)``.

    The transform factors over groups of bits, and each factor is a small matrix product.

    >>> walsh_hadamard(np.array([1.0, 2.0, 3.0, 4.0]))
    array([10., -2., -4.,  0.])
    """
    left = len(values).bit_length() - 1
    while left:
        bits = min(left, BITS_PER_PASS)
        # Transforms the highest bits and makes them the lowest, so the passes come full circle.
        values = (values.reshape(2**bits, -1).T @ hadamard(2**bits, np.float64)).ravel()
        left -= bits
    return values


def spin_histogram(bits: Array) -> Array:
    """Count rows by state. A set bit of the state's number is a spin of -1, that is, a unit off."""
    numbers = ~bits @ (1 << np.arange(bits.shape[1]))
    return np.bincount(numbers, minlength=2 ** bits.shape[1])
