"""Networks of a fitted module: those that the fit kept, and new draws from a level or a bin."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from dostk._runtime.progress import Progress
from dostk._simd.arrays import Array
from dostk._torch.guessing import MOST_DRAWS
from dostk._torch.paths import LossPath, error_paths
from dostk._torch.problem import Problem, to_logits
from dostk._torch.reading import Reading
from dostk._torch.records import SampledModule
from dostk.sampling._annealing.draws import Redraw, redraw
from dostk.sampling._annealing.passes import Leg
from dostk.sampling._annealing.tally import Weighed
from dostk.sampling._drawing import Budget, Fit, OutOfBudgetError

N_RECOGNISED = 4
LEAST_ROW_BATCH = 256
# Of the records of a pass, about this fraction tell in any one bin of a loss.
BIN_VISITS = 0.005


def signature(problem: Problem, voters: Array) -> Array:
    """Return numbers by which the module and its loss are recognised."""

    def read(outputs: Any) -> Tensor:
        if problem.function is not None:
            return problem.loss_of(outputs)
        return (
            outputs.ravel() @ torch.arange(outputs.numel(), device=outputs.device).to(outputs).cos()
        )

    return problem.batched(read, problem.tensor(voters[:N_RECOGNISED])).double().cpu().numpy()


def rebuild(fit: SampledModule, module: nn.Module, function: Any, device: torch.device) -> Problem:
    """Without the ``function`` of a user's own loss, only the module's shapes can be checked."""
    prior, own = fit.task.prior, dict(module.named_parameters())
    same = [tuple(getattr(own.get(name), "shape", [-1])) for name in prior.names] == prior.shapes
    problem = Problem(fit.task, module, function, device)
    if same and (function is not None or fit.task.loss != "loss"):
        gaps = np.abs(signature(problem, fit.voters) - fit.signature)
        same = bool(gaps.max() <= 1e-3 * np.abs(fit.signature).max())
    if not same:
        raise ValueError(
            "This is not the module, or the loss, that was fitted: its parameters or its outputs "
            "differ. Frozen parameters and running statistics must be the same too."
        )
    return problem


def mean_outputs(problem: Problem, voters: Array, X: Array) -> Array:
    """Return the voters' votes for each class, or their mean probabilities or outputs."""

    def each(rows: Tensor) -> Iterator[Tensor]:
        for state in problem.tensor(voters):
            outputs = problem.outputs(state, rows)
            if not isinstance(outputs, Tensor):
                raise ValueError(
                    "predict needs outputs that are one tensor. Load sample_networks into the "
                    "module instead."
                )
            if problem.task.loss == "errors":
                logits = to_logits(outputs)
                outputs = nn.functional.one_hot(logits.argmax(dim=1), logits.shape[1])
            elif problem.task.loss == "log_loss":
                outputs = to_logits(outputs).softmax(dim=1)
            yield outputs.cpu().double()

    size = max(len(problem.X), LEAST_ROW_BATCH)
    batches = (problem.tensor(X[start : start + size]) for start in range(0, len(X), size))
    return np.concatenate([np.asarray(sum(each(rows))) for rows in batches]) / len(voters)


def state_dicts(problem: Problem, module: nn.Module, states: Array) -> list[dict[str, Tensor]]:
    """Return all entries of ``module.state_dict()``, tied ones under each of their names."""
    entries, result = module.state_dict(keep_vars=True), []
    names = {id(parameter): name for name, parameter in module.named_parameters()}
    for state in problem.tensor(states):
        drawn = problem.parameters(state)
        values = {key: drawn.get(names.get(id(each), ""), each) for key, each in entries.items()}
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
    budget: Budget,
    rng: np.random.Generator,
) -> Array:
    """Return states from the prior, given that their energy lies within ``ends``."""
    problem, _, size, most_threads = reading
    if fit.ladder is None or math.log(n) - log_probability < math.log(MOST_DRAWS):
        return _reject(problem, ends, n, budget, rng, walk.settings.verbose)
    n_populations = walk.settings.n_populations
    if problem.task.loss == "errors":
        wanted = np.arange(problem.levels.count) == ends[0]
        paths = error_paths(problem, size, n_populations, fit.units, wanted)
        kind: Any = Redraw
    else:
        paths, wanted = [LossPath(problem, size, n_populations, fit.units)], np.ones(1, bool)
        paths[0].coldest = fit.spectrum.reach[1] * fit.units[0]
        walk = walk._replace(memory=replace(fit.ladder, visit_fractions=np.array([BIN_VISITS])))
        kind = partial(_RedrawBin, np.array(ends) / fit.units[0])
    with redraw(problem, paths, wanted, walk, budget, rng, most_threads > 1, kind) as chains:
        return chains.from_wanted(n)


class _RedrawBin(Redraw):
    """A bin of a loss is its only level. Within it, states are weighed back to the prior."""

    def __init__(self, ends: Array, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.ends = ends

    def _legs(self) -> list[Leg]:
        return [Leg(1, self.ends[0])]

    def _name_lacking(self) -> str:
        return "that bin"

    def _collect(self, stage: Weighed, counts: bool) -> None:
        losses, (low, high) = stage.levels, self.ends
        back = np.exp(np.maximum(stage.slope * (np.minimum(losses, high) - high), -300))
        weights = stage.weights * back * ((low <= losses) & (losses <= high))
        super()._collect(
            stage._replace(levels=np.zeros(losses.shape, int), weights=weights), counts
        )


def _reject(
    problem: Problem,
    ends: tuple[float, float],
    n: int,
    budget: Budget,
    rng: np.random.Generator,
    verbose: bool,
) -> Array:
    """Draw from the prior, and keep what lies within the ends."""
    kept: list[Array] = []
    seed, n_drawn = int(rng.integers(2**62)), 0
    with Progress("Drawing", verbose if budget.verbose is None else budget.verbose) as progress:
        while len(kept) < n:
            if n_drawn and (n_drawn >= (budget.max_steps or math.inf) or not budget.seconds_left):
                raise OutOfBudgetError(
                    f"{n_drawn:,} draws gave only {len(kept)} of the {n} networks. Raise max_steps "
                    "or max_time."
                )
            seed, n_drawn = seed + 1, n_drawn + problem.batch
            energies = problem.energies(
                states := problem.noise(seed, problem.batch, problem.n_sites)
            )
            inside = np.flatnonzero((ends[0] <= energies) & (energies <= ends[1]))
            kept += list(states[inside].cpu().numpy())
            progress.update(len(kept) / n)
    return np.array(kept[:n])
