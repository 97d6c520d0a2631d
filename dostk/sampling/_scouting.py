"""Scouts: quick simulated annealing toward both ends of the spectrum. They count nothing.

They find the range that the levels must cover. The states that they end in prove their levels
occupied, so a schedule must reach those before it may call itself converged.
"""

import numpy as np

from dostk._runtime.progress import Progress
from dostk._runtime.running import run_job
from dostk._simd.arrays import LANES, Array
from dostk._simd.streams import make_streams
from dostk.sampling._model import Model

FIRST_BETA = 0.1  # in units of one over the spread of random states' costs
COOLING = 1.15
SWEEPS_PER_STAGE = 8
STAGES_TO_FREEZE = 6
# A quench makes a sweep at each of these betas, by level.
QUENCH_BETAS = np.repeat(np.array([20, -20, 20, -20, 20], np.float32), 8)
N_QUENCHES, MOST_QUENCH_WORK = 4, 3 * 10**9
PROBING_WORK = 10**7  # in units of Model.step_cost


class _Scouts:
    """A job that cools sixteen walkers, and keeps each one's best state."""

    def __init__(self, model: Model, direction: int, rng: np.random.Generator) -> None:
        self.state = model.draw(rng, LANES).T.copy()
        self.walkers, self.streams = model.walkers(self.state), make_streams(rng)
        self.direction, self.length = direction, SWEEPS_PER_STAGE * len(model.sweep)
        self.costs = self.best_costs = direction * self.walkers.costs()
        self.best, self.met = self.state.copy(), [self.state.copy()]
        self.beta = FIRST_BETA / (self.costs.std() or 2.0**20)
        self.done = self.idle = 0

    def advance(self, most: int) -> int:
        count = min(most, self.length - self.done)
        self.walkers.scout(self.streams, self.direction * self.beta, self.done, count)
        self.done = (self.done + count) % self.length
        if not self.done:
            costs = self.direction * self.walkers.costs()
            self.idle = self.idle + 1 if np.array_equal(costs, self.costs) else 0
            self.best = np.where(costs < self.best_costs, self.state, self.best)
            self.costs, self.best_costs = costs, np.minimum(costs, self.best_costs)
            self.met.append(self.state[:, :2].copy())
            self.beta *= COOLING
        return count

    def is_finished(self) -> bool:
        return self.idle >= STAGES_TO_FREEZE or self.beta > 4

    def report(self) -> tuple[float, str]:
        return 0.0, "finding the range of the energy"


def scout(
    model: Model, rng: np.random.Generator, progress: Progress, max_time: float | None
) -> Array:
    """Return states from all along the spectrum, with the lowest and highest found among them."""
    states = []
    for direction in (1, -1):
        job = _Scouts(model, direction, rng)
        run_job(job, progress, max_time=max_time and max_time / 2)
        states += [job.best, *job.met]
    return np.concatenate(states, axis=1).T


def quench(model: Model, rng: np.random.Generator) -> Array:
    """Return the extreme states of sudden jumps between both ends, if those take a moment.

    Slow cooling follows the funnel that is widest at the top. A jump may land in a deeper one.
    """
    work = N_QUENCHES * len(QUENCH_BETAS) * LANES * model.n_sites * model.pacing_cost
    found, ranks = [model.draw(rng, 0)], np.zeros(model.levels.count, np.int32)
    for _ in range(N_QUENCHES if work <= MOST_QUENCH_WORK else 0):
        states = model.draw(rng, LANES).T.copy()
        costs, ends = np.empty((len(QUENCH_BETAS) + 1, LANES), np.int32), states.T[:3].copy()
        walkers, streams = model.walkers(states), make_streams(rng)
        walkers.cool(streams, QUENCH_BETAS, 0, len(model.sweep), ranks, costs, ends)
        found.append(ends[:2])
    return np.concatenate(found)


def random_energies(model: Model, rng: np.random.Generator) -> Array:
    """Return the energies of as many random states as a moment allows."""
    batch = int(np.clip(PROBING_WORK // (model.n_sites * model.pacing_cost), 16, 10_000))
    return np.concatenate([model.energy(model.draw(rng, batch)) for _ in range(8)])
