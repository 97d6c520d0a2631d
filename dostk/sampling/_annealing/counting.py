"""Annealing that counts the states on each of a space's levels."""

import copy
import math

import numpy as np
from scipy.special import softmax

from dostk._density.diagnostics import (
    Diagnostic,
    ImpreciseLevels,
    OpenEdge,
    PopulationsDisagree,
    UnreachedLevels,
    UnreachedRange,
)
from dostk._density.hysteresis import Loop, Rough
from dostk._density.log_arrays import log_sum
from dostk._density.measurement import N_BEST_STATES, Measurement
from dostk._density.populations import MOST_SPREAD
from dostk._density.state_sample import StateSample
from dostk._runtime.parallel import Workers
from dostk._simd.arrays import Array
from dostk.sampling._annealing.findings import Assessment, Findings, Goal, assess, curve_of
from dostk.sampling._annealing.lengthening import Annealing, AnnealingState
from dostk.sampling._annealing.passes import Leg
from dostk.sampling._annealing.path import Path
from dostk.sampling._annealing.populations import capped_logs
from dostk.sampling._annealing.tally import Tally, Weighed
from dostk.sampling._schedule import rank_levels
from dostk.sampling._settings import Settings
from dostk.sampling._tolerance import Errors

# The next path takes over if a rounded energy miscounts this fraction of the records, or if
# segments of this many sweeps lead to no solution.
MOST_MISCOUNTED, SWEEPS_TO_GIVE_UP = 0.01, 20


class LevelAnnealing(Annealing[Findings]):
    """The last of its paths must always work."""

    def __init__(
        self,
        goal: Goal,
        paths: list[Path],
        state: AnnealingState[Findings] | int,
        workers: Workers,
        settings: Settings,
    ) -> None:
        self.goal, self.space, self.symmetric = goal, goal.space, goal.space.symmetric
        self.ranks = rank_levels(goal.wanted)
        self.folded_ranks = (
            np.minimum(self.ranks, self.ranks[::-1]) if self.symmetric else self.ranks
        )
        self._given_levels = goal.space.levels_of(goal.known)
        super().__init__(paths, state, workers, settings)

    def known(self) -> tuple[Array, Array]:
        """Return the states that were given or have stood out, and their levels."""
        given, levels = self.goal.known, self._given_levels
        if (met := self.state.outliers.states) is None:
            return given, levels
        met = met.astype(given.dtype)
        return np.concatenate([given, met]), np.r_[levels, self.space.levels_of(met)]

    def assess(self, findings: Findings) -> Assessment:
        return assess(findings, self.goal, self.known()[1], not self.path.solutions_only)

    def has_outgrown(self) -> bool:
        parts = self.state.running.tally.parts
        levels = self.space.levels
        if parts is None or not self.state.n_steps:
            return False
        return levels.lie_outside(self._given_levels) or levels.are_outgrown(
            parts[..., 2:], parts[..., :2]
        )

    def _legs(self) -> list[Leg]:
        wanted = self.goal.wanted | self.goal.wanted[::-1] * self.symmetric
        return Leg.toward(wanted, self.goal.floors, self.symmetric or self.path.solutions_only)

    def _blank(self, pooled_with: Findings | None = None) -> Findings:
        tally = Tally.blank(self.space.levels, self.n_populations)
        if (observer := self.goal.observer) is not None:
            tally.observed = observer.blank(self.space.levels, self.n_populations)
            tally.sample = observer.blank_sample(self.space.n_sites)
        if pooled_with is None:
            return Findings(tally)
        tally.sample = copy.deepcopy(pooled_with.tally.sample)
        return Findings(tally, copy.deepcopy(pooled_with.best), pooled_with.rank)

    def _collect(self, stage: Weighed, counts: bool) -> None:
        state = self.state
        if counts:
            state.running.add(stage, self.space.levels, self.folded_ranks, state.current.seed)
            if self.goal.observer is not None:
                state.running.tally.observe(stage, self.goal.observer)
        state.outliers.add(stage.record.trace)

    def _judge(self, findings: Findings) -> tuple[float, Errors]:
        assessment = self.assess(findings)
        return assessment.spread, assessment.errors

    def _estimate(self, findings: Findings) -> tuple[str, float, float]:
        result, _, judged, *_ = self.assess(findings)
        level = np.argmax(judged & (result.log_probability > -np.inf), keepdims=True)
        name = f"ln P({self.space.levels.name(level)})"
        return name, result.log_probability[level].item(), result.se[level].item()

    def _rough(self, loop: Loop) -> Rough | None:
        estimates = self.state.running.tally.log_estimates(self.symmetric)
        if estimates.max() == -np.inf:
            return None
        if self.path.solutions_only:
            # They are a part of the last Z, which the tally has measured with capped weights.
            counted, weighed = estimates[0], capped_logs(loop.cooled[-1])
            parts = len(counted) * (softmax(counted) - softmax(weighed))
            parts += log_sum(counted) - log_sum(weighed)
            loop = Loop(np.ones(1), loop.cooled[-1:] + parts, loop.heated[-1:] + parts)
        elif self.symmetric:
            loop = loop.mirrored(len(estimates) - 1)
        return Rough(loop, *curve_of(estimates))

    def _successor(self, spread: float) -> Path | None:
        path, tally, last = self.path, self.state.running.tally, self.state.current
        later = self.paths[self.paths.index(path) + 1 :]
        sweeps = last.length / path.rungs_per_sweep  # of a segment
        if path.solutions_only and not tally.visits.any() and sweeps >= SWEEPS_TO_GIVE_UP:
            return next(each for each in later if not each.solutions_only)
        variance = spread**2 * (MOST_SPREAD < spread < math.inf)
        stuck = self.state.n_passes > 1 and variance * sweeps * len(last.seen[0]) > path.patience
        return later[0] if stuck or tally.n_miscounted > MOST_MISCOUNTED * tally.n_records else None


