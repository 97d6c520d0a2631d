"""Building systems, users' functions, bad input, and long runs."""

import ctypes
import pickle
import warnings

import dimod
import joblib
import numba
import numpy as np
import pytest
from numba import types
from scipy import LowLevelCallable, sparse
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from spins import all_colourings, counts_on
from truth import random_ising, z_scores

import dostk
from dostk import PairwiseIsing, StackedRBM, SystemDoS
from dostk._density.binning import plan_binning
from dostk._simd.dispatch import supported
from dostk.sampling._flat import team
from dostk.sampling._flat.state import AdaptiveState
from dostk.systems import Custom, Ising, Potts
from dostk.systems._k_pairwise_model import KPairwiseEnergy
from dostk.systems._marginal_model import FreeEnergy
from dostk.systems._models import model_of

RNG = np.random.default_rng(0)
COUPLINGS, FIELDS = random_ising(12, RNG, 2.0)
GLASS = Ising(COUPLINGS, FIELDS)
VALUES, OUT = types.CPointer(types.int8), types.CPointer(types.float64)


def walls(states):
    return np.sum(states != np.roll(states, 1, axis=1), axis=1)


def walls_delta(states, site, values):
    sides = states[:, [site - 1, (site + 1) % states.shape[1]]]
    return np.sum((sides == states[:, [site]]) * 1 - (sides == values[:, None]), axis=1)


@numba.cfunc(types.void(VALUES, types.intp, types.intp, OUT, types.voidptr))
def compiled_walls(pointer, n_walkers, n_sites, out, user_data):
    states = numba.carray(pointer, (n_walkers, n_sites))
    for walker in range(n_walkers):
        out[walker] = 0
        for site in range(n_sites):
            out[walker] += states[walker, site] != states[walker, site - 1]


@numba.cfunc(types.void(VALUES, types.intp, types.intp, types.intp, VALUES, OUT, types.voidptr))
def compiled_delta(pointer, n_walkers, n_sites, site, values, out, user_data):
    states = numba.carray(pointer, (n_walkers, n_sites))
    for walker in range(n_walkers):
        out[walker] = 0
        for side in (states[walker, site - 1], states[walker, (site + 1) % n_sites]):
            out[walker] += int(side == states[walker, site]) - int(side == values[walker])


def rbm_energy(n_visible, n_hidden):
    shapes = (n_visible, n_hidden), n_visible, n_hidden
    return FreeEnergy(*(RNG.normal(size=shape) for shape in shapes), np.array([0, 1]))


SYSTEMS = {
    "lattice": Ising.lattice((13, 12), -0.3, 0.1),
    "glass": Ising(*random_ising(140, RNG)),
    "k-pairwise": Custom(
        12, KPairwiseEnergy((COUPLINGS + np.diag(FIELDS), np.cos(np.arange(13.0))))
    ),
    "potts": Potts(random_ising(30, RNG)[0], 7),
    "rbm": rbm_energy(131, 70),
    "python": Custom(9, walls, n_states=3),
    "compiled": Custom(150, compiled_walls, n_states=4, delta=compiled_delta),
}


def assert_same(first, second):
    for name in ("entropy", "entropy_se", "energies"):
        np.testing.assert_array_equal(getattr(first.dos_, name), getattr(second.dos_, name))
    np.testing.assert_array_equal(first.ground_state_, second.ground_state_)
    np.testing.assert_equal(first.dos_.thermodynamics(1.0), second.dos_.thermodynamics(1.0))


