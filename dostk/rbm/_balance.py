"""Comparing a stack's own samples with its data, and giving each cluster its share.

Chains that seldom leave their cluster hide the clusters' weights from training. Importance samples
that set out from every cluster show them. The top layer's visible biases then move along the axes
that tell the data's groups apart, until the samples agree with the data along those. That leaves
p(h | v), and so the features, as they are. What a stack generates does not depend on the weights
that its lower layers give to the clusters.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, logsumexp, softmax

from dostk._binary.modes import Mixture
from dostk._simd.arrays import Array
from dostk.rbm._chains import MAX_EXACT_UNITS, TILE, exact_draws, run_gibbs, step_cost
from dostk.rbm._clusters import Axes, Groups
from dostk.rbm._drawing import annealed_draws, effective_size
from dostk.rbm._layer import Layer, softplus

LEAST_ROWS, MOST_ROWS, MOST_VALUES = 256, 4096, 2**24
# Draws that are worth this many independent ones fix a share to 0.016, and to 0.025.
GOOD_DRAWS, LEAST_DRAWS = 1000, 400
# A step that leaves fewer rests on noise. Stiffer penalties shorten it until it does not.
DRAWS_FOR_A_STEP, PENALTIES = 30, (1e-4, 1e-2, 0.1, 1.0)
# A longer step is checked by new draws. It changes the odds of two equal clusters by e².
LONGEST_LAST_STEP, MOST_ROUNDS, STEPS_TO_SHARES, SETTLED = 1.0, 12, 10, 0.02
MOST_SOURCES, LARGEST_LOGIT, FIRST_TEMPERATURES = 512, 5, 8
UNITS_PER_TEMPERATURE = 16  # annealing that is faster than this tells nothing
SCOUTING_STEPS, LARGEST_GAP = 10, 0.1
STATES_PER_STEP = 10  # that can be listed in the time of a Gibbs step
# In units of step_cost, some 50 ms and 40 s. Training beyond an epoch of 60,000 rows buys more.
LEAST_WORK, MOST_WORK = 5 * 10**7, 3 * 10**10
UPDATES_OF_AN_EPOCH, SHARE_OF_TRAINING = 1000, 0.4


class Effort(NamedTuple):
    n_steps: int  # Gibbs steps of the top layer
    n_rows: int  # of the data, and of the draws in each round
    n_jobs: int | None

    @classmethod
    def after(
        cls, layers: list[Layer], n_updates: Sequence[int], n_gibbs_steps: int, n_jobs: int | None
    ) -> "Effort":
        costs = np.array([step_cost(layer.weights.shape) for layer in layers], np.float64)
        training = costs @ np.maximum(np.subtract(n_updates, UPDATES_OF_AN_EPOCH), 0)
        work = LEAST_WORK + SHARE_OF_TRAINING * training * (n_gibbs_steps + 2)
        n_rows = min(max(int(2.5 * work / costs.sum()), LEAST_ROWS), most_rows(layers))
        return cls(int(min(work, MOST_WORK) / costs[-1]), n_rows, n_jobs)


class Comparison(NamedTuple):
    visible_biases: Array  # of the top layer
    # The largest beyond two standard errors: along an axis, in standard deviations of the data, or
    # twice that in a cluster's share. For two equal clusters, these are the same.
    gap: float = 0.0
    n_draws: float = math.inf  # the independent draws that the samples are worth

    @property
    def is_off(self) -> bool:
        return self.gap > LARGEST_GAP and self.n_draws >= DRAWS_FOR_A_STEP


def most_rows(layers: list[Layer]) -> int:
    widest = max(max(layer.weights.shape) for layer in layers)
    return min(max(MOST_VALUES // widest, LEAST_ROWS), MOST_ROWS)


def compare(
    layers: list[Layer],
    bits: Array,
    means: Array | None,
    mend: bool,
    effort: Effort,
    rng: np.random.Generator,
) -> Comparison:
    """``bits`` are some of the data, and ``means`` those of the top's inputs over all, if known."""
    *lower, top = layers
    inputs = bits
    for layer in lower:
        inputs = layer.draw_up(inputs, rng)
    groups = Groups.of(bits, rng).at_least_two()
    labels = groups.group_of(bits)
    axes = Axes.of(inputs, inputs.mean(axis=0) if means is None else means, labels, groups.clusters)
    if not axes.directions.size:
        return Comparison(top.visible_biases)

    # Scouts find any modes that the model has and the data lack.
    chances = np.linspace(0, 1, TILE)[:, None]
    scouts = top.reversed().draw_up(rng.random((TILE, top.weights.shape[1])) < chances, rng)
    scouts = run_gibbs(top, scouts, SCOUTING_STEPS, rng, 1) > 0
    scouts = scouts[groups.are_strays(_passed_down(lower, scouts, rng))]
    inputs, labels = np.vstack([inputs, scouts]), np.r_[labels, np.full(len(scouts), -1)]
    draws = _Draws(inputs, Mixture.of_groups(inputs, labels), effort, rng)
    for _ in range(MOST_ROUNDS):
        states, log_weights = draws.of(top)
        offsets = axes.offsets(states)
        step = _step_to_zero_mean(offsets, log_weights) if mend else np.zeros(offsets.shape[1])
        top = top._replace(visible_biases=top.visible_biases + axes.directions @ step)
        log_weights = log_weights + offsets @ step
        n_draws, short = (
            effective_size(softmax(log_weights)),
            math.hypot(*step) <= LONGEST_LAST_STEP,
        )
        if (short and n_draws >= GOOD_DRAWS) or not draws.go_on(
            top, short or n_draws < LEAST_DRAWS
        ):
            break

    # The likelihood is now at its highest. But a loose cluster can match a mean by changing shape.
    states = _passed_down(lower, states, rng)
    clusters = groups.clusters[groups.group_of(states)]
    snapped = axes.snapped(offsets, clusters)
    step, least = np.zeros(len(step)), max(n_draws / 4, DRAWS_FOR_A_STEP)
    for _ in range(STEPS_TO_SHARES * mend * (n_draws >= DRAWS_FOR_A_STEP)):
        more = _step_to_zero_mean(snapped, log_weights + offsets @ step)
        if effective_size(softmax(log_weights + offsets @ (step + more))) < least:
            break
        step = step + more
        if math.hypot(*more) < SETTLED:
            break
    weights = softmax(log_weights + offsets @ step)
    ours, theirs = groups.members(states), groups.members(bits)
    compared = np.hstack([snapped, 2 * (ours - theirs.mean(axis=0))])
    gaps = weights @ compared
    gap = np.max(np.abs(gaps) - 2 * np.sqrt(weights**2 @ (compared - gaps) ** 2))
    biases = top.visible_biases + axes.directions @ step
    return Comparison(biases, float(gap), effective_size(weights))


