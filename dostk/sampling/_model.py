"""What a model tells the sampler. ``docs/kernels.md`` shows how to add one."""

import copy
from abc import abstractmethod
from collections.abc import Iterable
from itertools import pairwise
from typing import NamedTuple, Protocol, Self

import numpy as np

from dostk._density.levels import Levels
from dostk._simd.arrays import LANES, Array
from dostk.sampling._annealing.path import Path
from dostk.sampling._lanes._constants import LONGEST_PARTIAL_SWEEP
from dostk.sampling._lanes.variables import CollectiveVariables, Variable
from dostk.sampling._observing import Observer
from dostk.sampling._space import Space

# Arrays, and plain values.
Fingerprint = tuple[tuple[object, ...], tuple[object, ...]]


class Sweep:
    """The moves: one pass over the sites, cut into partial sweeps with a record after each.

    A run is (first site, number of sites, any integers for the kernel). Runs that are too long for
    one partial sweep are cut into pieces of about ``piece`` sites; the result is ``plans``.
    """

    def __init__(self, runs: Iterable[tuple[int, ...]], piece: int = 64) -> None:
        plans = []
        for first, length, *rest in runs:
            count = 1 if length <= LONGEST_PARTIAL_SWEEP else length // piece
            edges = [first + index * length // count for index in range(count + 1)]
            plans += [(start, stop - start, *rest) for start, stop in pairwise(edges)]
        self.plans = np.array(plans, np.int32)
        self._steps_before = np.r_[0, np.cumsum(self.plans[:, 1])]

    def __len__(self) -> int:
        return len(self.plans)

    def steps_in(self, n_partial_sweeps: int) -> int:
        """Return the proposals that one walker makes in its first partial sweeps."""
        sweeps, rest = divmod(n_partial_sweeps, len(self))
        return sweeps * int(self._steps_before[-1]) + int(self._steps_before[rest])

    def partial_sweeps_in(self, n_steps: int) -> int:
        sweeps, rest = divmod(n_steps, int(self._steps_before[-1]))
        return sweeps * len(self) + int(np.searchsorted(self._steps_before, rest, "right")) - 1


class Walkers(Protocol):
    """A kernel's sixteen states; ``_walkers.pxi`` documents the methods."""

    def costs(self) -> Array: ...

    def locate(self, rows: Array, keys: Array) -> tuple[Array, Array, Array]: ...

    def neighbours(self, rows: Array, index: int, seeds: Array) -> tuple[Array, Array, Array]: ...

    def reload(self) -> None: ...

    def film(self, frames: Array, costs: Array, interval: int) -> None: ...

    def scout(self, seeds: Array, beta: float, first: int, count: int) -> None: ...

    def cool(
        self, seeds: Array, betas: Array, first: int, length: int, *arrays: Array
    ) -> Array: ...

    def walk(self, block: object, tables: object, window: int, first: int, count: int) -> None: ...


class Steering(NamedTuple):
    """How the adaptive schedule moves its walkers. It affects a result's speed, not its truth."""

    can_approximate: bool = False  # whether it has faster, approximate costs to steer by
    pair_moves: bool = False  # whether every other sweep flips two sites at once
    guide_period: int = 0  # if not 0, the guides refine the energy, with this many bins to a level
    # Unbiased time per level, in units of the biased time of one. It falls on the peak, and keeps
    # the probabilities and moments precise.
    bulk_effort: float = 0.6
    # A cell whose acceptance rate is a gets time in proportion to a ** -slowness_power.
    slowness_power: float = 0.8
    # The factor by which a round of learning is longer than the last, if that found new levels.
    exploring_growth: float = 1.1


class Model(Space):
    """A space that a kernel walks in. A state is ``n_sites`` numbers that only the model reads."""

    variables: CollectiveVariables
    sweep: Sweep
    step_cost: int  # the time of a proposal, in about 30 ps; it sets the default budget
    working_bytes = 0  # what the kernel needs per walker, beside the state

    holds_gil = False
    is_users = False  # whether its energy is a user's function, which no fingerprint can know
    observer: Observer | None = None  # if other functions of the state are to be tallied
    rounding = 0.0  # how far the kernel's energies may be off

    @property
    def symmetric(self) -> bool:
        return self.variables.symmetric

    @property
    def has_functions(self) -> bool:
        return self.is_users or bool(self.observer and self.observer.key)

    @property
    def steering(self) -> Steering:
        return Steering()

    @property
    def pacing_cost(self) -> int:
        """The ``step_cost`` that sizes rounds and searches, and so changes the result."""
        return self.step_cost

    @abstractmethod
    def energy(self, states: Array) -> Array:
        """Return the energy of each row, in plain NumPy. The tests hold the kernel to this."""

    @abstractmethod
    def walkers(self, states: Array, approximate: bool = False) -> Walkers:
        """Hand states of shape (n_sites, 16) to the kernel."""

    @abstractmethod
    def fingerprint(self) -> Fingerprint:
        """Return the arrays and the plain values that tell this model's checkpoints from others."""

    def fast_paths(self, wanted: Array, ranks: Array) -> list[Path]:
        """Return any ways to anneal toward these levels that beat the walkers', the best first.

        Of the levels that the chains meet, that of the lowest of the ``ranks`` is kept.
        """
        return []

    def steering_by(self, variables: CollectiveVariables) -> Self:
        """Return this model with the guides of a checkpoint, which may be an earlier release's."""
        if np.array_equal(variables.table, self.variables.table):
            return self
        model = copy.copy(self)
        model.variables = variables
        return model

    def levels_of(self, states: Array) -> Array:
        """Return the level of each row, as the kernel counts it."""
        costs = [np.zeros(0, np.int32)]
        for start in range(0, len(states), LANES):
            lanes = np.resize(states[start : start + LANES], (LANES, self.n_sites))
            costs.append(self.walkers(lanes.T.copy()).costs())
        return self.variables.level_of(np.concatenate(costs)[: len(states)])


def spare_walkers(model: Model, approximate: bool) -> Walkers:
    """Return walkers on states that are there to be overwritten."""
    state = model.draw(np.random.default_rng(0))
    return model.walkers(np.repeat(state[:, None], LANES, axis=1), approximate)


class BinnedModel(Model):
    """A model that can be put on any levels."""

    centre: float | None = None  # the energy about which ``mirror`` reflects, if it does
    n_auto_bins: int
    most_steps = 0  # the most levels of a grid that are worth keeping apart
    seen: Array  # the energies that the levels were planned from

    @abstractmethod
    def grid_step(self, energies: Array) -> float | None:
        """Return the spacing of the grid that all energies lie on, given some; None if none."""

    @abstractmethod
    def adopt(self, levels: Levels) -> None:
        """Prepare the kernel's arrays for costs in ``levels.unit``; set ``rounding``."""

    def comb_sample(self) -> Array | None:
        """Return the energies of random states, if they may come in evenly spaced clusters."""
        return None

    def on(self, levels: Levels, seen: Array) -> Self:
        """Return a copy that is ready to be sampled on these levels."""
        model, middle = copy.copy(self), levels.origin + levels.width * levels.count / 2
        centred = self.centre is not None and abs(middle - self.centre) < 1e-6 * levels.width
        model.levels, model.seen = levels, seen
        energy, symmetric = Variable(levels.count, levels.shift), centred and levels.on_grid
        model.variables = CollectiveVariables.of([energy], 1, symmetric, levels.n_parts)
        model.adopt(levels)
        return model
