"""Time teacher-labelled perceptrons to tol=0.25 on two cores: python frontier.py N [N ...].

Each of five data sets has ten minutes. N is within reach if the median one converges.
"""

import statistics
import sys
import time
import warnings

from dostk import WangLandauDoS
from dostk.datasets import make_teacher


def seconds(n, seed):
    start = time.perf_counter()
    model = WangLandauDoS(tol=0.25, max_steps=10**13, max_time=600, n_jobs=2, random_state=0)
    with warnings.catch_warnings(action="ignore"):
        dos = model.fit(*make_teacher(n, n, random_state=seed)).dos_
    elapsed = time.perf_counter() - start
    solved = model.converged_ and dos.min_energy == 0
    print(
        f"N = {n}, data {seed}: {elapsed:.0f} s, {solved=}, S(0) = {dos.entropy[0]:.2f}", flush=True
    )
    return elapsed if solved else float("inf")


if __name__ == "__main__":
    for size in map(int, sys.argv[1:]):
        times = [seconds(size, seed) for seed in range(5)]
        print(f"N = P = {size}: median {statistics.median(times):.0f} s, worst {max(times):.0f} s")
