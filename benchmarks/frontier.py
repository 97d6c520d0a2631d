"""Time teacher-labelled perceptrons for up to ten minutes: python frontier.py N [N ...]."""

import sys
import time

from dostk import WangLandauDoS
from dostk.datasets import make_teacher

if __name__ == "__main__":
    for n in map(int, sys.argv[1:]):
        start = time.perf_counter()
        model = WangLandauDoS(tol=0.25, max_steps=10**13, max_time=600, n_jobs=2, random_state=0)
        dos = model.fit(*make_teacher(n, n, random_state=0)).dos_
        print(
            f"N = P = {n}: {time.perf_counter() - start:.0f} s, converged: {model.converged_}, "
            f"S({dos.min_energy}) = {dos.entropy[dos.min_energy]:.2f}, "
            f"{model.n_round_trips_} round trips",
            flush=True,
        )
