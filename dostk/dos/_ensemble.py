"""The networks that a fit has counted, as something to draw from."""

from abc import ABC, abstractmethod

import numpy as np

from dostk._runtime.parallel import Threads
from dostk._simd.arrays import Array
from dostk._simd.streams import RandomState, drawing_generator
from dostk._validation.checks import check_int, check_limit, check_real, name_runs
from dostk.dos._counting import CountedLevels
from dostk.dos._input import Data
from dostk.networks._enumeration import MAX_PARTS, Enumeration
from dostk.networks._general.enumeration import GeneralEnumeration
from dostk.networks._general.model import GeneralModel
from dostk.networks._sign.data import SignData
from dostk.networks._sign.enumeration import SignEnumeration
from dostk.networks._sign.model import SignModel
from dostk.sampling._binning import Binning
from dostk.sampling._draws import equilibrium
from dostk.sampling._levels import Levels
from dostk.sampling._model import Model
from dostk.sampling._result import DensityOfStates
from dostk.sampling._run import Settings

MAX_DRAWN_WEIGHTS = 10**9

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

    def draw(self, energy: float, n: int, random_state: RandomState) -> Array:
        """Return ``n`` independent networks of one level or bin, of shape (n, n_weights)."""
        if self.curve.quantity == "errors":
            index = check_int("energy", energy, 0, len(self.found) - 1)
            what, names = f"{energy} errors", None
        else:
            (index,) = self.binning.bin_of(np.array([check_real("energy", energy)]))
            what, names = f"the energy {energy:g}", self.curve.energies
        n_drawn = check_int("n", n) * self.architecture.n_weights
        check_limit("weights to draw", n_drawn, MAX_DRAWN_WEIGHTS)
        if index < 0 or not self.found[index]:
            raise ValueError(
                f"The fit found no network with {what}. Its levels are: "
                f"{name_runs(np.flatnonzero(self.found), names=names) or 'none'}."
            )
        rng = drawing_generator(random_state, self.random_state, "networks")
        return self._from_one(index, int(n), rng)

    def draw_from_each(self, n: int, random_state: RandomState) -> Draws:
        """Return about ``n`` networks of every level or bin found."""
        if not self.found.any():
            raise ValueError("The fit found no network in its energy_range.")
        packed = self.architecture.pack(np.zeros((1, self.architecture.n_weights), np.int32))
        n_bytes = n * int(self.found.sum()) * packed.nbytes
        check_limit("bytes of weights to draw", n_bytes, MAX_DRAWN_WEIGHTS, "Lower n_networks.")
        return self._from_each(n, drawing_generator(random_state, self.random_state, "networks"))

    @abstractmethod
    def _from_one(self, index: int, n: int, rng: np.random.Generator) -> Array: ...

    @abstractmethod
    def _from_each(self, n: int, rng: np.random.Generator) -> Draws: ...


class SampledEnsemble(Ensemble):
    def __init__(
        self,
        data: Data,
        curve: DensityOfStates,
        levels: CountedLevels | None,
        settings: Settings,
        n_steps: int,
    ) -> None:
        super().__init__(data, curve, levels, settings.random_state)
        self.settings, self.n_steps, self.levels = settings, n_steps, levels
        self.bins = self.binning.bin_of(self.binning.levels.middles)
        log_share = curve.entropy if levels is None else np.asarray(levels.log_share)
        self.wanted = np.isfinite(log_share) & (self.bins >= 0) & self.found[self.bins]
        totals = np.full(len(self.found), -np.inf)
        np.logaddexp.at(totals, self.bins[self.wanted], log_share[self.wanted])
        # The share that each of the sampler's levels has of its bin.
        self.quotas = np.zeros(len(self.bins))
        self.quotas[self.wanted] = np.exp(log_share[self.wanted] - totals[self.bins[self.wanted]])

    def _model(self) -> Model:
        data = self.data.training_part()
        if isinstance(data, SignData):
            return SignModel(data)
        model = GeneralModel(data).on(self.binning.levels, np.zeros(0))
        model.deepest = self.levels.rarest if self.levels else None
        return model

    def _from_one(self, index: int, n: int, rng: np.random.Generator) -> Array:
        wanted = self.wanted & (self.bins == index)
        with equilibrium(self._model(), wanted, self.settings, self.n_steps, rng) as walkers:
            return walkers.from_wanted(n)

    def _from_each(self, n: int, rng: np.random.Generator) -> Draws:
        with equilibrium(self._model(), self.wanted, self.settings, self.n_steps, rng) as walkers:
            levels, packed, groups = walkers.from_each(n, self.quotas, self.architecture.pack)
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

    def _from_one(self, index: int, n: int, rng: np.random.Generator) -> Array:
        return self._from_levels(np.full(n, index), rng)

    def _from_each(self, n: int, rng: np.random.Generator) -> Draws:
        levels = np.repeat(np.flatnonzero(self.found), n)
        packed = self.architecture.pack(self._from_levels(levels, rng))
        return levels, packed, np.arange(len(levels)) % n


def enumeration_of(data: Data, binning: Binning | None) -> Enumeration:
    if isinstance(data, SignData):
        return SignEnumeration(SignModel(data))
    return GeneralEnumeration(data, binning)
