from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import softmax
from sklearn.datasets import load_digits
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from truth import conditional, numbers_of, states

from dostk import StackedRBM
from dostk.experiments import _study
from dostk.representation import (
    activations,
    interaction_strengths,
    layer_report,
    plasticity,
    relevance,
    resolution,
    summarize_report,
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


@pytest.mark.filterwarnings("ignore")
def test_activations_of_an_mlp_lead_to_its_output_and_a_report():
    X, y = load_digits(return_X_y=True)
    mlp = MLPClassifier((9, 6), activation="logistic", max_iter=30, random_state=0)
    pipeline = make_pipeline(StandardScaler(), mlp).fit(X, y)
    layers = activations(pipeline, X)
    outputs = softmax(layers[-1] @ mlp.coefs_[-1] + mlp.intercepts_[-1], axis=1)
    np.testing.assert_allclose(outputs, pipeline.predict_proba(X))
    report = layer_report(pipeline, X, n_subsets=2)
    assert [row["resolution"] for row in report] == [resolution(H > 0.5) for H in layers]


def test_activations_of_a_stack_end_in_its_transform():
    stack = StackedRBM((10, 4), n_updates=3000, random_state=0).fit(DIGITS)
    np.testing.assert_allclose(activations(stack, DIGITS)[-1], stack.transform(DIGITS))


def test_activations_of_a_torch_module_are_those_of_evaluation():
    nn, torch = pytest.importorskip("torch.nn"), pytest.importorskip("torch")
    parts = nn.Linear(64, 8), nn.ReLU(), nn.Dropout(0.5), nn.Linear(8, 3), nn.Linear(3, 64)
    module = nn.Sequential(*parts)
    first, bottleneck = activations(module, DIGITS)
    assert module.training
    assert parts[2].training
    with torch.no_grad():
        inputs = torch.tensor(DIGITS).float()
        np.testing.assert_allclose(first, module[:2](inputs), atol=1e-5)
        np.testing.assert_allclose(bottleneck, module[:4].eval()(inputs), atol=1e-5)


@pytest.mark.filterwarnings("ignore:.*(undersampled|infinite)")
def test_an_unconverged_pairwise_fit_is_left_out_with_the_reason():
    rng = np.random.default_rng(5)
    H = rng.random((5000, 24)) < rng.beta(0.5, 4, (5000, 1))
    with pytest.warns(UserWarning, match="kl_pairwise is left out, because .* did not converge"):
        (row,) = layer_report([H], max_iter=8, n_units=4, n_subsets=8, random_state=0)
    assert np.isnan([row["kl_pairwise"], row["interaction_3_pairwise"]]).all()
    assert 0 < row["g_subset_se"] < 0.1
    assert "did not converge" in summarize_report([row])[0]["cautions"]


@pytest.mark.filterwarnings("ignore:.*(undersampled|infinite)")
def test_a_control_that_exceeds_its_measure_is_flagged():
    rng = np.random.default_rng(0)
    H = np.c_[rng.random((4000, 4)) < 0.5, np.zeros((4000, 2), bool)]
    H[:, 1] = H[:, 0]
    (row,) = layer_report([H], n_subsets=1, random_state=0)
    assert row["constant_units"] == 2
    assert "2 constant units" in row["control_note"]


def test_a_study_is_not_served_by_other_code(tmp_path, monkeypatch):
    study, calls = _study.Study(True, 0, 1, tmp_path, None, False, False), []

    def task(value):
        calls.append(value)
        return value

    for code in ("old", "old", "new"):
        monkeypatch.setattr(_study, "code_fingerprint", lambda code=code: code)
        assert study.sweep("", task, [(7,)]) == [7]
    assert calls == [7, 7]


def test_torch_modules_that_are_no_chain_of_layers():
    nn = pytest.importorskip("torch.nn")

    class Branching(nn.Module):
        def __init__(self):
            super().__init__()
            self.memory, self.skip = nn.GRU(64, 5), nn.Linear(64, 2)
            self.heads = nn.ModuleList([nn.Linear(5, 2), nn.Linear(5, 2)])

        def forward(self, rows):
            hidden = self.memory(rows)[0]
            return self.skip(rows) + sum(head(hidden) for head in self.heads)

    assert [layer.shape for layer in activations(Branching(), DIGITS)] == [(len(DIGITS), 5)]
    with pytest.raises(ValueError, match="NaN"):
        activations(Branching(), np.where(DIGITS, 1, np.nan))
    with pytest.raises(ValueError, match="first axis is not the rows"):
        activations(nn.Sequential(nn.Linear(64, 4), nn.Flatten(0), nn.Linear(40, 1)), DIGITS[:10])