def measure(job: LevelAnnealing, resumed_from: int) -> Measurement:
    """Hand over what a job has found when it stops."""
    diagnostics = job.reasons_to_stop(job.goal.wanted)
    space, state, floors = job.space, job.state, job.goal.floors
    findings = state.running if job.has_outgrown() else job.findings
    assessment = job.assess(findings)
    result, proven = assessment.consensus, assessment.proven
    best, extremes = _best_states(job, findings)
    best_level = space.levels_of(best[:1])[0]

    # A level that only a known state shows holds at least that state.
    log_probability, found = result.log_probability.copy(), result.log_probability > -np.inf
    unreached = (proven | (np.arange(len(found)) == best_level)) & ~found
    log_probability[unreached] = max(floors.rarest(space.log_volume), -np.finfo(np.float32).max)
    occupied = found | unreached
    too_low = occupied & np.isinf(result.se)
    if space.log_volume:
        np.maximum(log_probability, -space.log_volume, out=log_probability, where=too_low)
    if diagnostics:
        diagnostics += _diagnose(job, assessment, best_level)

    n_seen = occupied.astype(np.int64)
    n_seen[best_level] = len({row.tobytes() for row in best})
    visits, parts = findings.tally.visits.sum(axis=1), findings.tally.parts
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
        lagging=job.is_rough,
        parts=parts,
        observed=findings.tally.observed,
        sample=findings.tally.sample and StateSample.joined([findings.tally.sample], 0),
        n_seen=n_seen,
        extremes=extremes,
        strays=space.levels.strays(parts) if parts is not None and job.has_outgrown() else None,
        memory=job.ladder(log_probability, visits / max(findings.tally.n_records, 1)),
    )


def _best_states(job: LevelAnnealing, findings: Findings) -> tuple[Array, Array]:
    """Return states of the best-ranked level that was met, and the most extreme states."""
    space, (states, levels) = job.space, job.known()
    ranks = job.folded_ranks[levels]
    best = np.repeat(states[None, ranks.argmin()], N_BEST_STATES, axis=0)
    if findings.best is not None and findings.rank <= ranks.min():
        best = findings.best.states.astype(states.dtype)
    if job.symmetric:
        mirrored = job.ranks[space.levels_of(best)] > min(findings.rank, ranks.min())
        best[mirrored] = space.mirror(best[mirrored])
    return best, states


def _diagnose(job: LevelAnnealing, assessment: Assessment, best_level: int) -> list[Diagnostic]:
    def name(marks: Array) -> str:
        return job.space.levels.name(np.flatnonzero(marks))

    (log_probability, se, spread, _), proven, judged, open_edges, *_ = assessment
    diagnostics: list[Diagnostic] = []
    if not (judged & job.goal.wanted).any():
        return [UnreachedRange(job.space.levels.name(np.array([best_level])))]
    if (
        imprecise := judged & (se > job.tolerance.allowed(log_probability)) & np.isfinite(se)
    ).any():
        diagnostics.append(ImpreciseLevels(name(imprecise), se[imprecise].max()))
    if (disputed := judged & np.isinf(se)).any():
        diagnostics.append(PopulationsDisagree(name(disputed), spread[disputed].max()))
    elif open_edges.any():
        diagnostics.append(OpenEdge(name(open_edges)))
    if (unreached := proven & (log_probability == -np.inf)).any():
        diagnostics.append(UnreachedLevels(name(unreached)))
    return diagnostics
