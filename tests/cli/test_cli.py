import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn.datasets import load_breast_cancer, load_digits
from truth import brute_counts

import dostk
from dostk._io.files import write_csv
from dostk.cli import main
from dostk.cli._summary import describe_dos
from dostk.datasets import make_teacher

X, Y = make_teacher(24, 9, random_state=0)

pytestmark = pytest.mark.filterwarnings("default::UserWarning")


@pytest.fixture(autouse=True)
def _folder_with_a_table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pd.DataFrame(X).add_prefix("x").assign(kind=np.array(["=a", "b"])[Y]).to_csv("data.csv")


def run(line):
    try:
        return main(line.split())
    except SystemExit as stop:
        return stop.code


def test_demo(capsys):
    assert run("demo --out out") == 0
    assert "lowest level found: E = 0" in capsys.readouterr().out
    assert dostk.load("out/dos.npz").converged_
    assert Image.open("out/dos.png").width > 500


def test_a_deep_summary_leads_with_the_log_probability(capsys):
    Path("chain.txt").write_text("".join(f"{k} {k + 1} 1\n" for k in range(299)))
    assert run("dos --ising chain.txt --schedule anneal --tol 1 --rtol 0.05 --out out") == 0
    value, se = re.search(r"E = -299, ln P = (\S+) \+- (\S+),", capsys.readouterr().out).groups()
    assert abs(float(value) + 299 * np.log(2)) < 4 * float(se)
    assert dostk.load("out/dos.npz").rtol == 0.05


def test_dos_and_show(capsys):
    assert run("dos data.csv --label kind --exact --out exact") == 0
    np.testing.assert_array_equal(pd.read_csv("exact/dos.csv").counts, brute_counts(X, Y))
    assert "row index" in capsys.readouterr().err
    assert run("dos data.csv --label -1 --hidden 3 --tol 0.2 --seed 4 --counts 5 6 --out deep") == 0
    model = dostk.load("deep/dos.npz")
    assert (model.dos_.n_weights, len(model.dos_.energies), model.tol) == (30, 12, 0.2)
    assert run("show exact deep/dos.npz --out both") == 0
    assert "24 rows, 9 weights" in capsys.readouterr().out
    assert Image.open("both/overlay.png").width > 500


def test_beyond_the_curve():
    assert run("dos data.csv --label kind --test-size 8 --overlaps 1 3 --n-pairs 20 --out a") == 0
    assert pd.read_csv("a/generalization.csv")["mean"][0] < 0.5
    assert len(pd.read_csv("a/overlaps.csv")) == 40
    assert run("dos data.csv --label kind --test-size 8 --joint test_errors --tol 0.2 --out b") == 0
    assert dostk.load("b/dos.npz").dos_.entropy.shape == (17, 9)
    assert (
        run("dos data.csv --label kind --joint distance --reference a/dos.npz --tol 0.2 --out c")
        == 0
    )
    assert dostk.load("c/dos.npz").dos_.entropy.shape == (25, 10)


def test_test_columns_are_matched_by_name():
    pd.read_csv("data.csv", index_col=0).iloc[:, ::-1].to_csv("reversed.csv", index=False)
    assert run("dos data.csv --label kind --exact --test reversed.csv --out out") == 0
    assert pd.read_csv("out/generalization.csv")["mean"][0] == 0


def test_an_unfinished_run_says_so(capsys):
    assert run("dos data.csv --label kind --max-steps 1e3") == 0
    printed = capsys.readouterr()
    assert "NOT CONVERGED" in printed.out
    assert "warning: WangLandauDoS reached max_steps" in printed.err


def test_layers():
    np.save("digits.npy", load_digits().data)
    assert run("layers digits.npy --binarize 7 --hidden 9 4 --n-updates 2000 --out out") == 0
    assert pd.read_csv("out/report.csv").n_units.tolist() == [9, 4]
    assert dostk.load("out/stack.npz").n_updates_ == [2000, 2000]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("", "required"),
        ("dos", "either a file or --dataset"),
        ("dos nothing.csv --label y", "nothing.csv: No such file"),
        ("dos data.csv", "--label"),
        ("dos data.csv --label y", "no column 'y'"),
        ("dos data.csv --label kind --tol -1", "tol must be"),
        ("dos data.csv --label kind --tol x", "invalid float"),
        ("dos data.csv --label kind --exact --tol 0.1", "does not go with"),
        ("dos data.csv --label kind --classes b z", "no class 'z'"),
        ("dos data.csv --label kind --out data.csv", "is a file"),
        ("dos --dataset mnist --counts 5 --no-download", "Put train-images"),
        ("layers data.csv", "line 2, column 11"),
        ("show data.csv", "not an .npz"),
        ("reproduce nothing", "choose from validation"),
    ],
)
def test_mistakes_take_one_line(line, cause, capsys):
    assert run(line) == 2
    (message,) = capsys.readouterr().err.splitlines()
    assert cause in message


def test_formulas_stay_text():
    write_csv("table.csv", [{"name": "=1+1", "value": -2}])
    assert pd.read_csv("table.csv").values.tolist() == [["'=1+1", -2]]


