"""Magnetisations and users' functions against enumeration, under every schedule."""

import numpy as np
import pytest
from scipy.special import softmax
from spins import all_colourings
from truth import assert_calibrated

from dostk import PairwiseIsing, SystemDoS, load, save
from dostk.dos import quenched_average
from dostk.exceptions import NotConvergedWarning
from dostk.plotting import ThermodynamicsDisplay
from dostk.systems import Custom, Ising, Potts

BETAS = np.array([-0.7, 0.0, 0.3, 0.5, 1.2])
RNG = np.random.default_rng(0)
SYSTEMS = {
    "lattice": Ising.lattice((4, 4)),
    "glass": Ising.lattice((3, 4), RNG.normal(size=(2, 3, 4)), RNG.normal(size=12) / 2),
    "bits": Ising.from_qubo(RNG.integers(-2, 3, (10, 10))),
    "potts": Potts.lattice((3, 3), 3),
}
OWN = {"pair": lambda states: states[:, 0] * states[:, 2], "first": lambda states: states[:, 0] > 0}


def truths(system, beta):
    q, n = getattr(system, "n_states", 2), system.n_sites
    digits = all_colourings(n, q)
    states = np.array(getattr(system, "values", range(q)))[digits]
    weights = softmax(-beta * system.energy(states))
    m = (q * np.max([np.mean(digits == k, axis=1) for k in range(q)], axis=0) - 1) / (q - 1)
    first, second, fourth = (weights @ m**power for power in (1, 2, 4))
    return {
        "magnetization": first,
        "susceptibility": beta * n * (second - first**2),
        "binder_cumulant": 1 - fourth / (3 * second**2),
    } | {name: weights @ function(states) for name, function in OWN.items()}


@pytest.mark.parametrize("name", SYSTEMS)
def test_enumeration_is_exact(name):
    system, model = SYSTEMS[name], SystemDoS(schedule="exact", observables=OWN, n_jobs=2)
    q = getattr(system, "n_states", 2)
    energies = system.energy(
        np.array(getattr(system, "values", range(q)))[all_colourings(system.n_sites, q)]
    )
    dos = model.fit(system).dos_
    for beta in (*BETAS, 30):
        state = model.thermodynamics(beta)
        assert state.log_partition == pytest.approx(np.logaddexp.reduce(-beta * energies), abs=1e-8)
        for key, value in truths(system, beta).items():
            assert (state[key], state[f"{key}_se"]) == (pytest.approx(value, 1e-6, 1e-6), 0)
    if dos.bin_edges is None:
        assert dos.counts.tolist() == [np.isclose(energies, each).sum() for each in dos.energies]
    else:
        np.testing.assert_array_equal(dos.counts, np.histogram(energies, dos.bin_edges)[0])
    assert (
        model.ground_energy_ == pytest.approx(energies.min()) == system.energy(model.ground_state_)
    )


def test_exact_draws_are_uniform_and_limits_are_quick(tmp_path):
    save(SystemDoS(schedule="exact").fit(Ising.lattice((4, 4))), tmp_path / "fit")
    drawn = load(tmp_path / "fit").sample_states(-24, 3200, random_state=0)
    counts = np.unique(drawn, axis=0, return_counts=True)[1]
    assert len(counts) == 32
    assert np.abs(counts - 100).max() < 45
    with pytest.raises(ValueError, match=r"2\^28 states, and this system has 2\^36"):
        SystemDoS(schedule="exact").fit(Ising.lattice((6, 6)))


def test_one_odd_energy_is_not_lost_off_a_grid():
    system = Custom(16, lambda s: s.sum(axis=1) + 0.37 * (s @ 2 ** np.arange(16) == 40_001))
    assert SystemDoS(schedule="exact").fit(system).dos_.counts.sum() == 2**16


@pytest.mark.parametrize(
    "options", [{}, {"n_windows": 2}, pytest.param({"schedule": "anneal"}, id="anneal")]
)
@pytest.mark.parametrize("name", SYSTEMS)
def test_sampled_averages_are_calibrated(name, options):
    system, scores = SYSTEMS[name], []
    wanted = [truths(system, beta) for beta in BETAS[[0, 2, 3]]]
    for seed in range(12):
        model = SystemDoS(observables=OWN, tol=0.1, random_state=seed, **options).fit(system)
        state = model.thermodynamics(BETAS[[0, 2, 3]])
        scores.append([
            (state[key][k] - value) / state[f"{key}_se"][k]
            for k, each in enumerate(wanted)
            for key, value in each.items()
        ])  # fmt: skip
    assert_calibrated(scores)


