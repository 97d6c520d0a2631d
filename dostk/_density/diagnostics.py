"""The reasons for which a run may not be trusted. Each holds its facts, and can put them in words.

Levels are given as text, such as "0-2, 5".
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

from dostk.exceptions import (
    DostkWarning,
    EmptyRangeWarning,
    HiddenLevelsWarning,
    NotConvergedWarning,
)


class Diagnostic(ABC):
    category: ClassVar[type[DostkWarning]] = NotConvergedWarning

    @abstractmethod
    def __str__(self) -> str: ...


@dataclass(frozen=True)
class BudgetSpent(Diagnostic):
    title: str
    limit: str  # "max_steps" or "max_time"
    n_steps: int
    ranges: str  # those that could be narrowed

    def __str__(self) -> str:
        narrowing = f", or narrow {self.ranges}" * bool(self.ranges)
        return (
            f"{self.title} reached {self.limit} after {self.n_steps:,} steps, before it converged. "
            f"Raise {self.limit} or tol{narrowing}."
        )


@dataclass(frozen=True)
class ImpreciseLevels(Diagnostic):
    levels: str
    largest_se: float

    def __str__(self) -> str:
        size = f"{self.largest_se:.2g}" if math.isfinite(self.largest_se) else "unknown"
        return (
            f"Doubtful levels: {self.levels} (largest standard error: {size}). Levels beyond those "
            "found may exist."
        )


@dataclass(frozen=True)
class UnreachedLevels(Diagnostic):
    """States of these levels are known, but the sampler never got there by itself."""

    levels: str

    def __str__(self) -> str:
        return (
            f"E = {self.levels} is occupied, since a state there is known. But the sampler has not "
            "reached it from random states, so it cannot say how many it holds. The levels near it "
            "may be too low by more than their errors."
        )


@dataclass(frozen=True)
class UnreachedRange(Diagnostic):
    nearest: str

    def __str__(self) -> str:
        return f"It has not reached the range asked for; the nearest level found is {self.nearest}."


@dataclass(frozen=True)
class SeparateWindows(Diagnostic):
    lower: tuple[int, ...]  # the windows that never met the next one

    def __str__(self) -> str:
        pairs = ", ".join(f"{window} and {window + 1}" for window in self.lower)
        return f"Windows {pairs} do not overlap yet, so they were left out; try fewer."


@dataclass(frozen=True)
class StillRefining(Diagnostic):
    """The classic schedule has not brought ln f down to its final value."""

    log_f: float
    levels: str

    def __str__(self) -> str:
        return f"ln f is still {self.log_f:.1e}, so all levels are doubtful: {self.levels}."


@dataclass(frozen=True)
class PopulationsDisagree(Diagnostic):
    levels: str
    spread: float  # inf if most populations never got there

    def __str__(self) -> str:
        cause = (
            f"differ by {self.spread:.2g} nats" if math.isfinite(self.spread) else "mostly missed"
        )
        return (
            f"The entropy is probably too low at E = {self.levels}, and has no error bar: its "
            f"independent populations {cause} there. Further levels may be missing."
        )


@dataclass(frozen=True)
class OpenEdge(Diagnostic):
    levels: str

    def __str__(self) -> str:
        return f"The chains reached E = {self.levels} too rarely to rule out levels beyond."


@dataclass(frozen=True)
class UnsuitedToAnnealing(Diagnostic):
    def __str__(self) -> str:
        return (
            "If more time does not help, as at a first-order transition or with isolated "
            "solutions, use schedule='adaptive'."
        )


@dataclass(frozen=True)
class StillWarm(Diagnostic):
    beta: float

    def __str__(self) -> str:
        return f"It has cooled only to beta = {self.beta:.3g}, and lower losses are missing."


@dataclass(frozen=True)
class MissedWell(Diagnostic):
    loss: float

    def __str__(self) -> str:
        return (
            f"A descent by gradients has found a narrow well, with the loss {self.loss:.4g}, that "
            "no chain fell into. So nothing has an error bar. Narrow the prior, or measure that "
            "well by itself, from trained parameters with local=True."
        )


@dataclass(frozen=True)
class ChainsApart(Diagnostic):
    low: float
    high: float

    def __str__(self) -> str:
        return (
            f"Its chains have not met: they give from {self.low:.4g} to {self.high:.4g}, so there "
            "is no error bar. If they are stuck in different basins, raise localization."
        )


@dataclass(frozen=True)
class LostDigits(Diagnostic):
    blur: float

    def __str__(self) -> str:
        return (
            f"Rounding the loss moves the log weights by some {self.blur:.2g} nats at max_beta, so "
            "the errors do not hold. Lower max_beta, or let the module run in double precision."
        )


@dataclass(frozen=True)
class LossesBeyondReach(Diagnostic):
    category = EmptyRangeWarning
    low: float
    high: float

    def __str__(self) -> str:
        return (
            f"energy_range holds none of the losses that were measured, {self.low:.4g} to "
            f"{self.high:.4g}. A larger max_beta reaches lower ones."
        )


@dataclass(frozen=True)
class NextPassTooLong(Diagnostic):
    n_steps: int

    def __str__(self) -> str:
        return f"Its next pass would end after some {self.n_steps:.2g} steps, so it was not begun."


@dataclass(frozen=True)
class ReachedTolerance(Diagnostic):
    rtol: str

    def __str__(self) -> str:
        return f"Its errors meet rtol={self.rtol}."


@dataclass(frozen=True)
class HeatingWouldTell(Diagnostic):
    def __str__(self) -> str:
        return "With an rtol such as 0.02, it would give a rough answer with an error bar."


@dataclass(frozen=True)
class DeepSpectrum(Diagnostic):
    """The flat histogram ran out of budget far below the bulk."""

    depth: float

    def __str__(self) -> str:
        return (
            f"The spectrum is over {self.depth:.0f} nats deep, where schedule='anneal' with "
            "tol=1 and rtol=0.01 is usually much faster."
        )


@dataclass(frozen=True)
class AffordableRequest(Diagnostic):
    options: str  # such as "energy_range=(5, 20)"

    def __str__(self) -> str:
        return f"This budget should do for {self.options}."


@dataclass(frozen=True)
class HiddenLevels(Diagnostic):
    category = HiddenLevelsWarning
    finding: str
    cause: str

    def __str__(self) -> str:
        return (
            f"{self.finding}. {self.cause}. Centre the features and bring them to similar scales, "
            "or drop near copies of rows and columns."
        )


@dataclass(frozen=True)
class EmptyRange(Diagnostic):
    category = EmptyRangeWarning
    noun: str
    ranges: str
    lowest: str
    highest: str
    at_floor: bool

    def __str__(self) -> str:
        return (
            f"No {self.noun} was found in {self.ranges}. The run found levels from {self.lowest} "
            f"to {self.highest}." + " It went no further than min_log_probability." * self.at_floor
        )
