"""The names under which pickles from the first release look for classes that have moved."""

import sys
from types import ModuleType

from dostk.networks._sign.architecture import SignNetwork
from dostk.networks._sign.classic import ClassicSchedule
from dostk.networks._sign.data import SignData
from dostk.sampling._result import DensityOfStates, JointDensityOfStates

MOVED: dict[str, dict[str, type]] = {
    "_classic": {"ClassicSchedule": ClassicSchedule},
    "_network": {"Network": SignNetwork},
    "_problem": {"Dataset": SignData},
    "_result": {"DensityOfStates": DensityOfStates, "JointDensityOfStates": JointDensityOfStates},
}


def register() -> None:
    for name, classes in MOVED.items():
        module = sys.modules[f"dostk.dos.{name}"] = ModuleType(f"dostk.dos.{name}")
        vars(module).update(classes)
