import io
import json
import os
import pickle
import re
import shutil
import stat
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from fixtures.make import interrupted_runs
from hypothesis import given
from hypothesis import strategies as st
from sklearn import impute, preprocessing
from sklearn.base import clone, is_classifier
from sklearn.pipeline import make_pipeline
from truth import brute_counts, z_scores

import dostk
from dostk._io import foreign
from dostk.datasets import make_teacher

RELEASED = Path(__file__).parents[1] / "fixtures" / "v1"
ANSWERS = dict(np.load(RELEASED / "answers.npz"))


@pytest.mark.parametrize(
    "name", ["wang-landau", "classic", "joint", "pipeline", "rbm", "ising", "hfm"]
)
def test_released_models_open_and_work(name, tmp_path):
    dostk.save(dostk.load(RELEASED / f"{name}.npz"), tmp_path / "again")
    model = dostk.load(tmp_path / "again")
    if hasattr(model, "predict_proba"):
        np.testing.assert_array_equal(model.predict_proba(ANSWERS["X"]), ANSWERS[name])
        last = model[-1] if name == "pipeline" else model
        assert len(last.sample_networks(last.dos_.min_energy, 3)) == 3
    else:
        np.testing.assert_allclose(model.score_samples(ANSWERS["bits"]), ANSWERS[name])
        assert model.sample(3).shape == (3, 6)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
def test_released_pickles_open_and_work():
    """The file is ``pickle.dumps`` of these models, as the first release had loaded them."""
    models = pickle.loads((RELEASED.with_name("v1-runs") / "models.pickle").read_bytes())
    for name, model in zip(["wang-landau", "classic", "joint"], models, strict=True):
        np.testing.assert_array_equal(model.predict_proba(ANSWERS["X"]), ANSWERS[name])
        assert model.energy_of(model.sample_networks(2)[0]) == 2
        assert clone(model).activation == "sign"


def test_released_results_open():
    dos, joint, curve, report = dostk.load(RELEASED / "results.npz")
    assert (
        np.abs(
            z_scores(dos, dostk.ExactDoS((2,)).fit(ANSWERS["X"], ANSWERS["y"]).dos_.counts)
        ).max()
        < 5
    )
    assert (joint.entropy.shape, joint.observable) == ((9, 5), "test_errors")
    assert curve.mean[5] == pytest.approx(5 / 12)
    assert [row["n_units"] for row in report] == [4, 2]


@pytest.mark.parametrize("name", ["adaptive", "classic", "rbm"])
def test_released_checkpoints_resume(name, tmp_path):
    shutil.copytree(RELEASED / "checkpoints", tmp_path, dirs_exist_ok=True)
    model, X, y = interrupted_runs(tmp_path)[name], ANSWERS["X"], ANSWERS["y"]
    model.fit(ANSWERS["bits"]) if name == "rbm" else model.fit(X, y)
    assert model.resumed_from_step_ > 0
    if name == "adaptive":
        assert np.abs(z_scores(model.dos_, brute_counts(X, y))).max() < 5


@pytest.mark.parametrize("path", sorted(RELEASED.glob("[!ar]*.npz")), ids=lambda path: path.stem)
def test_schemas_list_every_attribute_and_keep_a_users_own(path, tmp_path):
    model = clone(dostk.load(path))
    model.fit(
        *{"joint": (ANSWERS["X"], ANSWERS["y"], np.arange(12) > 7)}.get(
            path.stem, (ANSWERS["X"], ANSWERS["y"]) if is_classifier(model) else (ANSWERS["bits"],)
        )
    )
    model.note_ = "mine"
    dostk.save(model, tmp_path / "model")
    text = np.load(tmp_path / "model")["metadata"].tobytes().decode()
    assert set(re.findall(r'"extra": (\{.*?\})', text)) <= {"{}", '{"note_": "mine"}'}
    assert dostk.load(tmp_path / "model").note_ == "mine"


def test_a_released_curve_has_upper_bounds_on_its_thermodynamic_errors():
    dos = dostk.load(RELEASED / "results.npz")[0]
    exact = dostk.ExactDoS((2,)).fit(ANSWERS["X"], ANSWERS["y"]).dos_.thermodynamics(1.0)
    state = dos.thermodynamics(1.0)
    assert abs(state.log_partition - exact.log_partition) < 4 * state.log_partition_se
    assert state.log_partition_se <= np.nanmax(dos.entropy_se)


