"""The general kernel against NumPy, on each instruction set."""

import numpy as np
import pytest
from nets import energies, every_network
from spins import counts_on
from truth import KINDS, assert_calibrated, make_labels, make_rows, z_scores

from dostk import ExactDoS, JointWangLandauDoS, WangLandauDoS
from dostk._density.levels import Levels
from dostk._simd.dispatch import supported
from dostk.dos._input import read_problem
from dostk.networks import Conv2d, Dense, MaxPool2d, Network
from dostk.networks._general.model import GeneralModel
from dostk.sampling._flat import team
from dostk.sampling._flat.state import AdaptiveState

RELU, BIAS = {"activation": "relu"}, {"fit_intercept": True}
TERNARY, GAUSSIAN = {"weight_values": "ternary"}, {"weight_values": "gaussian"}


def dense(*sizes):
    return {"hidden_layer_sizes": sizes}


def layered(shape, *layers, **options):
    return {"network": Network(list(layers), shape, **options)}


SMALL = [
    (7, 2, TERNARY),
    (1, 2, TERNARY),
    (4, 2, BIAS | {"weight_values": [-2, 0, 1, 5], "intercept_scaling": 0.3}),
    (3, 3, BIAS),
    (3, 4, {"weight_values": [0, 1]}),
    (3, 2, dense(3) | RELU),
    (2, 3, dense(2) | RELU | BIAS),
    (1, 4, dense(2) | RELU | {"weight_values": [-1, 0, 2]}),
    (2, 2, dense(2) | BIAS | TERNARY | {"intercept_scaling": 0.5}),
    (2, 2, dense(2, 2, 1) | RELU),
    (1, 3, dense(2, 1) | BIAS),
    (2, 2, layered(None, Dense(2, "sign"), Dense(2), n_outputs=2)),
    (9, 2, layered((1, 3, 3), Conv2d(2, 2), MaxPool2d(2)) | BIAS),
    (8, 3, layered((2, 2, 2), Conv2d(1, (2, 1), (1, 0), "sign"), Conv2d(1, 2))),
    (16, 2, layered((1, 4, 4), MaxPool2d(2), Conv2d(1, 2, 1), MaxPool2d((3, 1)), Dense(2))),
]
LARGE = [
    (150, 2, TERNARY | BIAS),
    (40, 2, GAUSSIAN),
    (30, 10, dense(12) | RELU),
    (9, 5, dense(7) | RELU | BIAS | GAUSSIAN),
    (9, 6, dense(6, 5, 4) | RELU | BIAS | TERNARY),
    (9, 3, dense(6, 5, 4) | GAUSSIAN | BIAS),
    (9, 3, dense(5, 5) | RELU | {"weight_values": range(-20, 21)}),
    (49, 4, layered((1, 7, 7), Conv2d(3, 3, 1), MaxPool2d(2), Dense(6)) | BIAS),
    (
        60,
        2,
        layered((2, 5, 6), Conv2d(2, 2), Conv2d(3, (2, 3), 1, "sign"), MaxPool2d(2)) | GAUSSIAN,
    ),
]


@pytest.mark.parametrize("loss", ["errors", "hinge", "log_loss"])
@pytest.mark.parametrize(("n_features", "n_classes", "options"), SMALL)
def test_enumeration_matches_numpy(instruction_set, loss, n_features, n_classes, options):
    rng, options = np.random.default_rng(0), options | {"loss": loss}
    for number, kind in enumerate(KINDS if loss == "errors" else KINDS[::3]):
        n_rows = rng.integers(n_classes, 11)
        X, y = make_rows(kind, n_rows, n_features, rng), make_labels(n_rows, n_classes, rng)
        weights = [None, rng.integers(1, 4, n_rows) / 4, None, rng.random(n_rows), None][number]
        truth = energies(X, y, every_network(X, n_classes, options), options, weights)
        dos = ExactDoS(**options).fit(X, y, weights).dos_
        np.testing.assert_array_equal(dos.counts, counts_on(dos, truth))
        state = dos.thermodynamics(3.0)
        assert state.log_partition == pytest.approx(np.log(np.exp(-3 * truth).sum()), abs=1e-5)


