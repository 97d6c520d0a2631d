"""Labels and targets as each loss takes them, and how a loss adds up over rows."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from scipy.stats import entropy
from torch import Tensor, nn

from dostk._simd.arrays import Array
from dostk._torch.problem import Chunk, Problem, unwrap
from dostk._torch.records import IGNORED, Task, arrays_of, is_for_classes

CLASSIFYING = ("errors", "log_loss")
FORBIDDEN = 1e20  # a loss from here on counts as infinite


def as_numbers(y: Array, loss: str) -> Array:
    if y.dtype.kind not in "biuf":
        raise ValueError(f"y must hold numbers for this loss, got the type {y.dtype}.")
    return y.astype(np.float64 if y.dtype.kind in "bf" or loss == "squared_error" else np.int64)


def read_targets(
    task: Task, y: Array, outputs: Any, function: Any, n_called: int
) -> tuple[Array, Array | None]:
    """Return ``y`` as the loss takes it, and the classes. ``outputs`` are of ``n_called`` rows."""
    loss, gives_loss = task.loss, isinstance(outputs, Mapping) and "loss" in outputs
    if loss == "module" and not gives_loss and getattr(outputs, "loss", None) is None:
        raise ValueError("loss='module' needs outputs with a .loss, and this module gave none.")
    if loss == "module" or (loss == "loss" and not is_for_classes(function)):
        return as_numbers(y, loss), None
    if not isinstance(outputs := unwrap(outputs), Tensor):
        raise ValueError(
            f"The module's outputs must be one tensor, got a {type(outputs).__name__}. Wrap the "
            "module, or pass a function as loss."
        )
    by_row = outputs.shape[:1] == (n_called,)
    shape = (len(y), *outputs.shape[1:]) if by_row else tuple(outputs.shape)
    if loss == "loss":  # one of torch's own, for classes
        binary = isinstance(function, nn.BCELoss | nn.BCEWithLogitsLoss)
        one_each = y.size == len(y) and len(shape) < 3
        classes = np.arange(max(math.prod(shape[1:]), 2)) if one_each else None
        y = as_numbers(y, "squared_error" if binary else loss)
        return y.reshape(shape) if binary and one_each else y, classes
    if loss == "squared_error":
        if shape not in (y.shape, (*y.shape, 1)) and (*shape, 1) != y.shape:
            raise ValueError(f"The module's outputs have the shape {shape}, but y has {y.shape}.")
        return as_numbers(y, loss), None
    if loss == "log_loss" and len(shape) == 3 and shape[:2] == y.shape:
        return _tokens(task, y, shape), np.arange(max(shape[2], 2))
    if len(shape) not in (1, 2) or not by_row or y.size != len(y):
        raise ValueError(
            f"loss={loss!r} needs outputs of shape ({len(y)}, n_classes) and one label for each "
            f"row, but the module's outputs have the shape {shape}, and y has {y.shape}."
        )
    classes = _classes(np.unique(y), max(math.prod(shape[1:]), 2), shape)
    return np.searchsorted(classes, y.ravel()), classes


def _tokens(task: Task, y: Array, shape: tuple[int, ...]) -> Array:
    counted = y[y != IGNORED]
    if not counted.size or not np.isin(counted, np.arange(max(shape[2], 2))).all():
        raise ValueError(
            f"The module's outputs have the shape {shape}, so y must hold classes below "
            f"{shape[2]}, with {IGNORED} for padding."
        )
    given = arrays_of(task.X).get("input_ids", np.zeros(0))
    if given.shape == y.shape and np.array_equal(given[y != IGNORED], counted):
        raise ValueError(
            "The labels are the input_ids themselves, and loss='log_loss' does not shift them. "
            "Use loss='module', or shift them yourself."
        )
    return y.astype(np.int64)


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


def check_scalar(problem: Problem, outputs: Any, chunk: Chunk) -> None:
    function = problem.function
    value = function(unwrap(outputs) if isinstance(function, nn.Module) else outputs, chunk.y)
    if not (isinstance(value, Tensor) and value.numel() == 1):
        got = f"the shape {tuple(value.shape)}" if isinstance(value, Tensor) else repr(value)
        raise ValueError(f"loss must give a scalar tensor, such as a mean, but gave {got}.")


def ways_to_weigh(task: Task, function: Any) -> Iterator[Array | None]:
    """Yield what each row may count for in a mean; None stands for a sum."""
    y, n_rows = task.y, task.n_rows
    if y.size and y.dtype.kind == "i":
        counted = y.reshape(n_rows, -1) != getattr(function, "ignore_index", IGNORED)
        if isinstance(function, nn.CrossEntropyLoss | nn.NLLLoss) and function.weight is not None:
            by_class = function.weight.cpu().numpy()
            yield np.sum(counted * by_class[y.reshape(n_rows, -1) * counted], axis=1)
        yield counted.sum(axis=1)
        yield counted[:, 1:].sum(axis=1)  # a language model predicts no first token
    yield np.ones(n_rows)
    yield None


def chance_loss(task: Task, function: Any) -> float:
    """Return the loss of the best constant guess, or inf if there is no telling."""
    if task.loss == "squared_error" or isinstance(function, nn.MSELoss):
        return float(task.y.var(axis=0).mean())
    if task.loss == "loss" and not is_for_classes(function):
        return math.inf
    counts = np.unique(task.y[task.y != IGNORED], return_counts=True)[1]
    return float(entropy(counts)) if task.y.dtype.kind == "i" and len(counts) > 1 else math.inf
