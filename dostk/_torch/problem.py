"""A module with its prior, rows and loss: the energy of a state, and its gradient.

The *plain* call is the truth: one state at a time, in a private copy of the module whose parameters
are views of one vector. Where ``vmap`` gives the same, a small module is *batched* over states.
"""

import threading
import uuid
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.func import functional_call, vmap
from torch.nn import functional

from dostk._density.levels import Levels
from dostk._simd.arrays import Array
from dostk._torch import modules
from dostk._torch.priors import ParameterMap
from dostk._torch.records import Inputs, Task, arrays_of
from dostk._torch.running import steady_torch, to_array, traced_force
from dostk.sampling._space import Space

Tensors = Tensor | dict[str, Tensor]


class Chunk(NamedTuple):
    """Rows that go through the module together."""

    X: Tensors
    y: Tensor
    rows: slice
    share: float  # of the loss


# From the outputs on a chunk: values whose first axis is joined over the chunks.
Read = Callable[[Any, Chunk], Tensor]
# With one chain's knobs too: a cost that is added up over the chunks, and such values.
Steer = Callable[[Any, Chunk, Tensor], tuple[Tensor, Tensor]]


def unwrap(outputs: Any) -> Any:
    """Hugging Face's models give a dict."""
    return outputs["logits"] if isinstance(outputs, Mapping) and "logits" in outputs else outputs


