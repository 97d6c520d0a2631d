"""Networks of a fitted module: those that the fit kept, and new draws from a level or a bin."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from dostk._density.binning import Range
from dostk._runtime.parallel import Workers
from dostk._simd.arrays import Array
from dostk._torch import modules
from dostk._torch.guessing import MOST_DRAWS
from dostk._torch.paths import LossPath, error_paths
from dostk._torch.problem import Chunk, Problem, unwrap
from dostk._torch.reading import Reading
from dostk._torch.records import Inputs, SampledModule
from dostk._torch.running import to_array
from dostk.sampling._annealing.draws import MOST_GROUPS, Redraw
from dostk.sampling._annealing.passes import Leg
from dostk.sampling._annealing.tally import Weighed
from dostk.sampling._budget import Budget
from dostk.sampling._drawing import Draws, Fit, Order, Show, Source, draw

N_RECOGNISED = 4
LEAST_ROW_BATCH = 256
# Of the records of a pass, about this fraction tell in any one bin of a loss.
BIN_VISITS = 0.005


def signature(problem: Problem, voters: Array) -> Array:
    """Return numbers by which the module and its loss are recognised."""

    def read(outputs: Any, chunk: Chunk) -> Tensor:
        if problem.task.loss in ("loss", "module"):
            return problem.loss_of(outputs, chunk)[None]
        flat = unwrap(outputs).ravel()
        return (flat @ torch.arange(len(flat), device=flat.device).to(flat).cos())[None]

    return to_array(problem.values(read, problem.tensor(voters[:N_RECOGNISED]))).sum(axis=1)


def rebuild(fit: SampledModule, module: nn.Module, function: Any, device: torch.device) -> Problem:
    """Without the ``function`` of a user's own loss, only the module's shapes can be checked."""
    prior, own = fit.task.prior, dict(module.named_parameters())
    same = [tuple(getattr(own.get(name), "shape", [-1])) for name in prior.names] == prior.shapes
    problem = Problem(fit.task, module, function, device) if same else None
    if problem and (function is not None or fit.task.loss != "loss"):
        gaps = np.abs(signature(problem, fit.voters) - fit.signature)
        same = bool(gaps.max() <= 1e-3 * np.abs(fit.signature).max())
    if not (problem and same):
        raise ValueError(
            "This is not the module, or the loss, that was fitted: its parameters or its outputs "
            "differ. Frozen parameters and running statistics must be the same too."
        )
    return problem


def _statistics(problem: Problem, state: Tensor) -> dict[str, Tensor]:
    """Return the buffers with which the normalisations give what they gave on the fitted rows."""
    buffers, names = {}, problem.task.fresh_norms
    if names:
        inputs = modules.norm_inputs(problem.own, lambda: problem.outputs(state, problem.chunks[0]))
        for name in names:
            values = inputs[name].transpose(0, 1).flatten(1)
            buffers[f"{name}.running_mean"] = values.mean(dim=1)
            buffers[f"{name}.running_var"] = values.var(dim=1, correction=0)
    return buffers


def outputs_of(
    problem: Problem, module: nn.Module, states: Array, X: Inputs, classify: bool
) -> Iterator[Array]:
    """Yield each network's votes for the classes, or its probabilities or outputs."""
    task = problem.task
    stored = Problem(replace(task, fresh_norms=()), module, None, problem.device)
    size = min(task.chunk_size, max(task.n_rows, LEAST_ROW_BATCH))
    chunks = stored.chunks_of(X, problem.y[:0], size)

    def read(chunk: Chunk) -> Tensor:
        outputs = unwrap(
            stored.own(**chunk.X) if isinstance(chunk.X, dict) else stored.own(chunk.X)
        )
        if not isinstance(outputs, Tensor):
            raise ValueError(
                "predict needs outputs that are one tensor. Load sample_networks into the module "
                "instead."
            )
        if not classify:
            return outputs
        logits = stored.logits(outputs)
        if task.loss == "errors":
            return nn.functional.one_hot(logits.argmax(dim=1), logits.shape[1])
        return logits.softmax(dim=-1)

    for state in problem.tensor(states):
        for name, values in _statistics(problem, state).items():
            setattr(*modules.owner_of(stored.own, name), values)
        stored.load(stored.parameters(state))
        yield np.concatenate([to_array(read(chunk)) for chunk in chunks])


