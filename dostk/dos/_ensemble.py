"""The networks that a fit has counted, as something to draw from."""

from abc import ABC, abstractmethod

import numpy as np

from dostk._runtime.parallel import Threads
from dostk._simd.arrays import Array
from dostk._simd.streams import RandomState, drawing_generator
from dostk._validation.checks import check_int, check_limit, name_runs
from dostk.networks._sign.data import SignData
from dostk.networks._sign.enumeration import MAX_PARTS, Enumeration
from dostk.networks._sign.model import SignModel
from dostk.sampling._draws import equilibrium
from dostk.sampling._result import DensityOfStates
from dostk.sampling._run import Settings

MAX_DRAWN_WEIGHTS = 10**9

# Levels, packed weights, and groups. Networks of different groups are independent.
Draws = tuple[Array, Array, Array]


class Ensemble(ABC):
    def __init__(self, data: SignData, curve: DensityOfStates, random_state: RandomState) -> None:
        self.data, self.network, self.curve = data, data.network, curve
        self.found, self.random_state = np.isfinite(curve.entropy), random_state

    def draw(self, energy: int, n: int, random_state: RandomState) -> Array:
        """Return ``n`` independent networks of one level, of shape (n, n_weights)."""
        energy, n = check_int("energy", energy, 0, len(self.found) - 1), check_int("n", n)
        check_limit("weights to draw", n * self.network.n_weights, MAX_DRAWN_WEIGHTS)
        if not self.found[energy]:
            raise ValueError(
                f"The fit found no network with {energy} errors. Its levels are: "
                f"{name_runs(np.flatnonzero(self.found)) or 'none'}."
            )
        rng = drawing_generator(random_state, self.random_state, "networks")
        return self._from_level(energy, n, rng)

    def draw_from_each(self, n: int, random_state: RandomState) -> Draws:
        """Return about ``n`` networks of every level found."""
        if not self.found.any():
            raise ValueError("The fit found no network in its energy_range.")
        n_drawn = n * int(self.found.sum()) * self.network.n_weights
        check_limit("weights to draw", n_drawn, 8 * MAX_DRAWN_WEIGHTS, "Lower n_networks.")
        return self._from_each(n, drawing_generator(random_state, self.random_state, "networks"))

    @abstractmethod
    def _from_level(self, level: int, n: int, rng: np.random.Generator) -> Array: ...

    @abstractmethod
    def _from_each(self, n: int, rng: np.random.Generator) -> Draws: ...


class SampledEnsemble(Ensemble):
    def __init__(
        self, data: SignData, curve: DensityOfStates, settings: Settings, n_steps: int
    ) -> None:
        super().__init__(data, curve, settings.random_state)
        self.model = SignModel(data.training_part())
        self.settings, self.n_steps = settings, n_steps

    def _from_level(self, level: int, n: int, rng: np.random.Generator) -> Array:
        wanted = np.arange(len(self.found)) == level
        with equilibrium(self.model, wanted, self.settings, self.n_steps, rng) as walkers:
            return walkers.from_wanted(n)

    def _from_each(self, n: int, rng: np.random.Generator) -> Draws:
        with equilibrium(self.model, self.found, self.settings, self.n_steps, rng) as walkers:
            return walkers.from_each(n, self.network.pack)


class EnumeratedEnsemble(Ensemble):
    def __init__(
        self,
        data: SignData,
        curve: DensityOfStates,
        random_state: RandomState,
        counts_by_part: Array,
        n_jobs: int | None,
    ) -> None:
        super().__init__(data, curve, random_state)
        self.counts_by_part, self.n_jobs = counts_by_part, n_jobs

    def _from_levels(self, levels: Array, rng: np.random.Generator) -> Array:
        with Threads(self.n_jobs, MAX_PARTS) as threads:
            return Enumeration(SignModel(self.data)).draw(self.counts_by_part, levels, rng, threads)

    def _from_level(self, level: int, n: int, rng: np.random.Generator) -> Array:
        return self._from_levels(np.full(n, level), rng)

    def _from_each(self, n: int, rng: np.random.Generator) -> Draws:
        levels = np.repeat(np.flatnonzero(self.found), n)
        return levels, self.network.pack(self._from_levels(levels, rng)), np.arange(len(levels)) % n
