import warnings

import numpy as np
import pandas as pd
import pytest
from scipy.linalg import block_diag
from scipy.special import entr
from sklearn.datasets import load_digits
from sklearn.exceptions import ConvergenceWarning
from sklearn.pipeline import make_pipeline
from truth import assert_frequencies, ising_log_probabilities, numbers_of, random_ising, states

from dostk import HierarchicalFeatureModel, PairwiseIsing, StackedRBM
from dostk._runtime.parallel import Threads
from dostk.ising._boltzmann import Boltzmann
from dostk.ising._chains import Chains
from dostk.ising._data import Data
from dostk.ising._model import Terms, join, moments_of
from dostk.ising._penalty import Penalty
from dostk.ising._sampler import Sampler


def draw(couplings, fields, count, rng):
    chances = np.exp(ising_log_probabilities(couplings, fields)[0])
    return states(len(fields))[rng.choice(len(chances), count, p=chances)]


def plain_moments(bits):
    spins = 2.0 * bits - 1
    return join(spins.T @ spins / len(spins), spins.mean(axis=0))


@pytest.fixture(scope="module")
def blocks():
    """Thirty spins, with an exact answer because they are three independent models."""
    rng = np.random.default_rng(0)
    parts = [random_ising(10, rng) for _ in range(3)]
    X = np.hstack([draw(*part, 20_000, rng) for part in parts])
    return parts, X, PairwiseIsing(random_state=0).fit(X)


@pytest.mark.parametrize("rigid", [False, True])
def test_chains_reach_the_exact_distribution(instruction_set, rigid):
    rng = np.random.default_rng(1)
    couplings, fields = random_ising(7, rng, 1.2)
    if rigid:
        couplings[2, 5] = couplings[5, 2] = 8
        couplings[0, 1] = couplings[1, 0] = -2
    synchrony = rng.normal(size=8) * rigid
    with Threads(2, 2) as threads:
        chains = Chains(np.zeros((20_000, 7), bool), rng, threads)
        chains.run(model := Terms(join(couplings, fields), synchrony), 50)
        moments = chains.moments(model, 1)
    log_p = ising_log_probabilities(couplings, fields)[0] + synchrony[states(7).sum(1).astype(int)]
    assert_frequencies(numbers_of(chains.bits()), np.exp(log_p))
    np.testing.assert_allclose(moments.matrix, plain_moments(chains.bits()), atol=1e-12)
    shares = np.bincount(chains.bits().sum(axis=1), minlength=8) / 20_000
    np.testing.assert_allclose(moments.synchrony, shares)


def test_packed_moments_match_numpy(instruction_set):
    bits = np.random.default_rng(2).random((333, 9)) < 0.3
    np.testing.assert_allclose(moments_of(bits), plain_moments(bits), atol=1e-12)


def test_the_exact_fit_matches_every_moment():
    rng = np.random.default_rng(3)
    X = rng.random((5000, 8)) < rng.random((5000, 1))
    model = PairwiseIsing(alpha=0, random_state=0).fit(X)
    log_p, log_partition = ising_log_probabilities(model.couplings_, model.fields_)
    spins, chances = 2 * states(8) - 1, np.exp(log_p)
    np.testing.assert_allclose(
        join(spins.T * chances @ spins, chances @ spins), plain_moments(X), atol=1e-7
    )
    np.testing.assert_allclose(model.score_samples(states(8)), log_p)
    assert (model.log_partition_, model.entropy_) == pytest.approx(
        (log_partition, entr(chances).sum())
    )
    assert_frequencies(numbers_of(model.sample(30_000)), chances)
    seen = np.bincount(numbers_of(X), minlength=256) / len(X)
    with pytest.warns(UserWarning, match="undersampled"):
        assert model.kl_divergence(X) == pytest.approx(-entr(seen).sum() - seen @ log_p)


@pytest.mark.parametrize("method", ["exact", "pseudolikelihood", "pcd"])
def test_a_planted_model_is_recovered_to_sampling_error(method):
    rng = np.random.default_rng(4)
    couplings, fields = random_ising(12, rng)
    model = PairwiseIsing(method, random_state=0).fit(2 * draw(couplings, fields, 30_000, rng) - 1)
    spins, upper = 2 * states(12) - 1, np.triu_indices(12)
    features = np.where(upper[0] == upper[1], 1, spins[:, upper[1]]) * spins[:, upper[0]]
    fisher = np.cov(
        features.T, aweights=np.exp(ising_log_probabilities(couplings, fields)[0]), ddof=0
    )
    gaps = join(model.couplings_ - couplings, model.fields_ - fields)[upper]
    assert 30_000 * gaps @ fisher @ gaps < 78 + 4 * np.sqrt(2 * 78)  # chi-squared with 78 degrees
    assert set(np.unique(model.sample(10))) == {-1, 1}


