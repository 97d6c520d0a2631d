"""Boltzmann learning: follow the likelihood's gradient, with moments from persistent chains.

The gradient is scaled by what the inverse Fisher matrix would be for Gaussian variables, which
evens out strongly correlated and rarely active spins. Learning goes in stages. After each, the
stage's mean parameters are frozen and sampled, and their moments are compared with the data's.
"""

import math
from typing import NamedTuple

import numpy as np

from dostk._runtime.progress import Progress
from dostk._simd.arrays import Array
from dostk.ising._chains import Chains
from dostk.ising._model import (
    centred,
    covariance,
    inner,
    join,
    sampling_errors,
    split,
    uncentred,
)

FIRST_STAGE = 30
LONGEST_STAGE = 150
MOMENTUM = 0.8
# The most that one step may change the model, as a divergence in nats.
TRUST = 0.05
CURVATURE_ROWS = 5000
LEAST_CHECK_SWEEPS = 10


class Fit(NamedTuple):
    parameters: Array
    error: float  # of the moments, in units of the data's sampling error
    n_iter: int


class Boltzmann:
    def __init__(self, bits: Array, moments: Array, alpha: float, chains: Chains) -> None:
        self.bits, self.moments, self.alpha, self.chains = bits, moments, alpha, chains
        self.means = moments.diagonal()
        self.errors = sampling_errors(moments, len(bits))
        ridge = math.sqrt(len(moments) * alpha) + 0.01
        self.precision = np.linalg.inv(covariance(moments) + ridge * np.eye(len(moments)))

    def direction(self, gradient: Array) -> Array:
        pairs, singles = split(centred(gradient, self.means))
        pairs = self.precision @ pairs @ self.precision
        return uncentred(join((pairs + pairs.T) / 2, self.precision @ singles), self.means)

    def largest_curvature(self, rng: np.random.Generator) -> float:
        """Find the stiffest direction of the data's Fisher matrix, by power iteration."""
        rows = rng.permutation(len(self.bits))[:CURVATURE_ROWS]
        spins = np.where(self.bits[rows], np.float32(1), np.float32(-1))
        gradient = rng.normal(size=self.moments.shape)
        gradient += gradient.T.copy()
        for _ in range(12):
            step = self.direction(gradient)
            step /= math.sqrt(inner(step, gradient))
            couplings, fields = (part.astype(np.float32) for part in split(step))
            energies = np.sum(spins * (spins @ couplings / 2 + fields), axis=1)
            weighted = spins * ((energies - energies.mean()) / len(spins))[:, None]
            gradient = join(weighted.T @ spins, weighted.sum(axis=0)) + (self.alpha + 1e-9) * step
        return max(inner(step, gradient), 1.0)

    def gradient(self, parameters: Array, n_sweeps: int) -> Array:
        return self.moments - self.chains.moments(parameters, n_sweeps) - self.alpha * parameters

    def size(self, gradient: Array) -> float:
        """Return the larger RMS z-score: that of the means, or that of all moments."""
        scores = (centred(gradient, self.means) / self.errors) ** 2
        return math.sqrt(max(scores.mean(), scores.diagonal().mean()))

    def check(self, parameters: Array, tol: float) -> float:
        """Return the error of frozen parameters, sampling longer while noise may be to blame."""
        n_sweeps = max(math.ceil(len(self.bits) / len(self.chains) / tol**2), LEAST_CHECK_SWEEPS)
        n_sweeps = min(n_sweeps, 10**8 // len(self.chains))
        self.chains.run(parameters, min(n_sweeps, 50))
        gradient = self.gradient(parameters, n_sweeps)
        for doubling in range(5):
            more = self.gradient(parameters, n_sweeps << doubling)
            noise, gradient = self.size(gradient - more) / 2, (gradient + more) / 2
            error = self.size(gradient)
            if error <= tol or error**2 - noise**2 > tol**2 or noise > 4 * tol:
                break
        return error

    def fit(
        self,
        parameters: Array,
        tol: float,
        max_iter: int,
        sweeps: tuple[int, int],
        rng: np.random.Generator,
        progress: Progress,
    ) -> Fit:
        """``sweeps`` holds the first and the largest number of sweeps per iteration."""
        n_sweeps, most_sweeps = sweeps
        best = Fit(parameters, self.check(parameters, tol), 0)
        if best.error <= tol:
            return best
        rate, length, done, previous = 0.5 / self.largest_curvature(rng), FIRST_STAGE, 0, best.error
        velocity = np.zeros_like(parameters)
        while done < max_iter and best.error > tol:
            length = min(length, max_iter - done)
            total, parameters = np.zeros_like(parameters), parameters.copy()
            for iteration in range(length):
                gradient = self.gradient(parameters, n_sweeps)
                step = self.direction(gradient)
                limit = math.sqrt(2 * TRUST / max(inner(step, gradient), 1e-300))
                velocity = MOMENTUM * velocity + min(rate, limit) * step
                parameters += velocity
                total += parameters * (iteration >= length // 3)
                note = f"moment error {best.error:.2f}, tol {tol:g}"
                progress.update((done + iteration) / max_iter, note)
            done += length
            parameters = total / (length - length // 3)
            error = self.check(parameters, tol)
            if error < best.error:
                best = Fit(parameters, error, done)
            if error > 0.8 * previous:
                # Noise or oscillation has taken over.
                rate, velocity, n_sweeps = rate / 2, velocity * 0, min(2 * n_sweeps, most_sweeps)
            length, previous = min(2 * length, LONGEST_STAGE), error
        return best._replace(n_iter=done)
