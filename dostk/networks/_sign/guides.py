"""The collective variables of a sign network.

Walkers steer by E and by the clipped hinges of ``networks/_steering.py``.

Rows far from the origin need another guide. Their margins are set by the sum of the weights, and
one row at a time can be pulled across its threshold, far out in the tail of the rest. The stepwise
guide is E, refined by the logarithm of how far the nearest error is from being mended. Pairs of
flips keep the sum of the weights meanwhile.
"""

import math

import numpy as np

from dostk._simd.arrays import Array
from dostk._simd.dispatch import load_kernels
from dostk.networks._architecture import Architecture
from dostk.networks._sign.arithmetic import row_norm
from dostk.networks._steering import (
    HINGE_CAP,
    HINGE_CAP_BEHIND_HIDDEN_UNITS,
    HINGE_STEP,
    most_hinge_bins,
)
from dostk.sampling._lanes.variables import CollectiveVariables, Variable

kernels = load_kernels("networks._sign._kernels")

# A wide perceptron has two hinges. The low cap serves the levels above 0. The high one keeps
# walkers near the solutions; without it they miss the isolated ones, and S(0) comes out low.
WIDE_CAPS, LEAST_WIDE = (0.35, 1.5), 64
# The stepwise guide is for rows with this fraction of their square along one direction, which is
# spread over this many features.
LEAST_OFFSET, LEAST_FEATURES = 0.99, 4
MAX_STEPWISE_ROWS = 400


def make_variables(
    network: Architecture, n_rows: int, n_values: int, symmetric: bool
) -> CollectiveVariables:
    """Each variable's parameters are the fields of the kernel's ``Hinge``."""
    sizes = network.sizes
    spread, caps = math.sqrt(sizes[-2]) / 2, [HINGE_CAP_BEHIND_HIDDEN_UNITS]
    if len(sizes) == 2:
        wide = network.is_perceptron and sizes[0] >= LEAST_WIDE and n_values == 1
        spread, caps = row_norm(sizes[0]) / 2, list(WIDE_CAPS) if wide else [HINGE_CAP]
    shift = max(round(math.log2(HINGE_STEP * spread)), 0)
    n_padding = -n_rows % kernels.GROUP if network.is_perceptron else 0
    most_bins = most_hinge_bins(n_values)
    variables = [Variable(n_rows + 1, parameters=(-1, 0, 0, 0))]
    for cap in caps:
        # Below 2^27, a group of clipped margins cannot overflow in either width.
        height = min(max(round(cap * spread / 2**shift), 2), (2**27 >> shift) - 1)
        coarsen, low = (height * n_rows // most_bins).bit_length(), -height << shift
        n_bins, offset = (height * n_rows >> coarsen) + 2, 2**coarsen - 1
        variables += [
            Variable(n_bins, coarsen, offset, (low, 0, 0, shift)),
            Variable(n_bins, coarsen, offset - height * n_padding, (-1, ~low, -1, shift)),
        ]
    return CollectiveVariables.of(variables, n_values, symmetric)


def share_an_offset(rows: Array) -> bool:
    """Say whether all rows point nearly one way, along which many features take part."""
    if len(rows) > MAX_STEPWISE_ROWS:
        return False
    unit = rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1)
    mean = np.sign(unit @ unit[np.abs(unit).max(axis=1).argmax()]) @ unit / len(rows)
    length = mean @ mean
    return bool(length > LEAST_OFFSET and length**2 > LEAST_FEATURES * np.sum(mean**4))


def make_stepwise_variables(n_features: int, n_rows: int, symmetric: bool) -> CollectiveVariables:
    n_bins = n_rows * kernels.STEPS_PER_ERROR + 1
    top = round(kernels.STEPS_PER_OCTAVE * math.log2(row_norm(n_features)))
    guides = [Variable(n_bins, parameters=(-1, top, mirror, 1)) for mirror in (0, -1)]
    energy = Variable(n_rows + 1, parameters=(-1, 0, 0, 0))
    return CollectiveVariables.of([energy, *guides], 1, symmetric)


def are_stepwise(variables: CollectiveVariables) -> bool:
    return bool(variables.table[1, 0] == -1)


def for_int16(table: Array) -> Array:
    """Scale the hinges' ends and shifts to 16-bit margins."""
    table = table.copy()
    table[1:, :2] >>= kernels.INT16_SHIFT
    table[1:, 3] -= kernels.INT16_SHIFT
    return table