def test_boltzmann_learning_mends_what_pseudolikelihood_misses():
    rng = np.random.default_rng(5)
    X = rng.random((20_000, 24)) < rng.beta(0.5, 4, (20_000, 1))  # bursts, as in spike trains
    errors = {}
    for method in ("pseudolikelihood", "auto"):
        with warnings.catch_warnings(action="error" if method == "auto" else "ignore"):
            model = PairwiseIsing(method, n_jobs=2, random_state=0).fit(X)
        scores = (
            plain_moments(model.sample(20 * len(X), n_steps=20)) - plain_moments(X)
        ) / np.sqrt((1 - plain_moments(X) ** 2) / len(X))
        errors[method] = np.sqrt(np.mean(scores**2))
    assert errors["auto"] < 1 < errors["pseudolikelihood"]
    with pytest.warns(ConvergenceWarning, match="sampling errors"):
        stopped = PairwiseIsing("pcd", n_chains=64, n_sweeps=10, max_iter=2, random_state=0).fit(X)
    assert not stopped.converged_


@pytest.mark.parametrize(("lasts", "passes"), [(60, True), (np.inf, False)])
def test_a_gap_in_the_widest_variance_fails_a_fit_only_if_it_lasts(lasts, passes, monkeypatch):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(15_000, 30)) + 0.3 * rng.normal(size=(15_000, 1)) > 0
    data, sweeps = Data.of(X, None, False), []
    together = Terms(1 - np.eye(30), np.zeros(0))
    gap = together.times(1.2 / data.size_of(together))
    assert data.rms_of(gap) < 0.7

    def gradient(model, n_sweeps):
        sweeps.append(n_sweeps)
        return gap.times(sum(sweeps[:-1]) < lasts)

    with Threads(1, 1) as threads:
        learner = Boltzmann(
            data, Penalty.of(0.0, data, None), Sampler(X[:1024], 1024, rng, threads)
        )
        monkeypatch.setattr(learner, "gradient", gradient)
        assert (learner.check(gap.times(0), 0.7).error <= 0.7) == passes


def test_annealed_entropy_and_partition_function(blocks):
    parts, _, model = blocks
    model.couplings_ = block_diag(*(couplings for couplings, _ in parts))
    model.fields_ = np.concatenate([fields for _, fields in parts])
    exact = [ising_log_probabilities(*part) for part in parts]
    assert abs(model.log_partition_ - sum(z for _, z in exact)) < 4 * model.log_partition_se_ < 0.2
    assert (
        abs(model.entropy_ - sum(entr(np.exp(p)).sum() for p, _ in exact))
        < 4 * model.entropy_se_
        < 0.2
    )
    assert_frequencies(numbers_of(model.sample(20_000)[:, 10:20]), np.exp(exact[1][0]))


def test_threads_change_nothing(blocks):
    fits = [PairwiseIsing(tol=0.3, n_jobs=n, random_state=0).fit(blocks[1][:500]) for n in (1, 2)]
    np.testing.assert_array_equal(fits[0].couplings_, fits[1].couplings_)
    assert fits[0].log_partition_ == fits[1].log_partition_


@pytest.mark.parametrize("method", ["exact", "pseudolikelihood", "pcd"])
@pytest.mark.filterwarnings("ignore:The model does not resemble")
def test_degenerate_columns_are_finite_and_named(method):
    frame = pd.DataFrame(np.random.default_rng(6).random((2000, 4)) < 0.4, columns=list("abcd"))
    frame = frame.assign(silent=False, twin=frame["b"])
    with pytest.warns(UserWarning, match=r"'silent' are constant.*\('b', 'twin'\) are duplicates"):
        model = PairwiseIsing(method, random_state=0).fit(frame)
    assert max(np.abs(model.couplings_).max(), np.abs(model.fields_).max()) < 10


@pytest.mark.parametrize("estimator", [PairwiseIsing(), HierarchicalFeatureModel()])
def test_behind_a_stack(estimator):
    X = load_digits().data > 7
    pipeline = make_pipeline(StackedRBM((8,), n_updates=2000, random_state=0), estimator).fit(X)
    assert -8 * np.log(2) < pipeline.score(X) < 0


@pytest.mark.filterwarnings("ignore:X has 2 rows")
def test_limits():
    with pytest.raises(ValueError, match="limit is 24"):
        PairwiseIsing("exact").fit(np.eye(25))
    with pytest.raises(ValueError, match="limit is 2,000"):
        PairwiseIsing().fit(np.eye(2, 2001))
