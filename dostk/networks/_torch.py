"""To and from torch modules. torch is never imported before it is needed."""

import importlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from dostk._simd.arrays import Array

PASSED_OVER = ("Identity", "Dropout", "Dropout2d")
FINAL = ("Softmax", "LogSoftmax", "Sigmoid")
DEFAULTS: dict[str, dict[str, Any]] = {
    "Conv2d": {"stride": 1, "dilation": 1, "groups": 1, "padding_mode": "zeros"},
    "MaxPool2d": {"padding": 0, "dilation": 1, "ceil_mode": False},
    "Flatten": {"start_dim": 1, "end_dim": -1},
}


def import_torch(user: str) -> Any:
    try:
        return importlib.import_module("torch")
    except ImportError as error:
        raise ImportError(f"{user} needs torch: pip install torch") from error


def _modules(sequential: Any) -> Iterator[tuple[str, Any]]:
    nn = import_torch("A torch module").nn
    if (
        not isinstance(sequential, nn.Module)
        or type(sequential).forward is not nn.Sequential.forward
    ):
        raise TypeError(f"Expected a torch.nn.Sequential, got {type(sequential).__name__}.")
    for module in sequential:
        name = type(module).__name__
        if isinstance(module, nn.Sequential):
            yield from _modules(module)
        elif type(module) is not getattr(nn, name, None):
            raise ValueError(f"The layer {name} is not supported: it is not one of torch.nn's own.")
        elif name not in PASSED_OVER:
            yield name, module


def describe(sequential: Any) -> tuple[list[Any], dict[str, Any]]:
    """Return the hidden layers as (torch's name, *arguments), and the other arguments."""
    modules = list(_modules(sequential))
    if modules and modules[-1][0] in FINAL:
        modules.pop()
    if not modules or modules[-1][0] != "Linear":
        last = modules[-1][0] if modules else "nothing"
        raise ValueError(f"The module must end in a Linear layer, its outputs, but ends in {last}.")
    layers: list[Any] = []
    options, bare = {"n_outputs": modules[-1][1].out_features}, None
    for index, (name, module) in enumerate(modules):
        for key, usual in DEFAULTS.get(name, {}).items():
            if np.any(np.asarray(getattr(module, key)) != usual):
                raise ValueError(f"{name} with {key}={getattr(module, key)!r} is not supported.")
        if name in ("Linear", "Conv2d"):
            if bare:
                raise ValueError(f"A hidden {bare} with no ReLU after it is not supported.")
            bare = name
        if name == "Linear":
            options.setdefault("n_flat", module.in_features)
            layers.append((name, module.out_features))
        elif name == "Conv2d":
            options.setdefault("input_shape", (module.in_channels,))
            layers.append((name, module.out_channels, module.kernel_size, _padding(module)))
        elif name == "MaxPool2d":
            if np.any(np.asarray(module.stride) != module.kernel_size):
                raise ValueError(f"MaxPool2d with stride={module.stride} is not supported.")
            layers.append((name, module.kernel_size))
        elif name == "ReLU" and any(each[0] != "MaxPool2d" for each in layers):
            bare = None
        elif name == "Unflatten" and index == 0:
            options["input_shape"] = tuple(module.unflattened_size)
        elif name != "Flatten":
            raise ValueError(
                f"The layer {name} is not supported here. Supported are Conv2d and Linear, each "
                "with a ReLU, and MaxPool2d and Flatten."
            )
    biases = {module.bias is not None for module in _weighted(sequential)}
    if len(biases) > 1:
        raise ValueError(
            "A bias in only some layers is not supported: give all or none of them one."
        )
    return layers[:-1], options | {"bias": biases.pop()}


def _padding(module: Any) -> Any:
    if module.padding == "same" and not all(side % 2 for side in module.kernel_size):
        raise ValueError("Conv2d with padding='same' and an even kernel_size is not supported.")
    named = {"valid": 0, "same": tuple(side // 2 for side in module.kernel_size)}
    return named.get(module.padding, module.padding)


def _weighted(sequential: Any) -> list[Any]:
    return [module for name, module in _modules(sequential) if name in ("Linear", "Conv2d")]


def weights_from_torch(sequential: Any) -> list[Array]:
    """Return a torch module's weights as a network that ``energy_of`` takes.

    Parameters
    ----------
    sequential : torch.nn.Sequential
        As for :meth:`Network.from_torch`.

    Returns
    -------
    list of ndarray
        Like ``coefs_``, followed by the biases if there are any.
    """
    modules = _weighted(sequential)
    tensors = [each.weight if each.weight.ndim == 4 else each.weight.T for each in modules]
    tensors += [each.bias for each in modules if each.bias is not None]
    return [tensor.detach().cpu().double().numpy().copy() for tensor in tensors]


def load_into_torch(sequential: Any, network: list[Array]) -> Any:
    """Overwrite a torch module's weights with a network that dostk drew.

    Parameters
    ----------
    sequential : torch.nn.Sequential
        The module that :meth:`Network.from_torch` described.
    network : list of ndarray
        Like ``coefs_``, or ``coefs_ + intercepts_``. Without biases, the module's become 0.

    Returns
    -------
    torch.nn.Sequential
        The same module.
    """
    torch, modules = import_torch("load_into_torch"), _weighted(sequential)
    arrays = [np.asarray(each, np.float64) for each in network]
    weights = [each if each.ndim == 4 else each.T for each in arrays[: len(modules)]]
    biases = arrays[len(modules) :] or [np.zeros(len(each)) for each in weights]
    shapes = [tuple(module.weight.shape) for module in modules]
    if [each.shape for each in weights + biases] != shapes + [shape[:1] for shape in shapes]:
        raise ValueError(
            f"The network's arrays have the shapes {[each.shape for each in arrays]}, but the "
            f"module's {[each.shape for each in weights_from_torch(sequential)]}."
        )
    if any(each.bias is None and bias.any() for each, bias in zip(modules, biases, strict=True)):
        raise ValueError("The network has biases, and the module has none.")
    with torch.no_grad():
        for module, weight, bias in zip(modules, weights, biases, strict=True):
            module.weight.copy_(torch.tensor(weight))
            if module.bias is not None:
                module.bias.copy_(torch.tensor(bias))
    return sequential
