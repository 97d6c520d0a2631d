"""What a result keeps for derived quantities, and thermodynamics with standard errors."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import logsumexp
from sklearn.utils import Bunch

from dostk._io.schema import stored
from dostk._simd.arrays import Array, row_batches

NAMES = ("log_partition", "energy", "heat_capacity", "entropy")
# An average has no error bar if lines with none, or thinly visited ones, carry this much of it.
MOST_UNMEASURED = 1e-6
MOST_THIN = 0.3
# Nor if this much lies in parts of mixed energies, across which the weight changes by such nats.
MOST_UNRESOLVED, UNRESOLVED_NATS = 0.01, 4.0
# A heat capacity has none if the error of the energy is this much of the energy's variance.
MOST_MISPLACED = 0.5
MOST_LINEAR = 2.0  # the largest error of a line, in nats, that is propagated by slopes alone
# At this beta all is frozen, and its product with an energy does not yet overflow.
STEEPEST = 1e200


@stored("Spectrum", "energies entropy se deviations variances ends thin rounding reach cuts")
@dataclass(frozen=True, eq=False)
class Spectrum:
    """The occupied lines of a spectrum: levels, or the narrow parts of bins."""

    energies: Array
    entropy: Array
    se: Array
    # Each replica's part in each line's error. Without them, errors add as if fully correlated.
    deviations: Array | None = None
    # For parts of bins: the variance of the energies within, and their (2, n) bounds.
    variances: Array | None = None
    ends: Array | None = None
    thin: Array | None = None  # parts with so few visits that their neighbours may have had none
    rounding: float = 0.0  # a bound on the error of any energy in the kernel
    reach: tuple[float, float] = (-np.inf, np.inf)  # the betas whose typical states were sampled
    cuts: tuple[float, float] = (-np.inf, np.inf)  # from these energies outward, lines are left out

    @classmethod
    def of_levels(
        cls, energies: Array, entropy: Array, se: Array, deviations: Array | None = None
    ) -> Self:
        found = np.isfinite(entropy)
        kept = None if deviations is None else deviations[found]
        return cls(energies[found].astype(np.float64), entropy[found], se[found], kept)

    @property
    def middles(self) -> Array:
        return self.energies if self.ends is None else self.ends.mean(axis=0)

    @np.errstate(over="ignore", invalid="ignore")
    def suffices_at(self, betas: Array, log_volume: float) -> bool:
        """Say whether what is left out would weigh nothing, even if it were the whole volume."""
        for side, cut in zip((-1, 1), self.cuts, strict=True):
            if np.isfinite(cut):
                steep = np.clip(betas.reshape(-1, 1), -STEEPEST, STEEPEST)
                lead = logsumexp(self.entropy - steep * (self.energies - cut), axis=1) - log_volume
                if np.any(side * betas < 0) or np.any(lead < -np.log(MOST_UNMEASURED)):
                    return False
        return True

    def moments(self) -> tuple[float, float]:
        """Return the mean and the standard deviation of the energy over all states."""
        weights = np.exp(self.entropy - self.entropy.max())
        weights /= weights.sum()
        mean = float(np.sum(weights * self.energies))
        squares = (self.energies - mean) ** 2 + (0 if self.variances is None else self.variances)
        return mean, float(np.sqrt(weights @ squares))

    def thermodynamics(self, betas: Array) -> Bunch:
        flat = betas.ravel()
        batches = row_batches(len(flat), 8 * len(self.energies)) or [slice(0)]
        columns = np.concatenate([self._with_errors(flat[batch]) for batch in batches], axis=1)
        names = [*NAMES, *(f"{name}_se" for name in NAMES)]
        shaped = (column.reshape(betas.shape)[()] for column in columns)
        return Bunch(**dict(zip(names, shaped, strict=True)))

    def _spread(self) -> Array:
        return np.zeros(len(self.energies)) if self.variances is None else np.sqrt(self.variances)

    def _split(self) -> tuple[Array, Array]:
        """Return two points below and above each line's mean, which have its variance.

        A line in a heavy tail is so lopsided that one spread down would pass many other lines.
        """
        spread = self._spread()
        if self.ends is None or self.reach[1] == np.inf:
            return -spread, spread
        down = np.minimum(spread, self.energies - self.ends[0])
        return -down, np.divide(spread**2, down, out=np.zeros(len(down)), where=down > 0)

    def mean_energies(self, betas: Array) -> tuple[Array, Array]:
        """Return the mean energy at each beta, and each replica's part in its error."""
        values, slopes = self._averages(betas, *self._split())
        return values[1], slopes[1] @ np.asarray(self.deviations)

    def gibbs(self, betas: Array) -> tuple[Array, Array]:
        """Return each line's weight at each beta, and how far that moves its mean energy."""
        spread = self._spread()
        tilts = np.clip(betas[:, None], -STEEPEST, STEEPEST) * spread
        return self._averages(betas, *self._split())[1][0], -spread * np.tanh(tilts)

    @np.errstate(over="ignore", invalid="ignore")
    def _with_errors(self, betas: Array) -> Array:
        spread, (values, slopes) = self._spread(), self._averages(betas, *self._split())
        known = np.where(np.isinf(self.se), 0, self.se)
        if self.deviations is None:
            errors, own = np.abs(slopes) @ known, known
        else:
            errors = np.linalg.norm(slopes @ self.deviations, axis=2)
            own = np.linalg.norm(self.deviations, axis=1)
            # If the mean is hardly placed within the distribution, nobody knows that one's width.
            errors[2, (betas * errors[1]) ** 2 > MOST_MISPLACED * values[2]] = np.inf

        if known.max(initial=0) > MOST_LINEAR:
            # Slopes do not show that a line with all the weight may in truth have none.
            lighter = replace(self, entropy=self.entropy - known)._averages(betas, *self._split())
            errors[1:] = np.maximum(errors, np.abs(lighter[0] - values))[1:]

        doubtful = slopes[0] @ np.isinf(self.se) > MOST_UNMEASURED
        if self.ends is not None:
            # Of all distributions within a part with its mean and variance, those with mass at one
            # of its ends are the furthest from ours. What they would change is added to the error.
            least = -self._split()[0], spread
            below, above = np.maximum(np.abs(self.ends - self.energies), least) + 1e-300
            steep = np.abs(betas)[:, None] * np.ptp(self.ends, axis=0) > UNRESOLVED_NATS
            unresolved, change = steep & (spread > self.rounding), np.zeros_like(errors)
            for down, up in [
                (below, spread**2 / below),
                (np.minimum(spread**2 / above, below), above),
            ]:
                others, (weights, *_) = self._averages(betas, -down, up)
                change = np.maximum(change, np.abs(others - values))
                doubtful |= np.sum(weights * unresolved, axis=1) > MOST_UNRESOLVED
            # A part's own mean and variance rest on as many visits as its weight does.
            noise = slopes[0] * own
            of_mean, of_variance = (np.linalg.norm(noise * spread**k, axis=1) for k in (1, 2))
            of_capacity = betas * (betas * of_variance)
            within = [betas * of_mean, of_mean, np.sqrt(2) * of_capacity, of_capacity]
            errors = np.hypot(errors, np.hypot(change, within))
        doubtful |= (betas < self.reach[0]) | (betas > self.reach[1] * (1 + 1e-9))
        if self.thin is not None:
            doubtful |= slopes[0] @ self.thin > MOST_THIN
        blur = np.abs(betas) * self.rounding
        shifts = [blur, self.rounding + 0 * blur, *[np.minimum(blur, 1e100) ** 2] * 2]
        errors = np.hypot(errors, shifts)
        overflowed = np.isnan(errors) & ~np.isnan(self.se).any()  # an approximation's stay NaN
        return np.concatenate([values, np.where(doubtful | overflowed, np.inf, errors)])

    @np.errstate(over="ignore")
    def _averages(self, betas: Array, down: Array, up: Array) -> tuple[Array, Array]:
        """Return the four averages, and their derivatives by each line's entropy.

        Each line is split in two, ``down`` and ``up`` from its mean and weighted to keep that mean.
        """
        lower = np.divide(up, up - down, out=np.ones(len(up)), where=up > down)
        split = np.concatenate([lower, 1 - lower])
        used = split > 0
        energies = np.concatenate([self.energies + down, self.energies + up])[used]
        entropy = np.tile(self.entropy, 2)[used] + np.log(split[used])

        # Counting from the dominant end keeps the entropy accurate at any beta.
        beta = np.clip(betas[:, None], -STEEPEST, STEEPEST)
        origin = np.where(beta < 0, energies.max(), energies.min())
        excess = energies - origin
        log_weights = entropy - beta * excess
        log_total = logsumexp(log_weights, axis=1, keepdims=True)
        weights = np.exp(log_weights - log_total)
        mean = np.sum(weights * excess, axis=1, keepdims=True)
        pulls = weights * (excess - mean)
        squares = pulls * (excess - mean)
        variance = squares.sum(axis=1, keepdims=True)
        capacity = beta * (beta * variance)
        values = [
            log_total - betas[:, None] * origin,
            mean + origin,
            capacity,
            log_total + beta * mean,
        ]

        slopes = np.zeros((len(NAMES), len(betas), len(used)))
        of_capacity = beta * (beta * (squares - weights * variance))
        slopes[..., used] = weights, pulls, of_capacity, weights + beta * pulls
        return np.array(values)[..., 0], slopes[..., : len(up)] + slopes[..., len(up) :]
