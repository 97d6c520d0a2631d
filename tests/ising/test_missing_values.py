"""Fits around missing values, against the exact likelihood of what was seen and its curvature."""

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import softmax
from sklearn.exceptions import ConvergenceWarning
from truth import states

from dostk import PairwiseIsing
from dostk.ising._model import join
from dostk.ising._penalty import Penalty


def compared_with_truth(X, counts):
    """Return the gaps to the best parameters, and the errors given, both over the true errors."""
    every, upper = states(X.shape[1]), np.triu_indices(X.shape[1])
    fits = 1.0 * np.all((X[:, None] == every) | np.isnan(X[:, None]), axis=2)
    terms = np.where(upper[0] == upper[1], 1, 2 * every[:, upper[1]] - 1) * (
        2 * every[:, upper[0]] - 1
    )
    weights = np.ones(len(X)) if counts is None else counts
    means = (2 * np.nan_to_num(X, nan=0.5) - 1).T @ weights / (weights @ ~np.isnan(X) + 1)
    stiffness = Penalty.around(1, means, weights.sum()).curvature(terms.shape[1])
    centre = np.diag(np.arctanh(means))[upper]

    def loss(v):
        p = softmax(terms @ v)
        completed = weights / (fits @ p) @ fits * p
        pull = stiffness @ (v - centre)
        value = pull @ (v - centre) / 2 - weights @ np.log(fits @ p)
        return value, pull - (completed - weights.sum() * p) @ terms

    best = minimize(loss, np.zeros(terms.shape[1]), jac=True).x
    curvature = [
        (loss(best + step)[1] - loss(best - step)[1]) / 2e-5 for step in 1e-5 * np.eye(len(best))
    ]
    errors = np.sqrt(np.linalg.inv(curvature).diagonal())
    model = PairwiseIsing(missing="marginalize", random_state=0).fit(X, sample_weight=counts)
    gaps = join(model.couplings_, model.fields_)[upper] - best
    return gaps / errors, join(model.couplings_se_, model.fields_se_)[upper] / errors


def one_cluster_mostly_unseen(rng):
    X = 1.0 * (rng.random((2000, 8)) < np.where(rng.random((2000, 1)) < 0.3, 0.97, 0.03))
    X[rng.random(2000) < 0.9 * X[:, 0], 1:] = np.nan
    return X, None


def one_hot(rng):
    X = np.eye(3)[rng.choice(3, (3000, 3), p=[0.5, 0.3, 0.2])].reshape(3000, -1)
    return np.where(rng.random(X.shape) < 0.3, np.nan, X), None


def counted_patterns(rng):
    X = rng.random((10**5, 4)) < rng.beta(2, 2, (10**5, 1))
    X, counts = np.unique(np.where(rng.random(X.shape) < 0.1, -1, X), axis=0, return_counts=True)
    return np.where(X < 0, np.nan, X), counts * (np.arange(len(X)) > 0)


@pytest.mark.parametrize("make", [one_cluster_mostly_unseen, one_hot, counted_patterns])
def test_parameters_and_errors_are_those_of_the_likelihood(make):
    gaps, ratios = compared_with_truth(*make(np.random.default_rng(0)))
    assert np.abs(gaps).max() < 1
    assert np.abs(np.log(ratios)).max() < np.log(1.25)


def test_the_errors_include_the_noise_of_too_few_copies(monkeypatch):
    monkeypatch.setattr("dostk.ising._expectation_maximisation.MOST_COPIES", 64)
    gaps, ratios = compared_with_truth(*counted_patterns(np.random.default_rng(0)))
    assert ratios.min() > 1.2
    assert np.abs(gaps / ratios).max() < 3


def test_errors_that_cannot_be_worked_out_say_so():
    rng = np.random.default_rng(0)
    X = np.where(rng.random((500, 65)) < 0.02, np.nan, rng.random((500, 65)) < 0.5)
    model = PairwiseIsing("pseudolikelihood", missing="marginalize", alpha=0.1, random_state=0)
    with pytest.warns(UserWarning, match="only count the rows that have both"):
        assert model.fit(X).fields_se_.min() > 0
    X[:250, 0] = X[250:, 1] = np.nan
    with pytest.warns(UserWarning, match="never seen together"):
        model.set_params(method="exact", alpha="auto").fit(X[:, :3])
    with pytest.warns(UserWarning, match="hide nearly all"):
        assert model.couplings_se_[0, 1] == np.inf


def test_completions_that_stay_in_their_modes_warn(monkeypatch):
    monkeypatch.setattr("dostk.ising._imputation.Imputations.jump", lambda *_: None)
    monkeypatch.setattr("dostk.ising._imputation.Completions.of", lambda *_: None)
    monkeypatch.setattr("dostk.ising._expectation_maximisation.MOST_ROUNDS", 70)
    rng = np.random.default_rng(0)
    X = 1.0 * (rng.random((1000, 10)) < np.where(rng.random((1000, 1)) < 0.3, 0.995, 0.005))
    X[:300] = np.nan
    with pytest.warns(ConvergenceWarning, match="did not cross"):
        assert not PairwiseIsing(missing="marginalize", random_state=0).fit(X).converged_


def test_counted_patterns_with_gaps_get_the_exact_maximum():
    rng = np.random.default_rng(0)
    X = ((rng.random((200_000, 4)) < 0.25) ^ (rng.random((200_000, 1)) < 0.4)).astype(int)
    whole = PairwiseIsing().fit(X)
    X[(X[:, 1] > 0) & (rng.random(len(X)) < 0.8), 0] = 2
    rows, counts = np.unique(X, axis=0, return_counts=True)
    rows = np.where(rows == 2, np.nan, rows)
    fits = [PairwiseIsing(missing="marginalize", random_state=seed) for seed in (0, 1)]
    first, second = (fit.fit(rows, sample_weight=counts).couplings_ for fit in fits)
    np.testing.assert_allclose(first, second, atol=1e-3)
    np.testing.assert_allclose(first, whole.couplings_, atol=0.02)
