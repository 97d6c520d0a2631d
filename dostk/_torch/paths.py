"""The annealing paths of a torch module. Each has an exact cost, and a smooth one that steers.

loss
    Both are beta times the loss.
errors
    The cost is beta * E, which has no gradient. The steering cost blurs each row's Boltzmann factor
    into exp(-beta) + (1 - exp(-beta)) * p, with p the softmax of sharpened outputs at its class.
    A trajectory is accepted by the exact cost, so the blur changes only the speed.
hinge
    Both are the summed cross-entropy of beta times the outputs, which vanishes on solutions as beta
    grows. It gets there much sooner, but gives no other level.
"""

from abc import abstractmethod
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dostk._simd.arrays import LANES, Array
from dostk._torch import hamiltonian
from dostk._torch.problem import Chunk, Problem
from dostk._torch.running import to_array
from dostk._torch.targets import FORBIDDEN
from dostk.sampling._annealing.path import Mover, Path
from dostk.sampling._schedule import rank_levels

# Up to so many numbers in a gradient, more chains cost little more time.
FREE_NUMBERS, MOST_POPULATION = {"cpu": 10**5, "other": 10**8}, {"cpu": 8, "other": 64}
HALF_GROUP = LANES // 2
# The time of a gradient, in units of step_cost: for each call, and for each number.
CALL_COST, NUMBER_COST = 10**7, {"cpu": 250, "other": 2}
COLDEST_PER_ROW = 10_000
N_UNIT_PROBES = 64


def gradient_cost(problem: Problem, size: int, n_chains: int) -> int:
    kind = "cpu" if problem.device.type == "cpu" else "other"
    n_calls = 1 if problem.task.batched else n_chains * len(problem.chunks)
    return n_calls * CALL_COST + NUMBER_COST[kind] * size * n_chains


