"""``rtol``: cooling and heating back, against exact densities and closed forms."""

import itertools
import warnings
from functools import partial

import numpy as np
import pytest
import truths_to_anneal as known
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import block_diag
from scipy.special import comb, logsumexp, softmax

from dostk import SystemDoS, WangLandauDoS, load, save
from dostk._density.hysteresis import Loop, Rough, bracket
from dostk.datasets import make_teacher
from dostk.dos import generalization_curve
from dostk.exceptions import NotConvergedWarning, SlowRunWarning
from dostk.sampling._annealing import forecast
from dostk.sampling._tolerance import Checks, Errors, Tolerance, rounded_up
from dostk.systems import Ising

pytestmark = pytest.mark.usefixtures("unaided")
OPTIONS = {"schedule": "anneal", "tol": 1, "random_state": 0}
DEEP = {
    "blocks": partial(known.blocks, count=75),
    "rows": known.disjoint_rows,
    "lattice": partial(known.lattice, side=22),
    "frozen": known.frozen_hubs,
    "very frozen": partial(known.frozen_hubs, count=36),
}


def assert_honest(runs, least=0.3):
    """Nine in ten runs cover the truth, as far as so few can show at the level 1e-3."""
    lowest, every = np.array([z[0] for z in runs]), np.concatenate(runs)
    assert np.mean(np.abs(lowest) > 2) <= 0.1 + 3.1 * np.sqrt(0.09 / len(runs))
    assert np.mean(np.abs(every) > 2) < 0.1
    assert least < np.sqrt(np.mean(every**2)) < 1.2


@pytest.mark.parametrize(("gap", "frozen"), [(2, 0), (30, 0), (200, 0), (10, 2), (10, 6)])
def test_the_error_covers_normal_work_and_normal_basins(gap, frozen):
    rng, scores = np.random.default_rng(0), []

    def one_pass(gap):
        basins = rng.normal(-500 - frozen**2 / 2, frozen, (1, 16))
        both = (basins + rng.normal(way * gap / 2, gap**0.5, 16) for way in (-1, 1))
        loop = Loop(np.ones(1), *both)
        return Rough(loop, np.zeros(1), np.median(loop.cooled, axis=1))

    for _ in range(300):
        passes = [one_pass(gap), one_pass(3 * gap)]
        curve = passes[0].energies, passes[0].entropy
        result = bracket(curve, np.full((1, 16), 1 / 16), passes, normalise=False)
        scores.append((result.log_probability[0] + 500) / result.se[0])
    assert np.mean(np.abs(scores) < 2) > 0.85
    assert np.sqrt(np.mean(np.square(scores))) < 1.4


@pytest.mark.parametrize("name", ["lattice", "frozen"])
def test_rough_errors_are_honest(name):
    assert_honest([known.rough_scores(DEEP[name], seed, 0.03, 10**8) for seed in range(8)])


@pytest.mark.slow
@pytest.mark.parametrize("rtol", [0.001, 0.1])
@pytest.mark.parametrize("name", DEEP)
def test_rough_errors_are_calibrated(name, rtol):
    runs = [known.rough_scores(DEEP[name], seed, rtol, 10**8, 0.3) for seed in range(100, 116)]
    assert_honest(runs)
    assert np.sqrt(np.mean([z[0] ** 2 for z in runs])) < 1.2 * (1 + 3 / np.sqrt(32))


@pytest.mark.slow
@pytest.mark.parametrize("problem", [known.first_order, known.isolated, known.hard_blocks])
def test_what_annealing_is_bad_at_is_covered_or_has_no_error_bar(problem):
    assert_honest([known.rough_scores(problem, seed, 0.05, 10**8) for seed in range(8)], least=0)


def test_the_middle_is_right_where_cooling_alone_is_far_too_low():
    model, data, truth = known.blocks(0, count=75)
    model.set_params(**OPTIONS, max_steps=3 * 10**7)
    with pytest.warns(NotConvergedWarning, match="probably too low.*an rtol such as"):
        assert model.set_params(max_steps=10**7).fit(*data).dos_.entropy_se[0] == np.inf
    with pytest.warns(NotConvergedWarning, match=r"meet rtol=0\.00\d") as caught:
        dos = model.set_params(tol=0.3, rtol=1e-5, max_steps=3 * 10**7).fit(*data).dos_
    assert abs(dos.log_probability[0] - truth[0]) < 3 * dos.entropy_se[0] < 6
    assert not dos.probably_too_low[:200].any()
    reached = float(str(caught[0].message).split("rtol=")[1].split(". ")[0])
    assert model.set_params(rtol=reached).fit(*data).converged_


