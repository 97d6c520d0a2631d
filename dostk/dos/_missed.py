"""The last check of a run: whether the rows hide levels from it."""

import numpy as np

from dostk._simd.arrays import Array
from dostk.dos._counting import Count
from dostk.dos._input import Data
from dostk.networks._general.architecture import Architecture
from dostk.networks._general.arithmetic import Arithmetic
from dostk.networks._general.data import GeneralData
from dostk.networks._wedges import LEAST_CLIFF, cliff_height, idle_entropy, thin_wedge
from dostk.sampling._model import Model

MOST_ENTRIES_AFTER_BUDGET = 50_000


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
    energies, low = model.levels.middles, found[0]
    is_open = (wanted & (log_share == -np.inf)) & (energies > -model.levels.width / 2)
    gaps = found[:-1][is_open[found[:-1] + 1]] if data.quantity == "errors" else found[:0]
    if not (is_open[:low].any() or len(gaps)):
        return ""

    inputs = Arithmetic(architecture).inputs(X)
    labels, least = data.labels[: data.n_train], _least(model, architecture, inputs)
    if isinstance(data, GeneralData):
        inputs = inputs * (data.shares > 0)[:, None]
    if is_open[:low].any() and cliff_height(log_share) > least + LEAST_CLIFF:
        votes = data.evaluate(data.rows[: data.n_train], outcome.typical[:1])[1]
        wrong = votes.argmax(axis=1) != labels
        if cause := thin_wedge(architecture, inputs, labels, wrong, outcome.status.converged):
            return _message(
                cause, f"Levels below {model.levels.name(found[:1])}", log_share[low], count
            )
    gaps = gaps[log_share[gaps] > least + LEAST_CLIFF]
    if len(gaps) and (cause := thin_wedge(architecture, inputs, labels, None, False)):
        return _message(cause, f"Levels such as {gaps[0] + 1}", log_share[gaps[0]], count)
    return ""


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
    cause = thin_wedge(architecture, inputs, np.zeros(len(X), int), None, False)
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
        f"holds {amount} networks. {cause}, and few networks tell such rows apart. Centre the "
        "features and bring them to similar scales, or drop near copies of rows."
    )
