"""Against enumeration in exact arithmetic, every fit is right or warns; ordinary ones are right."""

import warnings
from fractions import Fraction
from itertools import pairwise, product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from truth import z_scores

from dostk import ExactDoS, JointWangLandauDoS, WangLandauDoS
from dostk.exceptions import HiddenLevelsWarning, InexactWarning
from dostk.networks._exactness import exact_sums

# Features, hidden widths, classes and other options.
SHAPES = [
    (9, (), 2, {}),
    (10, (), 2, {}),
    (8, (), 2, {"fit_intercept": True}),
    (6, (), 2, {"weight_values": "ternary"}),
    (3, (), 3, {}),
    (4, (2,), 2, {}),
    (4, (2,), 2, {"activation": "relu"}),
]


def exact_counts(X, y, hidden, n_classes, options):
    """In Python's integers: every float is a whole number over a power of two."""
    one = max(Fraction(value).denominator for value in X.ravel().tolist())
    inputs = np.array([[int(Fraction(value) * one) for value in row] for row in X.tolist()], object)
    if options.get("fit_intercept"):
        inputs = np.c_[inputs, np.full(len(X), one, object)]
    sizes = [inputs.shape[1], *hidden, 1 if n_classes == 2 else n_classes]
    values = (-1, 0, 1) if "weight_values" in options else (-1, 1)
    flat = np.array(list(product(values, repeat=sum(a * b for a, b in pairwise(sizes)))), object)
    start, inputs = 0, inputs[None]
    for below, above in pairwise(sizes):
        sums = inputs @ flat[:, start : start + below * above].reshape(-1, below, above)
        start += below * above
        relu = options.get("activation") == "relu"
        inputs = np.where(sums > 0, sums if relu else 1, 0 if relu else -1).astype(object)
    classes = sums[..., 0] > 0 if n_classes == 2 else sums.argmax(axis=2)
    return np.bincount((classes != y).sum(axis=1), minlength=len(y) + 1)


def make_awkward(kinds, n_features, digits, whole, rng):
    X = rng.integers(-99, 100, (8, n_features)) if whole else rng.normal(size=(8, n_features))
    X, large = X.astype(float), 10.0**digits
    if "mixed scales" in kinds:
        X[:, :2] = rng.integers(large, 10 * large, (8, 2)) if whole else X[:, :2] * large
    if "offsets" in kinds:
        X += large * (1 if rng.random() < 0.5 else rng.integers(3, size=n_features))
    if "twin columns" in kinds:
        X[:, 1] = X[:, 0] + rng.integers(-1, 2, 8)
    if "totals" in kinds:
        X[:, 2] = X[:, 0] + X[:, 1]
    if "twin rows" in kinds:
        X[4:] = X[:4] + rng.integers(-1, 2, (4, n_features)) * (1 if whole else 1 / large)
    return X


