"""Whether rows, once they are integers, still decide as the numbers given do.

What a network decides comes down to the signs of forms: sums of a row's entries times small
integers. Rounding can change a sign only where the integers' sum is nearly 0, and those forms are
computed again without error.

A row that is a rounding error away from a grid, such as tenths, is taken to mean that grid.
Whole numbers below 2^53, and all other rows, are taken literally.
"""

from typing import NamedTuple

import numpy as np

from dostk._simd.arrays import Array, row_batches
from dostk._validation.checks import name_runs
from dostk._validation.warning import warn
from dostk.exceptions import InexactWarning
from dostk.networks._architecture import GAUSSIAN_UNIT, Architecture
from dostk.networks._general.arithmetic import GRID_NORM, SAME_NUMBER, are_whole, snap_faithfully

# Rounding moves an entry by at most this.
ROUNDING = 1.5
# Where the gap between large and small entries was shrunk, errors can be this much larger.
TIER_ROUNDING = 2.0**12
N_PROBES = 1024
PROBE_ENTRIES = 2**18
PROBING_WORK = 10**8
# Smaller products avoid BLAS, whose threads would spin for longer than a small fit takes.
LEAST_THREADED = 2 * 10**7
# Sampling is not misled by a row unless it misjudges this many of the probes.
LEAST_MISJUDGED = 3
MOST_TRIED_DIRECTLY = 5000
MOST_LISTED_PER_HALF = 2**19
MOST_ROWS_FOR_DIRECTIONS, N_PIVOTS, STEPS_PER_ROW = 200, 8, 8


class Misjudged(NamedTuple):
    rows: Array  # their numbers
    forms: Array | None = None  # all that some row misjudges, if they could be listed

    def warn(self) -> None:
        if len(self.rows):
            warn(
                InexactWarning,
                f"In rows {name_runs(self.rows)}, large features cancel and the outcome lies "
                "below the digits that dostk keeps, so the counts are not exact and may be far "
                "off. Bring the features to similar scales, and drop totals and near copies.",
            )


def warn_of_lost_digits(X: Array) -> None:
    """Warn of digits that are gone before any sum is made."""
    if X.dtype.kind != "f":
        if max(int(X.max()), -int(X.min())) > 2**53:
            warn(
                InexactWarning,
                "X has integers beyond 2^53, whose last digits are lost, so the counts are not "
                "exact where those decide. Subtract an origin, or use a larger unit.",
            )
        return
    # Two nearly constant columns cancel, and leave what passes for rounding errors to decide.
    low, high = X.min(axis=0) / 2, X.max(axis=0) / 2
    flat = high - low < SAME_NUMBER * np.abs(high)
    blurred = np.flatnonzero(flat & (low < high))
    blurred = blurred[~are_whole(X[:, blurred].T)]
    if len(blurred) and flat.sum() > 1:
        warn(
            InexactWarning,
            f"Columns {name_runs(blurred)} vary only in their last digits, which pass for rounding "
            "errors, so the counts are not exact where those decide. Centre or drop these columns.",
        )


