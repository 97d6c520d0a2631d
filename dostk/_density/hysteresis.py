"""A rough estimate with an honest error, from populations that were cooled and then heated back.

Annealing that is too fast gives ln Z too low when it cools, and too high when it heats, by nearly
the same amount. So the middle of the two is far better than either. Its error has three parts:

noise
    The scatter of the populations' middles.
freezing
    A population that froze into a poor basin is low both ways. This shows as middles that scatter
    more than the gap between cooling and heating explains.
drift
    The middle is taken to be off in proportion to the correction that it makes. The factor is
    measured by how far it has moved since a shorter pass.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp, softmax

from dostk._density.log_arrays import log_sum
from dostk._density.populations import NEGLIGIBLE, Consensus, steadied, variance_if_normal
from dostk._io.schema import stored
from dostk._simd.arrays import Array

Curve = tuple[Array, Array]  # rising energies, and their log probabilities

N_CORRECTIONS = 3
TURNING = 1.25
# An error is this part of a predicted bias, which is at most this many times the drift.
BIAS_IN_ERROR, MOST_EXTRAPOLATED = 0.8, 2.0
# The error from drift is at least this times the gap, plus this times its square over the depth.
LEAST_BIAS, SECOND_ORDER = 0.03, 0.3


@stored("HysteresisLoop", "betas cooled heated")
@dataclass(frozen=True, eq=False)
class Loop:
    """Each population's ln Z(beta) / Z(0), measured both ways at some rising betas."""

    betas: Array
    cooled: Array  # (n_betas, n_populations), as is the next
    heated: Array

    def mirrored(self, top: float) -> "Loop":
        """Add the negative betas of a spectrum that is symmetric between 0 and ``top``."""
        shifts = top * self.betas[:, None]
        both = (np.vstack([(each + shifts)[:0:-1], each]) for each in (self.cooled, self.heated))
        return Loop(np.r_[-self.betas[:0:-1], self.betas], *both)


@stored("RoughPass", "loop energies entropy")
@dataclass(frozen=True, eq=False)
class Rough:
    """A whole pass, with the lines that its cooling found."""

    loop: Loop
    energies: Array
    entropy: Array


class Parts(NamedTuple):
    """What makes a middle uncertain, by beta or by line."""

    gap: Array  # between heating and cooling
    frozen: Array  # the variance between the populations' basins
    lag: Array  # of the usual cooled population behind the estimate
    blur: Array  # how much the correction varies among the states of one temperature


def _middle(loop: Loop) -> tuple[Array, Array, Parts]:
    """Return ln Z, and each population's part in its noise."""
    n = loop.cooled.shape[1]
    middles, gaps = (loop.cooled + loop.heated) / 2, loop.heated - loop.cooled
    median, top = np.median(middles, axis=1), middles.max(axis=1)
    # A population that is stuck far below the others adds nothing, and how far does not matter.
    middles = np.maximum(middles, (median - np.maximum(2 * (top - median), NEGLIGIBLE))[:, None])
    mean, variance = middles.mean(axis=1), middles.var(axis=1, ddof=1)
    # The work of either way has the gap as its variance (Crooks 1999).
    gap = np.maximum(np.median(gaps, axis=1), 0)
    frozen = np.maximum(variance - gap / 2, 0)
    # Z is the mean over basins, but only that part of the scatter is a difference between basins.
    surplus = middles - mean[:, None]
    basins = surplus * np.sqrt(frozen / np.maximum(variance, 1e-300))[:, None]
    shift = logsumexp(basins, axis=1) - np.log(n)
    return (
        mean + shift,
        surplus / np.sqrt(n * (n - 3)),
        Parts(gap, frozen, gap / 2 + shift, 0 * gap),
    )


def _bend(loop: Loop, curve: Curve, deviations: Array) -> tuple[Array, Array, Parts]:
    """Correct a curve from cooling, and its deviations, until its ln Z is the middle's."""
    (energies, entropy), (log_partition, by_beta, parts) = curve, _middle(loop)
    # No line can weigh more than all of Z, at any beta.
    ceiling = np.min(log_partition[:, None] + loop.betas[:, None] * energies, axis=0)
    for _ in range(N_CORRECTIONS):
        terms = entropy - loop.betas[:, None] * energies
        weights = softmax(terms, axis=1)
        by_line = interpolator(energies, weights @ energies)
        entropy = entropy + by_line(log_partition - logsumexp(terms, axis=1))
        entropy = np.minimum(entropy, ceiling)
        deviations = deviations + by_line(by_beta - weights @ deviations)
    gap, frozen, lag = map(by_line, parts[:3])
    # Between two phases lie lines that no beta favours. Only their correction shows the lag.
    correction = entropy - curve[1]
    blur = np.sqrt(np.sum(weights * (correction - (weights @ correction)[:, None]) ** 2, axis=1))
    parts = Parts(gap, frozen, np.maximum(lag, np.abs(correction)), by_line(blur))
    return entropy, deviations, parts


