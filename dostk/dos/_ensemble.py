"""The networks that a fit has counted, as something to draw from."""

from abc import ABC, abstractmethod
from contextlib import suppress
from typing import Any

import numpy as np

from dostk._density.binning import Binning
from dostk._density.density_of_states import DensityOfStates
from dostk._density.levels import Levels
from dostk._runtime.parallel import Threads
from dostk._simd.arrays import Array
from dostk._simd.streams import RandomState, drawing_generator
from dostk._validation.checks import check_int, check_limit, check_real, name_runs
from dostk._validation.warning import warn
from dostk.dos._counting import CountedLevels
from dostk.exceptions import NotConvergedWarning
from dostk.networks._engines import Data, enumeration_of, model_of
from dostk.networks._enumeration import MAX_PARTS
from dostk.sampling._catalogue import drawer
from dostk.sampling._drawing import Budget, Fit, OutOfBudgetError
from dostk.sampling._model import Model

MAX_DRAWN_WEIGHTS = 10**9
# A level with a larger error had few round trips in the fit, and may get none in a draw.
LARGEST_ERROR = 0.2

# Indices into the curve, packed weights, and groups. Networks of different groups are independent.
Draws = tuple[Array, Array, Array]


class Ensemble(ABC):
    def __init__(
        self,
        data: Data,
        curve: DensityOfStates,
        levels: CountedLevels | None,
        random_state: RandomState,
    ) -> None:
        self.data, self.architecture, self.curve = data, data.architecture, curve
        self.found, self.random_state = np.isfinite(curve.entropy), random_state
        self.binning = levels.binning if levels else Binning(Levels.integers(data.n_train))

    def draw(self, energy: float, n: int, random_state: RandomState, budget: Budget) -> Array:
        """Return ``n`` independent networks of one level or bin, of shape (n, n_weights)."""
        n_drawn = check_int("n", n) * self.architecture.n_weights
        check_limit("weights to draw", n_drawn, MAX_DRAWN_WEIGHTS)
        rng = drawing_generator(random_state, self.random_state, "networks")
        return self._from_one(self._index(energy), int(n), rng, budget)

    def draw_from_each(
        self, n: int, energies: Any, random_state: RandomState, budget: Budget
    ) -> Draws:
        """Return about ``n`` networks of each of these levels or bins, or of all found."""
        if not self.found.any():
            raise ValueError("The fit found no network in its energy_range.")
        chosen = self.found
        if energies is not None:
            indices = [self._index(energy) for energy in np.ravel(energies).tolist()]
            chosen = np.isin(np.arange(len(chosen)), indices)
            if not indices:
                raise ValueError("energies must be None or hold at least one level.")
        packed = self.architecture.pack(np.zeros((1, self.architecture.n_weights), np.int32))
        n_bytes = n * int(chosen.sum()) * packed.nbytes
        check_limit("bytes of weights to draw", n_bytes, MAX_DRAWN_WEIGHTS, "Lower n_networks.")
        rng = drawing_generator(random_state, self.random_state, "networks")
        measured = chosen & ~(self.curve.entropy_se > LARGEST_ERROR)
        if energies is not None or not measured.any() or np.array_equal(measured, chosen):
            return self._from_each(n, chosen, rng, budget)
        with suppress(OutOfBudgetError):
            return self._from_each(n, chosen, rng, budget.first_try())
        warn(
            NotConvergedWarning,
            f"The fit measured the levels {self._name(chosen & ~measured)} poorly, so they are "
            "left as NaN. To try them, name them in energies and raise max_steps.",
        )
        return self._from_each(n, measured, rng, budget)

    def _index(self, energy: Any) -> int:
        if self.curve.quantity == "errors":
            index, what = check_int("energy", energy, 0, len(self.found) - 1), f"{energy} errors"
        else:
            (index,) = self.binning.bin_of(np.array([check_real("energy", energy)]))
            what = f"the energy {energy:g}"
        if index < 0 or not self.found[index]:
            raise ValueError(
                f"The fit found no network with {what}. Its levels are: "
                f"{self._name(self.found) or 'none'}."
            )
        return index

    def _name(self, marked: Array) -> str:
        names = None if self.curve.quantity == "errors" else self.curve.energies
        return name_runs(np.flatnonzero(marked), names=names)

    @abstractmethod
    def _from_one(self, index: int, n: int, rng: np.random.Generator, budget: Budget) -> Array: ...

    @abstractmethod
    def _from_each(
        self, n: int, chosen: Array, rng: np.random.Generator, budget: Budget
    ) -> Draws: ...


class SampledEnsemble(Ensemble):
    def __init__(
        self,
        data: Data,
        curve: DensityOfStates,
        levels: CountedLevels | None,
        fit: Fit,
    ) -> None:
        super().__init__(data, curve, levels, fit.settings.random_state)
        self.fit = fit
        self.bins = self.binning.bin_of(self.binning.levels.middles)
        log_probability = curve.entropy if levels is None else np.asarray(levels.log_probability)
        self.wanted = np.isfinite(log_probability) & (self.bins >= 0) & self.found[self.bins]
        totals = np.full(len(self.found), -np.inf)
        np.logaddexp.at(totals, self.bins[self.wanted], log_probability[self.wanted])
        # The fraction that each of the sampler's levels has of its bin.
        self.quotas = np.zeros(len(self.bins))
        self.quotas[self.wanted] = np.exp(
            log_probability[self.wanted] - totals[self.bins[self.wanted]]
        )

    def _model(self) -> Model:
        return model_of(self.data.training_part(), self.binning.levels)

    def _from_one(self, index: int, n: int, rng: np.random.Generator, budget: Budget) -> Array:
        wanted = self.wanted & (self.bins == index)
        with drawer(self._model(), wanted, self.fit, budget, rng, exact=True) as walkers:
            return walkers.from_wanted(n)

    def _from_each(self, n: int, chosen: Array, rng: np.random.Generator, budget: Budget) -> Draws:
        wanted = self.wanted & chosen[self.bins]
        with drawer(self._model(), wanted, self.fit, budget, rng, exact=False) as walkers:
            levels, packed, groups, whole = walkers.from_each(
                n, self.quotas, self.architecture.pack
            )
        if not whole:
            warn(
                NotConvergedWarning,
                f"The budget ended after about {len(levels) / chosen.sum():.0f} of {n} networks "
                "per level. Raise max_steps or max_time.",
            )
        return self.bins[levels], packed, groups


class EnumeratedEnsemble(Ensemble):
    def __init__(
        self,
        data: Data,
        curve: DensityOfStates,
        levels: CountedLevels | None,
        random_state: RandomState,
        counts_by_part: Array,
        n_jobs: int | None,
    ) -> None:
        super().__init__(data, curve, levels, random_state)
        self.counts_by_part, self.n_jobs = counts_by_part, n_jobs

    def _from_levels(self, levels: Array, rng: np.random.Generator) -> Array:
        with Threads(self.n_jobs, MAX_PARTS) as threads:
            enumeration = enumeration_of(self.data, self.binning)
            return enumeration.draw(self.counts_by_part, levels, rng, threads)

    def _from_one(self, index: int, n: int, rng: np.random.Generator, budget: Budget) -> Array:
        return self._from_levels(np.full(n, index), rng)

    def _from_each(self, n: int, chosen: Array, rng: np.random.Generator, budget: Budget) -> Draws:
        levels = np.repeat(np.flatnonzero(chosen), n)
        packed = self.architecture.pack(self._from_levels(levels, rng))
        return levels, packed, np.arange(len(levels)) % n
