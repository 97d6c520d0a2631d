"""The entropy of solutions, S(0)/N, against P/N: sampled, approximated, and by replica theory."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from dostk import ExpectationPropagationDoS, WangLandauDoS
from dostk._simd.arrays import Array
from dostk.datasets import make_random_labels, make_teacher
from dostk.dos import quenched_average
from dostk.experiments._study import Findings, Study
from dostk.plotting._canvas import finish, panels
from dostk.theory import replica_entropy

MAKERS: dict[str, Callable[..., tuple[Array, ...]]] = {
    "teacher": make_teacher,
    "random": make_random_labels,
}
LARGEST_LOADS = {"teacher": 1.2, "random": 0.8}


def _rows(labels: str, n_rows: int, n_features: int, seed: int) -> tuple[Array, ...]:
    return MAKERS[labels](n_rows, n_features, random_state=seed)


def _solutions(labels: str, shape: tuple[int, int], sampled: bool, count: int, seed: int) -> Any:
    estimator = WangLandauDoS(tol=0.15) if sampled else ExpectationPropagationDoS()
    estimator.set_params(classes=[0, 1])
    average = quenched_average(estimator, partial(_rows, labels, *shape), count, random_state=seed)
    return average.mean[0] / shape[1], average.se[0] / shape[1], average.share_found[0]


def run(study: Study) -> Findings:
    sizes = [(study.choose(61, 41), True, study.choose(20, 4)), (1001, False, study.choose(4, 2))]
    rows, ax = [], panels(size=(6.4, 4.4))
    for labels, largest in LARGEST_LOADS.items():
        grid = np.linspace(0.01, largest + 0.03, 60)
        (line,) = ax.plot(grid, replica_entropy(grid, labels), label=f"{labels}, replica theory")
        loads = np.arange(0.1, largest + 0.01, 0.1)[study.choose(slice(None), slice(1, None, 3))]
        for n, sampled, count in sizes:
            n_rows = np.rint(loads * n).astype(int).tolist()
            method = "sampled" if sampled else "approximate"
            cases = [(labels, (p, n), sampled, count, study.seed) for p in n_rows]
            results = study.sweep(f"{labels}, N = {n}", _solutions, cases)
            for p, (mean, se, share) in zip(n_rows, results, strict=True):
                theory = replica_entropy(p / n, labels)
                rows.append(
                    {
                        "labels": labels,
                        "n_features": n,
                        "n_samples": p,
                        "entropy_per_weight": mean,
                        "se": se,
                        "replica_theory": theory,
                        "n_data_sets": count,
                        "n_with_a_solution": round(share * count),
                        "method": method,
                    }
                )
                study.notes.append(
                    f"{labels}, N = {n}, P/N = {p / n:.2f}: {mean:.4f} +- {se:.4f} ({method}), "
                    f"theory {theory:.4f}; {share:.0%} of the data sets have a solution"
                )
            means, errors, _ = np.transpose(results)
            style = {"fmt": "o" if sampled else "s", "markerfacecolor": None if sampled else "none"}
            name = f"{labels}, N = {n:,}, {method}"
            ax.errorbar(
                np.divide(n_rows, n), means, 2 * errors, c=line.get_color(), label=name, **style
            )
    ax.set(xlabel="P / N", ylabel="S(0) / N, over data sets with a solution", ylim=(0, 0.7))
    finish(ax)
    return rows, ax
