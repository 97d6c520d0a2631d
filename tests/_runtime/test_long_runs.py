"""Checkpoints, signals, threads and clusters never change a result."""

import os
import shutil
import signal
import subprocess
import sys
import threading
import time
import types
import warnings
from functools import partial

import joblib
import numpy as np
import pytest
from sklearn.exceptions import ConvergenceWarning

import dostk
from dostk import StackedRBM, WangLandauDoS
from dostk._io import archive
from dostk._runtime import crew
from dostk._runtime.parallel import Threads
from dostk.datasets import make_teacher
from dostk.systems import Custom, Ising

X, Y = make_teacher(31, 31, random_state=0)
BITS = np.repeat(np.random.default_rng(0).random((300, 20)) < 0.5, 10, axis=1)

ANNEAL = {"schedule": "anneal"}
MODELS = {
    "dos": "WangLandauDoS(tol=0.015, n_jobs=2, random_state=0, checkpoint_dir=folder).fit(X, Y)",
    "anneal": "WangLandauDoS(schedule='anneal', n_jobs=2, random_state=0, checkpoint_dir=folder)"
    ".fit(X, Y)",
    "rbm": "StackedRBM((150, 9), n_updates=400, n_jobs=2, random_state=0, checkpoint_dir=folder)"
    ".fit(BITS)",
}
SCRIPT = """
import signal, sys, numpy as np, dostk
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits SIG_IGN
from dostk import *
dostk._runtime.running.CHECKPOINT_SECONDS = float(sys.argv[1])
X, Y = dostk.datasets.make_teacher(31, 31, random_state=0)
BITS = np.repeat(np.random.default_rng(0).random((300, 20)) < 0.5, 10, axis=1)
folder = "."
print("ready", flush=True)
"""
HOLD = """
import os, time
write, calls = dostk._runtime.running._write, iter(range(10**9))
def hold(*arguments):
    write(*arguments)
    if next(calls) == 3:
        open("held", "w").close()
        while os.path.exists("held"):
            time.sleep(0.01)
    return 0
dostk._runtime.running._write = hold
"""


def fit(folder=None, **options):
    return WangLandauDoS(**{"random_state": 0, "checkpoint_dir": folder} | options).fit(X, Y)


def assert_same(first, second):
    if hasattr(first, "dos_"):
        np.testing.assert_array_equal(first.dos_.entropy, second.dos_.entropy)
        np.testing.assert_array_equal(first.dos_.entropy_se, second.dos_.entropy_se)
        assert first.n_steps_ == second.n_steps_
    for ours, theirs in zip(first.coefs_, second.coefs_, strict=True):
        np.testing.assert_array_equal(ours, theirs)


@pytest.fixture
def launch(request):
    def start(line, folder, seconds_between_checkpoints=0.0):
        command = [sys.executable, "-c", SCRIPT + line, str(seconds_between_checkpoints)]
        process = subprocess.Popen(
            command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
        )
        request.addfinalizer(process.kill)  # some runs are endless
        with process.stdout:
            assert process.stdout.readline() == b"ready\n"
        return process

    return start


@pytest.mark.parametrize("options", [{}, {"n_windows": 3}, {"hidden_layer_sizes": (3,)}, ANNEAL])
def test_threads_change_nothing(options):
    assert_same(fit(tol=0.2, **options), fit(tol=0.2, n_jobs=2, **options))


@pytest.mark.parametrize("options", [{}, {"n_windows": 2}, {"schedule": "classic"}, ANNEAL])
def test_a_larger_budget_goes_on_to_the_same_result(options, tmp_path):
    whole, before = fit(tol=0.1, **options), 0
    for share in (0.01, 0.07, 0.3, 0.8):
        with pytest.warns(ConvergenceWarning):
            part = fit(tmp_path, tol=0.1, max_steps=int(share * whole.n_steps_), **options)
        assert part.resumed_from_step_ == before
        before = part.n_steps_
    assert_same(fit(tmp_path, tol=0.1, **options), whole)


@pytest.mark.parametrize("options", [{}, ANNEAL])
def test_the_folder_never_changes_a_result(tmp_path, options):
    run = partial(fit, **options)
    loose = run(tmp_path, tol=0.2)
    tight = run(tmp_path, tol=0.05)
    assert tight.resumed_from_step_ == loose.n_steps_
    assert_same(tight, run(tol=0.05))
    assert_same(run(tmp_path, tol=0.1), run(tol=0.1))
    assert run(tmp_path, tol=0.05).resumed_from_step_ == tight.n_steps_
    assert run(tmp_path, random_state=1).resumed_from_step_ == 0


