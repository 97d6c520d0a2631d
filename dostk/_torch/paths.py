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
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.func import grad, vmap

from dostk._simd.arrays import LANES, Array
from dostk._torch import hamiltonian
from dostk._torch.problem import Problem, to_logits
from dostk._torch.running import trace
from dostk.sampling._annealing.path import Mover, Path
from dostk.sampling._schedule import rank_levels

# Up to so many numbers in a gradient, more chains cost little more time.
FREE_NUMBERS, MOST_POPULATION = {"cpu": 10**5, "other": 10**8}, {"cpu": 8, "other": 64}
HALF_GROUP = LANES // 2
# The time of a gradient, in units of step_cost: for each call, and for each number.
CALL_COST, NUMBER_COST = 10**7, {"cpu": 250, "other": 2}
COLDEST_PER_ROW = 10_000
N_UNIT_PROBES = 64


class GradientPath(Path):
    rung_steps = 1  # a step is one trajectory
    ranks: Array | None = None  # of the levels, if the best state is to be noted

    def __init__(self, problem: Problem, size: int, n_populations: int, units: Array) -> None:
        """``size`` is as in a Reading, and ``units`` are those of the margins or the loss."""
        self.problem, self.units = problem, problem.tensor(units)
        kind = "cpu" if problem.device.type == "cpu" else "other"
        free = np.clip(FREE_NUMBERS[kind] // (LANES * size), 1, MOST_POPULATION[kind])
        self.population_size = 2 ** int(np.log2(free))
        heavy = HALF_GROUP * size > FREE_NUMBERS[kind]
        together = n_populations if kind == "other" else HALF_GROUP if heavy else LANES
        self.group_size = together * self.population_size
        self.gradient_cost = CALL_COST + NUMBER_COST[kind] * size * self.group_size
        self.step_cost = hamiltonian.MEAN_STEPS * self.gradient_cost // self.group_size
        self.working_bytes = 10 * problem.state_bytes

    def draw(self, rng: np.random.Generator) -> Array:
        return self.problem.draw(rng, self.group_size).T

    def start_streams(self, rng: np.random.Generator) -> Array:
        return hamiltonian.start_tuning(self.problem.n_sites, rng)

    def mover(self, states: Array) -> Mover:
        return hamiltonian.Mover(self, states)

    @abstractmethod
    def steer(self, outputs: Tensor, knobs: Tensor) -> tuple[Tensor, Tensor]:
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

    def force(self, states: Tensor, knobs: Tensor) -> tuple[Tensor, ...]:
        """Return the steering cost's gradient, that cost, and the summaries."""
        size = min(self.problem.batch, len(states) & -len(states))
        graph = _graph(_Key(self, size))
        if size == len(states):
            return tuple(graph(states, knobs))
        parts = map(graph, torch.split(states, size), torch.split(knobs, size))
        return tuple(map(torch.cat, zip(*parts, strict=True)))

    def traced_force(self, size: int) -> Callable[..., Any]:
        def total(states: Tensor, knobs: Tensor) -> tuple[Tensor, tuple[Tensor, Tensor]]:
            each = vmap(lambda state, own: self.steer(self.problem.outputs(state), own))
            costs, summaries = each(states, knobs)
            return costs.sum(), (costs, summaries)

        def force(states: Tensor, knobs: Tensor) -> tuple[Tensor, ...]:
            slopes, rest = grad(total, has_aux=True)(states, knobs)
            return slopes.nan_to_num(), *rest

        states = self.problem.noise(0, size, self.problem.n_sites)
        return trace(force, states, states.new_ones(size, 2))


class _Key(tuple[str, str, int]):
    """A worker is sent a new copy of the path with each task, and should trace it only once."""

    path: GradientPath

    def __new__(cls, path: GradientPath, size: int) -> "_Key":
        key = super().__new__(cls, (path.problem.token, path.name, size))
        key.path = path
        return key


@lru_cache(maxsize=2)
def _graph(key: _Key) -> Callable[..., Any]:
    return key.path.traced_force(key[2])


forget_graphs = _graph.cache_clear


class LossPath(GradientPath):
    name, continuous = "loss", True

    def steer(self, outputs: Tensor, knobs: Tensor) -> tuple[Tensor, Tensor]:
        loss = self.problem.loss_of(outputs)
        return loss * (knobs[0] / self.units[0]), loss

    @np.errstate(over="ignore")  # a trajectory that diverged is rejected
    def cost(self, summaries: Tensor, beta: float) -> Array:
        return beta * self.levels(summaries)

    def levels(self, summaries: Tensor) -> Array:
        return to_array(summaries) / self.units.item()


class ErrorsPath(GradientPath):
    name = "errors"

    def steer(self, outputs: Tensor, knobs: Tensor) -> tuple[Tensor, Tensor]:
        logits, floor = to_logits(outputs), torch.exp(-knobs[0].clamp(-12, 30))
        right = self._log_right(logits, knobs[1]).exp()
        return -torch.log(floor + (1 - floor) * right).sum(), logits

    def _log_right(self, logits: Tensor, gain: Tensor | float) -> Tensor:
        log_chances = (logits * (gain / self.units)[:, None]).log_softmax(dim=-1)
        return log_chances.gather(-1, self.problem.y[:, None].expand(*logits.shape[:-1], 1))[..., 0]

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

    def steer(self, outputs: Tensor, knobs: Tensor) -> tuple[Tensor, Tensor]:
        logits = to_logits(outputs)
        return -self._log_right(logits, knobs[0]).sum(), logits

    def cost(self, summaries: Tensor, beta: float) -> Array:
        return -to_array(self._log_right(summaries, beta)).sum(axis=1)

    def crowding(self, summaries: Tensor, sharpness: Tensor) -> Array | None:
        return None


def to_array(values: Tensor) -> Array:
    return values.cpu().numpy().astype(np.float64)


def margins(logits: Tensor, labels: Tensor) -> Tensor:
    """Return the lead of each row's own class over its best rival."""
    own = torch.arange(logits.shape[-1], device=logits.device) == labels[:, None]
    return (logits * own).sum(dim=-1) - logits.masked_fill(own, -torch.inf).amax(dim=-1)


def margin_units(problem: Problem) -> tuple[Array, bool]:
    """Return how much each row's margin varies over the prior, and whether outputs ever tie."""
    states = (problem.noise(seed, 1, problem.n_sites) for seed in range(N_UNIT_PROBES))
    drawn = [margins(problem.batched(to_logits, state), problem.y) for state in states]
    units = to_array(torch.cat(drawn)).std(axis=0)
    return np.where(units > 0, units, units.max() or 1.0), not all(each.all() for each in drawn)


def error_paths(
    problem: Problem, size: int, n_populations: int, units: Array, wanted: Array
) -> list[Path]:
    """Return the paths toward these levels, in the order in which to try them."""
    errors, hinge = (kind(problem, size, n_populations, units) for kind in (ErrorsPath, HingePath))
    errors.ranks = hinge.ranks = rank_levels(wanted)
    n_classes = problem.batched(to_logits, problem.noise(0, 1, problem.n_sites)).shape[2]
    hinge.start_cost, hinge.coldest = len(units) * np.log(n_classes), COLDEST_PER_ROW * len(units)
    return [hinge, errors] if wanted[0] and wanted.sum() == 1 else [errors]
