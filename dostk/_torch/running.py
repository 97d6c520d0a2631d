"""How torch is run: on copies of a module, with fixed settings, and from traced graphs."""

import copy
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

aten = torch.ops.aten
RESHAPES = aten.view.default, aten._unsafe_view.default, aten.expand.default, aten.detach.default

_lock = threading.RLock()
_restore = ExitStack()
_n_users = 0


@contextmanager
def steady_torch() -> Iterator[None]:
    """Set torch's switches, and put them back when the last thread has left.

    Each operation gets one thread, so that sums are added in one order whatever ``n_jobs`` is.
    Attention takes its plain form, which can be batched, and a GPU keeps all digits.
    """
    global _n_users
    with _lock:
        if not _n_users:
            mha, cudnn = torch.backends.mha, torch.backends.cudnn
            _restore.callback(torch.set_num_threads, torch.get_num_threads())
            _restore.callback(mha.set_fastpath_enabled, mha.get_fastpath_enabled())
            _restore.enter_context(warnings.catch_warnings())
            warnings.filterwarnings("ignore", "There is a performance drop")  # of no use to users
            torch.set_num_threads(1)
            mha.set_fastpath_enabled(False)
            _restore.enter_context(sdpa_kernel(SDPBackend.MATH))
            _restore.enter_context(cudnn.flags(enabled=True, deterministic=True, allow_tf32=False))
        _n_users += 1
    try:
        with torch.inference_mode(False), torch.no_grad():
            yield
    finally:
        with _lock:
            _n_users -= 1
            if not _n_users:
                _restore.close()


def copy_module(module: nn.Module, share_tensors: bool = False) -> nn.Module:
    """Copy deeply, even where a layer has kept a result, as a pruned one does."""
    kept = [each for layer in module.modules() for each in vars(layer).values()]
    memo = {
        id(each): each.detach().clone()
        for each in kept
        if isinstance(each, Tensor) and each.grad_fn
    }
    if share_tensors:
        memo |= {id(each): each for each in (*module.parameters(), *module.buffers())}
    return copy.deepcopy(module, memo)


def trace(function: Callable[..., Any], *examples: Tensor) -> Callable[..., Any]:
    """Return the bare operations that ``function`` makes on arguments of these shapes.

    For a small module, batching and differentiating take longer than the arithmetic does.
    """
    from torch.fx.experimental.proxy_tensor import make_fx

    with _lock:  # tracing patches torch.nn for all threads
        traced = make_fx(function, {aten.bmm.default: _shared_product})(*examples)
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
        traced = make_fx(function)(*examples)
    names = [str(node.target) for node in traced.graph.nodes if node.op == "get_attr"]
    return [traced.code, *(getattr(traced, name).detach().cpu().numpy() for name in names)]


def _shared_product(left: Tensor, right: Tensor) -> Tensor:
    """Where all chains multiply the same rows, one large product is many times faster."""
    (n_chains, n_rows, n_inner), n_columns = left.shape, right.shape[2]
    if n_chains == 1 or left.stride(0) or n_columns >= 8:
        return NotImplemented
    product = right.transpose(1, 2).reshape(-1, n_inner) @ left[0].T
    return product.view(n_chains, n_columns, n_rows).transpose(1, 2).contiguous()
