"""Sampling general networks, against enumeration and closed forms."""

import numpy as np
import pytest
from nets import energies, every_network, flat_weights
from options import CONV, OPTIONS, problem
from scipy import stats
from scipy.special import comb, logsumexp
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import hinge_loss, log_loss
from spins import counts_on, thermal_scores
from truth import (
    assert_calibrated,
    assert_frequencies,
    numbers_of,
    z_scores,
)

import dostk
from dostk import ExactDoS, JointWangLandauDoS, WangLandauDoS
from dostk.datasets import make_teacher
from dostk.dos import generalization_curve, overlaps
from dostk.dos._analysis import _align
from dostk.dos._input import read_problem
from dostk.networks import Conv2d, Dense, MaxPool2d, Network


@pytest.mark.parametrize("name", OPTIONS)
@pytest.mark.usefixtures("unaided")
def test_each_option_against_enumeration(name):
    levels, thermal = [], []
    for seed in range(15):
        X, y, given, weights, options = problem(name, seed)
        truth = energies(X, y, every_network(X, y.max() + 1, options), options, weights)
        model = WangLandauDoS(tol=0.1, random_state=seed, **options).fit(X, y, given)
        levels.append(z_scores(model.dos_, counts_on(model.dos_, truth)))
        thermal.append(thermal_scores(model.dos_, truth, [0.5, 2]))
        own = flat_weights(model.coefs_ + model.intercepts_ * ("fit_intercept" in options), options)
        lowest = model.energy_of(model.coefs_ + model.intercepts_)
        assert lowest == pytest.approx(energies(X, y, own[None], options, weights)[0], abs=1e-6)
        nearest = np.abs(model.dos_.energies - lowest).argmin()
        assert model.dos_.energies[nearest] == model.dos_.min_energy
    assert_calibrated(levels)
    assert_calibrated(thermal)


@pytest.mark.parametrize(("n_features", "cosine"), [(21, 0.0), (21, 0.5), (300, 0.5)])
def test_closed_forms_of_gaussian_weights(n_features, cosine):
    """Orthogonal rows give a binomial, and rows at 60 degrees make every level as likely."""
    basis = np.linalg.qr(np.random.default_rng(0).normal(size=(n_features, 21)))[0].T
    X = np.sqrt(1 - cosine) * basis[1:] + np.sqrt(cosine) * basis[0]
    truth = np.full(21, 1 / 21) if cosine else comb(20, np.arange(21)) / 2**20
    options = {"weight_values": "gaussian", "classes": [-1, 1], "tol": 0.1}
    runs = [WangLandauDoS(random_state=s, **options).fit(X, np.ones(20)).dos_ for s in range(20)]
    assert runs[0].probability.sum() == pytest.approx(1)
    assert_calibrated([z_scores(dos, truth) for dos in runs])


def test_a_thin_cone_of_gaussian_solutions():
    """In a plane, each level is a set of arcs."""
    X, y = make_teacher(60, 2, weight_values="gaussian", random_state=0)
    cuts = np.sort(
        (np.arctan2(X[:, 1], X[:, 0]) + np.pi / 2 * np.array([[1], [-1]])).ravel() % (2 * np.pi)
    )
    arcs = np.diff(cuts, append=cuts[0] + 2 * np.pi)
    middles = np.c_[np.cos(cuts + arcs / 2), np.sin(cuts + arcs / 2)]
    truth = np.bincount(((middles @ X.T > 0) != y).sum(axis=1), arcs, 61) / (2 * np.pi)
    runs = [
        WangLandauDoS(weight_values="gaussian", tol=0.1, random_state=s).fit(X, y)
        for s in range(10)
    ]
    assert_calibrated([z_scores(model.dos_, truth) for model in runs])