@pytest.mark.parametrize("loss", ["errors", "hinge", "log_loss"])
@pytest.mark.parametrize(("n_features", "n_classes", "options"), LARGE)
def test_incremental_energies_never_drift(instruction_set, loss, n_features, n_classes, options):
    rng, options = np.random.default_rng(1), options | {"loss": loss}
    X, y = make_rows("real", 23, n_features, rng), make_labels(23, n_classes, rng)
    data = read_problem(WangLandauDoS(**options), X, y, None).data(np.arange(23) >= 17)
    model = GeneralModel(data)
    top = 3 * model.energy(model.draw(rng, 200)).max()
    levels = (
        Levels.integers(17) if loss == "errors" else Levels.spanning(-0.1, top / 20, 200, False)
    )
    model = model.on(levels, np.zeros(0))
    state = AdaptiveState.start(model, np.ones((levels.count, 7), bool), 1, 1, rng)
    state.bias[:] = rng.normal(size=len(state.bias))
    block, tables = state.blocks[0], state.tables(model)
    walkers, start = model.walkers(block.states[0]), block.states.copy()
    for first in range(0, 700, 23):
        team.advance(model, block, tables, first, 23, walkers)
        flat = block.states[0].T / data.architecture.weight_unit
        truth = energies(X[:17], y[:17], flat, options, n_classes=n_classes)
        tests = energies(X[17:], y[17:], flat, options | {"loss": "errors"}, n_classes=n_classes)
        np.testing.assert_array_equal(block.energy_cell[0] % 7, tests)
        np.testing.assert_array_equal(
            walkers.costs(), model.walkers(block.states[0].copy()).costs()
        )
        ours = (
            walkers.costs() if loss == "errors" else levels.origin + levels.unit * walkers.costs()
        )
        np.testing.assert_allclose(ours, truth, rtol=2e-6, atol=2e-6)
        np.testing.assert_allclose(model.energy(block.states[0].T), truth, rtol=2e-6, atol=2e-6)
    assert np.mean(block.states != start) > 0.4


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("loss", ["errors", "log_loss"])
@pytest.mark.parametrize(("n_features", "n_classes", "options"), LARGE)
def test_instruction_sets_and_checkpoints_change_nothing(
    use_kernels, tmp_path, loss, n_features, n_classes, options
):
    rng = np.random.default_rng(2)
    data = (
        make_rows("real", 14, n_features, rng),
        make_labels(14, n_classes, rng),
        np.arange(14) > 10,
    )
    options = options | {"loss": loss, "max_steps": 300_000, "random_state": 0}
    first = JointWangLandauDoS(n_jobs=2, **options).fit(*data)
    for name in supported():
        use_kernels(name)
        model = JointWangLandauDoS(checkpoint_dir=tmp_path / name, **options)
        model.set_params(max_steps=100_000).fit(*data)
        assert model.set_params(max_steps=300_000).fit(*data).resumed_from_step_ > 0
        np.testing.assert_array_equal(model.dos_.entropy, first.dos_.entropy)
        np.testing.assert_array_equal(model.coefs_[0], first.coefs_[0])


def test_ties_that_cannot_be_kept_draw_a_warning():
    rng = np.random.default_rng(3)
    X, y = rng.normal(size=(12, 4)), np.arange(12) % 3
    deep = WangLandauDoS((5,) * 5, weight_values=range(-20, 21), tol=1, random_state=0, **RELU)
    with pytest.warns(UserWarning, match="too deep.*ties"):
        deep.fit(X[:4], y[:4])
    with pytest.warns(UserWarning, match="large features cancel"):
        ExactDoS(**TERNARY).fit(X * [1e14, 1, 1, 1], y % 2)


DEEP = dense(2, 2) | RELU  # below which eight weights move under a stand-in


def deep_problem(seed):
    rng = np.random.default_rng(seed)
    return make_rows("real" if seed % 2 else "integers", 9, 8, rng), make_labels(9, 2, rng)


@pytest.mark.parametrize("schedule", ["adaptive", "anneal"])
@pytest.mark.parametrize("loss", ["errors", pytest.param("hinge", marks=pytest.mark.slow)])
def test_a_stand_in_keeps_the_counts(schedule, loss):
    scores, bins = [], {"bins": np.r_[0.55:1.6:0.1]} if loss == "hinge" else {}
    for data in map(deep_problem, (0, 1)):
        counts = ExactDoS(loss=loss, **DEEP, **bins).fit(*data).dos_.counts
        for seed in range(6):
            model = WangLandauDoS(schedule=schedule, loss=loss, tol=0.1, random_state=seed)
            dos = model.set_params(**DEEP, **bins).fit(*data).dos_
            scores.append(z_scores(dos, counts))
    assert_calibrated(scores)


def test_a_stand_in_keeps_a_gaussian_prior():
    (X, y), options = deep_problem(1), dense(3, 3) | RELU | BIAS | GAUSSIAN
    errors = energies(X, y, np.random.default_rng(0).normal(size=(100_000, 43)), options)
    counts = np.bincount(errors.astype(int), minlength=10)
    dos = WangLandauDoS(tol=0.1, random_state=0, **options).fit(X, y).dos_
    gaps = dos.log_probability - np.log(counts / counts.sum())
    assert np.abs(gaps / np.sqrt(dos.entropy_se**2 + 1 / counts)).max() < 4
