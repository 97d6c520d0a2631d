"""Networks to and from torch modules. torch is never imported before it is needed."""

import importlib
from typing import TYPE_CHECKING, Any

import numpy as np

from dostk._simd.arrays import Array
from dostk._torch.loading import import_torch
from dostk._validation.warning import warn
from dostk.exceptions import DataWarning

if TYPE_CHECKING:
    from torch.nn import Module


def chains() -> Any:
    import_torch("A torch module")
    return importlib.import_module("dostk._torch.chains")


def weights_from_torch(sequential: "Module") -> list[Array]:
    """Return a torch module's weights as a network that ``energy_of`` takes.

    Parameters
    ----------
    sequential : torch.nn.Module
        As for :meth:`Network.from_torch`.

    Returns
    -------
    list of ndarray
        Like ``coefs_``, followed by the biases if there are any.
    """
    modules = chains().weighted_layers(sequential)
    read = {id(each) for module in modules for each in module.parameters()}
    if others := [name for name, each in sequential.named_parameters() if id(each) not in read]:
        warn(DataWarning, f"The parameters {others} are of no linear layer, and were left out.")
    tensors = [each.weight if each.weight.ndim == 4 else each.weight.T for each in modules]
    tensors += [each.bias for each in modules if each.bias is not None]
    return [tensor.detach().cpu().double().numpy().copy() for tensor in tensors]


def load_into_torch(sequential: "Module", network: list[Array]) -> "Module":
    """Overwrite a torch module's weights with a network that dostk drew.

    Parameters
    ----------
    sequential : torch.nn.Module
        The module that :meth:`Network.from_torch` described.
    network : list of ndarray
        Like ``coefs_``, or ``coefs_ + intercepts_``. Without biases, the module's become 0.

    Returns
    -------
    torch.nn.Module
        The same module.
    """
    torch, modules = import_torch("load_into_torch"), chains().weighted_layers(sequential)
    chains().check_own_weights(modules)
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