@pytest.mark.parametrize("bins", ["auto", 12])
@pytest.mark.slow
def test_a_gaussian_loss_down_to_its_floor(bins):
    """With one row, the log loss is a falling function of a normal number."""
    levels, thermal = [], []
    z = np.linspace(-12, 12, 4801)
    for seed in range(48):  # the averages of one run err together
        options = {"weight_values": "gaussian", "loss": "log_loss", "classes": [0, 1], "bins": bins}
        model = WangLandauDoS(min_log_probability=-20, tol=0.1, random_state=seed, **options)
        dos = model.fit([[0.2] * 4], [1]).dos_
        with np.errstate(divide="ignore"):
            margins = -np.log(np.expm1(dos.bin_edges)) / 0.2
        truth = -np.diff(stats.norm.sf(-margins))
        truth[margins[1:] > 0] = np.diff(stats.norm.sf(margins))[margins[1:] > 0]
        measured = np.isfinite(dos.entropy)
        assert dos.bin_edges[0] == 0
        assert -24 < dos.entropy[measured].min() < -6
        assert np.nansum(dos.probability) == pytest.approx(1)
        levels.append((dos.entropy - np.log(truth))[measured] / dos.entropy_se[measured])
        weights = np.log(stats.norm.pdf(z) * (z[1] - z[0]))
        thermal.append(thermal_scores(dos, np.logaddexp(0, -0.2 * z), [1, 10, 25], weights))
        assert dos.thermodynamics(2000).energy_se == np.inf
    assert_calibrated(levels)
    assert_calibrated(thermal)


def test_levels_below_the_floor_are_not_reported():
    X, options = np.eye(40), {"weight_values": "gaussian", "classes": [0, 1], "random_state": 0}
    model = WangLandauDoS(min_log_probability=-15, **options).fit(X, np.ones(40))
    truth = comb(40, np.arange(41)) / 2**40
    np.testing.assert_array_equal(np.isnan(model.dos_.entropy), truth < np.exp(-15))
    assert np.abs(z_scores(model.dos_, truth)).max() < 5
    assert model.dos_.mean == pytest.approx(20, abs=0.1)
    with pytest.warns(ConvergenceWarning, match="no further than min_log_probability"):
        model.set_params(energy_range=(0, 1)).fit(X, np.ones(40))


def test_whole_weights_are_repeated_rows_and_losses_are_scikit_learns():
    X, y = make_teacher(9, 4, n_classes=3, random_state=0)
    times = np.arange(9) % 3 * 2
    weighted = ExactDoS(class_weight={1: 2}).fit(X, y, times).dos_
    times = times * np.where(y == 1, 2, 1)
    repeated = ExactDoS(classes=range(3)).fit(np.repeat(X, times, axis=0), np.repeat(y, times)).dos_
    np.testing.assert_array_equal(weighted.counts, repeated.counts)
    for loss in ("hinge", "log_loss"):
        model = ExactDoS(loss=loss, fit_intercept=True, intercept_scaling=3).fit(X, y, times)
        scores = (X @ model.coefs_[0] + model.intercepts_[0]) / np.sqrt(5)
        if loss == "log_loss":
            scores = np.exp(scores) / np.exp(scores).sum(axis=1, keepdims=True)
        truth = {"hinge": hinge_loss, "log_loss": log_loss}[loss](y, scores, sample_weight=times)
        assert model.energy_of(model) == pytest.approx(truth)


@pytest.mark.parametrize("observable", ["test_errors", "distance"])
@pytest.mark.parametrize("name", ["ternary", "convolution", "class weights", "log loss"])
def test_joint_cells(name, observable):
    scores, mask = [], np.arange(12) >= 8
    for seed in range(6):
        X, y, _, _, options = problem(name, seed)
        networks, train = every_network(X, 2, options), (X[~mask], y[~mask])
        weights = 4 / np.bincount(train[1])[train[1]] if name.startswith("class") else None
        truth = energies(*train, networks, options, weights)
        values = energies(X[mask], y[mask], networks, options | {"loss": "errors"}, n_classes=2)
        extra = {"observable": observable, "tol": 0.15, "random_state": seed}
        if observable == "distance":
            extra["reference"] = ExactDoS(random_state=0, **options).fit(X, y).coefs_
            values = (networks != flat_weights(extra["reference"], options)).sum(axis=1)
        dos = JointWangLandauDoS(**options, **extra).fit(X, y, mask).dos_
        counts = [counts_on(dos.marginal, truth[values == value]) for value in dos.values]
        scores.append(z_scores(dos, np.transpose(counts)))
    assert_calibrated(scores)


