"""From the parameters that describe a network, and the labels, to an Architecture."""

from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np
from sklearn.utils.multiclass import check_classification_targets

from dostk._simd.arrays import Array
from dostk._validation.checks import (
    check_flag,
    check_limit,
    check_option,
    check_real,
    check_sizes,
    index_labels,
)
from dostk._validation.warning import warn
from dostk.exceptions import DataWarning
from dostk.networks._architecture import Architecture
from dostk.networks._layers import ACTIVATIONS, Dense, Network

NAMED_VALUES = {"binary": (-1, 1), "ternary": (-1, 0, 1), "gaussian": ()}
MAX_VALUES = 64
LARGEST_VALUE = 127


def check_weight_values(given: str | Sequence[int]) -> tuple[int, ...]:
    """Return the values in ascending order; none for Gaussian weights."""
    if isinstance(given, str) and given in NAMED_VALUES:
        return NAMED_VALUES[given]
    values = list(given) if np.iterable(given) and not isinstance(given, str) else []
    whole = all(
        isinstance(v, Real) and v % 1 == 0 and abs(float(v)) <= LARGEST_VALUE for v in values
    )
    if not whole or len(values) < 2 or len(set(values)) < len(values):
        raise ValueError(
            f"weight_values must be 'binary', 'ternary', 'gaussian', or two or more different "
            f"integers from -{LARGEST_VALUE} to {LARGEST_VALUE}, got {given!r}."
        )
    check_limit("weight_values", len(values), MAX_VALUES)
    return tuple(sorted(map(int, values)))


def check_intercept(fit_intercept: object, intercept_scaling: float) -> float:
    """Return the constant input of the biases, or 0."""
    scaling = check_real("intercept_scaling", intercept_scaling, 1e-30, 1e30)
    return scaling if check_flag("fit_intercept", fit_intercept) else 0.0


def check_network(
    network: Network | None, hidden_layer_sizes: Sequence[int], activation: str
) -> Network:
    check_option("activation", activation, ACTIVATIONS)
    sizes = check_sizes("hidden_layer_sizes", hidden_layer_sizes)
    if network is None:
        return Network([Dense(size, activation) for size in sizes])
    if not isinstance(network, Network):
        raise TypeError(
            f"network must be a dostk.networks.Network, got {type(network).__name__}. For a torch "
            "module, use Network.from_torch."
        )
    if sizes:
        raise ValueError("Give network or hidden_layer_sizes, not both.")
    return network


def read_labels(targets: Array, classes: Any, n_outputs: int | None) -> tuple[Array, Array]:
    """Return the classes in ascending order, and each row's index among them."""
    check_classification_targets(targets)
    seen = np.unique(targets)
    if classes is not None:
        seen = np.unique(classes)
        if np.ndim(classes) != 1 or not 2 <= len(classes) == len(seen):
            raise ValueError(f"classes must list two or more different labels, got {classes!r}.")
    elif n_outputs and seen.dtype.kind in "iuf" and len(seen) < max(n_outputs, 2):
        # The labels of a torch module are the numbers of its outputs.
        numbers = np.arange(max(n_outputs, 2), dtype=seen.dtype)
        seen = numbers if np.isin(seen, numbers).all() else seen
    if len(seen) < 2:
        raise ValueError(
            f"y has only one class, {seen.tolist()[0]!r}; at least two are needed. If that is "
            "meant, as in a storage problem, name both: classes=[-1, 1]."
        )
    if n_outputs and max(n_outputs, 2) != len(seen):
        raise ValueError(f"The network has {n_outputs} outputs, but there are {len(seen)} classes.")
    return seen, index_labels("y", targets, seen)


def make_architecture(
    network: Network, n_features: int, n_classes: int, values: tuple[int, ...], intercept: float
) -> Architecture:
    n_outputs = network.n_outputs or (1 if n_classes == 2 else n_classes)
    architecture = Architecture(network, n_features, n_outputs, values, intercept)
    n_flat = next(stage.shape[0] for stage in architecture.stages if not stage.is_conv)
    if network.n_flat not in (None, n_flat):
        raise ValueError(
            f"The network's first dense layer takes {network.n_flat} inputs, but rows of "
            f"{n_features} features give it {n_flat}."
        )
    if network.bias not in (None, bool(intercept)):
        warn(
            DataWarning,
            f"The torch module has {'biases' if network.bias else 'no biases'}, but fit_intercept "
            f"is {bool(intercept)}, so the networks counted are not that module's.",
        )
    return architecture
