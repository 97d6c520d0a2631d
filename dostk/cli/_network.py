"""The flags of ``dostk dos`` that say which networks to count, and by which energy."""

import argparse

from dostk._simd.arrays import Array
from dostk.cli._rows import label_named
from dostk.networks import Conv2d, Dense, MaxPool2d, Network
from dostk.networks._data import LOSSES
from dostk.networks._layers import ACTIVATIONS

LAYER_FORMS = "conv:CHANNELS:KERNEL[:PADDING], pool:SIZE or dense:WIDTH"


def add_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("the network and its energy; see WangLandauDoS").add_argument
    add("--hidden-layer-sizes", "--hidden", nargs="+", type=int, default=[], metavar="WIDTH")
    add("--layers", nargs="+", metavar="LAYER", help=f"in place of widths: {LAYER_FORMS}")
    add("--input-shape", nargs="+", type=int, metavar="N", help="channels, height and width")
    add("--activation", choices=ACTIVATIONS, help="default: sign, but relu for --layers")
    add("--weight-values", nargs="+", default=["binary"], metavar="VALUE",
        help="binary, ternary, gaussian, or some integers")  # fmt: skip
    add("--fit-intercept", action="store_true", help="give every unit a bias")
    add("--intercept-scaling", type=float, default=1.0, metavar="X", help="the biases' input")
    add("--loss", choices=LOSSES, default="errors", type=lambda name: name.replace("-", "_"))
    add("--class-weight", nargs="+", metavar="LABEL=WEIGHT", help="or 'balanced'")
    add("--sample-weight", metavar="COLUMN", help="the name of a column of weights")
    add("--all-classes", nargs="+", metavar="LABEL", help="if the rows lack some, as in -1 1")


def parameters(arguments: argparse.Namespace, y: Array) -> dict[str, object]:
    network, values, classes = None, arguments.weight_values, arguments.all_classes
    if arguments.layers:
        layers = [_layer(text, arguments.activation or "relu") for text in arguments.layers]
        network = Network(layers, arguments.input_shape)
    elif arguments.input_shape:
        raise ValueError("--input-shape needs --layers.")
    numeric = all(value.removeprefix("-").isdecimal() for value in values)
    return {
        "hidden_layer_sizes": tuple(arguments.hidden_layer_sizes),
        "network": network,
        "activation": arguments.activation or "sign",
        "weight_values": list(map(int, values)) if numeric else " ".join(values).lower(),
        "fit_intercept": arguments.fit_intercept,
        "intercept_scaling": arguments.intercept_scaling,
        "loss": arguments.loss,
        "class_weight": _class_weight(arguments.class_weight, y),
        "classes": classes and [label_named(name, y) for name in classes],
    }


def _layer(text: str, activation: str) -> Dense | Conv2d | MaxPool2d:
    kind, *words = text.lower().split(":")
    match kind, [int(word) if word.isdecimal() else None for word in words]:
        case "conv", [int(channels), int(kernel)]:
            return Conv2d(channels, kernel, 0, activation)
        case "conv", [int(channels), int(kernel), int(padding)]:
            return Conv2d(channels, kernel, padding, activation)
        case "pool", [int(size)]:
            return MaxPool2d(size)
        case "dense", [int(width)]:
            return Dense(width, activation)
    raise ValueError(f"The layer {text!r} is not supported. --layers takes {LAYER_FORMS}.")


def _class_weight(words: list[str] | None, y: Array) -> object:
    if words is None or words == ["balanced"]:
        return words and "balanced"
    weights = {}
    for word in words:
        name, _, weight = word.rpartition("=")
        try:
            number = float(weight if name else "")
        except ValueError:
            raise ValueError(
                f"--class-weight takes balanced or LABEL=WEIGHT, got {word!r}."
            ) from None
        weights[label_named(name, y)] = number
    return weights
