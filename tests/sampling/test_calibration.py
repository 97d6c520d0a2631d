"""Are the curves right, and do the error bars mean what they say?"""

from collections import defaultdict

import numpy as np
import pytest
from scipy.linalg import block_diag
from scipy.special import comb
from truth import KINDS, assert_calibrated, brute_counts, make_labels, make_rows, z_scores

from dostk import ExactDoS, GlobalScaler, WangLandauDoS
from dostk.datasets import fetch_fashion_mnist, make_teacher, select_classes

pytestmark = pytest.mark.usefixtures("unaided")


@pytest.mark.parametrize("kind", KINDS)
def test_perceptrons_against_enumeration(kind):
    rng, scores = np.random.default_rng(0), []
    for seed, n_features in enumerate([*rng.integers(8, 23, 23), 27]):
        n_rows = rng.integers(10, 40)
        X = make_rows(kind, n_rows, n_features, rng)
        y = make_labels(n_rows, 2, rng) if seed % 2 else X @ rng.choice([-1, 1], n_features) > 1e-9
        counts = ExactDoS(n_jobs=2).fit(X, y).dos_.counts
        model = WangLandauDoS(random_state=seed).fit(X, y)
        assert np.nanmax(model.dos_.entropy_se) <= 0.05
        scores.append(z_scores(model.dos_, counts))
    assert_calibrated(scores)


@pytest.mark.parametrize(("shift", "factor"), [(1, 1), (0, 2.2)])
def test_the_check_notices_a_fault_in_the_lowest_level_alone(shift, factor):
    scores = np.random.default_rng(0).normal(size=(24, 30))
    assert_calibrated(scores)
    scores[:, 0] = factor * scores[:, 0] / scores[:, 0].std() - shift
    with pytest.raises(AssertionError):
        assert_calibrated(scores)


def test_deeper_networks_against_enumeration():
    """Each architecture by itself, and each kind of rows by itself."""
    shapes = [(5, (3,), 2), (3, (3,), 3), (4, (4,), 2), (3, (3, 2), 2), (3, (2, 2), 3), (6, (), 3)]
    groups = defaultdict(list)
    for n_features, hidden, n_classes in shapes:
        rng = np.random.default_rng(1)
        for seed, kind in enumerate(4 * list(KINDS)):
            X, y = make_rows(kind, 16, n_features, rng), make_labels(16, n_classes, rng)
            dos = WangLandauDoS(hidden, random_state=seed).fit(X, y).dos_
            scores = z_scores(dos, ExactDoS(hidden).fit(X, y).dos_.counts)
            groups[kind].append(scores)
            groups[n_features, hidden, n_classes].append(scores)
    for scores in groups.values():
        assert_calibrated(scores)


@pytest.mark.parametrize(("n", "tol"), [(51, 0.1), pytest.param(101, 0.25, marks=pytest.mark.slow)])
def test_scatter_of_runs_matches_their_errors(n, tol):
    X, y = make_teacher(n, n, random_state=0)
    runs = [WangLandauDoS(tol=tol, n_jobs=2, random_state=s).fit(X, y).dos_ for s in range(40)]
    variances = np.mean([dos.entropy_se**2 for dos in runs], axis=0)
    ratios = np.std([dos.entropy for dos in runs], axis=0, ddof=1) / np.sqrt(variances)
    # A deviation from 40 runs is itself uncertain by 11%.
    assert np.all(np.abs(ratios - 1) < 4.5 * 0.113)
    assert 0.7 < np.sqrt(np.mean(ratios**2)) < 1.3


def test_block_diagonal_data_matches_the_convolution():
    blocks = [make_teacher(6, 12, random_state=seed) for seed in range(17)]
    counts = np.ones(1)
    for X, y in blocks:
        counts = np.convolve(counts, brute_counts(X, y))
    X, y = block_diag(*(X for X, _ in blocks)), np.concatenate([y for _, y in blocks])
    runs = [WangLandauDoS(tol=0.15, n_jobs=2, random_state=s).fit(X, y).dos_ for s in range(10)]
    assert runs[0].n_weights == 204
    assert_calibrated([z_scores(dos, counts) for dos in runs])


