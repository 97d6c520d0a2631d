"""A module with its prior, rows and loss: the energy of a state, one at a time or in batches."""

import threading
import uuid
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.func import functional_call, vmap
from torch.nn import functional

from dostk._density.levels import Levels
from dostk._simd.arrays import Array
from dostk._torch.priors import ParameterMap
from dostk._torch.records import Task
from dostk._torch.running import copy_module, steady_torch
from dostk.sampling._space import Space

CLASSIFYING = ("errors", "log_loss")


def to_logits(outputs: Tensor) -> Tensor:
    """A single output is the second class's lead over the first."""
    outputs = outputs.reshape(len(outputs), -1)
    return functional.pad(outputs, (1, 0)) if outputs.shape[1] == 1 else outputs


class Problem(Space):
    """Its levels are numbers of errors. ``batch`` is the most states that are evaluated at once."""

    log_volume = 0.0

    def __init__(
        self, task: Task, module: nn.Module, function: Any, device: torch.device, batch: int = 1
    ) -> None:
        self.task, self.function, self.device, self.batch = task, function, device, batch
        self.dtype = torch.float64 if task.double else torch.float32
        self.module = copy_module(module).eval().to(device, self.dtype)
        self.X, self.y = self.tensor(task.X), self.tensor(task.y)
        self.parameters = ParameterMap(task.prior, self.tensor(np.zeros(1)))
        self.n_sites, self.levels = len(task.prior.scales), Levels.integers(len(task.X))
        self.token = uuid.uuid4().hex  # by which a worker knows what it has traced already
        self._own = threading.local()

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_own": None}

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state, _own=threading.local())

    def tensor(self, array: Array) -> Tensor:
        dtype = self.dtype if array.dtype.kind == "f" else torch.int64
        return torch.tensor(np.ascontiguousarray(array), dtype=dtype, device=self.device)

    def outputs(self, state: Tensor, X: Tensor | None = None) -> Tensor:
        # functional_call swaps a module's parameters in place, so each thread needs its own.
        if not hasattr(self._own, "module"):
            self._own.module = copy_module(self.module, share_tensors=True)
        rows = self.X if X is None else X
        return functional_call(self._own.module, self.parameters(state), (rows,))

    def loss_of(self, outputs: Tensor) -> Tensor:
        if self.task.loss == "squared_error":
            return (outputs.reshape(self.y.shape) - self.y).square().mean()
        if self.task.loss == "log_loss":
            return functional.cross_entropy(to_logits(outputs), self.y)
        if self.task.loss == "errors":
            errors = (to_logits(outputs).argmax(dim=1) != self.y).sum()
            return torch.where(outputs.isfinite().all(), errors.to(outputs.dtype), torch.nan)
        return self.function(outputs, self.y).reshape(())

    def batched(self, read: Callable[[Tensor], Tensor], states: Tensor) -> Tensor:
        """Apply ``read`` to the outputs of each state."""
        with steady_torch():
            each = vmap(lambda state: read(self.outputs(state)))
            return torch.cat([each(part) for part in torch.split(states, self.batch)])

    def energies(self, states: Tensor) -> Array:
        return self.check_finite(self.batched(self.loss_of, states).double().cpu().numpy())

    def check_finite(self, energies: Array) -> Array:
        if not np.isfinite(energies).all():
            what = "module's output" if self.task.loss == "errors" else "loss"
            raise ValueError(
                f"The {what} is not finite for some parameters that the prior allows: it gave "
                f"{energies[~np.isfinite(energies)][0]}. Look for an overflow, or a logarithm or "
                "root of what can be negative; or narrow the prior."
            )
        return energies

    def noise(self, seed: int, *shape: int) -> Tensor:
        generator = torch.Generator(self.device).manual_seed(seed)
        return torch.randn(shape, generator=generator, dtype=self.dtype, device=self.device)

    def draw(self, rng: np.random.Generator, *shape: int) -> Array:
        dtype: type = np.float64 if self.task.double else np.float32
        return rng.standard_normal((*shape, self.n_sites), dtype)

    def levels_of(self, states: Array) -> Array:
        return self.energies(self.tensor(states)).astype(np.int64)
