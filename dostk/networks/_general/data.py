"""A general network with its rows as integers: what a fitted estimator keeps."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy.special import logsumexp

from dostk._io.schema import stored
from dostk._simd.arrays import Array
from dostk._validation.warning import warn
from dostk.exceptions import InexactWarning
from dostk.networks._architecture import Architecture
from dostk.networks._general.arithmetic import Arithmetic
from dostk.networks._limits import check_size

LOSSES = ("errors", "hinge", "log_loss")
# Behind a layer this narrow, units often depend on a single one, and then tie.
NARROW = 16
LOG_LOSS_ROUNDING = 3e-7  # the kernel's log loss is in single precision


@stored("GeneralData", "network rows labels n_train reference loss row_weights")
@dataclass(frozen=True, eq=False)
class GeneralData:
    """Training rows come first, then held-out ones."""

    network: Architecture
    rows: Array
    labels: Array  # class indices
    n_train: int
    reference: Array | None  # weights; the second axis is the distance from them
    loss: str
    row_weights: Array | None  # of the training rows

    state_dtype = np.int32

    @property
    def architecture(self) -> Architecture:
        return self.network

    @cached_property
    def arithmetic(self) -> Arithmetic:
        return Arithmetic(self.network)

    @property
    def quantity(self) -> str:
        weighted = self.loss == "errors" and self.row_weights is not None
        return "weighted_errors" if weighted else self.loss

    @property
    def row_costs(self) -> Array:
        """What each training row's error or loss is multiplied by."""
        weights = np.ones(self.n_train) if self.row_weights is None else self.row_weights
        return weights if self.loss == "errors" else weights / weights.sum()

    def training_part(self) -> Self:
        train = slice(self.n_train)
        return replace(self, rows=self.rows[train], labels=self.labels[train], reference=None)

    def to_rows(self, X: Array) -> Array:
        return self.arithmetic.to_rows(X)

    def compared_with(self, X: Array) -> tuple[Array, Array]:
        """Return the first layer's inputs for the rows that these were made from, and for these."""
        return self.arithmetic.inputs(X), self.rows[:, :-1]

    def evaluate(
        self, rows: Array, networks: Array, labels: Array | None = None
    ) -> tuple[Array, Array]:
        """Return each network's errors, if there are labels, and each row's votes per class."""
        errors = np.zeros(len(networks), np.int64)
        votes = np.zeros((len(rows), max(self.network.n_outputs, 2)), np.int64)
        for which, where, values in self.arithmetic.outputs(rows, networks):
            classes = values.argmax(axis=2)
            if labels is not None:
                errors[which] += np.count_nonzero(classes != labels[where], axis=1)
            votes[where] += np.sum(classes[..., None] == np.arange(votes.shape[1]), axis=0)
        return errors, votes

    def energy(self, networks: Array) -> Array:
        rows, costs, energies = self.rows[: self.n_train], self.row_costs, np.zeros(len(networks))
        scales = self.arithmetic.constants(rows)[1]
        for which, where, values in self.arithmetic.outputs(rows, networks):
            labels = self.labels[: self.n_train][where]
            own = np.arange(values.shape[2]) == labels[:, None]
            leads = (values[:, own, None] - values) * scales[where, None]
            if self.loss == "errors":
                losses = values.argmax(axis=2) != labels
            elif self.loss == "hinge":
                losses = np.maximum(1 - np.where(own, np.inf, leads).min(axis=2), 0)
            else:
                losses = logsumexp(-leads, axis=2)
            energies[which] += np.sum(losses * costs[where], axis=1)
        return energies.astype(np.int64) if self.quantity == "errors" else energies

    def check(self) -> None:
        """The kernels trust these shapes, and the data may come from a file."""
        network, n_rows, first = self.network, len(self.rows), self.network.stages[0]
        if not (
            self.rows.shape == (n_rows, np.prod(first.shape) + first.has_bias + 1)
            and self.labels.shape == (n_rows,)
            and 0 < self.n_train == len(self.row_costs) <= n_rows
            and 0 <= self.labels.min() <= self.labels.max() < max(network.n_outputs, 2)
            and len(network.values) != 1
            and self.loss in LOSSES
        ):
            raise ValueError("The model's stored data do not match its network; it is damaged.")
        check_size(network.n_weights, network.n_activations, n_rows)


def make_general_data(network: Architecture, X: Array, labels: Array, *rest: Any) -> GeneralData:
    data = GeneralData(network, Arithmetic(network).to_rows(X), labels.astype(np.int32), *rest)
    if network.values and _is_too_deep(data):
        warn(
            InexactWarning,
            "The network is too deep for its sums to be exact in 53 bits, so ties and near ties "
            "may be decided wrongly, and the counts with them.",
        )
    return data


def _is_too_deep(data: GeneralData) -> bool:
    if all(each.shrink == 1 for each in data.arithmetic.activations):
        return False
    unrounded = Arithmetic(data.network)
    unrounded.activations = [each._replace(shrink=1) for each in unrounded.activations]
    probes = data.network.draw(np.random.default_rng(0), 16)
    batches = (each.outputs(data.rows[:200], probes) for each in (data.arithmetic, unrounded))
    differ = any(np.any(a[2].argmax(2) != b[2].argmax(2)) for a, b in zip(*batches, strict=True))
    narrowest = min(np.prod(stage.out_shape) for stage in data.network.stages[:-1])
    return bool(differ or narrowest <= NARROW)