def test_2000_weights_on_disjoint_features_give_a_binomial():
    rng = np.random.default_rng(2)
    X = block_diag(*rng.normal(size=(20, 1, 100)))
    dos = WangLandauDoS(random_state=0).fit(X, np.arange(20) % 2).dos_
    truth = np.log(comb(20, dos.energies) / 2**20)
    assert np.all(np.abs(dos.log_probability - truth) < 5 * dos.entropy_se)


@pytest.mark.parametrize(("hidden", "kind"), [((), "real"), ((), "signs"), ((2,), "integers")])
def test_windows_against_enumeration(hidden, kind):
    rng, scores = np.random.default_rng(3), []
    for seed in range(10):
        X, y = make_rows(kind, 24, 8 if hidden else 18, rng), make_labels(24, 2, rng)
        model = WangLandauDoS(hidden, tol=0.1, n_windows=2 + seed % 3, random_state=seed).fit(X, y)
        scores.append(z_scores(model.dos_, ExactDoS(hidden).fit(X, y).dos_.counts))
    assert_calibrated(scores)


def test_energy_ranges_stay_absolute():
    rng, scores = np.random.default_rng(4), []
    for seed, (low, high) in enumerate([(0, 3), (2, 6), (9, 12), (16, 22), (4, 4), (0, 99)] * 6):
        X = make_rows(KINDS[seed % 5], 22, 18, rng)
        y = X @ rng.choice([-1, 1], 18) > 1e-9
        options = {"energy_range": (low, high), "n_windows": 1 + seed % 4 // 3}
        dos = WangLandauDoS(random_state=seed, **options).fit(X, y).dos_
        outside = (dos.energies < low) | (dos.energies > high)
        np.testing.assert_array_equal(np.isnan(dos.entropy), outside)
        scores.append(z_scores(dos, ExactDoS().fit(X, y).dos_.counts))
    assert_calibrated(scores)


@pytest.mark.parametrize(
    ("n_features", "hidden", "n_classes", "energy_range"),
    [(15, (), 2, None), (15, (), 2, (0, 4)), (5, (3,), 2, None), (3, (3,), 3, None)],
)
def test_classic_schedule_meets_the_published_accuracy(n_features, hidden, n_classes, energy_range):
    X, y = make_teacher(
        15, n_features, hidden_layer_sizes=hidden, n_classes=n_classes, random_state=1
    )
    exact = ExactDoS(hidden).fit(X, y).dos_.entropy
    options = {"schedule": "classic", "energy_range": energy_range}
    runs = [WangLandauDoS(hidden, random_state=s, **options).fit(X, y).dos_ for s in range(10)]
    levels = (exact > 0) & ~np.isnan(runs[0].entropy)
    distances = [np.abs(dos.entropy[levels] / exact[levels] - 1) for dos in runs]
    assert np.mean(distances, axis=0).max() < 0.07
    assert np.isnan(runs[0].entropy_se).all()


def test_fashion_curve_matches_the_published_one():
    """Six levels for 39 T-shirts and 39 trousers, from Mele et al. (2025)."""
    try:
        X, y = fetch_fashion_mnist(download_if_missing=False, return_X_y=True)
    except FileNotFoundError:
        pytest.skip("needs Debian's package dataset-fashion-mnist")
    images, labels = select_classes(X, y, {0: 39, 1: 39})
    dos = WangLandauDoS(random_state=0).fit(GlobalScaler().fit(X).transform(images), labels).dos_
    levels, published = (
        [0, 1, 2, 3, 20, 39],
        [-16.7103, -14.0958, -12.2272, -10.8063, -4.6503, -2.5332],
    )
    # The published values come with no error, so all of the gap must lie within ours.
    assert np.all(np.abs(dos.log_probability[levels] - published) < 4 * dos.entropy_se[levels])
