import copy
import warnings
from itertools import pairwise

import numpy as np
import pytest
from scipy import sparse
from scipy.special import entr, expit, logsumexp, softmax
from sklearn.datasets import load_digits
from sklearn.exceptions import ConvergenceWarning
from truth import assert_frequencies, conditional, numbers_of, rbm_joint, states

from dostk import StackedRBM
from dostk._binary.rows import BinaryRows
from dostk._runtime.parallel import Threads
from dostk._simd.dispatch import supported
from dostk.datasets import fetch_fashion_mnist
from dostk.exceptions import TrainingWarning
from dostk.rbm import _bound, _chains
from dostk.rbm._layer import Layer
from dostk.rbm._training import Inputs, Settings, StackState, Training

GREY = load_digits().data / 16
DIGITS = GREY > 0.5


def random_layer(n_visible, n_hidden, rng, scale=1.0):
    shapes = (n_visible, n_hidden), n_visible, n_hidden
    return Layer.of(*(rng.normal(0, scale, shape).astype(np.float32) for shape in shapes))


def planted(*widths):
    rng = np.random.default_rng(0)
    stack = StackedRBM(widths[1:], random_state=0).partial_fit(states(widths[0]))
    layers = [random_layer(a, b, rng) for a, b in pairwise(widths)]
    stack.coefs_, stack.visible_biases_, stack.hidden_biases_ = map(list, zip(*layers, strict=True))
    return stack, layers


def test_gibbs_chains_reach_the_exact_distribution(instruction_set):
    rng = np.random.default_rng(0)
    layer = random_layer(6, 5, rng)
    drawn = _chains.run_gibbs(layer, np.zeros((20_000, 6), bool), 60, rng, None)
    assert_frequencies(numbers_of(drawn), softmax(rbm_joint(*layer)).sum(axis=1))


@pytest.mark.parametrize("grey", [False, True])
@pytest.mark.parametrize("persistent", [False, True])
@pytest.mark.parametrize(("shape", "n_rows", "n_chains"), [((5, 3), 7, 7), ((203, 150), 70, 100)])
def test_one_update_matches_numpy(instruction_set, grey, persistent, shape, n_rows, n_chains):
    rng = np.random.default_rng(1)
    layer, values = random_layer(*shape, rng, 0.1), rng.random((n_rows, shape[0])) ** 3
    # Rows and columns that resemble each other are summed from their differences.
    values = np.where(rng.random(values.shape) < 0.8, values[np.arange(n_rows) % 5], values)
    values[:, 1::4] = values[:, ::4][:, : len(values[0, 1::4])]
    inputs = Inputs.collect([(slice(None), values if grey else values > 0.2)], values.shape, grey)
    machine = _chains.kernels.Machine(*layer, _chains.make_rbm_streams(rng, shape), n_chains)
    m, c = machine.centres(0), machine.centres(1)
    m[:], c[:] = rng.random(shape[0]), rng.random(shape[1])
    batch, rate = rng.permutation(n_rows)[None], np.float32([0.5])
    machine.train(0, 1, inputs.padded, grey, batch, rate, 0.25, 2, persistent)

    data, chains = (
        inputs.values(slice(None)),
        machine.states(0)[: n_chains if persistent else n_rows],
    )
    p, q = layer.up(data), layer.up(chains)
    step = 0.5 * ((data - m).T @ (p - c) / len(p) - (chains - m).T @ (q - c) / len(q))
    visible_step = 0.5 * (data.mean(axis=0) - chains.mean(axis=0)) - step @ c
    hidden_step = 0.5 * (p.mean(axis=0) - q.mean(axis=0)) - m @ step
    np.testing.assert_allclose(machine.weights(), layer.weights + step, atol=1e-5)
    np.testing.assert_allclose(machine.biases(0), layer.visible_biases + visible_step, atol=1e-4)
    np.testing.assert_allclose(machine.biases(1), layer.hidden_biases + hidden_step, atol=1e-4)

    # The downward pass must use the new weights too.
    new = Layer.of(machine.weights(), machine.biases(0), machine.biases(1))
    twin = _chains.kernels.Machine(*new, machine.streams(), n_chains)
    twin.set_states(0, machine.states(0))
    for each in (machine, twin):
        each.run(2)
    np.testing.assert_array_equal(machine.states(0), twin.states(0))


