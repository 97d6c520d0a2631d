"""Problems whose densities are known exactly, from shallow to 300 nats deep.

Each takes a seed, and gives an estimator, what to fit, and the true log probabilities by energy.
"""

import warnings
from functools import cache

import numpy as np
from scipy.linalg import block_diag
from scipy.stats import binom
from spins import all_colourings, lattice_entropy
from truth import KINDS, brute_counts, make_labels, make_rows

from dostk import ExactDoS, SystemDoS, WangLandauDoS
from dostk.datasets import make_teacher
from dostk.exceptions import NotConvergedWarning
from dostk.systems import Ising, Potts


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


def blocks(seed, count=10, shape=(6, 11)):
    """Each block is some 4 nats deep."""
    parts, truth = [make_teacher(*shape, random_state=99 * seed + k) for k in range(count)], 1.0
    for X, y in parts:
        truth = np.convolve(truth, brute_counts(X, y) / 2 ** shape[1])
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


def frozen_hubs(seed, count=12, n_leaves=6, n_free=400):
    """Like a convolution's filters, the hubs freeze early, wherever they happen to be.

    A hub is two spins with a strong bond. If it points up, its leaves must do so too; otherwise
    they are free. So all ways to freeze have ground states, in very different numbers.
    """
    size, bond = 2 + n_leaves, 16 + seed % 5
    couplings, fields = np.zeros((size, size)), np.r_[-n_leaves, 0, np.ones(n_leaves)] / 2
    couplings[0, 1], couplings[0, 2:] = bond, 0.5
    one = Ising(couplings + couplings.T, fields)
    energies = np.rint(one.energy(2 * all_colourings(size, 2) - 1) + bond + n_leaves / 2)
    of_one, truth = np.bincount(energies.astype(int) // 2), np.zeros(1)
    for counts in [of_one] * count + [np.ones(2)] * n_free:
        with np.errstate(divide="ignore"):
            terms = [
                np.pad(
                    truth + np.log(n / counts.sum()),
                    (k, len(counts) - 1 - k),
                    constant_values=-np.inf,
                )
                for k, n in enumerate(counts)
            ]
        truth = np.logaddexp.reduce(terms)
    pairs = block_diag(*[couplings + couplings.T] * count, np.zeros((n_free, n_free)))
    system = Ising(pairs, np.r_[np.tile(fields, count), np.ones(n_free)])
    lowest = -count * (bond + n_leaves / 2) - n_free
    return SystemDoS(energy_range=(lowest, -n_free / 2)), (system,), truth


def hard_blocks(seed):
    """Each block has about one solution, which is easily missed."""
    return blocks(seed, 16, (24, 15))


@cache
def _potts_truth(side):
    return SystemDoS(tol=0.05, random_state=0).fit(Potts.lattice((side, side), 10)).dos_


def first_order(seed, side=10):
    """Its truth is the flat histogram's, which is some ten times as precise as a rough run."""
    return SystemDoS(), (Potts.lattice((side, side), 10),), _potts_truth(side).log_probability


def isolated(seed):
    return _enumerated(*make_teacher(50, 25, random_state=seed))


def rough_scores(problem, seed, rtol, max_steps, tol=1):
    """Return z of the levels that have an error bar, from the lowest up, converged or not."""
    model, data, truth = problem(seed)
    model.set_params(schedule="anneal", tol=tol, rtol=rtol, max_steps=max_steps, random_state=seed)
    with warnings.catch_warnings(action="ignore", category=NotConvergedWarning):
        dos = model.fit(*data).dos_
    if isinstance(model, SystemDoS):  # its curve begins at the lowest level that it found
        lowest = model.energy_range[0] if model.energy_range else -2 * data[0].n_sites
        truth = truth[round((dos.energies[0] - lowest) / np.diff(dos.energies[:2])[0]) :]
    known = np.flatnonzero(np.isfinite(dos.entropy_se))
    return (dos.log_probability[known] - truth[known]) / dos.entropy_se[known]


def annealed_scores(problem, seed, tol, rtol=0.0, **options):
    """Return z by level, from the lowest up, after checking that the right levels were found."""
    model, data, truth = problem(seed)
    model.set_params(schedule="anneal", tol=tol, rtol=rtol, random_state=seed, **options)
    dos = model.fit(*data).dos_
    wanted = ~np.isnan(dos.entropy)
    np.testing.assert_array_equal(np.isfinite(dos.entropy[wanted]), np.isfinite(truth[wanted]))
    found = np.isfinite(dos.entropy)
    assert np.all(dos.entropy_se[found] <= tol - rtol * dos.log_probability[found])
    return (dos.log_probability[found] - truth[found]) / dos.entropy_se[found]