def _bias(curve: Curve, now: Parts, earlier: Rough) -> Array:
    """Return the error from drift and from freezing."""
    (energies, entropy), others = curve, earlier.energies
    blank, n = np.zeros((len(others), 1)), earlier.loop.cooled.shape[1]
    old, _, before = _bend(earlier.loop, (others, earlier.entropy), blank)
    # The passes need not have the same lines, so they are compared by their tails.
    tails = [_tail(entropy, way) for way in (1, -1)]
    bulk = energies[np.argmax(tails[0] >= tails[1])]
    below, above = (
        np.interp(others, energies, tail) - _tail(old, way)
        for tail, way in zip(tails, (1, -1), strict=True)
    )
    moved = np.interp(energies, others, np.where(others <= bulk, below, above))
    before = Parts(*(np.interp(energies, others, each) for each in before))

    shed = np.maximum(before.lag - now.lag, now.lag / MOST_EXTRAPOLATED + 1e-300)
    drift = np.abs(moved) * now.lag / shed
    # Two passes can agree by luck. The middle's bias is of second order in the gap.
    least = now.gap * (
        LEAST_BIAS + SECOND_ORDER * now.gap / (np.abs(np.minimum(*tails)) + NEGLIGIBLE)
    )
    drift = np.minimum(np.maximum(BIAS_IN_ERROR * drift, least), now.lag)
    for side in (np.flatnonzero(energies > bulk), np.flatnonzero(energies <= bulk)[::-1]):
        drift[side] = np.maximum.accumulate(drift[side])
    # Populations can also freeze alike by luck, but hardly twice.
    frozen = np.clip((before.frozen + now.frozen) / 2, now.frozen, 2 * now.frozen)
    # The heaviest basin may be one that none has met. Normal logs would put it this much higher.
    unseen = np.maximum(frozen / 2 - np.sqrt(2 * np.log(n) * frozen), 0)
    of_basins = np.maximum(variance_if_normal(np.sqrt(frozen), n), (BIAS_IN_ERROR * unseen) ** 2)
    return np.sqrt(drift**2 + now.blur**2 + frozen / 2 + of_basins)


def _as_deviations(bias: Array, lag: Array) -> Array:
    """Return three columns of this length, of which two turn as the lag changes.

    The bias need not be the same on nearby lines. So a slope, such as a mean energy, is uncertain
    by about the slope of the correction.
    """
    steps = np.abs(np.diff(lag, prepend=lag[0])) / (bias + 1e-300)
    angles = TURNING * np.minimum(steps, 0.5).cumsum()
    return bias[:, None] * np.column_stack(
        [0.8 + 0 * bias, 0.6 * np.cos(angles), 0.6 * np.sin(angles)]
    )


def _tail(entropy: Array, way: int) -> Array:
    return np.logaddexp.accumulate(entropy[::way])[::way]


def bracket(curve: Curve, shares: Array, passes: Sequence[Rough], normalise: bool) -> Consensus:
    """Return the rough counterpart of a ``consensus``.

    ``shares`` are the populations' fractions of each line. ``passes`` are the curve's own and a
    shorter one; with fewer, there is no error bar.
    """
    (energies, entropy), n = curve, shares.shape[1]
    se = spread = np.full(len(entropy), np.inf)
    deviations, bias = (shares - 1 / n) * np.sqrt(n / (n - 3)), np.zeros((len(entropy), 3))
    if passes:
        entropy, deviations, now = _bend(passes[0].loop, curve, deviations)
        spread = np.sqrt(now.gap + now.frozen)
        if len(passes) > 1:
            bias = _as_deviations(_bias((energies, entropy), now, passes[1]), now.lag)
    deviations = np.hstack([deviations, bias])
    # A curve that lacks the lines which its betas favour can be bent out of all shape.
    total = float(log_sum(entropy)) * normalise
    if normalise:
        entropy = entropy - total
        deviations -= np.exp(entropy) @ deviations
    if len(passes) > 1 and abs(total) < 1:
        se = steadied(np.linalg.norm(deviations, axis=1))
    return Consensus(entropy, se, spread, deviations.astype(np.float32))


def interpolator(places: Array, falling: Array) -> Callable[[Array], Array]:
    """Return a function that takes values from ``falling`` to ``places``, along axis 0."""
    return partial(np.apply_along_axis, lambda v: np.interp(places, falling[::-1], v[::-1]), 0)
