"""What must not be missed: lone states, rare values, and a function that has changed."""

import numpy as np
import pytest

from dostk import SystemDoS
from dostk.exceptions import NotConvergedWarning
from dostk.systems import Custom, Ising

LONE = np.resize([1, 0, 0, 1, 1], 20)


@pytest.mark.parametrize("schedule", ["adaptive", pytest.param("anneal", marks=pytest.mark.slow)])
@pytest.mark.parametrize("lone_energy", [-5, 0])
def test_a_system_that_can_be_listed_has_its_lone_state(schedule, lone_energy):
    system = Custom(20, lambda s: np.where((s == LONE).all(axis=1), lone_energy, s.sum(axis=1)))
    model = SystemDoS(schedule=schedule, tol=0.1, random_state=0).fit(system)
    state = model.thermodynamics(9)
    truth = np.log((1 + np.exp(-9)) ** 20 + np.exp(-9 * lone_energy))
    assert abs(state.log_partition - truth) < 5 * state.log_partition_se + 1e-9
    assert (model.ground_energy_, model.converged_) == (lone_energy, True)


def test_a_value_that_was_never_seen_has_an_error():
    observables = {
        "even": lambda s: s.sum(axis=1) == 0,
        "one": lambda s: (s[:, :60:3] == 2 * LONE - 1).all(1) & (s[:, 60:].sum(1) == 84),
    }
    model = SystemDoS(observables=observables, tol=0.2, random_state=0).fit(Ising.lattice((12, 12)))
    cold, hot = model.thermodynamics(1), model.thermodynamics(0)
    assert 24 * np.exp(240 - cold.log_partition) < cold.even + cold.even_se < 0.01
    assert abs(hot.even - 0.06638) < 4 * hot.even_se < 0.1
    assert (hot.one, hot.one_se) == (0, np.inf)


@pytest.mark.parametrize("schedule", ["adaptive", "anneal"])
def test_a_checkpoint_serves_only_its_own_observable(schedule, tmp_path):
    def fit(threshold, folder):
        observables = {"ordered": lambda states: np.abs(states.mean(axis=1)) > threshold}
        options = {"schedule": schedule, "tol": 0.3, "random_state": 0, "checkpoint_dir": folder}
        return SystemDoS(observables=observables, **options).fit(Ising.lattice((8, 8)))

    fit(0.7, tmp_path)
    assert fit(0.75, tmp_path).thermodynamics(0.4) == fit(0.75, None).thermodynamics(0.4)
    assert all(fit(threshold, tmp_path).resumed_from_step_ for threshold in (0.7, 0.75))


def test_a_checkpoint_serves_no_energy_that_differs_on_its_states(tmp_path):
    def fit(odd):
        def energy(states):
            return states.sum(axis=1) + (states == odd).all(axis=1)

        return SystemDoS(tol=0.3, random_state=0, checkpoint_dir=tmp_path).fit(Custom(26, energy))

    known = fit(2)._sampled.learned
    assert fit(2).resumed_from_step_ > 0
    assert fit(known.states[known.states.sum(axis=1) == 2][0]).resumed_from_step_ == 0


@pytest.mark.parametrize("fraction", [0.3, 0.45, 0.6])
def test_windows_resume_to_the_same_bits(fraction, tmp_path):
    system, options = Ising.lattice((8, 8)), {"n_windows": 3, "tol": 0.1, "random_state": 0}
    whole = SystemDoS(**options).fit(system)
    model = SystemDoS(checkpoint_dir=tmp_path, max_steps=int(fraction * whole.n_steps_), **options)
    with pytest.warns(NotConvergedWarning):
        model.fit(system)
    model.set_params(max_steps="auto").fit(system)
    assert model.thermodynamics(0.5) == whole.thermodynamics(0.5)


@pytest.mark.parametrize("schedule", ["adaptive", "anneal"])
@pytest.mark.parametrize("real", [False, True])
def test_a_range_answers_where_the_rest_cannot_matter(schedule, real):
    rng = np.random.default_rng(0)
    system = Ising.lattice((4, 4), rng.normal(size=(2, 4, 4)) if real else 1, 0.5)
    truth = SystemDoS(schedule="exact").fit(system).thermodynamics(2)
    options = {"schedule": schedule, "tol": 0.2, "random_state": 0}
    model = SystemDoS(energy_range=(-np.inf, 0), **options).fit(system)
    state = model.thermodynamics(2)
    for name in ("log_partition", "energy", "magnetization"):
        assert abs(state[name] - truth[name]) < 5 * state[f"{name}_se"] + 1e-4 < 1
    for beta in (0.1, -2):
        with pytest.raises(ValueError, match="energy_range left out"):
            model.thermodynamics(beta)
    with pytest.raises(ValueError, match="energy_range left out"):
        SystemDoS(energy_range=(-10, 0), **options).fit(system).thermodynamics(2)


@pytest.mark.parametrize("interval", [64, 10**6])
def test_levels_between_rare_frames_do_not_borrow_a_certainty(interval, monkeypatch):
    monkeypatch.setattr("dostk.sampling._observing.Observer.interval", lambda *_: interval)
    monkeypatch.setattr("dostk.systems._bit_path.LEAST_FRAMES", 1)
    observables, betas = {"far": lambda s: s[:, 0] * s[:, 500]}, np.linspace(0.1, 1.2, 23)
    options = {"schedule": "anneal", "tol": 1, "overlap": True, "random_state": 0}
    state = (
        SystemDoS(observables=observables, **options).fit(Ising.lattice(1000)).thermodynamics(betas)
    )
    assert np.all(np.abs(state.far) < 5 * state.far_se)
    truth = np.cosh(2 * betas) / 1000
    assert np.all(np.abs(state.overlap_squared - truth) < 5 * state.overlap_squared_se)
