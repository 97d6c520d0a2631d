"""A Gaussian fitted to the density of states of random data (Mele et al., supplement, figure 3)."""

import numpy as np
from scipy.stats import norm

from dostk.datasets import make_random_labels
from dostk.experiments._study import Findings, Study, curve_rows
from dostk.plotting import DensityOfStatesDisplay
from dostk.plotting._canvas import panels

PUBLISHED_DEVIATIONS = {(25, 251): 2.58, (50, 501): 3.68, (100, 1001): 5.11}


def run(study: Study) -> Findings:
    data = [make_random_labels(*shape, random_state=study.seed) for shape in PUBLISHED_DEVIATIONS]
    results = study.densities("random data", data, tol=study.choose(0.02, 0.1))
    rows, axes = [], panels(1, 3)
    for ax, dos, (shape, published) in zip(
        axes, results, PUBLISHED_DEVIATIONS.items(), strict=True
    ):
        fit = dos.gaussian_fit()
        labels = {"n_samples": shape[0], "n_features": shape[1], "published_std": published}
        rows += curve_rows(dos, labels | {f"fit_{key}": value for key, value in fit.items()})
        DensityOfStatesDisplay(dos).plot(ax, kind="probability", linestyle="", marker="o")
        grid = np.linspace(0, shape[0], 400)
        ax.plot(grid, norm.pdf(grid, fit.mean, fit.std), "k", linewidth=1)
        size = f"N = {shape[1]}, P = {shape[0]}"
        summary = f"mean {fit.mean:.1f}, deviation {fit.std:.2f}, R² {fit.r2:.4f}"
        ax.set_title(f"{size}\n{summary}", fontsize="medium")
        study.notes.append(f"{size}: {summary} (published deviation: {published})")
    return rows, axes
