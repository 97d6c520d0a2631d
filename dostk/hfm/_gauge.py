"""Gauges: the order of the units, and which value of each is "on".

The sum of H over the rows is the number of pairs (row, position from 2 to n) such that the row has
a unit on at that position or later. So a gauge with a low mean energy, and a high g, keeps many
rows entirely off for as long as it can while positions are filled from the last to the first.

Each function returns the unit at each position, and whether it is flipped.
"""

import numpy as np

from dostk._simd.arrays import Array, round_up
from dostk._validation.checks import check_limit
from dostk.hfm._search import best_paths, count_on

MAX_EXACT_UNITS = 16
ENTRIES_PER_CALL = 2**22


def identity(bits: Array) -> tuple[Array, Array]:
    return np.arange(bits.shape[1]), np.zeros(bits.shape[1], bool)


def by_magnetization(bits: Array) -> tuple[Array, Array]:
    return np.argsort(-bits.mean(axis=0), kind="stable"), np.zeros(bits.shape[1], bool)


def _pack_columns(bits: Array) -> Array:
    """Return each column as words of 64 rows. Packing first leaves an eighth to transpose."""
    packed = np.zeros((round_up(len(bits), 64) // 8, bits.shape[1]), np.uint8)
    for place in range(8):
        rows = bits[place::8].view(np.uint8)
        packed[: len(rows)] += rows * np.uint8(1 << place)
    return np.ascontiguousarray(packed.T).view(np.uint64)


def greedy(bits: Array) -> tuple[Array, Array]:
    n_rows, n_units = bits.shape
    columns, off, n_off = _pack_columns(bits), _pack_columns(np.ones((n_rows, 1), bool))[0], n_rows
    order, flips = np.arange(n_units), np.zeros(n_units, bool)
    placed, on = np.zeros(n_units, bool), np.empty(n_units, np.int64)
    # Ties go to the unit that is most lopsided over all rows.
    tie_break = np.abs(np.bitwise_count(columns).sum(axis=1) / n_rows - 0.5)
    for position in reversed(range(n_units)):
        count_on(columns, off, on)
        kept = np.maximum(on, n_off - on)
        unit = int(np.argmax(np.where(placed, -1, kept + tie_break)))
        order[position], flips[position], placed[unit] = unit, 2 * on[unit] > n_off, True
        off &= columns[unit] if flips[position] else ~columns[unit]
        n_off = kept[unit]
        if 2 * np.count_nonzero(off) < len(off):
            columns, off = np.ascontiguousarray(columns[:, off > 0]), off[off > 0]
    return order, flips


def exact(bits: Array) -> tuple[Array, Array]:
    """Find the best gauge by dynamic programming over the 3^n ways to fix some of the units."""
    n_rows, n_units = bits.shape
    check_limit("units for the exact gauge", n_units, MAX_EXACT_UNITS, "Use gauge='greedy'.")
    check_limit("rows × units for the exact gauge", n_rows * n_units, 2**32 - 1)
    powers = 3 ** np.arange(n_units)
    table = np.zeros(3**n_units, np.uint32)
    np.add.at(table, bits @ powers, 1)
    for power in powers:
        digit = table.reshape(-1, 3, power)
        digit[:, 2] = digit[:, 0] + digit[:, 1]
    # Fixing every unit gains nothing: the first position has no bearing on H.
    complete = table.reshape((3,) * n_units)[(slice(2),) * n_units]
    complete[...] = 0
    for stop in range(len(table), 0, -ENTRIES_PER_CALL):
        best_paths(table, n_units, max(stop - ENTRIES_PER_CALL, 0), stop)

    values = np.array(np.unravel_index(np.argmax(complete), complete.shape))[::-1]
    index, fixed, order = int(values @ powers), list(range(n_units)), []
    while fixed:
        unit = max(fixed, key=lambda u: table[index + (2 - values[u]) * powers[u]])
        index += (2 - values[unit]) * powers[unit]
        fixed.remove(unit)
        order.append(unit)
    return np.array(order), values[order].astype(bool)


def energies(bits: Array, order: Array, flips: Array) -> Array:
    """Return each row's H in a gauge."""
    states = bits.take(order[::-1], axis=1) ^ flips[::-1]
    states[:, -1] = True
    return np.asarray(len(order) - 1 - states.argmax(axis=1))


GAUGES = {"greedy": greedy, "exact": exact, "magnetization": by_magnetization, None: identity}