@pytest.mark.parametrize("estimator", [WangLandauDoS, ExactDoS])
@pytest.mark.parametrize(
    "name",
    ["integers", "biases", "class weights", pytest.param("log loss", marks=pytest.mark.slow)],
)
def test_draws_and_test_errors_after_saving(estimator, name, tmp_path):
    X, y, _, _, options = problem(name, 0, 40)
    train, networks = (X[:10], y[:10]), every_network(X, y.max() + 1, options)
    weights = 5 / np.bincount(train[1])[train[1]] if name.startswith("class") else None
    truth = energies(*train, networks, options, weights)
    dostk.save(estimator(random_state=0, **options).fit(*train), tmp_path / "model.npz")
    model = dostk.load(tmp_path / "model.npz")
    dos = model.dos_
    index = np.abs(truth[:, None] - dos.energies).argmin(axis=1)
    level = np.flatnonzero(np.bincount(index) >= 5)[0]
    drawn = model.sample_networks(dos.energies[level].item(), max(8 * np.sum(index == level), 500))
    numbers = {network.tobytes(): number for number, network in enumerate(networks)}
    flats = [flat_weights(network, options).astype(float) + 0 for network in drawn]
    assert_frequencies([numbers[flat.tobytes()] for flat in flats], 1.0 * (index == level))

    tests = energies(X[10:], y[10:], networks, options | {"loss": "errors"}) / 30
    curve = generalization_curve(model, X[10:], y[10:])
    levels = [level for level in np.unique(index) if tests[index == level].std() > 0.01]
    means = [tests[index == level].mean() for level in levels]
    assert np.abs((curve.mean[levels] - means) / curve.se[levels]).max() < 5


def test_gaussian_draws_are_normal_given_their_level():
    model = WangLandauDoS(weight_values="gaussian", random_state=0).fit(np.eye(6)[:4], [0, 1, 1, 1])
    drawn = np.array([network[0].ravel() for network in model.sample_networks(0, 1500)])
    assert stats.kstest(-drawn[:, 0], "halfnorm").pvalue > 1e-4
    assert stats.kstest(drawn[:, 5], "norm").pvalue > 1e-4
    truth = np.random.default_rng(0).normal(size=(2, 10**5, 6))
    truth[..., :4] = np.abs(truth[..., :4])
    cosines = np.sum(np.prod(truth / np.linalg.norm(truth, axis=2, keepdims=True), axis=0), axis=1)
    assert stats.ks_2samp(overlaps(model, 0, 500), cosines).pvalue > 1e-4


def test_alignment_renumbers_channels_and_keeps_the_function():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(9, 36)), np.arange(9) % 3
    network = Network([Conv2d(4, 3), MaxPool2d(2), Dense(5, "sign"), Dense(3)])
    options = {
        "network": network,
        "fit_intercept": True,
        "weight_values": "gaussian",
        "loss": "hinge",
    }
    data = read_problem(WangLandauDoS(**options), X, y, None).data()
    target, weights = data.architecture.draw(rng, 2)
    before = weights.copy()
    _align(data.architecture, target, weights)
    assert data.energy(weights[None]) == data.energy(before[None])
    assert np.float64(weights[:40]) @ target[:40] > np.float64(before[:40]) @ target[:40]


