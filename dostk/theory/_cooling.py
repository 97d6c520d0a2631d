"""Following expectation propagation from infinite temperature down to zero."""

import math
from dataclasses import dataclass, field

import numpy as np
from scipy.special import logit

from dostk._io.schema import stored
from dostk._simd.arrays import Array
from dostk.theory._gaussian import Sites
from dostk.theory._pairs import missed_log_partition, nearest_pairs
from dostk.theory._propagation import Perceptron, Step, blend, propagate

# Steps between temperatures, in the log odds of the mean energy.
FIRST_STRIDE, LONGEST_STRIDE, STRIDE_GROWTH = 0.2, 1.2, 1.4
DAMPING, LEAST_DAMPING = 0.75, 0.02
# Cooling ends where the mean energy is this share of the smallest cost, or where finite weights
# have no solution and less entropy left than this, which is about one network on a level.
LEAST_ENERGY = 0.4
VOID_ENTROPY = 2.5
MOST_TEMPERATURES = 200


@stored(
    "Cooling", "beta sites anchor last damping residual energy n_iter points means ending missed"
)
@dataclass(eq=False)
class Cooling:
    """One sign of beta, as far as it has come. Sites are stored as tuples."""

    beta: float
    sites: tuple[Array, ...]  # to try next
    anchor: tuple[Array, ...]  # the last that made a Gaussian
    last: tuple[Array, ...]  # the fixed point at the last temperature
    damping: float = DAMPING
    residual: float = math.inf
    energy: float = math.inf  # at the last update
    n_iter: int = 0  # at this temperature
    points: list[tuple[float, float, float]] = field(default_factory=list)  # |beta|, ln Z, energy
    means: Array | None = None
    ending: str = ""  # "cold", "void" or "stuck"
    missed: float = 0.0  # the largest estimate so far of the true ln Z less ours


class Annealer:
    """A job for ``run_job``, whose unit of work is one update of all sites."""

    def __init__(
        self, perceptron: Perceptron, state: list[Cooling], variance: float, tol: float, most: int
    ) -> None:
        """``variance`` is that of the energy over all networks, and sets the first step."""
        self.perceptron, self.state, self.variance = perceptron, state, variance
        self.tol, self.max_iter, self.total = tol, most, float(perceptron.costs.sum())
        self.n_updates, self.pairs = 0, nearest_pairs(perceptron.rows)

    @staticmethod
    def start(perceptron: Perceptron) -> list[Cooling]:
        sites = perceptron.first_sites()
        signs = [0.0] if perceptron.is_symmetric else [0.0, -0.0]
        return [Cooling(zero, sites, sites, sites) for zero in signs]

    def is_finished(self) -> bool:
        return all(side.ending for side in self.state)

    def advance(self, most: int) -> int:
        side = next(side for side in self.state if not side.ending)
        side.n_iter, self.n_updates = side.n_iter + 1, self.n_updates + 1
        try:
            with np.errstate(all="ignore"):
                step = propagate(self.perceptron, Sites(*side.sites), side.beta)
            failed = not math.isfinite(step.residual + step.log_partition)
        except np.linalg.LinAlgError:
            failed = True
        if failed:
            side.sites = blend(self.perceptron, Sites(*side.anchor), Sites(*side.sites), 0.3)
            side.damping = max(side.damping * 0.7, LEAST_DAMPING)
        elif self._is_fixed(side, step):
            self._accept(side, step)
        else:
            change = 0.7 if step.residual > side.residual else 1.1
            side.damping = min(max(side.damping * change, LEAST_DAMPING), DAMPING)
            side.anchor, side.residual, side.energy = side.sites, step.residual, step.energy
            side.sites = blend(self.perceptron, Sites(*side.sites), step.matched, side.damping)
        if side.n_iter >= self.max_iter or len(side.points) >= MOST_TEMPERATURES:
            side.ending = side.ending or "stuck"
        return 1

    def _is_fixed(self, side: Cooling, step: Step) -> bool:
        """A mismatch that is small in every site can still add up, so the energy must rest too."""
        resting = abs(step.energy - side.energy) <= self.tol * step.energy
        return step.residual <= self.tol and (resting or side.beta == 0)

    def _accept(self, side: Cooling, step: Step) -> None:
        """Keep a fixed point, and choose the next temperature and a guess for its sites."""
        beta, perceptron = abs(side.beta), self.perceptron
        if side.points and not step.energy < side.points[-1][2]:
            side.ending = "stuck"  # the energy must fall as it cools
            return
        side.points.append((beta, step.log_partition, step.energy))
        missed = missed_log_partition(perceptron, self.pairs, Sites(*side.sites), side.beta)
        side.missed = max(side.missed, missed, key=abs)
        side.means, side.n_iter, side.residual, side.energy = step.means, 0, math.inf, math.inf
        fixed = blend(perceptron, Sites(*side.sites), step.matched, side.damping)
        side.anchor, side.sites, earlier, side.last = side.sites, fixed, side.last, side.sites
        if beta == math.inf:
            side.ending = "cold"
            return
        entropy = step.log_partition + beta * step.energy if len(perceptron.values) else math.inf
        if step.log_partition < 0 and entropy < VOID_ENTROPY:
            side.ending = "void"
            return
        if step.energy < LEAST_ENERGY * perceptron.costs.min():
            side.beta = math.copysign(math.inf, side.beta)
            return
        slope = self.variance / (step.energy * (1 - step.energy / self.total))
        if len(side.points) > 1:
            before, _, energy = side.points[-2]
            slope = (logit(energy / self.total) - logit(step.energy / self.total)) / (beta - before)
        stride = min(FIRST_STRIDE * STRIDE_GROWTH ** (len(side.points) - 1), LONGEST_STRIDE)
        if step.log_partition < 0 < beta:
            # Far past the end of the entropy there is no fixed point to find.
            stride = min(stride, entropy / (beta * step.energy))
        rise = min(stride / slope, beta + (beta == 0) * 1e300)
        side.beta = math.copysign(beta + rise, side.beta)
        if len(side.points) > 1:
            # Sites follow exp(-beta * cost), which flattens out as it cools.
            u = np.exp(-perceptron.costs.mean() * np.array([before, beta, beta + rise]))
            reach = min((u[1] - u[2]) / max(u[0] - u[1], 1e-300), 1.5)
            side.sites = blend(perceptron, Sites(*earlier), fixed, 1 + reach)

    def report(self) -> tuple[float, str]:
        side = next((side for side in self.state if not side.ending), self.state[-1])
        energy = side.points[-1][2] if side.points else self.total / 2
        span = math.log(self.total / LEAST_ENERGY / self.perceptron.costs.min())
        done = self.state.index(side) + math.log(self.total / max(energy, 1e-300)) / span
        note = f"approximating; beta {side.beta:.3g}, mean energy {energy:.4g}"
        return 1.0 if self.is_finished() else min(done / len(self.state), 1.0), note
