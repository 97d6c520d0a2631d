"""The density of states of networks and of spin systems."""

from dostk._density.density_of_states import DensityOfStates, JointDensityOfStates
from dostk.dos._analysis import generalization_curve, overlaps
from dostk.dos._coefficient import LocalLearningCoefficient, learning_coefficient_curve
from dostk.dos._disorder import QuenchedAverage
from dostk.dos._exact import ExactDoS
from dostk.dos._joint import JointWangLandauDoS
from dostk.dos._propagation import ExpectationPropagationDoS
from dostk.dos._quenched import quenched_average
from dostk.dos._system import SystemDoS
from dostk.dos._torch import TorchDoS
from dostk.dos._wang_landau import WangLandauDoS
from dostk.networks._sign.classic import ClassicSchedule

__all__ = [
    "ClassicSchedule",
    "DensityOfStates",
    "ExactDoS",
    "ExpectationPropagationDoS",
    "JointDensityOfStates",
    "JointWangLandauDoS",
    "LocalLearningCoefficient",
    "QuenchedAverage",
    "SystemDoS",
    "TorchDoS",
    "WangLandauDoS",
    "generalization_curve",
    "learning_coefficient_curve",
    "overlaps",
    "quenched_average",
]
