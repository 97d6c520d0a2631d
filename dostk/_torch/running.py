"""How torch is run: with fixed settings, and from traced graphs."""

import sys
import threading
import warnings
from collections.abc import Callable, Hashable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from dostk._simd.arrays import Array

aten = torch.ops.aten
RESHAPES = aten.view.default, aten._unsafe_view.default, aten.expand.default, aten.detach.default

_lock = threading.RLock()
_restore = ExitStack()
_n_users = 0

Force = Callable[[Tensor, Tensor], tuple[Tensor, ...]]
MOST_GRAPHS = 4
_graphs: dict[Hashable, Force] = {}
forget_graphs = _graphs.clear


@contextmanager
def steady_torch() -> Iterator[None]:
    """Set torch's switches, and put them back when the last thread has left, whatever happens.

    Each operation gets one thread, so that sums are added in one order whatever ``n_jobs`` is.
    Attention takes its plain form, which can be batched, and products keep all digits.
    """
    global _n_users
    try:
        with _lock:
            _n_users += 1
            if _n_users == 1:
                _set_switches()
        with ExitStack() as own:  # these switches are the thread's
            own.enter_context(torch.inference_mode(False))
            own.enter_context(torch.no_grad())
            for kind in filter(torch.is_autocast_enabled, ("cpu", "cuda", "mps")):
                own.enter_context(torch.autocast(kind, enabled=False))
            yield
    finally:
        with _lock:
            _n_users -= 1
            if not _n_users:
                _restore.close()


def _set_switches() -> None:
    backends: Any = torch.backends
    _restore.callback(torch.set_num_threads, torch.get_num_threads())
    _restore.callback(backends.mha.set_fastpath_enabled, backends.mha.get_fastpath_enabled())
    _restore.enter_context(warnings.catch_warnings())
    warnings.filterwarnings("ignore", "There is a performance drop")  # of no use to users
    torch.set_num_threads(1)
    backends.mha.set_fastpath_enabled(False)
    _restore.enter_context(sdpa_kernel(SDPBackend.MATH))
    products = backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn, backends.mkldnn.matmul
    settings = [(each, "fp32_precision", "ieee") for each in products]
    for owner, name, value in [*settings, (backends.cudnn, "deterministic", True)]:
        _restore.callback(setattr, owner, name, getattr(owner, name))
        setattr(owner, name, value)
    if "torch._dynamo" in sys.modules:  # otherwise nothing has been compiled
        _restore.enter_context(torch.compiler.set_stance("force_eager"))


def to_array(values: Tensor) -> Array:
    return values.cpu().numpy().astype(np.float64)


def traced_force(
    key: Hashable, steered: Callable[..., tuple[Tensor, Tensor]], states: Tensor, knobs: Tensor
) -> Force:
    """Return the batched gradient of a cost, with that cost and its values, for these shapes.

    A worker is sent a new copy of the problem with each task, so the ``key`` stands for it.
    """
    from torch.func import grad, vmap

    def total(states: Tensor, knobs: Tensor) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        costs, values = vmap(steered)(states, knobs)
        return costs.sum(), (costs, values)

    def force(states: Tensor, knobs: Tensor) -> tuple[Tensor, ...]:
        slopes, rest = grad(total, has_aux=True)(states, knobs)
        return slopes.nan_to_num(0, 0, 0), *rest

    if (graph := _graphs.get(key)) is None:
        with _lock:
            while len(_graphs) >= MOST_GRAPHS:
                del _graphs[next(iter(_graphs))]
            try:
                graph = _graphs[key] = _trace(force, states.clone(), knobs.clone())
            except RuntimeError:
                graph = _graphs[key] = force
    return graph


def _trace(function: Callable[..., Any], *examples: Tensor) -> Callable[..., Any]:
    """Return the bare operations that ``function`` makes on arguments of these shapes.

    For a small module, batching and differentiating take longer than the arithmetic does.
    """
    from torch.fx.experimental.proxy_tensor import make_fx

    with _lock:  # tracing patches torch.nn for all threads
        traced = make_fx(
            function, {aten.bmm.default: _shared_product}, _error_on_data_dependent_ops=False
        )(*examples)
    for node in list(traced.graph.nodes):
        if node.target in RESHAPES:
            before, after = node.args[0].meta.get("val"), node.meta.get("val")
            if before is not None and after is not None and before.shape == after.shape:
                node.replace_all_uses_with(node.args[0])
                traced.graph.erase_node(node)
    traced.recompile()
    return traced.forward


def describe(function: Callable[..., Any], *examples: Tensor) -> list[object]:
    """Return all that ``function`` does to such arguments: its operations, and their constants."""
    from torch.fx.experimental.proxy_tensor import make_fx

    with _lock:
        traced = make_fx(function, _error_on_data_dependent_ops=False)(*examples)
    names = [str(node.target) for node in traced.graph.nodes if node.op == "get_attr"]
    return [traced.code, *(getattr(traced, name).detach().cpu().numpy() for name in names)]


def _shared_product(left: Tensor, right: Tensor) -> Tensor:
    """Where all chains multiply the same rows, one large product is many times faster."""
    (n_chains, n_rows, n_inner), n_columns = left.shape, right.shape[2]
    if n_chains == 1 or left.stride(0) or n_columns >= 8:
        return NotImplemented
    product = right.transpose(1, 2).reshape(-1, n_inner) @ left[0].T
    return product.view(n_chains, n_columns, n_rows).transpose(1, 2).contiguous()
