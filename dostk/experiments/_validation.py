"""Sampling against enumeration for three small networks (Mele et al., supplement, figure 1)."""

import numpy as np

from dostk import ExactDoS, WangLandauDoS
from dostk._simd.arrays import Array
from dostk.datasets import make_teacher
from dostk.experiments._study import Findings, Study
from dostk.plotting._canvas import finish, panels, whole_ticks

# Rows, features, hidden widths, classes.
NETWORKS = {"15-1": (15, 15, (), 2), "5-3-1": (18, 5, (3,), 2), "3-3-3": (15, 3, (3,), 3)}
RUNS_PER_TASK = 10


def _sample(X: Array, y: Array, hidden: tuple[int, ...], schedule: str, seeds: list[int]) -> Array:
    models = (WangLandauDoS(hidden, schedule=schedule, random_state=seed) for seed in seeds)
    results = [model.fit(X, y).dos_ for model in models]
    return np.array([[dos.entropy, dos.entropy_se] for dos in results])


def run(study: Study) -> Findings:
    seeds = np.reshape(study.seeds(study.choose(500, 30)), (-1, RUNS_PER_TASK)).tolist()
    rows, axes = [], panels(2, 3)
    for (top, bottom), (name, shape) in zip(axes.T, NETWORKS.items(), strict=True):
        n_rows, n_features, hidden, n_classes = shape
        X, y = make_teacher(
            n_rows,
            n_features,
            hidden_layer_sizes=hidden,
            n_classes=n_classes,
            random_state=study.seed,
        )
        exact = ExactDoS(hidden).fit(X, y).dos_
        # Eq. 5 divides by the entropy, so levels with a single network are left out.
        levels = np.flatnonzero(exact.entropy > 0)
        truth = exact.entropy[levels]
        top.plot(exact.energies, exact.entropy, color="tab:red", label="enumeration")
        for shift, schedule, colour in ((0.15, "classic", "0.6"), (-0.15, "adaptive", "k")):
            cases = [(X, y, hidden, schedule, batch) for batch in seeds]
            runs = np.concatenate(study.sweep(f"{name}, {schedule}", _sample, cases))
            entropy, se = runs[:, 0, levels], runs[:, 1, levels]
            missed = ~np.isfinite(entropy)
            entropy = np.ma.array(np.where(missed, 0, entropy), mask=missed)
            distance = np.abs(entropy - truth) / truth
            scores = np.sqrt(np.mean(((entropy - truth) / np.ma.masked_invalid(se)) ** 2, axis=0))
            top.plot(
                np.tile(levels + shift, len(runs)),
                entropy.ravel(),
                ".",
                ms=2,
                c=colour,
                label=schedule,
            )
            bottom.errorbar(
                levels + shift, distance.mean(axis=0), distance.std(axis=0), fmt="o", ms=3, c=colour
            )
            rows += [
                {
                    "network": name,
                    "schedule": schedule,
                    "energy": level,
                    "exact_entropy": truth[k],
                    "mean_entropy": entropy[:, k].mean(),
                    "mean_distance": distance[:, k].mean(),
                    "std_distance": distance[:, k].std(),
                    "rms_z_score": np.ma.filled(scores, np.nan)[k],
                    "runs_that_missed_it": missed[:, k].sum(),
                }
                for k, level in enumerate(levels)
            ]
            calibration = (
                f", RMS z-score {np.sqrt(np.mean(scores**2)):.2f}" if schedule == "adaptive" else ""
            )
            study.notes.append(
                f"{name}, {schedule}, {len(runs)} runs: largest mean distance "
                f"{distance.mean(axis=0).max():.4f} (published: below 0.07){calibration}"
            )
        top.set(title=f"{name}, P = {n_rows}", ylabel="entropy S(E), nats")
        bottom.set(xlabel="errors E", ylabel="|S − exact| / exact", xlim=top.get_xlim())
        whole_ticks(top.xaxis, bottom.xaxis)
    finish(axes[0, 0], markerscale=4)
    return rows, axes
