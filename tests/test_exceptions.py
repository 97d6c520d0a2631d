"""Every warning has a class of dostk's, and points at the user's line."""

import re
from pathlib import Path

import numpy as np
import pytest
from sklearn.exceptions import ConvergenceWarning
from sklearn.pipeline import make_pipeline

import dostk
from dostk import exceptions
from dostk.datasets import make_teacher, read_table
from dostk.dos import quenched_average
from dostk.systems import Ising
from dostk.theory import replica_entropy

X, Y = make_teacher(40, 41, random_state=0)


def hurried():
    return dostk.WangLandauDoS(max_steps=1000, random_state=0)


def table_with_a_gap(folder):
    (folder / "t.csv").write_text("a,b\n1.5,0\nNA,1\n2.5,1\n")
    return read_table(folder / "t.csv", label=-1, missing="drop")


CASES = [
    (exceptions.NotConvergedWarning, lambda _: hurried().fit(X, Y)),
    (exceptions.NotConvergedWarning, lambda _: make_pipeline(hurried()).fit(X, Y)),
    (exceptions.NotConvergedWarning, lambda _: quenched_average(hurried(), lambda _: (X, Y), 2)),
    (exceptions.InexactWarning, lambda _: dostk.ExactDoS().fit([[2**60], [2**61]], [0, 1])),
    (exceptions.DataWarning, lambda _: Ising(np.ones((3, 3)))),
    (exceptions.DataWarning, lambda _: dostk.PairwiseIsing().fit(np.eye(9)[:, [0, 0, 1]])),
    (exceptions.ApproximationWarning, lambda _: replica_entropy(2.0, "random")),
    (exceptions.FileWarning, table_with_a_gap),
]


@pytest.mark.parametrize(("category", "call"), CASES)
def test_warnings_have_their_class_and_the_users_line(category, call, tmp_path):
    with pytest.warns(category) as caught:
        call(tmp_path)
    assert {each.filename for each in caught} == {__file__}


def test_scripts_that_catch_scikit_learns_class_still_do():
    for name in ("NotConverged", "HiddenLevels", "EmptyRange", "SlowMixing", "Training"):
        assert issubclass(getattr(exceptions, f"{name}Warning"), ConvergenceWarning)
    assert all(issubclass(getattr(exceptions, name), UserWarning) for name in exceptions.__all__)


def test_all_warnings_go_through_one_function():
    sources = (Path(__file__).parents[1] / "dostk").rglob("*.py")
    direct = [path.name for path in sources if re.search(r"warnings\.warn\(", path.read_text())]
    assert direct == ["warning.py"]
