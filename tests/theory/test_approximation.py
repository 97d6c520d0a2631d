"""Expectation propagation against enumeration, the sampler, closed forms and replica theory.

It is an approximation: half a nat is what it promises on data that draw no warning.
"""

import warnings

import numpy as np
import pytest
from scipy.optimize import brentq
from scipy.special import comb, logsumexp
from sklearn.exceptions import ConvergenceWarning
from truth import all_errors, all_networks

import dostk
from dostk import ExactDoS, ExpectationPropagationDoS, GlobalScaler, SystemDoS, WangLandauDoS
from dostk.cli import main
from dostk.datasets import fetch_fashion_mnist, make_random_labels, make_teacher, select_classes
from dostk.dos import quenched_average
from dostk.plotting import DensityOfStatesDisplay
from dostk.theory import replica_entropy
from dostk.theory._gaussian import Gaussian, Sites

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.mark.parametrize("shape", [(6, 9), (9, 6)])
def test_both_matrix_forms_are_the_gaussian(shape):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=shape) / 3
    d, e = rng.uniform(2, 3, shape[1]), rng.uniform(-0.2, 3, shape[0])
    d[0], e[:3] = -0.01, (-0.2, 0, 30)
    r, s = rng.normal(size=shape[1]), rng.normal(size=shape[0])
    gaussian, covariance = (
        Gaussian(rows, Sites(d, r, e, s)),
        np.linalg.inv(np.diag(d) + rows.T * e @ rows),
    )
    means, along = covariance @ (r + rows.T @ s), np.diag(rows @ covariance @ rows.T)
    np.testing.assert_allclose(gaussian.means, means)
    np.testing.assert_allclose(gaussian.log_determinant, -np.linalg.slogdet(covariance)[1])
    np.testing.assert_allclose(gaussian.cavity_shifts, means / np.diag(covariance) - r)
    np.testing.assert_allclose(gaussian.cavity_means, (rows @ means / along - s) / (1 / along - e))
    np.testing.assert_allclose(gaussian.variances_along(rows), along)


@pytest.mark.parametrize(
    ("n_features", "inputs", "options", "weights"),
    [
        (71, "gaussian", {}, None),
        (60, "binary", {"classes": [0, 1]}, "gauge"),
        (50, "gaussian", {"weight_values": "ternary", "fit_intercept": True}, None),
        (60, "gaussian", {"weight_values": [0, 1, 2]}, None),
        (25, "gaussian", {"weight_values": "gaussian"}, None),
        (71, "gaussian", {"class_weight": {1: 2.5}}, None),
        (71, "gaussian", {}, "whole"),
    ],
)
def test_every_level_against_the_sampler(n_features, inputs, options, weights):
    values = options.get("weight_values", "binary")
    X, y = make_teacher(36, n_features, inputs=inputs, weight_values=values, random_state=0)
    if weights == "gauge":  # now every tie is an error
        X, y, weights = X * (2 * y - 1)[:, None], np.ones(36, int), None
    weights = None if weights is None else np.arange(36) % 4
    X[5] = 0
    true = WangLandauDoS(random_state=0, **options).fit(X, y, weights).dos_
    model = ExpectationPropagationDoS(**options).fit(X, y, weights)
    np.testing.assert_array_equal(model.dos_.energies, true.energies)
    np.testing.assert_allclose(model.dos_.entropy, true.entropy, atol=0.5)
    truth = true.thermodynamics(model.betas_).log_partition
    np.testing.assert_allclose(model.log_partitions_, truth, atol=0.5)
    assert model.converged_
    assert np.isnan(model.dos_.entropy_se).all()
    assert np.isnan(model.dos_.thermodynamics(1.0).energy_se)


def test_real_weights_on_rows_get_the_samplers_bins():
    X, y = make_teacher(30, 61, random_state=0)
    weights = np.random.default_rng(0).uniform(0.5, 2, 30)
    true = WangLandauDoS(tol=0.1, random_state=0).fit(X, y, weights).dos_
    with pytest.warns(UserWarning, match="a few particular rows"):
        dos = ExpectationPropagationDoS().fit(X, y, weights).dos_
    np.testing.assert_array_equal(dos.bin_edges, true.bin_edges)
    ours, theirs = (each.thermodynamics([-1, 1, 3, 9]).log_partition for each in (dos, true))
    np.testing.assert_allclose(ours, theirs, atol=0.5)
    np.testing.assert_allclose(
        dos.entropy[[0, *range(10, 90)]], true.entropy[[0, *range(10, 90)]], atol=0.5
    )


