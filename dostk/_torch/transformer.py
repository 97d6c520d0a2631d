"""A transformer of one layer, and its training on addition modulo a prime (Power et al. 2022)."""

import copy
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from dostk._simd.arrays import Array
from dostk._torch.running import steady_torch

WIDTH, N_HEADS = 32, 4
LEARNING_RATE, WEIGHT_DECAY = 0.01, 1.0


class Transformer(nn.Module):
    """It attends to two numbers, in either order alike, and answers at a third place."""

    def __init__(self, prime: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(prime, WIDTH)
        self.query = nn.Parameter(torch.randn(1, 1, WIDTH))
        self.attention = nn.MultiheadAttention(WIDTH, N_HEADS, batch_first=True)
        layers = nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH)
        self.mlp, self.unembedding = nn.Sequential(*layers), nn.Linear(WIDTH, prime, bias=False)

    def forward(self, tokens: Tensor) -> Tensor:
        numbers, stream = self.embedding(tokens), self.query.expand(len(tokens), -1, -1)
        stream = (stream + self.attention(stream, numbers, numbers)[0])[:, 0]
        return self.unembedding(stream + self.mlp(stream))


def modular_addition(prime: int, seed: int) -> tuple[Array, Array]:
    """Return all pairs of numbers, the smaller first, in a random order; and their sums."""
    pairs = np.random.default_rng(seed).permutation(np.transpose(np.triu_indices(prime)))
    return pairs, pairs.sum(axis=1) % prime


def train_transformer(
    X: Tensor, y: Tensor, prime: int, steps: Sequence[int], seed: int
) -> tuple[Transformer, dict[int, dict[str, Tensor]]]:
    """Return the module, and its state dicts after these numbers of steps on all rows."""
    with steady_torch(), torch.enable_grad(), torch.random.fork_rng([]):
        torch.default_generator.manual_seed(seed)
        module, states = Transformer(prime), {}
        optimizer = torch.optim.AdamW(
            module.parameters(), LEARNING_RATE, (0.9, 0.98), weight_decay=WEIGHT_DECAY
        )
        for step in range(1, max(steps) + 1):
            optimizer.zero_grad()
            torch.autograd.backward(nn.functional.cross_entropy(module(X), y))
            optimizer.step()
            if step in steps:
                states[step] = copy.deepcopy(module.state_dict())
    return module, states