@pytest.mark.parametrize("options", [each[2] for each in OPTIONS.values() if "bins" not in each[2]])
def test_a_teacher_makes_no_errors(options):
    options = {key: value for key, value in options.items() if key not in ("loss", "class_weight")}
    X, y, teacher = make_teacher(30, 9, return_teacher=True, random_state=0, **options)
    assert energies(X, y, flat_weights(teacher, options)[None], options) == 0


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"activation": "tanh"}, "activation must be"),
        ({"weight_values": [0.5, 1]}, "weight_values must be"),
        ({"weight_values": [1, 1]}, "weight_values must be"),
        ({"loss": "mse"}, "loss must be"),
        ({"bins": 5}, "bins is for a loss"),
        ({"intercept_scaling": 0}, "intercept_scaling"),
        ({"class_weight": {7: 1}}, r"class_weight has labels \[7\]"),
        ({"class_weight": {0: -1}}, "class_weight must be"),
        ({"class_weight": {0: 0, 1: 0}}, "weight of zero"),
        ({"classes": [0, 2]}, r"y has labels \[1\]"),
        ({"min_log_probability": 3}, "min_log_probability"),
        ({"schedule": "classic", "fit_intercept": True}, "classic schedule is for"),
        ({"network": CONV, "hidden_layer_sizes": (2,)}, "not both"),
        ({"network": Network([Conv2d(1, 2)])}, "not images of the shape"),
        ({"network": Network([Conv2d(1, 3)], (2, 4))}, "larger than its input"),
        ({"network": [Dense(2)]}, "must be a dostk.networks.Network"),
    ],
)
def test_mistakes_are_named(options, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        WangLandauDoS(**options).fit(*make_teacher(6, 8, random_state=0))


def test_what_cannot_be_counted_is_refused():
    X, y = make_teacher(6, 21, random_state=0)
    with pytest.raises(ValueError, match="gaussian' cannot be enumerated"):
        ExactDoS(weight_values="gaussian").fit(X, y)
    with pytest.raises(ValueError, match="21, and the limit is 20"):
        ExactDoS(weight_values="ternary").fit(X, y)
    with pytest.raises(ValueError, match="cannot follow a Dense"):
        Network([Dense(2), Conv2d(1, 1)])
    with pytest.raises(ValueError, match=r"one of \[-1, 0, 1\]"):
        ExactDoS(weight_values="ternary").fit(X[:, :2], y).energy_of([np.full((2, 1), 0.5)])
    with pytest.raises(ValueError, match=r"classes=\[-1, 1\]"):
        WangLandauDoS().fit(X, np.ones(6))


@pytest.mark.parametrize("loss", ["hinge", "log_loss"])
@pytest.mark.parametrize("scale", [0, 1e-9, 1e-6, 1e-4, 1e7])
def test_enumeration_loses_no_network_at_any_scale(loss, scale):
    X, y = make_teacher(6, 3, random_state=0)
    assert ExactDoS(loss=loss).fit(X * scale, y).dos_.counts.sum() == 8


def test_energies_on_an_edge_belong_to_the_bin_above():
    X, y = make_teacher(6, 3, random_state=0)
    options = {"hidden_layer_sizes": (2,), "activation": "relu", "weight_values": "ternary"}
    options |= {"loss": "hinge", "bins": np.linspace(0, 2, 9)}
    truth = energies(X, y, every_network(X, 2, options), options).round(9)
    counts = ExactDoS(**options).fit(X, y).dos_.counts
    np.testing.assert_array_equal(counts, np.histogram(truth, options["bins"])[0])

    options, weights = {"weight_values": "ternary", "bins": 7}, np.array([1.0, 2, 4, 0, 0, 0])
    dos = ExactDoS(**options).fit(X, y, weights).dos_
    truth = energies(X, y, every_network(X, 2, options), options, weights)
    np.testing.assert_array_equal(dos.counts, counts_on(dos, truth))


@pytest.mark.parametrize("floor", ["auto", -10])
def test_the_sampler_puts_ties_on_edges_right_or_warns(floor):
    rng = np.random.default_rng(0)
    X, y = rng.choice([-1, 1], (10, 16)), np.arange(10) % 2
    options = {"loss": "hinge", "bins": np.linspace(0, 3, 31)}
    truth = energies(X, y, every_network(X, 2, options), options).round(9)
    model = WangLandauDoS(min_log_probability=floor, random_state=0, **options)
    dos, counts = model.fit(X, y).dos_, np.histogram(truth, options["bins"].round(9))[0]
    common = counts > 10
    assert np.abs((dos.entropy[common] - np.log(counts[common])) / dos.entropy_se[common]).max() < 4
    with pytest.warns(UserWarning, match="Move the edges"):
        model.set_params(bins=np.linspace(0, 1, 5)).fit(X, y)


@pytest.mark.parametrize("bins", ["auto", np.linspace(0, 14, 701) + 1e-5])
def test_tied_losses_of_many_networks_lie_between_the_edges_reported(bins):
    """Four repeated columns leave few distinct losses, each shared by some e^50 networks."""
    rng = np.random.default_rng(0)
    sizes, rows, y = np.array([19, 27, 22, 25]), rng.choice([-1.0, 1], (12, 4)), np.arange(12) % 2
    on = np.indices(sizes + 1).reshape(4, -1).T
    margins = (2 * on - sizes) @ rows.T * (2 * y - 1) / np.sqrt(sizes.sum())
    losses, counts = np.maximum(1 - margins, 0).mean(axis=1), comb(sizes, on).prod(axis=1)
    scores = []
    for seed in range(12 if isinstance(bins, str) else 2):
        model = WangLandauDoS(loss="hinge", bins=bins, min_log_probability=-20, random_state=seed)
        dos = model.fit(np.repeat(rows, sizes, axis=1), y).dos_
        truth = np.histogram(losses, dos.bin_edges, weights=counts)[0]
        common = np.isfinite(dos.entropy) & (truth > 1e-4 * truth.sum())
        scores.append((dos.entropy[common] - np.log(truth[common])) / dos.entropy_se[common])
    assert np.abs(np.concatenate(scores)).max() < 5


@pytest.mark.slow
def test_cold_averages_of_a_loss_have_no_error_bar_without_the_ground_state():
    rng = np.random.default_rng(6)
    sizes, rows = rng.integers(8, 16, 4), rng.normal(size=(12, 4)) / 2
    on = np.indices(sizes + 1).reshape(4, -1).T
    sums = (2 * on - sizes) @ rows.T / np.sqrt(sizes.sum())
    y = sums[rng.integers(len(sums))] > 0
    losses = np.logaddexp(0, -sums * (2 * y - 1)).mean(axis=1)
    truth = logsumexp(-2400 * losses, b=comb(sizes, on).prod(axis=1))
    for seed in range(3, 13):
        model = WangLandauDoS(loss="log_loss", random_state=seed)
        state = model.fit(np.repeat(rows, sizes, axis=1), y).dos_.thermodynamics(2400)
        assert abs(state.log_partition - truth) < 4 * state.log_partition_se


def test_the_heavy_tail_of_a_deep_loss_is_kept():
    X, y = make_teacher(6, 3, random_state=0)
    options = {"hidden_layer_sizes": (1, 1), "activation": "relu", "loss": "log_loss"}
    truth = energies(X, y, np.random.default_rng(0).normal(size=(10**6, 5)), options)
    model = WangLandauDoS(weight_values="gaussian", min_log_probability=-8, tol=0.1, random_state=0)
    dos = model.set_params(**options).fit(X, y).dos_
    assert dos.bin_edges[-1] > truth.max()
    assert dos.std == pytest.approx(truth.std(), rel=0.05)


def test_a_run_that_met_one_level_says_so():
    with pytest.warns(ConvergenceWarning, match="Rows 0 and 1 are nearly parallel"):
        WangLandauDoS(weight_values="gaussian", random_state=0).fit([[1, 1e-7], [1, -1e-7]], [1, 0])


def test_a_convolutions_weights_mix_at_the_lowest_level():
    """Among the solutions, filters are far from uniform. Walkers that kept theirs would miss it."""
    X, y = make_teacher(14, 9, network=CONV, random_state=0)
    networks = every_network(X, 2, {"network": CONV})
    solutions = networks[energies(X, y, networks, {"network": CONV}) == 0]
    truth = np.bincount(numbers_of(solutions[:, :8]), minlength=256)
    assert np.mean(truth == 0) > 0.5
    drawn = WangLandauDoS(network=CONV, random_state=0).fit(X, y).sample_networks(0, 1000)
    assert_frequencies(numbers_of([network[0].ravel() for network in drawn]), 1.0 * truth)
