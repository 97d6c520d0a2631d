"""Annealing at one bit to a spin, against NumPy, enumeration and Beale's counts."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from spins import counts_on, ising_energies, lattice_entropy
from truth import assert_calibrated

from dostk import SystemDoS, load, save
from dostk._simd.dispatch import supported
from dostk._simd.streams import make_streams
from dostk.exceptions import NotConvergedWarning
from dostk.sampling._ranges import lay_levels
from dostk.systems import Ising
from dostk.systems._bit_path import BitPath
from dostk.systems._models import model_of

ALL = np.arange(BitPath.group_size)


@pytest.fixture
def _at_once(monkeypatch):
    monkeypatch.setattr(BitPath, "takes_over_at", 1)


def graph(seed, n=14, size=0.7):
    """It has sites of any degree up to 6, and couplings of both signs."""
    rng, couplings = np.random.default_rng(seed), np.zeros((n, n))
    couplings[0, 1] = couplings[1, 0] = size
    for i, j in rng.integers(n, size=(rng.integers(n, 5 * n), 2)):
        if i != j and np.count_nonzero(couplings[[i, j]], axis=1).max() < 6:
            couplings[i, j] = couplings[j, i] = size * rng.choice([-1, 1])
    return Ising(couplings)


def paths_of(system):
    model = model_of(system)
    seen = model.energy(model.draw(np.random.default_rng(0), 9))
    levels = lay_levels(model, seen, model.grid_step(seen), None, (-np.inf, np.inf)).levels
    return model.on(levels, seen).fast_paths(None, np.arange(levels.count))


@given(st.integers(0, 10**6), st.integers(2, 70), st.floats(-3, 3))
def test_costs_outliers_and_copies_are_those_of_the_states(seed, n, beta):
    system, rng = graph(seed, n), np.random.default_rng(seed)
    (path,) = paths_of(system)
    states, levels = path.draw(rng), path.model.levels
    trace = path.mover(states).move(make_streams(rng), 0, np.linspace(0, beta, 4))
    spins = path.decode(states, ALL)
    energies = levels.origin + levels.unit * trace.costs
    np.testing.assert_allclose(energies[-1], system.energy(spins), atol=1e-9)
    ends = energies.min(), energies.max()
    np.testing.assert_allclose(system.energy(trace.outliers[:2]), ends, atol=1e-9)
    path.inherit(states, 3, parents := rng.integers(64, size=64))
    spins[192:256] = spins[192 + parents]
    np.testing.assert_array_equal(path.decode(states, ALL), spins)


@pytest.mark.parametrize("beta", [-0.6, 0, 0.4])
def test_each_replica_has_the_gibbs_distribution_by_itself(instruction_set, beta):
    system, rng = graph(3, 8), np.random.default_rng(0)
    (path,) = paths_of(system)
    states, streams = 0 * path.draw(rng), make_streams(rng)
    mover, numbers = path.mover(states), []
    for _ in range(100):
        mover.move(streams, 0, np.full(8, beta * path.model.levels.width))
        numbers.append((path.decode(states, ALL) > 0) @ 2 ** np.arange(8))
    weights = np.exp(-beta * ising_energies(system.couplings, system.fields))
    counts = np.bincount(np.ravel(numbers), minlength=256)
    assert stats.chisquare(counts, weights / weights.sum() * counts.sum()).pvalue > 1e-4
    assert np.abs(np.corrcoef(np.transpose(numbers)) - np.eye(len(ALL))).max() < 0.6


def test_other_systems_keep_to_the_walkers():
    dense, uneven = np.ones((8, 8)) - np.eye(8), np.resize([1, 2], (2, 4, 4))
    for system in (Ising(dense), Ising.lattice((4, 4), uneven), Ising.lattice((4, 4), 1, 1)):
        assert not paths_of(system)


@pytest.mark.usefixtures("_at_once")
@pytest.mark.parametrize("n_runs", [8, pytest.param(40, marks=pytest.mark.slow)])
def test_graphs_match_enumeration(n_runs):
    scores = []
    for seed in range(n_runs):
        system = graph(seed, 20)
        dos = SystemDoS(schedule="anneal", tol=0.3, random_state=seed).fit(system).dos_
        counts = counts_on(dos, ising_energies(system.couplings, system.fields))
        scores.append(
            (dos.entropy[counts > 0] - np.log(counts[counts > 0])) / dos.entropy_se[counts > 0]
        )
    assert_calibrated(scores)


@pytest.mark.slow
def test_a_lattice_with_flipped_sites_has_beales_counts():
    truth, scores = lattice_entropy(22), []
    for seed in range(16):
        signs = np.random.default_rng(seed).choice([-1, 1], (22, 22))
        system = Ising.lattice((22, 22), [signs * np.roll(signs, -1, axis) for axis in (0, 1)])
        model = SystemDoS(schedule="anneal", tol=0.1, random_state=seed).fit(system)
        assert model._sampled.learned.path == "bits"
        found = np.isfinite(truth)
        scores.append((model.dos_.entropy[found] - truth[found]) / model.dos_.entropy_se[found])
    assert_calibrated(scores)


@pytest.mark.usefixtures("_at_once")
def test_instruction_sets_threads_and_checkpoints_change_nothing(use_kernels, tmp_path):
    options = {"schedule": "anneal", "tol": 0.3, "overlap": True, "random_state": 0}
    system, observables = graph(1, 30), {"pair": lambda states: states[:, 0] * states[:, 1]}
    whole = SystemDoS(observables=observables, **options).fit(system)
    for name in supported():
        use_kernels(name)
        model = SystemDoS(observables=observables, checkpoint_dir=tmp_path / name, **options)
        with pytest.warns(NotConvergedWarning):
            model.set_params(max_steps=whole.n_steps_ - 10**7, n_jobs=2).fit(system)
        save(model.set_params(max_steps="auto").fit(system), tmp_path / "fit")
        model = load(tmp_path / "fit")
        assert (model._sampled.learned.path, model.resumed_from_step_ > 0) == ("bits", True)
        np.testing.assert_equal({**model.thermodynamics(0.7)}, {**whole.thermodynamics(0.7)})


@pytest.mark.usefixtures("_at_once")
def test_draws_are_uniform():
    model = SystemDoS(schedule="anneal", tol=0.3, random_state=0).fit(Ising.lattice((4, 4)))
    counts = np.unique(model.sample_states(-24, 1600), axis=0, return_counts=True)[1]
    assert (len(counts), stats.chisquare(counts).pvalue > 1e-4) == (32, True)