@pytest.mark.parametrize("name", SYSTEMS)
def test_incremental_energies_match_numpy(instruction_set, name):
    model, rng = model_of(SYSTEMS[name]), np.random.default_rng(1)
    seen = model.energy(model.draw(rng, 200))
    span = seen.min() - 3 * seen.std(), seen.max() + 3 * seen.std()
    levels = plan_binning(span, model.bounds, None, 100, None, (-np.inf, np.inf)).levels
    model = model.on(levels, seen)
    state = AdaptiveState.start(model, np.ones(levels.count, bool), 1, 1, rng)
    state.bias[:] = rng.normal(size=len(state.bias))
    block, tables = state.blocks[0], state.tables(model)
    walkers, start = model.walkers(block.states[0]), block.states.copy()
    for first in range(0, 300, 5):
        team.advance(model, block, tables, first, 5, walkers)
        energies = levels.origin + levels.unit * walkers.costs()
        assert np.abs(energies - model.energy(block.states[0].T)).max() <= model.rounding
    assert model.rounding < 1e-3 * levels.width
    assert np.mean(block.states != start) > 0.4


@pytest.mark.filterwarnings("ignore::UserWarning")  # the budget runs out
@pytest.mark.parametrize("name", SYSTEMS)
def test_instruction_sets_and_threads_change_nothing(name, use_kernels):
    options = {"max_steps": 50_000 if name == "python" else 10**6, "random_state": 0}
    first = SystemDoS(n_jobs=2, **options).fit(SYSTEMS[name])
    for instruction_set in supported():
        use_kernels(instruction_set)
        assert_same(SystemDoS(**options).fit(SYSTEMS[name]), first)


def test_every_form_of_an_energy_gives_the_same_run():
    low_level = LowLevelCallable(compiled_walls.ctypes)
    forms = [(walls, None), (walls, walls_delta), (compiled_walls, None), (walls, compiled_delta)]
    forms += [(compiled_walls, compiled_delta), (low_level, walls_delta)]
    model = SystemDoS(tol=0.2, random_state=0)
    fits = [clone(model).fit(Custom(7, f, n_states=3, delta=delta)) for f, delta in forms]
    for fit in fits[1:]:
        assert_same(fit, fits[0])
    counts = counts_on(fits[0].dos_, walls(all_colourings(7, 3)))
    assert np.abs(z_scores(fits[0].dos_, counts)).max() < 5


def test_user_data_reaches_a_compiled_energy():
    @numba.cfunc(types.void(VALUES, types.intp, types.intp, OUT, types.voidptr))
    def first_site(states, n_walkers, n_sites, out, user_data):
        for walker in range(n_walkers):
            out[walker] = states[walker * n_sites] * numba.carray(user_data, 1, np.float64)[0]

    height = ctypes.c_double(2.5)
    energy = LowLevelCallable(first_site.ctypes, ctypes.cast(ctypes.byref(height), ctypes.c_void_p))
    assert SystemDoS(random_state=0).fit(Custom(3, energy)).dos_.energies.tolist() == [0, 2.5]
    with pytest.raises(TypeError, match="cannot be pickled"):
        pickle.dumps(Custom(3, energy))


def test_constructors_give_the_energies_they_name():
    bits, matrix = all_colourings(6, 2), RNG.normal(size=(6, 6))
    truth = np.einsum("ki,ij,kj->k", bits, matrix, bits)
    pairs = {(i, j): matrix[i, j] for i in range(5, -1, -1) for j in range(6)}
    for given in (matrix, sparse.coo_matrix(matrix), sparse.dok_array(matrix), pairs):
        np.testing.assert_allclose(Ising.from_qubo(given).energy(bits), truth, atol=1e-12)
    for kind in ("SPIN", "BINARY"):
        bqm = dimod.BQM(
            {"b": 1, "a": -2, ("c", 1): 0.5}, {("a", "b"): 3, ("a", ("c", 1)): -1}, 7, kind
        )
        system, samples = Ising.from_dimod(bqm), dimod.ExactSolver().sample(bqm)
        states = [
            [sample[label] for label in system.labels] for sample in samples.samples(sorted_by=None)
        ]
        np.testing.assert_allclose(system.energy(states), samples.record.energy)
        best = SystemDoS(random_state=0).fit(system).ground_state_
        assert bqm.energy(dict(zip(system.labels, best, strict=True))) == samples.first.energy


