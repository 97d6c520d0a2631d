"""The schedules by the names that users give them, and drawing states after each."""

from contextlib import AbstractContextManager

import numpy as np

from dostk._simd.arrays import Array
from dostk.sampling._annealing.draws import Redraw, redraw
from dostk.sampling._annealing.lengthening import Ladder
from dostk.sampling._annealing.schedule import paths_of, run_annealing
from dostk.sampling._drawing import Budget, Fit
from dostk.sampling._flat.draws import Equilibrium, equilibrium
from dostk.sampling._flat.schedule import run_adaptive
from dostk.sampling._model import Model
from dostk.sampling._schedule import Schedule

SCHEDULES: dict[str, Schedule] = {"adaptive": run_adaptive, "anneal": run_annealing}


def drawer(
    model: Model, wanted: Array, fit: Fit, budget: Budget, rng: np.random.Generator, exact: bool
) -> AbstractContextManager[Equilibrium | Redraw]:
    """Return what draws from the ``wanted`` levels, by the schedule that the fit took."""
    if isinstance(fit.memory, Ladder):
        return redraw(model, paths_of(model, wanted), wanted, fit, budget, rng, not model.holds_gil)
    return equilibrium(model, wanted, fit, budget, rng, exact)
