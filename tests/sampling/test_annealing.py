"""Annealing against exact densities, and what it says when it cannot be trusted."""

import warnings
from functools import partial

import numpy as np
import pytest
import truths_to_anneal as known
from nets import energies, every_network
from options import OPTIONS, problem
from spins import all_colourings, counts_on, ising_energies, thermal_scores
from truth import (
    all_errors,
    assert_calibrated,
    assert_frequencies,
    flatten,
    numbers_of,
    random_ising,
    z_scores,
)

from dostk import ExactDoS, StackedRBM, SystemDoS, WangLandauDoS, load, save
from dostk._density.populations import consensus
from dostk.datasets import make_teacher
from dostk.dos import generalization_curve, overlaps
from dostk.exceptions import EmptyRangeWarning, NotConvergedWarning
from dostk.plotting import DensityOfStatesDisplay
from dostk.sampling._annealing.tally import Tally
from dostk.systems import Custom, Ising, Potts

pytestmark = pytest.mark.usefixtures("unaided")
Annealed = partial(WangLandauDoS, schedule="anneal", max_steps=10**9)
AnnealedSystem = partial(SystemDoS, schedule="anneal", max_steps=10**9)
LONGER = known.no_solution, known.ties_behind_signs, known.orthogonal_rows, known.lattice
PROBLEMS = [known.teacher, known.blocks, *(pytest.param(p, marks=pytest.mark.slow) for p in LONGER)]


@pytest.mark.parametrize("spread", [0.1, 0.7, 1.5])
def test_z_stays_standard_up_to_the_widest_spread(spread):
    log_weights = np.random.default_rng(0).normal(-(spread**2) / 2, spread, (20_000, 16))
    result = consensus(log_weights, normalise=False)
    z = (result.log_probability / result.se)[np.isfinite(result.se)]
    assert abs(z.mean()) < 0.3
    assert 0.8 < np.sqrt(np.mean(z**2)) < 1.2


def test_passes_are_pooled_by_their_length_whatever_they_found():
    low = Tally(np.array([[3.0]]), np.log([30.0]), np.zeros(1), None)
    high = Tally(np.array([[2.0]]), np.log([4.0]), np.zeros(1), None)
    high.absorb(low, 0.25)
    assert np.exp(high.log_estimates(False)) == pytest.approx(0.25 * 0.1 + 0.75 * 0.5)


def test_a_wide_spread_has_no_error_bar():
    log_weights = np.random.default_rng(0).normal(0, 6, (2000, 16))
    assert np.isinf(consensus(log_weights, normalise=False).se).mean() > 0.99


@pytest.mark.parametrize("problem", PROBLEMS)
def test_errors_are_calibrated(problem):
    assert_calibrated([known.annealed_scores(problem, seed, 2) for seed in range(12)])


@pytest.mark.slow
@pytest.mark.parametrize(
    "problem",
    [
        partial(known.blocks, count=75),
        known.disjoint_rows,
        partial(known.lattice, side=22),
    ],
)
def test_errors_are_calibrated_300_nats_down(problem):
    assert problem(0)[2][0] < -290
    # The levels of a deep run err together, so it takes 32 runs to hold the RMS z to 1 ± 0.3.
    tols = 8 * [0.3] + 24 * [2]
    scores = [known.annealed_scores(problem, *case, n_jobs=2) for case in enumerate(tols)]
    assert_calibrated(scores)
    assert abs(np.mean([run[0] for run in scores[:8]])) < 3.3 / np.sqrt(8)


@pytest.mark.parametrize("name", OPTIONS)
def test_each_option_against_enumeration(name):
    n_converged = 0
    for seed in range(4):
        X, y, given, weights, options = problem(name, seed)
        truth = energies(X, y, every_network(X, y.max() + 1, options), options, weights)
        model = Annealed(tol=1, max_steps=2 * 10**7, random_state=seed, **options)
        # Among so few networks, the best can be isolated. Then the run must say so, and whatever
        # still has an error bar must be right.
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", NotConvergedWarning)
            dos = model.fit(X, y, given).dos_
        assert model.converged_ != any(each.category is NotConvergedWarning for each in caught)
        n_converged += model.converged_
        counts = counts_on(dos, truth)
        if not model.converged_:
            counts = counts * np.isfinite(dos.entropy)
        assert np.abs(z_scores(dos, counts)).max() < 6
        assert np.abs(thermal_scores(dos, truth, [0.5, 2])).max() < 6
        lowest = model.energy_of(model.coefs_ + model.intercepts_)
        assert (
            model.dos_.energies[np.abs(model.dos_.energies - lowest).argmin()]
            == model.dos_.min_energy
        )
    assert n_converged >= 2


