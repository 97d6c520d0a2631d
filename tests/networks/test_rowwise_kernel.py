"""The row-wise kernel against NumPy, and its paths against enumeration."""

import numpy as np
import pytest
from nets import energies, flat_weights, outputs
from truth import make_labels, make_rows

from dostk import ExactDoS, WangLandauDoS
from dostk._simd.dispatch import supported
from dostk._simd.streams import make_streams
from dostk.dos._input import read_problem
from dostk.exceptions import EmptyRangeWarning
from dostk.networks import Conv2d, Dense, MaxPool2d, Network
from dostk.networks._general._rowwise import layout, paths

RELU, BIAS = {"activation": "relu"}, {"fit_intercept": True}
LARGE = [
    (40, 10, RELU | {"hidden_layer_sizes": (20,)}),
    (40, 2, RELU | BIAS | {"hidden_layer_sizes": (16,), "intercept_scaling": 0.5}),
    (64, 4, {"network": Network([Conv2d(3, 3, 1), MaxPool2d(2), Dense(16)], (1, 8, 8))}),
    (
        126,
        3,
        BIAS | {"network": Network([Conv2d(4, (2, 3)), MaxPool2d((2, 1)), Dense(17)], (2, 7, 9))},
    ),
]
TINY = {
    "dense": (4, 2, RELU | {"hidden_layer_sizes": (4,)}),
    "biases": (2, 3, RELU | BIAS | {"hidden_layer_sizes": (2,)}),
    "convolution": (9, 2, {"network": Network([Conv2d(2, 2), MaxPool2d(2), Dense(3)], (1, 3, 3))}),
}


@pytest.fixture
def any_size(monkeypatch):
    for name in ("LEAST_ROWS", "LEAST_UNITS", "LEAST_FAN_IN"):
        monkeypatch.setattr(layout, name, 1)
    monkeypatch.setattr(paths, "MOST_TIES", np.inf)


def paths_for(X, y, options):
    data = read_problem(WangLandauDoS(**options), X, y, None).data()
    return paths.row_paths(data, np.arange(len(y) + 1) == 0, np.arange(len(y) + 1))


@pytest.mark.parametrize("kind", ["real", "integers"])
@pytest.mark.parametrize(("n_features", "n_classes", "options"), LARGE)
def test_recorded_levels_are_exact(instruction_set, kind, n_features, n_classes, options):
    rng = np.random.default_rng(0)
    X, y = make_rows(kind, 70, n_features, rng), make_labels(70, n_classes, rng)
    path = paths_for(X, y, options)[-1]
    states, streams = path.draw(rng), make_streams(rng)
    mover, start = path.mover(states), states.copy()
    for beta in np.linspace(-1, 3, 15):
        trace = mover.move(streams, 0, np.array([beta, beta + 0.1]))
        assert trace.levels[0, 0] == energies(X, y, np.sign(states.T), options)[0]
    assert np.mean(states != start) > 0.3


@pytest.mark.parametrize(("n_features", "n_classes", "options"), LARGE)
def test_margins_are_numpys_and_never_drift(
    any_size, instruction_set, n_features, n_classes, options
):
    rng = np.random.default_rng(1)
    X, y = make_rows("real", 70, n_features, rng), make_labels(70, n_classes, rng)
    path = paths_for(X, y, options)[-2]
    states, streams, betas = path.draw(rng), make_streams(rng), np.linspace(0, 9, 40)
    mover = path.mover(states)
    mover.move(streams, 0, betas[:-1])
    fresh = path.mover(states.copy())
    for each, seeds in ((fresh, streams.copy()), (mover, streams)):
        each.move(seeds, 0, betas[-2:])
    np.testing.assert_array_equal(mover.margins, fresh.margins)
    values = outputs(X, np.sign(states.T), n_classes, options)[0][0]
    own = values[np.arange(70), y]
    values[np.arange(70), y] = -np.inf
    norms = np.sqrt(
        np.sum(X**2, axis=1)
        + ("fit_intercept" in options) * options.get("intercept_scaling", 1) ** 2
    )
    truth = (own - values.max(axis=1)) / norms
    scale = mover.margins @ truth / (truth @ truth)
    assert np.abs(mover.margins - scale * truth).max() < path.layout.doubt


@pytest.mark.parametrize(
    ("name", "path"),
    [
        ("dense", "errors"),
        *(pytest.param(name, "errors", marks=pytest.mark.slow) for name in list(TINY)[1:]),
        pytest.param("dense", "hinge", marks=pytest.mark.slow),
        pytest.param("convolution", "hinge", marks=pytest.mark.slow),
        pytest.param("convolution", "soft hinge", marks=pytest.mark.slow),
    ],
)
def test_each_path_against_enumeration(any_size, monkeypatch, name, path):
    every = paths.row_paths
    monkeypatch.setattr(
        "dostk.networks._general.model.row_paths",
        lambda *arguments: [each for each in every(*arguments) if each.name == path],
    )
    (n_features, n_classes, options), rng, scores = TINY[name], np.random.default_rng(0), []
    for _ in range(20):
        X, y = make_rows("real", 6, n_features, rng), make_labels(6, n_classes, rng)
        exact = ExactDoS(**options).fit(X, y).dos_
        if exact.counts[0] and len(scores) < 3:
            model = WangLandauDoS(schedule="anneal", tol=0.15, random_state=0, **options)
            dos = model.set_params(energy_range=(0, 0 if "hinge" in path else 6)).fit(X, y).dos_
            if model._learned.path != path:
                continue  # on so small a network, the hinge can miss all solutions and give way
            found = np.isfinite(dos.entropy)
            scores.append((dos.entropy[found] - exact.entropy[found]) / dos.entropy_se[found])
    assert len(scores) == 3
    assert np.abs(np.concatenate(scores)).max() < 4.5