def test_reproduce_skips_finished_runs(capsys):
    for _ in range(2):
        assert run("reproduce gaussian-fit --quick --n-jobs 1 --no-download --out out") == 0
    assert capsys.readouterr().out.count("skipped 3 finished runs") == 1
    table = pd.read_csv("out/gaussian-fit.csv")
    np.testing.assert_allclose(table.fit_std, table.published_std, rtol=0.1)


def test_labels_stay_apart_and_stay_text(capsys):
    np.save("codes.npy", np.c_[X[:, :3], np.resize([20240101, 20240102, 20250101], 24)])
    assert run("dos codes.npy --label -1 --exact --classes 20240101 20240102") == 0
    assert "16 rows" in capsys.readouterr().out
    pd.DataFrame(X).add_prefix("x").assign(kind=np.array(["\x1b[2Ja", "b\nc"])[Y]).to_csv("e.csv")
    assert run("dos e.csv --label kind --exact") == 0
    assert r"classes \x1b[2Ja (" in capsys.readouterr().out


def test_a_run_says_what_it_found_in_its_folders(capsys):
    line = "dos data.csv --label kind --tol 0.2 --checkpoint-dir kept"
    assert run(line + " --overlaps 3") == 0
    assert "began afresh" in capsys.readouterr().out
    assert run(line) == 0
    printed = capsys.readouterr()
    assert "resumed from a checkpoint in kept" in printed.out
    assert "overlaps.csv, overlaps.png in dostk-out are from an earlier run" in printed.err


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_a_failed_write_names_its_file(capsys):
    Path("dos.csv").symlink_to("/dev/full")
    assert run("dos data.csv --label kind --exact --out .") == 2
    assert "error: dos.csv: No space left" in capsys.readouterr().err


def test_columns_in_different_units(capsys):
    frame = load_breast_cancer(as_frame=True).frame.iloc[::6, [*range(0, 30, 3), 30]]
    frame.to_csv("cancer.csv", index=False)
    assert run("dos cancer.csv --label target --exact --center") == 0
    assert "scales dominate: feature 'mean area'" in capsys.readouterr().err
    assert run("dos cancer.csv --label target --exact --standardize") == 0
    rows = frame.iloc[:, :-1]
    expected = brute_counts(((rows - rows.mean()) / rows.std()).to_numpy(), frame.target.to_numpy())
    np.testing.assert_array_equal(pd.read_csv("dostk-out/dos.csv").counts, expected)
    assert not capsys.readouterr().err
    np.save("offset.npy", np.c_[X + 50, Y])
    assert run("dos offset.npy --label -1 --exact") == 0
    assert "offsets dominate" in capsys.readouterr().err


def test_the_highest_peaks_are_named_first():
    shares = np.resize([1.0, 0.1], 41)
    shares[[18, 22]] = 30
    dos = dostk.DensityOfStates(np.log(shares / shares.sum() * 2**9), np.zeros(41), 9)
    assert "peak at 18 (37%), 22 (37%), 0 (1.2%)" in describe_dos(dos)[2]


def test_a_first_table_is_told_of_the_constant_answer_and_of_chance(capsys):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(160, 2))).add_prefix("x")
    table = table.assign(sex=rng.choice(["M", "F"], 160), ok=np.where(table.x0 > -1, "yes", "no"))
    table.to_csv("first.csv", index=False)
    assert run("dos first.csv --label ok --encode --standardize --exact --test-size 100") == 0
    said = capsys.readouterr().out
    assert re.search(r"always answering yes makes \d+ errors.*--fit-intercept", said)
    assert re.search(r"test error .* \+- 0.0[345]", said)


def test_a_closed_pipe_loses_no_result(tmp_path):
    (tmp_path / "J").write_text("0 1 1\n1 2 -1\n2 3 1\n3 0 1\n")
    reader, writer = os.pipe()
    os.close(reader)
    flags = ["dos", "--ising", "J", "--checkpoint-dir", "saved"]
    done = subprocess.run(
        [sys.executable, "-u", "-m", "dostk", *flags],
        cwd=tmp_path, stdout=writer, stderr=subprocess.PIPE, text=True, check=False,
    )  # fmt: skip
    os.close(writer)
    assert (done.returncode, done.stderr) == (0, "")
    assert (tmp_path / "dostk-out" / "thermodynamics.csv").exists()


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ([], "No progress was saved.*--checkpoint-dir"),
        (["--checkpoint-dir", "c"], "saved in c. Run"),
    ],
)
def test_ctrl_c_says_what_was_saved(flags, said, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    np.savetxt("J", np.c_[np.arange(99), np.arange(1, 100), np.ones(99)])
    walk = "dostk.sampling._flat.walk.AdaptiveWalk.advance"
    monkeypatch.setattr(walk, lambda *_: signal.raise_signal(signal.SIGINT) or 0)
    assert main(["dos", "--ising", "J", *flags]) == 130
    assert re.search(said, capsys.readouterr().err)
