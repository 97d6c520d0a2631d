"""Torch modules whose volumes are known in closed form, for tests and benchmarks."""

from itertools import pairwise

import numpy as np
from torch import nn


def regression(n_weights, n_rows, seed):
    """Return a module, rows, targets, and ln Z against beta under a standard normal prior."""
    rng = np.random.default_rng([seed, n_weights])
    X = rng.normal(size=(n_rows, n_weights)) / np.sqrt(n_weights)
    y = X @ rng.normal(size=n_weights) + 0.1 * rng.normal(size=n_rows)

    def log_partition(beta):
        precision = np.eye(n_weights) + 2 * beta / n_rows * X.T @ X
        pull = 2 * beta / n_rows * X.T @ y
        gain = pull @ np.linalg.solve(precision, pull) - np.linalg.slogdet(precision)[1]
        return gain / 2 - beta * np.mean(y**2)

    return nn.Linear(n_weights, 1, bias=False), X, y, log_partition


def linear_network(widths, rank):
    """Return a module that can match its teacher of this rank, which it is set to, and its rows."""
    module = nn.Sequential(*(nn.Linear(a, b, bias=False) for a, b in pairwise(widths)))
    for layer in module:
        nn.init.eye_(layer.weight).data[rank:] = 0
    X = np.sqrt(widths[0]) * np.eye(widths[0])
    return module, X, X[:, :rank] @ np.eye(rank, widths[-1])


def aoyagi_watanabe(widths, rank):
    """Return λ of three widths, of which each plus the rank is at most the sum of the others."""
    (m, h, n), r = widths, rank
    assert 2 * max(widths) + r <= sum(widths)
    return (2 * (h + r) * (m + n) - (m - n) ** 2 - (h + r) ** 2 + (m + h + n + r) % 2) / 8