@pytest.mark.parametrize("seed", [None, 3, np.random.RandomState(0), np.random.default_rng(0)])
def test_names_labels_and_seeds_survive(seed, tmp_path):
    X, y = make_teacher(10, 3, random_state=0)
    frame, labels = pd.DataFrame(X, columns=["a", "β", "$c"]), pd.Series(["no", "=sí"]).iloc[y]
    model = dostk.WangLandauDoS(random_state=seed).fit(frame, labels)
    dostk.save(model, tmp_path / "model")
    loaded = dostk.load(tmp_path / "model")
    assert loaded.feature_names_in_.tolist() == ["a", "β", "$c"]
    assert loaded.predict(frame).tolist() == model.predict(frame).tolist()
    assert type(loaded.random_state) is type(seed)


@given(
    st.recursive(
        st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(),
        lambda inner: st.lists(inner) | st.tuples(inner) | st.dictionaries(st.text(), inner),
        max_leaves=10,
    )
)
def test_plain_values_round_trip(tmp_path_factory, value):
    path = tmp_path_factory.getbasetemp() / "value.npz"
    dostk.save(value, path)
    assert dostk.load(path) == value


def test_a_failed_save_keeps_the_old_file(tmp_path):
    dostk.save([1], tmp_path / "file")
    with pytest.raises(TypeError, match="cannot store a object"):
        dostk.save([object()], tmp_path / "file")
    assert dostk.load(tmp_path / "file") == [1]


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_loading_runs_no_code(tmp_path):
    np.savez(tmp_path / "pickle.npz", metadata=np.array([Trap(tmp_path / "ran")]))
    with pytest.raises(ValueError, match="pickled"):
        dostk.load(tmp_path / "pickle.npz")
    content = {"class": "pathlib.Path", "fields": {}}
    text = json.dumps({"format": "dostk", "version": 1, "content": content})
    np.savez(tmp_path / "class.npz", metadata=np.frombuffer(text.encode(), np.uint8))
    with pytest.raises(ValueError, match="damaged"):
        dostk.load(tmp_path / "class.npz")
    assert not (tmp_path / "ran").exists()


def test_an_absurd_array_is_refused_before_memory_is_taken(tmp_path):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        header, {"descr": "<f8", "fortran_order": False, "shape": (10**12,)}
    )
    with zipfile.ZipFile(tmp_path / "big.npz", "w") as archive:
        archive.writestr("metadata.npy", header.getvalue())
    with pytest.raises(ValueError, match="needs 8,000,000,000,000 bytes"):
        dostk.load(tmp_path / "big.npz")


def test_saving_keeps_links_modes_and_pipes(tmp_path):
    real, link, pipe = (tmp_path / name for name in ("real", "link", "pipe"))
    real.touch(0o640)
    link.symlink_to(real)
    dostk.save([1], link)
    assert (link.is_symlink(), stat.S_IMODE(real.stat().st_mode)) == (True, 0o640)
    assert dostk.load(real) == [1]
    os.mkfifo(pipe)
    with ThreadPoolExecutor(1) as pool:
        received = pool.submit(pipe.read_bytes)
        dostk.save([2], pipe)
        real.write_bytes(received.result(10))
    assert (pipe.is_fifo(), dostk.load(real)) == (True, [2])


@pytest.mark.parametrize(
    "name", sorted(foreign.MODULES.keys() - {"LabelBinarizer", "MissingIndicator"})
)
def test_pipelines_with_steps_of_scikit_learn(name, tmp_path):
    X, y = make_teacher(30, 4, random_state=0)
    X, step = np.round(X), foreign._class_of(name)()
    step.set_params(**{"n_components": 2} if "n_components" in step.get_params() else {})
    pipeline = make_pipeline(dostk.GlobalScaler(), step).fit(X, y)
    dostk.save(pipeline, tmp_path / "file")
    method = "predict" if hasattr(step, "predict") else "transform"
    before, after = (getattr(p, method)(X) for p in (pipeline, dostk.load(tmp_path / "file")))
    assert abs(before - after).max() == 0


@pytest.mark.parametrize(
    "step",
    [
        impute.SimpleImputer(add_indicator=True),
        impute.SimpleImputer(strategy="constant", fill_value=3),
        preprocessing.OneHotEncoder(dtype=int, sparse_output=False),
        preprocessing.OneHotEncoder(
            dtype=bool, drop="if_binary", min_frequency=2, sparse_output=False
        ),
        preprocessing.OneHotEncoder(dtype=float, handle_unknown="ignore", sparse_output=False),
        preprocessing.RobustScaler(quantile_range=(10, 90)).set_output(transform="pandas"),
    ],
)
def test_listed_steps_are_saved_with_their_usual_options(step, tmp_path):
    rows = np.array([[1, 0], [np.nan, 1], [2, 1], [2, 0]])
    dostk.save(step.fit(rows), tmp_path / "step")
    np.testing.assert_array_equal(
        dostk.load(tmp_path / "step").transform(rows), step.transform(rows)
    )
