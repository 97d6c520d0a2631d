"""Synchrony, weights, missing values, standard errors, temperatures and given parameters."""

import numpy as np
import pytest
from scipy.linalg import block_diag
from scipy.optimize import minimize
from scipy.special import comb, logsumexp, softmax
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from spins import averages
from truth import assert_frequencies, ising_log_probabilities, numbers_of, random_ising, states

import dostk
from dostk import HierarchicalFeatureModel, PairwiseIsing, StackedRBM, SystemDoS
from dostk.ising._model import join
from dostk.plotting import PairwiseIsingDisplay


def bursts(n_rows, n_spins):
    rng = np.random.default_rng(5)
    return rng.random((n_rows, n_spins)) < rng.beta(0.5, 4, (n_rows, 1))


def log_weights(model, bits):
    spins = 2.0 * bits - 1
    synchrony = 0 if model.synchrony_ is None else model.synchrony_[bits.sum(axis=1).astype(int)]
    return np.sum(spins @ model.couplings_ * spins, axis=1) / 2 + spins @ model.fields_ + synchrony


@pytest.mark.parametrize("method", ["exact", "pcd"])
def test_the_k_pairwise_model_has_the_synchrony_of_its_data(method):
    X, counts = bursts(20_000, 14), states(14).sum(axis=1).astype(int)
    seen = np.bincount(X.sum(axis=1), minlength=15) / len(X)
    scores = {}
    for synchrony in (True, False):
        model = PairwiseIsing(method, synchrony=synchrony, random_state=0).fit(X)
        chances = softmax(log_weights(model, states(14)))
        gaps = (np.bincount(counts, chances) - seen) / np.sqrt((seen + 1 / len(X)) / len(X))
        scores[synchrony] = np.sqrt(np.mean(gaps**2))
        np.testing.assert_allclose(model.score_samples(states(14)), np.log(chances))
    assert scores[True] < 1 < 5 < scores[False]


def test_a_k_pairwise_model_is_saved_and_counted_with_its_synchrony(tmp_path):
    dostk.save(PairwiseIsing(synchrony=True).fit(bursts(2000, 6)), tmp_path / "model.npz")
    model = dostk.load(tmp_path / "model.npz")
    state = SystemDoS(tol=0.2, bins=10, random_state=0).fit(model).dos_.thermodynamics(1)
    truth = logsumexp(log_weights(model, states(6)))
    assert abs(state.log_partition - truth) < 5 * state.log_partition_se < 0.5
    assert model.couplings_se_[0, 1] > 0


@pytest.mark.parametrize("method", ["exact", "pseudolikelihood", "pcd"])
def test_weights_act_like_repeats(method):
    X = np.cumprod(np.where(np.random.default_rng(0).random((5000, 5)) < 0.25, -1, 1), axis=1)
    (patterns, counts), model = (
        np.unique(X, axis=0, return_counts=True),
        PairwiseIsing(method, random_state=0),
    )
    repeated, weighted = clone(model).fit(X), model.fit(patterns, sample_weight=counts)
    np.testing.assert_allclose(weighted.couplings_, repeated.couplings_, atol=1e-3)
    np.testing.assert_allclose(weighted.fields_se_, repeated.fields_se_, rtol=0.02)
    with pytest.warns(UserWarning, match="sums to only 1"):
        model.fit(patterns, sample_weight=counts / 5000)


