"""Each instruction set against NumPy, and against the others."""

import weakref

import numpy as np
import pytest
from nets import sign_architecture
from truth import KINDS, brute_counts, classify, make_labels, make_rows

from dostk import ClassicSchedule, ExactDoS, JointWangLandauDoS, WangLandauDoS
from dostk._simd.dispatch import supported
from dostk.datasets import make_teacher
from dostk.networks._data import Data
from dostk.networks._sign.model import SignModel
from dostk.sampling._flat import team
from dostk.sampling._flat.reweighting import estimate_from
from dostk.sampling._flat.state import AdaptiveState

SMALL = [(1, (), 2), (2, (), 2), (11, (), 2), (12, (), 2), (4, (), 3), (3, (3,), 2), (2, (4,), 2)]
SMALL += [(2, (3,), 3), (2, (2, 3), 2), (1, (2, 2, 2), 3)]
LARGE = [(101, (), 2), (300, (), 2), (40, (), 5), (140, (6,), 2), (9, (8,), 4), (7, (6, 5, 4), 3)]


def problem_of(X, y, hidden):
    architecture = sign_architecture(X.shape[1], hidden, 1 if y.max() == 1 else int(y.max()) + 1)
    return SignModel(Data(architecture, X, y, len(X)).encoded(for_signs=True))


@pytest.mark.parametrize(("n_features", "hidden", "n_classes"), SMALL)
def test_enumeration_matches_numpy(instruction_set, n_features, hidden, n_classes):
    rng = np.random.default_rng(0)
    for kind in KINDS:
        n_rows = rng.integers(n_classes, 30)
        X, y = make_rows(kind, n_rows, n_features, rng), make_labels(n_rows, n_classes, rng)
        counts = ExactDoS(hidden).fit(X, y).dos_.counts
        np.testing.assert_array_equal(counts, brute_counts(X, y, hidden))


@pytest.mark.parametrize("kind", ["real", "tenths"])
@pytest.mark.parametrize(("n_features", "hidden", "n_classes"), LARGE)
def test_incremental_levels_match_a_full_pass(instruction_set, kind, n_features, hidden, n_classes):
    rng = np.random.default_rng(1)
    X, y = make_rows(kind, 77, n_features, rng), make_labels(77, n_classes, rng)
    problem = problem_of(X, y, hidden)
    state = AdaptiveState.start(problem, np.ones(78, bool), 1, 1, rng)
    state.bias[:] = rng.normal(size=len(state.bias))
    block, tables = state.blocks[0], state.tables(problem)
    walkers = problem.walkers(block.states[0], tables.approximate)
    for first in range(0, 700, 7):
        team.advance(problem, block, tables, first, 7, walkers)
        errors = (classify(X, block.states[0].T, hidden, n_classes) != y).sum(axis=1)
        np.testing.assert_array_equal(block.energy_cell[0], errors)


@pytest.mark.parametrize(("n_features", "hidden", "n_classes"), LARGE)
def test_classic_walker_keeps_count(instruction_set, n_features, hidden, n_classes):
    rng = np.random.default_rng(2)
    X, y = make_rows("integers", 37, n_features, rng), make_labels(37, n_classes, rng)
    with pytest.warns(UserWarning, match="max_steps"):
        model = WangLandauDoS(hidden, schedule="classic", max_steps=5000, random_state=0).fit(X, y)
    errors = (classify(X, model._voters, hidden, n_classes) != y).sum(axis=1)
    assert set(errors) == {model.dos_.min_energy}


@pytest.mark.parametrize("symmetric", [True, False])
def test_any_frozen_weights_give_the_right_density(instruction_set, symmetric):
    """Rough, lopsided weights: reweighting must not count on their shape."""
    rng = np.random.default_rng(3)
    X, y = make_rows("real" if symmetric else "signs", 9, 10, rng), make_labels(9, 2, rng)
    problem = problem_of(X, y, ())
    assert problem.symmetric == symmetric
    state = AdaptiveState.start(problem, np.ones(10, bool), 2, 1, rng)
    state.bias[:] = rng.normal(size=len(state.bias))
    blocks = [team.advance(problem, b, state.tables(problem), 0, 20_000) for b in state.blocks]
    estimate = estimate_from(blocks, state.variables, state.bias, state.outside, 20_000)
    truth = brute_counts(X, y) / 2**10
    gaps = estimate.log_probability[truth > 0] - np.log(truth[truth > 0])
    assert np.all(np.abs(gaps) < 5 * estimate.se[truth > 0])
    assert np.median(estimate.se[truth > 0]) < 0.02


def test_instruction_sets_agree_to_the_bit(use_kernels):
    X, y = make_teacher(24, 21, random_state=0)
    results = []
    for name in supported():
        use_kernels(name)
        models = [
            WangLandauDoS(tol=0.2, random_state=0).fit(X, y),
            WangLandauDoS((3, 2), tol=0.2, random_state=0).fit(X[:10], y[:10]),
            WangLandauDoS(schedule=ClassicSchedule(0.5, 500, 0.01), random_state=0).fit(X, y),
            JointWangLandauDoS(tol=0.3, random_state=0).fit(X[:14], y[:14], np.arange(14) > 7),
        ]
        results.append(np.concatenate([model.dos_.entropy.ravel() for model in models]))
    for result in results:
        np.testing.assert_array_equal(result, results[-1])


def test_lanes_keep_the_arrays_that_they_point_into():
    """From Python 3.12, two threads may both fill a cached property, and one result is dropped."""
    X, y = make_teacher(20, 9, random_state=0)
    problem = problem_of(X, np.int32(y > 0), ())
    walkers = problem.walkers(np.ones((9, 16), np.int8), True)
    references = [weakref.ref(array) for array in problem.int16]
    del problem.int16
    assert all(reference() is not None for reference in references)
    assert walkers.costs()[0] == np.sum((X.sum(axis=1) > 0) != (y > 0))
