"""Warnings about a layer whose training has gone wrong."""

import numpy as np

from dostk._validation.warning import warn
from dostk.exceptions import TrainingWarning
from dostk.rbm._balance import LEAST_DRAWS, Comparison
from dostk.rbm._training import RbmState

# A layer has collapsed if no hidden unit tells this many nats about its input.
LEAST_INFORMATION = 0.02
LARGEST_WEIGHT = 50


def warn_of_collapse(depth: int, rbm: RbmState) -> None:
    if rbm.information < LEAST_INFORMATION:
        _warn(
            depth,
            rbm,
            "collapsed: its units hardly depend on their input (the best tells "
            f"{max(rbm.information, 0):.1g} nats). Raise n_updates, or check the layer below.",
        )


def has_blown_up(rbm: RbmState) -> bool:
    return not np.abs(rbm.weights).max() < LARGEST_WEIGHT


def warn_of_divergence(depth: int, rbm: RbmState, fresh: bool) -> None:
    largest, error = np.abs(rbm.weights).max(), rbm.curve[-1][1]
    # Weights that were learned on other data may well reconstruct badly at first.
    worse_than_nothing = fresh and largest > 1 and error > 1.5 * rbm.baseline_error + 0.05
    if worse_than_nothing or has_blown_up(rbm):
        _warn(
            depth,
            rbm,
            f"diverged: its largest weight is {largest:.3g}, and its reconstruction error is "
            f"{error:.3g} against {rbm.baseline_error:.3g} for the mean. Lower learning_rate.",
        )


def warn_of_imbalance(depth: int, rbm: RbmState, found: Comparison, balanced: bool) -> None:
    if found.is_off:
        trouble = (
            "not given each cluster of the data its share: along one direction, the mean of the "
            f"samples is off by at least {found.gap:.2g} standard deviations of the rows"
        )
        remedy = "Raise n_updates, or widen the layers"
    elif found.n_draws < LEAST_DRAWS:
        trouble = (
            "not been shown to give each cluster of the data its share: its samples were worth "
            f"only {found.n_draws:.0f} independent ones, where {LEAST_DRAWS} are needed"
        )
        remedy = "Raise n_updates, or end the stack in a narrower layer"
    else:
        return
    remedy = remedy if balanced else "Use method='balanced'"
    _warn(depth, rbm, f"{trouble}. That bears on samples and scores, not on features. {remedy}.")


def _warn(depth: int, rbm: RbmState, trouble: str) -> None:
    name = "Layer {} ({}×{})".format(depth + 1, *rbm.weights.shape)
    warn(TrainingWarning, f"{name} has {trouble}")
