"""Separation, alignment and mislabelling of two Gaussian classes (Mele et al.)."""

from dostk.datasets import make_two_gaussians
from dostk.experiments._study import Findings, Options, Study, average, curve_rows
from dostk.plotting import DensityOfStatesDisplay
from dostk.plotting._canvas import panels

N_ROWS, N_FEATURES = 60, 41
# For each varied parameter: what is held fixed, and the published deviation of E at each value.
SERIES: dict[str, tuple[Options, dict[float, float | None]]] = {
    "separation": ({}, {0.2: 6.0, 0.5: 11.3, 1.0: 17.7, 1.5: 21.2}),
    "alignment": ({}, dict.fromkeys([-1.0, -0.5, 0.0, 0.5, 1.0])),
    "n_mislabeled": ({"separation": 0.8}, {0: 15.8, 5: 13.2, 10: 10.7, 20: 6.0, 30: 3.3}),
}


def run(study: Study) -> Findings:
    seeds = study.seeds(study.choose(20, 3))
    rows, axes = [], panels(1, 3)
    for ax, (varied, (fixed, values)) in zip(axes, SERIES.items(), strict=True):
        for value, published in values.items():
            recipe = {"noise": N_FEATURES**-0.5, **fixed, varied: value}
            data = [make_two_gaussians(N_ROWS, N_FEATURES, **recipe, random_state=s) for s in seeds]
            name = f"{varied} = {value}"
            mean = average(study.densities(name, data, tol=study.choose(0.1, 0.25)))
            labels = {"varied": varied, "value": value, "std": mean.std, "published_std": published}
            rows += curve_rows(mean, labels)
            DensityOfStatesDisplay(mean, name=f"{value}").plot(ax, kind="probability", marker="")
            comparison = "" if published is None else f" (published: {published})"
            study.notes.append(f"{name}: deviation of E {mean.std:.1f}{comparison}")
        ax.set_title(f"{varied}; mean of {len(seeds)} data sets", fontsize="medium")
    return rows, axes
