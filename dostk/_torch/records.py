"""What a fit of a torch module keeps, as plain arrays that open without torch."""

import math
from dataclasses import dataclass
from typing import Any

from dostk._density.thermodynamics import Spectrum
from dostk._io.schema import stored
from dostk._simd.arrays import Array
from dostk.sampling._annealing.lengthening import Ladder

# A tabulated prior gives a parameter's value at evenly spaced states from minus this to this.
TABLE_REACH = 30.0


@stored("ModulePrior", "names shapes centres scales uniform tables")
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


@stored("ModuleTask", "prior X y loss double")
@dataclass(frozen=True, eq=False)
class Task:
    """A problem without its code."""

    prior: Prior
    X: Array
    y: Array  # classes are numbered from 0
    loss: str  # "loss" stands for the user's function
    double: bool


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


@stored("SampledModule", "task spectrum voters signature ladder units sizes")
@dataclass(frozen=True, eq=False)
class SampledModule:
    task: Task
    spectrum: Spectrum
    voters: Array  # states of the lowest level, or of the coldest temperature
    signature: Array  # numbers by which the module is recognised
    ladder: Ladder | None  # None if plain draws were enough
    units: Array  # of each row's margin, or of the loss
    sizes: tuple[int, int, int]  # the batch, and the size and the threads of a Reading
    # No file holds these: the fit's own copy of the module, and the user's loss.
    module: Any = None
    function: Any = None