@pytest.mark.slow
@pytest.mark.parametrize(("n_features", "n_classes", "options"), LARGE[:2])
def test_solutions_agree_with_the_flat_histogram(n_features, n_classes, options):
    rng, scores = np.random.default_rng(2), []
    X, y = make_rows("centred", 24, n_features, rng), make_labels(24, n_classes, rng)
    options = options | {"energy_range": (0, 0), "n_jobs": 2}
    flat = WangLandauDoS(tol=0.05, random_state=0, **options).fit(X, y).dos_
    for seed in range(12):
        dos = WangLandauDoS(schedule="anneal", tol=1, random_state=seed, **options).fit(X, y).dos_
        gap, se = dos.entropy[:1] - flat.entropy[0], np.hypot(dos.entropy_se[0], flat.entropy_se[0])
        scores.append(gap / se)
    assert abs(np.mean(scores)) < 1.5
    assert np.abs(scores).max() < 4.5


def test_with_no_solution_the_hinge_gives_way(any_size):
    X, y = np.array([[1.0, 2], [1, 2], [2, -1]]), [0, 1, 1]
    model = WangLandauDoS((3,), schedule="anneal", tol=1, energy_range=(0, 0), **RELU)
    with pytest.warns(EmptyRangeWarning, match="levels from 1 to"):
        assert model.set_params(random_state=0).fit(X, y).dos_.entropy[0] == -np.inf


def test_data_with_many_ties_are_not_left_to_the_hinge():
    X, y = np.random.default_rng(0).choice([-1.0, 1.0], (24, 32)), np.arange(24) % 3
    options = RELU | {"energy_range": (0, 0), "random_state": 0}
    model = WangLandauDoS((16,), schedule="anneal", tol=1, **options).fit(X, y)
    ours, flat = model.dos_, WangLandauDoS((16,), tol=0.1, **options).fit(X, y).dos_
    assert model._learned.path == "errors"
    assert abs(ours.entropy[0] - flat.entropy[0]) < 4.5 * np.hypot(ours.entropy_se[0], 0.1)


@pytest.mark.slow
def test_hard_filters_give_way_to_soft_ones(any_size, monkeypatch):
    monkeypatch.setattr(paths, "HARD_PATIENCE", 0)
    monkeypatch.setattr("dostk.sampling._annealing.counting.MOST_SPREAD", 0)
    rng, (n_features, n_classes, options) = np.random.default_rng(5), LARGE[2]
    X, y = make_rows("real", 24, n_features, rng), make_labels(24, n_classes, rng)
    options = options | {"energy_range": (0, 0), "random_state": 0}
    model = WangLandauDoS(schedule="anneal", tol=1, **options).fit(X, y)
    ours, flat = model.dos_, WangLandauDoS(tol=0.1, **options).fit(X, y).dos_
    assert model._learned.path == "soft hinge"
    assert abs(ours.entropy[0] - flat.entropy[0]) < 4.5 * np.hypot(ours.entropy_se[0], 0.1)


def test_ties_that_rounding_breaks_send_the_run_to_the_exact_kernel(any_size):
    rng, options = np.random.default_rng(0), TINY["dense"][2]
    X, y = make_rows("integers", 9, 4, rng), make_labels(9, 2, rng)
    model = WangLandauDoS(schedule="anneal", tol=0.1, random_state=0, **options).fit(X, y)
    assert model._learned.path == "lanes"
    z = (model.dos_.entropy - ExactDoS(**options).fit(X, y).dos_.entropy) / model.dos_.entropy_se
    assert np.nanmax(np.abs(z)) < 4.5


@pytest.mark.filterwarnings("ignore::dostk.exceptions.NotConvergedWarning")
@pytest.mark.parametrize("ends", [(0, 0), None])
def test_instruction_sets_threads_and_checkpoints_change_nothing(
    any_size, use_kernels, tmp_path, ends
):
    rng, (n_features, n_classes, options) = np.random.default_rng(3), LARGE[2]
    X, y = make_rows("real", 24, n_features, rng), make_labels(24, n_classes, rng)
    options = options | {"schedule": "anneal", "energy_range": ends, "random_state": 0}
    first = WangLandauDoS(max_steps=4 * 10**6, n_jobs=2, **options).fit(X, y)
    for name in supported():
        use_kernels(name)
        model = WangLandauDoS(checkpoint_dir=tmp_path / name, max_steps=5 * 10**5, **options)
        assert model.fit(X, y).set_params(max_steps=4 * 10**6).fit(X, y).resumed_from_step_ > 0
        np.testing.assert_array_equal(model.dos_.entropy, first.dos_.entropy)
        np.testing.assert_array_equal(model.coefs_[1], first.coefs_[1])


def test_drawn_solutions_solve_and_differ():
    rng, (n_features, n_classes, options) = np.random.default_rng(4), LARGE[0]
    X, y = make_rows("real", 24, n_features, rng), make_labels(24, n_classes, rng)
    model = WangLandauDoS(schedule="anneal", tol=1, energy_range=(0, 0), random_state=0, **options)
    drawn = np.array(
        [flat_weights(each, options) for each in model.fit(X, y).sample_networks(0, 5)]
    )
    assert not energies(X, y, drawn, options).any()
    assert len(np.unique(drawn, axis=0)) == 5
    assert model.score(X, y) == 1
    with pytest.raises(ValueError, match="needs every level"):
        model.dos_.thermodynamics(1)
