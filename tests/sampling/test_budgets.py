"""A run that ends by its budget stays useful."""

import re

import numpy as np
import pytest
from scipy.linalg import block_diag
from sklearn.exceptions import ConvergenceWarning
from truth import brute_counts

from dostk import ExactDoS, JointWangLandauDoS, WangLandauDoS
from dostk.datasets import make_teacher
from dostk.dos import generalization_curve, overlaps

X, Y = make_teacher(400, 151, random_state=0)
TRAIN, TEST = (X[:200], Y[:200]), (X[200:], Y[200:])


@pytest.fixture(scope="module")
def unfinished():
    with pytest.warns(ConvergenceWarning) as caught:
        model = WangLandauDoS(tol=0.1, max_steps=3 * 10**7, random_state=0).fit(*TRAIN)
    return model, str(caught[0].message)


def test_the_bulk_keeps_its_errors_beside_a_hard_level(unfinished):
    dos = unfinished[0].dos_
    weights = np.random.default_rng(0).choice([-1.0, 1.0], (100_000, 151))
    counts = np.bincount(((weights @ TRAIN[0].T > 0) != TRAIN[1]).sum(axis=1))[85:116]
    assert dos.entropy_se[dos.min_energy] == np.inf
    assert dos.entropy_se[85:116].max() < 0.1
    se = np.hypot(dos.entropy_se[85:116], counts**-0.5)
    assert np.all(np.abs(dos.log_probability[85:116] - np.log(counts / 100_000)) < 4.5 * se)


def test_the_range_that_the_warning_names_converges(unfinished):
    low, high = map(int, re.search(r"energy_range=\((\d+), (\d+)\)\.", unfinished[1]).groups())
    assert low < 70
    model = WangLandauDoS(tol=0.1, energy_range=(low, high), max_steps=3 * 10**7, random_state=1)
    assert model.fit(*TRAIN).converged_


def test_unfinished_errors_cover_the_truth_and_grow_in_number():
    blocks, counts = [make_teacher(8, 10, random_state=seed) for seed in range(14)], np.ones(1)
    for block in blocks:
        counts = np.convolve(counts, brute_counts(*block))
    rows, labels = block_diag(*(X for X, _ in blocks)), np.concatenate([y for _, y in blocks])
    scores, n_measured = [], []
    for seed, steps in enumerate(np.geomspace(1e6, 2e7, 24).astype(int)):
        with pytest.warns(ConvergenceWarning):
            dos = WangLandauDoS(tol=1e-3, max_steps=steps, random_state=seed).fit(rows, labels).dos_
        measured = np.isfinite(dos.entropy_se)
        scores.append((dos.entropy - np.log(counts))[measured] / dos.entropy_se[measured])
        n_measured.append(measured.sum())
    assert min(n_measured) > 10
    assert n_measured[-1] > 80
    assert 0.4 < np.sqrt(np.mean(np.concatenate(scores) ** 2)) < 1.3
    assert np.abs(np.concatenate(scores)).max() < 6


def test_unfinished_windows_cover_the_truth():
    (rows, labels), scores = make_teacher(40, 25, random_state=0), []
    exact = ExactDoS().fit(rows, labels).dos_.entropy
    for seed in range(20):
        model = WangLandauDoS(tol=1e-3, n_windows=6, max_steps=3 * 10**6, random_state=seed)
        with pytest.warns(ConvergenceWarning):
            dos = model.fit(rows, labels).dos_
        scores.append((dos.entropy[1:6] - exact[1:6]) / dos.entropy_se[1:6])
    assert np.count_nonzero(scores) > 50
    assert np.sqrt(np.mean(np.square(scores))) < 1.3


def test_a_joint_marginal_keeps_its_errors_beside_rare_cells():
    rows, labels = make_teacher(50, 24, random_state=0)
    model = JointWangLandauDoS(max_steps=10**7, random_state=0)
    with pytest.warns(ConvergenceWarning):
        dos = model.fit(rows, labels, np.arange(50) >= 25).dos_.marginal
    exact = ExactDoS().fit(rows[:25], labels[:25]).dos_.entropy
    assert dos.entropy_se[8:18].max() < 0.3
    assert np.all(np.abs(dos.entropy - exact)[8:18] < 5 * dos.entropy_se[8:18])


def test_a_curve_leaves_out_the_levels_that_are_out_of_reach(unfinished):
    model = unfinished[0]
    with pytest.warns(ConvergenceWarning, match="measured the levels .* poorly"):
        curve = generalization_curve(model, *TEST, n_networks=20, max_steps=4 * 10**7)
    assert np.isnan(curve.mean[model.dos_.min_energy])
    assert curve.mean[50] < curve.mean[100] < curve.mean[150]


def test_levels_can_be_chosen(unfinished):
    curve = generalization_curve(unfinished[0], *TEST, energies=[60, 100, 101])
    assert np.flatnonzero(np.isfinite(curve.mean)).tolist() == [60, 100, 101]
    assert np.all(np.abs(curve.n_networks[[60, 100, 101]] - 200) < 100)
    with pytest.raises(ValueError, match="at least one level"):
        generalization_curve(unfinished[0], *TEST, energies=[])


@pytest.mark.parametrize("budget", [{"max_steps": 10**6}, {"max_time": 0.05}])
def test_drawing_from_a_level_out_of_reach_ends_with_the_reason(unfinished, budget):
    model, lowest = unfinished[0], unfinished[0].dos_.min_energy
    with pytest.raises(ValueError, match=f"too few round trips to E = {lowest}"):
        model.sample_networks(lowest, **budget)
    with pytest.raises(ValueError, match="too few round trips"):
        overlaps(model, lowest, **budget)


def test_a_curve_whose_budget_ends_returns_what_it_drew(capsys):
    model = WangLandauDoS(tol=0.2, random_state=0).fit(X[:15, :15], Y[:15])
    options = {"n_networks": 10**6, "max_steps": 10**6, "verbose": 1}
    with pytest.warns(ConvergenceWarning, match="budget ended after"):
        curve = generalization_curve(model, X[15:, :15], Y[15:], **options)
    assert 10 < curve.n_networks[7] < 10**5
    assert "Drawing" in capsys.readouterr().err
