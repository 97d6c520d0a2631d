"""A user's energy as the sampler's model, with checks of what it returns."""

from dataclasses import astuple

import numpy as np

from dostk._density.levels import Levels, common_step
from dostk._simd.arrays import LANES, Array
from dostk._simd.dispatch import load_kernels
from dostk.sampling._model import Fingerprint, Walkers
from dostk.systems._base_model import SystemModel
from dostk.systems._custom import Custom, compiled_form
from dostk.systems._graphs import LARGEST_VALUE

kernels = load_kernels("systems._callback")

# Sums of deltas may be off by this share of a level's width, which allows for single precision.
DELTA_TOLERANCE = 1e-3
MOST_SITES_TO_PROBE = 2000


class CustomModel(SystemModel):
    is_users, listed_per_step = True, 16.0

    def __init__(self, system: Custom) -> None:
        super().__init__(system.n_sites, system.n_states)
        self.system, self.has_delta = system, system.delta is not None
        self.holds_gil = self.compiled[self.has_delta] is None
        per_site = 0 if self.has_delta else 30
        self.step_cost = (60_000 if self.holds_gil else 200) + per_site * self.n_sites
        self._probe()

    @property
    def pacing_cost(self) -> int:
        return 2000  # one figure for all forms of an energy, so that they give the same run

    @property
    def compiled(self) -> tuple[object, object]:
        """The energy and the delta as addresses in this process, or None."""
        delta = compiled_form("delta", self.system.delta) if self.has_delta else None
        return compiled_form("energy", self.system.energy), delta

    def adopt(self, levels: Levels) -> None:
        self.tolerance, self.rounding = DELTA_TOLERANCE * levels.width, levels.unit

    def energy(self, states: Array) -> Array:
        return self._call("energy", states)

    def delta(self, states: Array, site: int, values: Array) -> Array:
        return self._call("delta", states, site, np.asarray(values))

    def grid_step(self, energies: Array) -> float | None:
        # Rounding is small beside the span; but so is all else, if a penalty sets the span.
        noise = min(1e-11 * np.ptp(energies), 1e-9) + 1e-14 * abs(energies.min())
        return common_step(energies - energies.min(), self.most_steps, noise)

    def walkers(self, states: Array, approximate: bool = False) -> Walkers:
        return kernels.Walkers(self, states)

    def fingerprint(self) -> Fingerprint:
        # A function is known by its values, so a run resumes after a fault in it was mended.
        return (self.seen,), (self.n_sites, self.n_states, astuple(self.levels))

    def _call(self, name: str, states: Array, site: int = -1, values: Array | None = None) -> Array:
        function = getattr(self.system, name)
        if name not in self._in_python:
            rows = np.ascontiguousarray(states)
            result = kernels.call_compiled(compiled_form(name, function), rows, site, values)
        else:
            # Wide copies: the function may overwrite them, and its products must not overflow.
            move = () if values is None else (site, values.astype(np.int64))
            result = np.asarray(function(states.astype(np.int64), *move))
        if result.shape != (len(states),) or result.dtype.kind not in "biuf":
            raise ValueError(
                f"{name} must return one real number per row, so the shape ({len(states)},) for "
                f"states of shape {states.shape}. It returned {result.dtype} of shape "
                f"{result.shape}."
            )
        result = result.astype(np.float64)
        if not np.abs(result).max() <= LARGEST_VALUE:
            row = np.argmin(np.abs(result) <= LARGEST_VALUE)
            raise ValueError(
                f"{name} must be finite (no NaN or infinity) and below {LARGEST_VALUE:g}, but gave "
                f"{result[row]} for the state {np.array2string(states[row], threshold=40)}. Give "
                "forbidden states a large, finite energy."
            )
        return result

    def _probe(self) -> None:
        """Try the functions on random states, so that most faults show before the run."""
        pairs = zip(("energy", "delta"), self.compiled, strict=True)
        self._in_python = {name for name, compiled in pairs if compiled is None}
        rng = np.random.default_rng(0)
        # With as many rows as sites, a sum over the wrong axis would have the right shape.
        states = self.draw(rng, LANES + (self.n_sites == LANES))
        energies = self.energy(states)
        noise = 1e-5 * np.ptp(energies) + 1e-6 * np.abs(energies).max()
        if np.abs(self.energy(states[:2:-1]) - energies[:2:-1]).max() > noise:
            raise ValueError(
                "energy gave two values for one state. It must not be random, nor depend on the "
                "other rows or on earlier calls."
            )
        for site in rng.permutation(self.n_sites)[: MOST_SITES_TO_PROBE * self.has_delta].tolist():
            moved = states.copy()
            steps = rng.integers(1, self.n_states, len(states))
            moved[:, site] = (states[:, site] + steps) % self.n_states
            claimed = self.delta(states, site, moved[:, site].copy())
            true = self.energy(moved) - energies
            row = np.abs(claimed - true).argmax()
            if abs(claimed[row] - true[row]) > noise + 1e-6 * abs(true[row]):
                raise ValueError(
                    f"delta disagrees with energy: for site {site} going from {states[row, site]} "
                    f"to {moved[row, site]} it gives {claimed[row]:.10g}, but the energy changes "
                    f"by {true[row]:.10g}."
                )