@pytest.mark.parametrize("shape", [(5,), (2, 3), (4, 3, 3)])
def test_lattices(shape):
    spins = RNG.choice([-1, 1], shape)
    axes = range(len(shape))
    closed = sum(np.sum(spins * np.roll(spins, 1, axis)) for axis in axes)
    opened = sum(np.sum(1 - np.abs(np.diff(spins, axis=axis))) for axis in axes)
    assert Ising.lattice(shape, 2, 3).energy(spins.ravel()) == -2 * closed - 3 * spins.sum()
    assert Ising.lattice(shape, periodic=False).energy(spins.ravel()) == -opened


def test_a_large_sparse_system_is_never_made_dense():
    """As an array, its couplings would take 80 GB."""
    with pytest.warns(ConvergenceWarning):
        model = SystemDoS(max_time=0.5, random_state=0).fit(Ising.lattice(100_000))
    assert model.dos_.probability.sum() == pytest.approx(1)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: Ising(np.triu(COUPLINGS)), r"symmetric.*J \+ J.T"),
        (lambda: Potts(sparse.coo_array(np.triu(COUPLINGS)), 3), "symmetric"),
        (lambda: Ising(COUPLINGS * np.nan), "finite"),
        (lambda: Ising(sparse.csr_array(COUPLINGS) * np.inf), "finite"),
        (lambda: Ising(COUPLINGS * 1j), "real numbers"),
        (lambda: Ising(COUPLINGS[:3]), "square"),
        (lambda: Ising(COUPLINGS, FIELDS[:3]), "fields must be 1 or 12"),
        (lambda: Ising.lattice((1000, 1000)), "Too many sites"),
        (lambda: Potts.lattice(4, 1), "n_states"),
        (lambda: GLASS.energy(np.zeros(12)), "not a value"),
        (lambda: COUPLINGS, r"pass Ising\(J\)"),
        (lambda: Custom(5, lambda: 0), r"signature energy\(states\)"),
        (lambda: Custom(5, 3), "must be a function"),
        (lambda: Custom(5, walls, delta=walls), r"delta\(states, site, values\)"),
        (lambda: Custom(5, compiled_delta), "compiled energy must have the signature"),
        (lambda: Custom(16, lambda s: s.sum(axis=0)), "one real number per row"),
        (lambda: Custom(5, lambda s: s.sum()), "one real number per row"),
        (lambda: Custom(12, lambda s: np.where(walls(s) == 0, np.nan, walls(s))), "NaN"),
        (lambda: Custom(5, lambda s: RNG.random(len(s))), "must not be random"),
        (lambda: Custom(5, walls, delta=lambda *move: -walls_delta(*move)), "disagrees"),
        (
            lambda: Custom(20, walls, delta=lambda s, *m: walls_delta(s, *m) + (walls(s) == 0)),
            "disagrees.*over one sweep",
        ),
    ],
)
def test_bad_systems_are_named(make, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        SystemDoS(random_state=0).fit(make())


def test_a_compiled_energy_that_fails_on_a_rare_state_is_noticed():
    @numba.cfunc(types.void(VALUES, types.intp, types.intp, OUT, types.voidptr))
    def forgetful(pointer, n_walkers, n_sites, out, user_data):
        for walker, state in enumerate(numba.carray(pointer, (n_walkers, n_sites))):
            if state.any():
                out[walker] = state.sum()

    with pytest.raises(ValueError, match="wrote nothing"):
        SystemDoS(random_state=0).fit(Custom(20, forgetful))


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("bins", 0),
        ("bins", "many"),
        ("bins", [0, 1, 3]),
        ("energy_range", (2, 1)),
        ("energy_range", (np.nan, 1)),
        ("energy_range", (1e3, 1e4)),
        ("schedule", "classic"),
    ],
)
def test_bad_parameters_are_named(name, value):
    with pytest.raises(ValueError, match=name):
        SystemDoS(**{name: value}).fit(GLASS)


