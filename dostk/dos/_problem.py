"""A data set and a network, and their layout for the kernels."""

import warnings
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from dostk._core.archive import archived
from dostk._core.checks import check_limit, name_runs
from dostk._core.simd import Array, round_up
from dostk.dos._network import Network, to_integers

MAX_ROWS = 100_000
MAX_WEIGHTS = 1_000_000
MAX_ROWS_TIMES_WEIGHTS = 10**9
MAX_ROWS_TIMES_UNITS = 10**7

# These three are also in the kernels.
GROUP = 8
NARROW_SHIFT = 14
PADDING_MARGIN = 2**28

# Past this width, too many 16-bit margins are within their rounding error of zero.
MAX_NARROW_FEATURES = 256
# Walkers are recorded once per unit, or every SHORT_BURST proposals in units with more inputs.
LONGEST_BURST = 128
SHORT_BURST = 32


@archived("Dataset")
@dataclass(frozen=True, eq=False)
class Dataset:
    """What a fitted model keeps of its data. Training rows come first, then held-out ones."""

    network: Network
    rows: Array  # int32
    factors: Array  # a common factor of each row
    labels: Array  # class indices
    n_train: int
    reference: Array | None = None  # weights; the second axis is the distance from them


def check_size(network: Network, n_rows: int) -> None:
    advice = "Use fewer rows or a smaller network."
    check_limit("rows", n_rows, MAX_ROWS, "Take a subset, for instance with select_classes.")
    check_limit("weights", network.n_weights, MAX_WEIGHTS, advice)
    check_limit("rows × weights", n_rows * network.n_weights, MAX_ROWS_TIMES_WEIGHTS, advice)
    check_limit("rows × units", n_rows * sum(network.sizes[1:]), MAX_ROWS_TIMES_UNITS, advice)


def make_dataset(
    network: Network, X: Array, labels: Array, n_train: int, reference: Array | None = None
) -> Dataset:
    rows, factors, exact = to_integers(X)
    _warn_of_lost_digits(X, rows, exact)
    return Dataset(network, rows, factors, labels.astype(np.int32), n_train, reference)


def _warn_of_lost_digits(X: Array, rows: Array, exact: Array) -> None:
    """Warn of rows whose large entries cancel so often that rounding decides their sign."""
    n_features = X.shape[1]
    blur = np.sqrt(n_features) + 1
    probes = np.random.default_rng(0).choice([-1.0, 1.0], size=(n_features, 64))
    doubtful = []
    for start in range(0, len(X), 1024):
        which = start + np.flatnonzero(~exact[start : start + 1024])
        # Only rows with two entries of nearly one size, or with erased ones, can do that.
        gaps = np.diff(np.sort(np.abs(rows[which]), axis=1), axis=1, prepend=0)
        which = which[gaps.min(axis=1) <= blur]
        values = X[which] / np.abs(X[which]).max(axis=1, keepdims=True).astype(np.float64)
        sums = rows[which] @ probes
        erased = ((rows[which] == 0) & (X[which] != 0)).any(axis=1, keepdims=True)
        real_tie = (sums == 0) & ~erased & (np.abs(values @ probes) < _noise(X))
        doubtful += which[((np.abs(sums) <= blur) & ~real_tie).sum(axis=1) >= 3].tolist()
    if doubtful:
        warnings.warn(
            f"In rows {name_runs(doubtful)}, large features cancel and the rest lie below the "
            "nine digits that dostk keeps of a row, so the counts may be wrong. Bring the "
            "features to similar scales.",
            UserWarning,
            stacklevel=5,
        )


def _noise(X: Array) -> float:
    """Return the rounding error of a sum over a row whose largest entry is 1."""
    single = np.abs(X[0]).max() < 1e38 and np.array_equal(X[0], X[0].astype(np.float32))
    return float(X.shape[1] * np.finfo(np.float32 if single else np.float64).eps)


class Narrow(NamedTuple):
    columns: Array
    offsets: Array
    doubts: Array  # minus the bound on each row's rounding error


