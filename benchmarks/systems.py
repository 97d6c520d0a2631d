"""Spin systems and users' own energies."""

import sys
import warnings
from pathlib import Path
from unittest import mock

import numpy as np

from dostk import PairwiseIsing, SystemDoS
from dostk.systems import Custom, Ising, Potts

from .common import optional, seconds, seconds_per_proposal, unit

SIDE = 16


def exact_entropy(side):
    """Return Beale's counts, as the tests compute them."""
    sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))
    return optional("spins").lattice_entropy(side)


def true_error(entropy, exact):
    """Return the RMS error over the levels, once the counts sum to those of all states."""
    found = np.isfinite(exact)
    ours = entropy[found] - np.logaddexp.reduce(entropy[found]) + np.logaddexp.reduce(exact)
    return np.sqrt(np.mean((ours - exact[found]) ** 2))


class Lattices:
    """Time to tol=0.05 on one core."""

    params = (("16x16", "32x32", "potts 16x16", "glass of 64"),)

    def setup(self, name):
        couplings = np.triu(np.random.default_rng(0).normal(0, 1 / 8, (64, 64)), 1)
        self.system = {
            "16x16": Ising.lattice((16, 16)),
            "32x32": Ising.lattice((32, 32)),
            "potts 16x16": Potts.lattice((16, 16), 10),
            "glass of 64": Ising(couplings + couplings.T),
        }[name]

    @unit("seconds")
    def track_time(self, name):
        return seconds(SystemDoS(random_state=0).fit, self.system)


