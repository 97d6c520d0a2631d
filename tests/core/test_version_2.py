"""Files of format version 2 open, answer as they did, and resume."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from fixtures.version2 import RUNS, answer, run

import dostk

FOLDER = Path(__file__).parents[1] / "fixtures" / "v2"

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")


def test_models_answer_as_they_did():
    models = dostk.load(FOLDER / "models.npz")
    for name, expected in np.load(FOLDER / "answers.npz").items():
        np.testing.assert_allclose(answer(models[name]), expected, rtol=1e-5, err_msg=name)


@pytest.mark.parametrize("name", RUNS)
def test_unfinished_runs_resume(name, tmp_path):
    shutil.copytree(FOLDER / "checkpoints", tmp_path, dirs_exist_ok=True)
    model, stored = run(name, tmp_path), dostk.load(FOLDER / "models.npz")[name].dos_
    assert 0 < model.resumed_from_step_ < model.n_steps_
    found = np.isfinite(stored.entropy)
    gaps = np.abs(model.dos_.entropy[found] - stored.entropy[found])
    assert np.all(gaps <= 4 * np.hypot(model.dos_.entropy_se, stored.entropy_se)[found])