def test_one_pass_gives_no_error_bar():
    model, data, _ = known.blocks(0, count=75)
    for steps in (10**6, 8 * 10**6):
        with pytest.warns(NotConvergedWarning, match="probably too low"):
            dos = model.set_params(**OPTIONS, rtol=0.1, max_steps=steps).fit(*data).dos_
        assert not np.isfinite(dos.entropy_se).any()
        assert dos.probability.sum() == pytest.approx(1)


def test_thermodynamics_has_errors_but_a_lagging_observable_has_none():
    model, data, truth = known.lattice(0, 22)
    betas, scores = np.array([0.2, 0.4, 0.44, 0.5, 0.8]), []
    exact = logsumexp(truth + 484 * np.log(2) - betas[:, None] * (4 * np.arange(485) - 968), axis=1)
    for seed in range(4):
        state = model.set_params(**OPTIONS | {"random_state": seed}, rtol=0.1).fit(*data)
        state = state.thermodynamics(betas)
        scores.append((state.log_partition - exact) / state.log_partition_se)
        assert np.isfinite(state.log_partition_se).all()
        assert np.isinf(state.magnetization_se).all()
    assert np.abs(scores).max() < 4


@pytest.mark.parametrize("seed", [0, 1])
def test_populations_that_freeze_at_other_energies_leave_warmer_averages_alone(seed):
    """Each of 200 small magnets freezes with or against its weak field."""
    fields, ups = 0.2 * np.random.default_rng(seed).normal(size=200), np.arange(9)
    system = Ising(block_diag([1 - np.eye(8)] * 200, "csr"), np.repeat(fields, 8))
    model = SystemDoS(**OPTIONS | {"random_state": seed}, rtol=0.02, max_steps=2 * 10**8)
    with pytest.warns(NotConvergedWarning):
        model.fit(system)
    energies = 4 - (2 * ups - 8) ** 2 / 2 - fields[:, None] * (2 * ups - 8)
    for beta in (0, 0.1, 0.25, 0.4, 0.6, 1.25):
        terms, state = np.log(comb(8, ups)) - beta * energies, model.thermodynamics(beta)
        truth = logsumexp(terms, axis=1).sum(), np.sum(softmax(terms, axis=1) * energies)
        assert abs(state.log_partition - truth[0]) <= 4 * state.log_partition_se + 1e-6
        assert abs(state.energy - truth[1]) < 4 * state.energy_se
        assert beta > 0.1 or state.energy_se < 100


def test_a_tight_rtol_ends_as_annealing_without_one_does():
    model = SystemDoS(**OPTIONS | {"tol": 0.05}, rtol=1e-4).fit(Ising.lattice((4, 4)))
    assert abs(model.dos_.entropy[0] - np.log(2)) < 4 * model.dos_.entropy_se[0] < 0.21
    assert model.thermodynamics(0.4).magnetization_se < 0.02


def test_the_flat_histogram_stops_sooner_with_an_rtol():
    X, y = make_teacher(51, 51, random_state=0)
    tight, loose = (WangLandauDoS(tol=0.01, rtol=r, random_state=0).fit(X, y) for r in (0, 0.01))
    assert loose.n_steps_ < tight.n_steps_ / 2
    assert not np.any(loose.dos_.entropy_se > 0.01 - 0.01 * loose.dos_.log_probability)


@pytest.mark.parametrize("schedule", ["anneal", "adaptive"])
def test_a_checkpoint_serves_any_rtol_and_changes_no_result(tmp_path, schedule):
    system = Ising.lattice((12, 12) if schedule == "anneal" else (6, 6))
    options = OPTIONS | {"schedule": schedule, "tol": 0.3 if schedule == "anneal" else 0.01}
    with pytest.warns(NotConvergedWarning):
        SystemDoS(**options, rtol=1e-4, max_steps=10**6, checkpoint_dir=tmp_path).fit(system)
    for rtol, resumes in [(0.1, True), (0.001, True), (0.05, False)]:
        fresh = SystemDoS(**options, rtol=rtol, n_jobs=2).fit(system)
        model = SystemDoS(**options, rtol=rtol, checkpoint_dir=tmp_path).fit(system)
        assert (model.resumed_from_step_ > 0) == resumes
        np.testing.assert_array_equal(model.dos_.entropy, fresh.dos_.entropy)
        np.testing.assert_array_equal(model.dos_.entropy_se, fresh.dos_.entropy_se)


