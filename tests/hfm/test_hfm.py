from itertools import permutations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import logsumexp, softmax
from truth import assert_frequencies, hfm_energies, numbers_of, states

from dostk import HierarchicalFeatureModel, hfm

LN2 = np.log(2)


def draw(n, g, count, rng):
    return states(n)[rng.choice(2**n, count, p=softmax(-g * hfm_energies(states(n))))] > 0


@given(st.integers(1, 9), st.floats(-20, 20) | st.floats(LN2 - 1e-9, LN2 + 1e-9))
def test_theory_matches_enumeration(n, g):
    energies = hfm_energies(states(n))
    chances = softmax(-g * energies)
    assert hfm.log_partition(n, g) == pytest.approx(logsumexp(-g * energies))
    assert hfm.mean_energy(n, g) == pytest.approx(chances @ energies)
    assert hfm.energy_variance(n, g) == pytest.approx(
        chances @ (energies - chances @ energies) ** 2
    )
    np.testing.assert_allclose(hfm.magnetization(n, g), chances @ states(n), atol=1e-12)


def test_theory_at_the_extremes():
    n = 10_000
    assert hfm.log_partition(n, [0, LN2, np.inf]) == pytest.approx([n * LN2, np.log(n + 1), LN2])
    critical = n * (n - 1) * (n * (n + 5) - 2) / (12 * (n + 1) ** 2)
    assert hfm.energy_variance(n, LN2) == pytest.approx(critical, rel=1e-12)
    assert hfm.mean_energy(n, [-np.inf, -1e308, 1e308, np.inf]).tolist() == [n - 1, n - 1, 0, 0]


def test_g_and_its_standard_error():
    rng = np.random.default_rng(0)
    fits = [HierarchicalFeatureModel(None).fit(draw(6, 0.5, 500, rng)) for _ in range(200)]
    assert 0.8 < np.sqrt(np.mean([((fit.g_ - 0.5) / fit.g_se_) ** 2 for fit in fits])) < 1.2
    assert fits[0].critical_distance_ == pytest.approx(
        (LN2 - fits[0].g_) * np.sqrt(6 * 5 * 64 / 588)
    )


@pytest.mark.parametrize("gauge", ["greedy", "exact"])
def test_a_scrambled_model_is_recovered(gauge):
    rng = np.random.default_rng(1)
    order, flips = rng.permutation(9), rng.random(9) < 0.5
    X = draw(9, 0.8, 30_000, rng)[:, order] ^ flips
    model = HierarchicalFeatureModel(gauge, random_state=0).fit(X)
    assert abs(model.g_ - 0.8) < 4 * model.g_se_
    np.testing.assert_array_equal(order[model.order_], np.arange(9))
    np.testing.assert_array_equal(model.transform(X), X[:, model.order_] ^ model.flips_)
    chances = softmax(-model.g_ * hfm_energies(model.transform(states(9))))
    np.testing.assert_allclose(model.score_samples(states(9)), np.log(chances))
    assert_frequencies(numbers_of(model.sample(30_000)), chances)
    assert 0 < model.kl_divergence(X) < 2**9 / len(X)


@given(st.integers(0, 10**6))
def test_the_exact_gauge_beats_every_other(seed):
    rng = np.random.default_rng(seed)
    X = states(4)[rng.choice(16, 25, p=rng.dirichlet(np.ones(16)))] > 0
    table = hfm_energies(states(4))
    gauges = [(list(order), flips) for order in permutations(range(4)) for flips in states(4) > 0]
    best = min(table[numbers_of(X[:, order] ^ flips)].sum() for order, flips in gauges)
    assert hfm_energies(HierarchicalFeatureModel("exact").fit_transform(X)).sum() == best


def test_the_thesis_gauge_sorts_by_mean():
    X = np.random.default_rng(2).random((500, 3)) < [0.2, 0.9, 0.5]
    model = HierarchicalFeatureModel("magnetization").fit(X)
    assert model.get_feature_names_out().tolist() == ["x1", "x2", "x0"]
    assert not model.flips_.any()