@pytest.mark.parametrize(
    ("n_blocks", "method"), [(1, "auto"), (1, "pseudolikelihood"), (3, "auto"), (7, "auto")]
)
def test_standard_errors_are_calibrated_on_planted_models(n_blocks, method):
    rng, of_couplings, of_fields = np.random.default_rng(0), [], []
    for seed in range(21 // n_blocks):
        parts = [random_ising(10, rng) for _ in range(n_blocks)]
        chances = [np.exp(ising_log_probabilities(*part)[0]) for part in parts]
        X = np.hstack([states(10)[rng.choice(1024, 10_000, p=p)] for p in chances])
        model, upper = (
            PairwiseIsing(method, random_state=seed).fit(X),
            np.triu_indices(X.shape[1], 1),
        )
        gaps = model.couplings_ - block_diag(*(J for J, _ in parts))
        of_couplings += list(gaps[upper] / model.couplings_se_[upper])
        of_fields += list(
            (model.fields_ - np.concatenate([h for _, h in parts])) / model.fields_se_
        )
    for scores in (of_couplings, of_fields):
        assert abs(np.sqrt(np.mean(np.square(scores))) - 1) < 0.03 + 3.5 / np.sqrt(2 * len(scores))


def test_a_temperature_scales_all_parameters():
    couplings, fields = random_ising(8, np.random.default_rng(1))
    model = PairwiseIsing.from_parameters(couplings, fields, np.sin(np.arange(9)))
    weights = log_weights(model, states(8))
    drawn = model.sample(30_000, beta=0.4, random_state=0)
    assert_frequencies(numbers_of(drawn), softmax(0.4 * weights))
    state = model.thermodynamics([-1, 0, 2.5])
    for index, beta in enumerate([-1, 0, 2.5]):
        for name, value in averages(-weights, beta).items():
            assert (state[name][index], state[f"{name}_se"][index]) == pytest.approx((value, 0))


@pytest.mark.parametrize(
    ("couplings", "fields", "cause"),
    [
        ([[0, 1], [0, 0]], [0, 0], "symmetric"),
        ([[1, 0], [0, 0]], [0, 0], "zero diagonal"),
        ([[0, 0], [0, 0]], [0], "shape"),
        ([[0, 0], [0, 0]], [0, np.nan], "finite"),
    ],
)
def test_bad_parameters_are_named(couplings, fields, cause):
    with pytest.raises(ValueError, match=cause):
        PairwiseIsing.from_parameters(couplings, fields)


@pytest.mark.parametrize("method", ["exact", pytest.param("pcd", marks=pytest.mark.slow)])
def test_missing_values_are_summed_out(method):
    """Whether a spin is missing depends on the first, so dropping rows would be biased."""
    rng, every = np.random.default_rng(2), states(4)
    couplings, fields = random_ising(4, rng, 1.5)
    X = every[rng.choice(16, 8000, p=np.exp(ising_log_probabilities(couplings, fields)[0]))]
    X[:, 1:][rng.random((8000, 3)) < np.where(X[:, :1], 0.5, 0.1)] = np.nan
    fits = np.all((X[:, None] == every) | np.isnan(X[:, None]), axis=2)
    upper, spins = np.triu_indices(4), 2 * every - 1
    terms = np.where(upper[0] == upper[1], 1, spins[:, upper[1]]) * spins[:, upper[0]]
    best = minimize(lambda v: v @ v / 2 - np.log(fits @ softmax(terms @ v)).sum(), np.zeros(10)).x
    model = PairwiseIsing(method, missing="marginalize", random_state=0).fit(X)
    gaps = join(model.couplings_, model.fields_)[upper] - best
    errors = join(model.couplings_se_, model.fields_se_)[upper]
    if method == "pcd":  # its tol is on the moments
        means = softmax(terms @ best) @ terms
        gaps = softmax(log_weights(model, every)) @ terms - means
        errors = np.sqrt((1 - means**2) / len(X))
    assert np.sqrt(np.mean((gaps / errors) ** 2)) < 1
    truth = np.log(fits @ softmax(log_weights(model, every)))
    np.testing.assert_allclose(model.score_samples(X), truth, atol=1e-9)
    masked = clone(model).fit(np.ma.masked_array(np.nan_to_num(X, nan=7), np.isnan(X)))
    np.testing.assert_array_equal(masked.couplings_, model.couplings_)
    with pytest.raises(ValueError, match="NaN"):
        PairwiseIsing().fit(X)


def test_a_row_with_many_missing_values_is_scored_by_annealing():
    given = random_ising(14, np.random.default_rng(3))
    model = PairwiseIsing.from_parameters(*given, missing="marginalize", random_state=0)
    truth = logsumexp(ising_log_probabilities(*given)[0][states(14)[:, 0] == 1])
    scores = model.score_samples(np.tile(np.r_[1, np.full(13, np.nan)], (100, 1)))
    assert abs(scores.mean() - truth) < 4 * scores.std() / 10 < 0.03


@pytest.mark.filterwarnings(
    "ignore::sklearn.exceptions.ConvergenceWarning", "ignore:(g is|Columns)"
)
@pytest.mark.parametrize(
    "model",
    [
        PairwiseIsing("pseudolikelihood", max_iter=1),
        HierarchicalFeatureModel(),
        StackedRBM((2,), n_updates=5),
    ],
)
def test_signs_of_missing_or_transposed_data_are_named(model):
    bits, gaps = bursts(300, 6), np.random.default_rng(0).random((300, 6)) < 0.1
    for X, cause in [
        (np.ma.masked_array(bits, gaps), "masked values"),
        (np.where(gaps, 0, 2 * bits - 1), "-1, 0 and 1.*missing"),
        (np.where(gaps, 0.5, bits), "0, 0.5 and 1.*missing"),
        (np.where(gaps, -999, bits), "-999, 0 and 1.*missing"),
        (np.where(gaps, 9, bits), "0, 1 and 9.*missing"),
        (bits.T, "6 rows and 300 columns, so it may be transposed"),
    ]:
        with pytest.warns(UserWarning, match=cause):
            model.fit(X)


@pytest.mark.filterwarnings("ignore")
def test_a_notebook_starts_no_computation():
    for model in (PairwiseIsing(), StackedRBM((3,), n_updates=2000)):
        assert (
            "n_features_in_"
            in model.set_params(random_state=0)
            .fit(np.repeat(bursts(500, 3), 3, axis=1))
            ._repr_html_()
        )
        assert not model._cache


def test_the_display_shows_what_was_not_fitted():
    X = bursts(20_000, 12)
    model = PairwiseIsing(random_state=0).fit(X)
    display = PairwiseIsingDisplay.from_estimator(model, X)
    (seen, seen_se), (ours, our_se) = display.synchrony
    truth = np.exp(model.score_samples(np.zeros((1, 12))))[0]
    assert seen[0] == pytest.approx(np.mean(~X.any(axis=1)))
    assert seen_se[0] == pytest.approx(np.sqrt(seen[0] * (1 - seen[0]) / len(X)), rel=0.5)
    assert abs(ours[0] - truth) < 5 * our_se[0] < (seen[0] - truth) / 3
    centred = 2 * (X - X.mean(axis=0))
    assert display.triplets[0].values[0] == pytest.approx(
        centred[:, :3].prod(axis=1).mean(), abs=1e-5
    )
    assert (len(display.ax_), len(display.prediction_ax_)) == (3, 2)


def test_the_limit_of_a_draw_is_named_as_it_is():
    with pytest.raises(ValueError, match=f"{5 * 2**29:,}.*{2**31:,}"):
        PairwiseIsing().fit(bursts(500, 5)).sample(2**29)


@pytest.mark.parametrize(("n", "count"), [(22, 0), (40, 1), (40, 39)])
def test_a_narrow_well_of_synchrony_gets_its_weight(n, count):
    """Half of the weight is on the states with this many spins on, and half on fair coins."""
    synchrony = np.where(np.arange(n + 1) == count, n * np.log(2) - np.log(comb(n, count)), 0)
    model = PairwiseIsing.from_parameters(np.zeros((n, n)), np.zeros(n), synchrony, random_state=0)
    assert abs(model.log_partition_ - (n + 1) * np.log(2)) < 4 * model.log_partition_se_ < 0.3
    assert abs(np.mean((model.sample(1000) > 0).sum(axis=1) == count) - 0.5) < 4 * 0.016


def test_scores_of_rows_with_many_missing_values_are_precise_or_warn(monkeypatch):
    """In a ferromagnet without fields, one spin is up with probability 1/2."""
    model = PairwiseIsing.from_parameters(0.15 * (1 - np.eye(20)), np.zeros(20), random_state=0)
    rows = np.tile(np.r_[1, np.full(19, np.nan)], (30, 1))
    scores = model.set_params(missing="marginalize").score_samples(rows)
    assert np.sqrt(np.mean((scores - np.log(0.5)) ** 2)) < 0.075
    monkeypatch.setattr("dostk.ising._marginal_likelihood.MOST_WORK", 0)
    with pytest.warns(ConvergenceWarning, match="each uncertain by"):
        model.score_samples(rows)
