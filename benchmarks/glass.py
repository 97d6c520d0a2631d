"""Overlaps of the 8 x 8 x 8 glass beside peapods' tempering: python -m benchmarks.glass [SAMPLES].

Each method runs several times on each sample, on one core. The scatter of <q^2> at T = 0.9 gives
its true error, and time times error squared is its cost. peapods' cost leaves out its warm-up.
"""

import sys
import time
import warnings

import numpy as np

from dostk import SystemDoS
from dostk.systems import Ising

from .common import optional

SHAPE, N_RUNS, N_SWEEPS = (8, 8, 8), 6, 40_000
TEMPERATURES = np.geomspace(0.9, 1.8, 10)


def annealed(couplings, seed):
    model = SystemDoS(schedule="anneal", tol=1, overlap=True, max_steps=12e9, random_state=seed)
    start = time.process_time()
    with warnings.catch_warnings(action="ignore"):
        state = model.fit(Ising.lattice(SHAPE, couplings)).thermodynamics(1 / TEMPERATURES[0])
    return time.process_time() - start, state.overlap_squared, state.overlap_squared_se


def tempered(couplings):
    """The runs follow each other, after one that warms up."""
    peer = optional("peapods").Ising(SHAPE, np.moveaxis(couplings, 0, -1).copy(), TEMPERATURES, 2)
    for _ in range(1 + N_RUNS):
        start = time.process_time()
        peer.sample(N_SWEEPS, pt_interval=1, warmup_ratio=0.0, sequential=True)
        yield time.process_time() - start, peer.overlap2[0]


if __name__ == "__main__":
    ratios = []
    for sample in range(int(sys.argv[1]) if len(sys.argv) > 1 else 3):
        couplings = np.random.default_rng(1000 + sample).choice([-1, 1], (3, *SHAPE))
        ours = np.transpose([annealed(couplings, seed) for seed in range(N_RUNS)])
        theirs = np.transpose([*tempered(couplings)][1:])
        for name, (seconds, values, *_) in {"dostk": ours, "peapods": theirs}.items():
            scatter = values.std(ddof=1)
            print(f"{name}: {seconds.mean():.1f} s, {values.mean():.4f}, scatter {scatter:.4f}")
        ratios.append(np.divide(*(each[0].mean() * each[1].var() for each in (theirs, ours))))
        print(
            f"dostk states {np.median(ours[2]):.4f}, and is {ratios[-1]:.0f} times as fast",
            flush=True,
        )
    print(f"median {np.median(ratios):.0f}, worst {min(ratios):.0f}")
