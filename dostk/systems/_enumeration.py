"""The exact density of a small system, by listing all its states."""

import math

import numpy as np

from dostk._density.assembly import Census, density_of
from dostk._density.binning import Binning, Bins, Range
from dostk._density.diagnostics import EmptyRange
from dostk._density.verdict import passes
from dostk._simd.arrays import Array
from dostk.sampling._budget import Budget
from dostk.sampling._enumeration import EnergyEnumeration
from dostk.sampling._ranges import lay_levels
from dostk.sampling._run import Outcome
from dostk.systems._base_model import SystemModel

MAX_STATES = 2**28
CHUNK = 2**14


class SystemEnumeration(EnergyEnumeration):
    """The first sites count up within a chunk, and the others from chunk to chunk."""

    def __init__(self, model: SystemModel, budget: Budget, binning: Binning | None = None) -> None:
        if model.log_volume > math.log(MAX_STATES) + 1e-9:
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
