"""The Binder ratios of the three-dimensional ±J glass, which cross at its critical temperature.

The published values are those of Baity-Jesi et al. (2013). Small sizes cross somewhat higher.
"""

import time
import warnings
from functools import partial

import numpy as np

from dostk import SystemDoS
from dostk._simd.arrays import Array
from dostk.dos import QuenchedAverage, quenched_average
from dostk.exceptions import NotConvergedWarning
from dostk.experiments._study import Findings, Study
from dostk.plotting import QuenchedAverageDisplay
from dostk.plotting._canvas import finish, panels
from dostk.systems import Ising

CRITICAL_TEMPERATURE, CRITICAL_RATIO = 1.1019, 1.4899
TEMPERATURES, BATCH = np.linspace(0.9, 1.6, 8), 10
# By side: the samples, and the proposals for each. Overlaps need fewer than a sure ground state.
FULL = {4: (800, 2 * 10**7), 6: (400, 2 * 10**9), 8: (200, 12 * 10**9)}
QUICK = {4: (60, 2 * 10**7), 6: (30, 10**9)}


def _glass(side: int, seed: int) -> Ising:
    shape = (side,) * 3
    return Ising.lattice(shape, np.random.default_rng(seed).choice([-1, 1], (3, *shape)))


def _moments(fit: SystemDoS) -> dict[str, Array]:
    state = fit.thermodynamics(1 / TEMPERATURES)
    return {
        "q2": state.overlap_squared,
        "q4": state.overlap_fourth,
        "error": state.overlap_squared_se,
    }


def _batch(side: int, max_steps: int, seed: int) -> dict[str, Array]:
    model = SystemDoS(schedule="anneal", tol=1, overlap=True, max_steps=max_steps)
    with warnings.catch_warnings(action="ignore", category=NotConvergedWarning):
        return quenched_average(
            model, partial(_glass, side), BATCH, statistic=_moments, random_state=seed
        ).samples


def binder_ratio(means: dict[str, Array]) -> Array:
    return means["q4"] / means["q2"] ** 2


def run(study: Study) -> Findings:
    rows, (whole, near) = [], (axes := panels(1, 2))
    for side, (count, steps) in study.choose(FULL, QUICK).items():
        start, cases = time.monotonic(), [(side, steps, s) for s in study.seeds(count // BATCH)]
        batches = study.sweep(f"L = {side}", _batch, cases)
        samples = {name: np.concatenate([each[name] for each in batches]) for name in batches[0]}
        average, errors = QuenchedAverage(samples=samples), samples.pop("error")[:, 0]
        display = QuenchedAverageDisplay(average, name=f"L = {side}")
        display.plot(whole, statistic=binder_ratio, x=TEMPERATURES)
        display.plot(near, statistic=lambda means: binder_ratio(means)[:4], x=TEMPERATURES[:4])
        ratio, squared = average.jackknife(binder_ratio), average.jackknife(lambda m: m["q2"])
        columns = {"temperature": TEMPERATURES, "binder_ratio": ratio.value, "se": ratio.se}
        columns |= {"overlap_squared": squared.value, "overlap_squared_se": squared.se}
        rows += [
            {"side": side, "n_samples": count} | {name: each[k] for name, each in columns.items()}
            for k in range(len(TEMPERATURES))
        ]
        study.notes += [
            f"L = {side}: {count} samples in {time.monotonic() - start:.0f} s, with the ratio "
            f"{ratio.value[2]:.3f} +- {ratio.se[2]:.3f} at T = {TEMPERATURES[2]:g}.",
            f"    At T = {TEMPERATURES[0]:g}, a sample's <q^2> has the median error "
            f"{np.median(errors):.3f}; {np.isinf(errors).sum()} have no error bar.",
        ]
    for ax in axes:
        ax.axvline(CRITICAL_TEMPERATURE, color="0.5", linestyle=":", linewidth=1)
        ax.plot(CRITICAL_TEMPERATURE, CRITICAL_RATIO, "k*", label="published, for large L")
        ax.set(xlabel="temperature", ylabel="Binder ratio [⟨q⁴⟩] / [⟨q²⟩]²")
        finish(ax)
    study.notes.append(f"Published: T_c = {CRITICAL_TEMPERATURE}, with the ratio {CRITICAL_RATIO}.")
    return rows, axes