def test_other_mistakes():
    with pytest.warns(UserWarning, match="diagonal"):
        assert Ising(COUPLINGS + np.eye(12)).couplings.trace() == 0
    with pytest.raises(NotFittedError):
        SystemDoS().fit(PairwiseIsing())
    with warnings.catch_warnings(action="ignore"):
        stack = StackedRBM((3, 2), n_updates=1).fit(np.eye(4))
    with pytest.raises(ValueError, match="one layer"):
        SystemDoS().fit(stack)
    with pytest.raises(ValueError, match=r"no state with the energy -28.*-32, -24 to 24, 32"):
        SystemDoS(random_state=0).fit(Ising.lattice((4, 4))).sample_states(-28)


@pytest.mark.parametrize("options", [{}, {"n_windows": 2}, {"bins": 5}])
@pytest.mark.parametrize("system", [GLASS, Ising.lattice((6, 6)), rbm_energy(10, 4)])
def test_a_checkpoint_goes_on_to_the_same_result(system, options, tmp_path):
    whole = SystemDoS(random_state=0, **options).fit(system)
    model = clone(whole).set_params(checkpoint_dir=tmp_path, max_steps=whole.n_steps_ // 3)
    with pytest.warns(ConvergenceWarning, match="Doubtful levels"):
        before = model.fit(system).n_steps_
    assert model.set_params(max_steps="auto").fit(system).resumed_from_step_ == before
    assert_same(model, whole)


def test_a_users_exception_is_itself_and_the_checkpoint_survives(tmp_path):
    calls, fault = [], KeyError("mine")

    def fragile(states):
        calls.append(None)
        if len(calls) > most_calls:
            raise fault
        return walls(states)

    most_calls = np.inf
    model = SystemDoS(tol=0.15, checkpoint_dir=tmp_path, n_jobs=2, random_state=0)
    before = model.fit(Custom(8, fragile)).n_steps_
    most_calls = 2 * len(calls)
    with pytest.raises(KeyError) as caught:
        model.set_params(tol=0.04).fit(Custom(8, fragile))
    assert caught.value is fault
    assert model.n_steps_ == before
    assert model.fit(Custom(8, walls)).resumed_from_step_ >= before
    assert_same(model, SystemDoS(tol=0.04, random_state=0).fit(Custom(8, walls)))
    assert model.fit(Custom(8, lambda s: walls(s) + s[:, 0] * 2)).resumed_from_step_ == 0


@pytest.mark.parametrize(
    "system", [GLASS, Potts.lattice(5, 3), rbm_energy(8, 3), Custom(6, compiled_walls)]
)
def test_saved_fits_work_as_before(system, tmp_path):
    model = SystemDoS(random_state=0).fit(system)
    dostk.save(model, tmp_path / "fit.npz")
    loaded, lowest = dostk.load(tmp_path / "fit.npz"), model.ground_energy_
    assert_same(loaded, model)
    assert_same(pickle.loads(pickle.dumps(model)), model)
    again = {}
    if isinstance(system, Custom):
        with pytest.raises(ValueError, match="pass the Custom system"):
            loaded.sample_states(lowest)
        with pytest.raises(ValueError, match="not the system that was fitted"):
            loaded.sample_states(lowest, system=Custom(6, lambda s: -walls(s)))
        again = {"system": system}
    np.testing.assert_array_equal(
        loaded.sample_states(lowest, 5, **again), model.sample_states(lowest, 5)
    )


@pytest.mark.slow
def test_a_cluster_gives_the_same_result():
    distributed = pytest.importorskip("distributed")
    local = dict.fromkeys(["dashboard_address", "worker_dashboard_address"], "127.0.0.1:0")
    systems = [GLASS, Custom(5, lambda s: np.sqrt(s @ np.arange(5))), Custom(6, compiled_walls)]
    model = SystemDoS(tol=0.3, n_jobs=2, random_state=0)
    with (
        distributed.LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", **local
        ) as cluster,
        distributed.Client(cluster),
        joblib.parallel_config(backend="dask"),
    ):
        remote = [clone(model).fit(system) for system in systems]
    for system, fit in zip(systems, remote, strict=True):
        assert_same(fit, clone(model).fit(system))
