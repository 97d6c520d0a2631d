"""The paths of the row-wise kernel. It steers by rounded rows; recorded levels are exact.

errors
    U = beta * E, which gives every level.
hinge
    U = sum(max(0, 1 - beta * margin)), with margins in units of a random network's output. It
    slopes toward the solutions and so gets there sooner. But it favours rows that are barely wrong,
    and would give any other level too low.
soft hinge
    A flip of a filter's weight changes all units above, so on many rows the filters freeze early,
    wherever they happen to be. Here their weights start anywhere from -1 to 1, where they can move
    in small steps. As beta grows, a potential pulls them toward ±1, and then they are drawn out
    all the way. The work of both enters the log weights. This only pays in long passes.
"""

import numpy as np

from dostk._simd.arrays import Array
from dostk._simd.dispatch import load_kernels
from dostk._simd.streams import make_streams
from dostk.networks._data import Data
from dostk.networks._general._rowwise.layout import RowLayout, fits
from dostk.sampling._annealing.path import Mover, Path, Trace

kernels = load_kernels("networks._general._rowwise._kernels")

# The potential rises to this many nats between the first two betas, and the filters are drawn out
# up to the third.
BARRIER, FILTER_BETAS = 9.0, (1.0, 5.0, 7.5)
# Below this beta, or while they are soft, each filter is tried once per sweep; then one of them is.
LAST_MOBILE = 3.0
# Hard filters give way to soft ones if the variance of the log weights times the sweeps exceeds it.
HARD_PATIENCE = 10_000
# Ties per random network, beyond which the hinge is of no use; and the networks that are tried,
# as far as this work allows.
MOST_TIES, N_PROBES, PROBING_WORK = 0.5, 16, 2 * 10**9
COLDEST_PER_ROW = 100
OVERHEAD_IN_ROWS = 200


def row_paths(data: Data, wanted: Array, ranks: Array) -> list[Path]:
    """Return the paths that suit these data and levels, in the order in which to try them."""
    if not fits(data):
        return []
    layout = RowLayout(data)
    errors = RowPath("errors", data, layout, ranks)
    if not wanted[0] or wanted.sum() > 1 or _ties_often(errors):
        return [errors]
    names = ["hinge", "soft hinge"][: 1 + bool(layout.conv["n_filters"])]
    return [*(RowPath(name, data, layout, ranks) for name in names), errors]


