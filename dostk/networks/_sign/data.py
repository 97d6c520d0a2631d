"""A sign network with its rows as integers: what a fitted estimator keeps."""

import warnings
from dataclasses import dataclass

import numpy as np

from dostk._io.schema import stored
from dostk._simd.arrays import Array
from dostk._validation.checks import name_runs
from dostk.networks._general.architecture import Architecture
from dostk.networks._limits import check_size
from dostk.networks._sign.architecture import SignNetwork, to_integers


@stored("SignData", "network rows factors labels n_train reference")
@dataclass(frozen=True, eq=False)
class SignData:
    """What a fitted model keeps of its data. Training rows come first, then held-out ones."""

    network: SignNetwork
    rows: Array  # int32
    factors: Array  # a common factor of each row
    labels: Array  # class indices
    n_train: int
    reference: Array | None = None  # weights; the second axis is the distance from them

    quantity = "errors"

    @property
    def architecture(self) -> Architecture:
        return self.network.general

    def to_rows(self, X: Array) -> Array:
        return to_integers(X)[0]

    def evaluate(
        self, rows: Array, networks: Array, labels: Array | None = None
    ) -> tuple[Array, Array]:
        return self.network.evaluate(rows, networks, labels)

    def energy(self, networks: Array) -> Array:
        train = slice(self.n_train)
        return self.evaluate(self.rows[train], networks, self.labels[train])[0]

    def training_part(self) -> "SignData":
        train = slice(self.n_train)
        arrays = self.rows[train], self.factors[train], self.labels[train]
        return SignData(self.network, *arrays, self.n_train)


def make_dataset(
    network: SignNetwork, X: Array, labels: Array, n_train: int, reference: Array | None = None
) -> SignData:
    rows, factors, exact = to_integers(X)
    _warn_of_lost_digits(X, rows, exact)
    return SignData(network, rows, factors, labels.astype(np.int32), n_train, reference)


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
            stacklevel=6,
        )


def _noise(X: Array) -> float:
    """Return the rounding error of a sum over a row whose largest entry is 1."""
    single = np.abs(X[0]).max() < 1e38 and np.array_equal(X[0], X[0].astype(np.float32))
    return float(X.shape[1] * np.finfo(np.float32 if single else np.float64).eps)


def check_consistency(data: SignData) -> None:
    """The kernels trust these shapes, and a SignData may come from a file."""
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
    check_size(data.network.n_weights, sum(sizes[1:]), n_rows)
