"""Annealing of a real loss, down to the ``coldest`` beta of its path.

A record at beta with the log weight w gives exp(w + beta * E) as an importance weight for the
prior. As in ``tally.py``, each energy takes these from every temperature in proportion to the
visits that it should get there. The records themselves are kept, since there are no levels yet.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from scipy.special import logsumexp

from dostk._density.diagnostics import Diagnostic
from dostk._density.hysteresis import Loop, Rough
from dostk._density.measurement import N_BEST_STATES
from dostk._density.thermodynamics import Spectrum
from dostk._density.volumes import Sample, learning_coefficient, lines_of, spectrum_of
from dostk._io.schema import stored
from dostk._runtime.parallel import Workers
from dostk._simd.arrays import Array
from dostk.sampling._annealing.lengthening import Annealing, AnnealingState
from dostk.sampling._annealing.passes import Leg
from dostk.sampling._annealing.path import Path
from dostk.sampling._annealing.reservoir import Reservoir
from dostk.sampling._annealing.tally import Weighed
from dostk.sampling._settings import Settings
from dostk.sampling._tolerance import Errors

MOST_RECORDS = 2**18  # of a pass; a longer one skips rungs
# Rungs are weighed together in so many blocks, and their total is interpolated between knots.
N_BLOCKS, N_KNOTS = 1000, 1500
# The states that stand for the coldest beta are from this fraction of it on.
NEARLY_COLDEST = 0.8
# For up to this work, some 20 s, a run goes on until the learning coefficient's relative error is
# this times tol. A small one is otherwise far rougher than ln Z.
POLISHING_WORK, SLOPE_PER_TOL = 7 * 10**11, 0.015


@stored("AnnealedLosses", "table n_rows n_rungs earlier best rough")
@dataclass(eq=False)
class LossFindings:
    """A row of the table is a rung: beta, its worth, each chain's loss, and each log weight."""

    table: Array
    n_rows: int = 0
    n_rungs: int = 0
    earlier: list[tuple[Array, float]] = field(
        default_factory=list
    )  # pooled passes: (table, fraction)
    best: Reservoir | None = None  # a Reservoir of the coldest states
    rough: list[Rough] | None = None  # as in lengthening.py

    def add(self, stage: Weighed, every: int) -> None:
        columns = stage.betas, np.full(len(stage.betas), min(stage.worth * every, 1))
        rows = np.column_stack([*columns, stage.levels, stage.record.log_weights])
        rows, self.n_rungs = rows[-self.n_rungs % every :: every], self.n_rungs + len(rows)
        if (needed := self.n_rows + len(rows)) > len(self.table):
            self.table = np.resize(self.table, (2 * needed, rows.shape[1]))
        self.table[self.n_rows : needed], self.n_rows = rows, needed

    def absorb(self, earlier: Self, fraction: float) -> None:
        self.earlier = [(table, part * fraction) for table, part in earlier.tables()]

    def tables(self) -> list[tuple[Array, float]]:
        own = self.table[: self.n_rows], 1 - sum(fraction for _, fraction in self.earlier)
        return [*self.earlier, own]


def weigh(tables: list[tuple[Array, float]], draws: Array, n_populations: int) -> Sample:
    """Return the records of pooled passes, each pass with the plain ``draws`` at beta = 0."""
    parts = []
    for table, fraction in tables:
        energies, populations, log_weights, rarity = _weigh_pass(table, draws, n_populations)
        parts.append((energies, populations, log_weights + np.log(fraction)))
    energies, populations, log_weights = map(np.concatenate, zip(*parts, strict=True))
    return Sample(energies, populations, log_weights, rarity(energies))


