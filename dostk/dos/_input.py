"""Checks of what the estimators of networks are given."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from dostk._simd.arrays import Array
from dostk._validation.checks import check_int, check_sizes
from dostk.networks._sign.architecture import SignNetwork, to_integers
from dostk.networks._sign.data import check_size

FLOATS = [np.float64, np.float32]


def read_problem(
    estimator: Any, X: ArrayLike, y: ArrayLike
) -> tuple[SignNetwork, Array, Array, Array]:
    """Return the network, the rows, their class indices and the classes."""
    hidden = check_sizes("hidden_layer_sizes", estimator.hidden_layer_sizes)
    rows, targets = validate_data(estimator, X, y, dtype=FLOATS)
    check_classification_targets(targets)
    classes, labels = np.unique(targets, return_inverse=True)
    if len(classes) < 2:
        raise ValueError(f"y has only one class, {classes.tolist()[0]!r}; at least two are needed.")
    network = SignNetwork.of(rows.shape[1], hidden, len(classes))
    check_size(network, len(rows))
    return network, rows, labels, classes


def read_rows(estimator: Any, X: ArrayLike) -> Array:
    """Return new rows as the networks of a fitted estimator take them."""
    check_is_fitted(estimator)
    return to_integers(validate_data(estimator, X, dtype=FLOATS, reset=False))[0]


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