def test_concurrent_runs_share_a_folder(tmp_path):
    tols = [0.05, 0.2, 0.1, 0.05]
    models = joblib.Parallel(4, prefer="threads")(
        joblib.delayed(fit)(tmp_path, tol=t) for t in tols
    )
    for tol, model in zip(tols, models, strict=True):
        assert_same(model, fit(tol=tol))


@pytest.mark.parametrize("kind", MODELS)
@pytest.mark.filterwarnings("ignore:.*not given each cluster")  # the layer is narrow for its data
def test_killed_runs_resume_to_the_same_result(kind, tmp_path, launch):
    """Each run is held at the start of a slice, so the signal cannot come too late."""
    whole, done = eval(MODELS[kind], globals() | {"folder": None}), 0
    for number in (signal.SIGKILL, signal.SIGTERM, signal.SIGKILL):
        process = launch(HOLD + MODELS[kind], tmp_path)
        while not (tmp_path / "held").exists():
            assert process.poll() is None
            time.sleep(0.01)
        process.send_signal(number)
        (tmp_path / "held").unlink()
        assert process.wait(30) == -number
        shutil.copytree(tmp_path, copy := tmp_path.with_name(f"{kind}-{done}"))
        resumed = eval(MODELS[kind], globals() | {"folder": copy})
        assert done < resumed.resumed_from_step_ < getattr(whole, "n_steps_", 800)
        done = resumed.resumed_from_step_
        assert_same(resumed, whole)


@pytest.mark.parametrize(
    "line",
    [
        "WangLandauDoS(tol=1e-9, n_jobs=2).fit(X, Y)",
        "ExactDoS((1,) * 6, n_jobs=2).fit(X, Y)",
        "StackedRBM((300,), n_updates=10**8, n_jobs=2).fit(BITS)",
    ],
)
def test_ctrl_c_ends_an_endless_run(line, tmp_path, launch):
    process = launch(line, tmp_path)
    time.sleep(0.4)
    process.send_signal(signal.SIGINT)
    assert process.wait(20) == -signal.SIGINT


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_signals_write_a_checkpoint(number, tmp_path, launch):
    process = launch(MODELS["dos"].replace("0.015", "1e-9"), tmp_path, 1000)
    while not list(tmp_path.glob("*.npz")):
        time.sleep(0.02)
    time.sleep(0.2)
    process.send_signal(number)
    assert process.wait(20) == -number
    assert dostk.load(next(tmp_path.glob("*.npz")))["state"].n_partial_sweeps > 0


@pytest.mark.parametrize("damage", ["cut", "newer"])
def test_a_bad_checkpoint_is_reported_and_kept(damage, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(
            archive, "FORMAT_VERSION", 99 if damage == "newer" else archive.FORMAT_VERSION
        )
        fit(tmp_path, tol=0.2)
    (path,) = tmp_path.iterdir()
    path.write_bytes(content := path.read_bytes()[: -100 if damage == "cut" else None])
    with pytest.raises(ValueError, match=r"(damaged|version 99).*left as it is"):
        fit(tmp_path)
    assert path.read_bytes() == content


def test_a_full_disk_keeps_the_previous_checkpoint(tmp_path, monkeypatch):
    fit(tmp_path, tol=0.2)
    (path,) = tmp_path.iterdir()
    content = path.read_bytes()

    def full(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(OSError, match=r"No space left.*intact"):
        fit(tmp_path)
    assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], content)


@pytest.mark.filterwarnings("ignore:.*not given each cluster")  # the layer is narrow for its data
def test_a_warm_start_has_its_own_checkpoint(tmp_path):
    def twice(folder):
        stack = StackedRBM(
            (9,), n_updates=300, warm_start=True, checkpoint_dir=folder, random_state=0
        )
        return stack.fit(BITS).fit(BITS)

    assert_same(twice(tmp_path), twice(None))
    assert twice(tmp_path).resumed_from_step_ == 300


