"""Time against N and against P, for both schedules (Mele et al., supplement, figure 2)."""

import time

import numpy as np

from dostk import WangLandauDoS
from dostk.datasets import make_teacher
from dostk.experiments._study import Findings, Study
from dostk.plotting._canvas import finish, panels

# The authors' median seconds at N = P, and their fit against P at N = 100.
PUBLISHED_SECONDS = {15: 14, 51: 1240, 101: 61_600}
PUBLISHED_PREFACTOR, PUBLISHED_EXPONENT = 2e-6, 5
FIXED_FEATURES = 100


def _time(n_rows: int, n_features: int, schedule: str, seed: int) -> tuple[float, int, bool]:
    X, y = make_teacher(n_rows, n_features, random_state=seed)
    start = time.thread_time()
    model = WangLandauDoS(schedule=schedule, random_state=seed).fit(X, y)
    return time.thread_time() - start, model.n_steps_, model.converged_


def run(study: Study) -> Findings:
    sizes = {
        ("N", "adaptive"): study.choose([15, 25, 35, 51, 75, 101], [15, 25, 35, 51]),
        ("N", "classic"): study.choose([15, 21, 27, 35, 43, 51], [15, 21, 27]),
        ("P", "adaptive"): study.choose([10, 20, 30, 50, 70, 100], [10, 20, 30, 50]),
        ("P", "classic"): study.choose([10, 20, 30, 40, 50, 60], [10, 20, 30]),
    }
    seeds = study.seeds(study.choose(7, 3))
    rows, axes = [], panels(1, 2)
    for (varied, schedule), values in sizes.items():
        cases = [
            (size, size if varied == "N" else FIXED_FEATURES, schedule, seed)
            for size in values
            for seed in seeds
        ]
        results = study.sweep(f"against {varied}, {schedule}", _time, cases)
        medians = np.median(np.reshape([r[0] for r in results], (len(values), -1)), axis=1)
        exponent, log_prefactor = np.polyfit(np.log(values), np.log(medians), 1)
        names = ("n_samples", "n_features", "schedule", "seed", "seconds", "n_steps", "converged")
        for case, result in zip(cases, results, strict=True):
            fields = dict(zip(names, (*case, *result), strict=True))
            rows.append({"varied": varied, **fields, "fitted_exponent": exponent})
        ax = axes[int(varied == "P")]
        (dots,) = ax.loglog(values, medians, "o", label=f"{schedule}, exponent {exponent:.1f}")
        ax.plot(values, np.exp(log_prefactor) * np.power(values, exponent), ":", c=dots.get_color())
        study.notes.append(
            f"Against {varied}, {schedule}: exponent {exponent:.2f}, "
            f"{medians[-1]:.3g} s at {values[-1]}"
        )

    fitted = {p: PUBLISHED_PREFACTOR * p**PUBLISHED_EXPONENT for p in sizes["P", "adaptive"]}
    axes[0].plot(*zip(*PUBLISHED_SECONDS.items(), strict=True), "ks", label="Mele et al.")
    axes[1].plot(*zip(*fitted.items(), strict=True), "k--", label="Mele et al., their fit")
    for varied, published in (("N", PUBLISHED_SECONDS), ("P", fitted)):
        for size, seconds in published.items():
            n_features = size if varied == "N" else FIXED_FEATURES
            shape = {"n_samples": size, "n_features": n_features}
            rows.append({"varied": varied, **shape, "schedule": "published", "seconds": seconds})
    for ax, title in zip(axes, ("N = P", f"P, at N = {FIXED_FEATURES}"), strict=True):
        ax.set(xlabel=title, ylabel="median seconds on one core")
        ax.set_xticks([15, 25, 50, 100], ["15", "25", "50", "100"])
        ax.set_xticks([], minor=True)
        finish(ax)
    study.notes.append("The adaptive schedule runs to tol=0.05. The authors used other hardware.")
    return rows, axes
