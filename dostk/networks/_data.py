"""A network with its rows as integers: what either engine counts, and a fitted estimator keeps."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.special import logsumexp

from dostk._io.schema import stored
from dostk._simd.arrays import Array
from dostk._validation.warning import warn
from dostk.exceptions import InexactWarning
from dostk.networks._architecture import Architecture
from dostk.networks._general.arithmetic import Arithmetic
from dostk.networks._limits import check_size
from dostk.networks._sign.arithmetic import classes_of, to_integers

LOSSES = ("errors", "hinge", "log_loss")
# Behind a layer this narrow, units often depend on a single one, and then tie.
NARROW = 16
LOG_LOSS_ROUNDING = 3e-7  # the kernel's log loss is in single precision


@stored("Data", "architecture rows labels n_train reference loss row_weights factors")
@dataclass(frozen=True, eq=False)
class Data:
    """Training rows come first, then held-out ones."""

    architecture: Architecture
    rows: Array
    labels: Array  # class indices
    n_train: int
    reference: Array | None = None  # weights; the second axis is the distance from them
    loss: str = "errors"
    row_weights: Array | None = None  # of the training rows
    # If the rows are in the sign engine's 32 bits, and not the general one's 53: a factor of each.
    factors: Array | None = None

    def encoded(self, for_signs: bool) -> Self:
        """Turn real rows into one engine's integers."""
        rows, factors = to_integers(self.rows) if for_signs else (self.to_rows(self.rows), None)
        data = replace(self, rows=rows, labels=self.labels.astype(np.int32), factors=factors)
        if not for_signs and self.architecture.values and _is_too_deep(data):
            warn(
                InexactWarning,
                "The network is too deep for its sums to be exact in 53 bits, so ties and near "
                "ties may be decided wrongly, and the counts with them.",
            )
        if self.reference is None:
            return data
        return replace(data, reference=self.reference.astype(data.state_dtype))

    @property
    def for_signs(self) -> bool:
        return self.factors is not None

    @property
    def state_dtype(self) -> type:
        return np.int8 if self.for_signs else np.int32

    @property
    def n_values(self) -> int:
        """The length of the second axis: test errors or distances, from 0."""
        distances, test_errors = self.architecture.n_weights, len(self.rows) - self.n_train
        return 1 + (test_errors if self.reference is None else distances)

    @cached_property
    def arithmetic(self) -> Arithmetic:
        return Arithmetic(self.architecture)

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
        factors = None if self.factors is None else self.factors[train]
        rows, labels = self.rows[train], self.labels[train]
        return replace(self, rows=rows, labels=labels, reference=None, factors=factors)

    def to_rows(self, X: Array) -> Array:
        return to_integers(X)[0] if self.for_signs else self.arithmetic.to_rows(X)

    def compared_with(self, X: Array) -> tuple[Array, Array]:
        """Return the first layer's inputs for the rows that these were made from, and for these."""
        return (X, self.rows) if self.for_signs else (self.arithmetic.inputs(X), self.rows[:, :-1])

    def evaluate(
        self, rows: Array, networks: Array, labels: Array | None = None
    ) -> tuple[Array, Array]:
        """Return each network's errors, if there are labels, and each row's votes per class."""
        errors = np.zeros(len(networks), np.int64)
        votes = np.zeros((len(rows), max(self.architecture.n_outputs, 2)), np.int64)
        for which, where, classes in self._classes(rows, networks):
            if labels is not None:
                errors[which] += np.count_nonzero(classes != labels[where], axis=1)
            for label in range(votes.shape[1]):
                votes[where, label] += np.count_nonzero(classes == label, axis=0)
        return errors, votes

    def _classes(self, rows: Array, networks: Array) -> Iterator[tuple[slice, slice, Array]]:
        if self.for_signs:
            return classes_of(self.architecture, rows, networks)
        outputs = self.arithmetic.outputs(rows, networks)
        return ((which, where, values.argmax(axis=2)) for which, where, values in outputs)

    def energy(self, networks: Array) -> Array:
        rows, costs, energies = self.rows[: self.n_train], self.row_costs, np.zeros(len(networks))
        if self.quantity == "errors":
            return self.evaluate(rows, networks, self.labels)[0]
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
        return energies

    def check(self) -> None:
        """The kernels trust these shapes, and the data may come from a file."""
        network, n_rows, first = self.architecture, len(self.rows), self.architecture.stages[0]
        if not (
            self.rows.shape
            == (n_rows, np.prod(first.shape) + first.has_bias + (not self.for_signs))
            and self.labels.shape == (n_rows,)
            and 0 < self.n_train == len(self.row_costs) <= n_rows
            and 0 <= self.labels.min() <= self.labels.max() < max(network.n_outputs, 2)
            and len(network.values) != 1
            and self.loss in LOSSES
            and (self.factors is None or (network.is_plain and self.factors.shape == (n_rows,)))
            and (self.reference is None or self.reference.shape == (network.n_weights,))
        ):
            raise ValueError("The model's stored data do not match its network; it is damaged.")
        check_size(network.n_weights, network.n_activations, n_rows)


def _is_too_deep(data: Data) -> bool:
    if all(each.shrink == 1 for each in data.arithmetic.activations):
        return False
    unrounded = Arithmetic(data.architecture)
    unrounded.activations = [each._replace(shrink=1) for each in unrounded.activations]
    probes = data.architecture.draw(np.random.default_rng(0), 16)
    batches = (each.outputs(data.rows[:200], probes) for each in (data.arithmetic, unrounded))
    differ = any(np.any(a[2].argmax(2) != b[2].argmax(2)) for a, b in zip(*batches, strict=True))
    narrowest = min(np.prod(stage.out_shape) for stage in data.architecture.stages[:-1])
    return bool(differ or narrowest <= NARROW)
