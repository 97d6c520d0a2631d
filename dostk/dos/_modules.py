"""What the estimators of torch modules share: their parameters, and reading what they are given."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass
from numbers import Real
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.utils.validation import validate_data

from dostk._simd.arrays import Array
from dostk._torch.loading import import_torch
from dostk._torch.records import Inputs
from dostk._validation.checks import check_int, check_real, is_auto
from dostk.dos._parameters import Limited, Running

if TYPE_CHECKING:
    from torch.nn import Module

    from dostk._torch.reading import Reading

AUTO_MEMORY = 2**31


@dataclass(eq=False, repr=False)
class ModuleEstimator(BaseEstimator, Running, Limited):
    """A torch module, and where it runs.

    Parameters
    ----------
    module : torch.nn.Module
        A copy of it is called, in evaluation mode. The module itself is never changed.
    parameters : list of str, dict or None, default=None
        Those to sample: shell patterns for the names of ``named_parameters()``, or boolean masks by
        name. None is all that require a gradient. The others stay as they are.
    batch_size : int or "auto", default="auto"
        The rows that go through the module at once. Every step sees all rows, so this changes only
        time and memory.
    device : str or torch.device, default="cpu"
        Where to compute.
    max_memory : int or "auto", default="auto"
        The bytes that the chains and their gradients may take, and also the rows of a data set.
        "auto" is 2 GiB.
    """

    module: "Module"
    _: KW_ONLY
    parameters: Sequence[str] | Mapping[str, Any] | None = None
    batch_size: int | str = "auto"
    device: object = "cpu"
    max_memory: int | str = "auto"

    def __sklearn_clone__(self) -> Self:
        """``deepcopy`` refuses some modules, such as pruned ones."""
        given = self.get_params(deep=False)
        if hasattr(module := given.pop("module"), "named_modules"):
            from dostk._torch.modules import copy_module

            module = copy_module(module)
        return type(self)(module, **{key: clone(each, safe=False) for key, each in given.items()})

    def _params_without_code(self) -> dict[str, object]:
        """A file keeps the text of a distribution; the fit has what it needs of it as arrays."""

        def plain(value: Any) -> object:
            if isinstance(value, Mapping):
                return {name: plain(each) for name, each in value.items()}
            if hasattr(value, "cpu") or isinstance(value, np.ndarray):
                return np.asarray(value.cpu() if hasattr(value, "cpu") else value)
            return value if isinstance(value, str | Real | list | tuple | None) else repr(value)

        given = {
            key: plain(vars(self)[key]) for key in ("parameters", "prior") if key in vars(self)
        }
        loss = None if callable(self.loss) else self.loss
        return given | {"module": None, "loss": loss, "device": str(self.device)}

    def _forget(self, *names: str) -> None:
        for name in vars(self).keys() & names:
            delattr(self, name)

    def _memory(self) -> int:
        memory = AUTO_MEMORY if is_auto(self.max_memory) else self.max_memory
        return int(check_real("max_memory", memory, 0, strict=True, also="'auto'"))

    def _read_rows(self, X: Any, y: object, reset: bool) -> tuple[Inputs, Array | None]:
        import_torch(type(self).__name__)
        from dostk._torch import rows

        if rows.is_array(X):
            X = rows.from_tensor(X)
            X = validate_data(self, X, reset=reset, allow_nd=True, ensure_2d=np.ndim(X) > 1)
        elif reset:
            self._forget("n_features_in_", "feature_names_in_")
        return rows.read_rows(X, y, self._memory())

    def _read_data(self, X: Any, y: object, losses: tuple[str, ...]) -> tuple[Inputs, Array]:
        if not callable(self.loss) and self.loss not in losses:
            raise ValueError(f"loss must be one of {losses} or a function, got {self.loss!r}.")
        rows, targets = self._read_rows(X, y, reset=True)
        if targets is None and self.loss != "module":
            name = type(self).__name__
            raise ValueError(f"{name} requires y to be passed, but the target y is None.")
        return rows, np.zeros(0) if targets is None else targets

    def _read_module(
        self, data: tuple[Inputs, Array], prior: object, local: bool, beta: float, n_arrays: int
    ) -> tuple["Reading", "Module"]:
        """Return the problem, and a copy of the module in its own precision."""
        from dostk._torch import modules, reading

        size = (
            None
            if is_auto(self.batch_size)
            else check_int("batch_size", self.batch_size, also="'auto'")
        )
        device, original = reading.check_device(self.device), modules.check_module(self.module)
        asked = reading.Asked(
            self.loss, prior, local, self.parameters, size, beta, device, self._memory(), n_arrays
        )
        module = modules.copy_module(original).cpu()
        return reading.read(original, module, *data, asked), module


@contextmanager
def using_torch(user: BaseEstimator) -> Iterator[None]:
    import_torch(type(user).__name__)
    from dostk._torch.running import forget_graphs, steady_torch

    try:
        with steady_torch():
            yield
    finally:
        forget_graphs()
