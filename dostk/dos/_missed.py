"""The last check of a run: whether the rows hide levels from it."""

import math

import numpy as np
from scipy.ndimage import maximum_filter1d

from dostk._simd.arrays import Array
from dostk.dos._counting import Count
from dostk.dos._input import Data
from dostk.networks._general.architecture import Architecture
from dostk.networks._general.arithmetic import Arithmetic
from dostk.networks._general.data import GeneralData
from dostk.networks._wedges import (
    LEAST_CLIFF,
    SAME_ROW,
    Wedges,
    cliff_height,
    idle_entropy,
    name_pair,
)
from dostk.sampling._model import Model

MOST_ENTRIES_AFTER_BUDGET = 50_000
# A perceptron's cliff of this many nats is believed only with a proof, thin wedge or none.
SHEER_CLIFF = 16.0
# Walkers may never enter a wedge this thin; it matters if it holds this share of a level.
UNSEEN_ANGLE, LEAST_SHARE = 1e-4, 0.01
FEW_DIRECTIONS = "Many weights act alike or hardly at all, as on repeated columns"
ADVICE = (
    "Centre the features and bring them to similar scales, or drop near copies of rows and columns."
)


def hidden_levels(count: Count, data: Data, X: Array) -> str:
    """Say which levels may hold networks that no walker can find, and why; or return "".

    ``X`` holds the training rows as they were given.
    """
    model, outcome, architecture = count.model, count.outcome, data.architecture
    if data.quantity not in ("errors", "weighted_errors"):
        return ""
    if not outcome.status.converged and X.size > MOST_ENTRIES_AFTER_BUDGET:
        return ""
    log_share = np.logaddexp.reduce(outcome.log_share, axis=1)
    found, wanted = np.flatnonzero(log_share > -np.inf), count.wanted_levels()
    wanted = wanted | wanted[::-1] if model.variables.symmetric else wanted
    levels, low = model.levels, found[0]
    shares = data.shares if isinstance(data, GeneralData) else np.ones(data.n_train)
    possible = np.abs(levels.middles - shares.sum() / 2) < (shares.sum() + levels.width) / 2
    is_open = wanted & (log_share == -np.inf) & possible
    # Rows that change sides one at a time leave no gap wider than the largest weight.
    wide = np.diff(found) > shares.max() / levels.width + (0.5 if levels.on_grid else 2)
    gaps, is_cut = found[:-1][is_open[found[:-1] + 1] & wide], not wanted[possible].all()
    if not (is_open[:low].any() or len(gaps) or is_cut):
        return ""

    inputs = Arithmetic(architecture).inputs(X)
    labels, least = data.labels[: data.n_train], _least(model, architecture, inputs)
    wedges = Wedges(architecture, inputs * (shares > 0)[:, None], labels)
    wrong = data.evaluate(data.rows[: data.n_train], outcome.typical[:1])[1].argmax(1) != labels
    cliff = cliff_height(log_share) - least if is_open[:low].any() else 0
    if cliff > LEAST_CLIFF:
        cause = wedges.thin(wrong, outcome.status.converged)
        steep = cliff > SHEER_CLIFF and wedges.linear and architecture.values
        if not cause and steep and outcome.status.converged and not wedges.are_forced(wrong):
            cause = FEW_DIRECTIONS
        if cause:
            return _message(cause, f"Levels below {levels.name(found[:1])}", log_share[low], count)
    gaps = gaps[log_share[gaps] > least + LEAST_CLIFF]
    if len(gaps) and (cause := wedges.thin()):
        return _message(
            cause, f"Levels such as {levels.name(gaps[:1] + 1)}", log_share[gaps[0]], count
        )
    return (
        _hidden_in_range(count, log_share, wedges, wrong, shares / levels.width) if is_cut else ""
    )


def _hidden_in_range(
    count: Count, log_share: Array, wedges: Wedges, wrong: Array, steps: Array
) -> str:
    """A range hides any cliff, but networks in a wedge may still fill much of its outer levels."""
    rows, nearest, angles = wedges.pairs(wrong)
    unseen = (angles > SAME_ROW) & (angles < UNSEEN_ANGLE)
    asked = log_share[count.measured()]
    if not (unseen.any() and len(asked)):
        return ""
    reach, angle = round(steps[rows[unseen]].sum()), angles[unseen].max()
    # In the wedge, a level takes in networks that would otherwise lie this many levels away.
    sources = maximum_filter1d(log_share, 2 * reach + 1, mode="nearest")[count.measured()]
    if np.max(sources - asked) + math.log(angle) < math.log(LEAST_SHARE):
        return ""
    cause = name_pair(rows[unseen], nearest[unseen], angles[unseen])
    return f"The outer levels of the range may be too low. {cause}. {ADVICE}"


def hidden_cells(count: Count, data: Data, X: Array) -> str:
    """The same along the axis of test errors. ``X`` holds all the rows, as they were given."""
    model, log_share, architecture = count.model, count.outcome.log_share, data.architecture
    if not count.outcome.status.converged or data.reference is not None:
        return ""
    # What each cell would hold if the last two before it went on in a line.
    padded, foretold = np.pad(log_share, ((0, 0), (2, 2)), constant_values=-np.inf), log_share
    for last, before in ((padded[:, 1:-3], padded[:, :-4]), (padded[:, 3:-1], padded[:, 4:])):
        with np.errstate(invalid="ignore"):
            foretold = np.fmax(foretold, last - np.maximum(before - last, 0))
    cliffs = np.where(count.wanted & (log_share == -np.inf), foretold, -np.inf)
    if cliffs.max() + model.log_volume < LEAST_CLIFF and architecture.values:
        return ""
    inputs = Arithmetic(architecture).inputs(X)
    if cliffs.max() <= _least(model, architecture, inputs) + LEAST_CLIFF:
        return ""
    cause = Wedges(architecture, inputs, np.zeros(len(X), int)).thin()
    value = cliffs.max(axis=0).argmax()
    return cause and _message(cause, f"Cells with {value} test errors", cliffs.max(), count)


def _least(model: Model, architecture: Architecture, inputs: Array) -> float:
    """Return the log share of one network and its equals by symmetry, or the floor."""
    if not architecture.values:
        return model.floors[0]
    return max(model.floors[0], idle_entropy(architecture, inputs) - model.log_volume)


def _message(cause: str, where: str, log_share: float, count: Count) -> str:
    volume = count.model.log_volume
    amount = f"e^{log_share + volume:.0f}{'' if volume else ' of the'}"
    return (
        f"{where} may hold networks that the walk cannot find, since the one next to them "
        f"holds {amount} networks; the nearest levels found may be too low. {cause}. {ADVICE}"
    )