@pytest.mark.parametrize("schedule", ["adaptive", "anneal"])
def test_tallies_survive_checkpoints_files_and_threads(schedule, tmp_path):
    options = {
        "schedule": schedule,
        "tol": 0.03 if schedule == "adaptive" else 0.3,
        "random_state": 0,
    }
    system = Ising.lattice((6, 6))
    whole = SystemDoS(observables=OWN, **options).fit(system)
    model = SystemDoS(observables=OWN, checkpoint_dir=tmp_path, n_jobs=2, **options)
    with pytest.warns(NotConvergedWarning):
        model.set_params(max_steps=whole.n_steps_ * 3 // 5).fit(system)
    early, late = model.thermodynamics(0.4), whole.thermodynamics(0.4)
    assert abs(early.magnetization - late.magnetization) < 4.5 * early.magnetization_se
    save(model.set_params(max_steps="auto").fit(system), tmp_path / "fit")
    loaded = load(tmp_path / "fit")
    assert loaded.resumed_from_step_ > 0
    assert list(loaded.observables) == list(OWN)
    np.testing.assert_equal({**loaded.thermodynamics(BETAS)}, {**whole.thermodynamics(BETAS)})
    np.testing.assert_array_equal(SystemDoS(**options).fit(system).dos_.entropy, whole.dos_.entropy)
    other = {"pair": OWN["first"], "first": OWN["pair"]}
    assert model.set_params(observables=other).fit(system).resumed_from_step_ == 0


@pytest.mark.parametrize(
    ("observables", "message"),
    [
        ({"energy": np.sum}, "already uses the name 'energy'"),
        ({"magnetization_se": np.sum}, "already uses"),
        ({"m": lambda states: states.sum(axis=0)}, "one real number per row"),
        ({"m": lambda states: np.full(len(states), np.nan)}, "must be finite"),
        ({"m": lambda states: RNG.normal(size=len(states))}, "two values for one state"),
        ({"m": None}, "map names to functions"),
        ([np.sum], "dict"),
    ],
)
def test_bad_observables_are_named(observables, message):
    with pytest.raises(ValueError, match=message):
        SystemDoS(observables=observables).fit(SYSTEMS["lattice"])


@pytest.mark.parametrize("schedule", ["adaptive", "exact"])
@pytest.mark.parametrize("name", ["lattice", "glass"])
def test_no_beta_overflows(name, schedule):
    model = SystemDoS(schedule=schedule, random_state=0).fit(SYSTEMS[name])
    state = model.thermodynamics([-1e308, 1e200, 1e308])
    del state["binder_cumulant"]  # 0 / 0 where m is always 0
    assert not [key for key, values in state.items() if np.isnan(values).any()]
    assert state.energy[1:] == pytest.approx(model.ground_energy_, abs=0.05)


def test_the_display_shows_observables_and_fitted_models():
    model = SystemDoS(schedule="exact", observables={"$a$": OWN["pair"]}).fit(SYSTEMS["potts"])
    display = ThermodynamicsDisplay.from_estimator(model, [1, 2], kind="all", per_site=True)
    assert [ax.get_ylabel() for ax in display.ax_[-2:]] == ["Binder cumulant", r"\$a\$"]
    assert display.lines_[3].get_ydata()[0] == pytest.approx(
        truths(SYSTEMS["potts"], 1)["magnetization"]
    )
    fit = PairwiseIsing().fit(RNG.random((200, 5)) < 0.3)
    (line,) = ThermodynamicsDisplay.from_estimator(fit, [0.5, 1], kind="heat_capacity").lines_
    np.testing.assert_allclose(line.get_ydata(), fit.thermodynamics([2, 1]).heat_capacity, 1e-6)


@pytest.mark.parametrize("periodic", [True, False])
def test_each_bond_has_its_own_coupling(periodic):
    bonds, spins = RNG.normal(size=(3, 2, 3, 4)), RNG.choice([-1, 1], (2, 3, 4))
    terms = [bonds[axis] * spins * np.roll(spins, -1, axis) for axis in range(3)]
    total = sum(
        (each if periodic else np.delete(each, -1, axis)).sum() for axis, each in enumerate(terms)
    )
    assert Ising.lattice((2, 3, 4), bonds, periodic=periodic).energy(
        spins.ravel()
    ) == pytest.approx(-total)
    with pytest.raises(ValueError, match=r"shape \(3, 2, 3, 4\)"):
        Ising.lattice((2, 3, 4), bonds[0])


def test_any_statistic_is_averaged_over_disorder():
    made = []

    def chain(seed):
        made.append(np.random.default_rng(seed).normal(size=(1, 6)))
        return Ising.lattice(6, made[-1], periodic=False)

    def statistic(fit):
        return {"ground": fit.ground_energy_} | fit.thermodynamics([1.0, 2.0])

    result = quenched_average(SystemDoS(schedule="exact"), chain, 5, statistic=statistic)
    bonds = np.array(made)[:, 0, :5]
    grounds = -np.abs(bonds).sum(axis=1)
    assert (result.ground, result.ground_se) == pytest.approx(
        (grounds.mean(), grounds.std(ddof=1) / 5**0.5)
    )
    assert result.energy[0] == pytest.approx(-np.sum(bonds * np.tanh(bonds)) / 5)
    with pytest.raises(ValueError, match=r"already uses the names \['mean'\]"):
        quenched_average(SystemDoS(schedule="exact"), chain, 2, statistic=lambda _: {"mean": 1})
