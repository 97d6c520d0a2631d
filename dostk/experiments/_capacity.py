"""The entropy of solutions, S(0)/N, against P/N, beside replica theory."""

import numpy as np
from scipy.special import log_ndtr, ndtr, roots_hermitenorm

from dostk.datasets import make_random_labels, make_teacher
from dostk.experiments._study import Findings, Study
from dostk.plotting._canvas import panels

_NODES, _WEIGHTS = roots_hermitenorm(201)
_WEIGHTS = _WEIGHTS / _WEIGHTS.sum()


def replica_entropy(alpha: float, teacher: bool) -> float:
    """Return S(0)/N of the binary perceptron for large N, from the replica-symmetric saddle point.

    ``q`` is the overlap of two solutions and ``r`` its conjugate. A teacher tilts both averages.

    >>> round(replica_entropy(0.5, teacher=False), 4), round(replica_entropy(0.5, teacher=True), 4)
    (0.3144, 0.3721)
    """
    q = r = 0.0
    for _ in range(2000):
        gaps = _NODES * np.sqrt(q / (1 - q))
        tilt = 2 * ndtr(gaps) if teacher else 1
        hazard = np.exp(-(gaps**2) / 2 - log_ndtr(gaps)) / np.sqrt(2 * np.pi)
        r = alpha / (1 - q) * np.sum(_WEIGHTS * tilt * hazard**2)
        fields = np.sqrt(r) * _NODES + r * teacher
        q, previous = np.sum(_WEIGHTS * np.tanh(fields) ** 2), q
        if abs(q - previous) < 1e-12:
            break
    weights = np.sum(_WEIGHTS * np.logaddexp(fields, -fields))
    rows = np.sum(_WEIGHTS * tilt * log_ndtr(gaps))
    return float(weights - r * (1 + q if teacher else 1 - q) / 2 + alpha * rows)


def run(study: Study) -> Findings:
    n_features, seeds = study.choose(61, 41), study.seeds(study.choose(20, 4))
    rows, ax = [], panels(size=(6, 4.2))
    for labels, make, largest in (
        ("teacher", make_teacher, 1.2),
        ("random", make_random_labels, 0.8),
    ):
        teacher = labels == "teacher"
        grid = np.linspace(0.01, largest + 0.03, 60)
        (line,) = ax.plot(
            grid, [replica_entropy(a, teacher) for a in grid], label=f"{labels}, theory"
        )
        points = []
        for alpha in np.arange(0.1, largest + 0.01, 0.1)[
            study.choose(slice(None), slice(1, None, 3))
        ]:
            n_rows = round(alpha * n_features)
            data = [make(n_rows, n_features, random_state=seed) for seed in seeds]
            data = [(X, y) for X, y in data if 0 < y.sum() < n_rows]
            results = study.densities(f"{labels}, P = {n_rows}", data, tol=0.15)
            solved = (
                np.array([dos.entropy[0] for dos in results if dos.min_energy == 0]) / n_features
            )
            mean = solved.mean() if len(solved) else np.nan
            se = solved.std(ddof=1) / np.sqrt(len(solved)) if len(solved) > 1 else np.nan
            theory = replica_entropy(n_rows / n_features, teacher)
            points.append((n_rows / n_features, mean, 2 * se))
            rows.append(
                {
                    "labels": labels,
                    "n_features": n_features,
                    "n_samples": n_rows,
                    "entropy_per_weight": mean,
                    "se": se,
                    "replica_theory": theory,
                    "n_data_sets": len(data),
                    "n_with_a_solution": len(solved),
                }
            )
            study.notes.append(
                f"{labels}, P/N = {n_rows / n_features:.2f}: {mean:.4f} +- {se:.4f}, theory "
                f"{theory:.4f} ({len(solved)} of {len(data)} data sets have a solution)"
            )
        alphas, means, bars = np.transpose(points)
        ax.errorbar(
            alphas, means, bars, fmt="o", c=line.get_color(), label=f"{labels}, N = {n_features}"
        )
    ax.set(xlabel="P / N", ylabel="S(0) / N, over data sets with a solution", ylim=(0, 0.7))
    ax.legend(frameon=False)
    return rows, ax
