"""Quiet units, and rows that depend on those before them."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from truth import ising_log_probabilities, random_ising, states

from dostk import PairwiseIsing
from dostk.exceptions import UndersampledWarning
from dostk.ising._model import Terms, join
from dostk.ising._penalty import Penalty


def rms(values):
    return np.sqrt(np.mean(np.square(values)))


@given(st.integers(1, 6), st.integers(0, 10**6))
def test_the_penalty_is_that_of_its_formula(n, seed):
    rng, upper = np.random.default_rng(seed), np.triu_indices(n)
    (J, h), V, m = random_ising(n, rng), rng.normal(size=n + 1), rng.uniform(-0.99, 0.99, n)
    penalty, model = Penalty.around(0.3, m, 500), Terms(join(J, h), V)
    firmness = 1 + 7 / (1 + 500 * np.outer(1 - abs(m), 1 - abs(m)) / 4 / 10)
    squares = np.sum(firmness * J**2) / 2 + np.sum((h + J @ m - np.arctanh(m)) ** 2) + V @ V
    assert penalty.value(model) == pytest.approx(0.3 / 2 * squares)
    offset, slope = np.r_[join(J, h - np.arctanh(m))[upper], V], penalty.gradient(model)
    np.testing.assert_allclose(
        penalty.curvature(len(offset)) @ offset, np.r_[slope.matrix[upper], slope.synchrony]
    )


@pytest.mark.parametrize("on", [True, False])
@pytest.mark.parametrize(
    ("n", "options"),
    [
        (12, {}),
        (12, {"method": "pseudolikelihood"}),
        (12, {"synchrony": True}),
        (12, {"missing": "marginalize"}),
        (40, {}),
        (40, {"synchrony": True}),
    ],
)
def test_quiet_independent_units_are_not_coupled(n, options, on):
    rng, rate, beta = np.random.default_rng(0), 0.002, 0.5
    X = 1.0 * ((rng.random((20_000, n)) < rate) == on)
    X[rng.random(X.shape) < 0.1 * ("missing" in options)] = np.nan
    model = PairwiseIsing(random_state=0, **options).fit(X)
    field, upper = np.arctanh(2 * rate - 1) * (1 if on else -1), np.triu_indices(n, 1)
    assert abs(model.couplings_[upper].mean()) < 0.05
    assert rms(model.couplings_[upper] / model.couplings_se_[upper]) < 1.2
    assert rms((model.fields_ - field) / model.fields_se_) < 1.5
    capacity = n * (beta * field / np.cosh(beta * field)) ** 2
    assert model.thermodynamics(beta).heat_capacity == pytest.approx(capacity, rel=0.1)


def test_a_true_coupling_of_quiet_units_is_found():
    rng = np.random.default_rng(1)
    J = np.zeros((8, 8))
    J[0, 1] = J[1, 0] = 1.2
    chances = np.exp(ising_log_probabilities(J, J.sum(axis=1) - 3.1)[0])
    fits = [PairwiseIsing().fit(states(8)[rng.choice(256, 20_000, p=chances)]) for _ in range(20)]
    assert rms([(fit.couplings_[0, 1] - 1.2) / fit.couplings_se_[0, 1] for fit in fits]) < 1.6


@pytest.mark.parametrize("method", ["exact", "pseudolikelihood", "pcd"])
def test_a_constant_unit_is_coupled_to_nothing(method):
    X = np.random.default_rng(2).random((3000, 5)) < [0.1, 0.2, 0.3, 0, 1]
    with pytest.warns(UserWarning, match="constant"):
        model = PairwiseIsing(method, random_state=0).fit(X)
    assert np.abs(model.couplings_[3:]).max() < 0.01
    np.testing.assert_allclose(model.fields_[3:], np.array([-1, 1]) * np.log(6001) / 2, atol=0.5)


@pytest.mark.parametrize("staying", [0, 0.5, 0.9])
def test_errors_allow_for_rows_that_repeat_the_last(staying):
    rng, upper, scores = np.random.default_rng(3), np.triu_indices(8), []
    for _ in range(12):
        couplings, fields = random_ising(8, rng)
        drawn = rng.choice(256, 30_000, p=np.exp(ising_log_probabilities(couplings, fields)[0]))
        times = np.maximum.accumulate(np.arange(30_000) * (rng.random(30_000) >= staying))
        model = PairwiseIsing().fit(states(8)[drawn[times]])
        gaps = join(model.couplings_ - couplings, model.fields_ - fields)
        scores += list((gaps / join(model.couplings_se_, model.fields_se_))[upper])
    assert abs(rms(scores) - 1) < 4 / np.sqrt(2 * len(scores))


def test_only_a_bursty_units_errors_grow():
    rng = np.random.default_rng(4)
    X = rng.random((40_000, 10)) < 0.5
    plain = PairwiseIsing().fit(X)
    X[:, 0] = np.repeat(X[:2000, 0], 20)
    ratios = PairwiseIsing().fit(X).fields_se_ / plain.fields_se_
    assert ratios[0] == pytest.approx(np.sqrt(20), rel=0.25)
    assert ratios[1:].max() < 1.3


def test_rows_that_drift_throughout_widen_the_errors_and_are_named():
    X = np.repeat(states(2), [4000, 1000, 1000, 4000], axis=0)
    with pytest.warns(UndersampledWarning, match="sorted"):
        errors = PairwiseIsing().fit(X).couplings_se_
    shuffled = PairwiseIsing().fit(np.random.default_rng(0).permutation(X))
    assert errors[0, 1] > 5 * shuffled.couplings_se_[0, 1]


def test_errors_cover_where_boltzmann_learning_stops():
    rng, upper = np.random.default_rng(5), np.triu_indices(18, 1)
    X = rng.random((20_000, 18)) < rng.beta(0.5, 4, (20_000, 1))
    exact, early = PairwiseIsing().fit(X), PairwiseIsing("pcd", tol=100, random_state=0).fit(X)
    gaps = (early.couplings_ - exact.couplings_)[upper]
    assert np.mean(early.couplings_se_[upper] / exact.couplings_se_[upper]) > 1.5
    assert rms(gaps / early.couplings_se_[upper]) < 1
