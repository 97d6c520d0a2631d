"""Levels that are hard to find are found, or the fit says why they may have been missed."""

import warnings

import numpy as np
import pytest
from scipy.special import logsumexp
from sklearn.datasets import load_breast_cancer, load_digits, load_iris, load_wine, make_moons
from sklearn.exceptions import ConvergenceWarning
from sklearn.preprocessing import scale
from truth import assert_calibrated, z_scores

from dostk import ExactDoS, JointWangLandauDoS, SystemDoS, WangLandauDoS
from dostk.datasets import make_random_labels, make_teacher
from dostk.exceptions import HiddenLevelsWarning, InexactWarning
from dostk.systems import Custom


@pytest.mark.slow
def test_rows_far_from_the_origin_against_enumeration():
    rng, scores = np.random.default_rng(0), []
    for seed in range(40):
        X, y = 10.5 + rng.normal(size=(12, 16 + seed % 4)), np.arange(12) < 3 + seed % 5
        X[:, :2] *= 1 + seed % 3 // 2 * rng.normal(size=(12, 2)) / 3
        model = WangLandauDoS(tol=0.1, random_state=seed).fit(X, y)
        scores.append(z_scores(model.dos_, ExactDoS().fit(X, y).dos_.counts))
    assert_calibrated(scores)


def test_readings_of_50_plus_or_minus_1_against_importance_sampling():
    """The weights sum to ±1, and one row of five is pulled across its threshold."""
    rng = np.random.default_rng(1)
    X, y = 50 + rng.normal(size=(10, 101)), np.arange(10) % 2
    dos = WangLandauDoS(energy_range=(4, 6), random_state=0).fit(X, y).dos_
    terms = []
    for row, side in zip(X, 2 * y - 1, strict=True):
        field = 0.65 * side * (row - np.median(row))
        weights = np.where(rng.random((200_000, 101)) < 1 / (1 + np.exp(-2 * field)), 1.0, -1.0)
        hit = (((weights @ X.T > 0) != y).sum(axis=1) == 4) & (weights.sum(axis=1) == -side)
        hit &= side * (weights @ row) > 0
        terms.append(np.logaddexp(field, -field).sum() - weights[hit] @ field - np.log(200_000))
    terms = np.concatenate(terms)
    truth = logsumexp(terms)
    se = np.hypot(dos.entropy_se[4], np.linalg.norm(np.exp(terms - truth)))
    assert se < 0.1
    assert abs(dos.entropy[4] - truth) < 4 * se


def with_twins(n_twins, angle, n_features=61):
    X, y = make_teacher(12, n_features, random_state=0)
    noise = angle * np.random.default_rng(0).normal(size=(n_twins, n_features))
    return np.vstack([X, X[:n_twins] + noise]), np.r_[y, 1 - y[:n_twins]]


@pytest.mark.parametrize("angle", [1e-4, 1e-7, 1e-12])
@pytest.mark.parametrize(
    "options",
    [{}, {"hidden_layer_sizes": (3,)}, {"weight_values": "ternary"}, {"weight_values": "gaussian"}],
)
def test_near_copies_with_other_labels_never_pass_in_silence(options, angle):
    model = WangLandauDoS(tol=0.2, max_steps=2 * 10**7, random_state=0, **options)
    with pytest.warns(ConvergenceWarning, match=r"Rows \d+ and \d+ are nearly parallel"):
        model.fit(*with_twins(4, angle))
    assert not model.converged_


def test_true_copies_with_other_labels_draw_no_warning():
    assert WangLandauDoS(tol=0.2, random_state=0).fit(*with_twins(4, 0)).dos_.min_energy == 4


def test_near_copies_with_the_same_labels_hide_odd_levels():
    X, y = with_twins(12, 1e-11)
    with pytest.warns(HiddenLevelsWarning, match="Levels such as 1 .* nearly parallel"):
        WangLandauDoS(tol=0.2, random_state=0).fit(X, np.tile(y[:12], 2))


def test_a_row_that_is_nearly_a_sum_of_others_is_named():
    X, y = make_teacher(10, 61, random_state=0)
    signed = X * (2 * y - 1)[:, None]
    extra = -signed[:3].sum(axis=0) + 1e-4 * np.random.default_rng(0).normal(size=61)
    with pytest.warns(ConvergenceWarning, match="of a sum of other rows"):
        WangLandauDoS(tol=0.2, random_state=0).fit(np.vstack([X, extra]), np.r_[y, 1])


def test_near_copies_among_the_held_out_rows_are_named():
    X, y = with_twins(1, 1e-7)
    with pytest.warns(
        ConvergenceWarning, match="0 test errors.* Rows 0 and 12 are nearly parallel"
    ):
        JointWangLandauDoS(tol=0.2, random_state=0).fit(X, y, np.arange(13) % 12 == 0)


def test_near_copies_hide_levels_of_weighted_errors_too():
    X, y = with_twins(1, 1e-9)
    with pytest.warns(HiddenLevelsWarning, match="Levels such as 1 .* nearly parallel"):
        WangLandauDoS(classes=[0, 1], random_state=0).fit(X[[0, 12]], y[[0, 0]], [2, 2])