@pytest.mark.slow
def test_real_weights_of_a_few_rows_fill_the_right_bins():
    X, y = make_teacher(8, 24, random_state=0)
    options = {"class_weight": {1: np.pi}}
    with pytest.warns(UserWarning, match="a few particular rows"):
        ours = ExpectationPropagationDoS(**options).fit(X, y).dos_
    np.testing.assert_array_equal(
        ours.entropy > -np.inf, ExactDoS(**options).fit(X, y).dos_.counts > 0
    )


def test_repeated_rows_are_weights_and_near_repeats_draw_a_warning():
    X, y = make_teacher(20, 61, random_state=0)
    repeated = ExpectationPropagationDoS().fit(np.tile(X, (3, 1)), np.tile(y, 3)).dos_
    once = ExpectationPropagationDoS().fit(X, y).dos_
    np.testing.assert_allclose(repeated.entropy[::3], once.entropy, atol=0.05)
    with pytest.warns(UserWarning, match="nearly repeat"):
        ExpectationPropagationDoS().fit(np.r_[X, X + 0.01], np.tile(y, 2))
    clusters = np.tile(X, (5, 1)) + np.random.default_rng(0).normal(0, 0.22, (100, 61))
    with pytest.warns(UserWarning, match="nearly repeat"):
        ExpectationPropagationDoS().fit(clusters, np.tile(y, 5))


def test_it_is_exact_for_orthogonal_rows_of_gaussian_weights():
    model = ExpectationPropagationDoS(weight_values="gaussian").fit(np.eye(200), np.arange(200) % 2)
    np.testing.assert_allclose(
        model.dos_.entropy, np.log(comb(200, np.arange(201)) / 2.0**200), atol=0.02
    )
    np.testing.assert_allclose(np.abs(model.magnetization_), np.sqrt(2 / np.pi), atol=0.01)


def test_the_bayes_point_is_the_mean_solution(tmp_path):
    X, y = make_teacher(310, 21, random_state=0)
    solutions = all_networks(21, (), 2)[all_errors(X[:10], y[:10]) == 0]
    dostk.save(ExpectationPropagationDoS().fit(X[:10], y[:10]), tmp_path / "model")
    model = dostk.load(tmp_path / "model")
    np.testing.assert_allclose(model.magnetization_, solutions.mean(axis=0), atol=0.1)
    votes = (solutions @ X[10:].T > 0).mean(axis=0)
    np.testing.assert_allclose(model.predict_proba(X[10:])[:, 1], votes, atol=0.1)
    np.testing.assert_array_equal(model.predict(X), X @ model.magnetization_ > 0)
    assert model.dos_.approximate


def test_the_published_fashion_curves():
    """Levels 0 to 3 for 196 T-shirts and 196 trousers, and a valley for 341 and 51 (Mele)."""
    try:
        X, y = fetch_fashion_mnist(download_if_missing=False, return_X_y=True)
    except FileNotFoundError:
        pytest.skip("needs Debian's package dataset-fashion-mnist")
    scaler = GlobalScaler().fit(X)
    for counts, published in [
        ((196, 196), {0: -38.6327, 1: -34.6673, 2: -31.6973, 3: -29.2552}),
        ((341, 51), {196: -6.1237}),
    ]:
        images, labels = select_classes(X, y, dict(enumerate(counts)))
        dos = ExpectationPropagationDoS().fit(scaler.transform(images), labels).dos_
        np.testing.assert_allclose(
            dos.log_probability[list(published)], list(published.values()), atol=0.5
        )