class GradientPath(Path):
    rung_steps = 1  # a step is one trajectory
    ranks: Array | None = None  # of the levels, if the best state is to be noted

    def __init__(self, problem: Problem, size: int, n_populations: int, units: Array) -> None:
        """``size`` is as in a Reading, and ``units`` are those of the margins or the loss."""
        self.problem, self.units = problem, problem.tensor(units)
        kind = "cpu" if problem.device.type == "cpu" else "other"
        free = np.clip(FREE_NUMBERS[kind] // (LANES * size), 1, MOST_POPULATION[kind])
        self.population_size = 2 ** int(np.log2(free)) if problem.task.batched else 1
        heavy = HALF_GROUP * size > FREE_NUMBERS[kind]
        together = n_populations if kind == "other" else HALF_GROUP if heavy else LANES
        self.group_size = together * self.population_size
        self.gradient_cost = gradient_cost(problem, size, self.group_size)
        self.step_cost = hamiltonian.MEAN_STEPS * self.gradient_cost // self.group_size
        self.working_bytes = 10 * problem.state_bytes

    def draw(self, rng: np.random.Generator) -> Array:
        return self.problem.draw(rng, self.group_size).T

    def start_streams(self, rng: np.random.Generator) -> Array:
        return hamiltonian.start_tuning(self.problem.n_sites, rng)

    def mover(self, states: Array) -> Mover:
        return hamiltonian.Mover(self, states)

    @abstractmethod
    def steer(self, outputs: Any, chunk: Chunk, knobs: Tensor) -> tuple[Tensor, Tensor]:
        """Return one chain's steering cost, and the *summary* from which the rest is read.

        The ``knobs`` are beta and the sharpness.
        """

    @abstractmethod
    def cost(self, summaries: Tensor, beta: float) -> Array: ...

    @abstractmethod
    def levels(self, summaries: Tensor) -> Array: ...

    def crowding(self, summaries: Tensor, sharpness: Tensor) -> Array | None:
        """Return the rows of each chain that the steering blurs, if it has a sharpness."""
        return None

    def force(self, states: Tensor, knobs: Tensor) -> list[Tensor]:
        """Return the steering cost's gradient, that cost, and the summaries."""
        return self.problem.force(self.steer, self.name, states, knobs)


class LossPath(GradientPath):
    """Where the loss is infinite, it takes a value of its own, by which those states are known."""

    name, continuous = "loss", True

    def __init__(self, problem: Problem, size: int, n_populations: int, units: Array) -> None:
        super().__init__(problem, size, n_populations, units)
        self.unit, self.stand_in = units.tolist()

    def steer(self, outputs: Any, chunk: Chunk, knobs: Tensor) -> tuple[Tensor, Tensor]:
        loss = self.problem.loss_of(outputs, chunk)
        return torch.where(loss >= FORBIDDEN, self.stand_in, loss) * (knobs[0] / self.unit), loss[
            None
        ]

    @np.errstate(over="ignore")  # a trajectory that diverged is rejected
    def cost(self, summaries: Tensor, beta: float) -> Array:
        return beta * self.levels(summaries)

    @np.errstate(invalid="ignore")
    def levels(self, summaries: Tensor) -> Array:
        losses = to_array(summaries).sum(axis=1)
        return np.where(losses >= FORBIDDEN, self.stand_in, losses) / self.unit


class ErrorsPath(GradientPath):
    name = "errors"

    def steer(self, outputs: Any, chunk: Chunk, knobs: Tensor) -> tuple[Tensor, Tensor]:
        logits, floor = self.problem.logits(outputs), torch.exp(-knobs[0].clamp(-12, 30))
        right = self._log_right(logits, knobs[1], chunk.rows).exp()
        return -torch.log(floor + (1 - floor) * right).sum(), logits

    def _log_right(self, logits: Tensor, gain: Tensor | float, rows: slice = slice(None)) -> Tensor:
        log_chances = (logits * (gain / self.units[rows])[:, None]).log_softmax(dim=-1)
        return log_chances.gather(-1, self.problem.y[rows, None].expand(*logits.shape[:-1], 1))[
            ..., 0
        ]

    def cost(self, summaries: Tensor, beta: float) -> Array:
        return beta * self.levels(summaries)

    def levels(self, summaries: Tensor) -> Array:
        errors = (summaries.argmax(dim=2) != self.problem.y).sum(dim=1)
        return to_array(torch.where(summaries.isfinite().all(dim=(1, 2)), errors, torch.nan))

    def crowding(self, summaries: Tensor, sharpness: Tensor) -> Array | None:
        sizes = margins(summaries, self.problem.y).abs() * sharpness[:, None] / self.units
        return to_array(((sizes > 0) & (sizes < 1)).sum(dim=1))  # no sharpness resolves a tie


class HingePath(ErrorsPath):
    name, solutions_only = "hinge", True

    def steer(self, outputs: Any, chunk: Chunk, knobs: Tensor) -> tuple[Tensor, Tensor]:
        logits = self.problem.logits(outputs)
        return -self._log_right(logits, knobs[0], chunk.rows).sum(), logits

    def cost(self, summaries: Tensor, beta: float) -> Array:
        return -to_array(self._log_right(summaries, beta)).sum(axis=1)

    def crowding(self, summaries: Tensor, sharpness: Tensor) -> Array | None:
        return None


def margins(logits: Tensor, labels: Tensor) -> Tensor:
    """Return the lead of each row's own class over its best rival."""
    own = torch.arange(logits.shape[-1], device=logits.device) == labels[:, None]
    return (logits * own).sum(dim=-1) - logits.masked_fill(own, -torch.inf).amax(dim=-1)


def logits_of(problem: Problem, states: Tensor) -> Tensor:
    return problem.values(lambda outputs, _: problem.logits(outputs), states)


def margin_units(problem: Problem) -> tuple[Array, bool]:
    """Return how much each row's margin varies over the prior, and whether outputs ever tie."""
    states = (problem.noise(seed, 1, problem.n_sites) for seed in range(N_UNIT_PROBES))
    drawn = [margins(logits_of(problem, state), problem.y) for state in states]
    units = to_array(torch.cat(drawn)).std(axis=0)
    return np.where(units > 0, units, units.max() or 1.0), not all(each.all() for each in drawn)


def error_paths(
    problem: Problem, size: int, n_populations: int, units: Array, wanted: Array
) -> list[Path]:
    """Return the paths toward these levels, in the order in which to try them."""
    errors, hinge = (kind(problem, size, n_populations, units) for kind in (ErrorsPath, HingePath))
    errors.ranks = hinge.ranks = rank_levels(wanted)
    n_classes = logits_of(problem, problem.noise(0, 1, problem.n_sites)).shape[2]
    hinge.start_cost, hinge.coldest = len(units) * np.log(n_classes), COLDEST_PER_ROW * len(units)
    return [hinge, errors] if wanted[0] and wanted.sum() == 1 else [errors]
