"""Systems against enumeration and closed forms."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import brentq
from scipy.special import comb, logsumexp
from sklearn.datasets import load_digits
from spins import (
    all_colourings,
    averages,
    counts_on,
    ising_energies,
    lattice_entropy,
    thermal_scores,
)
from truth import (
    assert_calibrated,
    assert_frequencies,
    numbers_of,
    random_ising,
    rbm_joint,
    states,
    z_scores,
)

from dostk import ExactDoS, PairwiseIsing, StackedRBM, SystemDoS, WangLandauDoS
from dostk.datasets import make_teacher
from dostk.systems import Custom, Ising, Potts


def test_beales_counts():
    energies = ising_energies(Ising.lattice((4, 4)).couplings.toarray(), np.zeros(16))
    counts = np.bincount(((energies + 32) / 4).astype(int))
    np.testing.assert_allclose(np.exp(lattice_entropy(4)), counts, rtol=1e-9)
    large, n = lattice_entropy(32), 1024
    np.testing.assert_allclose(np.exp(large[:5]), [2, 0, 2 * n, 4 * n, n * n + 9 * n], rtol=1e-8)
    assert logsumexp(large) == pytest.approx(n * np.log(2), abs=1e-8)


@pytest.mark.parametrize(
    ("side", "tol", "n_runs", "n_windows"),
    [
        (8, 0.1, 24, 3),
        pytest.param(16, 0.1, 24, 1, marks=pytest.mark.slow),
        pytest.param(32, 0.1, 24, 1, marks=pytest.mark.slow),
    ],
)
def test_every_level_of_the_square_lattice(side, tol, n_runs, n_windows):
    entropy, levels, thermal = lattice_entropy(side), [], []
    for seed in range(n_runs):
        model = SystemDoS(tol=tol, n_windows=n_windows, n_jobs=2, random_state=seed)
        dos = model.fit(Ising.lattice((side, side))).dos_
        np.testing.assert_array_equal(dos.energies, np.arange(-2 * side**2, 2 * side**2 + 1, 4))
        found = np.isfinite(entropy)
        np.testing.assert_array_equal(np.isfinite(dos.entropy), found)
        levels.append((dos.entropy[found] - entropy[found]) / dos.entropy_se[found])
        thermal.append(thermal_scores(dos, dos.energies, [0.2, 0.44, 0.7], entropy))
        assert abs(model.ground_state_.sum()) == side**2
    assert_calibrated(levels)
    assert_calibrated(thermal)


@pytest.mark.parametrize("kind", ["gaussian", "signs", "tenths", "sparse"])
@pytest.mark.parametrize("bins", ["auto", 7])
def test_glasses_of_20_spins(kind, bins):
    rng, levels, thermal = np.random.default_rng(0), [], []
    for seed in range(12):
        couplings, fields = random_ising(20, rng, 1.0)
        if kind == "signs":
            couplings, fields = np.sign(couplings) / 4, np.zeros(20)
        elif kind == "tenths":
            couplings, fields = couplings.round(1), fields.round(1)
        elif kind == "sparse":
            couplings = couplings * (np.abs(couplings) > 0.3)
        energies = ising_energies(couplings, fields)
        model = SystemDoS(bins=bins, random_state=seed).fit(Ising(couplings, fields))
        dos = model.dos_
        assert (dos.bin_edges is None) == (bins == "auto" and kind in ("signs", "tenths"))
        assert bins == "auto" or len(dos.energies) == 7
        assert model.ground_energy_ == pytest.approx(energies.min())
        assert energies[numbers_of([model.ground_state_])] == pytest.approx(energies.min())
        levels.append(z_scores(dos, counts_on(dos, energies)))
        thermal.append(thermal_scores(dos, energies, [-1, 0.3, 1, 3]))
    assert_calibrated(levels)
    assert_calibrated(thermal)


def test_wide_bins_do_not_bias_a_precise_run():
    couplings, fields = random_ising(14, np.random.default_rng(1), 2.0)
    dos = SystemDoS(tol=0.004, bins=2, random_state=0).fit(Ising(couplings, fields)).dos_
    energies = ising_energies(couplings, fields)
    assert np.abs(thermal_scores(dos, energies, [0.1, 1, 5, 30])).max() < 4.5
    assert dos.thermodynamics([1, 5, 30]).log_partition_se.max() < 0.005
    assert (dos.mean, dos.std) == pytest.approx((energies.mean(), energies.std()), abs=0.01)


def test_an_average_that_the_bins_cannot_resolve_says_so():
    """A penalty of 10^4 squeezes the states that matter into a corner of one bin."""
    couplings, fields = random_ising(16, np.random.default_rng(2), 2.0)
    couplings[0, 1] = couplings[1, 0] = 1e4
    with pytest.warns(UserWarning, match="do not resolve the low energies"):
        dos = SystemDoS(random_state=0).fit(Ising(couplings, fields)).dos_
    betas = np.geomspace(1e-5, 100, 15)
    assert np.abs(thermal_scores(dos, ising_energies(couplings, fields), betas)).max() < 5


@pytest.mark.parametrize("penalty", [1e6, 1e12, 1e30])
def test_a_huge_penalty_warns_and_edges_for_the_low_part_mend_it(penalty):
    system = Custom(10, lambda s: np.where(s[:, 0] & s[:, 1], penalty, s.sum(axis=1)))
    energies = system.energy(all_colourings(10, 2))
    with pytest.warns(UserWarning, match="do not resolve the low energies"):
        dos = SystemDoS(tol=0.1, random_state=0).fit(system).dos_
    assert np.abs(thermal_scores(dos, energies, [1.0])).max() < 5
    edges = np.arange(-0.5, 30)
    model = SystemDoS(tol=0.1, bins=edges, random_state=0).fit(system)
    assert model.ground_energy_ == 0
    assert np.abs(z_scores(model.dos_, np.histogram(energies, edges)[0])).max() < 5
    assert model.dos_.thermodynamics(1.0).energy_se < 0.1
    assert np.abs(thermal_scores(model.dos_, energies, [0.01, 1.0])).max() < 5


def test_rounding_in_a_delta_does_not_carry_the_ground_state_out_of_its_bin():
    prices = np.random.default_rng(1).normal(size=12).astype(np.float32)
    system = Custom(
        12,
        lambda s: s.astype(np.float32) @ prices + np.float32(1000),
        delta=lambda s, site, values: (values - s[:, site]) * prices[site],
    )
    dos = SystemDoS(random_state=0).fit(system).dos_
    assert (
        np.abs(thermal_scores(dos, np.float64(system.energy(all_colourings(12, 2))), [3, 10])).max()
        < 5
    )


def test_a_large_offset_is_right_or_refused():
    couplings, fields = random_ising(12, np.random.default_rng(0), 3.0)
    dos = SystemDoS(random_state=0).fit(Ising(couplings, fields, offset=1e11)).dos_
    assert np.abs(z_scores(dos, counts_on(dos, ising_energies(couplings, fields) + 1e11))).max() < 5
    with pytest.raises(ValueError, match="constant offset"):
        SystemDoS().fit(Ising(couplings, fields, offset=1e13))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"bins": 20},
        {"bins": 10, "energy_range": (-10, 10)},
        {"bins": np.linspace(-30, 10, 21)},
        {"bins": np.linspace(-10, 30, 21)},
        {"bins": np.linspace(-30, 0, 16)},
    ],
)
def test_states_that_tie_in_the_middle_of_the_spectrum(options):
    for seed in range(4):
        fields = np.repeat(np.random.default_rng(seed).uniform(0.5, 2, 4), 4)
        energies = ising_energies(np.zeros((16, 16)), fields).round(12)
        model = SystemDoS(random_state=seed, **options).fit(Ising(np.zeros((16, 16)), fields))
        dos, asked = model.dos_, ~np.isnan(model.dos_.entropy)
        counts = np.histogram(energies, dos.bin_edges)[0]
        assert np.array_equal(counts[asked] > 0, dos.entropy[asked] > -np.inf)
        found = asked & (counts > 0)
        assert np.all(
            np.abs(dos.entropy[found] - np.log(counts[found])) < 5 * dos.entropy_se[found]
        )
        if np.ndim(options.get("bins")) == 0:
            assert np.abs(dos.bin_edges).min() > 1e-6


def test_states_that_crowd_an_edge_draw_a_warning():
    with pytest.warns(UserWarning, match="Move the edges"):
        SystemDoS(bins=np.arange(-32, 33, 8), random_state=0).fit(Ising.lattice((4, 4), field=1e-5))


@settings(max_examples=40)
@given(
    st.integers(1, 8),
    st.integers(0, 10**6),
    st.sampled_from([1e-20, 1 / 3, 1.0, 1e15]),
    st.sampled_from([0, 1, 9]),
    st.sampled_from([0.0, 100.0]),
)
def test_any_small_system_at_any_scale(n, seed, scale, decimals, offset):
    couplings, fields = (
        each.round(decimals) for each in random_ising(n, np.random.default_rng(seed), 3)
    )
    system = Ising(couplings * scale, fields * scale, offset=offset * scale)
    dos = SystemDoS(random_state=seed).fit(system).dos_
    for beta in (-0.5, 2):
        ours = dos.thermodynamics(beta / scale)
        truth = averages(ising_energies(couplings, fields) + offset, beta)["log_partition"]
        assert abs(ours.log_partition - truth) < 6 * ours.log_partition_se + 1e-8
        assert ours.log_partition_se < 0.06


@pytest.mark.parametrize("n_states", [2, 3, pytest.param(10, marks=pytest.mark.slow)])
def test_the_potts_ring(n_states):
    broken, scores = np.arange(30, -1, -1), []
    ways = ((n_states - 1.0) ** broken + (n_states - 1) * (-1.0) ** broken) * comb(30, broken)
    for seed in range(15):
        dos = SystemDoS(tol=0.1, random_state=seed).fit(Potts.lattice(30, n_states)).dos_
        scores.append(z_scores(dos, ways[-dos.energies.astype(int)]))
        weight = np.exp(1.5)
        truth = np.log((weight + n_states - 1) ** 30 + (n_states - 1) * (weight - 1) ** 30)
        state = dos.thermodynamics(1.5)
        assert abs(state.log_partition - truth) < 5 * state.log_partition_se
    assert_calibrated(scores)


def test_a_potts_glass():
    rng, levels, thermal = np.random.default_rng(3), [], []
    colours = all_colourings(8, 4)
    for seed in range(10):
        couplings = random_ising(8, rng, 3.0)[0]
        energies = -np.einsum("kij,ij->k", colours[:, :, None] == colours[:, None], couplings) / 2
        dos = SystemDoS(random_state=seed).fit(Potts(couplings, 4)).dos_
        levels.append(z_scores(dos, counts_on(dos, energies)))
        thermal.append(thermal_scores(dos, energies, [-1, 0.5, 2]))
    assert_calibrated(levels)
    assert_calibrated(thermal)


@pytest.mark.slow
def test_the_first_order_transition_of_ten_colours():
    """At the transition, the ten ordered phases together weigh ten times the disordered one."""
    dos = SystemDoS(n_jobs=2, tol=0.1, random_state=0).fit(Potts.lattice((16, 16), 10)).dos_
    per_site = dos.energies / 256
    ordered = per_site < -(1 + 10**-0.5)  # midway between the phases, by duality

    def log_odds(beta):
        weights = dos.entropy - beta * dos.energies
        return logsumexp(weights[ordered]) - logsumexp(weights[~ordered])

    # The side is 1.5 correlation lengths. A factor of 1.5 in the odds would be 0.001 in T.
    temperature = 1 / brentq(lambda beta: log_odds(beta) - np.log(10), 1, 2)
    assert temperature == pytest.approx(1 / np.log(1 + np.sqrt(10)), abs=0.001)
    weights = dos.entropy - brentq(log_odds, 1, 2) * dos.energies
    valley = weights[np.abs(per_site + 1.3) < 0.03].mean()
    assert min(weights[ordered].max(), weights[~ordered].max()) - valley > 1


def test_a_fitted_pairwise_model_agrees_with_annealing():
    pixels = load_digits().data > 7
    ising = PairwiseIsing(random_state=0).fit(pixels[:, pixels.std(axis=0) > 0.4])
    assert ising.log_partition_se_ > 0
    model = SystemDoS(random_state=0).fit(ising)
    state = model.dos_.thermodynamics(1.0)
    error = np.hypot(state.log_partition_se, ising.log_partition_se_)
    assert abs(state.log_partition - ising.log_partition_) < 4 * error < 0.25
    assert abs(state.entropy - ising.entropy_) < 4 * np.hypot(state.entropy_se, ising.entropy_se_)
    score = ising.score_samples(model.ground_state_[None])[0]
    assert score + ising.log_partition_ == pytest.approx(-model.ground_energy_)


def test_an_rbm_is_its_distribution_over_the_data():
    rbm = StackedRBM((5,), n_updates=2000, random_state=0).fit(load_digits().data[:, 18:30] > 7)
    parameters = rbm.coefs_[0], rbm.visible_biases_[0], rbm.hidden_biases_[0]
    energies, levels, thermal = -logsumexp(rbm_joint(*parameters), axis=1), [], []
    for seed in range(60):  # a run's levels err together, so it counts as one draw
        dos = SystemDoS(random_state=seed).fit(rbm).dos_
        levels.append(z_scores(dos, counts_on(dos, energies)))
        thermal.append(thermal_scores(dos, energies, [0.3, 1, 3]))
    assert_calibrated(levels)
    assert_calibrated(thermal)


def test_ranges_and_given_edges_stay_absolute():
    rng, scores = np.random.default_rng(4), []
    for seed in range(16):
        couplings, fields = (each.round(1 + 9 * (seed % 2)) for each in random_ising(14, rng, 2.0))
        energies, system = ising_energies(couplings, fields), Ising(couplings, fields)
        edges = np.linspace(energies.min() - 1e-9, 1.01, 12)
        dos = SystemDoS(bins=edges, random_state=seed).fit(system).dos_
        np.testing.assert_array_equal(dos.bin_edges, edges)
        scores.append(z_scores(dos, np.histogram(energies, edges)[0]))
        assert np.abs(thermal_scores(dos, energies, [-1, 1])).max() < 5

        dos = SystemDoS(energy_range=(-np.inf, -5), random_state=seed).fit(system).dos_
        assert not np.isnan(dos.entropy[dos.energies <= -5]).any()
        assert np.isnan(dos.entropy[dos.energies > -4.5]).all()
        counts = counts_on(dos, energies[energies < -4])
        scores.append(z_scores(dos, counts))
        with pytest.raises(ValueError, match="energy_range left out"):
            dos.thermodynamics(1)
    assert_calibrated(scores)


@pytest.mark.parametrize(
    ("energy", "on_grid"),
    [
        (lambda s: s.sum(axis=1) - 1000.0 * (s.sum(axis=1) == 0), True),
        (lambda s: 2.0 * (s @ 2 ** np.arange(9) == 77) + 4 * s[:, 0], True),
        (lambda s: np.sqrt(2) * (s @ 2 ** np.arange(9) == 77) + 4 * s[:, 0], False),
        (lambda s: -3.5 * (s @ 2 ** np.arange(9) == 77), True),
        (lambda s: np.full(len(s), 7.0), True),
    ],
)
def test_rare_energies_that_annealing_may_miss_get_their_place(energy, on_grid):
    energies = energy(all_colourings(9, 2))
    dos = SystemDoS(tol=0.1, random_state=0).fit(Custom(9, energy)).dos_
    assert (dos.bin_edges is None) == on_grid
    assert np.abs(z_scores(dos, counts_on(dos, energies))).max() < 5


@pytest.mark.parametrize("case", ["grid", "bins", "mirrored bins"])
def test_states_are_uniform_on_their_level(case):
    couplings, fields = random_ising(10, np.random.default_rng(5), 2.0)
    if case != "bins":
        couplings, fields = Ising.lattice(10, periodic=False).couplings.toarray(), np.zeros(10)
    energies = ising_energies(couplings, fields)
    bins = {"grid": "auto", "bins": 8, "mirrored bins": [-12, -6, 0, 6, 12] - np.float64(2)}[case]
    model = SystemDoS(bins=bins, random_state=0).fit(Ising(couplings, fields))
    dos, level = model.dos_, 2 if case == "mirrored bins" else 1
    low, high = dos.energies[[level] * 2] if case == "grid" else dos.bin_edges[level : level + 2]
    inside = (low <= energies) & (energies <= high)
    drawn = model.sample_states(dos.energies[level], 20 * inside.sum())
    assert_frequencies(numbers_of(drawn), 1.0 * inside)


def test_thermodynamics_of_networks_has_calibrated_errors():
    scores = []
    for seed in range(25):
        X, y = make_teacher(20, 17 + seed % 2, inputs="binary", random_state=seed)
        exact = ExactDoS().fit(X, y).dos_
        dos = WangLandauDoS(random_state=seed).fit(X, y).dos_
        scores.append(thermal_scores(dos, exact.energies, [-0.5, 0.5, 2], exact.entropy))
    assert exact.thermodynamics(2).heat_capacity_se == 0
    assert_calibrated(scores)


@pytest.mark.parametrize("seed", range(3))
def test_a_deep_well_of_silence_is_not_missed(seed):
    couplings, fields = random_ising(14, np.random.default_rng(5))
    given = PairwiseIsing.from_parameters(couplings, fields, synchrony=200.0 * (np.arange(15) == 0))
    model = SystemDoS(tol=0.2, random_state=seed).fit(given)
    lowest, state = fields.sum() - couplings.sum() / 2 - 200, model.thermodynamics(1)
    assert model.ground_energy_ == pytest.approx(lowest)
    assert abs(state.log_partition + lowest) < 4 * state.log_partition_se


def test_a_k_pairwise_run_resumes_to_the_same_bits(tmp_path):
    parameters = random_ising(10, np.random.default_rng(0))
    given = PairwiseIsing.from_parameters(*parameters, synchrony=np.cos(np.arange(11)))
    model = SystemDoS(tol=0.2, checkpoint_dir=tmp_path, random_state=0).fit(given)
    resumed = model.set_params(tol=0.02).fit(given).thermodynamics(1)
    assert model.resumed_from_step_ > 0
    assert resumed == SystemDoS(tol=0.02, random_state=0).fit(given).thermodynamics(1)


@pytest.mark.parametrize("schedule", ["adaptive", "anneal"])
def test_the_k_pairwise_model_has_its_own_normaliser_and_magnetization(schedule):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(4000, 11)) + rng.normal(size=(4000, 1)) ** 2 > 1.5
    fitted, bits = PairwiseIsing(synchrony=True).fit(X), states(11)
    spins = 2 * bits - 1
    logs = np.sum(spins @ fitted.couplings_ * spins, axis=1) / 2 + spins @ fitted.fields_
    logs += fitted.synchrony_[bits.sum(axis=1).astype(int)]
    truths = logsumexp(logs), np.exp(logs - logsumexp(logs)) @ np.abs(spins.mean(axis=1))
    for seed in range(3):
        state = SystemDoS(schedule=schedule, random_state=seed).fit(fitted).thermodynamics(1)
        for name, truth in zip(("log_partition", "magnetization"), truths, strict=True):
            assert abs(state[name] - truth) < 4 * state[f"{name}_se"] < 0.2
