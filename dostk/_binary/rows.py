"""Users' data as bits: dense, sparse or memory-mapped, read a batch at a time."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_array, validate_data

from dostk._simd.arrays import Array, row_batches
from dostk._validation.checks import check_real, name_runs
from dostk._validation.warning import warn
from dostk.exceptions import DataWarning

# Above this, values look like intensities and not like counts of rare events.
LARGEST_COUNT = 10
# The most of such counts that exceed 1, as a fraction; and what a scaler may be off by.
MOST_OUTSIDE, ROUNDING = 0.2, 1e-5
# A table looks transposed with this many columns per row; with more if they could be square images.
WIDEST_TABLE, WIDEST_IMAGES, LEAST_TRANSPOSED_COLUMNS = 4, 10, 100
ON_MISSING = "Drop such rows, or write NaN and fit PairwiseIsing(missing='marginalize')."


class BinaryRows:
    """Validated rows that are thresholded, or taken as probabilities if ``threshold`` is None."""

    def __init__(
        self, X: Any, threshold: float | None, *, fitting: bool, missing: Array | None = None
    ) -> None:
        self.X, self.threshold, self.shape, self.missing = X, threshold, X.shape, missing
        self.low, self.high = float(X.min()), float(X.max())
        if threshold is None:
            if self.low < -ROUNDING or self.high > 1 + ROUNDING:
                raise ValueError(
                    f"binarize=None takes values from 0 to 1 as probabilities, but X runs from "
                    f"{self.low:g} to {self.high:g}. Scale it (divide pixels by 255), or give a "
                    "threshold."
                )
        elif cause := (
            self._mangling(threshold, fitting)
            or self._third_value(threshold)
            or (fitting and self._other_scale(threshold))
        ):
            warn(DataWarning, cause)

    @classmethod
    def validate(
        cls,
        estimator: BaseEstimator,
        X: Any,
        *,
        fitting: bool,
        grey: bool = False,
        whole: bool = True,
    ) -> "BinaryRows":
        """Read ``X``, which is a batch if not ``whole``, for an estimator with ``binarize``."""
        threshold = estimator.binarize
        if threshold is not None or not grey:
            threshold = check_real("binarize", threshold, also="None" * grey)
        allowed = getattr(estimator, "missing", None) == "marginalize"
        masked = np.ma.getmaskarray(X) if np.ma.is_masked(X) else None
        finite = "allow-nan" if allowed else True
        X = validate_data(
            estimator, X, accept_sparse="csr", reset=fitting, ensure_all_finite=finite
        )
        if masked is not None and not allowed:
            warn(
                DataWarning,
                f"X has {masked.sum():,} masked values, which are read as the numbers under the "
                f"mask. {ON_MISSING}",
            )
        if fitting and whole:
            _warn_if_transposed(*X.shape)
        X, missing = _without_gaps(X, masked) if allowed else (X, None)
        return cls(X, threshold, fitting=fitting, missing=missing)

    def _third_value(self, threshold: float) -> str | None:
        """Spot a code for missing data, such as 0 among ±1, or -1 or 9 among 0 and 1."""
        if self.X.dtype == bool or (self.X.dtype.kind != "f" and self.high - self.low < 2):
            return None
        middle: set[float] = set()
        for rows in row_batches(*self.shape):
            values = _dense(self.X, rows)
            middle.update(
                np.unique(values[(values > self.low) & (values < self.high)])[:2].tolist()
            )
            if len(middle) > 1:
                return None
        if not middle or (self.low, *middle, self.high) == (0, 1, 2):  # counts of events
            return None
        low, third, high = self.low, middle.pop(), self.high
        merged = (low, third, "off") if third <= threshold else (third, high, "on")
        return (
            f"X holds three values, {low:g}, {third:g} and {high:g}, and both {merged[0]:g} and "
            f"{merged[1]:g} are read as {merged[2]}. One may stand for missing data. {ON_MISSING}"
        )

    def _other_scale(self, threshold: float) -> str | None:
        """A threshold between 0 and 1 is meant for two values, probabilities or rare events."""
        if not 0 < threshold < 1 or (self.low >= 0 and self.high <= 1):
            return None
        values = _dense(self.X, slice(None, None, math.prod(self.shape) // 10**6 + 1))
        two_valued = np.all((values == self.low) | (values == self.high))
        if two_valued or np.mean((values < 0) | (values > 1)) < MOST_OUTSIDE:
            return None
        return (
            f"X has many values from {self.low:g} to {self.high:g}, like categories or "
            f"measurements, and binarize={threshold:g} keeps only which side of it they are on. "
            "Encode categories as one column each, or threshold X yourself."
        )

    def _mangling(self, threshold: float, fitting: bool) -> str | None:
        low, high = self.low, self.high
        span = f"X runs from {low:g} to {high:g}"
        advice = f"Set binarize={(low + high) / 2:g}, or rescale X."
        if high <= threshold or low > threshold:
            # A few rows of the right kind may well be all off.
            if not fitting and (low == high or (low >= 0 and high <= 1 and 0 < threshold < 1)):
                return None
            coding = "X is coded 1/2" if (low, high) == (1, 2) else span
            side = "on" if low > threshold else "off"
            return (
                f"{coding}, all on one side of binarize={threshold:g}, so every unit is always "
                f"{side}. {advice * (low < high)}"
            ).strip()
        if 0 < threshold < 1 and low >= 0 and high > LARGEST_COUNT:
            return (
                f"{span}, like grey values of 0-255, so binarize={threshold:g} turns on every "
                f"value that is not 0. {advice}"
            )
        if fitting and 0 < threshold < 1 and high == 2:
            least = self.X.min(axis=0)
            columns = np.flatnonzero((least.toarray() if sparse.issparse(least) else least) == 1)
            if len(columns):
                return f"Columns {name_runs(columns)} of X seem coded 1/2, so they are always on."
        return None

    def batches(self, widest: int = 1) -> Iterator[tuple[slice, Array]]:
        """Yield booleans or probabilities, in batches that also suit ``widest`` columns."""
        for rows in row_batches(self.shape[0], max(self.shape[1], widest)):
            yield rows, self.take(rows)

    def take(self, rows: slice | Array) -> Array:
        values = _dense(self.X, rows)
        if self.threshold is not None:
            return _above(values, self.threshold)
        return np.clip(values, 0, 1) if self.low < 0 or self.high > 1 else values

    def bits(self) -> Array:
        bits = np.empty(self.shape, bool)
        for rows, values in self.batches():
            bits[rows] = values
        return bits

    def coding(self) -> Array:
        """Return the values for off and on, in a type whose products cannot overflow."""
        if self.X.dtype == bool:
            return np.array([False, True])
        low, high, threshold = self.low, self.high, self.threshold
        if low == -1 and abs(high) == 1:
            high = 1
        elif threshold is None or 0 <= threshold < 1 or not low <= threshold < high:
            low, high = 0, 1
        return np.array([low, high], np.float64 if self.X.dtype.kind == "f" else np.int64)


def _without_gaps(X: Any, masked: Array | None) -> tuple[Any, Array | None]:
    """Return the rows with their least value in place of missing ones, and where those are."""
    if masked is None and not np.isnan(X.sum()):
        return X, None
    X = _dense(X, slice(None))
    missing = np.isnan(X) if masked is None else np.isnan(X) | masked
    if missing.all():
        raise ValueError("Every value of X is missing.")
    return np.where(missing, X[~missing].min(), X), missing


def _warn_if_transposed(n_rows: int, n_columns: int) -> None:
    ratio = WIDEST_IMAGES if math.isqrt(n_columns) ** 2 == n_columns else WIDEST_TABLE
    if n_columns >= max(ratio * n_rows, LEAST_TRANSPOSED_COLUMNS):
        warn(
            DataWarning,
            f"X has {n_rows:,} rows and {n_columns:,} columns, so it may be transposed. Rows are "
            "samples, such as time bins, and columns are units. If so, pass X.T.",
        )


def check_bits(H: Any, name: str = "H") -> Array:
    """Return activations that are already 0/1, ±1 or boolean as booleans."""
    H = check_array(H, accept_sparse="csr", input_name=name)
    off, bits = -1 if H.min() == -1 else 0, np.empty(H.shape, bool)
    for rows in row_batches(*H.shape):
        values = _dense(H, rows)
        bits[rows] = values == 1
        wrong = (values != off) & ~bits[rows]
        if wrong.any():
            raise ValueError(
                f"{name} must be 0/1, ±1 or boolean, but holds {values[wrong][0]:g}. Sample or "
                "threshold the activations first."
            )
    return bits


def _above(values: Array, threshold: float) -> Array:
    """Compare bytes as they are, which spares NumPy a copy in double precision."""
    if values.dtype in (bool, np.uint8):
        return np.asarray(values.view(np.uint8) > math.floor(min(max(threshold, -1), 255)))
    return np.asarray(values > threshold)


def _dense(X: Any, rows: slice | Array) -> Array:
    return np.asarray(X[rows].toarray() if sparse.issparse(X) else X[rows])


def all_states(n_units: int, start: int = 0, stop: int | None = None) -> Array:
    """Return states by number, as booleans: bit i of the number is unit i."""
    return states_of(np.arange(start, 2**n_units if stop is None else stop), n_units)


def states_of(numbers: Array, n_units: int) -> Array:
    return np.asarray(numbers[:, None] >> np.arange(n_units) & 1, bool)