@pytest.mark.parametrize(("grey", "n_chains"), [(False, 70), (True, 70), (False, 700)])
def test_a_rounded_update_is_within_its_rounding(instruction_set, grey, n_chains):
    rng, shape = np.random.default_rng(1), (203, 150)
    layer, values = random_layer(*shape, rng, 0.1), rng.random((70, shape[0])) ** 3
    values = np.where(rng.random(values.shape) < 0.8, values[np.arange(70) % 5], values)
    inputs = Inputs.collect([(slice(None), values if grey else values > 0.2)], values.shape, grey)
    machine = _chains.kernels.Machine(*layer, _chains.make_rbm_streams(rng, shape), n_chains)
    machine.round_weights()
    machine.train(0, 1, inputs.padded, grey, np.arange(70)[None], np.float32([0.5]), 0, 2, True)

    rounded = layer._replace(weights=np.rint(np.float32(layer.weights) * 512) / 512)
    data, chains = inputs.values(slice(None)), machine.states(0)
    p, q = (layer if grey else rounded).up(data), rounded.up(chains)
    step = 0.5 * (data.T @ p / len(p) - chains.T @ q / len(q))
    # Each of 140 terms is off by at most half a step of 0.5 / 70 / 255, at random.
    tolerance = 1e-5 if grey or n_chains > 70 else 6 * np.sqrt(140 / 12) * 0.5 / 70 / 255
    np.testing.assert_allclose(machine.weights(), layer.weights + step, atol=tolerance)

    # Both passes use the new weights, and multiples of 1/512 add up exactly in floats too.
    new = np.rint(machine.weights() * 512) / 512, machine.biases(0), machine.biases(1)
    twin = _chains.kernels.Machine(*Layer.of(*new), machine.streams(), n_chains)
    twin.set_states(0, machine.states(0))
    for each in (machine, twin):
        each.run(1)
    np.testing.assert_array_equal(machine.states(0), twin.states(0))


def test_large_weights_end_the_rounding(monkeypatch):
    X = np.random.default_rng(0).random((300, 4)).repeat(30, axis=1) > 0.5
    for limit, rounded in ((128, True), (1.5, False)):
        monkeypatch.setattr("dostk.rbm._training.LARGEST_ROUNDED_SUM", limit)
        inputs = Inputs.collect([(slice(None), X)], X.shape, False)
        settings = Settings((100,), (100,), True, 1, 0.5, 64, True, False, False, 0, True)
        with Threads(1, 1) as threads:
            training = Training(inputs, StackState([]), settings, threads)
            while training.state.n_done < 50:
                training.advance(25)
            assert training.state.layers[0].rounded == rounded


@pytest.mark.parametrize("shape", [(101, 130), (300, 193), (64, 128)])
@pytest.mark.parametrize("noise", [0, 0.02, 0.5])
def test_a_step_from_similar_states_matches_numpy(instruction_set, shape, noise):
    rng = np.random.default_rng(0)
    # Every input is an odd multiple of 100, so no draw is in doubt.
    weights = 200 * rng.integers(-9, 10, shape)
    layer = Layer.of(weights, *(rng.choice([-100, 100], n) for n in shape))
    kinds = rng.random((4, shape[0])) < np.array([[0], [0.3], [0.7], [1]])
    visible = kinds[rng.integers(4, size=150)] ^ (rng.random((150, shape[0])) < noise)
    hidden = layer.inputs(visible) > 0
    drawn = _chains.run_gibbs(layer, visible, 1, rng, None)
    np.testing.assert_array_equal(drawn, layer.reversed().inputs(hidden) > 0)


@pytest.mark.parametrize("threshold", [-1e300, -0.5, 0, 0.5, 1, 127, 254.5, 255, 1e300])
@pytest.mark.parametrize("dtype", [bool, np.uint8])
@pytest.mark.filterwarnings("ignore:X runs from")
def test_bytes_are_thresholded_like_other_numbers(threshold, dtype):
    X = np.arange(256).reshape(-1, 4).astype(dtype)
    bits = BinaryRows(X, threshold, fitting=True).bits()
    np.testing.assert_array_equal(bits, X.astype(float) > threshold)


def test_the_mean_update_is_the_likelihoods_gradient():
    rng = np.random.default_rng(2)
    layer, data = random_layer(5, 4, rng, 0.7), rng.random((16_000, 5)) < 0.3
    machine = _chains.kernels.Machine(*layer, _chains.make_rbm_streams(rng, (5, 4)), len(data))
    padded = Inputs.collect([(slice(None), data)], data.shape, False).padded
    machine.train(0, 1, padded, False, np.arange(len(data))[None], np.float32([1]), 0, 50, True)
    exact = data.T @ layer.up(data) / len(data) - states(5).T @ softmax(rbm_joint(*layer)) @ states(
        4
    )
    assert np.abs(machine.weights() - layer.weights - exact).max() < 5 * 0.5 / np.sqrt(len(data))


