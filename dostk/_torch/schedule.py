"""A fit of a torch module from end to end: plain draws and then, if need be, annealing."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np
import torch

from dostk._density.assembly import THIN_ERROR, Census, density_of
from dostk._density.binning import Binning, Range, binning_of_lines
from dostk._density.density_of_states import DensityOfStates
from dostk._density.diagnostics import (
    Diagnostic,
    ImpreciseLevels,
    LossesBeyondReach,
    LostDigits,
    MissedWell,
    PopulationsDisagree,
    StillWarm,
)
from dostk._density.measurement import N_BEST_STATES, Measurement
from dostk._density.thermodynamics import Spectrum
from dostk._density.verdict import has_converged, passes
from dostk._density.volumes import spectrum_of
from dostk._runtime.parallel import Threads, Workers, count_jobs
from dostk._runtime.running import fingerprint
from dostk._simd.arrays import Array
from dostk._simd.streams import make_generator, resample
from dostk._torch import guessing, wells
from dostk._torch.guessing import Aim, Guessing
from dostk._torch.paths import LossPath, error_paths, margin_units
from dostk._torch.problem import Problem
from dostk._torch.reading import Reading
from dostk._torch.records import Draws
from dostk._torch.targets import FORBIDDEN
from dostk.sampling._annealing.counting import LevelAnnealing, measure
from dostk.sampling._annealing.findings import Findings, Goal
from dostk.sampling._annealing.lengthening import AnnealingState, Ladder
from dostk.sampling._annealing.losses import LossAnnealing, weigh
from dostk.sampling._annealing.path import Path, Trace
from dostk.sampling._annealing.populations import Record
from dostk.sampling._annealing.tally import Weighed
from dostk.sampling._budget import Resumable
from dostk.sampling._settings import AUTO_WORK, Settings
from dostk.sampling._tolerance import Errors, Tolerance

# The draws that annealing starts from: as many as go through this many numbers, within limits.
PILOT_NUMBERS, PILOT_DRAWS = 2 * 10**8, (256, 4096)
AUTO_BUDGETS = 6  # of the other samplers, which makes about an hour of one core
N_JUDGED_BETAS = 12
STAND_IN_UNITS = 30  # by which what stands for an infinite loss lies above the usual ones
MOST_BLUR = 0.2  # of beta times the loss by rounding, in nats

A = TypeVar("A", bound=Resumable)


class Outcome(NamedTuple):
    dos: DensityOfStates
    spectrum: Spectrum
    voters: Array
    ladder: Ladder | None
    units: Array
    n_steps: int
    resumed_from: int
    converged: bool


class Fitting:
    def __init__(self, reading: Reading, settings: Settings) -> None:
        self.problem, _, self.size, self.most_threads, _ = self.reading = reading
        self.settings, self.budget = settings, settings.budget
        self.n_populations = settings.n_populations
        rng = make_generator(settings.random_state, "module")
        self.draw_seed, self.seed = rng.integers(2**62, size=2).tolist()
        n_draws = np.clip(PILOT_NUMBERS // self.size, *PILOT_DRAWS)
        self.n_pilot = int(-(-n_draws // self.problem.batch) * self.problem.batch)

    def _key(self, *more: object) -> str:
        shape = self.problem.batch, self.n_populations, self.settings.random_state
        return fingerprint(*self.reading.key(), *shape, *more)

    def _n_jobs(self) -> int | None:
        fits = count_jobs(self.budget.n_jobs) <= self.most_threads
        return self.budget.n_jobs if fits else self.most_threads

    def _guess(self, aim: Aim, first: int, *shape: object) -> tuple[Guessing, int]:
        budget, fresh = self.budget, Draws(self.draw_seed, np.zeros(0), np.zeros(0))
        with Threads(self._n_jobs(), self.most_threads) as threads:

            def make_job(state: Draws) -> Guessing:
                return Guessing(self.problem, aim, state, threads, first, budget.max_steps)

            key = partial(self._key, "draws", *filter(None, budget.tolerance), *shape)
            return budget.resume(make_job, fresh, key)

    def _anneal(
        self, make_job: Callable[..., A], paths: list[Path], drawn: Guessing, *shape: object
    ) -> tuple[A, int]:
        budget, path = self.budget, paths[0]
        if budget.given_steps:
            budget = budget._replace(given_steps=budget.given_steps - drawn.n_steps)
        elif budget.deadline == math.inf:
            budget = budget._replace(auto_steps=AUTO_BUDGETS * (AUTO_WORK // path.step_cost))
        n_groups = self.n_populations * path.population_size // path.group_size
        with Workers(self._n_jobs(), n_groups, paths) as workers:
            make_job = partial(
                make_job, workers=workers, settings=self.settings._replace(budget=budget)
            )
            key = partial(self._key, "anneal", *shape, *budget.tolerance.key)
            return budget.resume(make_job, self.seed, key, workers.remote)

    def _goes_on(self, drawn: Guessing, missed: bool = False) -> bool:
        """Draws have ``missed`` a level if a descent has found one below theirs."""
        needed = drawn.gave_up or (missed and drawn.state.enough)
        return needed and drawn.n_steps < drawn.most and self.budget.seconds_left > 0

    def _stopped(self, drawn: Guessing, missed: bool = False) -> list[Diagnostic]:
        spent = self.budget.spent(drawn.n_steps, drawn.n_steps >= drawn.most)
        return [] if drawn.state.enough and not missed else [spent]

    def count_errors(self, energy_range: object, ends: Range, local: bool) -> Outcome:
        problem, binning = self.problem, Binning(self.problem.levels, trimmed=False)
        asked, n_levels = binning.wanted(ends), problem.levels.count
        given = None if energy_range is None else asked
        aim = guessing.aim_at_levels(n_levels, given, self.budget.tolerance)
        drawn, resumed = self._guess(aim, self.n_pilot if given is None else PILOT_DRAWS[0], given)
        pilot, units, n_drawn = drawn.state.energies[: self.n_pilot], np.zeros(0), 0
        wanted = guessing.down_from_bulk(pilot, n_levels) if given is None else given
        # The trained network at the centre of a basin proves its own level occupied.
        known = np.concatenate([drawn.state.best[:1], np.zeros_like(drawn.state.best[:local])])
        lowest, missed = drawn.state.energies.min(), False
        if lowest > np.flatnonzero(wanted)[0] or self._goes_on(drawn):
            units, has_ties = margin_units(problem)
            known = np.concatenate([known, wells.fewest_errors(problem, units, drawn.state.best)])
            levels = problem.levels_of(known)
            missed = bool(np.any(wanted[levels] & (levels < lowest)))
        if self._goes_on(drawn, missed):
            paths = error_paths(problem, self.size, self.n_populations, units, wanted)
            paths = paths[-1:] if has_ties else paths  # the hinge cannot see which way they go
            make_job = partial(_DrawnAnnealing, pilot, Goal(problem, wanted, known), paths)
            measurement, n_drawn = (
                measure(*self._anneal(make_job, paths, drawn, wanted)),
                drawn.n_steps,
            )
            resumed += measurement.resumed_from_step
        else:
            reasons = self._stopped(drawn, missed)
            measurement = guessing.count_levels(drawn, wanted, reasons, resumed)
        dos, spectrum = _errors_density(measurement, binning, asked, wanted, problem.n_sites)
        ranges = {"energy_range": energy_range}
        converged = has_converged(measurement, problem.levels, wanted[:, None], "network", ranges)
        ladder = measurement.memory if isinstance(measurement.memory, Ladder) else None
        kept = measurement.best_states, ladder, units
        return Outcome(dos, spectrum, *kept, measurement.n_steps + n_drawn, resumed, converged)

    def measure_loss(self, max_beta: float, ends: Range) -> Outcome:
        problem, n_populations = self.problem, self.n_populations
        drawn, resumed = self._guess(
            guessing.aim_at_beta(max_beta, self.budget.tolerance), self.n_pilot, max_beta
        )
        energies, n_steps, ladder = drawn.state.energies, drawn.n_steps, None
        if not len(allowed := (pilot := energies[: self.n_pilot])[pilot < FORBIDDEN]):
            raise ValueError(
                f"The loss is not finite for any of {len(pilot)} draws from the prior."
            )
        low, high = np.quantile(allowed, [0.16, 0.84])
        spread = (high - low) / 2 or allowed.std() or 1
        unit = 2.0 ** round(math.log2(spread))  # by which a loss can be divided exactly
        stand_in = unit * math.ceil(high / unit + STAND_IN_UNITS)
        energies = np.where(energies < FORBIDDEN, energies, stand_in)
        pilot, units = energies[: self.n_pilot], np.array([unit, stand_in])

        def binned(lines: Spectrum) -> DensityOfStates:
            return _loss_density(_without(lines, stand_in), ends, problem)

        best, diagnostics = None, self._stopped(drawn)
        if self._goes_on(drawn):
            path = LossPath(problem, self.size, n_populations, units)
            path.coldest = max_beta * unit
            make_job = partial(
                LossAnnealing, path, unit, pilot, lambda lines: _errors(binned(lines))
            )
            job, resumed_annealing = self._anneal(make_job, [path], drawn, max_beta)
            (spectrum, spread), best = job.spectrum(job.findings), job.findings.best
            resumed, n_steps = resumed + resumed_annealing, n_steps + job.n_steps
            ladder, diagnostics = job.ladder(np.zeros(1), np.zeros(1)), job.reasons_to_stop()
        else:
            sample = weigh([(np.zeros((0, 2)), 1.0)], energies, n_populations)
            reach = max_beta if drawn.state.enough else _reach_of_draws(energies, max_beta)
            spectrum, spread = spectrum_of(sample, n_populations, reach)
        voters = self._weighted_draws(drawn, max_beta) if best is None else best.states
        voters = voters[problem.energies(problem.tensor(voters)) < FORBIDDEN]
        spectrum, well = _without(spectrum, stand_in), None
        if np.isfinite(spectrum.se).any():
            well = wells.missed_well(problem, self.size, spectrum.reach[1], voters, self.seed)
        if well is not None:
            spectrum = replace(spectrum, se=np.full(len(spectrum.se), np.inf))
        dos = binned(spectrum)
        if well is not None:
            diagnostics.append(MissedWell(well))
        elif diagnostics or np.isinf(spectrum.se).any():
            diagnostics += _diagnose(
                dos, spectrum.reach[1], max_beta, spread, self.budget.tolerance
            )
        blur = spectrum.reach[1] * abs(spectrum.energies[0]) * torch.finfo(problem.dtype).eps
        diagnostics += [LostDigits(blur)] * bool(blur > MOST_BLUR)
        if np.isnan(dos.entropy).all():
            diagnostics.append(LossesBeyondReach(*np.asarray(dos.bin_edges)[[0, -1]]))
        kept = voters, ladder, units
        return Outcome(dos, spectrum, *kept, n_steps, resumed, passes(diagnostics))

    def _weighted_draws(self, drawn: Guessing, beta: float) -> Array:
        """Return states of the Gibbs distribution, by drawing their batches again."""
        energies, rng = drawn.state.energies, np.random.default_rng(self.seed)
        weights = np.exp(-beta * (energies - energies.min()))
        numbers, rows = divmod(
            resample(weights / weights.sum(), N_BEST_STATES, rng), self.problem.batch
        )
        parts = [drawn.batch(each)[rows[numbers == each]] for each in np.unique(numbers).tolist()]
        return torch.cat(parts).cpu().numpy()


class _DrawnAnnealing(LevelAnnealing):
    """Each pass also counts some plain draws, as records at beta = 0."""

    def __init__(
        self,
        draws: Array,
        goal: Goal,
        paths: list[Path],
        state: AnnealingState[Findings] | int,
        workers: Workers,
        settings: Settings,
    ) -> None:
        self.draws = draws.astype(np.int64)
        super().__init__(goal, paths, state, workers, settings)

    def _blank(self, pooled_with: Findings | None = None) -> Findings:
        findings, width = super()._blank(pooled_with), self.n_populations
        levels = self.draws[: len(self.draws) // width * width].reshape(-1, width)
        if levels.size and not self.path.solutions_only:
            record = Record(Trace(0 * levels, levels), np.zeros(levels.shape), None)
            findings.tally.add(
                Weighed.of(record, np.zeros(len(levels)), False, 1.0), self.space.levels
            )
        return findings


def _errors_density(
    measurement: Measurement, binning: Binning, asked: Array, wanted: Array, n_sites: int
) -> tuple[DensityOfStates, Spectrum]:
    """Above the ``wanted`` levels, those ``asked`` for are given as far as they have error bars."""
    # A level that only a known network shows has no lower bound in a continuum.
    known_only = measurement.log_probability <= -np.finfo(np.float32).max
    cells = np.where(known_only, -np.inf, measurement.log_probability)
    measurement = replace(
        measurement, log_probability=cells, measured=measurement.measured & ~known_only
    )
    log_probability, se = measurement.log_probability[:, 0], measurement.se_by_level
    found, above = log_probability > -np.inf, np.arange(len(wanted)) > np.flatnonzero(wanted)[-1]
    beyond = np.logical_or.accumulate(above & found & (se > THIN_ERROR))
    beyond |= above & ~np.logical_or.accumulate((found & ~beyond)[::-1])[::-1]
    census = Census.of(measurement, binning.levels, asked, 0.0)
    lines = Spectrum.of_levels(np.arange(len(se)), log_probability, se, measurement.deviations)
    spectrum = census.lines and replace(
        lines,
        se=np.where(beyond, 1.0, se)[found],
        thin=beyond[found],
        reach=(0.0 if beyond.any() else -np.inf, np.inf),
    )
    census = census._replace(wanted=asked & ~beyond, lines=spectrum)
    return density_of(census, binning, n_sites, 0.0, "errors"), spectrum or lines


def _without(lines: Spectrum, stand_in: float) -> Spectrum:
    """Leave out the states whose loss is infinite. The others keep their part of the prior."""
    ends = np.asarray(lines.ends)
    kept = ~np.any(ends == stand_in, axis=0)
    by_line = ("energies", "entropy", "se", "deviations", "variances")
    return replace(
        lines, **{name: getattr(lines, name)[kept] for name in by_line}, ends=ends[:, kept]
    )


def _loss_density(lines: Spectrum, ends: Range, problem: Problem) -> DensityOfStates:
    """The bins that lie outside ``ends`` are NaN."""
    binning = binning_of_lines(lines)
    edges, bins = np.asarray(binning.edges), binning.bin_of(lines.energies)
    wanted = ((edges[1:] >= ends[0]) & (edges[:-1] <= ends[1]))[bins]
    census = Census.plain(lines.energies, lines.entropy, lines.se)
    census = census._replace(wanted=wanted, deviations=lines.deviations, lines=lines, errs_low=True)
    return density_of(census, binning, problem.n_sites, 0.0, problem.task.loss)


def _judged(dos: DensityOfStates) -> Array:
    """Mark the bins of the range or, if all are wanted, those from the bulk down."""
    wanted = ~np.isnan(dos.entropy)
    return np.cumsum(dos.probability) - dos.probability < 0.5 if wanted.all() else wanted


def _errors(dos: DensityOfStates) -> Errors:
    """Return those of the judged bins, and of ln Z up to the coldest beta."""
    betas = dos._lines("tol").reach[1] * np.geomspace(1e-3, 1, N_JUDGED_BETAS)
    state, judged = dos.thermodynamics(betas), _judged(dos)
    se = np.r_[dos.entropy_se[judged], state.log_partition_se]
    return Errors(se, np.r_[dos.log_probability[judged], state.log_partition])


def _reach_of_draws(energies: Array, max_beta: float) -> float:
    """Return a beta at which the draws still have the weight of many."""
    for beta in max_beta * 0.5 ** np.arange(200):
        weights = np.exp(-beta * (energies - energies.min()))
        if weights.sum() ** 2 > guessing.LEAST_HITS_BESIDE_GAPS * (weights @ weights):
            return float(beta)
    return 0.0


def _diagnose(
    dos: DensityOfStates, reach: float, max_beta: float, spread: float, tolerance: Tolerance
) -> list[Diagnostic]:
    def name(marks: Array) -> str:
        edges = np.asarray(dos.bin_edges)
        return f"{edges[:-1][marks].min():.4g} to {edges[1:][marks].max():.4g}"

    se, judged = dos.entropy_se, _judged(dos)
    diagnostics: list[Diagnostic] = [StillWarm(reach)] if reach < 0.999 * max_beta else []
    if (
        imprecise := judged & (se > tolerance.allowed(dos.log_probability)) & np.isfinite(se)
    ).any():
        diagnostics.append(ImpreciseLevels(name(imprecise), se[imprecise].max()))
    if (disputed := np.isinf(se)).any():
        diagnostics.append(PopulationsDisagree(name(disputed), spread))
    return diagnostics
