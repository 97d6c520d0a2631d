"""Modules that are a plain chain of layers, as the ±1 and integer kernels count them."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor, fx, nn
from torch.nn import functional

from dostk._torch.modules import copy_module

PASSED_OVER = ("Identity", "Dropout", "Dropout2d")
FINAL = ("Softmax", "LogSoftmax", "Sigmoid")
DEFAULTS: dict[str, dict[str, object]] = {
    "Conv2d": {"stride": 1, "dilation": 1, "groups": 1, "padding_mode": "zeros"},
    "MaxPool2d": {"padding": 0, "dilation": 1, "ceil_mode": False},
    "Flatten": {"start_dim": 1},
}
# The layers that functions and methods stand for. Any arguments are left to the final comparison.
FUNCTIONS = {"relu": nn.ReLU, "relu_": nn.ReLU, "sigmoid": nn.Sigmoid, "flatten": nn.Flatten}
FUNCTIONS |= {"softmax": nn.Softmax, "log_softmax": nn.LogSoftmax}
FUNCTIONS |= dict.fromkeys(["dropout", "dropout2d", "contiguous", "squeeze"], nn.Identity)
OF_SHAPES = ("size", getattr)
ELSEWHERE = "TorchDoS takes any module, with real weights."

Layers = list[tuple[Any, ...]]  # torch's name, and the arguments of dostk's layer


def refusal(cause: str) -> ValueError:
    return ValueError(f"{cause}. {ELSEWHERE}")


def _graph(module: nn.Module) -> list[fx.Node]:
    """The module is traced as entry 0 of a Sequential, so that a bare layer is a chain too."""
    if not isinstance(module, nn.Module):
        raise TypeError(f"Expected a torch.nn.Module, got {type(module).__name__}.")
    try:
        return list(fx.Tracer().trace(nn.Sequential(copy_module(module).eval())).nodes)
    except (fx.proxy.TraceError, RuntimeError, TypeError) as error:
        raise refusal(f"The module's forward cannot be traced by torch.fx: {error}") from error


def weighted_layers(module: nn.Module) -> list[Any]:
    """Return the module's own linear and convolutional layers, in the order of their calls."""
    calls = [str(node.target) for node in _graph(module) if node.op == "call_module"]
    layers = map(nn.Sequential(module).get_submodule, calls)
    return [layer for layer in layers if isinstance(layer, nn.Linear | nn.Conv2d)]


def check_own_weights(layers: list[Any]) -> None:
    tensors = [each for layer in layers for each in (layer.weight, layer.bias) if each is not None]
    if not all(isinstance(each, nn.Parameter) for each in tensors):
        raise refusal(
            "A layer computes its weights from others, as a pruned or normalised one does"
        )
    if len({(each.data_ptr(), each.device) for each in tensors}) < len(tensors):
        raise refusal("Layers that share weights are not supported")


def _steps(module: nn.Module) -> list[Any]:
    """Return the layers that the input goes through, with functions written as layers."""
    (latest, *nodes), steps, shapes = _graph(module), [], set()
    for node in nodes:
        inputs = [each for each in node.all_input_nodes if each not in shapes]
        if node.target in OF_SHAPES or (node.all_input_nodes and not inputs):
            shapes.add(node)
            continue
        name = getattr(node.target, "__name__", str(node.target))
        if inputs != [latest]:
            raise refusal(f"The module is not a plain chain of layers, at {name!r}")
        latest, arguments = node, node.args[1:]
        if node.op == "call_module":
            steps.append(nn.Sequential(module).get_submodule(name))
        elif name == "max_pool2d":
            steps.append(nn.MaxPool2d(*arguments, **node.kwargs))  # type: ignore[arg-type]
        elif name in ("view", "reshape"):
            shape: Any = arguments[0] if len(arguments) == 1 else arguments
            steps.append(nn.Flatten() if len(shape) < 3 else nn.Unflatten(1, tuple(shape[1:])))
        elif name in FUNCTIONS:
            steps.append(FUNCTIONS[name]())
        elif node.op != "output":
            raise refusal(f"The operation {name} is not supported")
    return [step for step in steps if type(step).__name__ not in PASSED_OVER]


