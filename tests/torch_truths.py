"""Torch modules whose volumes are known in closed form, for tests and benchmarks."""

import warnings
from functools import cache
from itertools import pairwise

import numpy as np
import torch
from torch import nn

from dostk import LocalLearningCoefficient
from dostk.exceptions import ApproximationWarning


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


def tethered_regression(seed, n_weights=300, n_rows=100, offset=0.0, gamma=100.0):
    """Return a module, rows, targets, options, and the local learning coefficient.

    The module's weights lie so far from those that fit the targets.
    """
    rng = np.random.default_rng(seed)
    X = (
        rng.normal(size=(n_rows, n_weights))
        * np.geomspace(0.01, 1, n_weights)
        * 300
        / n_weights**0.5
    )
    module, beta = nn.Linear(n_weights, 1, bias=False), n_rows / np.log(n_rows)
    module.weight.data = torch.tensor(rng.normal(size=(1, n_weights)) / n_weights**0.5).float()
    residuals = offset * rng.normal(size=n_rows)
    y = X @ module.weight.detach().double().numpy()[0] + residuals
    curvatures, axes = np.linalg.eigh(2 * beta / n_rows * X @ X.T)
    kept = gamma / (gamma + curvatures)
    truth = np.sum(1 - kept) / 2 - beta / n_rows * (1 - kept**2) @ (axes.T @ residuals) ** 2
    return module, X, y, {"loss": "squared_error", "localization": gamma}, truth


class Products(nn.Module):
    def __init__(self, n_pairs, start):
        super().__init__()
        self.a, self.b = (
            nn.Parameter(torch.full((n_pairs,), start)),
            nn.Parameter(torch.zeros(n_pairs)),
        )

    def forward(self, x):
        return x * (self.a * self.b).square().sum()


def products(seed, n_pairs=50, start=0.0, beta=100.0, gamma=1.0):
    """The loss is the sum of (a b)^2, which is singular. It takes one quadrature, over a."""
    a = start + np.linspace(-9, 9, 200_001) / np.sqrt(gamma)
    precision = gamma + 2 * beta * a**2
    weights = np.exp(-gamma * (a - start) ** 2 / 2) / np.sqrt(precision)
    truth = n_pairs * beta * np.average(a**2 / precision, weights=weights)
    options = {"loss": lambda outputs, y: outputs.mean(), "beta": beta, "localization": gamma}
    return Products(n_pairs, start), np.ones((1, 1)), np.zeros(1), options, truth


def small_network():
    rng = np.random.default_rng(0)
    X = torch.tensor(rng.normal(size=(200, 4)), dtype=torch.float32)
    y = (X[:, 0] * X[:, 1] > 0).long() + (X[:, 2] > 0.5)
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        module = nn.Sequential(nn.Linear(4, 12), nn.ReLU(), nn.Linear(12, 3))
    optimizer = torch.optim.Adam(module.parameters(), 0.02)
    for _ in range(400):
        optimizer.zero_grad()
        nn.functional.cross_entropy(module(X), y).backward()
        optimizer.step()
    return module, X, y


@cache
def _by_exact_hmc(gamma, n_chains=64, n_trajectories=400):
    """Hamiltonian Monte Carlo with a Metropolis test, on a network that is written out by hand."""
    module, X, y = small_network()
    center, beta = nn.utils.parameters_to_vector(module.parameters()).detach(), 200 / np.log(200)

    def heights(w):
        first, bias, second, last = w.split([48, 12, 36, 3], dim=1)
        hidden = (first.view(-1, 12, 4) @ X.T + bias[..., None]).relu()
        logits = second.view(-1, 3, 12) @ hidden + last[..., None]
        return beta * nn.functional.cross_entropy(
            logits, y.expand(len(w), -1), reduction="none"
        ).mean(1)

    def at(u):
        u = u.detach().requires_grad_()
        height = heights(center + u / gamma**0.5)
        energy = height + u.square().sum(1) / 2
        return u.detach(), height.detach(), energy.detach(), torch.autograd.grad(energy.sum(), u)[0]

    dice, values = torch.Generator().manual_seed(0), []
    now = at(torch.zeros(n_chains, 99))
    for _ in range(n_trajectories):
        p = torch.randn(n_chains, 99, generator=dice)
        new, step = now, 0.06 * torch.rand(n_chains, 1, generator=dice) + 0.02
        before = now[2] + p.square().sum(1) / 2
        for _ in range(20):
            p = p - step / 2 * new[3]
            new = at(new[0] + step * p)
            p = p - step / 2 * new[3]
        taken = torch.rand(n_chains, generator=dice).log() < before - new[2] - p.square().sum(1) / 2
        now = [
            torch.where(taken.view(-1, *[1] * (a.ndim - 1)), a, b)
            for a, b in zip(new, now, strict=True)
        ]
        values.append(now[1] - heights(center[None]))
    return module, X, y, torch.stack(values[n_trajectories // 5 :]).mean().item()


def relu_network(seed, gamma=10.0):
    module, X, y, truth = _by_exact_hmc(gamma)
    return module, X, y, {"localization": gamma}, truth


def coefficient_score(problem, seed, **more):
    module, X, y, options, truth = problem(seed)
    model = LocalLearningCoefficient(module, random_state=seed, **options | more)
    with warnings.catch_warnings(action="ignore", category=ApproximationWarning):
        model.fit(X, y)
    return (model.value_ - truth) / model.se_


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
