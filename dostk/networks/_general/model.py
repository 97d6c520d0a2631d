"""A general network on its rows, as the sampler sees it."""

import math
from dataclasses import astuple

import numpy as np

from dostk._density.levels import LARGEST_COST, Levels
from dostk._simd.arrays import Array
from dostk._simd.dispatch import load_kernels
from dostk.networks import _steering
from dostk.networks._data import LOG_LOSS_ROUNDING, Data
from dostk.networks._general._rowwise.paths import row_paths
from dostk.networks._general.arithmetic import FAR
from dostk.networks._general.layout import Layout
from dostk.networks._steering import OVERHEAD_IN_ROWS, SHORT_PARTIAL_SWEEP
from dostk.sampling._annealing.path import Path
from dostk.sampling._lanes.variables import CollectiveVariables, Variable
from dostk.sampling._model import BinnedModel, Fingerprint, Sweep, Walkers

kernels = load_kernels("networks._general._kernels")

# Steps of a Gaussian weight run from about a tenth of what a margin allows, up to this.
LARGEST_STEP = 3.0
ALMOST_ONE = 1 - 2.0**-50  # added before truncation, it rounds all but 0 up


class GeneralModel(BinnedModel):
    n_auto_bins = 100

    def __init__(self, data: Data) -> None:
        self.data, self.network, self.layout = data, data.architecture, Layout(data)
        network, layout = self.network, self.layout
        self.n_sites, self.log_volume = network.n_weights, network.log_volume
        self.n_values = data.n_values
        self.sweep = Sweep(layout.units(), SHORT_PARTIAL_SWEEP)
        self.step_cost = 3 * layout.n_rows * (1 + 3 * layout.log_loss) + OVERHEAD_IN_ROWS
        self.working_bytes = 8 * layout.stride * (layout.n_planes + network.n_outputs + 6)
        least = 0.1 * min(1, math.sqrt(network.stages[0].fan_in) / data.n_train * 2)
        self.gaussian_steps = network.weight_unit, math.log(least), math.log(LARGEST_STEP / least)
        if data.loss == "errors":
            self.bounds = 0.0, float(data.row_costs.sum())

    @property
    def typical_weight(self) -> float:
        values = self.network.values
        return math.sqrt(np.mean(np.square(values))) if len(values) else self.network.weight_unit

    def draw(self, rng: np.random.Generator, *shape: int) -> Array:
        return self.network.draw(rng, *shape)

    def energy(self, states: Array) -> Array:
        return self.data.energy(states)

    def grid_step(self, energies: Array) -> float | None:
        return None  # only losses have levels that must be found

    def energy_line(self) -> tuple[float, float, float, float]:
        """Return the kernel's clip, and the line from its total to the energy."""
        lines = {"errors": (-1, 0, -1, 0), "hinge": (-FAR, 1, -1, 1), "log_loss": (0, 0, 1, 0)}
        return lines[self.data.loss]

    def adopt(self, levels: Levels) -> None:
        low, high, slope, intercept = self.energy_line()
        offset = (intercept - levels.origin) / levels.unit + 0.5 * (levels.shift > 0)
        clips = [(low, high, slope / levels.unit, offset)]
        variables = [Variable(levels.count, levels.shift)]
        if self.data.loss == "errors":
            # The clipped hinges of sign networks. A loss slopes toward its ends by itself.
            cap, step, n_bins = self._hinge()
            weight = float(self.data.row_costs.sum())
            clips += [(-cap, 0, -1 / step, ALMOST_ONE), (-1, cap, 1 / step, weight / step + 0.999)]
            variables += [Variable(n_bins, parameters=(index,)) for index in (1, 2)]
        self.clips, self.largest_cost = np.array(clips, np.float64), 2 * LARGEST_COST - 1
        self.variables = CollectiveVariables.of(variables, self.n_values, n_parts=levels.n_parts)
        self.rounding = (levels.unit + LOG_LOSS_ROUNDING * self.layout.log_loss) * (
            not levels.on_grid
        )

    def _hinge(self) -> tuple[float, float, int]:
        data, probes = self.data, self.draw(np.random.default_rng(0), 8)
        rows = data.rows[: min(data.n_train, 64)]
        squares = [np.mean(each[2][..., -1] ** 2) for each in data.arithmetic.outputs(rows, probes)]
        spread, deep = max(math.sqrt(np.mean(squares)), 4.0), len(self.network.stages) > 1
        cap = round(
            spread * (_steering.HINGE_CAP_BEHIND_HIDDEN_UNITS if deep else _steering.HINGE_CAP)
        )
        most_bins = _steering.most_hinge_bins(self.n_values)
        n_steps = min(math.ceil(cap / spread / _steering.HINGE_STEP * data.n_train), most_bins)
        return cap, cap * float(data.row_costs.sum()) / n_steps, n_steps + 2

    def walkers(self, states: Array, approximate: bool = False) -> Walkers:
        return kernels.Walkers(self, states)

    def levels_of(self, states: Array) -> Array:
        """Setting up sixteen walkers takes far longer than counting one network's errors."""
        if self.data.quantity == "errors":
            return self.variables.level_of(self.energy(states).astype(np.int32))
        return super().levels_of(states)

    def fast_paths(self, wanted: Array, ranks: Array) -> list[Path]:
        return row_paths(self.data, wanted, ranks)

    def fingerprint(self) -> Fingerprint:
        data, network = self.data, self.network
        arrays = data.rows, data.labels, data.reference, data.row_weights
        shape = network.stages, network.values, network.intercept, data.n_train, data.loss
        return arrays, (*shape, astuple(self.levels))
