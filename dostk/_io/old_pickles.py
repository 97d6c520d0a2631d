"""Pickles before format version 4 name dostk's private modules. These names keep them opening.

Classes that are still where such a pickle looks for them need no entry. One that moves does.
"""

import sys
from importlib import import_module
from types import ModuleType

from dostk._io.schema import SCHEMAS_BY_NAME, stand_in

# By module: the classes, under the names that their records had then.
RECORDS = {
    "dos._classic": "ClassicSchedule",
    "dos._network": "Network",
    "dos._problem": "Dataset",
    "networks._general.architecture": "Architecture",
    "networks._general.data": "GeneralData",
    "networks._sign.architecture": "SignNetwork",
    "networks._sign.data": "SignData",
    "sampling._binning": "Binning",
    "sampling._histogram": "Histogram",
    "sampling._learned": "Learned",
    "sampling._levels": "Levels",
    "sampling._result": "DensityOfStates JointDensityOfStates",
    "sampling._spectrum": "Spectrum",
    "sampling._variables": "CollectiveVariables",
}


class _Cached(tuple[object, ...]):
    """A named tuple that an object had cached, and that is dropped when it is built again."""

    def __new__(cls, *values: object) -> "_Cached":
        return super().__new__(cls, values)


class _KPairwiseFunction:
    stands_for = "KPairwiseEnergy"

    def __call__(self) -> None:
        raise NotImplementedError  # the upgrade replaces it before it can be called


def _compile(name: str, source: object, options: dict[str, object] | None = None) -> object:
    site_and_values = "intp, CPointer(int8), " * (name == "delta")
    signature = f"void(CPointer(int8), intp, intp, {site_and_values}CPointer(float64), voidptr)"
    return import_module("numba").cfunc(signature, **options or {})(source)


OTHERS: dict[str, dict[str, object]] = {
    "networks._general.architecture": {"Stage": _Cached},
    "systems._custom": {"_compile": _compile},
    "systems._k_pairwise_model": {"k_pairwise_energy": _KPairwiseFunction()},
    "systems._models": {"_k_pairwise_energy": _KPairwiseFunction()},
}


def register() -> None:
    """Call this once all of dostk is imported."""
    classes: dict[str, dict[str, object]] = {
        old: {name: stand_in(name) for name in names.split()} for old, names in RECORDS.items()
    }
    results = "DensityOfStates", "JointDensityOfStates"  # version 1 called their constructors
    classes["dos._result"] = {name: SCHEMAS_BY_NAME[name].cls for name in results}
    for old, names in (*classes.items(), *OTHERS.items()):
        vars(sys.modules.setdefault(f"dostk.{old}", ModuleType(f"dostk.{old}"))).update(names)
