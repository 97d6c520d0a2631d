"""Greedy training, layer by layer: the schedule around the gradient kernel."""

import copy
import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from scipy.special import logit

from dostk._io.schema import stored
from dostk._runtime.crew import Crew
from dostk._runtime.parallel import Threads
from dostk._simd.arrays import Array, round_up, row_batches
from dostk.rbm._chains import COST_PER_CALL, TILE, kernels, make_rbm_streams, step_cost
from dostk.rbm._layer import Layer, coin_entropy

INITIAL_SPREAD = 0.01
# The share of the way that the hidden centres move toward each batch's mean.
SLIDING = 0.01
# A jump costs about two Gibbs steps. This many come between two, times the square of the hidden
# units over 128, since few jumps succeed in wide layers. At a rate that never falls, the clusters'
# weights swing by as much as they can change from one jump to the next, so jumps come sooner.
STEPS_PER_JUMP, ONLINE_STEPS_PER_JUMP = 48, 12
CURVE_POINTS = 100
LEAST_UPDATES_PER_POINT = 25
PROBE_ROWS = 2000
# Below this many weights per thread, the threads would mostly wait for each other.
WEIGHTS_PER_THREAD = 12_000
# Layers with this many units on both sides train on weights that are rounded to 16 bits.
LEAST_ROUNDED = 100
# They stop when 128 weights of a unit have a larger sum of sizes, because sums saturate at 64.
LARGEST_ROUNDED_SUM, LARGEST_ROUNDED_RATE = 128, 1


class Settings(NamedTuple):
    sizes: tuple[int, ...]
    n_updates: tuple[int, ...]
    persistent: bool
    n_gibbs_steps: int
    learning_rate: float
    batch_size: int
    centered: bool
    propagate_means: bool
    online: bool  # one pass at a constant rate, with the chains and centres carried on
    seed: int
    jumps: bool

    def jump_period(self, n_hidden: int) -> int:
        """Return the updates from one jump to the next."""
        steps = ONLINE_STEPS_PER_JUMP if self.online else STEPS_PER_JUMP
        return math.ceil(steps * math.ceil(n_hidden / (2 * TILE)) ** 2 / (self.n_gibbs_steps + 2))


class Inputs(NamedTuple):
    """A layer's training data in one byte per value: 0/1, or probabilities times 255."""

    padded: Array
    n_units: int
    grey: bool

    @classmethod
    def collect(
        cls, batches: Iterable[tuple[slice, Array]], shape: tuple[int, int], grey: bool
    ) -> "Inputs":
        padded = np.zeros((shape[0], round_up(shape[1])), np.uint8)
        for rows, values in batches:
            padded[rows, : shape[1]] = np.rint(values * 255.0) if grey else values
        return cls(padded, shape[1], grey)

    def values(self, rows: slice | Array) -> Array:
        return np.asarray(self.padded[rows, : self.n_units] / (255 if self.grey else 1))

    def means(self) -> Array:
        # Sums of 256 bytes fit 16 bits, in which NumPy adds several times faster.
        sums = np.zeros(self.padded.shape[1], np.int64)
        for start in range(0, len(self.padded), 256):
            sums += self.padded[start : start + 256].sum(axis=0, dtype=np.uint16)
        return np.asarray(sums[: self.n_units] / len(self.padded) / (255 if self.grey else 1))


@stored(
    "RbmState",
    "weights visible_biases hidden_biases visible_centres hidden_centres chains streams",
    "curve n_updates n_rows_seen information baseline_error rounded",
)
@dataclass(eq=False)
class RbmState:
    """One layer, with all that its training needs to go on."""

    weights: Array
    visible_biases: Array
    hidden_biases: Array
    visible_centres: Array
    hidden_centres: Array
    chains: Array  # hidden states
    streams: Array
    curve: list[tuple[int, float]] = field(default_factory=list)
    n_updates: int = 0
    n_rows_seen: int = 0
    information: float = 0.0  # what the best hidden unit tells about the input, in nats
    baseline_error: float = 0.0  # of reconstructing every row as the mean
    rounded: bool = False  # whether it now trains on products in 16 bits

    def layer(self) -> Layer:
        return Layer.of(self.weights, self.visible_biases, self.hidden_biases)


@stored("StackState", "layers depth n_done")
@dataclass(eq=False)
class StackState:
    layers: list[RbmState]
    depth: int = 0  # the layer in training
    n_done: int = 0  # its updates in this fit; it is set up when the first is made


