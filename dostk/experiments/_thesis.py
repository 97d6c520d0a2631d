"""The stacks and reports that the thesis's figures share, so that each is computed once."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dostk import StackedRBM
from dostk._simd.arrays import Array
from dostk.experiments._study import Findings, Rows, Study
from dostk.plotting import LayerReportDisplay
from dostk.plotting._canvas import panels
from dostk.representation import layer_report

SETS = ("mnist", "fashion-mnist", "emnist")
WIDTHS = (500, 250, 120, 60, 30, 25, 20, 15, 10, 5)
QUICK_WIDTHS = (48, 20, 12, 8, 5)
THRESHOLD = 127


def binary_images(study: Study) -> dict[str, Array]:
    n_rows = study.choose(60_000, 4000)
    return {name: X[:n_rows] > THRESHOLD for name, (X, _) in study.images(SETS).items()}


def stack_options(study: Study) -> dict[str, Any]:
    return study.options(
        hidden_layer_sizes=study.choose(WIDTHS, QUICK_WIDTHS), n_updates=study.choose(20_000, 2000)
    )


def train(X: Array, options: dict[str, Any]) -> StackedRBM:
    return StackedRBM(**options).fit(X)


def stacks(study: Study) -> dict[str, tuple[Array, StackedRBM]]:
    images = binary_images(study)
    trained = study.sweep("training", train, [(X, stack_options(study)) for X in images.values()])
    return dict(zip(images, zip(images.values(), trained, strict=True), strict=True))


def _report(X: Array, options: dict[str, Any], n_subsets: int) -> Rows:
    # Training finds its finished checkpoint if another figure has made it.
    return layer_report(train(X, options), X, n_subsets=n_subsets)


def report_figure(study: Study, measures: Sequence[str]) -> Findings:
    """Draw some measures of the report, with their controls, for each image set."""
    images = binary_images(study)
    cases = [(X, stack_options(study), study.choose(20, 5)) for X in images.values()]
    reports = study.sweep("training and measuring", _report, cases)
    rows, axes = [], np.reshape(panels(len(images), len(measures)), (len(images), -1))
    context = ("layer", "n_units", "unique_share", "undersampled", "mixture_undersampled")
    for name, report, ax in zip(images, reports, axes, strict=True):
        LayerReportDisplay(report, measures=measures).plot(ax)
        ax[0].set_title(name)
        keys = [key for key in report[0] if key in context or key.startswith(tuple(measures))]
        keys += ["pairwise_converged"] * ("kl_pairwise" in measures)
        rows += [{"dataset": name, **{key: row[key] for key in keys}} for row in report]
        for measure in measures:
            values = " ".join(f"{row[measure]:.3g}" for row in report)
            study.notes.append(f"{name}, {measure} by layer: {values}")
    return rows, axes
