"""Langevin chains on a tether, whose mean loss gives a local learning coefficient.

A state is u = sqrt(gamma) * (w - w*), in which the tether has the period 2 pi. Every step sees all
rows. Half of the chains start at w*, and half are cooled in from the tether's own Gaussian. Half of
each take steps of half the size. ``tethered.py`` turns their differences into an error.
"""

import math
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from dostk._density import tethered
from dostk._runtime.parallel import Workers
from dostk._simd.arrays import Array
from dostk._torch.hamiltonian import leap
from dostk._torch.paths import FREE_NUMBERS, gradient_cost
from dostk._torch.problem import Chunk, Problem
from dostk._torch.reading import Reading
from dostk._torch.records import Chains
from dostk._torch.running import steady_torch, to_array
from dostk.sampling._annealing.forecast import Forecast
from dostk.sampling._budget import Budget
from dostk.sampling._tolerance import Errors

FRICTION = 1.5
FIRST_STEP, LONGEST_STEP = 0.01, 0.5
# Chains from the tether reach beta in so many steps, from this part of it. All lose this part of
# their momentum at each of them.
COOLING_STEPS, WARMEST, COOLING_FRICTION = 32, 1e-3, 0.2
WARM_UP_TIME = 3.0
# Chains leave a saddle slowly. So a run lasts this long, unless that takes more work, some 2 s.
PATIENT_TIME, PATIENT_WORK = 25.0, 6 * 10**10
# The error of the energy in a step is aimed at this, times the root of 1 + value / VALUE_SCALE.
AIMED_ERROR, VALUE_SCALE = 0.3, 100
# A step with so many times that error is taken back, and slows its chain by a factor for a while.
BLOW_UP, BRAKING, RELEASING = 20.0, 0.3, 1.1
# Between the seeds of groups of chains. On a CPU, torch reads only the low 32 bits of a seed.
SEED_SPACING = 2**28
# The steps are judged this often at first, and then after each further part of the run.
FIRST_CHECKS, CHECK_FRACTION = 8, 1 / 8
# A gradient with more work than this, some 30 ms, has the fewest chains.
HEAVY_WORK, N_CHAINS = 10**9, {"heavy": 4, "usual": 8, "cheap": 32}


def n_chains_of(reading: Reading) -> int:
    problem, size = reading.problem, reading.size
    if problem.task.batched and N_CHAINS["cheap"] * size <= FREE_NUMBERS["cpu"]:
        return N_CHAINS["cheap"]
    return N_CHAINS["heavy" if gradient_cost(problem, size, 1) > HEAVY_WORK else "usual"]


class Leg(NamedTuple):
    """Steps that some chains make in one call."""

    seed: int
    first: int
    length: int
    beta: float
    steps: Array  # the size, by chain
    from_tether: Array
    most_error: float


def advance(problem: Problem, leg: Leg, group: list[Tensor]) -> tuple[list[Tensor], Array]:
    """Return the group, and by step and chain the loss, |u|^2, the step's size and its error.

    The group is the states, momenta, gradients of the loss, losses and brakes. None is changed in
    place, and nothing leaves the device between steps.
    """

    def steer(outputs: Any, chunk: Chunk, knobs: Tensor) -> tuple[Tensor, Tensor]:
        return (loss := problem.loss_of(outputs, chunk)), loss[None]

    def force(states: Tensor, betas: Tensor) -> list[Tensor]:
        slopes, losses, _ = problem.force(steer, "tether", states, betas)
        return [betas * slopes, slopes, losses[:, None]]

    with steady_torch():
        (states, momenta, slopes, losses, brakes), rows = group, []
        sizes, cold = (problem.tensor(1.0 * each[:, None]) for each in (leg.steps, leg.from_tether))
        if not leg.first:
            slopes, losses = force(states, sizes)[1:]
        for number in range(leg.first, leg.first + leg.length):
            to_go = max(1 - number / COOLING_STEPS, 0)
            betas, steps = leg.beta * WARMEST ** (to_go * cold), sizes * brakes
            kept = torch.exp(-FRICTION * steps) * (1 - COOLING_FRICTION * (to_go > 0))
            noise, pull = problem.noise(leg.seed + number, *states.shape), betas * slopes

            def shake(momenta: Tensor, kept: Tensor = kept, noise: Tensor = noise) -> Tensor:
                return (kept * momenta).addcmul_((1 - kept * kept).sqrt(), noise)

            moved, last, (pushed, *found) = leap(
                partial(force, betas=betas), states, momenta, pull, steps, steps, shake
            )
            # The leapfrog's error in the energy, apart from the tether's, which does no harm.
            along = (moved - states).addcmul_(steps * steps, pushed - pull, value=-0.25)
            error = betas * (found[1] - losses) - ((pull + pushed) * along).sum(1, keepdim=True) / 2
            sound = error.abs() < leg.most_error
            pairs = zip((moved, last, *found), (states, noise, slopes, losses), strict=True)
            states, momenta, slopes, losses = (torch.where(sound, *each) for each in pairs)
            brakes = torch.where(sound, (brakes * RELEASING).clamp(max=1), brakes * BRAKING)
            error = torch.where(sound, error, leg.most_error)
            rows.append(torch.cat([losses, states.square().sum(1, keepdim=True), steps, error], 1))
        return [states, momenta, slopes, losses, brakes], to_array(torch.stack(rows))


