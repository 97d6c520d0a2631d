"""Each cluster of the data gets its share of the model, or the fit says that it may not."""

import copy
import warnings

import numpy as np
import pytest
from scipy.special import expit, logsumexp, softmax
from sklearn.datasets import load_digits
from truth import assert_frequencies, numbers_of, states

import dostk
from dostk import StackedRBM
from dostk.datasets import fetch_fashion_mnist
from dostk.exceptions import TrainingWarning
from dostk.rbm import _chains
from dostk.rbm._clusters import Groups
from dostk.rbm._layer import Layer
from dostk.rbm._training import Inputs

STILL = np.float32(1e-20)  # a rate that moves no weight
FOUR = [0.55, 0.3, 0.1, 0.05], 0.03, 60
TIGHT_AND_LOOSE = [0.5, 0.5], [0.02, 0.2], 150
THREE = [0.7, 0.2, 0.1], [0.15, 0.01, 0.06], 100


def planted(shares, flips, n_bits, n_rows=2000):
    rng = np.random.default_rng(0)
    patterns = rng.random((len(shares), n_bits)) < 0.5
    labels = rng.choice(len(shares), n_rows, p=shares)
    noise = rng.random((n_rows, n_bits)) < np.broadcast_to(flips, len(shares))[labels, None]
    return patterns[labels] ^ noise, labels


def nearest(rows, X, labels):
    centres = np.array([X[labels == label].mean(axis=0) for label in np.unique(labels)])
    return np.argmax(rows @ centres.T - np.sum(centres**2, axis=1) / 2, axis=1)


def worst_share(stack, X, labels):
    """Sum over all states of a narrow top layer, or draw from a wide one."""
    weights, visible, hidden = stack.coefs_[-1], stack.visible_biases_, stack.hidden_biases_[-1]
    if len(hidden) > 16:
        rows = stack.sample(3000, n_steps=50)
    else:
        rng, every = np.random.default_rng(0), states(len(hidden)).astype(np.float32)
        logs = np.logaddexp(0, every @ weights.T + visible[-1]).sum(axis=1, dtype=float)
        rows = every[rng.choice(len(every), 10_000, p=softmax(logs + every @ hidden))]
        for weights, biases in zip(stack.coefs_[::-1], visible[::-1], strict=True):
            rows = rng.random((len(rows), len(biases))) < expit(rows @ weights.T + biases)
    ours, theirs = (np.eye(labels.max() + 1)[nearest(each, X, labels)] for each in (rows, X))
    return np.abs(ours.mean(axis=0) - theirs.mean(axis=0)).max()


