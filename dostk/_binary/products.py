"""Matrix products that give a row the same answer in any company."""

import math

import numpy as np

from dostk._simd.arrays import Array

# BLAS rounds a row alike, whatever comes with it, only if every product has the same shape.
PRODUCT_ROWS = 64


def steady_product(rows: Array, matrix: Array) -> Array:
    """Return ``rows @ matrix`` in double precision."""
    padded = np.zeros((math.ceil(len(rows) / PRODUCT_ROWS), PRODUCT_ROWS, rows.shape[1]))
    padded.reshape(-1, rows.shape[1])[: len(rows)] = rows
    return np.asarray(padded @ matrix).reshape(-1, matrix.shape[1])[: len(rows)]
