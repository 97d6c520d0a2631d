"""Drawing from one RBM, with its modes in their right proportions or with a warning."""

import math

import numpy as np
from scipy.special import softmax

from dostk._binary.modes import Mixture, have_forgotten
from dostk._simd.arrays import Array, round_up
from dostk._simd.streams import resample
from dostk._validation.warning import warn
from dostk.exceptions import SlowMixingWarning
from dostk.rbm._chains import (
    MAX_EXACT_UNITS,
    TILE,
    anneal_from,
    run_gibbs,
    starting_states,
    step_cost,
)
from dostk.rbm._layer import Layer

N_PILOTS = 256
MOST_COMPONENTS = 12
FIRST_TEMPERATURES = 500
# Annealed chains per row drawn, up to a limit; and the share of them that must count in effect.
POOL_PER_ROW, LEAST_POOL, LARGEST_POOL = 4, 1024, 2**15
LEAST_EFFECTIVE = 0.2
# In units of step_cost: some seconds, or this many times what the Gibbs steps cost.
LEAST_WORK, WORK_IN_RUNS = 4 * 10**9, 50


def draw_visible(
    layer: Layer,
    anchors: Array,
    count: int,
    n_steps: int,
    rng: np.random.Generator,
    n_jobs: int | None,
) -> Array:
    """``anchors`` are hidden states of rows of the data, or of the chains of training."""
    starts = starting_states(layer, anchors, count, rng)
    if min(layer.weights.shape) > MAX_EXACT_UNITS:
        shares = np.linspace(0, 1, N_PILOTS // 2)[:, None]
        scouts = layer.reversed().draw_up(
            rng.random((len(shares), layer.weights.shape[1])) < shares, rng
        )
        pilots = np.concatenate([starting_states(layer, anchors, N_PILOTS, rng), scouts])
        pilots = run_gibbs(layer, pilots, math.ceil(n_steps / 4), rng, n_jobs)
        if not have_forgotten(
            pilots, run_gibbs(layer, pilots, math.ceil(n_steps / 2), rng, n_jobs)
        ):
            mixture = Mixture.fit(pilots, np.ones(len(pilots)), rng, MOST_COMPONENTS)
            starts = _resampled(layer, mixture, count, n_steps, rng, n_jobs)
    return run_gibbs(layer, starts, n_steps, rng, n_jobs)


def effective_size(weights: Array) -> float:
    """Return the independent draws that weighted ones are worth; the weights sum to 1."""
    return float(1 / np.sum(weights**2))


def annealed_draws(
    layer: Layer,
    mixture: Mixture,
    count: int,
    n_temperatures: int,
    rng: np.random.Generator,
    n_jobs: int | None,
) -> tuple[Array, Array]:
    """Anneal ``count`` chains or more, some from each component. Return states and log weights."""
    n_groups = np.ceil(softmax(mixture.log_shares) * count / TILE).astype(int)
    mixture = mixture._replace(log_shares=np.log(n_groups / n_groups.sum()))
    components = np.repeat(np.arange(len(n_groups)), n_groups * TILE)
    starts, betas = mixture.draw(components, rng), np.linspace(0, 1, n_temperatures + 1)
    states, log_weights = anneal_from(
        layer, starts, mixture.logits[components[::TILE]], betas, rng, n_jobs
    )
    claims = mixture.traced(components, states).log_claim(states, components)
    return states, log_weights + mixture.log_normalisers[components] + claims


def _resampled(
    layer: Layer,
    mixture: Mixture,
    count: int,
    n_steps: int,
    rng: np.random.Generator,
    n_jobs: int | None,
) -> Array:
    """Anneal ever more slowly, and draw among the chains by their weights."""
    size = int(np.clip(POOL_PER_ROW * count, LEAST_POOL, LARGEST_POOL))
    cost = step_cost(layer.weights.shape)
    work = max(LEAST_WORK, WORK_IN_RUNS * n_steps * cost * round_up(count, TILE) // TILE)
    most = max(work // (cost * (size // TILE + len(mixture.logits) // 2)), 1)
    length = min(FIRST_TEMPERATURES, most)
    while True:
        states, log_weights = annealed_draws(layer, mixture, size, length, rng, n_jobs)
        weights = softmax(log_weights)
        effective = effective_size(weights)
        if effective >= LEAST_EFFECTIVE * min(len(weights), max(size, count)) or 4 * length > most:
            break
        length *= 4
    if effective < min(LEAST_EFFECTIVE * size, count):
        warn(
            SlowMixingWarning,
            f"The chains of the top RBM do not cross between its modes in {n_steps:,} steps, and "
            f"annealing gave only {effective:.0f} independent starts for {count:,} rows. The rows "
            "are plausible, but how often each kind occurs cannot be trusted. Raise n_steps.",
        )
    return states[rng.permutation(resample(weights, count, rng))]
