"""The schedules by the names that users give them, and drawing states after each."""

import numpy as np

from dostk._runtime.parallel import Workers
from dostk.sampling._annealing.draws import MOST_GROUPS, Redraw
from dostk.sampling._annealing.lengthening import Ladder
from dostk.sampling._annealing.schedule import paths_of, run_annealing
from dostk.sampling._drawing import Draws, Fit, Order, draw
from dostk.sampling._flat.draws import Equilibrium
from dostk.sampling._flat.learned import Learned
from dostk.sampling._flat.schedule import run_adaptive
from dostk.sampling._model import Model
from dostk.sampling._schedule import Schedule

SCHEDULES: dict[str, Schedule] = {"adaptive": run_adaptive, "anneal": run_annealing}

Memory = Ladder | Learned | None


def draw_sampled(
    model: Model, order: Order, fit: Fit, memory: Memory, rng: np.random.Generator
) -> Draws:
    """Draw by the schedule that the fit took, which left this ``memory``."""
    n_jobs, threaded = fit.settings.budget.n_jobs, not model.holds_gil
    if isinstance(memory, Ladder):
        paths = paths_of(model, order.wanted)
        with Workers(n_jobs, MOST_GROUPS, paths, threaded) as workers:
            return draw(Redraw(model, paths, order, fit, memory, workers, rng), order, rng)
    model = model.steering_by(memory.variables) if memory else model
    with Workers(n_jobs, fit.settings.n_blocks, model, threaded) as workers:
        return draw(Equilibrium(model, order, fit, memory, workers, rng), order, rng)
