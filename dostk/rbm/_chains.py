"""Gibbs chains of one RBM: samples, and ln Z."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import expit, logit, logsumexp, softmax

from dostk._binary.annealing import anneal_until_precise
from dostk._binary.rows import states_of
from dostk._runtime.parallel import Threads
from dostk._simd.arrays import Array
from dostk._simd.dispatch import load_kernels
from dostk._simd.streams import make_streams
from dostk.rbm._layer import Layer, softplus

kernels = load_kernels("rbm._kernels")

TILE = 64
MAX_EXACT_UNITS = 20
ANNEALED_CHAINS = 128
# A Gibbs step of 64 chains costs about as much as its weights plus this many per unit.
UNIT_COST = 60
COST_PER_CALL = 10**8
COST_OF_ANNEALING = 2 * 10**10
MAX_TEMPERATURES = 130_000


def make_rbm_streams(rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
    return make_streams(rng, sum(-(-n_units // TILE) for n_units in shape))


def step_cost(shape: tuple[int, ...]) -> int:
    return shape[0] * shape[1] + UNIT_COST * sum(shape)


def _drive(
    layer: Layer,
    starts: Array,
    n_steps: int,
    advance: Callable[[Any, slice, int, int], None],
    rng: np.random.Generator,
    n_jobs: int | None,
) -> Array:
    """Run chains in groups, in short calls of ``advance``, and return their visible states."""
    groups = [slice(start, start + TILE) for start in range(0, len(starts), TILE)]
    stride = max(COST_PER_CALL // step_cost(layer.weights.shape), 1)

    def run(task: tuple[slice, Array]) -> Array:
        rows, streams = task
        machine = kernels.Machine(*layer, streams, len(starts[rows]))
        machine.set_states(0, starts[rows])
        for first in range(0, n_steps, stride):
            if not threads.stop.is_set():
                advance(machine, rows, first, min(first + stride, n_steps))
        return np.asarray(machine.states(0))

    with Threads(n_jobs, len(groups)) as threads:
        tasks = [(rows, make_rbm_streams(rng, layer.weights.shape)) for rows in groups]
        return np.concatenate(threads.map(run, tasks))


def run_gibbs(
    layer: Layer, starts: Array, n_steps: int, rng: np.random.Generator, n_jobs: int | None
) -> Array:
    return _drive(
        layer,
        starts,
        n_steps,
        lambda machine, _, first, stop: machine.run(stop - first),
        rng,
        n_jobs,
    )


def anneal_from(
    layer: Layer,
    starts: Array,
    bases: Array,
    betas: Array,
    rng: np.random.Generator,
    n_jobs: int | None,
) -> tuple[Array, Array]:
    """Take chains through ``betas``; return their visible states and log weights.

    At 0 the visible units are independent, with a row of ``bases`` as biases for each 64 chains.
    """
    log_weights = np.zeros(len(starts))

    def advance(machine: Any, rows: slice, first: int, stop: int) -> None:
        machine.anneal(bases[rows.start // TILE], betas[first : stop + 1], log_weights[rows])

    return _drive(layer, starts, len(betas) - 1, advance, rng, n_jobs), log_weights


def starting_states(layer: Layer, anchors: Array, count: int, rng: np.random.Generator) -> Array:
    """Return visible states: exact draws if a side is small, or else below the anchors."""
    n_visible, n_hidden = layer.weights.shape
    if min(n_visible, n_hidden) > MAX_EXACT_UNITS:
        if anchors.shape[1] != n_hidden:  # the weights were replaced by hand
            anchors = rng.random((count, n_hidden)) < 0.5
        return layer.reversed().draw_up(anchors[rng.permutation(count) % len(anchors)], rng)
    return exact_draws(layer, count, rng)


def exact_draws(layer: Layer, count: int, rng: np.random.Generator) -> Array:
    """Return visible states, by listing all states of the smaller side."""
    n_visible, n_hidden = layer.weights.shape
    small = layer if n_visible <= n_hidden else layer.reversed()
    chances = softmax(small.log_weights_of_all())
    states = states_of(rng.choice(len(chances), count, p=chances), min(n_visible, n_hidden))
    return states if small is layer else small.draw_up(states, rng)


def log_partition(
    layer: Layer, anchors: Array, rng: np.random.Generator, n_jobs: int | None
) -> tuple[float, float]:
    """Return ln Z and its standard error."""
    n_visible, n_hidden = layer.weights.shape
    if min(n_visible, n_hidden) > MAX_EXACT_UNITS:
        return annealed_log_partition(layer, anchors, rng, n_jobs)
    small = layer if n_visible <= n_hidden else layer.reversed()
    return float(logsumexp(small.log_weights_of_all())), 0.0


def annealed_log_partition(
    layer: Layer, anchors: Array, rng: np.random.Generator, n_jobs: int | None
) -> tuple[float, float]:
    """Anneal between the RBM and independent units with about its means."""

    def settled(n_steps: int) -> Array:
        starts = starting_states(layer, anchors, ANNEALED_CHAINS, rng)
        return run_gibbs(layer, starts, n_steps, rng, n_jobs)

    means = layer.reversed().up(layer.up(settled(100))).mean(axis=0)
    base = logit(np.clip(means, 0.01, 0.99)).astype(np.float32)

    def anneal(betas: Array) -> Array:
        if betas[0] == 0:
            starts = rng.random((ANNEALED_CHAINS, len(base))) < expit(base)
        else:
            starts = settled(len(betas) // 4)
        return anneal_from(
            layer, starts, np.array([base] * (len(starts) // TILE)), betas, rng, n_jobs
        )[1]

    most = min(COST_OF_ANNEALING // step_cost(layer.weights.shape), MAX_TEMPERATURES)
    ratio = anneal_until_precise(anneal, most, "the top RBM")
    log_base = softplus(base.astype(np.float64)).sum() + len(layer.hidden_biases) * np.log(2)
    return float(log_base + ratio.value), ratio.se