@pytest.mark.parametrize("ends", [(10, 35), (35, 60)])
def test_a_range_does_not_hide_a_wedge_that_fills_its_levels(ends):
    """The wedge's share of 3e-10 makes ten errors fewer or more, and triples the outer level."""
    X, y = np.zeros((70, 52)), np.arange(70) < 60
    X[:50, :50], X[50:, 50], X[50:, 51] = np.eye(50), 1, np.repeat([1e-9, -1e-9], 10)
    model = WangLandauDoS(weight_values="gaussian", energy_range=ends, tol=0.3, random_state=0)
    with pytest.warns(ConvergenceWarning, match="outer levels of the range may be too low"):
        assert not model.fit(X, y).converged_
    assert model.set_params(energy_range=(30, 40)).fit(X, y).converged_


def test_the_lowest_level_on_repeated_columns_is_right_or_its_cliff_is_named():
    n_right = 0
    for seed in range(8):
        rng = np.random.default_rng(seed)
        sizes, rows = rng.integers(12, 28, 4), rng.integers(-1000, 1000, (30, 4))
        y = rows @ rng.normal(size=4) > 0 if seed % 2 else rng.random(30) < 0.5
        sums = 2 * np.indices(sizes + 1).reshape(4, -1).T - sizes
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            model = WangLandauDoS(tol=0.2, max_steps=10**8, random_state=0)
            lowest = model.fit(np.repeat(rows, sizes, axis=1), y).dos_.min_energy
        right = lowest == ((sums @ rows.T > 0) != y).sum(axis=1).min()
        assert right or any(f"Levels below {lowest} may" in str(each.message) for each in caught)
        n_right += right
    assert n_right > 4  # warning of every table would be no answer


def test_a_cliff_on_repeated_columns_warns_unless_its_errors_are_forced():
    rng = np.random.default_rng(0)
    X = np.repeat(rng.normal(size=(12, 3)), 21, axis=1)
    y = X @ np.repeat([1, -1, 1], 21) > 0
    X, y = np.vstack([X, X[y][:2].sum(axis=0)]), np.r_[y, False]
    assert WangLandauDoS(tol=0.2, random_state=0).fit(X, y).dos_.min_energy == 1
    # One such table in some 300 has solutions, but e^16 times fewer than networks with one error.
    rng = np.random.default_rng(262)
    rows = rng.normal(size=(30, 4))
    y, sums = rows @ rng.normal(size=4) > 0, 2 * np.indices([21] * 4).reshape(4, -1).T - 20
    assert ((sums @ rows.T > 0) == y).all(axis=1).any()
    with pytest.warns(HiddenLevelsWarning, match="Levels below 1 .* Many weights act alike"):
        WangLandauDoS(tol=0.2, random_state=0).fit(np.repeat(rows, 20, axis=1), y)


@pytest.mark.parametrize("seed", range(6))
def test_gaussian_weights_on_columns_of_any_scale_are_right_or_warn(seed):
    rng = np.random.default_rng(seed)
    X, y = rng.normal(size=(20, 2)) * [1, 10.0**seed], np.arange(20) % 2
    angles = np.arctan2(X[:, 1], X[:, 0])
    cuts = np.sort(np.r_[angles + np.pi / 2, angles - np.pi / 2] % (2 * np.pi))
    arcs = np.diff(cuts, append=cuts[0] + 2 * np.pi)
    middles = np.c_[np.cos(cuts + arcs / 2), np.sin(cuts + arcs / 2)]
    truth = np.bincount(((middles @ X.T > 0) != y).sum(axis=1), arcs, 21) / (2 * np.pi)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model = WangLandauDoS(weight_values="gaussian", tol=0.2, max_steps=10**7, random_state=0)
        model.fit(X, y)
    assert any(each.category is InexactWarning for each in caught) == (seed > 3)
    assert seed > 3 or np.abs(z_scores(model.dos_, truth)).max() < 4.5


def ordinary_tables():
    digits, labels = load_digits(return_X_y=True)
    pair = np.flatnonzero((labels == 3) | (labels == 8))[:40]
    yield (), {}, digits[pair] - digits.mean(), labels[pair]
    yield (), {}, *make_random_labels(60, 31, random_state=0)
    yield (3,), {}, *make_random_labels(40, 5, random_state=0)
    yield (8,), {"fit_intercept": True}, *make_moons(30, noise=0.3, random_state=0)
    for load, step in [(load_iris, 5), (load_wine, 8), (load_breast_cancer, 12)]:
        X, y = load(return_X_y=True)
        yield (), {}, scale(X)[::step], y[::step]
    X, y = load_iris(return_X_y=True)
    yield (), {"weight_values": "gaussian"}, scale(X[50::5, :2]), y[50::5]


@pytest.mark.parametrize(("hidden", "options", "X", "y"), list(ordinary_tables()))
def test_ordinary_data_draws_no_warning(hidden, options, X, y):
    with warnings.catch_warnings(action="error"):
        assert WangLandauDoS(hidden, tol=0.2, random_state=0, **options).fit(X, y).converged_


def test_a_well_with_no_slope_toward_it_is_found():
    """One state lies far below a plateau of 2^10, which has no slope toward it."""

    def energy(states):
        ones, code = states[:, 10:].sum(axis=1), states[:, :10] @ 2 ** np.arange(10)
        return ones - 1.0 * ((ones == 0) & (code == 777))

    dos = SystemDoS(tol=0.3, random_state=0).fit(Custom(16, energy)).dos_
    assert dos.min_energy == -1
    assert abs(dos.entropy[0]) < 4 * dos.entropy_se[0]