@pytest.mark.parametrize(("n_rows", "shape"), [(64, (6, 5)), (100, (130, 4)), (9, (6, 5))])
def test_jumps_keep_the_models_distribution_and_cross_its_modes(instruction_set, n_rows, shape):
    """The Gibbs steps cannot leave either mode, and the rows have the wrong shares of them."""
    rng, (n_visible, n_hidden) = np.random.default_rng(0), shape
    weights = (60 + n_visible) / n_visible / n_hidden * (1 + 0.3 * rng.normal(size=shape))
    layer = Layer.of(weights, -weights.sum(axis=1) / 2, 0.2 - weights.sum(axis=0) / 2)
    data = np.repeat(rng.random((20_000, 1)) < 0.2, n_visible, axis=1)
    padded = Inputs.collect([(slice(None), data)], data.shape, False).padded
    machine = _chains.kernels.Machine(*layer, _chains.make_rbm_streams(rng, shape), n_rows)
    still, jumps, found = np.full(40, STILL), np.ones(40, np.uint8), []
    for _ in range(4000 // n_rows):
        batches = rng.integers(len(data), size=(40, n_rows))
        machine.train(0, 1, padded, False, batches, still, 0, 1, True, jumps)
        found.append(machine.states(1))
    truth = softmax(layer.reversed().log_weights_of_all())
    assert 0.5 < truth[-1] < 0.8
    assert_frequencies(numbers_of(np.concatenate(found)), truth)


def test_jumps_keep_the_distribution_of_a_wide_layer(instruction_set):
    rng = np.random.default_rng(1)
    layer = Layer.of(*(rng.normal(0, 0.15, shape) for shape in ((5, 140), 5, 140)))
    data = states(5) > 0
    padded = Inputs.collect([(slice(None), data)], data.shape, False).padded
    machine = _chains.kernels.Machine(*layer, _chains.make_rbm_streams(rng, (5, 140)), 10_000)
    batches, jumps = rng.integers(32, size=(8, 10_000)), np.ones(8, np.uint8)
    machine.train(0, 1, padded, False, batches, np.full(8, STILL), 0, 1, True, jumps)
    assert_frequencies(numbers_of(machine.states(0)), softmax(layer.log_weights_of_all()))


@pytest.mark.parametrize(
    ("kind", "sizes"),
    [
        (FOUR, (16,)),
        (TIGHT_AND_LOOSE, (10,)),
        pytest.param(FOUR, (32, 12), marks=pytest.mark.slow),
        pytest.param(THREE, (100,), marks=pytest.mark.slow),
        pytest.param(TIGHT_AND_LOOSE, (100,), marks=pytest.mark.slow),
    ],
)
def test_planted_clusters_get_their_shares(kind, sizes):
    X, labels = planted(*kind)
    assert worst_share(StackedRBM(sizes, random_state=0).fit(X), X, labels) < 0.05


@pytest.mark.parametrize("method", ["pcd", "cd"])
def test_plain_training_says_that_it_has_lost_a_cluster(method):
    X, labels = planted(*FOUR)
    with pytest.warns(TrainingWarning, match="not given each cluster.*method='balanced'"):
        stack = StackedRBM((12,), method=method, n_updates=3000, random_state=0).fit(X)
    assert worst_share(stack, X, labels) > 0.2


def test_a_layer_too_narrow_for_the_clusters_says_so():
    X, labels = planted([0.2] * 5, 0.03, 60)
    with pytest.warns(TrainingWarning, match=r"Layer 1 \(60×2\) has not given each cluster"):
        stack = StackedRBM((2,), random_state=0).fit(X)
    assert worst_share(stack, X, labels) > 0.05


def test_a_wide_layer_that_cannot_be_checked_says_so():
    X = np.tile(load_digits().data > 7, 6)
    with pytest.warns(TrainingWarning, match="not been shown to give each cluster"):
        StackedRBM((400,), n_updates=200, n_gibbs_steps=1, random_state=0).fit(X)


@pytest.mark.parametrize("width", [16, 100])
@pytest.mark.parametrize("n_batches", [1, pytest.param(40, marks=pytest.mark.slow)])
def test_shares_under_partial_fit(width, n_batches):
    X, labels = planted(*THREE)
    stack = StackedRBM((width,), random_state=0)
    for batch in np.array_split(X, n_batches) * 40:
        stack.partial_fit(batch)
    assert worst_share(stack, X, labels) < 0.05


def test_a_warm_start_and_a_few_more_rows_give_the_new_shares():
    X, labels = planted(*THREE)
    stack = StackedRBM((16,), n_updates=2000, warm_start=True, random_state=0)
    stack.fit(X[(labels > 0) | (np.arange(len(X)) < 200)]).fit(X)
    assert worst_share(stack, X, labels) < 0.05
    assert worst_share(stack.partial_fit(X[labels == 2][:20]), X, labels) < 0.05


def test_a_warm_start_forgets_a_cluster_that_the_new_rows_lack():
    X, labels = planted([0.5, 0.3, 0.2], 0.05, 60, 600)
    stack = StackedRBM((12,), warm_start=True, random_state=0).fit(X)
    stack.set_params(n_updates=300).fit(X[labels > 0])
    assert np.mean(nearest(stack.sample(2000, n_steps=1), X, labels) == 0) < 0.05


def test_an_online_model_that_has_hardly_learned_says_so():
    X, labels = planted([0.5, 0.3, 0.2], 0.05, 100)
    stack = StackedRBM((12,), random_state=0).partial_fit(X)
    with pytest.warns(TrainingWarning, match="not given each cluster"):
        assert worst_share(stack, X, labels) > 0.1


def test_rows_that_come_cluster_by_cluster_are_all_remembered():
    X, labels = planted(*THREE, 12_000)
    stack = StackedRBM((4,), random_state=0)
    for batch in np.array_split(X[np.argsort(labels)], 30):
        stack.partial_fit(batch)
    assert_frequencies(nearest(stack._kept_rows(), X, labels), np.bincount(labels) / len(X))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("shares", "sizes"), [([0.92, 0.08], (12,)), ([0.85, 0.09, 0.06], (20, 8))]
)
@pytest.mark.filterwarnings("ignore:.*not given each cluster")  # a stack may blur them
def test_small_clusters_among_few_rows_get_their_shares(shares, sizes):
    X, labels = planted(shares, 0.05, 150, 500)
    assert worst_share(StackedRBM(sizes, random_state=0).fit(X), X, labels) < 0.05