def _ties_often(path: "RowPath") -> bool:
    """The hinge charges a row for a tie even if it wins it, which spreads the weights widely."""
    rng, layout = np.random.default_rng(0), path.layout
    mover, streams, n_near = _RowMover(path, path.draw(rng)), make_streams(rng), 0
    n_probes = int(np.clip(PROBING_WORK // (path.rung_steps * path.step_cost), 1, N_PROBES))
    for _ in range(n_probes):
        mover.move(streams, 0, np.zeros(2))
        n_near += int(np.count_nonzero(np.abs(mover.margins) < layout.doubt))
    by_chance = layout.n_rows * layout.doubt / layout.spread
    return n_near / n_probes > MOST_TIES + 3 * by_chance


class RowPath(Path):
    group_size = population_size = 1

    def __init__(self, name: str, data: Data, layout: RowLayout, ranks: Array) -> None:
        self.name, self.data, self.layout, self.ranks = name, data, layout, ranks
        self.solutions_only, self.n_filters = name != "errors", layout.conv["n_filters"]
        self.n_filter_weights = self.n_filters * layout.conv["fan_in"]
        self.rung_steps, self.step_cost = (
            data.architecture.n_weights,
            layout.n_rows + OVERHEAD_IN_ROWS,
        )
        own_inputs = layout.fan_in + layout.conv["n_positions"] if self.n_filters else 0
        self.working_bytes = 4 * len(layout.labels) * (2 * layout.n_units + own_inputs)
        if self.solutions_only:
            self.start_cost, self.coldest = layout.n_rows, COLDEST_PER_ROW * layout.n_rows
        if name == "hinge" and self.n_filters:
            self.patience = HARD_PATIENCE

    def draw(self, rng: np.random.Generator) -> Array:
        weights = self.data.architecture.draw(rng).astype(np.int8)
        sizes = 2 * rng.integers(kernels.LATENT // 2 + 1, size=self.n_filter_weights) + 1
        weights[: self.n_filter_weights] *= sizes.astype(np.int8)
        return weights[:, None]

    def decode(self, states: Array, chains: Array) -> Array:
        return np.sign(states.T[chains])

    def mover(self, states: Array) -> Mover:
        return _RowMover(self, states)

    def filters_at(self, betas: Array) -> tuple[Array, Array, Array]:
        """Return the softness, the pull per unit of latent size, and the log of its normaliser."""
        if self.name != "soft hinge":
            return (np.zeros(len(betas)),) * 3
        pull = np.interp(betas, FILTER_BETAS[:2], (0, BARRIER / kernels.LATENT))
        weights = np.exp(np.outer(pull, np.arange(1, kernels.LATENT + 1, 2)))
        log_normaliser = self.n_filter_weights * np.log(weights.mean(axis=1))
        return np.interp(betas, FILTER_BETAS[1:], (1, 0)), pull, log_normaliser


class _RowMover:
    def __init__(self, path: RowPath, states: Array) -> None:
        self.path, self.states = path, states
        self.chain = kernels.Chain(path.layout, states[:, 0], path.solutions_only)
        self.margins = np.zeros(path.layout.n_rows, np.int32)

    def reload(self) -> None:
        self.chain.reload()

    def move(self, streams: Array, first_rung: int, betas: Array) -> Trace:
        path, hinge, shape = self.path, self.path.solutions_only, (len(betas) - 1, 1)
        gains = betas / (path.layout.spread if hinge else 1)
        softness, pull, log_normaliser = path.filters_at(betas)
        work, excess, levels = np.empty(shape), np.zeros(shape), np.full(shape, -1)
        best, best_rank = self.states, 2**31
        for rung, new in enumerate(range(1, len(betas))):
            both, size = slice(rung, new + 1), np.abs(self.states[: path.n_filter_weights]).sum()
            mobile = softness[new] or abs(betas[new]) < LAST_MOBILE
            n_moves = path.n_filters if mobile else min(path.n_filters, 1)
            done, cost = self.chain.climb(
                streams, gains[both], softness[both], pull[new], n_moves, self.margins
            )
            work[rung] = done + log_normaliser[new] - log_normaliser[rung]
            work[rung] -= size * (pull[new] - pull[rung])
            if not hinge:
                levels[rung] = errors = self._errors()
                excess[rung] = cost - gains[new] * errors
            elif (
                not softness[new] and self.margins.min() > -path.layout.doubt and not self._errors()
            ):
                levels[rung], excess[rung] = 0, cost
            rank = path.ranks[
                np.count_nonzero(self.margins <= 0) if levels[rung] < 0 else levels[rung, 0]
            ]
            if rank < best_rank and not softness[new]:
                best, best_rank = self.states.copy(), rank
        outliers = path.decode(best, np.zeros(3, np.intp))  # integer levels need no extremes
        return Trace(work, levels, excess, None, outliers, np.full(3, best_rank))

    def _errors(self) -> int:
        """Count exactly: rows whose rounded margin is near 0 are computed again."""
        data, doubt = self.path.data, self.path.layout.doubt
        errors = int(np.count_nonzero(self.margins <= -doubt))
        if len(near := np.flatnonzero(np.abs(self.margins) < doubt)):
            classes = data.arithmetic.classify(data.rows[near], np.sign(self.states[:, 0]))
            errors += int(np.count_nonzero(classes != data.labels[near]))
        return errors