@dataclass
class Tethering:
    """A job whose unit of work is one step of every chain."""

    reading: Reading
    beta: float
    center_loss: float
    budget: Budget
    workers: Workers
    chains: Chains
    groups: list[list[Tensor]] = field(init=False)

    def __post_init__(self) -> None:
        problem, chains = self.reading.problem, self.chains
        self.n_chains = n = chains.trace.shape[1]
        self.group_size = n if problem.task.batched or problem.device.type != "cpu" else 1
        if not chains.arrays:
            states = problem.noise(chains.seed - 1, n, problem.n_sites)
            states *= problem.tensor(1.0 * tethered.starts_from_tether(n)[:, None])
            column = states.new_ones(n, 1)
            arrays = [
                states,
                problem.noise(chains.seed - 2, *states.shape),
                0 * states,
                column,
                column,
            ]
        else:
            arrays, chains.arrays = [*map(problem.tensor, chains.arrays)], []
        self.groups = [
            *map(list, zip(*(torch.split(each, self.group_size) for each in arrays), strict=True))
        ]
        self.forecast = Forecast(self.budget, self.n_steps)

    @staticmethod
    def start(seed: int, n_chains: int) -> Chains:
        return Chains(seed, [], np.zeros((0, n_chains, 4)), FIRST_STEP, FIRST_CHECKS)

    @property
    def state(self) -> Chains:
        arrays = [torch.cat(each).cpu().numpy() for each in zip(*self.groups, strict=True)]
        return replace(self.chains, arrays=arrays)

    @property
    def n_steps(self) -> int:
        return self.n_chains * len(self.chains.trace)

    steps_needed = n_steps

    @property
    def converged(self) -> bool:
        return self.chains.checks.are_met(self.budget.tolerance)

    def is_finished(self) -> bool:
        return self.converged or bool(
            self.n_steps and self.n_steps + self.n_chains > self.budget.max_steps
        )

    @property
    def heights(self) -> Array:
        """By step and chain: beta times the loss above the centre's."""
        return self.beta * (self.chains.trace[..., 0] - self.center_loss)

    def window(self) -> slice:
        """Return the steps that count. A growing part of the run is left to settling."""
        now, begun = len(self.chains.trace), self.chains.measuring_from
        return slice(now // 2 if begun is None else max(begun, now // 5), now)

    def estimate(self) -> tethered.Estimate:
        window = self.window()
        times = self.chains.trace[window, :, 2].sum(axis=0) * (
            self.chains.measuring_from is not None
        )
        return tethered.estimate(self.heights[window], times.min())

    def advance(self, most: int) -> int:
        chains, n, now = self.chains, self.n_chains, len(self.chains.trace)
        affordable = max((self.budget.max_steps - self.n_steps) // n, 1)
        count = min(most, chains.next_check - now, affordable)
        halved = tethered.takes_half_steps(n) & (chains.measuring_from is not None)
        steps, far = chains.step / (1 + halved), tethered.starts_from_tether(n)
        tasks = []
        for number, group in enumerate(self.groups):
            own = slice(number * self.group_size, (number + 1) * self.group_size)
            seed, most_error = chains.seed + number * SEED_SPACING, BLOW_UP * chains.aimed_error
            tasks.append(
                (Leg(seed, now, count, self.beta, steps[own], far[own], most_error), group)
            )
        groups, rows = zip(*self.workers.run(advance, tasks), strict=True)
        self.groups, chains.checks.passed = list(groups), True
        chains.trace = np.concatenate([chains.trace, np.concatenate(rows, axis=1)])
        self.reading.problem.check_finite(chains.trace[-1, :, 0])
        if len(chains.trace) == chains.next_check:
            self._review()
        return count

    def _review(self) -> None:
        chains, now = self.chains, len(self.chains.trace)
        length = max(FIRST_CHECKS, int(now * CHECK_FRACTION))
        chains.next_check, recent = now + length, chains.trace[-length:]
        result = self.estimate()
        if chains.measuring_from is not None:
            work = now * gradient_cost(self.reading.problem, self.reading.size, self.n_chains)
            if chains.trace[..., 2].sum(0).min() >= PATIENT_TIME or work >= PATIENT_WORK:
                errors = Errors(np.array([result.se]), np.array([result.value]))
                chains.checks.add(errors, self.budget.tolerance)
            if self.converged:
                return
            if result.step_matters:
                chains.measuring_from, chains.strictness = now, 4 * chains.strictness
        elif (
            now >= 2 * COOLING_STEPS
            and chains.trace[COOLING_STEPS:, :, 2].sum(0).min() >= WARM_UP_TIME
        ):
            chains.measuring_from = now
        # The error of a step goes as its cube. The stiffer chains set its size.
        height = abs(np.median(self.heights[-length:]))
        chains.aimed_error = AIMED_ERROR * math.sqrt(1 + height / VALUE_SCALE)
        stiffness = np.mean((recent[..., 3] / recent[..., 2] ** 3) ** 2, axis=0) ** 0.5
        worst = np.quantile(stiffness, 0.75) * chains.strictness + 1e-300
        better = np.clip(
            (chains.aimed_error / worst) ** (1 / 3), chains.step / 2, chains.step * 1.5
        )
        chains.step = float(min(better, LONGEST_STEP / chains.strictness ** (1 / 3)))

    def report(self) -> tuple[float, str]:
        errors, n_steps = self.chains.checks.latest, self.n_steps
        if errors.se[0] == math.inf:
            return 0.0, f"settling, with steps of {self.chains.step:.2g}"
        note = f"{self.estimate().value:.4g} ± {errors.se[0]:.2g}"
        needed = self.forecast.steps_to_finish(
            errors, n_steps, self.n_chains * self.chains.next_check
        )
        if self.converged:
            return 1.0, note
        return n_steps / needed, f"{note}; about {self.forecast.time_left(n_steps, needed)} left"
