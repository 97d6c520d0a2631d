"""The path that every model has: beta times the level, on its sixteen walkers."""

import numpy as np

from dostk._simd.arrays import LANES, Array
from dostk.sampling._annealing.path import Mover, Path, Sightings, Trace
from dostk.sampling._model import Model
from dostk.sampling._observing import blank_film, rungs_to_film

RUNGS_PER_SWEEP = 4
# The work of one chain's rung: enough to make its record cheap, and little enough to stop soon.
RUNG_WORK = 5000, 10**7


class LanePath(Path):
    name, group_size, population_size = "lanes", LANES, 4

    def __init__(self, model: Model, ranks: Array) -> None:
        """Of the levels that the chains meet, that of the lowest of the ``ranks`` is kept."""
        self.model, self.ranks, sweep = model, ranks.astype(np.int32), model.sweep
        least, most = (work // model.pacing_cost for work in RUNG_WORK)
        steps = min(max(model.n_sites // RUNGS_PER_SWEEP, least), most)
        self.rung_length = max(sweep.partial_sweeps_in(steps), 1)
        self.rung_steps = round(self.rung_length * model.n_sites / len(sweep))
        self.rungs_per_sweep = -(-len(sweep) // self.rung_length)
        self.step_cost, self.working_bytes = model.pacing_cost, model.working_bytes
        work, observer = self.rung_steps * self.step_cost, model.observer
        self.interval = observer.interval(model, work) if observer else 0  # in rungs

    def draw(self, rng: np.random.Generator) -> Array:
        return self.model.draw(rng, LANES).T.copy()

    def mover(self, states: Array) -> Mover:
        return _LaneMover(self, states)


class _LaneMover:
    def __init__(self, path: LanePath, states: Array) -> None:
        self.path, self.states, self.walkers = path, states, path.model.walkers(states)

    def move(self, streams: Array, first_rung: int, betas: Array) -> Trace:
        path, variables, observer = self.path, self.path.model.variables, self.path.model.observer
        costs = np.empty((len(betas), LANES), np.int32)
        outliers = np.empty((3, len(self.states)), self.states.dtype)
        first, length = first_rung * path.rung_length, path.rung_length
        rungs = betas[1:].astype(np.float32)
        filmed, interval = rungs_to_film(path.model, first_rung, len(rungs), path.interval)
        if len(filmed):
            self.walkers.film(*(film := blank_film(len(self.states), len(filmed))), interval)
        scores = self.walkers.cool(streams, rungs, first, length, path.ranks, costs, outliers)
        seen: Sightings = ()
        if observer and len(filmed):
            seen = ((filmed[:, None], np.arange(LANES), observer.watch(path.model, *film)),)
        levels = variables.level_of(costs)
        work = (betas[1:] - betas[:-1])[:, None] * levels[:-1]
        in_parts = costs[1:] if variables.n_parts else None
        return Trace(work, levels[1:], None, in_parts, outliers, scores, seen)

    def reload(self) -> None:
        self.walkers.reload()
