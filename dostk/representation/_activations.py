"""The hidden layers of a fitted network, whichever library made it."""

import sys
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit
from sklearn.base import BaseEstimator
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.utils.validation import check_is_fitted, validate_data

from dostk._simd.arrays import Array
from dostk._validation.pipelines import final_input, last_step
from dostk.rbm import StackedRBM

UNITS = {
    "identity": lambda sums: sums,
    "logistic": expit,
    "tanh": np.tanh,
    "relu": lambda sums: np.maximum(sums, 0),
}
TORCH_BATCH = 1024


def activations(model: BaseEstimator, X: ArrayLike) -> list[Array]:
    """Return what each hidden layer of a network gives for these rows.

    Parameters
    ----------
    model : StackedRBM, MLPClassifier, MLPRegressor, Pipeline or torch.nn.Module
        A fitted network. A stack gives probabilities, with each layer's means passed up. The hidden
        layers of a torch module are the distinct inputs of its dense, convolutional and recurrent
        layers after the first, in evaluation mode; so they come after any activation or pooling.
    X : array-like of shape (n_samples, ...)
        Rows, or for a torch module whatever it takes.

    Returns
    -------
    list of ndarray of shape (n_samples, n_units)
        One array per hidden layer, from the input up. Images are flattened.

    Examples
    --------
    >>> from dostk import StackedRBM
    >>> from dostk.representation import activations
    >>> from sklearn.datasets import load_digits
    >>> X = load_digits().data > 7
    >>> stack = StackedRBM((32, 12), n_updates=2000, random_state=0).fit(X)
    >>> [layer.shape for layer in activations(stack, X)]
    [(1797, 32), (1797, 12)]
    """
    if is_torch(model):
        return _of_torch(model, X)
    step = last_step(model)
    if not isinstance(step, StackedRBM | MLPClassifier | MLPRegressor):
        raise TypeError(
            "Expected a fitted StackedRBM, MLPClassifier or MLPRegressor, or a torch module, got "
            f"{type(step).__name__}."
        )
    check_is_fitted(step)
    rows, layers = final_input(model, X), []
    if isinstance(step, StackedRBM):
        values = step._first_inputs(rows)
        return [values := layer.up(values) for layer in step._layers()]
    values = validate_data(step, rows, accept_sparse=["csr", "csc"], reset=False)
    for weights, biases in zip(step.coefs_[:-1], step.intercepts_[:-1], strict=True):
        layers.append(values := UNITS[step.activation](values @ weights + biases))
    return layers


def is_torch(model: BaseEstimator) -> bool:
    return "torch" in sys.modules and isinstance(model, sys.modules["torch"].nn.Module)


def _of_torch(module: Any, X: Any) -> list[Array]:
    torch = sys.modules["torch"]
    weighted = [m for m in module.modules() if any(p.ndim > 1 for p in _weights(m, torch))]
    if not weighted:
        raise ValueError("The torch module has no dense or convolutional layer.")
    inputs = X if torch.is_tensor(X) else torch.tensor(np.asarray(X))
    if np.ma.is_masked(X) or not inputs.isfinite().all():
        raise ValueError("X holds NaN, infinite or masked values. Leave out those rows.")
    first = next(module.parameters())
    embeds = any(isinstance(m, torch.nn.Embedding | torch.nn.EmbeddingBag) for m in weighted)
    if inputs.is_floating_point() or not embeds:
        inputs = inputs.to(first.dtype)
    batches: list[list[Array]] = []

    def keep(_: object, arguments: tuple[Any, ...]) -> None:
        if len(arguments[0]) != len(batch):
            raise ValueError(
                f"A layer got the shape {tuple(arguments[0].shape)} for {len(batch)} rows, so its "
                "first axis is not the rows. Collect its activations yourself, as a list of arrays."
            )
        batches[-1].append(arguments[0].flatten(1).double().cpu().numpy().copy())

    modes = {each: each.training for each in module.modules()}
    hooks = [each.register_forward_pre_hook(keep) for each in weighted]
    try:
        module.eval()
        with torch.no_grad():
            for batch in inputs.split(TORCH_BATCH):
                batches.append([])
                module(batch.to(first.device))
    finally:
        for hook in hooks:
            hook.remove()
        for each, mode in modes.items():
            each.training = mode
    layers = [np.concatenate(parts) for parts in zip(*batches, strict=True)]
    if not all(np.isfinite(layer).all() for layer in layers):
        raise ValueError("The torch module gives activations that are NaN or infinite.")
    # Skip connections and several heads read the same values again.
    return [a for k, a in enumerate(layers) if not any(np.array_equal(a, b) for b in layers[:k])][
        1:
    ]


def _weights(layer: Any, torch: Any) -> list[Any]:
    if isinstance(layer, torch.nn.RNNBase):
        return list(layer.parameters())
    return [layer.weight] if torch.is_tensor(getattr(layer, "weight", None)) else []


def as_bits(values: Array) -> Array:
    """Call a unit on above 1/2 if the layer looks like probabilities, and otherwise above 0."""
    rectified = np.mean(values == 0) > 0.01 and not np.mean(values == 1) > 0.001
    return values > (0.5 if values.min() >= 0 and values.max() <= 1 and not rectified else 0)