def state_dicts(problem: Problem, module: nn.Module, states: Array) -> list[dict[str, Tensor]]:
    """Return all entries of ``module.state_dict()``, tied ones under each of their names."""
    entries, result = module.state_dict(keep_vars=True), []
    names = {id(parameter): name for name, parameter in module.named_parameters()}
    for state in problem.tensor(states):
        drawn = problem.parameters(state) | _statistics(problem, state)
        values = {key: drawn.get(names.get(id(each), key), each) for key, each in entries.items()}
        result.append(
            {key: each.detach().to(entries[key], copy=True) for key, each in values.items()}
        )
    return result


def draw_states(
    reading: Reading,
    fit: SampledModule,
    walk: Fit,
    ends: tuple[float, float],
    log_probability: float,
    n: int,
    rng: np.random.Generator,
) -> Draws:
    """Return states from the prior, given that their energy lies within ``ends``."""
    (problem, _, size, most_threads, _), order = reading, Order(np.zeros(1, int), n)
    ladder, budget, n_populations = fit.ladder, walk.settings.budget, walk.settings.n_populations
    if ladder is None or math.log(n) - log_probability < math.log(MOST_DRAWS):
        return draw(_Plain(problem, ends, n, budget, rng), order, rng)
    if problem.task.loss == "errors":
        order = Order(np.where(np.arange(problem.levels.count) == ends[0], 0, -1), n)
        paths = error_paths(problem, size, n_populations, fit.units, order.wanted)
    else:
        paths = [LossPath(problem, size, n_populations, fit.units)]
        paths[0].coldest = fit.spectrum.reach[1] * fit.units[0]
        ladder = replace(ladder, visit_fractions=np.array([BIN_VISITS]))

    class RedrawBin(Redraw):
        """A bin of a loss is its only level. Within it, states are weighed back to the prior."""

        def _legs(self) -> list[Leg]:
            return [Leg(1, ends[0] / fit.units[0])]

        def _collect(self, stage: Weighed, counts: bool) -> None:
            losses, (low, high) = stage.levels, np.divide(ends, fit.units[0])
            back = np.exp(np.maximum(stage.slope * (np.minimum(losses, high) - high), -300))
            back *= losses != fit.units[1] / fit.units[0]
            weights = stage.weights * back * ((low <= losses) & (losses <= high))
            in_bin = stage._replace(levels=np.zeros(losses.shape, int), weights=weights)
            super()._collect(in_bin, counts)

    kind = Redraw if problem.task.loss == "errors" else RedrawBin
    with Workers(budget.n_jobs, MOST_GROUPS, paths, most_threads > 1) as workers:
        return draw(kind(problem, paths, order, walk, ladder, workers, rng), order, rng)


class _Plain(Source):
    """Draws from the prior, of which those within the ends count."""

    def __init__(
        self, problem: Problem, ends: Range, n: int, budget: Budget, rng: np.random.Generator
    ) -> None:
        self.problem, self.ends, self.counts, self.budget = problem, ends, np.array([n]), budget
        self.seed = int(rng.integers(2**62))

    def advance(self, most: int, show: Show) -> int:
        problem, self.seed = self.problem, self.seed + 1
        energies = problem.energies(
            states := problem.noise(self.seed, problem.batch, problem.n_sites)
        )
        rows = np.flatnonzero((self.ends[0] <= energies) & (energies <= self.ends[1]))
        show(0 * rows, states[rows].cpu().numpy(), np.ones(len(rows)), self.n_steps + rows)
        self.n_steps += problem.batch
        return 1
