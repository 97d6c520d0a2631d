"""Displays in scikit-learn's style: each holds computed values and draws on the axes it is given."""

from dostk.plotting._dos import DensityOfStatesDisplay
from dostk.plotting._networks import (
    GeneralizationCurveDisplay,
    JointDensityOfStatesDisplay,
    OverlapDisplay,
)

__all__ = [
    "DensityOfStatesDisplay",
    "GeneralizationCurveDisplay",
    "JointDensityOfStatesDisplay",
    "OverlapDisplay",
]
