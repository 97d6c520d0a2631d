from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.datasets import load_digits
from truth import conditional, numbers_of, states

from dostk import StackedRBM
from dostk.representation import (
    interaction_strengths,
    layer_report,
    plasticity,
    relevance,
    resolution,
    unit_entropies,
)

DIGITS = load_digits().data > 7


def test_interaction_strengths_match_their_definition():
    H = np.random.default_rng(0).random((400, 5)) < np.linspace(0.2, 0.6, 400)[:, None]
    log_p, spins = np.log(np.bincount(numbers_of(H), minlength=32) + 0.5), 2 * states(5) - 1
    truth = [
        np.sqrt(
            np.mean(
                [np.mean(spins[:, u].prod(axis=1) * log_p) ** 2 for u in combinations(range(5), k)]
            )
        )
        for k in range(1, 6)
    ]
    np.testing.assert_allclose(interaction_strengths(2 * H - 1), truth)


def test_counting_measures():
    H = np.repeat([[0, 0], [0, 1], [1, 0], [1, 1]], [1, 1, 3, 5], axis=0)
    assert resolution(H) == pytest.approx(stats.entropy([1, 1, 3, 5]))
    assert relevance(H) == pytest.approx(stats.entropy([2, 3, 5]))
    np.testing.assert_allclose(unit_entropies(H), [stats.entropy([2, 8]), stats.entropy([4, 6])])
    with pytest.raises(ValueError, match=r"holds 0\.5"):
        resolution(H / 2)


def test_plasticity_norms():
    before, after = [np.ones((2, 8))], [np.full((2, 8), 1.5)]
    assert [plasticity(before, after, norm=n)[0] for n in ("rms", "l2", "relative")] == [
        0.5,
        2,
        0.5,
    ]
    with pytest.raises(ValueError, match="differ in shape"):
        plasticity(before, [np.ones((2, 2))])


def test_controls_tell_structure_from_chance():
    rng = np.random.default_rng(1)
    coins = rng.random((20_000, 24)) < 0.5
    parity = np.column_stack([coins[:, :2], coins[:, 0] ^ coins[:, 1]])
    with pytest.warns(UserWarning, match="Layer 1: the divergences from counts are undersampled"):
        wide, narrow = layer_report([coins, parity], n_units=6, n_subsets=3, random_state=0)
    assert wide["kl_pairwise"] == pytest.approx(wide["kl_pairwise_shuffled"], rel=0.01)
    assert wide["kl_pairwise_subset"] < 0.001 < 0.2 < wide["kl_pairwise"]
    assert narrow["kl_pairwise"] == pytest.approx(np.log(2) / 3, rel=0.01)
    assert narrow["kl_pairwise_shuffled"] < 0.001
    assert narrow["interaction_3"] > 50 * narrow["interaction_3_pairwise"]
    assert (wide["undersampled"], narrow["undersampled"]) == (True, False)


def test_report_of_a_stack():
    stack = StackedRBM((10, 4), n_updates=3000, random_state=0).fit(DIGITS)
    with pytest.warns(UserWarning, match="undersampled"):
        table = pd.DataFrame(layer_report(stack, DIGITS, retrain_on=~DIGITS, n_subsets=2))
    mixture = conditional(DIGITS, stack.coefs_[0], stack.hidden_biases_[0]).mean(axis=0)
    first = table.iloc[0]
    assert abs(first.entropy_mixture - stats.entropy(mixture)) < 4 * first.entropy_mixture_se
    assert first.entropy_mixture < first.entropy_cap
    assert first.plasticity_rms > first.plasticity_rms_same_data > 0
    assert table.n_units.tolist() == [10, 4]
