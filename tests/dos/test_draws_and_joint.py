"""Drawn networks, test errors, overlaps and joint entropies against enumeration."""

import numpy as np
import pytest
from nets import sign_architecture
from scipy import stats
from sklearn.exceptions import ConvergenceWarning
from truth import (
    all_errors,
    all_networks,
    assert_calibrated,
    assert_frequencies,
    classify,
    flatten,
    make_labels,
    make_rows,
    numbers_of,
    z_scores,
)

import dostk
from dostk import ExactDoS, JointWangLandauDoS, WangLandauDoS
from dostk.datasets import make_teacher
from dostk.dos import generalization_curve, overlaps
from dostk.dos._analysis import _align

NETWORKS = [(13, (), "real"), (12, (), "signs"), (4, (3,), "real"), (3, (2, 2), "integers")]


@pytest.mark.parametrize("estimator", [WangLandauDoS, ExactDoS])
@pytest.mark.parametrize(("n_features", "hidden", "kind"), NETWORKS)
def test_networks_are_uniform_on_their_level(estimator, n_features, hidden, kind, tmp_path):
    rng = np.random.default_rng(0)
    X, y = make_rows(kind, 12, n_features, rng), make_labels(12, 2, rng)
    errors = all_errors(X, y, hidden)
    dostk.save(estimator(hidden, random_state=0).fit(X, y), tmp_path / "model.npz")
    model = dostk.load(tmp_path / "model.npz")
    for energy in np.unique(errors)[[1, -2]]:
        drawn = model.sample_networks(energy, max(8 * np.sum(errors == energy), 500))
        assert_frequencies(
            numbers_of([flatten(coefs) for coefs in drawn]), 1.0 * (errors == energy)
        )


def test_the_vote_is_that_of_the_lowest_level():
    X, y = make_teacher(208, 13, random_state=0)
    solutions = all_networks(13, (), 2)[all_errors(X[:8], y[:8]) == 0]
    truth = classify(X, solutions, (), 2).mean(axis=0)
    models = [WangLandauDoS(random_state=seed).fit(X[:8], y[:8]) for seed in range(30)]
    votes = np.array([model.predict_proba(X)[:, 1] for model in models])
    assert np.all(
        np.abs(votes.mean(axis=0) - truth) <= 5.5 * votes.std(axis=0) / np.sqrt(30) + 0.003
    )
    assert models[0].score(X[:8], y[:8]) == 1


def test_levels_that_were_not_found_cannot_be_sampled():
    model = WangLandauDoS(random_state=0).fit([[1.0], [1.0], [-1.0]], [1, 1, 0])
    with pytest.raises(ValueError, match=r"no network with 1 errors.*0, 3"):
        model.sample_networks(1, 5)


