"""Checks of what the estimators of networks are given."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils.validation import _check_sample_weight, check_is_fitted, validate_data

from dostk._simd.arrays import Array
from dostk._validation.checks import check_int, check_option
from dostk._validation.pipelines import last_step
from dostk.networks import _options
from dostk.networks._data import LOSSES, Data
from dostk.networks._exactness import warn_of_lost_digits
from dostk.networks._limits import check_network_size
from dostk.networks._problem import Problem

FLOATS = [np.float64, np.float32]
LARGEST_INIT = 127


def read_problem(
    estimator: BaseEstimator, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None
) -> Problem:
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
    check_network_size(architecture, len(rows))
    warn_of_lost_digits(rows)
    rows = rows if rows.dtype in FLOATS else rows.astype(np.float64)
    weights = _check_sample_weight(sample_weight, rows, dtype=np.float64, ensure_non_negative=True)
    return Problem(
        architecture, rows, labels, classes, estimator.loss, weights, estimator.class_weight
    )


def read_init(given: Any, data: Data) -> Array | None:
    """Return known networks as the kernels' states, or None if there are none."""
    if given is None:
        return None
    architecture = data.architecture
    given = last_step(given)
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
    return np.rint(weights).astype(data.state_dtype) if weights else None


def read_rows(estimator: BaseEstimator, X: ArrayLike) -> Array:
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
