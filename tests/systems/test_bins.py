"""Bins that would hide the answer, and spectra that are sparse."""

import pickle
import warnings

import numba
import numpy as np
import pytest
from numba import types
from spins import all_colourings

from dostk import SystemDoS, WangLandauDoS
from dostk._density.binning import MAX_BINS
from dostk.datasets import make_teacher
from dostk.exceptions import BinningWarning, NotConvergedWarning
from dostk.sampling._ranges import lay_levels
from dostk.systems import Custom, Ising
from dostk.systems._models import model_of

BITS = all_colourings(16, 2)


@pytest.mark.parametrize("seed", range(10))
def test_a_full_lowest_bin_has_the_ground_state_or_warns(seed):
    rng = np.random.default_rng(seed)
    sizes, values = rng.integers(1, 9, 16), rng.uniform(0, 5, 16)
    system = Ising.from_qubo(np.outer(sizes, sizes) - np.diag(60 * sizes + values))
    with warnings.catch_warnings(record=True, action="always") as caught:
        found = SystemDoS(random_state=0).fit(system).ground_energy_
    said = any(each.category is BinningWarning for each in caught)
    assert said or found == pytest.approx(system.energy(BITS).min())


def test_a_degenerate_ground_state_is_no_cause_to_warn():
    couplings = np.zeros((24, 24))
    couplings[:8, :8] = np.triu(np.random.default_rng(0).normal(size=(8, 8)), 1)
    with warnings.catch_warnings(action="error"):
        assert SystemDoS(random_state=0).fit(Ising(couplings + couplings.T)).dos_.entropy[0] > 11


def test_a_class_too_light_for_the_bins_is_named():
    X, y = make_teacher(40, 21, random_state=0)
    with pytest.warns(BinningWarning, match="rows weigh less"):
        WangLandauDoS(class_weight={0: 1, 1: 1000}, tol=1, random_state=0).fit(X, y)


def test_bins_for_the_low_end_give_no_moments_or_peaks_of_the_rest():
    Q = np.random.default_rng(0).normal(size=(16, 16)) + 1000 * (1 - 10 * np.eye(16))
    model = SystemDoS(bins=np.arange(-25_020, -24_979, 2), tol=0.3, random_state=0)
    with warnings.catch_warnings(action="ignore", category=BinningWarning):
        dos = model.fit(Ising.from_qubo(Q)).dos_
    for read in (lambda: dos.mean, lambda: dos.std, lambda: dos.peak_energies, dos.gaussian_fit):
        with pytest.raises(ValueError, match="needs every level"):
            read()


def blume_capel(n_sites, field):
    def energy(states):
        spins = states - 1.0
        return field * np.sum(spins**2, axis=1) - 2 * np.sum(spins * np.roll(spins, 1, 1), axis=1)

    return Custom(n_sites, energy, n_states=3)


@pytest.mark.slow
def test_a_mostly_empty_grid_costs_little_more():
    steps = [SystemDoS(random_state=0).fit(blume_capel(8, f)).n_steps_ for f in (2, 1.965)]
    assert steps[1] < 5 * steps[0]


def test_automatic_bins_follow_clusters_of_energies():
    dos = SystemDoS(schedule="exact").fit(blume_capel(11, 1.9654321)).dos_
    whole = SystemDoS(schedule="exact").fit(blume_capel(11, 2)).dos_
    np.testing.assert_array_equal(dos.counts, whole.counts)


def test_a_skewed_spectrum_is_not_taken_for_clusters():
    sizes = np.random.default_rng(0).random(16)
    system = Ising(np.outer(sizes, sizes) - np.diag(sizes**2))
    assert len(SystemDoS(schedule="exact").fit(system).dos_.entropy) == 100


def test_a_checkpoint_on_the_earlier_bins_resumes(tmp_path, monkeypatch):
    system = Ising.lattice((4, 4), field=np.sqrt(2) / 100)
    model = SystemDoS(checkpoint_dir=tmp_path, max_steps=50_000, random_state=0)
    monkeypatch.setattr("dostk._density.binning.find_comb", lambda *_: None)
    with pytest.warns(NotConvergedWarning):
        model.fit(system)
    monkeypatch.undo()
    assert model.set_params(max_steps="auto").fit(system).resumed_from_step_ > 0
    assert len(SystemDoS(random_state=0).fit(system).dos_.entropy) < 20 < len(model.dos_.entropy)


def test_automatic_bins_stay_within_the_limit():
    model = model_of(Ising.lattice(2**17, np.random.default_rng(0).normal(size=(1, 2**17))))
    binning = lay_levels(model, np.array([-1e5, 1e5]), None, None, (-np.inf, np.inf))
    assert np.sum(np.abs(binning.energies) < 1e5) <= MAX_BINS


def test_a_numba_function_keeps_its_options_on_a_worker():
    pointers = types.CPointer(types.int8), types.intp, types.intp, types.CPointer(types.float64)

    @numba.cfunc(types.void(*pointers, types.voidptr), error_model="numpy")
    def energy(states, n_walkers, n_sites, out, user_data):
        for walker in range(n_walkers):
            out[walker] = min(6.0 / states[walker], 9.0)

    system = pickle.loads(pickle.dumps(Custom(1, energy)))
    assert SystemDoS(schedule="exact").fit(system).dos_.energies[-1] == 9