def test_a_gaussian_loss_agrees_with_the_flat_histogram_down_to_the_floor():
    X, y = make_teacher(12, 6, random_state=0)
    options = {"weight_values": "gaussian", "loss": "log_loss", "min_log_probability": -12}
    options |= {"bins": np.linspace(0.2, 1.4, 13), "tol": 0.2, "random_state": 0}
    ours, flat = (each(**options).fit(X, y).dos_ for each in (Annealed, WangLandauDoS))
    z = (ours.entropy - flat.entropy) / np.hypot(ours.entropy_se, flat.entropy_se)
    assert np.isfinite(z).sum() >= 11
    assert np.nanmax(np.abs(z)) < 4.5


def test_glasses_have_calibrated_levels_and_averages():
    rng, levels, thermal = np.random.default_rng(0), [], []
    for seed in range(8):
        couplings, fields = random_ising(16, rng, 1.0)
        model = AnnealedSystem(tol=0.3, random_state=seed).fit(Ising(couplings, fields))
        truth = ising_energies(couplings, fields)
        levels.append(z_scores(model.dos_, counts_on(model.dos_, truth)))
        thermal.append(thermal_scores(model.dos_, truth, [-1, 0.3, 1, 2]))
        assert model.ground_energy_ == pytest.approx(truth.min())
    assert_calibrated(levels)
    assert_calibrated(thermal)


@pytest.mark.filterwarnings("ignore:.*not given each cluster")  # the layer is narrow for its data
def test_potts_models_rbms_and_own_energies():
    colourings, potts = all_colourings(9, 3), Potts.lattice((3, 3), 3)
    first, second = np.nonzero(np.triu(potts.couplings.toarray()))
    for system in (
        potts,
        Custom(9, lambda s: -np.sum(s[:, first] == s[:, second], axis=1), n_states=3),
    ):
        dos = AnnealedSystem(tol=1, random_state=0).fit(system).dos_
        assert np.abs(z_scores(dos, counts_on(dos, potts.energy(colourings)))).max() < 5
    bits = np.repeat(np.random.default_rng(0).random((200, 3)) < 0.5, 3, axis=1)
    stack = StackedRBM((4,), n_updates=2000, random_state=0).fit(bits)
    state = AnnealedSystem(tol=0.3, random_state=0).fit(stack).dos_.thermodynamics(1)
    assert abs(state.log_partition - stack.log_partition_) < 5 * state.log_partition_se


@pytest.mark.parametrize("ends", [(0, 0), (3, 6), (11, 13), (18, 24)])
@pytest.mark.parametrize("kind", ["symmetric", "ties"])
def test_a_range_stays_absolute(kind, ends):
    X, y = make_teacher(24, 18, random_state=1)
    X = X if kind == "symmetric" else np.rint(2 * X)
    counts = ExactDoS().fit(X, y).dos_.counts
    model = Annealed(tol=0.1, energy_range=ends, random_state=0)
    if not counts[ends[0] : ends[1] + 1].any():
        with pytest.warns(EmptyRangeWarning):
            assert not model.fit(X, y).converged_
        return
    dos = model.fit(X, y).dos_
    np.testing.assert_array_equal(
        np.isnan(dos.entropy), (dos.energies < ends[0]) | (dos.energies > ends[1])
    )
    assert np.abs(z_scores(dos, counts)).max() < 5
    assert model.energy_of(model.coefs_) == dos.min_energy


def test_a_hurried_run_is_probably_too_low_and_says_so_everywhere():
    model, data, truth = known.blocks(0, count=75)
    model.set_params(schedule="anneal", max_steps=10**7, random_state=0)
    with pytest.warns(NotConvergedWarning, match="probably too low.*schedule='adaptive'"):
        dos = model.fit(*data).dos_
    assert not model.converged_
    assert model.n_steps_ <= 10**7
    np.testing.assert_array_equal(dos.probably_too_low, np.isinf(dos.entropy_se))
    assert np.mean((dos.log_probability - truth)[dos.probably_too_low] < 0) > 0.5
    assert "probably too low" in repr(dos)
    legend = DensityOfStatesDisplay.from_estimator(model).ax_[1].get_legend()
    assert "probably too low" in [text.get_text() for text in legend.get_texts()]


def test_a_first_order_transition_is_right_or_names_the_other_schedule():
    system = Potts.lattice((10, 10), 20)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model = AnnealedSystem(tol=1, max_steps=10**8, random_state=0).fit(system)
    if model.converged_:
        assert model.dos_.min_energy == -200
        assert abs(model.dos_.entropy[0] - np.log(20)) < 4.5 * model.dos_.entropy_se[0]
    else:
        assert "schedule='adaptive'" in str(caught[0].message)


