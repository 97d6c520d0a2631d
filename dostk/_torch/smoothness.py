"""Langevin chains have no Metropolis test, so their gradient must be that of the loss itself."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from dostk._torch.problem import Chunk, Problem
from dostk._torch.running import to_array

N_DIRECTIONS, MOST_MISMATCH = 4, 0.1
# Finite differences are tried at these steps, in widths of the tether, until one agrees.
STEPS = 1e-2, 1e-3, 1e-4, 1e-6


def check_smoothness(problem: Problem) -> None:
    precision, state = torch.finfo(problem.dtype).eps, problem.noise(0, 1, problem.n_sites)

    def by_row(outputs: object, chunk: Chunk) -> Tensor:
        logits = problem.logits(outputs).flatten(0, -2)
        return functional.cross_entropy(logits, chunk.y.flatten(), reduction="none")

    def steer(outputs: object, chunk: Chunk, _: Tensor) -> tuple[Tensor, Tensor]:
        return (loss := problem.loss_of(outputs, chunk)), loss[None]

    is_sigmoid = problem.task.squashed == "Sigmoid"
    if is_sigmoid and problem.values(by_row, 0 * state).max() > -math.log(100 * precision):
        raise ValueError(
            "The final Sigmoid is so sure of a wrong label that rounding blurs that row's loss. "
            "Pass the module without it, so that it gives logits."
        )
    slope, loss, _ = problem.plain_force(steer, state[0], state[0])
    directions = problem.noise(1, N_DIRECTIONS, problem.n_sites)
    expected = to_array(directions @ slope)
    for step in STEPS:
        above, below = (problem.energies(state + side * step * directions) for side in (1, -1))
        noise = 4 * precision * abs(loss.item()) / step
        if not np.isfinite(np.r_[above, below]).all():
            return
        mismatch = np.linalg.norm((above - below) / (2 * step) - expected)
        if mismatch <= MOST_MISMATCH * np.linalg.norm(expected):
            return
        if noise > MOST_MISMATCH * np.linalg.norm(expected):
            if step == STEPS[0]:  # the loss is too flat to tell, and so to matter
                return
            break
    raise ValueError(
        "The gradient is not that of the loss, so the chains would sample something else. Look for "
        "detach(), rounding, saturation, a custom backward pass or scale_grad_by_freq."
    )