class Problem(Space):
    """Its levels are numbers of errors. ``batch`` is the most states that are evaluated at once."""

    log_volume = 0.0

    def __init__(
        self, task: Task, module: nn.Module, function: Any, device: torch.device, batch: int = 1
    ) -> None:
        self.task, self.device, self.batch = task, device, batch
        self.dtype = torch.float64 if task.double else torch.float32
        module = modules.evaluating(module, task.prior.names, task.fresh_norms)
        self.module, self.function = modules.cast(module, device, task.double), function
        if isinstance(function, nn.Module):  # it may hold the weights of classes
            self.function = modules.cast(modules.copy_module(function), device, task.double)
        self.y, self.n_rows = self.tensor(task.y), task.n_rows
        self.chunks = self.chunks_of(task.X, self.y, task.chunk_size, task.shares)
        self.parameters = ParameterMap(task.prior, self.module, self.tensor(np.zeros(1)))
        self.n_sites, self.levels = len(task.prior.scales), Levels.integers(self.n_rows)
        self.token = uuid.uuid4().hex  # by which a worker knows what it has traced already
        self._own = threading.local()

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_own": None}

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state, _own=threading.local())

    def tensor(self, array: Array) -> Tensor:
        dtype = {"f": self.dtype, "b": torch.bool}.get(array.dtype.kind, torch.int64)
        return torch.tensor(np.ascontiguousarray(array), dtype=dtype, device=self.device)

    def chunks_of(
        self, X: Inputs, y: Tensor, size: int, shares: Array | None = None
    ) -> list[Chunk]:
        chunks, arrays = [], arrays_of(X)
        for start in range(0, max(map(len, arrays.values())), size):
            rows, share = slice(start, start + size), 1 if shares is None else shares[start // size]
            tensors = {name: self.tensor(each[rows]) for name, each in arrays.items()}
            chunks.append(Chunk(tensors.get("", tensors), y[rows], rows, float(share)))
        return [chunk for chunk in chunks if chunk.share]

    @property
    def own(self) -> nn.Module:
        """This thread's copy of the module."""
        if not hasattr(self._own, "module"):
            self._own.module = modules.copy_module(self.module, share_memory=True)
            self._own.leaves = [
                *map(dict(self._own.module.named_parameters()).get, self.task.prior.names)
            ]
        return self._own.module

    def load(self, values: dict[str, Tensor]) -> nn.Module:
        """Return this thread's copy, with its sampled parameters pointing at these values."""
        module = self.own
        for leaf, value in zip(self._own.leaves, values.values(), strict=True):
            leaf.data = value.detach()
        return module

    def call(self, module: Callable[..., Any], chunk: Chunk) -> Any:
        labels = {"labels": chunk.y} if self.task.loss == "module" and self.y.numel() else {}
        if isinstance(chunk.X, dict):
            return module(**chunk.X, **labels)
        return module(chunk.X, **labels)

    def outputs(self, state: Tensor, chunk: Chunk) -> Any:
        return self.call(self.load(self.parameters(state)), chunk)

    def swapped_outputs(self, state: Tensor) -> Any:
        """Return the outputs on the only chunk, in a way that ``vmap`` can follow."""
        swapped = partial(functional_call, self.own, self.parameters(state))
        return self.call(lambda *X, **named: swapped(X, named), self.chunks[0])

    def logits(self, outputs: Any) -> Tensor:
        """A single output is the second class's lead over the first."""
        outputs, tiny = unwrap(outputs), torch.finfo(self.dtype).tiny
        if self.task.squashed:
            rest = 1 - outputs if self.task.squashed == "Sigmoid" else 1 + 0 * outputs
            outputs = outputs.clamp(min=tiny).log() - rest.clamp(min=tiny).log()
        outputs = outputs if outputs.ndim == 3 else outputs.reshape(len(outputs), -1)
        return functional.pad(outputs, (1, 0)) if outputs.shape[-1] == 1 else outputs

    def loss_of(self, outputs: Any, chunk: Chunk) -> Tensor:
        """Return a chunk's part of the energy."""
        kind, y = self.task.loss, chunk.y
        if kind == "errors":
            outputs = unwrap(outputs)
            errors = (self.logits(outputs).argmax(dim=1) != y).sum()
            return torch.where(outputs.isfinite().all(), errors.to(outputs.dtype), torch.nan)
        if kind == "squared_error":
            loss = (unwrap(outputs).reshape(y.shape) - y).square().mean()
        elif kind == "log_loss":
            loss = functional.cross_entropy(self.logits(outputs).flatten(0, -2), y.flatten())
        elif kind == "module":
            loss = (outputs["loss"] if isinstance(outputs, Mapping) else outputs.loss).reshape(())
        else:
            plain = unwrap(outputs) if isinstance(self.function, nn.Module) else outputs
            loss = self.function(plain, y).reshape(())
        return loss if chunk.share == 1 else chunk.share * loss

    def values(self, read: Read, states: Tensor) -> Tensor:
        def plain(state: Tensor) -> Tensor:
            return torch.cat([read(self.outputs(state, each), each) for each in self.chunks])

        with steady_torch():
            if not self.task.batched:
                return torch.stack([*map(plain, states)])
            each = vmap(lambda state: read(self.swapped_outputs(state), self.chunks[0]))
            return torch.cat([each(part) for part in torch.split(states, self.batch)])

    def energies(self, states: Tensor) -> Array:
        parts = self.values(lambda *given: self.loss_of(*given)[None], states)
        return self.check_finite(to_array(parts).sum(axis=1))

    def force(self, steer: Steer, name: str, states: Tensor, knobs: Tensor) -> list[Tensor]:
        """Return each state's gradient, cost and values. ``name`` tells ``steer`` from others."""
        if self.task.batched:
            size = min(self.batch, len(states) & -len(states))
            graph = traced_force(
                (self.token, name, size), partial(self._steered, steer), states[:size], knobs[:size]
            )
            parts = [*map(graph, torch.split(states, size), torch.split(knobs, size))]
            return (
                list(parts[0]) if len(parts) == 1 else [*map(torch.cat, zip(*parts, strict=True))]
            )
        rows = (self.plain_force(steer, *each) for each in zip(states, knobs, strict=True))
        return [*map(torch.stack, zip(*rows, strict=True))]

    def untraced_force(self, steer: Steer, states: Tensor) -> list[Tensor]:
        """Return gradients and costs, for so few calls that tracing would not pay."""
        if not self.task.batched:
            return self.force(steer, "", states, states)[:2]
        parts = (self.batched_force(steer, each) for each in torch.split(states, self.batch))
        return [*map(torch.cat, zip(*parts, strict=True))]

    @torch.enable_grad()
    def batched_force(self, steer: Steer, states: Tensor) -> tuple[Tensor, Tensor]:
        states = states.detach().requires_grad_()
        costs = vmap(partial(self._steered, steer))(states, states)[0]
        (slopes,) = torch.autograd.grad(costs.sum() + 0 * states.sum(), states)
        return slopes.nan_to_num(0, 0, 0), costs.detach()

    def _steered(self, steer: Steer, state: Tensor, knobs: Tensor) -> tuple[Tensor, Tensor]:
        return steer(self.swapped_outputs(state), self.chunks[0], knobs)

    @torch.enable_grad()
    def plain_force(self, steer: Steer, state: Tensor, knobs: Tensor) -> tuple[Tensor, ...]:
        values = self.parameters(state := state.detach().requires_grad_())
        module, leaves, costs, summaries = self.load(values), self._own.leaves, [], []
        for leaf in leaves:
            leaf.grad = None
        for chunk in self.chunks:
            cost, summary = steer(self.call(module, chunk), chunk, knobs)
            if cost.requires_grad:
                torch.autograd.backward(cost, inputs=leaves)
            costs.append(cost.detach())
            summaries.append(summary.detach())
        slopes = [torch.zeros_like(x) if x.grad is None else x.grad.to_dense() for x in leaves]
        (slope,) = torch.autograd.grad([*values.values()], state, slopes)
        return slope.nan_to_num_(0, 0, 0), torch.stack(costs).sum(), torch.cat(summaries)

    def check_finite(self, energies: Array) -> Array:
        """A loss of +inf marks parameters that are forbidden."""
        if len(wrong := energies[~(energies > -np.inf)]):
            what = "module's output" if self.task.loss == "errors" else "loss"
            raise ValueError(
                f"The {what} is not finite for some parameters that the prior allows: it gave "
                f"{wrong[0]}. Look for an overflow, or a logarithm or root of what can be "
                "negative; or narrow the prior."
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
