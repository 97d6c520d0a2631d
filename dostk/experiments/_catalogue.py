"""The experiments by name."""

from types import ModuleType

from dostk.experiments import (
    _architectures,
    _capacity,
    _clones,
    _criticality,
    _gaussian_fit,
    _grokking,
    _guess_and_check,
    _hfm_divergence,
    _hfm_magnetization,
    _imbalance,
    _interactions,
    _local_entropy,
    _pairwise,
    _plasticity,
    _real_weights,
    _scaling,
    _spin_glass,
    _two_gaussians,
    _units,
    _validation,
    _volume_hypothesis,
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
    "volume-hypothesis": _volume_hypothesis,
    "guess-and-check": _guess_and_check,
    "grokking": _grokking,
    "real-weights": _real_weights,
    "spin-glass": _spin_glass,
    "plasticity": _plasticity,
    "pairwise": _pairwise,
    "interactions": _interactions,
    "units": _units,
    "criticality": _criticality,
    "hfm-magnetization": _hfm_magnetization,
    "hfm-divergence": _hfm_divergence,
}


def summary(name: str) -> str:
    return (EXPERIMENTS[name].__doc__ or "").partition("\n")[0]
