"""Annealing: python -m benchmarks.annealing PART [ARGUMENT ...].

calibration [RUNS]              z against exact densities
rough [RUNS]                    the same with an rtol
dense IMAGES RTOL [all]           784-64-10 on Fashion-MNIST: E = 0, or all from the bulk down
convolutional IMAGES RTOL SECONDS [SEED]
lattice SIDE
schedules                       the times of both schedules, side by side
"""

import resource
import sys
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np
from joblib import Parallel, delayed
from scipy.special import logsumexp

from dostk import SystemDoS, WangLandauDoS
from dostk.systems import Ising, Potts

from .common import teacher
from .networks import CONVOLUTIONAL, images

RUN = {"schedule": "anneal", "tol": 1, "max_steps": 10**14, "n_jobs": 2, "random_state": 0}
DENSE = {"hidden_layer_sizes": (64,), "activation": "relu", "classes": np.arange(10)}
FIRST_SEED = 20_000  # no constant was tuned on these


def timed(model, *data):
    start = time.perf_counter(), time.process_time()
    with warnings.catch_warnings(action="ignore"):
        model.fit(*data)
    return time.perf_counter() - start[0], time.process_time() - start[1]


def report(model, *data):
    wall, cpu = timed(model, *data)
    dos, peak = model.dos_, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(
        f"{wall:.0f} s, {cpu:.0f} s of CPU, {peak:.2f} GiB, converged: {model.converged_}; lowest "
        f"level: ln P = {dos.log_probability[0]:.1f} +- {dos.entropy_se[0]:.2f}; "
        f"{1e9 * cpu / model.n_steps_:.3g} ns of CPU per proposal"
    )


def dense(count, rtol, levels="0"):
    ends = 0, int(0.9 * int(count)) * (levels == "all")
    report(WangLandauDoS(energy_range=ends, rtol=float(rtol), **DENSE, **RUN), *images(int(count)))


def convolutional(count, rtol, seconds, seed=0):
    model = WangLandauDoS(network=CONVOLUTIONAL, classes=np.arange(10), energy_range=(0, 0), **RUN)
    report(
        model.set_params(rtol=float(rtol), max_time=float(seconds), random_state=int(seed)),
        *images(int(count)),
    )


def kaufman(side, beta):
    """Return ln Z of the periodic square lattice (Kaufman 1949)."""
    cosines = np.cos(np.pi * np.arange(2 * side) / side)
    gamma = np.arccosh(np.cosh(2 * beta) / np.tanh(2 * beta) - cosines)
    gamma[0] = 2 * beta + np.log(np.tanh(beta))
    halves = side * gamma[1::2] / 2, side * gamma[::2] / 2
    logs = [np.sum(abs(x) + np.log1p(s * np.exp(-2 * abs(x)))) for x in halves for s in (1, -1)]
    total = logsumexp(logs, b=[1, 1, 1, np.sign(gamma[0])])
    return total + side**2 / 2 * np.log(2 * np.sinh(2 * beta)) - np.log(2)


def lattice(side):
    report(model := SystemDoS(**RUN), Ising.lattice((int(side),) * 2))
    for beta in (0.3, 0.44, 0.6, 1.0):
        state = model.dos_.thermodynamics(beta)
        gap = state.log_partition - kaufman(int(side), beta)
        print(f"beta = {beta}: ln Z is off by {gap:+.2f} +- {state.log_partition_se:.2f}")


def deep_truths():
    sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))
    import truths_to_anneal as known

    return known, {
        "75 blocks": partial(known.blocks, count=75),
        "433 orthogonal rows": known.disjoint_rows,
        "22 x 22 lattice": partial(known.lattice, side=22),
    }


def rough(n_runs=30):
    known, truths = deep_truths()
    truths |= {
        "12 frozen hubs": known.frozen_hubs,
        "36 frozen hubs": partial(known.frozen_hubs, count=36),
        "ten-state Potts": known.first_order,
        "isolated solutions": known.isolated,
    }
    print("case, rtol: RMS z and percent within 2 on the lowest level; on all levels; the worst")
    for name, problem in truths.items():
        for number, (tol, rtol) in enumerate([(0.3, 0.001), (1, 0.01), (1, 0.1)], 1):
            seeds = range(number * FIRST_SEED, number * FIRST_SEED + int(n_runs))
            runs = Parallel(2)(
                delayed(known.rough_scores)(problem, s, rtol, 10**8, tol) for s in seeds
            )
            both = np.array([z[0] for z in runs if len(z)]), np.concatenate(runs)
            figures = [f"{np.sqrt(np.mean(z**2)):.2f} {np.mean(abs(z) < 2):.0%}" for z in both]
            print(f"{name}, {rtol}: {'; '.join(figures)}; {abs(both[1]).max():.1f}", flush=True)


def calibration(n_runs=40):
    known, deep = deep_truths()
    small = {
        each.__name__: each
        for each in (
            known.teacher,
            known.no_solution,
            known.ties_behind_signs,
            known.orthogonal_rows,
        )
    }
    print("case, tol: RMS and mean of z on the lowest level; on all levels; the worst")
    for (name, problem), tol in (
        (each, tol) for each in (small | deep).items() for tol in (0.3, 2)
    ):
        # Each tol gets other seeds, since an easy run stops at the same place for both.
        seeds = np.arange(int(n_runs)) + FIRST_SEED * (1 + (tol > 1))
        runs = Parallel(2)(delayed(known.annealed_scores)(problem, s, tol) for s in seeds.tolist())
        lowest, every = np.array([z[0] for z in runs]), np.concatenate(runs)
        figures = [f"{np.sqrt(np.mean(z**2)):.2f} {z.mean():+.2f}" for z in (lowest, every)]
        print(f"{name}, {tol}: {'; '.join(figures)}; {np.abs(every).max():.1f}", flush=True)


def schedules(most=30):
    cases = {
        "perceptron, N = P = 51, tol 0.05": (WangLandauDoS(tol=0.05), teacher(51, 0)),
        "perceptron, N = P = 101, tol 0.25": (WangLandauDoS(tol=0.25), teacher(101, 0)),
        "784-64-10, 32 images, E = 0": (
            WangLandauDoS(energy_range=(0, 0), tol=1, **DENSE),
            images(32),
        ),
        "784-64-10, 100 images, E = 0": (
            WangLandauDoS(energy_range=(0, 0), tol=1, **DENSE),
            images(100),
        ),
        "Ising 16 x 16, tol 0.05": (SystemDoS(tol=0.05), [Ising.lattice((16, 16))]),
        "Ising 32 x 32": (SystemDoS(tol=1), [Ising.lattice((32, 32))]),
        "Ising 64 x 64": (SystemDoS(tol=1), [Ising.lattice((64, 64))]),
        "Potts 16 x 16, ten states": (SystemDoS(tol=1), [Potts.lattice((16, 16), 10)]),
    }
    for name, (model, data) in cases.items():
        model.set_params(max_steps=10**14, max_time=float(most), n_jobs=2, random_state=0)
        for schedule in ("adaptive", "anneal"):
            wall = timed(model.set_params(schedule=schedule), *data)[0]
            print(f"{name}, {schedule}: {'over ' * (not model.converged_)}{wall:.2g} s", flush=True)


if __name__ == "__main__":
    parts = calibration, rough, dense, convolutional, lattice, schedules
    {part.__name__: part for part in parts}[sys.argv[1]](*sys.argv[2:])