def test_an_isolated_teacher_that_is_known_stops_convergence():
    rng = np.random.default_rng(0)
    X, teacher = rng.normal(size=(300, 201)), rng.choice([-1, 1], (201, 1))
    model = Annealed(tol=2, init=[[teacher]], max_steps=3 * 10**7, random_state=0)
    with pytest.warns(NotConvergedWarning, match="E = 0.* is occupied.*schedule='adaptive'"):
        dos = model.fit(X, (X @ teacher)[:, 0] > 0).dos_
    assert (dos.min_energy, dos.entropy[0], dos.entropy_se[0]) == (0, 0, np.inf)
    assert model.energy_of(model.coefs_) == 0


def test_a_deeper_funnel_behind_a_ridge_stops_convergence():
    """Every slow descent ends at no spins on, and all of them agree. All spins on lies lower."""
    system = Custom(40, lambda s: np.minimum(s.sum(axis=1), 110 - 3 * s.sum(axis=1)))
    with pytest.warns(NotConvergedWarning, match="E = -10 is occupied.*schedule='adaptive'"):
        model = AnnealedSystem(tol=1, max_steps=3 * 10**6, random_state=0).fit(system)
    assert model.ground_energy_ == -10
    assert model.dos_.thermodynamics(2).log_partition_se == np.inf


@pytest.mark.parametrize("seed", range(2, 6))
def test_a_few_isolated_solutions_are_found_or_the_run_says_that_it_cannot_tell(seed):
    X, y = make_teacher(80, 65, random_state=4)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model = Annealed(tol=1, max_steps=10**8, random_state=seed).fit(X, y)
    if model.converged_:
        assert model.dos_.min_energy == 0
    else:
        assert "schedule='adaptive'" in str(caught[0].message)


def test_a_flat_histogram_that_is_hopelessly_deep_names_annealing():
    model, data, _ = known.blocks(0, count=75)
    with pytest.warns(NotConvergedWarning, match="schedule='anneal'"):
        model.set_params(max_steps=3 * 10**7, random_state=0).fit(*data)


@pytest.mark.parametrize("budget", [{"max_steps": 1}, {"max_steps": 10**6}, {"max_time": 0.01}])
def test_a_spent_budget_returns_what_it_has(budget):
    X, y = make_teacher(151, 151, random_state=0)
    with pytest.warns(NotConvergedWarning, match=next(iter(budget))):
        model = Annealed(random_state=0, **budget).fit(X, y)
    assert model.dos_.probability.sum() == pytest.approx(1)
    assert model.energy_of(model.coefs_) == model.dos_.min_energy


@pytest.mark.parametrize(
    ("energy", "kind"),
    [(3, "signs"), *(pytest.param(k, "real", marks=pytest.mark.slow) for k in (0, 9))],
)
def test_networks_are_uniform_on_their_level(energy, kind):
    X, y = make_teacher(12, 11 if kind == "real" else 10, random_state=2)
    X = np.sign(X) if kind == "signs" else X
    networks = Annealed(tol=0.3, random_state=0).fit(X, y).sample_networks(energy, 1000)
    drawn = numbers_of([flatten(each) for each in networks])
    assert_frequencies(drawn, 1.0 * (all_errors(X, y) == energy))


def test_states_are_uniform_on_a_bin():
    couplings, fields = random_ising(10, np.random.default_rng(0), 1.0)
    model = AnnealedSystem(tol=0.05, bins=5, random_state=0).fit(Ising(couplings, fields))
    low, high = model.dos_.bin_edges[:2]
    drawn = numbers_of(model.sample_states(low + 1e-3, 500))
    assert_frequencies(drawn, 1.0 * (ising_energies(couplings, fields) < high))


def test_the_generalization_curve_and_overlaps_are_those_of_enumeration():
    X, y = make_teacher(216, 15, random_state=0)
    fits = [each(random_state=0).fit(X[:16], y[:16]) for each in (Annealed, ExactDoS)]
    ours, exact = (generalization_curve(each, X[16:], y[16:]) for each in fits)
    np.testing.assert_array_equal(ours.n_networks, exact.n_networks)
    assert np.nanmax(np.abs(ours.mean - exact.mean) / np.hypot(ours.se, exact.se)) < 4.5
    ours, exact = (overlaps(each, 0, 300) for each in fits)
    assert abs(ours.mean() - exact.mean()) < 4.5 * exact.std() * np.sqrt(2 / 300)


def test_a_saved_fit_draws_as_before(tmp_path):
    model = AnnealedSystem(tol=1, random_state=0).fit(Ising.lattice((4, 4)))
    save(model, tmp_path / "model")
    loaded = load(tmp_path / "model")
    np.testing.assert_array_equal(loaded.dos_.probably_too_low, model.dos_.probably_too_low)
    np.testing.assert_array_equal(loaded.sample_states(20, 3), model.sample_states(20, 3))
