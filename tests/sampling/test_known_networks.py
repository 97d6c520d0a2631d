"""init=, the reference, the lower bound, and jumps among known networks."""

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from truth import assert_calibrated, z_scores

import dostk
from dostk import ExactDoS, JointWangLandauDoS, WangLandauDoS
from dostk.datasets import make_teacher


def with_teacher(n_rows, n_features, seed=0):
    rng = np.random.default_rng(seed)
    X, teacher = rng.normal(size=(n_rows, n_features)), rng.choice([-1, 1], (n_features, 1))
    return X, (X @ teacher)[:, 0] > 0, [teacher]


def test_an_unlinked_network_proves_its_level_and_stops_convergence():
    X, y, teacher = with_teacher(300, 201)
    with pytest.warns(ConvergenceWarning, match="E = 0.* is occupied, since a state there"):
        model = WangLandauDoS(init=[teacher], max_steps=10**7, random_state=0).fit(X, y)
    dos = model.dos_
    assert (model.converged_, dos.min_energy, dos.entropy_se[0]) == (False, 0, np.inf)
    assert dos.entropy[0] >= dos.entropy_lower_bound[0] >= 0
    assert model.energy_of(model.coefs_) == 0


def test_the_reference_is_a_known_network():
    X, y, teacher = with_teacher(300, 201)
    ranges = {"energy_range": (0, 5), "value_range": (0, 10)}
    model = JointWangLandauDoS(observable="distance", reference=teacher, max_steps=10**6, **ranges)
    with pytest.warns(ConvergenceWarning, match=r"Doubtful levels: 0(-[1-5]|, [1-5])* \("):
        model.set_params(random_state=0).fit(X, y)
    assert model.dos_.entropy[0, 0] == pytest.approx(0, abs=1e-9)


def test_a_joint_minimum_counts_cells_outside_the_value_range():
    X, y, teacher = with_teacher(40, 15)
    model = JointWangLandauDoS(observable="distance", reference=teacher, value_range=(6, 9))
    dos = model.set_params(tol=0.2, random_state=0).fit(X, y).dos_
    assert not np.isfinite(dos.entropy[0]).any()
    assert dos.min_energy == 0


def test_known_networks_do_not_bias_the_counts_and_bound_them():
    scores, tight = [], 0
    for seed in range(40):
        X, y, teacher = with_teacher(22, 20 + seed % 2, seed)
        counts = ExactDoS(init=[teacher]).fit(X, y).dos_.counts
        dos = WangLandauDoS(init=[teacher] * 3, random_state=seed).fit(X, y).dos_
        scores.append(z_scores(dos, counts))
        seen = np.exp(dos.entropy_lower_bound).round()
        assert np.all(seen <= counts)
        tight += seen[0] == counts[0]
    assert_calibrated(scores)
    assert tight >= 30


@pytest.mark.parametrize(
    "options",
    [
        {"hidden_layer_sizes": (2,), "activation": "relu", "fit_intercept": True},
        {"weight_values": "gaussian"},
        {"weight_values": "ternary", "loss": "hinge"},
        {"class_weight": {0: 0.3}},
    ],
)
def test_every_kind_of_network_can_be_given_saved_and_cloned(options, tmp_path):
    X, y = make_teacher(10, 4, random_state=0)
    first = WangLandauDoS(tol=0.2, random_state=0, **options).fit(X, y)
    networks = first.sample_networks(first.dos_.min_energy, 2)
    model = clone(first.set_params(init=networks)).fit(X, y)
    assert model.dos_.min_energy == pytest.approx(first.dos_.min_energy, abs=0.05)
    dostk.save(model, tmp_path / "model.npz")
    loaded = dostk.load(tmp_path / "model.npz")
    np.testing.assert_array_equal(clone(loaded).fit(X, y).dos_.entropy, model.dos_.entropy)


@pytest.mark.parametrize("init", [3, "best", [[np.ones((3, 1))]], [[np.zeros((5, 1))]]])
@pytest.mark.parametrize("estimator", [WangLandauDoS, ExactDoS])
def test_a_bad_init_is_named(estimator, init):
    with pytest.raises(ValueError, match="init"):
        estimator(init=init).fit(*make_teacher(6, 5, random_state=0))


def test_a_checkpoint_without_the_known_network_is_not_resumed(tmp_path):
    X, y, teacher = with_teacher(20, 15)
    model = WangLandauDoS(tol=0.2, checkpoint_dir=tmp_path, random_state=0).fit(X, y)
    assert model.set_params(init=[teacher]).fit(X, y).resumed_from_step_ == 0
    assert model.fit(X, y).resumed_from_step_ > 0


def test_the_walk_is_right_without_jumps(monkeypatch):
    monkeypatch.setattr("dostk.sampling._flat.known.KnownStates.jumps", lambda *_: None)
    scores = []
    for seed in range(40):
        X, y, _ = with_teacher(22, 20 + seed % 2, seed)
        dos = WangLandauDoS(random_state=seed).fit(X, y).dos_
        scores.append(z_scores(dos, ExactDoS().fit(X, y).dos_.counts))
    assert_calibrated(scores)