def warn_of_coarse_weights(inputs: Array) -> None:
    """Warn if Gaussian weights must cancel the rows' main directions to within their own grid."""
    rows = inputs[:: 1 + inputs.size // PROBE_ENTRIES].astype(np.float64)
    rows = rows[rows.any(axis=1)][:MOST_ROWS_FOR_DIRECTIONS]
    rows /= np.abs(rows).max(axis=1, keepdims=True)
    rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    for shape in ("line", "plane"):
        # Take out the most central row's direction; a mean would be tilted by outliers.
        pivots = [row / np.linalg.norm(row) for row in rows[:N_PIVOTS] if np.abs(row).max() > 1e-14]
        if not pivots:
            return
        rests = [rows - np.outer(rows @ pivot, pivot) for pivot in pivots]
        angles = np.median(np.linalg.norm(rests, axis=2), axis=1)
        rows, angle = rests[angles.argmin()], angles.min()
        # Rows cross their thresholds one after another as the weights move through this angle.
        if 1e-14 < angle < min(STEPS_PER_ROW * len(inputs) / GAUSSIAN_UNIT, 0.01):
            warn(
                InexactWarning,
                f"The rows lie within {angle:.1g} radians of one {shape}. "
                "Gaussian weights are multiples of 2^-18, which is too coarse for that, so rare "
                "levels may be far off. Centre the features and bring them to similar scales.",
            )
            return


def exact_sums(rows: Array, forms: Array) -> Array:
    """Return ``rows @ forms.T`` with exact signs, by adding up the rows' bits in slices.

    >>> exact_sums(np.array([[1e30, 0.5, 1e30]]), np.array([[1, -1, -1]]))
    array([[-0.5]])
    """
    forms = forms.astype(np.float64)
    bits = 51 - int(np.abs(forms).sum(axis=1).max(initial=1)).bit_length()
    rest = np.where(np.abs(rows).max(axis=1, keepdims=True) > 1e290, rows * 2.0**-64, rows)
    sums = np.zeros((len(rows), len(forms)))
    while rest.any():
        exponents = np.frexp(np.abs(rest).max(axis=1, keepdims=True))[1] - bits
        upper = np.ldexp(np.trunc(np.ldexp(rest, -exponents)), exponents)
        sums, rest = sums + upper @ forms.T, rest - upper
    return sums


def probe(architecture: Architecture, real: Array, integers: Array) -> Misjudged:
    """Try random forms, which is enough for sampling. Of a large table, some rows are tried."""
    alphabet, rng, n = _alphabet(architecture), np.random.default_rng(0), real.shape[1]
    if not len(alphabet):
        return Misjudged(np.zeros(0, int))
    if n * np.log(len(alphabet)) <= np.log(MOST_TRIED_DIRECTLY):
        return examine(architecture, real, integers)
    forms = rng.choice(alphabet, (int(np.clip(PROBE_ENTRIES // n, 4, N_PROBES)), n))
    # A filter of sign units decides by itself. ReLU passes a rounding error on as small as it is.
    if (first := architecture.stages[0]).fan_in < n and first.activation == "sign":
        forms *= rng.random(forms.shape) < first.fan_in / n
    chosen = np.arange(0, len(real), 1 + real.size * max(len(forms), 32) // PROBING_WORK)
    wrong = _wrong(real[chosen].astype(np.float64), integers[chosen], forms)
    return Misjudged(chosen[wrong.sum(axis=1) >= LEAST_MISJUDGED])


def examine(architecture: Architecture, real: Array, integers: Array) -> Misjudged:
    """Try every form that is nearly 0, or where there are many, a sample of them."""
    alphabet, real, n = _alphabet(architecture), real.astype(np.float64), real.shape[1]
    if len(alphabet) ** (n - n // 2) > MOST_LISTED_PER_HALF:
        return probe(architecture, real, integers)
    if len(alphabet) ** n <= MOST_TRIED_DIRECTLY:
        forms = _all_forms(alphabet, n)
        batches = row_batches(len(real), len(forms))
        wrong = np.concatenate([_wrong(real[rows], integers[rows], forms) for rows in batches])
        return Misjudged(np.flatnonzero(wrong.any(axis=1)), forms[wrong.any(axis=0)])

    left, right = _all_forms(alphabet, n // 2), _all_forms(alphabet, n - n // 2)
    most, rng = max(4 * N_PROBES, len(left) * len(right) >> 20), np.random.default_rng(0)
    reaches = ROUNDING * n * np.abs(alphabet).max() * TIER_ROUNDING ** _are_tiered(real, integers)
    complete, found = True, {}
    for row in np.flatnonzero(~_are_multiples(integers, real)):
        # Meet in the middle: for each left half, the right halves that nearly cancel it.
        lefts, rights = left @ integers[row, : n // 2], right @ integers[row, n // 2 :]
        order, reach = np.argsort(rights), reaches[row]
        starts, stops = np.searchsorted(rights[order], [-lefts - reach, -lefts + reach + 0.5])
        ends = np.cumsum(stops - starts)
        picks = np.arange(ends[-1]) if ends[-1] <= most else rng.integers(ends[-1], size=most)
        which = np.searchsorted(ends, picks, "right")
        forms = np.hstack([left[which], right[order[stops[which] - ends[which] + picks]]])
        wrong = _wrong(real[row, None], integers[row, None], forms)[0]
        if wrong.any():
            complete &= bool(ends[-1] <= most)
            found[row] = forms[wrong] if complete else forms[:0]
    listed = np.unique(np.concatenate([np.zeros((0, n)), *found.values()]), axis=0)
    return Misjudged(np.array(list(found), int), listed if complete else None)


def true_errors(real: Array, integers: Array, labels: Array, weights: Array) -> Array:
    """Return the errors of two-class perceptrons on the numbers given."""
    errors = np.zeros(len(weights), np.int64)
    for rows in row_batches(len(real), len(weights)):
        sums = _meant_sums(real[rows].astype(np.float64), weights)
        sums = np.where(np.isnan(sums), integers[rows] @ weights.T, sums)
        errors += np.count_nonzero((sums > 0) != labels[rows, None], axis=0)
    return errors


def _meant_sums(real: Array, forms: Array) -> Array:
    """Return exact sums, or NaN where only the rounding errors of a grid are left."""
    sums = exact_sums(real, forms)
    on_grid = snap_faithfully(real, GRID_NORM)[1] & ~are_whole(real)
    with np.errstate(over="ignore"):
        single = np.all(real.astype(np.float32) == real, axis=1)
    precision = np.where(single, 8 * np.finfo(np.float32).eps, 2048 * np.finfo(np.float64).eps)
    noise = (on_grid * precision * np.abs(real).max(axis=1))[:, None] * np.abs(forms).sum(axis=1)
    return np.where(np.abs(sums) < noise, np.nan, sums)


def _wrong(real: Array, integers: Array, forms: Array) -> Array:
    """Mark, by row and form, the sums whose sign rounding has changed."""
    factors = integers.astype(np.float64), forms.astype(np.float64)
    sums = np.einsum("ij,kj->ik", *factors, optimize=integers.size * len(forms) > LEAST_THREADED)
    # Over many entries, rounding errors add up at random.
    reach = np.minimum(np.abs(forms).sum(axis=1), 7 * np.linalg.norm(forms, axis=1))
    near = (np.abs(sums) <= ROUNDING * reach) | _are_tiered(real, integers)[:, None]
    rows, columns = np.flatnonzero(near.any(axis=1)), np.flatnonzero(near.any(axis=0))
    wrong, part = np.zeros_like(near), np.ix_(rows, columns)
    if len(rows):
        true = _meant_sums(real[rows], forms[columns])
        wrong[part] = near[part] & ~np.isnan(true) & (np.sign(true) != np.sign(sums[part]))
    return wrong


def _alphabet(architecture: Architecture) -> Array:
    """Return the integers that multiply a row's entries in the forms that decide."""
    values, first = np.array(architecture.values, np.int64), architecture.stages[0]
    alone = first.activation == "sign" or (first.activation is None and first.n_units == 1)
    if len(values) and (first.is_conv or not alone):
        # Outputs are compared, and ReLU units are subtracted.
        values = np.unique(values[:, None] - values)
        values //= np.gcd.reduce(values)
        if first.activation is not None:
            values = np.union1d(values, [-2, 2])
    return values.astype(np.float64)


def _all_forms(alphabet: Array, n: int) -> Array:
    return alphabet[np.indices((len(alphabet),) * n, np.int16).reshape(n, len(alphabet) ** n).T]


def _are_tiered(real: Array, integers: Array) -> Array:
    """Mark the rows whose integers are not simply the numbers, scaled and rounded."""
    scaled = real / np.maximum(np.abs(real).max(axis=1, keepdims=True), 1e-300)
    factors = np.sum(scaled * integers, axis=1) / np.maximum(np.sum(scaled**2, axis=1), 1)
    misses = np.abs(scaled * factors[:, None] - integers).max(axis=1)
    return np.asarray(misses > 4 * ROUNDING)


def _are_multiples(integers: Array, real: Array) -> Array:
    """Mark the rows of whole numbers that were only multiplied by a whole number."""
    factors = np.abs(integers).max(axis=1) // np.maximum(np.abs(real).max(axis=1), 1)
    return are_whole(real) & (factors > 0) & np.all(real * factors[:, None] == integers, axis=1)
