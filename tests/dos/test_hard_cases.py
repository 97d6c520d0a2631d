from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.exceptions import ConvergenceWarning
from truth import brute_counts, classify, flatten, make_labels, make_rows, states, z_scores

from dostk import ClassicSchedule, ExactDoS, WangLandauDoS
from dostk.datasets import make_random_labels, make_teacher
from dostk.networks import Conv2d, Dense, MaxPool2d, Network
from dostk.networks._sign.arithmetic import to_integers

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(9, 11)), make_labels(9, 2, RNG)
CASES = {
    "zero rows": (np.vstack([X, np.zeros((3, 11))]), np.r_[Y, 0, 1, 1]),
    "only zeros": (np.zeros((4, 5)), np.array([0, 1, 1, 1])),
    "duplicated rows": (np.vstack([X, X]), np.r_[Y, Y]),
    "contradictory labels": (np.vstack([X, X[:4]]), np.r_[Y, 1 - Y[:4]]),
    "duplicated columns": (np.hstack([X[:, :6], X[:, :6]]), Y),
    "unreachable levels": make_random_labels(60, 9, random_state=0),
    "one dominant feature": (X * np.r_[1e6, np.ones(10)], Y),
    "far from the origin": (X[:, :10] + 1e4, Y),
}


def signs_by_fractions(row):
    weights = 2 * states(len(row)).astype(int) - 1
    return np.sign(weights.astype(object) @ np.array([Fraction(value) for value in row]))


def signs_by_integers(row):
    integers = to_integers(np.array([row]))[0][0].astype(np.int64)
    return np.sign((2 * states(len(row)).astype(int) - 1) @ integers)


@pytest.mark.parametrize("name", CASES)
def test_awkward_data(name):
    rows, labels = CASES[name]
    counts = brute_counts(rows, labels)
    np.testing.assert_array_equal(ExactDoS().fit(rows, labels).dos_.counts, counts)
    model = WangLandauDoS(random_state=0).fit(rows, labels)
    assert np.abs(z_scores(model.dos_, counts)).max() < 5
    errors = (classify(rows, flatten(model.coefs_)[None], (), 2) != labels).sum()
    assert errors == model.dos_.min_energy


@pytest.mark.parametrize("scale", [1e30, 1e-30, 1e300, 1e-300, 1 / 255])
@pytest.mark.parametrize("kind", ["real", "integers", "centred"])
def test_scale_changes_nothing(scale, kind):
    rows = make_rows(kind, 9, 10, np.random.default_rng(1))
    np.testing.assert_array_equal(
        ExactDoS().fit(rows * scale, Y).dos_.counts, brute_counts(rows, Y)
    )


@pytest.mark.parametrize("kind", ["tenths", "integers", "centred"])
def test_single_precision_keeps_ties(kind):
    rows = make_rows(kind, 9, 10, np.random.default_rng(2))
    single = (rows / 255).astype(np.float32)
    np.testing.assert_array_equal(ExactDoS().fit(single, Y).dos_.counts, brute_counts(rows, Y))


def test_centring_and_decimals_keep_ties():
    pixels, labels = np.random.default_rng(0).integers(256, size=(40, 12)), np.arange(40) % 2
    for rows, integers in [
        ((pixels / 255 - 0.5) / 0.5, 2 * pixels - 255),
        (
            pixels - pixels.mean(axis=1, keepdims=True),
            12 * pixels - pixels.sum(axis=1, keepdims=True),
        ),
        (((pixels % 9 - 4) / 10 + 37) - 37, pixels % 9 - 4),
        (np.float32((pixels * 5 + pixels % 3) / 100), pixels * 5 + pixels % 3),
    ]:
        counts = ExactDoS().fit(rows, labels).dos_.counts
        np.testing.assert_array_equal(counts, brute_counts(integers, labels))


@pytest.mark.parametrize(
    "row",
    [
        [1e30, 1e30, 0.3, -1.7, 0.9],
        [1e30, -1e30, 1.0, 1.0, 1e-30],
        [1e30, 1e-30, 1e-30],
        [2e30, 1e30, 1e30, 0.3, -1.7],
        [1e9 + 0.25, 1e9 - 0.5, 1e9 + 0.125, 1e9],
        [10_000_001.0, 10_000_000.0],
    ],
)
def test_small_entries_decide_when_large_ones_cancel(row):
    np.testing.assert_array_equal(signs_by_integers(row), signs_by_fractions(row))


@given(st.lists(st.integers(-300, 300), min_size=1, max_size=9), st.floats(1e-40, 1e40))
def test_integers_times_a_constant_keep_every_sign(integers, unit):
    row = [value * unit for value in integers]
    np.testing.assert_array_equal(signs_by_integers(row), signs_by_fractions(integers))


@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1, max_size=40))
def test_no_row_can_overflow(row):
    integers, factors = to_integers(np.array([row]))
    assert np.abs(integers.astype(np.int64)).sum() + factors[0] <= 2**30
    assert not np.any(integers % factors[0])


