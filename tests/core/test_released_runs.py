"""Runs of the first release: the same bits from the start, and from its unfinished checkpoints."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from fixtures.runs import RUNS, fit, summary

FOLDER = Path(__file__).parents[1] / "fixtures" / "v1-runs"
ANSWERS = dict(np.load(FOLDER / "answers.npz"))


def assert_released_result(model, name):
    # NumPy's exp and log may round otherwise on another processor; one other flip moves far more.
    np.testing.assert_allclose(summary(model), ANSWERS[name], rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("name", RUNS)
def test_a_fixed_budget_gives_the_released_result(name):
    assert_released_result(fit(name), name)


@pytest.mark.parametrize("name", RUNS)
def test_an_unfinished_checkpoint_resumes_to_the_released_result(name, tmp_path):
    shutil.copytree(FOLDER / "checkpoints", tmp_path, dirs_exist_ok=True)
    model = fit(name, folder=tmp_path)
    assert model.resumed_from_step_ == pytest.approx(model.n_steps_ / 3, rel=0.01)
    assert_released_result(model, name)