def test_looking_at_an_online_model_changes_nothing(tmp_path):
    X, _ = planted(*FOUR)
    watched, left = (StackedRBM((20, 8), random_state=0) for _ in range(2))
    with warnings.catch_warnings(action="ignore"):
        for _ in range(3):
            watched.partial_fit(X).sample(5)
            left.partial_fit(X).transform(X)
        assert not left._cache
        dostk.save(left, tmp_path / "left")
        for other in (copy.deepcopy(left), dostk.load(tmp_path / "left"), left):
            np.testing.assert_array_equal(other.score_samples(X), watched.score_samples(X))


@pytest.mark.slow
@pytest.mark.parametrize("sizes", [(12,), (32, 10)])
@pytest.mark.parametrize("classes", [(0, 1), (1, 9), (5, 8)])
def test_pairs_of_real_classes_get_their_shares(classes, sizes):
    try:
        X, y = fetch_fashion_mnist(download_if_missing=False, return_X_y=True)
    except FileNotFoundError:
        pytest.skip("needs Debian's package dataset-fashion-mnist")
    rows = np.r_[np.flatnonzero(y == classes[0])[:600], np.flatnonzero(y == classes[1])[:300]]
    X, labels = X[rows] > 127, 1 * (y[rows] == classes[1])
    assert worst_share(StackedRBM(sizes, random_state=0).fit(X), X, labels) < 0.05


@pytest.mark.filterwarnings("ignore:.*not given each cluster")  # 6% of its samples are blends
def test_ln_z_of_a_wide_layer_counts_every_cluster():
    X, _ = planted([0.8, 0.15, 0.05], 0.01, 16)
    stack = StackedRBM((40,), n_updates=3000, random_state=0).fit(X)
    layer = Layer.of(stack.coefs_[0], stack.visible_biases_[0], stack.hidden_biases_[0])
    rng = np.random.default_rng(0)
    value, se = _chains.annealed_log_partition(layer, stack._anchors(), rng, None)
    assert abs(value - logsumexp(layer.log_weights_of_all())) < 4 * se < 0.4


@pytest.mark.parametrize("kind", [FOUR, TIGHT_AND_LOOSE, THREE, ([1.0], 0.3, 500)])
def test_clusters_are_found_and_noise_is_left_whole(kind):
    X, labels = planted(*kind)
    groups = Groups.of(X, np.random.default_rng(0))
    pairs = np.unique(np.c_[labels, groups.clusters[groups.group_of(X)]], axis=0)
    assert len(pairs) == len(kind[0]) == groups.clusters.max() + 1