def test_digits_that_cannot_be_kept_draw_a_warning():
    large = np.random.default_rng(3).normal(size=(9, 2)) * 1e30
    with pytest.warns(UserWarning, match="large features cancel"):
        ExactDoS().fit(np.hstack([large, large, X[:, :3]]), Y)


@pytest.mark.parametrize("estimator", [WangLandauDoS(), ExactDoS()])
@pytest.mark.parametrize(
    ("rows", "labels", "cause"),
    [
        (np.where(X > 2, np.nan, X), Y, "NaN"),
        (np.where(X > 2, np.inf, X), Y, "infinity"),
        (X, np.ones(9), "one class"),
        (X, Y[:5], "inconsistent numbers"),
        (X[:0], Y[:0], "0 sample"),
        (np.zeros((100_001, 1)), np.arange(100_001) % 2, "Too many rows"),
    ],
)
def test_bad_data_is_named(estimator, rows, labels, cause):
    with pytest.raises(ValueError, match=cause):
        estimator.fit(rows, labels)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("tol", 0),
        ("tol", np.nan),
        ("schedule", "fast"),
        ("hidden_layer_sizes", (3, 0)),
        ("hidden_layer_sizes", "3"),
        ("energy_range", (5, 2)),
        ("energy_range", (10, 20)),
        ("energy_range", 3),
        ("n_walkers", 0),
        ("n_windows", 1.5),
        ("max_steps", -1),
        ("max_time", 0),
        ("n_jobs", 0),
        ("random_state", "seed"),
        ("checkpoint_dir", "needs-a-seed"),
        ("verbose", "yes"),
    ],
)
def test_bad_parameters_are_named(name, value):
    with pytest.raises(ValueError, match=name):
        WangLandauDoS(**{name: value}).fit(X, Y)


def test_sizes_past_the_limits_are_refused():
    with pytest.raises(ValueError, match="flatness"):
        ClassicSchedule(flatness=1)
    with pytest.raises(ValueError, match=r"39.*limit is 38.*WangLandauDoS"):
        ExactDoS().fit(*make_teacher(5, 39, random_state=0))
    with pytest.raises(ValueError, match="Too many weights"):
        WangLandauDoS((10**5, 10**5)).fit(X, Y)


@pytest.mark.parametrize("budget", [{"max_steps": 1}, {"max_steps": 10**6}, {"max_time": 0.02}])
def test_a_spent_budget_returns_what_it_has(budget):
    rows, labels = make_teacher(151, 151, random_state=0)
    with pytest.warns(ConvergenceWarning, match=rf"{next(iter(budget))}.*Doubtful levels: \d"):
        model = WangLandauDoS(random_state=0, **budget).fit(rows, labels)
    dos = model.dos_
    assert not model.converged_
    assert dos.probability.sum() == pytest.approx(1)
    assert dos.entropy_se[dos.min_energy] == np.inf
    assert np.sum((rows @ model.coefs_[0] > 0).ravel() != labels) == dos.min_energy


def test_an_empty_range_says_so():
    with pytest.warns(ConvergenceWarning, match="No network was found"):
        model = WangLandauDoS(energy_range=(0, 2), random_state=0).fit(*CASES["unreachable levels"])
    assert np.all(model.dos_.entropy[:3] == -np.inf)


def test_windows_that_have_not_met_say_so(monkeypatch):
    def apart(histogram, variables, bias, count):
        lower = np.arange(variables.n_cells) % 2
        return np.array([lower, 1 - lower], np.int32)

    monkeypatch.setattr("dostk.sampling._flat.walk.plan_windows", apart)
    with pytest.warns(ConvergenceWarning, match="Windows 0 and 1 do not overlap"):
        model = WangLandauDoS(n_windows=2, max_steps=10**6, random_state=0).fit(X, Y)
    assert not model.converged_


@pytest.mark.parametrize("seed", [2, 4, pytest.param(0, marks=pytest.mark.slow)])
def test_the_upper_tail_of_a_loss_traps_no_walker(seed):
    X, y = 3 * np.abs(np.random.default_rng(0).normal(size=(7, 12))), np.arange(7) % 2
    network = Network([Conv2d(2, 3, padding=1), MaxPool2d((2, 1)), Dense(3)], (1, 4, 3))
    options = {"weight_values": "gaussian", "loss": "hinge", "tol": 0.2, "max_steps": 4 * 10**7}
    model = WangLandauDoS(network=network, random_state=seed, **options).fit(X, y)
    rng, dos = np.random.default_rng(0), model.dos_
    draws = ([rng.normal(size=each.shape) for each in model.coefs_] for _ in range(3000))
    assert dos.std == pytest.approx(np.std([model.energy_of(each) for each in draws]), rel=0.07)
    assert dos.probability.sum() == pytest.approx(1)


def test_a_convolution_that_cannot_start_in_time_or_memory_is_refused():
    X, y = np.ones((4000, 784)), np.arange(4000) % 2
    model = WangLandauDoS(network=Network([Conv2d(16, 3, padding=1), MaxPool2d(14)]), max_time=1)
    with pytest.raises(ValueError, match="rows × units before pooling"):
        model.fit(X, y)
    with pytest.raises(ValueError, match="first step takes about"):
        model.fit(X[:1500], y[:1500])
