"""The project as a whole: its examples, its layers, its readers and scikit-learn's checks."""

import ast
import doctest
import importlib
import os
import pkgutil
import re
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

import dostk
from dostk._simd.dispatch import supported
from dostk.datasets import make_two_gaussians

ROOT = Path(__file__).parents[1]
LAYERS = [
    {"_simd", "exceptions"},
    {"_validation"},
    {"_io"},
    {"_runtime", "_files"},
    {"_density"},
    {"_binary", "sampling"},
    {"_torch"},
    {"networks", "rbm", "ising", "hfm", "preprocessing"},
    {"datasets", "theory"},
    {"systems"},
    {"dos"},
    {"representation"},
    {"plotting"},
    {"experiments"},
    {"cli"},
]
MODULES = [
    module.name
    for module in pkgutil.walk_packages(dostk.__path__, "dostk.")
    if (ROOT / (module.name.replace(".", "/") + ".py")).exists()
    and not module.name.startswith("dostk._torch.")  # they need torch, and have no examples
]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def expected_failures(estimator):
    weights = {"check_sample_weight_equivalence_on_dense_data": "other voters are drawn"}
    if isinstance(estimator, dostk.ExactDoS):
        return weights | {"check_dtype_object": "its 40 weights are too many to enumerate"}
    if isinstance(estimator, dostk.WangLandauDoS):
        return weights
    if isinstance(estimator, dostk.GaussianClone):
        names = ("check_transformer_general", "check_transformer_data_not_an_array")
        return dict.fromkeys(names, "fit_transform draws the clone, and transform must not")
    return {}


@pytest.mark.filterwarnings(
    "ignore::UserWarning"
)  # the checks' data is neither binary nor learnable
@parametrize_with_checks(
    [
        dostk.WangLandauDoS(tol=0.2, max_steps=10**7),
        dostk.WangLandauDoS((2,), tol=0.3, max_steps=10**6),
        dostk.ExactDoS(n_jobs=2),
        dostk.ExpectationPropagationDoS(max_iter=30),
        dostk.networks.BinaryConnectClassifier(max_iter=30),
        dostk.GlobalScaler(),
        dostk.ImageResizer(size=(1, 2), image_shape=(1, -1)),
        dostk.GaussianClone(),
        dostk.StackedRBM((5, 3), n_updates=20),
        dostk.PairwiseIsing(),
        dostk.HierarchicalFeatureModel(),
    ],
    expected_failed_checks=expected_failures,
)
def test_scikit_learn_checks(estimator, check):
    if isinstance(estimator, dostk.networks.BinaryConnectClassifier):
        pytest.importorskip("torch")
    check(estimator)


@pytest.mark.parametrize("estimator", [dostk.WangLandauDoS(tol=0.3), dostk.ExactDoS()])
def test_model_selection(estimator):
    X, y = make_two_gaussians(60, 9, separation=3, random_state=0)
    pipeline = make_pipeline(dostk.GlobalScaler(), estimator.set_params(random_state=0))
    assert cross_val_score(pipeline, X + 5, y, cv=3).mean() > 0.85
    grid = {f"{pipeline.steps[-1][0]}__hidden_layer_sizes": [(), (1,)]}
    assert GridSearchCV(pipeline, grid, cv=2, error_score="raise").fit(X, y).best_score_ > 0.85


def test_docstring_examples():
    modules = map(importlib.import_module, MODULES)
    results = np.array([doctest.testmod(module, extraglobs={"np": np})[:2] for module in modules])
    failed, attempted = results.sum(axis=0)
    assert failed == 0
    assert attempted > 50


@pytest.mark.filterwarnings("ignore:Layer .* undersampled")
@pytest.mark.parametrize(
    "page", [p for p in PAGES if "```python" in p.read_text()], ids=lambda p: p.name
)
def test_examples_of_the_manual(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    code = "\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))
    if "fetch_fashion_mnist(" in code and not Path("/usr/share/datasets/fashion-mnist").exists():
        pytest.skip("needs Debian's package dataset-fashion-mnist")
    if "import torch" in code:
        pytest.importorskip("torch")
    exec(compile(code, page.name, "exec"), {})


def test_the_page_of_parameters_is_that_of_the_docstrings():
    script = runpy.run_path(ROOT / "docs" / "make_parameters.py")
    assert script["PAGE"].read_text() == script["page"](), "run python docs/make_parameters.py"


def test_imports_run_one_way():
    rank = {name: number for number, names in enumerate(LAYERS) for name in names}
    for path in (ROOT / "dostk").glob("*/**/*.py"):
        own = path.relative_to(ROOT).parts[1]
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                top, *rest = (getattr(node, "module", None) or node.names[0].name).split(".")
                assert top != "matplotlib" or own == "plotting", path
                if top == "dostk" and rest[:1] != [own]:
                    assert rank[rest[0] if rest else "representation"] < rank[own], path


def test_the_engines_know_neither_each_other_nor_the_estimators_them():
    def text(folder):
        return "".join(path.read_text() for path in (ROOT / "dostk" / folder).glob("*.py"))

    assert "networks._general" not in text("networks/_sign")
    assert "networks._sign" not in text("networks/_general")
    assert not re.search("(Sign|General)(Data|Model|Enumeration)", text("dos"))


@pytest.mark.parametrize("count", [50, pytest.param(250, marks=pytest.mark.slow)])
def test_fuzzed_files_end_in_a_result_or_a_clear_error(tmp_path, count):
    command = [sys.executable, Path(__file__).with_name("fuzz.py"), tmp_path, str(count)]
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, check=False)
    assert done.returncode == 0, done.stderr
    assert min(map(int, done.stdout.split())) > 0.8 * count


@pytest.mark.parametrize(
    ("name", "answer"), [(supported()[-1], f"set: {supported()[-1]}"), ("mmx", "DOSTK_SIMD='mmx'")]
)
def test_the_instruction_set_can_be_forced(name, answer, tmp_path):
    command = [sys.executable, "-c", "import dostk; dostk.show_config()"]
    environment = os.environ | {"DOSTK_SIMD": name}
    done = subprocess.run(
        command, capture_output=True, text=True, cwd=tmp_path, env=environment, check=False
    )
    assert answer in done.stdout + done.stderr


def test_the_unbuilt_source_folder_explains_itself():
    command = [sys.executable, "-S", "-B", "-c", "import dostk"]
    done = subprocess.run(command, capture_output=True, text=True, cwd=ROOT, check=False)
    assert "kernels are not built" in done.stderr
