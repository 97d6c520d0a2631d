"""The states that a fit has counted, as something to draw from."""

from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from dostk._density.binning import Binning
from dostk._density.density_of_states import DensityOfStates
from dostk._simd.arrays import Array
from dostk._validation.checks import check_int, check_limit, check_real, name_runs
from dostk._validation.warning import warn
from dostk.exceptions import NotConvergedWarning
from dostk.sampling._budget import Budget
from dostk.sampling._drawing import Draws, Order, OutOfBudgetError

MAX_DRAWN_SITES = 10**9
# A level with a larger error had few round trips in the fit, and may get none in a draw.
LARGEST_ERROR = 0.2


class Ensemble(NamedTuple):
    curve: DensityOfStates
    binning: Binning
    log_weights: Array  # by level; -inf where there is nothing to draw
    draw: Callable[[Order, Budget], Draws]
    budget: Budget
    noun: str = "network"

    def from_one(self, energy: float, n: int) -> Array:
        """Return ``n`` independent states of one level or bin, of shape (n, n_sites)."""
        n = self.checked(n)
        return self.draw(Order(self._bins([energy]), n), self.budget).states

    def checked(self, n: int) -> int:
        unit = "weights" if self.noun == "network" else "sites"
        check_limit(f"{unit} to draw", check_int("n", n) * self.curve.n_weights, MAX_DRAWN_SITES)
        return int(n)

    def at_temperature(
        self, beta: float, n: int, energy_of: Callable[[Array], Array], rng: np.random.Generator
    ) -> Array:
        """Share the draws among the levels by their weights, and weigh them within each."""
        levels, lines = self.binning.levels, self.curve._lines("Drawing", np.array([beta]))
        if self.curve.thermodynamics(beta).energy_se == np.inf:
            raise ValueError(
                f"The fit has not measured the levels that matter at beta={beta:g}, so its "
                "averages there have no error bar. Fit with a larger budget, or finer bins."
            )
        weights = lines.gibbs(np.array([beta]))[0][0]
        shares = np.bincount(levels.index(lines.middles), weights, levels.count)
        shares *= self.log_weights > -np.inf
        counts, middles = rng.multinomial(n, shares / shares.sum()), levels.middles

        def weigh(bins: Array, states: Array) -> Array:
            return np.exp(np.clip(-beta * (energy_of(states) - middles[bins]), -300, 300))

        bins = np.where(counts > 0, np.arange(levels.count), -1)
        order = Order(bins, n, counts=counts, weigh=None if levels.on_grid else weigh)
        return self.draw(order, self.budget).states

    def from_each(
        self, n: int, energies: ArrayLike | None, pack: Callable[[Array], Array]
    ) -> Draws:
        """Return about ``n`` states of each of these levels or bins, or of all found."""
        if not np.isfinite(self.curve.entropy).any():
            raise ValueError(f"The fit found no {self.noun} in its energy_range.")
        if energies is not None and not np.size(energies):
            raise ValueError("energies must be None or hold at least one level.")
        bins = self._bins(None if energies is None else np.ravel(energies).tolist())
        order = Order(
            bins, n, self.binning.fractions(np.where(bins < 0, -np.inf, self.log_weights)), pack
        )
        n_bytes = (
            int(order.by_bin().sum()) * pack(np.zeros((1, self.curve.n_weights), np.int32)).nbytes
        )
        check_limit("bytes of weights to draw", n_bytes, MAX_DRAWN_SITES, "Lower n_networks.")
        poor = order.wanted & (self.curve.entropy_se > LARGEST_ERROR)[bins]
        if energies is not None or not poor.any() or np.array_equal(poor, order.wanted):
            return self.draw(order, self.budget)
        with suppress(OutOfBudgetError):
            return self.draw(order, self.budget.first_try())
        warn(
            NotConvergedWarning,
            f"The fit measured the levels {self._name(np.unique(bins[poor]))} poorly, so they are "
            "left as NaN. To try them, name them in energies and raise max_steps.",
        )
        return self.draw(order._replace(bins=np.where(poor, -1, bins)), self.budget)

    def _bins(self, energies: list[float] | None) -> Array:
        """Return each level's bin, or -1 unless it can be drawn from and has one of these."""
        bins = self.binning.bin_of(self.binning.levels.middles)
        # The curve may have left out empty bins at its ends.
        found = self.binning.bin_of(self.curve.energies[np.isfinite(self.curve.entropy)])
        bins[~np.isin(bins, found) | (self.log_weights == -np.inf)] = -1
        if energies is None:
            return bins
        return np.where(
            np.isin(bins, [self._bin_of(energy, bins) for energy in energies]), bins, -1
        )

    def _bin_of(self, energy: float, bins: Array) -> int:
        if is_count := self.curve.quantity == "errors":
            check_int("energy", energy, 0, len(self.curve.entropy) - 1)
        (index,) = self.binning.bin_of(np.array([check_real("energy", energy)]))
        if index < 0 or index not in bins:
            what = f"{energy} errors" if is_count else f"the energy {energy:g}"
            found = self._name(np.flatnonzero(np.isfinite(self.curve.entropy))) or "none"
            raise ValueError(f"The fit found no {self.noun} with {what}. Its levels are: {found}.")
        return int(index)

    def _name(self, numbers: Array) -> str:
        names = None if self.curve.quantity == "errors" else self.curve.energies
        return name_runs(numbers, names=names)