def check(estimator, X, y, counts):
    """Return whether it warned of lost digits or hidden levels; if not, it was right."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        dos = estimator.fit(X, y).dos_
    assert all(each.category in (InexactWarning, HiddenLevelsWarning) for each in caught)
    if not caught and dos.counts is not None:
        np.testing.assert_array_equal(dos.counts, counts)
    elif not caught:
        assert np.abs(z_scores(dos, counts)).max() < 6
    return bool(caught)


@settings(max_examples=150)
@given(
    st.sampled_from(SHAPES),
    st.sets(st.sampled_from(["mixed scales", "offsets", "twin columns", "totals", "twin rows"])),
    st.integers(2, 13),
    st.booleans(),
    st.integers(0, 2**30),
)
def test_awkward_tables_are_right_or_warn(shape, kinds, digits, whole, seed):
    (n_features, hidden, n_classes, options), rng = shape, np.random.default_rng(seed)
    X, y = make_awkward(kinds, n_features, digits, whole, rng), np.arange(8) * 5 // 3 % n_classes
    counts = exact_counts(X, y, hidden, n_classes, options)
    exact = ExactDoS(hidden, **options)
    sampler = WangLandauDoS(hidden, tol=0.1, max_steps=10**7, random_state=seed, **options)
    warned = [check(estimator, X, y, counts) for estimator in (exact, sampler)]
    if not kinds or (whole and digits <= 10):
        assert not any(warned)


def test_columns_that_differ_by_1e8_are_counted_exactly_with_three_classes():
    for seed in range(10):
        rng = np.random.default_rng(seed)
        large = rng.integers(10**10, 10**12, 12), rng.integers(10**6, 10**8, 12)
        X, y = np.column_stack([*large, rng.integers(1, 100, (12, 2))]), np.arange(12) % 3
        assert not check(ExactDoS(), X, y, exact_counts(X, y, (), 3, {}))


@pytest.mark.parametrize("n_features", [4, 10, 14])
def test_ties_among_large_round_numbers_are_kept(n_features):
    rng = np.random.default_rng(0)
    weights = 2 * (np.arange(2**n_features)[:, None] >> np.arange(n_features) & 1) - 1
    for digits in np.tile(np.arange(7, 12), 20):
        row = rng.integers(-6, 7, n_features) * 10**digits + rng.integers(-2, 3, n_features)
        counts = np.bincount(weights @ row <= 0)
        assert not check(ExactDoS(classes=[0, 1]), row[None], [1], counts)


def test_networks_that_nine_digits_misjudge_are_moved_to_their_level():
    rng = np.random.default_rng(0)
    X, y, moved = rng.normal(size=(6, 20)), np.arange(6) % 2, 0
    weights = 2.0 * (np.arange(2**20)[:, None] >> np.arange(20) & 1) - 1
    for row, chosen, gap in zip(X, rng.integers(2**20, size=6), 1e-11 * (-1) ** y, strict=True):
        row[0] -= (row @ weights[chosen] - gap) * weights[chosen, 0]
    for labels in (y, np.arange(6) // 3):
        model = ExactDoS().fit(X, labels)
        counts = np.bincount(((weights @ X.T > 0) != labels).sum(axis=1))
        np.testing.assert_array_equal(model.dos_.counts, counts)
        moved += np.any(np.bincount(model._data.energy(weights.astype(np.int8))) != counts)
    assert moved


@given(st.lists(st.floats(-1e250, 1e250), min_size=1, max_size=6), st.integers(0, 2**30))
def test_exact_sums_have_the_signs_of_fractions(values, seed):
    row = [*values, *values]
    forms = np.random.default_rng(seed).integers(-1, 2, (200, len(row)))
    truth = np.sign(forms.astype(object) @ np.array([Fraction(value) for value in row]))
    np.testing.assert_array_equal(np.sign(exact_sums(np.array([row]), forms)[0]), truth)


def test_integers_that_no_float_holds_draw_a_warning():
    with pytest.warns(UserWarning, match=r"beyond 2\^53"):
        ExactDoS().fit(2**60 + np.arange(8).reshape(4, 2), [0, 1, 0, 1])


@pytest.mark.parametrize(("offset", "n_warned"), [(1e6, 0), (1e9, 0), (1e15, 40)])
def test_columns_that_vary_in_their_last_digits_warn_and_others_are_right(offset, n_warned):
    rng = np.random.default_rng(0)
    tables, y = offset + 4 * rng.normal(size=(40, 9, 2)), np.arange(9) % 3
    assert sum(check(ExactDoS(), X, y, exact_counts(X, y, (), 3, {})) for X in tables) == n_warned


def test_the_warning_on_last_digits_is_needed():
    rng, y, n_wrong = np.random.default_rng(0), np.arange(9) % 3, 0
    for X in 1e15 + 4 * rng.normal(size=(40, 9, 2)):
        with pytest.warns(InexactWarning):
            counts = ExactDoS().fit(X, y).dos_.counts
        n_wrong += np.any(counts != exact_counts(X, y, (), 3, {}))
    assert n_wrong


def test_one_column_that_is_constant_but_for_rounding_draws_no_warning():
    X = np.c_[[0.1 + 0.2, 0.3] * 4, np.random.default_rng(0).normal(size=(8, 4))]
    y = np.arange(8) % 2
    assert not check(ExactDoS(), X, y, exact_counts(X, y, (), 2, {}))


def test_held_out_rows_keep_their_digits_too():
    rng = np.random.default_rng(1)
    X, y = rng.integers(-9, 10, (10, 4)), np.arange(10) % 3
    X[6:, :2] = rng.integers(10**11, 10**12, (4, 2))
    joint = JointWangLandauDoS(tol=0.1, random_state=0).fit(X, y, np.arange(10) >= 6).dos_
    by_value, counts = np.logaddexp.reduce(joint.entropy), exact_counts(X[6:], y[6:], (), 3, {})
    np.testing.assert_allclose(np.exp(by_value), counts, rtol=0.3)