def _passed_down(lower: list[Layer], states: Array, rng: np.random.Generator) -> Array:
    for layer in lower[::-1]:
        states = layer.reversed().draw_up(states, rng)
    return states


class _Draws:
    """Weighted draws of a layer's visible states, by ever dearer means."""

    def __init__(
        self, inputs: Array, mixture: Mixture, effort: Effort, rng: np.random.Generator
    ) -> None:
        self.inputs, self.mixture, self.effort, self.rng = inputs, mixture, effort, rng
        self.steps_left, self.n_temperatures, self.listing = effort.n_steps, 0, False

    def of(self, layer: Layer) -> tuple[Array, Array]:
        count, rng = self.effort.n_rows, self.rng
        if self.listing:
            return exact_draws(layer, MOST_ROWS, rng), np.zeros(MOST_ROWS)
        if not self.n_temperatures:
            return _draws_near_rows(layer, self.inputs, count, rng)
        length, n_jobs = self.n_temperatures, self.effort.n_jobs
        return annealed_draws(layer, self.mixture, count, length, rng, n_jobs)

    def go_on(self, layer: Layer, better: bool) -> bool:
        """Choose the means of the next round, and say whether that can be afforded."""
        n_units = min(layer.weights.shape)
        listing = 2 ** min(n_units, 64) // STATES_PER_STEP
        if better and n_units <= MAX_EXACT_UNITS and listing <= self.steps_left:
            self.listing = True
        n_groups = self.effort.n_rows // TILE + len(self.mixture.logits) // 2
        if better and not self.listing:
            # One long round is worth more than two short ones.
            longest, wanted = self.steps_left // n_groups, 4 * self.n_temperatures
            wanted = max(wanted, FIRST_TEMPERATURES)
            if longest < max(
                self.n_temperatures, FIRST_TEMPERATURES, n_units // UNITS_PER_TEMPERATURE
            ):
                return False
            self.n_temperatures = longest if longest < 4 * wanted else wanted
        self.steps_left -= listing if self.listing else self.n_temperatures * n_groups
        return self.steps_left >= 0


def _draws_near_rows(
    layer: Layer, rows: Array, count: int, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Draw from the mixture of p(h | row), as a jump does. Return visible states and log weights.

    That suffices unless the layer has many more likely hidden states than the rows lead to.
    """
    weights, visible_biases, hidden_biases = (array.astype(np.float32) for array in layer)
    sources = rows[rng.permutation(len(rows))[:MOST_SOURCES]].astype(np.float32)
    logits = np.clip(sources @ weights + hidden_biases, -LARGEST_LOGIT, LARGEST_LOGIT)
    chances = np.resize(expit(logits), (count, logits.shape[1]))
    hidden = (rng.random(chances.shape, np.float32) < chances).astype(np.float32)
    near = logsumexp(hidden @ logits.T - softplus(logits).sum(axis=1), axis=1)
    inputs = hidden @ weights.T + visible_biases
    log_weights = softplus(inputs).sum(axis=1, dtype=np.float64) + hidden @ hidden_biases
    return rng.random(inputs.shape, np.float32) < expit(inputs), log_weights - near


def _step_to_zero_mean(offsets: Array, log_weights: Array) -> Array:
    """Return the step, to be added to the log weights as ``offsets @ step``, that centres them."""

    def loss(step: Array, penalty: float) -> tuple[float, Array]:
        terms = log_weights + offsets @ step
        weights = np.exp(terms - terms.max())
        value = terms.max() + np.log(weights.sum()) + penalty / 2 * step @ step
        return value, weights @ offsets / weights.sum() + penalty * step

    start, log_weights = np.zeros(offsets.shape[1]), log_weights - log_weights.max()
    for penalty in PENALTIES:
        step = minimize(loss, start, (penalty,), "L-BFGS-B", jac=True, tol=1e-6).x
        if effective_size(softmax(log_weights + offsets @ step)) >= DRAWS_FOR_A_STEP:
            return np.asarray(step)
    return start
