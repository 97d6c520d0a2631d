"""Hamiltonian Monte Carlo that tunes itself. A rung is one trajectory of every chain.

The prior of a state is standard normal, so its part of the motion is an exact rotation of state and
momentum. Only the cost's part is approximated, by kicks between the rotations.

Each coordinate turns by an angle that is the smaller the larger its gradients are. These angles,
and the sharpness of the steering, are learned from the *other* half of the group. A chain that
tuned its own moves would no longer leave its distribution alone.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from dostk._simd.arrays import Array
from dostk._torch.running import steady_torch
from dostk.sampling._annealing.path import Trace

if TYPE_CHECKING:
    from dostk._torch.paths import GradientPath

# Every second trajectory is twice as long, every fourth four times, and so on. The short ones mix
# the stiff directions, and the long ones travel the flat valleys of a singular model.
SHORTEST, MOST_DOUBLINGS, MEAN_STEPS = 4, 8, 12
# A trajectory takes no more work than this, some two seconds, unless it is shorter than MEAN_STEPS.
MOST_WORK = 6 * 10**10
# Such costly ones begin with so few steps, and gain one every so many rungs. A rough answer needs
# only short passes, in which more temperatures serve better than longer trajectories.
HURRIED, RUNGS_PER_STEP = 2, 128
AIMED_ACCEPTANCE, AIMED_CROWDING = 0.75, 0.7
WIDEST_ANGLE, JITTER = 0.5, (0.5, 1.2)
# What is learned moves toward each new value by this over the root of the rung's number.
LEARNING, FASTEST_LEARNING = 3.0, 0.3
# A trajectory that gained less energy than this did not diverge, so its loss should be finite.
SANE_ENERGY = 10.0

# The tuning has a row from each half: these columns, then each coordinate's mean squared gradient.
SEED, LOG_ANGLE, LOG_SHARPNESS, SQUARES = range(4)


def start_tuning(n_sites: int, rng: np.random.Generator) -> Array:
    tuning = np.zeros((2, SQUARES + n_sites))
    tuning[:, SEED], tuning[:, LOG_ANGLE] = rng.integers(2**50), math.log(WIDEST_ANGLE)
    return tuning


def leap(
    force: Callable[[Tensor], list[Tensor]],
    states: Tensor,
    momenta: Tensor,
    slopes: Tensor,
    kick: Tensor,
    drift: Tensor,
    shake: Callable[[Tensor], Tensor] | None = None,
) -> tuple[Tensor, Tensor, list[Tensor]]:
    """Make one step: half a kick, a drift, and half a kick. Return what ``force`` gave too.

    The standard normal prior pulls beside the ``slopes``. With ``shake``, which gives the momenta
    friction and noise halfway, this is the Langevin step BAOAB (Leimkuhler and Matthews 2013).
    """
    before = momenta.addcmul(kick, states + slopes, value=-0.5)
    momenta = before if shake is None else shake(before)
    states = states.addcmul(drift, before if shake is None else before.lerp(momenta, 0.5))
    found = force(states)
    return states, momenta.addcmul(kick, states + found[0], value=-0.5), found


class Mover:
    def __init__(self, path: "GradientPath", states: Array) -> None:
        self.path, self.problem, self.states = path, path.problem, states

    def reload(self) -> None:
        """Nothing is kept from call to call."""

    def move(self, streams: Array, first_rung: int, betas: Array) -> Trace:
        path, tuning, rows = self.path, streams, []
        with steady_torch():
            states, squares = map(self.problem.tensor, (self.states.T, tuning[:, SQUARES:]))
            for index in range(len(betas) - 1):
                both = betas[index : index + 2]
                rows.append(self._rung(states, squares, tuning, first_rung + index, *both))
        self.problem.parameters.check_reach(states)
        self.states[...], tuning[:, SQUARES:] = states.cpu().numpy().T, squares.cpu().numpy()
        work, levels, costs = np.swapaxes(rows, 0, 1)
        if path.ranks is None:
            return Trace(work, levels)
        levels = levels.astype(np.int64)
        ranks = path.ranks[levels[-1]]
        best = np.repeat(self.states.T[None, ranks.argmin()], 3, axis=0), np.full(3, ranks.min())
        if path.solutions_only:
            return Trace(work, np.where(levels, -1, 0), np.where(levels, 0, costs), None, *best)
        return Trace(work, levels, None, None, *best)

    def _rung(
        self, states: Tensor, squares: Tensor, tuning: Array, rung: int, before: float, beta: float
    ) -> tuple[Array, Array, Array]:
        """Move ``states`` and learn, both in place. Return the work, the levels and the costs."""
        path, n_chains, tensor = self.path, len(states), self.problem.tensor
        rng = np.random.default_rng([int(tuning[0, SEED]), rung])
        rate = min(LEARNING / math.sqrt(rung + 1), FASTEST_LEARNING)
        used = tuning[::-1, :SQUARES].repeat(n_chains // 2, axis=0)
        knobs = tensor(np.column_stack([np.full(n_chains, beta), np.exp(used[:, LOG_SHARPNESS])]))
        slopes, steering, summaries = path.force(states, knobs)
        cost = path.cost(summaries, beta)
        work = cost - path.cost(summaries, before)

        squares.lerp_(slopes.clamp(-1e15, 1e15).square().view(2, n_chains // 2, -1).mean(1), rate)
        sizes = np.exp(used[:, LOG_ANGLE]) * rng.uniform(*JITTER, n_chains)
        angles = tensor(sizes[:, None]) * self._ease(squares).flip(0).repeat_interleave(
            n_chains // 2, 0
        )
        n_steps = self._length(rung, states, angles)
        momenta = self.problem.noise(int(rng.integers(2**62)), *states.shape)
        moved, last, (steered, reached) = self._travel(
            states, momenta, slopes, angles, knobs, n_steps
        )

        gained = ((moved - states) * (moved + states) + (last - momenta) * (last + momenta)).sum(1)
        gained, new_cost = gained.cpu().numpy() / 2, path.cost(reached, beta)
        self.problem.check_finite(new_cost[np.abs(gained) < SANE_ENERGY])
        with np.errstate(invalid="ignore", over="ignore"):
            accepted = np.isfinite(new_cost) & (
                new_cost - cost + gained < rng.exponential(size=n_chains)
            )
            error = np.nan_to_num((steered - steering).cpu().numpy() + gained, nan=np.inf)
        chosen = torch.from_numpy(accepted).to(states.device)
        states[chosen], summaries[chosen] = moved[chosen], reached[chosen]

        # An error of either sign is a sign of too long a step.
        chance = 2 / (1 + np.exp(np.minimum(np.abs(error), 50)))
        better = np.minimum(used[:, LOG_ANGLE] + 1.5 * (chance - AIMED_ACCEPTANCE), 0)
        _learn(tuning[:, LOG_ANGLE], better, min(rate * n_steps / SHORTEST, 0.6))
        np.minimum(tuning[:, LOG_ANGLE], math.log(WIDEST_ANGLE), out=tuning[:, LOG_ANGLE])
        if (crowding := path.crowding(summaries, knobs[:, 1])) is not None:
            better = used[:, LOG_SHARPNESS] + np.minimum(crowding / AIMED_CROWDING - 1, 3) / 2
            _learn(tuning[:, LOG_SHARPNESS], np.clip(better, 0, 20), rate)
        return work, path.levels(summaries), np.where(accepted, new_cost, cost)

    def _ease(self, squares: Tensor) -> Tensor:
        """Return each coordinate's relative angle.

        None exceeds the typical one of its parameter: a unit that is idle in some chains is not
        idle in others.
        """
        pieces = torch.split(-0.5 * squares.log1p(), self.problem.parameters.sizes, dim=1)
        return torch.cat([each.minimum(each.mean(1, keepdim=True)) for each in pieces], 1).exp()

    def _length(self, rung: int, states: Tensor, angles: Tensor) -> int:
        """No trajectory need outlast a quarter turn of the prior, or the width of the chains."""
        n_steps = SHORTEST * min((rung + 1) & -(rung + 1), 2**MOST_DOUBLINGS)
        affordable = MOST_WORK / self.path.gradient_cost
        if affordable < MEAN_STEPS:
            affordable = min(max(rung // RUNGS_PER_STEP, HURRIED), MEAN_STEPS)
        if min(n_steps, affordable) <= SHORTEST:
            return int(min(n_steps, affordable))
        typical, apart = angles.mean(dim=0), states[:: self.path.population_size]
        scaled = ((apart - apart.mean(dim=0)) / typical).double()
        variances = np.linalg.eigvalsh((scaled @ scaled.T).cpu().numpy()) / (len(apart) - 1)
        # In many dimensions, all of them are raised alike by the directions that are not widest.
        widest = math.sqrt(max(variances[-1] - variances[1], 0))
        useful = math.pi / 2 * min(widest, 1 / typical.median().item())
        return int(max(min(n_steps, useful, affordable), SHORTEST))

    def _travel(
        self,
        states: Tensor,
        momenta: Tensor,
        slopes: Tensor,
        angles: Tensor,
        knobs: Tensor,
        n_steps: int,
    ) -> tuple[Tensor, Tensor, list[Tensor]]:
        """Each rotation is made of three shears, which keep the volume whatever the rounding."""
        kick, drift = 2 * torch.tan(angles / 2), torch.sin(angles)
        force = partial(self.path.force, knobs=knobs)
        for _ in range(n_steps):
            states, momenta, (slopes, *rest) = leap(force, states, momenta, slopes, kick, drift)
        return states, momenta, rest


def _learn(values: Array, by_chain: Array, rate: float) -> None:
    values += rate * (by_chain.reshape(2, -1).mean(axis=1) - values)