@pytest.mark.slow
@pytest.mark.parametrize("labels", ["random", "teacher"])
def test_large_perceptrons_follow_replica_theory(labels):
    make = {"random": make_random_labels, "teacher": make_teacher}[labels]
    average = quenched_average(
        ExpectationPropagationDoS(),
        lambda seed: make(200, 401, random_state=seed),
        8,
        random_state=0,
    )
    levels = np.array([0, 10, 30, 60])
    theory = 401 * replica_entropy(200 / 401, labels, levels / 200)
    # Theory leaves out the width of the distribution, a term of the order of ln P.
    width = np.log(2 * np.pi * np.maximum(levels, 1 / 6) * (1 - levels / 200)) / 2
    assert np.all(np.abs(average.mean[levels] + width - theory) < 4 * average.se[levels] + 0.5)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (make_teacher(5, 7, random_state=0), "few weights"),
        (
            (make_teacher(9, 80, random_state=0)[0] * np.r_[99, 99, [1] * 78], np.arange(9) % 2),
            "dominant",
        ),
        ((make_teacher(9, 80, random_state=0)[0] + 5, np.arange(9) % 2), "nearly parallel"),
        (
            (np.r_[make_teacher(30, 80, random_state=0)[0], np.eye(80)[:20]], np.arange(50) % 2),
            "few",
        ),
        (make_random_labels(240, 201, random_state=0), "turns negative"),
        (make_teacher(320, 201, random_state=0), "turns negative"),
    ],
)
def test_where_it_fails_it_says_why(data, cause):
    with pytest.warns(UserWarning) as caught:  # noqa: PT030
        dos = ExpectationPropagationDoS().fit(*data).dos_
    assert any(cause in str(each.message) for each in caught)
    if cause == "turns negative":
        assert dos.entropy[0] == -np.inf
        assert np.isfinite(dos.entropy[len(data[1]) // 4])


def test_a_run_out_of_time_or_updates_warns_and_resumes(tmp_path):
    X, y = make_teacher(100, 201, random_state=0)
    whole = ExpectationPropagationDoS().fit(X, y)
    with pytest.warns(ConvergenceWarning, match="no fixed point.*NaN"):
        assert not ExpectationPropagationDoS(max_iter=1).fit(X, y).converged_
    model = ExpectationPropagationDoS(max_time=1e-9, checkpoint_dir=tmp_path)
    for _ in range(12):
        with pytest.warns(ConvergenceWarning, match="max_time"):
            model.fit(X, y)
    reached = np.isfinite(model.dos_.entropy)
    assert 5 < reached.sum() < 99
    np.testing.assert_allclose(model.dos_.entropy[reached], whole.dos_.entropy[reached], atol=0.2)
    assert model.set_params(max_time=None).fit(X, y).n_iter_ == whole.n_iter_ - 12
    np.testing.assert_array_equal(model.dos_.entropy, whole.dos_.entropy)


def test_what_it_cannot_do_is_refused():
    with pytest.raises(ValueError, match="3 classes"):
        ExpectationPropagationDoS().fit(*make_teacher(9, 30, n_classes=3, random_state=0))
    with pytest.raises(ValueError, match="Too many rows × features"):
        ExpectationPropagationDoS().fit(
            np.broadcast_to(np.uint8(1), (9000, 25_000)), np.arange(9000) % 2
        )


def test_replica_theory():
    values = [replica_entropy([0.2, 0.5], labels) for labels in ("random", "teacher")]
    np.testing.assert_allclose(values, [[0.5501, 0.3144], [0.5586, 0.3721]], atol=1e-4)
    for labels, transition in [("random", 0.833), ("teacher", 1.245)]:
        root = brentq(
            lambda a, k=labels: replica_entropy(a, k, return_valid=True)[0], 0.7, transition + 0.05
        )
        assert root == pytest.approx(transition, abs=1e-3)
        assert replica_entropy([0, 3], labels, [0.1, 0.5]) == pytest.approx(np.log(2))
        # With few rows, each errs by itself.
        slope = (replica_entropy(1e-3, labels, [0.1, 0.9]) - np.log(2)) / 1e-3
        assert slope == pytest.approx(-0.1 * np.log(0.2) - 0.9 * np.log(1.8), rel=1e-2)
        with pytest.warns(UserWarning, match="does not hold.* at alpha = 1.3"):
            assert not replica_entropy([0.5, 1.3], labels)[1] >= 0
    # With many rows, the rate of errors fixes the angle to the teacher.
    agreeing = (1 + np.cos(np.pi * np.array([0.1, 0.3, 0.4]))) / 2
    shell = -agreeing * np.log(agreeing) - (1 - agreeing) * np.log(1 - agreeing)
    np.testing.assert_allclose(replica_entropy(200, "teacher", [0.1, 0.3, 0.4]), shell, atol=0.01)
    with pytest.raises(ValueError, match="error_rate"):
        replica_entropy(0.5, error_rate=2)


def crowded(seed):
    return make_random_labels(11, 12, random_state=seed)


def test_the_quenched_average_leaves_empty_levels_out_and_says_so():
    seen = []
    model = ExactDoS(classes=[0, 1])
    average = quenched_average(model, lambda s: seen.append(s) or crowded(s), 30, random_state=0)
    errors = [all_errors(*crowded(seed), n_classes=2) for seed in seen]
    counts = np.array([np.sum(each == 0) for each in errors])
    logs = np.log(counts[counts > 0])
    assert 0 < average.share_found[0] == np.mean(counts > 0) < 1
    assert average.mean[0] == pytest.approx(logs.mean())
    assert average.se[0] == pytest.approx(logs.std(ddof=1) / np.sqrt(len(logs)))
    parallel = quenched_average(
        model,
        lambda seed: make_random_labels(11, 12, random_state=seed),
        30,
        n_jobs=2,
        random_state=0,
    )
    np.testing.assert_equal(parallel, average)


def test_the_quenched_average_passes_warnings_on_and_lines_systems_up():
    with pytest.warns(ConvergenceWarning, match=r"of 3 data sets: WangLandauDoS reached"):
        average = quenched_average(WangLandauDoS(max_steps=99), crowded, 3, random_state=0)
    assert average.n_unconverged == 3

    def chain(seed):
        return dostk.systems.Ising.lattice(3 + 2 * (seed % 2), periodic=False)

    average = quenched_average(SystemDoS(), chain, 10, random_state=0)
    assert average.energies.tolist() == [-4, -2, 0, 2, 4]
    assert average.share_found[0] < average.share_found[1] == 1
    assert average.mean[0] == pytest.approx(logsumexp([0, 0]), abs=0.15)


def test_the_plot_and_the_command_say_approximate(tmp_path, capsys):
    X, y = make_teacher(60, 121, random_state=0)
    np.savez(tmp_path / "rows.npz", X=X, y=y)
    assert main(f"dos {tmp_path}/rows.npz --label y --approximate --out {tmp_path}".split()) == 0
    assert "approximate, by expectation propagation" in capsys.readouterr().out
    model = dostk.load(tmp_path / "dos.npz")
    options = {"kind": "entropy", "per_weight": True, "theory": "teacher", "lw": 3, "c": "red"}
    display = DensityOfStatesDisplay.from_estimator(model, name="EP", **options)
    ours, theory = display.ax_.lines
    np.testing.assert_allclose(ours.get_xydata()[-1], [1, model.dos_.entropy[-1] / 121])
    np.testing.assert_allclose(theory.get_xydata()[0], [0, replica_entropy(60 / 121, "teacher")])
    assert (ours.get_label(), ours.get_linewidth(), ours.get_color()) == (
        "EP (approximate)",
        3,
        "red",
    )
    assert main(f"dos {tmp_path}/rows.npz --label y --approximate --hidden 3".split()) == 2


@pytest.mark.parametrize(
    ("n_pairs", "n_singles", "cosine", "opposed"),
    [(60, 50, 0.985, 0), (100, 0, 0.92, 0), (20, 160, 0.98, 1), (2, 100, 0.9, 1), (40, 0, 0.5, 0)],
)
def test_close_pairs_are_within_two_nats_or_warn(n_pairs, n_singles, cosine, opposed):
    n, odd = 2 * n_pairs + n_singles, np.arange(1, 2 * n_pairs, 2)
    X, y, apart = np.eye(n), np.ones(n, int), np.arccos(cosine) / np.pi
    X[odd, odd - 1], X[odd, odd], y[odd] = cosine, np.sqrt(1 - cosine**2), 1 - opposed
    one = 1 - apart if opposed else apart
    truth = np.ones(1)
    for part in [[(1 - one) / 2, one, (1 - one) / 2]] * n_pairs + [[0.5, 0.5]] * n_singles:
        truth = np.convolve(truth, part)
    with warnings.catch_warnings(record=True, action="always") as caught:
        dos = ExpectationPropagationDoS(weight_values="gaussian", classes=[0, 1]).fit(X, y).dos_
    assert (np.abs(dos.entropy - np.log(truth)).max() > 2) == bool(caught)


def test_many_ordinary_rows_are_not_called_lumpy():
    with pytest.warns(UserWarning, match="turns negative") as caught:
        ExpectationPropagationDoS().fit(*make_teacher(5000, 101, random_state=0))
    assert not [each for each in caught if "dominant" in str(each.message)]
