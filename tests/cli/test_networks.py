import numpy as np
import pandas as pd
import pytest

import dostk
from dostk import ExactDoS
from dostk.cli import main
from dostk.networks import Conv2d, MaxPool2d, Network

RNG = np.random.default_rng(0)
X, Y, WEIGHTS = RNG.normal(size=(12, 9)).round(3), np.arange(12) % 2, RNG.integers(1, 4, 12)


@pytest.fixture(autouse=True)
def _table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pd.DataFrame(X, columns=list("abcdefghi")).assign(w=WEIGHTS, y=Y).to_csv(
        "data.csv", index=False
    )


def run(flags):
    return main(f"dos data.csv --label y {flags}".split())


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        (
            "--weight-values -1 0 2 --class-weight 0=0.5",
            {"weight_values": [-1, 0, 2], "class_weight": {0: 0.5}},
        ),
        (
            "--loss log-loss --bins 7 --fit-intercept",
            {"loss": "log_loss", "bins": 7, "fit_intercept": True},
        ),
        ("--layers conv:2:2 pool:2", {"network": Network([Conv2d(2, 2), MaxPool2d(2)])}),
    ],
)
def test_flags_are_the_estimators_parameters(flags, options):
    assert run(f"--exact --sample-weight w {flags}") == 0
    truth = ExactDoS(**options).fit(X, Y, WEIGHTS).dos_
    table = pd.read_csv("dostk-out/dos.csv")
    np.testing.assert_array_equal(table.counts, truth.counts)
    np.testing.assert_allclose(table.energy, truth.energies)


@pytest.mark.parametrize("extra", ["--overlaps 0.9", "--joint test_errors"])
def test_a_gaussian_loss_with_test_rows(extra, capsys):
    flags = "--ignore w --weight-values gaussian --loss hinge --min-log-probability -8 --tol 0.3"
    assert run(f"{flags} --test-size 3 {extra}") == 0
    assert "probability below e^-8" in capsys.readouterr().out
    assert dostk.load("dostk-out/dos.npz").dos_.log_volume == 0


def test_one_class_and_mistakes(capsys):
    assert run("--exact --ignore w --classes 1 --all-classes 0 1") == 0
    assert dostk.load("dostk-out/dos.npz").dos_.counts.sum() == 2**9
    for flags in ("--layers lstm:3", "--class-weight 2", "--sample-weight z"):
        assert run(flags) == 2
        assert flags.split()[0] in capsys.readouterr().err
