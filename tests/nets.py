"""Any network in plain NumPy, with loops, from the documented rules alone."""

import itertools

import numpy as np
from scipy.special import logsumexp

from dostk.networks import Conv2d, Dense, MaxPool2d, Network
from dostk.networks._architecture import Architecture


def layers_of(options):
    if "network" in options:
        return options["network"].layers
    activation = options.get("activation", "sign")
    return [Dense(n, activation) for n in options.get("hidden_layer_sizes", ())]


def outputs(X, flat, n_classes, options):
    """Return (networks, rows, classes) from flat weights: unit by unit, each bias last."""
    constant = options.get("intercept_scaling", 1.0) if options.get("fit_intercept") else None
    shape = getattr(options.get("network"), "input_shape", None) or (X.shape[1],)
    n_outputs = getattr(options.get("network"), "n_outputs", None) or (
        1 if n_classes == 2 else n_classes
    )
    values, start, divisor = X.reshape(1, len(X), *shape), 0, 1.0

    def affine(inputs, n_units):
        nonlocal start, divisor
        if constant is not None:
            inputs = np.concatenate([inputs, np.full((*inputs.shape[:-1], 1), constant)], axis=-1)
        size = inputs.shape[-1]
        weights = np.resize(flat[:, start : start + n_units * size], (len(flat), n_units, size))
        start, divisor = start + n_units * size, divisor * np.sqrt(size)
        return (inputs @ weights.swapaxes(1, 2)).round(10)

    for layer in layers_of(options):
        if isinstance(layer, MaxPool2d):
            (a, b), (*front, height, width) = layer.size, values.shape
            cut = values[..., : height // a * a, : width // b * b]
            values = cut.reshape(*front, height // a, a, width // b, b).max(axis=(-3, -1))
            continue
        if isinstance(layer, Conv2d):
            (a, b), (p, q) = layer.kernel_size, layer.padding
            padded = np.pad(values, [(0, 0)] * 3 + [(p, p), (q, q)])
            height, width = padded.shape[3] - a + 1, padded.shape[4] - b + 1
            patches = [
                padded[..., y : y + a, x : x + b] for y in range(height) for x in range(width)
            ]
            inputs = np.stack(patches, axis=2).reshape(len(values), len(X) * height * width, -1)
            sums = affine(inputs, layer.n_channels).reshape(len(flat), len(X), height, width, -1)
            sums = np.moveaxis(sums, 4, 2)
        else:
            sums = affine(values.reshape(len(values), len(X), -1), layer.n_units)
        values = (
            np.maximum(sums, 0) if layer.activation == "relu" else np.where(sums > 0, 1.0, -1.0)
        )
        divisor = divisor if layer.activation == "relu" else 1.0
    sums = affine(values.reshape(len(values), len(X), -1), n_outputs).round(7) / divisor
    return (np.concatenate([0 * sums, sums], axis=2) if n_outputs == 1 else sums), start


def energies(X, y, flat, options, weights=None, n_classes=None):
    values = outputs(X, flat, n_classes or y.max() + 1, options)[0]
    weights, loss = np.ones(len(y)) if weights is None else weights, options.get("loss", "errors")
    if loss == "errors":
        return (values.argmax(axis=2) != y) @ weights
    own = values[:, np.arange(len(y)), y]
    if loss == "log_loss":
        return (logsumexp(values, axis=2) - own) @ weights / weights.sum()
    values[:, np.arange(len(y)), y] = -np.inf
    return np.maximum(1 - own + values.max(axis=2), 0) @ weights / weights.sum()


def every_network(X, n_classes, options):
    values = options.get("weight_values", "binary")
    values = (
        {"binary": (-1, 1), "ternary": (-1, 0, 1)}[values] if isinstance(values, str) else values
    )
    n_weights = outputs(X, np.zeros((1, 0)), n_classes, options)[1]
    return np.array(list(itertools.product(values, repeat=n_weights)), float)


def flat_weights(network, options):
    """Turn a list like ``coefs_ + intercepts_`` into the vector that ``outputs`` takes."""
    n_layers = len(network) // (1 + bool(options.get("fit_intercept")))
    units = [w.reshape(len(w), -1) if w.ndim == 4 else w.T for w in network[:n_layers]]
    if options.get("fit_intercept"):
        scaling = options.get("intercept_scaling", 1.0)
        units = [np.c_[w, b / scaling] for w, b in zip(units, network[n_layers:], strict=True)]
    return np.concatenate([w.ravel() for w in units])


def sign_architecture(n_features, hidden, n_outputs):
    network = Network([Dense(width, activation="sign") for width in hidden])
    return Architecture(network, n_features, n_outputs, (-1, 1), 0.0)
