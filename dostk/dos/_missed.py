"""The last check of a run: whether the rows hide levels from it."""

import numpy as np

from dostk._simd.arrays import Array
from dostk.dos._counting import Count
from dostk.dos._input import Data
from dostk.networks._general.arithmetic import Arithmetic
from dostk.networks._general.data import GeneralData
from dostk.networks._wedges import LEAST_CLIFF, cliff_height, idle_entropy, thin_wedge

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
    labels, least = data.labels[: data.n_train], model.floors[0]
    if isinstance(data, GeneralData):
        inputs = inputs * (data.shares > 0)[:, None]
    if architecture.values:
        least = max(least, idle_entropy(architecture, inputs) - model.log_volume)
    if is_open[:low].any() and cliff_height(log_share) > least + LEAST_CLIFF:
        votes = data.evaluate(data.rows[: data.n_train], outcome.typical[:1])[1]
        wrong = votes.argmax(axis=1) != labels
        if cause := thin_wedge(architecture, inputs, labels, wrong, outcome.status.converged):
            return _message(cause, f"below {model.levels.name(found[:1])}", log_share[low], count)
    gaps = gaps[log_share[gaps] > least + LEAST_CLIFF]
    if len(gaps) and (cause := thin_wedge(architecture, inputs, labels, None, False)):
        return _message(cause, f"such as {gaps[0] + 1}", log_share[gaps[0]], count)
    return ""


def _message(cause: str, where: str, log_share: float, count: Count) -> str:
    volume = count.model.log_volume
    amount = f"e^{log_share + volume:.0f}{'' if volume else ' of the'}"
    return (
        f"Levels {where} may hold networks that the walk cannot find, since the one next to them "
        f"holds {amount} networks. {cause}, and few networks tell such rows apart. Centre the "
        "features and bring them to similar scales, or drop near copies of rows."
    )
