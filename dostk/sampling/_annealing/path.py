"""What annealing is handed: a family of distributions, and moves that leave each of them alone.

At the inverse temperature beta, a state has the weight exp(-U(beta, state)) relative to the whole
volume. Usually U is beta times the number of the state's level, or times a real loss that stands in
its place. A *rung* is one small change of beta, followed by some moves and a record of the levels.
"""

from abc import ABC, abstractmethod
from typing import NamedTuple, Protocol

import numpy as np

from dostk._simd.arrays import Array
from dostk._simd.streams import make_streams
from dostk.sampling._observing import Sighting

# If there is an observer, by group: the rungs and the chains that it saw, and what it saw.
Sightings = tuple[tuple[Array, Array, Sighting], ...]


class Trace(NamedTuple):
    """What some chains did. The arrays have the shape (n_rungs, n_chains)."""

    work: Array  # the rise of U that each rung's change of beta caused
    levels: Array  # after the moves, exactly; -1 where the path does not count the state
    excess: Array | None = None  # U less beta times the level, if that is not 0
    costs: Array | None = None  # if levels have parts: the energy, in ``Levels.unit``
    # Three rows: the lowest, the highest and the best-ranked state met; and scores, low for good.
    outliers: Array | None = None
    scores: Array | None = None
    seen: Sightings = ()


class Mover(Protocol):
    """Chains that move together. It updates their states in place."""

    def move(self, streams: Array, first_rung: int, betas: Array) -> Trace:
        """Go from ``betas[0]`` through the others, one rung each."""

    def reload(self) -> None:
        """Take note that the states were overwritten."""


class Path(ABC):
    name: str  # it tells checkpoints and fits which path they took
    group_size: int  # the chains of one mover, which are one task
    population_size: int  # it divides group_size
    rung_steps: int  # the proposals of one chain
    step_cost: int  # as for a Model
    rungs_per_sweep = 1
    working_bytes = 0  # what the kernel needs per chain, beside the state
    # If True, U is not beta times the level, but vanishes on level 0 as beta grows. Only that level
    # is counted, and a chain starts with the log weight ``-start_cost``.
    solutions_only = False
    start_cost = 0.0
    coldest = np.inf  # the beta at which the path ends, wherever its chains are
    continuous = False  # whether the levels are real numbers, of which none is the lowest
    # The next path takes over if the variance of the log weights times the sweeps is larger.
    patience = np.inf
    # If not 0, it is the faster way to do what the path before it does, but has far more chains.
    # It takes over once a pass of that one has had so many steps.
    takes_over_at = 0
    most_growth = 8  # of a pass over the last
    # In a large population, a family that lags in one segment goes on lagging. If the variances of
    # the segments sum to v, that of the log weights is then about v * (1 + persistence * v).
    persistence = 0.0

    @abstractmethod
    def draw(self, rng: np.random.Generator) -> Array:
        """Return the states of a group, from the whole volume, with the chains on the last axis."""

    @abstractmethod
    def mover(self, states: Array) -> Mover: ...

    def start_streams(self, rng: np.random.Generator) -> Array:
        """Return what a group's mover carries from call to call, beside the states."""
        return make_streams(rng)

    def decode(self, states: Array, chains: Array) -> Array:
        """Return some chains of groups that stand side by side, as rows of the model's own."""
        return states.T[chains]

    def inherit(self, states: Array, population: int, parents: Array) -> None:
        """Overwrite the chains of one of a group's populations by these among them."""
        own = states[..., population * len(parents) :][..., : len(parents)]
        own[...] = own[..., parents]
