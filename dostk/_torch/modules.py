"""A private copy of a user's module, the parameters to sample, and what its call really does."""

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.overrides import TorchFunctionMode

from dostk._simd.arrays import Array
from dostk._torch.rows import from_tensor

Masks = dict[str, Array | None]  # by parameter: its sampled entries, or None for all


def copy_module(module: nn.Module, share_memory: bool = False) -> nn.Module:
    """Copy deeply, even where a layer has kept a result, as a pruned one does."""
    kept = [each for layer in module.modules() for each in vars(layer).values()]
    memo = {id(t): t.detach().clone() for t in kept if isinstance(t, Tensor) and t.grad_fn}
    if share_memory:
        memo |= {id(each): each for each in module.buffers()}
        memo |= {id(p): nn.Parameter(p.detach(), p.requires_grad) for p in module.parameters()}
    return copy.deepcopy(module, memo)


def check_module(module: object) -> nn.Module:
    if not isinstance(module, nn.Module):
        raise TypeError(f"module must be a torch.nn.Module, got {type(module).__name__}.")
    if any(map(nn.parameter.is_lazy, module.parameters())):
        raise ValueError("The module has lazy layers. Call it once, so that they get their shapes.")
    return module


def load_checkpoint(module: nn.Module, given: Any, step: object) -> None:
    """A file is read without running any code in it."""
    state = given if isinstance(given, Mapping) else torch.load(given, "cpu", weights_only=True)
    inner = [state[key] for key in ("model", "state_dict", "model_state_dict") if key in state]
    try:
        module.load_state_dict(inner[0] if inner and isinstance(inner[0], Mapping) else state)
    except RuntimeError as error:
        raise ValueError(
            f"The checkpoint of step {step} does not fit the module: {error}"
        ) from error


def evaluating(module: nn.Module, sampled: Sequence[str], fresh_norms: Sequence[str]) -> nn.Module:
    """Return a copy with the same memory, in evaluation mode.

    The ``fresh_norms`` take their statistics from the rows at hand.
    """
    module = copy_module(module, share_memory=True).eval()
    for name, parameter in module.named_parameters():
        parameter.requires_grad_(name in sampled)
    for name, layer in module.named_modules():
        if isinstance(layer, nn.RNNBase):  # on a GPU it has a gradient only in training mode
            layer.dropout, layer.training = 0.0, True
        if name in fresh_norms:
            layer.running_mean = layer.running_var = None
    return module


def aliases_of(module: nn.Module) -> dict[nn.Parameter, list[str]]:
    """Return the names of each parameter. A tied one has several."""
    aliases: dict[nn.Parameter, list[str]] = {}
    for name, parameter in module.named_parameters(remove_duplicate=False):
        aliases.setdefault(parameter, []).append(name)
    return aliases


def owner_of(module: nn.Module, name: str) -> tuple[nn.Module, str]:
    path, _, own = name.rpartition(".")
    return dict(module.named_modules(remove_duplicate=False))[path], own


def select(module: nn.Module, parameters: Any) -> Masks:
    """Read the argument ``parameters``. Without it, all that require a gradient are sampled."""
    aliases, given = aliases_of(module), dict[str, object]()
    known = [name for names in aliases.values() for name in names]
    patterns = [parameters] if isinstance(parameters, str) else parameters
    if patterns is None:
        given = {names[0]: None for each, names in aliases.items() if each.requires_grad}
    elif not isinstance(patterns, Mapping | list | tuple | set):
        raise ValueError(
            f"parameters must be patterns of names, or masks by name, got {patterns!r}."
        )
    for key in patterns or ():
        by_mask = isinstance(parameters, Mapping)
        if not (
            names := [n for n in known if n == key or (not by_mask and fnmatchcase(n, str(key)))]
        ):
            listed = ", ".join(known[:12]) + ", ..." * (len(known) > 12)
            raise ValueError(f"parameters has {key!r}, which names none of: {listed}.")
        given |= dict.fromkeys(names, parameters[key] if by_mask else None)

    masks: Masks = {}
    for parameter, names in aliases.items():
        if own := [_mask(name, parameter, given[name]) for name in names if name in given]:
            mask = np.any(own, axis=0)
            # An embedding's padding row is fixed, unless a layer that is tied to it trains it.
            pads = [getattr(owner_of(module, name)[0], "padding_idx", None) for name in names]
            if None not in pads:
                mask[pads] = False
            if mask.any():
                masks[names[0]] = None if mask.all() else mask
    return masks