@pytest.mark.parametrize("widths", [(7, 4), (4, 7)])
def test_exact_likelihood(widths):
    stack, (layer,) = planted(*widths)
    joint = rbm_joint(*layer)
    assert (stack.log_partition_, stack.log_partition_se_) == pytest.approx((logsumexp(joint), 0))
    truth = logsumexp(joint, axis=1) - logsumexp(joint)
    np.testing.assert_allclose(stack.score_samples(states(widths[0])), truth)


def test_annealing_agrees_with_enumeration(instruction_set):
    rng, scores = np.random.default_rng(3), []
    for _ in range(12):
        layer = random_layer(70, 8, rng, 0.4)
        value, se = _chains.annealed_log_partition(layer, None, rng, None)
        exact, _ = _chains.log_partition(layer, None, rng, None)
        scores.append((value - exact) / se)
    assert 0.4 < np.sqrt(np.mean(np.square(scores))) < 1.8  # chi-squared, 12 degrees, at 1e-3


def test_annealing_that_misses_a_mode_says_so(monkeypatch):
    monkeypatch.setattr(_chains, "MAX_TEMPERATURES", 500)
    monkeypatch.setattr(_chains, "logit", lambda means: np.full(len(means), -4.0))
    weights = np.full((200, 1), 8.0)
    layer = Layer.of(weights, np.full(200, -4.0), np.array([-790.0]))
    with pytest.warns(ConvergenceWarning, match="unreliable"):
        _chains.annealed_log_partition(layer, None, np.random.default_rng(0), None)


def test_the_bound_and_the_samples_of_a_stack(monkeypatch):
    stack, (first, second, top) = planted(6, 5, 4, 3)
    likelihood = softmax(rbm_joint(*top)).sum(axis=1)
    bound = np.log(likelihood)
    for layer in (second, first):
        below, above = (states(n) for n in layer.weights.shape)
        up = conditional(below, layer.weights, layer.hidden_biases)
        down = conditional(above, layer.weights.T, layer.visible_biases)
        bound = np.sum(up * (np.log(down.T) + bound) + entr(up), axis=1)
        likelihood = likelihood @ down
    np.testing.assert_allclose(stack.score_samples(states(6)), bound)
    assert np.all(bound <= np.log(likelihood))
    assert_frequencies(numbers_of(stack.sample(20_000, n_steps=5)), likelihood)

    monkeypatch.setattr(_bound, "MAX_SUMMED_UNITS", 0)
    gaps = stack.score_samples(states(6)) - bound
    assert abs(gaps.mean()) < 4 * gaps.std() / 8


def test_passes_up_and_down():
    stack, (first, second) = planted(6, 5, 4)
    middle = expit(states(6) @ first.weights + first.hidden_biases)
    np.testing.assert_allclose(
        stack.transform(states(6)), expit(middle @ second.weights + second.hidden_biases)
    )
    middle = expit(states(4) @ second.weights.T + second.visible_biases)
    np.testing.assert_allclose(
        stack.inverse_transform(states(4)), expit(middle @ first.weights.T + first.visible_biases)
    )
    chances = conditional(states(6)[9:10], first.weights, first.hidden_biases)[0]
    drawn = stack.sample_hidden(np.tile(states(6)[9], (20_000, 1)))
    assert_frequencies(numbers_of(drawn[0]), chances)
    assert_frequencies(
        numbers_of(drawn[1]), chances @ conditional(states(5), second.weights, second.hidden_biases)
    )


def test_a_row_gets_one_answer_in_any_company():
    stack = StackedRBM((40, 12), n_updates=1500, random_state=0).fit(DIGITS)
    for method in (stack.transform, stack.score_samples):
        whole = method(DIGITS)
        np.testing.assert_array_equal(method(DIGITS[700:701]), whole[700:701])
        np.testing.assert_array_equal(method(DIGITS[::-7]), whole[::-7])


@pytest.mark.parametrize("options", [{}, {"method": "cd", "propagate": "mean", "batch_size": 70}])
def test_threads_and_instruction_sets_change_nothing(options, use_kernels):
    results = []
    for name, n_jobs in [
        *((name, 2) for name in supported()),
        *((supported()[-1], n) for n in (3, 1)),
    ]:
        use_kernels(name)
        stack = StackedRBM((300, 130), n_updates=40, n_jobs=n_jobs, random_state=0, **options)
        with warnings.catch_warnings(action="ignore"):
            results.append(np.concatenate(stack.fit(np.tile(DIGITS, 3)).coefs_, axis=None))
    for result in results:
        np.testing.assert_array_equal(result, results[-1])


