"""Reading a user's module, rows and labels, and refusing what cannot be sampled."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.func import vmap

from dostk._density.measurement import N_BEST_STATES
from dostk._simd.arrays import Array
from dostk._torch.priors import read_prior
from dostk._torch.problem import CLASSIFYING, Problem
from dostk._torch.records import Task
from dostk._torch.running import copy_module

N_PROBES = 4
MOST_BLUR = 0.01  # of beta times the loss in single precision, in nats
# A backward pass holds this many times what the forward pass saves for it.
BACKWARD_FACTOR = 4
# The arrays as long as a state that a chain needs, and that a network which a fit keeps needs.
ARRAYS_PER_CHAIN, ARRAYS_PER_VOTER = 12, 3
# A batch with more numbers than this is no faster for each state.
BATCH_NUMBERS, MOST_BATCH = {"cpu": 2**21, "other": 2**27}, {"cpu": 1024, "other": 2**14}


class Reading(NamedTuple):
    problem: Problem
    classes: Array | None
    size: int  # the numbers that one chain's gradient goes through, as a measure of its time
    most_threads: int  # that fit in the memory


def check_device(device: Any) -> torch.device:
    try:
        torch.zeros(1, device=device).item()
    except (RuntimeError, AssertionError, TypeError) as error:
        cause = str(error).partition("\n")[0]
        raise ValueError(f"device={device!r} cannot be used here: {cause}") from error
    return torch.device(device)


def check_module(module: object) -> nn.Module:
    """Return a copy, in evaluation mode."""
    if not isinstance(module, nn.Module):
        raise TypeError(f"module must be a torch.nn.Module, got {type(module).__name__}.")
    if any(map(nn.parameter.is_lazy, module.parameters())):
        raise ValueError("The module has lazy layers. Call it once, so that they get their shapes.")
    if any(
        isinstance(layer, nn.DataParallel | torch.jit.ScriptModule) for layer in module.modules()
    ):
        raise ValueError("A scripted or parallel module cannot be batched. Pass the plain one.")
    return copy_module(module).eval().cpu()


def read(
    module: nn.Module,
    X: Array,
    y: Array,
    loss: Any,
    prior: object,
    local: bool,
    max_beta: float,
    device: torch.device,
    max_memory: int,
    n_chains: int,
) -> Reading:
    """Errors of the module and of the loss on plain tensors reach the user as they are."""
    function, name = (loss, "loss") if callable(loss) else (None, loss)
    double = any(each.dtype == torch.float64 for each in module.parameters())
    task = Task(read_prior(module, prior, local), X, np.zeros(0), name, double)
    kept = ARRAYS_PER_CHAIN * n_chains + ARRAYS_PER_VOTER * N_BEST_STATES
    _check_memory(kept * len(task.prior.scales) * (4 + 4 * double), max_memory)
    task, outputs = _cast_rows(task, module, device)
    targets, classes = _read_targets(y, outputs, name)
    problem = Problem(replace(task, y=targets), module, function, device)

    states = problem.noise(0, N_PROBES, problem.n_sites)
    energies = _probe(problem, states)
    if name != "errors" and not double:
        problem = _precise_enough(problem, states, energies, max_beta)
        states = states.to(problem.dtype)
    n_saved = _count_saved(problem, states[0])
    fixed = kept * problem.n_sites * states.element_size()
    each = (BACKWARD_FACTOR * n_saved + 4 * problem.n_sites) * states.element_size()
    _check_memory(fixed + each, max_memory)
    kind, n_states = "cpu" if device.type == "cpu" else "other", (max_memory - fixed) // each
    useful = np.clip(BATCH_NUMBERS[kind] // (n_saved + problem.n_sites), 8, MOST_BATCH[kind])
    problem.batch = 2 ** int(math.log2(min(useful, n_states)))
    _check_batching(problem, states)
    size = n_saved + problem.n_sites + X.size // 50
    return Reading(problem, classes, size, n_states // problem.batch)


def _check_memory(n_bytes: int, max_memory: int) -> None:
    if n_bytes > max_memory:
        raise ValueError(
            f"The chains need at least {n_bytes:,} bytes, and max_memory is {max_memory:,}. Raise "
            "it, use fewer rows, or freeze some parameters."
        )


def _cast_rows(task: Task, module: nn.Module, device: torch.device) -> tuple[Task, Any]:
    """Whole numbers may be tokens or measurements, so the module is tried on both types."""
    X, failures = task.X, []
    real = X if X.dtype.kind == "f" else X.astype(np.float64 if task.double else np.float32)
    kinds = (
        [real, X.astype(np.int64)]
        if np.abs(real).max() < 2**53 and np.all(real % 1 == 0)
        else [real]
    )
    embeds = any(isinstance(layer, nn.Embedding | nn.EmbeddingBag) for layer in module.modules())
    for rows in kinds[::-1] if embeds else kinds:
        problem = Problem(replace(task, X=rows), module, None, device)
        try:
            outputs = problem.outputs(problem.noise(0, problem.n_sites), problem.X.clone())
        except (RuntimeError, IndexError) as error:
            failures.append(error)
        else:
            return problem.task, outputs
    raise failures[0]


def _read_targets(y: Array, outputs: Any, loss: str) -> tuple[Array, Array | None]:
    """Return ``y`` as the loss takes it, and the classes."""
    if loss not in CLASSIFYING and y.dtype.kind not in "biuf":
        raise ValueError(f"y must hold numbers for this loss, got the type {y.dtype}.")
    if loss == "loss":
        return y.astype(np.float64 if y.dtype.kind in "bf" else np.int64), None
    if not isinstance(outputs, Tensor):
        raise ValueError(
            f"The module's outputs must be one tensor, got a {type(outputs).__name__}. Wrap the "
            "module, or pass a function as loss."
        )
    shape = tuple(outputs.shape)
    if loss == "squared_error":
        if shape not in (y.shape, (*y.shape, 1)) and (*shape, 1) != y.shape:
            raise ValueError(f"The module's outputs have the shape {shape}, but y has {y.shape}.")
        return y.astype(np.float64), None
    if len(shape) not in (1, 2) or shape[0] != len(y) or y.size != len(y):
        raise ValueError(
            f"loss={loss!r} needs outputs of shape ({len(y)}, n_classes) and one label for each "
            f"row, but the module's outputs have the shape {shape}, and y has {y.shape}."
        )
    classes = _classes(np.unique(y), max(math.prod(shape[1:]), 2), shape)
    return np.searchsorted(classes, y.ravel()), classes


def _classes(labels: Array, n_classes: int, shape: tuple[int, ...]) -> Array:
    """Labels are the numbers of outputs, as in torch; or else all are there, in sorted order."""
    numeric = labels.dtype.kind in "biuf"
    if numeric and np.any(labels != labels.astype(np.int64)):
        raise ValueError("y must hold classes, but it has fractions. Use loss='squared_error'.")
    for usual in (np.arange(n_classes), np.array([-1, 1])):
        if numeric and len(usual) == n_classes and np.isin(labels, usual).all():
            return usual.astype(labels.dtype) if n_classes == 2 and usual[0] == 0 else usual
    if len(labels) != n_classes:
        raise ValueError(
            f"The module's outputs have the shape {shape}, which means {n_classes} classes, but y "
            f"has the {len(labels)} labels {labels[:12].tolist()}. Number them from 0."
        )
    return labels


def _probe(problem: Problem, states: Tensor) -> Array:
    """Return the energies of plain calls, which must be repeatable and leave the rows alone."""
    values, rows, cuda = [], problem.X.clone(), problem.device.type == "cuda"
    with torch.random.fork_rng([problem.device] * cuda):
        for state in [*states, states[0]]:
            outputs = problem.outputs(state, rows)
            value = outputs if problem.function is None else problem.function(outputs, problem.y)
            if problem.function and not (isinstance(value, Tensor) and value.numel() == 1):
                got = (
                    f"the shape {tuple(value.shape)}" if isinstance(value, Tensor) else repr(value)
                )
                raise ValueError(f"loss must give a scalar tensor, such as a mean, but gave {got}.")
            values.append((value, problem.loss_of(outputs).item()))
    energies = problem.check_finite(np.array([energy for _, energy in values[:-1]]))
    if not torch.equal(rows, problem.X):
        raise ValueError("The module changes its input in place. Let it work on a clone.")
    if not torch.allclose(values[0][0], values[-1][0], 1e-6, 0):
        raise _left_random()
    return energies


def _left_random() -> ValueError:
    return ValueError(
        "The module or the loss is random even in evaluation mode: the same parameters give other "
        "values each time. Switch off dropout and noise when self.training is False."
    )


def _precise_enough(problem: Problem, states: Tensor, energies: Array, beta: float) -> Problem:
    """Return the problem in double precision, if single precision would blur the weights."""
    task = replace(problem.task, double=True)
    try:
        wider = Problem(task, problem.module, problem.function, problem.device)
        exact = np.array([wider.loss_of(wider.outputs(each)).item() for each in states.double()])
    except (RuntimeError, TypeError):  # the module or the device insists on single precision
        return problem
    return wider if beta * np.abs(exact - energies).max() > MOST_BLUR else problem


def _count_saved(problem: Problem, state: Tensor) -> int:
    """Return the numbers that autograd keeps of one chain, beside what all chains share."""
    shared = (problem.X, problem.y, *problem.module.parameters(), *problem.module.buffers())
    sizes = {each.untyped_storage().data_ptr(): (0, each) for each in shared}

    def note(saved: Tensor) -> Tensor:
        size = saved.numel() * saved.element_size() // state.element_size()
        sizes.setdefault(saved.untyped_storage().data_ptr(), (size, saved))
        return saved

    with torch.enable_grad(), torch.autograd.graph.saved_tensors_hooks(note, lambda saved: saved):
        problem.loss_of(outputs := problem.outputs(state.clone().requires_grad_()))
    return sum(size for size, _ in sizes.values()) + 2 * getattr(outputs, "numel", int)()


@torch.enable_grad()
def _slope(value_of: Callable[[Tensor], Tensor], state: Tensor, pull: Tensor) -> Tensor:
    """This spares a shallow fit the two seconds that torch.func.grad takes to load."""
    batch = state[None].clone().requires_grad_()
    return torch.autograd.grad((vmap(value_of)(batch) * pull).sum() + 0 * batch.sum(), batch)[0]


def _check_batching(problem: Problem, states: Tensor) -> None:
    """Batched values must equal plain ones, and have a gradient."""

    def value_of(state: Tensor) -> Tensor:
        outputs = problem.outputs(state)
        return outputs if problem.function is None else problem.loss_of(outputs)

    plain, stage = torch.stack([value_of(state) for state in states]), "batched"
    try:
        values = vmap(value_of, chunk_size=problem.batch)(states)
        stage, pull = "differentiated", problem.noise(1, *plain.shape[1:])
        slopes = [_slope(value_of, state, pull) for state in states]
    except (RuntimeError, TypeError) as error:
        if "randomness" in str(error):
            raise _left_random() from error
        advice = "Its forward must not branch on values, or call item() or numpy()."
        if "Batching rule" in str(error):
            advice = "Write the layer that torch names, such as an LSTM, with plain operations."
        raise ValueError(
            f"The module, with its loss, cannot be {stage} by torch.func. {advice} torch says: "
            f"{error}"
        ) from error
    if not (values - plain).abs().max() <= 1e-3 * plain.abs().max():
        raise ValueError("The module cannot be batched: under torch.func.vmap its values change.")
    if not any(each.nan_to_num().any() for each in slopes) and torch.any(plain != plain[0]):
        raise ValueError(
            "The module, with its loss, cannot be differentiated: the gradient is 0, though the "
            "value changes. Look for detach(), no_grad, argmax, signs or rounding."
        )