@pytest.mark.parametrize(
    ("rows", "g", "score"),
    [([[0, 0, 0], [1, 0, 0]], np.inf, -LN2), ([[0, 1, 1], [0, 0, 1]], -np.inf, -2 * LN2)],
)
def test_infinite_g_is_explained(rows, g, score):
    with pytest.warns(UserWarning, match="g is infinite"):
        model = HierarchicalFeatureModel(None, random_state=0).fit(rows)
    assert (model.g_, model.g_se_, model.score(model.sample(20))) == (
        g,
        np.inf,
        pytest.approx(score),
    )
    assert model.score([[0, 1, 0]]) == -np.inf


def test_a_failed_refit_keeps_the_old_model():
    model = HierarchicalFeatureModel().fit(states(4))
    with pytest.raises(ValueError, match="limit is 16"):
        model.set_params(gauge="exact").fit(np.eye(30))
    assert model.score(states(4)) == pytest.approx(-4 * LN2)


def test_some_columns_coded_1_2_are_named():
    with pytest.warns(UserWarning, match="Columns 2-3 of X seem coded 1/2"):
        HierarchicalFeatureModel().fit(states(4) + np.array([0, 0, 1, 1]))


def scrambled(n_rows, n_units, g, rng):
    chances = softmax(np.maximum(np.arange(n_units + 1) - 1, 0) * (LN2 - g))
    last, places = rng.choice(n_units + 1, (n_rows, 1), p=chances), np.arange(1, n_units + 1)
    bits = (rng.random((n_rows, n_units)) < 0.5) & (places < last) | (places == last)
    return bits[:, rng.permutation(n_units)] ^ (rng.random(n_units) < 0.5)


@pytest.mark.parametrize("g", [0, 0.2, 0.4, 0.9])
@pytest.mark.parametrize(
    ("gauge", "shape"),
    [
        ("greedy", (100, 200)),
        ("greedy", (500, 40)),
        ("exact", (60, 7)),
        ("magnetization", (500, 40)),
    ],
)
def test_the_error_covers_the_choice_of_the_gauge(gauge, shape, g):
    rng = np.random.default_rng(0)
    fits = [HierarchicalFeatureModel(gauge).fit(scrambled(*shape, g, rng)) for _ in range(12)]
    assert np.sqrt(np.mean([((fit.g_ - g) / fit.g_se_) ** 2 for fit in fits])) < 1.8  # at 1e-4


def test_the_error_is_small_where_the_rows_fix_the_gauge():
    model = HierarchicalFeatureModel().fit(scrambled(1000, 30, 0.6, np.random.default_rng(0)))
    assert model.g_se_ < 1.2 / np.sqrt(1000 * hfm.energy_variance(30, 0.6))


def test_the_thesis_estimate_is_the_maximum_of_the_likelihood():
    X = np.random.default_rng(0).random((100, 12)) < 0.5
    model = HierarchicalFeatureModel().fit(X)
    energies = hfm_energies(model.transform(X))
    assert hfm.mean_energy(12, model.g_in_sample_) == pytest.approx(energies.mean())
    truth = -model.g_in_sample_ * energies - hfm.log_partition(12, model.g_in_sample_)
    np.testing.assert_allclose(model.score_samples(X), truth)
    assert model.g_ < model.g_in_sample_ < model.g_ + model.g_se_


@pytest.mark.parametrize(("gauge", "g"), [(None, 0.5), ("greedy", 0)])
def test_rows_that_repeat_the_last_count_once(gauge, g):
    rng = np.random.default_rng(0)
    rows = [np.repeat(draw(10, g, 400, rng), 10, axis=0) for _ in range(30)]
    fits = [HierarchicalFeatureModel(gauge).fit(X) for X in rows]
    assert 0.5 < np.sqrt(np.mean([((fit.g_ - g) / fit.g_se_) ** 2 for fit in fits])) < 1.5
