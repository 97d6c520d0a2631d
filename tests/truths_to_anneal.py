"""Problems whose densities are known exactly, from shallow to 300 nats deep.

Each takes a seed, and gives an estimator, what to fit, and the true log probabilities by energy.
"""

import numpy as np
from scipy.linalg import block_diag
from scipy.stats import binom
from spins import lattice_entropy
from truth import KINDS, brute_counts, make_labels, make_rows

from dostk import ExactDoS, SystemDoS, WangLandauDoS
from dostk.datasets import make_teacher
from dostk.systems import Ising


def _enumerated(X, y, hidden=()):
    return WangLandauDoS(hidden), (X, y), ExactDoS(hidden).fit(X, y).dos_.log_probability


def teacher(seed):
    return _enumerated(*make_teacher(24, 21, random_state=seed))


def no_solution(seed):
    rng = np.random.default_rng(seed)
    return _enumerated(make_rows("real", 45, 17, rng), make_labels(45, 2, rng))


def ties_behind_signs(seed):
    rng = np.random.default_rng(seed)
    return _enumerated(make_rows(KINDS[1 + seed % 3], 16, 4, rng), make_labels(16, 2, rng), (4,))


def blocks(seed, count=10):
    """Each block is some 4 nats deep."""
    parts, truth = [make_teacher(6, 11, random_state=99 * seed + k) for k in range(count)], 1.0
    for X, y in parts:
        truth = np.convolve(truth, brute_counts(X, y) / 2**11)
    data = block_diag(*(X for X, _ in parts)), np.concatenate([y for _, y in parts])
    with np.errstate(divide="ignore"):
        return WangLandauDoS(), data, np.log(truth)


def orthogonal_rows(seed, count=40):
    """The lowest level lies ``count * ln 2`` nats deep."""
    model = WangLandauDoS(weight_values="gaussian", energy_range=(0, count // 2))
    X = np.linalg.qr(np.random.default_rng(seed).normal(size=(count, count)))[0]
    return model, (X, np.arange(count) % 2), binom.logpmf(np.arange(count + 1), count, 0.5)


def disjoint_rows(seed, count=433):
    """The same binomial, from orthogonal rows that each have a ±1 weight of their own."""
    truth = binom.logpmf(np.arange(count + 1), count, 0.5)
    return WangLandauDoS(), (np.eye(count), np.arange(count) % 2), truth


def lattice(seed, side=12):
    truth = lattice_entropy(side) - side**2 * np.log(2)
    return SystemDoS(), (Ising.lattice((side, side)),), truth


def annealed_scores(problem, seed, tol, **options):
    """Return z by level, from the lowest up, after checking that the right levels were found."""
    model, data, truth = problem(seed)
    dos = model.set_params(schedule="anneal", tol=tol, random_state=seed, **options).fit(*data).dos_
    wanted = ~np.isnan(dos.entropy)
    np.testing.assert_array_equal(np.isfinite(dos.entropy[wanted]), np.isfinite(truth[wanted]))
    found = np.isfinite(dos.entropy)
    assert dos.entropy_se[found].max() <= tol
    return (dos.log_probability[found] - truth[found]) / dos.entropy_se[found]
