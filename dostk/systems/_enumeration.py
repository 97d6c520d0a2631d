"""The exact density of a small system, by listing all its states."""

import math

import numpy as np
from scipy.special import softmax

from dostk._density.assembly import Census, density_of
from dostk._density.binning import Binning, Bins, Range
from dostk._density.diagnostics import EmptyRange
from dostk._density.log_arrays import log_sum
from dostk._density.thermodynamics import STEEPEST
from dostk._density.verdict import passes
from dostk._simd.arrays import Array
from dostk.sampling._budget import Budget
from dostk.sampling._enumeration import EnergyEnumeration
from dostk.sampling._ranges import lay_levels
from dostk.sampling._run import Outcome, Run
from dostk.sampling._settings import Settings
from dostk.systems._base_model import SystemModel

MAX_STATES = 2**28
LISTABLE_VOLUME = math.log(MAX_STATES) + 1e-9
CHUNK = 2**14
# A system that can be listed is sampled for some 15 s at least, in units of a step_cost.
LEAST_SAMPLING_WORK = 5 * 10**11
REFUTING_ERRORS = 5


class SystemEnumeration(EnergyEnumeration):
    """The first sites count up within a chunk, and the others from chunk to chunk."""

    def __init__(self, model: SystemModel, budget: Budget, binning: Binning | None = None) -> None:
        if model.log_volume > LISTABLE_VOLUME:
            raise ValueError(
                f"schedule='exact' lists up to 2^{MAX_STATES.bit_length() - 1} states, and this "
                f"system has {model.n_states}^{model.n_sites}. Use schedule='adaptive'."
            )
        self.model, self.budget = model, budget._replace(n_jobs=1) if model.holds_gil else budget
        self.n_low = min(int(math.log(CHUNK, model.n_states) + 1e-9), model.n_sites)
        self.first = self._numbered(np.arange(model.n_states**self.n_low), model.n_sites)
        self.n_chunks = model.n_states ** (model.n_sites - self.n_low)
        if binning is not None:
            self.use(binning)

    def _numbered(self, numbers: Array, n_sites: int) -> Array:
        radix = self.model.n_states
        digits = numbers[:, None] // radix ** np.arange(n_sites) % radix
        return self.model.encode(digits.astype(np.int8))

    def states(self, chunk: int, places: Array | None = None) -> Array:
        states = self.first.copy() if places is None else self.first.take(places, axis=0)
        states[:, self.n_low :] = self._numbered(np.array([chunk]), states.shape[1] - self.n_low)
        return states

    def energies(self, chunk: int) -> Array:
        return self.model.energy(self.states(chunk))

    def all_energies(self) -> Array:
        return np.concatenate(self.by_chunk(self.energies, "listing"))

    def draw_at(self, beta: float, n: int, rng: np.random.Generator) -> Array:
        """Return states with the Gibbs weight: first choose their chunks, and then among those."""
        beta = float(np.clip(beta, -STEEPEST, STEEPEST))
        totals = self.by_chunk(lambda chunk: log_sum(-beta * self.energies(chunk)), "drawing")
        counts = rng.multinomial(n, softmax(totals))
        drawn = []
        for chunk in np.flatnonzero(counts).tolist():
            chances = softmax(-beta * self.energies(chunk))
            drawn.append(self.states(chunk, rng.choice(len(chances), (counts[chunk],), p=chances)))
        return rng.permutation(np.concatenate(drawn))


def while_listing_is_slower(model: SystemModel, settings: Settings) -> Settings:
    """Return settings whose automatic budget ends once a list would have been quicker."""
    work = model.n_states**model.n_sites / model.listed_per_step * model.step_cost
    return settings._replace(auto_work=min(max(int(work), LEAST_SAMPLING_WORK), settings.auto_work))


def list_refutes(run: Run, model: SystemModel, budget: Budget) -> bool:
    """List the states, if that takes about as long as the run. Say if the run has fallen short."""
    measurement, levels = run.measurement, run.binning.levels
    unlimited = budget.given_steps is None and budget.deadline == math.inf
    if measurement.diagnostics and unlimited:
        return measurement.n_steps * model.listed_per_step * 2 >= model.n_states**model.n_sites
    if measurement.n_steps * model.listed_per_step < model.n_states**model.n_sites:
        return False
    listing = SystemEnumeration(model, budget._replace(deadline=math.inf))
    counts = np.sum(
        listing.by_chunk(
            lambda chunk: np.bincount(
                levels.index(listing.energies(chunk)), minlength=levels.count
            ),
            "checking",
        ),
        axis=0,
    )
    own = run.wanted_levels & (counts > 0)
    misses = np.abs(
        measurement.log_probability_by_level[own] + model.log_volume - np.log(counts[own])
    )
    # A level that was not found is off by inf. A run that was cut short may miss inner ones.
    wrong = ~(misses < REFUTING_ERRORS * measurement.se_by_level[own] + 1e-9)
    wrong[1:-1] &= not measurement.diagnostics
    return bool(wrong.any())


def enumerate_system(
    model: SystemModel, bins: Bins, ends: Range, budget: Budget, energy_range: object
) -> Outcome:
    """``energy_range`` is ``ends`` as the user wrote them."""
    enumeration = SystemEnumeration(model, budget)
    extremes, seen = enumeration.survey()
    for step in (model.grid_step(seen), None):
        enumeration.use(binning := lay_levels(model, seen, step, bins, ends))
        table, lines, observables = enumeration.count_with_lines(seen, model.observer)
        if binning.edges is not None or not table[:, -1].any():
            break  # or else some energies lie off the grid that the sample suggested
    counts, of_levels = table.sum(axis=0)[:-1], binning.bin_of(binning.levels.middles)
    wanted = np.isin(np.arange(len(counts)), of_levels[binning.wanted(ends)])
    census = Census.exact(binning, counts, lines)._replace(wanted=wanted)
    found = np.r_[wanted & (counts > 0), False][of_levels]
    span = (f"{each:g}" for each in model.energy(extremes))
    empty = EmptyRange("state", f"energy_range={energy_range}", next(span), next(span), False)
    return Outcome(
        dos=density_of(census, binning, model.n_sites, model.log_volume, "energy"),
        converged=passes([empty] * (energy_range is not None and not found.any())),
        binning=binning,
        found=found,
        states=extremes,
        memory=table,
        n_steps=model.n_states**model.n_sites,
        observables=observables,
    )