def describe(module: nn.Module) -> tuple[Layers, dict[str, Any]]:
    """Return the hidden layers, and the other arguments of a Network."""
    steps = [(type(step).__name__, step) for step in _steps(module)]
    if steps and steps[-1][0] in FINAL:
        steps.pop()
    if not steps or steps[-1][0] != "Linear":
        last = steps[-1][0] if steps else "nothing"
        raise refusal(f"The module must end in a Linear layer, its outputs, but ends in {last}")
    layers: Layers = []
    options, bare = {"n_outputs": steps[-1][1].out_features}, None
    for index, (name, step) in enumerate(steps):
        for key, usual in DEFAULTS.get(name, {}).items():
            if np.any(np.asarray(getattr(step, key)) != usual):
                raise refusal(f"{name} with {key}={getattr(step, key)!r} is not supported")
        if name in ("Linear", "Conv2d"):
            if bare:
                raise refusal(f"A hidden {bare} with no ReLU after it is not supported")
            bare = name
        if name == "Linear":
            options.setdefault("n_flat", step.in_features)
            layers.append((name, step.out_features))
        elif name == "Conv2d":
            options.setdefault("input_shape", (step.in_channels,))
            layers.append((name, step.out_channels, step.kernel_size, _padding(step)))
        elif name == "MaxPool2d":
            if np.any(np.asarray(step.stride) != step.kernel_size):
                raise refusal(f"MaxPool2d with stride={step.stride} is not supported")
            layers.append((name, step.kernel_size))
        elif name == "ReLU" and any(each[0] != "MaxPool2d" for each in layers):
            bare = None
        elif name == "Unflatten" and index == 0:
            options["input_shape"] = tuple(step.unflattened_size)
        elif name != "Flatten":
            raise refusal(
                f"The layer {name} is not supported here. Supported are Conv2d and Linear, each "
                "with a ReLU, and MaxPool2d and Flatten"
            )
    check_own_weights(weighted := weighted_layers(module))
    if len(biases := {layer.bias is not None for layer in weighted}) > 1:
        raise refusal("A bias in only some layers is not supported: give all or none of them one")
    _compare(copy_module(module).eval().cpu().double(), layers, options, steps[0][0] == "Unflatten")
    return layers[:-1], options | {"bias": biases.pop()}


def _padding(layer: Any) -> Any:
    if layer.padding == "same" and not all(side % 2 for side in layer.kernel_size):
        raise refusal("Conv2d with padding='same' and an even kernel_size is not supported")
    named = {"valid": 0, "same": tuple(side // 2 for side in layer.kernel_size)}
    return named.get(layer.padding, layer.padding)


def _some_image_shape(layers: Layers, options: dict[str, Any]) -> tuple[int, ...]:
    """Work back from the first dense layer to the squarest images that fit it."""
    declared = options.get("input_shape", (1,))
    before = [each for each in layers if each[0] != "Linear"]
    if len(declared) > 1 or not before:
        return tuple(declared) if len(declared) > 1 else (options["n_flat"],)
    channels = [declared[0], *(each[1] for each in before if each[0] == "Conv2d")]
    area = max(options["n_flat"] // channels[-1], 1)
    height = max(side for side in range(1, math.isqrt(area) + 1) if not area % side)
    sides = np.array([height, area // height])
    for name, *rest in reversed(before):
        sides = (
            sides * rest[0] if name == "MaxPool2d" else sides + rest[1] - 1 - 2 * np.array(rest[2])
        )
    return (declared[0], *np.maximum(sides, 1).tolist())


@torch.no_grad()
def _compare(module: nn.Module, layers: Layers, options: dict[str, Any], flat: bool) -> None:
    """With random weights, the module must give what its description does."""
    generator, weighted = torch.Generator().manual_seed(0), weighted_layers(module)
    for layer in weighted:
        for parameter in layer.parameters():
            parameter.normal_(0, layer.weight[0].numel() ** -0.5, generator=generator)
    shape = _some_image_shape(layers, options)
    ours: Tensor = torch.randn(16, *shape, generator=generator, dtype=torch.float64)
    rows = ours.flatten(1) if flat else ours
    try:
        theirs = module(rows.clone())
        for name, *rest in layers:
            if name == "MaxPool2d":
                ours = functional.max_pool2d(ours, rest[0])
                continue
            layer = weighted.pop(0)
            if name == "Conv2d":
                ours = functional.conv2d(ours, layer.weight, layer.bias, padding=rest[2])
            else:
                ours = functional.linear(ours.flatten(1), layer.weight, layer.bias)
            ours = ours.relu() if weighted else ours
    except RuntimeError as error:
        raise refusal(f"The module's layers do not fit together: {error}") from error
    # These keep every class. A softmax of one output does not.
    alike = [ours, ours.sigmoid(), *[ours.softmax(1), ours.log_softmax(1)] * (ours.shape[1] > 1)]
    if theirs.numel() != ours.numel() or not any(
        torch.allclose(theirs.reshape(ours.shape), each) for each in alike
    ):
        raise refusal(
            "With random weights, the module's outputs are not those of its layers in a chain. It "
            "may have a hook, or a softmax along another axis than the classes"
        )
