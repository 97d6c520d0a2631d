"""Chains that cross between modes, or know that they have not.

If Gibbs sweeps make chains forget where they were, they are enough. Otherwise chains also jump. A
mixture of independent spins is fitted to the modes that the data, the chains and some scouts from
random states have found. A chain is annealed back to its component, a fresh state of any component
is annealed to the model, and the Metropolis rule on the two paths' weights decides between them.
"""

import math
from collections.abc import Iterator

import numpy as np
from scipy.special import logsumexp, softmax

from dostk._binary.annealing import LogRatio, combine
from dostk._binary.modes import Mixture, have_forgotten
from dostk._runtime.parallel import Threads
from dostk._simd.arrays import Array, round_up
from dostk.ising._chains import Chains, sweep_cost
from dostk.ising._model import Terms, log_weights
from dostk.ising._wells import logits_of_wells, states_in_wells

N_SCOUTS, N_SYNCHRONY_SCOUTS = 128, 384
SCOUTS_WEIGHT, WELL_SHARE = 0.5, 0.01
N_PILOTS, PILOTS_PER_MODE = 256, 48
SHORT_LAG, LONG_LAG = 20, 300
# A jump anneals over one of these numbers of sweeps: the first with which enough are accepted.
SHORT_PATHS, LONG_PATHS = (0, 3, 12), (48, 200)
GOOD_RATE, LEAST_RATE = 0.3, 0.15
# Chains are in equilibrium once nearly all have jumped again, after this many jumps on average.
JUMPS_TO_SETTLE, MOST_STUCK = 6, 0.03
SWEEPS_PER_JUMP = 10
# In units of sweep_cost: some ten seconds.
MOST_WORK = 3 * 10**10

NOT_CROSSED = (
    "the chains did not cross between the model's modes, so the weights of those are unknown"
)


