"""The density of states of binary networks."""

from dostk.dos._analysis import generalization_curve, overlaps
from dostk.dos._classic import ClassicSchedule
from dostk.dos._exact import ExactDoS
from dostk.dos._joint import JointWangLandauDoS
from dostk.dos._result import DensityOfStates, JointDensityOfStates
from dostk.dos._wang_landau import WangLandauDoS

__all__ = [
    "ClassicSchedule",
    "DensityOfStates",
    "ExactDoS",
    "JointDensityOfStates",
    "JointWangLandauDoS",
    "WangLandauDoS",
    "generalization_curve",
    "overlaps",
]
