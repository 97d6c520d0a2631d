"""Arrays laid out for the vector kernels."""

import math
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

Array = NDArray[Any]

LANES = 16


def round_up(n: int, multiple: int = LANES) -> int:
    return -(-n // multiple) * multiple


def aligned_zeros(shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """Return zeros that start on a cache line, where vector loads are fastest."""
    n_bytes = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.zeros(n_bytes + 64, np.uint8)
    start = -raw.__array_interface__["data"][0] % 64
    return raw[start : start + n_bytes].view(dtype).reshape(shape)


def row_batches(n_rows: int, width: int, entries: int = 2**20) -> list[slice]:
    """Cut rows into batches of about ``entries`` values, to bound temporary arrays."""
    size = max(entries // max(width, 1), 1)
    return [slice(start, min(start + size, n_rows)) for start in range(0, n_rows, size)]
