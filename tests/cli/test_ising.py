import numpy as np
import pandas as pd
import pytest
from scipy.special import logsumexp
from spins import ising_energies

import dostk
from dostk.cli import main

MATRIX = "0,1.5,0,-1\n1.5,0,2,0\n0,2,0,0.25\n-1,0,0.25,0\n"
FROM_ONE = "2 1 1.5\n3 2 2\n4 3 0.25\n4 1 -1\n"
EDGES = "0 1 1.5\n1 2 2\n2 3 0.25\n3 0 -1\n"
COUPLINGS = np.loadtxt(MATRIX.splitlines(), delimiter=",")


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def command(text, *flags):
        (tmp_path / "J.txt").write_text(text)
        return main(["dos", "--ising", "J.txt", *flags])

    return command


@pytest.mark.parametrize(
    ("text", "field"),
    [
        (MATRIX, 0),
        ("a;b;c;d\n" + MATRIX.replace(",", ";").replace(".", ","), 0),
        (EDGES, 0),
        ("Weight,from,to\n1.5,0,1\n2,1,2\n0.25,2,3\n-1,3,0\n", 0),
        ("% ring\n" + EDGES, 0),
        ("4 4\n" + EDGES, 0),
        ("%%MatrixMarket matrix coordinate real symmetric\n4 4 4\n" + FROM_ONE, 0),
        ("i,j,J\n1,2,1.5\n2,3,2\n3,4,0.25\n4,1,-1\n1,4,-1\n", 0),
        (EDGES + "0 0 0.5\n", 0.5),
    ],
)
def test_every_layout_gives_the_same_system(run, text, field):
    assert run(text) == 0
    energies = ising_energies(COUPLINGS, [field, 0, 0, 0])
    assert dostk.load("dostk-out/dos.npz").ground_energy_ == energies.min()
    row = pd.read_csv("dostk-out/thermodynamics.csv").iloc[100]
    assert (
        abs(row.log_partition - logsumexp(-energies / row.temperature)) < 5 * row.log_partition_se
    )
    assert main(["show", "dostk-out"]) == 0


def test_the_sign_the_formula_and_the_observables(run, capsys):
    assert run(EDGES, "--ising-sign", "plus", "--schedule", "exact") == 0
    first, formula, *rest = capsys.readouterr().out.splitlines()
    assert first.startswith("4 sites")
    assert formula.startswith("E = +sum J s s + sum h s")
    assert f"lowest energy seen: {ising_energies(-COUPLINGS, [0] * 4).min():g}" in rest
    assert "binder_cumulant_se" in pd.read_csv("dostk-out/thermodynamics.csv")


def test_fields_from_a_file_and_a_range(run, tmp_path):
    (tmp_path / "h.txt").write_text("1\n0\n0\n-2\n")
    assert run(MATRIX, "--fields", "h.txt", "--energy-range", "-99", "-0.5") == 0
    lowest = ising_energies(COUPLINGS, [1, 0, 0, -2]).min()
    assert pd.read_csv("dostk-out/dos.csv").energy[0] == lowest


@pytest.mark.parametrize(
    ("text", "flags", "cause"),
    [
        (MATRIX.replace("1.5,0,2", "1,0,2"), [], "symmetric"),
        ("0 1 1\n1 0 2\n1 2 0\n", [], "--ising-format"),
        ("0 1 1\n1 0 2\n1 2 0\n3 4 1\n", [], "edge [1, 0] is listed again"),
        ("0 1 1\n1 2 1\n0 1 1\n3 4 1\n", [], "edge [0, 1] is listed again"),
        ("5 4\n1 2\n2 3\n3 4\n1 3\n", [], "line 1 could give the numbers"),
        ("0.5 1 1\n1 2 1\n", [], "a whole number"),
        ("1 2 3 4\n1 2 3 4\n", [], "no square matrix"),
        (MATRIX, ["--hidden", "3"], "--hidden-layer-sizes is not for --ising"),
    ],
)
def test_mistakes_are_named(run, capsys, text, flags, cause):
    assert run(text, *flags) == 2
    assert cause in capsys.readouterr().err
