"""The experiments by name."""

from types import ModuleType

from dostk.experiments import (
    _architectures,
    _capacity,
    _clones,
    _gaussian_fit,
    _imbalance,
    _local_entropy,
    _scaling,
    _two_gaussians,
    _validation,
)

EXPERIMENTS: dict[str, ModuleType] = {
    "validation": _validation,
    "scaling": _scaling,
    "gaussian-fit": _gaussian_fit,
    "imbalance": _imbalance,
    "two-gaussians": _two_gaussians,
    "clones": _clones,
    "architectures": _architectures,
    "capacity": _capacity,
    "local-entropy": _local_entropy,
}


def summary(name: str) -> str:
    return (EXPERIMENTS[name].__doc__ or "").partition("\n")[0]
