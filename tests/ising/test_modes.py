"""Clustered data: what is fitted, drawn and averaged is right, or there is a warning."""

import warnings

import numpy as np
import pytest
from joblib import Parallel, delayed
from scipy.special import comb, entr, logsumexp, softmax
from sklearn.exceptions import ConvergenceWarning
from truth import assert_frequencies, ising_log_probabilities, numbers_of, random_ising, states

from dostk import PairwiseIsing, StackedRBM
from dostk._binary.modes import Mixture
from dostk._runtime.parallel import Threads
from dostk.ising._chains import Chains
from dostk.ising._model import Terms, join
from dostk.ising._sampler import _jump

HALF = 2 * states(11) - 1


def clustered(seed):
    rng = np.random.default_rng(seed)
    n_clusters, n_rows = rng.integers(2, 6), rng.choice([300, 1000, 3000])
    centres, shares = rng.random((n_clusters, 22)) < 0.5, rng.dirichlet([2] * n_clusters)
    noise = rng.random((n_rows, 22)) < rng.choice([0.01, 0.02, 0.05, 0.1])
    return centres[rng.choice(n_clusters, n_rows, p=shares)] ^ noise


def enumerated(model):
    """Return the means, the products and the entropy of 22 spins, as 2^11 by 2^11 states."""
    J, h, parts = model.couplings_, model.fields_, (slice(11), slice(11, 22))
    first, second = ((HALF @ J[p, p] * HALF).sum(axis=1) / 2 + HALF @ h[p] for p in parts)
    p = softmax(first[:, None] + second + HALF @ J[:11, 11:] @ HALF.T)
    rows, columns, across = p.sum(axis=1), p.sum(axis=0), HALF.T @ p @ HALF
    products = np.block([[HALF.T * rows @ HALF, across], [across.T, HALF.T * columns @ HALF]])
    return np.r_[rows @ HALF, columns @ HALF], products, entr(p).sum()


def scores(bits, means, products):
    spins, truth = 2.0 * bits - 1, join(products, means)
    gaps = join(spins.T @ spins / len(spins), spins.mean(axis=0)) - truth
    return gaps / np.sqrt((1 - truth**2) / len(spins) + (2 / len(spins)) ** 2)


@pytest.mark.parametrize("n_sets", [4, pytest.param(100, marks=pytest.mark.slow)])
def test_clustered_fits_agree_with_enumeration_or_warn(n_sets):
    def fitted(X, seed):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            warnings.filterwarnings("ignore", "Columns")
            model = PairwiseIsing(random_state=seed).fit(X)
            _, drawn = model.entropy_, model.sample(2000)
        return None if caught else (X, model, drawn)

    results = Parallel(2, batch_size=1)(delayed(fitted)(clustered(s), s) for s in range(n_sets))
    entropies = []
    for X, model, drawn in filter(None, results):
        means, products, true_entropy = enumerated(model)
        assert np.sqrt(np.mean(scores(X, means, products) ** 2)) < 2
        assert np.abs(scores(drawn, means, products)).max() < 5.5
        entropies.append((model.entropy_ - true_entropy) / model.entropy_se_)
    assert len(entropies) >= 0.9 * n_sets
    assert abs(np.sqrt(np.mean(np.square(entropies))) - 1) < 3 / np.sqrt(2 * len(entropies))


@pytest.mark.parametrize("path", [0, 5])
def test_jumps_alone_reach_the_exact_distribution(instruction_set, path):
    rng = np.random.default_rng(0)
    (couplings, fields), synchrony = random_ising(6, rng, 1.2), rng.normal(size=7)
    mixture = Mixture(np.log([0.3, 0.7]), rng.normal(0, 0.7, (2, 6)).astype(np.float32))
    with Threads(1, 1) as threads:
        chains = Chains(np.zeros((20_000, 6), bool), rng, threads)
        for _ in range(150):
            _jump(Terms(join(couplings, fields), synchrony), mixture, chains, path)
    log_p = ising_log_probabilities(couplings, fields)[0] + synchrony[states(6).sum(1).astype(int)]
    assert_frequencies(numbers_of(chains.bits()), softmax(log_p))


def test_two_cold_magnets_have_all_four_modes():
    """Flipping every spin links only two of them."""
    n, coupling, field = 30, 3 / 30, 0.01
    block = coupling * (1 - np.eye(n))
    model = PairwiseIsing.from_parameters(
        np.kron(np.eye(2), block), np.full(2 * n, field), random_state=0
    )
    total = 2 * np.arange(n + 1) - n
    weights = coupling * (total**2 - n) / 2 + field * total
    log_p = np.log(comb(n, np.arange(n + 1))) + weights
    up = softmax(log_p)[total > 0].sum()
    drawn = model.sample(5000).reshape(-1, 2, n).sum(axis=2) > 0
    assert_frequencies(numbers_of(drawn), np.outer([1 - up, up], [1 - up, up]).ravel())
    assert abs(model.log_partition_ - 2 * logsumexp(log_p)) < 4 * model.log_partition_se_ < 0.15
    state = model.thermodynamics([1.0, 0.2])
    assert abs(state.energy[0] + 2 * softmax(log_p) @ weights) < 4 * state.energy_se[0] < 1


