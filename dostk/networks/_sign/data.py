"""A sign network with its rows as integers: what a fitted estimator keeps."""

from dataclasses import dataclass

import numpy as np

from dostk._io.schema import stored
from dostk._simd.arrays import Array
from dostk.networks._architecture import Architecture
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

    quantity = loss = "errors"
    state_dtype = np.int8

    @property
    def row_costs(self) -> Array:
        return np.ones(self.n_train)

    @property
    def architecture(self) -> Architecture:
        return self.network.general

    def to_rows(self, X: Array) -> Array:
        return to_integers(X)[0]

    def compared_with(self, X: Array) -> tuple[Array, Array]:
        """Return the first layer's inputs for the rows that these were made from, and for these."""
        return X, self.rows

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


def make_sign_data(
    network: SignNetwork, X: Array, labels: Array, n_train: int, reference: Array | None = None
) -> SignData:
    return SignData(network, *to_integers(X), labels.astype(np.int32), n_train, reference)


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
