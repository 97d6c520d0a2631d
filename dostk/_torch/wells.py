"""Descents by gradients, which find wells too narrow for any chain to fall into.

They count nothing. But what they find must be counted, or else the run claims no error bar.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor

from dostk._simd.arrays import Array
from dostk._torch.paths import gradient_cost, margins
from dostk._torch.problem import Chunk, Problem
from dostk._torch.running import to_array

N_STEPS, STEP_SIZES = 150, (1e-7, 0.3)
# The descents start from as many draws as this work allows, some second, within limits.
WORK, N_STARTS = 3 * 10**10, (2, 256)
# A well counts as missed if its bottom lies so many nats below those that the run has reached, plus
# this part of the way that a descent from there still had to go.
MISSED_NATS, UNFINISHED = 5.0, 0.5
N_TRIES = 4


def _descend(problem: Problem, states: Tensor, beta: float) -> Array:
    """Return the least of beta * loss + |state|^2 / 2 on each way down, the start, and its loss."""

    def steer(outputs: Any, chunk: Chunk, knobs: Tensor) -> tuple[Tensor, Tensor]:
        return (loss := problem.loss_of(outputs, chunk)), loss[None]

    states, heights, losses = states.clone(), [], []
    optimizer = torch.optim.Rprop([states], step_sizes=STEP_SIZES)
    for _ in range(N_STEPS):
        slopes, loss = problem.untraced_force(steer, states)
        losses.append(loss)
        heights.append(beta * loss + states.square().sum(dim=1) / 2)
        states.grad = beta * slopes + states
        optimizer.step()
    table = np.nan_to_num(to_array(torch.stack(heights)), nan=np.inf, posinf=np.inf)
    best = table.argmin(axis=0), np.arange(len(states))
    return np.array([table[best], table[0], to_array(torch.stack(losses))[best]])


def missed_well(problem: Problem, size: int, beta: float, ends: Array, seed: int) -> float | None:
    """Return the loss in a well that is far deeper than those which hold the chains' ``ends``."""
    each = N_STEPS * (gradient_cost(problem, size, 2) - gradient_cost(problem, size, 1))
    count = int(np.clip(WORK // each, *N_STARTS))
    own = problem.tensor(np.unique(ends, axis=0)[: max(count // 4, 2)])
    starts = torch.cat([own, problem.noise(seed, count, problem.n_sites)])
    bottoms, tops, losses = _descend(problem, starts, beta)
    reached, deepest = bottoms[: len(own)].argmin(), bottoms.argmin()
    # The states of a convex well lie no more than a nat per dimension above its bottom.
    least = max(bottoms[reached], tops[: len(own)].min() - problem.n_sites)
    allowed = MISSED_NATS + UNFINISHED * (tops[reached] - least)
    return float(losses[deepest]) if bottoms[deepest] < least - allowed else None


def fewest_errors(problem: Problem, units: Array, starts: Array) -> Array:
    """Return the best state that a search for margins of one unit finds from each of these.

    A narrow wedge of solutions is badly conditioned, so this takes L-BFGS in double precision.
    """
    try:
        task = replace(problem.task, double=True, batched=False)
        wider = Problem(task, problem.module, None, problem.device)
        wider.levels_of(starts[:1].astype(np.float64))
    except (RuntimeError, TypeError):  # the module or the device insists on single precision
        wider = problem
    scales, seen = wider.tensor(units), [(np.inf, starts[0])]

    def steer(outputs: Any, chunk: Chunk, knobs: Tensor) -> tuple[Tensor, Tensor]:
        leads = margins(wider.logits(outputs), chunk.y) / scales[chunk.rows]
        return (1 - leads).clamp(min=0).square().sum(), leads

    def cost(state: Array) -> tuple[float, Array]:
        slope, value, leads = wider.plain_force(steer, wider.tensor(state), scales)
        if (errors := int((~(leads > 0)).sum())) < seen[0][0]:
            seen[0] = errors, state.copy()
        return value.item(), to_array(slope)

    for start in starts[:N_TRIES]:
        if seen[0][0]:
            options = {"maxfun": N_STEPS, "ftol": 0, "gtol": 0}
            minimize(cost, start.astype(np.float64), jac=True, method="L-BFGS-B", options=options)
    return seen[0][1].astype(starts.dtype)[None]
