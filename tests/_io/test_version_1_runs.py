"""Runs of the first release: its unfinished checkpoints go on, and its results still hold."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from fixtures.runs import RUNS, fit, summary

FOLDER = Path(__file__).parents[1] / "fixtures" / "v1-runs"
ANSWERS = dict(np.load(FOLDER / "answers.npz"))


def assert_released_result(model, name):
    """The classic schedule gives the same bits. The adaptive one agrees within both errors."""
    if name == "classic":
        np.testing.assert_allclose(summary(model), ANSWERS[name], rtol=1e-9, atol=1e-12)
        return
    ours, our_se = model.dos_.entropy.ravel(), model.dos_.entropy_se.ravel()
    theirs, their_se = ANSWERS[name][: 2 * len(ours)].reshape(2, -1)
    found = np.isfinite(theirs)
    np.testing.assert_array_equal(ours[~found], theirs[~found])
    assert model.n_steps_ == ANSWERS[name][2 * len(ours)]
    assert our_se[found].max() < 2 * their_se[found].max() < 1
    assert np.all(np.abs(ours[found] - theirs[found]) < 5 * np.hypot(our_se, their_se)[found])


@pytest.mark.parametrize("name", RUNS)
def test_a_fixed_budget_gives_the_released_result(name):
    assert_released_result(fit(name), name)


@pytest.mark.parametrize("name", RUNS)
def test_an_unfinished_checkpoint_resumes_to_the_released_result(name, tmp_path):
    shutil.copytree(FOLDER / "checkpoints", tmp_path, dirs_exist_ok=True)
    model = fit(name, folder=tmp_path)
    assert model.resumed_from_step_ == pytest.approx(model.n_steps_ / 3, rel=0.01)
    assert_released_result(model, name)