class Problem:
    """A Dataset as the kernels read it; ``_lanes.pxi`` defines sums and margins."""

    def __init__(self, data: Dataset) -> None:
        self.network = network = data.network
        self.reference = data.reference
        self.n_rows = data.n_train
        self.n_test_rows = len(data.rows) - data.n_train
        self.test_start = round_up(self.n_rows, GROUP)
        self.n_values = 1 + (self.n_test_rows if data.reference is None else network.n_weights)
        _check_consistency(data)

        weights_per_layer = [below * above for below, above in pairwise(network.sizes)]
        self.layout = np.array(
            [network.sizes, np.cumsum([0, *network.sizes[1:]]), np.cumsum([0, *weights_per_layer])],
            np.int32,
        )

        totals = data.rows.sum(axis=1, dtype=np.int64)
        # Half a factor puts the threshold midway between two sums that the row can take.
        offsets = data.factors // 2 - data.factors * (totals // data.factors // 2 + 1)
        places = np.r_[: self.n_rows, self.test_start : self.test_start + self.n_test_rows]
        stride = round_up(self.test_start + self.n_test_rows)
        self.columns = np.zeros((network.sizes[0], stride), np.int32)
        self.columns[:, places] = data.rows.T
        self.labels = np.zeros(stride, np.int32)
        self.labels[places] = data.labels
        if network.is_perceptron:
            self.columns *= 2 * self.labels - 1
            offsets = np.where(data.labels == 1, offsets, -offsets - 1)
        self.offsets = np.full(stride, PADDING_MARGIN, np.int32)
        self.offsets[places] = offsets

        # Negating the output weights turns E errors into P - E, unless an output can be zero.
        parities = totals // data.factors if len(network.sizes) == 2 else network.sizes[-2]
        ties = np.any(parities % 2 == 0)
        self.symmetric = bool(network.sizes[-1] == 1 and not ties and self.n_values == 1)

    @property
    def can_be_narrow(self) -> bool:
        return self.network.is_perceptron and self.network.sizes[0] <= MAX_NARROW_FEATURES

    @cached_property
    def narrow(self) -> Narrow:
        scale = 2.0**-NARROW_SHIFT
        columns = np.rint(self.columns * scale)
        residuals = self.columns * scale - columns
        offsets = np.floor(self.offsets * scale + residuals.sum(axis=0) / 2)
        doubts = -np.ceil(np.abs(residuals).sum(axis=0) / 2) - 1
        # Single entries may wrap around; every sum that occurs is in range.
        return Narrow(*(a.astype(np.int64).astype(np.int16) for a in (columns, offsets, doubts)))

    @cached_property
    def bursts(self) -> Array:
        """One sweep over the weights, as rows of (layer, unit, first input, number of inputs)."""
        plans = []
        for layer, (below, above) in enumerate(pairwise(self.network.sizes)):
            n_bursts = 1 if below <= LONGEST_BURST else below // SHORT_BURST
            edges = np.arange(n_bursts + 1) * below // n_bursts
            plans += [(layer, u, a, b - a) for u in range(above) for a, b in pairwise(edges)]
        return np.array(plans, np.int32)

    @cached_property
    def _steps_before(self) -> Array:
        return np.cumsum(self.bursts[:, 3]) - self.bursts[:, 3]

    def steps_in(self, n_bursts: int) -> int:
        """Return the proposals that one walker makes in its first ``n_bursts`` bursts."""
        sweeps, rest = divmod(n_bursts, len(self.bursts))
        return sweeps * self.network.n_weights + int(self._steps_before[rest])

    def bursts_in(self, n_steps: int) -> int:
        sweeps, rest = divmod(n_steps, self.network.n_weights)
        return (
            sweeps * len(self.bursts) + int(np.searchsorted(self._steps_before, rest, "right")) - 1
        )


def _check_consistency(data: Dataset) -> None:
    """The kernels trust these shapes, and a Dataset may come from a file."""
    sizes, n_rows = data.network.sizes, len(data.rows)
    if not (
        len(sizes) >= 2
        and min(sizes) >= 1
        and data.rows.shape == (n_rows, sizes[0])
        and data.labels.shape == data.factors.shape == (n_rows,)
        and 0 < data.n_train <= n_rows
        and 0 <= data.labels.min() <= data.labels.max() < max(sizes[-1], 2)
        and (data.reference is None or data.reference.shape == (data.network.n_weights,))
    ):
        raise ValueError("The model's stored data do not match its network; its file is damaged.")
    check_size(data.network, n_rows)
