"""Checks of what the estimators of networks are given."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.validation import _check_sample_weight, check_is_fitted, validate_data

from dostk._simd.arrays import Array
from dostk._validation.checks import check_int, check_option, check_real, index_labels
from dostk._validation.warning import warn
from dostk.exceptions import InexactWarning
from dostk.networks import _options
from dostk.networks._exactness import probe, warn_of_blurred_columns, warn_of_coarse_weights
from dostk.networks._general.architecture import Architecture
from dostk.networks._general.data import LOSSES, GeneralData, make_general_data
from dostk.networks._limits import check_size
from dostk.networks._sign.architecture import SignNetwork
from dostk.networks._sign.data import SignData, make_dataset

FLOATS = [np.float64, np.float32]
LARGEST_INIT = 127

Data = SignData | GeneralData


class Problem(NamedTuple):
    architecture: Architecture
    rows: Array
    labels: Array  # class indices
    classes: Array
    loss: str
    sample_weight: Array
    class_weight: Any

    @property
    def is_for_signs(self) -> bool:
        """Whether the kernels of ±1 sign networks can take it, with no row held out."""
        weights = row_weights(self.labels, self.classes, self.sample_weight, self.class_weight)
        return self._sign_network(weights) is not None

    def _sign_network(self, weights: Array | None) -> SignNetwork | None:
        plain = self.loss == "errors" and weights is None
        return SignNetwork.like(self.architecture) if plain else None

    def data(
        self, held_out: Array | None = None, reference: Array | None = None, general: bool = True
    ) -> Data:
        """Return the data in the fastest arithmetic that keeps its digits, or warn that none does.

        Without ``general``, a sign network stays in its own.
        """
        tried = []
        for data, rows in self.arithmetics(held_out, reference):
            tried.append((data, probe(self.architecture, *data.compared_with(rows))))
            if not general or not len(tried[-1][1].rows):
                break
        data, misjudged = min(tried[::-1], key=lambda pair: len(pair[1].rows))
        misjudged.warn()
        if not self.architecture.values:
            warn_of_coarse_weights(data.compared_with(self.rows)[0])
        return data

    def arithmetics(
        self, held_out: Array | None = None, reference: Array | None = None
    ) -> Iterator[tuple[Data, Array]]:
        """Yield the data, fastest first, with the rows that it was made from.

        Held-out rows come last, or are dropped for a reference.
        """
        order: Any = slice(None)
        n_train = len(self.rows)
        if held_out is not None:
            n_train = int(np.count_nonzero(~held_out))
            kept = n_train if reference is not None else None
            order = np.argsort(held_out, kind="stable")[:kept]
        rows, labels = self.rows[order], self.labels[order]
        given = self.sample_weight[order][:n_train]
        weights = row_weights(labels[:n_train], self.classes, given, self.class_weight)
        if (sign := self._sign_network(weights)) is not None:
            signs = None if reference is None else reference.astype(np.int8)
            yield make_dataset(sign, rows, labels, n_train, signs), rows
        rest = (
            n_train,
            None if reference is None else reference.astype(np.int32),
            self.loss,
            weights,
        )
        yield make_general_data(self.architecture, rows, labels, *rest), rows


def row_weights(labels: Array, classes: Array, weights: Array, given: Any) -> Array | None:
    """Multiply the rows' weights by ``given``, a class_weight. None means that all are 1."""
    by_class = np.ones(len(classes))
    if isinstance(given, dict):
        named = index_labels("class_weight", np.array(list(given), object), classes)
        by_class[named] = [check_real("Each class_weight", w, 0) for w in given.values()]
    elif isinstance(given, str) and given == "balanced":
        present = np.unique(labels[weights > 0])
        by_class[present] = compute_class_weight(
            given, classes=present, y=labels[weights > 0], sample_weight=weights[weights > 0]
        )
    elif given is not None:
        raise ValueError(f"class_weight must be None, 'balanced' or a dict, got {given!r}.")
    weights = weights * by_class[labels]
    if not weights.any():
        raise ValueError("Every training row has a weight of zero.")
    return None if np.all(weights == 1) else weights


def read_problem(estimator: Any, X: ArrayLike, y: ArrayLike, sample_weight: Any) -> Problem:
    parts = estimator.network, estimator.hidden_layer_sizes, estimator.activation
    network = _options.check_network(*parts)
    values = _options.check_weight_values(estimator.weight_values)
    intercept = _options.check_intercept(estimator.fit_intercept, estimator.intercept_scaling)
    check_option("loss", estimator.loss, LOSSES)
    # The rows keep their type until the limits are checked: as floats they may not fit in memory.
    rows, targets = validate_data(estimator, X, y)
    classes, labels = _options.read_labels(targets, estimator.classes, network.n_outputs)
    architecture = _options.make_architecture(
        network, rows.shape[1], len(classes), values, intercept
    )
    check_size(architecture.n_weights, architecture.n_activations, len(rows))
    if rows.dtype.kind in "iu" and max(int(rows.max()), -int(rows.min())) > 2**53:
        warn(
            InexactWarning,
            "X has integers beyond 2^53, whose last digits are lost, so the counts are not exact "
            "where those decide. Subtract an origin, or use a larger unit.",
        )
    rows = rows if rows.dtype in FLOATS else rows.astype(np.float64)
    warn_of_blurred_columns(rows)
    weights = _check_sample_weight(sample_weight, rows, dtype=np.float64, ensure_non_negative=True)
    return Problem(
        architecture, rows, labels, classes, estimator.loss, weights, estimator.class_weight
    )


def read_init(given: Any, data: Data) -> Array | None:
    """Return known networks as the kernels' states, or None if there are none."""
    if given is None:
        return None
    architecture, dtype = data.architecture, np.int8 if isinstance(data, SignData) else np.int32
    if not hasattr(given, "coefs_") and (isinstance(given, str) or not np.iterable(given)):
        raise ValueError(f"init must be None or a list of networks, like [coefs_], got {given!r}.")
    try:
        weights = [architecture.from_coefs(given, "init")]  # one network by itself
    except (ValueError, TypeError):
        if hasattr(given, "coefs_"):
            raise
        weights = [architecture.from_coefs(each, f"init[{k}]") for k, each in enumerate(given)]
    if np.abs(weights).max(initial=0) > LARGEST_INIT * architecture.weight_unit:
        raise ValueError(f"init has weights beyond {LARGEST_INIT}, which are not standard normal.")
    return np.rint(weights).astype(dtype) if weights else None


def read_rows(estimator: Any, X: ArrayLike) -> Array:
    check_is_fitted(estimator)
    return validate_data(estimator, X, dtype=FLOATS, reset=False)


def mark_range(name: str, ends: Any, largest: int) -> Array:
    """Mark the numbers from 0 to ``largest`` that lie within a user's range."""
    numbers = np.arange(largest + 1)
    if ends is None:
        return numbers >= 0
    if np.shape(ends) != (2,):
        raise ValueError(f"{name} must be None or (low, high), got {ends!r}.")
    low = check_int(f"The low end of {name}", ends[0], 0, largest)
    high = check_int(f"The high end of {name}", ends[1], low)
    return (low <= numbers) & (numbers <= min(high, largest))
