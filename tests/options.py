"""Each option of a network, with a problem small enough to enumerate."""

import numpy as np
from truth import KINDS, make_labels, make_rows

from dostk.networks import Conv2d, Dense, MaxPool2d, Network

RELU = {"hidden_layer_sizes": (3,), "activation": "relu"}
CONV = Network([Conv2d(2, 2), MaxPool2d(2), Dense(2)], (1, 3, 3))
OPTIONS = {
    "relu": (4, 2, RELU),
    "deep relu": (2, 3, {"hidden_layer_sizes": (2, 2), "activation": "relu"}),
    "biases": (3, 2, {"hidden_layer_sizes": (3,), "fit_intercept": True, "intercept_scaling": 0.5}),
    "ternary": (9, 2, {"weight_values": "ternary"}),
    "integers": (2, 3, {"weight_values": [-2, 0, 1, 3]}),
    "convolution": (9, 2, {"network": CONV}),
    "class weights": (14, 2, {"class_weight": "balanced"}),
    "real weights on rows": (14, 2, {}),
    "hinge": (4, 3, {"loss": "hinge", "fit_intercept": True}),
    "log loss": (4, 2, RELU | {"loss": "log_loss", "bins": 9}),
}


def problem(name, seed, n_rows=12):
    (n_features, n_classes, options), rng = OPTIONS[name], np.random.default_rng(seed)
    X = make_rows("real" if "loss" in options else KINDS[seed % 5], n_rows, n_features, rng)
    y = make_labels(n_rows, n_classes, rng)
    given = rng.random(n_rows) if name.startswith("real") else None
    weights = n_rows / 2 / np.bincount(y)[y] if name.startswith("class") else given
    return X, y, given, weights, options
