"""The modes of a distribution over bits: whether chains stay in them, and a mixture that has them.

Chains that start at the data and never change mode reproduce its moments whatever weights a model
gives to the modes. So no chain is believed before it has been seen to forget where it was.
"""

from typing import NamedTuple, Self

import numpy as np
from scipy.special import expit, logit, softmax

from dostk._simd.arrays import Array

MOST_COMPONENTS = 24
EM_ITERATIONS = 6
# A broad component takes this share, so that no state is out of the mixture's reach.
BROAD_SHARE = 0.03
N_DIRECTIONS = 4
# Chains have forgotten if less than this much correlation is left, beyond noise.
MOST_MEMORY = 0.08


def have_forgotten(before: Array, after: Array, *others: tuple[Array, Array]) -> bool:
    """Say whether chains' states are unrelated to earlier ones, also along their main directions.

    A few chains that are caught in a mode of their own make such a direction. ``others`` are
    further numbers for each chain, before and after.
    """
    old, new = (bits - bits.mean(axis=0, dtype=np.float32) for bits in (before, after))
    axes = old[:: max(len(old) // N_DIRECTIONS, 1)][:N_DIRECTIONS].T + np.float32(1e-3)
    for _ in range(6):
        axes = np.linalg.qr(old.T @ (old @ axes))[0]
    pairs = [(old, new), *zip((old @ axes).T, (new @ axes).T, strict=True)]
    pairs += [(a - a.mean(), b - b.mean()) for a, b in others]
    memories = [np.sum(a * b) / np.sqrt(np.sum(a * a) * np.sum(b * b) + 1e-9) for a, b in pairs]
    return bool(np.max(memories) < MOST_MEMORY + 2 / np.sqrt(len(old)))


def _pick(chances: Array, rng: np.random.Generator) -> Array:
    bounds = chances.cumsum(axis=1)[:, :-1]
    return np.asarray(np.count_nonzero(bounds < rng.random((len(chances), 1)), axis=1))


class Mixture(NamedTuple):
    """Components of independent bits."""

    log_shares: Array
    logits: Array  # (n_components, n_bits)
    # By row, the share of the annealed states near a component that set out from each. None is for
    # states that stay where they start.
    origins: Array | None = None

    @classmethod
    def fit(
        cls, bits: Array, weights: Array, rng: np.random.Generator, most: int = MOST_COMPONENTS
    ) -> Self:
        """Fit by expectation maximisation, from rows that lie far apart. A row weighs about 1."""
        rows, spins = bits.astype(np.float32), np.where(bits, np.float32(1), np.float32(-1))
        distances: list[Array] = []
        chances = weights.astype(np.float64)
        while len(distances) < most and chances.any():
            centre = spins[rng.choice(len(bits), p=chances / chances.sum())]
            distances.append((bits.shape[1] - spins @ centre) / 2)
            chances = weights * np.min(distances, axis=0).astype(np.float64) ** 2
        members = softmax(-2 * np.transpose(distances), axis=1)
        for _ in range(EM_ITERATIONS):
            mixture = cls._of_members(rows, members * weights[:, None])
            members = softmax(mixture.log_joint(rows), axis=1)
        return mixture._with_broad(weights @ rows / weights.sum())

    @classmethod
    def of_groups(cls, bits: Array, labels: Array) -> Self:
        members = labels[:, None] == np.unique(labels)
        return cls._of_members(bits.astype(np.float32), members)._with_broad(bits.mean(axis=0))

    @classmethod
    def _of_members(cls, rows: Array, members: Array) -> Self:
        members = members.astype(np.float32)
        sizes, on = members.sum(axis=0, dtype=np.float64), members.T @ rows
        logits = np.log(on + 0.3) - np.log(np.maximum(sizes[:, None] - on, 0) + 0.3)
        return cls(np.log(sizes / sizes.sum() + 1e-9), logits.astype(np.float32))

    def _with_broad(self, means: Array) -> Self:
        shares = np.r_[(1 - BROAD_SHARE) * softmax(self.log_shares), BROAD_SHARE]
        logits = np.vstack([self.logits, logit(0.05 + 0.9 * means)])
        return type(self)(np.log(shares), logits.astype(np.float32))

    @classmethod
    def single(cls, bits: Array) -> Self:
        on = bits.sum(axis=0, keepdims=True) + 0.5 + 0.01 * len(bits)
        return cls(np.zeros(1), np.log(on / (1.02 * len(bits) + 1 - on)).astype(np.float32))

    def plus(self, logits: Array, share: float) -> Self:
        """Add components, each with about this share."""
        shares = np.r_[np.exp(self.log_shares), np.full(len(logits), share)]
        return type(self)(np.log(shares / shares.sum()), np.vstack([self.logits, logits]))

    @property
    def log_normalisers(self) -> Array:
        return np.logaddexp(0, self.logits, dtype=np.float64).sum(axis=1)

    def log_joint(self, bits: Array) -> Array:
        """Return ln p(row, component), of shape (n_rows, n_components)."""
        rows = bits.astype(np.float32, copy=False)
        return rows @ self.logits.T + (self.log_shares - self.log_normalisers)

    def draw(self, components: Array, rng: np.random.Generator) -> Array:
        chances = expit(self.logits)[components]
        return np.asarray(rng.random(chances.shape, np.float32) < chances)

    def redraw(self, bits: Array, free: Array, rng: np.random.Generator) -> Array:
        """Draw the free bits of each row anew, given its others."""
        joint = (bits & ~free).astype(np.float32) @ self.logits.T + self.log_shares
        joint -= (~free).astype(np.float32) @ np.logaddexp(0, self.logits).T
        return np.where(free, self.draw(_pick(softmax(joint, axis=1), rng), rng), bits)

    def choose(self, count: int, rng: np.random.Generator) -> Array:
        return rng.choice(len(self.log_shares), count, p=softmax(self.log_shares))

    def traced(self, components: Array, ends: Array) -> Self:
        """Learn ``origins`` from states that were annealed from these components."""
        counts = softmax(self.log_joint(ends), axis=1).T @ np.eye(len(self.logits))[components]
        counts += softmax(self.log_shares) + 0.5 * np.eye(len(counts))
        return self._replace(origins=counts / counts.sum(axis=1, keepdims=True))

    def attribute(self, bits: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        """Draw a component for each row to have come from, and return it with ``log_claim``."""
        chances = self._chances(bits)
        components = _pick(chances, rng)
        return components, self._claims(chances, components)

    def log_claim(self, bits: Array, components: Array) -> Array:
        """Return the log of the chance that ``attribute`` draws these, over their shares.

        As a factor of importance weights, it keeps a state that several components lead to from
        being counted by each.
        """
        return self._claims(self._chances(bits), components)

    def _chances(self, bits: Array) -> Array:
        near = softmax(self.log_joint(bits), axis=1)
        return near if self.origins is None else near @ self.origins

    def _claims(self, chances: Array, components: Array) -> Array:
        own = chances[np.arange(len(chances)), components]
        return np.asarray(np.log(own + 1e-300) - self.log_shares[components])