def test_every_kind_of_input_gives_the_same_model(tmp_path):
    np.save(tmp_path / "rows.npy", DIGITS.astype(np.uint8))
    reference = StackedRBM((8,), n_updates=2000, random_state=0).fit(DIGITS)
    assert reference.sample(5).dtype == bool
    mapped = np.load(tmp_path / "rows.npy", mmap_mode="r")
    for X, binarize in [
        (2 * DIGITS - 1, 0.5),
        (sparse.csc_array(DIGITS), 0.5),
        (mapped, 0.5),
        (GREY * 255, 127.6),
    ]:
        stack = StackedRBM((8,), n_updates=2000, binarize=binarize, random_state=0).fit(X)
        np.testing.assert_array_equal(stack.coefs_[0], reference.coefs_[0])
        assert set(np.unique(stack.sample(20))) == {X.min(), X.max()}


def test_pixels_are_never_silently_misread():
    stack = StackedRBM((8,), n_updates=2000, random_state=0)
    with pytest.warns(UserWarning, match="0-255"):
        stack.fit(GREY * 255)
    with pytest.warns(UserWarning, match="0-255"):
        stack.transform(GREY * 255)
    with pytest.warns(UserWarning, match="coded 1/2"):
        stack.partial_fit(DIGITS + 1)
    with pytest.raises(ValueError, match="divide pixels by 255"):
        stack.set_params(binarize=None).fit(GREY * 255)


@pytest.mark.filterwarnings("ignore:.*Use method='balanced'")
@pytest.mark.parametrize("options", [{}, {"method": "cd"}, {"centered": False}, {"binarize": None}])
def test_training_beats_independent_pixels(options):
    means = DIGITS.mean(axis=0)
    independent = -np.sum(entr(means) + entr(1 - means))
    stack = StackedRBM((12,), n_updates=3000, random_state=0, **options).fit(GREY)
    assert stack.score(DIGITS) > independent + 2


@pytest.mark.filterwarnings("ignore:.*not given each cluster")  # six units, for ten digits
def test_warm_start_and_partial_fit_go_on():
    stack = StackedRBM((12, 6), n_updates=[1500, 2000], random_state=0).fit(DIGITS)
    before, kept = stack.coefs_[0], copy.deepcopy(stack.coefs_[0])
    with pytest.warns(TrainingWarning, match="not given each cluster"):
        stack.set_params(warm_start=True, n_updates=1).fit(~DIGITS)
    assert 0 < np.abs(stack.coefs_[0] - kept).max() < 0.1
    np.testing.assert_array_equal(before, kept)
    assert stack.partial_fit(DIGITS[:130]).n_updates_ == [1504, 2004]
    with pytest.raises(ValueError, match="widths"):
        stack.set_params(hidden_layer_sizes=(5,)).fit(DIGITS)
    online = StackedRBM((12,), batch_size=32, random_state=0)
    scores = [online.partial_fit(DIGITS).score(DIGITS) for _ in range(30)]
    assert scores[-1] > scores[0] + 2


@pytest.mark.filterwarnings("ignore:.*not given each cluster")
def test_trouble_is_named_by_layer():
    with pytest.warns(ConvergenceWarning, match=r"Layer 2 \(20×5\) has collapsed"):
        StackedRBM((20, 5), n_updates=[1000, 3], random_state=0).fit(DIGITS)
    with pytest.warns(ConvergenceWarning) as caught:
        StackedRBM((20,), learning_rate=300, n_updates=200, random_state=0).fit(DIGITS)
    assert "Layer 1 (64×20) has diverged" in str(caught[0].message)


def test_held_out_likelihood_on_fashion():
    try:
        X = fetch_fashion_mnist(download_if_missing=False).data[:12_000] > 127
    except FileNotFoundError:
        pytest.skip("needs Debian's package dataset-fashion-mnist")
    assert (
        StackedRBM((14,), n_updates=3000, random_state=0).fit(X[:10_000]).score(X[10_000:]) > -240
    )


@pytest.mark.parametrize(
    "draw", [lambda rng, n: rng.integers(4, size=n), lambda rng, n: rng.normal(size=n)]
)
@pytest.mark.filterwarnings("ignore:Layer 1")
def test_categories_and_scores_are_not_thresholded_in_silence(draw):
    with pytest.warns(UserWarning, match="categories or measurements"):
        StackedRBM((2,), n_updates=2).fit(draw(np.random.default_rng(0), (200, 6)))


@pytest.mark.filterwarnings("ignore:Layer 1")
def test_a_scalers_rounding_is_no_reason_to_refuse():
    X = np.random.default_rng(0).random((50, 6)).round(1)
    stacks = [StackedRBM((2,), binarize=None, n_updates=5, random_state=0) for _ in range(2)]
    stacks[1].fit(np.where(X == 1, 1 + 2e-16, X))
    np.testing.assert_array_equal(stacks[0].fit(X).coefs_[0], stacks[1].coefs_[0])
