"""Boltzmann learning: follow the likelihood's gradient, with moments from persistent chains.

The gradient is scaled by what the inverse Fisher matrix would be for Gaussian variables, which
evens out strongly correlated and rarely active spins. Learning goes in stages. After each, the
stage's mean parameters are frozen, the chains are brought to equilibrium across the model's modes,
and their moments are compared with the data's.
"""

import math
from typing import NamedTuple

import numpy as np

from dostk._runtime.progress import Progress
from dostk.ising._data import Data
from dostk.ising._model import Terms, centred, covariance, join, split, uncentred
from dostk.ising._penalty import Penalty
from dostk.ising._sampler import Sampler

FIRST_STAGE = 30
LONGEST_STAGE = 150
MOMENTUM = 0.8
# The most that one step may change the model, as a divergence in nats.
TRUST = 0.05
CURVATURE_ROWS = 5000
LEAST_CHECK_SWEEPS, MOST_CHECKS = 10, 32
# A number of active spins that is rarer than this is learned as if it were not.
LEAST_SYNCHRONY = 2e-3


class Fit(NamedTuple):
    model: Terms
    error: float  # of the moments, in units of the data's sampling error
    crossed: bool  # whether the chains behind that error were in equilibrium
    gap: float  # what is left of the moments' RMS error when the chains' noise is taken out
    n_iter: int = 0

    def beats(self, other: "Fit") -> bool:
        return (not self.crossed, self.error) < (not other.crossed, other.error)


class Boltzmann:
    def __init__(self, data: Data, penalty: Penalty, sampler: Sampler) -> None:
        self.data, self.penalty, self.sampler = data, penalty, sampler
        matrix = data.moments.matrix
        self.means = matrix.diagonal()
        ridge = math.sqrt(len(matrix) * penalty.alpha) + 0.01
        self.precision = np.linalg.inv(covariance(matrix) + ridge * np.eye(len(matrix)))

    def direction(self, gradient: Terms) -> Terms:
        pairs, singles = split(centred(gradient.matrix, self.means))
        pairs = self.precision @ pairs @ self.precision
        matrix = uncentred(join((pairs + pairs.T) / 2, self.precision @ singles), self.means)
        shares = self.data.moments.synchrony + self.penalty.alpha + LEAST_SYNCHRONY
        return Terms(matrix, gradient.synchrony / shares)

    def largest_curvature(self, rng: np.random.Generator) -> float:
        """Find the stiffest direction of the data's Fisher matrix, by power iteration."""
        bits = self.data.some_rows(CURVATURE_ROWS, rng)
        spins, counts = np.where(bits, np.float32(1), np.float32(-1)), bits.sum(axis=1)
        noise, n_counts = rng.normal(size=self.precision.shape), len(self.data.moments.synchrony)
        gradient = Terms(noise + noise.T, np.zeros(n_counts))
        for _ in range(12):
            step = self.direction(gradient)
            step = step.times(1 / math.sqrt(step.inner(gradient)))
            couplings, fields = (part.astype(np.float32) for part in split(step.matrix))
            energies = np.sum(spins * (spins @ couplings / 2 + fields), axis=1)
            energies += step.synchrony[counts] if n_counts else 0
            energies = (energies - energies.mean()) / len(spins)
            weighted = spins * energies[:, None]
            pulls = np.bincount(counts, energies, n_counts)[:n_counts]
            gradient = Terms(join(weighted.T @ spins, weighted.sum(axis=0)), pulls)
            gradient = gradient.plus(self.penalty.curvature_times(step)).plus(step, 1e-9)
        return max(step.inner(gradient), 1.0)

    def gradient(self, model: Terms, n_sweeps: int) -> Terms:
        pull = self.sampler.moments(model, n_sweeps).plus(self.penalty.gradient(model))
        return self.data.moments.plus(pull, -1)

    def check(self, model: Terms, tol: float) -> Fit:
        """Find the error of frozen parameters, sampling longer while noise may be to blame."""
        n_chains, size = len(self.sampler), self.data.size_of
        crossed = self.sampler.settle(model)
        # After this many sweeps, the chains' own noise is about tol.
        needed = self.data.n_samples / n_chains / tol**2 * self.sampler.sweeps_per_sample
        needed = min(max(needed, LEAST_CHECK_SWEEPS), 10**8 // n_chains)
        done = max(math.ceil(needed / 8), LEAST_CHECK_SWEEPS)
        gradient = self.gradient(model, done)
        while True:
            more = self.gradient(model, done)
            gap = self.data.lasting_rms(gradient, more)
            noise, gradient = size(gradient.plus(more, -1)) / 2, gradient.plus(more).times(0.5)
            error, done = size(gradient), 2 * done
            # The widest variance is a single noisy score. If it fails narrowly, look again.
            narrow = done < 8 * needed and error < tol * (1 + 3 * math.sqrt(needed / done))
            certain = self.data.rms_of(gradient) if narrow else error
            if done < 2 * needed:
                if error > 4 * tol * math.sqrt(needed / done):
                    break
            elif error <= tol or certain**2 - noise**2 > tol**2 or noise > 4 * tol:
                break
            if done >= MOST_CHECKS * needed:
                break
        return Fit(model, error, crossed, gap)

    def fit(
        self,
        model: Terms,
        tol: float,
        max_iter: int,
        sweeps: tuple[int, int],
        rng: np.random.Generator,
        progress: Progress,
    ) -> Fit:
        """``sweeps`` holds the first and the largest number of sweeps per iteration."""
        n_sweeps, most_sweeps = sweeps
        best = latest = self.check(model, tol)
        if best.error <= tol:
            return best
        rate, length, done = 0.5 / self.largest_curvature(rng), FIRST_STAGE, 0
        velocity = model.times(0)
        while done < max_iter and latest.error > tol:
            length, total = min(length, max_iter - done), model.times(0)
            for iteration in range(length):
                gradient = self.gradient(model, n_sweeps)
                step = self.direction(gradient)
                limit = math.sqrt(2 * TRUST / max(step.inner(gradient), 1e-300))
                velocity = velocity.times(MOMENTUM).plus(step, min(rate, limit))
                model = model.plus(velocity)
                total = total.plus(model, iteration >= length // 3)
                note = f"moment error {best.error:.2f}, tol {tol:g}"
                progress.update((done + iteration) / max_iter, note)
            done += length
            model, previous = total.times(1 / (length - length // 3)), latest.error
            latest = self.check(model, tol)
            best = latest if latest.beats(best) or latest.error <= tol else best
            if latest.error > 0.8 * previous:
                # Noise or oscillation has taken over.
                rate, velocity = rate / 2, velocity.times(0)
                n_sweeps = min(2 * n_sweeps, most_sweeps)
            length = min(2 * length, LONGEST_STAGE)
        return best._replace(n_iter=done)
