"""Displays in scikit-learn's style: each holds computed values and draws on given axes."""

from dostk.plotting._coefficients import CoefficientCurveDisplay, TracesDisplay
from dostk.plotting._disorder import QuenchedAverageDisplay
from dostk.plotting._dos import DensityOfStatesDisplay
from dostk.plotting._ising import PairwiseIsingDisplay
from dostk.plotting._layers import LayerReportDisplay
from dostk.plotting._networks import (
    GeneralizationCurveDisplay,
    JointDensityOfStatesDisplay,
    OverlapDisplay,
)
from dostk.plotting._rbm import FiltersDisplay, LearningCurvesDisplay, SamplesDisplay
from dostk.plotting._thermodynamics import ThermodynamicsDisplay
from dostk.plotting._volumes import LearningCoefficientDisplay, VolumeDisplay

__all__ = [
    "CoefficientCurveDisplay",
    "DensityOfStatesDisplay",
    "FiltersDisplay",
    "GeneralizationCurveDisplay",
    "JointDensityOfStatesDisplay",
    "LayerReportDisplay",
    "LearningCoefficientDisplay",
    "LearningCurvesDisplay",
    "OverlapDisplay",
    "PairwiseIsingDisplay",
    "QuenchedAverageDisplay",
    "SamplesDisplay",
    "ThermodynamicsDisplay",
    "TracesDisplay",
    "VolumeDisplay",
]