def _may_round(weights: Array, rate: float) -> bool:
    if min(weights.shape) < LEAST_ROUNDED or rate > LARGEST_ROUNDED_RATE:
        return False
    sizes = np.abs(weights)
    chunks = (
        side[k : k + 2 * TILE] for side in (sizes, sizes.T) for k in range(0, len(side), 2 * TILE)
    )
    return all(chunk.sum(axis=0).max() <= LARGEST_ROUNDED_SUM for chunk in chunks)


class Training:
    """A job for ``run_job``, whose unit of work is one update."""

    def __init__(
        self, data: Inputs, state: StackState, settings: Settings, threads: Threads
    ) -> None:
        self._state, self.settings, self.threads = state, settings, threads
        self._inputs, self._input_depth, self._n_features = data, 0, data.n_units
        self._machine: Any = None
        self._epoch: tuple[int, Array] = -1, np.empty(0)  # its number, and its order of rows

    @property
    def state(self) -> StackState:
        if self._machine is not None:
            rbm, machine = self._state.layers[self._state.depth], self._machine
            rbm.weights, rbm.streams = machine.weights(), machine.streams()
            rbm.visible_biases, rbm.hidden_biases = machine.biases(0), machine.biases(1)
            rbm.hidden_centres, rbm.chains = machine.centres(1).copy(), machine.states(1)
        return self._state

    def is_finished(self) -> bool:
        return self._state.depth == len(self.settings.sizes)

    def report(self) -> tuple[float, str]:
        state, settings = self._state, self.settings
        shapes = pairwise((self._n_features, *settings.sizes))
        costs = np.array([step_cost(shape) for shape in shapes])
        done = [*settings.n_updates[: state.depth], state.n_done, *[0] * len(costs)][: len(costs)]
        depth = min(state.depth, len(costs) - 1)
        note = (
            f"layer {depth + 1}/{len(costs)}, update {done[depth]:,}/{settings.n_updates[depth]:,}"
        )
        return float(costs @ done / (costs @ settings.n_updates)), note

    def advance(self, most: int) -> int:
        state, settings = self._state, self.settings
        if self._machine is None:
            self._begin_layer()
        machine, rbm, total = (
            self._machine,
            state.layers[state.depth],
            settings.n_updates[state.depth],
        )
        interval = max(total // CURVE_POINTS, LEAST_UPDATES_PER_POINT)
        cost = step_cost(rbm.weights.shape) * (settings.n_gibbs_steps + 2) * len(rbm.chains) // TILE
        count = min(most, total - state.n_done, interval - state.n_done % interval)
        batches = self._batches(state.n_done, min(count, max(4 * COST_PER_CALL // cost, 1)))
        count = len(batches)
        decay = 1 if settings.online else 1 - (state.n_done + np.arange(count)) / total
        rates = np.full(count, settings.learning_rate * decay, np.float32)
        inputs, sliding = self._inputs, SLIDING * settings.centered
        period = settings.jump_period(rbm.weights.shape[1])
        jumps = np.uint8(settings.jumps & ((rbm.n_updates + np.arange(count)) % period == 0))
        arguments = (batches, rates, sliding, settings.n_gibbs_steps, settings.persistent, jumps)
        with self._crew.shift(count) as n_workers:
            try:
                self.threads.map(
                    lambda k: machine.train(k, n_workers, inputs.padded, inputs.grey, *arguments),
                    range(n_workers),
                )
            except BaseException:
                machine.abort()
                raise
        state.n_done += count
        rbm.n_updates += count
        if state.n_done % interval == 0 or state.n_done == total:
            error = machine.reconstruction_error(inputs.padded, inputs.grey, self._probe)
            rbm.curve.append((rbm.n_updates, error))
            if rbm.rounded and not _may_round(machine.weights(), settings.learning_rate):
                self.state.layers[state.depth].rounded, self._machine = False, None
        if state.n_done == total:
            self._end_layer()
        return count

    def _rng(self, *purpose: int) -> np.random.Generator:
        """Randomness is keyed by its use, so a resumed run draws what an unbroken one would."""
        return np.random.default_rng([self.settings.seed, *purpose])

    def _batches(self, first: int, count: int) -> Array:
        """Cut batches from an endless run of shuffled epochs. Online, there is one epoch."""
        n_rows = len(self._inputs.padded)
        size = min(self.settings.batch_size, n_rows)
        start, stop = first * size, (first + count) * size
        if self.settings.online and stop > n_rows:
            stop, size = (stop - size, size) if count > 1 else (n_rows, n_rows - start)
        pieces = []
        for epoch in range(start // n_rows, math.ceil(stop / n_rows)):
            if epoch != self._epoch[0]:
                self._epoch = epoch, self._rng(0, self._state.depth, epoch).permutation(n_rows)
            pieces.append(self._epoch[1][max(start - epoch * n_rows, 0) : stop - epoch * n_rows])
        return np.concatenate(pieces).reshape(-1, size)

    def _begin_layer(self) -> None:
        state = self._state
        while self._input_depth < state.depth:
            self._inputs = self._passed_up(state.layers[self._input_depth].layer())
            self._input_depth += 1
        self._epoch = -1, np.empty(0)
        self._probe = self._rng(1, state.depth).permutation(len(self._inputs.padded))[:PROBE_ROWS]
        if state.n_done == 0:
            old = state.layers[state.depth] if state.depth < len(state.layers) else None
            state.layers[state.depth : state.depth + 1] = [self._prepared(old)]
        rbm = state.layers[state.depth]
        most = min(rbm.weights.size // WEIGHTS_PER_THREAD, math.ceil(rbm.weights.shape[1] / TILE))
        n_workers = max(min(self.threads.count, most), 1)
        self._crew = Crew(n_workers)
        parameters = rbm.weights, rbm.visible_biases, rbm.hidden_biases
        self._machine = kernels.Machine(*parameters, rbm.streams, len(rbm.chains), n_workers)
        if state.n_done == 0:
            rbm.rounded = _may_round(rbm.weights, self.settings.learning_rate)
        if rbm.rounded:
            self._machine.round_weights()
        self._machine.set_states(1, rbm.chains)
        self._machine.centres(0)[:] = rbm.visible_centres * self.settings.centered
        self._machine.centres(1)[:] = rbm.hidden_centres * self.settings.centered

    def _prepared(self, old: RbmState | None) -> RbmState:
        """Return a new layer, or an old one with its centres and chains fitted to the new data."""
        settings, inputs = self.settings, self._inputs
        rng, means, n_rows = self._rng(2, self._state.depth), inputs.means(), len(inputs.padded)
        shape = inputs.n_units, settings.sizes[self._state.depth]
        if old is not None and settings.online and len(old.chains) == settings.batch_size:
            rbm = copy.copy(old)
            rbm.curve, rbm.n_rows_seen = list(old.curve), old.n_rows_seen + n_rows
            rbm.visible_centres = old.visible_centres + (means - old.visible_centres) * (
                n_rows / rbm.n_rows_seen
            )
            return rbm
        if old is None:
            smoothed = (means * n_rows + 0.5) / (n_rows + 1)
            layer = Layer(
                INITIAL_SPREAD * rng.normal(size=shape), logit(smoothed), np.zeros(shape[1])
            )
        else:
            layer = old.layer()
        n_chains = settings.batch_size if settings.online else min(settings.batch_size, n_rows)
        chances = layer.up(inputs.values(np.resize(self._probe, n_chains)))
        chains = rng.random(chances.shape) < chances
        if old is not None and settings.jumps:
            # Only chains that are in a cluster can take its weight away, if the new data lack it.
            chains[: n_chains // 2] = np.resize(old.chains, (n_chains // 2, shape[1]))
        return RbmState(
            weights=layer.weights.astype(np.float32),
            visible_biases=layer.visible_biases.astype(np.float32),
            hidden_biases=layer.hidden_biases.astype(np.float32),
            visible_centres=means,
            hidden_centres=chances.mean(axis=0),
            chains=chains,
            streams=make_rbm_streams(rng, shape),
            curve=list(old.curve) if old else [],
            n_updates=old.n_updates if old else 0,
            n_rows_seen=n_rows,
        )

    def _end_layer(self) -> None:
        state = self.state
        rbm, probe = state.layers[state.depth], self._inputs.values(self._probe[:500])
        with np.errstate(invalid="ignore"):
            chances = rbm.layer().up(probe)
        information = coin_entropy(chances.mean(axis=0)) - coin_entropy(chances).mean(axis=0)
        rbm.information, rbm.baseline_error = (
            float(information.max()),
            float(probe.var(axis=0).mean()),
        )
        self._machine = None
        state.depth, state.n_done = state.depth + 1, 0

    def _passed_up(self, layer: Layer) -> Inputs:
        rng, means = self._rng(3, self._input_depth), self.settings.propagate_means
        shape = len(self._inputs.padded), len(layer.hidden_biases)

        def passed(rows: slice) -> Array:
            values = self._inputs.values(rows)
            return layer.up(values) if means else layer.draw_up(values, rng)

        batches = row_batches(shape[0], max(layer.weights.shape))
        return Inputs.collect(((rows, passed(rows)) for rows in batches), shape, means)
