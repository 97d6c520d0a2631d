"""What a fit of a torch module keeps, as plain arrays that open without torch."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from dostk._density.thermodynamics import Spectrum
from dostk._io.schema import stored
from dostk._simd.arrays import Array
from dostk.sampling._annealing.lengthening import Ladder
from dostk.sampling._tolerance import Checks

# A tabulated prior gives a parameter's value at evenly spaced states from minus this to this.
TABLE_REACH = 30.0


IGNORED = -100  # the label of a token that does not count
CLASS_LOSSES = ("CrossEntropyLoss", "NLLLoss", "BCELoss", "BCEWithLogitsLoss")

Inputs = Array | dict[str, Array]  # one argument, or several keywords
T = TypeVar("T")


def arrays_of(X: T | dict[str, T]) -> dict[str, T]:
    return X if isinstance(X, dict) else {"": X}


def map_arrays(function: Callable[[Array], Array], X: Inputs) -> Inputs:
    return (
        {name: function(each) for name, each in X.items()} if isinstance(X, dict) else function(X)
    )


def is_for_classes(loss: object) -> bool:
    """Say whether this is one of torch's losses for classifiers."""
    return any(kind.__name__ in CLASS_LOSSES for kind in type(loss).__mro__)


@stored("ModulePrior", "names shapes centres scales uniform tables masks")
@dataclass(frozen=True, eq=False)
class Prior:
    """A *state* is one standard normal number z for each sampled entry of the parameters.

    The entry is ``centre + scale * u``, where u is z itself, or erf(z / sqrt 2) if the prior is
    uniform. For any other prior, a table then maps that to the entry.
    """

    names: list[str]
    shapes: list[tuple[int, ...]]
    centres: Array  # by entry, as are the next two
    scales: Array
    uniform: Array
    tables: dict[str, tuple[Array, Array]]  # by name: the quantiles, and what is added to them
    masks: dict[str, Array]  # the sampled entries, of each parameter that has others too


@stored("ModuleTask", "prior X y loss double chunk_size shares squashed fresh_norms batched")
@dataclass(frozen=True, eq=False)
class Task:
    """A problem without its code."""

    prior: Prior
    X: Inputs
    y: Array  # classes are numbered from 0
    loss: str  # "loss" stands for the user's function
    double: bool
    chunk_size: int  # the rows that go through the module at once
    shares: Array  # each chunk's weight in the loss
    squashed: str = ""  # "Sigmoid" or "Softmax", if a classifier ends in one
    fresh_norms: Sequence[str] = ()  # the layers that take their statistics from the rows
    batched: bool = False  # whether states go through vmap

    @property
    def n_rows(self) -> int:
        return max(map(len, arrays_of(self.X).values()))


@stored("PlainDraws", "seed energies best best_rank next_check enough")
@dataclass(eq=False)
class Draws:
    """The checkpoint of plain draws from the prior."""

    seed: int
    energies: Array
    best: Array  # states of the best-ranked level
    best_rank: float = math.inf
    next_check: int = 0  # the number of draws at which to judge them again, or -1 if hopeless
    enough: bool = False


@stored(
    "TetheredChains",
    "seed arrays trace step next_check measuring_from aimed_error strictness checks",
)
@dataclass(eq=False)
class Chains:
    """The checkpoint of a local learning coefficient."""

    seed: int
    arrays: list[Array]  # by chain, as a group in langevin.py has them
    trace: Array  # by step and chain: the loss, |u|^2, the size of the step, and its error
    step: float
    next_check: int
    measuring_from: int | None = None
    aimed_error: float = 1.0
    strictness: float = 1.0  # by which that is divided, since the steps have shown a bias
    checks: Checks = field(default_factory=Checks)


@stored("SampledModule", "task spectrum voters signature ladder units sizes")
@dataclass(frozen=True, eq=False)
class SampledModule:
    task: Task
    spectrum: Spectrum
    voters: Array  # states of the lowest level, or of the coldest temperature
    signature: Array  # numbers by which the module is recognised
    ladder: Ladder | None  # None if plain draws were enough
    units: Array  # of each row's margin; or of the loss, and what stands for an infinite one
    sizes: tuple[int, int, int]  # the batch, and the size and the threads of a Reading
    # No file holds these: the fit's own copy of the module, and the user's loss.
    module: Any = None
    function: Any = None
