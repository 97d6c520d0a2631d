"""Files of format version 4 open, answer as they did, and resume."""

import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
from fixtures.version3 import run
from fixtures.version4 import RUNS, answer

import dostk

FOLDER = Path(__file__).parents[1] / "fixtures" / "v4"


def test_files_and_pickles_answer_as_they_did():
    answers, pickled = np.load(FOLDER / "answers.npz"), (FOLDER / "models.pickle").read_bytes()
    for name, model in [*dostk.load(FOLDER / "models.npz").items(), *pickle.loads(pickled).items()]:
        np.testing.assert_allclose(answer(model), answers[name], 1e-4, 1e-9, err_msg=name)


@pytest.mark.parametrize("name", RUNS)
def test_unfinished_runs_resume(name, tmp_path):
    shutil.copytree(FOLDER / "checkpoints", tmp_path, dirs_exist_ok=True)
    model, stored = run(RUNS[name], tmp_path), dostk.load(FOLDER / "models.npz")[name].dos_
    assert 0 < model.resumed_from_step_ < model.n_steps_
    found = np.isfinite(stored.entropy)
    gaps = np.abs(model.dos_.entropy[found] - stored.entropy[found])
    assert np.all(gaps <= 4 * stored.entropy_se[found])