def _mask(name: str, parameter: Tensor, given: object) -> Array:
    mask = np.ones(parameter.shape, bool) if given is None else np.asarray(from_tensor(given))
    if mask.dtype != bool or mask.shape != parameter.shape:
        raise ValueError(
            f"The mask of {name!r} must be boolean, of the shape {tuple(parameter.shape)}, but has "
            f"the type {mask.dtype} and the shape {mask.shape}."
        )
    return mask


def refuse_spectral_norms(module: nn.Module, sampled: Sequence[str]) -> None:
    """They keep the singular vectors of the present weights, which no other weights have."""
    for name, layer in module.named_modules():
        parts = [*layer._forward_pre_hooks.values(), *layer.children()]
        own = (n for n, _ in layer.named_parameters(name, recurse=False))
        if any("SpectralNorm" in type(each).__name__ for each in parts) and {*own} & {*sampled}:
            raise ValueError(
                f"{name or 'The module'} has a spectral norm, which holds only near its present "
                "weights. Set local=True, or leave it out of parameters."
            )


class Watch(TorchFunctionMode):
    """Notes what a call of a copy does, and stops it before it touches the original's tensors.

    A function that the module holds, such as a lambda, is not copied with it.
    """

    def __init__(self, original: nn.Module) -> None:
        super().__init__()
        tensors = list[tuple[str, Tensor]](original.named_parameters())
        for name, layer in original.named_modules():
            if isinstance(layer, _BatchNorm):
                tensors += layer.named_buffers(name)
        self.names, self.operations = {id(each): name for name, each in tensors}, list[str]()

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        values = list(_flat([args, list((kwargs or {}).values())]))
        name = getattr(func, "__name__", "")
        own = [self.names[id(each)] for each in values if id(each) in self.names]
        if own and (name != "__get__" or isinstance(func(*args), Tensor)):  # a shape does no harm
            raise ValueError(
                f"A copy of the module, or the loss, still uses the original's {own[0]!r}, as "
                "happens through a lambda or a closure. Make that a method of the module."
            )
        self.operations.append(f"{name}{[v for v in values if isinstance(v, int | float | str)]}")
        return func(*args, **kwargs or {})


def _flat(value: object) -> Iterator[object]:
    if isinstance(value, list | tuple):
        for each in value:
            yield from _flat(each)
    else:
        yield value


def norm_inputs(module: nn.Module, call: Callable[[], object]) -> dict[str, Tensor]:
    """Return what each batch normalisation is given during the ``call``."""
    inputs: dict[str, Tensor] = {}
    hooks = [
        layer.register_forward_pre_hook(lambda _, given, name=name: inputs.update({name: given[0]}))
        for name, layer in module.named_modules()
        if isinstance(layer, _BatchNorm) and layer.track_running_stats
    ]
    try:
        call()
    finally:
        for hook in hooks:
            hook.remove()
    return inputs


def ends_in_probabilities(outputs: Tensor) -> str:
    """Return "Sigmoid" or "Softmax" if the outputs are one's, at most reshaped; or else ""."""
    step = outputs.grad_fn
    while step and step.name().startswith(("View", "Squeeze", "Unsqueeze", "Select", "Reshape")):
        step = step.next_functions[0][0]
    return next((n for n in ("Sigmoid", "Softmax") if step and step.name().startswith(n)), "")


def cast(module: nn.Module, device: torch.device, double: bool) -> nn.Module:
    """Unlike ``to(dtype)``, this leaves complex buffers complex."""
    return (module.double() if double else module.float()).to(device)
