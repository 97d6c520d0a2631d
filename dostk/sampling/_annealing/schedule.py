"""The annealing schedule from end to end: run the passes, and hand over what they measured."""

from dataclasses import dataclass

import numpy as np

from dostk._density.diagnostics import (
    Diagnostic,
    ImpreciseLevels,
    NextPassTooLong,
    OpenEdge,
    PopulationsDisagree,
    UnreachedLevels,
    UnreachedRange,
)
from dostk._density.measurement import N_BEST_STATES, Measurement
from dostk._io.schema import stored
from dostk._runtime.parallel import Workers
from dostk._simd.arrays import Array
from dostk._simd.streams import make_generator
from dostk._validation.checks import check_limit
from dostk.sampling._annealing.findings import Assessment, Findings
from dostk.sampling._annealing.lane_path import LanePath
from dostk.sampling._annealing.lengthening import Annealing, AnnealingState
from dostk.sampling._annealing.path import Path
from dostk.sampling._model import Model
from dostk.sampling._schedule import (
    MAX_WALKER_BYTES,
    Request,
    budget_spent,
    rank_levels,
    resume_and_run,
)
from dostk.sampling._scouting import quench
from dostk.sampling._settings import Settings


@stored("Ladder", "path planned length log_probability visit_fractions")
@dataclass(frozen=True, eq=False)
class Ladder:
    """What a fit keeps of its passes, so that drawing states need not find it again."""

    path: str
    planned: list[Array]
    length: int
    log_probability: Array  # by level, as is the next
    visit_fractions: Array  # of the records of a pass


def paths_of(model: Model, wanted: Array) -> list[Path]:
    ranks = rank_levels(wanted)
    ranks = np.minimum(ranks, ranks[::-1]) if model.variables.symmetric else ranks
    return [*model.fast_paths(wanted), LanePath(model, ranks)]


def run_annealing(request: Request, settings: Settings) -> Measurement:
    """Anneal until the wanted levels reach ``tol``, or the budget is spent."""
    model, n_populations = request.model, settings.n_populations
    paths = paths_of(model, request.wanted)
    n_chains = n_populations * paths[0].population_size
    size = n_chains * (paths[0].working_bytes + 2 * model.state_bytes)
    check_limit("bytes for the chains", size, MAX_WALKER_BYTES, "Lower n_walkers.")
    settings.warn_of_idle_cores(n_chains // paths[0].group_size, n_populations)
    rng = make_generator(settings.random_state, "populations")
    seed, known = int(rng.integers(2**62)), [] if request.known is None else [request.known]
    request = request._replace(known=np.concatenate([*known, quench(model, rng)]))
    budget = settings.budget(max(paths[0].step_cost, model.step_cost * (len(paths) == 1)))
    with Workers(settings.n_jobs, n_chains, paths, not model.holds_gil) as workers:

        def make_job(state: AnnealingState) -> Annealing:
            return Annealing(request, paths, state, workers, settings.tol, budget)

        fresh, shape = (
            AnnealingState.start(request, paths[0], n_populations, seed),
            ("anneal", n_populations),
        )
        job, resumed = resume_and_run(make_job, fresh, request, shape, settings, workers.remote, 1)
    stopped: list[Diagnostic] = [] if job.converged else [budget_spent(job, request, settings)]
    return _measurement(job, stopped, resumed)


def _measurement(job: Annealing, diagnostics: list[Diagnostic], resumed_from: int) -> Measurement:
    model, state, floors = job.model, job.state, job.request.floors
    findings = state.running if job.has_outgrown() else job.findings
    assessment = job.assess(findings)
    result, proven = assessment.consensus, assessment.proven
    best, extremes = _best_states(job, findings)
    best_level = model.levels_of(best[:1])[0]

    # A level that only a known state shows holds at least that state.
    log_probability, found = result.log_probability.copy(), result.log_probability > -np.inf
    unreached = (proven | (np.arange(len(found)) == best_level)) & ~found
    log_probability[unreached] = max(floors.rarest(model.log_volume), -np.finfo(np.float32).max)
    occupied = found | unreached
    too_low = occupied & np.isinf(result.se)
    if model.log_volume:
        np.maximum(log_probability, -model.log_volume, out=log_probability, where=too_low)
    if diagnostics:
        diagnostics += _diagnose(job, assessment, best_level)

    n_seen = occupied.astype(np.int64)
    n_seen[best_level] = len({row.tobytes() for row in best})
    visits, parts = findings.tally.visits.sum(axis=1), findings.tally.parts
    current = state.current
    return Measurement(
        log_probability=log_probability[:, None],
        se=result.se[:, None],
        measured=(occupied & ~floors.too_rare(log_probability, 1))[:, None],
        se_by_level=result.se,
        best_states=best,
        n_steps=job.n_steps,
        n_round_trips=0,
        resumed_from_step=resumed_from,
        diagnostics=tuple(diagnostics),
        floors=floors,
        errs_low=True,
        deviations=result.deviations,
        parts=parts,
        n_seen=n_seen,
        extremes=extremes,
        strays=model.levels.strays(parts) if job.has_outgrown() else None,
        memory=Ladder(
            state.path,
            current.planned,
            state.agreed_length or state.pooled_length or current.length,
            log_probability,
            visits / max(findings.tally.n_records, 1),
        ),
    )


def _best_states(job: Annealing, findings: Findings) -> tuple[Array, Array]:
    """Return states of the best-ranked level that was met, and the most extreme states."""
    model, (states, levels) = job.model, job.known()
    ranks = job.folded_ranks[levels]
    best = np.repeat(states[None, ranks.argmin()], N_BEST_STATES, axis=0)
    if findings.rank <= ranks.min():
        best = findings.best.states.astype(states.dtype)
    if job.symmetric:
        mirrored = job.ranks[model.levels_of(best)] > min(findings.rank, ranks.min())
        best[mirrored] = model.mirror(best[mirrored])
    return best, states


def _diagnose(job: Annealing, assessment: Assessment, best_level: int) -> list[Diagnostic]:
    def name(marks: Array) -> str:
        return job.model.levels.name(np.flatnonzero(marks))

    (log_probability, se, spread, _), proven, judged, open_edges, _ = assessment
    diagnostics: list[Diagnostic] = []
    if job.state.promised_steps > job.max_steps:
        diagnostics.append(NextPassTooLong(job.state.promised_steps))
    if not (judged & job.request.wanted).any():
        return [*diagnostics, UnreachedRange(job.model.levels.name(np.array([best_level])))]
    if (imprecise := judged & (se > job.tol) & np.isfinite(se)).any():
        diagnostics.append(ImpreciseLevels(name(imprecise), se[imprecise].max()))
    if (disputed := judged & np.isinf(se)).any():
        diagnostics.append(PopulationsDisagree(name(disputed), spread[disputed].max()))
    elif open_edges.any():
        diagnostics.append(OpenEdge(name(open_edges)))
    if (unreached := proven & (log_probability == -np.inf)).any():
        diagnostics.append(UnreachedLevels(name(unreached)))
    return diagnostics