@pytest.mark.slow
def test_a_cluster_gives_the_same_result_when_a_worker_dies():
    distributed = pytest.importorskip("distributed")
    local = {
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "worker_dashboard_address": "127.0.0.1:0",
    }
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **local) as cluster,
        distributed.Client(cluster) as client,
        joblib.parallel_config(backend="dask"),
    ):
        healthy = fit(tol=0.2, n_jobs=2)
        assert all(client.run(lambda: "dostk.sampling._flat.team" in sys.modules).values())
        annealed = fit(tol=0.3, rtol=0.001, n_jobs=2, **ANNEAL)
        sweep = joblib.Parallel(2)(
            joblib.delayed(WangLandauDoS(tol=t, random_state=0).fit)(X, Y) for t in (0.2, 0.1)
        )
        pids = set(client.run(os.getpid).values())
        killer = threading.Timer(0.3, os.kill, (min(pids), signal.SIGKILL))
        killer.start()
        wounded = fit(tol=0.02, n_jobs=2)
        assert min(pids) not in client.run(os.getpid, on_error="ignore").values()
    assert_same(annealed, fit(tol=0.3, rtol=0.001, **ANNEAL))
    assert_same(healthy, fit(tol=0.2))
    assert_same(sweep[1], fit(tol=0.1))
    assert_same(wounded, fit(tol=0.02))


@pytest.mark.parametrize("ending", ["signal", "max_time"])
@pytest.mark.slow
def test_a_run_can_be_ended_when_its_cluster_has_lost_every_worker(ending, tmp_path):
    distributed = pytest.importorskip("distributed")
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    local["worker_dashboard_address"] = "127.0.0.1:0"
    options = {"tol": 0.007, "checkpoint_dir": tmp_path}
    with (
        distributed.LocalCluster(n_workers=1, threads_per_worker=64, **local) as cluster,
        distributed.Client(cluster),
        joblib.parallel_config(backend="dask"),
        warnings.catch_warnings(action="ignore"),
    ):
        assert [Threads(n, 99).count for n in (None, -1)] == [1, min(joblib.cpu_count(), 99)]
        fit(tol=0.3, n_jobs=2)  # the worker imports dostk
        threading.Timer(0.3, cluster.scale, (0,)).start()
        if ending == "signal":
            previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
            threading.Timer(2, os.kill, (os.getpid(), signal.SIGTERM)).start()
            with pytest.raises(KeyboardInterrupt):
                fit(n_jobs=2, **options)
            signal.signal(signal.SIGTERM, previous)
        else:
            assert not fit(n_jobs=2, max_time=2, **options).converged_
    resumed = fit(**options)
    assert resumed.resumed_from_step_ > 0
    assert_same(resumed, fit(tol=0.007))


def test_idle_cores_are_named():
    with pytest.warns(UserWarning, match="6 of 8 cores will sit idle.*n_walkers=128"):
        fit(tol=0.3, n_jobs=8)


@pytest.mark.parametrize(
    ("schedule", "n_jobs", "n_walkers"),
    [("adaptive", 1, 32), ("adaptive", 5, 80), ("anneal", 2, 16), ("anneal", 7, 32)],
)
def test_walkers_for_all_cores(schedule, n_jobs, n_walkers):
    options = {"schedule": schedule, "tol": 0.5}
    with warnings.catch_warnings(action="error"):
        filled = fit(n_walkers="cores", n_jobs=n_jobs, **options)
    assert_same(filled, fit(n_walkers=n_walkers, **options))


def test_a_crew_shrinks_while_its_threads_hold_each_other_up(monkeypatch):
    clock = types.SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(crew, "time", clock)
    team = crew.Crew(4)
    for costs in ({4: 9, 2: 5, 1: 1}, {4: 0.3, 2: 0.5, 1: 1}):
        start = clock.now
        for _ in range(3000):
            with team.shift(1) as n_threads:
                clock.now += costs[n_threads]
        assert clock.now - start < 1.25 * 3000 * min(costs.values())


def fails_on_a_worker(states):
    if threading.current_thread() is not threading.main_thread():
        raise TimeoutError("mine")
    return states.sum(axis=1)


def test_dask_with_queueing_workers_another_client_and_a_users_timeout():
    from distributed import Client, LocalCluster

    local = {"processes": False, "host": "127.0.0.1", "protocol": "tcp://", "silence_logs": 50}
    model, chain = dostk.SystemDoS(tol=0.3, n_jobs=2, random_state=0), Ising.lattice(6)
    expected = model.fit(chain).dos_.entropy
    with (
        LocalCluster(n_workers=0, threads_per_worker=1, dashboard_address=None, **local) as cluster,
        Client(cluster, set_as_default=False) as client,
        joblib.parallel_config(backend="dask", client=client, wait_for_workers_timeout=0.1),
    ):
        threading.Timer(1.5, cluster.scale, [1]).start()
        with pytest.warns(UserWarning, match="has no workers"):
            np.testing.assert_array_equal(model.fit(chain).dos_.entropy, expected)
        with pytest.raises(TimeoutError, match="mine"):
            model.fit(Custom(5, fails_on_a_worker))