def _weigh_pass(
    table: Array, draws: Array, n_populations: int
) -> tuple[Array, Array, Array, Callable[[Array], Array]]:
    n_chains = (table.shape[1] - 2) // 2
    # Each block has a beta, the log of its independent records over its Z, and its records.
    slopes, log_sizes = [0.0], [np.log(len(draws) / n_populations)]
    energies, log_weights = [draws], [np.zeros(len(draws))]
    for block in np.array_split(table, min(len(table), N_BLOCKS)) if len(table) else []:
        slope, worth, losses = block[:, 0].mean(), block[:, 1].mean(), block[:, 2 : 2 + n_chains]
        own = (block[:, 2 + n_chains :] + (block[:, :1] - slope) * losses).ravel()
        log_partition = own.max() + np.log(np.exp(own - own.max()).mean())
        slopes.append(slope)
        log_sizes.append(np.log(worth * own.size / n_populations) - log_partition)
        energies.append(losses.ravel())
        log_weights.append(own - log_partition + np.log(worth))
    of_chains = np.tile(np.arange(n_chains) * n_populations // max(n_chains, 1), len(table))
    populations, every = (
        np.r_[np.arange(len(draws)) % n_populations, of_chains],
        np.hstack(energies),
    )

    knots = np.unique(np.sort(every)[np.linspace(0, len(every) - 1, N_KNOTS).astype(int)])
    totals = logsumexp(log_sizes - np.outer(knots, slopes), axis=1)

    def log_rarity(values: Array) -> Array:
        return np.interp(values, knots, totals)

    return every, populations, np.hstack(log_weights) - log_rarity(every), log_rarity


class LossAnnealing(Annealing[LossFindings]):
    """The path's levels are the loss over ``unit``, and its betas are the user's times that."""

    def __init__(
        self,
        path: Path,
        unit: float,
        draws: Array,
        errors_of: Callable[[Spectrum], Errors],
        state: AnnealingState[LossFindings] | int,
        workers: Workers,
        settings: Settings,
    ) -> None:
        """``draws`` are losses of the prior, and ``errors_of`` gives those that must be small."""
        self.unit, self.draws, self.errors_of = unit, draws, errors_of
        super().__init__([path], state, workers, settings)

    def spectrum(self, findings: LossFindings) -> tuple[Spectrum, float]:
        """Return the lines in the user's units, and the spread of the populations."""
        whole = self.state.current.whole or findings is self.state.finished
        coldest = (
            self.path.coldest if whole else findings.table[: findings.n_rows, 0].max(initial=0)
        )
        sample, reach = self._sample(findings), coldest / self.unit
        return spectrum_of(sample, self.n_populations, reach, findings.rough)

    def _sample(self, findings: LossFindings) -> Sample:
        sample = weigh(findings.tables(), self.draws / self.unit, self.n_populations)
        return sample._replace(energies=sample.energies * self.unit)

    def _estimate(self, findings: LossFindings) -> tuple[str, float, float]:
        spectrum = self.spectrum(findings)[0]
        coldest = spectrum.thermodynamics(np.array(spectrum.reach[1]))
        return "ln Z", coldest.log_partition, coldest.log_partition_se

    def _rough(self, loop: Loop) -> Rough:
        energies, _, _, entropy, _ = lines_of(self._sample(self.state.running), self.n_populations)
        return Rough(replace(loop, betas=loop.betas / self.unit), energies, entropy)

    def _legs(self) -> list[Leg]:
        return [Leg(1, -np.inf)]

    def _blank(self, pooled_with: LossFindings | None = None) -> LossFindings:
        return LossFindings(np.zeros((0, 2 + 2 * self.n_populations * self.path.population_size)))

    def _collect(self, stage: Weighed, counts: bool) -> None:
        if not counts:
            return
        findings, current = self.state.running, self.state.current
        n_rungs = len(current.planned[0]) * current.length
        findings.add(stage, n_rungs * stage.levels.shape[1] // MOST_RECORDS + 1)
        if stage.states is not None:
            states = stage.states(np.arange(stage.levels.shape[1]))
            if findings.best is None or stage.slope < NEARLY_COLDEST * self.path.coldest:
                findings.best = Reservoir.filled_with(states[0], N_BEST_STATES)
            rng = np.random.default_rng([current.seed, findings.n_rungs])
            findings.best.offer(states, stage.weights[-1], np.arange(len(states)), rng)

    def _judge(self, findings: LossFindings) -> tuple[float, Errors]:
        spectrum, spread = self.spectrum(findings)
        errors, slope = self.errors_of(spectrum), learning_coefficient(spectrum, spectrum.reach[1])
        quick = self.n_steps * self.path.step_cost < POLISHING_WORK
        if slope.levelled_off and quick and not self.tolerance.rtol:
            of_slope = slope.se / (abs(slope.value) + 1) / SLOPE_PER_TOL
            errors = Errors(np.r_[errors.se, of_slope], np.r_[errors.log_probability, 0])
        return spread, errors

    def reasons_to_stop(self, wanted: Array | None = None) -> list[Diagnostic]:
        if self.state.n_passes > 1:
            errors = self.errors_of(self.spectrum(self.findings)[0])
            if self.tolerance.excess(errors) <= 1:
                return []
        return super().reasons_to_stop()
