"""The modules in which pickles of earlier releases look for classes that have since moved."""

import sys
from importlib import import_module
from types import ModuleType

# Old module: new module, and the classes that have another name there.
MOVED: dict[str, tuple[str, dict[str, str]]] = {
    "dos._classic": ("networks._sign.classic", {}),
    "dos._network": ("networks._sign.architecture", {"Network": "SignNetwork"}),
    "dos._problem": ("networks._sign.data", {"Dataset": "SignData"}),
    "dos._result": ("_density.density_of_states", {}),
    "networks._general.architecture": ("networks._architecture", {}),
    "sampling._binning": ("_density.binning", {}),
    "sampling._histogram": ("sampling._flat.histogram", {}),
    "sampling._learned": ("sampling._flat.learned", {}),
    "sampling._levels": ("_density.levels", {}),
    "sampling._result": ("_density.density_of_states", {}),
    "sampling._spectrum": ("_density.thermodynamics", {}),
    "sampling._variables": ("sampling._lanes.variables", {}),
}


def register() -> None:
    for old, (new, renamed) in MOVED.items():
        names = vars(import_module(f"dostk.{new}"))
        classes = {name: value for name, value in names.items() if isinstance(value, type)}
        module = sys.modules[f"dostk.{old}"] = ModuleType(f"dostk.{old}")
        vars(module).update(classes | {then: names[now] for then, now in renamed.items()})