@pytest.mark.parametrize("estimator", [WangLandauDoS, ExactDoS])
@pytest.mark.parametrize(("n_features", "hidden"), [(13, ()), (4, (3,))])
def test_generalization_curve(estimator, n_features, hidden):
    X, y = make_teacher(54, n_features, hidden_layer_sizes=hidden, random_state=2)
    train, test = all_errors(X[:14], y[:14], hidden), all_errors(X[14:], y[14:], hidden) / 40
    levels = np.array([level for level in np.unique(train) if test[train == level].std() > 0.01])
    means, stds = np.transpose([(test[train == e].mean(), test[train == e].std()) for e in levels])
    model = estimator(hidden, random_state=0).fit(X[:14], y[:14])
    curves = [generalization_curve(model, X[14:], y[14:], random_state=seed) for seed in range(24)]
    assert_calibrated([(curve.mean[levels] - means) / curve.se[levels] for curve in curves])
    np.testing.assert_allclose(np.mean([c.std[levels] for c in curves], axis=0), stds, rtol=0.15)
    scatter = np.std([c.vote_error[levels] for c in curves], axis=0)
    stated = np.array([c.vote_error_se[levels] for c in curves])
    assert 0.6 < np.linalg.norm(scatter) / np.sqrt(np.mean(stated**2, axis=0).sum()) < 1.3
    votes = classify(X[14:], all_networks(n_features, hidden, 2)[train == 1], hidden, 2).mean(
        axis=0
    )
    # The chance that each row's vote is wrong. Rows may err together, so their spreads add.
    n_voters = np.array([[curve.n_networks[1]] for curve in curves])
    positive = stats.binom.sf(n_voters // 2, n_voters, votes)
    wrong = np.where(y[14:], 1 - positive, positive)
    spread = np.sqrt(np.sum(np.sqrt(wrong * (1 - wrong)).mean(axis=1) ** 2)) / len(curves)
    assert abs(np.mean([c.vote_error[1] for c in curves]) - wrong.mean()) <= 4 * spread + 1e-9


def test_overlaps_of_a_perceptron():
    X, y = make_teacher(10, 13, random_state=0)
    level = all_networks(13, (), 2)[all_errors(X, y) == 1]
    expected = np.bincount(((level @ level.T + 13) / 2).astype(int).ravel(), minlength=14)
    drawn = overlaps(WangLandauDoS(random_state=0).fit(X, y), 1, 2000)
    assert_frequencies(np.rint((drawn + 1) * 13 / 2).astype(int), 1.0 * expected)


def test_alignment_undoes_the_symmetries_of_hidden_units():
    rng, network = np.random.default_rng(0), sign_architecture(31, (9, 3), 1)
    first, second, third = network.to_coefs(original := network.draw(rng))
    order, signs = rng.permutation(9), rng.choice([-1, 1], 9)
    twin = [first[:, order] * signs, -second[order] * signs[:, None], -third]
    weights = network.from_coefs(twin, "twin")
    _align(network, original, weights)
    np.testing.assert_array_equal(weights, original)


@pytest.mark.parametrize("observable", ["test_errors", "distance"])
@pytest.mark.parametrize(("n_features", "hidden", "kind"), NETWORKS[:3])
@pytest.mark.usefixtures("unaided")
def test_joint_entropy_cell_by_cell(observable, n_features, hidden, kind):
    rng, cells, sums = np.random.default_rng(1), [], []
    networks = all_networks(n_features, hidden, 2)
    for seed in range(6):
        X, y = make_rows(kind, 20, n_features, rng), make_labels(20, 2, rng)
        mask = np.r_[False, False, rng.permutation(18) < 9]
        train, reference = all_errors(X[~mask], y[~mask], hidden), None
        if observable == "distance":
            reference = ExactDoS(hidden, random_state=0).fit(X, y).coefs_
            values = (networks != flatten(reference)).sum(axis=1)
        else:
            values = all_errors(X[mask], y[mask], hidden, 2)
        options = {"observable": observable, "reference": reference, "n_windows": 1 + (seed == 5)}
        dos = JointWangLandauDoS(hidden, tol=0.1, random_state=seed, **options).fit(X, y, mask).dos_
        counts = np.zeros(dos.entropy.shape)
        np.add.at(counts, (train, values), 1)
        cells.append(z_scores(dos, counts))
        sums.append(z_scores(dos.marginal, counts.sum(axis=1)))
    assert_calibrated(cells)
    assert np.abs(np.concatenate(sums)).max() < 5


@pytest.mark.parametrize("value_range", [(0, 2), (3, 5), (7, 99)])
@pytest.mark.parametrize(("n_features", "hidden"), [(15, ()), (4, (3,))])
def test_a_range_of_values_keeps_cells_and_sums_absolute(value_range, n_features, hidden):
    cells, sums, mask = [], [], np.arange(24) >= 14
    for seed in range(12):
        X, y = make_teacher(24, n_features, hidden_layer_sizes=hidden, random_state=seed)
        options = {"value_range": value_range, "energy_range": (0, 8), "random_state": seed}
        dos = JointWangLandauDoS(hidden, tol=0.1, **options).fit(X, y, mask).dos_
        counts = np.zeros(dos.entropy.shape)
        np.add.at(counts, tuple(all_errors(X[m], y[m], hidden, 2) for m in (~mask, mask)), 1)
        wanted = np.outer(dos.energies <= 8, np.clip(dos.values, *value_range) == dos.values)
        np.testing.assert_array_equal(np.isnan(dos.entropy), ~wanted)
        assert np.nanmax(dos.entropy_se) <= 0.1
        cells.append(z_scores(dos, counts))
        sums.append(z_scores(dos.marginal, counts.sum(axis=1)))
    assert_calibrated(cells)
    assert_calibrated(sums)


def test_an_empty_range_of_values_says_so():
    X, y = np.tile(make_teacher(4, 9, random_state=0)[0], (2, 1)), [0, 1] * 4
    model = JointWangLandauDoS(energy_range=(0, 0), value_range=(3, 4), random_state=0)
    with pytest.warns(ConvergenceWarning, match=r"No network .* value_range=\(3, 4\)"):
        model.fit(X, y, np.arange(8) >= 4)
    assert not model.converged_


@pytest.mark.parametrize(
    ("options", "mask", "cause"),
    [
        ({"value_range": (6, 9)}, np.arange(400) < 5, "low end of value_range"),
        ({}, None, "needs a test_mask"),
        ({}, np.ones(400, bool), "every row"),
        ({}, [3, 4], "one True or False"),
        ({}, np.arange(400) < 200, "narrow energy_range"),
        ({"observable": "distance"}, None, "needs a reference"),
        ({"observable": "distance", "reference": [np.ones((4, 1))]}, None, "shapes"),
        ({"observable": "distance", "reference": [np.zeros((5, 1))]}, None, "-1 or"),
    ],
)
def test_joint_mistakes_are_named(options, mask, cause):
    with pytest.raises(ValueError, match=cause):
        JointWangLandauDoS(**options).fit(*make_teacher(400, 5, random_state=0), mask)
