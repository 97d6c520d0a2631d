"""How well the error bar of S(0) holds: python -m benchmarks.calibration [N ...].

Each teacher data set with N = P is fitted with the seeds 0, 1, 2 and so on. The truth is
enumeration for N = 27, and otherwise one far longer run with another seed, whose error is added.
"""

import sys
from typing import NamedTuple

import numpy as np
from joblib import Parallel, delayed

from dostk import ExactDoS, WangLandauDoS

from .common import teacher

REFERENCE_SEED = 10**6


class Plan(NamedTuple):
    data_seeds: tuple[int, ...]
    n_runs: int
    tol: float
    reference_tol: float | None


# No constant of the sampler was tuned on these data sets.
PLANS = {
    27: Plan((0, 1, 2, 3), 100, 0.05, None),
    101: Plan((0, 3, 4, 5, 220, 310), 40, 0.25, 0.04),
    151: Plan((1, 2), 12, 0.25, 0.08),
}


def solutions(n, data_seed, tol, seed):
    model = WangLandauDoS(tol=tol, max_steps=10**13, random_state=seed) if tol else ExactDoS()
    dos = model.fit(*teacher(n, data_seed)).dos_
    return dos.entropy[0], dos.entropy_se[0], model.n_steps_


def describe(scores):
    return (
        f"{scores.size} | {np.sqrt(np.mean(scores**2)):.2f} | {scores.mean():+.2f} | "
        f"{np.mean(np.abs(scores) < 2):.0%} | {scores.ravel()[np.abs(scores).argmax()]:+.1f} |"
    )


def calibrate(n):
    plan = PLANS[n]
    tasks = [(seed, plan.reference_tol, REFERENCE_SEED) for seed in plan.data_seeds]
    tasks += [(seed, plan.tol, run) for seed in plan.data_seeds for run in range(plan.n_runs)]
    results = np.array(Parallel(n_jobs=-1, batch_size=1)(delayed(solutions)(n, *t) for t in tasks))
    truths, runs = np.split(results, [len(plan.data_seeds)])
    runs = runs.reshape(len(truths), plan.n_runs, 3)
    scores = (runs[..., 0] - truths[:, :1]) / np.hypot(runs[..., 1], truths[:, 1:2])
    for seed, (entropy, se, steps), own, z in zip(
        plan.data_seeds, truths, runs, scores, strict=True
    ):
        source = f"± {se:.2f}, {steps / own[:, 2].mean():.0f} times as long" if se else "exactly"
        print(f"| {n} | {seed} | {entropy:.2f} {source} | {describe(z)}")
    print(f"| {n} | all | | {describe(scores)}", flush=True)


if __name__ == "__main__":
    print("| N = P | Data | S(0) | Runs | RMS of z | Mean z | Within 2 | Worst |")
    for size in map(int, sys.argv[1:] or PLANS):
        calibrate(size)
