"""The annealing schedule of a model with walkers, from end to end."""

from functools import partial

import numpy as np

from dostk._density.diagnostics import (
    HeatingWouldTell,
    OpenEdge,
    PopulationsDisagree,
    UnreachedLevels,
    UnsuitedToAnnealing,
)
from dostk._density.measurement import Measurement
from dostk._runtime.parallel import Workers
from dostk._simd.arrays import LANES, Array
from dostk._simd.streams import make_generator
from dostk._validation.checks import check_limit
from dostk.sampling._annealing.counting import LevelAnnealing, measure
from dostk.sampling._annealing.findings import Findings, Goal
from dostk.sampling._annealing.lane_path import LanePath
from dostk.sampling._annealing.lengthening import AnnealingState
from dostk.sampling._annealing.path import Path
from dostk.sampling._model import Model
from dostk.sampling._schedule import MAX_WALKER_BYTES, Request, rank_levels
from dostk.sampling._scouting import quench
from dostk.sampling._settings import Settings


def paths_of(model: Model, wanted: Array) -> list[Path]:
    ranks = rank_levels(wanted)
    ranks = np.minimum(ranks, ranks[::-1]) if model.symmetric else ranks
    paths = [*model.fast_paths(wanted, ranks), LanePath(model, ranks)]
    return sorted(paths, key=lambda path: path.takes_over_at)


def run_annealing(request: Request, settings: Settings) -> Measurement:
    """Anneal until the wanted levels reach ``tol``, or the budget is spent."""
    model, paths = request.model, paths_of(request.model, request.wanted)
    main = max(paths, key=lambda path: path.takes_over_at)  # where a long run spends its time
    n_tasks = LANES * main.population_size // main.group_size
    settings = settings._replace(tasks_per_block=n_tasks)
    n_populations = settings.n_populations
    n_chains = n_populations * paths[0].population_size
    size = n_chains * (paths[0].working_bytes + 2 * model.state_bytes)
    check_limit("bytes for the chains", size, MAX_WALKER_BYTES, "Lower n_walkers.")
    settings.warn_of_idle_cores(n_tasks * n_populations // LANES, n_populations)
    rng = make_generator(settings.random_state, "populations")
    seed, known = int(rng.integers(2**62)), [] if request.known is None else [request.known]
    known.append(quench(model, rng))
    goal = Goal(model, request.wanted, np.concatenate(known), request.floors, model.observer)
    budget = settings.budget_at(max(main.step_cost, model.step_cost * (len(paths) == 1)))
    settings = settings._replace(budget=budget)
    shape = "anneal", n_populations, *budget.tolerance.key
    key = partial(request.checkpoint_key, shape, settings.random_state)

    def readings(state: AnnealingState[Findings]) -> Array:
        found = [each for each in (state.running, state.finished) if each]
        held = [each.best.states for each in found if each.best]
        held += [] if state.outliers.states is None else [state.outliers.states]
        return request.readings(held, [each.tally.sample for each in found])

    with Workers(budget.n_jobs, n_chains, paths, not model.holds_gil) as workers:
        make_job = partial(LevelAnnealing, goal, paths, workers=workers, settings=settings)
        rest = workers.remote, 1, readings if model.has_functions else None
        measurement = measure(*budget.resume(make_job, seed, key, *rest))
    stuck = PopulationsDisagree, OpenEdge, UnreachedLevels
    if any(isinstance(each, stuck) for each in measurement.diagnostics):
        heating = [HeatingWouldTell()] * (not budget.tolerance.rtol)
        return measurement.with_diagnostics(*heating, UnsuitedToAnnealing())
    return measurement