def test_a_run_can_stop_and_resume_anywhere(tmp_path):
    X, y = make_teacher(40, 61, random_state=0)
    model = partial(WangLandauDoS, **OPTIONS, rtol=0.01)
    for n_stops in itertools.count():
        with warnings.catch_warnings(action="ignore"):
            last = model(max_time=0.03, checkpoint_dir=tmp_path).fit(X, y)
        if last.converged_:
            assert n_stops > 3
            break
    np.testing.assert_array_equal(last.dos_.entropy, model().fit(X, y).dos_.entropy)


PAIRS = st.lists(st.tuples(st.floats(0.01, 9), st.floats(-500, 0)), min_size=1, max_size=6)


@given(st.lists(PAIRS, min_size=1, max_size=4), st.floats(0.01, 5), st.floats(1e-4, 0.1))
def test_checks_remember_all_that_decides(history, tol, rtol):
    checks, tolerance = Checks(), Tolerance(tol, rtol)
    for pairs in history:
        checks.add(Errors(*np.transpose(pairs)), Tolerance(1, 1))
    met = [all(se <= tol - rtol * log for se, log in pairs) for pairs in history]
    assert (checks.are_met(tolerance), checks.were_met(tolerance)) == (met[-1], any(met[:-1]))
    if (least := tolerance.least_rtol(checks.latest)) < 1:
        assert tolerance._replace(rtol=float(rounded_up(least))).excess(checks.latest) < 1 + 1e-9


def test_a_hopeless_run_says_early_what_it_can_reach(monkeypatch):
    monkeypatch.setattr(forecast, "WORTH_A_WARNING", 0)
    model, data, _ = known.frozen_hubs(0, count=36)
    with pytest.warns((SlowRunWarning, NotConvergedWarning)) as caught:
        model.set_params(**OPTIONS, rtol=1e-4, max_steps=4 * 10**8).fit(*data)
    assert [each.category for each in caught] == [SlowRunWarning, NotConvergedWarning]
    assert 0.003 < float(str(caught[0].message).split("reach rtol=")[1][:-1]) < 0.2


def test_the_progress_bar_shows_the_estimate_and_the_time_left(monkeypatch):
    notes = []
    monkeypatch.setattr("dostk._runtime.progress.Progress.update", lambda _, *a: notes.append(a[1]))
    model, data, _ = known.disjoint_rows(0)
    dos = model.set_params(**OPTIONS | {"tol": 0.2}, rtol=1e-4, verbose=1).fit(*data).dos_
    assert any("ln P(0) = " in note and " ± " in note and " s left" in note for note in notes)
    assert f"{dos.log_probability[0]:.1f} ± {dos.entropy_se[0]:.2g}" in notes[-1]


@pytest.mark.parametrize("rtol", [0, 0.1])
def test_drawing_one_level_costs_about_one_pass(monkeypatch, tmp_path, rtol):
    X, y = make_teacher(300, 32, hidden_layer_sizes=(16,), activation="relu", random_state=0)
    model = WangLandauDoS((16,), activation="relu", energy_range=(0, 0), rtol=rtol, **OPTIONS)
    save(model.fit(X[:60], y[:60]), tmp_path / "model")
    steps = 3 * model.n_steps_  # it would warn if that were too few
    curve = generalization_curve(load(tmp_path / "model"), X[60:], y[60:], max_steps=steps)
    assert curve.n_networks[0] == 200
    assert curve.vote_error[0] < curve.mean[0] < 0.5
    assert 0 < curve.se[0] < 1.5 * curve.std[0]


@pytest.mark.parametrize("rtol", [-0.1, "1%", np.nan, None])
def test_a_bad_rtol_is_named(rtol):
    with pytest.raises((ValueError, TypeError), match="rtol"):
        SystemDoS(rtol=rtol).fit(Ising.lattice((3, 3)))
