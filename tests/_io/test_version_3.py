"""Files of format version 3 open, answer as they did, and resume."""

import pickle
import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from fixtures import k_pairwise, pickles3
from fixtures.version2 import BITS
from fixtures.version3 import RUNS, answer, run, torch_runs

import dostk
from dostk.exceptions import FileWarning, TrainingWarning

FOLDER = Path(__file__).parents[1] / "fixtures" / "v3"


def test_models_answer_as_they_did():
    models = dostk.load(FOLDER / "models.npz")
    for name, expected in np.load(FOLDER / "answers.npz").items():
        np.testing.assert_allclose(answer(models[name]), expected, rtol=1e-5, err_msg=name)
    assert models["annealed"].energy_of(models["annealed"].sample_networks(3)[0]) == 3


def test_a_run_of_the_k_pairwise_model_resumes(tmp_path):
    shutil.copytree(FOLDER / "checkpoints", tmp_path, dirs_exist_ok=True)
    model = k_pairwise.run(tmp_path)
    assert 0 < model.resumed_from_step_ < model.n_steps_


@pytest.mark.parametrize(
    "name", [*RUNS, "torch-errors", pytest.param("torch-loss", marks=pytest.mark.slow)]
)
def test_unfinished_runs_resume(name, tmp_path):
    if name not in RUNS:
        pytest.importorskip("torch")
    shutil.copytree(FOLDER / "checkpoints", tmp_path, dirs_exist_ok=True)
    model = run(RUNS[name] if name in RUNS else torch_runs()[name], tmp_path)
    ours, stored = model.dos_, dostk.load(FOLDER / "models.npz")[name].dos_
    assert 0 < model.resumed_from_step_ < model.n_steps_
    if name == "torch-loss":  # its bins follow the losses that it meets
        ours, stored = ours.thermodynamics(3000), stored.thermodynamics(3000)
        error = np.hypot(ours.log_partition_se, stored.log_partition_se)
        assert abs(ours.log_partition - stored.log_partition) <= 4 * error
        return
    found = np.isfinite(stored.entropy)
    gaps = np.abs(ours.entropy[found] - stored.entropy[found])
    assert np.all(gaps <= 4 * np.hypot(ours.entropy_se, stored.entropy_se)[found])


def test_pickles_answer_as_they_did_and_are_written_without_private_names():
    models, answers = pickle.loads((FOLDER / "models.pickle").read_bytes())
    written = pickle.dumps(models)
    assert not re.search(rb"dostk(\.\w+)*\._", written)
    for opened in (models, pickle.loads(written)):
        for name, expected in answers.items():
            found = pickles3.answer(name, opened[name])
            np.testing.assert_allclose(found, expected, rtol=1e-5, err_msg=name)
        exact = opened["exact-signs"]
        assert (
            exact.energy_of(exact.sample_networks(exact.dos_.min_energy)[0])
            == exact.dos_.min_energy
        )


@pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="the file holds bytecode")
def test_pickled_functions_still_give_their_energies():
    pytest.importorskip("numba")
    for system in pickle.loads((FOLDER / "compiled.pickle").read_bytes()):
        counts = dostk.SystemDoS(schedule="exact").fit(system).dos_.counts
        np.testing.assert_array_equal(counts, [1, 5, 10, 10, 5, 1])


def test_an_unfinished_stack_goes_on_as_it_began(tmp_path):
    shutil.copytree(FOLDER / "stack-checkpoint", tmp_path, dirs_exist_ok=True)
    with pytest.warns((FileWarning, TrainingWarning)) as caught:
        stack = pickles3.interrupted_stack(tmp_path).fit(BITS)
    assert "earlier release" in str(caught[0].message)
    assert stack.resumed_from_step_ > 0
    for ours, theirs in zip(stack.coefs_, dostk.load(FOLDER / "stack.npz").coefs_, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-4)