class LatticeFlatwalk:
    timeout = 1800

    def setup(self):
        self.flatwalk = optional("flatwalk")

    def _theirs(self, seed, n_walkers=1024, n_trials=2 * 10**8):
        """Its batched mode, with energies updated in NumPy from the four neighbours."""
        n, rng, walkers = SIDE**2, np.random.default_rng(seed), np.arange(n_walkers)
        neighbours = Ising.lattice((SIDE, SIDE)).couplings.indices.reshape(n, 4)
        spins = rng.choice(np.int8([-1, 1]), (n_walkers, n))
        energies = np.int16(-(spins[:, :, None] * spins[:, neighbours]).sum(axis=(1, 2)) // 2)
        # One array of bytes per walker: its spins, and then its energy.
        start = np.hstack([spins, energies[:, None].view(np.int8)])

        def energy(state):
            return state[:, n:].view(np.int16)[:, 0]

        def propose(state, rng):
            state, sites = state.copy(), rng.integers(n, size=n_walkers)
            around = state[walkers[:, None], neighbours[sites]].sum(axis=1, dtype=np.int16)
            energy(state)[:] += 2 * state[walkers, sites] * around
            state[walkers, sites] *= -1
            return state, np.zeros(n_walkers)

        bins = self.flatwalk.Bin1D(-2 * n - 2, 2 * n + 2, n + 1)
        driver = self.flatwalk.WLDriver(self.flatwalk.WLConfig(bins, ln_f_final=1e-12))
        arguments = start, lambda state: np.zeros(n_walkers), energy, propose, n_walkers
        return driver.run_batched(*arguments, max_trials=n_trials, rng=rng).g

    @unit("ratio")
    def track_speed_up_at_equal_error(self):
        """Our time at the loosest tol whose true error is below theirs, over several seeds."""
        exact, theirs, ours = exact_entropy(SIDE), [], []
        slow = np.mean([seconds(lambda s=s: theirs.append(self._theirs(s))) for s in range(3)])
        # Their curve is folded, as ours is, by the symmetry of the lattice.
        target = np.sqrt(np.mean([true_error((g + g[::-1]) / 2, exact) ** 2 for g in theirs]))
        for tol in 0.4 / np.sqrt(2) ** np.arange(12):
            models = [SystemDoS(tol=tol, random_state=seed) for seed in range(10)]
            fast = np.mean([seconds(model.fit, Ising.lattice((SIDE, SIDE))) for model in models])
            ours = np.sqrt(np.mean([true_error(m.dos_.entropy, exact) ** 2 for m in models]))
            if ours <= target:
                break
        print(f"flatwalk: {slow:.1f} s, error {target:.3f}; dostk: {fast:.2f} s, error {ours:.3f}")
        return slow / fast


class LatticePeapods:
    def setup(self):
        self.peapods = optional("peapods")

    @unit("ratio")
    def track_rate_over_peapods(self):
        """Proposals per second on 64 x 64, against its Metropolis sweeps at 32 temperatures."""
        peer, lattice = self.peapods.Ising((64, 64)), Ising.lattice((64, 64))
        ratios = []
        for _ in range(3):
            theirs = 32 * 64**2 * 500 / seconds(lambda: peer.sample(500, sequential=True))
            ours = 1 / seconds_per_proposal(SystemDoS(), [lattice], 10**9)
            print(f"peapods: {theirs:.3g} proposals/s; dostk: {ours:.3g}")
            ratios.append(ours / theirs)
        return np.median(ratios)


class KPairwise:
    """The K-pairwise model over the pairwise one, both fitted to 50 spins with a common drive."""

    def setup(self):
        rng = np.random.default_rng(0)
        X = rng.normal(size=(20_000, 50)) + 0.4 * rng.normal(size=(20_000, 1)) > 1.2
        self.fits = [PairwiseIsing(synchrony=k, random_state=0).fit(X) for k in (True, False)]

    @unit("ratio")
    def track_time_per_step_over_pairwise(self):
        return np.divide(*(seconds_per_proposal(SystemDoS(), [fit], 10**8) for fit in self.fits))

    @unit("ratio")
    def track_time_over_pairwise(self):
        """To tol=0.05 on one core, on every level."""
        times = [
            [seconds(SystemDoS(random_state=seed).fit, fit) for seed in range(5)]
            for fit in self.fits
        ]
        print(f"K-pairwise and pairwise, seconds: {np.round(times, 2).tolist()}")
        return np.median(np.divide(*times))


class Observables:
    """The time of a fixed number of proposals with observables, over that without."""

    params = (("adaptive", "anneal"), ("magnetization", "and a function"))
    param_names = ("schedule", "observed")

    @unit("ratio")
    def track_time_over_none(self, schedule, observed):
        def pair(states):
            return (states * np.roll(states, 1, axis=1)).mean(axis=1)

        lattice, ratios = Ising.lattice((32, 32)), []
        options = {"schedule": schedule, "tol": 1e-9, "max_steps": 5 * 10**8, "random_state": 0}
        model = SystemDoS(observables={"pair": pair} if "and" in observed else None, **options)
        with warnings.catch_warnings(action="ignore"):
            for _ in range(3):
                with mock.patch("dostk.dos._system.observer_of", return_value=None):
                    plain = seconds(SystemDoS(**options).fit, lattice)
                ratios.append(seconds(model.fit, lattice) / plain)
        return np.median(ratios)


class LatticeGrowth:
    params = ((114, 362),)

    @unit("ns")
    def track_time_per_step(self, side):
        return 1e9 * seconds_per_proposal(SystemDoS(), [Ising.lattice((side, side))], 10**9)

    def peakmem_fit(self, side):
        with warnings.catch_warnings(action="ignore"):
            SystemDoS(max_steps=10**9, random_state=0).fit(Ising.lattice((side, side)))


def numba_lattice():
    numba = optional("numba")
    types = numba.types
    values, out_type = types.CPointer(types.int8), types.CPointer(types.float64)
    head = values, types.intp, types.intp
    neighbours = Ising.lattice((SIDE, SIDE)).couplings.indices.reshape(-1, 4).astype(np.int64)

    @numba.cfunc(types.void(*head, out_type, types.voidptr))
    def energy(pointer, n_walkers, n_sites, out, user_data):
        states = numba.carray(pointer, (n_walkers, n_sites))
        for walker in range(n_walkers):
            unlike = 0
            for site in range(n_sites):
                for k in range(4):
                    unlike += states[walker, site] ^ states[walker, neighbours[site, k]]
            out[walker] = unlike - 2 * n_sites

    @numba.cfunc(types.void(*head, types.intp, values, out_type, types.voidptr))
    def delta(pointer, n_walkers, n_sites, site, values, out, user_data):
        states = numba.carray(pointer, (n_walkers, n_sites))
        a, b, c, d = neighbours[site]
        for walker in range(n_walkers):
            s = states[walker]
            out[walker] = (2 * s[site] - 1) * 4 * (s[a] + s[b] + s[c] + s[d] - 2)

    return Custom(SIDE**2, energy, delta=delta)


class CompiledEnergy:
    def setup(self):
        self.custom = numba_lattice()

    @unit("ratio")
    def track_time_per_step_over_built_in(self):
        model = SystemDoS(tol=1e-9, max_steps=3 * 10**8, random_state=0)
        with warnings.catch_warnings(action="ignore"):
            systems = self.custom, Ising.lattice((SIDE, SIDE))
            pairs = [[seconds(model.fit, system) for system in systems] for _ in range(3)]
        return np.median([custom / built_in for custom, built_in in pairs])
