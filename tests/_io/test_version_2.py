"""Files of format version 2 open, answer as they did, and resume."""

import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
from fixtures import k_pairwise, pickles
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


def test_a_run_of_the_k_pairwise_model_resumes_twice(tmp_path):
    shutil.copytree(FOLDER / "checkpoints", tmp_path, dirs_exist_ok=True)
    first, again = (k_pairwise.run(tmp_path) for _ in range(2))
    assert 0 < first.resumed_from_step_ < first.n_steps_ == again.resumed_from_step_


def test_earlier_systems_have_no_observables(tmp_path):
    shutil.copytree(FOLDER / "checkpoints", tmp_path, dirs_exist_ok=True)
    for model in (dostk.load(FOLDER / "models.npz")["ising"], run("ising", tmp_path)):
        assert model.thermodynamics(1).keys() == model.dos_.thermodynamics(1).keys()


def test_pickles_open_answer_as_they_did_and_can_be_saved(tmp_path):
    models, answers = pickle.loads((FOLDER / "models.pickle").read_bytes())
    dostk.save(models, tmp_path / "again")
    for each in (models, dostk.load(tmp_path / "again")):
        for name, expected in answers.items():
            np.testing.assert_allclose(pickles.answer(each[name]), expected, 1e-5, err_msg=name)
    for name in ("signs", "convolution", "joint", "classic", "gaussian", "pipeline"):
        model = models[name][-1] if name == "pipeline" else models[name]
        assert model.energy_of(model.sample_networks(3)[0]) == 3
    for name in ("ising", "potts", "custom", "system-of-stack"):
        model = models[name]
        assert len(model.sample_states(model.dos_.peak_energies[0], 2)) == 2
