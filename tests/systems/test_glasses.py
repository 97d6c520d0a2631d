"""Overlaps, draws at a temperature and averages over disorder, against all pairs of states."""

import pickle

import numpy as np
import pytest
from scipy import stats
from scipy.special import softmax
from spins import all_colourings

from dostk import SystemDoS, load, save
from dostk.dos import quenched_average
from dostk.plotting import QuenchedAverageDisplay
from dostk.systems import Custom, Ising, Potts

RNG = np.random.default_rng(0)
SYSTEMS = {
    "signs": Ising.lattice((2, 6), RNG.choice([-1, 1], (2, 2, 6)), periodic=False),
    "real": Ising.lattice((3, 3), RNG.normal(size=(2, 3, 3)), RNG.normal(size=9) / 3),
    "qubo": Ising.from_qubo(RNG.integers(-1, 2, (9, 9))),
}
BETAS = np.array([-0.5, 0, 0.6, 2])


def weights_of(system, beta):
    bits = all_colourings(system.n_sites, 2)
    return softmax(-beta * system.energy(np.array(system.values)[bits]))


def distribution(system, beta):
    numbers, weights = np.arange(2**system.n_sites, dtype=np.uint16), weights_of(system, beta)
    distances = np.bitwise_count(numbers[:, None] ^ numbers)
    return np.bincount(distances.ravel(), np.outer(weights, weights).ravel())[::-1]


@pytest.mark.parametrize("name", SYSTEMS)
def test_listed_overlaps_are_exact(name, tmp_path):
    save(SystemDoS(schedule="exact", overlap=True).fit(SYSTEMS[name]), tmp_path / "fit")
    model, truth = load(tmp_path / "fit"), [distribution(SYSTEMS[name], beta) for beta in BETAS]
    found, state = model.overlap_distribution(BETAS), model.thermodynamics(BETAS)
    np.testing.assert_allclose(found.probability, truth, atol=1e-12)
    np.testing.assert_allclose(state.overlap_fourth, truth @ found.overlaps**4)
    assert not found.probability_se.any()
    assert model.thermodynamics(0).overlap_squared == pytest.approx(1 / SYSTEMS[name].n_sites)


@pytest.mark.parametrize(
    "options", [{}, pytest.param({"n_windows": 2}, marks=pytest.mark.slow), {"schedule": "anneal"}]
)
@pytest.mark.parametrize("name", SYSTEMS)
def test_sampled_overlaps_are_calibrated(name, options):
    truth, moments, bins = np.array([distribution(SYSTEMS[name], beta) for beta in BETAS]), [], []
    for seed in range(6):
        model = SystemDoS(overlap=True, tol=0.1, random_state=seed, **options).fit(SYSTEMS[name])
        found, state = model.overlap_distribution(BETAS), model.thermodynamics(BETAS)
        bins.append((found.probability - truth) / found.probability_se)
        for power, key in ((2, "overlap_squared"), (4, "overlap_fourth")):
            moments.append((state[key] - truth @ found.overlaps**power) / state[f"{key}_se"])
        assert state.overlap_squared_se.max() < 0.03
    for scores in (moments, bins):
        assert 0.3 < np.sqrt(np.mean(np.square(scores))) < 1.3
        assert np.abs(scores).max() < 5


def test_overlaps_are_refused_by_their_cause():
    with pytest.raises(ValueError, match="sites of two values"):
        SystemDoS(overlap=True).fit(Potts.lattice((3, 3), 3))
    with pytest.raises(ValueError, match="up to 24 sites"):
        SystemDoS(overlap=True, schedule="exact").fit(Ising.lattice((5, 5)))
    with pytest.raises(ValueError, match="Fit with overlap=True"):
        SystemDoS(schedule="exact").fit(SYSTEMS["real"]).overlap_distribution(1)


@pytest.mark.parametrize(("schedule", "n"), [("exact", 6), ("adaptive", 30)])
def test_the_overlap_of_free_bits(schedule, n):
    model = SystemDoS(schedule=schedule, overlap=True, tol=0.2, random_state=0)
    state = model.fit(Custom(n, lambda s: s.sum(1))).thermodynamics(1.5)
    truth = 1 / n + (1 - 1 / n) * np.tanh(0.75) ** 4
    assert abs(state.overlap_squared - truth) < 4 * state.overlap_squared_se + 1e-12 < 0.1


@pytest.mark.parametrize("schedule", ["exact", "adaptive", "anneal"])
@pytest.mark.parametrize(("name", "beta"), [("signs", 0.7), ("signs", -0.2), ("real", 1.5)])
def test_draws_at_a_temperature_have_the_gibbs_weights(name, beta, schedule):
    system = SYSTEMS[name]
    model = SystemDoS(schedule=schedule, tol=0.05, random_state=0).fit(system)
    numbers = (model.sample_states(n=2000, beta=beta) > 0) @ 2 ** np.arange(system.n_sites)
    weights = weights_of(system, beta)
    order = np.argsort(weights)
    groups = np.empty(len(weights), int)
    groups[order] = np.unique((weights[order].cumsum() * 19.99).astype(int), return_inverse=True)[1]
    expected = 2000 * np.bincount(groups, weights)
    assert stats.chisquare(np.bincount(groups[numbers]), expected).pvalue > 1e-4
    with pytest.raises(ValueError, match="either an energy or a beta"):
        model.sample_states(0, beta=1)


def test_samples_are_kept_combined_and_drawn(tmp_path, capsys):
    def ring(seed):
        return Ising.lattice(7, np.random.default_rng(seed).choice([-1, 1], (1, 7)))

    model, options = SystemDoS(schedule="exact", overlap=True), {"random_state": 0, "verbose": 1}
    result = quenched_average(
        model, ring, 9, statistic=lambda f: f.thermodynamics([1, 2]), **options
    )
    assert "9 of 9 data sets" in capsys.readouterr().err
    save(result, tmp_path / "average")
    assert b"dostk.dos._" not in pickle.dumps(result)
    second, fourth = result.samples["overlap_squared"], result.samples["overlap_fourth"]
    left_out = (fourth.sum(0) - fourth) / (second.sum(0) - second) ** 2 * 8
    for each in (load(tmp_path / "average"), pickle.loads(pickle.dumps(result))):
        plain = each.jackknife(lambda means: means["energy"])
        np.testing.assert_allclose([plain.value, plain.se], [result.energy, result.energy_se])
        ratio = each.jackknife(lambda m: m["overlap_fourth"] / m["overlap_squared"] ** 2)
        np.testing.assert_allclose(ratio.se, np.sqrt(8) * left_out.std(axis=0))
    (line,) = QuenchedAverageDisplay(result).plot(statistic="energy", x=[1, 0.5]).lines_
    np.testing.assert_allclose(line.get_xydata(), np.c_[[1, 0.5], result.energy])