class Sampler:
    """``anchors`` are rows of the data, from which the chains start."""

    def __init__(
        self, anchors: Array, n_chains: int, rng: np.random.Generator, threads: Threads
    ) -> None:
        self.anchors, self.rng, self.threads = anchors, rng, threads
        starts = anchors[np.resize(rng.permutation(len(anchors)), round_up(n_chains))]
        self.chains = Chains(starts, rng, threads)
        self.mixture: Mixture | None = None  # None while sweeps are enough, or jumps fail
        self.path, self.rate, self.lag, self.crosses = 0, 1.0, SHORT_LAG, False

    def __len__(self) -> int:
        return len(self.chains)

    def settle(self, model: Terms) -> bool:
        """Bring the chains to equilibrium; return and remember whether that could be shown."""
        scouts, self.mixture = self._scouts(model), None
        affordable = sweep_cost(self.chains.n, len(self)) * LONG_LAG < MOST_WORK
        # From the cheapest means to the dearest.
        self.crosses = (
            self._sweeps_suffice(model, scouts, SHORT_LAG)
            or self._jumps_suffice(model, scouts, SHORT_PATHS)
            or (affordable and self._sweeps_suffice(model, scouts, LONG_LAG))
            or self._jumps_suffice(model, scouts, LONG_PATHS)
        )
        return self.crosses

    def start_jumping(self, model: Terms) -> bool:
        """Take up jumps although sweeps are enough, and say whether they work."""
        return self._jumps_suffice(model, self._scouts(model), SHORT_PATHS)

    @property
    def sweeps_per_sample(self) -> float:
        """About how many sweeps give a chain's mode anew."""
        if self.mixture is None:
            return self.lag / SHORT_LAG
        return max(SWEEPS_PER_JUMP, self.path) * (2 / self.rate - 1)

    def moments(self, model: Terms, n_sweeps: int) -> Terms:
        """Return the means of the model's terms over all chains and sweeps."""
        total = model.times(0)
        for length in self._stretches(model, n_sweeps):
            total = total.plus(self.chains.moments(model, length), length / n_sweeps)
        return total

    def log_weights(self, model: Terms, n_sweeps: int) -> Array:
        """Return each chain's log weight after each sweep."""
        return np.hstack(
            [self.chains.log_weights(model, n) for n in self._stretches(model, n_sweeps)]
        )

    def states(self, model: Terms, n_looks: int, spacing: int) -> Iterator[Array]:
        for _ in range(n_looks):
            for length in self._stretches(model, spacing):
                self.chains.run(model, length)
            yield self.chains.bits()

    def independent_rows(self, model: Terms, count: int, n_sweeps: int) -> Array:
        """Copy chains that have settled, and run the copies until they are unrelated."""
        starts = self.chains.bits()[self.rng.permutation(max(count, len(self))) % len(self)]
        copies = Chains(starts[:count], self.rng, self.threads)
        if self.mixture is not None:
            self._renew(model, copies)
        copies.run(model, max(n_sweeps, self.lag))
        return copies.bits()[:count]

    def log_partition(self, model: Terms, n_sweeps: int) -> LogRatio:
        """Anneal both ways between the model and independent spins, or a mixture of them."""
        bits = self.chains.bits()
        if self.mixture is None:
            mixture, bits = Mixture.single(bits), bits[:N_PILOTS]
        else:
            mixture = self._traced(model, self.mixture, n_sweeps)
        forward, backward = _paths(model, mixture, Chains(bits, self.rng, self.threads), n_sweeps)
        return combine(forward, -backward, compare=self.mixture is None)

    def _traced(self, model: Terms, mixture: Mixture, n_sweeps: int) -> Mixture:
        if not n_sweeps:
            return mixture
        components = mixture.choose(4 * N_PILOTS, self.rng)
        pilots = Chains(mixture.draw(components, self.rng), self.rng, self.threads)
        pilots.anneal(model, mixture.logits[components] / 2, n_sweeps, False)
        return mixture.traced(components, pilots.bits())

    def _reweighed(self, model: Terms, mixture: Mixture, n_sweeps: int) -> Mixture:
        """Raise the shares of modes that hold more weight than they have had visitors."""
        count = len(mixture.log_shares)
        components = np.repeat(np.arange(count), PILOTS_PER_MODE)
        pilots = Chains(mixture.draw(components, self.rng), self.rng, self.threads)
        weights = _arrivals(model, mixture, pilots, components, n_sweeps).reshape(count, -1)
        found = softmax(logsumexp(weights, axis=1) + mixture.log_shares)
        shares = np.maximum(found, np.exp(mixture.log_shares))
        return mixture._replace(log_shares=np.log(shares / shares.sum()))

    def _stretches(self, model: Terms, n_sweeps: int) -> Iterator[int]:
        """Cut sweeps into stretches, with a jump before each."""
        length = n_sweeps if self.mixture is None else max(SWEEPS_PER_JUMP, self.path)
        for first in range(0, n_sweeps, length):
            if self.mixture is not None:
                _jump(model, self.mixture, self.chains, self.path)
            yield min(length, n_sweeps - first)

    def _scouts(self, model: Terms) -> Chains:
        """Start from anywhere, with all shares of spins on, to find modes that the data lack."""
        shares = np.r_[np.linspace(0, 1, N_SCOUTS // 2), np.full(N_SCOUTS // 2, 0.5)]
        starts = self.rng.random((N_SCOUTS, self.chains.n)) < shares[:, None]
        if len(model.synchrony):
            starts = np.vstack([starts, states_in_wells(model, N_SYNCHRONY_SCOUTS, self.rng)])
        scouts = Chains(starts, self.rng, self.threads)
        scouts.run(model, SHORT_LAG // 2)
        return scouts

    def _sweeps_suffice(self, model: Terms, scouts: Chains, lag: int) -> bool:
        looks, self.lag = [], lag
        for length in (lag // 2, lag):
            for chains in (self.chains, scouts):
                chains.run(model, length)
            looks.append(np.concatenate([self.chains.bits()[: 8 * N_SCOUTS], scouts.bits()]))
        # Flipping all spins swaps a trapped chain's state at random, but not its weight.
        before, after = looks
        return have_forgotten(
            before, after, (log_weights(model, before), log_weights(model, after))
        )

    def _fit_mixture(self, model: Terms, scouts: Chains) -> Mixture:
        parts = self.chains.bits()[: 8 * N_SCOUTS], self.anchors[: 2 * N_SCOUTS], scouts.bits()
        weights = np.repeat([1, 1, SCOUTS_WEIGHT], [len(part) for part in parts])
        mixture = Mixture.fit(np.concatenate(parts), weights, self.rng)
        return mixture.plus(logits_of_wells(model), WELL_SHARE) if len(model.synchrony) else mixture

    def _jumps_suffice(self, model: Terms, scouts: Chains, paths: tuple[int, ...]) -> bool:
        for length in paths:
            cost = sweep_cost(self.chains.n, len(self)) * 4 * (length + 2) * JUMPS_TO_SETTLE
            if cost / GOOD_RATE > MOST_WORK:
                break
            # A new mixture takes in the modes in which chains were stuck under the last.
            mixture = self._traced(model, self._fit_mixture(model, scouts), length)
            self.mixture, self.path = self._reweighed(model, mixture, length), length
            pilots = Chains(self.chains.bits()[:N_PILOTS], self.rng, self.threads)
            # The first jump takes chains out of modes that have too many.
            rates = [_jump(model, self.mixture, pilots, length).mean() for _ in range(3)]
            self.rate = float(np.mean(rates[1:]))
            if self.rate >= (LEAST_RATE if length == paths[-1] else GOOD_RATE):
                self._renew(model, self.chains)
                # A mode that scouts cannot leave is one that chains cannot enter.
                copies = Chains(scouts.bits(), self.rng, self.threads)
                if self._renew(model, self.chains) and self._renew(model, copies):
                    return True
        self.mixture = None
        return False

    def _renew(self, model: Terms, chains: Chains) -> bool:
        """Make jumps, and say whether nearly every chain has had one accepted."""
        assert self.mixture is not None
        jumped = np.zeros(len(chains), bool)
        for _ in range(math.ceil(JUMPS_TO_SETTLE / self.rate)):
            jumped |= _jump(model, self.mixture, chains, self.path)
            chains.run(model, 2)
        return bool(jumped.mean() >= 1 - MOST_STUCK)


def _paths(model: Terms, mixture: Mixture, chains: Chains, n_sweeps: int) -> tuple[Array, Array]:
    """Anneal the chains back to the mixture, and fresh states from it, which they are left in.

    Return the log weights of the paths forward and backward. The former average to Z.
    """
    old, claims = mixture.attribute(chains.bits(), chains.rng)
    backward = _anneal(model, mixture, chains, old, n_sweeps, True) + claims
    new = mixture.choose(len(chains), chains.rng)
    chains.set_bits(mixture.draw(new, chains.rng))
    return _arrivals(model, mixture, chains, new, n_sweeps), backward


def _arrivals(
    model: Terms, mixture: Mixture, chains: Chains, components: Array, n_sweeps: int
) -> Array:
    """Anneal states of these components to the model, and return the paths' log weights."""
    weights = _anneal(model, mixture, chains, components, n_sweeps, False)
    return weights + mixture.log_claim(chains.bits(), components)


def _anneal(
    model: Terms, mixture: Mixture, chains: Chains, components: Array, n_sweeps: int, back: bool
) -> Array:
    fields = mixture.logits / 2
    log_normalisers = mixture.log_normalisers - fields.sum(axis=1, dtype=np.float64)
    return chains.anneal(model, fields[components], n_sweeps, back) + log_normalisers[components]


def _jump(model: Terms, mixture: Mixture, chains: Chains, n_sweeps: int) -> Array:
    """Offer each chain a jump, and mark those that take it."""
    before = chains.bits()
    forward, backward = _paths(model, mixture, chains, n_sweeps)
    accepted = chains.rng.standard_exponential(len(chains)) > backward - forward
    chains.set_bits(np.where(accepted[:, None], chains.bits(), before))
    return np.asarray(accepted)