@pytest.mark.parametrize("n_models", [9, pytest.param(90, marks=pytest.mark.slow)])
def test_narrow_wells_of_synchrony_get_their_weight(n_models):
    """With equal couplings and fields, the truth is a sum over the number of spins that are on."""
    entropies, capacities = [], []
    for seed in range(n_models):
        rng = np.random.default_rng(seed)
        n, field = rng.choice([22, 30, 40, 60]), rng.normal(-0.4, 0.3) * (seed % 4 > 0)
        coupling, k, synchrony = rng.normal(0, 0.3 / n), np.arange(n + 1), np.zeros(n + 1)
        weights = coupling * ((2 * k - n) ** 2 - n) / 2 + field * (2 * k - n)
        log_p = np.log(comb(n, k)) + weights
        wells = [[0], [0, n], rng.choice(k, 2)][seed % 3]
        synchrony[wells] = logsumexp(log_p) - log_p[wells] + rng.normal(0, 1.5, len(wells))
        log_p, weights = log_p + synchrony, weights + synchrony
        model = PairwiseIsing.from_parameters(
            coupling * (1 - np.eye(n)), np.full(n, field), synchrony, random_state=seed
        )
        state, p = model.thermodynamics(1.0), softmax(log_p)
        entropies.append((state.entropy - logsumexp(log_p) + p @ weights) / state.entropy_se)
        variance = p @ weights**2 - (p @ weights) ** 2
        capacities.append((state.heat_capacity - variance) / state.heat_capacity_se)
        assert_frequencies((model.sample(2000) > 0).sum(axis=1), p)
    for z in (entropies, capacities):
        assert abs(np.sqrt(np.mean(np.square(z))) - 1) < 3 / np.sqrt(2 * n_models)


def test_a_cold_glass_warns_and_has_no_error_bar(monkeypatch):
    monkeypatch.setattr("dostk.ising._sampler.MOST_WORK", 10**9)
    model = PairwiseIsing.from_parameters(*random_ising(100, np.random.default_rng(0), 8))
    with pytest.warns(ConvergenceWarning, match="samples cannot be trusted.*did not cross"):
        model.sample(10, random_state=0)
    with pytest.warns(ConvergenceWarning, match="did not cross"):
        assert model.entropy_se_ == np.inf


@pytest.mark.slow
def test_one_hot_columns_converge():
    rng = np.random.default_rng(0)
    categories = np.stack([rng.choice(4, 20_000, p=p) for p in rng.dirichlet([2] * 4, 8)], axis=1)
    X = np.eye(4, dtype=int)[categories].reshape(len(categories), -1)
    model = PairwiseIsing(random_state=0).fit(X)
    assert abs(model.entropy_ - entr(X.mean(axis=0)).sum()) < 0.1 + 4 * model.entropy_se_ < 0.25


@pytest.mark.parametrize("n_spins", [20, 40])
def test_a_pseudolikelihood_model_that_runs_away_says_so(n_spins):
    rng = np.random.default_rng(0)
    X = rng.random((20_000, n_spins)) < rng.beta(0.5, 4, (20_000, 1))
    with pytest.warns(UserWarning, match="does not resemble its data"):
        PairwiseIsing("pseudolikelihood", random_state=0).fit(X)


def test_a_stack_draws_modes_that_its_chains_never_cross_between():
    """Every hidden unit sees the sum of the visible ones, so the truth is a sum over that."""
    n, weight, tilt = 24, 0.8, 0.04
    stack = StackedRBM((n,), n_updates=1, random_state=0)
    with warnings.catch_warnings(action="ignore"):
        stack.fit(np.eye(n))
    stack.coefs_[0][:], stack.hidden_biases_[0][:] = weight, -weight * n / 2
    stack.visible_biases_[0][:], k = tilt - weight * n / 2, np.arange(n + 1)
    log_p = (
        np.log(comb(n, k)) + (tilt - weight * n / 2) * k + n * np.logaddexp(0, weight * (k - n / 2))
    )
    share, drawn = (
        softmax(log_p)[k > n / 2].sum(),
        stack.sample(2000, n_steps=100).mean(axis=1) > 0.5,
    )
    assert 0.65 < share < 0.8
    assert abs(drawn.mean() - share) < 4 * np.sqrt(share * (1 - share) / 2000)
