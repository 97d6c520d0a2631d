"""Whether the rows hide levels from the sampler.

The sign of that is a cliff: a cell in which nothing was found, though the trend of its neighbours
says that it should hold very many networks. A cliff may be real, as where two equal rows have
different labels. So it is reported only with a cause, which ``_wedges.py`` looks for.
"""

import math

import numpy as np
from scipy.ndimage import maximum_filter1d

from dostk._density.diagnostics import HiddenLevels
from dostk._density.measurement import Measurement
from dostk._simd.arrays import Array
from dostk.networks._data import Data
from dostk.networks._wedges import LEAST_CLIFF, SAME_ROW, Wedges, name_pair
from dostk.sampling._schedule import Request

MOST_ENTRIES_AFTER_BUDGET = 50_000
# A perceptron's cliff of this many nats is believed only with a proof, thin wedge or none.
SHEER_CLIFF = 16.0
# Walkers may never enter a wedge this thin; it matters if it holds this fraction of a level.
UNSEEN_ANGLE, LEAST_FRACTION = 1e-4, 0.01
FEW_DIRECTIONS = "Many weights act alike or hardly at all, as on repeated columns"


class Hazards:
    """What the rows can hide: their directions, worked out before the run.

    Which of the wedges between them matter depends on the rows that the best network gets wrong.
    """

    def __init__(self, data: Data, X: Array, held_out: Array | None = None) -> None:
        """``X`` holds the rows as they were given."""
        self.data, self.of_training, self.of_all = data, None, None
        if data.loss == "errors":
            rows, labels = X if held_out is None else X[~held_out], data.labels[: data.n_train]
            self.of_training = Wedges(data.architecture, rows, labels, data.row_costs > 0)
        if held_out is not None and data.reference is None:
            self.of_all = Wedges(data.architecture, X, np.zeros(len(X), int), np.ones(len(X), bool))

    def __call__(self, request: Request, measurement: Measurement) -> HiddenLevels | None:
        cliffs = _Cliffs(request, measurement, self.data)
        hidden = cliffs.of_levels(self.of_training) if self.of_training else None
        if self.of_all and cliffs.finished:
            return hidden or cliffs.of_test_errors(self.of_all)
        return hidden


def _trend(last: Array, before: Array) -> Array:
    """Return what the next cell would hold if the fall from ``before`` to ``last`` went on."""
    with np.errstate(invalid="ignore"):
        return np.fmax(last - np.maximum(before - last, 0), -np.inf)


class _Cliffs:
    def __init__(self, request: Request, measurement: Measurement, data: Data) -> None:
        self.request, self.data, self.architecture = request, data, data.architecture
        self.measurement, self.finished = measurement, not measurement.diagnostics

    def of_levels(self, wedges: Wedges) -> HiddenLevels | None:
        data, levels, costs = self.data, self.request.model.levels, self.data.row_costs
        if not self.finished and wedges.rows.size > MOST_ENTRIES_AFTER_BUDGET:
            return None
        log_probability, wanted = (
            self.measurement.log_probability_by_level,
            self.request.wanted_levels,
        )
        wanted = wanted | wanted[::-1] if self.request.model.symmetric else wanted
        found = np.flatnonzero(log_probability > -np.inf)
        possible = np.abs(levels.middles - costs.sum() / 2) < (costs.sum() + levels.width) / 2
        empty = wanted & possible & (log_probability == -np.inf)
        # Rows that change sides one at a time leave no gap wider than the largest weight.
        wide = np.diff(found) > costs.max() / levels.width + (0.5 if levels.on_grid else 2)
        gaps, is_cut = found[:-1][empty[found[:-1] + 1] & wide], not wanted[possible].all()
        if not (empty[: found[0]].any() or len(gaps) or is_cut):
            return None

        votes = data.evaluate(data.rows[: data.n_train], self.measurement.best_states[:1])[1]
        wrong, least = votes.argmax(axis=1) != wedges.labels, self._least(wedges)
        lowest, above = log_probability[np.resize(found, 2)]
        height = _trend(lowest, above) - least if empty[: found[0]].any() else 0
        if height > LEAST_CLIFF and (cause := self._cause_below(wedges, wrong, float(height))):
            return self._hidden(f"Levels below {levels.name(found[:1])}", lowest, cause)
        gaps = gaps[log_probability[gaps] > least + LEAST_CLIFF]
        if len(gaps) and (cause := wedges.thin()):
            where = f"Levels such as {levels.name(gaps[:1] + 1)}"
            return self._hidden(where, log_probability[gaps[0]], cause)
        return self._beyond_range(wedges, wrong, costs / levels.width) if is_cut else None

    def of_test_errors(self, wedges: Wedges) -> HiddenLevels | None:
        cells = self.measurement.log_probability
        padded = np.pad(cells, ((0, 0), (2, 2)), constant_values=-np.inf)
        sides = _trend(padded[:, 1:-3], padded[:, :-4]), _trend(padded[:, 3:-1], padded[:, 4:])
        trend = np.where(self.request.wanted & (cells == -np.inf), np.fmax(*sides), -np.inf)
        if trend.max() <= self._least(wedges) + LEAST_CLIFF:
            return None
        cause = wedges.thin()
        where = f"Cells with {trend.max(axis=0).argmax()} test errors"
        return self._hidden(where, trend.max(), cause) if cause else None

    def _cause_below(self, wedges: Wedges, wrong: Array, height: float) -> str:
        cause = wedges.thin(wrong, self.finished)
        sheer = height > SHEER_CLIFF and wedges.linear and self.architecture.values
        if not cause and sheer and self.finished and not wedges.are_forced(wrong):
            return FEW_DIRECTIONS
        return cause

    def _beyond_range(self, wedges: Wedges, wrong: Array, steps: Array) -> HiddenLevels | None:
        """A range hides any cliff, but a wedge may still fill much of its outer levels."""
        rows, nearest, angles = wedges.pairs(wrong)
        unseen = (angles > SAME_ROW) & (angles < UNSEEN_ANGLE)
        reported = self.request.wanted_levels & self.measurement.measured_levels
        if not (unseen.any() and reported.any()):
            return None
        # In the wedge, a level takes in networks that would otherwise lie this many levels away.
        reach, own = round(steps[rows[unseen]].sum()), self.measurement.log_probability_by_level
        sources = maximum_filter1d(own, 2 * reach + 1, mode="nearest")[reported]
        if np.max(sources - own[reported]) < math.log(LEAST_FRACTION / angles[unseen].max()):
            return None
        cause = name_pair(rows[unseen], nearest[unseen], angles[unseen])
        return HiddenLevels("The outer levels of the range may be too low", cause)

    def _least(self, wedges: Wedges) -> float:
        """Return the log probability of one network and its equals by symmetry, or the floor."""
        architecture, floor = self.architecture, self.measurement.floors.anywhere
        if not architecture.values:
            return floor
        return max(floor, wedges.idle_entropy - architecture.log_volume)

    def _hidden(self, where: str, log_probability: float, cause: str) -> HiddenLevels:
        volume = self.architecture.log_volume
        amount = f"e^{log_probability + volume:.0f}{'' if volume else ' of the'}"
        return HiddenLevels(
            f"{where} may hold networks that the sampler cannot find, since the one next to them "
            f"holds {amount} networks; the nearest levels found may be too low",
            cause,
        )
